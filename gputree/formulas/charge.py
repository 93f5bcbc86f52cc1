"""Charging a subset split for its freedom to fit noise. See docs/design.md.

A row's *residual* is its distance from the node's mean in every channel, and its *pull* is (weight x
residual)**2. A node's *variation* is the sum of the pulls; or, where weights act as repeated rows, of
weight x residual**2. A feature's categories *explain* the share of it that lies between them. The *credit* of
a split is the part of that which chance does not account for, and a split competes with its *merit*: its
score times its credit.
"""

from gputree.formulas.elementwise import formula, times, to_float, to_int, where
from gputree.formulas.plan import Plan
from gputree.problem import LONG_LIST, Array

FEW_LABELS = 16  # too few to fit much more noise than a threshold does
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
def repeats_rows(integer_weights: bool, n_labels: Array) -> Array:
    """Whether weights act as repeated rows. With more labels, a heavy row would pass for many that agree."""
    return (n_labels <= FEW_LABELS) & integer_weights


@formula
def explained_steps(squared_distances: Array, weight: Array, n_rows: Array, variation: Array) -> Array:
    """One category's part of the share explained."""
    return _share_steps(
        squared_distances * to_float(weight) / variation * (to_float(weight) / to_float(n_rows))
    )


@formula
def pull_steps(pull: Array, node_pull: Array) -> Array:
    share = pull / node_pull
    return to_int(where(share < 1.0, share, 1.0) * PULL_STEPS)


@formula
def chance_steps(pull: Array, n_rows: Array, n_node_rows: Array) -> Array:
    """What a category would explain if its rows were unrelated. For one of a single row, that is all."""
    return _share_steps(to_float(pull) / PULL_STEPS * (1.0 / to_float(n_rows) - 1.0 / to_float(n_node_rows)))


@formula
def chance_of_pulls(plan: Plan, steps: Array, n_rows: Array, weight: Array, node_pull: Array) -> Array:
    """What a feature explains by chance, from the sum of its ``chance_steps``."""
    share = to_float(steps) / SHARE_STEPS * to_float(n_rows) / to_float(n_rows - 1)
    if plan.by_median:  # which explains a share of the impurity, where uneven weights count as fewer rows
        share = share * (node_pull / to_float(weight) * to_float(n_rows) / to_float(weight))
    return where(share < 1.0, share, 1.0)


@formula
def chance_of_repeats(n_in_node: Array, weight: Array) -> Array:
    return to_float(n_in_node - 1) / to_float(weight - 1)


@formula
def credit(plan: Plan, explained: Array, chance: Array, n_labels: Array) -> Array:
    """Below 1 if the feature pays, and 0 for a split that is not to be made."""
    charge = times(plan.category_penalty, chance * to_float(n_labels - 2) / to_float(n_labels - 1))
    least = LEAST_CREDIT * to_float(((n_labels > LONG_LIST) & plan.refuses_long_lists) ^ True)
    kept = where(explained > charge, (1.0 - LEAST_CREDIT) * (1.0 - charge / explained), 0.0)
    return where(is_charged(plan, n_labels), where(kept > least, kept, least), 1.0)
