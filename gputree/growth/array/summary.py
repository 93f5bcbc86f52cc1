"""One level of the trees being grown: its rows, grouped by node, and each node's sums."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gputree.formulas import fixed_point, splitting, stopping
from gputree.formulas.elementwise import to_float, to_int, where
from gputree.formulas.plan import Plan
from gputree.growth.array.amounts import WEIGHT, Amounts, Statistic, batches, is_channel
from gputree.growth.array.segments import Segments
from gputree.problem import Array, Target
from gputree.runtime import backend
from gputree.runtime.backend import (
    add_in_order,
    arange,
    flat,
    gather,
    group_sums,
    namespace,
    prefix_sum,
    scatter,
    stacked,
    transposed,
    where_true,
)


class Frontier(NamedTuple):
    """The nodes of a level, perhaps of several trees. The fields are those of ``records.Record``."""

    tree: Array
    start: Array
    size: Array
    parent: Array
    key: Array
    lower: Array
    upper: Array
    bottleneck: Array
    root_weight: Array


class Medians(NamedTuple):
    """One output's values in each node, for absolute error."""

    position: Array  # per place: its position when its node is sorted by value
    value: Array  # per sorted position, from the node's start: the distance from the origin
    deviation: Array  # per node: the sum of weight x |value - median|, in fixed point


@dataclass
class Level:
    """A *place* is an index into ``rows``. Each node's rows are together there, in ascending order."""

    plan: Plan
    integer_weights: bool
    nodes: Frontier
    rows: Array
    by_node: Segments  # of the places
    amounts: Amounts
    fractions: Array | None  # per place: a fractional weight in its node's unit, not rounded
    # Per node, in its own fixed point:
    weight: Array
    precise_weight: Array  # float64, from the weights before rounding
    weight_unit: Array
    least_weight: Array  # of a child
    totals: Array  # (channels, nodes)
    origin: Array  # of the last output
    unit: Array
    gain_unit: Array  # the same, but for ``fixed_point.rate_share``
    medians: list[Medians]
    values: Array  # (channels, nodes): see layout.build_tree
    impurity: Array
    pure: Array
    variation: Array = None  # the rest are for ``charge.py``
    pull: Array = None
    pulls: Array = None  # per place

    def total(self, statistic: Statistic) -> Array:
        if is_channel(statistic):
            return self.totals[statistic, :]
        return self.weight if statistic == WEIGHT else self.nodes.size


def summarise(
    plan: Plan, target: Target, nodes: Frontier, by_node: Segments, rows: Array, weights: Array | None,
    integer_weights: bool,
) -> Level:  # fmt: skip
    """Put each node's weights and targets in fixed point, and sum them."""
    xp = namespace(rows)
    zeros = xp.zeros_like(nodes.lower)
    weight_unit, fractions = zeros + 1.0, None
    if weights is not None and integer_weights:
        weights = to_int(weights)
    elif weights is not None:
        weight_unit = fixed_point.weight_unit(by_node.max(weights), nodes.size)
        fractions = weights / by_node.spread(weight_unit)
        weights = fixed_point.fixed_weight(fractions)
    weight = nodes.size if weights is None else by_node.sums(weights)
    if plan.min_weight_fraction:
        least_weight = stopping.least_side_weight(plan, nodes.root_weight, weight_unit)
    else:
        least_weight = xp.ones_like(weight)
    level = Level(
        plan, integer_weights, nodes, rows, by_node, Amounts(weights, None, ()), fractions, weight,
        to_float(weight) if fractions is None else precise_sum(fractions, by_node.ids, nodes.size),
        weight_unit, least_weight,
        totals=None, origin=zeros, unit=zeros + fixed_point.FINER, gain_unit=zeros, medians=[],
        values=None, impurity=zeros, pure=None,
    )  # fmt: skip
    outputs = (
        gather(target.values.T, rows)
        if plan.n_outputs == 1
        else transposed(xp.take(target.values, rows, axis=0))
    )
    if plan.classify:
        _sum_classes(level, outputs, target.n_classes)
    else:
        _sum_values(level, outputs)
    return level


def without_absent_classes(level: Level) -> Level:
    """Number each node's classes 0, 1, .. among those that it has. The others add nothing to a score."""
    xp, n_nodes = namespace(level.rows), level.by_node.count
    if not level.plan.classify or level.plan.n_outputs > 1 or level.plan.binary:
        return level
    number = flat(xp.cumulative_sum(xp.astype(level.totals > 0, xp.int64), axis=0)) - 1
    labels = gather(number, level.amounts.outputs[0, :] * n_nodes + level.by_node.ids)
    present = where_true(flat(level.totals) > 0)
    moved = number[present] * n_nodes + present % n_nodes
    totals = xp.reshape(scatter(moved, flat(level.totals)[present], number.shape[0], 0), (-1, n_nodes))
    return replace(level, amounts=level.amounts._replace(outputs=labels[None, :]), totals=totals)


def precise_sum(terms: Array, group: Array, sizes: Array) -> Array:
    """Sums of floats that are the same in any order: in a fixed point fitted to each group's largest term."""
    largest = namespace(terms).maximum(backend.group_max(abs(terms), group, sizes.shape[0]), 0.0)
    unit = fixed_point.value_unit(largest, sizes)
    steps = fixed_point.weighted_steps(terms, unit[group], 1, True)
    return fixed_point.from_steps(to_float(group_sums(steps, group, sizes.shape[0])), unit)


def _mean(level: Level, values: Array, largest: Array, weights: Array) -> Array:
    """Each node's weighted mean of values whose magnitude is at most ``largest``."""
    if level.fractions is not None:
        by_node = level.by_node if values.ndim == 1 else level.by_node.tiled(values.shape[0])
        total = precise_sum(flat(values * level.fractions), by_node.ids, by_node.sizes)
        return namespace(total).reshape(total, largest.shape) / level.precise_weight
    unit = fixed_point.value_unit(largest, level.weight)
    steps = fixed_point.weighted_steps(values, level.by_node.spread(unit), weights, True)
    return fixed_point.from_steps(to_float(level.by_node.sums(steps)) / level.precise_weight, unit)


def _sum_classes(level: Level, labels: Array, n_classes: tuple[int, ...]) -> None:
    xp = namespace(level.rows)
    channels = xp.astype(labels, xp.int64)
    if len(n_classes) > 1:
        channels += backend.to_device_of(np.cumsum((0, *n_classes[:-1])), labels)[:, None]
    output_of = tuple(output for output, count in enumerate(n_classes) for _ in range(count))
    level.amounts = Amounts(level.amounts.weight, channels, output_of)
    level.totals = level.amounts.channel_sums(level.by_node.ids, level.weight.shape[0])
    level.values = level.totals
    if level.fractions is not None:
        n_nodes, sizes = level.weight.shape[0], xp.tile(level.nodes.size, (level.plan.n_channels,))
        groups = flat(channels * n_nodes + level.by_node.ids)
        sums = precise_sum(xp.tile(level.fractions, (len(n_classes),)), groups, sizes)
        level.values = xp.reshape(sums, (-1, n_nodes))
    level.pure = xp.count_nonzero(level.totals, axis=0) == len(n_classes)


def _sum_values(level: Level, outputs: Array) -> None:
    xp = namespace(level.rows)
    plan, by_node, loss = level.plan, level.by_node, level.plan.criterion.loss
    assert loss is not None
    weights = xp.ones_like(level.rows) if level.amounts.weight is None else level.amounts.weight
    count = plan.n_outputs
    parts = list(range(count)) if plan.by_median else batches(0, count, by_node.length)
    lowest = stacked([by_node.min(outputs[part, :]) for part in parts])
    highest = stacked([by_node.max(outputs[part, :]) for part in parts])
    origin, span, share = lowest, xp.max(highest - lowest, axis=0), 1.0
    if plan.is_rate:
        share = fixed_point.rate_share(xp.max(fixed_point.relative_span(lowest, highest), axis=0))
        origin = fixed_point.rate_origin(lowest, share)
        span = fixed_point.rate_span(xp.max(highest, axis=0), share)
    level.unit = fixed_point.value_unit(span, level.weight)
    level.gain_unit = level.unit * share
    level.origin, level.pure = origin[-1, :], xp.all(lowest == highest, axis=0)

    amounts, totals, values, unit = [], [], [], by_node.spread(level.unit)
    for part in parts:
        output, low, high, base = outputs[part, :], lowest[part, :], highest[part, :], origin[part, :]
        distance = output - by_node.spread(base)
        amount = fixed_point.target_amount(plan.is_rate, distance, unit, weights, level.integer_weights)
        anchor = fixed_point.summary_origin(plan.is_rate, low, high)
        offsets, ends = output - by_node.spread(anchor), (low - anchor, high - anchor)
        if plan.by_median:
            value = _find_median(level, output, base, weights, amount)
            centre = value - anchor
        else:
            centre = _mean(level, offsets, xp.maximum(-ends[0], ends[1]), weights)
            centre = xp.minimum(xp.maximum(centre, ends[0]), ends[1])
            value = xp.minimum(xp.maximum(anchor + centre, low), high)
        worst = xp.maximum(*(loss(end, centre) for end in ends))
        losses = loss(offsets, by_node.spread(centre))
        level.impurity = add_in_order(level.impurity, _mean(level, losses, worst, weights))
        amounts.append(amount)
        totals.append(level.by_node.sums(amount))
        values.append(value)
    level.amounts = Amounts(level.amounts.weight, stacked(amounts), ())
    level.totals, level.values = stacked(totals), stacked(values)
    level.impurity = level.impurity / count


def _find_median(level: Level, output: Array, origin: Array, weights: Array, amount: Array) -> Array:
    """Add the output to ``level.medians``, and return each node's median."""
    xp = namespace(output)
    node_of, starts, count = level.by_node.ids, level.by_node.offsets[:-1], output.shape[0]
    order = xp.argsort(output, stable=True)
    order = order[xp.argsort(node_of[order], stable=True)]
    ordered, weight_below, amount_below = output[order], prefix_sum(weights[order]), prefix_sum(amount[order])
    # The median is the first row that brings the weight to half. At exactly half, the next shares in it.
    half_way = 2 * (weight_below[1:] - weight_below[starts][node_of]) - level.weight[node_of]
    before = 2 * (weight_below[:-1] - weight_below[starts][node_of]) - level.weight[node_of]
    middle = where_true((before < 0) & (half_way >= 0))
    low, high = ordered[middle], ordered[where(half_way[middle] == 0, middle + 1, middle)]
    excess = amount_below[level.by_node.offsets[1:]] + amount_below[starts] - 2 * amount_below[middle]
    deviation = fixed_point.absolute_deviation(
        excess, -before[middle], low - origin, level.unit, level.integer_weights
    )
    position = scatter(order, arange(count, order) - starts[node_of], count)
    level.medians.append(Medians(position, ordered - origin[node_of], deviation))
    return where(low == high, low, splitting.halfway(low, high))
