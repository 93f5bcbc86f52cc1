"""Every way of predicting, against a plain walk of random trees that no grower made."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
import pytest
from cuda_checks import run_python
from random_trees import (
    FLOATS,
    LAYOUTS,
    N_FEATURES,
    case,
    check,
    check_large_subsets,
    make_tree,
    plain_answers,
    subset_stump,
)
from scipy import sparse

from gputree.prediction import predictor as prediction
from gputree.prediction.predictor import Predictor
from gputree.problem import FoundInfinity
from gputree.runtime.settings import Settings
from gputree.tree import LEAF, UNDEFINED

ENGINES = ["python", "array", "fused"]


@pytest.mark.parametrize("engine", [*ENGINES, "auto"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("subsets", [False, True])
@pytest.mark.parametrize(
    ("n_trees", "shape"), [(1, (1, 1)), (1, (2, 3)), (4, (1, 1)), (3, (1, 2)), (5, (2, 3))]
)
def test_routing_and_sums_match_a_plain_walk(engine, dtype, subsets, n_trees, shape):
    trees, rows, expected = case(n_trees, shape, subsets, dtype)
    assert len(np.unique(expected["apply"])) > 10
    check(trees, rows, expected, engine=engine)
    check(trees, rows[:1], {name: answer[:1] for name, answer in expected.items()}, engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("chunk_cells", [500, prediction.CHUNK_CELLS])
def test_any_layout_in_any_chunks(monkeypatch, engine, layout, chunk_cells):
    monkeypatch.setattr(prediction, "CHUNK_CELLS", chunk_cells)
    trees, rows, expected = case()
    check(trees, LAYOUTS[layout](rows), expected, engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", [np.asarray, *(LAYOUTS[name] for name in LAYOUTS if name != "csr")])
def test_the_scan_finds_an_infinity_in_any_cell(engine, dtype, layout):
    trees, rows, expected = case(1, dtype=dtype)
    apply = partial(Predictor(trees).apply, settings=Settings(engine), scan=True)
    np.testing.assert_array_equal(apply(layout(rows)), expected["apply"])
    for row, feature in product([0, 255, 256, -1], range(N_FEATURES)):
        spoiled = rows.copy()
        spoiled[row, feature] = np.inf if feature % 2 else -np.inf
        with pytest.raises(FoundInfinity):
            apply(layout(spoiled))


@pytest.mark.parametrize("order", "CF")
def test_the_scan_reads_only_the_view(order):
    trees, rows, expected = case()
    framed = np.asarray(np.pad(rows, 1, constant_values=np.inf), order=order)
    found = Predictor(trees).apply(framed[1:-1, 1:-1], Settings("fused"), scan=True)
    np.testing.assert_array_equal(found, expected["apply"])


@pytest.mark.parametrize("subsets", [False, True])
def test_prefetching_changes_nothing(monkeypatch, subsets):
    monkeypatch.setattr("gputree.kernels.predict.packing.LARGE_BYTES", 0)
    monkeypatch.setattr("gputree.kernels.predict.batch.FEWEST_ROWS", 10**6)
    check(*case(subsets=subsets), engine="fused")


@pytest.fixture
def batches(monkeypatch):
    """Tiles of 101 rows. Lists how many rows each call leaves to the general kernel."""
    from gputree.kernels.predict import batch, walker

    left, walk_tiles = [], walker.FusedWalker._walk_tiles
    monkeypatch.setattr(batch, "TILE_ROWS", 101)
    monkeypatch.setattr(batch, "STEPS_PER_COPY", 0)
    monkeypatch.setattr(
        walker.FusedWalker,
        "_walk_tiles",
        lambda self, rows, *outputs: left.append(len(rows)) or walk_tiles(self, rows, *outputs),
    )
    return left


@cache
def finite_at_first(dtype):
    """Only rows 250 to 399 have missing values. One tree is a leaf, and two have an empty subset."""
    trees, rows, _ = case(subsets=False, dtype=dtype)
    leaves = [(LEAF, UNDEFINED, UNDEFINED, 0, [], np.full((2, 3), value)) for value in (1.0, 2.0)]
    empty = [[(2, 0, np.nan, side, [], np.zeros((2, 3))), *leaves] for side in (0, 1)]
    trees = [*trees, *(make_tree(nodes, N_FEATURES) for nodes in [leaves[:1], *empty])]
    rows = np.vstack([np.nan_to_num(rows[:250]), rows[250:400], np.nan_to_num(rows[400:])])
    return trees, rows, plain_answers(trees, rows)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", [np.asarray, *(LAYOUTS[name] for name in LAYOUTS if name != "csr")])
def test_a_batch_goes_by_tiles_in_place_or_copied(batches, dtype, layout):
    trees, rows, expected = finite_at_first(dtype)
    check(trees, layout(rows), expected, engine="fused")
    assert not batches


def test_a_batch_that_is_not_worth_copying_is_handed_over(batches, monkeypatch):
    monkeypatch.setattr("gputree.kernels.predict.batch.STEPS_PER_COPY", 1000)
    check(*finite_at_first(np.float32), engine="fused")
    assert set(batches) == {600 - 202}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("row", [0, 150, 300, -1])
def test_a_batch_finds_an_infinity(batches, order, row):
    trees, rows, _ = finite_at_first(np.float32)
    spoiled = rows.copy(order)
    spoiled[row, -1] = -np.inf
    with pytest.raises(FoundInfinity):
        Predictor(trees).mean_value(spoiled, Settings("fused"), scan=True)


@pytest.mark.parametrize("n_features", [1, 2, 1024, 1025])
def test_a_batch_reads_the_last_feature_of_any_width(batches, n_features):
    leaves = [(LEAF, UNDEFINED, UNDEFINED, 0, [], [[value]]) for value in (3.0, 5.0)]
    tree = make_tree([(2, n_features - 1, 0.5, 0, [], [[0.0]]), *leaves], n_features)
    rows = np.zeros((300, n_features), np.float32)
    rows[:, -1] = [0, 1, np.nan] * 100
    assert Predictor([tree]).mean_value(rows, Settings("fused")).ravel().tolist() == [3, 5, 5] * 100
    assert bool(batches) == (n_features > 1024)


def test_all_layouts_share_one_kernel_per_type():
    from gputree.kernels.predict import walk as predict

    for dtype in FLOATS:
        trees, rows, expected = case(dtype=dtype)
        for layout in LAYOUTS.values():
            check(trees, layout(rows), expected, engine="fused")
        repeated = np.broadcast_to(rows[0], rows.shape)
        check(trees, repeated, plain_answers(trees, repeated), engine="fused")
    assert len(predict.walk_tile.on_cpu.run.signatures) == 2


@pytest.mark.parametrize("engine", ["array", "fused"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_threads_and_concurrent_callers_change_nothing(engine, layout):
    trees, rows, expected = case()
    order = np.random.default_rng(0).integers(len(rows), size=40_001)
    predictor, values = Predictor(trees), layout(rows[order])
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(
            lambda count: predictor.mean_value(values, Settings(engine, n_threads=count)), [1, 2, 7]
        ):
            np.testing.assert_array_equal(found, expected["mean_value"][order])


@pytest.mark.parametrize("engine", ["array", "fused"])
def test_large_subsets(engine):
    check_large_subsets(engine)


def test_packed_subsets_take_room_by_their_count_of_codes():
    from gputree.kernels.predict.packing import pack

    rng = np.random.default_rng(0)
    trees = [subset_stump(rng.choice(2**24, count, replace=False)) for count in rng.integers(1, 200, 300)]
    assert len(pack(trees, "cpu").codes) < 8 * sum(len(tree.category_codes) for tree in trees)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_lone_leaf_and_a_chain_of_thousands(engine):
    leaf = (LEAF, UNDEFINED, UNDEFINED, 0, [], [[1.0]])
    chain = [node for step in range(3000) for node in [(2 * step + 2, 0, step, 0, [], [[0.0]]), leaf]]
    trees = [make_tree([leaf], 1), make_tree([*chain, leaf], 1)]
    rows = np.array([[0], [1500], [2999], [3000], [np.nan]])
    for values in rows, sparse.csr_array(rows):
        found = Predictor(trees).apply(values, Settings(engine))
        assert found.T.tolist() == [[0] * 5, [1, 3001, 5999, 6000, 6000]]
        assert Predictor(trees[:1]).mean_value(values, Settings(engine)).ravel().tolist() == [1] * 5


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("density", [0.02, 0.5])  # a buffer is erased entry by entry, or as a whole
def test_a_sparse_chunk_keeps_nothing_of_the_last(monkeypatch, engine, density):
    monkeypatch.setattr(prediction, "CHUNK_CELLS", 500)
    trees, rows, _ = case()
    rows = np.where(np.random.default_rng(0).random(rows.shape) < density, rows, 0)
    check(trees, sparse.csr_array(rows), plain_answers(trees, rows), engine=engine)


def test_one_sparse_row_does_not_wait_for_a_pass_over_the_trees(monkeypatch):
    monkeypatch.delattr(Predictor, "_narrowed")
    monkeypatch.setattr("gputree.runtime.warmup.Warmup.pays", lambda *_: False)
    trees, rows, _ = case()
    check(trees, sparse.csr_array(rows[:1]), plain_answers(trees, rows[:1]), engine="auto")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_wide_sparse_table_is_not_expanded(engine):
    n_rows, n_features = 2000, 10**6
    leaves = [(LEAF, UNDEFINED, UNDEFINED, 0, [], [[value]]) for value in (3.0, 5.0)]
    tree = make_tree([(2, n_features - 1, 0.5, 0, [], [[0.0]]), *leaves], n_features)
    columns = n_features - 1 - np.arange(n_rows) % 2
    values = sparse.csr_array((np.ones(n_rows), columns, np.arange(n_rows + 1)), shape=(n_rows, n_features))
    Predictor([tree]).apply(values[:1], Settings(engine))  # compiling allocates too
    tracemalloc.start()
    found = Predictor([tree]).mean_value(values, Settings(engine))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found.ravel().tolist() == [5, 3] * (n_rows // 2)
    assert peak < 6 * n_features  # less than one dense row


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.zeros((3, 5)), {}, "5 features, but the model has 6"),
        (sparse.csr_array((3, 7)), {}, "7 features, but the model has 6"),
        (np.zeros((0, 6)), {}, "no rows"),
        (np.zeros((3, 6)), {"engine": "quick"}, "engine must be"),
        (np.zeros((3, 6)), {"device": "gpu"}, "device must be"),
    ],
)
def test_bad_arguments_are_refused(values, options, message):
    with pytest.raises(ValueError, match=message):
        Predictor(case()[0]).apply(values, Settings(**{"engine": "fused"} | options))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_sparse_entry_outside_the_table_is_refused(engine):
    values = sparse.csr_array(np.ones((2, N_FEATURES)))
    values.indices[-1] = 2**30
    with pytest.raises(IndexError):
        Predictor(case()[0]).apply(values, Settings(engine))


def test_a_model_from_a_gpu_that_is_not_here_still_predicts():
    check(*case(), device="cuda:99", engine="fused")


def test_auto_imports_numba_only_once_it_pays():
    check(*case(), engine="fused")  # which stores the kernels
    run_python("""
import sys
import numpy as np
from random_trees import Predictor, Settings, case
trees, rows, _ = case()
for n_rows in 1, len(rows):
    Predictor(trees).mean_value(rows[:n_rows], Settings())
assert not {"numba", "cupy"} & set(sys.modules)
Predictor(trees * 20).best_class(np.tile(rows, (500, 1)), Settings())
assert sys.modules["gputree.kernels.predict.walk"].walk_tile.on_cpu.run.signatures
""")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_tree_cut_short_by_hand(engine):
    trees, rows, _ = case()
    left, right = trees[0].children_left.copy(), trees[0].children_right.copy()
    left[1] = right[1] = LEAF
    trees = [replace(trees[0], children_left=left, children_right=right), *trees]
    check(trees, rows, plain_answers(trees, rows), engine=engine)


def test_an_understated_depth_does_not_stop_the_walk():
    trees, rows, expected = case()
    check([replace(tree, max_depth=1) for tree in trees], rows, expected, engine="fused")


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("children_right", 0),
        ("children_right", 2),
        ("children_right", 10**9),
        ("feature", -2),
        ("feature", N_FEATURES),
    ],
)
def test_a_malformed_tree_never_reaches_the_kernel(name, wrong):
    (tree, *_), rows, _ = case()
    array = getattr(tree, name).copy()
    array[0] = wrong
    with pytest.raises(ValueError, match="malformed"):
        Predictor([replace(tree, **{name: array})]).apply(rows, Settings("fused"))
