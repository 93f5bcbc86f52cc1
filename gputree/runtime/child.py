"""The child process that compiles kernels, so that no call has to.

Any process may leave an *order* in the cache folder: a pickled list of functions, which hold types and
options but no data. One child at a time holds the folder's lock, runs the orders, and ends. The operating
system frees the lock of a child that is killed.
"""

import os
import pickle
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread, ThreadError
from typing import Any

import numpy as np
from fasteners import InterProcessLock

from gputree.runtime import kernel_cache

SWITCH = "GPUTREE_BACKGROUND_COMPILE"
PAUSE_SECONDS = 1  # before a child starts work, which even at a low priority slows the predict after a fit
START_SECONDS = 10  # that a new child has to take the lock, before another may be started
REST_SECONDS = 3600  # before a failed order is taken again
LIFE_SECONDS = 3600  # in case the compiler hangs
NICENESS = 10  # any lower priority would starve beside a grid search on every core

# Imports this copy of gputree without putting its neighbours on the path, or running its __init__.
_MAIN = (
    f"import sys, time; time.sleep({PAUSE_SECONDS}); from importlib import machinery, util; "
    "spec = machinery.PathFinder.find_spec('gputree', sys.argv[1:2]); "
    "sys.modules['gputree'] = util.module_from_spec(spec); "
    "from gputree.runtime.child import serve; serve(sys.argv[2])"
)


def is_allowed() -> bool:
    """Where Python is frozen or embedded, ``sys.executable`` would start the application again."""
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return is_python and not getattr(sys, "frozen", False) and os.environ.get(SWITCH) != "0"


def order(name: str, steps: Sequence[Callable[[], object]]) -> None:
    """Have a child run ``steps``, and then leave the file ``name`` in the cache."""
    if any(_is_newer(folder / f"{name}.failed", REST_SECONDS) for folder in kernel_cache.folders()):
        return
    if folder := kernel_cache.write(f"{name}.order", pickle.dumps(steps)):
        with suppress(OSError, ThreadError):  # where processes or locks are forbidden, calls go without
            _start_unless_running(folder)


def _start_unless_running(folder: Path) -> None:
    """If the lock is taken, its holder will find the order, or start the child that will."""
    lock = InterProcessLock(folder / "lock")
    try:
        if lock.acquire(blocking=False) and not _is_newer(folder / "starting", START_SECONDS):
            (folder / "starting").touch()
            _start(folder)
    finally:
        if lock.lockfile:  # frees the lock. A failed attempt leaves the file open too
            lock.lockfile.close()


def _is_newer(file: Path, seconds: float) -> bool:
    with suppress(OSError):
        return abs(time.time() - file.stat().st_mtime) < seconds
    return False


def _start(folder: Path) -> None:
    # A group of its own keeps the terminal's Ctrl-C away. A session of its own would undo the niceness.
    apart: dict[str, Any] = {"process_group": 0}
    if sys.platform == "win32":
        unseen = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        apart = {"creationflags": unseen | subprocess.BELOW_NORMAL_PRIORITY_CLASS}
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _MAIN, str(kernel_cache.PACKAGE.parent), str(folder)],
        stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        cwd=os.path.abspath(os.sep), env=_environment(), **apart,
    )  # fmt: skip
    Thread(target=process.wait, name="gputree-reaper", daemon=True).start()
    if sys.platform != "win32":
        os.setpriority(os.PRIO_PROCESS, process.pid, max(NICENESS, os.nice(0)))


def _environment() -> dict[str, str]:
    """This process's libraries and cache, without the user's own modules, which could shadow a library."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "."
    own = {os.getcwd(), os.path.dirname(os.path.realpath(script))}
    own.discard(os.path.realpath(Path(np.__file__).parents[1]))  # as after pip install --target
    libraries = [path for path in map(os.path.realpath, sys.path) if path not in own]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(libraries), "OPENBLAS_NUM_THREADS": "1"}
    if len(kernel_cache.roots()) == 1:  # the variable may be relative, or have changed since it was read
        environment["NUMBA_CACHE_DIR"] = str(kernel_cache.roots()[0])
    return environment


def serve(where: str) -> None:
    """The child's life."""
    folder = Path(where)
    Thread(target=_end_when_unwanted, args=[folder], daemon=True).start()
    while True:
        with InterProcessLock(folder / "lock"):
            (folder / "starting").unlink(missing_ok=True)
            while orders := sorted(folder.glob("*.order"), key=os.path.getmtime):
                _carry_out(orders[0])
        if not any(folder.glob("*.order")):  # one may have come just before the lock was freed
            return


def _carry_out(file: Path) -> None:
    content = kernel_cache.read_file(file)
    file.unlink()  # first, so that an order that crashes the child does not block the others for ever
    if content is None:
        return
    try:
        for step in pickle.loads(content):
            step()
        if kernel_cache.WRITE_FAILED.is_set():
            raise OSError("The kernels could not be stored.")
        kernel_cache.write(file.stem, b"")
    except Exception:
        file.with_suffix(".failed").write_text(traceback.format_exc(), encoding="utf-8")


def _end_when_unwanted(folder: Path) -> None:
    deadline = time.monotonic() + LIFE_SECONDS
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    os._exit(1)
