"""The array engine: array-API code, the same lines on NumPy and CuPy."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import issparse

from gputree.formulas.plan import Plan
from gputree.growth.array.blocks import CELLS_IN_FLIGHT, DEVICE_BLOCK_CELLS
from gputree.growth.array.columns import Columns, SparseColumns
from gputree.growth.array.finder import Finder
from gputree.growth.array.grower import grow_levels
from gputree.growth.array.sparse import SparseFinder
from gputree.growth.batches import grow_in_batches, lay_out_all, on_device, trees_that_fit
from gputree.growth.engine import Engine, Progress, boosting_bytes, output_bytes
from gputree.growth.layout import build_tree
from gputree.growth.sample import Sample, Samples
from gputree.problem import Array, Table, Target
from gputree.runtime import devices
from gputree.runtime.backend import keep_freed_memory
from gputree.tree import Tree

HOST_BATCH_ROWS, DEVICE_BATCH_ROWS = 1 << 18, 1 << 25  # of the trees that share a level
THREADED_CELLS = 1 << 16  # fewer are not worth another thread


class ArrayEngine(Engine[Columns]):
    name = "array"

    def bytes_needed(self, table: Table, plan: Plan, n_trees: int) -> int:
        """For one tree, since a forest takes no more at once than fit."""
        is_here = issparse(table.values) or devices.location(table.values) == self.device
        # Array code's softmax has several temporary arrays for each of a round's trees.
        boosting = table.values.shape[0] * (boosting_bytes(plan) + 64 * plan.boosting)
        return (0 if is_here else table.values.nbytes) + self.batch_bytes(table, plan, 1) + boosting

    def batch_bytes(self, table: Table, plan: Plan, n_trees: int) -> int:
        """The level loop's rows, and their search."""
        n_rows = n_trees * table.values.shape[0]
        is_sparse = issparse(table.values)
        search = 200 * n_trees * table.values.nnz if is_sparse else self.search_bytes(table, plan, n_rows)
        return n_rows * (200 + 4 * output_bytes(plan)) + search

    def search_bytes(self, table: Table, plan: Plan, n_rows: int) -> int:
        """The ranks, and the block being searched."""
        block = CELLS_IN_FLIGHT if self.device == "cpu" else DEVICE_BLOCK_CELLS
        return 4 * table.values.size + 130 * min(max(block, n_rows), n_rows * plan.n_drawn)

    def move(self, array: Array) -> Array:
        return devices.move(array, self.device)

    def encode(self, table: Table) -> Columns:
        keep_freed_memory()
        n_rows, n_features = table.values.shape
        n_threads = self.n_threads if self.device == "cpu" and n_rows * n_features >= THREADED_CELLS else 1
        with devices.using(self.device):
            if issparse(table.values):
                return SparseColumns(table, self.move(np.empty(0)), n_threads)
            table = replace(table, values=self.move(table.values))
            return Columns(table, table.values, n_threads)

    def finder(self, columns: Columns, plan: Plan) -> Finder:
        by_entry = isinstance(columns, SparseColumns) and not (plan.random_splits or plan.by_median)
        return SparseFinder(columns) if by_entry else Finder(columns)

    def grow(
        self, encoded: Columns, target: Target, plan: Plan, samples: Samples, progress: Progress
    ) -> list[Tree]:
        with devices.using(self.device):
            target, plan = on_device(target, plan, self.move)
            grow_batch = partial(self._grow_batch, self.finder(encoded, plan), plan, target)
            step = self._trees_per_batch(encoded.table, plan, len(samples.seeds))
            return grow_in_batches(grow_batch, samples, step, target, progress)

    def _grow_batch(
        self, finder: Finder, plan: Plan, target: Target, samples: Sequence[Sample], progress: Progress
    ) -> list[Tree]:
        journal = grow_levels(finder, plan, target, samples, progress)
        journal.finish(len(samples))

        def lay_out(tree: int) -> Tree:
            return build_tree(*journal.of_tree(tree), plan, target.n_classes, samples[tree])

        return lay_out_all(lay_out, len(samples), journal.n_nodes, self.n_threads)

    def _trees_per_batch(self, table: Table, plan: Plan, n_trees: int) -> int:
        size = table.values.shape[0] + (table.values.nnz if issparse(table.values) else 0)
        most = HOST_BATCH_ROWS if self.device == "cpu" else DEVICE_BATCH_ROWS
        count = min(n_trees, most // (size * (1 + plan.n_channels // 16)))
        return trees_that_fit(count, partial(self.batch_bytes, table, plan), self.device)
