"""When engine="auto" starts to use kernels. Imports no Numba, which is part of their start-up time."""

import gc
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from threading import Event, Thread
from time import monotonic

from gputree.runtime import child, kernel_cache
from gputree.runtime.compiling import CALL, COMPILING, Call, NotStored, fork_lock

NUMBA_STARTED = Event()  # set by the import of any kernel
FIRST_LOAD_SECONDS, LATER_LOAD_SECONDS = 0.6, 0.03  # the first includes starting Numba
ORDER_SECONDS = 0.3  # a process that has lost this much, in all, has its kernels compiled
ORDER_WAIT_SECONDS = 0.02  # since a pool may kill this process as soon as the call returns
LOOK_SECONDS = 0.5  # between looks at the cache
ORDER_GAPS = 30.0, 300.0, float("inf")  # after each order, in case the child is killed

_lost_in_all = 0.0
_one_errand_at_a_time = fork_lock()


def load_seconds() -> float:
    return LATER_LOAD_SECONDS if NUMBA_STARTED.is_set() else FIRST_LOAD_SECONDS


class Warmup:
    """Tracks the kernels of one kind of job, which are those that ``rehearse(*args)`` runs on made-up rows.

    The file ``name`` in the cache says that they are stored. It is only a hint, which spares the import of
    Numba: a call that then lacks a kernel raises ``NotStored``, and that very kernel is ordered too.
    """

    def __init__(self, rehearse: Callable[..., object], *args: Hashable) -> None:
        self.rehearse: Callable[[], object] = partial(rehearse, *args)
        self.name = f"{rehearse.__name__}-{kernel_cache.digest(*args)}"
        self.ready = False  # whether they have run in this process
        self.lost_seconds = 0.0
        self._stored = False
        self._next_look = self._next_load = self._next_order = 0.0  # moments before which none is made
        self._gaps = iter(ORDER_GAPS)
        self._lacking: dict[str, Callable[[], object]] = {}  # how to build each file that a call has missed

    def is_stored(self) -> bool:
        if not self._stored and monotonic() >= self._next_look:
            self._stored = kernel_cache.read(self.name) is not None
            self._next_look = monotonic() + LOOK_SECONDS
        return self._stored

    def pays(self, saved_seconds: float) -> bool:
        """Whether the kernels can be had in less time than that."""
        return self.ready or (saved_seconds >= load_seconds() and self.is_stored() and not COMPILING.is_set())

    def run[Result](self, work: Callable[[], Result], may_wait: bool) -> Result:
        """Do work that uses the kernels. Unless it ``may_wait``, a lack raises ``NotStored``."""
        outer = CALL.set(Call(may_wait))
        try:
            result = work()
        except NotStored as lack:
            self._note(lack)
            raise
        finally:
            CALL.reset(outer)
        if not self.ready and not kernel_cache.WRITE_FAILED.is_set() and kernel_cache.read(self.name) is None:
            kernel_cache.write(self.name, b"")
        self.ready = True
        return result

    def _note(self, lack: NotStored) -> None:
        self.ready = self._stored = False
        self._next_look = monotonic() + LOOK_SECONDS
        kernel_cache.remove(self.name)
        if lack.file not in self._lacking:
            self._lacking[lack.file], self._gaps, self._next_order = lack.build, iter(ORDER_GAPS), 0.0
        self.order()

    def lose(self, seconds: float) -> None:
        """Count a finished call that went without the kernels. A child that started sooner would slow it."""
        global _lost_in_all
        self.lost_seconds += seconds
        _lost_in_all += seconds
        is_due = _lost_in_all >= ORDER_SECONDS or self.lost_seconds >= load_seconds()
        if is_due and not self.ready and not self.is_stored():
            self.order()

    def order(self) -> None:
        """Have the child compile the kernels."""
        if monotonic() >= self._next_order:
            self._next_order = monotonic() + next(self._gaps, ORDER_GAPS[-1])
            if child.is_allowed():
                steps = [self.rehearse, *self._lacking.values()]
                _errand(partial(child.order, self.name, steps), ORDER_WAIT_SECONDS)

    def load_aside(self, make_work: Callable[[], Callable[[], object]]) -> None:
        """Do work that uses the kernels on another thread, for calls that are too short to do it."""
        if monotonic() >= self._next_load and not _one_errand_at_a_time.locked():
            self._next_load, work = monotonic() + LOOK_SECONDS, make_work()

            def load() -> None:
                # A fault is left for a call to meet, which can report it.
                with nullcontext() if self.ready else _sharing_the_gil(), suppress(Exception):
                    self.run(work, may_wait=False)

            _errand(load)


@cache
def warmup_of(rehearse: Callable[..., object], *args: Hashable) -> Warmup:
    """The one tracker of this kind of job."""
    return Warmup(rehearse, *args)


def _errand(work: Callable[[], None], wait_seconds: float = 0.0) -> None:
    """Do a moment's work on another thread, which an exit or a fork waits for."""

    def run() -> None:
        with _one_errand_at_a_time:
            work()

    with suppress(RuntimeError):  # no thread can start while Python shuts down
        (thread := Thread(target=run, name="gputree-warmup", daemon=False)).start()
        thread.join(wait_seconds)


@contextmanager
def _sharing_the_gil() -> Iterator[None]:
    """Importing Numba sets off full garbage collections, each of which stops every thread for 60 ms or more.

    A request would also wait a whole switch interval each time that NumPy lets go of the GIL.
    """
    collects, interval = gc.isenabled(), sys.getswitchinterval()
    gc.disable()
    sys.setswitchinterval(min(interval, 2e-4))
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        if gc.get_freeze_count() < 1000:  # or the application has frozen objects, and they must stay so
            gc.freeze()  # this pair ages the new objects without a collection
            gc.unfreeze()
        if collects:
            gc.enable()
