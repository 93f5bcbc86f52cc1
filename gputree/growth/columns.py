"""The table as the array engine reads it: each value's rank among its column's distinct values."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gputree.backend import beside, namespace, widen
from gputree.elementwise import where
from gputree.problem import Array, Table
from gputree.threads import run_items


def _rank(values: Array) -> tuple[Array, int, bool]:
    """Dense ranks, the rank of missing values (above all others), and whether there are any."""
    xp = namespace(values)
    distinct, ranks = xp.unique_inverse(where(xp.isnan(values), np.inf, widen(values)))
    missing = bool(distinct[-1] == np.inf)
    return xp.astype(ranks, xp.int32), distinct.shape[0] - missing, missing


class Columns:
    """A dense table on any device. Ranks are made on first use, since random splits need none."""

    def __init__(self, table: Table, like: Array, n_threads: int = 1) -> None:
        self.table, self.like, self.n_threads = table, like, n_threads
        self.n_rows = table.values.shape[0]
        self.rank_limit = self.n_rows + 1  # more than any rank
        self.any_categorical = bool(table.n_categories.any())
        self.categorical = beside(table.n_categories > 0, like)

    @cached_property
    def _ranked(self) -> tuple[Array, Array, bool]:
        xp, values = namespace(self.like), self.table.values
        ranks = xp.empty((values.shape[1], self.n_rows), dtype=xp.int32, device=self.like.device)

        def rank_column(feature: int, _: int) -> tuple[int, bool]:
            ranks[feature, :], missing_rank, missing = _rank(values[:, feature])
            return missing_rank, missing

        missing_rank, missing = zip(*run_items(rank_column, values.shape[1], self.n_threads), strict=True)
        return xp.reshape(ranks, (-1,)), beside(np.array(missing_rank), self.like), any(missing)

    @property
    def missing_rank(self) -> Array:
        """Per feature."""
        return self._ranked[1]

    @property
    def any_missing(self) -> bool:
        return self._ranked[2]

    def ranks(self, rows: Array, features: Array) -> Array:
        return self._ranked[0][features * self.n_rows + rows]

    def values(self, rows: Array, features: Array) -> Array:
        return widen(self.table.values[rows, features])


class SparseColumns(Columns):
    """The stored entries, row by row. Ranks are shared by all columns."""

    def __init__(self, table: Table, like: Array, n_threads: int = 1) -> None:
        super().__init__(table, like)
        by_row: Any = table.values.tocsr()
        self.n_features, self.rank_limit = by_row.shape[1], by_row.nnz + 2
        self.row_bounds = beside(by_row.indptr.astype(np.int64), like)
        self.entry_features = beside(by_row.indices.astype(np.int64), like)
        # One more entry, after all the rest, stands for the zeros that are not stored.
        self.entry_values = beside(np.append(by_row.data.astype(np.float64), 0.0), like)
        rows = np.repeat(np.arange(self.n_rows), np.diff(by_row.indptr))
        self.entry_keys = beside(np.append(rows * self.n_features + by_row.indices, 2**62), like)

    @cached_property
    def _ranked(self) -> tuple[Array, Array, bool]:
        ranks, missing_rank, missing = _rank(self.entry_values)
        return ranks, beside(np.full(self.n_features, missing_rank), self.like), missing

    @property
    def entry_ranks(self) -> Array:
        return self._ranked[0]

    def _entries(self, rows: Array, features: Array) -> Array:
        keys = rows * self.n_features + features
        found = namespace(keys).searchsorted(self.entry_keys, keys)
        return where(self.entry_keys[found] == keys, found, self.entry_keys.shape[0] - 1)

    def ranks(self, rows: Array, features: Array) -> Array:
        return self.entry_ranks[self._entries(rows, features)]

    def values(self, rows: Array, features: Array) -> Array:
        return self.entry_values[self._entries(rows, features)]


def make_columns(table: Table, like: Array, n_threads: int = 1) -> Columns:
    return (SparseColumns if sparse.issparse(table.values) else Columns)(table, like, n_threads)
