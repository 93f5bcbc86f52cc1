"""Cases that need a new interpreter: starting cold, and the tests on a GPU.

``python -m bench.fresh SCRIPT ARGUMENT ...`` is that interpreter, where SCRIPT names a function of this file.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from bench import tables
from bench.race import Settings
from bench.results import Result

ROOT = Path(__file__).parent.parent
PATIENCE = 120  # seconds, for kernels to arrive


@dataclass(frozen=True)
class Machine:
    """Runs scripts in new processes that share a kernel cache, as after installing."""

    cache: Path
    settings: Settings

    def run(self, script: Callable[..., Any], *arguments: object) -> dict[str, float]:
        command = [sys.executable, "-m", "bench.fresh", script.__name__, *map(str, arguments)]
        environment = os.environ | {
            "NUMBA_CACHE_DIR": str(self.cache),
            "OMP_NUM_THREADS": str(self.settings.threads),
            "GPUTREE_BACKGROUND_COMPILE": "1",
        }
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))

    def wait_for_the_child(self) -> None:
        def is_ours(process: psutil.Process) -> bool:
            return any(word.startswith(str(self.cache)) for word in process.info["cmdline"] or ())

        psutil.wait_procs(list(filter(is_ours, psutil.process_iter(["cmdline"]))), PATIENCE)


@contextmanager
def new_machine(settings: Settings) -> Iterator[Machine]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        yield (machine := Machine(Path(cache), settings))
    machine.wait_for_the_child()  # which ends once its folder is gone


def prefixed(prefix: str, facts: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}: {name}": value for name, value in facts.items()}


@dataclass(frozen=True)
class ColdStart:
    """Fits in successive processes that share a kernel cache, which starts empty."""

    name: str
    table: str
    engine: str
    processes: tuple[str, ...]
    tags: tuple[str, ...] = ()
    held_out: bool = False

    def measure(self, settings: Settings) -> Result:
        result = Result(self.name, list(self.tags))
        with new_machine(settings) as machine:
            for process in self.processes:
                facts = machine.run(time_first_fits, self.table, self.engine, settings.scale)
                result.facts |= prefixed(process, facts)
            machine.wait_for_the_child()
            result.facts["kernels compiled"] = len(list(machine.cache.rglob("*.nbc")))
        return result


@dataclass(frozen=True)
class Scenario:
    name: str
    facts: Callable[[Settings], dict[str, float]]
    held_out: bool = False

    def measure(self, settings: Settings) -> Result:
        return Result(self.name, [], facts=self.facts(settings))


def first_call(settings: Settings) -> dict[str, float]:
    """The engines take turns, each time with an empty cache."""
    runs: dict[str, list[dict[str, float]]] = {"array": [], "auto": []}
    for engine in [*runs] * settings.repeats:
        with new_machine(settings) as machine:
            runs[engine].append(machine.run(time_a_forest, engine, settings.scale))
    facts = {}
    for step in ("fit", "predict"):
        array, auto = (median(run[step] for run in each) for each in runs.values())
        facts |= prefixed(step, {"array": array, "auto": auto, "auto over array": auto / array})
    return facts


def second_run(settings: Settings) -> dict[str, float]:
    with new_machine(settings) as machine:
        facts = prefixed("first run", machine.run(time_a_forest, "auto", settings.scale))
        start = time.perf_counter()
        machine.wait_for_the_child()
        facts["child's time"] = time.perf_counter() - start
        return facts | prefixed("second run", machine.run(time_a_forest, "auto", settings.scale))


def many_outputs(settings: Settings) -> dict[str, float]:
    with new_machine(settings) as machine:
        return machine.run(time_many_outputs)


def serving(save: Callable[..., Any], settings: Settings) -> dict[str, float]:
    with TemporaryDirectory() as scratch, new_machine(settings) as machine:
        machine.run(save, file := Path(scratch, "model"), settings.scale)
        facts = prefixed("empty cache", machine.run(time_requests, file))
        machine.wait_for_the_child()
        return facts | prefixed("full cache", machine.run(time_requests, file))


@dataclass(frozen=True)
class GpuTests:
    name: str
    seconds: float  # the most that they may take
    held_out: bool = False

    def measure(self, settings: Settings) -> Result:
        start = time.perf_counter()
        try:
            command = [sys.executable, "-m", "pytest", "-q", "-m", "smoke"]
            status = subprocess.call(command, cwd=ROOT, timeout=self.seconds)
        except subprocess.TimeoutExpired:
            status = 124
        return Result(self.name, [], facts={"exit status": status, "seconds": time.perf_counter() - start})


# The scripts.


def time_first_fits(table: str, engine: str, scale: str) -> dict[str, float]:
    data = getattr(tables, table)().load(float(scale))
    moments = [time.perf_counter()]
    from gputree import DecisionTreeClassifier

    moments.append(time.perf_counter())
    for _ in range(2):
        DecisionTreeClassifier(engine=engine, device="cpu").fit(data.X, data.y)
        moments.append(time.perf_counter())
    imported, first, second = (end - start for start, end in pairwise(moments))
    return {"import": imported, "first fit": first, "second fit": second, "start-up": first - second}


def time_many_outputs() -> dict[str, float]:
    """A small fit loads no kernel, so the default engine is another here than after a large one."""
    import gputree

    def seconds(model: Any, n_classes: int) -> float:
        data = tables.noise_outputs(300, tables.generated("", 60, 5, n_classes).load(1))
        return median(timeit.repeat(partial(model.fit, data.X, data.y), number=1, repeat=3))

    return {
        "regression": seconds(gputree.DecisionTreeRegressor(device="cpu"), 0),
        "classification": seconds(gputree.DecisionTreeClassifier(device="cpu"), 2),
    }


def count_compilations() -> dict[str, float]:
    """The kernels that a fit on a GPU adds to the cache, or writes again."""
    from gputree import DecisionTreeClassifier

    data, start = tables.generated("", 2_000, 4).load(1), time.time()
    DecisionTreeClassifier(max_depth=2, engine="fused", device="cuda").fit(data.X, data.y)
    files = Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.nbc")
    return {"kernels compiled": sum(file.stat().st_mtime >= start for file in files)}


def forest_table(scale: str) -> tables.Data:
    return tables.generated("", 45_000, 19).load(float(scale))


def predicts_with_kernels(rows: Any) -> bool:
    from gputree.prediction import boosted, predictor

    return any(each.warmup_for("cpu", rows.dtype.char, False).ready for each in (predictor, boosted))


def time_a_forest(engine: str, scale: str) -> dict[str, float]:
    from gputree import RandomForestClassifier

    data, start = forest_table(scale), time.perf_counter()
    model = RandomForestClassifier(20, engine=engine, device="cpu", random_state=0).fit(data.X, data.y)
    fitted = time.perf_counter()
    model.predict(data.X)
    seconds = {"fit": fitted - start, "predict": time.perf_counter() - fitted}
    return seconds | {
        "calls without kernels": (model.engine_ != "fused") + (not predicts_with_kernels(data.X))
    }


def save_a_forest(file: str, scale: str) -> dict[str, float]:
    import gputree

    data = forest_table(scale)
    model = gputree.RandomForestClassifier(engine="array", device="cpu", random_state=0).fit(data.X, data.y)
    gputree.save(model.set_params(engine="auto"), file)
    return {}


def save_a_booster(file: str, scale: str) -> dict[str, float]:
    import gputree

    data = tables.generated("", 2_000, 19, n_classes=26).load(float(scale))
    model = gputree.GradientBoostingClassifier(max_depth=6, engine="array", device="cpu", random_state=0)
    gputree.save(model.fit(data.X, data.y).set_params(engine="auto"), file)
    return {}


def time_requests(file: str) -> dict[str, float]:
    """One row at a time, until a thousand requests after the kernels have arrived."""
    import gputree

    model, rows, start = gputree.load(file), forest_table("0.01").X, time.perf_counter()
    before, after = list[float](), list[float]()
    while len(after) < 1000 and time.perf_counter() - start < PATIENCE:
        times, asked = after if predicts_with_kernels(rows) else before, time.perf_counter()
        model.predict(rows[len(times) % len(rows), None])
        times.append(time.perf_counter() - asked)
    facts = {"slowest request": max(before + after), "seconds without kernels": sum(before)}
    return facts | {"median without, ms": 1e3 * median(before), "median with, ms": 1e3 * median(after or [0])}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
