"""Models outside gputree: to_sklearn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn import tree as sklearn_tree
from sklearn.datasets import load_diabetes, load_iris

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier


@pytest.mark.parametrize("name", [name for name in gputree.estimators.__all__ if "Boosting" not in name])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_to_sklearn_predicts_the_same(name, n_outputs):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(700, 3)).round(1), columns=list("abc"))
    X = X.mask(random.random(X.shape) < 0.1)
    y = np.column_stack([random.integers(3, size=100) * 5, random.integers(2, size=100)])[:, :n_outputs]
    model = getattr(gputree, name)(random_state=0, max_depth=9, engine="array")
    if hasattr(model, "n_estimators"):
        model.n_estimators = 3
    converted = model.fit(X[:100], y.squeeze()).to_sklearn()
    assert type(converted) is getattr(ensemble, name, getattr(sklearn_tree, name.removesuffix("CV"), None))
    assert converted.max_depth == 9
    # Many of the new rows lie on a threshold, midway between two training values.
    np.testing.assert_array_equal(converted.apply(X), model.apply(X))
    np.testing.assert_allclose(converted.predict(X), model.predict(X))
    np.testing.assert_allclose(converted.feature_importances_, model.feature_importances_)
    assert (converted.decision_path(X)[0] != model.decision_path(X)[0]).sum() == 0


def test_to_sklearn_pickles_and_refits():
    X, y = load_iris(return_X_y=True)
    for model in DecisionTreeClassifier(), RandomForestClassifier(2, bootstrap=False):
        converted = pickle.loads(pickle.dumps(model.fit(X, y).to_sklearn()))
        assert converted.score(X, y) == converted.fit(X, y).score(X, y) == 1


def test_to_sklearn_keeps_neighbouring_floats_apart():
    steps = np.float32(1) + np.arange(8, dtype=np.float32) * np.finfo(np.float32).eps
    for x in steps, steps + np.tile([5e-8, -5e-8], 4), steps + np.tile([-5e-8, 5e-8], 4) * 0.4:
        model = DecisionTreeClassifier().fit(x[:, None], [0, 1] * 4)
        assert model.to_sklearn().predict(x[:, None]).tolist() == [0, 1] * 4


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (["a", "b"], "subset"),
        (pd.Categorical([10, 20], ordered=True), "ordered"),
        (pd.to_datetime(["2020-01-01", "2024-01-01"]), "datetime"),
    ],
)
def test_to_sklearn_refuses_what_it_would_get_wrong(x, reason):
    X = pd.DataFrame({"constant": 0, "culprit": x})
    for model in DecisionTreeClassifier(), RandomForestClassifier(2, bootstrap=False):
        with pytest.raises(ValueError, match=f"'culprit'.*{reason}"):
            model.fit(X, [0, 1]).to_sklearn()


@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "RandomForestRegressor", "ExtraTreesRegressor"])
@pytest.mark.parametrize(("origin", "step"), [(40.7, 1e-6), (-74.0, 1e-6), (1.7e9, 20), (0, 1e-46)])
def test_to_sklearn_differs_only_on_rows_that_float32_cannot_route(name, origin, step):
    random = np.random.default_rng(0)
    x = origin + step * random.integers(100_000, size=2000)
    X = pd.DataFrame({"constant": 0, "culprit": x})
    model = getattr(gputree, name)(random_state=0, engine="array")
    model.n_estimators = 5
    model.fit(X[:1000], random.random(1000))
    with pytest.warns(UserWarning, match=r"float32.*\['culprit'\]"), np.errstate(all="raise"):
        converted = model.to_sklearn()
    differs = (converted.apply(X) != model.apply(X)).reshape(len(x), -1)
    assert 0 < differs.mean() < 0.1
    for member, rows in zip(getattr(model, "estimators_", [model]), differs.T, strict=True):
        on_path = member.decision_path(X[rows]).toarray() > 0
        merges = x[rows, None].astype(np.float32) == member.tree_.threshold.astype(np.float32)
        assert (on_path & merges).any(axis=1).all()


@pytest.mark.parametrize("outlier", [-1e300, 1e39, 1e300])
def test_to_sklearn_keeps_the_rows_beside_one_too_large_for_float32(outlier):
    model = DecisionTreeClassifier(engine="array").fit([[0.1], [0.2], [outlier]], [0, 1, 2])
    with pytest.warns(UserWarning, match="float32"):
        assert model.to_sklearn().predict([[0.1], [0.2]]).tolist() == [0, 1]


def test_shap_values_add_up_to_the_prediction():
    shap = pytest.importorskip("shap")
    X, y = load_diabetes(return_X_y=True)
    X = X.astype(np.float32)
    for model in DecisionTreeRegressor(max_depth=5), gputree.RandomForestRegressor(3, max_depth=4):
        explainer = shap.TreeExplainer(model.fit(X, y).to_sklearn())
        np.testing.assert_allclose(
            explainer.shap_values(X).sum(axis=1) + explainer.expected_value, model.predict(X)
        )
