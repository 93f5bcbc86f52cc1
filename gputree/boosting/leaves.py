"""What a boosted tree's leaves predict: a Newton step or a quantile, in place of their mean gradient."""

import numpy as np

from gputree.formulas import fixed_point, splitting
from gputree.formulas.elementwise import log, to_int
from gputree.growth.sample import Sample
from gputree.problem import Array
from gputree.runtime.backend import arange, gather, namespace, prefix_sum, sort_with, to_device_of
from gputree.tree import Tree

FLAT = 1e-150  # a leaf with less curvature per unit of gradient takes no step


def newton_steps(tree: Tree, curvatures: np.ndarray, penalty: float) -> np.ndarray:
    """By node: the sum of the gradients over that of the curvatures, to which the penalty is added."""
    means, per_weight = tree.value[:, 0, 0], (curvatures + penalty) / tree.weighted_n_node_samples
    return np.divide(means, per_weight, out=np.zeros(tree.node_count), where=per_weight > FLAT * abs(means))


def without_overshoot(steps: np.ndarray) -> np.ndarray:
    """Of a rate's logarithm. Newton's step up would pass the optimum by far where a rate is much too low."""
    return np.where(steps > 0.0, log(1.0 + steps.clip(min=0.0)), steps)


def quantiles(values: Array, groups: Array, n_groups: int, sample: Sample, share: float) -> Array:
    """By group: the least value that has ``share`` of the weight at or below it. Garbage for an empty one.

    ``values`` and ``groups`` are by row of the table.
    """
    xp, count = namespace(values), sample.rows.shape[0]
    values, places = gather(values, sample.rows), arange(count, values)
    order = xp.argsort(values, stable=False)
    groups, ranks = sort_with(gather(groups, gather(sample.rows, order)), n_groups, places, count)
    order = gather(order, ranks)
    below = prefix_sum(
        xp.ones_like(places) if sample.weights is None else gather(_whole_weights(sample), order)
    )
    ends = gather(below, xp.searchsorted(groups, xp.astype(arange(n_groups + 1, values), groups.dtype)))
    wanted = xp.ceil(
        100 * share / 100 * xp.astype(ends[1:] - ends[:-1], xp.float64)
    )  # as scikit-learn rounds
    found = xp.searchsorted(below, ends[:-1] + xp.astype(wanted, xp.int64)) - 1
    return gather(values, gather(order, xp.clip(found, 0, count - 1)))


def _whole_weights(sample: Sample) -> Array:
    weights: Array = sample.weights
    if sample.integer_weights:
        return to_int(weights)
    unit = fixed_point.weight_unit(namespace(weights).max(weights), to_device_of(weights.shape[0], weights))
    return fixed_point.fixed_weight(weights / unit)


def monotonic(tree: Tree, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Clip the leaves' values so that they follow the directions, which growth ensures only for the means."""
    weights, means = tree.weighted_n_node_samples.tolist(), values.tolist()
    splits = [(node, int(tree.children_right[node])) for node in tree.splits().tolist()]
    for node, right in reversed(splits):
        share = weights[right] / weights[node]
        means[node] = means[node + 1] * (1 - share) + means[right] * share
    limits = np.tile([-np.inf, np.inf], (tree.node_count, 1))
    for node, right in splits:
        lower, upper = limits[node]
        middle = sum(min(max(means[child], lower), upper) for child in (node + 1, right)) / 2
        for side, child in enumerate((node + 1, right)):
            limits[child] = splitting.child_limits(side, directions[tree.feature[node]], middle, lower, upper)
    return values.clip(*limits.T)
