"""Choosing an engine and a device, and running it. The choice never changes the trees."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gputree.formulas.policy import KernelOptions, Plan, kernel_options, make_plan
from gputree.growth.array import grower
from gputree.growth.array.columns import make_columns
from gputree.growth.array.finder import Finder
from gputree.growth.array.sparse import SparseFinder
from gputree.growth.sample import make_sample
from gputree.problem import Array, Rules, Table, Target
from gputree.runtime import devices
from gputree.runtime.backend import keep_freed_memory, to_device_of, to_host
from gputree.runtime.memory import bytes_needed, level_bytes_per_row, require_memory
from gputree.runtime.threads import run_items
from gputree.runtime.warmup import Warmup
from gputree.tree import Tree

ENGINES = ("auto", "array", "fused")
COMPILE_SECONDS, GPU_COMPILE_SECONDS = 12.0, 5.0
# The array engine on NumPy, roughly.
SECONDS_PER_LEVEL, SECONDS_PER_CELL = 4e-4, 1.2e-8
# An estimate, not a measurement: cells x levels from which a GPU repays its start-up and the transfer.
GPU_WORK = 2e9
WATCHED_WORK = 5e7  # cells x channels from which one node could keep Ctrl-C waiting
HOST_BATCH_ROWS, DEVICE_BATCH_ROWS = 1 << 17, 1 << 25  # of the trees that share a level


class Grown(NamedTuple):
    trees: list[Tree]
    engine: str
    device: str


class Job(NamedTuple):
    table: Table
    target: Target
    rules: Rules
    plan: Plan
    seeds: Sequence[int]
    weights: Callable[[int], Array | None]
    n_threads: int
    progress: Callable[[float], None]


def grow(
    table: Table,
    target: Target,
    rules: Rules,
    seeds: Sequence[int],
    weights: Callable[[int], Array | None],
    *,
    engine: str = "auto",
    device: str = "auto",
    n_threads: int = 1,
    progress: Callable[[float], None] | None = None,
) -> Grown:
    """Grow a tree for each seed. ``weights(i)`` gives tree i's row weights, or None."""
    if engine not in ENGINES:
        raise ValueError(f'engine must be "auto", "array" or "fused", not {engine!r}.')
    plan = make_plan(table, target, rules)
    job = Job(table, target, rules, plan, seeds, weights, n_threads, progress or (lambda _: None))
    device = _choose_device(job, device)
    engine = _choose_engine(job, engine, device)
    require_memory(bytes_needed(table, plan, engine, device, min(n_threads, len(seeds))), device)
    with devices.using(device):
        job = job._replace(
            table=replace(
                table,
                values=table.values if sparse.issparse(table.values) else devices.move(table.values, device),
            ),
            target=replace(target, values=devices.move(target.values, device)),
        )
        if engine == "fused" and device == "cpu":
            trees = _grow_on_threads(job)
        else:
            finder = array_finder(job.table, job.target, rules, plan, n_threads)
            if engine == "fused":
                from gputree.kernels.cuda import search as tiles
                from gputree.kernels.jit import cuda_launch as cuda

                finder = tiles.tile_finder(finder, plan, cuda.launch)
            trees = grow_by_level(job, finder)
    if engine == "fused":
        _warmup(kernel_options(job.table, job.plan), device != "cpu").ready = True
    job.progress(1.0)
    return Grown(trees, engine, device)


def _work(job: Job) -> tuple[float, float]:
    """Roughly the levels of a tree, and the cells that all the trees visit in them."""
    values, plan = job.table.values, job.plan
    levels = min(plan.max_depth + 1, 1.3 * math.log2(values.shape[0] + 1))
    cells = 4 * values.nnz if sparse.issparse(values) else values.shape[0] * (plan.n_drawn + 4)
    return levels, levels * cells * len(job.seeds)


def _choose_device(job: Job, device: str) -> str:
    chosen = devices.resolve(device, job.table.values)
    if device != "auto" or chosen != "cpu" or sparse.issparse(job.table.values):
        return chosen
    if _work(job)[1] < GPU_WORK or devices.cuda_problem():
        return chosen
    gpu = devices.resolve("cuda", job.table.values)
    return gpu if bytes_needed(job.table, job.plan, "fused", gpu, 1) <= devices.free_memory(gpu) else chosen


@cache
def _warmup(options: KernelOptions, on_gpu: bool) -> Warmup:
    def kernel() -> Any:
        from gputree.kernels.cpu.scheduler import kernel_for

        return kernel_for(options)

    return Warmup(GPU_COMPILE_SECONDS, None) if on_gpu else Warmup(COMPILE_SECONDS, kernel)


def _choose_engine(job: Job, engine: str, device: str) -> str:
    on_gpu = device != "cpu"
    problem = devices.cuda_compiler_problem() if on_gpu else None
    if engine == "fused" and problem:
        raise RuntimeError(f'engine="fused" cannot run on {device}: {problem}')
    if engine != "auto" or problem:
        return "array" if problem else engine
    levels, cells = _work(job)
    passes = (
        20 * job.plan.n_outputs if job.rules.criterion == "absolute_error" else 1 + job.plan.n_channels / 8
    )
    seconds = levels * SECONDS_PER_LEVEL + cells * passes * SECONDS_PER_CELL / (50 if on_gpu else 1)
    return "fused" if _warmup(kernel_options(job.table, job.plan), on_gpu).pays(seconds) else "array"


def array_finder(table: Table, target: Target, rules: Rules, plan: Plan, n_threads: int) -> Finder:
    keep_freed_memory()
    like = target.values
    if not isinstance(like, np.ndarray) or like.shape[0] * plan.n_features < 1 << 16:
        n_threads = 1
    columns = make_columns(table, like, n_threads)
    directions = None if rules.monotonic is None else to_device_of(np.array(rules.monotonic, np.int64), like)
    by_entry = (
        sparse.issparse(table.values) and not plan.random_splits and rules.criterion != "absolute_error"
    )
    return (SparseFinder if by_entry else Finder)(columns, directions, n_threads)


def grow_by_level(job: Job, finder: Finder) -> list[Tree]:
    """Run the level loop on batches of trees."""
    like, n_trees, trees = job.target.values, len(job.seeds), list[Tree]()
    row_size = job.table.values.nnz // like.shape[0] + 1 if sparse.issparse(job.table.values) else 1
    batch_rows = HOST_BATCH_ROWS
    if n_trees > 1 and not isinstance(like, np.ndarray):
        room = devices.free_memory(devices.location(like)) // 2
        batch_rows = min(DEVICE_BATCH_ROWS, room // level_bytes_per_row(job.plan, "fused"))
    batch = max(1, batch_rows // (like.shape[0] * row_size * (1 + job.plan.n_channels // 8)))
    for first in range(0, n_trees, batch):
        samples = [
            make_sample(job.seeds[index], job.weights(index), like.shape[0], like)
            for index in range(first, min(first + batch, n_trees))
        ]
        for _, members in groupby(samples, lambda sample: sample.integer_weights):
            alike = list(members)

            def progress(share: float, done: int = len(trees), count: int = len(alike)) -> None:
                job.progress((done + share * count) / n_trees)

            trees += grower.grow(finder, job.plan, job.target, alike, job.rules.max_leaf_nodes, progress)
    return trees


def _grow_on_threads(job: Job) -> list[Tree]:
    from gputree.kernels.cpu.encoding import Encoded
    from gputree.kernels.cpu.scheduler import Growth

    n_trees = len(job.seeds)
    table = Encoded(job.table, job.target, job.rules, job.plan, job.n_threads, n_trees)
    shares = [0.0] * job.n_threads  # of the trees under way
    finished = list[None]()

    def grow_tree(index: int, worker: int) -> Tree:
        def report(share: float) -> None:
            shares[worker] = share
            job.progress((len(finished) + sum(shares)) / n_trees)

        weights = job.weights(index)
        sample = make_sample(
            job.seeds[index], None if weights is None else to_host(weights), table.n_rows, job.target.values
        )
        tree = Growth(table, sample, max(1, job.n_threads // n_trees)).grow(report)
        finished.append(None)
        report(0.0)
        return tree

    watch = table.n_rows * table.worst_row_cost * job.plan.n_channels > WATCHED_WORK
    return run_items(grow_tree, n_trees, job.n_threads, watch)
