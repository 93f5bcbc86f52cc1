"""A field's labels as plain values, and finding them among a column's categories however they are spelled."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, repeat
from math import nan
from typing import Any
from unicodedata import normalize

import numpy as np

from gputree.data.fields import Field, from_objects, used_labels
from gputree.data.floats import infinite
from gputree.data.scalars import exact_number, time_label
from gputree.data.schema import Column
from gputree.data.text_numbers import boolean_in, number_in, value_in
from gputree.data.text_times import as_times, is_iso

type _Reader = Callable[[Sequence[str]], Iterable[Any]]  # each text's value, or None

SEVERAL = -1  # in place of a position: more than one category has this spelling
_INVISIBLE = "\ufeff\u200b"  # a byte order mark and a space without width, which strip() leaves


def plain_labels(field: Field) -> list[Any]:
    """A coded field's labels as plain Python values, the same whatever type held them."""
    if field.content == "text":
        texts = field.values.tolist()
        return texts if set(map(type, texts)) == {str} else list(map(plain_text, texts))
    if field.values.dtype.kind in "biu":
        return field.values.tolist()
    numbers = list(map(exact_number, field.values))
    if field.content == "boolean":
        return numbers
    if np.inf in numbers or -np.inf in numbers:
        raise infinite(field.name)
    if field.content == "number":
        return list(map(_plain_number, numbers))
    if any(number != int(number) for number in numbers):
        raise ValueError(f"{field.name} has categories finer than a microsecond. Round them.")
    try:
        return [time_label(int(number), field.content, field.zone is not None) for number in numbers]
    except OverflowError:
        raise ValueError(f"{field.name} has a time that is too distant to serve as a label.") from None


def byte_spellings(label: str) -> set[bytes]:
    """The bytes that are read as this label: its UTF-8, and those whose invalid bytes it shows escaped."""
    plain = label.encode(errors="backslashreplace")
    return {plain, re.sub(rb"\\x([89a-f][0-9a-f])", lambda found: bytes([int(found[1], 16)]), plain)}


def folded(texts: Sequence[str]) -> Iterable[str]:
    """Texts without regard to case, outer spaces and Unicode form."""
    if all(map(str.isascii, texts)):
        return map(str.lower, map(str.strip, texts))
    lowered = (normalize("NFKC", normalize("NFKC", text).casefold()) for text in texts)
    return (text.replace("i\u0307", "i").strip(_INVISIBLE).strip() for text in lowered)  # Turkish dotted I


def folded_positions(column: Column) -> dict[Any, int]:
    return _index(column, "folded", lambda: folded(column.categories))


def rounded_positions(column: Column, dtype: np.dtype) -> dict[Any, int]:
    """By the floats of this type that hold the categories. There are fewer if it merges some."""
    return _index(column, f"as {dtype.char}", lambda: _rounded(column.categories, dtype))


def look_up(labels: Iterable[Any], positions: dict[Any, int]) -> np.ndarray:
    """Each label's position as float32, or NaN."""
    return np.fromiter(map(positions.get, labels, repeat(np.nan)), np.float32)


def match_alike(field: Field, column: Column) -> np.ndarray:
    """The position of each label of a coded field whose content is like that of the categories; or NaN."""
    labels, positions = plain_labels(field), column.positions
    if field.values.dtype.kind == "f":  # integers turn into floats when a value is missing
        positions = rounded_positions(column, field.values.dtype)
        if len(positions) < len(column.categories):
            raise ValueError(
                f"{field.name} holds {field.values.dtype} values, which cannot tell its categories apart. "
                "Pass them in the type that they had in fit, or a nullable one such as pandas' Int64."
            )
    found = look_up(labels, positions)
    if field.content == "text" and (unseen := np.isnan(found)).any():
        found[unseen] = match_retyped(list(compress(labels, unseen.tolist())), column)
    return found


def match_retyped(texts: Sequence[str], column: Column) -> list[float]:
    """The position of each text that is no category as it stands; or NaN."""
    if not column.folds_labels:
        return [nan] * len(texts)
    found = map(folded_positions(column).get, folded(texts), repeat(SEVERAL))
    return [nan if position == SEVERAL else position for position in found]


def match_text(field: Field, column: Column) -> np.ndarray:
    """``match_alike`` for text, and categories that are numbers or booleans."""
    values = map(value_in, plain_labels(field))
    return look_up((None if each is None else _plain_number(each) for each in values), column.positions)


def match_spelled(field: Field, column: Column) -> np.ndarray | None:
    """``match_alike`` for categories of text that a reader has parsed. None if none spells such a value."""
    labels, texts = plain_labels(field), column.categories
    for key, read in _readers(field, labels):
        if not (positions := _index(column, key, partial(read, texts))):
            continue
        found = look_up(labels, positions)
        if (unclear := (found == SEVERAL) & used_labels(field)).any():
            label = labels[unclear.argmax()]
            first, second, *_ = compress(texts, (value == label for value in read(texts)))
            raise ValueError(
                f"{field.name} holds {label}, which could be the label {first!r} or {second!r}. "
                "Read the column as text, as it was in fit."
            )
        return found
    return None


def _readers(field: Field, labels: list[Any]) -> list[tuple[str, _Reader]]:
    """The ways in which texts may have become a field's labels, each with a name; the likeliest first."""
    if field.content not in ("number", "boolean"):
        return [("times", partial(map, _time_in))]
    numbers: tuple[str, _Reader] = "numbers", partial(map, number_in)
    if field.values.dtype.kind == "f" or float in set(map(type, labels)):
        dtype = field.values.dtype if field.values.dtype.kind == "f" else np.dtype(float)
        numbers = f"numbers as {dtype.char}", lambda texts: _rounded(map(number_in, texts), dtype)
    booleans: tuple[str, _Reader] = "booleans", partial(map, boolean_in)
    return [booleans, numbers] if field.content == "boolean" else [numbers, booleans]


def _index(column: Column, key: str, spell: Callable[[], Iterable[Any]]) -> dict[Any, int]:
    """Positions by the spelling that ``spell`` gives each category, if any. It is kept under ``key``."""
    if key not in column.indexes:
        index: dict[Any, int] = {}
        for position, spelling in enumerate(spell()):
            index[spelling] = SEVERAL if spelling in index else position
        index.pop(None, None)
        column.indexes[key] = index
    return column.indexes[key]


def _rounded(numbers: Iterable[Any], dtype: np.dtype) -> list[Any]:
    """Numbers as floats of this type would hold them. None stays None."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = np.array(list(numbers), np.float64).astype(dtype).tolist()
    return [None if number != number else number for number in rounded]


def _time_in(text: str) -> Any:
    with suppress(ValueError):  # such as 30 February
        if is_iso(text):
            return plain_labels(as_times(from_objects("", [text]), [text]))[0]
    return None


def _plain_number(number: Any) -> int | float:
    return int(number) if number == int(number) else float(number)


def plain_text(label: str | bytes) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str.__str__(label)
