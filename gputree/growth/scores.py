"""The heart of the array engine: one prefix sum scores every threshold, and one argmax picks the best."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from gputree import criteria, policy
from gputree.backend import group_max, group_min, namespace, where_true
from gputree.elementwise import to_float, to_int, where
from gputree.growth.level import COUNT, WEIGHT, Level
from gputree.growth.medians import median_scores
from gputree.growth.runs import Pairs, Runs
from gputree.problem import Array
from gputree.threads import check_halt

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


def score_splits(
    level: Level, node: Array, direction: Array | None, left: Callable[[int], Array], runs: Runs | None = None
) -> tuple[Array, Array]:
    """The score and middle of each candidate split, given the sums on its left. Forbidden ones score -inf."""
    plan = level.plan
    left_weight = left(WEIGHT)
    right_weight = level.weight[node] - left_weight
    least = level.least_weight[node] if plan.min_weight_fraction else 1
    allowed = (left_weight >= least) & (right_weight >= least)
    if plan.min_leaf > 1:
        left_count = left(COUNT)
        allowed &= (left_count >= plan.min_leaf) & (level.nodes.size[node] - left_count >= plan.min_leaf)

    if plan.criterion == criteria.ABSOLUTE_ERROR:
        assert runs is not None
        score, predictions = median_scores(level, node, runs, with_predictions=direction is not None)
        score = criteria.median_score(score, left_weight, right_weight)
    else:
        weights = to_float(left_weight), to_float(right_weight)
        terms = 0.0
        for channel in range(plan.binary and plan.criterion == criteria.GINI, plan.n_channels):
            check_halt()
            left_sum = left(channel)
            right_sum = level.total(channel)[node] - left_sum
            terms += criteria.channel_term(plan.criterion, to_float(left_sum), to_float(right_sum), *weights)
            if plan.criterion == criteria.POISSON:
                allowed &= ~criteria.starves(left_sum, right_sum)
        score = criteria.split_score(plan.criterion, terms, *weights)
        predictions = [
            criteria.mean_value(total, weight, level.origin[node], level.unit[node])
            for total, weight in [(left_sum, left_weight), (right_sum, right_weight)]
            if direction is not None
        ]

    if direction is None:
        return where(allowed, score, -math.inf), score
    allowed &= policy.keeps_order(direction, *predictions, level.nodes.lower[node], level.nodes.upper[node])
    return where(allowed, score, -math.inf), policy.halfway(*predictions)


def score_runs(level: Level, pairs: Pairs, runs: Runs, directions: Array | None) -> tuple[Array, Array]:
    """Score the split after each run."""
    direction = None if directions is None else directions[pairs.feature][runs.pair]
    return score_splits(level, pairs.node[runs.pair], direction, runs.left, runs)


def best_per_pair(pairs: Pairs, pair: Array, score: Array, variant: int, cut: Array, middle: Array) -> Splits:
    """The first of the highest-scoring candidates of each pair that has an allowed one."""
    xp, n_pairs = namespace(score), pairs.node.shape[0]
    highest = xp.maximum(group_max(score, pair, n_pairs), 0.0)  # allowed scores are never negative
    tied = where_true(score == highest[pair])
    first = group_min(to_float(tied), pair[tied], n_pairs)
    best = to_int(first[first < math.inf])
    return Splits(*pairs.take(pair[best]), score[best], xp.full_like(best, variant), cut[best], middle[best])


def best_per_node(level: Level, found: list[Splits]) -> Splits:
    """Each node's best split, in no particular order of nodes."""
    xp = namespace(level.rows)
    splits = Splits(*(xp.concat(fields) for fields in zip(*found, strict=True)))
    merits: list[Callable[[Splits], Array]] = [
        lambda splits: -splits.lateness,
        lambda splits: splits.score,
        lambda splits: policy.precedence(level.nodes.key[splits.node], splits.feature, splits.variant),
        lambda splits: -splits.cut,
    ]
    for merit_of in merits:
        merit = to_float(merit_of(splits))
        top = group_max(merit, splits.node, level.weight.shape[0])
        splits = splits.take(where_true(merit == top[splits.node]))
    return splits
