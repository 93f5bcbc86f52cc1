"""Single values as object columns hold them: Python's, NumPy's and pandas'."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from numbers import Real
from typing import Any, Literal

import numpy as np

type Content = Literal["number", "boolean", "date", "datetime", "duration", "text", "mixed", "other"]

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS = {"W": 604_800 * 10**6, "D": 86_400 * 10**6, "h": 3_600 * 10**6, "m": 60 * 10**6} | {
    unit: Fraction(10**6, 1000**power) for power, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
}
# In order of precedence: a bool is also a number, a datetime a date, and a timedelta64 an integer.
_CONTENTS: tuple[tuple[Any, Content], ...] = (
    (str | bytes, "text"),
    (bool | np.bool_, "boolean"),
    (timedelta | np.timedelta64 | time, "duration"),
    (Real | Decimal, "number"),
    (datetime | np.datetime64, "datetime"),
    (date, "date"),
)
_FAMILIES = {"boolean": "numbers", "number": "numbers", "duration": "durations", "text": "text"}
_NUMPY_TIMES = np.datetime64, np.timedelta64


def _content_of(value_type: type) -> Content:
    return next((content for types, content in _CONTENTS if issubclass(value_type, types)), "other")


content_of: Callable[[type], Content] = lru_cache(_content_of)


def family_of(content: str, zone: str | None) -> str:
    """Contents of one family can stand in for each other."""
    if content in ("date", "datetime"):
        return "datetimes with a time zone" if zone else "dates or datetimes without a time zone"
    return _FAMILIES.get(content, "unsupported objects")


def is_missing(value: Any) -> bool:
    """Whether this is None, pandas.NA, or a NaN or NaT of any type."""
    return value is None or is_na(value) or bool(value != value)


def is_na(value: Any) -> bool:
    return type(value).__name__ == "NAType"


def zone_name(zone: Any) -> str | None:
    """The IANA name of a zone given as text or a tzinfo; UTC for a bare offset."""
    if zone is None:
        return None
    name = zone if isinstance(zone, str) else getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name if name and name[0].isalpha() else "UTC"


def zone_of(value: Any) -> str | None:
    return zone_name(value.tzinfo) if isinstance(value, datetime) else None


def ticks(times: Any) -> tuple[Any, Fraction]:
    """NumPy times as int64, and the microseconds in one tick."""
    if (tick := _tick(times.dtype)) is None:
        return ticks(times.astype(f"{times.dtype.kind}8[s]"))
    return times.view(np.int64), tick


@cache
def _tick(dtype: np.dtype) -> Fraction | None:
    """None for months and years, which vary in length."""
    unit, count = np.datetime_data(dtype)
    return count * Fraction(_MICROSECONDS[unit]) if unit in _MICROSECONDS else None


def exact_number(value: Any) -> Any:
    """A number or time as a Python number that compares without rounding. Times are in microseconds."""
    if type(value) in (int, float):
        return value
    if isinstance(value, (datetime, timedelta)):
        value = getattr(value, "asm8", value)  # pandas keeps its nanoseconds there
    if isinstance(value, _NUMPY_TIMES):
        count, tick = ticks(value)
        whole, rest = divmod(int(count) * tick.numerator, tick.denominator)
        return int(count) * tick if rest else whole
    if isinstance(value, datetime):
        return (value - (_EPOCH if value.utcoffset() is None else _UTC_EPOCH)) // _MICROSECOND
    if isinstance(value, date):
        return (value - _EPOCH.date()) // _MICROSECOND
    if isinstance(value, time):
        return exact_number(datetime.combine(_EPOCH, value))
    if isinstance(value, timedelta):
        return value // _MICROSECOND
    return value.item() if isinstance(value, np.generic) else value


def as_float(value: Any) -> float:
    """A number or time as float64, rounded as it would be in an array."""
    number = exact_number(value)
    if type(number) is Fraction and number is not value:  # a time finer than a microsecond
        return number // 1 + float(number % 1)
    return float(number)


def time_label(microseconds: int, content: Content, zoned: bool) -> date | timedelta:
    """The one Python value that stands for a time as a category, whatever type held it."""
    elapsed = timedelta(microseconds=microseconds)
    if content == "duration":
        return elapsed
    moment = _EPOCH + elapsed
    if zoned:
        return moment.replace(tzinfo=UTC)
    return moment.date() if moment.time() == time() else moment
