"""Sorting by a team, in place: by key, then by payload.

It is a bitonic network, in the form whose comparisons all point one way, so that cells beyond the count can
be left out.
"""

from gputree.kernels.jit.compile import inline, int32, uint32
from gputree.kernels.jit.team import Team, barrier, share
from gputree.problem import Array

CHUNK = 2048  # cells of a long list that are in shared memory at once
CHUNK_BYTES = 12 * CHUNK


@inline
def sort_cells(team: Team, keys: Array, payloads: Array | None, count: int) -> None:
    barrier()
    merged = 1
    while merged < count:
        _merge(team, keys, payloads, count, merged, merged, 1)
        merged = 2 * merged


@inline
def sort_long_list(team: Team, keys: Array, places: Array, count: int) -> None:
    """Only the comparisons that reach across chunks are made in device memory."""
    own_keys, own_places, merged = team.reals, team.halves[2 * CHUNK :], CHUNK // 2
    while merged == CHUNK // 2 or merged < count:
        _merge(team, keys, places, count, merged, merged, CHUNK)
        for first in range(int32(0), int32(count), int32(CHUNK)):
            size = int32(min(CHUNK, count - first))
            for cell in share(team, 0, size):
                own_keys[cell], own_places[cell] = keys[first + cell], places[first + cell]
            if merged < CHUNK:
                sort_cells(team, own_keys, own_places, size)
            else:
                barrier()
                _merge(team, own_keys, own_places, size, merged, CHUNK // 2, 1)
            for cell in share(team, 0, size):
                keys[first + cell], places[first + cell] = own_keys[cell], own_places[cell]
            barrier()
        merged *= 2


@inline
def _merge(
    team: Team, keys: Array, payloads: Array | None, count: int, merged: int, distance: int, least: int
) -> None:
    """Of merging runs of ``merged`` cells two by two, the steps from ``distance`` down to ``least``."""
    while distance >= least:
        for number in share(team, 0, (count + distance) >> 1):
            low = uint32(2 * number - (number & (distance - 1)))
            high = uint32(low ^ (2 * distance - 1) if distance == merged else low + distance)
            if high < count:
                _order(keys, payloads, low, high)
        barrier()
        distance = int32(distance >> 1)


@inline
def _order(keys: Array, payloads: Array | None, low: int, high: int) -> None:
    first, second = keys[low], keys[high]
    if first >= second:
        keys[low], keys[high] = second, first
        if payloads is not None:
            one, other = payloads[low], payloads[high]
            if first > second or one > other:
                payloads[low], payloads[high] = other, one
