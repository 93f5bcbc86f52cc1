"""Splits of categories into two subsets. Each run is a category, and missing values are one more."""

from __future__ import annotations

import math
from collections.abc import Iterator

from gputree import criteria
from gputree.backend import arange, expand_ranges, namespace, scatter, where_true
from gputree.elementwise import to_float, where
from gputree.growth.level import WEIGHT, Level
from gputree.growth.runs import Pairs, Runs
from gputree.growth.scores import Splits, best_per_pair, score_runs, score_splits
from gputree.policy import CATEGORY_ORDERS, EXHAUSTIVE_CATEGORIES, tries_all_subsets
from gputree.problem import Array

ALL_SUBSETS = CATEGORY_ORDERS  # the variant whose cut is a mask of the categories on the left


def subset_splits(level: Level, pairs: Pairs, runs: Runs) -> list[Splits]:
    """Try every subset where the categories are few; otherwise sort them and cut as for numbers."""
    n_categories = runs.bounds[1:] - runs.bounds[:-1]
    exhaustive = tries_all_subsets(level.plan, n_categories)
    found = list(_all_subsets(level, pairs, runs, n_categories, exhaustive))
    position = runs.position()
    for variant, (order, usable) in enumerate(_orders(level, pairs, runs)):
        ordered = runs.reordered(order, level.plan.criterion == criteria.ABSOLUTE_ERROR)
        score, middle = score_runs(level, pairs, ordered, None)
        score = where((usable & ~exhaustive)[runs.pair], score, -math.inf)
        found.append(best_per_pair(pairs, runs.pair, score, variant, position, middle))
    return found


def runs_on_left(level: Level, pairs: Pairs, runs: Runs, variant: Array, cut: Array) -> Array:
    """Which categories each pair's split sends left."""
    xp = namespace(cut)
    position, variant, cut = runs.position(), variant[runs.pair], cut[runs.pair]
    left = (cut >> xp.minimum(position, EXHAUSTIVE_CATEGORIES)) & 1 == 1
    for number, (order, _) in enumerate(_orders(level, pairs, runs)):
        left = where(variant == number, scatter(order, position, order.shape[0], 0) <= cut, left)
    return left


def _orders(level: Level, pairs: Pairs, runs: Runs) -> Iterator[tuple[Array, Array]]:
    """The runs in order of their mean in each of the heaviest channels, and the pairs that have it."""
    xp, plan = namespace(runs.pair), level.plan
    first = int(plan.binary)  # the two classes give the same order, reversed
    totals = xp.take(level.totals[first:, :], pairs.node, axis=1)
    heaviest = xp.argsort(-totals, axis=0, stable=True)
    weight = to_float(runs.sums(WEIGHT))
    for variant in range(min(CATEGORY_ORDERS, plan.n_channels - first)):
        chosen = heaviest[variant, :]
        sums = xp.zeros_like(runs.pair)
        for channel in xp.unique_values(chosen):
            sums = where((chosen == channel)[runs.pair], runs.sums(int(channel) + first), sums)
        order = xp.argsort(to_float(sums) / weight, stable=True)
        usable = totals[chosen, arange(chosen.shape[0], chosen)] > 0
        yield order[xp.argsort(runs.pair[order], stable=True)], usable


def _all_subsets(
    level: Level, pairs: Pairs, runs: Runs, n_categories: Array, exhaustive: Array
) -> Iterator[Splits]:
    xp = namespace(n_categories)
    for count in range(2, EXHAUSTIVE_CATEGORIES + 1):
        chosen = where_true(exhaustive & (n_categories == count))
        if not chosen.shape[0]:
            continue
        # The last category stays on the right, so that no subset is tried twice.
        pair, mask = expand_ranges(xp.ones_like(chosen), xp.full_like(chosen, (1 << (count - 1)) - 1))
        first_run = runs.bounds[chosen][pair]

        def left(
            statistic: int, first_run: Array = first_run, mask: Array = mask, count: int = count
        ) -> Array:
            sums = runs.sums(statistic)
            return sum(sums[first_run + bit] * ((mask >> bit) & 1) for bit in range(count - 1))

        few = pairs.take(chosen)
        score, middle = score_splits(level, few.node[pair], None, left)
        yield best_per_pair(few, pair, score, ALL_SUBSETS, mask, middle)
