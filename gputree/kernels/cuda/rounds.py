"""Boosting on CUDA. Scores, gradients and leaves stay on the device, and the host sees only the trees."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.formulas import fixed_point
from gputree.formulas.elementwise import to_float
from gputree.formulas.losses import Loss
from gputree.formulas.plan import Plan
from gputree.growth.engine import unreported
from gputree.growth.rounds import Rounds
from gputree.growth.sample import Sample
from gputree.kernels.cuda import passes
from gputree.kernels.cuda.allocation import Zeros
from gputree.kernels.cuda.encoding import CodedTable
from gputree.kernels.cuda.grower import BUSY_TEAMS, Growth
from gputree.kernels.cuda.layout import HostLayout
from gputree.kernels.cuda.passes import BY_LEAF, N_PEAKS, NO_LOSS, PEAK, TOTAL
from gputree.kernels.jit.team import TeamKernel
from gputree.problem import Array, Target
from gputree.runtime.backend import to_device_of, to_host
from gputree.tree import Tree

ROWS_PER_THREAD = 4  # at least, so that few teams add to a sum
SHARED_NODES = 4096  # a larger tree's sums are added in device memory


class CudaRounds(Rounds):
    def __init__(self, grow: Callable[..., list[Tree]], plan: Plan, coded: CodedTable) -> None:
        super().__init__(grow, plan)
        self._coded, self._xp, self._zeros = coded, coded.xp, Zeros(coded.xp)
        self._growths: dict[tuple[int, bool], Growth] = {}  # one, for as long as the samples keep their shape

    def terms(self, loss: Loss, truth: Array, scores: Array, parameter: float) -> tuple[Array, Array]:
        gradients, losses = self._xp.empty(scores.shape), self._xp.empty(truth.shape)
        rows = passes.Scores(
            loss.code, float(parameter), self._packed(truth), self._packed(scores), gradients, losses
        )
        self._for_rows(passes.find_terms, len(truth), rows)
        return gradients, losses

    def largest(self, values: Array) -> float:
        return self._reduce(PEAK, 0, values)[0]

    def total(self, values: Array, weights: Array | None) -> float:
        largest, steps = self._reduce(TOTAL, 1, values, weights)
        return float(steps[0] * fixed_point.summing_step(largest, len(values)))

    def curvatures(
        self, loss: Loss, truth: Array, gradients: Array, weights: Array | None, leaves: Array, n_nodes: int
    ) -> np.ndarray:
        largest, steps = self._reduce(BY_LEAF, n_nodes, gradients, weights, loss.code, truth, leaves)
        return fixed_point.from_steps(to_float(steps), fixed_point.value_unit(largest, len(truth)))

    def add(self, scores: Array, values: Array, leaves: Array) -> None:
        steps = passes.Steps(scores, to_device_of(values, scores), self._packed(leaves, np.int64))
        self._for_rows(passes.add_steps, len(scores), steps)

    def grow(self, gradients: Array, step: float, sample: Sample, worker: int) -> tuple[Tree, Array | None]:
        growth = self._growth_for(gradients[:, None], sample)
        rows = growth.rows
        planting = passes.Planting(
            gradients, float(step), sample.rows, self._packed(sample.weights), rows.order, rows.weights
        )
        self._for_rows(passes.plant, len(gradients), planting)
        journal = growth.grow(unreported)
        journal.move_to_host()
        layout = HostLayout(journal, self.plan, (), [sample], self._coded.bind)
        ends = layout.records[layout.records["feature"] < 0]  # before a leaf budget undoes any split
        tree = layout.tree(0)
        return tree, self._leaves(tree, ends, rows.order) if len(sample.rows) == len(gradients) else None

    def _growth_for(self, targets: Array, sample: Sample) -> Growth:
        shape = len(sample.rows), sample.weights is None
        if shape not in self._growths:
            self._growths.clear()  # so that two are never held
            plan = self.plan._replace(directions=to_device_of(self.plan.directions, targets))
            self._growths[shape] = Growth(self._coded, Target(targets), plan, [sample])
        self._growths[shape].restart(targets, sample)
        return self._growths[shape]

    def _leaves(self, tree: Tree, ends: np.ndarray, order: Array) -> Array:
        """By row. ``ends`` has the records at which growth ended, each of which lies in one of the leaves."""
        numbers = np.flatnonzero(tree.feature < 0)
        owners = numbers[np.searchsorted(np.cumsum(tree.n_node_samples[numbers]), ends["start"], "right")]
        ranges = to_device_of(np.stack([ends["start"], ends["depth"] % 2, owners]), order)
        leaves = self._xp.empty(len(order) // 2, dtype=np.int64)
        self._for_rows(passes.mark_leaves, len(leaves), passes.Partition(order, ranges, leaves))
        return leaves

    def _reduce(
        self, turn: int, n_sums: int, values: Array, weights: Array = None, code: int = NO_LOSS,
        truth: Array = None, leaves: Array = None,
    ) -> tuple[float, np.ndarray]:  # fmt: skip
        """The terms' greatest magnitude and their sums, with one wait."""
        results = self._zeros(N_PEAKS + n_sums)
        values, truth, weights = map(self._packed, (values, truth, weights))
        peaks, sums = results[:N_PEAKS].view(np.float64), results[N_PEAKS:]
        terms = passes.Terms(code, values, truth, weights, self._packed(leaves, np.int64), peaks, sums)
        for each in sorted({PEAK, turn}):
            self._for_rows(
                passes.reduce_terms, len(values), terms, each, 8 * n_sums * (n_sums <= SHARED_NODES)
            )
        found = to_host(results)
        return float(found[:N_PEAKS].view(np.float64).max()), found[N_PEAKS:]

    def _packed(self, array: Array | None, dtype: type = np.float64) -> Array:
        """As the one type that a kernel is compiled for. Rarely a copy."""
        return self._xp.empty(0, dtype=dtype) if array is None else self._xp.ascontiguousarray(array, dtype)

    def _for_rows(self, kernel: TeamKernel, n_rows: int, arguments: tuple[Any, ...], *shape: int) -> None:
        n_teams = -(-n_rows // (ROWS_PER_THREAD * kernel.threads))
        self._coded.bind(arguments)(kernel, min(n_teams, BUSY_TEAMS), *shape)
