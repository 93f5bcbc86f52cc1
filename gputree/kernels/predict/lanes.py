"""A booster's scores on a CPU, for trees so small that trying every split in lanes beats following a path.

``lane_packing.py`` explains the tests.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as index  # Numba would test a signed index for being negative

from gputree.formulas.elementwise import where
from gputree.kernels.jit.compile import Kernel, inline
from gputree.kernels.jit.simd import WIDTH, load, pick, splat, store, with_lane
from gputree.kernels.predict.lane_packing import TILE_ROWS, Columns, Lanes, Steps, Tests
from gputree.kernels.predict.packing import aligned_zeros
from gputree.kernels.predict.walk import FlatRows, flat_rows, has_infinity
from gputree.problem import Array, FoundInfinity

TILE, EIGHT = index(TILE_ROWS), index(WIDTH)


class Tile(NamedTuple):
    """Scratch. In the last tile, the lanes past the last row hold garbage."""

    keys: Array  # (columns * TILE,)
    numbers: Array  # what the keys are made from, in the rows' type
    bits: Array  # the same memory, in the keys' type
    nodes: Array  # (TILE,) int32: where each row is in the present tree
    scores: Array  # (scores * TILE,) float64
    highest_key: Any


@inline
def _key(number: float, bits: int, highest: int) -> int:
    """A float's bits, less its sign, rise with its magnitude. So both zeros get one key."""
    magnitude = bits & highest
    return where(number == number, where(bits < 0, -magnitude, magnitude), -highest)


@inline
def _read_keys(columns: Columns, rows: FlatRows, start: index, count: index, tile: Tile) -> None:
    n_signed, n_bits = index(len(columns.sign)), 8 * tile.keys.itemsize - 1
    for column in range(n_signed):
        first = start * rows.row_stride + columns.feature[column] * rows.feature_stride
        sign = columns.sign[column]
        for row in range(count):
            tile.numbers[column * TILE + row] = sign * rows.cells[first + row * rows.row_stride]
    for at in range(n_signed * TILE):
        tile.keys[at] = _key(tile.numbers[at], tile.bits[at], tile.highest_key)
    for column in range(n_signed, index(len(columns.feature))):
        first = start * rows.row_stride + columns.feature[column] * rows.feature_stride
        first_code = columns.first_code[column - n_signed]
        for row in range(count):
            place = rows.cells[first + row * rows.row_stride] - first_code
            bit = int(place if 0 <= place < n_bits else 0.0)
            tile.keys[column * TILE + row] = np.int64(bit == place) << bit


@inline
def _test(tests: Tests, test: int, keys: Array, lane: index, leaves: Any, has_subsets: bool) -> Any:
    """Move the eight rows of a tile that start at ``lane``."""
    key = load(keys, index(tests.start[test]) + lane)
    passes = (key & tests.mask[test] if has_subsets else key) > tests.limit[test]
    # No source is 0, a root. LLVM would narrow two sets of flags to join them, and widen them again.
    return pick(pick(passes, leaves, 0) == tests.source[test], splat(tests.target[test]), leaves)


@inline
def _step(steps: Steps, tile: Tile) -> None:
    for row in range(TILE):
        node = np.uint32(tile.nodes[row])
        tile.nodes[row] = steps.child[node] + (tile.keys[steps.start[node] + row] > steps.limit[node])


@inline
def _add_leaves(value: Array, tile: Tile, at: index) -> None:
    for first in range(index(0), TILE, EIGHT):
        values = splat(0.0)
        for lane in range(EIGHT):
            values = with_lane(values, lane, value[np.uint32(tile.nodes[first + lane])])
        store(tile.scores, at + first, load(tile.scores, at + first) + values)


@inline
def _add_trees(lanes: Lanes, tile: Tile, has_subsets: bool) -> None:
    """The tile's four sets of leaves stay in registers, and share the reading of each test."""
    tests, keys, at = lanes.tests, tile.keys, index(0)
    for tree in range(len(lanes.default_leaf)):
        first = second = third = fourth = splat(lanes.default_leaf[tree])
        for test in range(lanes.offsets[tree], lanes.offsets[tree + 1]):
            first = _test(tests, test, keys, index(0), first, has_subsets)
            second = _test(tests, test, keys, EIGHT, second, has_subsets)
            third = _test(tests, test, keys, index(2) * EIGHT, third, has_subsets)
            fourth = _test(tests, test, keys, index(3) * EIGHT, fourth, has_subsets)
        for part, leaves in enumerate((first, second, third, fourth)):
            store(tile.nodes, part * WIDTH, leaves)
        for _ in range(lanes.n_steps[tree]):
            _step(lanes.steps, tile)
        _add_leaves(lanes.value, tile, at)
        at = at + TILE if at + TILE < index(len(tile.scores)) else index(0)


@Kernel
def _score_tiles(lanes: Lanes, rows: FlatRows, baseline: Array, tile: Tile, totals: Array) -> bool:
    """Fill ``totals`` (rows, scores). Returns whether it stopped at an infinity."""
    n_scores = index(len(baseline))
    for first in range(index(0), rows.n_rows, TILE):
        start = index(first)
        count = min(TILE, rows.n_rows - start)
        if rows.n_scanned and has_infinity(rows, start, start + count):
            return True
        _read_keys(lanes.columns, rows, start, count, tile)
        for score in range(n_scores):
            for row in range(TILE):
                tile.scores[score * TILE + row] = baseline[score]
        if len(lanes.columns.first_code):  # a loop for each, so that thresholds alone need no masks
            _add_trees(lanes, tile, True)
        else:
            _add_trees(lanes, tile, False)
        for score in range(n_scores):
            for row in range(count):
                totals[start + row, score] = tile.scores[score * TILE + row]
    return False


def scores_in_lanes(lanes: Lanes, rows: np.ndarray, baseline: np.ndarray, scan: bool) -> np.ndarray:
    """(rows, scores)."""
    keys = aligned_zeros(len(lanes.columns.feature) * TILE_ROWS, key_type := lanes.tests.limit.dtype)
    highest_key = key_type.type(np.iinfo(key_type).max)
    numbers = np.zeros(len(keys), rows.dtype)
    nodes, scores = np.empty(TILE_ROWS, np.int32), np.empty(len(baseline) * TILE_ROWS)
    tile = Tile(keys, numbers, numbers.view(key_type), nodes, scores, highest_key)
    totals = np.empty((len(rows), len(baseline)))
    if _score_tiles.run(lanes, flat_rows(rows, TILE_ROWS, scan), baseline, tile, totals):
        raise FoundInfinity
    return totals
