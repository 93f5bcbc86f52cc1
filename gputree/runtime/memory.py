"""How much room a device has, so that a fit that cannot fit is refused at once."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from gputree.runtime.devices import using

UNCHECKED_BYTES = 1 << 25  # asking the system takes as long as a small fit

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


def require_memory(n_bytes: int, device: str) -> None:
    if n_bytes > UNCHECKED_BYTES and n_bytes > (free := free_memory(device)):
        where = "host memory" if device == "cpu" else f"memory on {device}"
        raise MemoryError(
            f"This fit needs about {n_bytes / 2**20:,.0f} MiB of {where}, "
            f"but only {free / 2**20:,.0f} MiB is free. "
            "Use fewer rows or features, or a device with more memory."
        )


def releasing_memory[Result](work: Callable[[], Result], device: str) -> Result:
    """If a GPU runs out of memory all the same, give back all that the work took, and say so."""
    if device == "cpu":
        return work()
    import cupy

    try:
        return work()
    except MemoryError as error:
        cause = str(error)  # the error itself holds the work's arrays, through its traceback
    gc.collect()
    with using(device):
        cupy.get_default_memory_pool().free_all_blocks()
    raise MemoryError(
        f"This fit ran out of memory on {device}. Its trees need room too, so limit their size, use fewer "
        f"rows or features, or use a device with more memory. ({cause})"
    )


def free_memory(device: str) -> int:
    """The bytes that this process can still allocate on ``device``."""
    if device == "cpu":
        return max(0, min(_host_headroom()))
    import cupy

    with using(device):
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()  # CuPy keeps freed blocks for reuse
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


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
