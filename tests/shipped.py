"""Columns and models that the tests of SQL and ONNX share."""

import copy
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache

import numpy as np
import polars as pl
from samples import AWKWARD

from gputree import DecisionTreeRegressor, RandomForestClassifier

nan = np.nan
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


def memorising(series, seed=0, **parameters):
    """A tree with a leaf for each value, in which missing values go both ways."""
    y = np.random.default_rng(seed).permutation(len(series)) / 7
    return DecisionTreeRegressor(engine="array", **parameters).fit(pl.DataFrame({"x": series}), y)


RETYPED = ["MALE", " male ", "female", "Вік".upper(), "вік", "CAFE\u0301", "café", "Us", "us ", "US", "other"]


def of_retyped_labels():
    model = memorising(pl.Series(["male", "Female ", "Вік", "Café", "us", "US", None]))
    assert len(set(model.predict(pl.DataFrame({"x": RETYPED})))) == 6
    return model


@cache
def tying_forest(n_classes, n_trees):
    """Rows, and a forest whose classes all tie on them but for rounding, so that the order of a sum shows.

    Each stump comes once for each class, with its shares rotated.
    """
    random = np.random.default_rng(0)
    X = pl.DataFrame(random.normal(size=(60, 12)), schema=[f"x{at}" for at in range(12)])
    options = {"max_depth": 1, "min_samples_leaf": 9, "random_state": 0, "engine": "array"}
    forest = RandomForestClassifier(n_trees // n_classes, **options).fit(X, np.arange(60) % n_classes)
    members = []
    for member in forest.estimators_:
        for shift in range(n_classes):
            members.append(rotated := copy.copy(member))
            rotated.tree_ = replace(member.tree_, value=np.roll(member.tree_.value, shift, axis=2))
    forest.estimators_ = [members[at] for at in random.permutation(len(members))]
    assert np.ptp(forest.predict_proba(X)) < 1e-14
    assert len(set(forest.predict(X))) == n_classes
    return X, forest
