from importlib.util import find_spec

import pytest

from gputree.runtime.devices import cuda_problem


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := cuda_problem()):
        if find_spec("softgpu"):  # or a broken emulator would pass by skipping everything
            pytest.fail(f"the emulated GPU does not work: {problem}")
        pytest.skip(f"needs a GPU: {problem}")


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
