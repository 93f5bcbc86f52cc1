"""One side of a split, in SQL that SQLite, DuckDB and Polars all read alike.

Each test is written for the side that missing values do not take. It is never true for NULL, NaN or an
unseen label, so the other side is that test followed by IS NOT TRUE.
"""

import math
import sys
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from fractions import Fraction
from typing import Any

import numpy as np

from gputree.data.categories import byte_spellings
from gputree.data.schema import Column
from gputree.export.conditions import Condition
from gputree.export.spellings import spellings
from gputree.export.sql_literals import literal

_EPOCH = datetime(1970, 1, 1)
_SLACK = "5e-10"  # half a nanosecond, which is more than the rounding of a sum of seconds


def sql_condition(sides: tuple[Condition, Condition], side: int, name: str, column: Column) -> str:
    """A test that is true exactly for the rows that go left (0) or right (1). ``name`` is quoted."""
    test = _test(sides[sides[0].missing], name, column)
    return f"({test}) IS NOT TRUE" if sides[side].missing else test


def _test(condition: Condition, name: str, column: Column) -> str:
    low, high, listed = condition.low, condition.high, condition.listed
    labels = (False, True) if column.kind == "boolean" else column.categories
    if listed is not None:
        return _among(name, column, [labels[code] for code in sorted(listed)])
    if labels:  # databases do not know the order of an ordered column's labels
        return _among(name, column, [label for code, label in enumerate(labels) if low < code <= high])
    is_left = low == -math.inf
    threshold = high if is_left else low
    if column.kind == "number":
        # The cast stops a float32 column from rounding the threshold. NaN is greater than every number in
        # DuckDB and Polars, and stays so when negated, so both sides ask whether something is less.
        if is_left:
            return f"{_double(name)} <= {literal(min(threshold, sys.float_info.max))}"
        return f"-{_double(name)} < {literal(-threshold + 0.0)}"
    if column.kind == "duration":
        return _duration(name, column, threshold, is_left)
    return _datetime(name, column, threshold, is_left)


def _datetime(name: str, column: Column, threshold: float, is_left: bool) -> str:
    if column.held_as == "compact":
        raise ValueError(
            f"Column {name} held dates as text in a compact form, such as '2024-W14-3', which SQL cannot "
            "compare. Convert it with pandas.to_datetime, and fit again."
        )
    if column.held_as == "digits":  # marks for missing values sort before '0' or after ':'
        digits = f"REPLACE({_text(name)}, '-', '')"
        last = literal(_last_moment(threshold)[:10].replace("-", "") if threshold < math.inf else ":")
        return (
            f"{digits} > '0' AND {digits} <= {last}" if is_left else f"{digits} > {last} AND {digits} < ':'"
        )
    is_date = f"{_text(name)} LIKE '____-__%'"  # not a mark such as 'NA'
    if threshold == math.inf:
        return is_date
    moment, operator = _last_moment(threshold), "<=" if is_left else ">"
    if column.time_zone:
        return f"{is_date} AND {_seconds_after(name, moment)} {operator} {_SLACK}"
    return f"{is_date} AND {_local_time(name)} {operator} {literal(moment)}"


def _among(name: str, column: Column, labels: list[Any]) -> str:
    """Whether a value is one of these labels, which are all of one kind."""
    first = labels[0]
    if isinstance(first, bool):  # a column of booleans with gaps may be stored as numbers
        return _either([f"{name} = {literal(label)}" for label in labels])
    if column.held_as == "bytes":
        return _in(name, sorted(set().union(*map(byte_spellings, labels))))
    if column.held_as == "time":  # SQLite compares text, which may or may not end in a fraction of zero
        clocks = [(_EPOCH + label).time() for label in labels]
        return _in(name, (clock.isoformat(form) for clock in clocks for form in ("auto", "microseconds")))
    if isinstance(first, str):
        return _among_texts(name, column, labels) if column.folds_labels else _in(name, labels)
    if column.time_zone:
        moments = (str(label.replace(tzinfo=None)) for label in labels)
        return _either([f"ABS({_seconds_after(name, moment)}) < {_SLACK}" for moment in moments])
    if isinstance(first, date):
        return _in(_local_time(name), (str(label).rstrip("0:. ") for label in labels))
    if any(isinstance(label, float) or (isinstance(label, int) and abs(label) >= 2**64) for label in labels):
        return _in(_double(name), map(float, labels))
    return _in(name, labels)


def _among_texts(name: str, column: Column, labels: list[str]) -> str:
    exact, lowered = spellings(column, labels)
    tests = [_in(name, exact)] if exact else []
    return _either(tests + ([_in(f"LOWER({_text(name)})", lowered)] if lowered else []))


def _duration(name: str, column: Column, threshold: float, is_left: bool) -> str:
    is_clock = column.held_as == "time"
    is_present = f"{_text(name)} LIKE '__:__%'" if is_clock else f"{name} IS NOT NULL"
    if threshold == math.inf:
        return is_present
    # A strict bound holds for times kept as text too, whether or not they end in ".000000".
    bound, operator = timedelta(microseconds=math.floor(threshold) + 1), "<" if is_left else ">="
    if is_clock:
        # Text may start with a space, and Polars casts a time without its fraction. Either sorts too early.
        tests = [f"{value} {operator} {literal((_EPOCH + bound).time())}" for value in (name, _text(name))]
        return f"{is_present} AND {' AND '.join(tests) if is_left else _either(tests)}"
    return f"{name} {operator} {literal(bound)}"


def _last_moment(threshold: float) -> str:
    """The latest time that goes left, to the nanosecond, as "2024-02-28 09:15:00" and any fraction."""
    nanoseconds = int(threshold) * 1000
    if threshold % 1_000_000:  # times up to half way to the next float are rounded down to this one
        nanoseconds = math.floor((Fraction(threshold) + Fraction(math.nextafter(threshold, math.inf))) * 500)
        nanoseconds -= nanoseconds / 1000 > threshold
    seconds, fraction = divmod(nanoseconds, 10**9)
    return str(np.datetime64(seconds, "s")).replace("T", " ") + f".{fraction:09}".rstrip("0").rstrip(".")


def _local_time(name: str) -> str:
    """A date or datetime as text that sorts, whatever its type and precision. SQLite has only text."""
    return f"RTRIM(REPLACE({_text(name)}, 'T', ' '), '0:. ')"


def _seconds_after(name: str, moment: str) -> str:
    """How long a datetime that has a zone comes after a moment in UTC. It is exact only near zero.

    The three databases share no function on times, so this counts seconds from the text. An offset moves a
    time by less than a day, so days that are further from the moment's can count as two.
    """
    text, day = _text(name), np.datetime64(moment[:10])
    offset = f"REPLACE(LTRIM(SUBSTR({text}, 17), '0123456789:. ZUTC'), ':', '')"  # '', '+05' or '+0530'
    days = " + ".join(_double(f"{text} >= '{day + step}'") for step in np.arange(-1, 3).astype("m8[D]"))
    hours = _double(f"'0' || SUBSTR({text}, 12, 2)"), _double(f"SUBSTR({offset} || '0', 1, 3)")
    minutes = (
        _double(f"'0' || SUBSTR({text}, 15, 2)"),
        _double(f"SUBSTR({offset}, 1, 1) || '0' || SUBSTR({offset}, 4, 2)"),
    )
    seconds = _double(f"'0' || SUBSTR(RTRIM(RTRIM({text}, '0123456789:'), '+- ZUTC'), 18)")
    elapsed = f"((({days} - 2) * 24 + {' - '.join(hours)}) * 60 + {' - '.join(minutes)}) * 60 + {seconds}"
    since_midnight = int(moment[11:13]) * 3600 + int(moment[14:16]) * 60 + float(moment[17:])
    return f"{elapsed} - {literal(since_midnight)}"


def _text(value: str) -> str:
    return f"TRIM(CAST({value} AS VARCHAR))"


def _double(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"


def _in(value: str, labels: Iterable[Any]) -> str:
    return f"{value} IN ({', '.join(dict.fromkeys(map(literal, labels)))})"


def _either(tests: list[str]) -> str:
    return tests[0] if len(tests) == 1 else f"({' OR '.join(tests)})"
