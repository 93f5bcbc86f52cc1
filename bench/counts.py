"""What a fit asks of a GPU, as the softgpu emulator counts it. Only the host is timed.

A *launch* is one kernel, CuPy's or gputree's, and a *wait* is the host stopping for the device. *Bytes* are
the distinct 32-byte sectors that each block of threads touches, which is about what would pass through L2.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from statistics import median
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from bench import fresh
from bench.cubins import compile_for_h100
from bench.race import Settings
from bench.results import Result
from bench.tables import Data, Source

DEPTH, BOOSTED_DEPTH, EARLY_ROUNDS = 8, 6, 80


@dataclass(frozen=True)
class Emulated:
    name: str
    facts: Callable[[Source, Settings], dict[str, float]]
    source: Source
    tags: tuple[str, ...] = ()
    held_out: bool = False

    def measure(self, settings: Settings) -> Result:
        if not find_spec("softgpu"):
            return Result(f"{self.name}: not measured, since softgpu cannot be imported", list(self.tags))
        return Result(self.name, list(self.tags), facts=self.facts(self.source, settings))


def with_flipped_labels(data: Data) -> Data:
    """A tenth of them, of two classes."""
    return replace(data, y=data.y ^ (np.random.default_rng(0).random(len(data.y)) < 0.1))


def fitting(data: Data, family: str = "DecisionTree", **params: Any) -> Callable[[], Any]:
    """A fit whose arrays are on the device already. A frame stays on the host."""
    import cupy

    import gputree

    kind = getattr(gputree, family + ("Classifier" if data.n_classes else "Regressor"))
    model = kind(**{"engine": "fused", "device": "cuda", "random_state": 0} | params)
    X, y = map(cupy.asarray, (data.X, data.y)) if isinstance(data.X, np.ndarray) else (data.X, data.y)
    return lambda: model.fit(X, y, data.weights)


def count(data: Data, family: str = "DecisionTree", **params: Any) -> Any:
    import softgpu

    fit = fitting(data, family, **params)
    fit()  # compiles
    with softgpu.count() as counts:
        fit()
    return counts


def per_level(source: Source, settings: Settings, engine: str = "fused") -> dict[str, float]:
    """A whole fit, with its set-up, over its depth."""
    data = source.load(settings.scale)
    counts = count(data, max_depth=DEPTH, engine=engine)
    return {
        "launches": counts.total("launches") / DEPTH,
        "waits": counts.waits / DEPTH,
        "bytes per cell": counts.total("l2") / data.X.size / DEPTH,
    }


def per_boosted_level(source: Source, settings: Settings, **params: Any) -> dict[str, float]:
    """All the work of two more rounds, over their depth. So set-up is left out, but not a round's passes."""
    data, params = source.load(settings.scale), {"max_depth": BOOSTED_DEPTH} | params
    fewer, more = (count(data, "GradientBoosting", n_estimators=n_rounds, **params) for n_rounds in (1, 3))
    on_cpu = fitting(data, "GradientBoosting", n_estimators=3, engine="array", device="cpu", **params)()
    members = on_cpu.estimators_[1:].ravel()
    n_trees, n_levels = len(members), sum(member.get_depth() for member in members)
    return {
        "launches": (more.total("launches") - fewer.total("launches")) / n_levels,
        "waits": (more.waits - fewer.waits) / n_levels,
        "kB over the bus per tree": (more.bus_bytes - fewer.bus_bytes) / n_trees / 1e3,
    }


def late_round(source: Source, settings: Settings) -> dict[str, float]:
    """One more round, after the CPU has left a booster little to gain. Then the most bins stay open."""
    import cupy

    import gputree
    from gputree.kernels.cuda import journal, workspace

    def note(taken: journal.Journal) -> Any:
        n_sorted.extend(int(counts[workspace.N_CELLS]) for counts in taken.counts)
        return take(taken)

    data, take, n_sorted = source.load(settings.scale), journal.Journal.take, list[int]()
    model = gputree.GradientBoostingClassifier(
        n_estimators=EARLY_ROUNDS, max_depth=BOOSTED_DEPTH, random_state=0, engine="fused", device="cpu"
    ).fit(data.X, data.y)
    model.set_params(warm_start=True, n_estimators=EARLY_ROUNDS + 1, device="cuda")
    with mock.patch.object(journal.Journal, "take", note):
        model.fit(cupy.asarray(data.X), cupy.asarray(data.y))
    return {"percent of cells sorted": 100 * sum(n_sorted) / data.X.size / BOOSTED_DEPTH}


def host_time(source: Source, settings: Settings) -> dict[str, float]:
    """Of the level loop. It is run again without the emulator's kernels, on the counts that they gave."""
    from gputree.kernels.cuda import grower
    from gputree.kernels.jit import cuda_launch

    def record(counts: Any) -> np.ndarray:
        answers.append(counts.get())
        return answers[-1]

    def replay(growth: grower.Growth, progress: Any) -> None:
        launches, replies = list[None](), iter(answers)
        driver = SimpleNamespace(cuLaunchKernel=lambda *_: (launches.append(None),))
        with (
            mock.patch.object(cuda_launch, "driver", driver),
            mock.patch.object(grower, "to_host", lambda _: next(replies)),
        ):
            start = time.perf_counter()
            grow(growth, progress)
            times.append((time.perf_counter() - start) / len(launches))
        raise InterruptedError  # since there is no tree to lay out

    fit, grow = fitting(source.load(settings.scale), max_depth=DEPTH), grower.Growth.grow
    answers, times = list[np.ndarray](), list[float]()
    with mock.patch.object(grower, "to_host", record):
        fit()
    for _ in range(settings.repeats):
        with mock.patch.object(grower.Growth, "grow", replay), suppress(InterruptedError):
            fit()
    return {"microseconds per launch": 1e6 * median(times)}


def forest_launches(source: Source, settings: Settings) -> dict[str, float]:
    data = source.load(settings.scale).head(5_000)
    return {
        f"{size} trees": count(data, "RandomForest", n_estimators=size).total("launches") for size in (4, 32)
    }


def memory(source: Source, settings: Settings) -> dict[str, float]:
    """Of CuPy's pool, at its highest: in all, and less 2 bytes a cell and 64 a row."""
    import cupy

    data, pool = source.load(settings.scale), cupy.get_default_memory_pool()
    fit = fitting(data, max_depth=DEPTH)
    pool.free_all_blocks()
    before = pool.total_bytes()
    fit()
    peak = pool.total_bytes() - before
    return {"peak, MB": peak / 1e6, "fixed part, MB": (peak - 2 * data.X.size - 64 * len(data.y)) / 1e6}


def bytes_per_row(source: Source, settings: Settings) -> dict[str, float]:
    """In use during a level, beyond the table, its codes and the targets.

    It is the growth from half of the rows to all of them, with the fixed budget at its least.
    """
    import cupy

    from gputree.kernels.cuda import allocation, grower

    def note(growth: grower.Growth) -> None:
        inputs = growth.work.buckets.codes, growth.rows.labels, growth.rows.targets
        used.append(cupy.get_default_memory_pool().used_bytes() - sum(array.nbytes for array in inputs))
        raise InterruptedError

    data, used = source.load(settings.scale), list[int]()
    data = replace(data, weights=np.random.default_rng(0).uniform(1, 2, len(data.y)))
    parts = data.head(len(data.y) // 2), data
    for part in parts:
        fit = fitting(part, max_depth=DEPTH)
        with (
            mock.patch.object(grower.Growth, "summarise", note),
            mock.patch.object(allocation, "HISTOGRAM_WORDS", 1),
            suppress(InterruptedError),
        ):
            before = cupy.get_default_memory_pool().used_bytes()
            fit()
        used[-1] -= before
    return {"bytes per row": (used[1] - used[0]) / (len(parts[1].y) - len(parts[0].y))}


def registers(source: Source, settings: Settings) -> dict[str, float]:
    """Of the kernels that this table's fit launches."""
    from gputree.kernels.jit.cuda_launch import Launcher

    def note(launcher: Launcher, kernel: Any, *arguments: Any, **shape: Any) -> None:
        kinds[kernel] = launcher.kind
        launch(launcher, kernel, *arguments, **shape)

    kinds, launch = dict[Any, Any](), Launcher.__call__
    with mock.patch.object(Launcher, "__call__", note):
        fitting(source.load(settings.scale), max_depth=3)()
    compiled = {kernel.function.__name__: compile_for_h100(kernel, kind) for kernel, kind in kinds.items()}
    return {
        "registers for histograms": compiled["fill_bins"].registers,
        "registers": max(each.registers for each in compiled.values()),
        "bytes spilled": sum(each.stack_bytes for each in compiled.values()),
    }


def second_process(source: Source, settings: Settings) -> dict[str, float]:
    with fresh.new_machine(settings) as machine:
        first, second = (machine.run(fresh.count_compilations) for _ in range(2))
    return fresh.prefixed("first", first) | fresh.prefixed("second", second)
