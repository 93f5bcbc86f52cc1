"""Prediction on a GPU: what can be checked without one, and then the real thing."""

from contextlib import nullcontext

import numpy as np
import pytest
from cuda_checks import DEVICE, needs_numba_cuda, run_python, strict_device, to_device
from random_trees import FLOATS, LAYOUTS, case, check, check_large_subsets
from scipy import sparse
from test_boosted_prediction import booster

from bench.cubins import compile_for_h100
from gputree.formulas import links, losses
from gputree.prediction import predictor as prediction
from gputree.runtime import devices
from gputree.runtime.settings import Settings


@pytest.fixture
def strict_gpu(monkeypatch):
    """Let array_api_strict's second device, which refuses to mix with host arrays, stand for cuda:0."""

    def location(array):
        return "cpu" if isinstance(array, np.ndarray) else "cuda:0"

    def move(array, device):
        if device == location(array):
            return array
        return np.from_dlpack(array) if device == "cpu" else to_device(array)

    monkeypatch.setattr(devices, "location", location)
    monkeypatch.setattr(devices, "move", move)
    monkeypatch.setattr(devices, "finish", lambda device: None)
    monkeypatch.setattr(devices, "using", nullcontext)
    monkeypatch.setattr(
        devices, "resolve", lambda device, values: location(values) if device == "auto" else device
    )


@pytest.mark.parametrize("n_trees", [1, 5])
@pytest.mark.parametrize("chunk_cells", [1500, prediction.GPU_CHUNK_CELLS])
@pytest.mark.parametrize(("home", "device"), [("cuda:0", "auto"), ("cpu", "cuda:0"), ("cuda:0", "cpu")])
def test_the_array_walker_on_a_strict_device(strict_gpu, monkeypatch, n_trees, chunk_cells, home, device):
    monkeypatch.setattr(prediction, "GPU_CHUNK_CELLS", chunk_cells)
    trees, rows, expected = case(n_trees)

    def to_host(result):
        assert result.device == ("cpu" if home == "cpu" else DEVICE)
        return devices.move(result, "cpu")

    with nullcontext() if device == "cpu" else strict_device():
        check(trees, devices.move(rows.copy(), home), expected, to_host, engine="array", device=device)


def _check_booster(rows_on, to_host, **options):
    summands, rows, stages = booster()
    values, settings = rows_on(rows.copy()), Settings(**options)
    np.testing.assert_array_equal(to_host(summands.scores(values, settings)), stages[-1])
    np.testing.assert_array_equal(list(map(to_host, summands.staged_scores(values, settings))), stages)
    chances = to_host(summands.predictions(values, settings, True, losses.SOFTMAX))
    np.testing.assert_array_equal(chances, links.to_predictions(losses.SOFTMAX, stages[-1]))


def _check_walker(n_rows, dtype, launch):
    """Run the compiled walker on host arrays, with a GPU's tiles."""
    from gputree.kernels.predict.walker import FusedWalker

    trees, rows, expected = case(dtype=dtype, n_rows=n_rows)
    walker = FusedWalker(trees, "cpu")
    walker.on_gpu = True
    walker._launch = launch
    np.testing.assert_array_equal(walker.leaves(rows), expected["apply"])
    np.testing.assert_array_equal(walker.totals(rows) / len(trees), expected["mean_value"])


def _walk_in_shuffled_order():
    from gputree.kernels.predict import lane_packing
    from gputree.kernels.predict.walk import walk_tile

    def launch(n_tiles, *args):
        for tile in np.random.default_rng(0).permutation(n_tiles).tolist():
            walk_tile.on_cpu.run(tile, tile + 1, args)

    for dtype in FLOATS:
        _check_walker(600, dtype, launch)
        trees, rows, expected = case(dtype=dtype)
        for layout in LAYOUTS.values():
            check(trees, layout(rows), expected, engine="fused")
    check_large_subsets()
    for step_cost in 1, 0:
        lane_packing.TEST_BYTE, lane_packing.STEP = 1e-9, step_cost
        _check_booster(np.asarray, np.asarray, engine="fused")
    with pytest.raises(IndexError):  # the checks are on
        _check_walker(600, np.float32, lambda n_tiles, *args: launch(n_tiles, *args[:-1], args[-1][:-1]))


def test_the_kernel_in_shuffled_order_with_bounds_checks():
    run_python(f"import {__name__} as tests; tests._walk_in_shuffled_order()", NUMBA_BOUNDSCHECK="1")


@needs_numba_cuda
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_kernel_compiles_for_sm_90(dtype):
    from gputree.kernels.jit.cuda_launch import kind_of
    from gputree.kernels.predict import walk as predict

    def compile_and_run(n_tiles, forest, rows, *args):
        listings.append(compile_for_h100(predict.walk_tile, kind_of((forest, rows, *args))).ptx)
        predict.walk_tile.on_cpu.run(0, n_tiles, (forest, rows, *args))

    listings = []
    _check_walker(30, dtype, compile_and_run)
    assert len(listings) == 2
    for ptx in listings:
        assert ".target sm_90" in ptx
        assert "fma." not in ptx
        assert ".ftz" not in ptx  # it would flush float32 subnormals to zero
        assert ".local" not in ptx
        assert "prefetch" not in ptx  # that form is for a CPU


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["auto", "array", "fused"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("n_trees", [1, 5])
@pytest.mark.parametrize("chunk_cells", [1500, prediction.GPU_CHUNK_CELLS])
def test_cupy_rows_stay_on_the_gpu_and_answers_come_back_there(
    monkeypatch, engine, dtype, n_trees, chunk_cells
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
    monkeypatch.setattr(prediction, "GPU_CHUNK_CELLS", chunk_cells)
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


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["auto", "array", "fused"])
def test_a_booster_gives_the_same_bits_on_a_gpu(engine):
    import cupy

    _check_booster(cupy.asarray, cupy.ndarray.get, engine=engine)
    _check_booster(np.asarray, np.asarray, engine=engine, device="cuda")
