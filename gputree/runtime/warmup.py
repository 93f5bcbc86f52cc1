"""Whether a kernel is worth its start-up time. Imports no Numba, which is part of that time."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from threading import Event
from typing import Protocol

NUMBA_STARTED = Event()  # set by the import of any kernel
FIRST_LOAD_SECONDS, LATER_LOAD_SECONDS = 0.3, 0.02  # the first includes starting Numba
REUSES = 10  # processes that are expected to share a kernel compiled to disk
LARGE_SECONDS = 0.5  # a job that would save this much does not wait for others to add to it


class Storable(Protocol):
    folder: str | None  # None if the kernel cannot be stored

    def is_stored(self) -> bool: ...


@dataclass
class Warmup:
    """Tracks one kernel in this process.

    Small jobs run without it until the time that they have lost would have paid for it. So one small fit
    starts at once, and a grid search loses at most the start-up time a second time.
    """

    ready: bool = False  # set once the kernel has run
    lost_seconds: float = 0.0

    def pays(self, saved_seconds: float, compile_seconds: float, kernel: Callable[[], Storable]) -> bool:
        """Whether to use the kernel for a job that it would shorten so. ``kernel()`` imports Numba."""
        if self.ready:
            return True
        self.lost_seconds += saved_seconds
        if self.lost_seconds < (LATER_LOAD_SECONDS if NUMBA_STARTED.is_set() else FIRST_LOAD_SECONDS):
            return False
        if kernel().folder is None:
            return self.lost_seconds >= compile_seconds
        worth_storing = saved_seconds >= LARGE_SECONDS or self.lost_seconds * REUSES >= compile_seconds
        return worth_storing or kernel().is_stored()


@cache
def warmup_of(*kernel: Hashable) -> Warmup:
    """The one tracker of the kernel with this description."""
    return Warmup()
