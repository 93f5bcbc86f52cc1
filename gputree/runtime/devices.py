"""Devices by name, "cpu" or "cuda:N": which ones work, and what they hold."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib.util import find_spec

import numpy as np

from gputree.problem import Array
from gputree.runtime.backend import to_host

INSTALL = 'pip install ".[cuda13]" in a checkout of gputree, or ".[cuda12]" if nvidia-smi shows CUDA 12'
STAGED_BYTES = 1 << 22  # a larger array crosses the bus in chunks. CuPy would pin host memory for all of it


def location(array: Array) -> str:
    """The device that holds ``array``."""
    cupy = sys.modules.get("cupy")  # nobody can have a CuPy array before CuPy is imported
    on_gpu = isinstance(array, getattr(cupy, "ndarray", ()))
    return f"cuda:{array.device.id}" if on_gpu else "cpu"


def is_name(device: object) -> bool:
    return isinstance(device, str) and bool(re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device))


def resolve(device: str, values: Array) -> str:
    """Turn a ``device`` parameter into "cpu" or "cuda:N". "auto" is where ``values`` lives.

    Raises ValueError for a name that is no device's, and RuntimeError for one that this machine lacks.
    """
    if device == "auto":
        return location(values)
    if device == "cpu":
        return device
    if not is_name(device):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
    if problem := cuda_problem():
        raise RuntimeError(f'device="{device}" cannot be used: {problem} Or pass device="cpu".')
    if device == "cuda":
        import cupy

        home = location(values)
        return home if home != "cpu" else f"cuda:{cupy.cuda.Device().id}"
    device = f"cuda:{_number(device)}"
    if device not in usable_devices():
        raise RuntimeError(f'device="{device}" does not exist. Choose from {", ".join(usable_devices())}.')
    return device


@cache
def cuda_problem() -> str | None:
    """Why CUDA is unusable and what to do about it, or None if it works."""
    if find_spec("cupy") is None:
        return f"CuPy is not installed. Run {INSTALL}."
    # Each step fails in many ways, from missing libraries to a driver that is too old.
    advice = f"CuPy cannot be imported. Run {INSTALL}."
    try:
        import cupy

        advice = "CUDA finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or install NVIDIA's driver."
        cupy.cuda.runtime.getDeviceCount()  # raises rather than return zero
        advice = f"CuPy cannot run a kernel. If libraries are missing, run {INSTALL}."
        int(cupy.arange(2).sum())
    except Exception as error:
        return f"{advice} ({type(error).__name__}: {' '.join(str(error).split())})"
    return None


def has_tried_cuda() -> bool:
    """Whether this process has spent the time that CUDA takes to start."""
    return cuda_problem.cache_info().currsize > 0


if hasattr(os, "register_at_fork"):  # CUDA stops working in the child of a process that has used it
    os.register_at_fork(after_in_child=cuda_problem.cache_clear)


@cache
def cuda_compiler_problem() -> str | None:
    """Why the fused engine cannot run on a GPU that the array engine can use, or None if it can."""
    return None if find_spec("numba_cuda") else f"numba-cuda is not installed. Run {INSTALL}."


def usable_devices() -> list[str]:
    if cuda_problem():
        return ["cpu"]
    import cupy

    return ["cpu", *(f"cuda:{number}" for number in range(cupy.cuda.runtime.getDeviceCount()))]


def using(device: str) -> AbstractContextManager[object]:
    """Make ``device`` the one on which this thread allocates arrays and launches kernels."""
    if device == "cpu":
        return nullcontext()
    import cupy

    return cupy.cuda.Device(_number(device))


def using_device_of(array: Array) -> AbstractContextManager[object]:
    return using(location(array))


def move(array: Array, device: str) -> Array:
    """``array`` itself if it is on ``device`` already, as is anything but a CuPy array on "cpu"."""
    if array is None or location(array) == device:
        return array
    import cupy

    with using_device_of(array):
        if device == "cpu":
            return _staged(array, np.empty) if array.nbytes > STAGED_BYTES else to_host(array)
        if location(array) != "cpu" and not array.flags.forc:  # or CuPy could not copy it between cards
            array = array.copy()
    with using(device):
        is_staged = location(array) == "cpu" and array.nbytes > STAGED_BYTES
        return _staged(array, cupy.empty) if is_staged else cupy.asarray(array)


def _staged(array: Array, empty: Callable[..., Array]) -> Array:
    """A copy to or from a GPU, in chunks through pinned memory. Several threads' copies then overlap."""
    from cupyx import empty_pinned

    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return _staged(array.T, empty).T
    moved, step = empty(array.shape, array.dtype), max(1, STAGED_BYTES * len(array) // array.nbytes)
    stage = empty_pinned((step, *array.shape[1:]), array.dtype)
    for start in range(0, len(array), step):
        source, target, chunk = (
            array[start : start + step],
            moved[start : start + step],
            stage[: len(array) - start],
        )
        if isinstance(source, np.ndarray):
            chunk[...] = source
            target.set(chunk)
            finish(location(moved))
        else:
            target[...] = source.get(out=chunk)
    return moved


def finish(device: str) -> None:
    """Wait for this thread's work, so that other streams may read its results."""
    import cupy

    with using(device):
        cupy.cuda.get_current_stream().synchronize()


def _number(device: str) -> int:
    return int(device.removeprefix("cuda:"))
