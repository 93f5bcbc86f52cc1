"""What a column means: learned from a field at fit, and applied to a field at fit and at predict."""

from itertools import compress, filterfalse
from math import isfinite, nan
from numbers import Integral
from typing import Any, cast

import numpy as np

from gputree.data.categories import (
    look_up,
    match_alike,
    match_retyped,
    match_spelled,
    match_text,
    plain_labels,
    plain_text,
    rounded_positions,
)
from gputree.data.fields import Field, coded, from_labels, is_empty, mixed, stand_in, unsupported, used_labels
from gputree.data.floats import check_distinct, to_numbers
from gputree.data.scalars import as_float, content_of, exact_number, family_of, is_missing, is_na, zone_of
from gputree.data.schema import Column, Kind
from gputree.data.text_numbers import MISSING_MARK, refuse_measurements, value_in
from gputree.data.text_times import as_times, holds_times, is_iso, plain_time_in
from gputree.problem import MAX_CATEGORIES, Array
from gputree.runtime.backend import namespace, to_device_of

_NAN = np.full(1, np.nan, np.float32)


def learn(field: Field, by_subset: bool) -> tuple[Column, Array]:
    """The column that describes a training field, and its numbers."""
    if is_empty(field):
        return Column("category"), _all_missing(field)
    if field.content == "other":
        raise unsupported(field.name, f"it holds {type(field.values[0]).__name__} objects")
    is_labelled = by_subset or field.declared
    if field.content == "mixed":
        field = _parsed_times(field)
    elif field.content == "text" and not is_labelled:
        field = _interpreted(field)
    if not (is_labelled or field.content == "text"):
        numbers = to_numbers(field)
        check_distinct(field)
        return Column(cast(Kind, field.content), (), field.zone, field.held_as), numbers
    field = coded(field)
    if len(field.values) > MAX_CATEGORIES:
        raise ValueError(
            f"{field.name} has {len(field.values):,} categories; the limit is {MAX_CATEGORIES:,}."
        )
    labels = plain_labels(field)
    if field.content == "number" and float in set(map(type, labels)):
        check_distinct(field)
    kind: Kind = "ordered" if field.declared == "ordered" and not by_subset else "category"
    if kind == "ordered":
        categories = tuple(dict.fromkeys(labels))
    else:
        used = dict.fromkeys(compress(labels, used_labels(field).tolist()))
        order = exact_number if field.content in ("date", "datetime") else None  # the two do not compare
        categories = tuple(sorted(used, key=order))
    folds_labels = field.content == "text" and field.held_as != "bytes"
    column = Column(kind, categories, field.zone, field.held_as, folds_labels)
    return column, _by_row(field, look_up(labels, column.positions))


def encode(field: Field, column: Column) -> Array:
    """A field's numbers, with the meaning that they had in training."""
    if is_empty(field):
        return _all_missing(field)
    if column.kind == "category" and not column.categories:
        if field.content == "number":
            to_numbers(field)  # refuses an infinity
        return _all_missing(field)
    if field.content == "mixed":
        return _encode_parts(field, column)
    found, expected = family_of(field.content, field.zone), column.family
    if found == expected:
        if not column.categories:
            return to_numbers(field)
        field = coded(field)
        return _by_row(field, match_alike(field, column))
    # Readers of files guess types from the rows at hand, so values turn into text and text into values.
    if field.content == "text" and expected == "numbers" and column.categories:
        return _by_row(field, match_text(field, column))
    if field.content == "text" or (found == "numbers" and column.held_as == "digits"):
        return encode(_parsed(field, expected), column)
    if expected == "text" and field.content != "other":
        field = coded(field)
        if (positions := match_spelled(field, column)) is not None:
            return _by_row(field, positions)
    raise _other_kind(field.name, found, expected)


def encode_plain(value: Any, column: Column) -> float | None:
    """What ``encode`` gives for one value of a usual kind, without the arrays that take most of its time.

    It refuses nothing. None leaves the value to ``encode``, which has the other rules and every error.
    """
    content = content_of(type(value))
    if content == "text":
        return _encode_text(plain_text(value), column)
    if content == "other":
        if (plain := stand_in(value)) is not value:
            return encode_plain(plain, column)
        return nan if value is None or is_na(value) else None
    try:
        if is_missing(value):
            return nan
        if family_of(content, zone_of(value)) != column.family:
            return None
        if column.categories:
            return _position_of_number(value, column) if column.family == "numbers" else None
        return number if isfinite(number := as_float(value)) else None
    except ArithmeticError:  # too large for float64, or a signalling NaN
        return None


def _encode_text(text: str, column: Column) -> float | None:
    if column.family == "text":
        position = column.positions.get(text)
        return match_retyped([text], column)[0] if position is None else position
    if (value := value_in(text) if column.family == "numbers" else plain_time_in(text)) is not None:
        return encode_plain(value, column)
    return nan if MISSING_MARK.fullmatch(text) else None


def _position_of_number(number: Any, column: Column) -> float | None:
    if not isinstance(number, float | np.floating):
        return column.positions.get(exact_number(number), nan if isinstance(number, Integral) else None)
    positions = rounded_positions(column, np.asarray(number).dtype)
    is_clear = len(positions) == len(column.categories) and isfinite(number)
    return positions.get(exact_number(number), nan) if is_clear else None


def _interpreted(field: Field) -> Field:
    """A training field of text as the times that it spells, or as it is if its texts can serve as labels."""
    texts = plain_labels(field)
    if holds_times(field.name, texts):
        return as_times(field, texts)
    refuse_measurements(field.name, texts)
    return field


def _parsed(field: Field, expected: str) -> Field:
    """The numbers or times that a field's labels spell."""
    field = _used_only(coded(field))
    texts = list(map(str, plain_labels(field)))
    is_readable = _has_value if expected == "numbers" else is_iso
    for stray in filterfalse(MISSING_MARK.fullmatch, filterfalse(is_readable, texts)):
        raise _other_kind(field.name, f"{family_of(field.content, None)} such as {stray!r}", expected)
    if expected == "numbers":
        return from_labels(field.name, field.codes, list(map(value_in, texts)))
    return as_times(field, texts)


def _other_kind(name: str, found: str, expected: str) -> TypeError:
    return TypeError(f"{name} holds {found}, but it held {expected} in fit. Convert it to match.")


def _parsed_times(field: Field) -> Field:
    """A field of times and their text, as a spreadsheet gives it. Any other mixture is refused."""
    texts = []
    for label in field.values:
        texts.append(label.isoformat() if hasattr(label, "isoformat") else str(label))
        is_time = content_of(type(label)) in ("text", "date", "datetime", "duration") and is_iso(texts[-1])
        if not (is_time or MISSING_MARK.fullmatch(texts[-1])):
            raise mixed(field)
    return as_times(field, texts)


def _encode_parts(field: Field, column: Column) -> np.ndarray:
    """Encode the labels of each type on their own."""
    field = _used_only(field)
    types = list(map(type, field.values))
    numbers = np.empty(len(types))
    for wanted in dict.fromkeys(types):
        chosen = np.array([each is wanted for each in types])
        labels = field.values[chosen].tolist()
        numbers[chosen] = encode(from_labels(field.name, np.arange(len(labels)), labels), column)
    return _by_row(field, numbers)


def _used_only(field: Field) -> Field:
    """A coded field without the categories that no row has, which need not make sense."""
    if not field.declared:
        return field
    used = used_labels(field)
    return field._replace(values=field.values[used], codes=np.append(used.cumsum() - 1, -1).take(field.codes))


def _has_value(text: str) -> bool:
    return value_in(text) is not None


def _by_row(field: Field, numbers: np.ndarray) -> Array:
    """From a number for each label of a coded field, one for each row. NaN where it is missing."""
    lookup = np.concatenate([numbers, _NAN])
    if isinstance(field.codes, np.ndarray):
        return lookup.take(field.codes)
    return to_device_of(lookup, field.codes)[field.codes]


def _all_missing(field: Field) -> Array:
    rows = field.values if field.codes is None else field.codes
    xp = namespace(rows)
    return xp.full(rows.shape, np.nan, dtype=xp.float32, device=rows.device)
