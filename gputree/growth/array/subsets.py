"""Splits of categories into two subsets. Each run is a category, and missing values are one more."""

from collections.abc import Iterator
from dataclasses import replace

from gputree.formulas.elementwise import to_float, where
from gputree.formulas.splitting import ALL_SUBSETS, CATEGORY_ORDERS, EXHAUSTIVE_CATEGORIES, tries_all_subsets
from gputree.growth.array.candidates import Candidates, Sides
from gputree.growth.array.runs import Runs
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import WEIGHT, Level
from gputree.growth.array.thresholds import argmax_per_node, best_thresholds, score_splits
from gputree.growth.array.ties import Splits
from gputree.problem import Array
from gputree.runtime.backend import arange, namespace, scatter, to_host, where_true


def search_subsets(level: Level, runs: Runs) -> Iterator[Splits]:
    """Try every subset where the categories are few; otherwise sort them and cut as for numbers."""
    exhaustive = tries_all_subsets(level.plan, runs.by_pair.sizes)
    for count in range(2, EXHAUSTIVE_CATEGORIES + 1):
        chosen = where_true(exhaustive & (runs.by_pair.sizes == count))
        if chosen.shape[0]:
            yield _try_all_subsets(level, runs, chosen, count)
    position = runs.position().__getitem__
    for variant, (order, usable) in enumerate(_order_categories(level, runs)):
        eligible = runs.by_pair.spread(usable & ~exhaustive)
        ordered = replace(runs.reordered(order), cut=position, variant=variant, eligible=eligible)
        yield best_thresholds(level, ordered)


def subset_sides(level: Level, runs: Runs, variant: Array, cut: Array) -> Array:
    """Which categories each pair's split sends left."""
    xp = namespace(cut)
    position, variant, cut = runs.position(), runs.by_pair.spread(variant), runs.by_pair.spread(cut)
    left = (cut >> xp.minimum(position, EXHAUSTIVE_CATEGORIES)) & 1 == 1
    for number, (order, _) in enumerate(_order_categories(level, runs)):
        left = where(variant == number, scatter(order, position, order.shape[0]) <= cut, left)
    return left


def _order_categories(level: Level, runs: Runs) -> Iterator[tuple[Array, Array]]:
    """The runs in order of their mean in each of the heaviest channels, and the pairs that have it."""
    pairs, pair, plan = runs.pairs, runs.by_pair.ids, level.plan
    xp = namespace(pair)
    first = int(plan.binary)  # the two classes give the same order, reversed
    totals = xp.take(level.totals[first : runs.n_channels, :], pairs.node, axis=1)
    heaviest = xp.argsort(-totals, axis=0, stable=True)
    weight = to_float(runs.sums(WEIGHT))
    for variant in range(min(CATEGORY_ORDERS, runs.n_channels - first)):
        chosen = heaviest[variant, :]
        sums = xp.zeros_like(pair)
        for channel in to_host(xp.unique_values(chosen)).tolist():
            sums = where((chosen == channel)[pair], runs.sums(channel + first), sums)
        order = xp.argsort(to_float(sums) / weight, stable=True)
        usable = totals[chosen, arange(chosen.shape[0], chosen)] > 0
        yield order[xp.argsort(pair[order], stable=True)], usable


def _try_all_subsets(level: Level, runs: Runs, chosen: Array, count: int) -> Splits:
    """For the chosen pairs, which have ``count`` categories. The last stays right, so none is tried twice."""
    n_masks, n_pairs = (1 << (count - 1)) - 1, chosen.shape[0]
    by_pair = Segments(arange(n_pairs + 1, chosen) * n_masks, n_pairs * n_masks)
    mask = by_pair.count_from(namespace(chosen).ones_like(chosen))
    first_run = by_pair.spread(runs.by_pair.offsets[chosen])

    def left(statistic: int) -> Array:
        sums = runs.sums(statistic)
        return sum(sums[first_run + bit] * ((mask >> bit) & 1) for bit in range(count - 1))

    subsets = Candidates(runs.pairs.take(chosen), by_pair, runs.n_channels, mask.__getitem__)
    sides = Sides(level, replace(subsets, variant=ALL_SUBSETS), left)
    return argmax_per_node(sides, score_splits(sides))
