"""Values and names as SQLite, DuckDB and Polars all read them."""

import math
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np


def literal(value: Any) -> str:
    if isinstance(value, np.datetime64 | np.timedelta64) and not isinstance(value.item(), date | timedelta):
        value = value.astype(f"{value.dtype.char}8[us]")  # nanoseconds would become a bare integer
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float) and math.isfinite(value):
        # Without an exponent it would be a decimal. SQLite can misread the shortest digits by one bit.
        digits = f"{value:.17g}"
        return digits if "e" in digits else f"{digits}e0"
    if isinstance(value, int | Decimal) and math.isfinite(value):
        return str(value)
    if isinstance(value, str | date | time):
        return quoted(str(value), "'")
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, timedelta):
        microseconds = value // timedelta.resolution
        interval = f"INTERVAL '{abs(microseconds)} microseconds'"
        return f"{interval} * -1" if microseconds < 0 else interval  # Polars takes no sign inside
    raise ValueError(f"SQL has no literal for the label {value!r}.")


def quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}.")
    return mark + text.replace(mark, mark * 2) + mark
