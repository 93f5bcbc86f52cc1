"""Scoring one fold's tree at every alpha of a search."""

from collections.abc import Callable
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, log_loss, make_scorer

from gputree.data.warn import warn
from gputree.estimators.folds import Dataset
from gputree.estimators.trees import TreeModel
from gputree.growth.pruning import WeakestLinks
from gputree.prediction.predictor import Predictor
from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import to_host
from gputree.tree import LEAF, Tree

# Scores that are a function of a sum over the rows, so that one pass gives them for every subtree.
SUMMED_CLASSIFICATION = ("accuracy", "balanced_accuracy")
SUMMED_REGRESSION = ("r2", "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error")
MOST_SCORED = 100  # subtrees, for any other score


class PathScorer:
    """The ``scoring`` parameter, for a whole pruning path."""

    def __init__(self, scoring: Any, data: Dataset, growth_weights: Array | None) -> None:
        """As in CART, the default score counts rows as growth does, or it would undo the class weights."""
        summed = SUMMED_CLASSIFICATION if data.classes else SUMMED_REGRESSION
        self.scoring = summed[0] if scoring is None else scoring
        # Balanced accuracy has no meaning for several outputs, which scikit-learn's scorer will say.
        self.is_summed = self.scoring in (summed[:1] if len(data.classes) > 1 else summed)
        self.weights = devices.move(growth_weights, "cpu") if scoring is None else data.weights
        if self.weights is not None and not (self.is_summed or _takes_weights(get_scorer(self.scoring))):
            self.weights = None
            warn(f"scoring={scoring!r} takes no sample_weight, so the folds are scored without weights.")

    def candidates(self, alphas: np.ndarray, n_leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the path's subtrees that are to be scored."""
        chosen = slice(None) if self.is_summed else _spread_over_sizes(n_leaves)
        return alphas[chosen], n_leaves[chosen]

    def scores(self, model: TreeModel, alphas: np.ndarray, test: Dataset, rows: np.ndarray) -> np.ndarray:
        """(alphas,): the score of ``model`` pruned with each. ``test`` holds these ``rows`` of the table."""
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        if not weights.any():
            return np.full(len(alphas), np.nan)
        if not self.is_summed:
            return self._called(model, alphas, test, rows)
        leaves = to_host(Predictor([model.tree_]).apply(test.values, model._settings(len(rows))))[:, 0]
        counted = (each[weights > 0] for each in (leaves, test.target.values, weights))
        return _summed_scores(self.scoring, model.tree_, alphas, *counted)

    def _called(self, model: TreeModel, alphas: np.ndarray, test: Dataset, rows: np.ndarray) -> np.ndarray:
        keywords = {} if self.weights is None else {"sample_weight": self.weights[rows]}
        scorer, (X, y), absent = get_scorer(self.scoring), test.given_rows(rows), []
        if len(test.classes) == 1:
            absent = np.delete(test.classes[0], np.unique(test.target.values)).tolist()
            if isinstance(self.scoring, str) and isinstance(test.classes[0][0], str):
                y = np.asarray(y, str)  # metrics sort the labels many times, which is slow for objects
        if absent and self.scoring == "neg_log_loss":
            scorer = make_scorer(
                log_loss, greater_is_better=False, response_method="predict_proba", labels=test.classes[0]
            )
        try:
            return _called_scores(model, alphas, lambda pruned: scorer(pruned, X, y, **keywords))
        except ValueError as error:
            if not absent:
                raise
            raise ValueError(
                f"scoring failed on a fold that has no test row of class {absent[0]!r}. Use fewer folds or "
                f"another scoring, or drop the rare classes. ({error})"
            ) from error


def _takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "get_metadata_routing"):  # scikit-learn's, which hands them on to its metric
        return "sample_weight" in scorer.get_metadata_routing().score.requests
    return "sample_weight" in signature(scorer).parameters


def _called_scores(model: TreeModel, alphas: np.ndarray, score: Callable[[TreeModel], Any]) -> np.ndarray:
    """The alphas ascend, so each prunes the last tree further, and often leaves it as it was."""
    scores: list[Any] = []
    for alpha in alphas.tolist():
        n_leaves, model = model.get_n_leaves(), model.prune(alpha)
        scores.append(scores[-1] if scores and model.get_n_leaves() == n_leaves else score(model))
        if not isinstance(scores[-1], Real):
            raise ValueError(f"scoring must return one number, but returned {scores[-1]!r}.")
    return np.array(scores, float)


@np.errstate(under="ignore")
def _summed_scores(
    scoring: str, tree: Tree, alphas: np.ndarray, leaves: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(alphas,), from the test rows' ``leaves``, (rows, outputs) codes or numbers, and ``weights``."""
    weights = weights / weights.max()
    if scoring == "balanced_accuracy":
        weights = weights / np.bincount(truth[:, 0], weights)[truth[:, 0]]
    links = WeakestLinks(tree)
    steps = links.n_collapsed(alphas)

    def mean_loss(loss: Callable[[Any, Any], np.ndarray], answers: np.ndarray, y: np.ndarray) -> np.ndarray:
        by_node = _node_losses(
            tree, leaves, lambda nodes, rows: loss(answers[nodes], y[rows]) * weights[rows]
        )
        left, right = tree.children_left[links.splits], tree.children_right[links.splits]
        rises = by_node[links.splits] - by_node[left] - by_node[right]
        totals = np.cumsum(np.append(by_node[tree.children_left == LEAF].sum(), rises))
        return totals[steps].clip(min=0) / weights.sum()

    if scoring in SUMMED_CLASSIFICATION:
        return 1 - mean_loss(lambda said, y: (said != y).any(axis=1), tree.value.argmax(axis=2), truth)
    size = np.abs if scoring == "neg_mean_absolute_error" else np.square
    by_output = []
    for output, column in enumerate(truth.T):
        error = mean_loss(lambda said, y: size(said - y), tree.value[:, output, 0], column)
        if scoring == "r2":
            by_output.append(_r2(error, column, weights))
        else:
            by_output.append(-np.sqrt(error) if scoring == "neg_root_mean_squared_error" else -error)
    return np.mean(by_output, axis=0)


def _node_losses(tree: Tree, leaves: np.ndarray, loss: Callable[[Any, Any], np.ndarray]) -> np.ndarray:
    """By node: the total ``loss(nodes, rows)`` of the rows that pass it, were it their leaf."""
    totals, parent = np.zeros(tree.node_count), tree.parents()
    rows, nodes = np.arange(len(leaves)), leaves
    while len(rows):
        np.add.at(totals, nodes, loss(nodes, rows))
        if not nodes.all():
            rows, nodes = rows[climbing := nodes > 0], nodes[climbing]
        nodes = parent[nodes]
    return totals


def _r2(squared_error: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With scikit-learn's answers for one row and for a constant target."""
    if len(truth) < 2:
        return np.full(len(squared_error), np.nan)
    if truth.min() == truth.max():
        return (squared_error == 0).astype(float)
    deviations = truth - np.average(truth, weights=weights)
    return 1 - squared_error / np.average(np.square(deviations), weights=weights)


def _spread_over_sizes(n_leaves: np.ndarray) -> np.ndarray:
    """The positions of at most ``MOST_SCORED`` of these descending sizes, evenly on a logarithmic scale."""
    chosen = [len(n_leaves) - 1]
    while chosen[-1] > 0:
        size, n_left = n_leaves[chosen[-1]], MOST_SCORED - len(chosen)
        wanted = size * (n_leaves[0] / size) ** (1 / n_left)
        nearest = int(np.abs(n_leaves[: chosen[-1]] - wanted).argmin())
        chosen.append(nearest if chosen[-1] > n_left else chosen[-1] - 1)
    return np.array(chosen[::-1])
