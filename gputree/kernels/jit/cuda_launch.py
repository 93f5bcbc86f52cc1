"""The CUDA launcher: one thread per work item. The only module that imports numba-cuda."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np
from numba import config

from gputree.formulas import elementwise
from gputree.kernels.jit.compile import Body, no_inline

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs this name, which NumPy 2.5 dropped
cuda: Any = import_module("numba.cuda")  # which is numba-cuda's, or the simulator
SIMULATED = bool(vars(config)["ENABLE_CUDASIM"])
BLOCK_THREADS = 4 if SIMULATED else 128

if not SIMULATED:
    libdevice = import_module("numba.cuda.libdevice")
    overload = import_module("numba.cuda.extending").overload
    overload(elementwise.times, strict=False)(lambda *_: lambda left, right: libdevice.dmul_rn(left, right))
    # On a GPU a real call passes its arrays through local memory.
    overload(no_inline, inline="always")(lambda: lambda: None)

# The last levels of a tree are rightly small.
warnings.filterwarnings("ignore", message=r".*Grid size \d+ will likely result in GPU under-utilization")


def entry_point(body: Body) -> Callable[..., None]:
    function = body.function

    def run_item(n_items: int, args: tuple[Any, ...]) -> None:
        item = cuda.grid(1)
        if item < n_items:
            function(item, *args)

    return run_item


@cache
def _kernel(body: Body) -> Any:
    return cuda.jit(entry_point(body))


@lru_cache(maxsize=1024)
def _view(address: int, shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: str) -> Any:
    """A view is slow to make, and most recur from launch to launch. It does not keep its memory alive."""
    interface = {"data": (address, False), "shape": shape, "strides": strides, "typestr": dtype, "version": 3}
    return cuda.from_cuda_array_interface(interface, sync=False)


def _share(argument: Any) -> Any:
    """Numba's view of the CuPy arrays in an argument, made without waiting for the device."""
    if isinstance(argument, tuple):
        shared = [_share(part) for part in argument]
        return argument._make(shared) if hasattr(argument, "_make") else tuple(shared)
    if interface := getattr(argument, "__cuda_array_interface__", None):
        return _view(interface["data"][0], interface["shape"], interface.get("strides"), interface["typestr"])
    return argument


def launch(body: Body, n_items: int, *args: Any) -> None:
    """Queue the items on CuPy's current device and stream, and return without waiting."""
    import cupy

    launch_on(cupy.cuda.Device().id, cupy.cuda.get_current_stream().ptr, body, n_items, *args)


def launch_on(device: int, stream_pointer: int, body: Body, n_items: int, *args: Any) -> None:
    if n_items:
        with cuda.gpus[device]:
            stream = cuda.external_stream(stream_pointer) if stream_pointer else 0
            _kernel(body)[-(-n_items // BLOCK_THREADS), BLOCK_THREADS, stream](n_items, _share(args))
