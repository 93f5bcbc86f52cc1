"""The array engine's split finder: the best split of every open node of a level, all at once."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gputree import criteria, policy
from gputree.backend import arange, group_max, group_min, namespace, scatter, where_true
from gputree.elementwise import where
from gputree.growth.columns import Columns
from gputree.growth.level import Level
from gputree.growth.runs import Pairs, Runs, counted_runs, sorted_runs
from gputree.growth.scores import (
    MISSING_LEFT,
    MISSING_RIGHT,
    Splits,
    best_per_node,
    best_per_pair,
    score_runs,
)
from gputree.growth.subsets import runs_on_left, subset_splits
from gputree.problem import Array
from gputree.threads import run_items

# Cells per block of features. A CPU wants a block in its cache; a GPU wants few launches.
HOST_BLOCK_CELLS, DEVICE_BLOCK_CELLS = 1 << 17, 1 << 25
CELLS_IN_FLIGHT = 1 << 22  # over all threads, unless one feature's are more


class Finder:
    def __init__(self, columns: Columns, directions: Array | None, n_threads: int = 1) -> None:
        self.columns, self.directions, self.n_threads = columns, directions, n_threads
        self.xp = namespace(columns.like)
        self.block_cells = HOST_BLOCK_CELLS if self.xp is np else DEVICE_BLOCK_CELLS

    def find(self, level: Level, nodes: Array) -> Splits:
        """The best split of each of these nodes that has one, drawing more features while none can."""
        n_features, found = level.plan.n_features, []
        first, last = 0, level.plan.n_drawn
        while True:
            found.append(self.search_draws(level, nodes, range(first, last)))
            if last < n_features:
                split = found[-1].node
                nodes = nodes[scatter(split, self.xp.ones_like(split), level.weight.shape[0], 0)[nodes] == 0]
            if last == n_features or not nodes.shape[0]:
                return found[0] if len(found) == 1 else best_per_node(level, found)
            first, last = last, min(4 * last, n_features)

    def search_draws(self, level: Level, nodes: Array, draws: range) -> Splits:
        """Search a range of each node's draws, in blocks of features that fit the memory budget."""
        step = self.draws_per_block(level, nodes)
        best: dict[int, list[Splits]] = {}

        def search_block(block: int, worker: int) -> None:
            pairs = drawn_pairs(level, nodes, draws[block * step : (block + 1) * step])
            with np.errstate(all="ignore"):  # a split with an empty side divides by zero, and is forbidden
                found = list(self.search(level, pairs))
            best[worker] = [best_per_node(level, found + best.get(worker, []))]

        n_threads = min(self.n_threads, max(1, CELLS_IN_FLIGHT // max(self.block_cells, level.rows.shape[0])))
        run_items(search_block, math.ceil(len(draws) / step), n_threads)
        found = [splits for (splits,) in best.values()]
        return found[0] if len(found) == 1 else best_per_node(level, found)

    def draws_per_block(self, level: Level, nodes: Array) -> int:
        return max(1, self.block_cells // level.rows.shape[0])

    def search(self, level: Level, pairs: Pairs) -> Iterator[Splits]:
        if level.plan.random_splits:
            pair, place = pairs.cells(level)
            goes_left, _ = self.random_sides(level, pairs, pair, place)
            runs = self.runs(
                level,
                pair,
                place,
                where(goes_left, 0, self.xp.ones_like(pair)),
                self.xp.full_like(pairs.node, 2),
            )
            score, middle = score_runs(level, pairs, runs, self.directions)
            yield best_per_pair(pairs, runs.pair, score, MISSING_RIGHT, runs.rank, middle)
            return
        if self.columns.any_categorical:
            categorical = self.columns.categorical[pairs.feature]
            for group, runs in self.ranked_runs(level, pairs.take(where_true(categorical))):
                yield from subset_splits(level, group, runs)
            pairs = pairs.take(where_true(~categorical))
        yield from self.search_ordered(level, pairs)

    def search_ordered(self, level: Level, pairs: Pairs) -> Iterator[Splits]:
        for group, runs in self.ranked_runs(level, pairs):
            yield from self.threshold_splits(level, group, runs)

    def threshold_splits(self, level: Level, pairs: Pairs, runs: Runs) -> Iterator[Splits]:
        for variant, ordered, score, middle in self.scored_thresholds(level, pairs, runs):
            yield best_per_pair(pairs, runs.pair, score, variant, ordered.rank, middle)

    def scored_thresholds(
        self, level: Level, pairs: Pairs, runs: Runs
    ) -> Iterator[tuple[int, Runs, Array, Array]]:
        """Score the split after each run with the missing values last, and again with them first."""
        yield MISSING_RIGHT, runs, *score_runs(level, pairs, runs, self.directions)
        if not self.columns.any_missing:
            return
        last = runs.bounds[1:] - 1
        missing = runs.rank[last] == self.columns.missing_rank[pairs.feature]
        if self.xp.any(missing):
            first = runs.position() == 0
            order = where(first, last[runs.pair], arange(first.shape[0], last) - 1)
            rotated = runs.reordered(order, level.plan.criterion == criteria.ABSOLUTE_ERROR)
            score, middle = score_runs(level, pairs, rotated, self.directions)
            yield MISSING_LEFT, rotated, where(missing[runs.pair] & ~first, score, -math.inf), middle

    def ranked_runs(self, level: Level, pairs: Pairs) -> Iterator[tuple[Pairs, Runs]]:
        """The runs of the pairs, in up to two groups: those best counted and those best sorted."""
        n_ranks = self.columns.missing_rank[pairs.feature] + 1
        counts = self.should_count(level, n_ranks, level.nodes.size[pairs.node])
        for members in (where_true(counts), where_true(~counts)):
            if members.shape[0]:
                group = pairs.take(members)
                pair, place = group.cells(level)
                rank = self.columns.ranks(level.rows[place], group.feature[pair])
                yield group, self.runs(level, pair, place, rank, n_ranks[members])

    def should_count(self, level: Level, n_ranks: Array | int, n_cells: Array | int) -> Array:
        usable = self.xp is np and level.plan.criterion != criteria.ABSOLUTE_ERROR
        return n_ranks * level.plan.n_channels <= (4 if usable else 0) * n_cells

    def runs(self, level: Level, pair: Array, place: Array, rank: Array, n_ranks: Array) -> Runs:
        if self.xp is np and self.should_count(level, int(n_ranks.sum()), pair.shape[0]):
            return counted_runs(level, pair, place, rank, n_ranks)
        return sorted_runs(level, pair, place, rank, n_ranks.shape[0], self.columns.rank_limit)

    def random_sides(self, level: Level, pairs: Pairs, pair: Array, place: Array) -> tuple[Array, Array]:
        """Whether each cell goes left at its pair's random threshold, and the thresholds."""
        key, n_pairs = level.nodes.key[pairs.node], pairs.node.shape[0]
        values = self.columns.values(level.rows[place], pairs.feature[pair])
        if self.columns.any_categorical:
            hashed = policy.random_category_value(key[pair], pairs.feature[pair], values)
            values = where(self.columns.categorical[pairs.feature][pair], hashed, values)
        missing = self.xp.isnan(values)
        low = group_min(where(missing, math.inf, values), pair, n_pairs)
        high = group_max(where(missing, -math.inf, values), pair, n_pairs)
        threshold = policy.random_threshold(key, pairs.feature, low, high)
        missing_left = policy.random_missing_left(key, pairs.feature, low, high)
        return where(missing, missing_left[pair], values <= threshold[pair]), threshold

    def sides(self, level: Level, splits: Splits, pair: Array, place: Array) -> tuple[Array, Array | None]:
        """Whether each cell of these splits goes left, and the thresholds if they are random."""
        pairs = Pairs(splits.node, splits.feature, splits.lateness)
        if level.plan.random_splits:
            return self.random_sides(level, pairs, pair, place)
        rank = self.columns.ranks(level.rows[place], splits.feature[pair])
        left = rank <= splits.cut[pair]
        if self.columns.any_missing:
            left |= (rank == self.columns.missing_rank[splits.feature][pair]) & (
                splits.variant == MISSING_LEFT
            )[pair]
        if self.columns.any_categorical:
            categorical = self.columns.categorical[splits.feature]
            rank = where(categorical[pair], rank, 0)
            n_ranks = where(categorical, self.columns.missing_rank[splits.feature] + 1, 1)
            runs, limit = self.runs(level, pair, place, rank, n_ranks), self.columns.rank_limit
            run = self.xp.searchsorted(runs.pair * limit + runs.rank, pair * limit + rank)
            left = where(
                categorical[pair], runs_on_left(level, pairs, runs, splits.variant, splits.cut)[run], left
            )
        return left, None

    def start(self, level: Level) -> None:
        """Hear of the roots of new trees."""

    def advance(self, source: Array, n_left: int) -> None:
        """Hear that the next level's rows come from these places, the left children's first."""


def drawn_pairs(level: Level, nodes: Array, draws: range) -> Pairs:
    """The pairs of each of the draws in each of the nodes."""
    plan, n_nodes = level.plan, nodes.shape[0]
    index = arange(len(draws) * n_nodes, nodes)
    node, draw = nodes[index % n_nodes], index // n_nodes + draws.start
    sampled = plan.n_drawn < plan.n_features
    feature = policy.shuffled(level.nodes.key[node], draw, plan.n_features) if sampled else draw
    return Pairs(node, feature, where(draw < plan.n_drawn, 0, draw))
