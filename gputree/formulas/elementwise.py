"""The primitives that shared formulas are built from.

Each takes arrays here, and has a scalar form in ``kernels/jit/compile.py``. So a formula written
with these and plain operators is one piece of code for NumPy, CuPy and compiled kernels.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.problem import Array
from gputree.runtime import backend
from gputree.runtime.backend import namespace

LN2 = math.log(2)
LN2_HEAD, LN2_TAIL = 0.6931471803691238, 1.9082149292705877e-10  # the head's multiples are exact
WHOLE = 1.5 * 2.0**52  # adding it to a number below 2**51 rounds that to a whole one
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(1, 13))
ATANH_SERIES = tuple(2 / power for power in range(1, 24, 2))
FORMULAS: list[Callable[..., Any]] = []


def formula[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function of arrays as one that kernels also call, on single numbers."""
    FORMULAS.append(function)
    return function


def where(condition: Array, chosen: Array, other: Array) -> Array:
    return namespace(condition).where(condition, chosen, other)


def times(left: Array, right: Array) -> Array:
    """A product that is rounded before anything is added to it. CUDA would fuse the two steps."""
    return left * right


def in_units(value: Array, unit: Array) -> Array:
    """The quotient by a power of two, which a CPU kernel finds without dividing each value."""
    return value / unit


def to_float(values: Array) -> Array:
    xp = namespace(values)
    return xp.asarray(values, dtype=xp.float64)


def to_int(values: Array) -> Array:
    """Round to the nearest int64, halves to even."""
    xp = namespace(values)
    return xp.astype(xp.round(values), xp.int64)


def ulp(values: Array) -> Array:
    """The distance from a non-negative float64 to the next: a power of two, at least values / 2**53."""
    if type(values) is float:
        return math.ulp(values) if values < math.inf else math.nan
    xp = namespace(values)
    return xp.nextafter(values, xp.full_like(values, np.inf)) - values


def frexp(values: Array) -> tuple[Array, Array]:
    """Positive normal floats as fraction * 2**exponent: both float64, the fraction in [0.5, 1)."""
    fraction, exponent = backend.frexp(values)
    return fraction, to_float(exponent)


def power_of_two(exponents: Array) -> Array:
    """Of whole float64 exponents from -1022 to 1023."""
    return backend.from_bits((to_int(exponents) + 1023) << 52)


@formula
def _polynomial(value: Array, terms: tuple[float, ...]) -> Array:
    """Of twelve terms, the constant first. Groups of four do not wait for each other, as Horner's would."""
    square = value * value
    total = 0.0 * square
    for at in range(8, -1, -4):
        low, high = terms[at] + times(value, terms[at + 1]), terms[at + 2] + times(value, terms[at + 3])
        total = times(total, square * square) + (low + times(square, high))
    return total


@formula
def exp(value: Array) -> Array:
    """To a few ulps, and the same on every device, for values that are clipped to within 700 of zero."""
    value = where(value < -700.0, -700.0, where(value > 700.0, 700.0, value))
    doublings = (times(value, 1.0 / LN2) + WHOLE) - WHOLE
    rest = (value - times(doublings, LN2_HEAD)) - times(doublings, LN2_TAIL)
    return times(times(rest, _polynomial(rest, EXP_SERIES)) + 1.0, power_of_two(doublings))


@formula
def log_of_one_plus(value: Array) -> Array:
    """For values from 0 to 1, to twelve digits."""
    ratio = value / (2.0 + value)
    return times(ratio, _polynomial(ratio * ratio, ATANH_SERIES))


@formula
def log(value: Array) -> Array:
    """The natural logarithm, to a few ulps. The libraries' own differ from each other in the last bit."""
    fraction, exponent = frexp(value)
    low = fraction < 0.7071067811865476
    fraction = where(low, fraction + fraction, fraction)
    ratio = (fraction - 1.0) / (fraction + 1.0)
    square = ratio * ratio
    series = times(square, 2.0 / 19.0)  # log(fraction) = 2 atanh(ratio)
    for power in range(17, 1, -2):
        series = times(square, series + 2.0 / power)
    return times(where(low, exponent - 1.0, exponent), LN2) + times(ratio, series + 2.0)
