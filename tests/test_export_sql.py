"""export_sql, run in SQLite, DuckDB and Polars."""

import pickle
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import AWKWARD, chain, mixed_table

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, export_sql

nan = np.nan


def in_sqlite(expression, X):
    """Times are stored as ISO text, and decimals as floats."""

    def stored(cell):
        return str(cell) if isinstance(cell, date | time) else float(cell) if type(cell) is Decimal else cell

    columns = ", ".join('"{}"'.format(name.replace('"', '""')) for name in X.columns)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({columns})")
        rows = [list(map(stored, row)) for row in X.rows()]
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * X.width)})", rows)
        return [row[0] for row in database.execute(f"SELECT {expression} FROM t")]


def in_duckdb(expression, X):
    return [row[0] for row in duckdb.from_arrow(X.to_arrow()).select(expression).fetchall()]


def in_polars(expression, X):
    return X.sql(f"SELECT *, {expression} AS result FROM self")["result"].to_list()


DATABASES = [in_sqlite, in_duckdb, in_polars]


def assert_equals_predict(model, X, databases=DATABASES):
    for database in databases:
        assert database(export_sql(model), X) == model.predict(X).tolist(), database.__name__


def memorising(series, seed=0, **parameters):
    """A tree with a leaf for each value, in which missing values go both ways."""
    y = np.random.default_rng(seed).permutation(len(series)) / 7
    return DecisionTreeRegressor(engine="array", **parameters).fit(pl.DataFrame({"x": series}), y)


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_sql_equals_predict_on_every_kind_of_column(splitter):
    X, y = mixed_table(120)
    new = mixed_table(120, seed=1)[0].replace({"city": {"Oslo": "unseen", "Lima": " LIMA"}})
    X.columns = new.columns = [*AWKWARD, *X.columns[len(AWKWARD) :]]
    model = DecisionTreeClassifier(splitter=splitter, category_penalty=0, random_state=0, engine="array")
    model.fit(X, y)
    assert set(model.tree_.feature) >= set(range(X.shape[1]))
    assert_equals_predict(model, pl.from_pandas(pd.concat([X, new])))


START = datetime(2024, 3, 30, 23, 59, 58)
SECONDS = [START + timedelta(seconds=n) for n in (0, 1, 2, 3, 5, 7200, 10800, 300_000)] + [None]
MICROSECONDS = [START + timedelta(microseconds=n) for n in (0, 1, 2, 10, 500_000, 2_000_000)] + [None]
CLOCKS = [time(0), time(9, 30), time(9, 30, 0, 1), time(9, 30, 1), time(20), time(23, 59, 59, 999_999), None]
DURATIONS = [timedelta(*parts) for parts in [(-40,), (-1, 5), (0,), (0, 0, 1), (0, 90), (400, 1)]] + [None]
OFFSETS = [timezone(timedelta(minutes=minutes)) for minutes in (0, 330, -210, 840, -720, 60, 0, -30)]
COLUMNS = {
    "float32": pl.Series([40.7, 40.700005, 40.70001, -1e-40, 0, 3e38, nan, None], dtype=pl.Float32),
    "float64": pl.Series([0.1, np.nextafter(0.1, 1), 0.3, -1.7e308, 1.7e308, 1e-300, 0, nan, None]),
    "only missing tells": pl.Series([1.0, nan, None]),
    "integers": pl.Series([-128, -1, 0, 1, 127, None], dtype=pl.Int8),
    "large integers": pl.Series([2**53, 2**53 + 2, 2**62 + 1, -(2**63), None]),
    "decimals": pl.Series([Decimal("0.10"), Decimal("0.11"), Decimal("-2.67"), None]),
    "booleans": pl.Series([True, False, None]),
    "text": pl.Series([*AWKWARD, "a", "A", "a ", "", "b\t", "İzmir", "ß", None]),
    "categorical": pl.Series(["b", "a", "Вік", None], dtype=pl.Categorical),
    "enum": pl.Series(["L", "S", "M", None], dtype=pl.Enum(["S", "M", "L", "XL"])),
    "bytes": pl.Series([b"a", b"A", b"a ", "Вік".encode(), b"\xff'", b"\0", b"", b"\\xfe", None]),
    "dates": pl.Series([date(2024, 1, day) for day in (1, 2, 9, 10, 20, 30)] + [date(1900, 10, 10), None]),
    "seconds": pl.Series(SECONDS, dtype=pl.Datetime("ms")),
    "microseconds": pl.Series(MICROSECONDS),
    "utc": pl.Series(MICROSECONDS).dt.replace_time_zone("UTC"),
    "summer time": pl.Series(SECONDS).dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris"),
    "times of day": pl.Series(CLOCKS),
    "durations": pl.Series(DURATIONS),
    "date text": pl.Series(["2024-01-10", "2024-01-09", " 2024-10-01", "2024-11", "", "NA", "?", None]),
    "datetime text": pl.Series(
        [
            "2024-01-10",
            "2024-01-10T00:01",
            "2024-01-10 00:00:30.000",
            "2024-01-10T00:00:30.000000501",
            "-",
            None,
        ]
    ),
    "zoned text": pl.Series(
        [
            each.replace(tzinfo=UTC).astimezone(zone).isoformat()
            for each, zone in zip(SECONDS, OFFSETS, strict=False)
        ]
        + [
            "2024-03-31T00:10Z",
            "2024-03-31 05:00:00.5+0430",
            "2024-03-30 22:20:00-02",
            "2024-04-01 10:00:00 UTC",
        ]
        + ["", "null", None]
    ),
    "digits text": pl.Series(["20240110", "20240109", "20241001", "19991231", "", "NA", "?", "-", None]),
    "clock text": pl.Series(["09:30", "09:30:01", "09:30:01.5", "00:00", " 23:59:59 ", "", "NA", None]),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_sql_tells_all_values_apart(kind):
    series, databases = COLUMNS[kind], DATABASES[kind == "durations" :]  # SQLite has no durations
    X = pl.DataFrame({"x": series})
    models = [memorising(series), memorising(series, 1, splitter="random"), memorising(series[::2], 2)]
    if kind != "only missing tells":
        models.append(memorising(series, categorical_features=["x"]))
    for model in models:
        assert_equals_predict(model, X, databases)


def test_sql_on_the_threshold_and_in_other_types():
    model = memorising(pl.Series([START, START + timedelta(seconds=2), START + timedelta(seconds=3)]))
    moments = pl.Series(SECONDS[:4])
    for series in moments, moments.dt.to_string("%Y-%m-%dT%H:%M:%S%.3f"), moments.cast(pl.Date):
        assert_equals_predict(model, pl.DataFrame({"x": series}))
    assert_equals_predict(memorising(COLUMNS["booleans"]), pl.DataFrame({"x": [1.0, 0.0, nan, None]}))
    assert_equals_predict(memorising(pl.Series(["A5", "113803", "7"])), pl.DataFrame({"x": [113803, 7, 8]}))


def test_sql_matches_retyped_labels():
    model = memorising(pl.Series(["male", "Female ", "Вік", "Café", "us", "US", None]))
    retyped = [
        "MALE",
        " male ",
        "female",
        "Вік".upper(),
        "вік",
        "CAFE\u0301",
        "café",
        "Us",
        "us ",
        "US",
        "other",
    ]
    assert len(set(model.predict(pl.DataFrame({"x": retyped})))) == 6
    assert_equals_predict(model, pl.DataFrame({"x": retyped}))


@pytest.mark.parametrize("kind", ["bytes", "times of day"])
def test_a_stored_model_gives_the_same_sql(kind, tmp_path):
    model = memorising(COLUMNS[kind])
    gputree.save(model, tmp_path / "model")
    for stored in gputree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert export_sql(stored) == export_sql(model)


def test_sql_matches_labels_exactly_if_predict_does():
    folder = Path(__file__).parent / "fixtures" / "version-1"
    model, X = gputree.load(folder / "tree.gputree"), pl.read_parquet(folder / "rows.parquet")
    retyped = X.with_columns(pl.col("city").str.to_uppercase())[:19]
    assert_equals_predict(model, pl.concat([X, retyped]), [in_duckdb, in_polars])


def test_sql_refuses_dates_in_a_form_that_does_not_sort():
    with pytest.raises(ValueError, match=r'"x" held dates as text in a compact form.*to_datetime'):
        export_sql(memorising(pl.Series(["2024-W01-5", "20240301T0930"])))


@pytest.mark.parametrize("labels", [[b"\xff", b"a"], [True, False], [-1, 2**40], [1.0, -2.0], AWKWARD[:2]])
def test_sql_returns_the_classes(labels):
    X = pl.DataFrame({"x": [0, 1]})
    assert_equals_predict(DecisionTreeClassifier().fit(X, labels), X)


def test_sql_of_one_output_among_several():
    X = pl.DataFrame({"x": [0.1, np.nextafter(0.1, 1), 0.3, nan]})
    y = np.array([[1, -0.5], [2, 1e-9], [3, 1e20], [4, 0.25]])
    model = DecisionTreeRegressor().fit(X, y)
    assert in_sqlite(export_sql(model, output=1), X) == y[:, 1].tolist()
    with pytest.raises(ValueError, match="output"):
        export_sql(model)


def test_sql_of_a_single_leaf():
    X = pl.DataFrame({"x": [1, 1]})
    assert_equals_predict(DecisionTreeClassifier().fit(X, [True, True]), X)


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_sql_of_times_at_the_deepest_nesting(zone):
    moments = pl.Series([START + timedelta(minutes=7 * n) for n in range(2048)]).dt.replace_time_zone(zone)
    X = pl.DataFrame({"x": moments})
    model = DecisionTreeRegressor(engine="array").fit(X, np.arange(2048))
    assert_equals_predict(model, X[::50], [in_sqlite])


def test_sql_stays_within_nesting_limits():
    X = pl.DataFrame({"x": np.arange(5000.0)})
    assert in_sqlite(export_sql(chain(), feature_names=["x"]), X[::7]) == (X["x"][::7] % 2).to_list()
    balanced = DecisionTreeRegressor(engine="array").fit(X, X["x"])
    expression = export_sql(balanced)
    assert " AND " in expression
    assert in_sqlite(expression, X) == X["x"].to_list()
