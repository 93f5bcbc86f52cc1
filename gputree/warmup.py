"""Whether a kernel is worth its start-up time. Imports no Numba, which is part of that time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

LOAD_SECONDS = 0.5


@dataclass
class Warmup:
    """Tracks one kernel in this process.

    Small jobs run without it until the time that they have lost would have paid for it. So one small fit
    starts at once, and a grid search loses at most the start-up time a second time.
    """

    compile_seconds: float
    is_stored: Callable[[], bool]  # whether the disk cache has it; may import Numba
    ready: bool = False  # set once the kernel has run
    lost_seconds: float = 0.0

    def pays(self, saved_seconds: float) -> bool:
        """Whether to use the kernel for a job that it would shorten by ``saved_seconds``."""
        if self.ready:
            return True
        self.lost_seconds += saved_seconds
        if self.lost_seconds < LOAD_SECONDS:
            return False
        return self.lost_seconds >= self.compile_seconds or self.is_stored()
