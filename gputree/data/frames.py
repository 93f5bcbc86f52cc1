"""Data frames and series as fields.

narwhals reads Polars and PyArrow. It has no dictionary encoding, and no types for pandas' periods,
intervals, sparse columns and mixed objects, so those steps call the libraries themselves.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals import dependencies

from gputree.data.fields import Field, coded, from_array, from_categories, from_labels, from_objects


class Frame(NamedTuple):
    labels: list[Any]
    shape: tuple[int, int]
    series: Iterable[Any]  # for read_series; fetched lazily, and only once
    matrix: Any = None  # the whole frame as one dense or sparse array, if it has one numeric dtype


def as_frame(table: Any) -> Frame | None:
    """The table as a frame; None if it is not one."""
    if dependencies.is_pandas_dataframe(table):
        return _pandas_frame(table)
    if (pa := dependencies.get_pyarrow()) and isinstance(table, pa.Table | pa.RecordBatch):
        return Frame(_unique(table.column_names), table.shape, table.itercolumns())
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"A lazy {type(table).__name__} cannot be read. Collect it into a data frame first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    if frame.implementation.is_pandas_like():
        return _pandas_frame(frame.to_pandas())
    return Frame(frame.columns, frame.shape, frame.iter_columns())


def is_series(values: Any) -> bool:
    pa, pd = dependencies.get_pyarrow(), dependencies.get_pandas()
    return bool(
        (pd and isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray))
        or (pa and isinstance(values, pa.Array))
        or dependencies.is_into_series(values)
    )


def read_series(name: str, series: Any) -> Field:
    if len(series) == 0:  # the categories of a column that has none
        return from_labels(name, np.empty(0, np.intp), [])
    pa, pd = dependencies.get_pyarrow(), dependencies.get_pandas()
    if pd and isinstance(series, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _read_pandas(name, series, pd)
    if pa and isinstance(series, pa.Array | pa.ChunkedArray):
        return _read_arrow(name, pa.chunked_array([series]) if isinstance(series, pa.Array) else series)
    series = nw.from_native(series, series_only=True)
    if series.implementation.is_polars():
        return _read_polars(name, series)
    return read_series(name, series.to_pandas())


def _unique(labels: list[Any]) -> list[Any]:
    if len(set(labels)) < len(labels):
        label, count = Counter(labels).most_common(1)[0]
        raise ValueError(f"Column {label!r} appears {count} times. Give each column a name of its own.")
    return labels


def _pandas_frame(frame: Any) -> Frame:
    dtypes, matrix = set(frame.dtypes.tolist()), None
    if len(dtypes) == 1 and (dtype := dtypes.pop()).kind in "biuf":
        if isinstance(dtype, np.dtype):
            matrix = frame.to_numpy()
        elif isinstance(dtype, dependencies.get_pandas().SparseDtype) and dtype.fill_value == 0:
            matrix = frame.sparse.to_coo()
    return Frame(
        _unique(frame.columns.tolist()), frame.shape, (series for _, series in frame.items()), matrix
    )


def _read_pandas(name: str, series: Any, pd: Any) -> Field:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_array(name, series.to_numpy())
    array = getattr(series, "array", series)
    if isinstance(dtype, pd.CategoricalDtype):
        return from_categories(read_series(name, dtype.categories), array.codes, dtype.ordered)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return _read_arrow(name, array.__arrow_array__())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_array(name, array.tz_convert(None).to_numpy(), zone=dtype.tz)
    if isinstance(dtype, pd.PeriodDtype):
        return from_array(name, array.to_timestamp().to_numpy())
    if isinstance(dtype, pd.IntervalDtype):
        codes, intervals = array.factorize()
        return from_labels(name, codes, list(map(str, intervals)))
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        return from_array(name, array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)), array.isna())
    return from_array(name, np.asarray(array))


def _read_arrow(name: str, column: Any) -> Field:
    import pyarrow as pa

    kind = column.type
    if pa.types.is_dictionary(kind):
        column = column.combine_chunks()  # which unifies the chunks' dictionaries
        codes = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return from_categories(read_series(name, column.dictionary), codes, kind.ordered)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        column = column.dictionary_encode(null_encoding="encode").combine_chunks()
        return from_labels(name, column.indices.to_numpy(), column.dictionary.to_pylist())
    if pa.types.is_time(kind):
        column = column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    return _read_narwhals(name, nw.from_native(column, series_only=True))


def _read_polars(name: str, series: nw.Series[Any]) -> Field:
    pl, native, dtype = dependencies.get_polars(), series.to_native(), series.dtype
    if dtype == nw.Enum:
        codes = native.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return from_categories(read_series(name, native.dtype.categories), codes, ordered=True)
    if dtype in (nw.String, nw.Categorical) and series.null_count() < len(series):
        # Polars numbers the categories of all columns together, so take the labels from the rows.
        numbered = nw.from_native(native.cast(pl.Categorical).to_physical(), series_only=True)
        field = coded(_read_narwhals(name, numbered))
        examples = np.empty(len(field.values) + 1, np.intp)
        examples[field.codes] = np.arange(len(series))
        field = from_labels(name, np.asarray(field.codes), native.gather(examples[:-1]).to_list())
        return field if dtype == nw.String else field._replace(declared="category")
    if dtype == nw.Time:
        series = series.cast(nw.Int64).cast(nw.Duration("ns"))
    return _read_narwhals(name, series)


def _read_narwhals(name: str, series: nw.Series[Any]) -> Field:
    dtype = series.dtype
    if dtype.is_float() or dtype.is_temporal():
        return from_array(name, series.to_numpy(), zone=getattr(dtype, "time_zone", None))
    if dtype.is_boolean() or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        if not series.null_count():
            return from_array(name, series.to_numpy())
        filled = series.fill_null(False if dtype.is_boolean() else 0)  # NaN would round large integers
        return from_array(name, filled.to_numpy(), series.is_null().to_numpy())
    return from_objects(name, series.to_list())
