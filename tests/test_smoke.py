"""Both engines and every kernel on a CUDA device, against the array engine on the CPU.

An emulator takes about a second to compile each new CuPy operation, and must finish these in five minutes.
"""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_checks import growth_bodies, run_python
from draws import assert_same_tree, assert_same_trees, draw_problem, estimator, seeded
from random_trees import case, check
from scipy import sparse
from sklearn.model_selection import cross_val_score
from test_seam import check_one_encoding_serves_two_fits

import gputree
from bench import counts, tables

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
    "monotonic": {"criterion": "squared_error", "monotonic_cst": [1, -1, 0]},
}
WITHOUT_KERNELS = {
    "sparse": {"criterion": "gini", "columns": ["mostly_zero", "few"], "layout": sparse.csc_array},
    "absolute_error": {"criterion": "absolute_error"},
    "random": {"criterion": "gini", "splitter": "random"},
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

    def launch_and_note(body, n_items, *arguments):
        launch(body, n_items, *arguments)
        if n_items:
            bodies.add(body)

    bodies, launch = set(), cuda_launch.launch
    monkeypatch.setattr(cuda_launch, "launch", launch_and_note)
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
    monkeypatch.setattr("gputree.growth.array.engine.THREADED_CELLS", 1)
    with cupy.cuda.Stream(non_blocking=True):
        compare_forests("fused", n_jobs=3)


@both_engines
@pytest.mark.parametrize("max_features", [1, None])
def test_a_forest_fits_in_little_more_memory_than_one_tree(cupy, engine, max_features):
    problem = draw_problem(
        seeded(engine), "gini", 2000, n_features=12, max_depth=2, max_features=max_features
    )
    forest = gputree.RandomForestClassifier(16, **problem.params, engine=engine, device="cuda")
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 4_000_000)
    try:
        assert len(forest.fit(problem.X, problem.y)) == 16
    finally:
        pool.set_limit(0)


def test_a_tree_and_a_forest_launch_every_kernel(launched):
    from gputree.kernels.predict.walk import walk_tile

    compare(small("float32"), "fused")
    compare_forests("fused")
    assert launched == growth_bodies() | {walk_tile}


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


@both_engines
def test_a_level_asks_little_of_the_device(engine):
    pytest.importorskip("softgpu")
    counted = counts.Counts("", tables.generated("", 5_000, 28), engine, depth=6)
    facts = counted.measure(SimpleNamespace(scale=1)).facts
    for name, most in zip(counts.FIGURES, counts.PER_LEVEL[engine], strict=True):
        assert 0 < facts[f"per level: {name}"] <= most, name
