"""Finding the best of the histograms: estimate every candidate in lanes, and score only those that could win.

A threshold may also lie inside a bin. Whatever the order of its rows, a channel's imbalance can drift no
further than all the rows above the node's mean would take it, or all those below. For a class, those are its
own rows and the others; a regression sums its rows' drifts. That bounds the bin's scores, and only bins whose
bound reaches the best so far go on to ``refine.py``.
"""

from typing import Any

import numpy as np

from gputree.kernels.bounds import NEVER, ROUNDED_HALF, emphasis, one_channel_emphasis
from gputree.kernels.cpu.binned.histogram import PAIRED
from gputree.kernels.cpu.workspace import Data, Node, Scratch, Segment
from gputree.kernels.jit import simd
from gputree.kernels.jit.numba_internals import section
from gputree.kernels.jit.simd import WIDTH, bits, delayed, highest, larger, load, pick, smaller, splat, store
from gputree.kernels.scan import consider
from gputree.kernels.sums import has_one_channel
from gputree.kernels.ties import CUTOFF


@section
def emphasise(emphases: np.ndarray, node: Node, totals: np.ndarray) -> int:
    """Fill in each channel's emphasis. Returns the first slot that estimates need."""
    if has_one_channel(node):
        emphases[node.width - 1] = one_channel_emphasis(node, totals)
        return node.width - 1
    for slot in range(node.first_channel, node.width):
        emphases[slot] = emphasis(node, totals[slot])
    return node.first_channel


@section
def estimate(
    scratch: Scratch, stride: int, segment: Segment, node: Node, totals: np.ndarray, first_slot: int
) -> tuple[Any, bool]:
    """Write a segment's estimates, and its bins' bounds if they are wanted.

    Returns the highest estimate in each lane, and whether any candidate has rows on both sides.
    """
    slots, is_light = (node.counted, node.weights_end, first_slot, node.width), node.weight < 2**52
    # Constant options give each usual case a loop of its own.
    if node.classify and is_light:
        return _estimate(scratch, stride, segment, node, totals, slots, True, True)
    if not node.classify and is_light and node.width == 2:
        return _estimate(scratch, stride, segment, node, totals, (0, 1, 1, 2), False, True)
    return _estimate(scratch, stride, segment, node, totals, slots, node.classify != 0, False)


@section
def _estimate(
    scratch: Scratch, stride: int, segment: Segment, node: Node, totals: np.ndarray,
    slots: tuple[int, int, int, int], classify: bool, is_light: bool,
) -> tuple[Any, bool]:  # fmt: skip
    """In a light node, weights are below 2**52."""
    counted, weights_end, first_slot, width = slots
    sums, weight = scratch.sums, float(node.weight)
    least, bounded, binned = float(node.least_weight), segment.bounded, segment.shift != PAIRED
    top, earlier, earlier_inverse, divides = splat(NEVER), splat(0.0), splat(np.inf), 0

    def to_reals(lanes: Any) -> Any:
        return simd.small_reals(lanes) if is_light and classify else simd.reals(lanes)

    for at in range(segment.start, segment.stop, WIDTH):
        left_weight = load(sums, counted * stride + at)
        for slot in range(counted + 1, weights_end):
            left_weight += load(sums, slot * stride + at)
        on_left = simd.small_reals(left_weight) if is_light else simd.reals(left_weight)
        on_right, inside = weight - on_left, on_left - delayed(earlier, on_left)
        squares = reaches = splat(0.0)
        for slot in range(first_slot, width):
            total, scale = float(totals[np.uint64(slot)]), scratch.emphases[np.uint64(slot)]
            left = load(sums, slot * stride + at)
            difference = to_reals(left) * weight - on_left * total
            squares += difference * difference * scale
            if bounded:
                held = to_reals(left - load(sums, slot * stride + at - 1))
                if classify:
                    reach = larger(difference + (inside - held) * total, held * (weight - total) - difference)
                else:
                    middle = difference - (held * weight - inside * total) * 0.5
                    reach = larger(middle, 0.0 - middle) + load(scratch.drifts, at) * ROUNDED_HALF
                reaches += reach * reach * scale
        lighter, inverse = smaller(on_left, on_right), 1.0 / (on_left * on_right)
        estimates = pick(lighter >= least, squares * inverse, NEVER)
        if binned:
            estimates = pick(inside > 0.0, estimates, NEVER)
        store(scratch.estimates, at, estimates)
        if bounded:
            bounds = smaller(reaches * larger(inverse, delayed(earlier_inverse, inverse)), np.inf)
            store(scratch.bounds, at, pick(inside > 1.0, bounds, NEVER))
        top, earlier, earlier_inverse = larger(estimates, top), on_left, inverse
        divides |= bits(lighter > 0.0)
    if binned:
        scratch.estimates[segment.start] = scratch.bounds[segment.start] = NEVER
    return top, divides != 0


@section
def value_range(data: Data, segment: Segment, candidate: int) -> tuple[float, float]:
    """The least and greatest value of a candidate's bin, over the whole table."""
    number, feature, buckets = candidate - segment.start, np.uint64(segment.feature), data.buckets
    first = ((number - 1) << segment.shift) + 1
    last = min(number << segment.shift, buckets.last_code[feature])
    return buckets.low[feature, np.uint64(first)], buckets.high[feature, np.uint64(last)]


@section
def read_candidate(left: np.ndarray, sums: np.ndarray, stride: int, width: int, candidate: int) -> None:
    for slot in range(width):
        left[slot] = sums[np.uint64(slot * stride + candidate)]


@section
def try_candidates(
    data: Data, scratch: Scratch, stride: int, segments: np.ndarray, top: Any, node: Node, totals: np.ndarray,
    best: np.ndarray,
) -> None:  # fmt: skip
    """Score the candidates whose estimate reaches the cutoff. The highest go first, to raise it."""
    peak = highest(top)
    if peak < 0.0:
        return
    for floor, ceiling in ((peak, np.inf), (0.0, peak)):
        index = 0
        for at in range(segments[0].start, segments[-1].stop, WIDTH):
            estimates = load(scratch.estimates, at)
            hits, last_cut = bits((estimates >= max(floor, best[CUTOFF])) & (estimates < ceiling)), np.nan
            while hits:
                candidate, hits = at + simd.lowest_bit(hits), hits & (hits - 1)
                while candidate >= segments[index].stop:
                    index += 1
                segment = segments[index]
                is_paired = segment.shift == PAIRED
                cut = scratch.cuts[candidate] if is_paired else value_range(data, segment, candidate)[1]
                if scratch.estimates[candidate] >= best[CUTOFF] and cut != last_cut and cut > -np.inf:
                    read_candidate(scratch.left, scratch.sums, stride, node.width, candidate)
                    feature, direction = segment.feature, data.directions[segment.feature]
                    consider(best, node, totals, scratch.left, feature, direction, segment.variant, cut)
                    last_cut = cut
