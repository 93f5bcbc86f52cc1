"""Where a booster's scores start: at the best constant, or at the predictions of the user's ``init``."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from gputree.boosting.baseline import best_constant, to_scores
from gputree.boosting.loop import Recipe
from gputree.data.frames import is_series
from gputree.estimators.boosting_job import Part, Start
from gputree.fitted import Fitted
from gputree.formulas import losses
from gputree.problem import MAX_TARGET, Array
from gputree.runtime import devices
from gputree.runtime.backend import to_host


@np.errstate(under="ignore")
def fit_start(init: Any, recipe: Recipe, rows: Part, n_classes: int) -> Start:
    with devices.using_device_of(rows.truth):
        weights = devices.move(rows.weights, devices.location(rows.truth))
        if n_classes:
            _check_has_two_classes(rows.truth if weights is None else rows.truth[weights > 0])
        constant = best_constant(recipe.loss, recipe.share, rows.truth, weights, n_classes)
    if recipe.loss is losses.POISSON and constant[0] <= 0:
        raise ValueError("The weighted sum of y is not positive, which Poisson regression needs.")
    baseline = to_scores(recipe.loss.link, constant[None])[:, 0] + 0.0  # never a negative zero
    if init is None:
        return Start(baseline)
    return Start(np.zeros_like(baseline), None if init == "zero" else _fit(init, rows))


def _check_has_two_classes(codes: Array) -> None:
    if codes.min() == codes.max():
        raise ValueError(
            "y contains 1 class, not counting those whose rows have no weight, while a minimum of 2 classes "
            "are required."
        )


def _fit(init: Any, rows: Part) -> Any:
    """A fitted copy. As in scikit-learn, it sees classes as their numbers."""
    if isinstance(init, type):
        raise ValueError(f"init must be an estimator, such as {init.__name__}(), and not its class.")
    init, X, y = clone(init, safe=False), rows.given(), to_host(rows.truth).copy()
    if rows.weights is None:
        init.fit(X, y)
        return init
    try:
        init.fit(X, y, sample_weight=to_host(rows.weights).copy())
    except (TypeError, ValueError) as error:
        if "sample_weight" not in str(error):
            raise
        raise ValueError(
            f"The initial estimator {type(init).__name__} does not support sample weights."
        ) from error
    return init


def with_offsets(rows: Part, start: Start, link: str) -> Part:
    if start.init is None:
        return rows
    offsets = scores(start.init, link, rows.given())
    if offsets.shape != (len(start.baseline), rows.truth.shape[0]):
        raise ValueError(
            f"init, a {type(start.init).__name__}, must predict one number for each row, or one chance for "
            "each row and class of y."
        )
    return rows._replace(offsets=offsets)


def scores(init: Any, link: str, X: Any) -> np.ndarray:
    """(trees in a round, rows)."""
    if (isinstance(X, Mapping) or is_series(X)) and not isinstance(init, Fitted):  # it would count the keys
        raise TypeError(
            f"init, a {type(init).__name__}, cannot read a dict or a Series. Pass a frame or array."
        )
    predicted = to_host(init.predict(X) if link in (losses.IDENTITY, losses.LOG) else init.predict_proba(X))
    predicted = np.asarray(predicted, float)
    if not (abs(predicted) <= MAX_TARGET).all():
        raise ValueError(f"init, a {type(init).__name__}, predicts NaN or a value beyond {MAX_TARGET:g}.")
    if link == losses.LOG and predicted.min() <= 0:
        raise ValueError(f"init, a {type(init).__name__}, predicts a rate that is not positive.")
    return to_scores(link, predicted.reshape(len(predicted), -1))


def dummy(constant: np.ndarray, model: Any) -> Any:
    """scikit-learn's default ``init_``, fitted so that it predicts these chances or this value."""
    X = np.zeros((len(constant), model.n_features_in_))
    if is_classifier(model):
        return DummyClassifier().fit(X, np.arange(len(constant), dtype=float), sample_weight=constant)
    share = {"quantile": model.alpha, "absolute_error": 0.5, "huber": 0.5}.get(model.loss)
    return DummyRegressor(strategy="quantile" if share else "mean", quantile=share).fit(X, constant)
