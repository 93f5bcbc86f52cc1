"""Boosters in files, pickles, SHAP values, explanations and every export."""

import copy
import io
import pickle
from functools import cache
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from draws import assert_same_tree
from samples import mixed_table
from scipy import sparse
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from test_export_onnx import run as in_onnxruntime
from test_export_sql import DATABASES, in_duckdb, in_sqlite

import gputree
from gputree import GradientBoostingClassifier, GradientBoostingRegressor, export_sql, load, save, shap_values
from gputree.storage import container
from gputree.storage.tree_record import read_trees, tree_record

FIXTURES = Path(__file__).parent / "fixtures"
QUICK = {"random_state": 0, "engine": "array"}
LINKS = ["squared_error", "poisson", "binary", "exponential", "three classes"]
LOSSES = [*LINKS, "absolute_error", "huber", "quantile"]


def problem(kind, is_raw):
    X, labels = mixed_table(90)
    if not is_raw:
        X = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 4)).astype("f4"), columns=[*"abcd"])
    if kind == "three classes":
        return GradientBoostingClassifier(**QUICK), X, labels
    if kind in ("binary", "exponential"):
        loss = "log_loss" if kind == "binary" else kind
        return GradientBoostingClassifier(loss=loss, **QUICK), X, np.where(labels == "yes", "yes", "it's")
    return GradientBoostingRegressor(loss=kind, **QUICK), X, np.char.str_len(labels) + np.arange(90) % 7


@cache
def fitted(kind, is_raw=True):
    """Rows, and a booster that was resumed with other parameters, and then trimmed."""
    model, X, y = problem(kind, is_raw)
    model.set_params(n_estimators=2, warm_start=True, category_penalty=0, subsample=0.8).fit(X, y)
    model.set_params(n_estimators=5, learning_rate=0.35, max_depth=2).fit(X, y)
    model.estimators_ = model.estimators_[:4]
    return X, model.set_params(learning_rate=9.0)


def scores(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return np.log(model.predict(X)) if model.loss == "poisson" else model.predict(X)


def saved(model):
    save(model, file := io.BytesIO())
    return file.getvalue()


def through_joblib(model, folder):
    joblib.dump(model, folder / "model")
    return joblib.load(folder / "model", mmap_mode="r")


ROUND_TRIPS = {
    "file": lambda model, _: load(io.BytesIO(saved(model))).set_params(engine="array"),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "joblib": through_joblib,
}


@pytest.mark.parametrize("way", ROUND_TRIPS)
@pytest.mark.parametrize("kind", LOSSES)
def test_a_booster_survives(kind, way, tmp_path):
    X, model = fitted(kind)
    restored = ROUND_TRIPS[way](model, tmp_path)
    assert (vars(restored).keys(), restored.get_params()) == (vars(model).keys(), model.get_params())
    assert restored.estimators_.shape == model.estimators_.shape
    for found, member in zip(restored.estimators_.flat, model.estimators_.flat, strict=True):
        assert_same_tree(found.tree_, member.tree_)
        assert found.get_params() | {"engine": "array"} == member.get_params()
        assert found.schema_ is restored.schema_
    for name in "train_score_", "oob_scores_", "oob_improvement_", "oob_score_", "max_features_":
        np.testing.assert_array_equal(getattr(restored, name), getattr(model, name), strict=True)
    np.testing.assert_array_equal(scores(restored, X), scores(model, X), strict=True)
    np.testing.assert_array_equal(restored.predict(X), model.predict(X), strict=True)
    assert saved(restored) == saved(model)


@pytest.mark.parametrize("way", ["file", "joblib"])
def test_a_restored_booster_grows_on(way, tmp_path):
    model, X, y = problem("three classes", is_raw=True)
    model.set_params(n_estimators=2, warm_start=True, min_impurity_decrease=1e-9).fit(X, y)
    restored = ROUND_TRIPS[way](model, tmp_path)
    assert saved(restored.set_params(n_estimators=3).fit(X, y)) == saved(
        model.set_params(n_estimators=3).fit(X, y)
    )


def test_parameters_are_stored_once_for_each_run_of_members():
    model = copy.deepcopy(fitted("three classes")[1])
    assert saved(model).count(b'"max_depth"') == 3
    model.estimators_[1, 1].note_ = np.arange(3)
    notes = [getattr(member, "note_", None) is not None for member in copy.deepcopy(model).estimators_.flat]
    assert np.flatnonzero(notes).tolist() == [4]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"link": "logit"}, "link does not suit"),
        ({"link": "probit"}, "link does not suit"),
        ({"classes": []}, "classes do not suit"),
        ({"baseline": np.zeros(2)}, "baseline has the wrong"),
        ({"baseline": np.full(3, np.nan)}, "baseline is not a number"),
        ({"learning_rates": np.full(4, np.inf)}, "learning rate"),
        ({"learning_rates": np.ones(3)}, "node_counts has the wrong"),
        ({"learning_rates": np.ones(0)}, "no trees"),
        ({"node_counts": np.ones(12, int)}, "do not form a tree"),
        ({"node_counts": np.full(12, 2**62)}, "do not form a tree"),
        ({"seeds": [1]}, "do not match"),
        ({"runs": [{"trees": 10**9}]}, "do not match"),
        (
            {"runs": [{"trees": 12, "estimator": "RandomForestRegressor", "parameters": {}}]},
            "regression tree",
        ),
        ({"train_score": np.ones((2, 2))}, "train_score has the wrong"),
        ({"oob_score": "high"}, "not a number"),
    ],
)
def test_damaged_records_are_refused(damage, message):
    _, record = container.unpack(io.BytesIO(saved(fitted("three classes")[1])))
    record["fitted"] |= damage
    with pytest.raises(ValueError, match=f"Cannot load.*{message}"):
        load(io.BytesIO(b"".join(container.pack(record))))


def test_no_link_or_size_among_several_trees_can_change_unnoticed():
    X = np.arange(4)[:, None]
    trees = [
        gputree.DecisionTreeRegressor(**QUICK).fit(X, y).tree_ for y in ([0, 1, 5, 5], [0] * 4, [0, 0, 5, 6])
    ]
    sizes, rest = np.array([5, 1, 5]), (np.array([1]), np.array([0]), np.array([False]))
    record = tree_record(*trees)
    for found, tree in zip(read_trees(record, sizes, *rest), trees, strict=True):
        assert_same_tree(found, tree)
    for name in "children_left", "children_right":
        for node, link in np.ndindex(11, 14):
            if record[name][node] != link - 2:
                (links := record[name].copy())[node] = link - 2
                with pytest.raises(ValueError, match="cycle"):
                    read_trees(record | {name: links}, sizes, *rest)
    for first, second in np.ndindex(12, 12):
        if (first, second) != (5, 1):
            with pytest.raises(ValueError, match="cycle"):
                read_trees(record, np.array([first, second, 11 - first - second]), *rest)


def test_a_booster_that_could_not_be_loaded_is_not_saved():
    model = copy.copy(fitted("binary")[1])
    for members, message in [
        (model.estimators_[:0], "no trees"),
        (np.tile(model.estimators_, (2, 1)), "do not match the rounds"),
        (fitted("binary", False)[1].estimators_, "on its own features"),
    ]:
        model.estimators_ = members
        with pytest.raises(ValueError, match=message):
            saved(model)


@pytest.mark.parametrize("name", ["classifier.gputree", "classifier.pickle", "poisson.gputree"])
def test_version_4_still_opens(name):
    """These files stand for the ones that users keep. Never write them again."""
    file = FIXTURES / "version-4" / name
    model = load(file) if file.suffix == ".gputree" else pickle.loads(file.read_bytes())
    X = pd.read_parquet(FIXTURES / "version-1" / "rows.parquet")
    with np.load(file.with_name("expected.npz")) as expected:
        np.testing.assert_allclose(scores(model, X), expected[f"{file.stem}.scores"], rtol=1e-14)
        np.testing.assert_array_equal(model.oob_scores_, expected[f"{file.stem}.oob_scores"])
    assert [member.max_depth for member in model.estimators_[:, 0]] == [3, 3, 2]


@pytest.mark.parametrize("kind", LOSSES)
def test_shap_values_add_up_to_the_scores(kind):
    X, model = fitted(kind)
    found, expected = shap_values(model, X), scores(model, X)
    assert (found.values.shape, found.base_values.shape) == ((*X.shape, *expected.shape[1:]), expected.shape)
    assert found.output_names == (model.classes_.tolist() if expected.ndim == 2 else None)
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), expected, rtol=0, atol=1e-13)


def test_shap_values_are_those_of_the_members_on_every_engine(backend):
    X, model = fitted("three classes")
    found = shap_values(copy.copy(model).set_params(**backend), X).values
    by_member = np.array([[shap_values(each, X).values for each in round_] for round_ in model])
    np.testing.assert_allclose(found, np.einsum("r,rcnf->nfc", [0.1, 0.1, 0.35, 0.35], by_member), atol=1e-14)
    np.testing.assert_array_equal(found, shap_values(model, X).values)


def test_shap_values_keep_their_digits_where_gradients_dwarf_the_leaves():
    model, X, y = problem("quantile", is_raw=False)
    found = shap_values(model.set_params(n_estimators=3).fit(X, y * 1e-20), X)
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), model.predict(X), rtol=1e-12)


@pytest.mark.parametrize("kind", ["squared_error", "quantile", "binary"])
def test_shap_values_equal_those_of_the_shap_package(kind):
    shap = pytest.importorskip("shap")
    X, model = fitted(kind, False)
    found, expected = shap_values(model, X), shap.TreeExplainer(model.to_sklearn())(X)
    assert found[0].values.shape == expected[0].values.shape
    np.testing.assert_allclose(found.values, expected.values, atol=1e-12, strict=True)
    np.testing.assert_allclose(found.base_values, expected.base_values.ravel(), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("kind", "unit"),
    [*zip(LINKS, [None, "natural logarithms", "log-odds", "half log-odds", "softmax scores"], strict=True)],
)
def test_explain_gives_the_prediction_and_its_causes_in_their_unit(kind, unit):
    X, model = fitted(kind)
    predicted, all_scores = model.predict(X), scores(model, X)
    for row in np.unique(predicted, return_index=True)[1][:3]:
        why, score = model.explain(X.iloc[row]), all_scores[row]
        assert (why.prediction, why.unit) == (predicted[row], unit)
        if hasattr(model, "classes_"):
            assert why.probability == model.predict_proba(X)[row].max()
            score = score.max() if score.ndim else abs(score)
        assert why.base_value + sum(why.contributions.values()) == pytest.approx(score) == why.score
        assert (f"in {unit}, that is {score:.3g}, against" in repr(why)) == bool(unit)
        assert f" by {why.conditions[next(iter(why.contributions))]}" in str(why).splitlines()[1 + bool(unit)]


@pytest.mark.parametrize("kind", LINKS)
def test_onnx_equals_predict(kind):
    X, model = fitted(kind)
    predicted, *rest = in_onnxruntime(model, X)
    if kind == "poisson":
        np.testing.assert_allclose(predicted, model.predict(X), rtol=1e-14, strict=True)
    else:
        assert predicted.tolist() == model.predict(X).tolist()
    if hasattr(model, "classes_"):
        np.testing.assert_allclose(rest[0], model.predict_proba(X), rtol=1e-14, strict=True)
        np.testing.assert_array_equal(rest[1], model.decision_function(X), strict=True)


@pytest.mark.parametrize("database", DATABASES)
@pytest.mark.parametrize("kind", LINKS)
def test_sql_equals_predict(kind, database):
    X, model = fitted(kind)
    rows = pl.from_pandas(X)
    if kind == "poisson":
        np.testing.assert_allclose(database(export_sql(model), rows), model.predict(X), rtol=1e-14)
    elif kind != "three classes" or database in (in_sqlite, in_duckdb):
        assert database(export_sql(model), rows) == model.predict(X).tolist()
    for code, label in enumerate(getattr(model, "classes_", [])[:2]):
        found, score = database(export_sql(model, probability_of=label), rows), scores(model, X)
        np.testing.assert_allclose(found, model.predict_proba(X)[:, code], rtol=1e-14)
        expected = score[:, code] if score.ndim == 2 else score * (2 * code - 1)
        assert database(export_sql(model, score_of=label), rows) == expected.tolist()


@pytest.mark.parametrize("rate", [0.0, 500.0], ids=["ties", "overflowing odds"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_extreme_scores_give_the_same_labels_and_chances(n_classes, rate):
    X, y = pl.DataFrame({"x": np.arange(6.0)}), np.arange(6) * n_classes // 6
    model = GradientBoostingClassifier(n_estimators=1, learning_rate=rate, **QUICK).fit(X, y)
    labels, chances = model.predict(X).tolist(), model.predict_proba(X)
    assert np.ptp(scores(model, X)) == 0 or chances.min() < 1e-300
    found = in_onnxruntime(model, X)
    assert found[0].tolist() == labels == model.to_sklearn().predict(X).tolist()
    assert model.explain([0.0]).prediction == labels[0]
    np.testing.assert_allclose(found[1], chances, atol=1e-300)
    for database in DATABASES:
        np.testing.assert_allclose(
            database(export_sql(model, probability_of=1), X), chances[:, 1], atol=1e-300
        )
    assert in_sqlite(export_sql(model), X) == in_duckdb(export_sql(model), X) == labels


@pytest.mark.parametrize("least", [1, 30], ids=["splits", "bare roots"])
def test_sparse_rows(least):
    X, y = sparse.csr_array(np.random.default_rng(0).normal(size=(30, 5)).clip(min=0)), np.arange(30) % 3
    model = GradientBoostingClassifier(n_estimators=2, min_samples_leaf=least, **QUICK).fit(X, y)
    found, expected = shap_values(model, X), model.decision_function(X)
    assert found.values.any() == (least == 1)
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), expected, atol=1e-14)
    np.testing.assert_array_equal(in_onnxruntime(model, X.toarray())[2], expected)
    np.testing.assert_array_equal(load(io.BytesIO(saved(model))).decision_function(X), expected)
    np.testing.assert_allclose(model.to_sklearn().decision_function(X), expected, atol=1e-14)


def test_long_sums_round_as_in_predict():
    model, X, y = problem("squared_error", is_raw=False)
    model.set_params(n_estimators=40, max_depth=1).fit(X, y)
    expected = model.predict(X).tolist()
    assert in_onnxruntime(model, X)[0].tolist() == expected
    assert [database(export_sql(model), pl.from_pandas(X)) for database in DATABASES] == [expected] * 3


def test_wrong_requests_name_their_cause():
    (X, classifier), regressor = fitted("binary"), fitted("poisson")[1]
    for model, options, message in [
        (classifier, {"leaf": True}, r"estimators_\[0, 0\]"),
        (classifier, {"score_of": "maybe"}, "score_of must be one of the classes"),
        (classifier, {"score_of": "yes", "probability_of": "yes"}, "one value"),
        (regressor, {"score_of": 1}, "score_of needs a classifier"),
        (gputree.DecisionTreeClassifier(**QUICK).fit([[0], [1]], [0, 1]), {"score_of": 1}, "needs a booster"),
    ]:
        with pytest.raises(ValueError, match=message):
            export_sql(model, **options)
    with pytest.raises(ValueError, match="booster's leaves"):
        classifier.rules(merge_leaves=True)
    for call in saved, export_sql, gputree.export_onnx, lambda model: shap_values(model, X):
        with pytest.raises(NotFittedError):
            call(GradientBoostingRegressor())


@pytest.mark.parametrize("kind", [kind for kind in LOSSES if kind != "poisson"])
def test_to_sklearn_predicts_the_same(kind):
    X, model = fitted(kind, False)
    converted = pickle.loads(pickle.dumps(model.to_sklearn()))
    assert type(converted) is getattr(ensemble, type(model).__name__)
    assert (converted.n_estimators_, converted.learning_rate) == (4, 0.35)
    np.testing.assert_allclose(scores(converted, X), scores(model, X), rtol=0, atol=1e-13, strict=True)
    np.testing.assert_array_equal(converted.apply(X.to_numpy()), model.apply(X))
    np.testing.assert_allclose(converted.feature_importances_, model.feature_importances_)
    if hasattr(model, "classes_"):
        np.testing.assert_array_equal(converted.predict(X), model.predict(X), strict=True)
        np.testing.assert_allclose(converted.predict_proba(X), model.predict_proba(X), rtol=1e-13)
    assert converted.fit(X, problem(kind, False)[2]).n_estimators_ == 5  # a warm start


def test_to_sklearn_refuses_what_it_cannot_hold():
    X, y = mixed_table(60)
    for options, columns, message in [
        ({"loss": "poisson"}, ["member"], "no Poisson loss"),
        ({"category_penalty": 0}, ["city"], "'city': it is a subset"),
        ({}, ["member", "amount"], "rejects NaN.*missing values in 'amount'"),
    ]:
        model = GradientBoostingRegressor(n_estimators=1, **options, **QUICK).fit(X[columns], y == "no")
        with pytest.raises(ValueError, match=message):
            model.to_sklearn()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "init"),
    [
        ("squared_error", make_pipeline(make_column_transformer(("passthrough", ["b"])), LinearRegression())),
        ("three classes", LogisticRegression()),
        ("exponential", "zero"),
    ],
)
def test_init_travels_in_pickles_and_to_sklearn(kind, init):
    model, X, y = problem(kind, is_raw=False)
    model.set_params(n_estimators=2, init=init).fit(X, y)
    np.testing.assert_array_equal(scores(pickle.loads(pickle.dumps(model)), X), scores(model, X))
    np.testing.assert_allclose(scores(model.to_sklearn(), X), scores(model, X), atol=1e-5)
    assert "First of" in model._repr_html_()
    if init == "zero":
        assert load(io.BytesIO(saved(model))).init_ == "zero"
        return
    model.set_params(init=None)  # which does not undo the fit
    with pytest.raises(TypeError, match=r"init\. Use pickle"):
        saved(model)
    explanations = lambda model: shap_values(model, X), lambda model: model.explain(X[:1])
    for call in export_sql, gputree.export_onnx, type(model).rules, *explanations:
        with pytest.raises(ValueError, match=f"init, a {type(init).__name__}"):
            call(model)


@pytest.mark.parametrize("kind", ["poisson", "binary", "three classes"])
def test_the_rules_that_a_row_meets_add_up_to_its_scores(kind):
    X, model = fitted(kind)
    rules, leaves = pd.DataFrame(model.rules()), model.apply(X[:1]).reshape(model.estimators_.shape)
    met = rules[rules["leaf"] == leaves[rules["round"], rules["tree"]]].groupby("tree")
    np.testing.assert_allclose(met["baseline"].first() + met["contribution"].sum(), scores(model, X[:1])[0])
    expected = {"poisson": [], "binary": ["yes"], "three classes": ["it's", "no", "yes"]}[kind]
    assert list(dict.fromkeys(rules.get("class", []))) == expected
    assert rules["rule"].tolist() == [
        rule["rule"] for each in model.estimators_.flat for rule in each.rules()
    ]


def test_pictures_and_text_take_a_member():
    X, model = fitted("three classes")
    first = model.estimators_[0, 0]
    assert (
        model._repr_html_() == first._repr_html_().removesuffix("</div>") + "<p>First of 12 trees</p></div>"
    )
    for show in gputree.export_text, gputree.export_graphviz, gputree.plot_tree:
        with pytest.raises(TypeError, match=r"model\.estimators_\[0, 0\]"):
            show(model)
    assert gputree.export_text(first).count("value: ") == first.get_n_leaves()
    assert gputree.export_graphviz(first).count("->") == first.tree_.node_count - 1
    assert len(gputree.plot_tree(first, style="compact")) == first.tree_.node_count
    plt.close("all")
    assert first.explain(X.iloc[0]).prediction == first.predict(X)[0]
    assert_same_tree(load(io.BytesIO(saved(first))).tree_, first.tree_)
