"""The level loop. Its frontier may hold nodes of several trees, so a forest is the same loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gputree import policy
from gputree.backend import (
    beside,
    namespace,
    where_true,
)
from gputree.elementwise import to_float
from gputree.growth.division import Division, divide
from gputree.growth.finder import Finder
from gputree.growth.journal import Journal
from gputree.growth.layout import build_tree
from gputree.growth.level import Frontier, Level, summarise
from gputree.growth.sample import Sample
from gputree.policy import Plan
from gputree.problem import Array, Target
from gputree.tree import Tree


def grow(
    finder: Finder,
    plan: Plan,
    target: Target,
    samples: Sequence[Sample],
    max_leaf_nodes: int | None,
    progress: Callable[[float], None],
) -> list[Tree]:
    """Grow a tree for each sample. All the samples' weights are whole, or none are."""
    nodes, rows, weights = roots(samples)
    journal = Journal(len(samples))
    n_rows = rows.shape[0]
    for depth in range(plan.max_depth + 1):
        level = summarise(plan, target.n_classes, target.values, nodes, rows, weights, samples[0].whole)
        if depth == 0:
            finder.start(level)
        may_split = policy.may_split(plan, depth, nodes.size, level.weight, level.least_weight)
        open_nodes = where_true(may_split & ~level.pure)
        division = divide(finder, level, finder.find(level, open_nodes)) if open_nodes.shape[0] else None
        journal.add(level, depth, division)
        if division is None:
            break
        wanted = None if max_leaf_nodes is None else journal.best_first(max_leaf_nodes)[division.splits.node]
        nodes, source, n_left = children(finder, level, division, wanted)
        if not source.shape[0]:
            break
        rows, weights = rows[source], None if weights is None else weights[source]
        finder.advance(source, n_left)
        progress(max(1 - rows.shape[0] / n_rows, (depth + 1) / (plan.max_depth + 1)))
    return [
        build_tree(*records, plan, target.n_classes, sample, max_leaf_nodes)
        for sample, records in zip(samples, journal.by_tree(), strict=True)
    ]


def roots(samples: Sequence[Sample]) -> tuple[Frontier, Array, Array | None]:
    """The first level's nodes, rows and weights."""
    like = samples[0].rows
    xp = namespace(like)
    total = beside(np.array([sample.total for sample in samples]), like)
    size = beside(np.array([sample.rows.shape[0] for sample in samples]), like)
    zero, infinity = xp.zeros_like(size), xp.full_like(total, math.inf)
    key = beside(np.array([policy.root_key(sample.seed) for sample in samples]), like)
    nodes = Frontier(
        beside(np.arange(len(samples)), like), zero, size, zero, key, -infinity, infinity, infinity, total
    )
    weights = None
    if any(sample.weights is not None for sample in samples):
        weights = xp.concat(
            [to_float(xp.ones_like(each.rows)) if each.weights is None else each.weights for each in samples]
        )
    return nodes, xp.concat([sample.rows for sample in samples]), weights


def children(
    finder: Finder, level: Level, division: Division, wanted: Array | None
) -> tuple[Frontier, Array, int]:
    """The next level: all the left children, then all the right. Also the places that its rows come from."""
    xp, splits, record = finder.xp, division.splits, division.record
    parent = Frontier(*(field[splits.node] for field in level.nodes))
    parent = parent._replace(parent=record["boundary"], bottleneck=record["bottleneck"])
    left_size = record["boundary"] - parent.start
    halves, sources = [], []
    for side, half, member in [
        (0, parent._replace(size=left_size), division.goes_left),
        (1, parent._replace(start=record["boundary"], size=parent.size - left_size), ~division.goes_left),
    ]:
        half = half._replace(key=policy.child_key(parent.key, side))
        if finder.directions is not None:
            direction = finder.directions[splits.feature] * (1 - 2 * side)
            lower, upper = policy.child_bounds(direction, splits.middle, parent.lower, parent.upper)
            half = half._replace(lower=lower, upper=upper)
        if wanted is not None:
            half, member = Frontier(*(field[wanted] for field in half)), member & wanted[division.split_of]
        halves.append(half)
        sources.append(division.place[member])
    nodes = Frontier(*(xp.concat(fields) for fields in zip(*halves, strict=True)))
    return nodes, xp.concat(sources), sources[0].shape[0]
