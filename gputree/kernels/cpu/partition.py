"""Applying a node's best split to its rows, on the CPU."""

import numpy as np

from gputree.formulas import splitting
from gputree.formulas.plan import Plan
from gputree.growth.records import Record
from gputree.kernels.cpu import workspace
from gputree.kernels.cpu.cells import read_values
from gputree.kernels.cpu.random_splits import draw_threshold
from gputree.kernels.cpu.subsets import subset_sides
from gputree.kernels.cpu.workspace import Categories, Data, Medians, Node, Rows, Scratch, Stored
from gputree.kernels.jit import simd
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, bits, highest, lane_of, larger, load, pick, smaller, splat, store
from gputree.kernels.matrix import Matrix, value_at
from gputree.kernels.records import describe_split
from gputree.kernels.ties import CUT, FEATURE, VARIANT

CODED_ROWS = 96  # from here, bucket codes settle most rows sooner than their values can be fetched


@section
def partition(
    plan: Plan, data: Data, rows: Rows, scratch: Scratch, record: Record, node: Node, totals: np.ndarray,
    best: np.ndarray, stored: Stored | None, categories: Categories | None, medians: Medians | None,
    at_random: bool | None,
) -> None:  # fmt: skip
    """Partition the node's rows, keeping their order, and describe the split in ``record``."""
    feature, variant, cut = int(best[FEATURE]), int(best[VARIANT]), best[CUT]
    keys, categorical = scratch.keys, data.n_categories[feature] > 0
    missing_left = variant == splitting.MISSING_LEFT
    order, spare = rows.order[node.start : node.start + node.size], rows.spare[node.start :]
    if node.size >= CODED_ROWS and len(data.buckets.codes) and not categorical:
        n_left, low, high, any_missing = _partition_by_code(
            data.matrix, data.buckets, order, spare, scratch.codes, feature, cut, missing_left
        )
    else:
        read_values(data, stored, rows, scratch, node, feature)
        missing_cell = -1  # a random subset hides its missing values among the other numbers
        if at_random is not None and (categorical or medians is not None):  # their cut is not the threshold
            if categorical:
                for cell in range(len(order)):
                    missing_cell = cell if keys[cell] == np.inf else missing_cell
            _, cut, missing_left = draw_threshold(keys, node.size, node, feature, data.n_categories[feature])
            if missing_cell >= 0:
                missing_left = keys[missing_cell] <= cut
        elif categories is not None and categorical:
            missing_left, cut = subset_sides(plan, categories, rows, scratch, node, totals, variant, cut), 0.0
        n_left, low, high, any_missing = _partition_by_key(order, spare, keys, cut, missing_left)
        any_missing |= missing_cell >= 0
    right = order[n_left:]
    for cell in range(len(right)):
        right[cell] = spare[cell]
    if stored is not None:
        for cell in range(len(order)):
            stored.place_of[order[cell]] = node.start + cell

    describe_split(plan, record, node, best, categorical, n_left, cut, low, high, any_missing, missing_left)


@section
def _send(order: np.ndarray, spare: np.ndarray, first: int, n_left: np.uint64, lefts: int) -> np.uint64:
    """Move WIDTH rows, of which those with a bit in ``lefts`` go left. Returns the new ``n_left``.

    Left rows close up in ``order`` and right rows go to ``spare``. Writing to both needs no branch.
    """
    for lane in range(WIDTH):
        cell = np.uint64(first + lane)
        if cell == np.uint64(len(order)):  # or both would become floats
            break
        order[n_left] = spare[cell - n_left] = order[cell]
        n_left += np.uint64(lefts >> lane & 1)
    return n_left


@section
def _partition_by_key(
    order: np.ndarray, spare: np.ndarray, keys: np.ndarray, cut: float, missing_left: bool
) -> tuple[int, float, float, bool]:
    """Returns the size of the left side, the values on either side of the cut, and whether any is missing."""
    n_left, low, minus_high, any_missing = np.uint64(0), splat(-np.inf), splat(-np.inf), 0
    store(keys, len(order), splat(np.nan))
    for at in range(0, len(order), WIDTH):
        values = load(keys, at)
        low = larger(pick(values <= cut, values, -np.inf), low)
        minus_high = larger(pick(values > cut, 0.0 - values, -np.inf), minus_high)
        missing = bits(values == np.inf)
        any_missing |= missing
        n_left = _send(order, spare, at, n_left, bits(values <= cut) | missing * missing_left)
    return int(np.int64(n_left)), highest(low), -highest(minus_high), any_missing != 0


@large_section
def _partition_by_code(
    matrix: Matrix, buckets: workspace.Buckets, order: np.ndarray, spare: np.ndarray,
    codes: np.ndarray, feature: int, cut: float, missing_left: bool,
) -> tuple[int, float, float, bool]:  # fmt: skip
    """The same, reading the values of only the rows in the buckets nearest the cut."""
    lows, highs, exact = buckets.low[feature], buckets.high[feature], buckets.exact[feature]
    column, n_codes = np.uint64(feature), buckets.last_code[feature]
    last_left = 0  # the last code whose values all go left; the next may have some on each side
    for step in (128, 64, 32, 16, 8, 4, 2, 1):
        last_left += step * (highs[min(last_left + step, n_codes)] <= cut)
    last_left = min(last_left, n_codes)
    for cell in range(len(order)):
        codes[cell] = buckets.codes[order[cell], column]
    store(codes, len(order), splat(codes[0]))

    # The nearest codes that lie wholly on each side.
    last, last_mixed = np.uint8(last_left), np.uint8(min(last_left + (not exact), 255))
    lefts, rights, missing, beyond = splat(np.uint8(0)), splat(np.uint8(255)), 0, 0
    for at in range(0, len(order), WIDTH):
        own = load(codes, at)
        lefts = larger(pick(own <= last, own, np.uint8(0)), lefts)
        rights = smaller(pick(own > last_mixed, own, np.uint8(255)), rights)
        missing, beyond = missing | bits(own == np.uint8(0)), beyond | bits(own > last_mixed)
    below, above = np.uint8(1), np.uint8(255)
    for lane in range(WIDTH):
        below, above = max(below, lane_of(lefts, lane)), min(above, lane_of(rights, lane))

    low, high, n_left, first_left = -np.inf, np.inf, np.uint64(0), np.uint8(not missing_left)
    for at in range(0, len(order), WIDTH):
        own = load(codes, at)
        goes_left = bits((own >= first_left) & (own <= last))
        near = bits((own >= below) & (own <= above)) & ((1 << min(WIDTH, len(order) - at)) - 1)
        while near and not exact:
            lane, near = simd.lowest_bit(near), near & (near - 1)
            value = value_at(matrix, order[at + lane], feature)
            goes_left |= (value <= cut) << lane
            low, high = max(low, value if value <= cut else low), min(high, high if value <= cut else value)
        n_left = _send(order, spare, at, n_left, goes_left)
    if exact:
        low, high = lows[below], lows[above] if beyond else np.inf
    return int(np.int64(n_left)), low, high, missing != 0
