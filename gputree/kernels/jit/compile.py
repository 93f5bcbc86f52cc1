"""How plain functions become kernels. docs/design.md says which decorator to use when.

A *body* is a function ``body(item, *args)`` that does one work item. ``Body.on_cpu`` and
``cuda_launch.launch`` run the same body over all items. Bodies and helpers allocate nothing.
"""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, overload, register_jitable

from gputree.formulas import elementwise
from gputree.formulas.elementwise import Function
from gputree.kernels.jit.numba_internals import OPTIONS, cache_folder, is_cached
from gputree.runtime import warmup

warmup.NUMBA_STARTED.set()


def helper(function: Function) -> Function:
    """Let kernels on either device call a function, which stays plain Python too."""
    return register_jitable(forceinline=False, **OPTIONS)(function)


def inline(function: Function) -> Function:
    """A helper that is small, or has one caller and many arguments."""
    return register_jitable(forceinline=True, **OPTIONS)(function)


def no_inline() -> None:
    """Called by a large helper, stops LLVM from inlining it: that slows both the compiler and the loops."""


@intrinsic
def _mark_no_inline(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return numba.none(), emit


overload(no_inline, inline="always", jit_options=OPTIONS)(lambda: lambda: _mark_no_inline())


def inlined_sources() -> list[Path]:
    """The layers from this one down, which are all that a kernel can take code or constants from."""
    layers = "kernels/**/*", "growth/**/*", "formulas/*", "runtime/*", "tree", "problem"
    return [path for layer in layers for path in sorted(Path(__file__).parents[2].glob(f"{layer}.py"))]


@cache
def _source_digest() -> str:
    """Numba's cache watches a kernel's own file only, so kernels are named after all they may inline."""
    source = b"".join(path.read_bytes() for path in inlined_sources())
    return hashlib.sha256(source + str(numba.config.BOUNDSCHECK).encode()).hexdigest()[:16]


class Kernel:
    """A function compiled on first use, and stored on disk. On a CPU it runs without the GIL."""

    def __init__(self, function: Any, label: str = "", jit: Any = None) -> None:
        self.name = f"{function.__name__}_{label}_{_source_digest()}"
        self.function = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        self.function.__qualname__ = self.name
        jit = jit or partial(numba.njit, nogil=True, **OPTIONS)
        try:
            self.run = jit(self.function, cache=True)
        except RuntimeError:  # no folder is writable: compile in each process
            self.run = jit(self.function)
        self.folder = cache_folder(self.run)

    def is_stored(self) -> bool:
        return self.folder is not None and is_cached(self.folder, self.name)


class Body:
    """Decorates ``body(item, *args)``. Items may run in any order, or all at once."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = body = inline(function)

        def run_range(first: int, last: int, args: tuple[Any, ...]) -> None:
            for item in range(first, last):
                body(item, *args)

        self.on_cpu = Kernel(run_range, function.__name__)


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
    return np.int64(bits & ((1 << 52) - 1) | (1022 << 52)).view(np.float64), float((bits >> 52) - 1022)


scalar_form(elementwise.where, lambda condition, chosen, other: chosen if condition else other)
scalar_form(elementwise.times, lambda left, right: left * right, target="cpu")
scalar_form(elementwise.to_float, lambda value: np.float64(value))
scalar_form(elementwise.to_int, lambda value: np.int64(np.rint(value)))
scalar_form(elementwise.in_units, _in_units)
scalar_form(elementwise.ulp, _ulp)
scalar_form(elementwise.frexp, _frexp)
for _formula in elementwise.FORMULAS:
    inline(_formula)
