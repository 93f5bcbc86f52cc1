"""A fitted booster as plain sums of trees."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from gputree.prediction.boosted import BoostedPredictor
from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_device_of
from gputree.runtime.settings import Settings
from gputree.tree import Tree

STAGED_STEPS = 2**20  # the leaves' values that are found at once, or about the table's size if that is more


class Summands:
    """A score is zero plus one leaf of each of its trees, added in their order.

    So each tree's values are multiplied by its round's learning rate, and the first holds the baseline too.
    ``values`` is as for a ``Predictor``.
    """

    def __init__(self, trees: Sequence[Tree], rates: np.ndarray, baseline: np.ndarray) -> None:
        """``trees`` come round by round, with one for each score."""
        self.trees, self.rates, self.baseline = trees, rates, baseline
        self._blocks: list[BoostedPredictor] = []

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
    def _predictor(self) -> BoostedPredictor:
        return BoostedPredictor(self.trees, self._rate_by_tree, self.baseline)

    @property
    def _rate_by_tree(self) -> np.ndarray:
        return np.repeat(self.rates, len(self.baseline))[: len(self.trees)]  # users trim estimators_

    def scores(self, values: Array, settings: Settings, scan: bool = False) -> Array:
        """(scores, rows)."""
        return self._predictor.total_value(values, settings, scan).T

    def predictions(self, values: Array, settings: Settings, scan: bool, link: str) -> Array:
        """``to_predictions`` of those."""
        return self._predictor.predictions(link, values, settings, scan)

    def staged_scores(self, values: Array, settings: Settings) -> Iterator[Array]:
        """``scores`` after each round."""
        n_scores, n_rows, scores = len(self.baseline), values.shape[0], None
        n_rounds = max(1, max(STAGED_STEPS, values.size // 2) // (n_rows * n_scores))
        for block in self._in_blocks(min(n_rounds * n_scores, len(self.trees))):
            steps = block.total_value(values, settings)
            for start in range(0, len(block.trees), n_scores):
                with devices.using_device_of(steps):
                    before = to_device_of(self.baseline + 0.0, steps) if scores is None else scores
                    scores = before + steps[:, start : start + n_scores]
                    copy = namespace(scores).asarray(scores, copy=True)  # the caller may write to it
                yield copy.T

    def _in_blocks(self, size: int) -> list[BoostedPredictor]:
        """Predictors of ``size`` trees, in which each tree has a score of its own. The last list is kept."""
        blocks, n_trees = self._blocks, len(self.trees)
        if not blocks or len(blocks[0].trees) != size:
            rates, parts = self._rate_by_tree, (slice(at, at + size) for at in range(0, n_trees, size))
            blocks = [BoostedPredictor(self.trees[part], rates[part], 0 * rates[part]) for part in parts]
            self._blocks = blocks
        return blocks
