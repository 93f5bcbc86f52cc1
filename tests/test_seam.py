"""An engine is chosen in one place, says what memory it needs, and encodes a table without its target."""

import numpy as np
import pytest
from draws import assert_same_trees, draw_problem, seeded
from problems import grow, grow_with, lowered
from scipy import sparse

from gputree import engines
from gputree.formulas.plan import make_plan
from gputree.growth.array.engine import ArrayEngine
from gputree.runtime import devices
from gputree.runtime.settings import Settings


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
        ({"criterion": "gini", "splitter": "random"}, "array"),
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
