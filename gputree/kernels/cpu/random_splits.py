"""One random threshold for each feature, on the CPU."""

from typing import Any

import numpy as np

from gputree.formulas import randomness
from gputree.kernels.cpu.binned.bounds import emphasise, estimate, read_candidate
from gputree.kernels.cpu.binned.histogram import PAIRED
from gputree.kernels.cpu.cells import fetch_value
from gputree.kernels.cpu.workspace import Data, Node, Rows, Scratch
from gputree.kernels.jit import simd
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, bits, larger, load, lowest_bit, pick, reals, smaller, splat, store
from gputree.kernels.matrix import Matrix, value_at
from gputree.kernels.scan import consider
from gputree.kernels.sums import has_one_channel
from gputree.kernels.ties import CUTOFF

LANE_ROWS, LANE_FEATURES = 24, 6  # with more rows and fewer features, each is quicker by itself
AHEAD, FAR_ROWS = 12, 64  # in a node of this many rows, fetch each that far ahead


@section
def try_in_lanes(
    data: Data, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray, best: np.ndarray,
    features: np.ndarray,
) -> None:  # fmt: skip
    """Try ordered features of a dense table, up to WIDTH at a time, one in each lane."""
    matrix, in_lane, n_features, done = data.matrix, scratch.opened, len(scratch.constant_until), 0
    while done < len(features) and not scratch.halt[0]:
        # Neighbouring columns are read with one load, even if some of them are not wanted.
        first, wanted, count = min(features[done], n_features - WIDTH), 0, 0
        while done + count < len(features) and first <= features[done + count] < first + WIDTH:
            wanted |= 1 << (features[done + count] - first)
            count += 1
        if first >= 0 and matrix.column_step == 1 and count >= min(3, len(features) - done):
            for lane in range(WIDTH):
                in_lane[lane] = first + lane
        else:
            first, count = -1, min(WIDTH, len(features) - done)
            wanted = (1 << count) - 1
            for lane in range(WIDTH):
                in_lane[lane] = features[done + min(lane, count - 1)]
        _try_lanes(data, rows, scratch, node, totals, best, in_lane, wanted, first)
        done += count


@section
def _try_lanes(
    data: Data, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray, best: np.ndarray,
    features: np.ndarray, wanted: int, first: int,
) -> None:  # fmt: skip
    """Bit i of ``wanted`` says whether to try ``features[i]``, whose sums go to candidate WIDTH + i."""
    matrix, sums, kept, stride = data.matrix, scratch.sums, scratch.cuts, 2 * WIDTH
    order = rows.order[node.start : node.start + node.size]
    ends = features[0], features[0]
    for lane in range(1, WIDTH):
        ends = min(ends[0], features[lane]), max(ends[1], features[lane])
    keeps = first < 0 and node.size * WIDTH <= len(kept)
    low, high, lacking = splat(np.inf), splat(-np.inf), splat(0.0)
    for cell in range(len(order)):
        _fetch_ahead(matrix, order, cell, ends)
        values = _read_row(matrix, order[cell], features, wanted, first)
        if keeps:
            store(kept, cell * WIDTH, values)
        low, high, lacking = smaller(values, low), larger(values, high), pick(values == values, lacking, 1.0)
    missing = bits(lacking > 0.0)

    # Missing values go left if they are at most ``stand_ins``.
    lows, highs = scratch.bounds, scratch.bounds[WIDTH:]
    thresholds, stand_ins = scratch.bounds[2 * WIDTH :], scratch.bounds[3 * WIDTH :]
    store(lows, 0, low)
    store(highs, 0, high)
    varies = (bits(low < high) | (missing & bits(low == high))) & wanted
    lanes = wanted - varies
    while lanes:
        scratch.constant_until[features[lowest_bit(lanes)]] = node.start + node.size
        lanes &= lanes - 1
    if not varies:
        return
    store(thresholds, 0, splat(0.0))
    lanes = varies
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        thresholds[lane] = randomness.random_threshold(node.key, features[lane], lows[lane], highs[lane])
    store(stand_ins, 0, splat(np.inf))
    while missing:
        lane, missing = lowest_bit(missing), missing & (missing - 1)
        if randomness.random_missing_left(node.key, features[lane], lows[lane], highs[lane]):
            stand_ins[lane] = -np.inf

    threshold, stand_in, last = load(thresholds, 0), load(stand_ins, 0), node.width - 1
    in_registers, weight, last_sum = has_one_channel(node) and not node.counted, splat(0), splat(0)
    for slot in range(node.width):
        store(sums, slot * stride + WIDTH, splat(0))
    for cell in range(len(order)):
        row = order[cell]
        if not keeps:
            _fetch_ahead(matrix, order, cell, ends)
        values = load(kept, cell * WIDTH) if keeps else _read_row(matrix, row, features, wanted, first)
        on_left, place = pick(values == values, values, stand_in) <= threshold, np.uint64(node.start + cell)
        if in_registers:
            own = rows.amounts[0, place]
            amount = own * np.int64(rows.slots[0, place]) if node.classify else rows.amounts[1, place]
            weight += pick(on_left, splat(own), 0)
            last_sum += pick(on_left, splat(amount), 0)
        else:
            for addend in range(len(rows.slots)):
                at = np.int64(rows.slots[addend, place]) * stride + WIDTH
                store(sums, at, load(sums, at) + pick(on_left, splat(rows.amounts[addend, place]), 0))
    if in_registers:
        store(sums, WIDTH, weight - last_sum * node.classify)
        store(sums, last * stride + WIDTH, last_sum)

    segment = scratch.segments[0]
    segment.start, segment.stop, segment.shift, segment.bounded = WIDTH, stride, PAIRED, 0
    estimates = estimate(scratch, stride, segment, node, totals, emphasise(scratch.emphases, node, totals))[0]
    leaders = bits(estimates == simd.highest(estimates)) & varies  # first, to raise the cutoff
    for lanes in (leaders, varies - leaders):
        lanes &= bits(estimates >= max(best[CUTOFF], 0.0))
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            read_candidate(scratch.left, sums, stride, node.width, WIDTH + lane)
            feature, variant = features[lane], int(stand_ins[lane] < 0.0)
            direction = data.directions[feature]
            consider(best, node, totals, scratch.left, feature, direction, variant, thresholds[lane])


@section
def _fetch_ahead(matrix: Matrix, order: np.ndarray, cell: int, ends: tuple[int, int]) -> None:
    """A later row's first and last wanted values, whose cache lines hold most of the others."""
    if len(order) > FAR_ROWS:
        row = order[min(cell + AHEAD, len(order) - 1)]
        fetch_value(matrix, row, ends[0])
        fetch_value(matrix, row, ends[1])


@section
def _read_row(matrix: Matrix, row: int, features: np.ndarray, wanted: int, first: int) -> Any:
    if first >= 0:
        at = np.int64(row * matrix.row_step) + first
        return load(matrix.doubles, at) if len(matrix.doubles) else reals(load(matrix.singles, at))
    values = splat(0.0)
    for lane in range(WIDTH):
        if lane == WIDTH // 2 and not wanted >> lane:
            break
        values = simd.with_lane(values, lane, value_at(matrix, row, features[lane]))
    return values


@large_section
def draw_threshold(
    keys: np.ndarray, count: int, node: Node, feature: int, n_categories: int
) -> tuple[bool, float, bool]:
    """Whether the feature varies in the node, its random threshold, and whether missing values go left.

    A categorical feature's keys are replaced by the numbers that the threshold applies to.
    """
    if n_categories:
        for cell in range(count):
            code = keys[cell] if keys[cell] < np.inf else np.nan
            keys[cell] = randomness.random_category_value(node.key, feature, code)
    lows, highs, lacking = splat(np.inf), splat(-np.inf), 0
    store(keys, count, splat(np.nan if count == node.size else 0.0))
    for at in range(0, count + (count < node.size), WIDTH):
        values = load(keys, at)
        lows, highs = smaller(values, lows), larger(pick(values < np.inf, values, -np.inf), highs)
        lacking |= bits(values == np.inf)
    low, high, missing = -simd.highest(0.0 - lows), simd.highest(highs), lacking != 0
    threshold = randomness.random_threshold(node.key, feature, low, high)
    varies = low < high or (missing and low == high)
    return varies, threshold, randomness.random_missing_left(node.key, feature, low, high)


@large_section
def _sum_left(
    keys: np.ndarray, threshold: float, missing_left: bool, classify: bool, labels: np.ndarray,
    weights: np.ndarray, amounts: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """The weight and the last slot of a node with one channel, whose keys are in the order of its places."""
    weight = last_sum = 0
    for cell in range(len(keys)):
        mask = -np.int64((keys[cell] <= threshold) | (missing_left & (keys[cell] == np.inf)))
        weight += weights[cell] & mask
        last_sum += amounts[cell] & mask & (-np.int64(labels[cell]) if classify else -1)
    return weight, last_sum


@section
def try_threshold(
    best: np.ndarray, node: Node, totals: np.ndarray, rows: Rows, scratch: Scratch,
    count: int, threshold: float, missing_left: bool, feature: int, direction: int,
) -> None:  # fmt: skip
    keys, places, left, slots, amounts = scratch.keys, scratch.places, scratch.left, rows.slots, rows.amounts
    if count == node.size and has_one_channel(node) and not node.counted:
        own = slots[0, node.start :], amounts[0, node.start :], amounts[len(amounts) - 1, node.start :]
        weight, left[1] = _sum_left(keys[:count], threshold, missing_left, node.classify != 0, *own)
        left[0] = weight - left[1] * node.classify
        consider(best, node, totals, left, feature, direction, int(missing_left), threshold)
        return
    zero_left = threshold >= 0.0  # start with every row on the side of zero, and move the cells that differ
    for slot in range(node.width):
        left[slot] = totals[slot] * zero_left
    for addend in range(len(slots)):
        for cell in range(count):
            goes_left = (keys[cell] <= threshold) | (missing_left & (keys[cell] == np.inf))
            sign = np.int64(goes_left) - np.int64(zero_left)
            left[slots[addend, places[cell]]] += sign * amounts[addend, places[cell]]
    consider(best, node, totals, left, feature, direction, int(missing_left), threshold)
