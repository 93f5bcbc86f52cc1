"""The heart of the array engine: one prefix sum scores every threshold, and one argmax picks the best."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from gputree.formulas import criteria, policy
from gputree.formulas.elementwise import to_float, where
from gputree.growth.array.blocks import Pairs
from gputree.growth.array.medians import median_scores
from gputree.growth.array.runs import Runs
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import COUNT, WEIGHT, Level
from gputree.problem import Array
from gputree.runtime.backend import arange, group_max, group_min, namespace, where_true
from gputree.runtime.threads import check_halt

MISSING_RIGHT, MISSING_LEFT = 0, 1


class Splits(NamedTuple):
    """Splits that may be made. In a tie within a feature, the lowest variant wins, then the lowest cut."""

    node: Array
    feature: Array
    lateness: Array
    score: Array
    variant: Array  # where missing values go, or which order of the categories is cut
    cut: Array  # the last rank on the left
    middle: Array  # halfway between the children's predictions; only monotonic constraints read it

    def take(self, index: Array) -> Splits:
        return Splits(*(field[index] for field in self))


class Candidates(Protocol):
    """Splits to try, pair by pair: one after each run, or one for each subset."""

    by_pair: Segments
    n_channels: int

    def left(self, statistic: int) -> Array:
        """The sum on each one's left side."""


class Scored(NamedTuple):
    """Forbidden candidates score -inf, and the others never less than 0."""

    by_pair: Segments
    score: Array
    middle: Array

    def only(self, allowed: Array) -> Scored:
        return self._replace(score=where(allowed, self.score, -math.inf))


def score_splits(
    level: Level, pairs: Pairs, candidates: Candidates, directions: Array | None = None
) -> Scored:
    plan, by_pair = level.plan, candidates.by_pair

    def of_node(per_node: Array) -> Array:
        return by_pair.spread(per_node[pairs.node])

    def sides(statistic: int) -> tuple[Array, Array]:
        left = candidates.left(statistic)
        return left, of_node(level.total(statistic)) - left

    left_weight, right_weight = sides(WEIGHT)
    allowed = right_weight > 0
    if plan.min_weight_fraction:
        least = of_node(level.least_weight)
        allowed &= (left_weight >= least) & (right_weight >= least)
    if plan.min_leaf > 1:
        left_count, right_count = sides(COUNT)
        allowed &= (left_count >= plan.min_leaf) & (right_count >= plan.min_leaf)

    if plan.criterion == criteria.ABSOLUTE_ERROR:
        assert isinstance(candidates, Runs)
        score, predictions = median_scores(
            level, by_pair.spread(pairs.node), candidates, directions is not None
        )
        score = criteria.median_score(score, left_weight, right_weight)
    else:
        weights = to_float(left_weight), to_float(right_weight)
        terms = 0.0
        for channel in range(plan.binary and plan.criterion == criteria.GINI, candidates.n_channels):
            check_halt()
            left_sum, right_sum = sides(channel)
            terms += criteria.channel_term(plan.criterion, to_float(left_sum), to_float(right_sum), *weights)
            if plan.criterion == criteria.POISSON:
                allowed &= ~criteria.starves(left_sum, right_sum)
        score = criteria.split_score(plan.criterion, terms, *weights)
        predictions = [
            criteria.mean_value(total, weight, of_node(level.origin), of_node(level.unit))
            for total, weight in [(left_sum, left_weight), (right_sum, right_weight)]
            if directions is not None
        ]

    if directions is None:
        return Scored(by_pair, score, score).only(allowed)
    direction, offsets = by_pair.spread(directions[pairs.feature]), (level.nodes.lower, level.nodes.upper)
    allowed &= policy.keeps_order(direction, *predictions, *map(of_node, offsets))
    return Scored(by_pair, score, policy.halfway(*predictions)).only(allowed)


def contenders(
    level: Level, pairs: Pairs, scored: Scored, variant: int, cut: Callable[[Array], Array]
) -> Splits:
    """The candidates that score highest in their node. ``cut`` gives the cuts of candidates by number."""
    xp, (by_pair, score, middle), n_nodes = namespace(pairs.node), scored, level.by_node.count
    highest = by_pair.max(score)
    if level.plan.n_drawn < level.plan.n_features:
        lateness = where(highest >= 0.0, to_float(pairs.lateness), math.inf)
        highest = where(lateness == group_min(lateness, pairs.node, n_nodes)[pairs.node], highest, -1.0)
    cutoff = xp.maximum(group_max(highest, pairs.node, n_nodes), 0.0)[pairs.node]
    best = where_true(score == by_pair.spread(where(highest == cutoff, cutoff, math.inf)))
    return Splits(
        *pairs.take(by_pair.find(best)), score[best], xp.full_like(best, variant), cut(best), middle[best]
    )


def joined(found: list[Splits]) -> Splits:
    concat = namespace(found[0].node).concat
    return found[0] if len(found) == 1 else Splits(*map(concat, zip(*found, strict=True)))


def best_per_node(level: Level, found: list[Splits]) -> Splits:
    """Each node's best split, in the order of the nodes."""
    splits = joined(found)
    kept, node = arange(splits.node.shape[0], level.rows), splits.node
    merits: list[Callable[[], Array]] = [
        lambda: -splits.lateness,
        lambda: splits.score[kept],
        lambda: policy.precedence(level.nodes.key[node], splits.feature[kept], splits.variant[kept]),
        lambda: -splits.cut[kept],
    ]
    for merit_of in merits[level.plan.n_drawn == level.plan.n_features :]:
        merit = to_float(merit_of())
        top = where_true(merit == group_max(merit, node, level.by_node.count)[node])
        kept, node = kept[top], node[top]
    return splits.take(kept[namespace(node).argsort(node, stable=True)])
