"""Scoring thresholds one after another from a carried prefix: the fused search, on either device."""

import numpy as np

from gputree.formulas import criteria, fixed_point, splitting, stopping
from gputree.formulas.elementwise import times
from gputree.kernels import switches
from gputree.kernels.bounds import emphasis, one_channel_emphasis
from gputree.kernels.jit.compile import helper, inline, no_inline, uint32
from gputree.kernels.sums import Scoring, add_row, has_one_channel, weight_of
from gputree.kernels.ties import CUTOFF, keep_best
from gputree.problem import Array


@inline
def are_large_enough(node: Scoring, left_weight: int, left_count: int) -> bool:
    """Whether both sides may be leaves. The count is read only if the node has one."""
    if node.counted and not stopping.both_reach(left_count, node.size - left_count, node.least_size):
        return False
    return stopping.both_reach(left_weight, node.weight - left_weight, node.least_weight)


@helper
def consider(
    best: Array, node: Scoring, totals: Array, left: Array, feature: int, direction: int, variant: int,
    cut: float,
) -> None:  # fmt: skip
    """Score the split with these sums on its left, and keep it if it is allowed and the best."""
    no_inline()
    left_weight = weight_of(node, left, 0)
    right_weight = node.weight - left_weight
    if not are_large_enough(node, left_weight, left[0]):
        return
    terms, on_left, on_right = 0.0, float(left_weight), float(right_weight)
    for slot in range(node.first_channel, node.width):
        left_sum, right_sum = left[np.uint64(slot)], totals[np.uint64(slot)] - left[np.uint64(slot)]
        if node.is_rate and stopping.starves(left_sum, right_sum):
            return
        terms += switches.term(node.code, float(left_sum), float(right_sum), on_left, on_right)
    score = switches.score(node.code, terms, on_left, on_right)
    middle = 0.0
    if direction:
        last = np.uint64(node.width - 1)
        left_value = fixed_point.mean_value(left[last], left_weight, node.origin, node.unit)
        right_value = fixed_point.mean_value(totals[last] - left[last], right_weight, node.origin, node.unit)
        if not stopping.keeps_order(direction, left_value, right_value, node.lower, node.upper):
            return
        middle = splitting.halfway(left_value, right_value)
    keep_best(best, node, score, feature, variant, cut, middle, on_left, 1.0)


@helper
def scan_cells(
    best: Array, node: Scoring, totals: Array, left: Array, slots: Array, amounts: Array,
    keys: Array, places: Array, start: int, stop: int, end: int, feature: int, direction: int, variant: int,
) -> None:  # fmt: skip
    """Try a split after each of the sorted cells ``start .. stop`` whose key differs from the next.

    ``left`` comes with the sums before ``start``, and leaves with those before ``stop``. The keys go on
    to ``end``.
    """
    no_inline()
    weight, last = float(node.weight), np.uint32(node.width - 1)
    left_weight = weight_of(node, left, 0)
    one_channel = has_one_channel(node)
    one_class_each = node.classify and node.weights_end == node.width and not one_channel
    left_sum, total, count, scale = left[last], totals[last], left[0], 0.0
    squares = products = total_squares = 0.0
    if one_channel:
        scale = one_channel_emphasis(node, totals)
    elif one_class_each:  # the sum of emphasis x (left x weight - total x left weight)**2, multiplied out
        for slot in range(np.uint64(node.counted), np.uint64(node.width)):
            scale = emphasis(node, totals[slot])
            squares += times(scale * float(left[slot]), float(left[slot]))
            products += times(scale * float(left[slot]), float(totals[slot]))
            total_squares += times(scale * float(totals[slot]), float(totals[slot]))
    rounding = times(2e-15 * (stop - start + node.width + 4) * weight * weight, total_squares)

    for cell in range(start, stop):
        at = np.uint64(cell)
        place = uint32(places[at])
        amount = amounts[0, place]
        left_weight += amount
        on_left, on_right = float(left_weight), float(node.weight - left_weight)
        estimate = np.inf
        if one_channel:
            left_sum += amount * (slots[0, place] == last) if node.classify else amounts[1, place]
            difference = criteria.imbalance(float(left_sum), float(total - left_sum), on_left, on_right)
            estimate = scale * difference * difference
        elif one_class_each:
            label = np.uint32(slots[0, place])
            step = emphasis(node, totals[label]) * float(amount)
            squares += times(step, float(2 * left[label] + amount))
            products += times(step, float(totals[label]))
            left[label] += amount
            estimate = times(weight, times(weight, squares) - times(on_left + on_left, products))
            estimate += times(on_left * on_left, total_squares) + rounding
        else:
            add_row(left, slots, amounts, place, 1)
        is_last = cell + 1 == end
        differs = keys[at] != keys[at + np.uint64(not is_last)]
        if (estimate >= best[CUTOFF] * on_left * on_right) & (differs | is_last):
            _catch_up(left, node, left_weight, left_sum, count + cell + 1 - start)
            consider(best, node, totals, left, feature, direction, variant, float(keys[at]))
    _catch_up(left, node, left_weight, left_sum, count + stop - start)


@inline
def _catch_up(left: Array, node: Scoring, left_weight: int, left_sum: int, count: int) -> None:
    """Write the sums that the scan keeps in registers."""
    if has_one_channel(node):
        left[np.uint64(node.counted)] = left_weight - left_sum * node.classify
        left[np.uint64(node.width - 1)] = left_sum
    if node.counted:
        left[0] = count
