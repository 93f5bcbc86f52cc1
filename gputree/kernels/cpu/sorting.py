"""A stable sort of float keys with their places, for kernels, which cannot call NumPy's."""

import numpy as np

from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, load, lowest_bit, pick, splat, store

PIECE = 32  # keys that are sorted by counting
PER_PILE = 8


@large_section
def sort_cells(
    keys: np.ndarray, places: np.ndarray, other_keys: np.ndarray, other_places: np.ndarray, tally: np.ndarray,
    count: int,
) -> None:  # fmt: skip
    """Sort the first ``count`` cells. No key is NaN, and the arrays of keys have a lane to spare.

    Cells are dealt into piles of equal range, which leaves little to do if they are spread evenly.
    """
    low, high, disorder = np.inf, -np.inf, False
    for cell in range(count):
        key = keys[cell]
        disorder |= key < high
        low, high = key if key < low else low, key if key > high else high
    if not disorder:
        return
    n_piles = 1
    if count > PIECE:
        if high == np.inf:
            high = low
            for cell in range(count):
                high = keys[cell] if high < keys[cell] < np.inf else high
        n_piles = min(count // PER_PILE, len(tally) - PIECE - 1)
    ends, scale, last = tally[PIECE:], (n_piles - 1.5) / (high - low), n_piles - 1.0
    if n_piles == 1:
        ends[0] = count
        for cell in range(count):
            other_keys[cell], other_places[cell] = keys[cell], places[cell]
    else:
        ends[: n_piles + 1] = 0
        for cell in range(count):
            ends[_pile(keys[cell], low, scale, last) + np.uint64(1)] += 1
        for pile in range(n_piles):
            ends[pile + 1] += ends[pile]
        for cell in range(count):
            own = _pile(keys[cell], low, scale, last)
            to = np.uint64(ends[own])
            other_keys[to], other_places[to], ends[own] = keys[cell], places[cell], to + np.uint64(1)
    start = 0
    for pile in range(n_piles):
        stop = ends[pile]
        for piece in range(start, stop, PIECE):
            _sort_by_counting(other_keys, other_places, keys, places, tally, piece, min(piece + PIECE, stop))
        if stop - start > PIECE:
            _merge_pieces(keys, places, other_keys, other_places, start, stop)
        start = stop


@section
def _pile(key: float, low: float, scale: float, last: float) -> np.uint64:
    position = (key - low) * scale if key > low else 0.0  # infinite or NaN only above all the rest
    return np.uint64(np.int64(position if position < last else last))


@section
def _sort_by_counting(
    keys: np.ndarray, places: np.ndarray, to_keys: np.ndarray, to_places: np.ndarray, ranks: np.ndarray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Each key goes after those that are smaller, and after the equal ones before it."""
    for at in range(start, stop, WIDTH):
        own, smaller = load(keys, at), splat(start)
        for other in range(np.uint64(start), np.uint64(stop)):
            smaller += pick(own > keys[other], splat(1), 0)
        store(ranks, at - start, smaller)
    taken = 0
    for at in range(np.uint64(start), np.uint64(stop)):
        rank = ranks[at - np.uint64(start)]
        rank += lowest_bit(~(taken >> (rank - start)))
        taken |= 1 << (rank - start)
        to_keys[np.uint64(rank)], to_places[np.uint64(rank)] = keys[at], places[at]


@section
def _merge_pieces(
    keys: np.ndarray, places: np.ndarray, other_keys: np.ndarray, other_places: np.ndarray, start: int,
    stop: int,
) -> None:  # fmt: skip
    disorder = False
    for piece in range(start + PIECE, stop, PIECE):
        disorder |= keys[piece] < keys[piece - 1]
    width, in_other = PIECE, False
    while disorder and (width < stop - start or in_other):  # a last round may only copy the cells back
        for first in range(start, stop, 2 * width):
            middle, last = min(first + width, stop), min(first + 2 * width, stop)
            _merge(keys, places, other_keys, other_places, first, middle, last)
        keys, places, other_keys, other_places = other_keys, other_places, keys, places
        width, in_other = 2 * width, not in_other


@section
def _merge(
    keys: np.ndarray, places: np.ndarray, to_keys: np.ndarray, to_places: np.ndarray, first: int, middle: int,
    last: int,
) -> None:  # fmt: skip
    left, right, to = np.uint64(first), np.uint64(middle), np.uint64(first)
    one = np.uint64(1)
    while left < np.uint64(middle) and right < np.uint64(last):
        from_right = np.uint64(keys[right] < keys[left])
        source = left + (right - left) * from_right
        to_keys[to], to_places[to] = keys[source], places[source]
        left, right, to = left + one - from_right, right + from_right, to + one
    source = left if left < np.uint64(middle) else right
    while to < np.uint64(last):
        to_keys[to], to_places[to] = keys[source], places[source]
        source, to = source + one, to + one
