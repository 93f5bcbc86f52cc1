"""The fused engine on CPU threads.

Large nodes go level by level, with their features shared among the threads. The rest are finished as
whole subtrees, one to a thread. A forest's threads take whole trees.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy import sparse

from gputree import criteria, policy
from gputree.growth.layout import build_tree
from gputree.growth.records import NODE, best_first
from gputree.growth.sample import Sample
from gputree.kernels import nodes as kernel
from gputree.kernels.buckets import as_matrix, make_buckets, no_buckets, read_only
from gputree.kernels.launch import CpuKernel
from gputree.kernels.listing import dense_tails, no_tails, sparse_tails
from gputree.kernels.scan import BEST_FIELDS
from gputree.kernels.space import Space, make_space
from gputree.kernels.state import STATE, Data, Pool, Rows, Stored
from gputree.policy import Plan, Variant, variant_of
from gputree.problem import Rules, Table, Target
from gputree.threads import check_halt, run_growing, run_items
from gputree.tree import Tree

THREAD_CELLS = 1 << 17  # work below which waking another thread costs more than it saves
CALL_CELLS = 1 << 22  # work in subtrees between returns to Python
BUCKET_CELLS = 2000  # a table too small to repay its coding
ROW_COST = 8  # of summarising and splitting a row, in binned cells
SORTED_COST = 16  # of a cell that must be sorted, in binned cells

POOL_NUMBERS = 1 << 22  # in the records of one allocation

Part = tuple[np.ndarray, np.ndarray]  # records, and their values

_list_subsets = CpuKernel(kernel.list_subsets)


@cache
def kernel_for(variant: Variant) -> CpuKernel:
    """Each variant is compiled when first needed, without the code for the others."""
    return CpuKernel(kernel.advance, "".join(str(int(flag)) for flag in variant))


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
        in_batches = self.columns is None and not plan.random_splits and not self.medians
        self.switches = plan.random_splits or None, in_batches or None
        matrix = as_matrix(values)
        if values.size >= BUCKET_CELLS and in_batches:
            buckets = make_buckets(values, matrix, n_threads if 2 * values.size >= THREAD_CELLS else 1)
        else:
            buckets = no_buckets(plan.n_features)
        if plan.n_drawn < plan.n_features or self.medians:
            tails = no_tails(plan.n_features)
        elif self.columns is not None:
            tails = sparse_tails(table.values, self.columns[2], plan.n_channels)
        else:
            tails = dense_tails(buckets, table.n_categories, plan.n_channels, n_threads)
        self.n_plain = min(plan.n_drawn, len(tails.plain))
        if len(tails.starts):
            self.row_cost = (
                self.row_cost * self.n_plain // plan.n_features + 1 + int((tails.stops - tails.starts).mean())
            )
        none = np.empty((0, 0))
        self.data = Data(
            matrix,
            buckets,
            tails,
            np.array(table.n_categories, np.int64),
            np.array(rules.monotonic or np.zeros(plan.n_features), np.int64),
            read_only(target.values.view(np.uint32) if plan.classify else none.astype(np.uint32)),
            np.cumsum((0, *target.n_classes)),
            read_only(none if plan.classify else target.values),
        )
        self.run = kernel_for(variant_of(table, plan)).run

    def grow(self, sample: Sample, n_threads: int, progress: Callable[[float], None]) -> Tree:
        return _Growth(self, sample, n_threads).grow(progress)


class _Growth:
    """One tree under way."""

    def __init__(self, engine: CpuEngine, sample: Sample, n_threads: int) -> None:
        self.engine, self.plan, self.sample = engine, engine.plan, sample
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
        self.spaces: dict[int, Space] = {}

    def grow(self, progress: Callable[[float], None]) -> Tree:
        level = np.zeros(1, NODE)
        level["size"], level["key"] = self.size, policy.root_key(self.sample.seed)
        level["lower"], level["upper"], level["bottleneck"] = -np.inf, np.inf, np.inf
        limit, cost = self.engine.max_leaf_nodes, self.engine.row_cost
        # Threads share a node only if it would keep the others waiting.
        share = max(1.4 * self.size / self.n_threads, 2 * THREAD_CELLS / cost)
        top: list[Pool] = []
        roots = []
        while len(level):
            small = level["size"] <= (0 if limit else share)
            roots += [level[index : index + 1] for index in np.flatnonzero(small)]
            if small.all():
                break
            top.append(pool := self.split_level(level[~small]))
            splits = pool.nodes["feature"] >= 0
            if limit:
                splits = best_first(_concatenate([pool.nodes for pool in top]), limit)[-len(splits) :]
            level = pool.waiting[np.repeat(splits, 2)]
            progress(min(len(top) / (self.plan.max_depth + 1), 0.9 if limit else 0.1))
        if limit:
            nodes, values = (
                _concatenate([pool.nodes for pool in top]),
                _concatenate([pool.values for pool in top]),
            )
            order = np.argsort(nodes["start"], kind="stable")
            nodes, values = nodes.take(order), values[order]
        else:
            parts = [
                (pool.nodes[at : at + 1], pool.values[at : at + 1])
                for pool in top
                for at in range(len(pool.nodes))
            ]
            parts += self.grow_subtrees(roots, progress)
            if len(parts) > 1:
                parts.sort(key=lambda part: part[0][["start", "depth"]][0].item())
            nodes, values = (_concatenate(arrays) for arrays in zip(*parts, strict=True))
        return build_tree(
            nodes, values, self.subsets(nodes), self.plan, self.engine.n_classes, self.sample, limit
        )

    def split_level(self, nodes: np.ndarray) -> Pool:
        """Summarise the nodes, search them with the features shared among the threads, and split them."""
        n_rows = int(nodes["size"].sum())
        n_parts = min(
            self.n_threads if n_rows * self.engine.row_cost >= THREAD_CELLS else 1,
            max(1, self.engine.n_plain),
        )
        pool = self.pool(nodes, np.empty(2 * len(nodes), NODE), len(nodes), n_parts)
        n_groups = min(len(nodes), 2 * self.n_threads if n_rows * ROW_COST >= THREAD_CELLS else 1)
        for step, groups, parts in [
            (kernel.SUMMARISE, n_groups, 1),
            (kernel.SEARCH, 1 if n_parts == self.n_threads else n_groups, n_parts),
            (kernel.SPLIT, n_groups, 1),
        ]:

            def take_step(
                item: int, worker: int, step: int = step, groups: int = groups, parts: int = parts
            ) -> None:
                group, part = divmod(item, parts)
                self.advance(
                    worker, pool, step, len(nodes) * group // groups, len(nodes) * (group + 1) // groups, part
                )

            run_items(take_step, groups * parts, self.n_threads)
        return pool

    def grow_subtrees(self, roots: list[np.ndarray], progress: Callable[[float], None]) -> list[Part]:
        """Each part is a stretch of the tree's nodes in depth-first order."""
        parts: list[Part] = []
        cells = (
            CALL_CELLS
            if self.n_threads == 1
            else min(CALL_CELLS, max(THREAD_CELLS, self.size * self.engine.row_cost // 4))
        )
        rows_per_call = 1 + cells // max(self.engine.row_cost + ROW_COST, self.engine.n_plain // 8)
        unfinished = dict[int, int]()  # rows not yet in a leaf, by the start of their subtree

        def grow_subtree(root: np.ndarray, worker: int, add: Callable[[np.ndarray], None]) -> None:
            start, size, depth = root[0].item()[:3]
            depth = min(size, self.plan.max_depth - depth)
            waiting, n_waiting = np.empty(depth + 2, NODE), 1
            waiting[:1] = root
            self.space(worker)[0].constant_until[:] = 0
            capacity = min(
                2 * size, 2 << min(depth, 30), max(64, POOL_NUMBERS // (self.plan.n_channels + 14))
            )
            while n_waiting:
                pool = self.pool(np.empty(capacity, NODE), waiting, 1, 1)
                n_done = 0
                while n_waiting and n_done < capacity:
                    if (
                        n_waiting > 1 and len(unfinished) < self.n_threads
                    ):  # give an idle thread the last subtree
                        unfinished[int(waiting["start"][0])] = int(waiting["size"][0])
                        add(waiting[:1].copy())
                        n_waiting -= 1
                        waiting[:n_waiting] = waiting[1 : n_waiting + 1]
                    pool.counts[kernel.WAITING] = n_waiting
                    self.advance(worker, pool, kernel.SUBTREES, 0, rows_per_call, 0)
                    n_done, n_waiting = pool.counts.tolist()
                    if n_waiting:
                        unfinished[start] = int(waiting["size"][:n_waiting].sum())
                        progress(1.0 - sum(list(unfinished.values())) / self.size)
                parts.append((pool.nodes[:n_done], pool.values[:n_done]))
            del unfinished[start]

        unfinished.update(root[0].item()[:2] for root in roots)
        run_growing(grow_subtree, sorted(roots, key=lambda root: -root["size"][0]), self.n_threads)
        return parts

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

    def space(self, worker: int) -> Space:
        if worker not in self.spaces:
            self.spaces[worker] = make_space(
                self.plan,
                self.rows,
                len(self.engine.data.tails.feature),
                self.width,
                self.engine.most_categories,
                self.sorted_targets,
            )
        return self.spaces[worker]

    def advance(self, worker: int, pool: Pool, steps: int, first: int, last: int, part: int) -> None:
        scratch, categories, medians = self.space(worker)
        data = self.plan, self.engine.data, self.stored
        self.engine.run(
            *data,
            categories,
            medians,
            *self.engine.switches,
            self.rows,
            scratch,
            pool,
            steps,
            first,
            last,
            part,
        )
        check_halt()

    def subsets(self, nodes: np.ndarray) -> np.ndarray:
        if not self.engine.most_categories:
            return np.empty(0, np.int64)
        splits = nodes[(nodes["feature"] >= 0) & np.isnan(nodes["threshold"])]
        most = np.minimum(splits["size"], self.engine.data.n_categories[splits["feature"]])
        subsets, seen = np.empty(most.sum(), np.int64), np.zeros(self.engine.most_categories, np.int32)
        return subsets[: _list_subsets.run(self.engine.data, self.rows.order, splits, seen, subsets)]


def _concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """As bytes: NumPy would copy records field by field."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)
