"""The checks of the CUDA path that need neither a GPU nor an emulator, and the same problems on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
from cuda_checks import (
    strict_device,
    to_device,
)
from draws import assert_same_trees, draw_mixture
from problems import grow, grow_with, lowered

from gputree.growth.array import finder, ranks
from gputree.growth.array.engine import ArrayEngine
from gputree.problem import Rules, Table, Target
from gputree.runtime import backend


def grow_on_strict_device(problem):
    """The trees as array code would grow them on a GPU."""
    with strict_device():
        return grow_with(
            type("OnStrictDevice", (ArrayEngine,), {"move": staticmethod(to_device)})("cpu", 1), problem
        )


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
    assert_same_trees(grow_on_strict_device(problem), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["array", "fused"])
@pytest.mark.parametrize("seed", range(40))
def test_a_real_gpu_grows_the_same_trees(engine, seed):
    problem = awkward_problem(seed) if seed < 3 else lowered(draw_mixture(seed, (10, 700, 20_000)))
    assert_same_trees(
        grow(problem, engine=engine, device="cuda"), grow(problem, engine="array", device="cpu")
    )
