"""When engine="auto" starts a kernel, and when a stored kernel is still good."""

import ast
import runpy
from pathlib import Path

import pytest
from cuda_checks import run_python

import gputree
from gputree.kernels.jit.compile import Kernel, inlined_sources
from gputree.runtime.warmup import Warmup

PACKAGE = Path(gputree.__file__).parent
SOURCE = "def double(value):\n    return 2 * value\n"


@pytest.fixture
def double(tmp_path):
    """A function in a file of its own, for which nothing is stored yet."""
    (file := tmp_path / "tiny.py").write_text(SOURCE)
    return runpy.run_path(str(file), run_name=__name__)["double"]


def calls_until_it_starts(kernel, saved_seconds):
    tracker = Warmup()
    return next(call for call in range(1, 99) if tracker.pays(saved_seconds, 12.0, lambda: kernel))


def test_a_kernel_is_stored_once_it_has_run_and_then_starts_sooner(double):
    kernel = Kernel(double)
    assert Path(kernel.folder).is_dir()
    assert not kernel.is_stored()
    assert [calls_until_it_starts(kernel, seconds) for seconds in (0.125, 0.5)] == [10, 1]
    assert kernel.run(21) == 42
    assert Kernel(double).is_stored()
    assert not Kernel(double, "another_variant").is_stored()
    assert [calls_until_it_starts(Kernel(double), seconds) for seconds in (0.125, 0.008)] == [1, 3]


def test_a_kernel_that_cannot_be_stored_must_repay_its_whole_compilation():
    exec(SOURCE, names := {"__name__": __name__})  # which leaves it no file to be stored beside
    kernel = Kernel(names["double"])
    assert kernel.run(21) == 42
    assert (kernel.folder, kernel.is_stored()) == (None, False)
    assert calls_until_it_starts(kernel, 0.5) == 24


def test_the_first_kernel_also_has_to_repay_starting_numba():
    code = """
import sys
from gputree.runtime.warmup import NUMBA_STARTED, Warmup

def kernel():
    from gputree.kernels.predict.walker import kernel_on
    asked.append(None)
    return kernel_on(False)

first = Warmup()
for tracker in first, first, first, Warmup():
    asked = []
    tracker.pays(0.125, 12.0, kernel)
    print(bool(asked), NUMBA_STARTED.is_set(), "numba" in sys.modules)
"""
    assert run_python(code).splitlines() == ["False False False"] * 2 + ["True True True"] * 2


def imported_by(file):
    """The package's files that this one imports, anywhere in it. ``from a import b`` may name a module."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import would be missed"
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in [start, *(start + alias.name for alias in node.names)]:
                path = PACKAGE.parent.joinpath(*name.split("."))
                if name.startswith("gputree."):
                    yield from filter(Path.is_file, [path.with_suffix(".py"), path / "__init__.py"])


def test_a_kernel_is_named_after_every_file_that_it_could_inline():
    reached, new = set(), set((PACKAGE / "kernels").rglob("*.py"))
    while new:
        reached |= new
        new = {imported for file in new for imported in imported_by(file)} - reached
    assert {PACKAGE / "tree.py", PACKAGE / "formulas" / "criteria.py"} <= reached
    assert reached - set(inlined_sources()) == set()
