"""The criteria, each written once for both engines.

A node's targets become whole numbers, in one *channel* per class or output, so that sums are exact in any
order. A class's channel holds the weight of its rows; an output's holds weight x (y - origin) in fixed
point. A split's *score* is a float64 function of each side's sums, and its gain is a multiple of that.
Only correctly rounded operations are used, so the score has the same bits on every device.
"""

from __future__ import annotations

import math

from gputree.formulas.elementwise import formula, frexp, in_units, times, to_float, to_int, ulp, where
from gputree.problem import Array

GINI, SQUARED_ERROR, ENTROPY, POISSON, ABSOLUTE_ERROR = range(5)
CODES = {
    "gini": GINI,
    "squared_error": SQUARED_ERROR,
    "entropy": ENTROPY,
    "poisson": POISSON,
    "absolute_error": ABSOLUTE_ERROR,
}
LN2 = math.log(2)
FINER = 512.0  # fixed point has this many steps per ulp, so that its sums reach 2**62


# Fixed point


@formula
def fixed_weight(steps: Array) -> Array:
    """Round a fractional weight that has been divided by its unit, but never to zero."""
    return to_int(where(steps > 1.0, steps, 1.0))


@formula
def weight_unit(heaviest: Array, n_rows: Array) -> Array:
    """The step that keeps a node's total weight below 2**53."""
    return 2.0 * ulp(heaviest * to_float(n_rows))


@formula
def value_unit(largest: Array, weight: Array) -> Array:
    """FINER steps of the fixed point for values up to ``largest`` in a node of this total weight."""
    return ulp(largest * to_float(weight))


@formula
def weighted_steps(value: Array, unit: Array, weight: Array, integer_weights: bool) -> Array:
    """weight x value in fixed point. An integer weight gives just what that many rows would."""
    steps = in_units(value, unit) * FINER
    return weight * to_int(steps) if integer_weights else to_int(to_float(weight) * steps)


@formula
def target_amount(criterion: int, value: Array, unit: Array, weight: Array, integer_weights: bool) -> Array:
    """What a row adds to an output's channel; ``value`` is its distance from the origin."""
    amount = weighted_steps(value, unit, weight, integer_weights)
    if criterion == POISSON:  # a side may not sum to zero, so a positive value must count
        return where((amount == 0) & (value > 0.0), weight if integer_weights else amount + 1, amount)
    return amount


@formula
def from_steps(steps: Array, unit: Array) -> Array:
    return times(times(steps, 1.0 / FINER), unit)


@formula
def mean_value(total: Array, weight: Array, origin: Array, unit: Array) -> Array:
    """The prediction for a channel's sum."""
    return origin + from_steps(to_float(total) / to_float(weight), unit)


# Scores


@formula
def log(value: Array) -> Array:
    """The natural logarithm, to a few ulps. The libraries' own differ from each other in the last bit."""
    fraction, exponent = frexp(value)
    low = fraction < 0.7071067811865476
    fraction = where(low, fraction + fraction, fraction)
    ratio = (fraction - 1.0) / (fraction + 1.0)
    square = ratio * ratio
    series = times(square, 2.0 / 19.0)  # log(fraction) = 2 atanh(ratio)
    for power in range(17, 1, -2):
        series = times(square, series + 2.0 / power)
    return times(where(low, exponent - 1.0, exponent), LN2) + times(ratio, series + 2.0)


@formula
def divergence(seen: Array, expected: Array) -> Array:
    """seen x log(seen / expected) - seen + expected: never negative, and precise when they are close."""
    ratio = seen / where(expected > 0.0, expected, 1.0)
    excess = times(ratio, log(where(ratio > 1e-300, ratio, 1.0))) - (ratio - 1.0)
    return times(expected, where(excess > 0.0, excess, 0.0))


@formula
def imbalance(left: Array, right: Array, left_weight: Array, right_weight: Array) -> Array:
    """The difference between the two sides' means, times both weights."""
    return times(left, right_weight) - times(right, left_weight)


@formula
def channel_term(criterion: int, left: Array, right: Array, left_weight: Array, right_weight: Array) -> Array:
    """One channel's part of a split's score, from its float64 sums on each side.

    Gini is the squared error of the classes' indicators, and entropy is their Poisson deviance.
    """
    if criterion <= SQUARED_ERROR:
        difference = imbalance(left, right, left_weight, right_weight)
        return times(difference, difference)
    weight, total = left_weight + right_weight, left + right
    square = weight * weight
    return divergence(left / weight, left_weight * total / square) + divergence(
        right / weight, right_weight * total / square
    )


@formula
def split_score(criterion: int, terms: Array, left_weight: Array, right_weight: Array) -> Array:
    """The score from the sum of the channels' terms. One division keeps exact ties exact."""
    return terms / (left_weight * right_weight) if criterion <= SQUARED_ERROR else terms


@formula
def starves(left: Array, right: Array) -> Array:
    """Whether just one side sums to zero. Poisson forbids that, as it would predict a rate of zero."""
    return (left == 0) != (right == 0)


@formula
def absolute_deviation(
    excess: Array, excess_weight: Array, median: Array, unit: Array, integer_weights: bool
) -> Array:
    """The sum of weight x |value - median| in fixed point.

    ``excess`` is the amount of the rows from the median upwards less that of the rows below it, and
    ``excess_weight`` is the same for their weight.
    """
    return excess - weighted_steps(median, unit, excess_weight, integer_weights)


@formula
def median_score(fall: Array, left_weight: Array, right_weight: Array) -> Array:
    """The fall in absolute deviation, a whole number; if there is none, a trifle that favours even splits.

    Whole stretches of thresholds gain nothing here, and taking the first would peel off one row per level.
    """
    lighter = where(left_weight < right_weight, left_weight, right_weight)
    return where(fall > 0.0, fall, 0.5 * to_float(lighter) / to_float(left_weight + right_weight))


@formula
def summary_origin(criterion: int, low: Array, high: Array) -> Array:
    """What to measure values from for their mean and impurity: the point of their range nearest zero."""
    nearest = where(low > 0.0, low, where(high < 0.0, high, 0.0))
    return nearest * 0.0 if criterion == POISSON else nearest


@formula
def row_loss(criterion: int, value: Array, prediction: Array) -> Array:
    """What a row adds to the impurity of a regression."""
    if criterion == POISSON:
        return divergence(value, prediction)
    return (
        abs(value - prediction)
        if criterion == ABSOLUTE_ERROR
        else (value - prediction) * (value - prediction)
    )


@formula
def score_to_gain(criterion: int, score: Array, weight: Array, unit: Array) -> Array:
    """The fall in impurity, summed over the channels scored."""
    if criterion == GINI:
        return score / weight / weight
    if criterion == ENTROPY:
        return score / LN2
    if criterion == POISSON:
        return score / FINER * unit
    if criterion == ABSOLUTE_ERROR:
        return where(score < 1.0, 0.0, score) / weight / FINER * unit
    return score / weight / weight / (FINER * FINER) * unit * unit
