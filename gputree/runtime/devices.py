"""Devices by name, "cpu" or "cuda:N": which ones work, what they hold, and how much room they have."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil

from gputree.problem import Array

INSTALL = 'pip install ".[cuda13]" in a checkout of gputree, or ".[cuda12]" if nvidia-smi shows CUDA 12'

# Per cgroup version: the folder under the mount point, then the names of the cap, the usage, and the
# entries of memory.stat for file cache, which counts as usage but is given back on demand.
_CGROUP_MOUNT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def location(array: Array) -> str:
    """The device that holds ``array``."""
    cupy = sys.modules.get("cupy")  # nobody can have a CuPy array before CuPy is imported
    on_gpu = isinstance(array, getattr(cupy, "ndarray", ()))
    return f"cuda:{array.device.id}" if on_gpu else "cpu"


def resolve(device: str, values: Array) -> str:
    """Turn a ``device`` parameter into "cpu" or "cuda:N". "auto" is where ``values`` lives.

    Raises ValueError for a name that is no device's, and RuntimeError for one that this machine lacks.
    """
    if device == "auto":
        return location(values)
    if device == "cpu":
        return device
    if not (isinstance(device, str) and re.fullmatch(r"cuda(:[0-9]+)?", device)):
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


def move(array: Array, device: str) -> Array:
    """``array`` itself if it is on ``device`` already, and otherwise a copy there."""
    home = location(array)
    if home == device:
        return array
    import cupy

    if device == "cpu":
        with using(home):
            return cupy.asnumpy(array, order="A")
    with using(device):
        return cupy.asarray(array)


def free_memory(device: str) -> int:
    """The bytes that this process can still allocate on ``device``."""
    if device == "cpu":
        return max(0, min(_host_headroom()))
    import cupy

    with using(device):
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()  # CuPy keeps freed blocks for reuse
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def _number(device: str) -> int:
    return int(device.removeprefix("cuda:"))


def _host_headroom() -> Iterator[int]:
    """What is left under each cap on host memory."""
    yield psutil.virtual_memory().available
    if sys.platform != "linux":
        return
    process = psutil.Process()
    address_space, _ = process.rlimit(psutil.RLIMIT_AS)
    if address_space != psutil.RLIM_INFINITY:
        yield address_space - process.memory_info().vms
    for folder, (cap, usage, file_cache) in _cgroups():
        with suppress(OSError, ValueError):  # a group without a cap lacks the file, or it says "max"
            left = int((folder / cap).read_text()) - int((folder / usage).read_text())
            statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            yield left + sum(int(statistics.get(name, 0)) for name in file_cache)


def _cgroups() -> Iterator[tuple[Path, tuple[str, str, tuple[str, str]]]]:
    """This process's memory cgroup and its ancestors, any of which may carry a cap."""
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in _CGROUP_FILES:
                group = Path(path.lstrip("/"))
                for folder in (group, *group.parents):
                    yield _CGROUP_MOUNT / controller / folder, _CGROUP_FILES[controller]
