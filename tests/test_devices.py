"""Naming, probing and measuring devices. A mock CuPy stands for machines that this one is not."""

import subprocess
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from gputree.runtime import devices, memory

HOST = np.zeros((2, 2))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="these caps are read on Linux only")


@pytest.fixture(autouse=True)
def probe_afresh():
    devices.cuda_problem.cache_clear()
    yield
    devices.cuda_problem.cache_clear()


@pytest.fixture
def cupy(monkeypatch):
    """A machine with two GPUs, of which the second is current."""

    class Device(SimpleNamespace):
        def __init__(self, number=1):
            super().__init__(id=number)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            return None

    class ndarray:
        device = Device(0)

    module = ModuleType("cupy")
    module.__spec__ = ModuleSpec("cupy", None)
    module.ndarray, module.arange = ndarray, np.arange
    runtime = SimpleNamespace(getDeviceCount=lambda: 2, memGetInfo=lambda: (1000, 4000))
    module.cuda = SimpleNamespace(Device=Device, runtime=runtime)
    monkeypatch.setitem(sys.modules, "cupy", module)
    return module


def fail(*_):
    raise OSError("the  real\ncause")


@pytest.mark.parametrize("values", [HOST, sparse.csr_array(HOST)])
def test_host_data_stays_where_it_is(values):
    assert devices.location(values) == devices.resolve("auto", values) == "cpu"
    with devices.using("cpu"):
        assert devices.move(values, "cpu") is values


@pytest.mark.parametrize("name", ["gpu", "CUDA", "cuda:", "cuda:-1", "cuda:1 ", "cuda:\u0661", "", None, 0])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ValueError, match="device must be"):
        devices.resolve(name, HOST)


def test_cuda_without_cupy_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert devices.usable_devices() == ["cpu"]
    with pytest.raises(RuntimeError, match=r"CuPy is not installed.*\[cuda13\].*\[cuda12\]"):
        devices.resolve("cuda", HOST)


def test_cuda_without_a_driver_says_so(cupy):
    cupy.cuda.runtime.getDeviceCount = fail
    assert devices.usable_devices() == ["cpu"]
    with pytest.raises(RuntimeError, match=r"no GPU.*driver.*OSError: the real cause"):
        devices.resolve("cuda:0", HOST)


def test_a_gpu_that_runs_no_kernel_is_unusable(cupy):
    cupy.arange = fail
    assert "cannot run a kernel" in devices.cuda_problem()


def test_names_resolve_to_a_numbered_gpu(cupy):
    on_gpu = cupy.ndarray()
    assert devices.usable_devices() == ["cpu", "cuda:0", "cuda:1"]
    assert devices.resolve("cuda", HOST) == "cuda:1"
    assert devices.resolve("cuda", on_gpu) == devices.resolve("auto", on_gpu) == "cuda:0"
    assert devices.resolve("cuda:01", on_gpu) == "cuda:1"
    assert devices.resolve("auto", HOST) == devices.resolve("cpu", on_gpu) == "cpu"
    with pytest.raises(RuntimeError, match=r"cuda:2.* does not exist.*cpu, cuda:0, cuda:1"):
        devices.resolve("cuda:2", HOST)


@pytest.mark.parametrize(("limit", "expected"), [(0, 1200), (800, 500), (9000, 1200)])
def test_gpu_memory_counts_the_pool_and_its_limit(cupy, limit, expected):
    pool = SimpleNamespace(free_bytes=lambda: 200, used_bytes=lambda: 300, get_limit=lambda: limit)
    cupy.get_default_memory_pool = lambda: pool
    assert memory.free_memory("cuda:0") == expected


@linux_only
def test_host_memory_respects_the_address_space_limit():
    script = """
import psutil, resource
from gputree.runtime.memory import free_memory
cap = psutil.Process().memory_info().vms + 2**27
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
print(free_memory("cpu"))
"""
    assert 2**26 < int(subprocess.check_output([sys.executable, "-c", script])) <= 2**27


@linux_only
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job\n",
            {
                "pod/job/memory.max": "max\n",
                "pod/job/memory.current": "10\n",
                "pod/memory.max": "1000\n",
                "pod/memory.current": "700\n",
                "pod/memory.stat": "anon 600\nactive_file 20\ninactive_file 80\n",
            },
        ),
        (
            "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n",  # a container sees its group as the root
            {
                "memory/memory.limit_in_bytes": "1000\n",
                "memory/memory.usage_in_bytes": "700\n",
                "memory/memory.stat": "total_rss 600\ntotal_inactive_file 100\n",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_host_memory_respects_cgroups(monkeypatch, tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert memory.free_memory("cpu") == 400


@pytest.mark.gpu
def test_arrays_move_between_real_devices():
    values = np.asfortranarray(np.arange(12.0).reshape(3, 4))
    moved = values
    for device in [*devices.usable_devices()[1:], "cpu"]:
        moved = devices.move(moved, device)
        assert devices.location(moved) == device
        assert devices.move(moved, device) is moved
        assert memory.free_memory(device) > 0
    np.testing.assert_array_equal(moved, values)
