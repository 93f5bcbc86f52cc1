"""No call with engine="auto" waits for the compiler, and one with "fused" waits in the open."""

import pickle
import subprocess
import sys
import time
from functools import cache

import numpy as np
import pytest
from cuda_checks import run_python
from draws import assert_same_trees, draw_problem, seeded
from problems import grow, lowered, two_trees
from random_trees import case, check

from gputree import engines
from gputree.estimators.job import progress_bar
from gputree.formulas.plan import KernelOptions
from gputree.growth.array.engine import ArrayEngine
from gputree.kernels.jit.compile import Body, Kernel
from gputree.prediction import predictor
from gputree.runtime import child, compiling, kernel_cache, warmup
from gputree.runtime.settings import Settings
from gputree.runtime.threads import run_items

PLAIN = KernelOptions(False, False, False, False)


@Kernel
def double(value):
    return 2 * value


@Body
def mark(item, marks):
    marks[item] = 1


def negate(value):
    return -value


@pytest.fixture
def orders(empty_cache, monkeypatch):
    """What a child would be asked to do, by trackers that start afresh in a process that has loaded Numba."""
    placed, fresh = [], cache(warmup.Warmup)
    monkeypatch.delenv(child.SWITCH)
    monkeypatch.setattr(child, "order", lambda name, steps: placed.append(pickle.loads(pickle.dumps(steps))))
    monkeypatch.setattr(warmup, "_errand", lambda work, *_: work())
    monkeypatch.setattr(warmup, "_lost_in_all", 0.0)
    monkeypatch.setattr(warmup, "LOOK_SECONDS", 0.0)
    for module in engines, predictor:
        monkeypatch.setattr(module, "warmup_of", fresh)
    return placed


def test_kernels_are_ordered_once_time_is_lost_and_used_once_stored(orders):
    tracker = engines.warmup_for("cpu", PLAIN)
    tracker.lose(0.001)
    assert orders == []
    for _ in range(3):
        tracker.lose(1.0)
    predictor.warmup_for("cpu", "f", False).lose(0.001)  # whatever else the script does comes along
    assert [steps[0].func for steps in orders] == [engines.rehearse_fits, predictor.rehearse_predictions]
    assert not tracker.pays(1000.0)
    kernel_cache.write(tracker.name, b"")
    assert [tracker.pays(0.001), tracker.pays(1.0)] == [False, True]


def test_an_order_that_comes_to_nothing_is_repeated_only_twice(orders, monkeypatch):
    tracker = engines.warmup_for("cpu", PLAIN)
    for hour in range(9):
        monkeypatch.setattr(warmup, "monotonic", lambda hour=hour: 3600.0 * hour)
        tracker.lose(1.0)
    assert len(orders) == 3


@pytest.mark.parametrize(
    "call",
    [
        lambda: double.run(1),
        lambda: mark.on_cpu.run(0, 1, (np.zeros(1),)),
        lambda: Kernel(negate, "0").run(1),
    ],
    ids=["decorated", "body", "variant"],
)
def test_a_kernel_that_any_thread_lacks_is_ordered_by_its_signature(orders, empty_cache, call):
    tracker = warmup.Warmup(int)
    kernel_cache.write(tracker.name, b"")
    with pytest.raises(compiling.NotStored) as lack:
        tracker.run(lambda: run_items(lambda *_: call(), 1, 1, watch=True), may_wait=False)
    assert list(empty_cache.iterdir()) == []
    ((_, build),) = orders
    build()
    assert list(empty_cache.iterdir()) == [empty_cache / lack.value.file]
    tracker.run(call, may_wait=False)
    assert tracker.ready


def test_sparse_rows_are_rehearsed_with_both_of_scipys_index_types(monkeypatch):
    seen = []
    monkeypatch.setattr(predictor.Predictor, "_prepare_kernels", lambda _, rows, device: seen.append(rows))
    predictor.rehearse_predictions("cpu", "f", True)
    assert [(rows.dtype, rows.indices.dtype) for rows in seen] == [("f4", "i4"), ("f4", "i8")]


def lack_a_kernel(*_):
    raise compiling.NotStored("file", int)


def test_a_call_that_lacks_a_kernel_goes_on_without(orders, monkeypatch):
    problem, (trees, rows, expected) = lowered(draw_problem(seeded("lack"), "gini", 200)), case()
    monkeypatch.setattr("gputree.kernels.cpu.scheduler.Growth.advance", lack_a_kernel)
    monkeypatch.setattr("gputree.kernels.predict.walker.pack", lack_a_kernel)
    engines.warmup_for("cpu", PLAIN).ready = predictor.warmup_for("cpu", rows.dtype.char, False).ready = True
    assert_same_trees(grow(problem, engine="auto", device="cpu"), grow(problem, engine="array", device="cpu"))
    check(trees, rows, expected, engine="auto")
    assert [len(steps) for steps in orders] == [2, 2]


@pytest.fixture
def problem():
    """Its kernels are loaded, so an empty cache costs nothing."""
    problem = lowered(draw_problem(seeded("long"), "gini", 300, max_depth=9))
    grow(problem, engine="fused", device="cpu")
    return problem


def test_a_long_fit_orders_its_kernels_and_starts_again_when_they_arrive(problem, orders, monkeypatch):
    def arrive(fraction):
        if orders:
            kernel_cache.write(engines.warmup_for("cpu", PLAIN).name, b"")

    monkeypatch.setattr(engines, "monotonic", iter(range(0, 10**6, 10)).__next__)
    grown = engines.grow(*problem[:3], two_trees(None), Settings(device="cpu"), arrive)
    assert (grown.engine, len(orders)) == ("fused", 1)
    assert_same_trees(grown.trees, grow(problem, engine="array", device="cpu"))


def test_a_fit_that_only_the_kernels_have_room_for_waits_for_them(problem, orders, monkeypatch):
    monkeypatch.setattr(ArrayEngine, "bytes_needed", lambda *_: 2**60)
    assert engines.grow(*problem[:3], two_trees(None), Settings(device="cpu")).engine == "fused"


def test_a_progress_bar_leaves_out_a_wait_for_kernels(monkeypatch, capsys):
    clock = [time.time()]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    with progress_bar("", verbose=1) as progress:
        clock[0] += 600
        compiling.sheltered(int)()
        for fraction in 0.01, 0.5:
            progress(fraction)
            clock[0] += 5
    assert "00:05<00:05" in capsys.readouterr().err


@pytest.mark.ctrl_c
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_stops_the_compiler_and_leaves_it_usable(tmp_path):
    code = """
import faulthandler, os, signal, sys, threading, time
import gputree
from gputree.runtime.compiling import COMPILING

def interrupt(is_due):
    while not is_due():
        time.sleep(0.001)
    time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
faulthandler.dump_traceback_later(100, exit=True)
forest = gputree.RandomForestClassifier(4, engine="fused", device="cpu", n_jobs=2, bootstrap=False)
for is_due in lambda: "numba" in sys.modules, COMPILING.is_set:
    threading.Thread(target=interrupt, args=[is_due]).start()
    try:
        forest.fit([[0], [1]], [0, 1])
    except KeyboardInterrupt:
        print("heard")
print(forest.set_params(engine="auto").fit([[0], [1]], [0, 1]).engine_)
print(forest.set_params(engine="fused").predict([[0], [1]]))
"""
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).splitlines() == [
        "heard",
        "heard",
        "array",
        "[0 1]",
    ]
    assert not list(tmp_path.rglob("advance*"))


@pytest.mark.parametrize(("caught", "seconds", "printed"), [(True, 1, "stopped\n"), (False, 600, "")])
def test_an_exit_waits_for_the_compiler_to_stop_unless_ctrl_c_causes_it(caught, seconds, printed):
    code = f"""
import _thread, contextlib, signal, time
from gputree.runtime.compiling import sheltered

def in_llvm():
    _thread.interrupt_main()
    time.sleep({seconds})
    print("stopped")

signal.signal(signal.SIGINT, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt if {caught} else ()):
    sheltered(in_llvm)()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.returncode == 0) == (printed, caught)
