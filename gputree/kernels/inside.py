"""Searching inside the bins that ``screen.py`` could not rule out: two tighter bounds, and then a sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree import criteria
from gputree.kernels.batch import bin_of
from gputree.kernels.cells import scan_range
from gputree.kernels.lanes import (
    WIDTH,
    bits,
    load,
    lowest_bit,
)
from gputree.kernels.launch import helper, keep_apart
from gputree.kernels.scan import BAR
from gputree.kernels.screen import read_entry, value_range
from gputree.kernels.sections import section
from gputree.kernels.sorting import sort_cells
from gputree.kernels.state import Data, Rows, Scratch, value_at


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
    keys, places, ends, feature = scratch.keys, scratch.places, scratch.bin_ends, segment.feature
    _group_by_bin(scratch, data.buckets.codes, rows.order, node, segment, opened)
    stop, direction, variant = 0, data.directions[feature], segment.variant
    for entry in opened:
        start, stop = stop, ends[entry - segment.start]
        members, count = scratch.grouped[start:stop], stop - start
        read_entry(scratch.left, scratch.sums, stride, node.width, entry - 1)
        if not node.classify and _drift_bound(rows, scratch, node, totals, members) < best[BAR]:
            continue
        for cell in range(count):
            keys[cell], places[cell] = (
                value_at(data.matrix, rows.order[members[cell]], feature),
                members[cell],
            )
        sort_cells(keys, places, scratch.other_keys, scratch.other_places, scratch.tally, count)
        if keys[0] < keys[count - 1]:
            scan_range(best, node, totals, rows, scratch, 0, count - 1, count, feature, direction, variant)
        elif count == node.size:
            scratch.constant_until[feature] = node.start + node.size


@section
def _group_by_bin(
    scratch: Scratch, codes: np.ndarray, order: np.ndarray, node: Any, segment: Any, opened: np.ndarray
) -> None:
    """List the opened bins' places, bin by bin, in ``scratch.grouped``. ``bin_ends`` says where each ends."""
    is_open, ends, places, bins = scratch.is_open, scratch.bin_ends, scratch.places, scratch.codes
    for entry in opened:
        is_open[entry - segment.start], ends[entry - segment.start] = True, 0
    count = _collect(places, bins, is_open, codes, order, node, segment)
    for cell in range(count):
        ends[bins[cell]] += 1
    start = 0
    for entry in opened:
        number = entry - segment.start
        is_open[number], ends[number], start = False, start, start + ends[number]
    for cell in range(count):
        scratch.grouped[np.uint64(ends[bins[cell]])] = places[cell]
        ends[bins[cell]] += 1


@helper
def _collect(
    places: np.ndarray, bins: np.ndarray, is_open: np.ndarray, codes: np.ndarray,
    order: np.ndarray, node: Any, segment: Any,
) -> np.int64:  # fmt: skip
    keep_apart()
    count, column, shift = np.uint64(0), np.uint64(segment.feature), np.uint64(segment.shift)
    for place in range(np.uint64(node.start), np.uint64(node.start + node.size)):
        number = bin_of(codes[order[place], column], shift)
        places[count], bins[count] = place, number
        count += np.uint64(is_open[number])
    return np.int64(count)


@section
def _drift_bound(rows: Rows, scratch: Scratch, node: Any, totals: np.ndarray, members: np.ndarray) -> float:
    """A regression's bound on a bin from its own rows, which an outlier elsewhere does not loosen.

    From ``scratch.left``, the imbalance can drift no further than all the rows above the node's mean
    would take it, or all those below.
    """
    weight, left, weights = float(node.weight), scratch.left, rows.amounts[0]
    before, inside, squares = left[node.counted], 0, 0.0
    for output in range(node.width - node.first_channel):
        slot, amounts = node.first_channel + output, rows.amounts[1 + output]
        total, inside, net, gross = float(totals[slot]), 0, 0.0, 0.0
        for place in members:
            step = float(amounts[place]) * weight - float(weights[place]) * total
            inside, net, gross = inside + weights[place], net + step, gross + abs(step)
        start = float(left[slot]) * weight - float(before) * total
        reach = abs(start + 0.5 * net) + 0.500001 * gross  # the excess covers rounding in the sums
        squares += reach * reach * scratch.emphases[slot]
    first, last = before + 1, before + inside - 1
    return squares / min(float(first) * float(node.weight - first), float(last) * float(node.weight - last))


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
        last_passed = -1.0  # without rows of this channel, the corners coincide in pairs
        for left, passed, ahead in (
            (start, 0.0, inside),
            (stop, heavy, inside - heavy),
            (start, inside - heavy, heavy),
            (stop, inside, 0.0),
        ):
            on_left, on_right = before + passed, after + ahead
            if on_left > 0.0 and on_right > 0.0 and passed != last_passed:
                term = criteria.channel_term(
                    node.criterion, float(left), float(totals[slot] - left), on_left, on_right
                )
                worst = max(worst, criteria.split_score(node.criterion, term, on_left, on_right))
            last_passed = passed if start == stop else -1.0
        bound += worst
    return bound
