"""How plain functions become kernels. docs/design.md says which decorator to use when.

A *body* is a function ``body(item, *args)`` that does one work item. ``Body.on_cpu`` and
``cuda_launch.launch`` run the same body over all items. Bodies and helpers allocate nothing.
"""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from numba.extending import intrinsic, overload, register_jitable

from gputree.formulas import elementwise
from gputree.kernels.jit.numba_internals import OPTIONS, manage_on_cpu
from gputree.runtime import kernel_cache, warmup

warmup.NUMBA_STARTED.set()

# Casts for kernels, in which the result is just a number. A narrow one takes half the registers of a GPU, and
# an unsigned index is not tested for being negative.
int32, uint32, int64, uint64 = cast(list[Any], [np.int32, np.uint32, np.int64, np.uint64])


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels on either device call a function, which stays plain Python too."""
    return register_jitable(forceinline=False, **OPTIONS)(function)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that is small, or has one caller and many arguments."""
    return register_jitable(forceinline=True, **OPTIONS)(function)


def slicer[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that returns part of an array, which Numba allows only if it inlines the source."""
    return numba.njit(function, inline="always")


def no_inline() -> None:
    """Called by a large helper, stops LLVM from inlining it: that slows both the compiler and the loops."""


@intrinsic
def _mark_no_inline(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return numba.none(), emit


overload(no_inline, inline="always", jit_options=OPTIONS)(lambda: lambda: _mark_no_inline())


def renamed(function: Any, label: str) -> FunctionType:
    """A copy that is named after all the source that it may inline, as are its files and symbols."""
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__qualname__ = f"{function.__name__}_{label}_{kernel_cache.source_digest()}"
    return copy


def address_of(function: Any) -> str:
    """By which another process finds a function, or the Kernel or Body that decorates it."""
    return f"{function.__module__}:{function.__name__}"


class Kernel:
    """A function for a CPU, compiled on first use and stored on disk. It runs without the GIL."""

    def __init__(self, function: Any, label: str = "", address: str = "") -> None:
        self.run = numba.njit(renamed(function, label), nogil=True, **OPTIONS)
        address = address or address_of(function)
        manage_on_cpu(self.run, lambda signature: partial(_compile_at, address, label, signature))


def _compile_at(address: str, label: str, signature: Any) -> None:
    found = resolve_name(address)
    kernel = Kernel(found, label) if isinstance(found, FunctionType) else getattr(found, "on_cpu", found)
    kernel.run.compile(signature)


class Body:
    """Decorates ``body(item, *args)``. Items may run in any order, or all at once."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = body = inline(function)

        def run_range(first: int, last: int, args: tuple[Any, ...]) -> None:
            for item in range(first, last):
                body(item, *args)

        self.on_cpu = Kernel(run_range, function.__name__, address_of(function))


def scalar_form(primitive: Callable[..., Any], scalar: Callable[..., Any], target: str = "generic") -> None:
    options = {"forceinline": True, **OPTIONS}
    overload(primitive, jit_options=options, strict=False, target=target)(lambda *_: scalar)


def _ulp(value: float) -> float:
    return np.int64(np.float64(value).view(np.int64) + 1).view(np.float64) - value


def _in_units(value: float, unit: float) -> float:
    lift = 2.0**100 if unit < 1e-300 else 1.0  # or the reciprocal would overflow
    return value * lift * (1.0 / (unit * lift))


def _frexp(value: float) -> tuple[Any, float]:
    bits = np.float64(value).view(np.int64)
    return np.int64(bits & ((1 << 52) - 1) | (1022 << 52)).view(np.float64), float(
        np.int32(bits >> 52) - 1022
    )


def _power_of_two(exponent: float) -> Any:
    return np.int64(np.float64(exponent + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)


scalar_form(elementwise.where, lambda condition, chosen, other: chosen if condition else other)
scalar_form(elementwise.times, lambda left, right: left * right, target="cpu")
scalar_form(elementwise.to_float, lambda value: np.float64(value))
scalar_form(elementwise.to_int, lambda value: np.int64(np.rint(value)), target="cpu")
scalar_form(elementwise.in_units, _in_units)
scalar_form(elementwise.ulp, _ulp)
scalar_form(elementwise.frexp, _frexp)
scalar_form(elementwise.power_of_two, _power_of_two)
for _formula in elementwise.FORMULAS:
    inline(_formula)
