"""The table as the array engine reads it: each value's rank among its column's distinct values."""

from functools import cached_property
from typing import Any

import numpy as np

from gputree.formulas.elementwise import where
from gputree.growth.array.ranks import Ranked, rank_columns
from gputree.problem import Array, Table
from gputree.runtime.backend import flat, gather, namespace, to_device_of, widen

LONG_COLUMN = 2048  # from this many rows, a call for each feature is quicker than an index for each cell


class Columns:
    """A dense table on any device. Ranks are made on first use, since random splits need none."""

    def __init__(self, table: Table, like: Array, n_threads: int = 1) -> None:
        self.table, self.like, self.n_threads = table, like, n_threads
        self.n_rows = table.values.shape[0]
        self.is_categorical = table.n_categories > 0  # on the host; ``categorical`` is on the device
        self.categorical = to_device_of(self.is_categorical, like)
        self.any_categorical = bool(self.is_categorical.any())

    @cached_property
    def any_missing(self) -> bool:
        xp = namespace(self.like)
        return bool(xp.any(xp.isnan(self.table.values)))

    @cached_property
    def ranked(self) -> Ranked:
        return rank_columns(self.table.values, self.n_threads)

    @cached_property
    def n_ranks(self) -> np.ndarray:
        """Per feature, on the host. Missing values have the last rank."""
        return self.ranked.n_values + self.ranked.has_missing

    @cached_property
    def rank_counts(self) -> Array:
        """``n_ranks`` on the device."""
        return to_device_of(self.n_ranks, self.like)

    @cached_property
    def n_labels(self) -> Array:
        """The table's ``n_categories`` on the device."""
        return to_device_of(self.table.n_categories, self.like)

    @cached_property
    def missing_rank(self) -> Array:
        """Per feature. No value has it."""
        return to_device_of(self.ranked.n_values, self.like)

    def ranks(self, rows: Array, features: Array) -> Array:
        """The two broadcast together, here and in ``values``."""
        return _cells(self.ranked.ranks, rows, features)

    def values(self, rows: Array, features: Array) -> Array:
        values = self.table.values
        if isinstance(values, np.ndarray) and values.flags.f_contiguous:
            return widen(_cells(values.T, rows, features))
        if isinstance(values, np.ndarray) and values.flags.c_contiguous:
            return widen(gather(flat(values), rows * values.shape[1] + features))
        return widen(values[rows, features])


def _cells(by_feature: Array, rows: Array, features: Array) -> Array:
    """From a contiguous (features, rows) array."""
    if isinstance(rows, np.ndarray) and features.shape[1:] == (1,) and len(rows) >= LONG_COLUMN:
        return np.stack([gather(by_feature[feature], rows) for feature in features[:, 0]])
    return gather(flat(by_feature), features * by_feature.shape[1] + rows)


class SparseColumns(Columns):
    """The stored entries, row by row. Ranks are shared by all columns."""

    def __init__(self, table: Table, like: Array, n_threads: int = 1) -> None:
        super().__init__(table, like, n_threads)
        by_row: Any = table.values.tocsr()
        self.n_features, self.rank_limit = by_row.shape[1], by_row.nnz + 2
        self.row_offsets = to_device_of(by_row.indptr.astype(np.int64), like)
        self.entry_features = to_device_of(by_row.indices.astype(np.int64), like)
        # One more entry, after all the rest, stands for the zeros that are not stored.
        self.entry_values = to_device_of(np.append(by_row.data.astype(np.float64), 0.0), like)
        rows = np.repeat(np.arange(self.n_rows), np.diff(by_row.indptr))
        self.entry_keys = to_device_of(np.append(rows * self.n_features + by_row.indices, 2**62), like)

    @cached_property
    def any_missing(self) -> bool:
        return bool(np.isnan(self.table.values.data).any())

    @cached_property
    def ranked(self) -> Ranked:
        ranks, *shared = rank_columns(self.entry_values[:, None], 1)
        return Ranked(ranks, *(np.repeat(field, self.n_features) for field in shared))

    @property
    def entry_ranks(self) -> Array:
        return flat(self.ranked.ranks)

    def _entries(self, rows: Array, features: Array) -> Array:
        keys = rows * self.n_features + features
        found = namespace(keys).searchsorted(self.entry_keys, keys)
        return where(gather(self.entry_keys, found) == keys, found, self.entry_keys.shape[0] - 1)

    def ranks(self, rows: Array, features: Array) -> Array:
        return gather(self.entry_ranks, self._entries(rows, features))

    def values(self, rows: Array, features: Array) -> Array:
        return gather(self.entry_values, self._entries(rows, features))
