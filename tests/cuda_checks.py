"""Stand-ins for a GPU: a strict array library on a pretend device, shuffled work items, and PTX."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import array_api_strict as strict
import numba
import numpy as np

from gputree.kernels.jit.compile import OPTIONS
from gputree.runtime import backend

DEVICE = strict.Device("device1")
StrictArray = type(strict.asarray(0))
_unchecked_get = StrictArray.__getitem__


def to_device(array):
    return strict.asarray(array, device=DEVICE)


def _checked(target, index, values):
    """The NumPy arrays behind an indexed write. CuPy would wrap a bad index around in silence."""
    assert target.device == index.device == values.device == DEVICE
    assert target.dtype == values.dtype
    assert ((index._array >= 0) & (index._array < target.shape[0])).all()
    return target._array, index._array, values._array


def _put(target, index, values):
    target, index, values = _checked(target, index, values)
    assert len(np.unique(index)) == len(index)
    target[index] = values


def _atomic(function, target, index, values):
    """CuPy 14.0 has no atomics for int64, and its atomic max rounds float64 to float32."""
    assert target.dtype == strict.uint64
    function.at(*_checked(target, index, values))


def _get(array, key):
    for index in key if isinstance(key, tuple) else (key,):
        if getattr(index, "dtype", None) in (strict.int64, strict.int32):
            assert (index._array >= 0).all()
    return _unchecked_get(array, key)


@contextmanager
def strict_device():
    """Supply, with checks, the operations of ``backend`` that the array API lacks."""
    with (
        mock.patch.multiple(
            backend,
            _put=_put,
            _put_max=partial(_atomic, np.maximum),
            _put_sum=partial(_atomic, np.add),
            _view=lambda values, dtype: to_device(values._array.view(dtype)),
            frexp=lambda values: tuple(map(to_device, np.frexp(values._array))),
        ),
        mock.patch.object(StrictArray, "__getitem__", _get),
    ):
        yield


def _like(original, parts):
    return original._make(parts) if hasattr(original, "_make") else tuple(parts)


def _unwrap(argument):
    if isinstance(argument, tuple):
        return _like(argument, map(_unwrap, argument))
    if hasattr(argument, "device"):
        assert argument.device == DEVICE, "a kernel was given a host array"
        return argument._array
    return argument


@cache
def _in_any_order(body):
    function = body.function

    @numba.njit(**OPTIONS)
    def run(items, arguments):
        for item in items:
            function(item, *arguments)

    return run


class ShuffledLauncher:
    """Runs bodies on the CPU, on arrays of the pretend device, and notes the types that each was given."""

    def __init__(self):
        self.signatures = {}  # with an example of each

    def __call__(self, body, n_items, *arguments):
        arguments = _unwrap(arguments)
        self.signatures[body, numba.typeof(arguments)] = arguments
        _in_any_order(body)(np.random.default_rng(n_items).permutation(n_items), arguments)


def compile_ptx(body, argument_types):
    """The kernel that the CUDA launcher would run on an H100, after link-time optimisation."""
    from gputree.kernels.jit import cuda_launch as cuda

    jitted, device = cuda._kernel(body), SimpleNamespace(compute_capability=(9, 0))
    with (
        mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device),
        mock.patch("numba.cuda.cudadrv.devices.get_context", lambda: SimpleNamespace(device=device)),
    ):
        build = import_module("numba.cuda.dispatcher")._Kernel
        kernel = build(jitted.py_func, (numba.int64, argument_types), **jitted.targetoptions)
        return kernel._codelibrary.get_lto_ptx()


def fusable_products(ptx):
    """The products that the assembler may yet fuse into a sum, since they name no rounding mode."""
    products = re.findall(r"\bmul\.f64\s+(%\w+),", ptx)
    operands = re.findall(r"\b(?:add|sub)\.f64\s+%\w+, (\S+), (\S+);", ptx)
    return set(products) & {operand for pair in operands for operand in pair}


def launcher_types(arguments):
    """The types that the CUDA launcher would give these arguments, were their arrays CuPy's."""
    from gputree.kernels.jit import cuda_launch as cuda

    def pose(argument):
        if isinstance(argument, tuple):
            return _like(argument, map(pose, argument))
        interface = getattr(argument, "__array_interface__", None)
        return argument if interface is None else SimpleNamespace(__cuda_array_interface__=interface)

    with (
        mock.patch("numba.cuda.cudadrv.devices._runtime.ensure_context", nullcontext),
        mock.patch("numba.cuda.api.current_context"),
    ):
        return numba.typeof(cuda._share(pose(arguments)))


def run_python(code, **environment):
    """Run code in a new process that can import the tests' modules, for settings that Numba reads once."""
    tests = Path(__file__).parent
    environment["PYTHONPATH"] = os.pathsep.join([str(tests), str(tests.parent)])
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout
