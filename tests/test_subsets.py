"""Subset splits: which are found, and what they are charged."""

import itertools

import numpy as np
import pandas as pd
import pytest
from draws import CLASSIFICATION, CRITERIA, assert_same_tree, draw_problem, estimator, seeded
from oracle import check_tree

import gputree


def labels(numbers):
    return [f"label {number}" for number in numbers]


def noisy_table(criterion, n_rows, seed=0):
    """One useful number of few values, an identifier, and 100 labels of noise."""
    rng = seeded("noisy", seed)
    x = rng.integers(4, size=n_rows)
    y = x + rng.exponential(size=n_rows)
    X = pd.DataFrame({"x": x, "id": labels(range(n_rows)), "noise": labels(rng.integers(100, size=n_rows))})
    return X, (y > 2.5).astype(int) if criterion in CLASSIFICATION else y


def test_absolute_error_finds_a_subset_that_no_order_of_means_has(backend):
    X, y = pd.DataFrame({"x": list("abccc")}), np.array([1, 10, 1, 30, 1])
    model = estimator("absolute_error", max_depth=1, **backend).fit(X, y)
    assert model.predict(X).tolist() == [1, 10, 1, 1, 1]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_leaf_limit_that_no_sorted_order_meets(backend, criterion):
    X, y = pd.DataFrame({"x": list("abcdmmmmmmwxyz")}), np.repeat([1, 2], 7)
    model = estimator(criterion, min_samples_leaf=5, **backend).fit(X, y)
    assert model.tree_.node_count == 3
    assert model.tree_.n_node_samples.min() >= 5


@pytest.mark.parametrize("limit", ["rows", "weight", "both"])
def test_up_to_twelve_categories_split_whenever_the_leaf_limits_allow(backend, limit):
    outcomes = set()
    for seed in range(25):
        rng = seeded("packing", seed)
        sizes = rng.choice([1, 2, 2, 4, 6, 14], rng.integers(9, 13)) * rng.choice([1, 2])
        x = np.repeat(np.arange(len(sizes)), sizes)
        weights = np.ones(len(x)) if limit == "rows" else rng.integers(1, 4, len(sizes))[x]
        rows, share = 1 if limit == "weight" else len(x) // 2, 0 if limit == "rows" else 0.49
        sides = np.array(list(itertools.product([0, 1], repeat=len(sizes))))[:, x]
        fits = (sides.sum(axis=1) >= rows) & (sides @ weights >= share * weights.sum())
        model = estimator("squared_error", max_depth=1, categorical_features=[0], **backend)
        model.set_params(min_samples_leaf=rows, min_weight_fraction_leaf=share)
        X, y = x[:, None], rng.normal(size=len(x))
        check_tree(model.fit(X, y, weights), X, y, weights)
        assert model.get_n_leaves() == 1 + (fits & fits[::-1]).any()
        outcomes.add(model.get_n_leaves())
    assert outcomes == {1, 2}


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("weights", ["none", "whole", "fractional"])
@pytest.mark.parametrize("penalty", [0, 0.4, 1.3])
def test_the_oracle_agrees_with_each_credit(backend, criterion, weights, penalty):
    rng = seeded("credit", criterion, weights)
    problem = draw_problem(rng, criterion, 130, weights, categories=90, max_depth=3, n_features=2)
    model = problem.fit(category_penalty=penalty, **backend)
    problem.check(model)
    assert penalty or (model.tree_.credit == 1).all()


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("weight", [None, "counts", "fractions"])
def test_an_identifier_changes_no_tree(backend, criterion, weight):
    X, y = noisy_table(criterion, 200)
    weights = {None: None, "counts": 1 + np.arange(200) % 50, "fractions": seeded(0).random(200)}[weight]
    found, expected = (
        estimator(criterion, **backend).fit(X[names], y, weights) for names in (["x", "id"], ["x"])
    )
    np.testing.assert_array_equal(found.predict(X[["x", "id"]]), expected.predict(X[["x"]]))


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_junk_costs_a_forest_little_and_ranks_last(backend, criterion):
    (X, y), (X_test, y_test) = noisy_table(criterion, 600), noisy_table(criterion, 2000, seed=1)
    kind = gputree.RandomForestClassifier if criterion == "gini" else gputree.RandomForestRegressor
    model = kind(10, max_features=1, random_state=0, **backend)
    clean = model.fit(X[["x"]], y).score(X_test[["x"]], y_test)
    assert model.fit(X, y).score(X_test.assign(id=X.id[0]), y_test) > clean - 0.02
    assert model.feature_importances_[0] > 0.9


@pytest.mark.parametrize("weighting", ["balanced", "whole classes", "survey"])
@pytest.mark.parametrize("n_labels", [30, 200])
def test_weights_do_not_make_noise_look_useful(backend, weighting, n_labels):
    rng = seeded("weighted noise", n_labels)
    X = pd.DataFrame({"x": rng.normal(size=4000), "noise": labels(rng.integers(n_labels, size=4000))})
    y = (X.x + rng.normal(size=4000) > 2.7).astype(int)
    class_weight = {"balanced": "balanced", "whole classes": {0: 1, 1: 30}}.get(weighting)
    weights = rng.integers(50, 250, 4000) if weighting == "survey" else None
    model = estimator("gini", max_depth=3, class_weight=class_weight, **backend).fit(X, y, weights)
    assert model.feature_importances_[1] < 0.02


def test_rare_labels_on_the_more_varied_rows_are_no_signal(backend):
    rng = seeded("cabins")
    has_cabin = rng.random(500) < 0.2
    X = pd.DataFrame({"cabin": np.where(has_cabin, labels(range(500)), None), "x": rng.normal(size=500)})
    y = 0.3 * X.x + rng.normal(size=500) * np.where(has_cabin, 3, 0.3)
    assert 0 not in estimator("squared_error", max_depth=2, **backend).fit(X, y).tree_.feature


def test_many_labels_that_carry_the_signal_are_used(backend):
    rng = seeded("shops")
    shop = rng.integers(300, size=6000)
    X, y = pd.DataFrame({"shop": labels(shop), "x": rng.normal(size=6000)}), rng.normal(size=300)[shop]
    y = y + rng.normal(size=6000)
    charged, plain = (
        estimator("squared_error", max_depth=4, category_penalty=penalty, **backend)
        .fit(X[:4000], y[:4000])
        .score(X[4000:], y[4000:])
        for penalty in (1.3, 0)
    )
    assert charged > 0.9 * plain > 0.3


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("n_rows", [20, 200])
def test_labels_split_if_nothing_else_can(backend, criterion, n_rows):
    X, y = pd.DataFrame({"id": labels(range(n_rows)), "constant": 1}), 1 + np.arange(n_rows) % 3
    assert (estimator(criterion, **backend).fit(X, y).predict(X) == y).all()


def test_short_lists_without_gain_are_split(backend):
    first, second = np.divmod(np.arange(25), 5)
    X, y = pd.DataFrame({"a": labels(first), "b": labels(second)}), (first + second) % 5
    assert estimator("gini", **backend).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("criterion", CRITERIA)
def test_numbers_and_two_labels_pay_nothing(backend, criterion):
    problem = draw_problem(seeded("free"), criterion, 60, categories=2, missing=0.2)
    assert_same_tree(*(problem.fit(category_penalty=penalty, **backend).tree_ for penalty in (5, 0)))


@pytest.mark.parametrize("weight", [0.01, 3])
def test_equal_weights_are_charged_as_none(backend, weight):
    problem = draw_problem(seeded("equal"), "gini", 80, categories=9)
    expected, problem.sample_weight = problem.fit(**backend).tree_, np.full(80, weight)
    assert expected.credit.min() < 1
    np.testing.assert_array_equal(problem.fit(**backend).tree_.credit, expected.credit)


def test_pruning_and_importances_count_the_charged_gain():
    rng = seeded("pruned")
    X = pd.DataFrame({"x": rng.integers(2, size=300), "noise": labels(rng.integers(60, size=300))})
    y = 0.5 * X.x + rng.normal(size=300)
    model = estimator("squared_error", max_depth=2).fit(X, y)
    tree = model.tree_
    assert tree.gains()[tree.feature == 1].min() > tree.gains()[0]
    assert model.feature_importances_[0] > 0.7
    path = model.cost_complexity_pruning_path(X, y)
    assert path.impurities[-1] == pytest.approx(np.var(y))
    for alpha, impurity in zip(path.ccp_alphas, path.impurities, strict=True):
        pruned = model.set_params(ccp_alpha=alpha).fit(X, y).tree_
        assert pruned.risks()[pruned.feature < 0].sum() == pytest.approx(impurity)
    assert model.set_params(ccp_alpha=path.ccp_alphas[-2]).fit(X, y).tree_.feature.tolist() == [0, -2, -2]


def test_the_credit_is_stored(tmp_path):
    X, y = noisy_table("squared_error", 60)
    model = estimator("squared_error").fit(X, y)
    gputree.save(model, tmp_path / "model")
    assert model.tree_.credit.min() < 1
    assert_same_tree(gputree.load(tmp_path / "model").tree_, model.tree_)


@pytest.mark.parametrize("penalty", [-1, np.nan, np.inf, "1", None])
def test_a_bad_penalty_is_refused(penalty):
    with pytest.raises(ValueError, match="category_penalty"):
        estimator("gini", category_penalty=penalty).fit([[0], [1]], [0, 1])
