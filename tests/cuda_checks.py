"""Stand-ins for a GPU: a strict array library on a pretend device, shuffled work items, and PTX."""

import os
import pkgutil
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import array_api_strict as strict
import numba
import numpy as np
import pytest

import gputree.kernels.cuda
from gputree.kernels.jit.compile import Body
from gputree.kernels.jit.numba_internals import OPTIONS
from gputree.runtime import backend

DEVICE = strict.Device("device1")
StrictArray = type(strict.asarray(0))
_unchecked_get = StrictArray.__getitem__

needs_numba_cuda = pytest.mark.skipif(sys.platform != "linux", reason="the test extra has it on Linux only")


def growth_bodies():
    """Every kernel of the CUDA engine."""
    found = pkgutil.walk_packages(gputree.kernels.cuda.__path__, "gputree.kernels.cuda.")
    modules = [import_module(module.name) for module in found]
    return {body for module in modules for body in vars(module).values() if isinstance(body, Body)}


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


def compile_ptx(body, arguments):
    """The kernel that the CUDA launcher would run on an H100, after link-time optimisation."""
    from gputree.kernels.jit import cuda_launch

    types = numba.int64, cuda_launch.type_of(cuda_launch.kind_of(arguments))
    jitted, device = cuda_launch.dispatcher_of(body), SimpleNamespace(compute_capability=(9, 0))
    with (
        mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device),
        mock.patch("numba.cuda.cudadrv.devices.get_context", lambda: SimpleNamespace(device=device)),
    ):
        build = import_module("numba.cuda.dispatcher")._Kernel
        kernel = build(jitted.py_func, types, **jitted.targetoptions)
        return kernel._codelibrary.get_lto_ptx()


def fusable_products(ptx):
    """The products that the assembler may yet fuse into a sum, since they name no rounding mode."""
    products = re.findall(r"\bmul\.f64\s+(%\w+),", ptx)
    operands = re.findall(r"\b(?:add|sub)\.f64\s+%\w+, (\S+), (\S+);", ptx)
    return set(products) & {operand for pair in operands for operand in pair}


def run_python(code, root=Path(__file__).parents[1], **environment):
    """Run code in a new process that can import the tests' modules, and the package from ``root``."""
    paths = [str(Path(__file__).parent), str(root), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=root, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout
