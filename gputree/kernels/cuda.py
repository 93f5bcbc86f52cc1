"""The CUDA launcher: one thread per work item. The only module that imports numba-cuda."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs this name, which NumPy 2.5 dropped

from numba import config, cuda  # noqa: E402

from gputree import elementwise  # noqa: E402
from gputree.kernels.launch import Body  # noqa: E402

BLOCK_THREADS = 4 if config.ENABLE_CUDASIM else 128

if not config.ENABLE_CUDASIM:
    from numba.cuda import libdevice
    from numba.cuda.extending import overload

    overload(elementwise.times, strict=False)(lambda *_: lambda left, right: libdevice.dmul_rn(left, right))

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


def _share(argument: Any) -> Any:
    """Numba's view of the CuPy arrays in an argument, made without waiting for the device."""
    if isinstance(argument, tuple):
        shared = [_share(part) for part in argument]
        return argument._make(shared) if hasattr(argument, "_make") else tuple(shared)
    if hasattr(argument, "__cuda_array_interface__"):
        return cuda.as_cuda_array(argument, sync=False)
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
