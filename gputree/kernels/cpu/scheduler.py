"""Sharing one tree among CPU threads.

Large nodes go level by level, with their features shared among the threads. The rest are finished as
whole subtrees, one to a thread.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from gputree.formulas.plan import KernelOptions
from gputree.growth.engine import Progress
from gputree.growth.layout import build_tree
from gputree.growth.leaf_budget import LeafBudget
from gputree.growth.records import NODE, root_records
from gputree.growth.sample import Sample
from gputree.kernels.cpu import step
from gputree.kernels.cpu.allocation import make_categories, make_medians, make_rows, make_scratch
from gputree.kernels.cpu.encoding import THREAD_CELLS, Inputs
from gputree.kernels.cpu.workspace import STATE, Extras, Pool, Scratch, Stored
from gputree.kernels.jit.compile import Kernel
from gputree.kernels.sums import lay_out
from gputree.kernels.ties import BEST_FIELDS
from gputree.runtime.backend import scatter
from gputree.runtime.threads import check_halt, run_growing, run_items
from gputree.tree import Tree

CALL_CELLS = 1 << 22  # work in subtrees between returns to Python
SHARED_CELLS = 2 * THREAD_CELLS  # work that repays several hand-overs between threads
ROW_COST = 8  # of summarising and splitting a row, in binned cells
LEAF_ROWS = 32  # for each leaf of a budget. With fewer, growing all and undoing the excess is quicker
POOL_NUMBERS = 1 << 22  # in the records of one allocation

Part = tuple[np.ndarray, np.ndarray]  # records, and their values

_list_subsets = Kernel(step.list_subsets)


@cache
def kernel_for(options: KernelOptions) -> Kernel:
    """Each is compiled when first needed, without the code for the others."""
    return Kernel(step.advance, "".join(str(int(flag)) for flag in options[:4]))


class Growth:
    """One tree under way."""

    def __init__(self, inputs: Inputs, sample: Sample, n_threads: int) -> None:
        self.inputs, self.plan, self.sample, self.size = inputs, inputs.plan, sample, len(sample.rows)
        work = self.size * (inputs.row_cost + ROW_COST) * min(self.plan.max_depth, self.size.bit_length())
        self.n_threads = min(n_threads, 1 + work // SHARED_CELLS // 4)
        self.run = kernel_for(inputs.options).run
        self.rows = make_rows(self.plan, sample, inputs.n_rows)
        *_, self.width = lay_out(self.plan, self.rows.counted, 0, self.plan.n_channels)
        self.stored = None
        if inputs.columns is not None:
            self.stored = Stored(*inputs.columns, np.full(inputs.n_rows, -1, np.int32))
            self.stored.place_of[sample.rows] = np.arange(self.size)
        shape = (self.plan.n_outputs, self.size if inputs.options.medians else 0)
        self.sorted_targets = np.empty(shape, np.uint32), np.empty(shape)
        self.wanted = np.zeros(1, np.int64)
        self.spaces: dict[int, tuple[Scratch, Extras]] = {}

    def grow(self, progress: Progress) -> Tree:
        grow = self.grow_best_first if 0 < LEAF_ROWS * self.plan.max_leaves < self.size else self.grow_all
        nodes, values = grow(root_records([self.sample]), progress)
        subsets = self.subsets(nodes)
        del self.rows, self.spaces  # so that they do not add to the peak of memory
        return build_tree(nodes, values, subsets, self.plan, self.inputs.n_classes, self.sample)

    def grow_all(self, level: np.ndarray, progress: Progress) -> Part:
        # Threads share a node only if it would keep the others waiting.
        share = max(1.4 * self.size / self.n_threads, SHARED_CELLS / self.inputs.row_cost)
        parts: list[Part] = []
        roots = []
        while True:
            small = level["size"] <= share
            roots += [level[index : index + 1] for index in np.flatnonzero(small)]
            if small.all():
                break
            pool = self.split_level(level[~small])
            parts += zip(pool.nodes[:, None], pool.values[:, None], strict=True)
            level = pool.waiting[np.repeat(pool.nodes["feature"] >= 0, 2)]
            progress(min(int(pool.nodes["depth"][0] + 1) / (self.plan.max_depth + 1), 0.1))
        parts += self.grow_subtrees(roots, progress)
        if len(parts) > 1:
            parts.sort(key=lambda part: part[0][["start", "depth"]][0].item())
        return _joined(parts)

    def grow_best_first(self, level: np.ndarray, progress: Progress) -> Part:
        """Level by level, going on only below the splits that are still among the best."""
        levels, budget = list[Part](), LeafBudget(self.plan.max_leaves)
        while len(level):
            pool = self.split_level(level)
            levels.append((pool.nodes, pool.values))
            splits = np.flatnonzero(pool.nodes["feature"] >= 0)
            wanted = splits[budget.admit(pool.nodes.take(splits))]
            level = pool.waiting.reshape(-1, 2).take(wanted, axis=0).ravel()
            progress(min(len(levels) / (self.plan.max_depth + 1), 0.9))
        return _joined(levels, sort=True)

    def split_level(self, nodes: np.ndarray) -> Pool:
        """Summarise the nodes, search them with the features shared among the threads, and split them."""
        n_rows, n_parts = int(nodes["size"].sum()), 1
        if n_rows * self.inputs.row_cost >= 2 * THREAD_CELLS:
            n_parts = max(1, min(self.n_threads, self.inputs.n_plain))
        n_groups = min(len(nodes), 2 * self.n_threads if n_rows * ROW_COST >= 2 * THREAD_CELLS else 1)
        pool = self.pool(nodes, np.empty(2 * len(nodes), NODE), len(nodes), n_parts)

        def take_step(steps: int, n_groups: int, n_parts: int) -> None:
            def run_item(item: int, worker: int) -> None:
                group, part = divmod(item, n_parts)
                first, last = len(nodes) * group // n_groups, len(nodes) * (group + 1) // n_groups
                self.advance(worker, pool, steps, first, last, part)

            run_items(run_item, n_groups * n_parts, self.n_threads)

        take_step(step.SUMMARISE, n_groups, 1)
        take_step(step.SEARCH, 1 if n_parts == self.n_threads else n_groups, n_parts)
        take_step(step.PARTITION, n_groups, 1)
        return pool

    def grow_subtrees(self, roots: list[np.ndarray], progress: Progress) -> list[Part]:
        """Each part is a stretch of the tree's nodes in depth-first order."""
        parts: list[Part] = []
        row_cost = max(self.inputs.row_cost + ROW_COST, self.inputs.n_plain // 8)
        rows_per_call = 1 + CALL_CELLS // (row_cost * (1 + self.plan.n_channels // 32))
        unfinished = {start: size for root in roots for start, size, *_ in root.tolist()}  # rows, by stack

        def ask_for_work() -> None:
            self.wanted[0] = 1 + THREAD_CELLS // row_cost if len(unfinished) < self.n_threads else 0

        def grow_stack(stack: np.ndarray, worker: int, add: Callable[[np.ndarray], None]) -> None:
            start, size = int(stack["start"][-1]), int(stack["size"].sum())
            depth, n_waiting = min(size, self.plan.max_depth - int(stack["depth"][0])), len(stack)
            waiting = np.empty(n_waiting + depth + 1, NODE)
            waiting[:n_waiting] = stack
            self.space(worker)[0].constant_until[:] = 0
            most = max(64, POOL_NUMBERS // (self.plan.n_channels + NODE.itemsize // 8))
            capacity = min(2 * size, n_waiting << min(depth + 1, 30), most)
            while n_waiting:
                pool, n_done = self.pool(np.empty(capacity, NODE), waiting, 1, 1), 0
                while n_waiting and n_done < capacity:
                    pool.counts[step.WAITING] = n_waiting
                    n_spare = self.advance(worker, pool, step.SUBTREES, 0, rows_per_call, 0)
                    n_done, n_waiting = pool.counts.tolist()
                    if n_spare:
                        spare = waiting[:n_spare].copy()
                        unfinished[int(spare["start"][-1])] = int(spare["size"].sum())
                        ask_for_work()
                        add(spare)
                        n_waiting -= n_spare
                        waiting[:n_waiting] = waiting[n_spare : n_spare + n_waiting]
                    elif n_waiting:
                        unfinished[start] = int(waiting["size"][:n_waiting].sum())
                        progress(1.0 - sum(list(unfinished.values())) / self.size)
                parts.append((pool.nodes[:n_done], pool.values[:n_done]))
            del unfinished[start]
            ask_for_work()

        ask_for_work()
        run_growing(grow_stack, sorted(roots, key=lambda root: -root["size"][0]), self.n_threads)
        return parts

    def pool(self, nodes: np.ndarray, waiting: np.ndarray, n_under_way: int, n_parts: int) -> Pool:
        return Pool(
            nodes,
            np.empty((len(nodes), self.plan.n_channels)),
            waiting,
            np.zeros(2, np.int64),
            self.wanted,
            np.empty(n_under_way, STATE),
            np.empty((n_under_way, self.width), np.int64),
            np.empty((n_under_way, n_parts, BEST_FIELDS)),
        )

    def space(self, worker: int) -> tuple[Scratch, Extras]:
        if worker not in self.spaces:
            inputs, size = self.inputs, self.size
            extras = Extras(
                self.stored,
                make_categories(size, self.width, inputs.most_categories) if inputs.most_categories else None,
                make_medians(size, *self.sorted_targets) if inputs.options.medians else None,
                self.plan.random_splits or None,
                inputs.by_histogram or None,
            )
            self.spaces[worker] = make_scratch(self.plan, inputs.data, self.rows, self.width), extras
        return self.spaces[worker]

    def advance(self, worker: int, pool: Pool, steps: int, first: int, last: int, part: int) -> int:
        (scratch, extras), data = self.space(worker), self.inputs.data
        n_spare = self.run(self.plan, data, self.rows, scratch, extras, pool, steps, first, last, part)
        check_halt()
        return n_spare

    def subsets(self, nodes: np.ndarray) -> np.ndarray:
        if not self.inputs.most_categories:
            return np.empty(0, np.int64)
        splits = nodes[(nodes["feature"] >= 0) & np.isnan(nodes["threshold"])]
        most = np.minimum(splits["size"], self.inputs.data.n_categories[splits["feature"]])
        subsets, seen = np.empty(most.sum(), np.int64), np.zeros(self.inputs.most_categories, np.int32)
        return subsets[: _list_subsets.run(self.inputs.data, self.rows.order, splits, seen, subsets)]


def _joined(parts: Sequence[Part], sort: bool = False) -> Part:
    """The parts end to end, or with ``sort`` in order of start. Equal starts keep their order."""
    if len(parts) == 1:
        return parts[0]
    # As bytes, or NumPy copies field by field.
    nodes = np.concatenate([nodes.view(np.uint8) for nodes, _ in parts]).view(NODE)
    joined, stop = np.empty((len(nodes), parts[0][1].shape[1])), 0
    if sort:
        order = np.argsort(nodes["start"], kind="stable")
        nodes, places = nodes.take(order), scatter(order, np.arange(len(order)), len(order))
    for _, values in parts:  # with many classes they come to gigabytes
        check_halt()
        start, stop = stop, stop + len(values)
        joined[places[start:stop] if sort else slice(start, stop)] = values
    return nodes, joined
