"""pandas, Polars and PyArrow as X: the same data gives the same numbers, whatever holds it."""

import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gputree.data import Column, read_labels, read_rows, read_table

nan = np.nan
DAY = 86_400e6
PARIS = ZoneInfo("Europe/Paris")


def frame(series):
    """A frame of the series' library, with the series as its column "x"."""
    library = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame}.get(type(series), pa.table)
    return library({"x": series})


def describe(series):
    return f"{type(series)} of {series.dtype if hasattr(series, 'dtype') else series.type}"


def holders(items, pandas=(), polars=(), arrow=()):
    """The items in every given dtype, and in those that each library infers."""
    arrays = [pa.array(items, kind) for kind in (None, *arrow)]
    return [
        *(pd.Series(items, dtype=dtype) for dtype in (None, object, *pandas)),
        *(pl.Series(items).cast(dtype) if dtype else pl.Series(items) for dtype in (None, *polars)),
        *arrays,
        *(pa.chunked_array([array[:1], array[:0], array[1:]]) for array in arrays),
        *(pd.Series(pd.arrays.ArrowExtensionArray(array)) for array in arrays),
    ]


UNITS = ["s", "ms", "us", "ns"]
MOMENTS = [datetime(2024, 5, 1, 0, 0, 7), None, datetime(1969, 12, 31)]
# The two passes through the repeated hour, which Python calls equal.
AUTUMN = [
    datetime(2024, 10, 27, 2, 30, tzinfo=PARIS),
    None,
    datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
]
SAME_DATA = {
    "integers": (
        [3, nan, 0],
        holders(
            [3, None, 0],
            ["Int8", "UInt64", "Float32", "float16", "Sparse[float]"],
            [pl.UInt8, pl.Int128, pl.Float32, pl.Decimal(9, 2)],
            [pa.uint16(), pa.float32(), pa.decimal128(9, 2)],
        ),
    ),
    "nan and null": ([0.1, nan, nan], holders([0.1, nan, None], ["Float64"])),
    "decimals": ([0.1, nan, 2.675], holders([Decimal("0.1"), None, Decimal("2.675")])),
    "booleans": ([1, nan, 0], holders([True, None, False], ["boolean"])),
    "text": (
        [1, nan, 0],
        [
            *holders(
                ["Вік", None, ""],
                ["string[python]", "string[pyarrow]", pd.CategoricalDtype(["Вік", "unused", ""])],
                [pl.Categorical, pl.Binary],
                [pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())],
            ),
            pa.DictionaryArray.from_arrays(pa.array([3, 1, 2], pa.uint8()), ["Вік", None, "", "Вік"]),
            pa.chunked_array([pa.array(part).dictionary_encode() for part in (["Вік", None], [""])]),
            *(pd.Series(["Вік", gap, ""], dtype=object) for gap in (nan, pd.NA, pd.NaT, np.float32("nan"))),
        ],
    ),
    "dates": (
        [DAY, nan, -DAY],
        holders(
            [date(1970, 1, 2), None, date(1969, 12, 31)], ["M8[s]", "period[D]"], [pl.Datetime], [pa.date64()]
        ),
    ),
    "datetimes": (
        [1714521607e6, nan, -DAY],
        [
            *holders(
                MOMENTS, [f"M8[{u}]" for u in UNITS], map(pl.Datetime, UNITS[1:]), map(pa.timestamp, UNITS)
            ),
            pd.Series(MOMENTS).astype(object),
        ],
    ),
    "zones": (
        [1729989000e6, nan, 1729992600e6],
        [
            pd.Series(AUTUMN, dtype=object),
            *holders(
                [moment and moment.astimezone(UTC) for moment in AUTUMN],
                ["datetime64[ns, Asia/Tokyo]", "datetime64[s, UTC+01:00]"],
                [pl.Datetime("ms", "Europe/Paris")],
                [pa.timestamp("ns", "America/Lima"), pa.timestamp("s", "+05:30")],
            ),
        ],
    ),
    "durations": (
        [2e6, nan, -DAY],
        holders(
            [timedelta(seconds=2), None, timedelta(-1)],
            [f"m8[{unit}]" for unit in UNITS],
            map(pl.Duration, UNITS[1:]),
            map(pa.duration, UNITS),
        ),
    ),
    "times of day": ([DAY / 2, nan, 1e6], holders([time(12), None, time(0, 0, 1)], arrow=[pa.time32("s")])),
}


@pytest.mark.parametrize("case", SAME_DATA)
def test_same_data_gives_same_numbers(case):
    expected, every_series = SAME_DATA[case]
    _, first_schema = read_table(frame(every_series[0]))
    for series in every_series:
        table, _ = read_table(frame(series))
        assert_array_equal(table.values[:, 0], expected, err_msg=describe(series))
        assert table.n_categories.tolist() == [2 if case == "text" else 0]
        assert_array_equal(read_rows(frame(series), first_schema)[:, 0], expected, err_msg=describe(series))


@pytest.mark.parametrize("case", SAME_DATA)
def test_same_data_gives_same_categories(case):
    numbers, every_series = SAME_DATA[case]
    expected = np.where(np.isnan(numbers), nan, np.argsort(np.argsort(numbers)))
    _, first_schema = read_table(frame(every_series[0]), ["x"])
    for series in every_series:
        table, schema = read_table(frame(series), ["x"])
        assert repr(schema.columns[0].categories) == repr(first_schema.columns[0].categories), series
        assert_array_equal(table.values[:, 0], expected, err_msg=describe(series))
        assert_array_equal(read_rows(frame(series), first_schema)[:, 0], expected, err_msg=describe(series))


@pytest.mark.parametrize("trained", SAME_DATA)
def test_missing_columns_of_any_dtype_fit_any_column(trained):
    _, schema = read_table(frame(SAME_DATA[trained][1][0]))
    for _, every_series in SAME_DATA.values():
        for series in every_series:
            assert np.isnan(read_rows(frame(series)[1:2], schema)).all(), series


def test_a_column_missing_in_fit_accepts_anything():
    empty = [
        *holders([None, None], ["float64", "str", "category", "M8[ns]"], [pl.String, pl.Categorical, pl.Int8])
    ]
    for series in empty:
        X = frame(series)
        X = X.append_column("n", [[1, 2]]) if isinstance(X, pa.Table) else X.pipe(with_counter)
        table, schema = read_table(X)
        assert_array_equal(table.values, [[nan, 1], [nan, 2]])
        assert table.n_categories.tolist() == [0, 0]
        assert_array_equal(read_rows(pd.DataFrame({"x": ["C85"], "n": [3]}), schema), [[nan, 3]])


def with_counter(X):
    return X.assign(n=[1, 2]) if isinstance(X, pd.DataFrame) else X.with_columns(n=pl.Series([1, 2]))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_long_frames(library, n_threads):
    random = np.random.default_rng(0)
    codes, counts = random.integers(0, 5000, 30_000), random.integers(0, 9, 30_000)
    words = [f"w{code:04}" if code else None for code in codes]
    expected = np.where(codes, np.unique(codes, return_inverse=True)[1] - 1, nan)
    X = library({"word": words, "count": counts, "half": counts / 2})
    table, schema = read_table(X, n_threads=n_threads)
    assert table.values.dtype == np.float32
    assert schema.names == ("word", "count", "half")
    for values in table.values, read_rows(X, schema, n_threads=n_threads):
        assert_array_equal(values, np.c_[expected, counts, counts / 2])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize("items", [[1, 2], [0.1, None], [1, None], [True, False]])
def test_frames_of_one_dtype(library, items):
    table, _ = read_table(library({"a": items, "b": items[::-1]}))
    assert_array_equal(table.values, np.array([items, items[::-1]], float).T)


def test_a_float_frame_is_not_copied_and_a_sparse_one_not_expanded():
    X = np.eye(3)
    assert np.shares_memory(read_table(pd.DataFrame(X, copy=False))[0].values, X)
    values = read_table(pd.DataFrame(X).astype(pd.SparseDtype(float, 0)))[0].values
    assert_array_equal(values.toarray(), X)


@pytest.mark.parametrize(
    "series",
    [
        pd.Series(["high", None, "low"], dtype=pd.CategoricalDtype(["low", "mid", "high"], ordered=True)),
        pl.Series(["high", None, "low"], dtype=pl.Enum(["low", "mid", "high"])),
        pa.DictionaryArray.from_arrays([2, None, 0], ["low", "mid", "high"], ordered=True),
    ],
)
def test_ordered_categories_keep_their_order(series):
    table, schema = read_table(frame(series))
    assert schema.columns == (Column("ordered", ("low", "mid", "high")),)
    assert table.n_categories.tolist() == [0]
    assert_array_equal(table.values[:, 0], [2, nan, 0])
    later = pd.Categorical(["mid", "top", "high"], ["top", "high", "mid"], ordered=True)
    assert_array_equal(read_rows(pd.DataFrame({"x": later}), schema)[:, 0], [1, nan, 2])
    assert read_table(frame(series), ["x"])[1].columns == (Column("category", ("high", "low")),)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("spell", [str, "label {}".format, int])
def test_chunks_may_have_different_categories(spell, ordered):
    parts = [[*(spell(n) for n in range(start, start + 100)), None] for start in (100, 200, 150)]
    tables = [pa.table(pd.DataFrame({"x": pd.Categorical(part, ordered=ordered)})) for part in parts]
    X = pa.concat_tables([*tables, tables[0][:0]])
    assert X["x"].type.index_type == pa.int8()  # too narrow for the 200 together
    expected = np.r_[0:100, nan, 100:200, nan, 50:150, nan]
    for holder in X, X.to_pandas(types_mapper=pd.ArrowDtype):
        table, schema = read_table(holder)
        assert schema.columns[0].categories == tuple(spell(n) for n in range(100, 300))
        assert_array_equal(table.values[:, 0], expected)
        assert_array_equal(read_rows(holder, schema)[:, 0], expected)
    target, (classes,) = read_labels(X["x"].drop_null(), 300)
    assert classes[target.values[:, 0]].tolist() == X["x"].drop_null().to_pylist()


def test_the_fullest_chunk_gives_the_order():
    chunks = [
        pa.DictionaryArray.from_arrays([0, 1], levels, ordered=True)
        for levels in (["S", "L"], ["S", "M", "L"])
    ]
    table, schema = read_table(frame(pa.chunked_array(chunks)))
    assert schema.columns == (Column("ordered", ("S", "M", "L")),)
    assert table.values[:, 0].tolist() == [0, 2, 0, 1]


def test_intervals_are_labels():
    bins = pd.cut(pd.Series([50, 3, nan]), [0, 5, 10, 100])
    table, schema = read_table(frame(bins))
    assert schema.columns == (Column("ordered", ("(0, 5]", "(5, 10]", "(10, 100]")),)
    assert_array_equal(table.values[:, 0], [2, 0, nan])
    assert_array_equal(read_rows(frame(bins.astype("interval[float64]")), schema), table.values)


def test_integer_categories_arrive_as_floats_and_numbers_as_categories():
    _, schema = read_table(frame(pd.Series([20, 10], dtype="category")))
    assert_array_equal(read_rows(frame(pd.Series([10, nan, 20, 20.5])), schema)[:, 0], [0, nan, 1, nan])
    _, schema = read_table(frame(pd.Series([20, 10])))
    assert_array_equal(read_rows(frame(pd.Series([15, None], dtype="category")), schema)[:, 0], [15, nan])


@pytest.mark.parametrize(
    "series",
    [
        *holders([2**53, 2**53 + 1, None], ["Int64"])[1:],
        *holders([Decimal("1.00000000000000000001"), Decimal(1)]),
        pd.Series(pd.to_datetime([1_700_000_000 * 10**9, 1_700_000_000 * 10**9 + 1, None], utc=True)),
        pd.Series(pd.to_datetime([1_700_000_000 * 10**9, 1_700_000_000 * 10**9 + 1])).astype(object),
    ],
)
def test_values_that_float64_would_merge_are_refused(series):
    with pytest.raises(ValueError, match=r"Column 'x' holds .* cannot tell apart"):
        read_table(frame(series))


def test_fine_and_distant_times_stay_distinct():
    assert read_table(frame(pd.Series([1, 2], dtype="m8[ns]")))[0].values.tolist() == [[0.001], [0.002]]
    values = read_table(frame(pl.Series([datetime.min, datetime.max])))[0].values
    assert values.tolist() == [[-62135596800e6], [253402300800e6]]


@pytest.mark.parametrize(
    ("series", "error", "message"),
    [
        (pd.Series(["1"] * 200 + [1], dtype=object), TypeError, "mixes values"),
        (pd.Series([datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)]), TypeError, "time zone"),
        (pl.Series([[1], [2]]), TypeError, "cannot be read"),
        (pa.array([{"a": 1}]), TypeError, "cannot be read"),
        (pd.Series([1j]), ValueError, "real numbers"),
        (pd.Series([np.inf, None], dtype="Float64"), ValueError, "infinity"),
        (pd.Series([np.inf, 1], dtype="category"), ValueError, "infinity"),
        (
            pd.Series([f"{n}.5" for n in range(20)] + ["?"]),
            ValueError,
            r"as text, such as '0.5', beside '\?'",
        ),
    ],
)
def test_bad_columns_are_named(series, error, message):
    with pytest.raises(error, match=f"Column 'x' .*{message}"):
        read_table(frame(series))


def test_a_column_of_another_kind_is_named():
    kinds = ["integers", "text", "datetimes", "zones", "durations"]
    for trained in kinds:
        _, schema = read_table(frame(SAME_DATA[trained][1][0]))
        for given in set(kinds) - {trained}:
            with pytest.raises(TypeError, match=r"Column 'x' holds .* but it held"):
                read_rows(frame(SAME_DATA[given][1][0]), schema)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a", "missing:\n- b"),
        ("ac", "unseen at fit time:\n- c"),
        ("abc", "- c"),
        ("ba", "'b' is where 'a' was"),
    ],
)
def test_changed_columns_are_named(names, message):
    _, schema = read_table(pd.DataFrame({"a": [1], "b": [2]}))
    with pytest.raises(ValueError, match=message):
        read_rows(pl.DataFrame({name: [1] for name in names}), schema)


def test_frames_and_arrays_stand_in_for_each_other():
    X = pd.DataFrame({"n": [1.5, 2], "s": ["b", "a"], "t": pd.to_datetime(["2020-01-01", None])})
    table, named = read_table(X)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_array_equal(read_rows(X.to_numpy(), named), table.values)
        with pytest.raises(TypeError, match="Column 's' holds numbers"):
            read_rows(table.values, named)
        with pytest.raises(ValueError, match="X has 1 features, but Tree is expecting 3"):
            read_rows([[1]], named, "Tree")
    with pytest.warns(UserWarning, match="fitted without feature names"):
        assert_array_equal(read_rows(X, read_table(X.to_numpy())[1]), table.values)


def test_column_labels_other_than_strings():
    X = pd.DataFrame([[1, "a"]], columns=[7, 3])
    _, schema = read_table(X)
    assert schema.names is None
    assert read_rows(X, schema).tolist() == read_rows([[1, "a"]], schema).tolist() == [[1, 0]]
    with pytest.raises(ValueError, match="'3' is where '7' was"):
        read_rows(X[[3, 7]], schema)
    with pytest.raises(TypeError, match="Column 7 is not named by a string"):
        read_table(X.rename(columns={3: "s"}))


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "'a' appears 2 times"),
        (pa.table([[1], [2]], names=["a", "a"]), ValueError, "'a' appears 2 times"),
        (pd.DataFrame(index=[0]), ValueError, "0 feature"),
        (pl.DataFrame({"a": []}), ValueError, "0 sample"),
        (pl.LazyFrame({"a": [1]}), TypeError, "Collect"),
        (pd.Series([1, 2]), ValueError, "Reshape your data"),
    ],
)
def test_bad_frames(X, error, message):
    with pytest.raises(error, match=message):
        read_table(X)


def test_frames_are_not_modified():
    X = pd.DataFrame(
        {"c": pd.Categorical(["b", "a"], ["b", "z", "a"]), "n": pd.array([None, 7]), "f": [5.0, 3]}
    )
    for part in X, X[["f"]]:
        before = part.copy(deep=True)
        read_rows(part, read_table(part, ["f"])[1])
        pd.testing.assert_frame_equal(part, before)


def test_pandas_and_polars_need_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import pandas as pd, polars as pl
from datetime import date
from gputree.data import read_labels
from gputree.data import read_table
data = {"s": ["b", "a"] * 2000, "n": [1, None] * 2000, "d": [date(1970, 1, 1)] * 4000}
for X in pd.DataFrame(data), pd.DataFrame(data).convert_dtypes(), pl.DataFrame(data):
    print(read_table(X)[0].values[:2].tolist(), read_labels(X["s"], 4000)[1][0])
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert output.stdout == "[[1.0, 1.0, 0.0], [0.0, nan, 0.0]] ['a' 'b']\n" * 3, output.stderr


@pytest.mark.parametrize("choice", ["auto", "from_dtype", None])
def test_dtypes_decide_which_columns_are_categories(choice):
    X = pd.DataFrame({"n": [1, 2], "kind": pd.Categorical([1, 2])})
    assert read_table(X, choice)[0].n_categories.tolist() == [0, 2]
