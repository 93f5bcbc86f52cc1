"""Stand-ins for a GPU: a strict array library on a pretend device, teams of one thread, and PTX."""

import os
import pkgutil
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import ClassVar
from unittest import mock

import array_api_strict as strict
import numba
import numpy as np
import pytest
from draws import CRITERIA, draw_mixture
from problems import lowered

import gputree.kernels.cuda
from gputree.kernels.jit import team
from gputree.kernels.jit.compile import scalar_form
from gputree.kernels.jit.numba_internals import OPTIONS
from gputree.kernels.jit.structured import Structured
from gputree.runtime import backend

DEVICE = strict.Device("device1")
StrictArray = type(strict.asarray(0))
_unchecked_get = StrictArray.__getitem__

needs_numba_cuda = pytest.mark.skipif(sys.platform != "linux", reason="the test extra has it on Linux only")


def growth_bodies():
    """Every kernel of the CUDA engine."""
    found = pkgutil.walk_packages(gputree.kernels.cuda.__path__, "gputree.kernels.cuda.")
    modules = [import_module(module.name) for module in found]
    return {body for module in modules for body in vars(module).values() if isinstance(body, team.TeamKernel)}


def boosting_bodies():
    """Those that only boosting launches."""
    return {body for body in growth_bodies() if body.function.__module__ == "gputree.kernels.cuda.passes"}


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


def _swap_if(array, at, expected, value):
    old = array[at]
    array[at] = value if old == expected else old
    return old


def _add(array, at, amount):
    old = array[at]
    array[at] += amount
    return old


def _count_bits(bits):
    count = 0
    for place in range(32):
        count += bits >> place & 1
    return count


def _raise_to(array, at, value):
    array[at] = max(array[at], value)


for _primitive, _form in {
    team.barrier: lambda: None,
    team.fence: lambda: None,
    team.prefix: lambda team, value: (0, np.int64(value)),
    team.highest: lambda team, value: value,
    team.anyone: lambda condition: bool(condition),
    team.count_bits: _count_bits,
    team.add: _add,
    team.raise_to: _raise_to,
    team.swap_if: _swap_if,
}.items():
    scalar_form(_primitive, _form, target="cpu")


def _unwrap(argument):
    if isinstance(argument, tuple):
        return argument._make(map(_unwrap, argument))
    return argument.words.view(argument.dtype)[:, 0] if isinstance(argument, Structured) else argument


@cache
def _in_teams_of_one(kernel, kind):
    from gputree.kernels.jit.cuda_launch import type_of

    function = kernel.function

    def run(numbers, words, own, arguments, turn):
        for number in numbers:
            memory = words, words.view(np.float64), words.view(np.int32), words[:0], own
            function(team.Team(1, 0, number, len(numbers), *memory), arguments, turn)

    signature = numba.int64[::1], numba.int64[::1], numba.float64[::1], type_of(kind), numba.int64
    return numba.njit(**OPTIONS)(run).compile(signature)


class SoloLauncher:
    """Runs CUDA kernels on the CPU, as teams of one thread in a shuffled order."""

    launched: ClassVar = {}  # with the kind of each one's arguments

    def __init__(self, arguments):
        self.rebind(arguments)

    def rebind(self, arguments):
        from gputree.kernels.jit.cuda_launch import kind_of

        self.kind, self.arguments = kind_of(arguments), _unwrap(arguments)

    def __call__(self, kernel, n_teams, turn=0, shared_bytes=0, threads=0):
        assert self.launched.setdefault(kernel, self.kind) == self.kind, "it would compile twice"
        numbers, garbage = (
            np.random.default_rng(n_teams).permutation(n_teams),
            np.full(shared_bytes // 8, -77),
        )
        run = _in_teams_of_one(kernel, self.kind)
        run(numbers, garbage, np.full(team.OWN_REALS, np.nan), self.arguments, turn)


def solo_engine():
    """The CUDA engine on NumPy arrays."""
    from gputree.kernels.cuda.engine import CudaEngine

    return type("Solo", (CudaEngine,), {"bind": SoloLauncher})("cpu", 1)


def kernel_problem(seed, sizes):
    return lowered(draw_mixture(seed, sizes, CRITERIA[:4], ("dense", "dense", "categories")))


def use_small_budgets(patch):
    """So that a level takes many rounds, and a round many windows."""
    from gputree.kernels.cuda import allocation

    patch.setattr(allocation, "HISTOGRAM_WORDS", 1)
    patch.setattr(allocation, "WINDOW_CELLS", 500)
    patch.setattr(allocation, "LEFT_WORDS", 1)


def use_wide_codes(patch):
    """As a large table's booster does."""
    patch.setattr("gputree.kernels.cuda.encoding.WIDE_ROWS", 0)
    patch.setattr("gputree.kernels.cuda.encoding.WIDE_NODE_ROWS", 0)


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
