"""The CPU kernel that takes nodes through their three steps: summarise, search and split."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree import policy
from gputree.kernels.by_value import draw_threshold
from gputree.kernels.cells import read_values
from gputree.kernels.launch import inline
from gputree.kernels.scan import CUT, FEATURE, MIDDLE, SCORE, VARIANT, forget, offer
from gputree.kernels.search import search
from gputree.kernels.state import Categories, Data, Medians, Pool, Rows, Scratch, Stored, value_at
from gputree.kernels.subsets import subset_sides
from gputree.kernels.summary import summarise
from gputree.policy import Plan
from gputree.problem import MAX_CATEGORIES

SUMMARISE, SEARCH, SPLIT = 1, 2, 4
SUBTREES = SUMMARISE | SEARCH | SPLIT
DONE, WAITING = 0, 1  # in Pool.counts


def advance(
    plan: Plan, data: Data, stored: Stored | None, categories: Categories | None, medians: Medians | None,
    rows: Rows, scratch: Scratch, pool: Pool, steps: int, first: int, last: int, part: int,
) -> None:  # fmt: skip
    """Take one step for the nodes ``first .. last`` of a level, or grow whole subtrees.

    In a level, a search covers one ``part`` of the draws, and node i's children go to ``waiting[2 i:]``.
    Subtrees grow depth first from the waiting nodes, while their rows are in the cache, until the pool
    is full or the nodes done hold ``last`` rows in all; another call carries on.
    """
    n_parts = pool.best.shape[1]
    while first < last:
        if steps == SUBTREES:
            index, slot, children = pool.counts[DONE], 0, pool.counts[WAITING] - 1
            if children < 0 or index == len(pool.nodes):
                return
            pool.nodes[index] = pool.waiting[children]
            pool.counts[DONE], pool.counts[WAITING] = index + 1, children
            first += pool.nodes[index]["size"]
        else:
            index, slot, children = first, first, 2 * first
            first += 1
            scratch.constant_until[:] = 0
        record, node, totals, best = (
            pool.nodes[index],
            pool.states[slot],
            pool.totals[slot],
            pool.best[slot, part],
        )
        if steps & SUMMARISE:
            summarise(plan, data, medians, rows, scratch, record, pool.values[index], node, totals)
        if steps == SUMMARISE or not node.is_open:
            continue

        first_draw = last_draw = plan.n_drawn
        if steps & SEARCH:
            forget(best)
            first_draw, last_draw = plan.n_drawn * part // n_parts, plan.n_drawn * (part + 1) // n_parts
        else:
            for other in range(1, n_parts):
                rival = pool.best[slot, other]
                if rival[FEATURE] >= 0:
                    offer(
                        best,
                        node,
                        rival[SCORE],
                        int(rival[FEATURE]),
                        int(rival[VARIANT]),
                        rival[CUT],
                        rival[MIDDLE],
                    )
        while True:
            search(
                plan,
                data,
                stored,
                categories,
                medians,
                rows,
                scratch,
                node,
                totals,
                best,
                first_draw,
                last_draw,
            )
            if steps == SEARCH or best[FEATURE] >= 0 or last_draw == plan.n_features:
                break
            first_draw, last_draw = last_draw, last_draw + 1

        if steps & SPLIT and best[FEATURE] >= 0:
            record.decrease = policy.decrease(
                plan, best[SCORE], node.weight, node.unit, node.weight_unit, rows.total_weight
            )
            if policy.is_enough(plan, record.decrease):
                _split(plan, data, stored, categories, rows, scratch, record, node, totals, best)
                _make_children(record, data.directions[record.feature], best[MIDDLE], pool.waiting, children)
                if steps == SUBTREES:
                    pool.counts[WAITING] += 2


@inline
def _split(
    plan: Plan, data: Data, stored: Stored | None, categories: Categories | None, rows: Rows, scratch: Scratch,
    record: Any, node: Any, totals: np.ndarray, best: np.ndarray,
) -> None:  # fmt: skip
    """Partition the node's rows, keeping their order, and describe the split in ``record``."""
    feature, variant, cut = int(best[FEATURE]), int(best[VARIANT]), best[CUT]
    keys, missing_left, categorical = scratch.keys, variant == 1, data.n_categories[feature] > 0
    order, weights = rows.order[node.start : node.start + node.size], rows.amounts[0, node.start :]
    read_values(data, stored, rows, scratch, node, feature)
    missing_row = -1  # a random subset hides its missing values among the other numbers
    if plan.random_splits:
        for cell in range(len(order) if categorical else 0):
            missing_row = cell if keys[cell] == np.inf else missing_row
        _, cut, missing_left = draw_threshold(keys, node.size, node, feature, data.n_categories[feature])
        if missing_row >= 0:
            missing_left = keys[missing_row] <= cut
    elif categories is not None and categorical:
        missing_left, cut = subset_sides(plan, categories, rows, scratch, node, totals, variant, cut), 0.0

    right_rows = rows.spare[node.start :]
    n_left = n_right = np.uint64(0)
    low, high, left_weight, any_missing = -np.inf, np.inf, 0, missing_row >= 0
    for cell in range(len(order)):
        key, row = keys[cell], order[cell]
        below, missing = key <= cut, key == np.inf
        goes_left = below | (missing & missing_left)
        order[n_left] = right_rows[n_right] = row
        n_left, n_right = n_left + np.uint64(goes_left), n_right + np.uint64(not goes_left)
        left_weight += weights[cell] * goes_left
        low, high = max(low, key if below else -np.inf), min(high, np.inf if below else key)
        any_missing |= missing
    for cell in range(n_right):
        order[n_left + cell] = right_rows[cell]
    if stored is not None:
        for cell in range(len(order)):
            stored.place_of[order[cell]] = node.start + cell

    record.feature, record.boundary = feature, node.start + np.int64(n_left)
    record.bottleneck = min(record.bottleneck, record.decrease)
    record.missing_left = missing_left if any_missing else 2 * left_weight > node.weight
    threshold = cut if plan.random_splits and high < np.inf else policy.threshold_between(low, high)
    record.threshold, record.gap_low, record.gap_high = (
        (np.nan, np.nan, np.nan) if categorical else (threshold, low, high)
    )


@inline
def _make_children(record: Any, direction: int, middle: float, waiting: np.ndarray, at: int) -> None:
    """The right child goes first, so that a stack yields the left."""
    for side in range(2):
        child = waiting[at + 1 - side]
        child.start = record.boundary if side else record.start
        child["size"] = (record.start + record["size"] if side else record.boundary) - child.start
        child.depth, child.parent, child.bottleneck = record.depth + 1, record.boundary, record.bottleneck
        child.key = policy.child_key(record.key, side)
        child.lower, child.upper = policy.child_bounds(
            direction * (1 - 2 * side), middle, record.lower, record.upper
        )


def list_subsets(
    data: Data, order: np.ndarray, splits: np.ndarray, seen: np.ndarray, subsets: np.ndarray
) -> int:
    """List the categories that oppose the missing values, as ``build_tree`` takes them. Returns how many."""
    count = 0
    for index in range(len(splits)):
        split = splits[index]
        stop = split.start + split["size"]
        for row in (
            order[split.boundary : stop] if split.missing_left else order[split.start : split.boundary]
        ):
            code = np.int64(value_at(data.matrix, row, split.feature))
            if seen[code] != split.boundary:
                seen[code], subsets[count] = split.boundary, np.int64(split.boundary) * MAX_CATEGORIES + code
                count += 1
    return count
