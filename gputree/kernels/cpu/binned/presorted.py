"""Scanning an open bin of a banked node, whose rows are usually found in order already."""

import numpy as np

from gputree.kernels.cpu.binned.bank import Banked, magnification, note_swing
from gputree.kernels.cpu.workspace import Data, Node, Scratch, Segment
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import (
    WIDTH,
    bits,
    highest,
    lane_of,
    larger,
    load,
    lowest_bit,
    reals,
    running_sum,
    small_reals,
    splat,
    store,
)
from gputree.kernels.matrix import value_at
from gputree.kernels.scan import consider
from gputree.kernels.ties import CUTOFF

SORTED_COST = 20  # of a row that must be sorted, in rows that are only looked at


@section
def presorting_pays(banked: Banked, segment: Segment, opened: np.ndarray, node: Node) -> bool:
    """Whether to look through the table's rows in these bins, rather than through the node's rows."""
    starts, n_listed = banked.bundles.sorted_starts[segment.feature], 0
    for candidate in opened:
        n_listed += starts[candidate - segment.start + 1] - starts[candidate - segment.start]
    return n_listed < node.size * (1.0 + SORTED_COST * n_listed / len(banked.marks))


@large_section
def list_members(banked: Banked, feature: int, code: int, members: np.ndarray) -> int:
    """The node's rows in one bucket, in order. Returns how many."""
    starts, marks, mark = banked.bundles.sorted_starts[feature], banked.marks, banked.mark
    count = np.uint64(0)
    listed = banked.bundles.sorted_rows[starts[code] : starts[code + 1]]
    for cell in range(len(listed)):
        members[count] = row = listed[cell]
        count += np.uint64(marks[row] == mark)
    return int(np.int64(count))


@large_section
def scan_members(
    data: Data, banked: Banked, scratch: Scratch, stride: int, segment: Segment, candidate: int,
    members: np.ndarray, node: Node, totals: np.ndarray, best: np.ndarray,
) -> None:  # fmt: skip
    """Try the splits between a bin's sorted rows. Few of them need their values."""
    sums, left, feature, count = scratch.sums, scratch.left, segment.feature, len(members) - 1
    weights, amounts = scratch.keys.view(np.int64), scratch.other_keys.view(np.int64)
    _read_amounts(banked, node, members[:count], weights, amounts)
    weight, total = float(node.weight), float(totals[1])
    left_weights, left_sums = splat(sums[candidate - 1]), splat(sums[stride + candidate - 1])
    before = float(sums[stride + candidate - 1]) * weight - float(sums[candidate - 1]) * total
    after = float(sums[stride + candidate]) * weight - float(sums[candidate]) * total
    middle, furthest = 0.5 * (before + after), splat(0.5 * abs(after - before))
    for at in range(0, count, WIDTH):
        left_weights = running_sum(left_weights, load(weights, at))
        left_sums, on_left = running_sum(left_sums, load(amounts, at)), small_reals(left_weights)
        difference = reals(left_sums) * weight - on_left * total
        furthest = larger(larger(difference - middle, middle - difference), furthest)
        hits = bits(difference * difference >= on_left * (weight - on_left) * best[CUTOFF])
        hits &= (1 << min(WIDTH, count - at)) - 1
        while hits:
            lane, hits = lowest_bit(hits), hits & (hits - 1)
            cut = value_at(data.matrix, members[at + lane], feature)
            if cut < value_at(data.matrix, members[at + lane + 1], feature):
                left[0], left[1] = lane_of(left_weights, lane), lane_of(left_sums, lane)
                consider(best, node, totals, left, feature, data.directions[feature], segment.variant, cut)
    note_swing(banked, node, feature, candidate - segment.start, 2.0 * highest(furthest))


@section
def _read_amounts(
    banked: Banked, node: Node, members: np.ndarray, weights: np.ndarray, amounts: np.ndarray
) -> None:
    """Followed by a lane of zeros."""
    factor = magnification(banked.step, node)
    for cell in range(len(members)):
        weights[cell], amounts[cell] = 1, (banked.steps[members[cell]] - banked.lowest) * factor
    for cell in range(len(members) if len(banked.weights) else 0):
        weights[cell] = np.int64(banked.weights[members[cell]])
        amounts[cell] *= weights[cell]
    store(weights, len(members), splat(0))
    store(amounts, len(members), splat(0))
