"""Preparing a table for the CPU kernel, once for all the trees of a fit."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gputree.formulas import criteria
from gputree.formulas.policy import Plan, kernel_options
from gputree.kernels.cpu.binned.buckets import as_matrix, make_buckets, no_buckets, read_only
from gputree.kernels.cpu.binned.listing import dense_tails, no_tails, sparse_tails
from gputree.kernels.cpu.workspace import Data
from gputree.problem import Rules, Table, Target

# Work is counted in cells added to bins.
THREAD_CELLS = 1 << 17  # below this, waking another thread costs more than it saves
SORTED_COST = 16  # of a cell that must be sorted
BUCKET_CELLS = 2000  # a table too small to repay its coding
CODED_COST, PLANNING_COST = 4, 4000  # of coding a cell, and of choosing a feature's buckets


def _repays_coding(plan: Plan, n_rows: int, n_trees: int) -> bool:
    """Whether sorting the cells that the trees search would cost more than coding them all."""
    searched = n_trees * plan.n_drawn * n_rows * min(plan.max_depth, n_rows.bit_length())
    coding = plan.n_features * (CODED_COST * n_rows + PLANNING_COST)
    return n_rows * plan.n_features >= BUCKET_CELLS and SORTED_COST * searched >= coding


class Encoded:
    """The table and target as the kernel reads them. Any number of threads may grow trees from one."""

    def __init__(
        self, table: Table, target: Target, rules: Rules, plan: Plan, n_threads: int, n_trees: int = 1
    ) -> None:
        self.plan, self.options = plan, kernel_options(table, plan)
        self.n_classes, self.max_leaf_nodes = target.n_classes, rules.max_leaf_nodes
        self.n_rows, self.most_categories = table.values.shape[0], int(table.n_categories.max())
        values, none = table.values, np.empty((0, 0))
        medians = plan.criterion == criteria.ABSOLUTE_ERROR
        self.in_batches = not (sparse.issparse(values) or plan.random_splits or medians)
        use_tails = plan.n_drawn == plan.n_features and not medians
        buckets, tails = no_buckets(plan.n_features), no_tails(plan.n_features)

        self.columns: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None  # of a sparse table
        if sparse.issparse(values):
            entries = values.data.astype(float)
            self.columns = values.indptr.astype(np.int64), values.indices.astype(np.uint32), entries
            matrix, cell_cost = as_matrix(none), SORTED_COST * values.nnz / plan.n_features / self.n_rows
            if use_tails:
                tails = sparse_tails(values, entries, plan.n_channels)
        else:
            matrix, cell_cost = as_matrix(values), 1
            if self.in_batches and not _repays_coding(plan, self.n_rows, n_trees):
                cell_cost = SORTED_COST
            elif self.in_batches:
                n_threads = n_threads if 2 * values.size >= THREAD_CELLS else 1
                buckets = make_buckets(values, matrix, n_threads)
                if use_tails:
                    tails = dense_tails(buckets, table.n_categories, plan.n_channels, n_threads)

        self.n_plain = min(plan.n_drawn, len(tails.plain))  # searched in each node
        search_cost = self.n_plain * (SORTED_COST * plan.n_outputs if medians else cell_cost)
        self.row_cost = max(1, int(search_cost + (tails.stops - tails.starts).sum() / self.n_rows))
        self.worst_row_cost = max(self.row_cost, len(tails.plain))  # a node without a split draws them all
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
