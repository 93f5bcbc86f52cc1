"""export_onnx, run in onnxruntime."""

import sys
from dataclasses import replace
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import random_trees
from samples import AWKWARD, chain, mixed_table
from shipped import COLUMNS, RETYPED, memorising, of_retyped_labels, tying_forest
from sklearn.exceptions import NotFittedError

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, export_onnx
from gputree.export.onnx_graph import Graph
from gputree.export.onnx_trees import leaf_sum

nan = np.nan


def start(exported):
    onnx.checker.check_model(exported, full_check=True)
    return onnxruntime.InferenceSession(exported.SerializeToString(), providers=["CPUExecutionProvider"])


def as_input(series, kind):
    if kind == "tensor(string)":
        texts = [each.decode(errors="backslashreplace") if type(each) is bytes else each for each in series]
        return np.array(texts, object)
    if series.dtype == pl.Time:
        series = series.cast(pl.Duration("us"))
    if series.dtype.is_temporal():
        series = series.dt.total_microseconds() if series.dtype == pl.Duration else series.dt.epoch("us")
    return series.cast(pl.Float64).to_numpy()


def run(model, X):
    session = start(export_onnx(model))
    if isinstance(X, np.ndarray):
        return session.run(None, {"X": X})
    X = pl.from_pandas(X) if isinstance(X, pd.DataFrame) else X
    inputs = zip(session.get_inputs(), X.iter_columns(), strict=True)
    return session.run(None, {each.name: as_input(series, each.type) for each, series in inputs})


def assert_equals_predict(model, X):
    """To the bit."""
    expected = [model.predict(X)]
    if hasattr(model, "predict_proba"):
        expected.append(model.predict_proba(X))
        if model.n_outputs_ > 1:
            expected = [each for pair in zip(expected[0].T, expected[1], strict=True) for each in pair]
    assert [each.tolist() for each in run(model, X)] == [each.tolist() for each in expected]


@pytest.mark.parametrize("name", ["DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_onnx_equals_predict_on_every_kind_of_column(name, task, n_outputs):
    X, y = mixed_table(120)
    new = mixed_table(120, seed=1)[0].replace({"city": {"Oslo": "unseen", "Lima": " LIMA"}})
    y = pd.DataFrame({"a": y if task == "Classifier" else np.sqrt(np.arange(120)), "b": np.arange(120) % 2})
    model = getattr(gputree, name + task)(min_samples_leaf=3, random_state=0, engine="array")
    if hasattr(model, "n_estimators"):
        model.n_estimators = 5
    assert_equals_predict(model.fit(X, y.iloc[:, :n_outputs].squeeze()), pd.concat([X, new]))


@pytest.mark.parametrize("kind", [kind for kind in COLUMNS if not kind.endswith(" text")])
def test_onnx_tells_all_values_apart(kind):
    series = COLUMNS[kind]
    models = [memorising(series), memorising(series, 1, splitter="random"), memorising(series[::2], 2)]
    for model in [*models, memorising(series, categorical_features=["x"])]:
        assert_equals_predict(model, pl.DataFrame({"x": series}))


@pytest.mark.parametrize("subsets", [False, True])
def test_onnx_routes_rows_on_every_edge(subsets):
    trees, rows, expected = random_trees.case(subsets=subsets, dtype=np.float64)
    rows = rows.copy()
    rows[:, 4:][rows[:, 4:] % 1 > 0] = nan  # no label has a fraction for its position
    graph = Graph(["X"])
    total = leaf_sum(graph, trees, graph.input("X", float, [6], ""), range(6))
    graph.output("total", total, float, [2, 3])
    (found,) = start(graph.model("edges")).run(None, {"X": rows})
    np.testing.assert_array_equal(found / len(trees), expected["mean_value"])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_onnx_breaks_ties_as_predict_does(n_classes):
    X, forest = tying_forest(n_classes, 48)
    assert_equals_predict(forest, X)
    assert_equals_predict(forest, X[:1])


def test_onnx_matches_labels_as_predict_does():
    model = of_retyped_labels()
    for texts in RETYPED, ["", " "]:
        assert_equals_predict(model, pl.DataFrame({"x": texts}))
    assert run(model, pl.DataFrame({"x": RETYPED})[:0])[0].shape == (0,)
    folder = Path(__file__).parent / "fixtures" / "version-1"  # matches exactly
    model, X = gputree.load(folder / "tree.gputree"), pl.read_parquet(folder / "rows.parquet")
    assert_equals_predict(model, pl.concat([X, X.with_columns(pl.col("city").str.to_uppercase())[:19]]))


def test_a_missing_object_is_not_taken_for_a_label_in_another_case():
    model = memorising(pl.Series(["none", "NaN", "nat", "<na>", None]))
    (found,) = start(export_onnx(model)).run(None, {"x": np.array([None, nan, pd.NA, pd.NaT], object)})
    assert found.tolist() == model.predict(pd.DataFrame({"x": [None] * 4})).tolist()
    assert_equals_predict(
        memorising(pl.Series(["None", "some", "nan"])), pl.DataFrame({"x": ["None", "nan"]})
    )


@pytest.mark.parametrize("n_labels", [3, 31, 40, 20_000])
def test_onnx_takes_sets_of_any_size(n_labels):
    random = np.random.default_rng(0)
    X = pl.DataFrame({"x": [*(f"k{code}" for code in range(n_labels)), None]})
    model = DecisionTreeRegressor(max_depth=4, category_penalty=0, engine="array")
    assert_equals_predict(model.fit(X, random.random(len(X))), pl.concat([X, pl.DataFrame({"x": ["new"]})]))


def test_an_array_model_takes_one_matrix():
    random = np.random.default_rng(0)
    X = np.column_stack([np.zeros(80), 1 + random.random(80) * 1e-12, random.integers(-2, 3, size=80)])
    X[random.random(X.shape) < 0.1], y = nan, random.integers(3, size=80)
    for columns, categorical in [(X[:, 1:], None), (X, None), (X, [2])]:
        model = DecisionTreeClassifier(categorical_features=categorical, engine="array").fit(columns, y)
        assert_equals_predict(model, np.vstack([columns, -columns * 2]))
    session = start(export_onnx(model, feature_names=["a", "b", "c"]))
    assert session.run(["label"], dict(zip("abc", X.T, strict=True)))[0].tolist() == model.predict(X).tolist()


def test_an_array_with_text_takes_a_matrix_of_text():
    X, y = mixed_table(80)
    X = X[["amount", "city", "member"]].to_numpy(object)
    X[::7, 0] = X[::9, 2] = None
    model = DecisionTreeClassifier(random_state=0, engine="array").fit(X, y)
    assert set(model.tree_.feature) >= {0, 1, 2}
    assert_equals_predict(model, X)


def test_onnx_of_lone_leaves_and_deep_trees():
    X = pl.DataFrame({"empty": [None] * 4, "x": [0, 1, 2, 3]})
    assert_equals_predict(DecisionTreeRegressor().fit(X, [1.5] * 4), X)
    forest = RandomForestClassifier(12, random_state=0, engine="array").fit(X, [0, 0, 0, 1])
    assert {member.tree_.node_count for member in forest} == {1, 3}
    assert_equals_predict(forest, X)
    assert_equals_predict(chain(), np.arange(0, 5000.0, 33)[:, None])


def test_any_column_name_is_an_input():
    names = [*AWKWARD, "label", "label_", "probabilities", "constant_0", "TreeEnsemble_1", "a/b c", "X", ""]
    X = pd.DataFrame(np.eye(len(names)), columns=names)
    model = DecisionTreeClassifier(engine="array").fit(X, np.arange(len(X)) % 3)
    session = start(export_onnx(model))
    assert [each.name for each in session.get_inputs()] == [*names[:-1], "feature_11"]
    assert [each.name for each in session.get_outputs()] == ["label__", "probabilities_"]
    assert_equals_predict(model, X)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([False, True]), [False, True]),
        (np.array([3, 200], np.uint8), [3, 200]),
        (np.array([-1, 2**62], object), [-1, 2**62]),
        (np.array([-1.0, 2.0], np.float32), [-1.0, 2.0]),
        (np.array(["", "Вік"]), ["", "Вік"]),
        (np.array([b"a", b"\xff"]), ["a", "\\xff"]),
        (np.array([1, 2**70], object), ["1", str(2**70)]),
        (np.array([Decimal(1), Decimal(2)]), ["1", "2"]),
        (np.array([date(2020, 1, 1), date(2021, 1, 1)]), ["2020-01-01", "2021-01-01"]),
    ],
)
def test_onnx_returns_the_classes(labels, expected):
    X = np.array([[0.0], [1.0]])
    assert repr(run(DecisionTreeClassifier().fit(X, labels), X)[0].tolist()) == repr(expected)


def test_onnx_names_what_is_wrong(monkeypatch):
    model = DecisionTreeClassifier().fit([[0, 1], [1, 0]], [0, 1])
    with pytest.raises(ValueError, match="named 'a'"):
        export_onnx(model, feature_names=["a", "a"])
    with pytest.raises(NotFittedError):
        export_onnx(RandomForestClassifier())
    with pytest.raises(TypeError, match="sklearn's"):
        export_onnx(model.to_sklearn())
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        export_onnx(model)


def test_a_tree_that_would_crash_the_runtime_is_refused():
    model = gputree.DecisionTreeRegressor().fit([[0], [1]], [0, 1])
    model.tree_ = replace(model.tree_, max_depth=10_001)
    with pytest.raises(ValueError, match="10,001 levels"):
        gputree.export_onnx(model)
