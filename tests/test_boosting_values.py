"""What a booster computes, against scikit-learn and, for what that lacks, against brute force."""

import numpy as np
import pytest
from boosting_cases import CLASS_LOSSES, LOSSES, SKLEARN_LOSSES, answers, booster, reference, table_for
from draws import seeded
from scipy.special import expit, softmax
from sklearn.metrics import mean_poisson_deviance
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeRegressor

from gputree.formulas.elementwise import exp


def assert_agrees(loss, X, y, weights, **params):
    ours, theirs = (make(loss, **params).fit(X, y, weights) for make in (booster, reference))
    X = X if weights is None else X[weights > 0]  # two features may divide the others alike
    assert ours.estimators_.shape == theirs.estimators_.shape
    np.testing.assert_allclose(answers(ours, X), answers(theirs, X), rtol=0, atol=1e-6)
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_, atol=1e-6)
    return ours, theirs


@pytest.mark.parametrize("loss", SKLEARN_LOSSES)
def test_every_answer_is_scikit_learns(loss):
    X, y, weights = table_for(loss)
    ours, theirs = assert_agrees(loss, X, y, weights, max_depth=2, min_samples_leaf=15, learning_rate=0.5)
    rows = table_for(loss, seed=1)[0]
    methods = ["predict", "predict_proba", "decision_function"] if loss in CLASS_LOSSES else ["predict"]
    for name in methods:
        np.testing.assert_allclose(
            getattr(ours, name)(rows), getattr(theirs, name)(rows), atol=1e-6, strict=True
        )
        found, expected = (list(getattr(model, f"staged_{name}")(rows)) for model in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=1e-6, strict=True)
        np.testing.assert_array_equal(found[-1].ravel(), getattr(ours, name)(rows).ravel())
    np.testing.assert_array_equal(ours.apply(rows), theirs.apply(rows))
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    np.testing.assert_allclose(ours[3, -1].predict(rows), theirs[3, -1].predict(rows), atol=1e-6)
    first = "predict_proba" if loss in CLASS_LOSSES else "predict"
    np.testing.assert_allclose(getattr(ours.init_, first)(rows), getattr(theirs.init_, first)(rows))
    assert ours.n_trees_per_iteration_ == theirs.n_trees_per_iteration_


@pytest.mark.parametrize("weights", [None, np.arange(200) % 3], ids=["none", "whole"])
@pytest.mark.parametrize("loss", SKLEARN_LOSSES)
def test_even_and_whole_weights_give_scikit_learns_model(loss, weights):
    X, y, _ = table_for(loss)
    assert_agrees(
        loss, X[:, :1], y, weights, min_samples_leaf=8
    )  # one feature, since signs tie across several


@pytest.mark.parametrize(
    ("loss", "params"),
    [
        ("squared_error", {"init": "zero"}),
        ("multinomial", {"init": "zero"}),
        ("huber", {"init": DecisionTreeRegressor(max_depth=1), "alpha": 0.6}),
        ("quantile", {"alpha": 0.2}),
        ("squared_error", {"ccp_alpha": 0.03}),
        ("log_loss", {"ccp_alpha": 0.005}),
        ("absolute_error", {"ccp_alpha": 0.02}),
        ("exponential", {"max_leaf_nodes": 5, "max_depth": None}),
        ("squared_error", {"min_impurity_decrease": 0.03}),
        ("log_loss", {"min_weight_fraction_leaf": 0.125, "min_samples_split": 0.3}),
    ],
    ids=str,
)
def test_parameters_mean_what_they_do_in_scikit_learn(loss, params):
    X, y, weights = table_for(loss)
    ours, _ = assert_agrees(loss, X, y, weights, **params)
    assert (answers(ours, X) != answers(booster(loss).fit(X, y, weights), X)).any()


@pytest.mark.parametrize("loss", CLASS_LOSSES)
def test_a_classifier_as_init_gives_scikit_learns_model(loss):
    X, y, weights = table_for(loss)
    assert_agrees(loss, X.astype(np.float32), y, weights, init=GaussianNB(), n_estimators=2)


@pytest.mark.parametrize("loss", SKLEARN_LOSSES)
def test_early_stopping_ends_where_scikit_learns_does(loss):
    params = {"n_iter_no_change": 2, "validation_fraction": 0.3, "tol": 0.01, "learning_rate": 0.5}
    ours, _ = assert_agrees(loss, *table_for(loss), n_estimators=50, max_depth=1, **params)
    assert 2 < ours.n_estimators_ < 50


def test_a_generator_sets_aside_scikit_learns_rows():
    X, y, _ = table_for("squared_error")
    ours, theirs = (
        make("squared_error", n_iter_no_change=9, random_state=np.random.RandomState(3)).fit(X, y)
        for make in (booster, reference)
    )
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_)


def best_step(loss, y, scores, weights, penalty):
    """A leaf's value for each score, from its own rows."""
    if loss in ("absolute_error", "quantile"):
        share = 0.9 if loss == "quantile" else 0.5
        centre = np.quantile(y - scores[:, 0], share, weights=weights, method="inverted_cdf")
        return np.array([centre * weights.sum() / (weights.sum() + penalty)])
    y = np.eye(3)[y] if loss == "multinomial" else y[:, None]
    if loss == "exponential":
        curvatures = np.exp(-(2 * y - 1) * scores)
        gradients = (2 * y - 1) * curvatures
    elif loss in CLASS_LOSSES:
        chances = expit(scores) if loss == "log_loss" else softmax(scores, axis=1)
        gradients, curvatures = y - chances, chances * (1 - chances)
    elif loss == "poisson":
        gradients, curvatures = y - np.exp(scores), np.exp(scores)
    else:
        gradients, curvatures = y - scores, np.ones_like(scores)
    step = weights @ gradients / (weights @ curvatures + penalty)
    return (
        np.log1p(step) if loss == "poisson" and step > 0 else step * (2 / 3 if loss == "multinomial" else 1)
    )


@pytest.mark.parametrize(("penalty", "scale"), [(0, 1), (7, 1000)])
@pytest.mark.parametrize("loss", [loss for loss in LOSSES if loss != "huber"])
def test_each_leaf_takes_its_penalised_step(loss, penalty, scale):
    X, y, weights = table_for(loss)
    model = booster(loss, l2_regularization=penalty * scale, init="zero", n_estimators=3, learning_rate=0.5)
    scores = np.zeros((len(X), model.fit(X, y, weights * scale).n_trees_per_iteration_))
    for members in model:
        before = scores.copy()
        for score, tree in enumerate(member.tree_ for member in members):
            leaves = tree.apply(X)
            for leaf in set(leaves):
                rows = leaves == leaf
                step = best_step(loss, y[rows], before[rows], weights[rows], penalty)[score]
                assert tree.value[leaf, 0, 0] == pytest.approx(step, abs=1e-9)
                scores[rows, score] += 0.5 * step
    np.testing.assert_allclose(answers(model, X), (np.exp(scores) if loss == "poisson" else scores).squeeze())


def test_the_penalty_shrinks_a_huber_leaf_by_its_weight():
    plain, shrunk = (
        booster("huber", n_estimators=1, l2_regularization=penalty).fit(*table_for("huber"))[0, 0].tree_
        for penalty in (0, 7)
    )
    weights, is_leaf = plain.weighted_n_node_samples, plain.children_left < 0
    expected = plain.value.ravel() * weights / (weights + 7)
    np.testing.assert_allclose(shrunk.value.ravel()[is_leaf], expected[is_leaf])


def test_poisson_starts_at_the_mean_and_reaches_each_groups_rate():
    X, weights = np.arange(90)[:, None] % 3, seeded("exposure").uniform(1, 2, 90)
    y = seeded("counts").poisson(np.array([0.5, 4, 3000])[X[:, 0]])
    model = booster("poisson", learning_rate=1, n_estimators=16).fit(X, y, weights)
    assert model.init_.predict(X[:1]) == pytest.approx(np.average(y, weights=weights))
    rates = [np.average(y[group::3], weights=weights[group::3]) for group in range(3)]
    np.testing.assert_allclose(model.predict(X[:3]), rates)
    deviances = [mean_poisson_deviance(y, each, sample_weight=weights) for each in model.staged_predict(X)]
    np.testing.assert_allclose(2 * model.train_score_, deviances)
    assert np.diff(model.train_score_).max() < 1e-9


@pytest.mark.parametrize("params", [{}, {"l2_regularization": 5, "subsample": 0.6}], ids=["plain", "shrunk"])
@pytest.mark.parametrize("loss", [loss for loss in LOSSES if loss != "multinomial"])
def test_monotonic_constraints_hold(loss, params):
    X, y, weights = table_for(loss)
    X[::9, 2] = np.nan
    model = booster(loss, monotonic_cst=[1, -1, 0], learning_rate=1, max_depth=5, **params).fit(X, y, weights)
    for feature, direction in (0, 1), (1, -1):
        grid = np.repeat(X[:40, None], 60, axis=1)
        grid[:, :, feature] = np.linspace(-3, 3, 60)
        steps = direction * np.diff(answers(model, grid.reshape(-1, 3)).reshape(40, 60))
        assert steps.min() == 0 < steps.max()


def test_a_subsample_trains_on_its_rows_and_scores_the_others():
    X, y = np.arange(50.0)[:, None], seeded("bag").normal(size=50)
    weights = seeded("bag weights").uniform(1, 2, 50)
    model = booster("squared_error", subsample=0.7, max_depth=None, learning_rate=0.5).fit(X, y, weights)
    stages, bags = [model.init_.predict(X), *model.staged_predict(X)], []

    def error(stage, rows):
        return np.average((y - stages[stage])[rows] ** 2, weights=weights[rows])

    for done, (member,) in enumerate(model, 1):
        bags.append(np.isclose(member.predict(X), y - stages[done - 1], rtol=0))  # each has a leaf to itself
        assert bags[-1].sum() == member.tree_.n_node_samples[0] == 35
        assert model.train_score_[done - 1] == pytest.approx(error(done, bags[-1]))
        assert model.oob_scores_[done - 1] == pytest.approx(error(done, ~bags[-1]))
    assert len({bag.tobytes() for bag in bags}) == 5
    np.testing.assert_allclose(model.oob_improvement_, -np.diff([error(0, ~bags[0]), *model.oob_scores_]))
    assert model.oob_score_ == model.oob_scores_[-1]
    assert not [name for name in dir(model.set_params(subsample=1).fit(X, y)) if name.startswith("oob")]


def test_exp_is_right_to_a_few_ulps_and_always_finite():
    values = np.r_[seeded("exp").uniform(-700, 700, 5000), np.linspace(-1, 1, 5000), -700, 700, 1e-300]
    np.testing.assert_array_max_ulp(exp(values), np.exp(values), 3)
    found = exp(np.array([0, -np.inf, -1e300, 1e300, np.inf]))
    np.testing.assert_array_equal(found, [1, *exp(np.array([-700.0, -700, 700, 700]))])
