"""Which nodes may split, and which splits are allowed."""

from gputree.formulas.elementwise import formula, to_float, to_int, where
from gputree.formulas.plan import Plan
from gputree.problem import Array


@formula
def least_side_weight(plan: Plan, root_weight: Array, weight_unit: Array) -> Array:
    """The least weight of a child, in the node's fixed point. The slack forgives rounding in the product."""
    least = plan.min_weight_fraction * root_weight / weight_unit * (1.0 - 1e-12)
    least = where(least < 1e18, least, 1e18)
    rounded = to_int(least)
    rounded = where(to_float(rounded) < least, rounded + 1, rounded)
    return where(rounded > 1, rounded, 1)


@formula
def may_split(plan: Plan, depth: Array, n_rows: Array, weight: Array, least_weight: Array) -> Array:
    return (depth < plan.max_depth) & (n_rows >= plan.min_split) & (weight >= 2 * least_weight)


@formula
def both_reach(left: Array, right: Array, least: Array) -> Array:
    """Whether both sides have the least number of rows, or the least weight, of a leaf."""
    return (left >= least) & (right >= least)


@formula
def starves(left: Array, right: Array) -> Array:
    """Whether just one side sums to zero. A criterion of rates forbids that."""
    return (left == 0) != (right == 0)


@formula
def keeps_order(direction: Array, left: Array, right: Array, lower: Array, upper: Array) -> Array:
    """Whether the children's predictions follow the feature's direction, within the node's limits."""
    within = (left >= lower) & (left <= upper) & (right >= lower) & (right <= upper)
    return (direction == 0) | (within & where(direction > 0, left <= right, left >= right))


@formula
def decrease(plan: Plan, gain: Array, weight: Array, weight_unit: Array, root_weight: Array) -> Array:
    """A split's gain per output, times its node's share of the tree's weight."""
    return gain * plan.gain_factor * (weight * weight_unit / root_weight)


@formula
def is_enough(plan: Plan, decrease: Array) -> Array:
    return decrease >= plan.min_decrease * (1.0 - 1e-12)
