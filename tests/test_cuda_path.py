"""The four checks of the CUDA path that need no GPU, and the same problems on a real one."""

import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_checks import (
    ShuffledLauncher,
    compile_ptx,
    fusable_products,
    launcher_types,
    run_python,
    strict_device,
    to_device,
)
from problems import CRITERIA, assert_same_trees, grow, grow_by_level, make_problem

from bench import counts, tables
from gputree.growth.array import finder
from gputree.growth.array import ranks as ranking
from gputree.kernels.cuda import search as tiles
from gputree.kernels.cuda import sorting as sheets
from gputree.kernels.jit.compile import Body
from gputree.problem import Rules, Table, Target
from gputree.runtime import backend

BODIES = {body for module in (sheets, tiles) for body in vars(module).values() if isinstance(body, Body)}

needs_compiler = pytest.mark.skipif(
    sys.platform != "linux", reason="the test extra has numba-cuda on Linux only"
)


def tiled_problem(seed, sizes=(10, 150, 400)):
    return make_problem(seed, sizes, CRITERIA[:4], ("dense", "dense", "categories"))


@pytest.mark.parametrize("seed", range(40))
def test_array_engine_on_a_strict_device(seed, monkeypatch):
    problem = make_problem(seed, sizes=(3, 10, 40, 150))
    expected = grow(problem, engine="array", device="cpu")
    if seed % 4 == 0:
        monkeypatch.setattr(finder, "DEVICE_BLOCK_CELLS", 200)
        monkeypatch.setattr(ranking, "DEVICE_BLOCK_CELLS", 200)
    with strict_device():
        assert_same_trees(grow_by_level(problem, to_device), expected)


def test_sorting_keys_too_wide_to_pack():
    keys, payload = backend.sort_with(to_device([2**61, 5, 2**61, 0]), 2**62, to_device([0, 1, 2, 3]), 4)
    assert backend.to_host(keys).tolist() == [0, 5, 2**61, 2**61]
    assert backend.to_host(payload).tolist() == [3, 1, 0, 2]


def test_a_devices_group_max_keeps_every_bit():
    values = np.array([1.0, 1 + 2**-52, -1 - 2**-52, -1.0, -np.inf, 0.0, 5e-324, 1e300, np.inf])
    groups = np.array([0, 0, 1, 1, 2, 3, 3, 4, 4])
    for repeats in (1, 100):  # enough for several lanes
        with strict_device():
            largest = backend.group_max(
                to_device(np.tile(values, repeats)), to_device(np.tile(groups, repeats)), 6
            )
        assert backend.to_host(largest).tolist() == [1 + 2**-52, -1.0, -np.inf, 5e-324, np.inf, -np.inf]


def awkward_problem(seed):
    """float32 values whose bits are easily put in the wrong order, among them NaNs of both signs."""
    rng = np.random.default_rng(seed)
    magnitudes = np.array([0, 1e-45, 3e-45, 1e-38, 1, 2**24, 3e38, np.nan], np.float32)
    values = rng.choice(np.concatenate([magnitudes, -magnitudes]), (300, 3))
    labels = rng.integers(3, size=(300, 1), dtype=np.int32)
    return (
        Table(values, np.zeros(3, np.int64)),
        Target(labels, (3,)),
        Rules("gini", max_features=1 + seed % 3),
        None,
    )


@pytest.mark.parametrize("seed", range(3))
def test_float32_bits_order_as_the_values_do(seed):
    table, *rest = problem = awkward_problem(seed)
    expected = grow((replace(table, values=table.values.astype(float)), *rest), engine="array", device="cpu")
    assert_same_trees(grow(problem, engine="array", device="cpu"), expected)
    with strict_device():
        for launch in (None, ShuffledLauncher()):
            assert_same_trees(grow_by_level(problem, to_device, launch), expected)


def test_tiles_with_more_classes_than_a_byte_holds():
    rng = np.random.default_rng(0)
    table = Table(rng.normal(size=(600, 2)), np.zeros(2, np.int64))
    target = Target((np.arange(600, dtype=np.int32) % 200)[:, None], (200,))
    problem = table, target, Rules("gini", max_depth=3), None
    with strict_device():
        trees = grow_by_level(problem, to_device, ShuffledLauncher())
    assert_same_trees(trees, grow(problem, engine="array", device="cpu"))


@pytest.mark.parametrize("seed", range(10))
def test_the_counting_device_grows_the_same_trees(seed):
    """Unlike the strict one, it has the methods that ``backend`` prefers on CuPy."""
    problem = make_problem(seed, sizes=(40, 150))
    assert_same_trees(grow_by_level(problem, counts.Counted), grow(problem, engine="array", device="cpu"))


@pytest.mark.parametrize(("engine", "operations", "waits"), [("fused", 160, 3), ("array", 310, 9)])
def test_a_level_asks_little_of_the_device(engine, operations, waits):
    facts = (
        counts.Counts("", tables.generated("", 5_000, 8), engine, depth=6)
        .measure(SimpleNamespace(scale=1))
        .facts
    )
    assert facts["per level: operations"] <= operations
    assert facts["per level: waits"] <= waits


def run_shuffled(seeds):
    launcher = ShuffledLauncher()
    for seed in seeds:
        problem = tiled_problem(seed)
        expected = grow(problem, engine="array", device="cpu")
        with strict_device(), pytest.MonkeyPatch.context() as patch:
            if seed % 2:  # several sheets, with several sorts, blocks and rounds of merging in each
                patch.setattr(tiles, "SHEET_CELLS", 3000)
                patch.setattr(sheets, "SORTED_CELLS", 1600)
                patch.setattr(tiles, "TILE", 8)
                patch.setattr(tiles, "MERGED", 3)
                patch.setattr(tiles, "BLOCK_SUMS", 4000)
            assert_same_trees(grow_by_level(problem, to_device, launcher), expected, seed)
    return launcher.signatures


def test_tiles_in_shuffled_order_with_bounds_checks():
    code = "import test_cuda_path as checks; print(len({body for body, _ in checks.run_shuffled(range(40))}))"
    assert int(run_python(code, NUMBA_BOUNDSCHECK="1")) == len(BODIES)


def test_only_a_product_without_a_rounding_mode_can_be_fused():
    ptx = "mul.f64 \t%fd3, %fd1, %fd2;\nmul.rn.f64 \t%fd4, %fd1, %fd1;\nsub.f64 \t%fd5, %fd4, %fd3;"
    assert fusable_products(ptx) == {"%fd3"}


@needs_compiler
def test_kernels_compile_for_an_h100_without_fused_multiply_add():
    signatures = run_shuffled(range(8))
    assert {body for body, _ in signatures} == BODIES
    for (body, argument_types), arguments in signatures.items():
        assert launcher_types(arguments) == argument_types
        ptx = compile_ptx(body, argument_types)
        assert ".target sm_90" in ptx
        assert "__local_depot" not in ptx  # which holds the arguments of calls that were not inlined
        assert not re.search(r"\b(fma|mad)\.\S*f64", ptx)
        assert not fusable_products(ptx)
        assert ("mul.rn.f64" in ptx) == (body in (tiles.scan_tile, tiles.merge_tiles))


SIMULATE = """
from dataclasses import replace
from problems import assert_same_trees, grow, grow_by_level
from test_cuda_path import tiled_problem
from gputree.kernels.jit import cuda_launch as cuda
from gputree.kernels.cuda import search as tiles

problems = [tiled_problem(seed, [12]) for seed in range(6)]
table, target, rules, weights = problems[0]
problems.append((table, target, replace(rules, max_features=1, random_splits=False), weights))
expected = [grow(problem, engine="array", device="cpu") for problem in problems]
tiles.TILE, launched = 4, set()

def launch(body, *arguments):
    launched.add(body)
    cuda.launch_on(0, 0, body, *arguments)

for problem, trees in zip(problems, expected):
    assert_same_trees(grow_by_level(problem, launch=launch), trees)
print(len(launched))
"""


@needs_compiler
def test_cuda_launcher_in_the_simulator():
    assert int(run_python(SIMULATE, NUMBA_ENABLE_CUDASIM="1")) == len(BODIES)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["array", "fused"])
@pytest.mark.parametrize("seed", range(40))
def test_a_real_gpu_grows_the_same_trees(engine, seed):
    problem = awkward_problem(seed) if seed < 3 else make_problem(seed, sizes=(10, 700, 20_000))
    assert_same_trees(
        grow(problem, engine=engine, device="cuda"), grow(problem, engine="array", device="cpu")
    )
