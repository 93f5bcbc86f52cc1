"""Adding at indices, on the CPU.

A CPU that guards against speculative store bypass makes each load wait until every earlier store's address
is known. There, a loop that loads an index and stores through it runs one cell at a time. So these loops,
and others like them, find several addresses first and only then store.
"""

from typing import Any

import numpy as np

from gputree.kernels.jit.numba_internals import section
from gputree.kernels.jit.simd import WIDTH, lane_of, load


@section
def add_to(sums: np.ndarray, indices: Any, count: int, amount: int) -> None:
    """Add the amount at the indices in the first ``count`` lanes, of which there is at least one."""
    for lane in range(WIDTH):
        sums[lane_of(indices, lane)] += amount
        if lane + 1 == count:
            break


@section
def add_at(sums: np.ndarray, indices: np.ndarray, amounts: np.ndarray) -> None:
    """``numpy.add.at`` for unsigned indices."""
    n_full = len(indices) & -WIDTH
    for at in range(0, n_full, WIDTH):
        own = load(indices, at)
        for lane in range(WIDTH):
            sums[lane_of(own, lane)] += amounts[np.uint64(at + lane)]
    for cell in range(np.uint64(n_full), np.uint64(len(indices))):
        sums[indices[cell]] += amounts[cell]
