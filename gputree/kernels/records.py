"""Writing a node's record, on either device."""

from typing import Any

import numpy as np

from gputree.formulas import randomness, splitting
from gputree.formulas.plan import Plan
from gputree.growth.records import Record
from gputree.kernels.jit.compile import inline
from gputree.kernels.sums import Scoring
from gputree.kernels.ties import CREDIT, FEATURE, LEFT_WEIGHT
from gputree.problem import Array
from gputree.tree import UNDEFINED


@inline
def take_rules(plan: Plan, record: Record, node: Any, counted: int) -> None:
    """Start a node's state from its record and the plan."""
    node.start, node.size, node.key = record.start, record.size, record.key
    node.lower, node.upper, node.least_size = record.lower, record.upper, plan.min_leaf
    node.code, node.bound, node.is_rate, node.classify = plan.code, plan.bound, plan.is_rate, plan.classify
    node.counted = counted


@inline
def make_leaf(record: Record, weight: float) -> None:
    record.weight = weight
    record.feature, record.threshold, record.boundary, record.missing_left = UNDEFINED, UNDEFINED, 0, 0
    record.gap_low, record.gap_high, record.credit, record.saw_missing = np.nan, np.nan, 1.0, 0


@inline
def describe_split(
    plan: Plan, record: Record, node: Scoring, best: Array, is_subset: bool, n_left: int,
    cut: float, low: float, high: float, any_missing: bool, missing_left: bool,
) -> None:  # fmt: skip
    """``low`` and ``high`` are the values on either side of the cut."""
    record.feature, record.boundary, record.credit = int(best[FEATURE]), record.start + n_left, best[CREDIT]
    record.bottleneck = min(record.bottleneck, record.decrease)
    seen_left, seen_right = any_missing and missing_left, any_missing and not missing_left
    left_weight, right_weight = int(best[LEFT_WEIGHT]), node.weight - int(best[LEFT_WEIGHT])
    record.missing_left = splitting.missing_go_left(seen_left, seen_right, left_weight, right_weight)
    record.saw_missing = any_missing
    ends = splitting.threshold_and_gap(is_subset, plan.random_splits, cut, low, high)
    record.threshold, record.gap_low, record.gap_high = ends


@inline
def make_children(record: Record, direction: int, middle: float, children: Array, at: int) -> None:
    """The right child goes first, so that a stack yields the left."""
    for side in range(2):
        child = children[at + 1 - side]
        child.start, child.size = splitting.child_range(side, record.start, record.size, record.boundary)
        child.depth, child.parent, child.bottleneck = record.depth + 1, record.boundary, record.bottleneck
        child.key = randomness.child_key(record.key, side)
        child.lower, child.upper = splitting.child_limits(side, direction, middle, record.lower, record.upper)
