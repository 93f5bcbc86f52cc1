"""Models outside gputree: to_sklearn and export_sql."""

import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import sklearn
from samples import AWKWARD, chain, mixed_table
from sklearn import ensemble
from sklearn import tree as sklearn_tree
from sklearn.datasets import load_diabetes, load_iris

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, export_sql


def in_sqlite(expression, X):
    """Times are stored as ISO text."""
    cells = X.astype(object).map(
        lambda cell: None if pd.isna(cell) else str(cell) if hasattr(cell, "day") else cell
    )
    columns = ", ".join('"{}"'.format(name.replace('"', '""')) for name in X.columns)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({columns})")
        database.executemany(
            f"INSERT INTO t VALUES ({', '.join('?' * X.shape[1])})", cells.to_numpy().tolist()
        )
        return [row[0] for row in database.execute(f"SELECT {expression} FROM t")]


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_sql_equals_predict_on_every_kind_of_column(splitter):
    X, y = mixed_table(300)
    new = mixed_table(300, seed=1)[0].replace({"city": {"Oslo": "unseen"}})
    X.columns = new.columns = [*AWKWARD, *X.columns[len(AWKWARD) :]]
    model = DecisionTreeClassifier(splitter=splitter, random_state=0, engine="array").fit(X, y)
    assert set(model.tree_.feature) >= set(range(X.shape[1]))
    for rows in X, new:
        assert in_sqlite(export_sql(model), rows) == model.predict(rows).tolist()


def test_sql_of_one_output_among_several():
    X = pd.DataFrame({"x": [0.1, np.nextafter(0.1, 1), 0.3, np.nan]})
    y = np.array([[1, -0.5], [2, 1e-9], [3, 1e20], [4, 0.25]])
    model = DecisionTreeRegressor().fit(X, y)
    assert in_sqlite(export_sql(model, output=1), X) == pytest.approx(y[:, 1], rel=1e-15, abs=0)
    with pytest.raises(ValueError, match="output"):
        export_sql(model)


def test_sql_of_a_single_leaf():
    X = pd.DataFrame({"x": [1, 1]})
    assert in_sqlite(export_sql(DecisionTreeClassifier().fit(X, [True, True])), X) == [1, 1]


def test_sql_stays_within_nesting_limits():
    X = pd.DataFrame({"x": np.arange(5000.0)})
    assert in_sqlite(export_sql(chain(), feature_names=["x"]), X[::7]) == (X.x[::7] % 2).tolist()
    balanced = DecisionTreeRegressor(engine="array").fit(X, X.x)
    expression = export_sql(balanced)
    assert " AND " in expression
    assert in_sqlite(expression, X) == X.x.tolist()


@pytest.mark.parametrize("name", gputree.estimators.__all__)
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
    assert type(converted) is getattr(ensemble, name, getattr(sklearn_tree, name, None))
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
        ([1700000000, 1700000001], "float32"),
        ([0, 1e-300], "float32"),
        ([0, 1e300], "float32"),
        (pd.Categorical([10, 20], ordered=True), "ordered"),
        (pd.to_datetime(["2020-01-01", "2024-01-01"]), "datetime"),
    ],
)
def test_to_sklearn_refuses_what_it_would_get_wrong(x, reason):
    X = pd.DataFrame({"constant": 0, "culprit": x})
    for model in DecisionTreeClassifier(), RandomForestClassifier(2, bootstrap=False):
        with pytest.raises(ValueError, match=f"'culprit'.*{reason}"):
            model.fit(X, [0, 1]).to_sklearn()


def test_shap_values_add_up_to_the_prediction():
    shap = pytest.importorskip("shap")
    X, y = load_diabetes(return_X_y=True)
    X = X.astype(np.float32)
    for model in DecisionTreeRegressor(max_depth=5), gputree.RandomForestRegressor(3, max_depth=4):
        explainer = shap.TreeExplainer(model.fit(X, y).to_sklearn())
        np.testing.assert_allclose(
            explainer.shap_values(X).sum(axis=1) + explainer.expected_value, model.predict(X)
        )


def test_onnx_runtime_predicts_the_same():
    is_later = not sklearn.__version__.startswith("1.9.")  # skl2onnx 1.20 fails on scikit-learn 1.10
    excused = ImportError if is_later else ModuleNotFoundError
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=excused)
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = load_iris(return_X_y=True)
    rows, names = X.astype(np.float32), np.array(["a", "b", "c"])[y]
    for model in DecisionTreeClassifier(), RandomForestClassifier(5, random_state=0):
        graph = skl2onnx.to_onnx(model.fit(X, names).to_sklearn(), rows[:1], options={"zipmap": False})
        session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
        labels, shares = session.run(None, {"X": rows})
        assert labels.tolist() == model.predict(X).tolist()
        np.testing.assert_allclose(shares, model.predict_proba(X), atol=1e-6)
