"""Fits text into a width, in ems."""

import re
from collections.abc import Callable

type Measure = Callable[[str], float]  # the width of a line of text

NARROWEST_LETTER = 0.25  # bounds the part of a very long text that is worth measuring


def wrapped(text: str, width: float, measure: Measure) -> list[str]:
    """Break at spaces, and before a list if that takes no more lines. A long word sticks out."""
    lines = _filled(text, width, measure)
    head, brace, tail = text.partition(" {")
    if brace and len(lines) > 1:
        return min(_filled(head, width, measure) + _filled("{" + tail, width, measure), lines, key=len)
    return lines


def elided(text: str, width: float, measure: Measure) -> str:
    """Without its middle if need be, since long names often differ only at the end."""
    short, n_kept = text, min(len(text), int(width / NARROWEST_LETTER))
    while n_kept > 2 and measure(short) > width:
        n_kept -= 1
        short = f"{text[: n_kept - n_kept // 2]}…{text[-(n_kept // 2) :]}"
    return short


def _filled(text: str, width: float, measure: Measure) -> list[str]:
    first, *words = re.split(r"(?<![≤>=≠])(?<! or)(?<! not) ", text)  # a sign stays with its value
    lines = [first]
    for word in words:
        if measure(longer := f"{lines[-1]} {word}") <= width:
            lines[-1] = longer
        else:
            lines.append(word)
    return lines
