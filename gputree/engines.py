"""Choosing an engine and a device, and running it. The choice never changes the trees."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gputree.formulas.plan import KernelOptions, Plan, kernel_options, make_plan
from gputree.growth.array.engine import ArrayEngine
from gputree.growth.costs import SECONDS_PER_BYTE, Cost
from gputree.growth.engine import Engine, Progress, unreported
from gputree.growth.rehearsal import made_up_fits, made_up_rounds
from gputree.growth.sample import Samples
from gputree.problem import Rules, Table, Target
from gputree.runtime import devices
from gputree.runtime.compiling import NotStored, sheltered
from gputree.runtime.memory import free_memory, releasing_memory, require_memory
from gputree.runtime.settings import Settings, resolve_engine
from gputree.runtime.warmup import Warmup, warmup_of
from gputree.tree import Tree

GPU_START_SECONDS = 2.0  # to import CuPy, open a device and load kernels
CUPY_COMPILE_SECONDS = 20.0  # that the array engine's operations may take, the first time ever
GPU_MARGIN = 2  # a host table goes to a GPU that is expected to be this much quicker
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
    plan = make_plan(table, target, rules)

    def work(engine: Engine[Any], report: Progress) -> Grown:
        return Grown(
            engine.grow(engine.encode(table), target, plan, samples, report), engine.name, engine.device
        )

    return run(table, plan, len(samples.seeds), settings, work, progress)


def run[Result](
    table: Table, plan: Plan, n_trees: int, settings: Settings,
    work: Callable[[Engine[Any], Progress], Result], progress: Progress,
) -> Result:  # fmt: skip
    """Call ``work``, which grows so many trees. It may be stopped, and called again with another engine."""
    engine, options = choose_engine(table, plan, n_trees, settings), kernel_options(table, plan)
    device, warmup = engine.device, warmup_for(engine.device, options)

    def work_with(kind: type[Engine[Any]], report: Progress = progress) -> Result:
        engine = kind(device, settings.n_threads)
        require_memory(engine.bytes_needed(table, plan, n_trees), device)
        return releasing_memory(lambda: work(engine, report), device)

    def with_kernels(may_wait: bool) -> Result:
        return warmup.run(lambda: work_with(_fused(device != "cpu")), may_wait)

    def as_chosen(may_wait: bool) -> Result:
        return with_kernels(may_wait) if engine.name == "fused" else work_with(ArrayEngine)

    is_auto = _engine_name(settings, device, options) == "auto"
    if device != devices.resolve(settings.device, table.values):  # a GPU was chosen over the CPU
        with suppress(NotStored, MemoryError):
            return as_chosen(may_wait=not is_auto)
        return run(table, plan, n_trees, settings._replace(device="cpu"), work, progress)
    if not is_auto:
        return as_chosen(may_wait=True)

    def without_kernels(report: Progress) -> Result:
        start = monotonic()
        with suppress(MemoryError):
            result = work_with(ArrayEngine, report)
            warmup.lose(monotonic() - start)
            return result
        return with_kernels(may_wait=True)  # they need less memory, and waiting is better than failing

    if engine.name == "array":
        with suppress(_KernelsPay):
            return without_kernels(_watching(warmup, progress))
    with suppress(NotStored):
        return with_kernels(may_wait=False)
    return without_kernels(progress)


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
    values, options, cost = table.values, kernel_options(table, plan), Cost.of(table, plan, n_trees)

    def engine_on(device: str) -> Engine[Any]:
        name, warmup = _engine_name(settings, device, options), warmup_for(device, options)
        saved = warmup.lost_seconds + cost.seconds("array", device != "cpu")
        is_fused = name == "fused" or (name == "auto" and warmup.pays(saved))
        return (_fused(device != "cpu") if is_fused else ArrayEngine)(device, settings.n_threads)

    engine = engine_on(devices.resolve(settings.device, values))
    if settings.device != "auto" or engine.device != "cpu" or issparse(values):
        return engine

    def beats_the_cpu(name: str) -> bool:
        seconds = GPU_MARGIN * (cost.seconds(name, True) + values.nbytes * SECONDS_PER_BYTE)
        seconds += 0 if devices.has_tried_cuda() else GPU_START_SECONDS
        seconds += CUPY_COMPILE_SECONDS if name == "array" else 0
        return seconds < cost.seconds(engine.name, False, settings.n_threads)

    if not beats_the_cpu("fused" if options.run_on_cuda else "array") or devices.cuda_problem():
        return engine
    rival = engine_on(devices.resolve("cuda", values))
    if beats_the_cpu(rival.name):
        return rival if rival.bytes_needed(table, plan, n_trees) <= free_memory(rival.device) else engine
    warmup = warmup_for(rival.device, options)
    if _engine_name(settings, rival.device, options) == "auto" and not warmup.is_stored():
        warmup.order()
    return engine


def _engine_name(settings: Settings, device: str, options: KernelOptions) -> str:
    name = resolve_engine(settings.engine, device)
    return name if device == "cpu" or options.run_on_cuda else "array"


def warmup_for(device: str, options: KernelOptions) -> Warmup:
    return warmup_of(rehearse_fits, device, options)


def rehearse_fits(device: str, options: KernelOptions) -> None:
    engine = _fused(device != "cpu")(device, 1)
    if options.boosting:
        with devices.using(device):
            made_up_rounds(engine, options)
    if device != "cpu" or not options.boosting:  # most of a CPU's rounds have a kernel of their own
        list(made_up_fits(engine, options))


@cache
@sheltered
def _fused(on_gpu: bool) -> Any:
    """The fused engine's class. Imports Numba."""
    if on_gpu:
        from gputree.kernels.cuda.engine import CudaEngine

        return CudaEngine
    from gputree.kernels.cpu.engine import CpuEngine

    return CpuEngine
