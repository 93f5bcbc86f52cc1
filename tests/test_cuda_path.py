"""The checks of the CUDA path that need neither a GPU nor an emulator, and the same problems on a GPU."""

import re
from dataclasses import replace

import numpy as np
import pytest
from cuda_checks import (
    ShuffledLauncher,
    compile_ptx,
    fusable_products,
    growth_bodies,
    needs_numba_cuda,
    run_python,
    strict_device,
    to_device,
)
from draws import CRITERIA, assert_same_trees, draw_mixture
from numba.core.registry import cpu_target
from problems import grow, grow_with, lowered

from gputree.formulas.plan import make_plan
from gputree.growth.array import finder, ranks
from gputree.growth.array.engine import ArrayEngine
from gputree.problem import Rules, Table, Target
from gputree.runtime import backend


def grow_on_strict_device(problem, launch=None):
    """The trees as a GPU would grow them: by array code, or with kernels if given a launcher."""
    kind = ArrayEngine
    if launch:
        from gputree.kernels.cuda.engine import CudaEngine as kind
    parts = {"move": staticmethod(to_device), "launch": staticmethod(launch)}
    with strict_device():
        return grow_with(type("OnStrictDevice", (kind,), parts)("cpu", 1), problem)


def tiled_problem(seed):
    table, target, rules, weights = lowered(
        draw_mixture(seed, (10, 150, 400), CRITERIA[:4], ("dense", "dense", "categories"))
    )
    return table, target, replace(rules, random_splits=False), weights


@pytest.mark.parametrize("seed", range(40))
def test_array_engine_on_a_strict_device(seed, monkeypatch):
    problem = lowered(draw_mixture(seed, (3, 10, 40, 150)))
    expected = grow(problem, engine="array", device="cpu")
    if seed % 4 == 0:
        monkeypatch.setattr(finder, "DEVICE_BLOCK_CELLS", 200)
        monkeypatch.setattr(ranks, "DEVICE_BLOCK_CELLS", 200)
    assert_same_trees(grow_on_strict_device(problem), expected)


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
    for launch in (None, ShuffledLauncher()):
        assert_same_trees(grow_on_strict_device(problem, launch), expected)


def test_tiles_with_more_classes_than_a_byte_holds():
    rng = np.random.default_rng(0)
    table = Table(rng.normal(size=(600, 2)), np.zeros(2, np.int64))
    target = Target((np.arange(600, dtype=np.int32) % 200)[:, None], (200,))
    problem = table, target, Rules("gini", max_depth=3), None
    trees = grow_on_strict_device(problem, ShuffledLauncher())
    assert_same_trees(trees, grow(problem, engine="array", device="cpu"))


def run_shuffled(seeds):
    from gputree.kernels.cuda import search, sorting

    launcher = ShuffledLauncher()
    for seed in seeds:
        problem = tiled_problem(seed)
        expected = grow(problem, engine="array", device="cpu")
        with pytest.MonkeyPatch.context() as patch:
            if seed % 2:  # several sheets, with several sorts, blocks and rounds of merging in each
                patch.setattr(search, "SHEET_CELLS", 3000)
                patch.setattr(sorting, "SORTED_CELLS", 1600)
                patch.setattr(search, "TILE", 8)
                patch.setattr(search, "MERGED", 3)
                patch.setattr(search, "BLOCK_SUMS", 4000)
            assert_same_trees(grow_on_strict_device(problem, launcher), expected)
    assert {body for body, _ in launcher.signatures} == growth_bodies()
    return launcher.signatures


def test_tiles_in_shuffled_order_with_bounds_checks():
    run_python(f"import {__name__} as tests; tests.run_shuffled(range(40))", NUMBA_BOUNDSCHECK="1")


def test_only_a_product_without_a_rounding_mode_can_be_fused():
    ptx = "mul.f64 \t%fd3, %fd1, %fd2;\nmul.rn.f64 \t%fd4, %fd1, %fd1;\nsub.f64 \t%fd5, %fd4, %fd3;"
    assert fusable_products(ptx) == {"%fd3"}


@needs_numba_cuda
def test_kernels_compile_for_an_h100_without_fused_multiply_add():
    from gputree.kernels.cuda import tiles
    from gputree.kernels.jit.cuda_launch import kind_of, type_of

    for (body, argument_types), arguments in run_shuffled(range(10)).items():
        assert cpu_target.typing_context.can_convert(argument_types, type_of(kind_of(arguments)))
        ptx = compile_ptx(body, arguments)
        assert ".target sm_90" in ptx
        assert "__local_depot" not in ptx  # which holds the arguments of calls that were not inlined
        assert not re.search(r"\b(fma|mad)\.\S*f64", ptx)
        assert not fusable_products(ptx)
        assert ("mul.rn.f64" in ptx) == (body in (tiles.scan_tile, tiles.merge_tiles))


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["array", "fused"])
@pytest.mark.parametrize("seed", range(40))
def test_a_real_gpu_grows_the_same_trees(engine, seed):
    problem = awkward_problem(seed) if seed < 3 else lowered(draw_mixture(seed, (10, 700, 20_000)))
    assert_same_trees(
        grow(problem, engine=engine, device="cuda"), grow(problem, engine="array", device="cpu")
    )


def test_the_cuda_engine_refuses_a_plan_that_it_has_no_kernels_for():
    from gputree.kernels.cuda.engine import CudaEngine

    table, target = Table(np.zeros((2, 1)), np.zeros(1, np.int64)), Target(np.zeros((2, 1)))
    engine = CudaEngine("cpu", 1)
    with pytest.raises(ValueError, match="no CUDA kernels"):
        engine.finder(engine.encode(table), make_plan(table, target, Rules("absolute_error")))
