"""Searching many features at once: fill their histograms, bound the bins, and refine the open ones."""

import numpy as np

from gputree.formulas.splitting import MISSING_LEFT, MISSING_RIGHT
from gputree.kernels.bounds import NEVER
from gputree.kernels.cpu.binned import histogram
from gputree.kernels.cpu.binned.bank import Banked, withdraw
from gputree.kernels.cpu.binned.bounds import emphasise, estimate, try_candidates
from gputree.kernels.cpu.binned.histogram import PAIRED, list_by_slot, padded, sum_bins, sum_pairs
from gputree.kernels.cpu.binned.refine import refine
from gputree.kernels.cpu.cells import read_dense
from gputree.kernels.cpu.workspace import Data, Node, Rows, Scratch, Segment
from gputree.kernels.jit.numba_internals import section
from gputree.kernels.jit.simd import WIDTH, bits, larger, load, pick, splat, store
from gputree.kernels.ties import CUTOFF


@section
def capacity_for(scratch: Scratch, node: Node) -> int:
    """The candidates that there is room for."""
    return min(len(scratch.estimates), len(scratch.sums) // node.width) - 2 * WIDTH


@section
def search_histograms(
    data: Data, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray, best: np.ndarray,
    features: np.ndarray, shift: int, capacity: int, banked: Banked | None,
) -> int:  # fmt: skip
    """Search as many of the features as have room. Returns how many."""
    segments, sums, buckets = scratch.segments, scratch.sums, data.buckets
    count, stop, needed, any_bounded = 0, WIDTH, 0, False  # bounds read the candidate before a segment
    for feature in features:
        column = np.uint64(feature)
        length = padded(node.size if shift == PAIRED else ((buckets.last_code[column] - 1) >> shift) + 2)
        needed += length << buckets.missing[column]
        if needed > capacity:
            break
        segment = segments[count]
        segment.feature, segment.shift, segment.variant = feature, shift, MISSING_RIGHT
        segment.start, segment.stop = stop, stop + length
        segment.bounded = shift > 0 or (shift == 0 and not buckets.exact[column])
        any_bounded |= segment.bounded != 0
        scratch.bases[count, 0], scratch.bases[count, 1] = feature, stop
        count, stop = count + 1, stop + length
    stride = min(needed, capacity) + WIDTH

    if banked is None and shift != PAIRED:
        for slot in range(node.width):
            if node.classify or not node.counted <= slot <= node.counted + 1:
                for at in range(slot * stride, slot * stride + stop, WIDTH):
                    store(sums, at, splat(0))
        row_drifts = scratch.keys.view(np.int64)[: node.size]  # garbage does no harm where they are not read
        if any_bounded and not node.classify:
            histogram.measure_drifts(row_drifts, node, totals, rows.amounts)
        histogram.fill_histograms(
            sums, stride, scratch.bases[:count], shift, node, buckets.codes,
            rows.order, rows.slots, rows.amounts, scratch.triples, row_drifts,
        )  # fmt: skip
        if not node.classify:
            histogram.unpack(scratch.triples, sums, scratch.drifts, stride, stop, node)
    elif banked is None and (node.classify or node.width > 2):
        list_by_slot(scratch.members, scratch.tally, node, rows.slots, rows.amounts)

    first_slot, top, index, n_segments = emphasise(scratch.emphases, node, totals), splat(NEVER), 0, count
    while index < n_segments:  # a feature with missing values in the node adds a segment
        segment, copy = segments[index], segments[n_segments]
        if banked is not None and index < count:
            withdraw(banked, scratch, stride, segment, node, buckets.last_code[segment.feature] + 1)
        if banked is None and shift == PAIRED:
            missing = _read_pairs(data, rows, scratch.cuts, node, segment, stop)
            sum_pairs(sums, stride, node, scratch.cuts, segment, rows.amounts, scratch.members, scratch.tally)
        else:
            missing = (
                segment.variant == MISSING_RIGHT
                and buckets.missing[segment.feature]
                and _move_missing(sums, scratch.drifts, stride, node, segment, stop)
            )
            sum_bins(sums, stride, node.width, segment.start, segment.stop)
        if missing:
            segments[n_segments] = segment
            copy.start, copy.stop, copy.variant = stop, stop + segment.stop - segment.start, MISSING_LEFT
            n_segments, stop = n_segments + 1, copy.stop
        segment_top, divides = estimate(scratch, stride, segment, node, totals, first_slot)
        top, index = larger(segment_top, top), index + 1
        if not (divides or segment.bounded or segment.variant):
            scratch.constant_until[segment.feature] = node.start + node.size

    try_candidates(data, scratch, stride, segments[:n_segments], top, node, totals, best)
    for segment in segments[:n_segments]:
        if best[CUTOFF] != node.cutoff:  # which threads on other features share; any one's will do
            best[CUTOFF] = node.cutoff = max(best[CUTOFF], node.cutoff)
        if segment.bounded:
            refine(data, rows, scratch, stride, segment, node, totals, best, banked)
    return count


@section
def _read_pairs(
    data: Data, rows: Rows, cuts: np.ndarray, node: Node, segment: Segment, copy_start: int
) -> bool:
    """Read a paired segment's values. If any are missing, copy them with those lowest."""
    if segment.variant:
        return False
    store(cuts, segment.stop - WIDTH, splat(np.nan))
    read_dense(data, rows.order[node.start : node.start + node.size], segment.feature, cuts[segment.start :])
    if not data.buckets.missing[segment.feature]:
        return False
    missing = 0
    for offset in range(0, segment.stop - segment.start, WIDTH):
        values = load(cuts, segment.start + offset)
        store(cuts, copy_start + offset, pick(values == np.inf, splat(-np.inf), values))
        missing |= bits(values == np.inf)
    return missing != 0


@section
def _move_missing(
    sums: np.ndarray, drifts: np.ndarray, stride: int, node: Node, segment: Segment, copy_start: int
) -> bool:
    """If a binned segment has missing values, copy it and empty its own bin of them."""
    weight = 0
    for slot in range(node.counted, node.weights_end):
        weight += sums[slot * stride + segment.start]
    if not weight:
        return False
    for plane in range(0, node.width * stride, stride):
        for offset in range(0, segment.stop - segment.start, WIDTH):
            store(sums, plane + copy_start + offset, load(sums, plane + segment.start + offset))
        sums[plane + segment.start] = 0
    if not node.classify:
        for offset in range(0, segment.stop - segment.start, WIDTH):
            store(drifts, copy_start + offset, load(drifts, segment.start + offset))
    return True
