"""SHAP values: against brute force and the shap package, on each engine, and as plots and words."""

import pickle
import signal
from dataclasses import replace
from functools import cache
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from cuda_checks import needs_numba_cuda, run_python
from random_trees import make_tree, random_rows, random_tree
from samples import mixed_table
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor as TheirRegressor

from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    shap_values,
)
from gputree.prediction.shap import array, explainer
from gputree.prediction.shap.explainer import Explainer
from gputree.runtime import compiling, devices, warmup
from gputree.runtime.settings import Settings
from gputree.tree import LEAF, UNDEFINED

ARRAY, FUSED = Settings("array", "cpu"), Settings("fused", "cpu")


def expected_value(tree, row, known, node=0):
    """The definition: follow the row at known features, and the training weight at the others."""
    if (right := tree.children_right[node]) == LEAF:
        return tree.value[node].ravel()
    if (feature := tree.feature[node]) not in known:
        weights = tree.weighted_n_node_samples[[node + 1, right]]
        return (
            weights @ [expected_value(tree, row, known, each) for each in (node + 1, right)] / weights.sum()
        )
    value, goes_left = float(row[feature]), bool(tree.missing_go_to_left[node])
    if np.isnan(tree.threshold[node]):
        goes_left ^= value in tree.categories(node).tolist()
    elif not np.isnan(value):
        goes_left = value <= tree.threshold[node]
    return expected_value(tree, row, known, node + 1 if goes_left else right)


def brute_force(trees, row):
    """The (features, channels) SHAP values of the trees' sum, and its base."""
    count = len(row)
    subsets = [frozenset(known) for size in range(count + 1) for known in combinations(range(count), size)]
    worth = {known: sum(expected_value(tree, row, known) for tree in trees) for known in subsets}

    def shapley(feature):
        without = [known for known in subsets if feature not in known]
        return sum(
            (worth[known | {feature}] - worth[known]) / comb(count - 1, len(known)) for known in without
        )

    return np.array([shapley(feature) for feature in range(count)]) / count, worth[frozenset()]


@cache
def random_case(dtype=np.float64):
    """Trees with subsets, odd thresholds and sparse leaves, and rows on their edges."""
    rng = np.random.default_rng(3)
    trees = [random_tree(rng, (2, 3), True) for _ in range(3)]
    trees = [replace(tree, weighted_n_node_samples=rng.random(tree.node_count)) for tree in trees]
    return trees, random_rows(rng, 21, dtype)


def numeric_table(n_rows=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 7)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + X[:, 3] + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y


def totals(found):
    return found.base_values + found.values.sum(axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_equal_brute_force(dtype):
    trees, rows = random_case(dtype)
    made = Explainer(trees, 0.5)
    for row, found in zip(rows[:2], made.shap_values(rows[:2], ARRAY), strict=True):
        values, base = brute_force(trees, row)
        np.testing.assert_allclose(found, values / 2, rtol=0, atol=1e-13)
        np.testing.assert_allclose(made.base, base / 2, rtol=0, atol=1e-13)


def test_a_forest_on_a_raw_frame_equals_brute_force():
    X, y = mixed_table()
    model = RandomForestClassifier(2, max_depth=4, random_state=0, engine="array").fit(X, y == "yes")
    found = shap_values(model, X.iloc[:4].assign(city=["Oslo", "unseen", None, "Lima"]))
    for row, values, base in zip(found.data, found.values, found.base_values, strict=True):
        expected = brute_force([tree.tree_ for tree in model.estimators_], row)
        np.testing.assert_allclose(values, expected[0] / 2, rtol=0, atol=1e-14)
        np.testing.assert_allclose(base, expected[1] / 2, rtol=0, atol=1e-14)


def check_same_bits(settings, to_device=np.asarray):
    for dtype in np.float32, np.float64:
        trees, rows = random_case(dtype)
        expected, made = Explainer(trees, 0.3).shap_values(rows, ARRAY), Explainer(trees, 0.3)
        for n_rows in 1, 2, 3, 21:
            found = made.shap_values(given := to_device(rows[:n_rows]), settings)
            assert type(found) is type(given)
            np.testing.assert_array_equal(devices.move(found, "cpu"), expected[:n_rows])


def test_neither_the_engine_nor_the_other_rows_change_a_bit(backend):
    check_same_bits(Settings(**backend))


@pytest.mark.gpu
@pytest.mark.smoke
@pytest.mark.parametrize("engine", ["array", "fused"])
def test_cupy_rows_get_the_same_bits_on_the_gpu(engine):
    import cupy

    check_same_bits(Settings(engine), cupy.asarray)
    X, y = numeric_table(40)
    model = DecisionTreeClassifier(engine="array", max_depth=4).fit(X, y > 0)
    expected = shap_values(model, X)
    found = shap_values(model.set_params(engine=engine), cupy.asarray(X))
    np.testing.assert_array_equal(found.values.get(), expected.values)
    np.testing.assert_array_equal(found.base_values.get(), expected.base_values)
    np.testing.assert_array_equal(shap_values(model.set_params(device="cuda"), X).values, expected.values)
    found = shap_values(model.set_params(device="cpu", engine="array"), cupy.asarray(X))
    np.testing.assert_array_equal(found.values.get(), expected.values)


@pytest.mark.parametrize("engine", ["array", "fused"])
def test_threads_and_chunks_change_no_bit(monkeypatch, engine):
    trees, rows = random_case()
    monkeypatch.setattr(explainer, "BLOCK_CELLS", 1)
    expected = Explainer(trees, 1.0).shap_values(rows, ARRAY)
    monkeypatch.setattr(explainer, "TERMS_FOR_THREADS", 0)
    monkeypatch.setattr(array, "CPU_TERMS", 1)
    for n_threads in 1, 3:
        found = Explainer(trees, 1.0).shap_values(rows, Settings(engine, "cpu", n_threads))
        np.testing.assert_array_equal(found, expected)
    monkeypatch.undo()
    np.testing.assert_allclose(Explainer(trees, 1.0).shap_values(rows, ARRAY), expected, atol=1e-13)


def test_the_kernel_stays_in_bounds():
    run_python(f"import {__name__} as tests; tests.check_same_bits(tests.FUSED)", NUMBA_BOUNDSCHECK="1")


@needs_numba_cuda
def test_the_kernel_compiles_for_sm_90():
    from bench.cubins import compile_for_h100
    from gputree.kernels.jit.cuda_launch import kind_of
    from gputree.kernels.shap.walk import explain_rows

    trees, rows = random_case()
    block = Explainer(trees, 1.0)._prepared("fused", "cpu")[0]
    ptx = compile_for_h100(explain_rows, kind_of((block.packed, block.rules[0], rows, rows[0], rows))).ptx
    assert ".local" not in ptx
    assert ".ftz" not in ptx


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (DecisionTreeRegressor(), lambda y: 1000 * y),
        (DecisionTreeRegressor(max_depth=3, criterion="absolute_error"), lambda y: y),
        (DecisionTreeClassifier(), lambda y: y > 0),
        (RandomForestClassifier(5, class_weight="balanced"), lambda y: np.digitize(y, [-1, 0, 1, 2])),
        (ExtraTreesRegressor(5), lambda y: np.stack([y, y**2], axis=1)),
    ],
)
def test_values_and_layout_equal_the_shap_package(model, target):
    shap = pytest.importorskip("shap")
    X, y = numeric_table()
    model.set_params(engine="array", random_state=0).fit(X, target(y), 1 + np.arange(len(y)) % 3)
    found, expected = shap_values(model, X[:40]), shap.TreeExplainer(model.to_sklearn())(X[:40])
    np.testing.assert_allclose(found.values, expected.values, rtol=0, atol=1e-10, strict=True)
    np.testing.assert_allclose(found.base_values, expected.base_values, rtol=0, atol=1e-10, strict=True)
    np.testing.assert_allclose(
        totals(found), getattr(model, "predict_proba", model.predict)(X[:40]), atol=1e-10
    )


def ladder(features, thresholds, share):
    """A tree that is 1 if each feature exceeds its threshold, as that share of each split's weight does."""
    nodes, leaf = [], [LEAF, UNDEFINED, UNDEFINED, 0, []]
    for feature, threshold in zip(features, thresholds, strict=True):
        nodes += [[len(nodes) + 2, feature, threshold, 0, [], [[0]]], [*leaf, [[0]]]]
    tree = make_tree([*nodes, [*leaf, [[1]]]], max(features) + 1)
    return replace(tree, weighted_n_node_samples=np.array([1, *[1 - share, share] * len(features)]))


@pytest.mark.parametrize("settings", [ARRAY, FUSED])
@pytest.mark.parametrize(("depth", "n_features"), [(60, 60), (400, 400), (3000, 3)])
@pytest.mark.parametrize("share", [0.5, 0.999, 1e-4])
def test_deep_paths_lose_no_precision(settings, depth, n_features, share):
    """By symmetry, the features share equally what a row gains by passing all, or loses by passing none."""
    tree = ladder(np.arange(depth) % n_features, range(depth), share)
    rows = np.ones(n_features) * [[depth], [-1]]
    found = Explainer([tree], 1.0).shap_values(rows, settings)[:, :, 0]
    expected = np.ones(n_features) * [[1 - share**depth], [-(share**depth)]] / n_features
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


def test_outputs_with_different_classes_lie_end_to_end():
    X, y = numeric_table()
    labels = np.stack([y > 0, np.digitize(y, [0, 1])], axis=1)
    model = RandomForestClassifier(3, max_depth=4, random_state=0).fit(X, labels)
    found = shap_values(model, X[:9])
    assert found.output_names == ["output 0: 0", "output 0: 1", "output 1: 0", "output 1: 1", "output 1: 2"]
    np.testing.assert_allclose(totals(found), np.hstack(model.predict_proba(X[:9])), atol=1e-14)
    why = model.explain(X[0])
    assert why.prediction == model.predict(X[:1])[0].tolist()
    for base, contributions, share in zip(why.base_value, why.contributions, why.probability, strict=True):
        assert base + sum(contributions.values()) == pytest.approx(share)
    assert "\noutput 1: predicts " in str(why)


def test_sparse_rows_and_other_layouts():
    X, y = numeric_table()
    X = np.where(X > 0, X, 0)
    model = DecisionTreeRegressor(max_depth=5).fit(sparse.csr_array(X), y)
    expected = shap_values(model, X).values
    for rows in sparse.csr_array(X), sparse.coo_matrix(X), np.asfortranarray(X), X.astype(">f8"), X.tolist():
        np.testing.assert_array_equal(shap_values(model, rows).values, expected)


@pytest.mark.parametrize("engine", ["auto", "fused"])
def test_a_bare_root_credits_no_feature(engine):
    model = DecisionTreeClassifier(engine="array").fit([[0], [1]], ["a", "a"])
    found = shap_values(model.set_params(engine=engine), [[3]])
    assert (found.values.tolist(), found.base_values.tolist()) == ([[[0]]], [[1]])


def test_a_refit_or_a_trimmed_forest_is_explained_afresh():
    X, y = numeric_table(60)
    model = RandomForestRegressor(4, random_state=0).fit(X, y)
    for change in lambda: None, lambda: model.fit(X, -y), lambda: model.estimators_.pop():
        change()
        np.testing.assert_allclose(totals(shap_values(model, X)), model.predict(X), atol=1e-12)


def test_bad_arguments_are_named():
    model = DecisionTreeRegressor().fit([[0, 0], [1, 1]], [0, 1])
    with pytest.raises(TypeError, match="but got sklearn's DecisionTreeRegressor"):
        shap_values(TheirRegressor().fit([[0]], [0]), [[0]])
    with pytest.raises(NotFittedError):
        shap_values(DecisionTreeRegressor(), [[0]])
    with pytest.raises(NotFittedError):
        RandomForestRegressor().explain([0])
    for rows, cause in [([[0, np.inf]], "infinit"), ([[0.0]], "1 features"), (np.empty((0, 2)), "empty")]:
        with pytest.raises(ValueError, match=cause):
            shap_values(model, np.array(rows))
    for field in "feature", "children_right":
        with pytest.raises(ValueError, match="malformed"):
            Explainer([replace(model.tree_, **{field: np.array([7, LEAF, LEAF])})], 1.0)


def test_auto_goes_on_without_the_kernel_and_changes_over_when_it_arrives(monkeypatch):
    trees, rows = random_case()
    expected, made, calls = Explainer(trees, 1.0).shap_values(rows, FUSED), Explainer(trees, 1.0), []
    tracker, fill = warmup.Warmup(explainer.rehearse_shap_values, "cpu"), made._fill

    def spy(*args):
        calls.append(args[-3:])
        if len(calls) == 2:
            assert not compiling.CALL.get().may_wait
            raise compiling.NotStored("file", print)
        fill(*args)

    monkeypatch.setattr(explainer, "TURN", 0)
    monkeypatch.setattr(explainer, "warmup_for", lambda device: tracker)
    monkeypatch.setattr(tracker, "pays", lambda seconds: bool(calls))
    monkeypatch.setattr(tracker, "_note", lambda lack: None)
    made._fill = spy
    np.testing.assert_array_equal(made.shap_values(rows, Settings()), expected)
    assert calls == [("array", 0, 1), ("fused", 1, 21), ("array", 1, 2), ("fused", 2, 21)]


def test_neither_shap_nor_the_compiler_is_needed(tmp_path):
    code = """import sys, gputree
model = gputree.RandomForestRegressor(2).fit([[0], [1], [2]], [0, 1, 2])
print(gputree.shap_values(model, [[1]]), model.explain([1]))
assert not {"shap", "numba"} & set(sys.modules)"""
    run_python(code, NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.parametrize("engine", ["array", "fused"])
def test_ctrl_c_is_heard_between_chunks(engine):
    trees, rows = random_case()
    made, calls = Explainer(trees, 1.0), []
    (block,) = made._prepared(engine, "cpu")
    assert block.chunk_rows * made._n_terms <= 2**26
    block.chunk_rows, block.add = 8, lambda *_: calls.append(1) or signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        made.shap_values(rows, Settings(engine))
    assert calls == [1]


def test_the_plots_of_shap_take_a_raw_frame():
    shap, plt = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    X, y = mixed_table()
    found = shap_values(RandomForestRegressor(3, random_state=0).fit(X, y == "yes"), X)
    by_class = shap_values(DecisionTreeClassifier(random_state=0).fit(X, y), X)
    row = X.dropna().index[0]

    def labels(plot, values):
        plot(values, show=False)
        texts = [
            tick.get_text() for ax in plt.gcf().axes for tick in ax.get_xticklabels() + ax.get_yticklabels()
        ]
        plt.close("all")
        return "\n".join(texts)

    for values in found[row], by_class[row, :, "yes"]:
        assert f"{X['day'][row]} = day" in (text := labels(shap.plots.waterfall, values))
        assert f"{X['size'][row]} = size" in text
    for plot in shap.plots.beeswarm, shap.plots.bar:
        assert set(X.columns) <= set(labels(plot, found).split("\n"))
    assert "Oslo" in labels(shap.plots.scatter, found[:, "city"])
    assert found.abs.mean(0).values.shape == (X.shape[1],)
    assert type(found.to_shap()) is shap.Explanation
    copy = pickle.loads(pickle.dumps(found))
    assert (type(copy), copy.feature_names) == (type(found), list(X.columns))


def test_dollar_signs_are_drawn_as_they_are():
    shap, plt = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    X = pd.DataFrame({"band": ["$5_$9", "$10"], "fee in $": ["$1", "$2"]})
    found = shap_values(DecisionTreeRegressor().fit(X, [0, 1]), X)
    shap.plots.waterfall(found[0], show=False)
    plt.gcf().canvas.draw()
    plt.close("all")
    assert found.to_shap().display_data.tolist() == [[r"\$5_\$9", r"\$1"], ["$10", r"\$2"]]
    assert found.display_data.tolist() == X.to_numpy().tolist()


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_the_result_keeps_its_rows_when_the_table_changes(container):
    X = container(np.arange(8.0).reshape(4, 2))
    found = shap_values(DecisionTreeRegressor().fit(X, [0, 1, 2, 3]), X)
    X[:] = 7
    assert found.data.ravel().tolist() == list(range(8))


def test_large_numbers_keep_their_whole_digits():
    X, y = pd.DataFrame({"amount": [2_000_000.25, 2_000_010.25]}), [1_234_567, 1_234_571]
    assert str(RandomForestRegressor(1, bootstrap=False).fit(X, y).explain(X[:1])) == (
        "predicts 1234567, against 1234569 on average\n  lowered 2 by amount = 2000000"
    )
    assert "then 1234567 " in str(DecisionTreeRegressor().fit(X, y).explain(X[:1]))


def test_a_class_or_a_pipeline_is_named_as_the_cause():
    with pytest.raises(TypeError, match="got the class DecisionTreeRegressor"):
        shap_values(DecisionTreeRegressor, [[0]])
    with pytest.raises(TypeError, match=r"Pipeline\. Pass its last step"):
        shap_values(make_pipeline(DecisionTreeRegressor()), [[0]])


def test_a_forest_explains_a_row_in_words():
    X = pd.DataFrame({"plan": ["basic", "basic", "pro", "pro"], "late": [False, True] * 2, "same": 1.5})
    model = RandomForestRegressor(2, bootstrap=False).fit(X, [10, 14, 30, 34])
    why = model.explain({"plan": "pro", "late": False, "same": None})
    assert (why.prediction, why.probability, why.base_value) == (30, None, 22)
    assert list(why.contributions) == ["plan", "late"]
    assert str(why).splitlines() == [
        "predicts 30, against 22 on average",
        "  raised 10 by plan = pro",
        "  lowered 2 by late is False",
    ]
    model = RandomForestClassifier(2, bootstrap=False, max_features=None).fit(X, ["go", "go", "stay", "stay"])
    assert str(model.explain(X.iloc[0])).splitlines() == [
        "predicts go with probability 1, against 0.5 on average",
        "  raised 0.5 by plan = basic",
    ]


@pytest.mark.parametrize(("n_features", "ending"), [(6, " = "), (7, "by 2 other features")])
def test_only_several_small_contributions_are_joined(n_features, ending):
    X, y = numeric_table()
    model = RandomForestRegressor(3, random_state=0).fit(X[:, :n_features], y)
    why = model.explain(np.full(n_features, 0.25))
    assert len(lines := str(why).splitlines()) == 7
    assert ending in lines[-1]
    assert list(why.contributions.values()) == sorted(why.contributions.values(), key=abs, reverse=True)
