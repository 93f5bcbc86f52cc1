"""Scoring thresholds one after another from a carried prefix: the fused search, on either device.

A node's sums live in *slots*: an optional row count, then for regression the weight and each output, and
for classification each class. Row ``place`` adds ``amounts[addend, place]`` to slot ``slots[addend, place]``,
and addend 0 always holds its weight.

Cheap, division-free estimates decide which thresholds get scored. An estimate is never below the score
by more than the node's slack, so no threshold that could win or tie is missed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.formulas import criteria, policy
from gputree.formulas.elementwise import times
from gputree.kernels.jit.compile import helper, inline, no_inline
from gputree.problem import Array

# The best split so far is a float64 vector. BAR is what an estimate must reach.
SCORE, CUTOFF, PRECEDENCE, FEATURE, VARIANT, CUT, MIDDLE, LEFT_WEIGHT, BEST_FIELDS = range(9)


class Scoring(NamedTuple):
    """What scoring needs to know of a node. The CPU keeps the same fields in a record."""

    criterion: int
    classify: int
    counted: int  # 1 if slot 0 counts rows; otherwise weights settle min_samples_leaf too
    weights_end: int  # slots counted .. weights_end sum to the weight
    first_channel: int  # slots first_channel .. width are scored
    width: int
    size: int
    least_size: int
    weight: int
    least_weight: int
    key: int
    origin: float
    unit: float
    lower: float
    upper: float
    slack: float


@inline
def rounding_slack(criterion: int, weight: float, largest: float, total: float) -> float:
    """More than rounding can add to a score. ``largest`` bounds a row's amount per unit of weight."""
    if criterion <= criteria.SQUARED_ERROR:
        return times(1e-14 * largest * weight, largest * weight)
    return 1e-13 * total / weight + times(1e-14, largest)


@inline
def forget(best: Array) -> None:
    best[SCORE] = best[CUTOFF] = -np.inf
    best[FEATURE] = -1.0


@inline
def offer(
    best: Array,
    node: Scoring,
    score: float,
    feature: int,
    variant: int,
    cut: float,
    middle: float,
    left_weight: float,
) -> None:
    """Keep the better of ``best`` and this split, whichever was found first."""
    if score >= best[SCORE]:
        precedence = float(policy.precedence(node.key, feature, variant))
        if (
            score > best[SCORE]
            or precedence > best[PRECEDENCE]
            or (precedence == best[PRECEDENCE] and cut < best[CUT])
        ):
            best[SCORE], best[PRECEDENCE] = score, precedence
            best[CUTOFF] = times(score, 1.0 - 1e-9) - node.slack
            best[FEATURE], best[VARIANT], best[CUT], best[MIDDLE] = feature, variant, cut, middle
            best[LEFT_WEIGHT] = left_weight


@inline
def weight_of(node: Scoring, sums: Array, at: int) -> int:
    """The weight of the slots that start at ``sums[at]``."""
    weight = 0
    for slot in range(node.counted, node.weights_end):
        weight += sums[np.uint64(at + slot)]
    return weight


@helper
def consider(
    best: Array,
    node: Scoring,
    totals: Array,
    left: Array,
    feature: int,
    direction: int,
    variant: int,
    cut: float,
) -> None:
    """Score the split with these sums on its left, and offer it if it is allowed."""
    no_inline()
    left_weight = weight_of(node, left, 0)
    right_weight = node.weight - left_weight
    if min(left_weight, right_weight) < node.least_weight:
        return
    if node.counted and min(left[0], node.size - left[0]) < node.least_size:
        return
    terms = 0.0
    for slot in range(node.first_channel, node.width):
        left_sum, right_sum = left[np.uint64(slot)], totals[np.uint64(slot)] - left[np.uint64(slot)]
        if node.criterion == criteria.POISSON and criteria.starves(left_sum, right_sum):
            return
        terms += criteria.channel_term(
            node.criterion, float(left_sum), float(right_sum), float(left_weight), float(right_weight)
        )
    score = criteria.split_score(node.criterion, terms, float(left_weight), float(right_weight))
    middle = 0.0
    if direction:
        last = node.width - 1
        left_value = criteria.mean_value(left[last], left_weight, node.origin, node.unit)
        right_value = criteria.mean_value(totals[last] - left[last], right_weight, node.origin, node.unit)
        if not policy.keeps_order(direction, left_value, right_value, node.lower, node.upper):
            return
        middle = policy.halfway(left_value, right_value)
    offer(best, node, score, feature, variant, cut, middle, float(left_weight))


@inline
def emphasis(node: Scoring, total: int) -> float:
    """A channel's estimate is this x imbalance**2 / (left weight x right weight).

    That is its exact term for the squared criteria, and the chi-squared bound on it for the others.
    """
    if node.criterion <= criteria.SQUARED_ERROR:
        return 1.0
    return 1.0 / (float(node.weight) * float(total)) if total > 0 else 0.0


@inline
def has_one_channel(node: Scoring) -> bool:
    """Whether the weight and the last slot tell all: one output, or two classes."""
    return node.width - node.counted == 2


@inline
def one_channel_emphasis(node: Scoring, totals: Array) -> float:
    both = node.first_channel == node.counted  # the two classes' imbalances are equal and opposite
    return emphasis(node, totals[node.width - 1]) + (emphasis(node, totals[node.counted]) if both else 0.0)


@inline
def estimate_reaches(cutoff: float, node: Scoring, totals: Array, left: Array, left_weight: int) -> bool:
    on_left, on_right = float(left_weight), float(node.weight - left_weight)
    estimate = 0.0
    for slot in range(np.uint64(node.first_channel), np.uint64(node.width)):
        difference = criteria.imbalance(
            float(left[slot]), float(totals[slot] - left[slot]), on_left, on_right
        )
        estimate += emphasis(node, totals[slot]) * difference * difference
    return estimate >= cutoff * on_left * on_right


@inline
def add_row(sums: Array, slots: Array, amounts: Array, place: int, sign: int) -> None:
    for addend in range(slots.shape[0]):
        sums[slots[addend, place]] += sign * amounts[addend, place]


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
    weight, last = float(node.weight), node.width - 1
    left_weight = weight_of(node, left, 0)
    one_channel = has_one_channel(node)
    one_class_each = node.classify and node.weights_end == node.width and not one_channel
    left_sum, total, count, scale = left[last], totals[last], left[0], 0.0
    squares = products = total_squares = 0.0
    if one_channel:
        scale = one_channel_emphasis(node, totals)
    elif one_class_each:  # the sum of emphasis x (left x weight - total x left weight)**2, multiplied out
        for slot in range(node.counted, node.width):
            scale = emphasis(node, totals[slot])
            squares += times(scale * float(left[slot]), float(left[slot]))
            products += times(scale * float(left[slot]), float(totals[slot]))
            total_squares += times(scale * float(totals[slot]), float(totals[slot]))
    rounding = times(2e-15 * (stop - start + node.width + 4) * weight * weight, total_squares)

    for cell in range(start, stop):
        at = np.uint64(cell)
        place = places[at]
        amount = amounts[0, place]
        left_weight += amount
        on_left, on_right = float(left_weight), float(node.weight - left_weight)
        estimate = np.inf
        if one_channel:
            left_sum += amount * (slots[0, place] == last) if node.classify else amounts[1, place]
            difference = criteria.imbalance(float(left_sum), float(total - left_sum), on_left, on_right)
            estimate = scale * difference * difference
        elif one_class_each:
            label = slots[0, place]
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
        left[node.counted], left[node.width - 1] = left_weight - left_sum * node.classify, left_sum
    if node.counted:
        left[0] = count
