"""What boosting asks of an engine: tree after tree on one table, and passes over its rows between them."""

from collections.abc import Callable

import numpy as np

from gputree.formulas import fixed_point
from gputree.formulas.elementwise import to_float
from gputree.formulas.losses import Loss, softmax_terms
from gputree.formulas.plan import Plan
from gputree.growth.sample import Sample, Samples
from gputree.problem import Array, Target
from gputree.runtime.backend import group_sums, namespace, to_device_of, to_host
from gputree.tree import Tree


def exact_sums(terms: Array, groups: Array, n_groups: int) -> np.ndarray:
    """By group, on the host. They are added in fixed point, so their order does not matter."""
    xp = namespace(terms)
    unit = fixed_point.value_unit(xp.max(xp.abs(terms)), to_device_of(terms.shape[0], terms))
    steps = group_sums(fixed_point.weighted_steps(terms, unit, 1, True), groups, n_groups)
    return to_host(fixed_point.from_steps(to_float(steps), unit))


class _Made(Samples):
    """A sample that is made already."""

    sample: Sample

    def make_batch(self, trees: range, targets: Array) -> list[Sample]:
        return [self.sample]


class Rounds:
    """The array code, which defines the results. A fused engine overrides what it can do sooner.

    Arrays are float64 on the engine's device, with an entry for each row of the table.
    """

    n_at_once = 1  # the threads that may each work on a tree of their own

    def __init__(self, grow: Callable[..., list[Tree]], plan: Plan) -> None:
        """``grow`` is the engine's, for one encoded table."""
        self._grow, self.plan = grow, plan

    def terms(self, loss: Loss, truth: Array, scores: Array, parameter: float) -> tuple[Array, Array]:
        """From (trees, rows) scores: gradients of that shape, and (rows,) losses."""
        if loss.terms is None:
            return softmax_terms(truth, scores)
        gradients, losses = loss.terms(truth, scores[0, :], parameter)
        return gradients[None, :], losses

    def largest(self, values: Array) -> float:
        """The greatest magnitude, or NaN if there is one."""
        xp = namespace(values)
        return float(xp.max(xp.abs(values)))

    def total(self, values: Array, weights: Array | None) -> float:
        """The weighted sum, with the same bits in any order."""
        terms = values if weights is None else values * weights
        step = fixed_point.summing_step(self.largest(terms), terms.shape[0])
        return float(namespace(terms).sum(fixed_point.round_to(terms, step)))

    def grow(self, gradients: Array, step: float, sample: Sample, worker: int) -> tuple[Tree, Array | None]:
        """Round the gradients to multiples of ``step``, in place, and fit a tree to them.

        Also returns the leaf of each of the sample's rows, by row of the table, if the engine knows them.
        """
        gradients[...] = fixed_point.round_to(gradients, step)
        samples = _Made([sample.seed], lambda _: None)
        samples.sample = sample
        (tree,) = self._grow(Target(gradients[:, None]), self.plan, samples, lambda _: None)
        return tree, None

    def curvatures(
        self, loss: Loss, truth: Array, gradients: Array, weights: Array | None, leaves: Array, n_nodes: int
    ) -> np.ndarray:
        """By node, on the host: the weighted sum of the loss's second derivatives in each leaf."""
        assert loss.curvature is not None
        terms = loss.curvature(truth, gradients)
        return exact_sums(terms if weights is None else terms * weights, leaves, n_nodes)

    def add(self, scores: Array, values: Array, leaves: Array) -> None:
        """Add its leaf's value, from the host, to each score."""
        xp = namespace(scores)
        scores += xp.take(xp.asarray(values, device=scores.device), leaves)
