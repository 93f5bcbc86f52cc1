"""What a split is: its variants, its threshold, the way of missing values, and its children."""

import math

from gputree.formulas.elementwise import formula, times, where
from gputree.formulas.plan import Plan
from gputree.problem import Array

EXHAUSTIVE_CATEGORIES = 8  # up to this many in a node, every subset is tried where no one order is optimal
CATEGORY_ORDERS = 4  # beyond, categories are ordered by each of this many of the heaviest channels
# A feature's splits come in *variants*. A threshold's says where missing values go. A subset's is the number
# of the order that it cuts, or ALL_SUBSETS if its cut is a mask of the categories on the left. The PACKED
# order is tried if no cut of the first leaves both sides large enough: see ``packing.py``.
MISSING_RIGHT, MISSING_LEFT = 0, 1
PACKED, ALL_SUBSETS, N_VARIANTS = range(CATEGORY_ORDERS, CATEGORY_ORDERS + 3)


@formula
def tries_all_subsets(plan: Plan, n_categories: Array) -> Array:
    """Whether to try every subset of a node's categories, rather than to cut them in sorted order."""
    return n_categories <= (0 if plan.one_order else EXHAUSTIVE_CATEGORIES)


@formula
def limits_leaves(plan: Plan) -> bool:
    return plan.min_leaf > 1 or plan.min_weight_fraction > 0.0


@formula
def halfway(low: Array, high: Array) -> Array:
    return times(low, 0.5) + times(high, 0.5)  # low + high could overflow


@formula
def threshold_between(low: Array, high: Array) -> Array:
    """The midpoint, or ``low`` if no float lies between. Infinity stands for the missing values."""
    middle = halfway(low, high)
    return where(((middle >= low) & (middle < high)) | (high == math.inf), middle, low)


@formula
def threshold_and_gap(
    is_subset: Array, is_drawn: bool, drawn: Array, low: Array, high: Array
) -> tuple[Array, Array, Array]:
    """What a ``Tree`` keeps of a split between the values ``low`` and ``high``. A subset split has NaN."""
    threshold = where(is_drawn & (high < math.inf), drawn, threshold_between(low, high))
    nan = math.nan
    return where(is_subset, nan, threshold), where(is_subset, nan, low), where(is_subset, nan, high)


@formula
def missing_go_left(seen_left: Array, seen_right: Array, left_weight: Array, right_weight: Array) -> Array:
    """They go where training saw them go, and otherwise to the heavier side."""
    return seen_left | ((left_weight > right_weight) & (seen_right ^ True))


@formula
def child_range(side: Array, start: Array, size: Array, boundary: Array) -> tuple[Array, Array]:
    """The start and size of the left child, side 0, or of the right."""
    return where(side == 0, start, boundary), where(side == 0, boundary - start, start + size - boundary)


@formula
def child_limits(
    side: Array, direction: Array, middle: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """The monotonic limits on a child's predictions."""
    outward = direction * (1 - 2 * side)
    return where(outward < 0, middle, lower), where(outward > 0, middle, upper)
