"""Small boosters that reach each path of the CUDA engine's rounds."""

import numpy as np
from draws import assert_same_trees, seeded

import gputree

WEIGHTS = {
    "whole": lambda rng, count: rng.integers(1, 4, count),
    "fractional": lambda rng, count: rng.uniform(0.1, 3, count),
    "zeros": lambda rng, count: rng.integers(0, 3, count),
}
BOOSTERS = {
    "squared_error": {},
    "two_classes": {"n_classes": 2, "weights": "whole", "monotonic_cst": [1, -1, 0]},
    "four_classes": {"n_classes": 4, "categories": 6, "l2_regularization": 1.0},
    "exponential": {"n_classes": 2, "loss": "exponential", "weights": "fractional", "max_features": 2},
    "poisson": {"loss": "poisson", "max_leaf_nodes": 7, "max_depth": None},
    "small_budget": {"n_classes": 2, "max_leaf_nodes": 3, "max_depth": 4, "categories": 3},
    "subsample": {"n_classes": 2, "subsample": 0.6, "weights": "zeros", "n_iter_no_change": 2},
    "huber": {"loss": "huber", "weights": "fractional", "subsample": 0.7},
    "quantile": {"loss": "quantile", "min_samples_leaf": 200},
    "absolute_error": {"loss": "absolute_error", "weights": "whole", "ccp_alpha": 0.01},
}


def boosting_problem(name, n_rows=700, **changes):
    """An unfitted booster, and the arguments of its ``fit``. The second column has missing values."""
    rng, params = seeded(name), {"n_estimators": 2, "random_state": 0} | BOOSTERS[name] | changes
    n_classes, n_labels, weights = (params.pop(key, 0) for key in ("n_classes", "categories", "weights"))
    X = rng.normal(size=(n_rows, 3))
    if n_labels:
        X[:, 2], params["categorical_features"] = rng.integers(n_labels, size=n_rows), [2]
    y = np.abs(3 + X[:, 0] - X[:, 1] + np.sin(3 * X[:, 2]) + rng.normal(size=n_rows))
    X[rng.random(n_rows) < 0.1, 1] = np.nan
    if n_classes:
        y = np.argsort(np.argsort(y)) * n_classes // n_rows
    kind = gputree.GradientBoostingClassifier if n_classes else gputree.GradientBoostingRegressor
    return kind(**params), (X, y, WEIGHTS[weights](rng, n_rows) if weights else None)


def assert_same_boosters(found, expected):
    assert expected.estimators_[-1, 0].tree_.node_count > 1
    assert_same_trees(*([member.tree_ for member in each.estimators_.flat] for each in (found, expected)))
    for name in ("train_score_", "oob_scores_", "oob_improvement_"):
        np.testing.assert_array_equal(getattr(found, name, None), getattr(expected, name, None), name)
