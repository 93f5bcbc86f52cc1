"""The level loop. Its frontier may hold nodes of several trees, so a forest is the same loop."""

from collections.abc import Sequence

import numpy as np

from gputree.formulas import stopping
from gputree.formulas.elementwise import to_float
from gputree.formulas.plan import Plan
from gputree.growth.array.finder import Finder
from gputree.growth.array.journal import Journal
from gputree.growth.array.partition import partition
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import Frontier, summarise
from gputree.growth.engine import Progress
from gputree.growth.records import root_records
from gputree.growth.sample import Sample
from gputree.problem import Array, Target
from gputree.runtime.backend import gather, namespace, to_device_of, where_true


def grow_levels(
    finder: Finder, plan: Plan, target: Target, samples: Sequence[Sample], progress: Progress
) -> Journal:
    """Grow a tree for each sample. All the samples' weights are integers, or none are."""
    nodes, by_node, rows, weights = roots(samples)
    journal, n_rows = Journal(finder.columns, plan), rows.shape[0]
    for depth in range(plan.max_depth + 1):
        level = summarise(plan, target, nodes, by_node, rows, weights, samples[0].integer_weights)
        journal.add_nodes(level)
        may_split = stopping.may_split(plan, depth, nodes.size, level.weight, level.least_weight)
        open_nodes = where_true(may_split & ~level.pure)
        if not open_nodes.shape[0]:
            break
        split = partition(finder, level, finder.find(level, open_nodes))
        if split is None:
            break
        journal.add_splits(split)
        if plan.max_leaves:
            split = split.only(journal.within_budget(level, split))
        nodes, by_node, rows = split.children, split.by_child, split.rows
        if not by_node.count:
            break
        weights = None if weights is None else gather(weights, split.source)
        progress(max(1 - rows.shape[0] / n_rows, (depth + 1) / (plan.max_depth + 1)))
    return journal


def roots(samples: Sequence[Sample]) -> tuple[Frontier, Segments, Array, Array | None]:
    """The first level's nodes, rows and weights."""
    like, records = samples[0].rows, root_records(samples)
    xp, totals = namespace(like), np.array([sample.total for sample in samples])
    own = {"tree": np.arange(len(samples)), "root_weight": totals}
    fields = (own[name] if name in own else records[name] for name in Frontier._fields)
    nodes = Frontier(*(to_device_of(field.astype(f"{field.dtype.kind}8"), like) for field in fields))
    weights = None
    if any(sample.weights is not None for sample in samples):
        parts = [to_float(xp.ones_like(one.rows)) if one.weights is None else one.weights for one in samples]
        weights = xp.concat(parts)
    rows = like if len(samples) == 1 else xp.concat([sample.rows for sample in samples])
    return nodes, Segments.of_sizes(nodes.size, rows.shape[0]), rows, weights
