"""How plain functions become kernels, and the launcher for CPU threads.

A *body* is a function ``body(item, *args)`` that does one work item. ``Body.on_cpu`` and
``kernels.cuda.launch`` run the same body over all items. Bodies and helpers allocate nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, overload, register_jitable

from gputree.formulas import criteria, elementwise, policy  # noqa: F401
from gputree.formulas.elementwise import Function
from gputree.runtime import warmup
from gputree.runtime.threads import run_items

warmup.NUMBA_STARTED.set()

# Without the runtime, passing an array costs no atomic reference count.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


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


class CpuKernel:
    """A function compiled on first use, cached on disk, and run without the GIL."""

    def __init__(self, function: Any, variant: str = "") -> None:
        self.name = f"{function.__name__}_{variant}_{_source_digest()}"
        named = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        named.__qualname__ = self.name
        self.run = numba.njit(nogil=True, **OPTIONS)(named)
        with suppress(RuntimeError):  # no folder is writable: compile in each process
            self.run.enable_caching()
        self.folder = self.run.stats.cache_path

    def is_stored(self) -> bool:
        return self.folder is not None and any(Path(self.folder).glob(f"*{self.name}*.nbc"))


class Body:
    """Decorates ``body(item, *args)``. Items may run in any order, or all at once."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = body = inline(function)

        def run_range(first: int, last: int, args: tuple[Any, ...]) -> None:
            for item in range(first, last):
                body(item, *args)

        self.kernel = CpuKernel(run_range, function.__name__)

    def on_cpu(self, n_items: int, *args: Any, n_threads: int = 1, batch: int | None = None) -> None:
        """Run the items, ``batch`` to a call. Ctrl-C is heard between calls."""
        step = batch or max(1, -(-n_items // n_threads))
        run_items(
            lambda call, _: self.kernel.run(call * step, min(n_items, (call + 1) * step), args),
            -(-n_items // step),
            n_threads,
        )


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
