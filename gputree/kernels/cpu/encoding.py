"""A table and a target as the CPU kernel reads them."""

from functools import partial

import numpy as np
from scipy import sparse

from gputree.formulas.criteria import NO_BOUND
from gputree.formulas.plan import Plan, kernel_options
from gputree.kernels.cpu.binned.buckets import (
    STRIP,
    as_matrix,
    make_buckets,
    no_buckets,
    tapered_samples,
)
from gputree.kernels.cpu.binned.listing import dense_tails, no_tails, sparse_tails
from gputree.kernels.cpu.workspace import Buckets, Data, Tails
from gputree.problem import Table, Target
from gputree.tree import read_only

# Work is counted in cells added to bins.
THREAD_CELLS = 1 << 17  # below this, waking another thread costs more than it saves
SORTED_COST = 16  # of a cell that must be sorted
BUCKET_CELLS = 2000  # a table too small to repay its coding
CODED_COST, PLANNING_COST = 4, 4000  # of coding a cell, and of choosing a feature's buckets


class CodedTable:
    """What depends on the table alone."""

    def __init__(self, table: Table, n_threads: int) -> None:
        self.table, values = table, table.values
        self.n_threads = n_threads if 2 * values.size >= THREAD_CELLS else 1
        self.matrix = as_matrix(np.empty((0, 0)) if sparse.issparse(values) else values)
        self.columns: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None  # of a sparse table
        if sparse.issparse(values):
            structure = values.indptr.astype(np.int64), values.indices.astype(np.uint32)
            self.columns = *structure, values.data.astype(float)
        self._buckets: Buckets | None = None
        self._tails: dict[int, Tails] = {}  # by the number of channels
        self._n_searched = 0

    def buckets(self, plan: Plan, n_trees: int) -> Buckets | None:
        """None until sorting the cells that trees have searched would cost more than coding them all."""
        n_rows, n_features = self.table.values.shape
        self._n_searched += n_trees * plan.n_drawn * n_rows * min(plan.max_depth, n_rows.bit_length())
        repays = SORTED_COST * self._n_searched >= n_features * (CODED_COST * n_rows + PLANNING_COST)
        if self._buckets is None and repays and n_rows * n_features >= BUCKET_CELLS:
            self._buckets = make_buckets(self.table.values, self.matrix, self.n_threads)
        return self._buckets

    def tails(self, n_channels: int) -> Tails | None:
        if n_channels not in self._tails and self.columns is not None:
            self._tails[n_channels] = sparse_tails(self.table.values, self.columns[2], n_channels)
        elif n_channels not in self._tails and self._buckets is not None:
            n_categories = self.table.n_categories
            self._tails[n_channels] = dense_tails(self._buckets, n_categories, n_channels, self.n_threads)
        return self._tails.get(n_channels)

    def data(self, buckets: Buckets, tails: Tails, target: Target, plan: Plan) -> Data:
        none = np.empty((0, 0))
        return Data(
            self.matrix,
            buckets,
            tails,
            np.array(self.table.n_categories, np.int64),
            plan.directions,
            read_only(target.values.view(np.uint32) if plan.classify else none.astype(np.uint32)),
            np.cumsum((0, *target.n_classes)),
            read_only(none if plan.classify else target.values),
        )

    def plain_data(self, plan: Plan) -> Data:
        """With buckets whatever they cost, and with neither tails nor a target."""
        is_narrow = self.table.values.shape[1] <= STRIP  # or the strips take the threads
        sample = partial(tapered_samples, n_threads=self.n_threads if is_narrow else 1)
        self._buckets = make_buckets(self.table.values, self.matrix, self.n_threads, sample)
        return self.data(self._buckets, no_tails(plan.n_features), Target(np.empty((0, 0))), plan)


class Inputs:
    """What the trees for one target share. Any number of threads may grow trees from it."""

    def __init__(self, coded: CodedTable, target: Target, plan: Plan, n_trees: int) -> None:
        table, bounded = coded.table, plan.bound != NO_BOUND
        self.plan, self.options, self.columns = plan, kernel_options(table, plan), coded.columns
        self.n_classes, self.n_rows = target.n_classes, table.values.shape[0]
        self.most_categories = int(table.n_categories.max())
        self.by_histogram = not (self.options.sparse or plan.random_splits or plan.by_median)
        buckets = coded.buckets(plan, n_trees) if self.by_histogram and bounded else None
        has_tails = plan.n_drawn == plan.n_features and bounded and (buckets or self.options.sparse)
        tails = (coded.tails(plan.n_channels) if has_tails else None) or no_tails(plan.n_features)

        cell_cost = SORTED_COST if self.by_histogram and not buckets else 1
        if plan.by_median:
            cell_cost = SORTED_COST * plan.n_outputs
        elif self.options.sparse:
            cell_cost = SORTED_COST * table.values.nnz / plan.n_features / self.n_rows
        self.n_plain = min(plan.n_drawn, len(tails.plain))  # searched in each node
        tail_cost = (tails.stops - tails.starts).sum() / self.n_rows
        self.row_cost = max(1, int(self.n_plain * cell_cost + tail_cost))
        self.worst_row_cost = max(self.row_cost, len(tails.plain))  # a node without a split draws them all
        self.data = coded.data(buckets or no_buckets(plan.n_features), tails, target, plan)
