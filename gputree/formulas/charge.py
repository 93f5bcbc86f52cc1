"""Charging a subset split for its freedom to fit noise. See docs/design.md.

A row's *residual* is its distance from the node's mean in every channel, and the node's *variation* is the
sum of weight x residual**2. A feature's categories *explain* the share of it that lies between their means.
The *credit* of a split is the part of that which chance does not account for, and a split competes with
its *merit*: its score times its credit.
"""

from gputree.formulas.elementwise import formula, times, to_float, to_int, where
from gputree.formulas.plan import Plan
from gputree.problem import LONG_LIST, Array

LEAST_CREDIT = 2.0**-30  # so that the split is still made if no other gains
SHARE_STEPS, PULL_STEPS = 2.0**38, 2.0**61  # of the fixed points, in which sums may take any order


@formula
def is_charged(plan: Plan, n_labels: Array) -> Array:
    """Whether a feature with this many labels in the table pays. Two are as free as a threshold."""
    return (n_labels > 2) & (plan.category_penalty > 0.0)


@formula
def class_residual(plan: Plan, squared_shares: Array, own_shares: Array) -> Array:
    """Squared, from the sums of the node's squared class shares and of the shares of the row's classes."""
    square = squared_shares + plan.n_outputs - (own_shares + own_shares)
    return where(square > 0.0, square, 0.0)


@formula
def squared_distance(total: Array, weight: Array, mean: Array) -> Array:
    """From the mean of some rows in one channel to the node's."""
    distance = to_float(total) / to_float(weight) - mean
    return times(distance, distance)


@formula
def _share_steps(share: Array) -> Array:
    return to_int(where(share < 1.0, share, 1.0) * SHARE_STEPS)


@formula
def explained_steps(squared_distances: Array, weight: Array, variation: Array) -> Array:
    """One category's part of the share explained."""
    return _share_steps(squared_distances * to_float(weight) / variation)


@formula
def row_pull(own_variation: Array, variation: Array, weight: Array, heaviest: Array) -> Array:
    """A row's *pull* on its category's mean: weight**2 x residual**2, in the node's fixed point."""
    pull = own_variation / variation * (to_float(weight) / heaviest)
    return to_int(where(pull < 1.0, pull, 1.0) * PULL_STEPS)


@formula
def chance_steps(pull: Array, weight: Array, node_weight: Array, heaviest: Array) -> Array:
    """What a category would explain if its rows were unrelated. For one of a single row, that is all."""
    return _share_steps(
        to_float(pull) / PULL_STEPS * (heaviest / to_float(weight) - heaviest / to_float(node_weight))
    )


@formula
def needs_pulls(integer_weights: bool, n_labels: Array) -> Array:
    """Integer weights count as repeated rows, except for a long list, whose labels may each name one row."""
    return (n_labels > LONG_LIST) | (not integer_weights)


@formula
def chance_share(
    steps: Array, integer_weights: bool, n_labels: Array, n_in_node: Array, n_rows: Array, weight: Array
) -> Array:
    """What a feature explains by chance, from the sum of its ``chance_steps`` if it needs pulls.

    A short list pays for less of it: two labels for none, three for half, and so on.
    """
    measured = to_float(steps) / SHARE_STEPS * to_float(n_rows) / to_float(n_rows - 1)
    usual = to_float(n_in_node - 1) / to_float(weight - 1)
    share = where(needs_pulls(integer_weights, n_labels), measured, usual)
    return share * to_float(n_labels - 2) / to_float(n_labels - 1)


@formula
def credit(plan: Plan, explained: Array, chance: Array, n_labels: Array) -> Array:
    """Below 1 if the feature pays, and 0 for a split that is not to be made."""
    charge = times(plan.category_penalty, chance)
    least = LEAST_CREDIT * to_float(((n_labels > LONG_LIST) & plan.refuses_long_lists) ^ True)
    kept = where(explained > charge, (1.0 - LEAST_CREDIT) * (1.0 - charge / explained), 0.0)
    return where(is_charged(plan, n_labels), where(kept > least, kept, least), 1.0)
