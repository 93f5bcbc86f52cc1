"""What a column means: learned from a field at fit, and applied to a field at fit and at predict."""

import re
from itertools import compress, filterfalse, islice, repeat
from typing import Any

import numpy as np

from gputree.data.fields import Field, coded, is_empty, unsupported, used_labels
from gputree.data.floats import check_distinct, infinite, to_numbers
from gputree.data.scalars import content_of, exact_number, time_label
from gputree.data.schema import Column
from gputree.problem import MAX_CATEGORIES, Array
from gputree.runtime.backend import namespace, to_device_of

_FAMILIES = {"boolean": "numbers", "number": "numbers", "duration": "durations", "text": "text"}
_NUMERAL = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")
_DECIMAL = re.compile(r"[.,]\d")
_QUANTITY = re.compile(r"[.,]\d|^\s*[-+]?[1-9]")  # a leading zero marks a code
_MISSING_MARK = re.compile(r"\s*(#?n/?a|nan|null|none|[?.-]|)\s*", re.IGNORECASE)


def learn(field: Field, by_subset: bool) -> tuple[Column, Array]:
    """The column that describes a training field, and its numbers."""
    if is_empty(field):
        return Column("category"), _all_missing(field)
    if field.content == "other":
        raise unsupported(field.name, f"it holds {type(field.values[0]).__name__} objects")
    if not (by_subset or field.declared or field.content == "text"):
        numbers = to_numbers(field)
        check_distinct(field)
        return Column(field.content, time_zone=field.zone), numbers
    field = coded(field)
    if len(field.values) > MAX_CATEGORIES:
        raise ValueError(
            f"{field.name} has {len(field.values):,} categories; the limit is {MAX_CATEGORIES:,}."
        )
    labels = _labels(field)
    if field.content == "number" and float in set(map(type, labels)):
        check_distinct(field)
    if field.declared == "ordered" and not by_subset:
        column = Column("ordered", tuple(dict.fromkeys(labels)), field.zone)
    else:
        used = dict.fromkeys(compress(labels, used_labels(field).tolist()))
        order = None if field.content in _FAMILIES else exact_number  # dates and datetimes do not compare
        column = Column("category", tuple(sorted(used, key=order)), field.zone)
        if field.content == "text" and not (by_subset or field.declared):
            _refuse_measurements(field.name, column.categories)
    return column, _positions(field, labels, column.positions)


def encode(field: Field, column: Column) -> Array:
    """A field's numbers, with the meaning that they had in training."""
    if (column.kind == "category" and not column.categories) or is_empty(field):
        return _all_missing(field)
    trained_on = content_of(type(column.categories[0])) if column.categories else column.kind
    found, expected = _family(field.content, field.zone), _family(trained_on, column.time_zone)
    if found != expected:
        raise TypeError(f"{field.name} holds {found}, but it held {expected} in fit. Convert it to match.")
    if not column.categories:
        return to_numbers(field)
    field = coded(field)
    positions = column.positions
    if field.values.dtype.kind == "f":  # integers turn into floats when a value is missing
        with np.errstate(over="ignore"):
            rounded = np.array(column.categories).astype(field.values.dtype)
        positions = {label: position for position, label in enumerate(rounded.tolist())}
        if len(positions) < len(rounded):
            raise ValueError(
                f"{field.name} holds {rounded.dtype} values, which cannot tell its categories apart. "
                "Pass them in the type that they had in fit, or a nullable one such as pandas' Int64."
            )
    return _positions(field, _labels(field), positions)


def _family(content: str, zone: str | None) -> str:
    """Contents of one family can stand in for each other."""
    if content in ("date", "datetime"):
        return "datetimes with a time zone" if zone else "dates or datetimes without a time zone"
    return _FAMILIES.get(content, "unsupported objects")


def _labels(field: Field) -> list[Any]:
    """A coded field's labels as plain Python values, the same whatever type held them."""
    if field.content == "text":
        texts = field.values.tolist()
        return texts if set(map(type, texts)) == {str} else list(map(_text, texts))
    if field.values.dtype.kind in "biu":
        return field.values.tolist()
    numbers = list(map(exact_number, field.values))
    if field.content == "boolean":
        return numbers
    if np.inf in numbers or -np.inf in numbers:
        raise infinite(field.name)
    if field.content == "number":
        return [int(number) if number == int(number) else float(number) for number in numbers]
    if any(number != int(number) for number in numbers):
        raise ValueError(f"{field.name} has categories finer than a microsecond. Round them.")
    return [time_label(int(number), field.content, field.zone is not None) for number in numbers]


def _text(label: str | bytes) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str.__str__(label)


def _positions(field: Field, labels: list[Any], positions: dict[Any, int]) -> Array:
    """Each row's position among the categories, as float32; NaN if it is missing or not among them."""
    lookup = np.fromiter(map(positions.get, [*labels, None], repeat(np.nan)), np.float32, len(labels) + 1)
    if isinstance(field.codes, np.ndarray):
        return lookup.take(field.codes)
    return to_device_of(lookup, field.codes)[field.codes]


def _all_missing(field: Field) -> Array:
    rows = field.values if field.codes is None else field.codes
    xp = namespace(rows)
    return xp.full(rows.shape, np.nan, dtype=xp.float32, device=rows.device)


def _refuse_measurements(name: str, texts: tuple[str, ...]) -> None:
    """One stray "?" turns a file's column of numbers into text, whose categories would predict nothing.

    Whole numbers may be codes, so they count only if marks for missing values explain why they are text.
    """
    strays = list(islice(filterfalse(_NUMERAL.fullmatch, texts), 4))
    telling = _QUANTITY if strays and all(map(_MISSING_MARK.fullmatch, strays)) else _DECIMAL
    if len(strays) < 4 and len(numerals := list(islice(filter(telling.search, texts), 10))) == 10:
        beside_them = f", beside {', '.join(map(repr, strays))}" if strays else ""
        raise ValueError(
            f"{name} holds numbers written as text, such as {numerals[0]!r}{beside_them}. Convert it to "
            "numbers, with NaN for missing values, or list it in categorical_features to use them as labels."
        )
