"""The scores that boosting starts from, and those that an estimator's predictions stand for."""

from typing import Any

import numpy as np

from gputree.boosting.leaves import quantiles
from gputree.formulas import losses
from gputree.formulas.elementwise import log, to_int
from gputree.formulas.losses import Loss
from gputree.growth.rounds import exact_sums
from gputree.growth.sample import make_sample
from gputree.problem import Array
from gputree.runtime.backend import namespace, sort, to_host

EPSILON = float(np.finfo(float).eps)


def best_constant(
    loss: Loss, share: float, truth: Array, weights: Array | None, n_classes: int
) -> np.ndarray:
    """What scikit-learn's dummy estimators predict: the classes' shares, or (1,) a mean or a quantile."""
    xp, n_rows = namespace(truth), truth.shape[0]
    share = share if loss is losses.QUANTILE else 0.5
    if loss.by_quantile and weights is None:
        below, beyond = divmod(share * (n_rows - 1), 1)
        pair = to_host(sort(xp.asarray(truth, copy=True))[int(below) : int(below) + 2])
        return np.array([pair[0] + beyond * (pair[-1] - pair[0])])
    one_group = xp.zeros_like(truth, dtype=xp.int64)
    if loss.by_quantile:
        return to_host(quantiles(truth, one_group, 1, make_sample(0, weights, truth), share))
    weights = xp.ones_like(truth) if weights is None else weights / xp.max(weights)
    if n_classes:
        totals = exact_sums(weights, to_int(truth), n_classes)
        return totals / totals.sum()
    origin = float(truth[xp.argmax(weights)])  # so that a constant target is its own mean
    return origin + exact_sums((truth - origin) * weights, one_group, 1) / exact_sums(weights, one_group, 1)


def to_scores(link: str, predictions: Any) -> np.ndarray:
    """(trees in a round, rows), from (rows, classes) chances or a regression's (rows, 1) predictions."""
    predictions = np.asarray(predictions, float).T
    if link == losses.IDENTITY:
        return predictions
    if link == losses.LOG:
        return log(predictions.clip(min=1e-300))
    chances = predictions.clip(EPSILON, 1 - EPSILON)
    if link == losses.SOFTMAX:
        return (logs := log(chances)) - logs.mean(axis=0)
    return log(chances[1:] / (1 - chances[1:])) / (2 if link == losses.HALF_LOGIT else 1)
