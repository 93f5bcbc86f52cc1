"""Choosing an engine and a device, and running it. The choice never changes the trees."""

import math
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gputree.formulas.criteria import ENTROPY, POISSON
from gputree.formulas.plan import KernelOptions, Plan, kernel_options, make_plan
from gputree.growth.array.engine import ArrayEngine
from gputree.growth.engine import Engine, Progress, unreported
from gputree.growth.rehearsal import made_up_fits
from gputree.growth.sample import Samples
from gputree.problem import Rules, Table, Target
from gputree.runtime import devices
from gputree.runtime.compiling import NotStored, sheltered
from gputree.runtime.memory import free_memory, require_memory
from gputree.runtime.settings import Settings, resolve_engine
from gputree.runtime.warmup import Warmup, warmup_of
from gputree.tree import Tree

# The array engine on NumPy, roughly, and how much quicker a GPU passes over its cells.
SECONDS_PER_LEVEL, SECONDS_PER_CELL, GPU_SPEED = 4e-4, 1e-8, 50
SPARSE_DEPTH = 10  # over a dense table's, since a split sheds few rows
GPU_WORK = 2e9  # an estimate: cells x levels from which a GPU repays its start-up and the transfer
LONG_SECONDS = 20.0  # a fit that has run for this long has its kernels compiled meanwhile
KERNEL_SPEED = 3  # over the array engine's, at the least


class Grown(NamedTuple):
    trees: list[Tree]
    engine: str
    device: str


@np.errstate(under="ignore")
def grow(
    table: Table, target: Target, rules: Rules, samples: Samples, settings: Settings,
    progress: Progress = unreported,
) -> Grown:  # fmt: skip
    """Grow a tree for each sample."""
    plan, n_trees = make_plan(table, target, rules), len(samples.seeds)
    engine, options = choose_engine(table, plan, n_trees, settings), kernel_options(table, plan)
    device, warmup = engine.device, warmup_for(engine.device, options)

    def grow_with(kind: type[Engine[Any]], report: Progress = progress) -> Grown:
        engine = kind(device, settings.n_threads)
        require_memory(engine.bytes_needed(table, plan, n_trees), device)
        return Grown(engine.grow(engine.encode(table), target, plan, samples, report), engine.name, device)

    def with_kernels(may_wait: bool) -> Grown:
        return warmup.run(lambda: grow_with(_fused(device != "cpu")), may_wait)

    if _engine_name(settings, device, options) != "auto":
        return with_kernels(may_wait=True) if engine.name == "fused" else grow_with(ArrayEngine)
    may_wait, start = False, monotonic()
    if engine.name == "array":
        try:
            grown = grow_with(ArrayEngine, _watching(warmup, progress))
            warmup.lose(monotonic() - start)
            return grown
        except _KernelsPay:
            pass
        except MemoryError:  # the kernels need less, and waiting is better than failing
            may_wait = True
    with suppress(NotStored):
        return with_kernels(may_wait)
    return grow_with(ArrayEngine)


class _KernelsPay(Exception):
    """Starting again with kernels is quicker than going on without."""


def _watching(warmup: Warmup, progress: Progress) -> Progress:
    """For a fit that outlasts the compiler, or takes longer than ``choose_engine`` thought."""
    start = monotonic()

    def report(fraction: float) -> None:
        progress(fraction)
        spent = monotonic() - start
        left = spent * (1 / max(fraction, 1 / 3) - 1)  # a deep tree reports little at first
        if not warmup.ready and warmup.pays(left - (spent + left) / KERNEL_SPEED):
            raise _KernelsPay
        if spent >= LONG_SECONDS and not warmup.is_stored():
            warmup.order()

    return report


def choose_engine(table: Table, plan: Plan, n_trees: int, settings: Settings) -> Engine[Any]:
    """The engine that will really run."""
    values, options = table.values, kernel_options(table, plan)
    levels, passes = _likely_levels(table, plan), _passes(plan)
    cells = n_trees * levels * (4 * values.nnz if issparse(values) else values.shape[0] * (plan.n_drawn + 4))

    def kernel_pays(device: str) -> bool:
        speed, warmup = 1 if device == "cpu" else GPU_SPEED, warmup_for(device, options)
        saved = levels * SECONDS_PER_LEVEL + cells * passes * SECONDS_PER_CELL / speed
        return warmup.pays(warmup.lost_seconds + saved)

    def engine_on(device: str) -> Engine[Any]:
        name = _engine_name(settings, device, options)
        is_fused = name == "fused" or (name == "auto" and kernel_pays(device))
        return (_fused(device != "cpu") if is_fused else ArrayEngine)(device, settings.n_threads)

    device = devices.resolve(settings.device, values)
    is_free = settings.device == "auto" and device == "cpu" and not issparse(values)
    if is_free and cells >= GPU_WORK and not devices.cuda_problem():
        engine = engine_on(devices.resolve("cuda", values))
        if engine.bytes_needed(table, plan, n_trees) <= free_memory(engine.device):
            return engine
    return engine_on(device)


def _likely_levels(table: Table, plan: Plan) -> float:
    n_leaves = table.values.shape[0] / plan.min_leaf
    balanced = math.log2(min(n_leaves, plan.max_leaves or n_leaves) + 1)
    return min(plan.max_depth + 1, 1.3 * balanced * (SPARSE_DEPTH if issparse(table.values) else 1))


def _passes(plan: Plan) -> float:
    """The array engine's work on a cell, where a small gini tree's is about 1."""
    if plan.by_median:
        return 40 * plan.n_outputs
    takes_logs = plan.criterion in (ENTROPY, POISSON)
    doublings = sum([takes_logs, not plan.classify, plan.random_splits])
    return (1 + plan.n_channels / 8) * 2**doublings


def _engine_name(settings: Settings, device: str, options: KernelOptions) -> str:
    name = resolve_engine(settings.engine, device)
    return name if device == "cpu" or options.run_on_cuda else "array"


def warmup_for(device: str, options: KernelOptions) -> Warmup:
    return warmup_of(rehearse_fits, device, options)


def rehearse_fits(device: str, options: KernelOptions) -> None:
    list(made_up_fits(_fused(device != "cpu")(device, 1), options))


@cache
@sheltered
def _fused(on_gpu: bool) -> Any:
    """The fused engine's class. Imports Numba."""
    if on_gpu:
        from gputree.kernels.cuda.engine import CudaEngine

        return CudaEngine
    from gputree.kernels.cpu.engine import CpuEngine

    return CpuEngine
