"""One column of input, in a form that no longer depends on the library that held it."""

import re
from collections import defaultdict
from datetime import time
from itertools import compress, count
from typing import Any, Literal, NamedTuple

import numpy as np
from narwhals.dependencies import get_pandas

from gputree.data.scalars import Content, content_of, is_missing, zone_name, zone_of
from gputree.data.schema import HeldAs
from gputree.problem import Array
from gputree.runtime.backend import namespace, to_host

_FLOAT_TYPES = {float, np.float64, np.float32, type(None)}
_HELD_AS: dict[type, HeldAs] = {bytes: "bytes", np.bytes_: "bytes", time: "time"}


class Field(NamedTuple):
    """Either a value per row, or labels and a code per row. Text and Python objects are always coded."""

    name: str  # the subject of error messages, such as "Column 'age'"
    content: Content
    values: Array  # (rows,), or if there are codes, (labels,) on the host with none missing
    codes: Array = None  # (rows,) positions in values, -1 for missing; or None
    missing: Array | None = None  # (rows,) bool, if there are no codes. NaN is missing in any case.
    zone: str | None = None
    declared: Literal["category", "ordered"] | None = None  # by a categorical dtype
    held_as: HeldAs | None = None


def from_array(name: str, values: Array, missing: Array | None = None, zone: Any = None) -> Field:
    """A field from a one-dimensional array of any dtype, on any device."""
    kind = dtype_kind(values)
    if kind == "c":
        raise ValueError(f"Complex data not supported. {name} must hold real numbers.")
    if kind in "biuf":
        return Field(name, "boolean" if kind == "b" else "number", values, missing=missing)
    if kind in "Mm":
        content: Content = "duration" if kind == "m" else "date" if values.dtype == "M8[D]" else "datetime"
        missing = np.isnat(values) if missing is None else missing | np.isnat(values)
        return Field(name, content, values, missing=missing, zone=zone_name(zone))
    if missing is not None:
        values = values.astype(object)
        values[missing] = None
    return from_objects(name, values.tolist())


def from_objects(name: str, items: list[Any]) -> Field:
    """A field from Python objects. Only the distinct ones are looked at in Python."""
    if isinstance(items[0], float) and set(map(type, items)) <= _FLOAT_TYPES:
        return Field(name, "number", np.array(items, dtype=np.float64))
    positions: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(positions.__getitem__, items), np.intp, len(items))
    except TypeError as error:
        raise unsupported(name, str(error)) from None
    field = from_labels(name, codes, list(positions))
    # Python holds the two passes through the hour that repeats in autumn to be equal.
    return field if field.zone is None else from_labels(name, np.arange(len(items)), items)


def from_labels(name: str, codes: np.ndarray, labels: list[Any]) -> Field:
    """A field from Python objects and each row's position among them, or -1."""
    types = set(map(type, labels))
    if types != {str}:
        present = np.array([not is_missing(label) for label in labels] + [False])
        if not present[:-1].all():
            codes = np.where(present, present.cumsum() - 1, -1).take(codes)
            labels = list(compress(labels, present))
            types = set(map(type, labels))
    if len(types) == 1 and stand_in(labels[0]) is not labels[0]:
        labels = list(map(stand_in, labels))
        types = {type(labels[0])}
    contents = set(map(content_of, types)) or {"text"}
    if contents in ({"number", "boolean"}, {"date", "datetime"}):
        contents -= {"boolean", "date"}
    content: Content = contents.pop() if len(contents) == 1 else "mixed"
    zone = None
    if content == "datetime":
        zones = set(map(zone_of, labels))
        if None in zones and len(zones) > 1:
            raise mixed_zones(name)
        zone = zones.pop() if len(zones) == 1 else "UTC"
    held_as = _HELD_AS.get(types.pop()) if len(types) == 1 else None
    return Field(name, content, np.fromiter(labels, object, len(labels)), codes, zone=zone, held_as=held_as)


def stand_in(value: Any) -> Any:
    """The text of a pandas interval, or the start of a period. Any other value stands for itself."""
    if (pd := get_pandas()) and type(value) is pd.Interval:
        # One missing value turns a column's integer ends into floats, which must not change the labels.
        return re.sub(r"\.0\b", "", str(value))
    return value.start_time if pd and type(value) is pd.Period else value


def from_categories(labels: Field, codes: np.ndarray, ordered: bool) -> Field:
    """A categorical field, from a field with one row per category and each row's position in it, or -1."""
    if labels.codes is not None:
        codes = np.append(labels.codes, -1).take(codes)
    elif (missing := missing_rows(labels)) is not None:
        codes = np.append(np.where(missing, -1, (~missing).cumsum() - 1), -1).take(codes)
        labels = labels._replace(values=labels.values[~missing], missing=None)
    return labels._replace(codes=codes, declared="ordered" if ordered else "category")


def unsupported(name: str, found: str) -> TypeError:
    return TypeError(
        f"{name} cannot be read ({found}): each value of the argument must be a string, a number, "
        "a boolean, a date or a duration."
    )


def mixed(field: Field) -> TypeError:
    examples = {content_of(type(label)): repr(label) for label in field.values}
    return TypeError(
        f"{field.name} mixes values of different kinds, such as {' and '.join(examples.values())}. "
        "Convert them to one kind, and mark missing values with None or NaN."
    )


def mixed_zones(name: str) -> TypeError:
    return TypeError(f"{name} mixes datetimes with and without a time zone. Give them all a zone.")


def dtype_kind(values: Array) -> str:
    """NumPy's letter for the kind of an array's dtype, in any namespace."""
    if hasattr(values.dtype, "kind"):
        return values.dtype.kind
    kinds = {"bool": "b", "integral": "i", "real floating": "f", "complex floating": "c"}
    return next(letter for kind, letter in kinds.items() if namespace(values).isdtype(values.dtype, kind))


def missing_rows(field: Field) -> Array | None:
    """Which rows are missing; None if none is."""
    missing = field.missing
    if field.codes is not None:
        missing = field.codes < 0
    elif dtype_kind(field.values) == "f":
        nan = namespace(field.values).isnan(field.values)
        missing = nan if missing is None else missing | nan
    return missing if missing is not None and namespace(missing).any(missing) else None


def is_empty(field: Field) -> bool:
    """Whether every row is missing."""
    if field.codes is not None:
        if field.codes[0] >= 0:
            return False
    elif field.missing is None and field.values[0] == field.values[0]:
        return False
    missing = missing_rows(field)
    return missing is not None and bool(namespace(missing).all(missing))


def coded(field: Field) -> Field:
    """The field as labels and codes. It must not be empty."""
    if field.codes is not None:
        return field
    xp, values, missing = namespace(field.values), field.values, missing_rows(field)
    if missing is None:
        labels, codes = _distinct(values)
    else:
        labels, codes = _distinct(xp.where(missing, values[xp.nonzero(~missing)[0][0]], values))
        codes = xp.where(missing, -1, codes)
    return field._replace(values=labels, codes=codes, missing=None)


def used_labels(field: Field) -> np.ndarray:
    """Which of a coded field's labels some row has, as a mask."""
    used = np.full(len(field.values) + 1, not field.declared)
    if field.declared:
        used[field.codes] = True
    return used[:-1]


def _distinct(values: Array) -> tuple[np.ndarray, Array]:
    """The sorted distinct values, and each row's position among them. Close integers need no sort."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        low, high = float(values.min()), float(values.max())
        if max(-low, high) < 2**53 and high - low <= len(values) + 1024:
            offsets = values.astype(np.intp)
            if values.dtype.kind != "f" or (offsets == values).all():
                if low:
                    offsets -= int(low)
                present = np.bincount(offsets) > 0
                labels = (present.nonzero()[0] + int(low)).astype(values.dtype)
                is_full = len(labels) == len(present)
                return labels, offsets if is_full else (present.cumsum() - 1).take(offsets)
    labels, codes = namespace(values).unique_inverse(values)
    return to_host(labels), codes
