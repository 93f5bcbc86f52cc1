"""X, for fit and for predict. A numeric matrix is read whole, and any other table column by column."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gputree.data.containers import as_array, as_field, canonical_sparse
from gputree.data.encoding import encode, encode_plain, learn
from gputree.data.fields import Field, dtype_kind, from_array, missing_rows
from gputree.data.floats import as_floats, check_distinct, fits_float32, has_infinity, infinite, may_merge
from gputree.data.frames import as_frame, read_series
from gputree.data.names import Labels, check_columns, chosen_features, names_and_keys, subject
from gputree.data.records import named_columns, read_column
from gputree.data.schema import Column, Schema
from gputree.problem import MAX_FEATURES, MAX_ROWS, Array, Table
from gputree.runtime.backend import namespace
from gputree.runtime.devices import using_device_of
from gputree.runtime.threads import run_items, thread_count

_ROWS_FOR_THREADS = 20_000  # in a shorter column, most of the work is Python's and holds the GIL
_SIZEABLE = 20  # rows; in fewer, unseen labels may well be most of them by chance


class _Source(NamedTuple):
    shape: tuple[int, int]
    labels: Labels
    matrix: Any  # real numbers, dense or sparse; None if the table must be read column by column
    columns: Iterable[Any]
    read: Callable[[str, Any], Field]  # turns a subject for messages and a column into a field

    def threads(self, n_jobs: int | None) -> int:
        return thread_count(n_jobs) if self.shape[0] >= _ROWS_FOR_THREADS else 1


class OpenRows(NamedTuple):
    values: Array
    labels: Labels
    needs_scan: bool = False  # whether values may still hold an infinity
    # The features in which most rows of a sizeable batch have labels that fit did not see, and how many do.
    unseen: Mapping[int, int] = MappingProxyType({})


def read_table(X: Any, categorical_features: Any = "auto", n_threads: int = 1) -> tuple[Table, Schema]:
    """Read a training table, and learn what its columns mean."""
    source = _open(X, keep_unused=True)
    names, keys = names_and_keys(source.labels)
    chosen = chosen_features(categorical_features, names, source.shape[1])
    if source.matrix is None:
        values, columns = _learn_columns(source, chosen, n_threads)
        chosen = {feature for feature, column in enumerate(columns) if column.kind == "category"}
    else:
        values, columns = _learn_matrix(source.matrix, source.labels, chosen, n_threads)
    n_categories = np.zeros(len(columns), np.int64)
    for feature in chosen:
        n_categories[feature] = len(columns[feature].categories)
    return Table(values, n_categories), Schema(tuple(columns), names, keys)


def read_rows(X: Any, schema: Schema, model: str = "gputree", n_threads: int = 1) -> Array:
    """Read rows to predict for, as a dense array or a CSR array. ``model`` is the name that messages use."""
    rows = open_rows(X, schema, model, n_threads)
    if rows.needs_scan:
        refuse_infinity(rows.values, rows.labels)
    return rows.values


def open_rows(X: Any, schema: Schema, model: str, n_jobs: int | None) -> OpenRows:
    """``read_rows`` for a caller that can look for infinities on its own pass over a matrix of floats."""
    if (columns := named_columns(X, schema)) is None:
        source = _open(X, keep_unused=False)
        check_columns(source.labels, source.shape[1], schema, model)
    else:
        shape, names = _check_shape((len(columns[0]), len(columns))), schema.names or schema.keys
        if shape[0] < _SIZEABLE:
            return OpenRows(_few_rows(columns, schema, names), names)
        source = _Source(shape, names, None, columns, read_column)
    labels, matrix = source.labels or schema.names, source.matrix
    unseen: dict[int, int] = {}

    def fill(feature: int, field: Field) -> None:
        values[:, feature] = numbers = encode(field, column := schema.columns[feature])
        if column.categories and source.shape[0] >= _SIZEABLE and (count := _most_unseen(field, numbers)):
            unseen[feature] = count

    if matrix is None:
        values = np.empty(source.shape, order="F")
        _each_field(fill, source, labels, n_jobs)
        return OpenRows(values, labels, unseen=unseen)
    if sparse.issparse(matrix):
        if schema.encoded:
            raise _needs_dense(labels, schema.encoded[0])
        return OpenRows(_sparse_floats(matrix, "csr", labels), labels)
    with using_device_of(matrix):
        if not schema.encoded:
            return OpenRows(as_floats(matrix), labels, needs_scan=dtype_kind(matrix) == "f")
        values = _dense_floats(matrix, labels, source.threads(n_jobs), writable=True)
        for feature in schema.encoded:
            fill(feature, as_field(subject(labels, feature), matrix[:, feature]))
    return OpenRows(values, labels, unseen=unseen)


def _few_rows(columns: list[Any], schema: Schema, labels: Labels) -> np.ndarray:
    """Named columns that are too short to repay arrays. Only one with an unusual value becomes a field."""
    encoded = []
    for feature, (cells, column) in enumerate(zip(columns, schema.columns, strict=True)):
        numbers: Any = [encode_plain(cell, column) for cell in cells] if type(cells) is list else [None]
        if None in numbers:
            numbers = encode(read_column(subject(labels, feature), cells), column)
        encoded.append(numbers)
    return np.array(encoded, np.float64).T


def _most_unseen(field: Field, positions: Array) -> int:
    """The number of rows that have a label but no position, if that is most of them; otherwise zero."""
    xp, half = namespace(positions), positions.shape[0] // 2
    count = int(xp.count_nonzero(xp.isnan(positions)))
    if count > half and (missing := missing_rows(field)) is not None:
        count -= int(xp.count_nonzero(missing))
    return count if count > half else 0


def _learn_columns(source: _Source, chosen: set[int], n_threads: int) -> tuple[Array, list[Column]]:
    learned = _each_field(lambda i, field: learn(field, i in chosen), source, source.labels, n_threads)
    dtype = np.float32 if all(fits_float32(numbers) for _, numbers in learned) else np.float64
    values = np.empty(source.shape, dtype, order="F")
    run_items(lambda i, _: np.copyto(values[:, i], learned[i][1]), len(learned), source.threads(n_threads))
    return values, [column for column, _ in learned]


def _learn_matrix(
    matrix: Any, labels: Labels, chosen: set[int], n_threads: int
) -> tuple[Array, list[Column]]:
    columns = [Column("boolean" if dtype_kind(matrix) == "b" else "number")] * matrix.shape[1]
    if sparse.issparse(matrix):
        if chosen:
            raise _needs_dense(labels, min(chosen))
        return _sparse_floats(matrix, "csc", labels), columns
    with using_device_of(matrix):
        values = _dense_floats(matrix, labels, n_threads, writable=bool(chosen))
        exact = dtype_kind(matrix) != "f" and values.dtype == namespace(values).float32
        suspects = range(len(columns)) if not exact and may_merge(matrix) else ()
        for feature in sorted(chosen.union(suspects)):
            field = as_field(subject(labels, feature), matrix[:, feature])
            if feature in chosen:
                columns[feature], values[:, feature] = learn(field, by_subset=True)
            else:
                check_distinct(field)
    return values, columns


def _each_field(
    work: Callable[[int, Field], Any], source: _Source, labels: Labels, n_jobs: int | None
) -> list[Any]:
    columns = list(source.columns)
    return run_items(
        lambda feature, _: work(feature, source.read(subject(labels, feature), columns[feature])),
        len(columns),
        source.threads(n_jobs),
    )


def _open(X: Any, keep_unused: bool) -> _Source:
    frame = None if isinstance(X, np.ndarray | list) or sparse.issparse(X) else as_frame(X, keep_unused)
    if frame is not None:
        shape = _check_shape(frame.shape)
        read = partial(read_series, keep_unused=keep_unused)
        return _Source(shape, frame.labels, frame.matrix(), frame.series, read)
    array = X if sparse.issparse(X) else as_array(X, "X")
    if array.ndim == 1 and (labels := list(getattr(array.dtype, "names", None) or ())):
        shape = _check_shape((len(array), len(labels)))
        return _Source(shape, labels, None, (array[label] for label in labels), as_field)
    if array.ndim == 0:
        raise TypeError(f"X must be a data frame, a 2D array or a list of rows; got {type(X).__name__}.")
    shape, kind = _check_shape(array.shape), dtype_kind(array)
    if kind == "c":
        raise ValueError("Complex data not supported. X must hold real numbers.")
    numeric = kind in "biuf" and not isinstance(array, np.ma.MaskedArray)
    return _Source(shape, None, array if numeric else None, (array[:, i] for i in range(shape[1])), as_field)


def _check_shape(shape: Any) -> tuple[int, int]:
    if shape[0] == 0:
        raise ValueError(f"X is empty: it has 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array of shape {shape} instead. Reshape your data to rows "
            "by features: X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    if shape[1] == 0:
        raise ValueError(f"X is empty: it has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[0] > MAX_ROWS or shape[1] > MAX_FEATURES:
        raise ValueError(
            f"X has shape {shape}; the limits are {MAX_ROWS:,} rows and {MAX_FEATURES:,} features."
        )
    return shape


def _needs_dense(labels: Labels, feature: int) -> ValueError:
    return ValueError(
        f"{subject(labels, feature)} holds categories or times, so X must be dense, not sparse."
    )


def refuse_infinity(values: Array, labels: Labels, n_threads: int = 1) -> None:
    xp = namespace(values)
    with using_device_of(values):
        if has_infinity(values, n_threads):
            feature = int(xp.nonzero(xp.any(xp.isinf(values), axis=0))[0][0])
            raise infinite(subject(labels, feature)) from None


def _dense_floats(matrix: Array, labels: Labels, n_threads: int, writable: bool) -> Array:
    values = as_floats(matrix)
    if dtype_kind(matrix) == "f":
        refuse_infinity(values, labels, n_threads)
    return namespace(values).asarray(values, copy=True) if writable and values is matrix else values


def _sparse_floats(matrix: Any, layout: str, labels: Labels) -> Any:
    matrix = canonical_sparse(matrix, layout)
    data = as_floats(matrix.data)
    if has_infinity(data):
        raise infinite(subject(labels, int(matrix.tocoo().col[np.isinf(data)].min())))
    if layout == "csc" and may_merge(matrix.data):
        for feature in np.flatnonzero(np.diff(matrix.indptr) > 1).tolist():
            stored = matrix.data[matrix.indptr[feature] : matrix.indptr[feature + 1]]
            check_distinct(from_array(subject(labels, feature), stored))
    matrix.data = data  # the object is ours, though its buffers may be the caller's
    return matrix
