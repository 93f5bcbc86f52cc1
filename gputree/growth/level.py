"""One level of the trees being grown: its rows, grouped by node, and each node's sums."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gputree import criteria, policy
from gputree.backend import (
    arange,
    group_max,
    group_min,
    group_sums,
    namespace,
    prefix_sum,
    scatter,
    segment_ids,
    segment_sums,
    where_true,
)
from gputree.elementwise import to_float, to_int, where
from gputree.policy import Plan
from gputree.problem import Array

COUNT, WEIGHT = -2, -1  # with the channels 0, 1, .., the statistics that are summed


class Frontier(NamedTuple):
    """The nodes of a level, perhaps of several trees. The fields are those of ``records.NODE``."""

    tree: Array
    start: Array
    size: Array
    parent: Array
    key: Array
    lower: Array
    upper: Array
    bottleneck: Array
    root_weight: Array


class Amounts(NamedTuple):
    """What each row adds to the statistics."""

    weight: Array | None  # int64; None if all are 1
    outputs: tuple[Array, ...]  # per output: the channel of the row's class, or its int64 amount
    output_of: tuple[int, ...]  # per class channel; empty for regression

    def take(self, places: Array) -> Amounts:
        weight = None if self.weight is None else self.weight[places]
        return Amounts(weight, tuple(output[places] for output in self.outputs), self.output_of)

    def column(self, statistic: int) -> Array | None:
        """Each row's amount; None stands for ones."""
        if statistic < 0:
            return self.weight if statistic == WEIGHT else None
        if not self.output_of:
            return self.outputs[statistic]
        member = self.outputs[self.output_of[statistic]] == statistic
        return member if self.weight is None else where(member, self.weight, 0)

    def channel_sums(self, group: Array, n_groups: int) -> Array:
        """(channels, groups)"""
        xp = namespace(group)
        if not self.output_of:
            return xp.stack([group_sums(amount, group, n_groups) for amount in self.outputs])
        size = len(self.output_of) * n_groups
        first, *rest = (group_sums(self.weight, channel * n_groups + group, size) for channel in self.outputs)
        return xp.reshape(sum(rest, first), (-1, n_groups))


class Medians(NamedTuple):
    """One output's values in each node, for absolute error."""

    position: Array  # per place: its position when its node is sorted by value
    value: Array  # per sorted position, from the node's start: the distance from the origin
    deviation: Array  # per node: the sum of weight x |value - median|, in fixed point


@dataclass
class Level:
    """A *place* is an index into ``rows``. Each node's rows are together there, in ascending order."""

    plan: Plan
    whole: bool
    nodes: Frontier
    rows: Array
    bounds: Array  # (nodes + 1,) places
    node_of: Array  # per place
    amounts: Amounts
    # Per node, in its own fixed point:
    weight: Array
    weight_unit: Array
    least_weight: Array  # of a child
    totals: Array  # (channels, nodes)
    origin: Array  # of the last output
    unit: Array
    medians: list[Medians]
    values: Array  # (channels, nodes): see records.build_tree
    impurity: Array
    pure: Array

    def total(self, statistic: int) -> Array:
        if statistic >= 0:
            return self.totals[statistic, :]
        return self.weight if statistic == WEIGHT else self.nodes.size


def summarise(
    plan: Plan,
    n_classes: tuple[int, ...],
    targets: Array,
    nodes: Frontier,
    rows: Array,
    weights: Array | None,
    whole: bool,
) -> Level:
    """Put each node's weights and targets in fixed point, and sum them."""
    xp = namespace(rows)
    n_nodes = nodes.size.shape[0]
    bounds = prefix_sum(nodes.size)
    node_of = segment_ids(bounds, rows.shape[0])
    zeros = xp.zeros_like(nodes.lower)
    weight_unit = zeros + 1.0
    if weights is not None and whole:
        weights = to_int(weights)
    elif weights is not None:
        weight_unit = criteria.weight_unit(group_max(weights, node_of, n_nodes), nodes.size)
        weights = criteria.fixed_weight(weights, weight_unit[node_of])
    weight = nodes.size if weights is None else segment_sums(weights, bounds)
    level = Level(
        plan, whole, nodes, rows, bounds, node_of, Amounts(weights, (), ()), weight, weight_unit,
        least_weight=policy.least_side_weight(plan, nodes.root_weight, weight_unit),
        totals=None, origin=zeros, unit=zeros + criteria.FINER, medians=[], values=None, impurity=zeros, pure=None,
    )  # fmt: skip
    outputs = [targets[:, output][rows] for output in range(plan.n_outputs)]
    if plan.classify:
        _sum_classes(level, outputs, n_classes)
    else:
        _sum_values(level, outputs)
    return level


def _sum_classes(level: Level, labels: list[Array], n_classes: tuple[int, ...]) -> None:
    xp = namespace(level.rows)
    level.amounts = Amounts(
        level.amounts.weight,
        tuple(xp.astype(label, xp.int64) + sum(n_classes[:output]) for output, label in enumerate(labels)),
        tuple(output for output, count in enumerate(n_classes) for _ in range(count)),
    )
    level.totals = level.amounts.channel_sums(level.node_of, level.weight.shape[0])
    level.values = to_float(level.totals)
    level.pure = xp.count_nonzero(level.totals, axis=0) == len(n_classes)


def _sum_values(level: Level, outputs: list[Array]) -> None:
    xp = namespace(level.rows)
    criterion, node_of, n_nodes = level.plan.criterion, level.node_of, level.weight.shape[0]
    weights = xp.ones_like(node_of) if level.amounts.weight is None else level.amounts.weight
    lowest = xp.stack([group_min(output, node_of, n_nodes) for output in outputs])
    highest = xp.stack([group_max(output, node_of, n_nodes) for output in outputs])
    origin = xp.zeros_like(lowest) if criterion == criteria.POISSON else lowest
    level.unit = criteria.value_unit(xp.max(highest - origin, axis=0), level.weight)
    level.origin, level.pure = origin[-1, :], xp.all(lowest == highest, axis=0)

    amounts, totals, values = [], [], []
    for index, output in enumerate(outputs):
        low, high, base = lowest[index, :], highest[index, :], origin[index, :]
        amount = criteria.target_amount(
            criterion, output - base[node_of], level.unit[node_of], weights, level.whole
        )
        total = segment_sums(amount, level.bounds)
        if criterion == criteria.ABSOLUTE_ERROR:
            value, loss = _find_medians(level, output, base, weights, amount)
            loss_unit = level.unit
        else:
            mean = criteria.mean_value(total, level.weight, base, level.unit)
            value = xp.minimum(xp.maximum(mean, low), high)
            worst = xp.maximum(*(criteria.row_loss(criterion, end, value) for end in (low, high)))
            loss_unit = criteria.value_unit(worst, level.weight)
            losses = criteria.row_loss(criterion, output, value[node_of])
            loss = segment_sums(
                criteria.weighted_steps(losses, loss_unit[node_of], weights, level.whole), level.bounds
            )
        level.impurity = criteria.mean_value(loss, level.weight, level.impurity, loss_unit)
        amounts.append(amount)
        totals.append(total)
        values.append(value)
    level.amounts = Amounts(level.amounts.weight, tuple(amounts), ())
    level.totals, level.values = xp.stack(totals), xp.stack(values)
    level.impurity = level.impurity / len(outputs)


def _find_medians(
    level: Level, output: Array, origin: Array, weights: Array, amount: Array
) -> tuple[Array, Array]:
    """Add the output to ``level.medians``; return each node's median and deviation from it."""
    xp = namespace(output)
    node_of, starts, count = level.node_of, level.bounds[:-1], output.shape[0]
    order = xp.argsort(output, stable=True)
    order = order[xp.argsort(node_of[order], stable=True)]
    ordered, weight_below, amount_below = output[order], prefix_sum(weights[order]), prefix_sum(amount[order])
    # The median is the first row that brings the weight to half. At exactly half, the next shares in it.
    half_way = 2 * (weight_below[1:] - weight_below[starts][node_of]) - level.weight[node_of]
    before = 2 * (weight_below[:-1] - weight_below[starts][node_of]) - level.weight[node_of]
    middle = where_true((before < 0) & (half_way >= 0))
    low, high = ordered[middle], ordered[where(half_way[middle] == 0, middle + 1, middle)]
    excess = amount_below[level.bounds[1:]] + amount_below[starts] - 2 * amount_below[middle]
    deviation = criteria.absolute_deviation(excess, -before[middle], low - origin, level.unit, level.whole)
    position = scatter(order, arange(count, order) - starts[node_of], count, 0)
    level.medians.append(Medians(position, ordered - origin[node_of], deviation))
    return where(low == high, low, policy.halfway(low, high)), deviation
