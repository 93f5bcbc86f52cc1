"""Splits of categories into two subsets. Each run is a category, and missing values are one more."""

from __future__ import annotations

from collections.abc import Iterator

from gputree.formulas.elementwise import to_float, where
from gputree.formulas.policy import CATEGORY_ORDERS, EXHAUSTIVE_CATEGORIES, tries_all_subsets
from gputree.growth.array.blocks import Pairs
from gputree.growth.array.runs import Runs
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import WEIGHT, Level
from gputree.growth.array.thresholds import Splits, contenders, score_splits
from gputree.problem import Array
from gputree.runtime.backend import arange, namespace, scatter, to_host, where_true

ALL_SUBSETS = CATEGORY_ORDERS  # the variant whose cut is a mask of the categories on the left


def subset_splits(level: Level, pairs: Pairs, runs: Runs) -> Iterator[Splits]:
    """Try every subset where the categories are few; otherwise sort them and cut as for numbers."""
    exhaustive = tries_all_subsets(level.plan, runs.by_pair.sizes)
    yield from _all_subsets(level, pairs, runs, exhaustive)
    position = runs.position()
    for variant, (order, usable) in enumerate(_orders(level, pairs, runs)):
        scored = score_splits(level, pairs, runs.reordered(order))
        scored = scored.only(runs.by_pair.spread(usable & ~exhaustive))
        yield contenders(level, pairs, scored, variant, position.__getitem__)


def runs_on_left(level: Level, pairs: Pairs, runs: Runs, variant: Array, cut: Array) -> Array:
    """Which categories each pair's split sends left."""
    xp = namespace(cut)
    position, variant, cut = runs.position(), runs.by_pair.spread(variant), runs.by_pair.spread(cut)
    left = (cut >> xp.minimum(position, EXHAUSTIVE_CATEGORIES)) & 1 == 1
    for number, (order, _) in enumerate(_orders(level, pairs, runs)):
        left = where(variant == number, scatter(order, position, order.shape[0]) <= cut, left)
    return left


def _orders(level: Level, pairs: Pairs, runs: Runs) -> Iterator[tuple[Array, Array]]:
    """The runs in order of their mean in each of the heaviest channels, and the pairs that have it."""
    xp, plan = namespace(pairs.node), level.plan
    pair = runs.by_pair.ids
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


def _all_subsets(level: Level, pairs: Pairs, runs: Runs, exhaustive: Array) -> Iterator[Splits]:
    for count in range(2, EXHAUSTIVE_CATEGORIES + 1):
        chosen = where_true(exhaustive & (runs.by_pair.sizes == count))
        if chosen.shape[0]:
            subsets, few = _Subsets(runs, chosen, count), pairs.take(chosen)
            yield contenders(
                level, few, score_splits(level, few, subsets), ALL_SUBSETS, subsets.mask.__getitem__
            )


class _Subsets:
    """The subsets of pairs that have ``count`` categories. The last stays right, so none is tried twice."""

    def __init__(self, runs: Runs, chosen: Array, count: int) -> None:
        self.runs, self.n_bits, self.n_channels = runs, count - 1, runs.n_channels
        n_masks, n_pairs = (1 << self.n_bits) - 1, chosen.shape[0]
        self.by_pair = Segments(arange(n_pairs + 1, chosen) * n_masks, n_pairs * n_masks)
        self.mask = self.by_pair.count_from(namespace(chosen).ones_like(chosen))
        self.first_run = self.by_pair.spread(runs.by_pair.offsets[chosen])

    def left(self, statistic: int) -> Array:
        sums = self.runs.sums(statistic)
        return sum(sums[self.first_run + bit] * ((self.mask >> bit) & 1) for bit in range(self.n_bits))
