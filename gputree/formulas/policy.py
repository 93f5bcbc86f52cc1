"""The rules of growth that every engine follows: when to stop, what is random, what may be split.

Randomness is a hash of the node's path from the root, so it cannot depend on the order of work.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from scipy.sparse import issparse

from gputree.formulas.criteria import ABSOLUTE_ERROR, CODES, score_to_gain
from gputree.formulas.elementwise import formula, times, to_float, to_int, where
from gputree.problem import Array, Rules, Table, Target

EXHAUSTIVE_CATEGORIES = 8  # up to this many in a node, every subset is tried where no one order is optimal
CATEGORY_ORDERS = 4  # beyond, categories are ordered by each of this many of the heaviest channels
SHUFFLE_ROUNDS = 7
LOW_32 = 0xFFFFFFFF
# What a hash is for. Features are numbered below these.
CHILD, SHUFFLE, THRESHOLD, MISSING_SIDE = 1 << 30, (1 << 30) + 2, 1 << 31, (1 << 31) + 1


class Plan(NamedTuple):
    """``Rules`` and the shape of the problem as plain numbers, which kernels can read."""

    criterion: int
    n_features: int
    n_outputs: int
    n_channels: int  # all outputs' classes together, or the outputs of a regression
    classify: bool
    binary: bool  # one output of two classes
    max_depth: int
    min_split: int
    min_leaf: int
    min_weight_fraction: float
    min_decrease: float
    n_drawn: int  # features per node
    random_splits: bool
    monotonic: bool
    gain_factor: float  # from the gain of the channels scored to the mean over outputs
    one_order: bool  # whether ordering categories by one channel's mean finds the best subset


def make_plan(table: Table, target: Target, rules: Rules) -> Plan:
    n_rows, n_features = table.values.shape
    n_outputs = target.values.shape[1]
    binary = target.n_classes == (2,)
    one_channel = binary or (rules.criterion == "squared_error" and n_outputs == 1)
    max_depth = n_rows if rules.max_depth is None else rules.max_depth
    return Plan(
        criterion=CODES[rules.criterion],
        n_features=n_features,
        n_outputs=n_outputs,
        n_channels=int(sum(target.n_classes)) or n_outputs,
        classify=bool(target.n_classes),
        binary=binary,
        max_depth=int(min(max_depth, n_rows, (rules.max_leaf_nodes or n_rows) - 1)),
        min_split=int(min(max(rules.min_samples_split, 2 * rules.min_samples_leaf), n_rows + 1)),
        min_leaf=int(min(rules.min_samples_leaf, n_rows)),
        min_weight_fraction=float(rules.min_weight_fraction_leaf),
        min_decrease=float(rules.min_impurity_decrease),
        n_drawn=int(min(rules.max_features or n_features, n_features)),
        random_splits=bool(rules.random_splits),
        monotonic=rules.monotonic is not None,
        # The two classes' gini terms are equal, so only the second is scored.
        gain_factor=2.0 if binary and rules.criterion == "gini" else 1.0 / n_outputs,
        one_order=bool(one_channel and rules.min_samples_leaf == 1 and not rules.min_weight_fraction_leaf),
    )


class KernelOptions(NamedTuple):
    """What decides which CPU kernel a fit needs."""

    sparse: bool
    categorical: bool
    medians: bool
    random_splits: bool


def kernel_options(table: Table, plan: Plan) -> KernelOptions:
    categorical = bool(table.n_categories.any())
    return KernelOptions(
        issparse(table.values), categorical, plan.criterion == ABSOLUTE_ERROR, plan.random_splits
    )


# Stopping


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
def decrease(
    plan: Plan, score: Array, weight: Array, unit: Array, weight_unit: Array, root_weight: Array
) -> Array:
    """A split's gain, times its node's share of the tree's weight."""
    gain = score_to_gain(plan.criterion, score, to_float(weight), unit) * plan.gain_factor
    return gain * (to_float(weight) * weight_unit / root_weight)


@formula
def is_enough(plan: Plan, decrease: Array) -> Array:
    return decrease >= plan.min_decrease * (1.0 - 1e-12)


@formula
def tries_all_subsets(plan: Plan, n_categories: Array) -> Array:
    """Whether to try every subset of a node's categories, rather than to cut them in sorted order."""
    useful = not plan.one_order and plan.criterion != ABSOLUTE_ERROR
    return n_categories <= (EXHAUSTIVE_CATEGORIES if useful else 0)


# Monotonic constraints


@formula
def keeps_order(direction: Array, left: Array, right: Array, lower: Array, upper: Array) -> Array:
    """Whether the children's predictions follow the feature's direction, within the node's bounds."""
    within = (left >= lower) & (left <= upper) & (right >= lower) & (right <= upper)
    return (direction == 0) | (within & where(direction > 0, left <= right, left >= right))


@formula
def child_limits(direction: Array, middle: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The left child's bounds; for the right child's, negate ``direction``."""
    return where(direction < 0, middle, lower), where(direction > 0, middle, upper)


@formula
def halfway(low: Array, high: Array) -> Array:
    return times(low, 0.5) + times(high, 0.5)  # low + high could overflow


@formula
def threshold_between(low: Array, high: Array) -> Array:
    """The midpoint, or ``low`` if no float lies between. Infinity stands for the missing values."""
    middle = halfway(low, high)
    return where(((middle >= low) & (middle < high)) | (high == math.inf), middle, low)


# Randomness


@formula
def mix(key: Array, number: Array) -> Array:
    """A 32-bit hash of two 32-bit numbers, one-to-one in each. No step overflows an int64."""
    bits = (key + (number * 0x61C88647 & LOW_32)) & LOW_32
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD & LOW_32
    bits = (bits ^ (bits >> 15)) * 0x735A2D97 & LOW_32
    return bits ^ (bits >> 15)


def root_key(seed: int) -> int:
    return mix(seed & LOW_32, CHILD)


@formula
def child_key(node_key: Array, side: int) -> Array:
    return mix(node_key, CHILD + side)


@formula
def precedence(node_key: Array, feature: Array, variant: Array) -> Array:
    """Of equal scores the highest precedence wins: a random feature, and its first variant."""
    return mix(node_key, feature) * (CATEGORY_ORDERS + 1) - variant


def shuffled(node_key: Array, places: Array, n_features: int, backwards: bool = False) -> Array:
    """The feature of each draw, or backwards, the draw of each feature."""
    for step in range(SHUFFLE_ROUNDS)[:: -1 if backwards else 1]:
        places = shuffle_step(places, *shuffle_pivot(node_key, step, n_features), step, n_features)
    return places


@formula
def shuffle_pivot(node_key: Array, step: int, n_features: int) -> tuple[Array, Array]:
    """A feature, and the key of the coins, for one step of the node's shuffle."""
    coins = mix(node_key, SHUFFLE + step)
    return (coins * n_features) >> 32, coins


@formula
def shuffle_step(place: Array, pivot: Array, coins: Array, step: int, n_features: int) -> Array:
    """Pair each place with its mirror image in ``pivot``, and swap each pair on a coin toss.

    Steps 0, 1, .. SHUFFLE_ROUNDS - 1 take the number of a draw to its feature without a list of all the
    features. Each step is its own inverse, so the same steps backwards take a feature to its draw.
    """
    mirror = pivot - place
    mirror += (mirror >> 63) & n_features  # shifts and masks, since a CPU would mispredict branches here
    if step == 0:  # always swapping makes each draw uniform
        return mirror
    distance = mirror - place
    higher = mirror - (distance & (distance >> 63))
    return place + distance * (((higher ^ coins) * 0x21F0AAAD >> 31) & 1)


@formula
def random_threshold(node_key: Array, feature: Array, low: Array, high: Array) -> Array:
    """Uniform in [low, high); ``low`` if they are equal."""
    share = (to_float(mix(mix(node_key, feature), THRESHOLD)) + 0.5) / 2.0**32
    threshold = times(low, 1.0 - share) + times(high, share)
    return where((threshold >= low) & (threshold < high), threshold, low)


@formula
def random_missing_left(node_key: Array, feature: Array, low: Array, high: Array) -> Array:
    """A coin toss, unless all the values go left and only the missing ones can go right."""
    return (mix(mix(node_key, feature), MISSING_SIDE) & 1 == 1) & (low < high)


@formula
def random_category_value(node_key: Array, feature: Array, code: Array) -> Array:
    """A distinct random number for each code, so that a random threshold picks a random subset."""
    return to_float(mix(mix(node_key, feature), to_int(where(code == code, code + 1.0, 0.0))))
