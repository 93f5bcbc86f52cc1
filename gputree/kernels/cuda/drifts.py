"""A regression's tighter bound on a bin, from how far its rows lie from the node's mean.

``cpu/binned/bounds.py`` explains it. Here a bin's drift needs no plane: it is summed, in units of 2**32, in
the high half of the bin's weight. So only a node of one output and less than MOST_WEIGHT has drifts.
"""

import numpy as np

from gputree.formulas.criteria import imbalance
from gputree.formulas.elementwise import times
from gputree.formulas.randomness import LOW_32
from gputree.kernels.bounds import ROUNDED_HALF, one_channel_emphasis
from gputree.kernels.cuda.pairs import BUCKETS
from gputree.kernels.cuda.workspace import Node, Pair
from gputree.kernels.jit.compile import inline
from gputree.kernels.sums import has_one_channel
from gputree.problem import Array

MOST_WEIGHT = 1 << 30  # drifts sum to 2**30 and one for each row, and must stay below 2**31
NO_DRIFTS = -1  # as a node's mean


@inline
def mean_amount(node: Node, totals: Array) -> int:
    """For each unit of weight, rounded down."""
    if node.classify or not has_one_channel(node) or node.weight >= MOST_WEIGHT:
        return NO_DRIFTS
    return totals[node.width - 1] // node.weight


@inline
def has_drifts(node: Node, pair: Pair) -> bool:
    return node.mean != NO_DRIFTS and pair.kind == BUCKETS


@inline
def drift_of(weight: int, amount: int, mean: int) -> int:
    """A row's, rounded up. The weight covers the mean's lost fraction."""
    return ((abs(amount - weight * mean) + weight) >> 32) + 1


@inline
def take_drift(words: Array, at: int) -> int:
    """Leave only the weight in a bin's word."""
    drift, words[at] = words[at] >> 32, words[at] & LOW_32
    return drift


@inline
def drift_reaches(
    cutoff: float, node: Node, totals: Array, sums: Array, n_bins: int, number: int, drift: int
) -> bool:
    """Whether a split inside the bin could reach the cutoff."""
    total, weights, ends, least = totals[node.width - 1], node.counted * n_bins, 0.0, np.inf
    for at in range(weights + number - 1, weights + number + 1):
        on_left, on_right, left = float(sums[at]), float(node.weight - sums[at]), sums[at + n_bins]
        ends += imbalance(float(left), float(total - left), on_left, on_right)
        least = min(least, on_left * on_right)
    reach = (abs(ends) + times(float(drift) * 2.0**32, float(node.weight))) * ROUNDED_HALF
    return least == 0.0 or one_channel_emphasis(node, totals) * reach * reach >= cutoff * least
