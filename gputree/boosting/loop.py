"""The boosting loop, in the same lines for every engine and device."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gputree.boosting import leaves as leaf_values
from gputree.formulas import fixed_point, losses, randomness
from gputree.formulas.elementwise import to_float, where
from gputree.formulas.losses import Loss
from gputree.growth.pruning import prune
from gputree.growth.rounds import Rounds, exact_sums
from gputree.growth.sample import Sample, make_sample
from gputree.prediction.predictor import Predictor
from gputree.problem import MAX_TARGET, Array
from gputree.runtime.backend import gather, namespace, scatter, sort, to_device_of, to_host
from gputree.runtime.settings import Settings
from gputree.runtime.threads import run_items
from gputree.tree import LEAF, Tree

DIVERGED = 16 * MAX_TARGET  # for a gradient or a step


class Recipe(NamedTuple):
    loss: Loss
    share: float  # the quantile to predict, or that of the residuals from which Huber's loss is linear
    learning_rate: float
    subsample: float
    penalty: float  # l2_regularization
    ccp_alpha: float


class Rows(NamedTuple):
    """Rows to train or to validate on, on the engine's device."""

    values: Array  # as a Predictor takes them
    truth: Array  # (rows,) float64: the target, or the class's number
    weights: Array | None
    scores: Array  # (trees in a round, rows)


class Round(NamedTuple):
    trees: list[Tree]  # whose leaves' values are still to be multiplied by the learning rate
    train_loss: float
    oob_losses: tuple[float, float]  # before and after; NaN without subsampling
    validation_loss: float


@dataclass
class Booster:
    rounds: Rounds
    recipe: Recipe
    rows: Rows
    validation: Rows | None
    settings: Settings

    def run(self, seeds: Iterable[Sequence[int]]) -> Iterator[Round]:
        """Each round has a seed for each of its trees."""
        (loss, share, *_), rows, rounds = self.recipe, self.rows, self.rounds
        everyone = make_sample(0, rows.weights, rows.truth)
        weights = _relative_weights(rows, everyone)
        total_weight, parameter, terms = self._weight_of(weights, rows), share, None
        for own_seeds in seeds:
            if loss is losses.HUBER:
                parameter, terms = self._huber_reach(everyone), None
            gradients, before = terms or rounds.terms(loss, rows.truth, rows.scores, parameter)
            if weights is not None and everyone.rows.shape[0] < weights.shape[0]:
                gradients = where(weights > 0.0, gradients, 0.0)  # or rows without weight could set the step
            sample, in_bag, out_of_bag = everyone, weights, None
            if self.recipe.subsample < 1:
                sample, in_bag, out_of_bag = self._draw(everyone, weights, own_seeds[0])
            grow = partial(self._grow, gradients, sample, in_bag, everyone.scale, parameter, own_seeds)
            trees = run_items(grow, len(own_seeds), rounds.n_at_once)
            _, after = terms = rounds.terms(loss, rows.truth, rows.scores, parameter)
            if out_of_bag is None:
                train_loss, oob_losses = rounds.total(after, weights) / total_weight, (math.nan, math.nan)
            else:
                train_loss = self._mean(after, in_bag, rows)
                oob_losses = self._mean(before, out_of_bag, rows), self._mean(after, out_of_bag, rows)
            _check_converges(train_loss, DIVERGED**2)
            yield Round(trees, train_loss, oob_losses, self._validate(trees, parameter))

    def _grow(
        self, all_gradients: Array, sample: Sample, weights: Array | None, scale: float, parameter: float,
        seeds: Sequence[int], channel: int, worker: int,
    ) -> Tree:  # fmt: skip
        """Grow one of a round's trees, set its leaves, and add it to the scores."""
        (loss, _, rate, _, penalty, ccp_alpha), rows, rounds = self.recipe, self.rows, self.rounds
        gradients, scores = all_gradients[channel, :], rows.scores[channel, :]
        largest = _check_converges(rounds.largest(gradients), DIVERGED)
        # With fractional weights no engine gains by rounding, and a light row may have a vast gradient.
        step = fixed_point.round_step(largest if sample.integer_weights else 0.0, sample.total)
        grown, leaves = rounds.grow(gradients, step, sample._replace(seed=seeds[channel]), worker)
        tree = prune(grown, ccp_alpha)
        if leaves is None or tree is not grown or sample.rows.shape[0] < gradients.shape[0]:
            leaves = self._leaves(tree, rows)

        values, curvatures = tree.value[:, 0, 0], tree.weighted_n_node_samples
        if loss.curvature:
            curvatures = scale * rounds.curvatures(
                loss, rows.truth, gradients, weights, leaves, tree.node_count
            )
            values = leaf_values.newton_steps(tree, curvatures, penalty)
            values = leaf_values.without_overshoot(values) if loss is losses.POISSON else values
            values *= 1 - 1 / len(seeds) if loss is losses.MULTINOMIAL else 1
        elif loss.by_quantile:
            values = self._centres(tree, rows.truth - scores, leaves, sample, weights, scale, parameter)
        if penalty and not loss.curvature:
            values = values * (curvatures / (curvatures + penalty))
        if rounds.plan.monotonic:
            values = leaf_values.monotonic(tree, values, to_host(rounds.plan.directions))
        values = np.where(tree.children_left == LEAF, values + 0.0, tree.value[:, 0, 0])
        _check_converges(rate * abs(values).max(), DIVERGED)  # or a new row's sum could overflow
        rounds.add(scores, rate * values, leaves)
        return tree.with_values(values[:, None, None])

    def _centres(
        self, tree: Tree, residuals: Array, leaves: Array, sample: Sample, weights: Array | None,
        scale: float, reach: float,
    ) -> np.ndarray:  # fmt: skip
        """By node: what the loss takes for the centre of a leaf's residuals."""
        loss, xp = self.recipe.loss, namespace(residuals)
        share = self.recipe.share if loss is losses.QUANTILE else 0.5
        centres = leaf_values.quantiles(residuals, leaves, tree.node_count, sample, share)
        if loss is not losses.HUBER:
            return to_host(centres)
        pulls = xp.clip(residuals - gather(centres, leaves), -reach, reach)
        sums = exact_sums(pulls if weights is None else pulls * weights, leaves, tree.node_count)
        return to_host(centres) + sums / (tree.weighted_n_node_samples / scale).clip(min=5e-324)

    def _huber_reach(self, sample: Sample) -> float:
        xp = namespace(self.rows.truth)
        errors = xp.abs(self.rows.truth - self.rows.scores[0, :])
        one_group = xp.zeros_like(errors, dtype=xp.int64)
        return float(leaf_values.quantiles(errors, one_group, 1, sample, self.recipe.share)[0])

    def _draw(self, everyone: Sample, weights: Array | None, seed: int) -> tuple[Sample, Array, Array]:
        """The rows with the lowest hashes. Returns their sample, their weights, and the others' weights."""
        rows, xp = self.rows, namespace(self.rows.truth)
        keys = randomness.subsample_key(seed, xp.astype(everyone.rows, xp.uint32))
        last = sort(xp.asarray(keys, copy=True))[max(1, int(self.recipe.subsample * keys.shape[0])) - 1]
        drawn = scatter(everyone.rows, to_float(keys <= last), rows.truth.shape[0], 0.0)
        sample = make_sample(seed, drawn if rows.weights is None else drawn * rows.weights, drawn)
        return (
            (sample, drawn, 1.0 - drawn)
            if weights is None
            else (sample, drawn * weights, (1.0 - drawn) * weights)
        )

    def _leaves(self, tree: Tree, rows: Rows) -> Array:
        return to_device_of(Predictor([tree]).apply(rows.values, self.settings)[:, 0], rows.truth)

    def _validate(self, trees: list[Tree], parameter: float) -> float:
        if (rows := self.validation) is None:
            return math.nan
        for channel, tree in enumerate(trees):
            values = self.recipe.learning_rate * tree.value[:, 0, 0]
            self.rounds.add(rows.scores[channel, :], values, self._leaves(tree, rows))
        _, after = self.rounds.terms(self.recipe.loss, rows.truth, rows.scores, parameter)
        xp = namespace(after)
        return self._mean(after, None if rows.weights is None else rows.weights / xp.max(rows.weights), rows)

    def _mean(self, values: Array, weights: Array | None, rows: Rows) -> float:
        return self.rounds.total(values, weights) / (self._weight_of(weights, rows) or math.nan)

    def _weight_of(self, weights: Array | None, rows: Rows) -> float:
        return rows.truth.shape[0] if weights is None else self.rounds.total(weights, None)


def _relative_weights(rows: Rows, sample: Sample) -> Array | None:
    """Near 1, so that no product overflows. None if all are 1."""
    is_even = sample.weights is None and sample.rows.shape[0] == rows.truth.shape[0]
    return None if rows.weights is None or is_even else rows.weights / sample.scale


def _check_converges(value: float, limit: float) -> float:
    if not value <= limit:
        raise ValueError(
            "Boosting diverged: its errors grow with each round. Lower learning_rate, or raise "
            "l2_regularization or min_samples_leaf."
        )
    return value
