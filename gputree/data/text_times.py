"""Dates and times written as text. ISO 8601 is read; other forms can be misread, so they are refused."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time
from functools import cache
from itertools import compress, filterfalse, islice

import numpy as np

from gputree.data.fields import Field, from_array, from_categories, mixed_zones
from gputree.data.text_numbers import MANY, MISSING_MARK, beside, few_strays

_MONTH, _DAY, _HOUR = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])", r"(?:[01]\d|2[0-3])"
_YEAR = r"(?:1[6-9]|2[01])\d\d"  # for forms that codes take too
_CLOCK = rf"{_HOUR}:[0-5]\d(?::[0-5]\d(?:\.\d{{1,9}})?)?"
_ZONE = rf"Z|UTC|[-+]{_HOUR}(?::?[0-5]\d)?"
# The extended format, which sorts as text and so can be compared in SQL.
_DATE = re.compile(
    rf"\s*(?:(?P<day>\d{{4}}-{_MONTH}-{_DAY})(?:[T ](?P<clock>{_CLOCK}) ?(?P<zone>{_ZONE})?)?"
    rf"|(?P<month>{_YEAR}-{_MONTH}))\s*",
    re.ASCII,
)
_TIME_OF_DAY = re.compile(rf"\s*(?P<clock>{_CLOCK})\s*", re.ASCII)
_SEASON = re.compile(rf"\s*({_YEAR})[-/](\d\d)\s*", re.ASCII)
# The rest of the standard: "20240105T0930", "2024-W01-5", "2024-01-05T09" and decimal commas.
_COMPACT = re.compile(
    rf"\s*{_YEAR}(?:-?{_MONTH}-?{_DAY}|-?W[0-5]\d(?:-?[1-7])?)(?:[T ]\d\d[\d:.,]*(?:Z|[-+][\d:]+)?)?\s*",
    re.ASCII | re.IGNORECASE,
)

_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_ANY_DAY, _ANY_MONTH = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
_ANY_YEAR, _ANY_CLOCK = rf"(?:{_YEAR}|9999|'?\d\d)", r"\d\d?:\d\d[\d:.,]*\s?(?:[ap]\.?m\.?)?"
_THEN = rf"(?:(?:,?\s+|\sat\s|[T:]){_ANY_CLOCK}\s?[A-Z]{{0,4}}\s?(?:[-+][\d:]+)?)?"
_OTHER_DATE = re.compile(
    rf"""\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s)?(?:
        {_ANY_DAY} [-/.]\s? {_ANY_DAY} [-/.]\s? (?:{_YEAR}|9999)
      | {_ANY_DAY} / {_ANY_DAY} / \d\d
      | (?:{_YEAR}|9999) [-/.] (?:{_ANY_MONTH}|{_NAME}) [-/.] {_ANY_DAY}
      | {_ANY_DAY} (?:st|nd|rd|th|\.)? [-/\s]? {_NAME} ,? [-/\s]? {_ANY_YEAR}
      | {_NAME} [-/\s]+ {_ANY_DAY} (?:st|nd|rd|th)? [-/,\s]+ (?:{_ANY_CLOCK} [A-Z\s+\d]*)? {_ANY_YEAR}
      | {_YEAR} 年 {_ANY_MONTH} 月 {_ANY_DAY} 日
    ){_THEN}\s*""",
    re.VERBOSE | re.IGNORECASE,
)
# These could be versions, scores or a few named periods, so only many of them tell.
_LIKELY_TIME = re.compile(
    rf"""\s*(?:
        {_DAY} [-.] {_DAY} [-.] \d\d {_THEN}
      | {_ANY_DAY} [-/\s] {_NAME}
      | (?:{_NAME} [-/,\s]* {_ANY_YEAR}) | {_ANY_MONTH} [-/] {_YEAR} | {_YEAR} / {_MONTH}
      | {_YEAR} [-\s]? Q[1-4] | Q[1-4] [-/\s]? {_YEAR}
      | {_ANY_DAY} \.? \s (?:de\s)? [^\W\d]{{3,12}} \.? \s (?:de\s)? {_YEAR} {_THEN}    # in any language
      | {_YEAR} - {_MONTH} - {_DAY} [T\s_] \d\d [-:.] \d\d .*
      | -?\d+ \s days? ,? \s \+? {_ANY_CLOCK} | P (?:\d+D)? T (?:[\d.]+[HMS]){{1,3}}     # durations
      | (?!\d\d?:\d\d\s?-\d\d:\d\d)                                                      # not a band of hours
        \d{{1,3}}:[0-5]\d (?::[0-5]\d)? (?:\.\d+)? \s? (?:[ap]\.?m\.?|{_ZONE})?
    )\s*""",
    re.VERBOSE | re.IGNORECASE,
)


def is_iso(text: str) -> bool:
    """Whether this is a date or a time of day in ISO 8601."""
    return bool(_DATE.fullmatch(text) or _TIME_OF_DAY.fullmatch(text) or _expanded(text))


def plain_time_in(text: str) -> datetime | time | None:
    """The time that a text spells, if Python's own parser reads it as ``as_times`` would."""
    found = _DATE.fullmatch(text) or _TIME_OF_DAY.fullmatch(text)
    if found and len(found["clock"] or "") <= len("09:30:00.000001"):
        with suppress(ValueError):
            return (datetime if found.re is _DATE else time).fromisoformat(text)
    return None


def holds_times(name: str, texts: Sequence[str]) -> bool:
    """Whether a training column's distinct texts are times. Raises for times that cannot be read."""
    written = list(islice(filterfalse(MISSING_MARK.fullmatch, texts), MANY))
    if not any(map(_is_time, written)) or _are_seasons(texts):
        return False
    if all(map(MISSING_MARK.fullmatch, filterfalse(is_iso, texts))):
        return len(written) == MANY or not all(map(str.isdecimal, written))  # a few numerals may be codes
    strays = few_strays(texts, len(texts), _is_time)
    times = [] if strays is None else list(islice(filter(_is_time, texts), MANY))
    if len(times) == MANY or (strays == [] and any(map(_OTHER_DATE.fullmatch, times))):
        example = next(filter(_is_time, filterfalse(is_iso, texts)), None)
        fix = (
            "The forms that are read are those of '2024-04-03', '2024-04-03T09:30Z' and '09:30'. Convert it "
            "with pandas.to_datetime(column, format=...)"
            if example
            else "Mark the values that are not times as missing"
        )
        raise ValueError(
            f"{name} holds dates or times written as text, such as {example or times[0]!r}"
            f"{beside(strays or [])}. {fix}, or list it in categorical_features to use them as labels."
        )
    return False


def _are_seasons(texts: Sequence[str]) -> bool:
    """Whether these are spans of two years, of which "2000-01" to "2011-12" would pass for months."""
    written = filterfalse(MISSING_MARK.fullmatch, texts)
    return all(each and (int(each[1]) + 1) % 100 == int(each[2]) for each in map(_SEASON.fullmatch, written))


def as_times(field: Field, texts: Sequence[str]) -> Field:
    """A coded field with the times that its labels spell. ``texts`` are ISO 8601 or mark missing values."""
    if _TIME_OF_DAY.fullmatch(next(filterfalse(MISSING_MARK.fullmatch, texts), "")):
        clocks = list(map(_TIME_OF_DAY.fullmatch, texts))
        _check_read(field.name, texts, clocks)
        moments = _moments(field.name, [f"1970-01-01T{each[1]}" if each else "NaT" for each in clocks])
        times = from_array(field.name, moments - np.datetime64(0, "D"))._replace(held_as="time")
    else:
        times = _dates(field.name, texts)
    return from_categories(times, field.codes, ordered=False)._replace(declared=field.declared)


def _dates(name: str, texts: Sequence[str]) -> Field:
    found = list(map(_DATE.fullmatch, texts))
    n_extended = len(found) - found.count(None)
    found = [each or _expanded(text) for each, text in zip(found, texts, strict=True)]
    _check_read(name, texts, found)
    dates = list(filter(None, found))
    local = list(map(_without_zone, found))
    moments, zones = _moments(name, local), {each["zone"] for each in dates}
    if is_zoned := bool(zones - {None}):
        if None in zones:
            raise mixed_zones(name)
        moments -= np.array([_minutes(each["zone"]) if each else 0 for each in found], "m8[m]")
    elif not any(each["clock"] for each in dates):
        moments = moments.astype("M8[D]")
    times = from_array(name, moments, zone="UTC" if is_zoned else None)
    if n_extended == len(dates):
        return times
    is_digits = all(text.strip().isdecimal() for text in compress(texts, found))
    return times._replace(held_as="digits" if is_digits else "compact")


def _without_zone(found: re.Match[str] | None) -> str:
    """A match of ``_DATE`` as NumPy reads it."""
    if not found:
        return "NaT"
    day, clock, month = found.group("day", "clock", "month")
    return f"{day}T{clock}" if clock else day or month


def _moments(name: str, texts: list[str]) -> np.ndarray:
    """In microseconds, or in nanoseconds if some text has them and they reach every year."""
    try:
        moments = np.array(texts, "M8[us]")
    except ValueError as error:
        raise ValueError(
            f"{name} holds a date that does not exist ({error}). Correct it, or mark it as missing."
        ) from None
    if max(map(len, texts)) > len("2024-01-05T09:30:00.000001"):
        known = moments[~np.isnat(moments)]
        if known.min() > np.datetime64("1678") and known.max() < np.datetime64("2262"):
            return np.array(texts, "M8[ns]")
    return moments


def _check_read(name: str, texts: Sequence[str], found: Sequence[re.Match[str] | None]) -> None:
    for text, each in zip(texts, found, strict=True):
        if not (each or MISSING_MARK.fullmatch(text)):
            raise TypeError(
                f"{name} holds {text!r} among dates or times. Write all in one way, such as '2024-04-03'."
            )


def _expanded(text: str) -> re.Match[str] | None:
    """The match of a compact date's extended form."""
    if not _COMPACT.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text := text.strip().upper())
    except ValueError:
        return None
    return _DATE.fullmatch(str(moment if "T" in text or " " in text else moment.date()))


def _is_time(text: str) -> bool:
    return is_iso(text) or bool(_OTHER_DATE.fullmatch(text) or _LIKELY_TIME.fullmatch(text))


@cache
def _minutes(zone: str) -> int:
    if zone.isalpha():
        return 0
    digits = zone[1:].replace(":", "")
    return int(f"{zone[0]}1") * (60 * int(digits[:2]) + int(digits[2:] or 0))
