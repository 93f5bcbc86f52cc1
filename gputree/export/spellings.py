"""Matching text labels as ``predict`` does, in a runtime that can only trim spaces and lower letters."""

from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from unicodedata import normalize

from gputree.data.categories import SEVERAL, folded, folded_positions
from gputree.data.schema import Column

_ASCII_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)  # all that some runtimes lower


def spellings(column: Column, labels: Sequence[str]) -> tuple[dict[str, int], dict[str, int]]:
    """Some labels' positions in their column: by the text as it is, and by the text trimmed and lowered.

    Labels match in any case and with outer spaces, unless that would confuse two of them.
    """
    exact, lowered, positions = {}, {}, folded_positions(column)
    for label, key in zip(labels, folded(labels), strict=True):
        if positions[key] == SEVERAL or not (label.isascii() and label.isprintable()):
            exact[label] = column.positions[label]
        if positions[key] != SEVERAL:
            lowered.update(dict.fromkeys(_lowered(label.strip(), key), positions[key]))
    return exact, lowered


def _lowered(label: str, key: str) -> list[str]:
    """The usual ways to retype a label, lowered with and without the letters beyond ASCII."""
    if label.isascii():
        return [key]
    cases = label, key, label.lower(), label.upper(), label.title(), label.capitalize()
    typed = {normalize(form, text) for text in cases for form in ("NFC", "NFD")}
    lowered = sorted({text.lower() for text in typed} | {text.translate(_ASCII_LOWER) for text in typed})
    return [text for text, found in zip(lowered, folded(lowered), strict=True) if found == key]
