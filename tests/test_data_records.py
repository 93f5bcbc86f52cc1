"""Dicts, lists of dicts and Series at predict: each gives what the same rows give in a frame."""

import pickle
import tracemalloc
from collections import OrderedDict, defaultdict
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import IntEnum, StrEnum
from fractions import Fraction
from types import MappingProxyType
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier
from gputree.data import read_rows, read_table
from gputree.data.encoding import encode_plain

nan = np.nan
PARIS = ZoneInfo("Europe/Paris")
NOON = datetime(2024, 1, 5, 12)
AUTUMN = datetime(2024, 10, 27, 2, 30, tzinfo=PARIS)
Sex, Level = StrEnum("Sex", ["male"]), IntEnum("Level", {"seven": 7})

MEASURED = {
    "integers": [1, 7],
    "booleans": [True, False],
    "dates": [date(2024, 1, 5), date(1969, 12, 31)],
    "datetimes": [NOON, datetime(2024, 1, 5)],
    "zones": [AUTUMN, NOON.replace(tzinfo=UTC)],
    "durations": [timedelta(hours=12), timedelta(-1)],
    "times of day": [time(12), time(9, 30)],
    "dates as digits": [f"202401{day:02}" for day in range(1, 12)],
    "nothing": [None, None],
    "ordered": pd.Categorical(["male"], ["other", "male"], ordered=True),
    "intervals": pd.cut([1, 7], [0, 1, 10]),
}
LABELLED = {
    "text": ["male", "us", "US", "Café", "", "NA", "113803", "7", "007", "0.1", "true", "2024-01-05"],
    "bytes": [b"male", b"\xff"],
    "fractions": [0.1, 0.5, 7],
    "long integers": [7, 2**53, 2**53 + 1],
    **{name: MEASURED[name] for name in ("integers", "booleans", "dates", "datetimes", "zones", "durations")},
}
OTHER = {"y": "text"}  # keeps a frame from being read as one matrix


def schema_of(values, categorical_features="auto"):
    return read_table(pd.DataFrame({"x": values} | OTHER), categorical_features)[1]


SCHEMAS = {name: schema_of(values) for name, values in MEASURED.items()}
SCHEMAS |= {f"{name} as labels": schema_of(values, ["x"]) for name, values in LABELLED.items()}
# fmt: off
VALUES = [
    None, nan, pd.NA, pd.NaT, np.float32("nan"), np.datetime64("NaT", "s"), np.timedelta64("NaT", "s"),
    Decimal("NaN"), Decimal("sNaN"), np.inf, np.float32("-inf"), Decimal("Infinity"), Decimal("1e400"),
    0, 1, 7, 8, 7.0, -0.0, 0.1, 113803, 113803.0, 20240105, 2**53, 2**53 + 1, 2.0**53, 2**63, 2**70, True,
    np.False_, np.int8(7), np.uint64(2**53 + 1), np.float16(0.1), np.float32(0.1), np.float64(0.1),
    np.float32(7), np.longdouble(0.5),
    Level.seven, Decimal("0.1"), Decimal("7.00"), Decimal(2**53 + 1), Fraction(7, 3),
    "male", " MALE\t", "\uff4dale", "Us", "US", "CAFE\u0301", "new", "", " ", "NA", "n/a", "\ud7ff", b"male",
    b"MALE", b"\xff", b"7", np.str_("Male"), Sex.male, "7", " 7.0 ", "0.1", "1e999", "inf", "1,234", "1_0",
    "9007199254740993", "TRUE", "false", "(0, 1]", "2024-01-05", " 2024-01-05 ", "2024-01", "2024-02-30",
    "0000-01-01", "0001-01-01T00:00+02:00", "20240105", "2024-W01-5", "03/04/2024", "2024-01-05T12",
    "2024-01-05 12:00", "2024-01-05T12:00:00.123456789", "2024-01-05T12:00Z", "2024-01-05 12:00 UTC",
    "2024-01-05 13:00 +01", "2024-01-05T12:00:00.5 +0530", "2024-10-27T02:30+02:00", "12:00", "24:00",
    "09:30:00.0000005", date(2024, 1, 5), date.max, NOON, datetime.min, AUTUMN, AUTUMN.replace(fold=1),
    pd.Timestamp(NOON), pd.Timestamp(NOON, tz="Asia/Tokyo"), pd.Timestamp(1007), pd.Timestamp(-1007),
    np.datetime64("2024-01-05"), np.datetime64("2024-01"), np.datetime64(1007, "ns"), pd.Period("2024-01-05"),
    timedelta(hours=12), pd.Timedelta(hours=12), pd.Timedelta(1007), np.timedelta64(12, "h"), time(12),
    time(13, tzinfo=timezone(timedelta(hours=1))), pd.Interval(0, 1), pd.Interval(1.0, 10.0),
    1j, {1}, object(),
]
# fmt: on


def outcome(X, schema):
    """The numbers, as text in which NaN equals itself; or the error."""
    try:
        return str((read_rows(X, schema).astype(float) + 0.0).tolist())
    except (TypeError, ValueError) as error:
        assert "Column 'x'" in str(error)
        return repr(error)


def one_row_frame(value):
    is_signalling = isinstance(value, Decimal) and value.is_snan()  # pandas' guess of a dtype fails on it
    return pd.DataFrame([{"x": value} | OTHER], dtype=object if is_signalling else None)


@pytest.fixture(scope="module")
def frames():
    return list(map(one_row_frame, VALUES))


@pytest.mark.parametrize("trained", SCHEMAS)
def test_any_value_in_a_dict_gives_what_it_gives_in_a_frame(trained, frames):
    schema = SCHEMAS[trained]
    for value, frame in zip(VALUES, frames, strict=True):
        assert outcome({"x": value} | OTHER, schema) == outcome(frame, schema), repr(value)


def drawn_value(rng, kind):
    """A value that suits this kind of column, in one of the types that may hold it."""
    number = rng.normal() * 10.0 ** rng.integers(-3, 18)
    stamp = pd.Timestamp(int(rng.normal() * 10.0 ** rng.integers(3, 19)))
    zoned = stamp.tz_localize(UTC).tz_convert(rng.choice(["UTC", "Europe/Paris", "-03:30"]))
    moment, span = (zoned if kind == "zones" else stamp), pd.Timedelta(stamp.value)
    coarse = moment.floor("us") if kind != "zones" else stamp.floor("us").tz_localize(UTC)
    if kind == "integers":
        forms = [number, int(number), np.float32(number), Decimal(f"{number:.3f}"), repr(float(number))]
    elif kind == "durations":
        forms = [span, span.asm8, span.to_pytimedelta(), coarse.time(), stamp.isoformat()[11:]]
    else:
        forms = [moment, moment.isoformat(), str(coarse), coarse.to_pydatetime(), stamp.asm8, stamp.date()]
    return forms[rng.integers(len(forms))]


@pytest.mark.parametrize("kind", ["integers", "datetimes", "zones", "durations"])
def test_random_values_round_as_in_a_frame(kind):
    rng = np.random.default_rng(0)
    for _ in range(250):
        row = {"x": drawn_value(rng, kind)} | OTHER
        assert outcome(row, SCHEMAS[kind]) == outcome(pd.DataFrame([row]), SCHEMAS[kind]), row


@pytest.mark.parametrize("trained", SCHEMAS)
def test_rows_give_together_what_they_give_alone(trained):
    rng, schema = np.random.default_rng(1), SCHEMAS[trained]
    by_type = defaultdict(list)
    for value in VALUES:
        is_too_fine = str(value).endswith(".123456789")  # a column that also has the year 1 drops nanoseconds
        if not is_too_fine and "Error" not in outcome({"x": value} | OTHER, schema):
            by_type[type(value)].append(value)
    for values in by_type.values():
        for n_rows in 3, 25:
            rows = [{"x": [*values, None][at]} | OTHER for at in rng.integers(len(values) + 1, size=n_rows)]
            together = outcome(rows, schema)
            assert together == outcome({name: [row[name] for row in rows] for name in "xy"}, schema)
            if "Error" in together:  # such as dates beside times of day
                assert together == outcome(pd.DataFrame(rows), schema)
            else:
                assert_array_equal(read_rows(rows, schema), [read_rows(row, schema)[0] for row in rows])


@pytest.mark.parametrize(
    ("trained", "values"),
    [
        ("integers", [7, 0.5, np.int64(7), True, Decimal(7), "7", "", None, nan, pd.NA]),
        ("datetimes", [NOON, NOON.date(), pd.Timestamp(NOON), "2024-01-05", "2024-01-05T12:00", pd.NaT]),
        ("zones", [AUTUMN, "2024-01-05T12:00Z"]),
        ("text as labels", ["male", np.str_("Male"), "new"]),
        ("integers as labels", [7, 7.0, "7", 8, 8.5]),
        ("intervals", [pd.Interval(0, 1)]),
    ],
)
def test_usual_values_need_no_arrays(trained, values):
    assert None not in [encode_plain(value, SCHEMAS[trained].columns[0]) for value in values]


def trips(n_rows=60):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Lima", "Kyiv", None], n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n_rows), "D"),
            "km": rng.choice([nan, 0.5, 2, 80], n_rows),
            "size": pd.Categorical(rng.choice(list("SML"), n_rows), list("SML"), ordered=True),
        }
    )
    return X, rng.integers(3, size=n_rows)


@pytest.fixture(scope="module")
def tree():
    return DecisionTreeClassifier(engine="array").fit(*trips())


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier])
def test_every_method_takes_every_form(estimator):
    X, y = trips()
    model = estimator(engine="array", **{"n_estimators": 3} if "Forest" in estimator.__name__ else {}).fit(
        X, y
    )
    shuffled = X[X.columns[::-1]].assign(id=range(len(X)))
    for rows, forms in [
        (slice(1), [shuffled.iloc[0], shuffled.iloc[0].to_dict()]),
        (slice(3), [shuffled[:3].to_dict("records"), shuffled[:3].to_dict("list")]),
        (slice(None), [tuple(shuffled.to_dict("records")), shuffled.to_dict("series")]),
    ]:
        for form in forms:
            for method in filter(None, (getattr(model, name, None) for name in ("predict_proba", "apply"))):
                assert_array_equal(method(form), method(X[rows]), strict=True)
            assert_array_equal(model.predict(form), model.predict(X[rows]), strict=True)
            assert model.decision_path(form)[0].nnz == model.decision_path(X[rows])[0].nnz
            if rows != slice(1):  # R² needs two
                assert model.score(form, y[rows]) == model.score(X[rows], y[rows])


def test_columns_and_rows_come_in_any_container(tree):
    X = trips()[0]
    for n_rows in 2, 30:
        part = X[:n_rows]
        columns = {
            "city": pl.Series(part["city"]),
            "day": part["day"].to_numpy(),
            "km": tuple(part["km"]),
            "size": pa.array(part["size"]),
        }
        rows = list(map(OrderedDict, part.to_dict("records")))
        for form in columns, MappingProxyType(columns), rows:
            assert_array_equal(tree.apply(form), tree.apply(part))


ROW = {"city": "Oslo", "day": "2024-01-05", "km": 1, "size": "S"}
SHORT = {"city": "Oslo", "day": "2024-01-05", "size": "S"}
LISTS = {name: [value] for name, value in ROW.items()}


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (SHORT, ValueError, "X has no value for column 'km'. Use None"),
        (defaultdict(int, SHORT), ValueError, "no value for column 'km'"),
        (pd.Series(SHORT), ValueError, "no value for column 'km'"),
        ({}, ValueError, "no value for column 'city' and 3 of the others"),
        ([ROW, ROW, SHORT], ValueError, "Row 2 of X has no value for column 'km'"),
        ([ROW, defaultdict(int, SHORT)], ValueError, "Row 1 of X has no value"),
        ([ROW, [1, 2, 3, 4]], TypeError, "Row 1 of X is of type list"),
        (ROW | {"km": [1, 2]}, TypeError, "Column 'km' cannot be read"),
        (ROW | {"km": np.zeros(2)}, TypeError, "Column 'km' cannot be read"),
        (ROW | {"km": 10**400}, ValueError, "Column 'km' contains infinity"),
        (LISTS | {"km": [1, 2]}, ValueError, "Column 'km' has length 2, but column 'city' has length 1"),
        (LISTS | {"km": np.zeros((1, 1))}, ValueError, r"Column 'km' has shape \(1, 1\)"),
        ({name: [] for name in ROW}, ValueError, "0 sample"),
        (pd.concat([pd.Series(ROW)] * 2), ValueError, "'city' appears 2 times"),
        (pd.Series(list(ROW.values())), ValueError, "Reshape your data"),
    ],
)
def test_bad_records_are_named(tree, X, error, message):
    with pytest.raises(error, match=message):
        tree.predict(X)


def test_a_model_without_names_takes_no_dict():
    _, schema = read_table(np.eye(2))
    for X in {"x0": 1, "x1": 0}, [{0: 1, 1: 0}]:
        with pytest.raises(ValueError, match="fitted without feature names"):
            read_rows(X, schema)
    with pytest.raises(ValueError, match="Reshape your data"):
        read_rows(pd.Series([1, 0]), schema)
    assert read_rows(sparse.dok_array(np.eye(2)), schema).nnz == 2


def test_labels_other_than_strings_match_too():
    X = pd.DataFrame([[1.5, "a"], [2, "b"]], columns=[7, 3])
    _, schema = read_table(X)
    for form in {3: "b", 7: 2}, {"3": "b", "7": 2}, X.iloc[1][::-1], X[1:].to_dict("records"):
        assert read_rows(form, schema).tolist() == [[2, 1]]
    column = pd.Series([1.0, 2.0, 3.0])
    with pytest.raises(ValueError, match="Reshape your data"):
        read_rows(column, read_table(column.to_frame())[1])


def test_infinity_is_refused_even_where_fit_saw_nothing():
    assert "contains infinity" in outcome({"x": np.inf} | OTHER, SCHEMAS["nothing"])


def test_a_series_keeps_its_precision():
    table, schema = read_table(pd.DataFrame({"x": [0.1, 0.2]}), ["x"])
    assert read_rows(pd.Series({"x": 0.2}, dtype="float32"), schema) == table.values[1]


def test_a_list_of_mostly_unseen_labels_is_named():
    X = trips()[0]
    model = DecisionTreeClassifier(engine="array").fit(X, X["city"] == "Oslo")
    with pytest.warns(UserWarning, match="Column 'city' has labels that fit did not see in 20 of 20"):
        model.predict([ROW | {"city": "Rome"}] * 20)


LABELS = [f"label {number}" for number in range(30_000)]


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.from_pandas])
def test_unused_categories_are_not_read(convert, ordered):
    _, schema = read_table(pd.DataFrame({"x": LABELS[:-4:-1]}))
    X = convert(
        pd.DataFrame({"x": pd.Categorical([LABELS[-1], None, LABELS[0], LABELS[-2]], LABELS, ordered)})
    )
    if ordered and isinstance(X, pl.DataFrame):
        X = X.cast(pl.Enum(LABELS))
    for _ in range(2):  # the first call imports, and fills caches
        tracemalloc.start()
        numbers = read_rows(X, schema)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert_array_equal(numbers[:, 0], [2, nan, nan, 1])
    assert peak < 4 * len(LABELS)
    assert np.isnan(read_rows(X[1:2], schema))


def test_reading_adds_nothing_to_a_pickled_schema():
    _, schema = read_table(trips()[0])
    fresh = pickle.loads(pickle.dumps(schema))
    before = len(pickle.dumps(fresh))
    assert_array_equal(read_rows(ROW | {"city": "OSLO"}, fresh), read_rows(ROW, schema))
    assert len(pickle.dumps(fresh)) == before


def test_a_list_of_series_is_matched_by_name():
    X = pd.DataFrame({"a": [0.0, 1, 2, 3], "b": [9.0, 9, 0, 0]})
    model = DecisionTreeRegressor().fit(X, [0, 1, 2, 3])
    assert model.predict([row[::-1] for _, row in X.iterrows()]).tolist() == [0, 1, 2, 3]
