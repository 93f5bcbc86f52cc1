"""Searching inside the bins that ``binned/bounds.py`` could not rule out: a second bound, and then a sort."""

from typing import Any

import numpy as np

from gputree.kernels.bounds import corner_bound
from gputree.kernels.cpu.binned.bank import Banked
from gputree.kernels.cpu.binned.bounds import read_candidate, value_range
from gputree.kernels.cpu.binned.histogram import bin_of
from gputree.kernels.cpu.binned.presorted import list_members, presorting_pays, scan_members
from gputree.kernels.cpu.cells import fetch_value
from gputree.kernels.cpu.scans import scan_range
from gputree.kernels.cpu.sorting import sort_cells
from gputree.kernels.cpu.workspace import Data, Node, Rows, Scratch, Segment
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, bits, load, lowest_bit
from gputree.kernels.matrix import value_at
from gputree.kernels.ties import CUTOFF


@section
def _open_bins(
    data: Data, scratch: Scratch, stride: int, segment: Segment, node: Node, totals: np.ndarray, cutoff: float
) -> int:
    """List in ``scratch.opened`` the bins whose bound reaches the cutoff. Returns how many."""
    count, sums, largest = 0, scratch.sums, node.largest
    for at in range(segment.start, segment.stop, WIDTH):
        hits = bits(load(scratch.bounds, at) >= max(cutoff, 0.0))
        while hits:
            candidate, hits = at + lowest_bit(hits), hits & (hits - 1)
            least, greatest = value_range(data, segment, candidate)
            if least < greatest and corner_bound(node, totals, sums, stride, candidate, largest) >= cutoff:
                scratch.opened[count], count = candidate, count + 1
    return count


@section
def refine(
    data: Data, rows: Rows, scratch: Scratch, stride: int, segment: Segment,
    node: Node, totals: np.ndarray, best: np.ndarray, banked: Banked | None,
) -> None:  # fmt: skip
    """Sort and scan the segment's bins whose bounds reach the cutoff."""
    opened = scratch.opened[: _open_bins(data, scratch, stride, segment, node, totals, best[CUTOFF])]
    if not len(opened):
        return
    keys, places, is_open, feature = scratch.keys, scratch.places, scratch.is_open, segment.feature
    if banked is not None and presorting_pays(banked, segment, opened, node):
        for candidate in opened:
            if scratch.bounds[candidate] >= best[CUTOFF]:
                members = places[: list_members(banked, feature, candidate - segment.start, places)]
                if len(members):
                    scan_members(
                        data, banked, scratch, stride, segment, candidate, members, node, totals, best
                    )
        return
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
            if banked is None:
                read_candidate(scratch.left, scratch.sums, stride, node.width, candidate - 1)
                scan_range(
                    best, node, totals, data.targets, rows, scratch,
                    0, count - 1, count, feature, direction, variant,
                )  # fmt: skip
            else:
                for cell in range(count):
                    places[cell] = rows.order[places[cell]]
                scan_members(
                    data, banked, scratch, stride, segment, candidate, places[:count], node, totals, best
                )
        elif count == node.size:
            scratch.constant_until[feature] = node.start + node.size


@section
def _group_by_bin(scratch: Scratch, segment: Segment, opened: np.ndarray, count: int) -> None:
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


@large_section
def _collect(
    places: np.ndarray, bins: np.ndarray, is_open: np.ndarray, codes: np.ndarray,
    order: np.ndarray, node: Node, segment: Segment,
) -> Any:  # fmt: skip
    """List the places of the rows in open bins, and their bins. Returns how many."""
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
