"""Histograms: many candidate splits of one node, with the exact sums on their left, without sorting.

Slot s of candidate c is ``sums[s * stride + c]``. A *segment* is the candidates of one feature with its
missing values on one side, padded to whole lanes. There are two kinds:

- Binned. The rows are added into bins of ``1 << shift`` bucket codes, and a prefix sum makes candidate b the
  split after bin b. Candidate 0 is no split: it holds the missing values if they go left.
- Paired, for small nodes. Candidate i is the split after row i's value, summed by comparing all pairs.
"""

from typing import Any

import numpy as np

from gputree.kernels.cpu.workspace import Node, Segment
from gputree.kernels.jit import simd
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import (
    WIDTH,
    add_triple,
    as_word,
    lane_of,
    load,
    pick,
    prefetch,
    splat,
    store,
    with_lane,
)

PAIRED = -1  # as a shift
AHEAD = 12  # rows
CHUNK = 2048  # rows whose codes stay in the cache from one group of features to the next


@section
def padded(count: int) -> int:
    return (count + WIDTH - 1) & -WIDTH


@section
def bin_of(code: Any, shift: Any) -> Any:
    """Bin 0 has only code 0, the missing values. Both arguments are unsigned."""
    return (code + ((np.uint64(1) << shift) - np.uint64(1))) >> shift


@section
def measure_drifts(drifts: np.ndarray, node: Node, totals: np.ndarray, amounts: np.ndarray) -> None:
    """The most that each row of a regression moves any output's imbalance, over the node's weight."""
    weights = amounts[0, node.start :]
    for output in range(node.width - node.first_channel):
        own, mean = amounts[1 + output, node.start :], totals[node.first_channel + output] // node.weight
        for cell in range(len(drifts)):
            drift = abs(own[cell] - weights[cell] * mean) + weights[cell]  # for the mean's lost fraction
            drifts[cell] = max(drift, drifts[cell]) if output else drift


@large_section
def fill_histograms(
    sums: np.ndarray, stride: int, bases: np.ndarray, shift: int, node: Node, codes: np.ndarray,
    order: np.ndarray, slots: np.ndarray, amounts: np.ndarray, triples: np.ndarray, row_drifts: np.ndarray,
) -> None:  # fmt: skip
    """Add the node's rows into bins. Each row of ``bases`` is a feature and the candidate of its code 0.

    A regression's weights, first output and drifts go to ``triples``, with one addition for all three.
    """
    start, stop, addend = node.start, node.start + node.size, 0
    while addend < len(slots):
        both = addend == 0 and not node.classify
        own, outputs = amounts[addend, start:], amounts[addend + both, start:]
        per_row = order[start:stop], slots[addend, start:], own, outputs, row_drifts
        bins = triples if both else sums, stride, shift
        for chunk in range(0, node.size, CHUNK):
            done, cells = 0, (np.uint64(chunk), np.uint64(min(chunk + CHUNK, node.size)))
            while done < len(bases):
                count, are_near = _group(bases[done:, 0])
                group, done = bases[done : done + count], done + count
                # Constant options give each case a loop of its own.
                if are_near and both:
                    _add_rows(bins, group, codes, per_row, cells, (True, True))
                elif are_near:
                    _add_rows(bins, group, codes, per_row, cells, (True, False))
                elif both:
                    _add_rows(bins, group, codes, per_row, cells, (False, True))
                else:
                    _add_rows(bins, group, codes, per_row, cells, (False, False))
        addend += 1 + both


@large_section
def unpack(
    triples: np.ndarray, sums: np.ndarray, drifts: np.ndarray, stride: int, stop: int, node: Node
) -> None:
    """Empty the triples of the candidates up to ``stop`` into their slots and drifts."""
    weights, amounts, weight = (
        sums[node.counted * stride :],
        sums[(node.counted + 1) * stride :],
        float(node.weight),
    )
    for at in range(0, stop, WIDTH):
        own_weights = own_amounts = own_drifts = splat(0)
        for lane in range(WIDTH):
            two = load(triples, 4 * at + lane // 2 * WIDTH)
            own_weights = with_lane(own_weights, lane, lane_of(two, lane % 2 * 4))
            own_amounts = with_lane(own_amounts, lane, lane_of(two, lane % 2 * 4 + 1))
            own_drifts = with_lane(own_drifts, lane, lane_of(two, lane % 2 * 4 + 2))
        store(weights, at, own_weights)
        store(amounts, at, own_amounts)
        store(drifts, at, simd.reals(own_drifts) * weight)
        for part in range(4):
            store(triples, 4 * at + part * WIDTH, splat(0))


@section
def _group(features: np.ndarray) -> tuple[int, bool]:
    """How many features to take next, and whether one load reaches all their codes."""
    most, low, high, count = min(WIDTH, len(features)), features[0], features[0], 1
    while count < most and max(high, features[count]) - min(low, features[count]) < WIDTH:
        low, high, count = min(low, features[count]), max(high, features[count]), count + 1
    return (count, True) if 2 * count > most else (most, False)


@section
def _add_rows(
    bins: tuple[np.ndarray, int, int], group: np.ndarray, codes: np.ndarray,
    per_row: tuple[np.ndarray, ...], cells: tuple[Any, Any], options: tuple[bool, bool],
) -> None:  # fmt: skip
    """Each feature has a lane. A row's candidates are found one row ahead: see ``scatter.py``."""
    (sums, stride, shift), (order, slots, amounts, outputs, row_drifts) = bins, per_row
    (start, stop), last, (are_near, both) = cells, np.uint64(len(order) - 1), options
    first, step, plane_size = group[0, 0], np.uint64(shift), np.uint64(stride)
    for lane in range(len(group)):
        first = min(first, group[lane, 0])
    offsets = positions = splat(np.uint64(0))
    for lane in range(len(group)):
        offsets = with_lane(offsets, lane, ((group[lane, 1] + np.uint64(1)) << step) - np.uint64(1))
        positions = with_lane(positions, lane, (group[lane, 0] - first) * np.uint64(8))

    def candidates_of(cell: Any) -> Any:
        if are_near:
            word = as_word(load(codes, order[cell] * np.uint64(codes.shape[1]) + first))
            own = (splat(word) >> positions) & np.uint64(255)
        else:
            own = splat(np.uint64(0))
            for lane in range(WIDTH):
                if lane == len(group):
                    break
                own = with_lane(own, lane, np.uint64(codes[order[cell], group[lane, 0]]))
        return ((own + offsets) >> step) + (np.uint64(0) if both else slots[cell] * plane_size)

    following = candidates_of(start)
    for cell in range(start, stop):
        prefetch(codes[order[min(cell + np.uint64(AHEAD), last)]], first)
        candidates, following = following, candidates_of(min(cell + np.uint64(1), last))
        amount, output, drift = amounts[cell], outputs[cell], row_drifts[cell] if both else 0
        for lane in range(WIDTH):
            candidate = lane_of(candidates, lane)
            if both:
                add_triple(sums, candidate << np.uint64(2), amount, output, drift)
            else:
                sums[candidate] += amount
            if lane + 1 == len(group):
                break


@section
def sum_bins(sums: np.ndarray, stride: int, width: int, start: int, stop: int) -> None:
    for slot in range(width):
        so_far = splat(0)
        for at in range(slot * stride + start, slot * stride + stop, WIDTH):
            so_far = simd.running_sum(so_far, load(sums, at))
            store(sums, at, so_far)


@large_section
def list_by_slot(
    members: np.ndarray, offsets: np.ndarray, node: Node, slots: np.ndarray, amounts: np.ndarray
) -> None:
    """Slot s sums ``members[offsets[s] : offsets[s + 1]]``, each a row's number in the node and an amount."""
    offsets[: node.width + 2] = 0
    places = range(np.uint64(node.start), np.uint64(node.start + node.size))
    for addend in range(len(slots)):
        for place in places:
            offsets[slots[addend, place] + np.uint64(2)] += 1
    for slot in range(node.width):
        offsets[slot + 2] += offsets[slot + 1]
    for addend in range(len(slots)):
        for place in places:
            following = slots[addend, place] + np.uint64(1)
            at = np.uint64(offsets[following])
            members[at, 0], members[at, 1] = place - np.uint64(node.start), amounts[addend, place]
            offsets[following] += 1


@section
def sum_pairs(
    sums: np.ndarray, stride: int, node: Node, keys: np.ndarray, segment: Segment,
    amounts: np.ndarray, members: np.ndarray, offsets: np.ndarray,
) -> None:  # fmt: skip
    """The segment's range of ``keys`` holds the rows' values."""
    start = segment.start
    for at in range(start, segment.stop, WIDTH):
        cuts = load(keys, at)
        if node.width == 2 and not node.classify:
            weight = output = splat(0)
            for cell in range(node.size):
                on_left, place = cuts >= keys[np.uint64(start + cell)], np.uint64(node.start + cell)
                weight += pick(on_left, splat(amounts[0, place]), 0)
                output += pick(on_left, splat(amounts[1, place]), 0)
            store(sums, at, weight)
            store(sums, stride + at, output)
            continue
        for slot in range(node.width):
            left = splat(0)
            for member in range(np.uint64(offsets[slot]), np.uint64(offsets[slot + 1])):
                on_left = cuts >= keys[np.uint64(start + members[member, 0])]
                left += pick(on_left, splat(members[member, 1]), 0)
            store(sums, slot * stride + at, left)
