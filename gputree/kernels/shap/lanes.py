"""Lanes for a body that both devices run. A CPU's item has eight, and a GPU's thread has one: a number."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from gputree.formulas.elementwise import times
from gputree.formulas.shapley import product
from gputree.kernels.jit import simd
from gputree.kernels.jit.compile import inline, int64, scalar_form
from gputree.problem import Array


class Scratch(NamedTuple):
    """An item's numbered *registers*, each of which holds a float64 for every lane."""

    cells: Array
    origin: int
    stride: int


def width() -> Any:
    """The lanes of an item."""


def scratch_of(cells: Array, item: int, n_items: int) -> Any:
    """A GPU's threads interleave their registers. A CPU's items take turns at one set, on cache lines."""


def load(array: Array, at: int) -> Any:
    """The lanes that start at ``array[at]``."""


def store(array: Array, at: int, lanes: Any) -> None:
    """The opposite of ``load``."""


def splat(number: float) -> Any:
    """The number in every lane."""


def pick(flags: Any, chosen: Any, other: Any) -> Any:
    """``chosen`` in the flagged lanes, and ``other`` in the rest."""


def _store_one(array: Array, at: int, number: float) -> None:
    array[np.uint64(at)] = number


@intrinsic
def _unfused_product(_: Any, left: Any, right: Any) -> Any:
    return simd.REALS(simd.REALS, simd.REALS), lambda _, builder, __, args: builder.fmul(*args)


def _aligned(cells: Array, item: int, n_items: int) -> Scratch:
    return Scratch(cells, -int64(cells.ctypes.data) // 8 % simd.WIDTH, simd.WIDTH)


def _forms(primitive: Callable[..., Any], on_gpu: Callable[..., Any], on_cpu: Callable[..., Any]) -> None:
    scalar_form(primitive, on_gpu)
    scalar_form(primitive, on_cpu, target="cpu")


_forms(width, lambda: 1, lambda: simd.WIDTH)
_forms(scratch_of, lambda cells, item, n_items: Scratch(cells, item, n_items), _aligned)
_forms(load, lambda array, at: array[np.uint64(at)], lambda array, at: simd.load(array, at))
_forms(store, _store_one, lambda array, at, lanes: simd.store(array, at, lanes))
_forms(splat, lambda number: number, lambda number: simd.splat(number))
_forms(pick, lambda flag, one, other: one if flag else other, lambda flags, a, b: simd.pick(flags, a, b))
_forms(product, lambda left, right: times(left, right), lambda left, right: _unfused_product(left, right))


@inline
def cell(scratch: Scratch, register: int, lane: int) -> Any:
    """Where one lane of a register is in ``scratch.cells``."""
    return np.uint64(scratch.origin + register * scratch.stride + lane)


@inline
def get(scratch: Scratch, register: int) -> Any:
    return load(scratch.cells, cell(scratch, register, 0))


@inline
def put(scratch: Scratch, register: int, lanes: Any) -> None:
    store(scratch.cells, cell(scratch, register, 0), lanes)
