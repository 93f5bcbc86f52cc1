"""Applying a level's splits to its rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gputree.formulas import randomness, splitting, stopping
from gputree.formulas.elementwise import to_float, where
from gputree.growth.array.blocks import Band, Block
from gputree.growth.array.finder import Finder
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import Frontier, Level
from gputree.growth.array.ties import Splits
from gputree.problem import MAX_CATEGORIES, Array
from gputree.runtime.backend import arange, flat, gather, namespace, trues_first, where_true


class Partition(NamedTuple):
    """Splits applied to their rows. All the left children come first, then all the right."""

    children: Frontier
    by_child: Segments  # of the children's rows
    rows: Array
    source: Array  # the place that each row comes from
    record: dict[str, Array]  # per split: its node, and the fields of NODE that describe it
    subsets: tuple[Array, Array] | None  # the split and code of each category that opposes the missing

    def only(self, wanted: Array) -> Partition:
        """Without the children of the splits that are not wanted."""
        wanted = namespace(wanted).tile(wanted, (2,))
        nodes, places = where_true(wanted), where_true(self.by_child.spread(wanted))
        children = Frontier(*(field[nodes] for field in self.children))
        by_child = Segments.of_sizes(children.size, places.shape[0])
        rows, source = self.rows[places], self.source[places]
        return self._replace(children=children, by_child=by_child, rows=rows, source=source)


def partition(finder: Finder, level: Level, splits: Splits) -> Partition | None:
    """Keep the splits that gain enough, send their rows left or right, and describe them."""
    xp, plan, columns, record = finder.xp, level.plan, finder.columns, {}
    if plan.min_decrease or plan.max_leaves:
        node, weight = splits.node, to_float(level.weight[splits.node])
        gain = plan.criterion.gain(splits.score, weight, level.gain_unit[node])
        decrease = stopping.decrease(
            plan, gain, weight, level.weight_unit[node], level.nodes.root_weight[node]
        )
        enough = where_true(stopping.is_enough(plan, decrease))
        splits, record["decrease"] = splits.take(enough), decrease[enough]
        record["bottleneck"] = xp.minimum(record["decrease"], level.nodes.bottleneck[splits.node])
    if not (count := splits.node.shape[0]):
        return None

    band = Band(level, splits.node)
    block = Block(band, splits.feature[None, :], splits.lateness[None, :])
    with np.errstate(all="ignore"):
        goes_left, threshold = finder.goes_left(block, splits)
    goes_left = flat(goes_left)
    left_size, source = band.by_node.sums(goes_left), trues_first(goes_left)
    source = source if band.covers_level else gather(band.places, source)
    side, split = arange(2 * count, source) // count, xp.tile(arange(count, source), (2,))
    children = _children(level, splits, split, side, left_size, record.get("bottleneck"))
    by_child = Segments.of_sizes(children.size, source.shape[0])

    # The gap lies between the highest value on the left and the lowest on the right.
    rows = gather(level.rows, source)
    values = columns.values(rows, by_child.spread(splits.feature[split]))
    outward = values * by_child.spread(1.0 - 2.0 * to_float(side))
    weight = (
        children.size if level.amounts.weight is None else by_child.sums(gather(level.amounts.weight, source))
    )
    seen = (xp.zeros_like(splits.node, dtype=xp.bool),) * 2
    if columns.any_missing:
        missing = xp.isnan(values)
        outward, has_missing = where(missing, -math.inf, outward), by_child.sums(missing) > 0
        seen = has_missing[:count], has_missing[count:]
    missing_left = splitting.missing_go_left(*seen, weight[:count], weight[count:])
    ends = by_child.max(outward)
    record |= {
        "node": splits.node,
        "feature": splits.feature,
        "boundary": children.start[count:],
        "gap_low": ends[:count],
        "gap_high": -ends[count:],
        "missing_left": missing_left,
        "saw_missing": seen[0] | seen[1],
        "credit": splits.credit,
    }
    if threshold is not None:
        record["threshold"] = threshold

    subsets = None
    if columns.any_categorical:
        opposes = columns.categorical[splits.feature][split] & (missing_left[split] == (side == 1))
        opposing = where_true(by_child.spread(opposes))
        codes = xp.astype(values[opposing], xp.int64)
        keys = xp.unique_values(split[by_child.ids[opposing]] * MAX_CATEGORIES + codes)
        subsets = keys // MAX_CATEGORIES, keys % MAX_CATEGORIES
    return Partition(children, by_child, rows, source, record, subsets)


def _children(
    level: Level, splits: Splits, split: Array, side: Array, left_size: Array, bottleneck: Array | None
) -> Frontier:
    """``split`` and ``side`` are per child."""
    nodes, node = level.nodes, splits.node[split]
    start, lower, upper = nodes.start[node], nodes.lower[node], nodes.upper[node]
    boundary = start + left_size[split]
    start, size = splitting.child_range(side, start, nodes.size[node], boundary)
    if level.plan.monotonic:
        direction = level.plan.directions[splits.feature][split]
        lower, upper = splitting.child_limits(side, direction, splits.middle[split], lower, upper)
    return Frontier(
        tree=nodes.tree[node],
        start=start,
        size=size,
        parent=boundary,
        key=randomness.child_key(nodes.key[node], side),
        lower=lower,
        upper=upper,
        bottleneck=nodes.bottleneck[node] if bottleneck is None else bottleneck[split],
        root_weight=nodes.root_weight[node],
    )
