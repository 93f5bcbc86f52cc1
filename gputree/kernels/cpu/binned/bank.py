"""Histograms that outlive their node, so that the larger child's is its parent's less its sibling's.

That needs one fixed point for the whole tree, which a round of boosting has: its gradients are whole numbers
of *steps*. A bin is two words, which a row adds to at once. The first sums the steps. The second sums the
weights in its low bits, and in the rest the steps' magnitudes, shifted down by as many bits and rounded up.

The magnitudes bound a bin's *swing*: twice the furthest that its running sum strays from half of its total.
A scan measures the swing, which is far less. A row that then leaves adds at most its magnitude, so the larger
child inherits a *limit*, the measured swing plus the magnitudes at that time, to take its own from.
"""

from typing import Any, NamedTuple

import numpy as np

from gputree.formulas.elementwise import WHOLE, in_units, to_int
from gputree.formulas.fixed_point import FINER
from gputree.kernels.cpu.binned.bundles import N_CODES, Bundles
from gputree.kernels.cpu.workspace import Node, Scratch, Segment
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, add_pair, as_word, load, load_pair

BUNDLE_WORDS = 2 * N_CODES + 8  # not a whole page, or bundles would compete for the same cache lines
CHUNK = 256  # rows
NO_LIMIT = 1 << 62


class Banked(NamedTuple):
    """What searching a node from its banked histogram needs."""

    bundles: Bundles
    histogram: np.ndarray
    limits: np.ndarray  # per bin
    steps: np.ndarray  # per row of the table, as are the next two
    weights: np.ndarray  # empty if all are 1
    marks: np.ndarray
    mark: int  # which the node's rows have, and no others
    step: float
    weight_bits: int
    total: int  # of the node's steps
    lowest: int


@section
def to_steps(value: float, step: float) -> Any:
    """Rounds as ``fixed_point.round_to`` does. Unlike a cast, this runs in any CPU's vector registers."""
    offset = np.float64(WHOLE * step)
    return np.float64(value + offset).view(np.int64) - offset.view(np.int64)


@section
def fine_steps(value: float, unit: float, weight: int) -> Any:
    """``fixed_point.weighted_steps`` for a row of a node with this weight, by ``to_steps`` if it fits."""
    steps = in_units(value, unit) * FINER
    return to_steps(steps, 1.0) if weight >= 4096 else to_int(steps)


@section
def to_value(steps: Any, step: float) -> float:
    offset = np.float64(WHOLE * step)
    return np.int64(steps + offset.view(np.int64)).view(np.float64) - offset


@section
def magnification(step: float, node: Node) -> int:
    """From the round's steps to those of the node's own fixed point: a power of two."""
    return int(in_units(step, node.unit) * FINER)


@large_section
def fill(
    bins: np.ndarray, codes: np.ndarray, first: int, count: int, order: np.ndarray, steps: np.ndarray,
    weights: np.ndarray, weight_bits: int, pairs: np.ndarray,
) -> None:  # fmt: skip
    """Add a node's rows into the bins of up to WIDTH bundles, which must be empty."""
    row_bytes, column = np.uint64(codes.shape[1]), np.uint64(first)
    for start in range(0, len(order), CHUNK):
        some, rows = steps[start : start + CHUNK], order[start:]
        for cell in range(len(some)):
            pairs[2 * cell], pairs[2 * cell + 1] = some[cell], (abs(some[cell]) | (1 << weight_bits) - 1) + 2
        for cell in range(len(some) if len(weights) else 0):
            weight = np.int64(weights[rows[cell]])
            pairs[2 * cell], pairs[2 * cell + 1] = weight * pairs[2 * cell], weight * pairs[2 * cell + 1]
        words = pairs[2 * CHUNK :].view(np.uint64)  # all the addresses come first: see scatter.py
        for cell in range(len(some)):
            words[cell] = as_word(load(codes, rows[cell] * row_bytes + column))
        for cell in range(np.uint64(0), np.uint64(len(some)), np.uint64(1)):
            word, pair = words[cell], load_pair(pairs, cell + cell)
            for lane in range(WIDTH):
                code = word >> np.uint64(8 * lane) & np.uint64(255)
                add_pair(bins, np.uint64(lane * BUNDLE_WORDS) + code + code, pair)
                if lane + 1 == count:
                    break


@large_section
def deposit(
    bundles: Bundles, bundle: int, bins: np.ndarray, own: np.ndarray, limits: np.ndarray, parent: np.ndarray
) -> None:
    """Empty a bundle's bins into its features' in a node's histogram, and take those from the parent's."""
    members = bundles.members[bundles.first_member[bundle] : bundles.first_member[bundle + 1]]
    first_bin, n_words = bundles.first_bin, 2 * bundles.n_codes[bundle]
    for feature in members:
        alone = own[2 * first_bin[feature] : 2 * first_bin[feature + 1]]
        limits[first_bin[feature] : first_bin[feature + 1]] = NO_LIMIT
        for word in range(len(alone)):
            alone[word] = bins[word] if len(members) == 1 else 0
    for code in range(bundles.n_codes[bundle] if len(members) > 1 else 0):
        if bins[2 * code + 1]:
            pair = load_pair(bins, 2 * code)
            for feature in members.view(np.uint64):
                add_pair(own, 2 * (first_bin[feature] + bundles.code_of[feature, code]), pair)
    bins[:n_words] = 0
    for feature in members[: len(members) if len(parent) else 0]:
        start, stop = 2 * first_bin[feature], 2 * first_bin[feature + 1]
        whole, part = parent[start:stop], own[start:stop]
        for word in range(len(whole)):
            whole[word] -= part[word]


@section
def withdraw(
    banked: Banked, scratch: Scratch, stride: int, segment: Segment, node: Node, n_codes: int
) -> None:
    """Fill a segment's bins in the node's fixed point, as adding its rows would, and bound their drifts."""
    bins = banked.histogram[2 * banked.bundles.first_bin[segment.feature] :]
    weights, amounts = scratch.sums[segment.start : segment.stop], scratch.sums[stride + segment.start :]
    factor, bits, lowest = magnification(banked.step, node), banked.weight_bits, banked.lowest
    for code in range(n_codes):
        weight = weights[code] = bins[2 * code + 1] & (1 << bits) - 1
        amounts[code] = (bins[2 * code] - weight * lowest) * factor
    for code in range(n_codes, len(weights)):
        weights[code] = amounts[code] = 0
    if segment.bounded:  # no row is further from the mean than the two are from zero
        drifts = scratch.drifts[segment.start : segment.stop]
        limits = banked.limits[banked.bundles.first_bin[segment.feature] :]
        per_magnitude = float(factor) * float(node.weight) * float(1 << bits)
        per_weight = float(factor) * abs(float(banked.total))
        for code in range(n_codes):
            magnitude = bins[2 * code + 1] >> bits
            swing = to_value(min(magnitude, limits[code] - magnitude), 1.0)
            drifts[code] = swing * per_magnitude + to_value(weights[code], 1.0) * per_weight


@section
def note_swing(banked: Banked, node: Node, feature: int, code: int, drift: float) -> None:
    """From the drift that a scan has measured, which is relative to the node's mean."""
    at, bits = banked.bundles.first_bin[feature] + code, banked.weight_bits
    magnitude, weight = banked.histogram[2 * at + 1] >> bits, banked.histogram[2 * at + 1] & (1 << bits) - 1
    steps = (drift / magnification(banked.step, node) + weight * abs(float(banked.total))) / node.weight
    banked.limits[at] = magnitude + int(steps * (1.0 + 1e-9) / (1 << bits)) + 4  # which covers rounding
