"""The four checks of the CUDA path that need no GPU, and the same problems on a real one."""

import re
import sys

import pytest
from cuda_checks import ShuffledLauncher, compile_ptx, run_python, strict_device, to_device
from problems import CRITERIA, assert_same_trees, grow, grow_by_level, make_problem

from gputree import backend
from gputree.growth import finder, ranking
from gputree.kernels import sheets, tiles
from gputree.kernels.launch import Body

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
        monkeypatch.setattr(ranking, "DEVICE_CELLS", 200)
    with strict_device():
        assert_same_trees(grow_by_level(problem, to_device), expected)


def test_sorting_keys_too_wide_to_pack():
    keys, payload = backend.sort_with(to_device([2**61, 5, 2**61, 0]), 2**62, to_device([0, 1, 2, 3]), 4)
    assert backend.to_host(keys).tolist() == [0, 5, 2**61, 2**61]
    assert backend.to_host(payload).tolist() == [3, 1, 0, 2]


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


@needs_compiler
def test_kernels_compile_for_an_h100_without_fused_multiply_add():
    signatures = run_shuffled(range(8))
    assert {body for body, _ in signatures} == BODIES
    for body, argument_types in signatures:
        ptx = compile_ptx(body, argument_types)
        assert ".target sm_90" in ptx
        assert not re.search(r"\b(fma|mad)\.\S*f64", ptx)
        assert ("mul.rn.f64" in ptx) == (body in (tiles.scan_tile, tiles.merge_tiles))


SIMULATE = """
from dataclasses import replace
from problems import assert_same_trees, grow, grow_by_level
from test_cuda_path import tiled_problem
from gputree.kernels import cuda, tiles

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
    problem = make_problem(seed, sizes=(10, 700, 20_000))
    assert_same_trees(
        grow(problem, engine=engine, device="cuda"), grow(problem, engine="array", device="cpu")
    )
