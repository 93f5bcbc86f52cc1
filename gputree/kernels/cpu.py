"""The fused engine on CPU threads.

Large nodes go level by level, with their features shared among the threads. The rest are finished as
whole subtrees, one to a thread. A forest's threads take whole trees.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from threading import Event

import numpy as np
from scipy import sparse

from gputree import criteria, policy
from gputree.growth.records import NODE, best_first, build_tree
from gputree.growth.sample import Sample
from gputree.kernels import nodes as kernel
from gputree.kernels.batch import SEGMENT
from gputree.kernels.buckets import as_matrix, make_buckets, no_buckets, read_only
from gputree.kernels.lanes import WIDTH
from gputree.kernels.launch import CpuKernel
from gputree.kernels.medians import n_blocks
from gputree.kernels.scan import BEST_FIELDS
from gputree.kernels.search import PAIRED_ROWS
from gputree.kernels.state import STATE, Categories, Data, Medians, Pool, Rows, Scratch, Stored
from gputree.policy import Plan
from gputree.problem import Rules, Table, Target
from gputree.threads import run_items
from gputree.tree import Tree

BATCH_ENTRIES, BATCH_SUMS = 9000, 1 << 16  # a batch stays in the second-level cache
CALL_CELLS = 1 << 25  # work per kernel call, about 0.1 s, so that Ctrl-C is heard
THREAD_CELLS = 1 << 16  # work below which waking another thread costs more than it saves
SORTED_COST = 16  # of a cell that must be sorted, in binned cells

_list_subsets = CpuKernel(kernel.list_subsets)


@cache
def _advance(variant: tuple[bool, ...]) -> CpuKernel:
    return CpuKernel(kernel.advance, "".join(str(int(flag)) for flag in variant))


def kernel_for(is_sparse: bool, categorical: bool, medians: bool) -> CpuKernel:
    """Each combination is compiled when first needed, without the code for the others."""
    return _advance((is_sparse, categorical, medians))


class CpuEngine:
    """The encoded table, from which any number of threads may grow trees."""

    def __init__(self, table: Table, target: Target, rules: Rules, plan: Plan, n_threads: int) -> None:
        self.plan, self.n_classes, self.max_leaf_nodes = plan, target.n_classes, rules.max_leaf_nodes
        self.n_rows, self.most_categories = table.values.shape[0], int(table.n_categories.max())
        self.medians = plan.criterion == criteria.ABSOLUTE_ERROR
        self.columns: tuple[np.ndarray, ...] | None = None
        values, self.row_cost = (
            table.values,
            plan.n_drawn * (SORTED_COST * plan.n_outputs if self.medians else 1),
        )
        if sparse.issparse(values):
            self.columns = (
                values.indptr.astype(np.int64),
                values.indices.astype(np.uint32),
                values.data.astype(float),
            )
            if not self.medians:
                self.row_cost = 1 + SORTED_COST * values.nnz * plan.n_drawn // plan.n_features // self.n_rows
            values = np.empty((0, 0))
        matrix = as_matrix(values)
        if values.size and not plan.random_splits and not self.medians:
            buckets = make_buckets(values, matrix, n_threads if values.size >= THREAD_CELLS else 1)
        else:
            buckets = no_buckets(plan.n_features)
        none = np.empty((0, 0))
        self.data = Data(
            matrix,
            buckets,
            np.array(table.n_categories, np.int64),
            np.array(rules.monotonic or np.zeros(plan.n_features), np.int64),
            read_only(target.values.view(np.uint32) if plan.classify else none.astype(np.uint32)),
            np.cumsum((0, *target.n_classes)),
            read_only(none if plan.classify else target.values),
        )
        self.run = kernel_for(self.columns is not None, self.most_categories > 0, self.medians).run

    def grow(self, sample: Sample, n_threads: int, stop: Event, progress: Callable[[float], None]) -> Tree:
        return _Growth(self, sample, n_threads, stop).grow(progress)


class _Growth:
    """One tree under way."""

    def __init__(self, engine: CpuEngine, sample: Sample, n_threads: int, stop: Event) -> None:
        self.engine, self.plan, self.sample, self.stop = engine, engine.plan, sample, stop
        plan, self.size = engine.plan, len(sample.rows)
        self.n_threads = min(n_threads, 1 + 4 * self.size * engine.row_cost // THREAD_CELLS)
        counted = int(sample.weights is not None and plan.min_leaf > 1)
        n_entries = plan.n_outputs + (not plan.classify)
        self.width = counted + plan.n_channels + (not plan.classify)
        slots = np.empty((n_entries + counted, self.size), np.uint32)
        slots[n_entries:] = 0
        if not plan.classify:
            slots[:n_entries] = counted + np.arange(n_entries)[:, None]
        weights = np.empty(0 if sample.weights is None else engine.n_rows)
        if sample.weights is not None:
            weights[sample.rows] = sample.weights
        order = sample.rows.astype(np.uint32)
        self.rows = Rows(
            order,
            np.empty_like(order),
            slots,
            np.ones(slots.shape, np.int64),
            weights,
            sample.whole,
            counted,
            sample.total,
        )
        self.stored = (
            None if engine.columns is None else Stored(*engine.columns, np.full(engine.n_rows, -1, np.int32))
        )
        if self.stored is not None:
            self.stored.place_of[order] = np.arange(self.size)
        shape = (plan.n_outputs, self.size if engine.medians else 0)
        self.sorted_targets = np.empty(shape, np.uint32), np.empty(shape)
        self.spaces: dict[int, tuple[Scratch, Categories | None, Medians | None]] = {}

    def grow(self, progress: Callable[[float], None]) -> Tree:
        level = np.zeros(1, NODE)
        level[["size", "key", "lower", "upper", "bottleneck"]] = (
            self.size,
            policy.root_key(self.sample.seed),
            -np.inf,
            np.inf,
            np.inf,
        )
        limit, cost = self.engine.max_leaf_nodes, self.engine.row_cost
        # A subtree must be a small share of the work, and its root must not outlast a call.
        share = (
            max(self.size // (3 * self.n_threads), THREAD_CELLS // cost) if self.n_threads > 1 else self.size
        )
        largest_subtree = 0 if limit else min(share, CALL_CELLS // cost)
        done: list[tuple[np.ndarray, np.ndarray]] = []
        roots = []
        while len(level) and not self.stop.is_set():
            small = level["size"] <= largest_subtree
            roots.append(level[small])
            if small.all():
                break
            pool = self.split_level(level[~small])
            done.append((pool.nodes, pool.values))
            splits = pool.nodes["feature"] >= 0
            if limit:
                splits = best_first(_concatenate([nodes for nodes, _ in done]), limit)[-len(splits) :]
            level = pool.waiting[np.repeat(splits, 2)]
            progress(min(len(done) / (self.plan.max_depth + 1), 0.5))
        subtrees = _concatenate(roots)
        subtrees = subtrees[np.argsort(-subtrees["size"])]

        def finish(item: int, worker: int) -> list[tuple[np.ndarray, np.ndarray]]:
            if worker == 0:
                progress(0.5 + 0.5 * item / len(subtrees))
            return self.grow_subtree(subtrees[item : item + 1], worker)

        for parts in run_items(finish, len(subtrees), self.n_threads, self.stop):
            done += parts
        if self.stop.is_set():
            raise InterruptedError
        nodes, values = (
            _concatenate([nodes for nodes, _ in done]),
            _concatenate([values for _, values in done]),
        )
        return build_tree(
            nodes, values, self.subsets(nodes), self.plan, self.engine.n_classes, self.sample.scale, limit
        )

    def split_level(self, nodes: np.ndarray) -> Pool:
        work = np.cumsum(nodes["size"], dtype=np.int64) * self.engine.row_cost
        n_threads = self.n_threads if work[-1] >= THREAD_CELLS else 1
        n_parts = max(n_threads, int(nodes["size"].max()) * self.engine.row_cost // CALL_CELLS)
        n_parts = min(n_parts, self.plan.n_drawn)
        pool = self.pool(nodes, np.empty(2 * len(nodes), NODE), len(nodes), n_parts)
        n_groups = min(len(nodes), max(n_threads, int(work[-1]) // CALL_CELLS))
        groups = [
            0,
            *np.searchsorted(work, work[-1] * np.arange(1, n_groups) // n_groups).tolist(),
            len(nodes),
        ]
        if n_groups == len(nodes):
            groups = list(range(n_groups + 1))
        for step, parts in [(kernel.SUMMARISE, 1), (kernel.SEARCH, n_parts), (kernel.SPLIT, 1)]:

            def take_step(item: int, worker: int, step: int = step, parts: int = parts) -> None:
                group, part = divmod(item, parts)
                self.advance(worker, pool, step, groups[group], groups[group + 1], part)

            run_items(take_step, n_groups * parts, n_threads, self.stop)
        return pool

    def grow_subtree(self, root: np.ndarray, worker: int) -> list[tuple[np.ndarray, np.ndarray]]:
        size = int(root["size"][0])
        depth = min(size, self.plan.max_depth - int(root["depth"][0]))
        waiting = np.empty(depth + 2, NODE)
        waiting[:1] = root
        if worker in self.spaces:
            self.spaces[worker][0].constant_until[:] = 0
        capacity = min(2 * size, 2 << min(depth, 30), max(64, (1 << 22) // (self.plan.n_channels + 12)))
        parts, n_waiting = [], 1
        while n_waiting and not self.stop.is_set():
            pool = self.pool(np.empty(capacity, NODE), waiting, 1, 1)
            pool.counts[kernel.WAITING] = n_waiting
            while (
                pool.counts[kernel.WAITING] and pool.counts[kernel.DONE] < capacity and not self.stop.is_set()
            ):
                self.advance(worker, pool, kernel.SUBTREES, 0, 1 + CALL_CELLS // self.call_cost, 0)
            n_done, n_waiting = pool.counts
            parts.append((pool.nodes[:n_done], pool.values[:n_done]))
        return parts

    @property
    def call_cost(self) -> int:
        """A row's cost at worst: in a small sparse node, or with many classes."""
        return max(self.engine.row_cost, self.plan.n_drawn // 8) * (1 + self.plan.n_channels // 8)

    def pool(self, nodes: np.ndarray, waiting: np.ndarray, n_under_way: int, n_parts: int) -> Pool:
        return Pool(
            nodes,
            np.empty((len(nodes), self.plan.n_channels)),
            waiting,
            np.zeros(2, np.int64),
            np.empty(n_under_way, STATE),
            np.empty((n_under_way, self.width), np.int64),
            np.empty((n_under_way, n_parts, BEST_FIELDS)),
        )

    def advance(self, worker: int, pool: Pool, steps: int, first: int, last: int, part: int) -> None:
        if worker not in self.spaces:
            self.spaces[worker] = self.working_space()
        scratch, categories, medians = self.spaces[worker]
        self.engine.run(
            self.plan,
            self.engine.data,
            self.stored,
            categories,
            medians,
            self.rows,
            scratch,
            pool,
            steps,
            first,
            last,
            part,
        )

    def working_space(self) -> tuple[Scratch, Categories | None, Medians | None]:
        size, width, n_features = self.size + WIDTH, self.width, self.plan.n_features
        scratch = Scratch(
            keys=np.empty(size),
            places=np.empty(size, np.uint32),
            other_keys=np.empty(size),
            other_places=np.empty(size, np.uint32),
            fractions=np.empty(0 if self.sample.whole else size),
            codes=np.empty(size, np.uint8),
            pivots=np.empty((policy.SHUFFLE_ROUNDS, 2), np.int64),
            tally=np.empty(min(1 << 14, 256 + size), np.int64),
            left=np.empty(width, np.int64),
            slot_of=np.empty(width, np.int64),
            emphases=np.empty(width),
            segments=np.empty(BATCH_ENTRIES // WIDTH, SEGMENT),
            targets=np.empty((BATCH_ENTRIES // WIDTH, 2), np.uint64),
            sums=_aligned(min(BATCH_ENTRIES * width, BATCH_SUMS), np.int64),
            members=np.empty((PAIRED_ROWS * len(self.rows.slots), 2), np.int64),
            cuts=_aligned(BATCH_ENTRIES, np.float64),
            estimates=_aligned(BATCH_ENTRIES, np.float64),
            bounds=_aligned(BATCH_ENTRIES, np.float64),
            opened=np.empty(256, np.int64),
            is_open=np.zeros(256, bool),
            features=np.empty((4, n_features), np.int64),
            n_listed=np.empty(4, np.int64),
            constant_until=np.zeros(n_features, np.int32),
        )
        categories = medians = None
        if self.engine.most_categories:
            most = min(self.engine.most_categories + 1, size)
            categories = Categories(
                np.full(self.engine.most_categories + 1, -1, np.int32), np.empty(size, np.uint32),
                np.empty(most, np.uint64), np.empty(most * width, np.int64), np.empty(most, np.uint32), np.empty(most, np.uint32),
            )  # fmt: skip
        if self.engine.medians:
            medians = Medians(
                *self.sorted_targets,
                np.empty((n_blocks(size), 2), np.int64),
                np.empty(size, np.int64),
                np.empty(size),
                np.empty((2, size)),
            )
        return scratch, categories, medians

    def subsets(self, nodes: np.ndarray) -> np.ndarray:
        if not self.engine.most_categories:
            return np.empty(0, np.int64)
        splits = nodes[(nodes["feature"] >= 0) & np.isnan(nodes["threshold"])]
        most = np.minimum(splits["size"], self.engine.data.n_categories[splits["feature"]])
        subsets, seen = np.empty(most.sum(), np.int64), np.zeros(self.engine.most_categories, np.int32)
        return subsets[: _list_subsets.run(self.engine.data, self.rows.order, splits, seen, subsets)]


def _concatenate(arrays: list[np.ndarray]) -> np.ndarray:
    """As bytes: NumPy would copy records field by field."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)


def _aligned(count: int, dtype: type) -> np.ndarray:
    """An empty array of 8-byte numbers whose lanes do not straddle cache lines."""
    array = np.empty(count + WIDTH, dtype)
    return array[-array.ctypes.data % 64 // 8 :][:count]
