"""The level loop. Its frontier may hold nodes of several trees, so a forest is the same loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gputree.formulas import policy
from gputree.formulas.elementwise import to_float
from gputree.formulas.policy import Plan
from gputree.growth.array.finder import Finder
from gputree.growth.array.journal import Journal
from gputree.growth.array.partition import divide
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import Frontier, summarise
from gputree.growth.layout import build_tree
from gputree.growth.sample import Sample
from gputree.problem import Array, Target
from gputree.runtime.backend import namespace, to_device_of, where_true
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
    nodes, by_node, rows, weights = roots(samples)
    journal = Journal(finder.columns.is_categorical)
    n_rows, source = rows.shape[0], None
    for depth in range(plan.max_depth + 1):
        level = summarise(
            plan, target.n_classes, target.values, nodes, by_node, rows, weights, samples[0].integer_weights
        )
        journal.add_nodes(level)
        may_split = policy.may_split(plan, depth, nodes.size, level.weight, level.least_weight)
        open_nodes = where_true(may_split & ~level.pure)
        if not open_nodes.shape[0]:
            break
        finder.enter(level, source)
        division = divide(finder, level, finder.find(level, open_nodes), max_leaf_nodes is not None)
        if division is None:
            break
        journal.add_splits(division)
        if max_leaf_nodes is not None:
            division = division.only(journal.best_first(max_leaf_nodes)[division.record["node"]])
        nodes, by_node, rows, source = division.children, division.by_child, division.rows, division.source
        if not by_node.count:
            break
        weights = None if weights is None else weights[source]
        progress(max(1 - rows.shape[0] / n_rows, (depth + 1) / (plan.max_depth + 1)))
    return [
        build_tree(*records, plan, target.n_classes, sample, max_leaf_nodes)
        for sample, records in zip(samples, journal.by_tree(), strict=True)
    ]


def roots(samples: Sequence[Sample]) -> tuple[Frontier, Segments, Array, Array | None]:
    """The first level's nodes, rows and weights."""
    like = samples[0].rows
    xp = namespace(like)
    total = to_device_of(np.array([sample.total for sample in samples]), like)
    size = to_device_of(np.array([sample.rows.shape[0] for sample in samples]), like)
    zero, infinity = xp.zeros_like(size), xp.full_like(total, math.inf)
    key = to_device_of(np.array([policy.root_key(sample.seed) for sample in samples]), like)
    nodes = Frontier(
        to_device_of(np.arange(len(samples)), like),
        zero,
        size,
        zero,
        key,
        -infinity,
        infinity,
        infinity,
        total,
    )
    weights = None
    if any(sample.weights is not None for sample in samples):
        weights = xp.concat(
            [to_float(xp.ones_like(each.rows)) if each.weights is None else each.weights for each in samples]
        )
    rows = like if len(samples) == 1 else xp.concat([sample.rows for sample in samples])
    return nodes, Segments.of_sizes(size, rows.shape[0]), rows, weights
