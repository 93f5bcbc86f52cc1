"""The credit of subset splits, in array form. ``formulas/charge.py`` has the terms."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gputree.formulas import charge
from gputree.formulas.elementwise import to_float, where
from gputree.growth.array.amounts import COUNT, PULL, WEIGHT, batches
from gputree.growth.array.runs import Runs
from gputree.growth.array.summary import Level, precise_sum
from gputree.problem import Array
from gputree.runtime.backend import add_in_order, gather, namespace
from gputree.runtime.threads import check_halt


@np.errstate(all="ignore")  # a pure node has no variation, and is not searched
def with_variation(level: Level) -> Level:
    """Add each node's two kinds of variation, and each row's pull."""
    by_node, sizes, xp = level.by_node, level.nodes.size, namespace(level.rows)
    weights = xp.ones_like(level.rows) if level.amounts.weight is None else level.amounts.weight
    terms = to_float(weights) * _squared_residuals(level, weights)
    variation = pull = precise_sum(terms, by_node.ids, sizes)
    if level.amounts.weight is not None:
        terms = terms * to_float(weights)
        pull = precise_sum(terms, by_node.ids, sizes)
    return replace(
        level, variation=variation, pull=pull, pulls=charge.pull_steps(terms, by_node.spread(pull))
    )


def _squared_residuals(level: Level, weights: Array) -> Array:
    """Per place. Absolute error takes all rows to be equally far from the median."""
    plan, node, outputs = level.plan, level.by_node.ids, level.amounts.outputs
    if plan.by_median:
        return 1.0
    means = to_float(level.totals) / to_float(level.weight)
    if plan.classify:
        own = sum(means[outputs[output, :], node] for output in range(plan.n_outputs))
        return charge.class_residual(plan, add_in_order(0.0, means * means)[node], own)
    squares = 0.0
    for batch in batches(0, plan.n_outputs, level.by_node.length):
        mean = gather(means[batch, :], node)
        squares = add_in_order(squares, charge.squared_distance(outputs[batch, :], weights, mean))
    return squares


def credit_of_pairs(level: Level, runs: Runs, n_labels: Array) -> Callable[[Array, Array], Array]:
    """A function of some pairs' numbers and their best scores. ``n_labels`` is per feature."""
    plan, node, labels = level.plan, runs.pairs.node, n_labels[runs.pairs.feature]
    size, weight, repeats = (
        level.nodes.size[node],
        level.weight[node],
        charge.repeats_rows(level.integer_weights, labels),
    )
    steps = runs.by_pair.sums(
        charge.chance_steps(runs.sums(PULL), runs.sums(COUNT), runs.by_pair.spread(size))
    )
    chance = charge.chance_of_pulls(plan, steps, size, weight, level.pull[node])
    chance = where(repeats, charge.chance_of_repeats(runs.by_pair.sizes, weight), chance)
    by_means = None if plan.by_median else _explained(level, runs, runs.by_pair.spread(repeats))

    def credit(pairs: Array, score: Array) -> Array:
        if by_means is not None:
            return charge.credit(plan, by_means[pairs], chance[pairs], labels[pairs])
        own = node[pairs]
        gain = plan.criterion.gain(score, to_float(level.weight[own]), level.unit[own])
        return charge.credit(
            plan, gain * plan.gain_factor / level.impurity[own], chance[pairs], labels[pairs]
        )

    return credit


def _explained(level: Level, runs: Runs, repeats: Array) -> Array:
    """The share of its node's variation that each pair's categories explain."""
    node, weight, squares = runs.by_pair.spread(runs.pairs.node), runs.sums(WEIGHT), 0.0
    for batch in batches(0, runs.n_channels, runs.by_pair.length):
        check_halt()
        mean = to_float(level.total(batch)) / to_float(level.weight)
        squares = add_in_order(squares, charge.squared_distance(runs.sums(batch), weight, gather(mean, node)))
    variation = where(repeats, level.variation[node], level.pull[node])
    steps = charge.explained_steps(squares, weight, where(repeats, weight, runs.sums(COUNT)), variation)
    return to_float(runs.by_pair.sums(steps)) / charge.SHARE_STEPS
