"""Choosing an engine and a device, and running it. The choice never changes the trees."""

import math
from typing import Any, NamedTuple

from scipy.sparse import issparse

from gputree.formulas.plan import Plan, kernel_options, make_plan
from gputree.growth.array.engine import ArrayEngine
from gputree.growth.engine import Engine, Progress, unreported
from gputree.growth.sample import Samples
from gputree.problem import Rules, Table, Target
from gputree.runtime import devices
from gputree.runtime.memory import free_memory, require_memory
from gputree.runtime.settings import Settings, resolve_engine
from gputree.runtime.warmup import warmup_of
from gputree.tree import Tree

CPU_COMPILE_SECONDS, GPU_COMPILE_SECONDS = 12.0, 5.0
# The array engine on NumPy, roughly, and how much quicker a GPU passes over its cells.
SECONDS_PER_LEVEL, SECONDS_PER_CELL, GPU_SPEED = 4e-4, 1.2e-8, 50
GPU_WORK = 2e9  # an estimate: cells x levels from which a GPU repays its start-up and the transfer


class Grown(NamedTuple):
    trees: list[Tree]
    engine: str
    device: str


def grow(
    table: Table, target: Target, rules: Rules, samples: Samples, settings: Settings,
    progress: Progress = unreported,
) -> Grown:  # fmt: skip
    """Grow a tree for each sample."""
    plan, n_trees = make_plan(table, target, rules), len(samples.seeds)
    engine = choose_engine(table, plan, n_trees, settings)
    require_memory(engine.bytes_needed(table, plan, n_trees), engine.device)
    trees = engine.grow(engine.encode(table), target, plan, samples, progress)
    warmup_of(engine.device != "cpu", kernel_options(table, plan)).ready |= engine.name == "fused"
    return Grown(trees, engine.name, engine.device)


def choose_engine(table: Table, plan: Plan, n_trees: int, settings: Settings) -> Engine[Any]:
    """The engine that will really run."""
    values, options = table.values, kernel_options(table, plan)
    levels = min(plan.max_depth + 1, 1.3 * math.log2(values.shape[0] + 1))
    cells = n_trees * levels * (4 * values.nnz if issparse(values) else values.shape[0] * (plan.n_drawn + 4))
    passes = 20 * plan.n_outputs if plan.by_median else 1 + plan.n_channels / 8

    def kernel_pays(on_gpu: bool) -> bool:
        saved = levels * SECONDS_PER_LEVEL + cells * passes * SECONDS_PER_CELL / (GPU_SPEED if on_gpu else 1)
        compiling = GPU_COMPILE_SECONDS if on_gpu else CPU_COMPILE_SECONDS
        return warmup_of(on_gpu, options).pays(saved, compiling, lambda: _fused(on_gpu).kernel(options))

    def engine_on(device: str) -> Engine[Any]:
        name, on_gpu = resolve_engine(settings.engine, device), device != "cpu"
        may_fuse = name != "array" and (options.run_on_cuda or not on_gpu)
        kind = _fused(on_gpu) if may_fuse and (name == "fused" or kernel_pays(on_gpu)) else ArrayEngine
        return kind(device, settings.n_threads)

    device = devices.resolve(settings.device, values)
    is_free = settings.device == "auto" and device == "cpu" and not issparse(values)
    if is_free and cells >= GPU_WORK and not devices.cuda_problem():
        engine = engine_on(devices.resolve("cuda", values))
        if engine.bytes_needed(table, plan, n_trees) <= free_memory(engine.device):
            return engine
    return engine_on(device)


def _fused(on_gpu: bool) -> Any:
    """The fused engine's class, which also names its ``kernel``. Imports Numba."""
    if on_gpu:
        from gputree.kernels.cuda.engine import CudaEngine

        return CudaEngine
    from gputree.kernels.cpu.engine import CpuEngine

    return CpuEngine
