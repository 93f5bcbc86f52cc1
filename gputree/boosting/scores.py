"""A fitted booster as plain sums of trees."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from gputree.prediction.predictor import Predictor
from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_device_of
from gputree.runtime.settings import Settings
from gputree.tree import Tree


class Summands:
    """A score is zero plus one leaf of each of its trees, added in their order.

    So each tree's values are multiplied by its round's learning rate, and the first holds the baseline too.
    ``values`` is as for a ``Predictor``.
    """

    def __init__(self, trees: Sequence[Tree], rates: np.ndarray, baseline: np.ndarray) -> None:
        """``trees`` come round by round, with one for each score."""
        self.trees, self.rates, self.baseline = trees, rates, baseline

    @cached_property
    @np.errstate(under="ignore")
    def by_score(self) -> list[list[Tree]]:
        """Only the leaves' values have a meaning."""
        n_scores = len(self.baseline)

        def scaled(number: int) -> Tree:
            (round_, score), tree = divmod(number, n_scores), self.trees[number]
            values = self.rates[round_] * tree.value
            return tree.with_values(values if round_ else self.baseline[score] + values)

        return [list(map(scaled, range(score, len(self.trees), n_scores))) for score in range(n_scores)]

    @cached_property
    def _predictors(self) -> list[Predictor]:
        return list(map(Predictor, self.by_score))

    def scores(self, values: Array, settings: Settings, scan: bool = False) -> Array:
        """(scores, rows)."""
        parts = [
            each.total_value(values, settings, scan and not at) for at, each in enumerate(self._predictors)
        ]
        with devices.using_device_of(parts[0]):
            return namespace(parts[0]).stack([part[:, 0, 0] for part in parts])

    def staged_scores(self, values: Array, settings: Settings) -> Iterator[Array]:
        """``scores`` after each round."""
        scores: Array = 0.0
        for trees in zip(*self.by_score, strict=True):
            leaves = Predictor(trees).apply(values, settings)
            with devices.using_device_of(leaves):
                xp = namespace(leaves)
                steps = [
                    xp.take(to_device_of(tree.value[:, 0, 0], leaves), leaves[:, at])
                    for at, tree in enumerate(trees)
                ]
                scores = scores + xp.stack(steps)
            yield scores
