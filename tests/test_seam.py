"""An engine is chosen in one place, says what memory it needs, and encodes a table without its target."""

from types import SimpleNamespace

import numpy as np
import pytest
from draws import assert_same_trees, draw_problem, seeded
from problems import grow, grow_with, lowered
from scipy import sparse

from gputree import engines
from gputree.formulas.plan import make_plan
from gputree.growth.array.engine import ArrayEngine
from gputree.problem import Rules, Table, Target
from gputree.runtime import devices
from gputree.runtime.compiling import NotStored
from gputree.runtime.settings import Settings
from gputree.runtime.warmup import Warmup


def choose(problem, engine, device):
    return engines.choose_engine(problem.table, make_plan(*problem[:3]), 2, Settings(engine, device))


def needed(engine, problem):
    return engine.bytes_needed(problem.table, make_plan(*problem[:3]), 2)


def check_one_encoding_serves_two_fits(name, device, **shape):
    rng = seeded("seam")
    classes = lowered(draw_problem(rng, "gini", n_classes=3, missing=0.1, **shape))
    numbers = lowered(draw_problem(rng, "squared_error", weights="zeros", min_samples_leaf=3, **shape))
    numbers = numbers._replace(table=classes.table)
    engine = choose(classes, name, device)
    assert engine.name == name
    encoded = engine.encode(classes.table)
    for problem in (classes, numbers, classes):
        assert_same_trees(grow_with(engine, problem, encoded), grow(problem, engine="array", device="cpu"))


@pytest.mark.parametrize("engine", ["array", "fused"])
@pytest.mark.parametrize(
    "shape",
    [{}, {"categories": 9}, {"columns": ["mostly_zero", "few"], "layout": sparse.csc_array}],
    ids=["dense", "categories", "sparse"],
)
def test_one_encoding_serves_two_fits(engine, shape):
    check_one_encoding_serves_two_fits(engine, "cpu", n_rows=1500, n_features=5, max_depth=6, **shape)


class Checked(Exception):
    """Ends a fit at its check of memory, with what was asked for."""


def checked_memory(problem, monkeypatch, **settings):
    def stop(n_bytes, device):
        raise Checked(n_bytes, device)

    monkeypatch.setattr(engines, "require_memory", stop)
    with pytest.raises(Checked) as checked:
        grow(problem, **settings)
    return checked.value.args


def test_memory_is_checked_for_the_engine_that_runs_on_a_cpu(monkeypatch):
    problem = lowered(draw_problem(seeded("memory"), "gini", 1000))
    sizes = {name: needed(choose(problem, name, "cpu"), problem) for name in ("array", "fused")}
    assert sizes["array"] > sizes["fused"]
    for name, size in sizes.items():
        assert checked_memory(problem, monkeypatch, engine=name, device="cpu") == (size, "cpu")


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({"criterion": "gini"}, "fused"),
        ({"criterion": "absolute_error"}, "array"),
        ({"criterion": "gini", "splitter": "random"}, "fused"),
        ({"criterion": "gini", "layout": sparse.csc_array}, "array"),
    ],
    ids=["kernels", "absolute_error", "random", "sparse"],
)
def test_memory_is_checked_for_the_engine_that_runs_on_a_gpu(monkeypatch, options, runs):
    """Nothing touches the device before the check, so its name is enough."""
    pytest.importorskip("numba_cuda")
    monkeypatch.setattr(devices, "resolve", lambda device, values: device)
    problem = lowered(draw_problem(seeded("memory"), n_rows=1000, **{"layout": np.float32} | options))
    engine = choose(problem, "fused", "cuda:0")
    assert (engine.name, engine.device) == (runs, "cuda:0")
    size, device = checked_memory(problem, monkeypatch, engine="fused", device="cuda:0")
    assert (size, device) == (needed(engine, problem), "cuda:0")
    assert (size == needed(ArrayEngine("cuda:0", 1), problem)) == (runs == "array")


@pytest.fixture
def a_gpu(monkeypatch):
    """A started device with 80 GB, on which nothing is run. Its ``stored`` says whether kernels are."""
    pytest.importorskip("numba_cuda")
    gpu = SimpleNamespace(stored=True, free=80e9, orders=[])
    monkeypatch.setattr(devices, "resolve", lambda device, values: "cuda:0" if device == "cuda" else "cpu")
    monkeypatch.setattr(devices, "cuda_problem", lambda: None)
    monkeypatch.setattr(devices, "has_tried_cuda", lambda: True)
    monkeypatch.setattr(engines, "free_memory", lambda device: gpu.free)
    monkeypatch.setattr(Warmup, "is_stored", lambda warmup: gpu.stored)
    monkeypatch.setattr(Warmup, "pays", lambda warmup, _: gpu.stored or warmup.rehearse.args[0] == "cpu")
    monkeypatch.setattr(Warmup, "order", lambda warmup: gpu.orders.append(warmup.rehearse.args[0]))
    return gpu


def chosen_for(n_rows, criterion="squared_error"):
    table = Table(np.broadcast_to(np.float32(0), (n_rows, 28)), np.zeros(28, np.int64))
    plan = make_plan(table, Target(np.zeros((1, 1))), Rules(criterion, max_depth=16))
    engine = engines.choose_engine(table, plan, 1, Settings("auto", "auto", 16))
    return engine.name, engine.device


def test_a_host_table_goes_to_a_gpu_only_if_that_is_quicker_and_it_fits(a_gpu):
    assert chosen_for(1000) == ("fused", "cpu")
    assert chosen_for(10**7) == ("fused", "cuda:0")
    assert chosen_for(10**7, "absolute_error") == ("fused", "cpu")  # where array code would gain too little
    a_gpu.free = 1e9
    assert chosen_for(10**7) == ("fused", "cpu")
    assert a_gpu.orders == []


def test_a_gpu_without_its_kernels_leaves_the_fit_to_the_cpu_and_gets_them(a_gpu):
    a_gpu.stored = False
    assert (chosen_for(10**7), a_gpu.orders) == (("fused", "cpu"), ["cuda:0"])


@pytest.mark.parametrize("error", [MemoryError(), NotStored("", int)])
def test_the_cpu_takes_over_from_a_gpu_that_nobody_asked_for(a_gpu, monkeypatch, error):
    def fail_on_the_gpu(n_bytes, device):
        asked.append(device)
        if device != "cpu":
            raise error

    asked, problem = [], lowered(draw_problem(seeded("auto"), "gini", 100))
    monkeypatch.setattr(engines, "GPU_MARGIN", 0)
    monkeypatch.setattr(engines, "require_memory", fail_on_the_gpu)
    monkeypatch.setattr(Warmup, "pays", lambda warmup, _: warmup.rehearse.args[0] != "cpu")
    found = grow(problem, engine="auto", device="auto")
    assert asked == ["cuda:0", "cpu"]
    assert_same_trees(found, grow(problem, engine="array", device="cpu"))
