"""A booster's ``init``: the estimator whose predictions its scores start from."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from gputree.boosting.baseline import to_scores
from gputree.estimators.boosting_job import Part
from gputree.estimators.folds import given_rows
from gputree.formulas import losses
from gputree.runtime.backend import to_host


class Given(NamedTuple):
    """A table as the user gave it, since that is what the user's estimator can read."""

    X: Any
    positions: np.ndarray | None = None

    def rows(self) -> Any:
        return self.X if self.positions is None else given_rows(self.X, self.positions)


def fit(init: Any, X: Any, rows: Part) -> Any:
    """A fitted copy. As in scikit-learn, it sees classes as their numbers."""
    init, y = clone(init, safe=False), to_host(rows.truth)
    if rows.weights is None:
        init.fit(X, y)
        return init
    try:
        init.fit(X, y, sample_weight=to_host(rows.weights))
    except (TypeError, ValueError) as error:
        if "sample_weight" not in str(error):
            raise
        raise ValueError(
            f"The initial estimator {type(init).__name__} does not support sample weights."
        ) from error
    return init


def scores(init: Any, link: str, X: Any) -> np.ndarray:
    """(trees in a round, rows)."""
    predicted = to_host(init.predict(X) if link in (losses.IDENTITY, losses.LOG) else init.predict_proba(X))
    if not np.isfinite(predicted).all():
        raise ValueError(f"init, a {type(init).__name__}, predicts NaN or infinity.")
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
