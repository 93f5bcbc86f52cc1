"""Applying a level's splits to its rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gputree import policy
from gputree.backend import (
    group_max,
    group_min,
    prefix_sum,
    segment_sums,
    where_true,
)
from gputree.elementwise import where
from gputree.growth.finder import Finder
from gputree.growth.level import Level
from gputree.growth.runs import Pairs
from gputree.growth.scores import Splits
from gputree.problem import MAX_CATEGORIES, Array


class Division(NamedTuple):
    """Splits applied to their rows. A cell is one row of one split."""

    splits: Splits
    split_of: Array  # per cell
    place: Array  # per cell
    goes_left: Array  # per cell
    record: dict[str, Array]  # per split: the fields of NODE that describe it
    subsets: tuple[Array, Array] | None  # the split and code of each category that opposes the missing


def divide(finder: Finder, level: Level, splits: Splits) -> Division | None:
    """Keep the splits that gain enough, send their rows left or right, and describe them."""
    xp, plan, nodes, node = finder.xp, level.plan, level.nodes, splits.node
    decrease = policy.decrease(
        plan,
        splits.score,
        level.weight[node],
        level.unit[node],
        level.weight_unit[node],
        nodes.root_weight[node],
    )
    # In the order of their nodes, so that the partition is stable over the whole level.
    enough = where_true(policy.is_enough(plan, decrease))
    if not enough.shape[0]:
        return None
    enough = enough[xp.argsort(node[enough])]
    splits, decrease, node, n_splits = splits.take(enough), decrease[enough], node[enough], enough.shape[0]
    split_of, place = Pairs(node, splits.feature, splits.lateness).cells(level)
    with np.errstate(all="ignore"):
        goes_left, threshold = finder.sides(level, splits, split_of, place)

    bounds = prefix_sum(nodes.size[node])
    values = finder.columns.values(level.rows[place], splits.feature[split_of])
    missing = xp.isnan(values)
    low = group_max(where(goes_left & ~missing, values, -math.inf), split_of, n_splits)
    high = group_min(where(goes_left | missing, math.inf, values), split_of, n_splits)
    left_size = left_weight = segment_sums(goes_left, bounds)
    if level.amounts.weight is not None:
        left_weight = segment_sums(where(goes_left, level.amounts.weight[place], 0), bounds)
    missing_left = where(
        segment_sums(missing, bounds) > 0,
        segment_sums(missing & goes_left, bounds) > 0,
        2 * left_weight > level.weight[node],
    )
    categorical, subsets = finder.columns.categorical[splits.feature], None
    with np.errstate(all="ignore"):
        between = policy.threshold_between(low, high)
    threshold = between if threshold is None else where(high == math.inf, high, threshold)
    if finder.columns.any_categorical:
        opposing = where_true(categorical[split_of] & (goes_left != missing_left[split_of]))
        keys = xp.unique_values(split_of[opposing] * MAX_CATEGORIES + xp.astype(values[opposing], xp.int64))
        subsets = keys // MAX_CATEGORIES, keys % MAX_CATEGORIES
    record = {
        "feature": splits.feature,
        "boundary": nodes.start[node] + left_size,
        "decrease": decrease,
        "bottleneck": xp.minimum(decrease, nodes.bottleneck[node]),
        "threshold": where(categorical, math.nan, threshold),
        "gap_low": where(categorical, math.nan, low),
        "gap_high": where(categorical, math.nan, high),
        "missing_left": xp.astype(missing_left, xp.int64),
    }
    return Division(splits, split_of, place, goes_left, record, subsets)
