"""Numbers and times as floats, without losing the difference between any two of them."""

from typing import Any

import numpy as np

from gputree.data.fields import Field, dtype_kind, missing_rows
from gputree.data.scalars import as_float, exact_number, ticks
from gputree.problem import Array
from gputree.runtime.backend import namespace, to_host
from gputree.runtime.threads import run_items

_THREAD_VALUES = 2**21  # fewer are not worth another thread
_CHUNK = 2**18  # values whose flags stay in the CPU's cache
_DEVICE_CHUNK = 2**28  # each chunk costs a wait for the device


def as_floats(values: Array) -> Array:
    """Real numbers as float32 or float64. Floats that kernels can read are returned as they are."""
    xp = namespace(values)
    if xp is np and not (values.dtype.isnative and values.flags.aligned):
        values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype in (xp.float32, xp.float64):
        return values
    with np.errstate(over="ignore"):  # an infinity is reported with its column's name
        return xp.astype(values, xp.float32 if fits_float32(values) else xp.float64)


def fits_float32(values: Array) -> bool:
    xp = namespace(values)
    if _bits(values) <= 16 or values.dtype == xp.float32 or 0 in values.shape:
        return True
    if dtype_kind(values) != "f":
        return _within(values, 2**24)
    with np.errstate(over="ignore"):
        return all(  # the first few rows usually settle it
            xp.all((xp.astype(part, xp.float32) == part) | xp.isnan(part)) for part in (values[:64], values)
        )


def to_numbers(field: Field) -> Array:
    """One real number per row, NaN where missing. Integers that need no NaN stay integers."""
    numbers = _numbers(field.values)
    if numbers is None or has_infinity(numbers):
        missing = None if field.codes is not None else field.missing
        if numbers is None or missing is None or has_infinity(numbers[~missing]):
            raise infinite(field.name)
    if field.codes is not None:
        return np.append(numbers.astype(np.float64), np.nan).take(field.codes)
    if field.missing is not None and field.missing.any():
        return np.where(field.missing, np.float64("nan"), numbers)
    return numbers


def has_infinity(values: Array, n_threads: int = 1) -> bool:
    if dtype_kind(values) != "f" or 0 in values.shape:
        return False
    xp = namespace(values)
    if xp is np and values.size <= _CHUNK:
        return bool(np.isinf(values).any())
    if xp is np and abs(values.strides[0]) < abs(values.strides[-1]):
        values = values.T
    n_rows = values.shape[0]
    step = max(1, (_CHUNK if xp is np else _DEVICE_CHUNK) * n_rows // values.size)
    starts = range(0, n_rows, step)
    n_parts = min(n_threads, 1 + values.size // _THREAD_VALUES) if xp is np else 1

    def scan(part: int, _: int) -> bool:
        chunks = (values[row : min(row + step, n_rows), ...] for row in starts[part::n_parts])
        return any(xp.any(xp.isinf(chunk)) for chunk in chunks)

    return any(run_items(scan, n_parts, n_parts))


def infinite(name: str) -> ValueError:
    return ValueError(
        f"{name} contains infinity or a value too large for float64. Use NaN for a missing value."
    )


def may_merge(values: Array) -> bool:
    """Whether some value might have no float64 of its own."""
    kind = dtype_kind(values)
    if kind in "Mm":
        counts, tick = ticks(values[~np.isnat(values)])
        fractional = tick.denominator > 1 and (counts % tick.denominator).any()
        return bool(fractional) or not _within(counts, int(2**53 / tick))
    if kind == "O":
        return True
    return _bits(values) > 64 if kind == "f" else _bits(values) == 64 and not _within(values, 2**53)


def check_distinct(field: Field) -> None:
    """Refuse a field in which float64 cannot tell two values apart, as a split between them would be lost."""
    values = field.values
    if not may_merge(values):
        return
    if field.codes is None and (missing := missing_rows(field)) is not None:
        values = values[~missing]
    if dtype_kind(values) == "O":
        exact = np.fromiter(map(exact_number, values), object, len(values))
        order = np.argsort(exact)
        values, exact = values[order], exact[order]
    else:
        values = exact = namespace(values).sort(values)
    xp = namespace(values)
    with np.errstate(over="ignore"):
        rounded = xp.astype(_numbers(exact), xp.float64)
    merged = xp.nonzero((rounded[1:] == rounded[:-1]) & (exact[1:] != exact[:-1]))[0]
    if merged.shape[0]:
        first, second = to_host(values[int(merged[0]) : int(merged[0]) + 2])
        fix = (
            "Subtract an offset, round the values, or if they are identifiers list the column in "
            "categorical_features."
            if field.content == "number"
            else "Round the times to a coarser unit, or subtract a starting time."
        )
        raise ValueError(
            f"{field.name} holds {first!s} and {second!s}, which float64 cannot tell apart. {fix}"
        )


def _numbers(values: Array) -> Any:
    """Times as microseconds and objects as float64, or None if one overflows. Other arrays as they are."""
    kind = dtype_kind(values)
    if kind in "Mm":
        counts, tick = ticks(values)
        if tick.denominator == 1:
            return counts * float(tick)
        whole, rest = np.divmod(counts, tick.denominator)  # so that the unit cannot change the rounding
        return (whole + rest / tick.denominator) * tick.numerator
    if kind == "O":
        try:
            return np.fromiter(map(as_float, values), np.float64, len(values))
        except OverflowError:
            return None
    return values


def _bits(values: Array) -> int:
    if hasattr(values.dtype, "itemsize"):
        return 8 * values.dtype.itemsize
    xp, kind = namespace(values), dtype_kind(values)
    return 8 if kind == "b" else (xp.finfo if kind == "f" else xp.iinfo)(values.dtype).bits


def _within(integers: Array, bound: int) -> bool:
    xp = namespace(integers)
    return 0 in integers.shape or (-bound <= int(xp.min(integers)) and int(xp.max(integers)) <= bound)
