"""Every way of predicting, against a plain walk of random trees that no grower made."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
from scipy import sparse

from gputree import backend as operations
from gputree import devices, prediction
from gputree.prediction import Predictor
from gputree.tree import LEAF, UNDEFINED, Tree

ENGINES = ["python", "array", "fused"]
FLOATS = [np.float32, np.float64]
QUESTIONS = ["apply", "mean_value", "best_class"]
N_FEATURES = 6
TINY, HUGE = np.finfo(np.float32).smallest_subnormal.item(), np.finfo(np.float32).max.item()
THRESHOLDS = [0.0, 0.1, -0.1, 0.5, 1 / 3, -1.0, 2.5, TINY, TINY / 2, -TINY, 5e-324, HUGE, -1.7e308, np.inf]
SHORT_CODES, LONG_CODES = [0, 1, 2, 3, 29, 30], [0, 1, 2, 30, 31, 32, 63, 64, 4036, 2**24 - 1]
NOT_CODES = [np.nan, -1, -0.5, 0.5, 30.5, 33, -32, 2**24, 2**31, 2**32, 2**32 + 1, 2**64, HUGE, -HUGE]


def make_tree(nodes, n_features):
    """From (right child, feature, threshold, missing goes left, codes, value) per node, depth first."""
    right, feature, threshold, missing_left, codes, value = zip(*nodes, strict=True)
    count, depth = len(nodes), [0] * len(nodes)
    for node in range(count):
        if right[node] != LEAF:
            depth[node + 1] = depth[right[node]] = depth[node] + 1
    value = np.array(value, dtype=np.float64)
    return Tree(
        n_features=n_features,
        n_classes=np.full(value.shape[1], value.shape[2]),
        max_depth=max(depth),
        children_left=np.where(np.array(right) == LEAF, LEAF, np.arange(count) + 1),
        children_right=np.array(right),
        feature=np.array(feature),
        threshold=np.array(threshold, dtype=np.float64),
        gap=np.full((count, 2), np.nan),
        missing_go_to_left=np.array(missing_left, dtype=np.uint8),
        impurity=np.zeros(count),
        n_node_samples=np.ones(count, dtype=np.int64),
        weighted_n_node_samples=np.ones(count),
        value=value,
        category_offsets=np.cumsum([0, *map(len, codes)]),
        category_codes=np.array([code for listed in codes for code in listed], dtype=np.int32),
    )


def random_tree(rng, shape, subsets):
    """Features 0 to 3 split by order, and with ``subsets`` 4 and 5 by subset."""
    nodes = []

    def add(depth):
        # Leaves with no, one or several nonzero values are stored differently.
        value = rng.normal(size=shape) * (rng.random(shape) < rng.choice([0.2, 1.0]))
        nodes.append(node := [LEAF, UNDEFINED, UNDEFINED, 0, [], value])
        if rng.random() < (depth - 3) / 9:
            return
        node[1:4] = rng.integers(6 if subsets else 4), rng.choice(THRESHOLDS), rng.integers(2)
        if node[1] >= 4:
            pool = SHORT_CODES if node[1] == 4 else LONG_CODES
            node[2], node[4] = np.nan, sorted(rng.choice(pool, rng.integers(1, len(pool)), replace=False))
        add(depth + 1)
        node[0] = len(nodes)
        add(depth + 1)

    add(0)
    return make_tree(nodes, N_FEATURES)


def random_rows(rng, n_rows, dtype):
    """Values on, just under and just over each threshold, and codes of every kind."""
    near = np.array([-0.0, *(value for value in THRESHOLDS if abs(value) < HUGE)], dtype=dtype)
    numbers = [
        *near,
        *np.nextafter(near, dtype(9)),
        *np.nextafter(near, dtype(-9)),
        HUGE,
        -HUGE,
        *[np.nan] * 5,
    ]
    codes = [*SHORT_CODES, *LONG_CODES] * 2 + NOT_CODES
    return np.hstack([rng.choice(numbers, (n_rows, 4)), rng.choice(codes, (n_rows, 2))]).astype(dtype)


def plain_walk(tree, row):
    node = 0
    while tree.children_left[node] != LEAF:
        value, left = float(row[tree.feature[node]]), bool(tree.missing_go_to_left[node])
        if np.isnan(tree.threshold[node]):
            left ^= value in tree.categories(node).tolist()
        elif not np.isnan(value):
            left = value <= float(tree.threshold[node])
        node = tree.children_left[node] if left else tree.children_right[node]
    return node


def plain_answers(trees, rows):
    leaves = np.array([[plain_walk(tree, row) for tree in trees] for row in rows], dtype=np.int64)
    mean = sum(tree.value[leaf] for tree, leaf in zip(trees, leaves.T, strict=True)) / len(trees)
    return {"apply": leaves, "mean_value": mean, "best_class": mean.argmax(axis=2)}


@cache
def case(n_trees=5, shape=(2, 3), subsets=True, dtype=np.float32, n_rows=600):
    rng = np.random.default_rng([n_trees, *shape, subsets, n_rows])
    trees, rows = [random_tree(rng, shape, subsets) for _ in range(n_trees)], random_rows(rng, n_rows, dtype)
    rows.flags.writeable = False
    return trees, rows, plain_answers(trees, rows)


def check(trees, values, expected, to_host=lambda result: result, **options):
    predictor = Predictor(trees)
    for question in QUESTIONS:
        found = to_host(getattr(predictor, question)(values, **options))
        np.testing.assert_array_equal(found, expected[question], err_msg=question, strict=True)


def run_in_new_process(function, **environment):
    """Run one of this file's functions, with nothing imported that the file does not import itself."""
    folder = Path(__file__).parent
    script = f"import sys; sys.path[:0] = sys.argv[1:]; import test_prediction as t; t.{function.__name__}()"
    command = [sys.executable, "-c", script, folder, folder.parent]
    subprocess.run(command, env=os.environ | environment, check=True)


@pytest.mark.parametrize("engine", [*ENGINES, "auto"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("subsets", [False, True])
@pytest.mark.parametrize(("n_trees", "shape"), [(1, (1, 1)), (1, (2, 3)), (4, (1, 1)), (5, (2, 3))])
def test_routing_and_sums_match_a_plain_walk(engine, dtype, subsets, n_trees, shape):
    trees, rows, expected = case(n_trees, shape, subsets, dtype)
    assert len(np.unique(expected["apply"])) > 10
    check(trees, rows, expected, engine=engine)
    check(trees, rows[:1], {name: answer[:1] for name, answer in expected.items()}, engine=engine)


def _unaligned(rows):
    return np.frombuffer(b" " + rows.tobytes(), dtype=rows.dtype, offset=1).reshape(rows.shape)


def _field(rows):
    records = np.zeros(len(rows), dtype=[("row", rows.dtype, rows.shape[1:]), ("flag", "u1")])
    records["row"] = rows
    return records["row"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "stepped": lambda rows: rows.repeat(2, axis=0).repeat(3, axis=1)[::2, 1::3],
    "reversed": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": _unaligned,
    "field": _field,
    "csr": sparse.csr_array,
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("block_cells", [500, prediction.BLOCK_CELLS])
def test_any_layout_in_any_blocks(monkeypatch, engine, layout, block_cells):
    monkeypatch.setattr(prediction, "BLOCK_CELLS", block_cells)
    trees, rows, expected = case()
    check(trees, LAYOUTS[layout](rows), expected, engine=engine)


def test_all_layouts_share_one_kernel_per_type():
    from gputree.kernels import predict

    for dtype in FLOATS:
        trees, rows, expected = case(dtype=dtype)
        for layout in LAYOUTS.values():
            check(trees, layout(rows), expected, engine="fused")
        repeated = np.broadcast_to(rows[0], rows.shape)
        check(trees, repeated, plain_answers(trees, repeated), engine="fused")
    assert len(predict.walk_tile.kernel.run.signatures) == 2


@pytest.mark.parametrize("engine", ["array", "fused"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_threads_and_concurrent_callers_change_nothing(engine, layout):
    trees, rows, expected = case()
    order = np.random.default_rng(0).integers(len(rows), size=40_001)
    predictor, values = Predictor(trees), layout(rows[order])
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(
            lambda count: predictor.mean_value(values, engine=engine, n_threads=count), [1, 2, 7]
        ):
            np.testing.assert_array_equal(found, expected["mean_value"][order])


def _subset_stump(codes):
    leaves = [(LEAF, UNDEFINED, UNDEFINED, 0, [], [[value]]) for value in (0.0, 1.0)]
    return make_tree([(2, 0, np.nan, 1, sorted(codes), [[0.0]]), *leaves], 1)


def _check_large_subsets(engine="fused"):
    """Regular spacings are what a hash table likes least."""
    rng = np.random.default_rng(0)
    subsets = [np.arange(count) * step for count in (3, 250) for step in (1, 3, 2**8, 2**12, 2**16)]
    subsets += [rng.choice(2**24, count, replace=False) for count in (1, 2, 4, 64, 4096, 30_000)]
    values = np.unique(np.concatenate([*subsets, np.arange(5000)]))
    found = Predictor([_subset_stump(codes) for codes in subsets]).apply(values[:, None] * 1.0, engine=engine)
    np.testing.assert_array_equal(found.T == 2, [np.isin(values, codes) for codes in subsets])


@pytest.mark.parametrize("engine", ["array", "fused"])
def test_large_subsets(engine):
    _check_large_subsets(engine)


def test_packed_subsets_take_room_by_their_count_of_codes():
    from gputree.kernels.packing import pack

    rng = np.random.default_rng(0)
    trees = [_subset_stump(rng.choice(2**24, count, replace=False)) for count in rng.integers(1, 200, 300)]
    assert len(pack(trees, "cpu").codes) < 8 * sum(len(tree.category_codes) for tree in trees)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_lone_leaf_and_a_chain_of_thousands(engine):
    leaf = (LEAF, UNDEFINED, UNDEFINED, 0, [], [[1.0]])
    chain = [node for step in range(3000) for node in [(2 * step + 2, 0, step, 0, [], [[0.0]]), leaf]]
    trees = [make_tree([leaf], 1), make_tree([*chain, leaf], 1)]
    rows = np.array([[0], [1500], [2999], [3000], [np.nan]])
    for values in rows, sparse.csr_array(rows):
        found = Predictor(trees).apply(values, engine=engine)
        assert found.T.tolist() == [[0] * 5, [1, 3001, 5999, 6000, 6000]]
        assert Predictor(trees[:1]).mean_value(values, engine=engine).ravel().tolist() == [1] * 5


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("density", [0.02, 0.5])  # a buffer is erased entry by entry, or as a whole
def test_a_sparse_block_keeps_nothing_of_the_last(monkeypatch, engine, density):
    monkeypatch.setattr(prediction, "BLOCK_CELLS", 500)
    trees, rows, _ = case()
    rows = np.where(np.random.default_rng(0).random(rows.shape) < density, rows, 0)
    check(trees, sparse.csr_array(rows), plain_answers(trees, rows), engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_wide_sparse_table_is_not_expanded(engine):
    n_rows, n_features = 2000, 10**6
    leaves = [(LEAF, UNDEFINED, UNDEFINED, 0, [], [[value]]) for value in (3.0, 5.0)]
    tree = make_tree([(2, n_features - 1, 0.5, 0, [], [[0.0]]), *leaves], n_features)
    columns = n_features - 1 - np.arange(n_rows) % 2
    values = sparse.csr_array((np.ones(n_rows), columns, np.arange(n_rows + 1)), shape=(n_rows, n_features))
    Predictor([tree]).apply(values[:1], engine=engine)  # compiling allocates too
    tracemalloc.start()
    found = Predictor([tree]).mean_value(values, engine=engine)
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
        Predictor(case()[0]).apply(values, **{"engine": "fused"} | options)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_sparse_entry_outside_the_table_is_refused(engine):
    values = sparse.csr_array(np.ones((2, N_FEATURES)))
    values.indices[-1] = 2**30
    with pytest.raises(IndexError):
        Predictor(case()[0]).apply(values, engine=engine)


def test_a_model_from_a_gpu_that_is_not_here_still_predicts():
    check(*case(), device="cuda:99", engine="fused")


def _predict_small_then_much():
    trees, rows, expected = case()
    for n_rows in 1, len(rows):
        check(trees, rows[:n_rows], {name: answer[:n_rows] for name, answer in expected.items()})
    assert not {"numba", "cupy"} & set(sys.modules)
    Predictor(trees * 20).best_class(np.tile(rows, (500, 1)))
    assert sys.modules["gputree.kernels.predict"].walk_tile.kernel.run.signatures


def test_auto_imports_numba_only_once_it_pays():
    run_in_new_process(_predict_small_then_much)


# What can be checked of the GPU paths without a GPU.

STRICT_DEVICE = strict.Device("device1")


@pytest.fixture
def strict_gpu(monkeypatch):
    """Let array_api_strict's second device, which refuses to mix with host arrays, stand for cuda:0."""

    def location(array):
        return "cpu" if isinstance(array, np.ndarray) else "cuda:0"

    def move(array, device):
        if device == location(array):
            return array
        return np.from_dlpack(array) if device == "cpu" else strict.asarray(array, device=STRICT_DEVICE)

    def put(target, index, values):
        index = np.from_dlpack(index)
        assert sorted(index) == list(range(target.shape[0]))
        np.from_dlpack(target)[index] = np.from_dlpack(values)

    monkeypatch.setattr(operations, "_put", put)
    monkeypatch.setattr(devices, "location", location)
    monkeypatch.setattr(devices, "move", move)
    monkeypatch.setattr(devices, "using", nullcontext)
    monkeypatch.setattr(
        devices, "resolve", lambda device, values: location(values) if device == "auto" else device
    )


@pytest.mark.parametrize("n_trees", [1, 5])
@pytest.mark.parametrize("block_cells", [1500, prediction.GPU_BLOCK_CELLS])
@pytest.mark.parametrize(("home", "device"), [("cuda:0", "auto"), ("cpu", "cuda:0"), ("cuda:0", "cpu")])
def test_the_array_walker_on_a_strict_device(strict_gpu, monkeypatch, n_trees, block_cells, home, device):
    monkeypatch.setattr(prediction, "GPU_BLOCK_CELLS", block_cells)
    trees, rows, expected = case(n_trees)

    def to_host(result):
        assert result.device == ("cpu" if home == "cpu" else STRICT_DEVICE)
        return devices.move(result, "cpu")

    check(trees, devices.move(rows.copy(), home), expected, to_host, engine="array", device=device)


def _check_walker(n_rows, dtype, launch=None):
    """Run the compiled walker on host arrays, with a GPU's tiles."""
    from gputree.kernels.predict import FusedWalker

    trees, rows, expected = case(dtype=dtype, n_rows=n_rows)
    walker = FusedWalker(trees, "cpu")
    walker.on_gpu = True
    if launch:
        walker._launch = launch
    np.testing.assert_array_equal(walker.leaves(rows), expected["apply"])
    np.testing.assert_array_equal(walker.totals(rows) / len(trees), expected["mean_value"])


def _walk_in_shuffled_order():
    from gputree.kernels.predict import walk_tile

    def launch(n_tiles, *args):
        for tile in np.random.default_rng(0).permutation(n_tiles).tolist():
            walk_tile.kernel.run(tile, tile + 1, args)

    for dtype in FLOATS:
        _check_walker(600, dtype, launch)
        trees, rows, expected = case(dtype=dtype)
        for layout in LAYOUTS.values():
            check(trees, layout(rows), expected, engine="fused")
    _check_large_subsets()
    with pytest.raises(IndexError):  # the checks are on
        _check_walker(600, np.float32, lambda n_tiles, *args: launch(n_tiles, *args[:-1], args[-1][:-1]))


def test_the_kernel_in_shuffled_order_with_bounds_checks():
    run_in_new_process(_walk_in_shuffled_order, NUMBA_BOUNDSCHECK="1")


def _walk_in_the_simulator():
    default = SimpleNamespace(id=0, ptr=0)
    sys.modules["cupy"] = SimpleNamespace(
        cuda=SimpleNamespace(Device=lambda: default, get_current_stream=lambda: default)
    )
    _check_walker(30, np.float32)


def test_the_kernel_in_the_cuda_simulator():
    pytest.importorskip("numba_cuda")
    run_in_new_process(_walk_in_the_simulator, NUMBA_ENABLE_CUDASIM="1")


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_kernel_compiles_for_sm_90(monkeypatch, dtype):
    pytest.importorskip("numba_cuda")
    from gputree.kernels import cuda, predict

    def compile_and_run(n_tiles, forest, rows, *args):
        on_device = forest, rows._replace(cells=rows.cells.copy()), *args  # a GPU's arrays are writable
        signature = typeof(n_tiles), typeof(on_device)
        listings.append(cuda.cuda.compile_ptx(cuda.entry_point(predict.walk_tile), signature, cc=(9, 0))[0])
        predict.walk_tile.kernel.run(0, n_tiles, (forest, rows, *args))

    from numba.cuda.typing.typeof import typeof

    listings, gpu = [], SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: gpu)
    _check_walker(30, dtype, compile_and_run)
    assert len(listings) == 2
    for ptx in listings:
        assert ".target sm_90" in ptx
        assert "fma." not in ptx
        assert ".ftz" not in ptx  # it would flush float32 subnormals to zero
        assert ".local" not in ptx


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["auto", "array", "fused"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("n_trees", [1, 5])
@pytest.mark.parametrize("block_cells", [1500, prediction.GPU_BLOCK_CELLS])
def test_cupy_rows_stay_on_the_gpu_and_answers_come_back_there(
    monkeypatch, engine, dtype, n_trees, block_cells
):
    import cupy

    def on_gpu_only(array, device):
        assert device != "cpu"
        return move(array, device)

    def to_host(result):
        assert isinstance(result, cupy.ndarray)
        assert result.device == values.device
        return result.get()

    move = devices.move
    monkeypatch.setattr(devices, "move", on_gpu_only)
    monkeypatch.setattr(prediction, "GPU_BLOCK_CELLS", block_cells)
    trees, rows, expected = case(n_trees, dtype=dtype)
    for layout in cupy.asarray, cupy.asfortranarray, LAYOUTS["stepped"], LAYOUTS["reversed"]:
        values = layout(cupy.asarray(rows))
        check(trees, values, expected, to_host, engine=engine)
    with cupy.cuda.Stream(non_blocking=True):
        check(trees, values, expected, to_host, engine=engine)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["array", "fused"])
def test_answers_return_to_the_rows_from_another_device(engine):
    import cupy

    trees, rows, expected = case()
    check(trees, cupy.asarray(rows), expected, cupy.ndarray.get, engine=engine, device="cpu")
    for device in devices.usable_devices()[1:]:
        check(trees, rows, expected, engine=engine, device=device)
        check(trees, sparse.csr_array(rows), expected, engine=engine, device=device)
