"""Seeded property tests: the oracle finds each split optimal, each leaf justified and each number right."""

import numpy as np
import pytest
from draws import CRITERIA, OPTIONS, REGRESSION, TARGETS, WEIGHTS, draw_problem, estimator, pick, seeded
from oracle import check_tree

COMMON_WEIGHTS = ["none", "zeros", "fractional"]
ROWS = 26


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("option", OPTIONS)
def test_options(backend, criterion, option):
    for weights in COMMON_WEIGHTS:
        problem = draw_problem(
            seeded(criterion, option, weights), criterion, ROWS, weights, **OPTIONS[option]
        )
        problem.check(problem.fit(**backend))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("weights", [kind for kind in WEIGHTS if kind not in COMMON_WEIGHTS])
def test_weights(backend, criterion, weights):
    for option in ["missing", "min_weight_fraction_leaf"]:
        problem = draw_problem(
            seeded(criterion, option, weights), criterion, ROWS, weights, **OPTIONS[option]
        )
        problem.check(problem.fit(**backend))


@pytest.mark.parametrize("criterion", REGRESSION)
@pytest.mark.parametrize("target", TARGETS)
def test_targets(backend, criterion, target):
    for weights in COMMON_WEIGHTS:
        problem = draw_problem(seeded(criterion, target, weights), criterion, ROWS, weights, target=target)
        problem.check(problem.fit(**backend))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(6))
def test_options_combined(backend, criterion, seed):
    rng = seeded(criterion, seed)
    rules = [name for name in OPTIONS if name.startswith(("min_", "max_"))]
    options = OPTIONS[pick(rng, ["missing", "outputs", "few_categories", "random", "many_classes"])]
    for rule in rng.choice(rules, 3, replace=False):
        options = options | OPTIONS[rule]
    problem = draw_problem(rng, criterion, 40, pick(rng, COMMON_WEIGHTS), **options)
    problem.check(problem.fit(**backend))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_tables_of_a_few_rows(backend, criterion):
    for n_rows in range(1, 7):
        problem = draw_problem(seeded(criterion, n_rows), criterion, n_rows, missing=0.3, target="counts")
        problem.check(problem.fit(**backend))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_many_categories_give_a_sound_tree(backend, criterion):
    problem = draw_problem(
        seeded(criterion), criterion, 60, categories=40, n_classes=4, n_outputs=2, n_features=1
    )
    problem.check(problem.fit(**backend))


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
def test_outputs_of_different_sign_and_scale(backend, criterion):
    problem = draw_problem(seeded(criterion), criterion, ROWS, n_outputs=3)
    problem.y = (problem.y - 5) * [1e-9, -1, 1e9]
    problem.y[:, 2] = np.sign(problem.y[:, 2]) * 1e9  # pure early, after which the small outputs decide
    problem.check(problem.fit(**backend))


@pytest.mark.parametrize("criterion", ["gini", "log_loss"])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.2, 1: 7, 2: 1}, {0: 1, 1: 0, 2: 3}])
def test_class_weight_multiplies_sample_weight(backend, criterion, class_weight):
    problem = draw_problem(seeded("class_weight"), "gini", ROWS, "whole", n_classes=3)
    X, y, weights = problem.X, problem.y, problem.sample_weight
    if class_weight == "balanced":
        weights = None
        expected = len(y) / (3 * np.bincount(y))[y]
    else:
        expected = weights * np.array([class_weight[label] for label in y])
    model = estimator("gini", class_weight=class_weight, **backend).set_params(criterion=criterion)
    check_tree(model.fit(X, y, sample_weight=weights), X, y, expected)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    "extra", [{}, {"splitter": "random"}, {"max_leaf_nodes": 20}, {"missing": 0.1}], ids=str
)
def test_monotonic_predictions(backend, criterion, extra):
    rng = seeded(criterion, extra)
    signs = [1, -1, 0]
    problem = draw_problem(
        rng, criterion, 300, "fractional", columns=["normal"], n_classes=2, noise=3, **extra
    )
    model = problem.fit(monotonic_cst=signs, **backend)
    assert model.get_n_leaves() > 3
    for feature in (0, 1):
        grid = np.repeat(problem.X[:, None], 50, axis=1)
        grid[:, :, feature] = np.linspace(-3, 3, 50)
        predictions = model.tree_.value[model.apply(grid.reshape(-1, 3)), 0, -1].reshape(300, 50)
        assert (signs[feature] * np.diff(predictions) >= 0).all()


def test_random_thresholds_are_uniform_over_the_values(backend):
    X, y = np.array([[0], [1], [2], [100.0]]), [0, 1, 2, 3]
    model = estimator("squared_error", splitter="random", max_depth=1, **backend)
    thresholds = [model.set_params(random_state=seed).fit(X, y).tree_.threshold[0] for seed in range(200)]
    counts = np.histogram(thresholds, bins=4, range=(0, 100))[0]
    assert counts.sum() == 200
    assert counts.min() > 28


def test_each_feature_is_drawn_equally_often_and_afresh_at_each_node(backend):
    rng = seeded("draws")
    X, y = rng.normal(size=(1500, 5)), rng.normal(size=1500)
    tree = estimator("squared_error", max_features=1, random_state=0, **backend).fit(X, y).tree_
    shares = np.bincount(tree.feature[tree.feature >= 0]) / 1499
    assert np.abs(shares - 0.2).max() < 0.04
    parents = np.flatnonzero((tree.feature[:-1] >= 0) & (tree.feature[1:] >= 0))
    assert abs(np.mean(tree.feature[parents] == tree.feature[parents + 1]) - 0.2) < 0.06


def test_more_features_are_drawn_only_when_none_can_split(backend):
    y = np.arange(8) // 4
    X = np.column_stack([np.zeros((8, 10)), y, np.arange(8) % 2])  # constants, a perfect and a useless column
    model = estimator("gini", max_features=1, max_depth=1, **backend)
    roots = [model.set_params(random_state=seed).fit(X, y).tree_.feature[0] for seed in range(100)]
    assert set(roots) == {10, 11}
    assert 30 < roots.count(11) < 70
