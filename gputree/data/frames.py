"""Data frames and series as fields.

narwhals reads Polars and PyArrow. It has no dictionary encoding, and no types for pandas' periods,
intervals, sparse columns and mixed objects, so those steps call the libraries themselves.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals import dependencies

from gputree.data.fields import Field, coded, from_array, from_categories, from_labels, from_objects

_FEW_ROWS = 2000  # Python hashes this many strings sooner than Polars starts to
_FEW_ARROW_ROWS = 50  # and converts and hashes this many sooner than Arrow does


class Frame(NamedTuple):
    labels: list[Any]
    shape: tuple[int, int]
    series: Iterable[Any]  # for read_series; fetched lazily, and only once
    matrix: Callable[[], Any]  # the frame as one array if its columns share a numeric dtype, or else None


def as_frame(table: Any, keep_unused: bool = True) -> Frame | None:
    """The table as a frame; None if it is not one. ``keep_unused`` is as for ``read_series``."""
    if dependencies.is_pandas_dataframe(table):
        series = (series for _, series in table.items())
        return Frame(
            unique_labels(table.columns.tolist()), table.shape, series, partial(_pandas_matrix, table)
        )
    if (pa := dependencies.get_pyarrow()) and isinstance(table, pa.Table | pa.RecordBatch):
        return Frame(
            unique_labels(table.column_names), table.shape, table.itercolumns(), partial(_arrow_matrix, table)
        )
    if dependencies.is_polars_dataframe(table):
        if not keep_unused and len(table) < _FEW_ROWS:  # each look at an Enum's dtype copies its categories
            pl = dependencies.get_polars()
            table = table.with_columns(pl.selectors.enum().cast(pl.String))
        return Frame(table.columns, table.shape, table.iter_columns(), partial(_polars_matrix, table))
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"A lazy {type(table).__name__} cannot be read. Collect it into a data frame first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    return as_frame(frame.to_native() if frame.implementation.is_polars() else frame.to_pandas(), keep_unused)


def is_series(values: Any) -> bool:
    pa, pd = dependencies.get_pyarrow(), dependencies.get_pandas()
    return bool(
        (pd and isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray))
        or (pa and isinstance(values, pa.Array))
        or dependencies.is_into_series(values)
    )


def read_series(name: str, series: Any, keep_unused: bool = True) -> Field:
    """Only a fit needs to ``keep_unused`` categories, which may far outnumber the rows."""
    if len(series) == 0:  # the categories of a column that has none
        return from_labels(name, np.empty(0, np.intp), [])
    pa, pd = dependencies.get_pyarrow(), dependencies.get_pandas()
    if pd and isinstance(series, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _read_pandas(name, series, pd, keep_unused)
    if pa and isinstance(series, pa.Array | pa.ChunkedArray):
        column = pa.chunked_array([series]) if isinstance(series, pa.Array) else series
        return _read_arrow(name, column, keep_unused)
    if dependencies.is_polars_series(series):
        return _read_polars(name, series, keep_unused)
    series = nw.from_native(series, series_only=True)
    native = series.to_native() if series.implementation.is_polars() else series.to_pandas()
    return read_series(name, native, keep_unused)


def unique_labels(labels: list[Any]) -> list[Any]:
    if len(set(labels)) < len(labels):
        label, count = Counter(labels).most_common(1)[0]
        raise ValueError(f"Column {label!r} appears {count} times. Give each column a name of its own.")
    return labels


def _pandas_matrix(frame: Any) -> Any:
    dtypes = frame.dtypes.tolist()
    if dtypes[0].kind not in "biuf" or len(set(map(type, dtypes))) > 1 or len(set(dtypes)) > 1:
        return None
    if isinstance(dtypes[0], dependencies.get_pandas().SparseDtype) and dtypes[0].fill_value == 0:
        return frame.sparse.to_coo()
    return frame.to_numpy() if isinstance(dtypes[0], np.dtype) else None


def _arrow_matrix(table: Any) -> np.ndarray | None:
    kinds, types = table.schema.types, dependencies.get_pyarrow().types
    if kinds.count(kinds[0]) < len(kinds):
        return None
    columns = table.columns
    if types.is_floating(kinds[0]) or (types.is_integer(kinds[0]) and not any(c.null_count for c in columns)):
        return np.array([column.to_numpy(zero_copy_only=False) for column in columns]).T
    return None


def _polars_matrix(frame: Any) -> np.ndarray | None:
    dtypes = frame.dtypes
    if dtypes.count(dtypes[0]) < len(dtypes) or type(dtypes[0]).__name__.endswith("128"):
        return None
    if dtypes[0].is_float() or (dtypes[0].is_integer() and not any(frame.null_count().row(0))):
        return frame.to_numpy()
    return None


def _read_pandas(name: str, series: Any, pd: Any, keep_unused: bool) -> Field:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_array(name, series.to_numpy())
    array = getattr(series, "array", series)
    if isinstance(dtype, pd.CategoricalDtype):
        return _read_categorical(name, dtype.categories, array.codes, dtype.ordered, keep_unused)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return _read_arrow(name, array.__arrow_array__(), keep_unused)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_array(name, array.tz_convert(None).to_numpy(), zone=dtype.tz)
    if isinstance(dtype, pd.PeriodDtype):
        return from_array(name, array.to_timestamp().to_numpy())
    if isinstance(dtype, pd.IntervalDtype):
        codes, intervals = array.factorize()
        return from_labels(name, codes, list(intervals))
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        return from_array(name, array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)), array.isna())
    return from_array(name, np.asarray(array))


def _read_arrow(name: str, column: Any, keep_unused: bool = True) -> Field:
    import pyarrow as pa

    kind = column.type
    if pa.types.is_dictionary(kind):
        return _read_dictionaries(name, column, keep_unused)
    if pa.types.is_string_view(kind):  # dictionary_encode would turn its nulls into empty strings
        return _read_arrow(name, column.cast(pa.large_string()))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        if len(column) < _FEW_ARROW_ROWS:
            return from_objects(name, column.to_pylist())
        column = column.dictionary_encode(null_encoding="encode").combine_chunks()
        return from_labels(name, column.indices.to_numpy(), column.dictionary.to_pylist())
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not column.null_count):
        return from_array(name, column.to_numpy())
    if pa.types.is_time(kind):
        column = column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        return _read_arrow(name, column)._replace(held_as="time")
    return _read_narwhals(name, nw.from_native(column, series_only=True))


def _read_dictionaries(name: str, column: Any, keep_unused: bool) -> Field:
    """Lay the chunks' dictionaries end to end. Arrow's own merge fails on nulls, and on narrow indices."""
    import pyarrow as pa

    dictionaries: list[Any] = []
    if column.type.ordered and keep_unused:  # the fullest one tells the order
        dictionaries.append(max((chunk.dictionary for chunk in column.chunks), key=len))
    start, parts = 0, []
    for chunk in column.chunks:
        if not (dictionaries and chunk.dictionary.equals(dictionaries[-1])):
            start += len(dictionaries[-1]) if dictionaries else 0
            dictionaries.append(chunk.dictionary)
        codes = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        parts.append(np.where(codes < 0, -1, codes + start) if start else codes)
    categories = pa.chunked_array(dictionaries)
    return _read_categorical(name, categories, np.concatenate(parts), column.type.ordered, keep_unused)


def _read_categorical(
    name: str, categories: Any, codes: np.ndarray, ordered: bool, keep_unused: bool
) -> Field:
    """From a series of any library, and each row's position in it or -1."""
    if not keep_unused and len(categories) > len(codes):
        used = np.unique(codes[codes >= 0])
        take = categories.gather if dependencies.is_polars_series(categories) else categories.take
        categories, codes = take(used), np.where(codes < 0, -1, used.searchsorted(codes))
    return from_categories(read_series(name, categories), codes, ordered)


def _read_polars(name: str, series: Any, keep_unused: bool) -> Field:
    pl, dtype = dependencies.get_polars(), series.dtype
    if dtype == pl.Enum:
        codes = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return _read_categorical(name, dtype.categories, codes, True, keep_unused)
    if dtype in (pl.String, pl.Categorical) and series.null_count() < len(series):
        if len(series) < _FEW_ROWS:
            field = from_objects(name, series.to_list())
        else:  # Polars numbers the categories of all columns together, so take the labels from the rows
            field = coded(_read_polars(name, series.cast(pl.Categorical).to_physical(), keep_unused))
            examples = np.empty(len(field.values) + 1, np.intp)
            examples[field.codes] = np.arange(len(series))
            field = from_labels(name, field.codes, series.gather(examples[:-1]).to_list())
        return field if dtype == pl.String else field._replace(declared="category")
    if dtype == pl.Time:
        durations = series.cast(pl.Int64).cast(pl.Duration("ns"))
        return _read_polars(name, durations, keep_unused)._replace(held_as="time")
    if dtype in (pl.Float64, pl.Int64) and not series.null_count():  # spares narwhals' time
        return from_array(name, series.to_numpy())
    return _read_narwhals(name, nw.from_native(series, series_only=True))


def _read_narwhals(name: str, series: nw.Series[Any]) -> Field:
    dtype = series.dtype
    if dtype.is_float() or dtype.is_temporal():
        return from_array(name, series.to_numpy(), zone=getattr(dtype, "time_zone", None))
    if dtype == nw.Boolean or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        if not series.null_count():
            return from_array(name, series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)  # NaN would round large integers
        return from_array(name, filled.to_numpy(), series.is_null().to_numpy())
    return from_objects(name, series.to_list())
