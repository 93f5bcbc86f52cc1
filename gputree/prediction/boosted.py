"""Predicting a booster's scores, in one pass over the rows however many classes it has."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import cycle
from threading import Event
from typing import Any

import numpy as np

from gputree.formulas import links
from gputree.prediction.predictor import Predictor, rehearse_batches
from gputree.prediction.rehearsal import made_up_job
from gputree.prediction.walkers import ArrayWalker, PythonWalker, Walker, numbers_of
from gputree.problem import Array
from gputree.runtime.backend import namespace, to_device_of
from gputree.runtime.compiling import sheltered
from gputree.runtime.settings import Settings
from gputree.runtime.warmup import Warmup, warmup_of
from gputree.tree import Tree

ARRAY_LINK = 5e-5  # seconds, for even one row
_LINKS_LOADED = Event()


class BoostedPredictor(Predictor):
    """Predicts with a booster's trees.

    Each score starts at its ``baseline``. Then each tree in turn adds its leaf's value times its one of
    ``rates``: tree t to score t, modulo the number of scores.
    """

    def __init__(self, trees: Sequence[Tree], rates: np.ndarray, baseline: np.ndarray) -> None:
        super().__init__(trees)
        self.rates, self.baseline = rates, baseline + 0.0  # a copy that kernels take, with no negative zero
        self._n_values = len(baseline)

    def total_value(self, values: Array, settings: Settings, scan: bool = False) -> Array:
        """(rows, scores) float64."""
        return self._run(_totals, values, settings, scan)

    def predictions(self, link: str, values: Array, settings: Settings, scan: bool = False) -> Array:
        """``to_predictions`` of the scores, while each chunk of them is in the cache."""
        return self._run(
            lambda walker, rows: to_predictions(link, walker.totals(rows).T, settings.engine),
            values, settings, scan,
        )  # fmt: skip

    def _brief_walker(self, values: np.ndarray, engine: str, scan: bool) -> Walker | None:
        walker = self._prepared.get(("fused", "cpu"))
        if walker is None or engine not in ("auto", "fused") or len(values) > _compiled().FEW_ROWS:
            return None
        return walker.scanning if scan else walker

    def _new_walker(self, trees: Sequence[Tree], engine: str, like: Array, device: str) -> Walker:
        if engine == "python":
            return _PythonWalker(trees, self.rates, self.baseline)
        if engine == "array":
            return _ArrayWalker(trees, like, self.rates, self.baseline)
        walker = _compiled().BoostedWalker(trees, device, self.rates, self.baseline)
        if device == "cpu":
            _LINKS_LOADED.set()
        return walker

    def _quickest_uncompiled(self, n_rows: int, place: str) -> tuple[float, str]:
        seconds, name = super()._quickest_uncompiled(n_rows, place)
        return seconds + ARRAY_LINK, name

    def _warmup(self, device: str, dtype: str, is_sparse: bool) -> Warmup:
        return warmup_for(device, dtype, is_sparse)


def _totals(walker: Walker, rows: Array) -> Array:
    return walker.totals(rows)


def to_predictions(link: str, scores: Array, engine: str) -> Array:
    """That of ``formulas/links.py``, by its kernel once some walker has loaded that."""
    if engine != "array" and type(scores) is np.ndarray and _LINKS_LOADED.is_set():
        return _compiled().to_predictions(link, scores)
    return links.to_predictions(link, scores)


class _PythonWalker(PythonWalker):
    def __init__(self, trees: Sequence[Tree], rates: np.ndarray, baseline: np.ndarray) -> None:
        super().__init__(trees)
        self.baseline, self.rates = baseline.tolist(), rates.tolist()
        self.values = [tree.value for tree in trees]

    def totals(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self._scores(row) for row in map(numbers_of, rows)])

    def _scores(self, row: memoryview) -> list[float]:
        scores = self.baseline.copy()
        for score, rate, value, find in zip(cycle(range(len(scores))), self.rates, self.values, self.finders):
            scores[score] += rate * value.item(find(row))
        return scores


class _ArrayWalker(ArrayWalker):
    def __init__(self, trees: Sequence[Tree], like: Array, rates: np.ndarray, baseline: np.ndarray) -> None:
        self.rates, self.baseline = rates, to_device_of(baseline, like)
        super().__init__(trees, like)

    @np.errstate(under="ignore")
    def values_on_device(self, trees: Sequence[Tree], like: Array) -> Array:
        """By node: what it adds to a score."""
        values = np.concatenate([tree.value for tree in trees])[:, 0, 0]
        return to_device_of(np.repeat(self.rates, [tree.node_count for tree in trees]) * values, like)

    def totals(self, rows: Array) -> Array:
        xp, (n_scores,), nodes = namespace(rows), self.baseline.shape, self.leaves(rows) + self.roots
        steps = xp.reshape(xp.take(self.values, xp.reshape(nodes, (-1,))), (rows.shape[0], -1, n_scores))
        totals = self.baseline + steps[:, 0, :]
        for round_ in range(1, steps.shape[1]):
            totals += steps[:, round_, :]
        return totals


def warmup_for(device: str, dtype: str, is_sparse: bool) -> Warmup:
    return warmup_of(rehearse_scores, device, dtype, is_sparse)


def rehearse_scores(device: str, dtype: str, is_sparse: bool) -> None:
    trees, tables = made_up_job(dtype, is_sparse)
    trees *= 32  # enough to share the cost of their columns, so that lanes are chosen
    for rows in tables:
        predictor = BoostedPredictor(trees, np.ones(len(trees)), np.zeros(1))
        predictor._prepare_kernels(rows, device)
        predictor._walk(_totals, rows, device, 1, False, "fused")
    rehearse_batches(device, dtype, is_sparse)


@cache
@sheltered
def _compiled() -> Any:
    """Imports Numba."""
    from gputree.kernels.predict import boosted

    return boosted
