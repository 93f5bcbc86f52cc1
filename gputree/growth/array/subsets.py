"""Splits of categories into two subsets. Each run is a category, and missing values are one more."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gputree.formulas import splitting
from gputree.formulas.elementwise import to_float, where
from gputree.formulas.packing import pack
from gputree.formulas.splitting import CATEGORY_ORDERS, EXHAUSTIVE_CATEGORIES, PACKED
from gputree.growth.array.amounts import COUNT, WEIGHT
from gputree.growth.array.candidates import Sides
from gputree.growth.array.charge import credit_of_pairs
from gputree.growth.array.masks import all_subsets
from gputree.growth.array.runs import Runs
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import Level
from gputree.growth.array.thresholds import argmax_per_node, best_thresholds, score_splits
from gputree.growth.array.ties import Splits
from gputree.problem import Array
from gputree.runtime.backend import arange, namespace, scatter, to_device_of, to_host, where_true


def search_subsets(level: Level, runs: Runs, n_labels: Array) -> Iterator[Splits]:
    """Try every subset where the categories are few; otherwise sort them and cut as for numbers."""
    credit = credit_of_pairs(level, runs, n_labels) if level.plan.category_penalty else None
    exhaustive = splitting.tries_all_subsets(level.plan, runs.by_pair.sizes)
    for count in range(2, EXHAUSTIVE_CATEGORIES + 1):
        chosen = where_true(exhaustive & (runs.by_pair.sizes == count))
        if chosen.shape[0]:
            masks = all_subsets(runs, chosen, count)
            sides = Sides(level, replace(masks, credit=credit and partial(credit, chosen)), masks.left)
            yield argmax_per_node(sides, score_splits(sides))
    position = runs.position().__getitem__
    runs = replace(runs, credit=credit and partial(credit, arange(runs.by_pair.count, exhaustive)))
    for variant, order, usable in _orders(level, runs):
        eligible = runs.by_pair.spread(usable & ~exhaustive)
        ordered = replace(runs.reordered(order), cut=position, variant=variant, eligible=eligible)
        yield best_thresholds(level, ordered)


def subset_sides(level: Level, runs: Runs, variant: Array, cut: Array) -> Array:
    """Which categories each pair's split sends left."""
    xp = namespace(cut)
    position, variant, cut = runs.position(), runs.by_pair.spread(variant), runs.by_pair.spread(cut)
    left = (cut >> xp.minimum(position, EXHAUSTIVE_CATEGORIES)) & 1 == 1
    for number, order, _ in _orders(level, runs):
        left = where(variant == number, scatter(order, position, order.shape[0]) <= cut, left)
    return left


def _orders(level: Level, runs: Runs) -> Iterator[tuple[int, Array, Array]]:
    """Each variant that cuts an order of the runs, that order, and the pairs that have it."""
    for variant, (order, usable) in enumerate(_orders_by_mean(level, runs)):
        yield variant, order, usable
        if variant == 0 and splitting.limits_leaves(level.plan):
            stuck = _without_a_cut(level, runs.reordered(order))
            if stuck.shape[0]:
                yield PACKED, *_packed_order(level, runs, stuck)


def _sorted_within_pairs(runs: Runs, key: Array) -> Array:
    xp = namespace(key)
    order = xp.argsort(key, stable=True)
    return order[xp.argsort(runs.by_pair.ids[order], stable=True)]


def _orders_by_mean(level: Level, runs: Runs) -> Iterator[tuple[Array, Array]]:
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
        usable = totals[chosen, arange(chosen.shape[0], chosen)] > 0
        yield _sorted_within_pairs(runs, to_float(sums) / weight), usable


def _without_a_cut(level: Level, ordered: Runs) -> Array:
    """The pairs that this order cannot divide into leaves, though no one category is too large for that."""
    by_pair, sides = ordered.by_pair, Sides(level, ordered, ordered.prefix_sum)
    too_heavy = ordered.sums(WEIGHT) > sides.of_node(level.weight - level.least_weight)
    too_many = ordered.sums(COUNT) > sides.of_node(level.nodes.size - level.plan.min_leaf)
    is_settled = by_pair.sums(sides.are_large_enough() | too_heavy | too_many) > 0
    return where_true(~is_settled & ~splitting.tries_all_subsets(level.plan, by_pair.sizes))


def _packed_order(level: Level, runs: Runs, stuck: Array) -> tuple[Array, Array]:
    """An order with a cut that is allowed, and the pairs for which the host finds one."""
    xp, node, weight = namespace(stuck), runs.pairs.node[stuck], runs.sums(WEIGHT)
    by_pair = Segments.of_sizes(runs.by_pair.sizes[stuck])
    own = _sorted_within_pairs(runs, -weight)[by_pair.count_from(runs.by_pair.offsets[stuck])]
    weights, sizes = to_host(xp.stack([weight[own], runs.sums(COUNT)[own]])).tolist()
    limits = (level.weight - level.least_weight)[node], level.nodes.size[node] - level.plan.min_leaf
    spans = to_host(xp.stack([by_pair.offsets[:-1], by_pair.offsets[1:], *limits])).T.tolist()
    sides: Array = np.zeros(by_pair.length, np.int64)
    fits = [pack(weights[a:b], sizes[a:b], heaviest, most, sides[a:b]) for a, b, heaviest, most in spans]
    side = scatter(own, to_device_of(sides, own), runs.by_pair.length, 0)
    usable = scatter(stuck, to_device_of(np.array(fits, np.int64), own), runs.by_pair.count, 0)
    return _sorted_within_pairs(runs, side), usable > 0
