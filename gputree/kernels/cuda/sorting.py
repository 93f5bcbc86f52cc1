"""Sorting by a team, in place."""

from gputree.kernels.jit.compile import inline, uint64
from gputree.kernels.jit.team import Team, barrier, share
from gputree.problem import Array


@inline
def sort_cells(team: Team, keys: Array, payloads: Array | None, count: int) -> None:
    """By key, then by payload. A bitonic network, in the form whose comparisons all point one way, so that
    cells beyond ``count`` can be left out."""
    barrier()
    half_of_all = 1
    while 2 * half_of_all < count:
        half_of_all *= 2
    merged = 1
    while merged < count:
        distance = merged
        while distance:
            for number in share(team, 0, half_of_all):
                low = 2 * number - (number & (distance - 1))
                high = low ^ (2 * distance - 1) if distance == merged else low + distance
                if high < count:
                    _order(keys, payloads, low, high)
            barrier()
            distance >>= 1
        merged *= 2


@inline
def _order(keys: Array, payloads: Array | None, low: int, high: int) -> None:
    first, second = keys[uint64(low)], keys[uint64(high)]
    if first >= second:
        keys[uint64(low)], keys[uint64(high)] = second, first
        if payloads is not None:
            one, other = payloads[uint64(low)], payloads[uint64(high)]
            if first > second or one > other:
                payloads[uint64(low)], payloads[uint64(high)] = other, one
