"""Runs: the rows of a node that share one value of a feature. A split can fall only between two runs.

For two nodes and one feature:

    pair          0  0  0  0  1  1
    value         5  2  5  9  4  4
    runs          [2] [5 5] [9] | [4 4]     pair = 0 0 0 1,  bounds = 0 3 4
    before(COUNT) 0   1     3   4       6
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from gputree.backend import (
    arange,
    beside,
    expand_ranges,
    group_sums,
    namespace,
    prefix_sum,
    sort_with,
    where_true,
)
from gputree.growth.level import COUNT, WEIGHT, Level
from gputree.problem import Array


class Pairs(NamedTuple):
    """Features to try in nodes. A *cell* is one row of one pair."""

    node: Array
    feature: Array
    lateness: Array  # 0 among the features first drawn; after those, the earliest that can split wins

    def take(self, index: Array) -> Pairs:
        return Pairs(*(field[index] for field in self))

    def cells(self, level: Level) -> tuple[Array, Array]:
        """Each cell's pair and place."""
        return expand_ranges(level.bounds[self.node], level.nodes.size[self.node])


@dataclass
class Runs:
    pair: Array  # per run, ascending
    rank: Array  # per run
    bounds: Array  # (pairs + 1,) runs
    before: Callable[[int], Array]  # a statistic's prefix sum over the runs, (runs + 1,)
    places: Array | None = None  # per cell, run by run; only absolute error reads them

    def left(self, statistic: int) -> Array:
        """The sum over each run and those before it in its pair: the left side of a split after it."""
        before = self.before(statistic)
        return before[1:] - before[self.bounds[:-1]][self.pair]

    def sums(self, statistic: int) -> Array:
        before = self.before(statistic)
        return before[1:] - before[:-1]

    def position(self) -> Array:
        """Each run's number within its pair."""
        return arange(self.pair.shape[0], self.pair) - self.bounds[self.pair]

    def reordered(self, order: Array, with_places: bool) -> Runs:
        """The same runs in another order within each pair."""
        places = None
        if with_places and self.places is not None:
            places = self.places[expand_ranges(self.before(COUNT)[order], self.sums(COUNT)[order])[1]]
        return Runs(
            self.pair, self.rank[order], self.bounds, lambda s: prefix_sum(self.sums(s)[order]), places
        )


def run_bounds(keys: Array) -> Array:
    """Where each run of equal keys starts, and where the last ends."""
    xp = namespace(keys)
    edge = beside([True], keys)
    return where_true(xp.concat([edge, keys[1:] != keys[:-1], edge]))


def sorted_runs(level: Level, pair: Array, place: Array, rank: Array, n_pairs: int, n_ranks: int) -> Runs:
    """Sort the cells, so that a statistic's prefix sum over the runs is read from the one over the cells."""
    xp = namespace(pair)
    shift = n_ranks.bit_length()
    keys, place = sort_with(pair << shift | rank, n_pairs << shift, place, level.rows.shape[0])
    edges = run_bounds(keys)
    amounts = level.amounts.take(place)
    all_distinct = edges.shape[0] > keys.shape[0]
    keys = keys if all_distinct else keys[edges[:-1]]

    def before(statistic: int) -> Array:
        column = amounts.column(statistic)
        if column is None:
            return edges
        return prefix_sum(column) if all_distinct else prefix_sum(column)[edges]

    pair = keys >> shift
    bounds = xp.searchsorted(pair, arange(n_pairs + 1, pair))
    return Runs(pair, keys & ((1 << shift) - 1), bounds, before, place)


def counted_runs(level: Level, pair: Array, place: Array, rank: Array, n_ranks: Array) -> Runs:
    """Add each cell to a slot for its pair and rank. Quicker than sorting when the slots are few."""
    xp = namespace(pair)
    first_slot = prefix_sum(n_ranks)
    n_slots = int(first_slot[-1])
    slot = first_slot[pair] + rank
    amounts = level.amounts.take(place)
    channels = amounts.channel_sums(slot, n_slots)
    if level.plan.classify:
        weight = xp.sum(channels, axis=0) // level.plan.n_outputs
    else:
        weight = group_sums(amounts.weight, slot, n_slots)
    used = where_true(weight)

    @cache
    def count() -> Array:
        return weight if amounts.weight is None else group_sums(None, slot, n_slots)

    def before(statistic: int) -> Array:
        sums = channels[statistic, :] if statistic >= 0 else weight if statistic == WEIGHT else count()
        return prefix_sum(sums[used])

    bounds = xp.searchsorted(used, first_slot)
    run_pair = xp.searchsorted(first_slot, used, side="right") - 1
    return Runs(run_pair, used - first_slot[run_pair], bounds, before)
