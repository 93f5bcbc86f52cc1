"""Inputs that tree libraries get wrong. Each test stands for a kind of fault, not for one table."""

import dataclasses
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from draws import (
    CLASSIFICATION,
    CRITERIA,
    OPTIONS,
    REGRESSION,
    assert_same_tree,
    draw_problem,
    estimator,
    seeded,
)
from oracle import check_tree
from scipy import sparse

import gputree

NAN = np.nan
LARGEST = np.finfo(float).max
STRUCTURE = [
    "children_left",
    "children_right",
    "feature",
    "threshold",
    "missing_go_to_left",
    "category_codes",
]


def column(values):
    return np.asarray(values).reshape(-1, 1)


def fit(backend, X, y, criterion="gini", sample_weight=None, **params):
    """Fit a tree, and have the oracle judge it."""
    model = estimator(criterion, **backend, **params).fit(X, y, sample_weight=sample_weight)
    check_tree(model, X, y, sample_weight)
    return model


def assert_same_rules(found, expected):
    for name in STRUCTURE:
        np.testing.assert_array_equal(getattr(found.tree_, name), getattr(expected.tree_, name), err_msg=name)
    np.testing.assert_allclose(found.tree_.value, expected.tree_.value, rtol=1e-12)
    np.testing.assert_allclose(found.tree_.impurity, expected.tree_.impurity, rtol=1e-9, atol=1e-12)


def adjacent(value, dtype=np.float64):
    return np.array([value, np.nextafter(dtype(value), dtype(np.inf))], dtype)


PAIRS = {
    "tiny": np.array([0, 1e-7]),
    "tinier": np.array([0, 1e-300]),
    "subnormal": adjacent(0),
    "subnormal_odd": adjacent(5e-324),
    "subnormal_below_zero": np.array([-5e-324, 0]),
    "subnormal_float32": adjacent(0, np.float32),
    "seconds": np.array([1700000000, 1700000001]),
    "microseconds": np.array([1700000000000000, 1700000000000001]),
    "date_int32": np.array([20180131, 20180132], np.int32),
    "top_of_uint32": np.array([2**32 - 2, 2**32 - 1], np.uint32),
    "ends_of_int8": np.array([-128, 127], np.int8),
    "ends_of_int32": np.array([-(2**31), 2**31 - 1], np.int32),
    "adjacent_rounding_down": adjacent(1),
    "adjacent_rounding_up": adjacent(1 + 2**-52),
    "adjacent_negative": adjacent(-1 - 2**-52),
    "adjacent_float32": adjacent(1 + 2**-23, np.float32),
    "adjacent_float16": adjacent(1, np.float16),
    "huge_float32": np.array([3e38, 3.4e38], np.float32),
    "opposite_float32": np.array([-3.4e38, 3.4e38], np.float32),
    "huge": np.array([1.6e308, 1.7e308]),
    "opposite": np.array([-1.7e308, 1.7e308]),
    "largest": adjacent(np.nextafter(LARGEST, 0)),
    "most_negative": adjacent(-LARGEST),
}


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("pair", PAIRS)
def test_any_two_values_are_separated(backend, pair, splitter):
    low, high = PAIRS[pair].tolist()
    for copies in (1, 40):
        X, y = column(np.tile(PAIRS[pair], copies)), np.tile([0, 1], copies)
        model = fit(backend, X, y, splitter=splitter, random_state=copies)
        assert model.get_n_leaves() == 2
        assert low <= float(model.tree_.threshold[0]) < high
        np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("pair", ["tinier", "subnormal", "seconds", "adjacent_rounding_up", "opposite"])
@pytest.mark.parametrize("holder", [np.ndarray.tolist, pd.DataFrame, sparse.csr_array, sparse.csc_matrix])
def test_precision_survives_any_container(backend, pair, holder):
    X = holder(column(PAIRS[pair]))
    assert estimator("gini", **backend).fit(X, [0, 1]).predict(X).tolist() == [0, 1]


def test_a_float32_column_does_not_narrow_its_neighbour(backend):
    X = pd.DataFrame({"narrow": np.ones(2, np.float32), "wide": PAIRS["date_int32"]})
    assert estimator("gini", **backend).fit(X, [0, 1]).predict(X).tolist() == [0, 1]


def test_integers_that_float64_would_merge_are_refused(backend):
    X = pd.DataFrame({"ticket": [2**60, 2**60 + 1]})
    with pytest.raises(ValueError, match="ticket"):
        estimator("gini", **backend).fit(X, [0, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("pair", [(0.1, 0.2), (-0.2, -0.1), (-1, 1), (1e-30, 3e-30), (1e30, 1.1e30)])
@pytest.mark.parametrize("holder", [np.asarray, sparse.csr_array])
def test_the_threshold_itself_goes_left(backend, dtype, pair, holder):
    model = fit(backend, column(pair).astype(dtype), [0, 1])
    threshold = model.tree_.threshold[0]
    for precision in (np.float32, np.float64):
        nearest = precision(threshold)
        probes = np.array([np.nextafter(nearest, -np.inf), nearest, np.nextafter(nearest, np.inf)], precision)
        assert model.predict(holder(column(probes))).tolist() == [float(x) > threshold for x in probes]
    assert model.predict([[threshold]])[0] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("copies", [1, 400])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_signed_zeros_are_one_value(backend, dtype, copies, splitter):
    X, y = column([-0.0, 0.0] * copies).astype(dtype), [0, 1] * copies
    assert fit(backend, X, y, splitter=splitter).get_n_leaves() == 1
    X, y = np.vstack([X, column([-0.5, 0.25]).astype(dtype)]), [*y, 2, 3]
    assert fit(backend, X, y, splitter=splitter).get_n_leaves() == 3


def test_stored_and_implicit_zeros_are_one_value(backend):
    X = sparse.csc_array(([-0.0, 0.0], [0, 1], [0, 2]), shape=(3, 1))
    assert fit(backend, X, [0, 1, 2]).get_n_leaves() == 1


def test_every_nan_is_the_same_missing_value(backend):
    X = column(np.array([0x7FF8 << 48, 0xFFF8 << 48, (0x7FF8 << 48) + 1, 0, 0], np.uint64).view(float))
    assert fit(backend, X, [0, 1, 2, 3, 3]).get_n_leaves() == 2


@pytest.mark.parametrize("criterion", REGRESSION)
@pytest.mark.parametrize("scale", [1e-9, 1e-100, 1e-300, 5e-324, 1e100])
def test_the_scale_of_the_target_does_not_matter(backend, criterion, scale):
    X, y = column(range(5)), scale * np.array([1, 1, 1, 2, 2])
    model = fit(backend, X, y, criterion)
    assert model.get_n_leaves() == 2
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize(("criterion", "impurity"), [("squared_error", 0.25), ("absolute_error", 0.5)])
@pytest.mark.parametrize("offset", [0, 1e12, -1e12, 2.0**52])
def test_an_offset_in_the_target_does_not_matter(backend, criterion, impurity, offset):
    X, y = column(range(4)), offset + np.array([0, 0, 1, 1.0])
    model = fit(backend, X, y, criterion)
    assert model.get_n_leaves() == 2
    assert model.tree_.impurity[0] == impurity
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("offset", [1e7, 1e9, 1e14])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_counts_with_an_offset_split_where_they_change(backend, offset, n_outputs):
    X = seeded("offset counts").random((5000, 1))
    y = np.column_stack([offset + (X > 0.5), np.zeros(5000)])[:, :n_outputs].squeeze()
    gain = X.size**-1 * (X > 0.5).sum() * (X <= 0.5).mean() / (2 * offset) / n_outputs
    model = estimator("poisson", **backend, min_impurity_decrease=0.99 * gain).fit(X, y)
    assert model.tree_.node_count == 3
    assert (model.predict(X) == y).all()
    assert model.tree_.gains()[0] == pytest.approx(gain, rel=1e-3, abs=0)
    assert model.set_params(min_impurity_decrease=0).fit(X, y).tree_.node_count == 3
    assert model.set_params(min_impurity_decrease=1.01 * gain).fit(X, y).tree_.node_count == 1


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("option", ["awkward_columns", "few_categories", "monotonic", "random", "sparse"])
def test_strict_numpy_changes_nothing(backend, criterion, option):
    for weights, scale in [("none", 1e-300), ("extreme", 1), ("fractional", 5e-324)]:
        problem = draw_problem(seeded(criterion, option), criterion, 30, weights, **OPTIONS[option])
        problem.y = problem.y * scale if criterion in REGRESSION else problem.y
        params = backend | {"ccp_alpha": 1e-320, "min_impurity_decrease": 5e-324 * (scale == 1)}
        expected = problem.fit(**params)
        with np.errstate(all="raise"):
            found = problem.fit(**params)
            assert_same_tree(found.tree_, expected.tree_)
            assert (found.feature_importances_ == expected.feature_importances_).all()
            assert (found.predict(problem.X) == expected.predict(problem.X)).all()


@pytest.mark.parametrize("name", ["RandomForestClassifier", "RandomForestRegressor"])
@pytest.mark.parametrize("bootstrap", [False, True])
def test_strict_numpy_changes_no_forest(backend, name, bootstrap):
    rng = seeded("strict forest")
    X, y = rng.normal(size=(60, 2)) * 1e-310, rng.integers(2, size=60) * (1e-310 if "Reg" in name else 1)
    weights = 10.0 ** rng.uniform(-300, 0, 60)
    weights[::2] = 1
    model = getattr(gputree, name)(30, bootstrap=bootstrap, oob_score=bootstrap, random_state=0, **backend)
    model.set_params(max_samples=20 if bootstrap else None)
    expected = model.fit(X, y, weights).predict(X), model.feature_importances_
    with np.errstate(all="raise"):
        np.testing.assert_equal((model.fit(X, y, weights).predict(X), model.feature_importances_), expected)


@pytest.mark.parametrize("criterion", REGRESSION)
@pytest.mark.parametrize("outlier", [1e15, 1e130])
@pytest.mark.parametrize("order", [1, -1])
def test_an_outlier_hides_no_detail(backend, criterion, outlier, order):
    small = [1e-6, 1e-6, 2e-6, 2e-6] if criterion == "poisson" else [0, 0, 1e-6, 1e-6]
    X, y = column(range(5)), np.array([*small, outlier])[::order]
    model = fit(backend, X, y, criterion)
    np.testing.assert_array_equal(model.predict(X), y)
    if criterion != "absolute_error":  # where a tie lets a pure run be cut
        assert model.get_n_leaves() == 3


@pytest.mark.parametrize("criterion", REGRESSION)
@pytest.mark.parametrize("value", [3.3, 0.1, 1e-300, 1e15 + 0.5])
@pytest.mark.parametrize("n_rows", [3, 1001])
def test_a_constant_target_is_one_exact_leaf(backend, criterion, value, n_rows):
    for weights in (None, seeded(n_rows).uniform(0.1, 1, n_rows)):
        tree = fit(backend, column(range(n_rows)), np.full(n_rows, value), criterion, weights).tree_
        assert (tree.node_count, tree.value.item(), tree.impurity.item()) == (1, value, 0)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("n_bits", [2, 4])
@pytest.mark.parametrize("params", [{}, {"max_leaf_nodes": 16}, {"max_features": 1}], ids=str)
def test_splits_without_gain_are_taken(backend, criterion, n_bits, params):
    X = np.array(list(itertools.product([0, 1], repeat=n_bits)))
    y = 1 + X.sum(axis=1) % 2
    for weights in (None, np.full(len(y), 0.1)):
        model = fit(backend, X, y, criterion, weights, random_state=0, **params)
        assert model.get_depth() == n_bits
        assert set(model.tree_.threshold[model.tree_.feature >= 0]) == {0.5}
        np.testing.assert_array_equal(model.predict(X), y)


def test_a_row_without_weight_moves_no_threshold(backend):
    tree = fit(backend, column([0, 1, 10]), [0, 1, 1], sample_weight=[1, 0, 1]).tree_
    assert tree.threshold[0] == 5
    assert tree.n_node_samples.tolist() == [2, 1, 1]


WEIGHT_OPTIONS = [
    "missing",
    "few_categories",
    "min_weight_fraction_leaf",
    "max_leaf_nodes",
    "random",
    "monotonic",
]


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("option", [*WEIGHT_OPTIONS[:1], *WEIGHT_OPTIONS[2:], "sparse", "max_features"])
def test_rows_without_weight_might_as_well_be_absent(backend, criterion, option):
    problem = draw_problem(seeded(criterion, option), criterion, 90, "zeros", **OPTIONS[option])
    kept = problem.sample_weight > 0
    if criterion in REGRESSION:
        problem.y[~kept] = 1e100
    fewer = dataclasses.replace(
        problem, X=problem.X[kept], y=problem.y[kept], sample_weight=problem.sample_weight[kept]
    )
    assert_same_rules(problem.fit(**backend), fewer.fit(**backend))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("option", [*WEIGHT_OPTIONS, "min_impurity_decrease"])
def test_equal_weights_give_the_unweighted_tree(backend, criterion, option):
    problem = draw_problem(seeded(criterion, option), criterion, 64, **OPTIONS[option])
    unweighted = problem.fit(**backend)
    for weight in (0.01, 7, 1e-300, 1e300):
        problem.sample_weight = np.full(64, weight)
        model = problem.fit(**backend)
        assert_same_rules(model, unweighted)
        np.testing.assert_allclose(model.tree_.weighted_n_node_samples, weight * model.tree_.n_node_samples)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("option", [*WEIGHT_OPTIONS, "min_impurity_decrease", "max_features", "outputs"])
def test_whole_weights_give_the_tree_of_repeated_rows(backend, criterion, option):
    problem = draw_problem(seeded(criterion, option), criterion, 64, "whole", **OPTIONS[option])
    rows = np.repeat(np.arange(64), problem.sample_weight)
    repeated = dataclasses.replace(problem, X=problem.X[rows], y=problem.y[rows], sample_weight=None)
    assert_same_rules(problem.fit(**backend), repeated.fit(**backend))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("light", [1e-20, 1e-300])
def test_a_positive_weight_never_vanishes(backend, criterion, light):
    X, y = column(range(4)), np.array([1, 1, 2, 1])
    model = fit(backend, X, y, criterion, np.array([1, 1, light, 1]))
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor", "RandomForestRegressor"])
@pytest.mark.parametrize(
    "weights", [[1, -1], [1, -1e-300], [1, NAN], [1, np.inf], [0, 0], [1], [[1, 1]] * 2], ids=str
)
def test_bad_weights_are_refused(backend, name, weights):
    with pytest.raises(ValueError, match="weight"):
        getattr(gputree, name)(**backend).fit([[0], [1]], [0, 1], sample_weight=weights)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("present", [[0, 0, 0], [-1, 0, LARGEST]], ids=str)
def test_missing_can_be_the_signal(backend, criterion, present):
    model = fit(backend, column([*present, NAN, NAN]), [1, 1, 1, 2, 2], criterion)
    assert model.tree_.node_count == 3
    assert model.predict(column([NAN, -LARGEST, 0, LARGEST])).tolist() == [2, 1, 1, 1]
    text = gputree.export_text(model)
    assert "is missing" in text
    assert "inf" not in text


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    ("weights", "label"),
    [(None, 2), ([3, 1, 1], 1), ([2, 1, 1], 2), ([0.5, 0.2, 0.2], 1), ([0.2, 0.1, 0.1], 2), ([1, 0, 0.9], 1)],
)
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_missing_only_at_predict_follows_the_heavier_child(backend, criterion, weights, label, splitter):
    model = fit(backend, column([0, 1, 1]), [1, 2, 2], criterion, weights, splitter=splitter)
    assert model.predict([[NAN]])[0] == label


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("sign", [1, -1])
def test_tied_columns_are_chosen_equally_often(backend, criterion, sign):
    x, y = np.arange(6.0), [1, 1, 2, 2, 2, 2]
    X = np.column_stack([x, sign * x])
    model = estimator(criterion, **backend)
    roots = [model.set_params(random_state=seed).fit(X, y).tree_.feature[0] for seed in range(100)]
    assert 33 < sum(roots) < 67


def test_ties_are_broken_afresh_at_each_node_and_alike_without_a_seed(backend):
    X, y = np.repeat(column(range(1000)), 2, axis=1), seeded("ties").normal(size=1000)
    first, second = (estimator("squared_error", **backend).fit(X, y) for _ in range(2))
    assert_same_rules(first, second)
    assert 0.43 < first.tree_.feature[first.tree_.feature >= 0].mean() < 0.57


def test_a_tree_as_deep_as_its_table_is_long(backend, tmp_path):
    X, y = column(range(5000)), np.arange(5000) % 2
    model = estimator("gini", **backend).fit(X, y)
    assert (model.get_depth(), model.get_n_leaves()) == (4999, 5000)
    assert model.decision_path(X[[0, -1]]).sum(axis=1).max() == 5000
    assert gputree.export_text(model, max_depth=5000).count("class") == 5000
    gputree.save(model, tmp_path / "deep")
    for copy in (model, gputree.load(tmp_path / "deep"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(X), y)


@pytest.mark.parametrize("criterion", [CLASSIFICATION[0], REGRESSION[0]])
@pytest.mark.parametrize(
    "recode",
    [
        lambda labels: pd.Series(labels, dtype=object),
        lambda labels: pd.Categorical(labels),
        lambda labels: pd.Categorical(labels, categories=["new", "d", "c", "unused", "b", "a"]),
    ],
    ids=["strings", "own_order", "other_order"],
)
def test_categories_match_by_label(backend, criterion, recode):
    labels = pd.Categorical(["a", "b", "c", "d", "d", None], categories=["c", "a", "d", "b"])
    train, test = pd.DataFrame({"kind": labels}), pd.DataFrame({"kind": recode(["d", "c", "a", None, "new"])})
    originals = train.copy(deep=True), test.copy(deep=True)
    model = estimator(criterion, **backend).fit(train, [0, 1, 2, 1, 1, 3])
    assert model.predict(test).tolist() == [1, 2, 0, 3, 3]
    pd.testing.assert_frame_equal(train, originals[0])
    pd.testing.assert_frame_equal(test, originals[1])


@pytest.mark.parametrize(("weights", "label"), [([3, 1, 1], 0), ([1, 1, 1], 1)])
def test_an_unseen_category_follows_the_heavier_child(backend, weights, label):
    model = estimator("gini", **backend).fit(
        pd.DataFrame({"kind": list("abc")}), [0, 1, 1], sample_weight=weights
    )
    assert model.predict(pd.DataFrame({"kind": ["new", None]})).tolist() == [label, label]
