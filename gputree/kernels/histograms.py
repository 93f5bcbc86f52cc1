"""The search of a large node without sorting it.

Sum the node's rows by *bin*, a few neighbouring buckets, and score the thresholds between bins. Then bound
what a threshold inside each bin could score, and sort only the bins whose bound reaches the best so far.

The bound: each row of a bin adds between 0 and ``largest`` per unit of weight to a channel. So whatever
their order, the (weight, sum) of the left side stays in a parallelogram, whose far corners put all the
largest rows first, or last. A channel's term is convex, so it is highest at a corner.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree import criteria
from gputree.kernels.cells import as_key
from gputree.kernels.launch import helper, inline, keep_apart
from gputree.kernels.scan import (
    BAR,
    consider,
    emphasis,
    estimate_reaches,
    has_one_channel,
    one_channel_emphasis,
    weight_of,
)
from gputree.kernels.state import Data, Rows, Scratch, value_at

# The columns of ``Scratch.batch``. Bin 0 holds missing values, and bin b codes up to b << shift.
FEATURE, SHIFT, N_BINS, OFFSET = range(4)
GROUP = 4  # features summed in one pass, so that their updates overlap
BLOCK = 1024  # rows whose codes stay in the cache from one group to the next


@inline
def bin_of(code: np.uint8, shift: np.uint64) -> np.uint64:
    return (code + ((np.uint64(1) << shift) - np.uint64(1))) >> shift


@helper
def fill(
    histogram: np.ndarray, batch: np.ndarray, count: int, width: int,
    codes: np.ndarray, order: np.ndarray, slots: np.ndarray, amounts: np.ndarray, start: int, stop: int,
) -> None:  # fmt: skip
    """Sum the rows at places ``start .. stop`` into the bins of the first ``count`` features of the batch."""
    keep_apart()
    size = np.uint64(width)
    for block in range(start, stop, BLOCK):
        places = range(np.uint64(block), np.uint64(min(block + BLOCK, stop)))
        for entry in range(len(slots)):
            entry_slots, entry_amounts = slots[entry], amounts[entry]
            for first in range(0, count - GROUP + 1, GROUP):
                a, b, c, d = (
                    _layout(batch, first),
                    _layout(batch, first + 1),
                    _layout(batch, first + 2),
                    _layout(batch, first + 3),
                )
                for place in places:
                    row, slot, amount = order[place], entry_slots[place], entry_amounts[place]
                    for feature, shift, offset in (a, b, c, d):
                        histogram[offset + bin_of(codes[row, feature], shift) * size + slot] += amount
            for single in range(count - count % GROUP, count):
                feature, shift, offset = _layout(batch, single)
                for place in places:
                    at = offset + bin_of(codes[order[place], feature], shift) * size + entry_slots[place]
                    histogram[at] += entry_amounts[place]


@inline
def _layout(batch: np.ndarray, index: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    return np.uint64(batch[index, FEATURE]), np.uint64(batch[index, SHIFT]), np.uint64(batch[index, OFFSET])


@inline
def start_left(left: np.ndarray, node: Any, bins: np.ndarray, missing_left: int) -> None:
    for slot in range(node.width):
        left[slot] = bins[slot] * missing_left


@inline
def add_bin(left: np.ndarray, node: Any, bins: np.ndarray, at: int) -> None:
    for slot in range(node.width):
        left[slot] += bins[np.uint64(at + slot)]


@inline
def value_range(low: np.ndarray, high: np.ndarray, shift: int, number: int) -> tuple[float, float]:
    """The least and greatest value of a bin, over the whole table."""
    return low[np.uint64(((number - 1) << shift) + 1)], high[np.uint64(min(number << shift, len(high) - 1))]


@helper
def try_edges(
    best: np.ndarray, node: Any, totals: np.ndarray, left: np.ndarray, bins: np.ndarray, n_bins: int,
    high: np.ndarray, shift: int, feature: int, direction: int,
) -> int:  # fmt: skip
    """Try a threshold after each bin. Returns the bin that holds the whole node, or -1."""
    keep_apart()
    missing_weight = weight_of(node, bins, 0)
    if missing_weight == node.weight:
        return 0
    for variant in range(1 + (missing_weight > 0)):
        start_left(left, node, bins, variant)
        left_weight = missing_weight * variant
        for number in range(1, n_bins):
            bin_weight = weight_of(node, bins, number * node.width)
            if bin_weight == 0:
                continue
            if bin_weight == node.weight:
                return number
            add_bin(left, node, bins, number * node.width)
            left_weight += bin_weight
            if left_weight == node.weight:
                break
            if estimate_reaches(best[BAR], node, totals, left, left_weight):
                cut = high[min(number << shift, len(high) - 1)]
                consider(best, node, totals, left, feature, direction, variant, cut)
    return -1


@helper
def bound_bins(
    bounds: np.ndarray, bar: float, node: Any, totals: np.ndarray, left: np.ndarray, bins: np.ndarray, n_bins: int,
    low: np.ndarray, high: np.ndarray, shift: int,
) -> bool:  # fmt: skip
    """Bound each bin, writing NaN where it cannot reach ``bar``. Returns whether any can."""
    keep_apart()
    missing_weight, any_open = weight_of(node, bins, 0), False
    last, one_channel = node.width - 1, has_one_channel(node)
    scale = one_channel_emphasis(node, totals) if one_channel else 0.0
    bounds[:n_bins] = np.nan
    for variant in range(1 + (missing_weight > 0)):
        start_left(left, node, bins, variant)
        left_weight = missing_weight * variant
        for number in range(1, n_bins):
            at = number * node.width
            bin_weight = weight_of(node, bins, at)
            if bin_weight == 0:
                continue
            before, inside, after = (
                float(left_weight),
                float(bin_weight),
                float(node.weight - left_weight - bin_weight),
            )
            least, greatest = value_range(low, high, shift, number)
            if least < greatest and bin_weight > 1:
                estimate = 0.0
                for slot in range(last if one_channel else node.first_channel, node.width):
                    on_left, held = left[np.uint64(slot)], bins[np.uint64(at + slot)]
                    on_right = totals[np.uint64(slot)] - on_left - held
                    largest_first, largest_last = _far_corners(
                        node, on_left, held, on_right, before, inside, after
                    )
                    difference = max(
                        abs(criteria.imbalance(*largest_first)), abs(criteria.imbalance(*largest_last))
                    )
                    estimate += (
                        (scale if one_channel else emphasis(node, totals[np.uint64(slot)]))
                        * difference
                        * difference
                    )
                if not estimate < bar * min(before * (inside + after), (before + inside) * after):
                    bound = _tight_bound(node, totals, left, bins, at, before, inside, after)
                    if bound >= bar and not bounds[number] >= bound:
                        bounds[number], any_open = bound, True
            add_bin(left, node, bins, at)
            left_weight += bin_weight
    return any_open


Corner = tuple[float, float, float, float]  # the left sum, right sum, left weight and right weight


@inline
def _far_corners(
    node: Any, on_left: int, held: int, on_right: int, before: float, inside: float, after: float
) -> tuple[Corner, Corner]:
    heavy = min(float(held) / node.largest, inside)  # the weight that the largest rows would have
    light = inside - heavy
    return (
        (float(on_left + held), float(on_right), before + heavy, after + light),
        (float(on_left), float(on_right + held), before + light, after + heavy),
    )


@helper
def _tight_bound(
    node: Any,
    totals: np.ndarray,
    left: np.ndarray,
    bins: np.ndarray,
    at: int,
    before: float,
    inside: float,
    after: float,
) -> float:
    keep_apart()
    bound = 0.0
    for slot in range(node.first_channel, node.width):
        on_left, held = left[slot], bins[at + slot]
        on_right = totals[slot] - on_left - held
        near = (float(on_left), float(on_right + held), before, inside + after)
        far = (float(on_left + held), float(on_right), before + inside, after)
        highest = 0.0
        for corner in (near, far) + _far_corners(node, on_left, held, on_right, before, inside, after):  # noqa: RUF005
            if corner[2] > 0.0 and corner[3] > 0.0:
                term = criteria.channel_term(node.criterion, *corner)
                highest = max(highest, criteria.split_score(node.criterion, term, corner[2], corner[3]))
        bound += highest
    return bound


@inline
def collect(
    data: Data, rows: Rows, scratch: Scratch, node: Any, feature: int, shift: int, n_bins: int
) -> None:
    """Put the cells of each bin that has a bound at ``scratch.tally[bin] .. tally[bin + 1]``, unsorted."""
    codes, column, tally, chosen = data.buckets.codes, np.uint64(feature), scratch.tally, scratch.other_places
    count, step = np.uint64(0), np.uint64(shift)
    for place in range(np.uint64(node.start), np.uint64(node.start + node.size)):
        bound = scratch.bounds[bin_of(codes[rows.order[place], column], step)]
        chosen[count] = place
        count += np.uint64(bound == bound)
    tally[: n_bins + 2] = 0
    for cell in range(count):
        tally[bin_of(codes[rows.order[chosen[cell]], column], step) + np.uint64(2)] += 1
    for number in range(n_bins):
        tally[number + 2] += tally[number + 1]
    for cell in range(count):
        place = chosen[cell]
        row = rows.order[place]
        following = bin_of(codes[row, column], step) + np.uint64(1)
        to = np.uint64(tally[following])
        scratch.keys[to], scratch.places[to] = as_key(value_at(data.matrix, row, feature)), place
        tally[following] += 1
