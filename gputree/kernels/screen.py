"""Finding the best of a batch: estimate every entry in lanes, and score only those that could win.

A threshold may also lie inside a bin. Each row there adds between 0 and ``largest`` per unit of weight to a
channel. So whatever their order, the (weight, sum) of the left side stays in a parallelogram, whose far
corners put all the largest rows first, or last. A channel's term is convex, so it is highest at a corner.
That bounds the bin's scores, and only bins whose bound reaches the best so far are sorted and scanned.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree import criteria
from gputree.kernels.batch import PAIRED, bin_of
from gputree.kernels.cells import scan_range
from gputree.kernels.lanes import (
    WIDTH,
    bits,
    delayed,
    highest,
    larger,
    load,
    lowest_bit,
    pick,
    reals,
    smaller,
    spread,
    store,
)
from gputree.kernels.launch import helper, keep_apart
from gputree.kernels.scan import BAR, consider, emphasis, has_one_channel, one_channel_emphasis
from gputree.kernels.sections import section
from gputree.kernels.sorting import sort_cells
from gputree.kernels.state import Data, Rows, Scratch, value_at

NEVER = -1.0  # an estimate or bound below every score


@section
def emphasise(emphases: np.ndarray, node: Any, totals: np.ndarray) -> int:
    """Fill in each channel's emphasis. Returns the first slot that estimates need."""
    if has_one_channel(node):
        emphases[node.width - 1] = one_channel_emphasis(node, totals)
        return node.width - 1
    for slot in range(node.first_channel, node.width):
        emphases[slot] = emphasis(node, totals[slot])
    return node.first_channel


@section
def estimate(
    scratch: Scratch, stride: int, segment: Any, node: Any, totals: np.ndarray, first_slot: int
) -> tuple[Any, bool]:
    """Write a segment's estimates, and its bins' bounds if they are wanted.

    Returns the highest estimate in each lane, and whether any entry has rows on both sides.
    """
    sums, weight, per_weight = scratch.sums, float(node.weight), 1.0 / node.largest
    least, bounded, binned = float(node.least_weight), segment.bounded, segment.shift != PAIRED
    top, earlier, earlier_inverse, divides = spread(NEVER), spread(0.0), spread(np.inf), 0
    for at in range(segment.start, segment.stop, WIDTH):
        left_weight = load(sums, node.counted * stride + at)
        for slot in range(node.counted + 1, node.weights_end):
            left_weight += load(sums, slot * stride + at)
        on_left = reals(left_weight)
        on_right, inside = weight - on_left, on_left - delayed(earlier, on_left)
        squares = corners = spread(0.0)
        for slot in range(first_slot, node.width):
            total, scale = float(totals[np.uint64(slot)]), scratch.emphases[np.uint64(slot)]
            left = load(sums, slot * stride + at)
            difference = reals(left) * weight - on_left * total
            squares += difference * difference * scale
            if bounded:
                held = reals(left - load(sums, slot * stride + at - 1))
                heavy = smaller(held * per_weight, inside)
                largest_first = difference + (inside - heavy) * total
                largest_last = difference - (held * weight - heavy * total)
                corners += larger(largest_first * largest_first, largest_last * largest_last) * scale
        lighter, inverse = smaller(on_left, on_right), 1.0 / (on_left * on_right)
        estimates = pick(lighter >= least, squares * inverse, NEVER)
        if binned:
            estimates = pick(inside > 0.0, estimates, NEVER)
        store(scratch.estimates, at, estimates)
        if bounded:
            bounds = smaller(corners * larger(inverse, delayed(earlier_inverse, inverse)), np.inf)
            store(scratch.bounds, at, pick(inside > 1.0, bounds, NEVER))
        top, earlier, earlier_inverse = larger(estimates, top), on_left, inverse
        divides |= bits(lighter > 0.0)
    if binned:
        scratch.estimates[segment.start] = scratch.bounds[segment.start] = NEVER
    return top, divides != 0


@section
def value_range(data: Data, segment: Any, entry: int) -> tuple[float, float]:
    """The least and greatest value of an entry's bin, over the whole table."""
    number, feature, buckets = entry - segment.start, np.uint64(segment.feature), data.buckets
    first, last = (
        ((number - 1) << segment.shift) + 1,
        min(number << segment.shift, buckets.last_code[feature]),
    )
    return buckets.low[feature, np.uint64(first)], buckets.high[feature, np.uint64(last)]


@section
def read_entry(left: np.ndarray, sums: np.ndarray, stride: int, width: int, entry: int) -> None:
    for slot in range(width):
        left[slot] = sums[np.uint64(slot * stride + entry)]


@section
def try_entries(
    data: Data,
    scratch: Scratch,
    stride: int,
    segments: np.ndarray,
    top: Any,
    node: Any,
    totals: np.ndarray,
    best: np.ndarray,
) -> None:
    """Score the entries whose estimate reaches the bar. The highest go first, to raise it."""
    peak = highest(top)
    for floor, ceiling in ((peak, np.inf), (0.0, peak)):
        index = 0
        for at in range(segments[0].start, segments[-1].stop if peak >= 0.0 else 0, WIDTH):
            estimates = load(scratch.estimates, at)
            hits, last_cut = bits((estimates >= max(floor, best[BAR])) & (estimates < ceiling)), np.nan
            while hits:
                entry, hits = at + lowest_bit(hits), hits & (hits - 1)
                while entry >= segments[index].stop:
                    index += 1
                segment = segments[index]
                cut = scratch.cuts[entry] if segment.shift == PAIRED else value_range(data, segment, entry)[1]
                if scratch.estimates[entry] >= best[BAR] and cut != last_cut and cut > -np.inf:
                    read_entry(scratch.left, scratch.sums, stride, node.width, entry)
                    feature, variant = segment.feature, segment.variant
                    consider(
                        best, node, totals, scratch.left, feature, data.directions[feature], variant, cut
                    )
                    last_cut = cut


@section
def open_bins(
    data: Data,
    scratch: Scratch,
    stride: int,
    segment: Any,
    node: Any,
    totals: np.ndarray,
    bar: float,
    most: int,
) -> int:
    """List in ``scratch.opened`` the bins whose bound reaches the bar, up to ``most``. Returns how many."""
    count = 0
    for at in range(segment.start, segment.stop, WIDTH):
        hits = bits(load(scratch.bounds, at) >= max(bar, 0.0))
        while hits and count < most:
            entry, hits = at + lowest_bit(hits), hits & (hits - 1)
            least, greatest = value_range(data, segment, entry)
            if least < greatest and _tight_bound(node, totals, scratch.sums, stride, entry) >= bar:
                scratch.opened[count], count = entry, count + 1
    return count


@section
def look_inside(
    data: Data, rows: Rows, scratch: Scratch, stride: int, segment: Any,
    node: Any, totals: np.ndarray, best: np.ndarray, opened: np.ndarray,
) -> None:  # fmt: skip
    """Sort and scan the bins of these entries."""
    is_open = scratch.is_open
    for entry in opened:
        is_open[entry - segment.start] = True
    keys, places, feature = scratch.keys, scratch.places, segment.feature
    n_cells = _collect(places, is_open, data.buckets.codes, rows.order, node, feature, segment.shift)
    for cell in range(n_cells):
        keys[cell] = value_at(data.matrix, rows.order[places[cell]], feature)
    sort_cells(keys, places, scratch.other_keys, scratch.other_places, scratch.tally, n_cells)
    if n_cells == node.size and keys[0] == keys[n_cells - 1]:
        scratch.constant_until[feature] = node.start + node.size
    start, direction, variant = 0, data.directions[feature], segment.variant
    for entry in opened:
        is_open[entry - segment.start], stop, greatest = False, start, value_range(data, segment, entry)[1]
        while stop < n_cells and keys[stop] <= greatest:
            stop += 1
        if keys[start] < keys[stop - 1]:
            read_entry(scratch.left, scratch.sums, stride, node.width, entry - 1)
            scan_range(best, node, totals, rows, scratch, start, stop - 1, stop, feature, direction, variant)
        start = stop


@helper
def _collect(
    places: np.ndarray,
    is_open: np.ndarray,
    codes: np.ndarray,
    order: np.ndarray,
    node: Any,
    feature: int,
    shift: int,
) -> Any:
    keep_apart()
    count, column, step = np.uint64(0), np.uint64(feature), np.uint64(shift)
    for place in range(np.uint64(node.start), np.uint64(node.start + node.size)):
        places[count] = place
        count += np.uint64(is_open[bin_of(codes[order[place], column], step)])
    return np.int64(count)


@helper
def _tight_bound(node: Any, totals: np.ndarray, sums: np.ndarray, stride: int, entry: int) -> float:
    """Each channel's term at its own worst corner. The bound in lanes is looser, and infinite at the ends."""
    keep_apart()
    start = stop = 0
    for slot in range(node.counted, node.weights_end):
        start, stop = start + sums[slot * stride + entry - 1], stop + sums[slot * stride + entry]
    before, inside, after, bound = float(start), float(stop - start), float(node.weight - stop), 0.0
    for slot in range(node.first_channel, node.width):
        start, stop, worst = sums[slot * stride + entry - 1], sums[slot * stride + entry], 0.0
        heavy = min(float(stop - start) / node.largest, inside)  # the weight that the largest rows would have
        for left, passed, ahead in (
            (start, 0.0, inside),
            (stop, heavy, inside - heavy),
            (start, inside - heavy, heavy),
            (stop, inside, 0.0),
        ):
            on_left, on_right = before + passed, after + ahead
            if on_left > 0.0 and on_right > 0.0:
                term = criteria.channel_term(
                    node.criterion, float(left), float(totals[slot] - left), on_left, on_right
                )
                worst = max(worst, criteria.split_score(node.criterion, term, on_left, on_right))
        bound += worst
    return bound
