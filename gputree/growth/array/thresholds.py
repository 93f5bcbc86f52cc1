"""The heart of the array engine: a prefix sum, a score and an argmax, for a whole level at once."""

import math
from typing import NamedTuple

from gputree.formulas import fixed_point, splitting, stopping
from gputree.formulas.elementwise import to_float, where
from gputree.growth.array.amounts import batches
from gputree.growth.array.candidates import Sides
from gputree.growth.array.medians import score_medians
from gputree.growth.array.runs import Runs
from gputree.growth.array.summary import Level
from gputree.growth.array.ties import Splits
from gputree.problem import Array
from gputree.runtime.backend import add_in_order, group_max, group_min, namespace, where_true
from gputree.runtime.threads import check_halt


def best_thresholds(level: Level, runs: Runs) -> Splits:
    """Each node's best thresholds. A run is a node's rows that share one value of one feature."""
    sides = Sides(level, runs, left=runs.prefix_sum)  # the right is the node's total less the left
    scores = score_splits(sides)  # every threshold of every node at once
    return argmax_per_node(sides, scores)


class Scores(NamedTuple):
    score: Array  # -inf if the split is forbidden, and otherwise at least 0
    middle: Array  # see Splits


def score_splits(sides: Sides) -> Scores:
    level, candidates, plan = sides.level, sides.candidates, sides.level.plan
    score, predictions = score_medians(sides) if plan.by_median else _score_sums(sides)
    allowed, middle = sides.are_large_enough(), score
    if candidates.eligible is not None:
        allowed &= candidates.eligible
    if plan.monotonic:
        direction = candidates.by_pair.spread(plan.directions[candidates.pairs.feature])
        left, right = predictions
        lower, upper = sides.of_node(level.nodes.lower), sides.of_node(level.nodes.upper)
        allowed &= stopping.keeps_order(direction, left, right, lower, upper)
        middle = splitting.halfway(left, right)
    return Scores(where(allowed, score, -math.inf), middle)


def _score_sums(sides: Sides) -> tuple[Array, list[Array]]:
    """The score of an additive criterion, and each side's prediction if monotonic constraints need it."""
    level, plan, criterion = sides.level, sides.level.plan, sides.level.plan.criterion
    assert criterion.term is not None
    terms, weights = 0.0, [to_float(weight) for weight in sides.weights]
    for channels in batches(plan.first_scored, sides.candidates.n_channels, weights[0].shape[0]):
        check_halt()
        sums = sides.sums(channels)
        term = criterion.term(*map(to_float, sums), *weights)
        terms = add_in_order(terms, where(stopping.starves(*sums), -math.inf, term) if plan.is_rate else term)
    score = criterion.score(terms, *weights)
    if not plan.monotonic:
        return score, []
    scale = sides.of_node(level.origin), sides.of_node(level.unit)
    last = sums if sums[0].ndim == 1 else [side[-1, :] for side in sums]
    return score, [fixed_point.mean_value(*side, *scale) for side in zip(last, sides.weights, strict=True)]


def argmax_per_node(sides: Sides, scores: Scores) -> Splits:
    """The candidates that score highest in their node. ``ties.keep_best`` chooses among equals."""
    level, candidates, (score, middle) = sides.level, sides.candidates, scores
    xp, pairs, by_pair, n_nodes = namespace(score), candidates.pairs, candidates.by_pair, level.by_node.count
    highest = merit = by_pair.max(score)
    credit = xp.ones_like(highest)
    if candidates.credit is not None:
        credit = candidates.credit(highest)
        merit = where(credit > 0.0, highest * credit, -math.inf)
    if level.plan.n_drawn < level.plan.n_features:
        lateness = where(merit >= 0.0, to_float(pairs.lateness), math.inf)
        merit = where(lateness == group_min(lateness, pairs.node, n_nodes)[pairs.node], merit, -1.0)
    top = xp.maximum(group_max(merit, pairs.node, n_nodes), 0.0)[pairs.node]
    best = where_true(score == by_pair.spread(where(merit == top, highest, math.inf)))
    pair, variant = by_pair.find(best), xp.full_like(best, candidates.variant)
    return Splits(*pairs.take(pair), merit[pair], variant, candidates.cut(best), middle[best], credit[pair])
