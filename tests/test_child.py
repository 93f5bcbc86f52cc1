"""The process that compiles in the background."""

import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from cuda_checks import run_python

from gputree.runtime import child, kernel_cache

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
SLEEP = partial(time.sleep, 600)


def children_of(folder):
    def serves(process):
        return any(word.startswith(str(folder)) for word in process.info["cmdline"] or ())

    return list(filter(serves, psutil.process_iter(["cmdline"])))


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def folder(empty_cache, tmp_path):
    """A cache whose child must end by itself when the cache is removed."""
    yield empty_cache
    shutil.rmtree(empty_cache.parent, ignore_errors=True)
    until(lambda: not children_of(tmp_path))


def busy_child(folder):
    child.order("long", [partial(kernel_cache.write, "begun", b""), SLEEP])
    until((folder / "begun").exists)
    (process,) = children_of(folder)
    return process


@posix_only
def test_the_child_keeps_to_itself(folder, tmp_path, monkeypatch):
    (tmp_path / "fasteners.py").write_text("raise SystemExit")  # a user's module, named as a library is
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    process = busy_child(folder)
    os.close(writing)
    with open(reading) as pipe:
        assert pipe.read() == ""  # it would block while the child held the other end
    assert process.nice() >= child.NICENESS
    assert os.getpgid(process.pid) != os.getpgid(0)
    assert process.cwd() == os.sep


def test_the_child_finds_libraries_that_lie_beside_the_script(monkeypatch):
    monkeypatch.chdir(Path(np.__file__).parents[1])
    assert os.getcwd() in child._environment()["PYTHONPATH"].split(os.pathsep)


def test_one_child_takes_every_order_and_ends(folder):
    for name in "abc":
        child.order(name, [partial(time.sleep, 0.1)])
    (process,) = children_of(folder)
    until(lambda: not process.is_running())  # which a zombie still is
    assert [kernel_cache.read(name) for name in "abc"] == [b""] * 3


def test_a_busy_child_gets_no_rival_and_a_killed_one_a_successor(folder):
    process = busy_child(folder)
    child.order("next", [int])
    assert children_of(folder) == [process]
    process.kill()
    until(lambda: not process.is_running())
    child.order("last", [int])
    until(lambda: kernel_cache.read("next") == kernel_cache.read("last") == b"")


def test_a_failed_order_is_explained_and_not_taken_again(folder):
    child.order("bad", [partial(int, "x")])
    child.order("good", [int])
    until(lambda: not children_of(folder))
    assert "ValueError" in (folder / "bad.failed").read_text()
    assert [kernel_cache.read("bad"), kernel_cache.read("good")] == [None, b""]
    child.order("bad", [int])
    assert children_of(folder) == list(folder.glob("*.order")) == []


@pytest.mark.parametrize(
    ("name", "value"), [("frozen", True), ("executable", "/bin/uwsgi"), ("executable", None)]
)
def test_only_python_is_started_and_only_if_the_user_allows(monkeypatch, name, value):
    assert not child.is_allowed()
    monkeypatch.delenv(child.SWITCH)
    assert child.is_allowed()
    monkeypatch.setattr(sys, name, value, raising=False)
    assert not child.is_allowed()


def run_with_children(code, folder):
    return run_python(code, NUMBA_CACHE_DIR=str(folder.parent), **{child.SWITCH: "1"}).split()


def test_a_short_script_ends_before_its_child_without_importing_numba(folder):
    code = """
import sys, numpy as np, gputree
from gputree.runtime import kernel_cache

X = np.random.default_rng(0).random((5000, 10))
model = gputree.RandomForestRegressor(5, device="cpu")
while not any(next(kernel_cache.folders()).glob("lock")):
    model.fit(X, X[:, 0])
print(model.engine_, "numba" in sys.modules)
"""
    assert run_with_children(code, folder) == ["array", "False"]
    assert len(children_of(folder)) == 1


def test_a_server_gets_kernels_that_none_of_its_requests_compiles_or_loads(folder):
    code = """
import threading, time, numpy as np, gputree
from gputree.prediction.predictor import warmup_for
from gputree.runtime import compiling

obtain, start = compiling.obtain, time.monotonic()
compiling.obtain = lambda *args: print(threading.current_thread().name) or obtain(*args)
X = np.random.default_rng(0).random((500, 4))
model = gputree.RandomForestRegressor(30, engine="array", device="cpu").fit(X, X[:, 0])
expected = model.predict(X[:1])
model.engine = "auto"
while not warmup_for("cpu", "d", False).ready:
    assert model.predict(X[:1]) == expected and time.monotonic() < start + 600
    time.sleep(0.001 if time.monotonic() < start + 10 else 0.05)  # leaves a core to the child
assert model.predict(X[:1]) == expected
"""
    assert set(run_with_children(code, folder)) == {"gputree-warmup"}


@pytest.mark.gpu
def test_the_child_compiles_for_a_gpu(folder):
    code = """
import numpy as np, cupy, gputree
from gputree.prediction.predictor import warmup_for
from gputree.runtime import warmup

warmup.FIRST_LOAD_SECONDS = warmup.LATER_LOAD_SECONDS = 0  # so that a small job wants kernels
X = cupy.asarray(np.random.default_rng(0).random((600, 6), dtype="f"))
model = gputree.RandomForestClassifier(2, max_depth=3, random_state=0).fit(X, X[:, 0] > X[:, 1])
print(model.predict_proba(X).get().tobytes().hex())
print(model.engine_, warmup_for(model.device_, "f", False).ready)
"""
    first, *how = run_with_children(code, folder)
    assert how == ["array", "False"]
    until(lambda: not children_of(folder))
    assert run_with_children(code, folder) == [first, "fused", "True"]
