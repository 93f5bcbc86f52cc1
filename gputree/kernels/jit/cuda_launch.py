"""The CUDA launcher: one thread per work item. The only module that imports numba-cuda."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import numba
import numpy as np

from gputree.formulas import elementwise
from gputree.kernels.jit.compile import Body, address_of, no_inline, renamed
from gputree.kernels.jit.numba_internals import specialise_on_cuda, tuple_type

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs this name, which NumPy 2.5 dropped
cuda: Any = import_module("numba.cuda")  # which is numba-cuda's
cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # the last levels of a tree are rightly small
BLOCK_THREADS = 128

libdevice, overload = import_module("numba.cuda.libdevice"), import_module("numba.cuda.extending").overload
overload(elementwise.times, strict=False)(lambda *_: lambda left, right: libdevice.dmul_rn(left, right))
overload(no_inline, inline="always")(lambda: lambda: None)  # a real call passes arrays through local memory


def _entry_point(function: Callable[..., None]) -> Callable[..., None]:
    def run_item(n_items: int, args: tuple[Any, ...]) -> None:
        item = cuda.grid(1)
        if item < n_items:
            function(item, *args)

    return run_item


def dispatcher_of(body: Body) -> Any:
    return cuda.jit(renamed(_entry_point(body.function), body.function.__name__))


def kind_of(argument: Any) -> Any:
    """All that decides an argument's type. Numba would take a millisecond to find that of nested tuples."""
    if isinstance(argument, tuple):
        return type(argument), *map(kind_of, argument)
    if getattr(argument, "ndim", 0):
        return np.ndarray, argument.dtype, argument.ndim, argument.flags.c_contiguous
    return (type(argument),)


def type_of(kind: Any) -> Any:
    outer, *inner = kind
    if outer is np.ndarray:
        return numba.types.Array(numba.from_dtype(inner[0]), inner[1], "C" if inner[2] else "A")
    return tuple_type([*map(type_of, inner)], outer) if inner else numba.typeof(outer())


@cache
def _specialised(body: Body, kind: Any, device: int) -> Any:
    dispatcher = dispatcher_of(body)
    elsewhere = partial(_specialise_at, address_of(body.function), kind, device)
    specialise_on_cuda(dispatcher, (numba.int64, type_of(kind)), cuda.gpus[device], elsewhere)
    return dispatcher


def _specialise_at(address: str, kind: Any, device: int) -> None:
    _specialised(resolve_name(address), kind, device)


def launch(body: Body, n_items: int, *args: Any) -> None:
    """Queue the items on CuPy's current device and stream, and return without waiting."""
    import cupy

    device, stream = cupy.cuda.Device().id, cupy.cuda.get_current_stream().ptr
    if n_items:
        with cuda.gpus[device]:
            grid = -(-n_items // BLOCK_THREADS), BLOCK_THREADS, cuda.external_stream(stream) if stream else 0
            _specialised(body, kind_of(args), device)[grid](n_items, args)
