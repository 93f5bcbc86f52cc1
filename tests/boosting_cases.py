"""A table, a target and an estimator for each of boosting's losses."""

import numpy as np
from draws import assert_same_trees, seeded
from sklearn import ensemble
from sklearn.base import is_classifier

import gputree

CLASS_LOSSES = ["log_loss", "exponential", "multinomial"]  # the last is log_loss on three classes
SKLEARN_LOSSES = ["squared_error", "absolute_error", "huber", "quantile", *CLASS_LOSSES]
LOSSES = [*SKLEARN_LOSSES, "poisson"]


def _make(module, loss, **params):
    kind = module.GradientBoostingClassifier if loss in CLASS_LOSSES else module.GradientBoostingRegressor
    usual = {"loss": loss.replace("multinomial", "log_loss"), "n_estimators": 5, "random_state": 0}
    return kind(**usual | params)


def booster(loss, **params):
    return _make(gputree, loss, **{"engine": "array", "device": "cpu"} | params)


def reference(loss, **params):
    return _make(ensemble, loss, **params)


def target_for(loss, signal):
    if loss in CLASS_LOSSES:
        return np.digitize(signal, np.quantile(signal, [0.3, 0.7] if loss == "multinomial" else [0.6]))
    return np.floor(np.exp(signal / 2 + 1)) if loss == "poisson" else signal


def table_for(loss, n_rows=200, seed=0):
    """X, y, and weights under which hardly any splits tie. X is exact in scikit-learn's float32."""
    rng = seeded("boosting", seed)
    X = rng.normal(size=(n_rows, 3)).astype(np.float32).astype(float)
    signal = np.sin(2 * X).sum(axis=1) + rng.normal(size=n_rows)
    return X, target_for(loss, signal), rng.uniform(0.1, 3, n_rows)


def answers(model, X):
    """A classifier's scores, or a regressor's predictions."""
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


def assert_same_booster(found, expected, X):
    """To the bit."""
    assert_same_trees(*([member.tree_ for member in model.estimators_.flat] for model in (found, expected)))
    assert answers(found, X).tobytes() == answers(expected, X).tobytes()
    for name in "train_score_", "oob_scores_", "oob_improvement_":
        np.testing.assert_array_equal(getattr(found, name, None), getattr(expected, name, None), err_msg=name)
