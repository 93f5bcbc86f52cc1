"""Upper bounds on scores, which spare most candidates their exact one.

A candidate's *estimate* is the sum over the channels of emphasis x imbalance**2 / (left x right weight). For
a criterion whose bound is SQUARES that is the score itself, and for CHI_SQUARED it is never less. Both kinds
also have convex terms, which is what bounds a whole bin. With NO_BOUND the slack is infinite, so the cutoff
never rises and everything is scored.
"""

from typing import Any

import numpy as np

from gputree.formulas.criteria import NO_BOUND, SQUARES, imbalance
from gputree.formulas.elementwise import times
from gputree.kernels import switches
from gputree.kernels.jit.compile import helper, inline, no_inline
from gputree.kernels.sums import Scoring
from gputree.problem import Array

NEVER = -1.0  # an estimate or bound below every score
ROUNDED_HALF = 0.500001  # the excess covers rounding in a sum of floats


@inline
def rounding_slack(bound: int, weight: float, largest: float, total: float) -> float:
    """More than a score can exceed its estimate by. ``largest`` bounds a row's amount per unit of weight."""
    if bound == SQUARES:
        return times(1e-14 * largest * weight, largest * weight)
    return np.inf if bound == NO_BOUND else 1e-13 * total / weight + times(1e-14, largest)


@inline
def node_slack(node: Scoring, totals: Array, largest: float) -> float:
    slack = 0.0
    for slot in range(node.first_channel, node.width):
        slack += rounding_slack(node.bound, float(node.weight), largest, float(totals[slot]))
    return slack


@inline
def emphasis(node: Scoring, total: int) -> float:
    if node.bound == SQUARES:
        return 1.0
    return 1.0 / (float(node.weight) * float(total)) if total > 0 else 0.0


@inline
def one_channel_emphasis(node: Scoring, totals: Array) -> float:
    both = node.first_channel == node.counted  # the two classes' imbalances are equal and opposite
    return emphasis(node, totals[np.uint64(node.width - 1)]) + (
        emphasis(node, totals[np.uint64(node.counted)]) if both else 0.0
    )


@inline
def estimate_reaches(cutoff: float, node: Scoring, totals: Array, left: Array, left_weight: int) -> bool:
    on_left, on_right = float(left_weight), float(node.weight - left_weight)
    estimate = 0.0
    for slot in range(np.uint64(node.first_channel), np.uint64(node.width)):
        difference = imbalance(float(left[slot]), float(totals[slot] - left[slot]), on_left, on_right)
        estimate += times(emphasis(node, totals[slot]) * difference, difference)
    return estimate >= cutoff * on_left * on_right


@inline
def corners(start: Any, stop: Any, before: Any, inside: Any, after: Any, heavy: Any) -> tuple[Any, ...]:
    """The extremes of (left sum, left weight, right weight) within a bin, for numbers or for lanes.

    The left sum goes from ``start`` to ``stop`` while the weight ``inside`` crosses over. Each row adds
    between nothing and ``largest`` per unit of weight, so the whole rise needs at least the weight ``heavy``.
    Whatever the order of the rows, the path stays in a parallelogram, whose far corners put those rows first
    or last. A convex term is highest at a corner.
    """
    light = inside - heavy
    return (
        (start, before, after + inside),
        (stop, before + heavy, after + light),
        (start, before + light, after + heavy),
        (stop, before + inside, after),
    )


@helper
def corner_bound(
    node: Scoring, totals: Array, sums: Array, stride: int, candidate: int, largest: float
) -> float:
    """The sum of each channel's exact term at its own worst corner of the bin that ends at this candidate."""
    no_inline()
    start = stop = 0
    for slot in range(node.counted, node.weights_end):
        start += sums[np.uint64(slot * stride + candidate - 1)]
        stop += sums[np.uint64(slot * stride + candidate)]
    before, inside, after, bound = float(start), float(stop - start), float(node.weight - stop), 0.0
    for slot in range(node.first_channel, node.width):
        at, total, worst = slot * stride + candidate, totals[np.uint64(slot)], 0.0
        start, stop = sums[np.uint64(at - 1)], sums[np.uint64(at)]
        heavy, last_weight = min(float(stop - start) / largest, inside), -1.0
        for left, on_left, on_right in corners(start, stop, before, inside, after, heavy):
            if on_left > 0.0 and on_right > 0.0 and on_left != last_weight:
                term = switches.term(node.code, float(left), float(total - left), on_left, on_right)
                worst = max(worst, switches.score(node.code, term, on_left, on_right))
            last_weight = on_left if start == stop else -1.0  # then the corners coincide in pairs
        bound += worst
    return bound
