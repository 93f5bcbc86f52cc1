"""Stored kernels: when they are still good, and what happens when they cannot be read or written."""

import ast
import shutil
from pathlib import Path

import pytest

from gputree.kernels.jit.compile import Kernel
from gputree.runtime import compiling, kernel_cache
from gputree.runtime.kernel_cache import PACKAGE

DAMAGES = {
    "truncated": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "zeroed page": lambda content: content[:4096] + bytes(4096) + content[8192:],
}


def double(value):
    return 2 * value


@pytest.fixture
def compiles(empty_cache, caplog):
    """Whether a new copy of a kernel says that it is compiling. It must work either way."""

    def run(label="", value=21):
        caplog.clear()
        outer = compiling.CALL.set(compiling.Call(may_wait=True))
        kernel = Kernel(double, label)
        assert kernel.run(value) == 42
        compiling.CALL.reset(outer)
        assert bool(kernel.run.stats.cache_misses) == (caplog.messages == [compiling.NOTICE])
        return bool(caplog.messages)

    return run


def test_each_variant_and_signature_is_compiled_once(compiles):
    for expected in True, False:
        assert [compiles(), compiles("another_variant"), compiles(value=21.0)] == [expected] * 3


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_rebuilt(compiles, empty_cache, damage):
    compiles()
    (file,) = empty_cache.iterdir()
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_removed_folder_is_made_again(compiles, empty_cache):
    compiles()
    shutil.rmtree(empty_cache.parent)
    assert [compiles(), compiles()] == [True, False]


def test_a_temporary_folder_stands_in_unless_another_user_owns_it(compiles, empty_cache, monkeypatch):
    empty_cache.parent.touch()  # permissions do not stop root, but a file in the way does
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr(kernel_cache, "_USER", kernel_cache._USER + 1)
    assert [compiles(), compiles()] == [True, True]


def test_a_full_disk_is_done_without_and_what_it_holds_is_still_read(compiles, tmp_path, monkeypatch):
    def fail(file, content):
        file.touch()
        raise OSError(28, "No space left on device")

    compiles("stored")
    monkeypatch.setattr(Path, "write_bytes", fail)
    assert [compiles("stored"), compiles(), compiles()] == [False, True, True]
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 1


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
    assert reached - set(kernel_cache.inlined_sources()) == set()
