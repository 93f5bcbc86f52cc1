import os
import signal
import tempfile
from importlib.util import find_spec

import fasteners
import pytest

from gputree.runtime import child, compiling, kernel_cache
from gputree.runtime.devices import cuda_problem

os.environ[child.SWITCH] = "0"  # here and in subprocesses, or children would outlive the tests
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores Ctrl-C


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := cuda_problem()):
        if find_spec("softgpu"):  # or a broken emulator would pass by skipping everything
            pytest.fail(f"the emulated GPU does not work: {problem}")
        pytest.skip(f"needs a GPU: {problem}")


@pytest.fixture(scope="session", autouse=True)
def workers_share_compiling(tmp_path_factory):
    """A worker of pytest-xdist waits for a kernel that another is compiling, and then loads it."""

    def obtain_in_turn(file, *ways):
        if not compiling.CALL.get().may_wait:
            return obtain(file, *ways)
        with fasteners.InterProcessLock(folder / f"{file}.lock"):
            return obtain(file, *ways)

    obtain, folder = compiling.obtain, tmp_path_factory.getbasetemp().parent
    with pytest.MonkeyPatch.context() as patch:
        if "PYTEST_XDIST_WORKER" in os.environ:
            patch.setattr(compiling, "obtain", obtain_in_turn)
        yield


@pytest.fixture(
    params=[
        pytest.param({"engine": engine, "device": device}, id=f"{engine}-{device}", marks=marks)
        for device, marks in [("cpu", ()), ("cuda", pytest.mark.gpu)]
        for engine in ["array", "fused"]
    ]
)
def backend(request):
    """Estimator parameters for each engine on each device."""
    return dict(request.param)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """The folder that kernels are stored in, for this test alone."""
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(kernel_cache, "roots", lambda: [tmp_path / "cache"])
    yield next(kernel_cache.folders())
    kernel_cache.WRITE_FAILED.clear()
