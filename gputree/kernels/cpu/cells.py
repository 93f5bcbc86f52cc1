"""Reading one feature for the rows of one node."""

import numpy as np

from gputree.kernels.cpu.workspace import Data, Node, Rows, Scratch, Stored
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import prefetch
from gputree.kernels.matrix import Matrix

ROWS_PER_SEARCH = 12  # stored entries that can be passed over in the time of one binary search


@section
def read_values(
    data: Data, stored: Stored | None, rows: Rows, scratch: Scratch, node: Node, feature: int
) -> None:
    """Fill ``scratch.keys`` with the node's values, infinity for missing, and ``places`` to match."""
    keys, places, order = scratch.keys, scratch.places, rows.order[node.start : node.start + node.size]
    for cell in range(len(order)):
        places[cell] = node.start + cell
    if stored is not None:
        keys[: len(order)] = 0.0
        for cell in range(
            read_stored(stored, order, node.start, feature, scratch.other_keys, scratch.other_places)
        ):
            keys[scratch.other_places[cell] - node.start] = scratch.other_keys[cell]
    else:
        read_dense(data, order, feature, keys)


@section
def read_dense(data: Data, order: np.ndarray, feature: int, keys: np.ndarray) -> None:
    column, matrix = np.uint64(feature), data.matrix
    if data.buckets.exact[column]:  # the codes are more often in the cache
        for cell in range(len(order)):
            keys[cell] = data.buckets.low[column, data.buckets.codes[order[cell], column]]
    elif len(matrix.doubles):
        _gather(matrix.doubles[column * matrix.column_step :], matrix.row_step, order, keys)
    else:
        _gather(matrix.singles[column * matrix.column_step :], matrix.row_step, order, keys)


@section
def _gather(values: np.ndarray, step: np.uint64, order: np.ndarray, keys: np.ndarray) -> None:
    for cell in range(len(order)):
        keys[cell] = as_key(values[order[cell] * step])


@section
def fetch_value(matrix: Matrix, row: int | np.uint64, feature: int) -> None:
    """Start to bring a value into the cache."""
    at = row * matrix.row_step + np.uint64(feature) * matrix.column_step
    if len(matrix.doubles):
        prefetch(matrix.doubles, at)
    else:
        prefetch(matrix.singles, at)


@section
def as_key(value: float) -> float:
    return value if value < np.inf else np.inf


@large_section
def read_stored(
    stored: Stored, order: np.ndarray, start: int, feature: int, keys: np.ndarray, places: np.ndarray
) -> int:
    """The same for a sparse column's nonzero values in the node's rows ``order``. Returns their number."""
    first, last, count = stored.offsets[feature], stored.offsets[feature + 1], 0
    if last - first <= ROWS_PER_SEARCH * len(order):
        for entry in range(np.uint64(first), np.uint64(last)):
            place = stored.place_of[stored.rows[entry]]
            if np.uint64(place - start) < np.uint64(len(order)) and stored.values[entry] != 0.0:
                keys[count], places[count] = as_key(stored.values[entry]), place
                count += 1
        return count
    for cell in range(len(order)):
        width = last - first
        while width > 1:
            half = width >> 1
            first += half * (stored.rows[np.uint64(first + half)] <= order[cell])
            width -= half
        if stored.rows[first] == order[cell] and stored.values[first] != 0.0:
            keys[count], places[count] = as_key(stored.values[first]), start + cell
            count += 1
    return count
