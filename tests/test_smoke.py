"""Both engines and every kernel on a CUDA device, against the array engine on the CPU.

An emulator takes about a second to compile each new CuPy operation, and must finish these in a few minutes.
"""

import warnings
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from cuda_boosting import assert_same_boosters, boosting_problem
from cuda_checks import (
    boosting_bodies,
    growth_bodies,
    kernel_problem,
    run_python,
    use_small_budgets,
    use_wide_codes,
)
from draws import assert_same_tree, assert_same_trees, draw_problem, estimator, seeded
from problems import grow, grow_with, lowered
from random_trees import case, check
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from test_seam import check_one_encoding_serves_two_fits, choose, needed

import gputree
from bench import counts, tables
from gputree.runtime import devices

pytestmark = [pytest.mark.gpu, pytest.mark.smoke]
both_engines = pytest.mark.parametrize("engine", ["array", "fused"])

REFERENCE = {"engine": "array", "device": "cpu"}
SHAPES = {
    "float32": {"criterion": "gini", "layout": np.float32},
    "fortran": {"criterion": "gini", "layout": lambda X: np.asfortranarray(X, np.float32)},
    "missing": {"criterion": "entropy", "missing": 0.15, "n_classes": 4},
    "categories": {"criterion": "gini", "categories": 6, "missing": 0.1, "n_classes": 3},
    "weights": {"criterion": "gini", "weights": "fractional", "min_samples_leaf": 5},
    "leaf_budget": {"criterion": "gini", "max_leaf_nodes": 5},
    "regression": {"criterion": "squared_error", "weights": "zeros", "n_outputs": 2},
    "poisson": {"criterion": "poisson", "target": "counts"},
    "random": {"criterion": "gini", "splitter": "random", "categories": 6, "missing": 0.1},
    "monotonic": {"criterion": "squared_error", "monotonic_cst": [1, -1, 0]},
}
WITHOUT_KERNELS = {
    "sparse": {"criterion": "gini", "columns": ["mostly_zero", "few"], "layout": sparse.csc_array},
    "absolute_error": {"criterion": "absolute_error"},
}


def small(shape, **options):
    options = {"max_depth": 3} | (SHAPES | WITHOUT_KERNELS)[shape] | options
    return draw_problem(seeded(shape), n_rows=300, **options)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def launched(monkeypatch):
    """The bodies that have run on the device, for at least one item."""
    from gputree.kernels.jit import cuda_launch

    def launch_and_note(launcher, kernel, *arguments, **shape):
        launch(launcher, kernel, *arguments, **shape)
        bodies.add(kernel)

    bodies, launch = set(), cuda_launch.Launcher.__call__
    monkeypatch.setattr(cuda_launch.Launcher, "__call__", launch_and_note)
    return bodies


def compare(problem, engine):
    found, expected = problem.fit(engine=engine, device="cuda"), problem.fit(**REFERENCE)
    assert found.device_.startswith("cuda")
    assert expected.get_depth() > 1
    assert_same_tree(found.tree_, expected.tree_)
    return found


@both_engines
@pytest.mark.parametrize("shape", SHAPES)
def test_trees(launched, engine, shape):
    assert compare(small(shape), engine).engine_ == engine
    assert bool(launched) == (engine == "fused")


@pytest.mark.parametrize("shape", WITHOUT_KERNELS)
def test_a_fit_without_kernels_runs_array_code_and_says_so(launched, shape):
    assert compare(small(shape), "fused").engine_ == "array"
    assert not launched


def compare_forests(engine, **settings):
    problem = small("float32", n_features=5, n_estimators=3)
    found, expected = (
        gputree.RandomForestClassifier(**problem.params, **backend).fit(problem.X, problem.y)
        for backend in ({"engine": engine, "device": "cuda"} | settings, REFERENCE)
    )
    assert found.engine_ == engine
    assert_same_trees(*([member.tree_ for member in forest.estimators_] for forest in (found, expected)))
    np.testing.assert_array_equal(found.predict_proba(problem.X), expected.predict_proba(problem.X))


@both_engines
def test_forests(engine):
    compare_forests(engine)


def test_host_threads_lay_out_the_trees_of_another_stream(cupy, monkeypatch):
    monkeypatch.setattr("gputree.growth.batches.THREADED_NODES", 1)
    with cupy.cuda.Stream(non_blocking=True):
        compare_forests("fused", n_jobs=3)


@both_engines
@pytest.mark.parametrize("max_features", [1, None])
def test_a_forest_fits_in_little_more_memory_than_one_tree(cupy, engine, max_features):
    problem = draw_problem(
        seeded(engine), "gini", 2000, n_features=12, max_depth=2, max_features=max_features
    )
    forest = gputree.RandomForestClassifier(16, **problem.params, engine=engine, device="cuda")
    with pool_with_room(cupy, 4_000_000):
        assert len(forest.fit(problem.X, problem.y)) == 16


def test_a_few_fits_launch_every_kernel(launched):
    """The last has bins and lists of labels that are long enough for teams of several warps."""
    from gputree.kernels.predict.walk import walk_tile

    for shape in ("random", "regression", "categories"):
        compare(small(shape), "fused")
    compare_forests("fused")
    options = {"columns": ["normal"], "categories": 1100, "n_features": 2, "noise": 20, "max_depth": 2}
    for penalty in (0, 1.3):
        compare(
            draw_problem(
                seeded("long"), "entropy", 12_000, n_classes=13, category_penalty=penalty, **options
            ),
            "fused",
        )
    assert launched == growth_bodies() - boosting_bodies() | {walk_tile}


@pytest.mark.parametrize("seed", range(8))
def test_rounds_and_windows(monkeypatch, seed):
    use_small_budgets(monkeypatch)
    problem = kernel_problem(seed, (700,))
    assert_same_trees(grow(problem, engine="fused", device="cuda"), grow(problem, **REFERENCE))


@both_engines
@pytest.mark.parametrize("options", [{"max_samples": 2}, {"class_weight": "balanced"}, {"bootstrap": False}])
def test_bootstraps_on_the_device(engine, options):
    """Two draws are often one row twice, which counts as a row of weight 2."""
    X, y = np.arange(3.0)[:, None], [0, 1, 1]
    found, expected = (
        gputree.RandomForestClassifier(8, random_state=0, **options, **backend).fit(X, y)
        for backend in ({"engine": engine, "device": "cuda"}, REFERENCE)
    )
    assert_same_trees(*([member.tree_ for member in forest] for forest in (found, expected)))


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {0: 0.3, 1: 2}])
def test_class_weights_stay_on_the_device(cupy, monkeypatch, class_weight):
    def only_small(array):
        assert array.size < 10
        return array.get()

    problem = small("float32", n_classes=2)
    forest = gputree.RandomForestClassifier(
        2, class_weight=class_weight, bootstrap=class_weight == "balanced_subsample", **problem.params
    )
    expected = clone(forest).set_params(**REFERENCE).fit(problem.X, problem.y)
    monkeypatch.setattr("gputree.estimators.weights.to_host", only_small)
    found = forest.set_params(engine="fused").fit(cupy.asarray(problem.X), cupy.asarray(problem.y))
    assert_same_trees(*([member.tree_ for member in each] for each in (found, expected)))


@contextmanager
def pool_with_room(cupy, n_bytes):
    """A pool of its own, since a strict emulator has none."""
    pool, allocator = cupy.cuda.MemoryPool(), cupy.cuda.get_allocator()
    pool.set_limit(n_bytes)
    cupy.cuda.set_allocator(pool.malloc)
    try:
        with mock.patch.object(cupy, "get_default_memory_pool", lambda: pool):
            yield pool
    finally:
        cupy.cuda.set_allocator(allocator)


@both_engines
@pytest.mark.parametrize("shape", ["float32", "categories", "weights", "regression"])
def test_the_estimate_covers_the_peak(cupy, engine, shape):
    problem = lowered(draw_problem(seeded(shape), n_rows=4000, max_depth=3, noise=20, **SHAPES[shape]))
    chosen = choose(problem, engine, "cuda")
    with pool_with_room(cupy, needed(chosen, problem)):
        assert grow_with(chosen, problem)[0].node_count > 1


@pytest.mark.parametrize(
    "options", [{"criterion": "squared_error", "n_outputs": 5}, {"criterion": "gini", "n_classes": 60}]
)
def test_the_estimate_covers_the_nodes_of_a_full_tree(cupy, options):
    problem = lowered(
        draw_problem(seeded("full"), n_rows=1000, columns=["normal"], n_features=1, noise=99, **options)
    )
    chosen = choose(problem, "fused", "cuda")
    with pool_with_room(cupy, needed(chosen, problem)):
        assert grow_with(chosen, problem)[0].node_count > 1200


@both_engines
def test_running_out_of_memory_says_so_and_frees_everything(cupy, engine):
    problem = draw_problem(seeded("memory"), "squared_error", 4000)
    with pool_with_room(cupy, 400_000) as pool:
        with pytest.raises(MemoryError, match="ran out of memory on cuda") as caught:
            problem.fit(engine=engine, device="cuda")
        assert (pool.total_bytes(), caught.value.__context__) == (0, None)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda X: X[::-2, ::2], np.ravel])
def test_host_arrays_cross_in_chunks(cupy, monkeypatch, layout):
    monkeypatch.setattr(devices, "STAGED_BYTES", 200)
    values = layout(np.arange(707.0).reshape(101, 7))
    with mock.patch.object(cupy, "asarray", side_effect=AssertionError("it would be staged whole")):
        moved = devices.move(values, "cuda:0")
    np.testing.assert_array_equal(moved.get(), values)
    for part in (np.s_[...], np.s_[::-2]):
        np.testing.assert_array_equal(devices.move(moved[part], "cpu"), values[part])


def test_packed_trees_are_complete_before_another_stream_can_find_them(cupy, monkeypatch):
    problem, finished = small("float32"), []
    model = problem.fit(engine="fused", device="cuda")
    monkeypatch.setattr(devices, "finish", finished.append)
    for _ in range(2):
        with cupy.cuda.Stream(non_blocking=True):
            model.apply(cupy.asarray(problem.X))
    assert finished == [model.device_]


def test_a_card_that_is_not_the_current_one(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two cards")
    problem = small("missing")
    expected = problem.fit(**REFERENCE)
    with cupy.cuda.Device(1):
        X, y = cupy.asarray(problem.X), cupy.asarray(problem.y)
        strided = cupy.asarray(problem.X[::-1].copy())[::-1]
    for engine in ("array", "fused"):
        for rows, device in [(X, "auto"), (problem.X, "cuda:1"), (X, "cuda:0"), (strided, "cuda:0")]:
            model = estimator(**problem.params, engine=engine, device=device).fit(rows, y)
            assert model.device_ == device.replace("auto", "cuda:1")
            assert_same_tree(model.tree_, expected.tree_)
        np.testing.assert_array_equal(model.predict(X).get(), expected.predict(problem.X))
    assert gputree.impurity(y) == gputree.impurity(problem.y)
    assert gputree.find_best_split(X, y) == gputree.find_best_split(problem.X, problem.y)
    assert {found.gains.device.id for found in gputree.split_gains(X, y)} == {1}


@both_engines
def test_one_encoding_serves_two_fits(engine):
    check_one_encoding_serves_two_fits(engine, "cuda", n_rows=300, max_depth=3)


@both_engines
def test_prediction(cupy, launched, engine):
    trees, rows, expected = case(n_trees=2, n_rows=100)
    check(trees, cupy.asarray(rows), expected, cupy.ndarray.get, engine=engine)
    assert bool(launched) == (engine == "fused")


@both_engines
def test_device_arrays_on_a_stream_of_their_own(cupy, engine):
    problem = small("float32")
    expected = problem.fit(**REFERENCE)
    with cupy.cuda.Stream(non_blocking=True):
        X, y = cupy.asarray(problem.X), cupy.asarray(problem.y)
        model = estimator(**problem.params, engine=engine).fit(X, y)
        predictions = model.predict(X).get()
    assert (model.engine_, model.device_) == (engine, f"cuda:{X.device.id}")
    assert_same_tree(model.tree_, expected.tree_)
    np.testing.assert_array_equal(predictions, expected.predict(problem.X))


def test_the_split_functions(cupy):
    problem = small("missing")
    on_host = problem.X, problem.y
    X, y = map(cupy.asarray, on_host)
    assert gputree.impurity(y) == gputree.impurity(problem.y)
    assert gputree.find_best_split(X, y) == gputree.find_best_split(*on_host)
    for found, expected in zip(gputree.split_gains(X, y), gputree.split_gains(*on_host), strict=True):
        np.testing.assert_array_equal(found.thresholds.get(), expected.thresholds)
        np.testing.assert_array_equal(found.gains.get(), expected.gains)


def test_small_grids_give_no_warning_in_cross_validation():
    """scikit-learn resets the filters around each fit, so one that the package had added would not hold."""
    problem = small("float32")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found, expected = (
            cross_val_score(estimator(**problem.params, **backend), problem.X, problem.y, cv=2)
            for backend in ({"engine": "fused", "device": "cuda"}, REFERENCE)
        )
    assert found.tolist() == expected.tolist()
    assert [each for each in caught if each.category.__name__ == "NumbaPerformanceWarning"] == []


def test_a_second_process_loads_the_kernels_from_disk(launched):
    compare(small("float32"), "fused")
    code = f"""
import logging, sys, {__name__} as tests
logging.basicConfig(stream=sys.stdout)
tests.compare(tests.small("float32"), "fused")
"""
    assert launched
    assert "compiling" not in run_python(code)


@pytest.mark.parametrize(("engine", "launches", "waits"), [("fused", 25, 2), ("array", 400, 13)])
def test_a_level_asks_little_of_the_device(engine, launches, waits):
    pytest.importorskip("softgpu")
    facts = counts.per_level(tables.generated("", 3_000, 8), SimpleNamespace(scale=1), engine)
    assert 0 < facts["launches"] <= launches
    assert 0 < facts["waits"] <= waits


@pytest.mark.parametrize(
    ("engine", "name"),
    [("array", "two_classes"), *(("fused", name) for name in ("two_classes", "four_classes", "poisson"))],
)
def test_boosters(launched, monkeypatch, engine, name):
    if name == "four_classes":
        use_wide_codes(monkeypatch)
    model, data = boosting_problem(name, **REFERENCE)
    found = clone(model).set_params(engine=engine, device="cuda").fit(*data)
    assert_same_boosters(found, model.fit(*data))
    assert found.engine_ == engine
    assert launched >= boosting_bodies() if engine == "fused" else not launched


def test_boosting_on_a_card_that_is_not_the_current_one(cupy):
    model, data = boosting_problem("subsample", **REFERENCE)
    with cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1):
        X, y, weights = map(cupy.asarray, data)
    found = clone(model).set_params(engine="fused", device="auto").fit(X, y, weights)
    assert found.device_ == f"cuda:{X.device.id}"
    assert_same_boosters(found, model.fit(*data))


def test_the_estimate_covers_every_round_of_boosting(cupy, monkeypatch):
    def limit(n_bytes, device):
        pool.set_limit(n_bytes)

    model, data = boosting_problem("four_classes", 2000, n_estimators=4, max_depth=1)
    monkeypatch.setattr("gputree.engines.require_memory", limit)
    used = []
    with pool_with_room(cupy, 0) as pool:
        model.set_params(engine="fused", device="cuda")
        model.fit(*data, monitor=lambda *_: used.append(pool.used_bytes()))
    assert 0 < used[-1] <= used[1] < pool.get_limit()


@pytest.mark.parametrize("limits", [{}, {"max_depth": 7, "max_leaf_nodes": 40}])
def test_a_level_of_boosting_asks_less_still(limits):
    pytest.importorskip("softgpu")
    facts = counts.per_boosted_level(tables.generated("", 1200, 2), SimpleNamespace(scale=1), **limits)
    assert 0 < facts["launches"] <= 15
    assert 0 < facts["waits"] <= 1
