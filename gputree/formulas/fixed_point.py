"""Weights and targets as integers, so that their sums are exact in any order.

A node has one *channel* per class or output. A class's channel holds the weight of its rows; an output's
holds weight x (y - origin), in a fixed point that is fitted to the node.
"""

from gputree.formulas.elementwise import WHOLE, formula, in_units, times, to_float, to_int, ulp, where
from gputree.problem import Array

FINER = 512.0  # fixed point has this many steps per ulp, so that its sums reach 2**62


@formula
def fixed_weight(steps: Array) -> Array:
    """Round a fractional weight that has been divided by its unit, but never to zero."""
    return to_int(where(steps > 1.0, steps, 1.0))


@formula
def weight_unit(heaviest: Array, n_rows: Array) -> Array:
    """The step that keeps a node's total weight below 2**53."""
    return 2.0 * ulp(times(heaviest, to_float(n_rows)))


@formula
def value_unit(largest: Array, weight: Array) -> Array:
    """FINER steps of the fixed point for values up to ``largest`` in a node of this total weight."""
    return ulp(times(largest, to_float(weight)))


@formula
def round_to(value: Array, step: float) -> Array:
    """The nearest multiple of a power of two, if that is less than 2**51 of them from zero."""
    return (value + times(WHOLE, step)) - times(WHOLE, step)


@formula
def summing_step(largest: float, count: int) -> float:
    """Multiples of it add up exactly in float64."""
    return ulp(times(largest, 4.0 * count))


@formula
def round_step(largest: float, weight: float) -> float:
    """What a round of boosting rounds its gradients to: a whole number of steps in any node's fixed point.

    So a node's sums follow from its parent's and its sibling's.
    """
    return ulp(times(largest, 2.0 * (weight + 2048.0) / FINER))


@formula
def largest_amount(span: Array, unit: Array) -> Array:
    """The most that a row adds to a channel per unit of its weight. Rounding can add a step."""
    return times(span / unit, FINER) + 1.0


@formula
def weighted_steps(value: Array, unit: Array, weight: Array, integer_weights: bool) -> Array:
    """weight x value in fixed point. An integer weight gives just what that many rows would."""
    steps = in_units(value, unit) * FINER
    return weight * to_int(steps) if integer_weights else to_int(to_float(weight) * steps)


@formula
def target_amount(is_rate: bool, value: Array, unit: Array, weight: Array, integer_weights: bool) -> Array:
    """What a row adds to an output's channel; ``value`` is its distance from the origin."""
    amount = weighted_steps(value, unit, weight, integer_weights)
    if is_rate:  # a side may not sum to zero, so a positive value must count
        return where((amount == 0) & (value > 0.0), weight if integer_weights else amount + 1, amount)
    return amount


@formula
def relative_span(low: Array, high: Array) -> Array:
    """Of an output that is never negative; at most 1."""
    return (high - low) / where(high > 0.0, high, 1.0)


@formula
def rate_share(span: Array) -> Array:
    """How much of each output's lowest rate to keep, given their largest ``relative_span``.

    Rates that agree to eight digits would lose their differences to rounding. Their deviance is as good as
    their squared error over their level, so lowering every level to this share just divides gains by it.
    """
    return where(span < 2.0**-25, span * 2.0**24, 1.0)


@formula
def rate_origin(low: Array, share: Array) -> Array:
    return low - times(low, share)


@formula
def rate_span(highest: Array, share: Array) -> Array:
    """At least any rate's distance from its origin."""
    return where(share < 1.0, 2.0 * share * highest, highest)


@formula
def from_steps(steps: Array, unit: Array) -> Array:
    return times(times(steps, 1.0 / FINER), unit)


@formula
def mean_value(total: Array, weight: Array, origin: Array, unit: Array) -> Array:
    """The prediction for a channel's sum."""
    return origin + from_steps(to_float(total) / to_float(weight), unit)


@formula
def summary_origin(is_rate: bool, low: Array, high: Array) -> Array:
    """What to measure values from for their mean and impurity: the point of their range nearest zero."""
    nearest = where(low > 0.0, low, where(high < 0.0, high, 0.0))
    return nearest * 0.0 if is_rate else nearest


@formula
def absolute_deviation(
    excess: Array, excess_weight: Array, median: Array, unit: Array, integer_weights: bool
) -> Array:
    """The sum of weight x |value - median| in fixed point.

    ``excess`` is the amount of the rows from the median upwards less that of the rows below it, and
    ``excess_weight`` is the same for their weight.
    """
    return excess - weighted_steps(median, unit, excess_weight, integer_weights)
