"""Growing one tree after another in the same arrays."""

from concurrent.futures import Future

import numpy as np

from gputree.formulas.plan import Plan
from gputree.formulas.randomness import root_key
from gputree.growth.layout import build_tree
from gputree.growth.records import root_records
from gputree.growth.sample import Sample
from gputree.kernels.cpu import passes
from gputree.kernels.cpu.allocation import make_rows, make_scratch
from gputree.kernels.cpu.banked import step
from gputree.kernels.cpu.banked.workspace import NO_MARK, make_buffers, make_work
from gputree.kernels.cpu.binned.bundles import Bundles
from gputree.kernels.cpu.workspace import Data
from gputree.kernels.jit.compile import Kernel
from gputree.runtime.threads import check_halt, start
from gputree.tree import Tree

_advance = Kernel(step.advance, "banked")
_NO_SUBSETS = np.empty(0, np.int64)


class Grower:
    """For samples that all have integer weights, or none."""

    def __init__(self, plan: Plan, data: Data, bundles: Bundles, first: Sample, n_threads: int) -> None:
        self.work = work = make_work(plan, bundles, first.weights is not None, n_threads)
        self.plan, self.sampled = plan._replace(max_leaves=0), None  # the kernel keeps to the budget
        like = make_rows(plan, Sample(0, np.arange(0), None, True, 0.0, 1.0), 0)
        rows = tuple(like._replace(order=order) for order in work.order)
        self.arguments = [
            (plan, data, work, rows, make_scratch(plan, data, rows[0], 2), make_buffers(), worker)
            for worker in range(n_threads)
        ]
        self.hands: list[Future[bool] | None] = [None] * (n_threads - 1)
        work.nodes[:1] = root_records([first])
        self.root = work.nodes[:1].copy()

    def grow(self, gradients: np.ndarray, step_size: float, sample: Sample) -> tuple[Tree, np.ndarray]:
        """Also returns the sample's leaves, in an array that the next call overwrites."""
        work, size, weight = self.work, len(sample.rows), int(sample.total)
        if sample.rows is not self.sampled:
            self.sampled, work.sample[:size], work.marks[:] = sample.rows, sample.rows, NO_MARK
            if sample.weights is not None:
                work.weights[sample.rows] = sample.weights
        passes.round_to_steps.run(gradients, step_size, work.row_steps)
        work.nodes[:1] = self.root
        work.nodes[0]["size"], work.nodes[0]["key"] = size, root_key(sample.seed)
        work.job[0] = size, weight, max(13, weight.bit_length()), step_size, step.START, 0, 0, 0, 0, 0, 0, 0
        self._call_hands()
        while not _advance.run(*self.arguments[0]):
            check_halt()
        order = work.depth_first[: work.job[0]["n_nodes"]]
        tree = build_tree(work.nodes.take(order), work.values[order], _NO_SUBSETS, self.plan, (), sample)
        return tree, work.leaves

    def _call_hands(self) -> None:
        """Not before the kernel has run, so that only the leader ever waits for the compiler."""
        for at, hand in enumerate(self.hands if _advance.run.signatures else ()):
            if hand is None or hand.done():
                self.hands[at] = start(_advance.run, *self.arguments[1 + at])
