"""Engine, device and thread count never change a tree: every array equals the array engine's, to the bit."""

import numpy as np
import pytest
from draws import (
    AWKWARD,
    CLASSIFICATION,
    CRITERIA,
    OPTIONS,
    PLAIN,
    REGRESSION,
    TARGETS,
    WEIGHTS,
    assert_same_tree,
    draw_problem,
    seeded,
)
from scipy import sparse

import gputree

REFERENCE = {"engine": "array", "device": "cpu", "n_jobs": 1}


@pytest.fixture(
    params=[
        "fused-cpu",
        *(pytest.param(f"{engine}-cuda", marks=pytest.mark.gpu) for engine in ["array", "fused"]),
    ]
)
def rival(request):
    """Each backend but the reference, which on a small table would only be compared with itself."""
    engine, device = request.param.split("-")
    return {"engine": engine, "device": device, "n_jobs": 3}


def compare(problem, rival):
    expected, found = problem.fit(**REFERENCE), problem.fit(**rival)
    assert found.engine_ == problem.engine_for(**rival)
    assert_same_tree(found.tree_, expected.tree_)
    np.testing.assert_array_equal(found.apply(problem.X), expected.apply(problem.X), strict=True)
    return found


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("option", [*OPTIONS, "ccp_alpha"])
def test_options(rival, criterion, option):
    options = OPTIONS.get(option, {"ccp_alpha": 0.004})
    for weights in ("none", "zeros", "fractional"):
        compare(draw_problem(seeded(criterion, option, weights), criterion, 300, weights, **options), rival)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("weights", WEIGHTS)
def test_weights(rival, criterion, weights):
    problem = draw_problem(seeded(criterion, weights), criterion, 1000, weights, missing=0.05, max_depth=10)
    compare(problem, rival)


@pytest.mark.parametrize("criterion", REGRESSION)
@pytest.mark.parametrize("target", TARGETS)
def test_targets(rival, criterion, target):
    compare(draw_problem(seeded(criterion, target), criterion, 1000, target=target, max_depth=10), rival)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("kind", PLAIN + AWKWARD)
def test_columns(rival, criterion, kind):
    options = {"columns": [kind], "n_features": 2, "missing": 0.05, "max_depth": 6}
    compare(draw_problem(seeded(criterion, kind), criterion, 3000, **options), rival)


# Targets that defeat a bound on a run of thresholds: the best one is a narrow peak, or one of many ties.
PATTERNS = {
    "noise": lambda rng, n: rng.integers(2, size=n),
    "alternating": lambda rng, n: np.arange(n) % 2,
    "blocks": lambda rng, n: np.arange(n) // 64 % 2,
    "cycle": lambda rng, n: np.arange(n) % 5,
    "mirrored": lambda rng, n: rng.integers(3, size=n)[np.minimum(np.arange(n), np.arange(n)[::-1])],
    "rare": lambda rng, n: rng.permutation(n) < 4,
    "ends": lambda rng, n: np.isin(np.arange(n), [0, n - 1]),
    "step": lambda rng, n: np.arange(n) > n // 3,
}


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_peaks_and_ties(rival, criterion, pattern):
    rng = seeded(criterion, pattern)
    problem = draw_problem(rng, criterion, 4096, max_depth=5)
    rows = np.arange(4096.0)
    problem.X, problem.y = np.column_stack([rows / 3, -rows, rows // 32]), 1 + PATTERNS[pattern](rng, 4096)
    compare(problem, rival)


LARGE = {
    "plain": {},
    "weighted": {"weights": "fractional", "missing": 0.1, "min_samples_leaf": 40},
    "counted": {"weights": "zeros", "n_classes": 30, "target": "counts", "max_features": 4},
    "categories": {"categories": 700, "missing": 0.02, "max_leaf_nodes": 30},
    "sparse": {"columns": ["mostly_zero", "binary"], "layout": sparse.csc_array},
    "random": {"splitter": "random", "n_outputs": 2},
}


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("shape", LARGE)
def test_tables_large_enough_for_threads(rival, criterion, shape):
    depth = 2 if criterion == "absolute_error" else None if shape == "plain" else 6
    options = {"columns": PLAIN + AWKWARD, "n_features": 8, "max_depth": depth} | LARGE[shape]
    problem = draw_problem(seeded(criterion, shape), criterion, 30_000, **options)
    expected = problem.fit(**rival | {"n_jobs": 1}).tree_
    for threaded in (rival, REFERENCE | {"n_jobs": 3}):
        assert_same_tree(problem.fit(**threaded).tree_, expected)


@pytest.mark.parametrize("n_values", [255, 256, 257, 65_535, 65_536, 65_537])
@pytest.mark.parametrize("missing", [False, True])
def test_ranks_at_the_limit_of_an_integer_type(rival, n_values, missing):
    problem = draw_problem(seeded(n_values), "gini", 2, max_depth=2)
    x = np.r_[np.arange(n_values), [np.nan] * missing]
    problem.X, problem.y = x[:, None], x == n_values - 1
    assert compare(problem, rival).predict(problem.X).tolist() == problem.y.tolist()


@pytest.mark.parametrize("criterion", CLASSIFICATION)
@pytest.mark.parametrize("n_classes", [256, 257, 700])
def test_many_classes(rival, criterion, n_classes):
    problem = draw_problem(seeded(n_classes), criterion, 1500, max_depth=4)
    problem.y = np.argsort(np.argsort(problem.X.sum(axis=1))) % n_classes
    compare(problem, rival)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_layout_of_the_table_does_not_matter(rival, criterion):
    problem = draw_problem(seeded(criterion), criterion, 500, columns=["mostly_zero", "few"], n_features=5)
    X = problem.X = problem.X.astype(np.float32).astype(float)
    expected = problem.fit(**REFERENCE).tree_
    strided = np.repeat(X[::-1], 2, axis=1)[::-1, ::2]
    for problem.X in (X.astype(np.float32), np.asfortranarray(X), strided, sparse.csr_array(X)):
        assert_same_tree(problem.fit(**rival).tree_, expected)


FORESTS = {
    "defaults": {},
    "weighted": {"weights": "fractional", "max_samples": 0.5, "missing": 0.1},
    "whole_table": {"bootstrap": False, "max_features": 0.5, "categories": 12, "n_outputs": 2},
    "limited": {"max_leaf_nodes": 20, "n_classes": 2, "monotonic_cst": [1, -1, 0, 0, 0, 0]},
}


def fit_forest(family, criterion, shape, **backend):
    options = {"bootstrap": True, "n_features": 6, "n_estimators": 5, "max_depth": 8} | FORESTS[shape]
    problem = draw_problem(seeded(family, criterion, shape), criterion, 400, **options)
    classifies = criterion in CLASSIFICATION
    kind = getattr(gputree, family + ("Classifier" if classifies else "Regressor"))
    model = kind(**problem.params, **backend).fit(problem.X, problem.y, sample_weight=problem.sample_weight)
    predictions = model.predict_proba(problem.X) if classifies else model.predict(problem.X)
    return [member.tree_ for member in model.estimators_], predictions


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("shape", FORESTS)
def test_forests(rival, family, criterion, shape):
    trees, predictions = fit_forest(family, criterion, shape, **rival)
    expected_trees, expected_predictions = fit_forest(family, criterion, shape, **REFERENCE)
    for tree, expected in zip(trees, expected_trees, strict=True):
        assert_same_tree(tree, expected)
    np.testing.assert_array_equal(predictions, expected_predictions)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_each_tree_of_a_forest_is_right_for_its_bootstrap(backend, criterion):
    problem = draw_problem(seeded(criterion), criterion, 30, n_features=4, n_estimators=3, max_features=2)
    kind = gputree.RandomForestClassifier if criterion in CLASSIFICATION else gputree.RandomForestRegressor
    forest = kind(**problem.params, **backend).fit(problem.X, problem.y)
    for member, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        problem.sample_weight = np.bincount(rows, minlength=30)
        problem.check(member)
