"""Rows to predict for, matched by name: a dict, a list of dicts, a pandas Series, or a dict of columns."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from types import NoneType
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas
from scipy import sparse

from gputree.data.containers import are_numbers, as_array, as_field, exact_array
from gputree.data.fields import Field, from_array, from_objects
from gputree.data.frames import is_series, read_series, unique_labels
from gputree.data.names import subject
from gputree.data.scalars import content_of
from gputree.data.schema import Schema


def named_columns(X: Any, schema: Schema) -> list[Any] | None:
    """The schema's columns, of one length, for ``read_column``. None if ``X`` is some other container."""
    if isinstance(X, np.ndarray):
        return None
    if isinstance(X, list | tuple):
        if X and series_row(X[0], schema) is not None:
            X = [series_row(row, schema) or row for row in X]
        return _from_rows(X, schema) if X and _is_record(X[0]) else None
    if _is_record(X):
        cells = _cells(X, schema, "X")
        return _checked(cells, schema) if all(map(_is_column, cells)) else [[cell] for cell in cells]
    if (row := series_row(X, schema)) is not None:
        return [[cell] for cell in _cells(row, schema, "X")]
    return None


def read_column(name: str, column: Any) -> Field:
    if isinstance(column, list):
        return _read_list(name, column)
    if isinstance(column, np.ndarray):
        return as_field(name, as_array(column, name))
    return read_series(name, column, keep_unused=False)


def series_row(X: Any, schema: Schema) -> dict[Any, Any] | None:
    """A pandas Series as a dict, if its index names columns. One that numbers rows is a column."""
    if not ((pd := get_pandas()) and isinstance(X, pd.Series)):
        return None
    labels = X.index.tolist()
    if schema.names:
        is_row = any(isinstance(label, str) for label in labels)
    else:  # 0, 1, 2 could be either, so there may be no label to spare
        is_row = sorted(map(str, labels)) == sorted(schema.keys or ())
    # Iterating over the Series itself would widen float32, whose categories match by their rounding.
    cells = X.to_numpy() if isinstance(X.dtype, np.dtype) else X.array
    return dict(zip(unique_labels(labels), cells, strict=True)) if is_row else None


def _read_list(name: str, items: list[Any]) -> Field:
    """Numbers and pandas' times go into the array that a frame would hold. The rest stay objects."""
    types = set(map(type, items))
    present, filled, missing = types - {NoneType}, items, None
    if (pd := get_pandas()) and present - {type(pd.NaT)} in ({pd.Timestamp}, {pd.Timedelta}):
        return read_series(name, pd.Series(items))
    if types <= {complex, np.complex64, np.complex128}:
        return from_array(name, np.array(items))
    if NoneType in types and present and are_numbers(present):  # NaN would round large integers
        missing = np.array([item is None for item in items])
        filler = items[missing.argmin()]
        filled = [filler if item is None else item for item in items]
    numbers = exact_array(filled, present) if present else None
    return from_objects(name, items) if numbers is None else from_array(name, numbers, missing)


def _is_record(row: Any) -> bool:
    return type(row) is dict or (isinstance(row, Mapping) and not sparse.issparse(row))  # as DOK arrays are


def _is_column(cell: Any) -> bool:
    if content_of(type(cell)) != "other":
        return False
    return isinstance(cell, list | tuple | range | np.ndarray) or is_series(cell)


def _names(schema: Schema) -> tuple[str, ...]:
    if (names := schema.names or schema.keys) is None:
        raise ValueError(
            "The model was fitted without feature names, so it cannot match those of a dict. "
            "Pass each row as a sequence, in the order of fit."
        )
    return names


def _cells(row: Mapping[Any, Any], schema: Schema, called: str) -> list[Any]:
    """A row's values in the order of fit. Asking a defaultdict for an absent key would add it."""
    names = _names(schema)
    if not all(map(row.__contains__, names)):
        row = {str(key): value for key, value in row.items()}
        if absent := [name for name in names if name not in row]:
            others = f" and {len(absent) - 1:,} of the others" * (len(absent) > 1)
            raise ValueError(
                f"{called} has no value for column {absent[0]!r}{others}. Use None for a missing value."
            )
    return list(map(row.__getitem__, names))


def _from_rows(rows: Sequence[Any], schema: Schema) -> list[list[Any]]:
    if set(map(type, rows)) == {dict}:
        try:
            return [list(map(itemgetter(name), rows)) for name in _names(schema)]
        except KeyError:
            pass  # the keys are not text, or one is absent
    by_row = []
    for position, row in enumerate(rows):
        if not _is_record(row):
            raise TypeError(f"Row {position} of X is of type {type(row).__name__}, but the first has names.")
        by_row.append(_cells(row, schema, f"Row {position} of X"))
    return list(map(list, zip(*by_row, strict=True)))


def _checked(columns: list[Any], schema: Schema) -> list[Any]:
    names = _names(schema)
    for feature, column in enumerate(columns):
        if getattr(column, "ndim", 1) != 1:
            raise ValueError(f"{subject(names, feature)} has shape {column.shape}. Give it one value a row.")
        if len(column) != len(columns[0]):
            raise ValueError(
                f"{subject(names, feature)} has length {len(column):,}, but column {names[0]!r} has length "
                f"{len(columns[0]):,}. Give each column one value a row."
            )
    return [list(column) if isinstance(column, tuple | range) else column for column in columns]
