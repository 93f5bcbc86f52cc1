"""X, for fit and for predict. A numeric matrix is read whole, and any other table column by column."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gputree.backend import namespace
from gputree.data.columns import check_family, encode, learn
from gputree.data.containers import as_array, as_field, canonical_sparse, on_device
from gputree.data.fields import Field, dtype_kind, from_array
from gputree.data.floats import as_floats, check_distinct, fits_float32, has_infinity, infinite, may_merge
from gputree.data.frames import as_frame, read_series
from gputree.data.names import check_columns, chosen_features, names_and_keys, subject
from gputree.data.schema import Column, Schema
from gputree.problem import MAX_FEATURES, MAX_ROWS, Array, Table

_NUMBER, _BOOLEAN = Column("number"), Column("boolean")


class _Source(NamedTuple):
    shape: tuple[int, int]
    labels: list[Any] | None
    matrix: Any  # real numbers, dense or sparse; None if the table must be read by its fields
    fields: Iterator[Field]


def read_table(X: Any, categorical_features: Any = "auto") -> tuple[Table, Schema]:
    """Read a training table, and learn what its columns mean."""
    (n_rows, n_features), labels, matrix, fields = _open(X)
    names, keys = names_and_keys(labels)
    chosen = chosen_features(categorical_features, names, n_features)
    if matrix is None:
        learned = [learn(field, feature in chosen) for feature, field in enumerate(fields)]
        columns = [column for column, _ in learned]
        dtype = np.float32 if all(fits_float32(numbers) for _, numbers in learned) else np.float64
        values = _stack((numbers for _, numbers in learned), (n_rows, n_features), dtype)
        chosen = {feature for feature, column in enumerate(columns) if column.kind == "category"}
    else:
        columns = [_BOOLEAN if dtype_kind(matrix) == "b" else _NUMBER] * n_features
        if sparse.issparse(matrix):
            if chosen:
                raise ValueError(
                    f"{subject(labels, min(chosen))} is in categorical_features, which needs dense X, not sparse."
                )
            values = _sparse_floats(matrix, "csc", labels)
        else:
            with on_device(matrix):
                values = _dense_floats(matrix, labels, writable=bool(chosen))
                if may_merge(matrix):
                    for feature in sorted(set(range(n_features)) - chosen):
                        check_distinct(as_field(subject(labels, feature), matrix[:, feature]))
                for feature in chosen:
                    field = as_field(subject(labels, feature), matrix[:, feature])
                    columns[feature], positions = learn(field, by_subset=True)
                    values[:, feature] = positions
    n_categories = np.zeros(n_features, np.int64)
    for feature in chosen:
        n_categories[feature] = len(columns[feature].categories)
    return Table(values, n_categories), Schema(tuple(columns), names, keys)


def read_rows(X: Any, schema: Schema, model: str = "gputree") -> Array:
    """Read rows to predict for, as a dense array or a CSR array. ``model`` is the name that messages use."""
    shape, labels, matrix, fields = _open(X)
    check_columns(labels, shape[1], schema, model)
    labels = labels or (schema.names and list(schema.names)) or None
    if matrix is None:
        named = (field._replace(name=subject(labels, feature)) for feature, field in enumerate(fields))
        return _stack(map(encode, named, schema.columns), shape, np.float64)
    if sparse.issparse(matrix):
        for feature in schema.encoded:
            check_family(subject(labels, feature), "numbers", schema.columns[feature])
            raise TypeError(f"{subject(labels, feature)} is categorical, which needs dense X, not sparse.")
        return _sparse_floats(matrix, "csr", labels)
    with on_device(matrix):
        values = _dense_floats(matrix, labels, writable=bool(schema.encoded))
        for feature in schema.encoded:
            field = as_field(subject(labels, feature), matrix[:, feature])
            values[:, feature] = encode(field, schema.columns[feature])
    return values


def _open(X: Any) -> _Source:
    frame = None if isinstance(X, np.ndarray | list) or sparse.issparse(X) else as_frame(X)
    if frame is not None:
        _check_shape(frame.shape)
        fields = (read_series(subject(frame.labels, i), series) for i, series in enumerate(frame.series))
        return _Source(frame.shape, frame.labels, frame.matrix, fields)
    array = X if sparse.issparse(X) else as_array(X, "X")
    if array.ndim == 1 and (labels := list(getattr(array.dtype, "names", None) or ())):
        shape = _check_shape((len(array), len(labels)))
        fields = (as_field(subject(labels, i), array[label]) for i, label in enumerate(labels))
        return _Source(shape, labels, None, fields)
    if array.ndim == 0:
        raise TypeError(f"X must be a data frame, a 2D array or a list of rows; got {type(X).__name__}.")
    shape, kind = _check_shape(array.shape), dtype_kind(array)
    if kind == "c":
        raise ValueError("Complex data not supported. X must hold real numbers.")
    numeric = kind in "biuf" and not isinstance(array, np.ma.MaskedArray)
    fields = (as_field(subject(None, i), array[:, i]) for i in range(shape[1]))
    return _Source(shape, None, array if numeric else None, fields)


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


def _stack(columns: Iterator[Array], shape: tuple[int, int], dtype: type) -> np.ndarray:
    values: np.ndarray = np.empty(shape, dtype, order="F")
    for feature, numbers in enumerate(columns):
        values[:, feature] = numbers
    return values


def _dense_floats(matrix: Array, labels: Any, writable: bool) -> Array:
    values = as_floats(matrix)
    xp = namespace(values)
    if dtype_kind(matrix) == "f" and has_infinity(values):
        raise infinite(subject(labels, int(xp.nonzero(xp.any(xp.isinf(values), axis=0))[0][0])))
    return xp.asarray(values, copy=True) if writable and values is matrix else values


def _sparse_floats(matrix: Any, layout: str, labels: Any) -> Any:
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
