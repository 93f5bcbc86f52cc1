"""A stable sort of float keys with their places, with no branch that depends on the data."""

from __future__ import annotations

import numpy as np

from gputree.kernels.launch import helper, inline, keep_apart

CHUNK = 32


@helper
def sort_cells(
    keys: np.ndarray,
    places: np.ndarray,
    other_keys: np.ndarray,
    other_places: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Sort ``start .. stop``, using the same range of the other two arrays. No key is NaN."""
    keep_apart()
    disorder = False
    for at in range(np.uint64(start + 1), np.uint64(stop)):
        disorder |= keys[at] < keys[at - np.uint64(1)]
    if not disorder:
        return
    for chunk in range(start, stop, CHUNK):
        _sort_by_counting(keys, places, other_keys, other_places, chunk, min(chunk + CHUNK, stop))
    from_keys, from_places, to_keys, to_places = other_keys, other_places, keys, places
    width, in_other = CHUNK, True
    while width < stop - start:
        for first in range(start, stop, 2 * width):
            middle, last = min(first + width, stop), min(first + 2 * width, stop)
            _merge(from_keys, from_places, to_keys, to_places, first, middle, last)
        from_keys, from_places, to_keys, to_places = to_keys, to_places, from_keys, from_places
        width, in_other = 2 * width, not in_other
    if in_other:
        for at in range(np.uint64(start), np.uint64(stop)):
            keys[at], places[at] = other_keys[at], other_places[at]


@inline
def _sort_by_counting(
    keys: np.ndarray, places: np.ndarray, to_keys: np.ndarray, to_places: np.ndarray, start: int, stop: int
) -> None:
    """Each key goes after those that are smaller. Quadratic, but the comparisons run in vectors."""
    for at in range(np.uint64(start), np.uint64(stop)):
        key, position = keys[at], start
        for other in range(np.uint64(start), at):
            position += keys[other] <= key
        for other in range(at, np.uint64(stop)):
            position += keys[other] < key
        to_keys[np.uint64(position)], to_places[np.uint64(position)] = key, places[at]


@inline
def _merge(
    keys: np.ndarray,
    places: np.ndarray,
    to_keys: np.ndarray,
    to_places: np.ndarray,
    first: int,
    middle: int,
    last: int,
) -> None:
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
