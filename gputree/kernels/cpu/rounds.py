"""Boosting on the CPU's kernels. With several trees in a round, the threads take whole trees."""

from collections.abc import Callable

import numpy as np

from gputree.formulas.losses import Loss
from gputree.formulas.plan import Plan
from gputree.growth.rounds import Rounds
from gputree.growth.sample import Sample
from gputree.kernels.cpu import passes
from gputree.kernels.cpu.banked.grower import Grower
from gputree.kernels.cpu.banked.workspace import NO_MARK, bank_bytes, most_leaves
from gputree.kernels.cpu.binned.bundles import N_CODES, make_bundles
from gputree.kernels.cpu.encoding import CodedTable
from gputree.problem import Table
from gputree.runtime.threads import run_items, thread_count
from gputree.tree import Tree, read_only

FEW_LEAVES, LEAF_ROWS = 64, 8  # a tree with more and smaller leaves is quicker without banked histograms
MOST_RANKED, MOST_BANK_BYTES = 1024, 1 << 28  # leaves under a budget; for each thread
CREW_CELLS, THREAD_SCORES = 1 << 13, 1 << 16  # for each thread of a tree, and of a pass


def can_bank(table: Table, plan: Plan) -> bool:
    """Whether to grow from banked histograms, where the weights allow it."""
    (n_rows, n_features), is_dense = table.values.shape, isinstance(table.values, np.ndarray)
    has_few_leaves = most_leaves(plan, n_rows) <= min(max(FEW_LEAVES, n_rows // LEAF_ROWS), NO_MARK // 2)
    fits = plan.max_leaves <= MOST_RANKED and bank_bytes(plan, n_rows) <= MOST_BANK_BYTES
    return is_dense and plan.n_drawn == n_features and has_few_leaves and fits


def banked_bytes(table: Table, plan: Plan, n_at_once: int) -> int:
    """For the bundles and the sorted rows, and for each tree under way."""
    n_rows = table.values.shape[0]
    per_tree = n_rows * (128 if table.n_categories.any() else 56) + bank_bytes(plan, n_rows)
    return 7 * table.values.size + n_at_once * per_tree if can_bank(table, plan) else 0


class CpuRounds(Rounds):
    def __init__(
        self, grow: Callable[..., list[Tree]], plan: Plan, coded: CodedTable, n_threads: int
    ) -> None:
        super().__init__(grow, plan)
        self.coded, self.n_threads, self.can_bank = coded, n_threads, can_bank(coded.table, plan)
        self.n_at_once = min(plan.boosting, n_threads) if self.can_bank else 1
        self.growers: dict[tuple[int, bool], Grower] = {}  # by worker, and whether there are weights
        if self.can_bank:
            self.data, (n_rows, _) = coded.plain_data(plan), coded.table.values.shape
            most_codes = min(N_CODES, n_rows // (2 * most_leaves(plan, n_rows)))
            self.bundles = make_bundles(
                coded.table, coded.matrix, self.data.buckets, most_codes, coded.n_threads
            )

    def grow(
        self, gradients: np.ndarray, step: float, sample: Sample, worker: int
    ) -> tuple[Tree, np.ndarray | None]:
        is_weighted = sample.weights is not None
        counts_rows = is_weighted and self.plan.min_leaf > 1
        if not self.can_bank or not sample.integer_weights or counts_rows or sample.total >= 2**31:
            return super().grow(gradients, step, sample, worker)
        if (grower := self.growers.get((worker, is_weighted))) is None:
            grower = self.growers[worker, is_weighted] = self._new_grower(sample)
        return grower.grow(gradients, step, sample)

    def _new_grower(self, sample: Sample) -> Grower:
        values = self.coded.table.values
        n_spinning = min(self.n_threads, thread_count(-1)) // self.n_at_once  # never more than the cores
        n_threads = max(1, min(n_spinning, values.size // CREW_CELLS))
        return Grower(self.plan, self.data, self.bundles, sample, n_threads, len(values) < THREAD_SCORES)

    def terms(
        self, loss: Loss, truth: np.ndarray, scores: np.ndarray, parameter: float
    ) -> tuple[np.ndarray, np.ndarray]:
        gradients, losses, truth = np.empty_like(scores), np.empty_like(truth), read_only(truth)
        n_parts = min(self.n_threads, 1 + scores.size // THREAD_SCORES)

        def fill(part: int, _: int) -> None:
            start, stop = len(truth) * part // n_parts, len(truth) * (part + 1) // n_parts
            passes.terms.run(
                loss.code, truth, scores, parameter, gradients, losses, start, stop, np.empty(passes.TILE)
            )

        run_items(fill, n_parts, n_parts)
        return gradients, losses

    def largest(self, values: np.ndarray) -> float:
        return passes.largest.run(values)

    def total(self, values: np.ndarray, weights: np.ndarray | None) -> float:
        return passes.total.run(values if weights is None else values * weights)

    def curvatures(
        self, loss: Loss, truth: np.ndarray, gradients: np.ndarray, weights: np.ndarray | None,
        leaves: np.ndarray, n_nodes: int,
    ) -> np.ndarray:  # fmt: skip
        sums, steps = np.empty(n_nodes), np.zeros((passes.COPIES, n_nodes), np.int64)
        passes.curvatures.run(
            loss.code, read_only(truth), gradients, np.empty(0) if weights is None else weights,
            leaves.astype(np.int32, copy=False), np.empty(len(truth)), steps, sums,
        )  # fmt: skip
        return sums

    def add(self, scores: np.ndarray, values: np.ndarray, leaves: np.ndarray) -> None:
        passes.add.run(scores, values, leaves.astype(np.int32, copy=False))
