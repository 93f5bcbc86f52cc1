"""scikit-learn's interface: its own checks, its meta-estimators, and what the parameters mean."""

import gc
import inspect
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import sklearn
from draws import assert_same_tree
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris, make_regression
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_sample_weight
from sklearn.utils.estimator_checks import check_estimator

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, engines
from gputree.runtime.backend import to_host
from gputree.runtime.devices import cuda_problem

NAMES = [name for name in gputree.estimators.__all__ if not name.endswith("CV")]  # scikit-learn has these
TREES = [name for name in NAMES if hasattr(tree, name)]
BOOSTERS = [name for name in NAMES if name.startswith("GradientBoosting")]
X, y = load_iris(return_X_y=True)
SPECIES = np.array(["setosa", "versicolor", "virginica"])[y]

# What scikit-learn's own random forests are excused from: a bootstrap by weight is not one of repeated rows.
BOOTSTRAP_EXCUSES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "the draws differ" for kind in ["dense", "sparse"]
}


def small(name, **params):
    size = {"n_estimators": 2, "learning_rate": 0.8} if name in BOOSTERS else {"n_estimators": 3}
    return getattr(gputree, name)(**params | ({} if name in TREES else size))


def theirs(name):
    return getattr(tree if name in TREES else ensemble, name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", NAMES)
def test_check_estimator(name):
    excused = BOOTSTRAP_EXCUSES if name.startswith("RandomForest") else None
    results = check_estimator(small(name, engine="array"), expected_failed_checks=excused, on_fail=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []


@pytest.mark.parametrize("name", NAMES)
def test_parameters_have_scikit_learns_names_and_defaults(name):
    added = {"categorical_features": "auto", "device": "auto", "engine": "auto", "n_jobs": None, "verbose": 0}
    added["category_penalty"] = 1.3
    if name in BOOSTERS:
        added |= {"l2_regularization": 0.0, "monotonic_cst": None}
    assert getattr(gputree, name)().get_params() == theirs(name)().get_params() | added
    found = inspect.signature(getattr(gputree, name)).parameters
    assert all(
        found[key].kind == each.kind for key, each in inspect.signature(theirs(name)).parameters.items()
    )


@pytest.mark.parametrize("name", NAMES)
def test_every_public_attribute_of_scikit_learn_is_there(name):
    frame = pd.DataFrame(X, columns=list("abcd"))
    ours = small(name).fit(frame, y)
    reference = theirs(name)(**({} if name in TREES else {"n_estimators": 3})).fit(frame, y)
    public = {each for each in dir(reference) if not each.startswith("_")}
    assert public - set(dir(ours)) <= {"estimator", "estimator_params", "class_weight", "alpha"}
    for each in public & {"classes_", "n_classes_", "n_outputs_", "max_features_", "feature_names_in_"}:
        np.testing.assert_array_equal(getattr(ours, each), getattr(reference, each))
    assert not hasattr(ours.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: GridSearchCV(model, {"max_depth": [1, 3]}, cv=3, n_jobs=2, error_score="raise"),
        lambda model: ensemble.BaggingClassifier(model, n_estimators=4, random_state=0),
        lambda model: ensemble.AdaBoostClassifier(model.set_params(max_depth=1), n_estimators=9),
        lambda model: CalibratedClassifierCV(model, cv=3),
    ],
)
@pytest.mark.parametrize("routing", [False, True])
def test_meta_estimators(wrap, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        assert wrap(DecisionTreeClassifier(max_depth=3)).fit(X, SPECIES).score(X, SPECIES) > 0.9


def test_permutation_importance():
    model = DecisionTreeClassifier(max_depth=2).fit(X, y)
    found = permutation_importance(model, X, y, random_state=0).importances_mean
    np.testing.assert_array_equal(found > 0, model.feature_importances_ > 0)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("criterion", "poisson"),
        ("max_depth", 0),
        ("max_depth", 2.0),
        ("min_samples_split", 1),
        ("min_samples_leaf", 1.0),
        ("min_weight_fraction_leaf", 0.6),
        ("max_features", "auto"),
        ("max_leaf_nodes", 1),
        ("min_impurity_decrease", np.nan),
        ("ccp_alpha", -1),
        ("class_weight", "even"),
        ("monotonic_cst", 1),
        ("random_state", -1),
        ("device", "gpu"),
        ("engine", "python"),
        ("n_jobs", 0),
        ("verbose", "yes"),
    ],
)
@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "RandomForestClassifier"])
def test_a_bad_parameter_is_named_before_the_data_is_read(name, parameter, value):
    with pytest.raises(ValueError, match=f"'{parameter}' parameter of {name}"):
        small(name, **{parameter: value}).fit(None, None)


@pytest.mark.parametrize(
    ("given", "counted"),
    [
        ({"min_samples_leaf": 0.031}, {"min_samples_leaf": 5}),
        ({"min_samples_split": 0.331}, {"min_samples_split": 50}),
        ({"max_features": 0.6}, {"max_features": 2}),
        ({"max_features": 0.01}, {"max_features": 1}),
        ({"max_features": "log2"}, {"max_features": 2}),
        ({"max_features": np.int8(9)}, {}),
        ({"max_depth": 10**30, "max_leaf_nodes": 10**30}, {}),
        ({"min_samples_leaf": 10**30}, {"min_samples_split": 151}),
        ({"criterion": "log_loss"}, {"criterion": "entropy"}),
    ],
)
def test_fractions_and_names_resolve_to_counts(backend, given, counted):
    found, expected = (DecisionTreeClassifier(random_state=1, **backend, **each) for each in (given, counted))
    assert_same_tree(found.fit(X, y).tree_, expected.fit(X, y).tree_)


@pytest.mark.parametrize(
    ("name", "params", "varies"),
    [
        ("DecisionTreeClassifier", {}, False),
        ("DecisionTreeClassifier", {"max_features": 1.0}, False),
        ("DecisionTreeClassifier", {"max_features": 1}, True),
        ("ExtraTreeRegressor", {}, True),
        ("RandomForestRegressor", {}, True),
        ("RandomForestRegressor", {"bootstrap": False}, False),
    ],
)
def test_no_seed_is_a_fresh_seed_only_when_something_is_sampled(name, params, varies):
    def leaves():
        return small(name, **params).fit(X, y).apply(X + 0.25).tobytes()

    np.random.seed(0)
    results = [leaves() for _ in range(4)]
    assert (len(set(results)) > 1) == varies
    np.random.seed(0)
    assert leaves() == results[0]


@pytest.mark.parametrize(
    ("labels", "class_weight"),
    [
        (SPECIES[30:], "balanced"),
        (SPECIES[30:], {"setosa": 3, "virginica": 0.5}),
        (y[30:], {0: 1, 1: 2, 2: 0, 7: 1}),
        (np.column_stack([y, y > 1])[30:], "balanced"),
        (np.column_stack([y, y > 1])[30:], [{0: 2}, {1: 4}]),
    ],
)
def test_class_weights_multiply_row_weights(backend, labels, class_weight):
    weights = np.random.default_rng(0).uniform(1, 2, 120)
    product = weights * compute_sample_weight(class_weight, labels)
    found = DecisionTreeClassifier(class_weight=class_weight, **backend).fit(X[30:], labels, weights)
    assert_same_tree(found.tree_, DecisionTreeClassifier(**backend).fit(X[30:], labels, product).tree_)


def test_class_weights_match_labels_that_look_like_numbers():
    model = DecisionTreeClassifier(class_weight={"1": 3}).fit([[0], [0]], ["0", "1"])
    assert model.predict_proba([[0]]).tolist() == [[0.25, 0.75]]


@pytest.mark.parametrize(
    "class_weight", [{0: -1}, {0: np.nan}, {0: "2"}, {"0": 2}, {0: 0, 1: 0, 2: 0}, [{}, {}], [1, 2, 3]]
)
def test_bad_class_weights(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        DecisionTreeClassifier(class_weight=class_weight).fit(X, y)


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "RandomForestClassifier"])
@pytest.mark.parametrize(
    ("directions", "labels", "message"),
    [
        ([1, 0], y, "multiclass"),
        ([1, 0], np.column_stack([y > 0, y > 1]), "multiple outputs"),
        ([1], y > 0, "2 features"),
        ([2, 0], y > 0, "-1, 0 or 1"),
        ([0, 1], y > 0, "'kind'"),
    ],
)
def test_monotonic_constraints_that_mean_nothing(name, directions, labels, message):
    with pytest.raises(ValueError, match=message):
        small(name, monotonic_cst=directions).fit(pd.DataFrame({"size": X[:, 0], "kind": SPECIES}), labels)


@pytest.mark.parametrize("direction", [-1, 1])
def test_monotonic_constraints_apply_to_the_second_class(backend, direction):
    model = DecisionTreeClassifier(monotonic_cst=[direction], **backend).fit(X[:, 2:3], y == 1)
    steps = direction * np.diff(model.predict_proba(np.linspace(0, 8, 99)[:, None])[:, 1])
    assert steps.min() == 0 < steps.max()


@pytest.mark.parametrize("target", [[-1, 2], [0, 0]])
def test_poisson_needs_counts(target):
    with pytest.raises(ValueError, match="Poisson"):
        DecisionTreeRegressor(criterion="poisson").fit([[0], [1]], target)


def test_several_outputs_keep_their_own_classes():
    labels = pd.DataFrame({"species": SPECIES, "large": np.where(y > 1, 10, 20)})
    model = DecisionTreeClassifier().fit(X, labels)
    assert model.predict(X).tolist() == labels.to_numpy().tolist()
    assert [each.shape for each in model.predict_proba(X)] == [(150, 3), (150, 2)]
    np.testing.assert_array_equal(np.exp(model.predict_log_proba(X)[1]), model.predict_proba(X)[1])
    assert model.n_classes_.tolist() == [3, 2]


def test_importances_and_paths_are_scikit_learns(backend):
    X, y = make_regression(400, 6, noise=9, random_state=0)
    X, params = X.astype(np.float32), {"min_samples_leaf": 15, "random_state": 0}
    ours, reference = DecisionTreeRegressor(**params, **backend), tree.DecisionTreeRegressor(**params)
    np.testing.assert_allclose(ours.fit(X, y).feature_importances_, reference.fit(X, y).feature_importances_)
    np.testing.assert_array_equal(ours.apply(X), reference.apply(X))
    for interface in ["spmatrix", "sparray"]:
        with sklearn.config_context(sparse_interface=interface):
            found, expected = ours.decision_path(sparse.csr_array(X)), reference.decision_path(X)
        assert type(found) is type(expected)
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_array_equal(found.toarray(), expected.toarray())
    assert (ours.get_depth(), ours.get_n_leaves()) == (reference.get_depth(), reference.get_n_leaves())


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "RandomForestRegressor"])
def test_an_interrupted_fit_changes_nothing(name, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    fresh, fitted = small(name), small(name).fit(X, y)
    before = pickle.dumps(fitted)
    monkeypatch.setattr(engines, "grow", interrupt)
    for model in (fresh, fitted):
        with pytest.raises(KeyboardInterrupt):
            model.fit(X[:, :2], y > 0)
    assert pickle.dumps(fitted) == before
    with pytest.raises(NotFittedError):
        fresh.predict(X)


@pytest.mark.parametrize("engine", ["array", "fused"])
@pytest.mark.parametrize(
    ("container", "column"),
    [
        (np.asarray, "1 of X"),
        (sparse.csr_array, "1 of X"),
        (lambda values: pd.DataFrame(values, columns=[5, 6, 7, 8]), "6"),
        (lambda values: pd.DataFrame(values, columns=list("abcd")), "'b'"),
        (lambda values: pd.DataFrame(values, columns=list("abcd")).astype({"a": "f4"}), "'b'"),
    ],
)
def test_the_first_column_with_an_infinity_is_named_though_no_split_reads_it(engine, container, column):
    model = DecisionTreeClassifier(max_depth=1, n_jobs=2).fit(container(X), y).set_params(engine=engine)
    rows = np.tile(X, (1000, 1))
    rows[0, 3] = rows[-1, 1] = np.inf
    for ask in model.predict, model.predict_proba, model.apply:
        with pytest.raises(ValueError, match=f"Column {column} contains infinity"):
            ask(container(rows))


@pytest.mark.parametrize("labels", [SPECIES, np.column_stack([y, y == 1])])
def test_labels_are_joined_across_blocks(labels):
    model = DecisionTreeClassifier(n_jobs=2).fit(X, labels)
    rows = np.arange(100_000) % len(X)
    np.testing.assert_array_equal(model.predict(X[rows]), labels[rows], strict=True)


def test_predicting_neither_outlives_a_refit_nor_keeps_a_model_alive():
    model = DecisionTreeRegressor()
    for target in (y, -y):
        np.testing.assert_array_equal(model.fit(X, target).predict(X), target)
    last_tree = weakref.ref(model.tree_)
    del model
    gc.collect()
    assert last_tree() is None


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "RandomForestRegressor"])
def test_verbose_shows_a_bar(name, capsys):
    small(name).fit(X, y)
    assert capsys.readouterr() == ("", "")
    small(name, verbose=True).fit(X, y)
    assert f"{name}: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "RandomForestRegressor"])
def test_a_notebook_shows_the_parameters_and_then_the_tree(name):
    model = small(name)
    assert "max_depth" in model._repr_mimebundle_()["text/html"]
    model.fit(pd.DataFrame({"petal": X[:, 2]}), y)
    assert "petal ≤" in model._repr_mimebundle_()["text/html"]
    assert "petal ≤" in model._repr_html_()


@pytest.mark.parametrize("device", ["cuda", "cuda:99"])
@pytest.mark.parametrize(
    "name", ["DecisionTreeClassifier", "RandomForestRegressor", "GradientBoostingRegressor"]
)
def test_a_model_from_another_machines_gpu_predicts(name, device):
    model = small(name).fit(X, y)
    expected = model.predict(X)
    model.device, model.device_ = device, "cuda:0"
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    if cuda_problem():
        with pytest.raises(RuntimeError, match="cannot be used"):
            clone(model).fit(X, y)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_predictions_come_back_where_the_input_was(name):
    import cupy

    on_gpu = cupy.asarray(X), cupy.asarray(y)
    model = small(name, random_state=0).fit(*on_gpu)
    expected = clone(model).set_params(device="cpu").fit(X, y)
    assert model.device_.startswith("cuda")
    assert isinstance(model.predict(on_gpu[0]), cupy.ndarray)
    assert isinstance(model.predict(X), np.ndarray)
    np.testing.assert_array_equal(to_host(model.predict(on_gpu[0])), expected.predict(X))
    assert model.score(*on_gpu) == expected.score(X, y)
    if is_classifier(model):
        assert isinstance(model.fit(on_gpu[0], SPECIES).predict(on_gpu[0]), np.ndarray)
        assert isinstance(model.predict_log_proba(on_gpu[0]), cupy.ndarray)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([7, 7, 9, 9], dtype=object),
        pd.Series([b"a", b"a", b"b", b"b"]),
        pd.Series(pd.to_datetime(["2024-01-01"] * 2 + ["2024-06-01"] * 2).date),
        pd.Series(pd.to_datetime(["2024-01-01"] * 2 + ["2024-06-01"] * 2, utc=True)),
        pd.Series(pd.PeriodIndex(["2024-01"] * 2 + ["2024-06"] * 2, freq="M")),
        pd.Series(pd.cut([1, 2, 8, 9], [0, 5, 10])),
        pd.DataFrame({"text": list("aabb"), "number": [5, 5, 6, 7]}),
    ],
    ids=["objects", "bytes", "dates", "zoned", "periods", "intervals", "outputs"],
)
def test_score_takes_the_labels_that_fit_takes(labels):
    model = DecisionTreeClassifier().fit([[0], [1], [2], [3]], labels)
    assert model.score([[0], [3], [2], [3]], labels) == 0.75
    assert model.score([[0], [3], [2], [3]], labels, sample_weight=[1, 5, 1, 1]) == 0.375


@pytest.mark.parametrize(("labels", "message"), [(["0", "1"], "labels such as"), (np.eye(2), "2 outputs")])
def test_score_refuses_labels_that_cannot_match(labels, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier().fit([[0], [1]], [0, 1]).score([[0], [1]], labels)


def test_is_categorical_marks_the_subset_features():
    X = pd.DataFrame({"number": [1, 2], "text": ["a", "b"], "empty": None})
    assert DecisionTreeClassifier().fit(X, [0, 1]).is_categorical_.tolist() == [False, True, False]
    assert DecisionTreeClassifier().fit(X[["number"]], [0, 1]).is_categorical_ is None


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "RandomForestClassifier", BOOSTERS[0]])
def test_warnings_name_the_callers_line(name):
    model = getattr(gputree, name)(max_depth=1, engine="array")
    model.n_estimators, frame = 1, pd.DataFrame({"x": range(21)})
    with pytest.warns(UserWarning, match=r"number of unique classes|valid feature names") as caught:
        model.fit(frame, np.arange(21) % 11).predict(frame.to_numpy())
    assert [each.filename for each in caught] == [__file__] * 2
