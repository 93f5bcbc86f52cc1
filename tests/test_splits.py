"""The public split functions, against textbook values and the oracle."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from draws import CRITERIA, draw_problem, seeded
from oracle import Targets, threshold_splits

from gputree import find_best_split, impurity, split_gains
from gputree.formulas import criteria

WEIGHTS = ["none", "zeros", "fractional"]


def column(values):
    return np.asarray(values).reshape(-1, 1)


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def put(request):
    """Puts an array, or None, on the device under test."""
    module = pytest.importorskip(request.param)
    return lambda array: None if array is None else module.asarray(array)


@pytest.mark.parametrize(
    ("y", "criterion", "expected"),
    [
        ([0, 0, 0, 1, 1], "gini", 0.48),
        ([0, 1, 2, 3], "gini", 0.75),
        ([7, 7, 7], "gini", 0),
        ([0, 1, 2, 3], "entropy", 2),
        ([0, 1], "log_loss", 1),
        ([7], "entropy", 0),
        ([1, 2, 3, 4], "squared_error", 1.25),
        ([1e12, 1e12 + 1], "squared_error", 0.25),
        ([1, 2, 9], "absolute_error", 8 / 3),
        ([0, 2], "poisson", math.log(2)),
    ],
)
def test_textbook_impurities(put, y, criterion, expected):
    assert impurity(put(y), criterion=criterion) == pytest.approx(expected, rel=1e-15, abs=0)


def test_textbook_splits(put):
    split = find_best_split(put(column(range(1, 7))), put([0, 0, 0, 1, 1, 1]))
    assert (split.feature, split.threshold, split.gain) == (0, 3.5, 0.5)
    ages, owner = split_gains(put([[25, 0], [35, 1], [45, 0], [55, 1]]), put([0, 0, 1, 1]))
    assert ages.thresholds.tolist() == [30, 40, 50]
    assert ages.gains.tolist() == pytest.approx([1 / 6, 1 / 2, 1 / 6])
    assert (owner.thresholds.tolist(), owner.gains.tolist()) == ([0.5], [0])


def test_lists_and_string_labels():
    assert impurity(["no", "no", "no", "yes", "yes"]) == pytest.approx(0.48)
    assert find_best_split([[5, 0], [5, 1]], ["no", "yes"])[:3] == (1, 0.5, 0.5)


def test_a_flat_column_keeps_its_kind():
    texts, y = list("abcd"), [0, 1, 0, 1]
    for X in pd.Categorical([1, 2, 3, 4]), pd.array(texts), pa.array(texts), pa.chunked_array([texts]):
        split = find_best_split(X, y)
        assert (split.gain, len(split.left_categories)) == (0.5, 2)
    assert split_gains(range(4), y)[0].thresholds.tolist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frames_features_are_named(frame):
    X, y = frame({"age": [1, 1], "plan": ["a", "b"]}), [0, 1]
    split, candidates = find_best_split(X, y), split_gains(X, y)
    assert [split.feature_name, *(each.feature_name for each in candidates)] == ["plan", "age", "plan"]
    assert repr(split).startswith("Split(feature=1")
    assert repr(split).endswith("feature_name='plan')")
    assert pickle.loads(pickle.dumps(split)).feature_name == split._replace(gain=0).feature_name == "plan"
    assert split._replace(feature=0).feature_name is None
    assert (len(split), len(candidates[0])) == (5, 2)  # programs unpack them


def test_features_without_names_get_none():
    for X in [0, 1], pd.Series([0, 1]), pl.Series([0, 1]), pa.array([0, 1]), pd.DataFrame([[0], [1]]):
        assert find_best_split(X, [0, 1]).feature_name is split_gains(X, [0, 1])[0].feature_name is None
    assert find_best_split(pd.Series([0, 1], name="age"), [0, 1]).feature_name == "age"


def test_a_split_that_was_pickled_without_a_name_opens():
    split = pickle.loads(b"\x80\x02cgputree.splits\nSplit\n(K\x01K\x02K\x03\x88)t\x81.")
    assert (split, split.feature_name) == ((1, 2, 3, True, ()), None)


def test_a_structured_array_is_a_table():
    assert find_best_split(np.array([(1, 2.0), (1, 4.0)], "i4,f8"), [0, 1])[:3] == (1, 3.0, 0.5)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("shape", [{}, {"missing": 0.2}, {"n_outputs": 2, "min_samples_leaf": 4}], ids=str)
def test_every_candidate_has_its_exact_gain(put, criterion, weights, shape):
    problem = draw_problem(seeded(criterion, weights, shape), criterion, 30, weights, n_features=4, **shape)
    targets, min_leaf = Targets(problem.y, criterion, problem.sample_weight), shape.get("min_samples_leaf", 1)
    X, y = put(problem.X), put(problem.y)
    options = {"criterion": criterion, "sample_weight": put(problem.sample_weight)}
    assert impurity(y, **options) == pytest.approx(float(targets.impurity(targets.rows)), rel=1e-12)

    best = 0
    for x, found in zip(problem.X.T, split_gains(X, y, min_samples_leaf=min_leaf, **options), strict=True):
        values = np.unique(x[targets.rows][~np.isnan(x[targets.rows])])
        above = {low: (low + high) / 2 for low, high in itertools.pairwise([*values, np.inf])}
        expected = {}  # each threshold's gain, with missing values on their better side
        for left, right in threshold_splits(x.tolist(), targets.rows):
            if min(len(left), len(right)) >= min_leaf:
                threshold = above[np.nanmax(x[left])]
                expected[threshold] = max(expected.get(threshold, 0), float(targets.gain(left, right)))
        assert type(found.gains) is type(X)
        assert found.thresholds.tolist() == list(expected)
        assert found.gains.tolist() == pytest.approx(list(expected.values()), abs=1e-11)
        best = max([best, *expected.values()])

    split = find_best_split(X, y, min_samples_leaf=min_leaf, **options)
    x = problem.X[:, split.feature]
    goes_left = np.where(np.isnan(x), split.missing_go_to_left, x <= split.threshold)
    left, right = ([row for row in targets.rows if goes_left[row] == side] for side in (True, False))
    assert split.gain == pytest.approx(best, abs=1e-11)
    assert float(targets.gain(left, right)) == pytest.approx(best, abs=1e-11)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_best_split_is_the_root_of_the_tree(criterion):
    problem = draw_problem(seeded(criterion), criterion, 500, "fractional", missing=0.1, max_depth=1)
    X = problem.X = np.tile(problem.X, 3)  # ties, for random_state to break
    for seed in range(5):
        tree = problem.fit(engine="array", random_state=seed).tree_
        split = find_best_split(
            X, problem.y, criterion=criterion, sample_weight=problem.sample_weight, random_state=seed
        )
        assert (split.feature, split.threshold) == (tree.feature[0], tree.threshold[0])
        assert split.missing_go_to_left == tree.missing_go_to_left[0]


@pytest.mark.parametrize("name", [name for criterion in criteria.CRITERIA for name in criterion.names])
def test_every_name_of_a_criterion_is_taken(name):
    x, y = [0, 1, 2, 3, 4], [1, 1, 4, 5, 5]
    targets = Targets(y, name)
    gains = [float(targets.gain(*sides)) for sides in threshold_splits(x, targets.rows)]
    assert impurity(y, name) == pytest.approx(float(targets.impurity(targets.rows)))
    assert split_gains(x, y, name)[0].gains.tolist() == pytest.approx(gains)
    assert find_best_split(x, y, name).gain == pytest.approx(max(gains))


def test_there_may_be_no_split(put):
    assert find_best_split(put(column([4, 4])), put([0, 1])) is None
    assert find_best_split(put(column([np.nan, np.nan])), put([0, 1])) is None
    assert find_best_split(put(column([0, 1, 2])), put([0, 1, 1]), min_samples_leaf=2) is None
    (candidates,) = split_gains(put(column([4, 4])), put([0, 1]))
    assert len(candidates.thresholds) == len(candidates.gains) == 0


@pytest.mark.parametrize("function", [find_best_split, split_gains])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"criterion": "ginny"}, "criterion"),
        ({"X": [[0], [np.inf]]}, "(?i)inf"),
        ({"y": [0, 1, 1]}, "3"),
        ({"y": [0, np.nan], "criterion": "squared_error"}, "missing|NaN"),
        ({"y": [-1, 2], "criterion": "poisson"}, "negative"),
        ({"sample_weight": [1, -1]}, "weight"),
        ({"min_samples_leaf": 0}, "min_samples_leaf"),
    ],
)
def test_bad_input_is_refused(function, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        function(**{"X": [[0], [1]], "y": [0, 1]} | arguments)


def test_impurity_of_no_rows():
    with pytest.raises(ValueError, match="y is empty"):
        impurity([])
