"""What a call does about a kernel that this process lacks: load it, wait for the compiler, or give up."""

import atexit
import logging
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from threading import Event, Lock, Thread, local
from typing import Any

from gputree.runtime import kernel_cache
from gputree.runtime.threads import check_halt

NOTICE = (
    "gputree is compiling kernels, which can take half a minute. "
    'Later runs load them from disk, and engine="auto" does not wait for them.'
)
COMPILING = Event()  # while it is set, Numba would keep even a load waiting


@dataclass
class Call:
    """One fit or prediction, on all its threads."""

    may_wait: bool
    has_said_so: bool = False


CALL = ContextVar("call", default=Call(may_wait=True))  # noqa: B039
n_waits = 0  # for a load or a compilation, so far


class NotStored(Exception):
    """A call that may not wait lacks the kernel in ``file``. ``build`` makes it, in any process."""

    def __init__(self, file: str, build: Callable[[], object]) -> None:
        self.file, self.build = file, build


def fork_lock() -> Lock:
    """A lock for work that a fork must wait out, since the child would inherit it half done."""
    lock = Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


_shelter, _one_at_a_time = local(), fork_lock()


def sheltered(work: Callable[..., Any]) -> Callable[..., Any]:
    """Run on a thread of its own. Ctrl-C could leave Numba half imported, and cannot interrupt LLVM."""

    @wraps(work)
    def wait_for(*args: Any) -> Any:
        global n_waits
        if hasattr(_shelter, "abandoned"):  # one kernel calls another
            return work(*args)
        outcome, abandoned = Future[Any](), Event()

        def run() -> None:
            _shelter.abandoned = abandoned
            try:
                with _one_at_a_time:
                    outcome.set_result(work(*args))
            except BaseException as error:
                outcome.set_exception(error)

        try:
            Thread(target=run, name="gputree-compiler", daemon=True).start()
            while not wait([outcome], timeout=0.05).done:
                check_halt()
        finally:
            abandoned.set()
            n_waits += 1
        return outcome.result()

    return wait_for


def stop_if_abandoned() -> None:
    """Ends sheltered work that nobody waits for. Numba would take an ordinary error for a fault of types."""
    if hasattr(_shelter, "abandoned") and _shelter.abandoned.is_set():
        raise KeyboardInterrupt


@atexit.register
def _let_the_compiler_stop() -> None:
    """An exit destroys LLVM's globals, which crashes a thread that is in LLVM. Dying of Ctrl-C does not."""
    is_interactive = hasattr(sys, "ps1")
    if is_interactive or not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        with _one_at_a_time:
            pass


def obtain(file: str, build: Callable[[], Any], build_elsewhere: Callable[[], object]) -> Any:
    """Return ``build()``, which loads a kernel from ``file`` or else compiles it."""
    call, is_stored = CALL.get(), kernel_cache.read(file) is not None
    if not call.may_wait and (not is_stored or COMPILING.is_set()):
        raise NotStored(file, build_elsewhere)
    if is_stored or hasattr(_shelter, "abandoned"):
        return sheltered(build)()
    if not call.has_said_so:
        call.has_said_so = True
        logging.getLogger("gputree").warning(NOTICE)
    return _compile(build)


@sheltered
def _compile(build: Callable[[], Any]) -> Any:
    try:
        COMPILING.set()
        return build()
    finally:
        COMPILING.clear()
