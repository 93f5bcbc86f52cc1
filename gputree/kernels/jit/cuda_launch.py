"""Compiling and launching CUDA kernels. The only module that imports numba-cuda."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from itertools import accumulate, chain, pairwise
from pkgutil import resolve_name
from typing import Any

import numba
import numpy as np
from cuda.bindings import driver

from gputree.formulas import elementwise
from gputree.kernels.jit import team as teams
from gputree.kernels.jit.compile import Body, address_of, int64, no_inline, renamed
from gputree.kernels.jit.numba_internals import (
    OPTIONS,
    abbreviated,
    cuda_parameters,
    specialise_on_cuda,
    tuple_type,
)
from gputree.kernels.jit.structured import Structured
from gputree.kernels.jit.team import LARGE_TEAM, OWN_REALS, WARP, Team, TeamKernel

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs this name, which NumPy 2.5 dropped
cuda: Any = import_module("numba.cuda")  # which is numba-cuda's
BODY_THREADS = 128
ALL_LANES = 0xFFFFFFFF

libdevice, overload = import_module("numba.cuda.libdevice"), import_module("numba.cuda.extending").overload


def _cuda_form(primitive: Callable[..., Any], form: Callable[..., Any]) -> None:
    overload(primitive, jit_options={"forceinline": True, **OPTIONS}, strict=False)(lambda *_: form)


@import_module("numba.cuda.extending").intrinsic
def _keep_loops_rolled(_: Any) -> Any:
    """Most loops are short, and unrolling them would cost more registers than a thread may have."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return numba.none(), emit


def _prefix(team: Team, value: int) -> tuple[int, int]:
    lane, through = team.rank & (WARP - 1), int64(value)
    for doubling in range(5):
        earlier = cuda.shfl_up_sync(ALL_LANES, through, 1 << doubling)
        through += earlier if lane >= 1 << doubling else 0
    before, whole = through - value, cuda.shfl_sync(ALL_LANES, through, WARP - 1)
    if team.size > WARP:
        by_warp = team.by_warp
        by_warp[team.rank >> 5], whole = whole, 0
        cuda.syncthreads()
        for warp in range(team.size >> 5):
            before += by_warp[warp] if warp < team.rank >> 5 else 0
            whole += by_warp[warp]
        cuda.syncthreads()
    return before, whole


def _highest(team: Team, value: float) -> float:
    for doubling in range(5):
        value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, 1 << doubling))
    if team.size > WARP:
        team.by_warp[team.rank >> 5] = np.float64(value).view(np.int64)
        cuda.syncthreads()
        for warp in range(team.size >> 5):
            value = max(value, np.int64(team.by_warp[warp]).view(np.float64))
        cuda.syncthreads()
    return value


overload(no_inline, inline="always")(lambda: lambda: None)  # a real call passes arrays through local memory
_cuda_form(elementwise.times, lambda left, right: libdevice.dmul_rn(left, right))
_cuda_form(elementwise.to_int, lambda value: libdevice.double2ll_rn(value))
_cuda_form(teams.barrier, lambda: cuda.syncthreads())
_cuda_form(teams.fence, lambda: cuda.threadfence())
_cuda_form(teams.prefix, _prefix)
_cuda_form(teams.highest, _highest)
_cuda_form(teams.anyone, lambda condition: cuda.syncthreads_or(np.int32(condition)) != 0)
_cuda_form(teams.count_bits, lambda bits: cuda.popc(bits))
_cuda_form(teams.add, lambda array, at, amount: cuda.atomic.add(array, at, amount))
_cuda_form(teams.raise_to, lambda array, at, value: cuda.atomic.max(array, at, value))
_cuda_form(teams.swap_if, lambda array, at, expected, value: cuda.atomic.cas(array, at, expected, value))


def dispatcher_of(kernel: Body | TeamKernel) -> Any:
    """Its first argument is a ``Body``'s number of items, or a ``TeamKernel``'s last argument."""
    function, threads = kernel.function, getattr(kernel, "threads", 0)
    own_shape = threads or LARGE_TEAM, OWN_REALS

    def run_item(n_items: int, args: tuple[Any, ...]) -> None:
        item = cuda.grid(1)
        if item < n_items:
            function(item, *args)

    def run_team(turn: int, args: tuple[Any, ...]) -> None:
        team = Team(
            int64(threads if threads else cuda.blockDim.x), int64(cuda.threadIdx.x),
            int64(cuda.blockIdx.x), int64(cuda.gridDim.x),
            cuda.shared.array(0, np.int64), cuda.shared.array(0, np.float64), cuda.shared.array(0, np.int32),
            cuda.shared.array(WARP, np.int64), cuda.shared.array(own_shape, np.float64)[cuda.threadIdx.x],
        )  # fmt: skip
        _keep_loops_rolled()
        function(team, args, turn)

    if isinstance(kernel, Body):
        return cuda.jit(renamed(run_item, function.__name__))
    return cuda.jit(renamed(run_team, function.__name__), max_registers=kernel.registers)


def kind_of(argument: Any) -> Any:
    """All that decides an argument's type. Numba would take a millisecond to find that of nested tuples."""
    if isinstance(argument, Structured):
        return np.ndarray, argument.dtype, 1, "C"
    if isinstance(argument, tuple):
        return type(argument), *map(kind_of, argument)
    if getattr(argument, "ndim", 0):
        return np.ndarray, argument.dtype, argument.ndim, "C" if argument.flags.c_contiguous else "A"
    return (type(argument),)


def type_of(kind: Any) -> Any:
    outer, *inner = kind
    if outer is np.ndarray:
        return numba.types.Array(numba.from_dtype(inner[0]), *inner[1:])
    return tuple_type([*map(type_of, inner)], outer) if inner else numba.typeof(outer())


@cache
def _compiled(kind: Any, device: int) -> dict[Body | TeamKernel, Any]:
    """The kernels that are ready for these arguments: each one's function, and the handle that it owns."""
    return {}


def _obtain(kernel: Body | TeamKernel, kind: Any, device: int) -> Any:
    elsewhere = partial(_obtain_at, address_of(kernel.function), kind, device)
    signature = numba.int64, abbreviated(type_of(kind)) if isinstance(kernel, TeamKernel) else type_of(kind)
    return specialise_on_cuda(dispatcher_of(kernel), signature, cuda.gpus[device], elsewhere)


def _obtain_at(address: str, kind: Any, device: int) -> None:
    _obtain(resolve_name(address), kind, device)


class Launcher:
    """Queues kernels that share their arguments, on CuPy's current device and stream, and does not wait.

    numba-cuda's own launch would convert the arguments each time, which takes longer than most kernels.
    """

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        import cupy

        self.arguments, self.kind = arguments, kind_of(arguments)  # which must outlive the launches
        self.device, self.stream = cupy.cuda.Device().id, cupy.cuda.get_current_stream().ptr
        cupy.cuda.runtime.setDevice(self.device)  # a new thread has no context until then
        self.ready = _compiled(self.kind, self.device)
        parts = [[0], *(cuda_parameters((part,)) for part in arguments)]  # the turn comes first
        self.values, self.ends = np.array([*chain(*parts)], np.int64), [*accumulate(map(len, parts))]
        self.pointers = self.values.ctypes.data + 8 * np.arange(len(self.values))
        self.address = self.pointers.ctypes.data

    def rebind(self, arguments: tuple[Any, ...]) -> None:
        """Take others of the same kind."""
        for old, new, (start, stop) in zip(self.arguments, arguments, pairwise(self.ends), strict=True):
            if old is not new:
                self.values[start:stop] = cuda_parameters((new,))
        self.arguments = arguments

    def __call__(
        self, kernel: Body | TeamKernel, n_teams: int, turn: int = 0, shared_bytes: int = 0, threads: int = 0
    ) -> None:
        if kernel not in self.ready:
            function = _obtain(kernel, self.kind, self.device)
            self.ready[kernel] = function, driver.CUfunction(int(function.handle))
        self.values[0] = turn
        shape = n_teams, 1, 1, getattr(kernel, "threads", 0) or threads, 1, 1
        (status,) = driver.cuLaunchKernel(
            self.ready[kernel][1], *shape, shared_bytes, self.stream, self.address, 0
        )
        if status:
            raise RuntimeError(f"CUDA could not launch {kernel.function.__name__}: {status.name}")


def launch(body: Body, n_items: int, *args: Any) -> None:
    """Queue the items, a thread for each."""
    if n_items:
        Launcher(args)(body, -(-n_items // BODY_THREADS), n_items, threads=BODY_THREADS)
