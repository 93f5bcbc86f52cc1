"""Growing one tree after another in the same arrays."""

from concurrent.futures import Future
from typing import Any

import numpy as np

from gputree.formulas.plan import Plan
from gputree.formulas.randomness import root_key
from gputree.growth.layout import build_tree
from gputree.growth.records import root_records
from gputree.growth.sample import Sample
from gputree.kernels.cpu import passes
from gputree.kernels.cpu.allocation import make_categories, make_rows, make_scratch
from gputree.kernels.cpu.banked import step
from gputree.kernels.cpu.banked.workspace import NO_MARK, Job, make_buffers, make_work
from gputree.kernels.cpu.binned.bundles import Bundles
from gputree.kernels.cpu.workspace import Data
from gputree.kernels.jit.compile import Kernel
from gputree.kernels.jit.crew import MILLISECOND, PATIENCE
from gputree.runtime.threads import check_halt, start
from gputree.tree import Tree

_advance = Kernel(step.advance, "banked")
_ZEROS = [0] * (len(Job.__annotations__) - 4)


class Grower:
    """For samples that all have integer weights, or none."""

    def __init__(
        self, plan: Plan, data: Data, bundles: Bundles, first: Sample, n_threads: int, lingers: bool
    ) -> None:
        """If it ``lingers``, its hands wait for the next tree rather than leave the cores to other work."""
        most_categories, n_rows = int(data.n_categories.max()), bundles.by_bundle.shape[1]
        self.work = work = make_work(plan, bundles, first.weights is not None, data.n_categories, n_threads)
        self.plan, self.lingers = plan._replace(max_leaves=0), lingers  # the kernel keeps to the budget
        places = np.arange(n_rows if most_categories else 0)  # only categories need each row's amounts
        like = make_rows(plan, Sample(0, places, None, True, 0.0, 1.0), 0)._replace(weights=work.weights)
        rows = tuple(like._replace(order=order) for order in work.order)

        def arguments_of(worker: int) -> tuple[Any, ...]:
            categories = make_categories(n_rows, 2, most_categories) if most_categories else None
            return (
                plan,
                data,
                work,
                rows,
                make_scratch(plan, data, rows[0], 2),
                categories,
                make_buffers(),
                worker,
            )

        self.arguments = list(map(arguments_of, range(n_threads)))
        self.hands: list[Future[bool] | None] = [None] * (n_threads - 1)
        self.root, self.sampled, self.has_run = root_records([first]), None, False

    def grow(self, gradients: np.ndarray, step_size: float, sample: Sample) -> tuple[Tree, np.ndarray]:
        """Also returns the sample's leaves, in an array that the next call overwrites."""
        work, size, weight = self.work, len(sample.rows), int(sample.total)
        if sample.rows is not self.sampled:
            self.sampled, work.sample[:size], work.marks[:] = sample.rows, sample.rows, NO_MARK
            if sample.weights is not None:
                work.weights[sample.rows] = sample.weights
        passes.round_to_steps.run(gradients, step_size, work.row_steps)
        self.root["size"], self.root["key"] = size, root_key(sample.seed)
        work.nodes[0] = self.root[0]
        work.job[0] = size, weight, max(13, weight.bit_length()), step_size, *_ZEROS
        work.board[PATIENCE] = 4 * MILLISECOND
        self._call_hands()
        while not _advance.run(*self.arguments[0]):
            check_halt()
            self.has_run = True
            self._call_hands()
        work.board[PATIENCE], self.has_run, job = MILLISECOND * self.lingers, True, work.job[0]
        order, subsets = work.depth_first[: job["n_nodes"]], work.listed[: job["n_listed"]]
        return build_tree(
            work.nodes.take(order), work.values[order], subsets, self.plan, (), sample
        ), work.leaves

    def _call_hands(self) -> None:
        """Not before the kernel has run, so that only the leader ever meets the compiler."""
        for at, hand in enumerate(self.hands if self.has_run else ()):
            if hand is None or hand.done():
                self.hands[at] = start(_advance.run, *self.arguments[1 + at])
