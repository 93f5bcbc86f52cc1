"""Searching inside the bins that ``bounds.py`` could not rule out: a second bound, and then a sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree.formulas import criteria
from gputree.kernels.cpu.binned.bounds import read_candidate, value_range
from gputree.kernels.cpu.binned.histogram import bin_of
from gputree.kernels.cpu.cells import fetch_value, scan_range
from gputree.kernels.cpu.sorting import sort_cells
from gputree.kernels.cpu.workspace import Data, Rows, Scratch, value_at
from gputree.kernels.jit.compile import helper, no_inline
from gputree.kernels.jit.numba_internals import section
from gputree.kernels.jit.simd import WIDTH, bits, load, lowest_bit


@section
def open_bins(
    data: Data, scratch: Scratch, stride: int, segment: Any, node: Any, totals: np.ndarray, cutoff: float
) -> int:
    """List in ``scratch.opened`` the bins whose bound reaches the cutoff. Returns how many."""
    count = 0
    for at in range(segment.start, segment.stop, WIDTH):
        hits = bits(load(scratch.bounds, at) >= max(cutoff, 0.0))
        while hits:
            candidate, hits = at + lowest_bit(hits), hits & (hits - 1)
            least, greatest = value_range(data, segment, candidate)
            if least < greatest and _tight_bound(node, totals, scratch.sums, stride, candidate) >= cutoff:
                scratch.opened[count], count = candidate, count + 1
    return count


@section
def refine(
    data: Data, rows: Rows, scratch: Scratch, stride: int, segment: Any,
    node: Any, totals: np.ndarray, best: np.ndarray, opened: np.ndarray,
) -> None:  # fmt: skip
    """Sort and scan the bins of these candidates."""
    keys, places, is_open, feature = scratch.keys, scratch.places, scratch.is_open, segment.feature
    for candidate in opened:
        is_open[candidate - segment.start] = True
    count = _collect(places, scratch.codes, is_open, data.buckets.codes, rows.order, node, segment)
    for cell in range(count):
        fetch_value(data.matrix, rows.order[places[cell]], feature)
    _group_by_bin(scratch, segment, opened, count)
    stop, direction, variant = 0, data.directions[feature], segment.variant
    for candidate in opened:
        start, stop = stop, scratch.bin_ends[candidate - segment.start]
        count, is_open[candidate - segment.start] = stop - start, False
        if not count:
            continue
        for cell in range(count):
            place = places[cell] = scratch.grouped[np.uint64(start + cell)]
            keys[cell] = value_at(data.matrix, rows.order[place], feature)
        sort_cells(keys, places, scratch.other_keys, scratch.other_places, scratch.tally, count)
        if keys[0] < keys[count - 1]:
            read_candidate(scratch.left, scratch.sums, stride, node.width, candidate - 1)
            scan_range(best, node, totals, rows, scratch, 0, count - 1, count, feature, direction, variant)
        elif count == node.size:
            scratch.constant_until[feature] = node.start + node.size


@section
def _group_by_bin(scratch: Scratch, segment: Any, opened: np.ndarray, count: int) -> None:
    """Copy the collected places to ``scratch.grouped``, bin by bin. ``bin_ends`` says where each ends."""
    ends, bins, start = scratch.bin_ends, scratch.codes, 0
    for candidate in opened:
        ends[candidate - segment.start] = 0
    for cell in range(count):
        ends[bins[cell]] += 1
    for candidate in opened:
        ends[candidate - segment.start], start = start, start + ends[candidate - segment.start]
    for cell in range(count):
        at = ends[bins[cell]]
        scratch.grouped[np.uint64(at)], ends[bins[cell]] = scratch.places[cell], at + 1


@helper
def _collect(
    places: np.ndarray, bins: np.ndarray, is_open: np.ndarray, codes: np.ndarray,
    order: np.ndarray, node: Any, segment: Any,
) -> Any:  # fmt: skip
    """List the places of the rows in open bins, and their bins. Returns how many."""
    no_inline()
    count, column, shift = np.uint64(0), np.uint64(segment.feature), np.uint64(segment.shift)
    stop = node.start + node.size
    for first in range(node.start, stop, 64):
        rows, hits = order[first : min(first + 64, stop)], np.uint64(0)  # signed overflow is undefined
        for cell in range(len(rows)):
            hits |= np.uint64(is_open[bin_of(codes[rows[cell], column], shift)]) << np.uint64(cell)
        while hits:
            cell, hits = lowest_bit(np.int64(hits)), hits & (hits - np.uint64(1))
            places[count], bins[count] = first + cell, bin_of(codes[rows[np.uint64(cell)], column], shift)
            count += np.uint64(1)
    return np.int64(count)


@helper
def _tight_bound(node: Any, totals: np.ndarray, sums: np.ndarray, stride: int, candidate: int) -> float:
    """The exact term of each channel at its own worst corner. The bound in lanes is infinite at the ends.

    Each row adds between 0 and ``largest`` per unit of weight to a channel. So whatever the order of a bin's
    rows, the (weight, sum) of the left side stays in a parallelogram, whose far corners put all the largest
    rows first, or last. A channel's term is convex, so it is highest at a corner.
    """
    no_inline()
    start = stop = 0
    for slot in range(node.counted, node.weights_end):
        start, stop = start + sums[slot * stride + candidate - 1], stop + sums[slot * stride + candidate]
    before, inside, after, bound = float(start), float(stop - start), float(node.weight - stop), 0.0
    for slot in range(node.first_channel, node.width):
        start, stop, worst = sums[slot * stride + candidate - 1], sums[slot * stride + candidate], 0.0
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
