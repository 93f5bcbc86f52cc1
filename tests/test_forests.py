"""Forests: one result however they are grown, bootstraps, warm starts and out-of-bag estimates."""

import pickle

import numpy as np
import pandas as pd
import pytest
from draws import assert_same_tree
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.utils import compute_sample_weight

import gputree
from gputree import RandomForestClassifier, RandomForestRegressor
from gputree.growth.bootstrap import Bootstrap

FORESTS = ["RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"]
rng = np.random.default_rng(0)
X = rng.normal(size=(120, 4))
y = np.digitize(X[:, 0] + X[:, 1] + rng.normal(size=120) / 2, [-1.5, 0.5])
LABELS = np.array(["high", "low", "mid"])[y]
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": rng.choice(list("pqrst"), 120)})
FRAME = FRAME.mask(rng.random(FRAME.shape) < 0.1)
WEIGHTS = rng.integers(4, size=120) / 2


def assert_same_forest(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_same_tree(one.tree_, other.tree_)


@pytest.mark.parametrize("name", FORESTS)
def test_engine_threads_and_warm_starts_do_not_change_the_forest(backend, name):
    expected = getattr(gputree, name)(6, random_state=3, engine="array", device="cpu", n_jobs=1)
    found = clone(expected).set_params(n_jobs=3, warm_start=True, **backend)
    expected.fit(FRAME, y, WEIGHTS)
    for n_estimators in [1, 4, 6]:
        found.set_params(n_estimators=n_estimators).fit(FRAME, y, WEIGHTS)
        assert found.apply(FRAME).shape == (120, n_estimators)
    assert_same_forest(found, expected)
    np.testing.assert_array_equal(found.predict(FRAME), expected.predict(FRAME))
    np.testing.assert_array_equal(found.estimators_samples_, expected.estimators_samples_)
    assert len({member.apply(FRAME).tobytes() for member in found}) == 6


@pytest.mark.parametrize("params", [{}, {"max_samples": 40}, {"class_weight": "balanced_subsample"}])
def test_each_member_is_the_tree_of_its_samples(backend, params):
    forest = RandomForestClassifier(3, random_state=0, **params, **backend).fit(FRAME, LABELS, WEIGHTS)
    for member, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        assert len(rows) == params.get("max_samples", 120) and WEIGHTS[rows].all()
        counts = np.bincount(rows, minlength=120)
        if "class_weight" in params:
            counts = counts * compute_sample_weight("balanced", LABELS, indices=rows)
        alone = clone(member).fit(FRAME, LABELS, counts)
        np.testing.assert_array_equal(member.tree_.threshold, alone.tree_.threshold)
        np.testing.assert_array_equal(member.predict(FRAME), alone.predict(FRAME))


def test_a_forest_sums_up_its_members():
    forest = RandomForestClassifier(4, max_depth=3, random_state=0).fit(FRAME, LABELS)
    shares = sum(member.predict_proba(FRAME) for member in forest) / 4
    np.testing.assert_array_equal(forest.predict_proba(FRAME), shares)
    np.testing.assert_array_equal(forest.predict(FRAME), forest.classes_[shares.argmax(axis=1)])
    np.testing.assert_array_equal(forest.apply(FRAME).T, [member.apply(FRAME) for member in forest])
    np.testing.assert_allclose(
        forest.feature_importances_, sum(each.feature_importances_ for each in forest) / 4
    )
    paths, starts = forest.decision_path(FRAME)
    assert (paths != sparse.hstack([member.decision_path(FRAME) for member in forest])).nnz == 0
    assert starts[0] == 0 and np.diff(starts).tolist() == [member.tree_.node_count for member in forest]
    del forest.estimators_[1:]
    np.testing.assert_array_equal(forest.predict_proba(FRAME), forest[0].predict_proba(FRAME))


@pytest.mark.parametrize(
    "weights",
    [
        None,
        WEIGHTS,
        rng.pareto(1, 120),
        np.r_[np.zeros(119), 1],
        np.r_[1e-300, np.ones(119)],
        np.tile([0, 1, 2], 40),
    ],
)
@pytest.mark.parametrize("n_draws", [400, 4000])
def test_rows_are_drawn_in_proportion_to_their_weight(weights, n_draws):
    bootstrap = Bootstrap(120, n_draws, weights)
    counts = sum(bootstrap.counts(seed) for seed in range(1000))
    expected = 1000 * n_draws * (np.full(120, 1 / 120) if weights is None else weights / weights.sum())
    assert counts.sum() == 1000 * n_draws
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected)).all()


def test_draws_are_independent_within_a_tree_and_between_trees():
    counts = Bootstrap(100_000, 100_000, None).hashed_counts(range(20), X)
    shares = np.bincount(counts.ravel())[:5] / counts.size
    np.testing.assert_allclose(shares, np.exp(-1) / [1, 1, 2, 6, 24], atol=0.0015)
    assert np.abs(np.corrcoef(counts) - np.eye(20)).max() < 0.015
    assert abs(np.corrcoef(counts[:, 1:].ravel(), counts[:, :-1].ravel())[0, 1]) < 0.003


@pytest.mark.parametrize(
    ("max_samples", "weights"), [(0.5, None), (2.5, None), (0.5, 3 * WEIGHTS), (7, WEIGHTS)]
)
def test_max_samples_counts_as_in_scikit_learn(max_samples, weights):
    found, expected = (
        len(kind(1, max_samples=max_samples).fit(X, y, weights).estimators_samples_[0])
        for kind in (RandomForestRegressor, ensemble.RandomForestRegressor)
    )
    assert found == expected


def test_equal_weights_give_the_unweighted_forest():
    forest = RandomForestRegressor(3, random_state=0)
    assert_same_forest(clone(forest).fit(X, y, np.full(120, 0.01)), forest.fit(X, y))


@pytest.mark.parametrize("bootstrap", [False, True])
def test_balanced_classes_weigh_the_same_whatever_the_row_weights(bootstrap):
    forest = RandomForestClassifier(
        40, max_depth=1, class_weight="balanced", bootstrap=bootstrap, random_state=0
    )
    roots = [member.tree_.value[0, 0] for member in forest.fit(X, y, 1 + 5 * y)]
    np.testing.assert_allclose(np.mean(roots, axis=0), 1 / 3, atol=0.03 if bootstrap else 1e-12)


def test_samples_survive_the_callers_changes_and_pickling():
    weights = WEIGHTS.copy()
    forest = RandomForestRegressor(2).fit(X, y, weights)
    expected = forest.estimators_samples_
    weights[:60] = 0
    restored = pickle.loads(pickle.dumps(forest.set_params(bootstrap=False, random_state=1)))
    np.testing.assert_array_equal(restored.estimators_samples_, expected)


@pytest.mark.parametrize(
    ("params", "target", "message"),
    [
        ({"bootstrap": False, "max_samples": 5}, y, "max_samples"),
        ({"bootstrap": False, "oob_score": True}, y, "bootstrap=True"),
        ({"max_samples": 1e308}, y, "limit"),
        ({"n_estimators": 0}, y, "n_estimators"),
        ({"oob_score": True}, np.column_stack([y, y]), "OOB"),
    ],
)
def test_refusals(params, target, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(**params).fit(X, target)


def left_out_means(forest, predict):
    left_out = np.array([~np.isin(np.arange(120), rows) for rows in forest.estimators_samples_])
    predictions = np.array([predict(member) for member in forest])
    return np.array([predictions[left_out[:, row], row].mean(axis=0) for row in range(120)])


def test_out_of_bag_classes(backend):
    forest = RandomForestClassifier(25, max_depth=3, oob_score=True, random_state=0, **backend).fit(
        FRAME, LABELS
    )
    expected = left_out_means(forest, lambda member: member.predict_proba(FRAME))
    np.testing.assert_allclose(forest.oob_decision_function_, expected)
    assert forest.oob_score_ == np.mean(forest.classes_[expected.argmax(axis=1)] == LABELS)
    assert forest.fit(X, np.column_stack([y > 0, y > 1])).oob_decision_function_.shape == (120, 2, 2)
    assert not hasattr(forest.set_params(oob_score=False, n_estimators=1).fit(X, y), "oob_score_")


@pytest.mark.parametrize("target", [y, X[:, :2]])
def test_out_of_bag_numbers_across_a_warm_start_that_changes_the_draws(target):
    forest = RandomForestRegressor(10, max_depth=2, max_samples=30, warm_start=True, random_state=0).fit(
        X, target
    )
    forest.set_params(n_estimators=14, max_samples=None, oob_score=mean_absolute_error)
    forest.fit(sparse.csr_array(X), target)
    assert [len(rows) for rows in forest.estimators_samples_] == [30] * 10 + [120] * 4
    np.testing.assert_allclose(
        forest.oob_prediction_, left_out_means(forest, lambda member: member.predict(X))
    )
    assert forest.oob_score_ == mean_absolute_error(target, forest.oob_prediction_)


def test_rows_that_every_tree_drew_are_not_scored():
    with pytest.warns(UserWarning, match="OOB"):
        forest = RandomForestRegressor(1, oob_score=True, random_state=0).fit(X, y)
    drawn = np.isin(np.arange(120), forest.estimators_samples_[0])
    np.testing.assert_array_equal(np.isnan(forest.oob_prediction_), drawn)
    assert forest.oob_score_ == r2_score(y[~drawn], forest.predict(X[~drawn]))


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (RandomForestClassifier, {}),
        (RandomForestClassifier, {"class_weight": "balanced"}),
        (RandomForestClassifier, {"class_weight": "balanced_subsample"}),
        (RandomForestRegressor, {}),
        (RandomForestRegressor, {"oob_score": lambda truth, predicted: np.all(truth == predicted)}),
    ],
)
def test_weightless_rows_are_predicted_but_not_scored(kind, options, warm_start):
    x, is_wrong = np.arange(120) % 2, np.arange(120) < 40
    forest = kind(30, oob_score=True, random_state=0, engine="array").set_params(**options)
    forest.fit(x[:, None], x ^ is_wrong, ~is_wrong)
    if warm_start:
        forest.set_params(warm_start=True, n_estimators=31).fit(x[:, None], x ^ is_wrong, ~is_wrong)
    assert forest.oob_score_ == 1
    predicted = (
        forest.oob_prediction_ if kind is RandomForestRegressor else forest.oob_decision_function_[:, 1]
    )
    np.testing.assert_array_equal(predicted, x)


def test_a_weightless_class_is_not_scored():
    x = np.arange(120) % 3
    forest = RandomForestClassifier(30, oob_score=True, class_weight={2: 0}, random_state=0, engine="array")
    assert forest.fit(x[:, None], x).oob_score_ == 1


def test_a_warm_start_on_fewer_categories_and_classes_keeps_their_meaning():
    frame = pd.DataFrame({"kind": list("abcd") * 10})
    labels = frame["kind"].str.upper()
    forest = RandomForestClassifier(1, bootstrap=False, warm_start=True).fit(frame, labels)
    later = frame["kind"] > "b"
    forest.set_params(n_estimators=2).fit(frame[later], labels[later])
    np.testing.assert_array_equal(forest.predict_proba(frame[2:4]), np.eye(4)[2:])


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"n_estimators": 1}, (FRAME, LABELS), "n_estimators=1"),
        ({}, (FRAME.replace("p", "new"), LABELS), "'kind'.*'new'"),
        ({}, (FRAME.drop(columns="b"), LABELS), "b"),
        ({}, (FRAME, np.where(y, LABELS, "new")), "classes.*new"),
        ({}, (FRAME, np.column_stack([LABELS, LABELS])), "outputs"),
        ({"oob_score": True}, (FRAME[:99], LABELS[:99]), "oob_score"),
    ],
)
def test_a_warm_start_that_cannot_continue_leaves_the_forest_alone(params, data, message):
    forest = RandomForestClassifier(2, warm_start=True).fit(FRAME, LABELS)
    members = list(forest)
    with pytest.raises(ValueError, match=message):
        forest.set_params(**{"n_estimators": 3} | params).fit(*data)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        forest.set_params(n_estimators=2, oob_score=False).fit(FRAME, LABELS)
    assert forest.estimators_ == members


@pytest.mark.parametrize("name", FORESTS)
def test_scores_are_within_the_noise_of_scikit_learns(name):
    X, y = (load_digits if "Classifier" in name else load_diabetes)(return_X_y=True)

    def scores(kind, **params):
        forests = (kind(15, random_state=seed, **params).fit(X[:300], y[:300]) for seed in range(16))
        return np.array([forest.score(X[300:], y[300:]) for forest in forests])

    found, expected = scores(getattr(gputree, name), engine="fused"), scores(getattr(ensemble, name))
    assert abs(found.mean() - expected.mean()) < 4 * np.sqrt((found.var() + expected.var()) / 15)


def test_merged_forests_average_all_their_trees():
    first, second = (RandomForestClassifier(2, random_state=seed).fit(FRAME, LABELS) for seed in (0, 1))
    expected = (first.predict_proba(FRAME) + second.predict_proba(FRAME)) / 2
    first.estimators_ += second.estimators_
    np.testing.assert_allclose(first.predict_proba(FRAME), expected)


@pytest.mark.parametrize(
    "other",
    [
        (FRAME.replace({"kind": {"p": "z"}}), LABELS),
        (FRAME[["b", "a", "kind"]], LABELS),
        (FRAME.assign(more=X[:, 2]), LABELS),
        (FRAME, np.char.upper(LABELS)),
    ],
    ids=["categories", "order", "width", "classes"],
)
def test_trees_merged_from_a_forest_with_other_codes_are_refused(other):
    forest = RandomForestClassifier(2).fit(FRAME, LABELS)
    forest.estimators_ += RandomForestClassifier(2).fit(*other).estimators_
    with pytest.raises(ValueError, match=r"estimators_\[2\] was fitted with other"):
        forest.predict(FRAME)
    with pytest.raises(ValueError, match=r"estimators_\[2\] was fitted with other"):
        forest.set_params(warm_start=True, n_estimators=5, oob_score=True).fit(FRAME, LABELS)
