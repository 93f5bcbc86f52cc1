"""How a case is timed: each contender in a forked process of its own, taking turns.

Separate processes give each contender its own peak memory and thread pools, and let a slow or crashing one
be dropped. The parent never runs OpenMP, TBB or CUDA, none of which survives a fork.
"""

from __future__ import annotations

import ctypes
import gc
import multiprocessing
import os
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow
from sklearn.metrics import r2_score

from bench.contenders import SKLEARN, Contender, Gputree, Library, Unsupported
from bench.results import PEER_NAMES, Result, Timing
from bench.tables import Data, Source

WARM_UP_ROWS = 1_000
SHORTEST_RUN = 0.03  # seconds; a quicker call is repeated within one run


@dataclass(frozen=True)
class Settings:
    data: Path | None
    device: str
    peers: Sequence[str]
    threads: int
    repeats: int
    budget: float
    limit: float
    scale: float


@dataclass(frozen=True)
class Case:
    name: str
    source: Source
    contenders: Sequence[Contender]  # gputree first
    params: dict[str, Any] = field(default_factory=dict)
    steps: Sequence[str] = ("fit",)  # methods of Library
    tags: tuple[str, ...] = ()
    min_runs: int = 0

    @property
    def held_out(self) -> bool:
        return self.source.held_out

    def measure(self, settings: Settings) -> Result:
        os.environ["GPUTREE_BACKGROUND_COMPILE"] = "0"  # a child would take a core from whoever is timed
        data = self.source.load(settings.scale)
        result = Result(self.name, [*self.source.tags, *self.tags], getattr(data.X, "nbytes", 0))
        entrants = [
            each
            for each in self.contenders
            if issubclass(each.library, Gputree) or each.name in settings.peers
        ]
        with TemporaryDirectory() as scratch, ExitStack() as stack:
            workers: dict[str, Worker] = {}
            for step in self.steps:
                timings = result.steps[step] = {}
                for contender in entrants:
                    if not contender.takes(step):
                        continue
                    if contender.name not in workers:
                        nodes = result.timing().nodes or len(data.y) // 10
                        library = self.equip(contender, data, settings, Path(scratch), (nodes + 1) // 2)
                        workers[contender.name] = worker = Worker(contender, library, self.steps)
                        stack.callback(worker.close)
                    # A peer is stopped only once it cannot be the fastest, and nothing else needs it.
                    needed = contender is SKLEARN or len(self.steps) > 1
                    fastest = None if needed else result.fastest(step=step)
                    limit = max(settings.limit, fastest) if fastest else None
                    timings[contender.name] = workers[contender.name].run(step, first=True, limit=limit)
                self.repeat(step, timings, workers, settings)
        return result

    def equip(
        self, contender: Contender, data: Data, settings: Settings, scratch: Path, leaves: int
    ) -> Library:
        data = contender.change(data)
        device = settings.device if contender.library.on_gpu else "cpu"
        return contender.library(
            data, self.params | contender.params, settings.threads, device, scratch, leaves
        )

    def repeat(
        self, step: str, timings: dict[str, Timing], workers: dict[str, Worker], settings: Settings
    ) -> None:
        """Interleave further runs. The first is only a warm-up for whoever has the budget for more."""
        first = {
            name: timing.seconds[0]
            for name, timing in timings.items()
            if workers[name].alive and not timing.note
        }
        rival = min(set(first) & set(PEER_NAMES), key=first.__getitem__, default=None)
        planned = {}
        for name, seconds in first.items():
            budget = settings.budget * (4 if name == rival or name not in PEER_NAMES else 1)
            may_have_compiled = workers[name].compiles
            planned[name] = max(
                min(settings.repeats, int(budget / seconds)), self.min_runs, may_have_compiled
            )
            if planned[name]:
                timings[name].seconds.clear()
        for turn in range(max(planned.values(), default=0)):
            for name, n_runs in planned.items():
                if turn < n_runs and not timings[name].note:
                    run = workers[name].run(step, seed=turn + 1, scored=self.min_runs > 0)
                    timings[name].seconds += run.seconds
                    timings[name].scores += run.scores
                    timings[name].note = run.note


def compiles(library: Library) -> bool:
    return isinstance(library, Gputree) and library.params.get("engine") != "array"


class Worker:
    """The parent's handle on one contender's process."""

    def __init__(self, contender: Contender, library: Library, steps: Sequence[str]) -> None:
        self.compiles = compiles(library)
        if library.device == "cpu":  # once in the parent, rather than once in every case's process
            import_module(library.module)
            if self.compiles:
                warm_up(library, steps)
        context = multiprocessing.get_context("fork")
        self.pipe, far_end = context.Pipe()

        def start() -> None:
            self.pipe.close()  # so that it ends with the parent
            serve(far_end, contender, library, steps)

        self.process = context.Process(target=start)  # in a daemon, joblib would allow only one thread
        self.process.start()
        far_end.close()
        self.ending: Timing | None = None
        self.receive()  # it has warmed up

    @property
    def alive(self) -> bool:
        return self.ending is None

    def run(
        self, step: str, first: bool = False, seed: int = 0, scored: bool = True, limit: float | None = None
    ) -> Timing:
        if self.ending is not None:
            return Timing(note=self.ending.note)
        self.pipe.send((step, first, seed, scored))
        # Empty messages mark the start and the end of the timed call, to which alone the limit applies.
        for wait in (None, limit, None):
            timing = self.ending or self.receive(wait)
        return timing

    def receive(self, limit: float | None = None) -> Timing:
        try:
            if limit and not self.pipe.poll(limit):
                self.close()
                self.ending = Timing([limit], stopped=True)
            elif (timing := self.pipe.recv()).note:
                self.ending = timing
        except EOFError:
            self.process.join()
            self.ending = Timing(note=f"crashed with status {self.process.exitcode}")
        return self.ending or timing

    def close(self) -> None:
        self.process.kill()
        self.process.join()


# What a contender's process runs.


def serve(pipe: Connection, contender: Contender, library: Library, steps: Sequence[str]) -> None:
    gc.freeze()  # or a collection would copy every page inherited from the parent
    try:
        if library.device != "cpu":
            use_gpu(library, upload=not contender.from_host)
        warm_up(library, steps)
        if "fit" not in steps and any(step.startswith("predict") for step in steps):
            library.fit()
        settle()
        pipe.send(Timing())
        while True:
            step, first, library.seed, scored = pipe.recv()
            timing = Timing()
            run = partial(time_step, pipe, library, step, timing, 0 if first else SHORTEST_RUN)
            if first:
                with waiting_for_kernels(library):
                    timing.peak_bytes = peak_during(run, library.device)
            else:
                run()
            if step == "fit":
                is_whole = not library.unrun_seconds
                timing.scores = [score(library)] if scored and is_whole else []
                timing.nodes = library.nodes() if first and is_whole else None
            settle()
            pipe.send(timing)
    except Exception as error:
        kind = "cannot" if isinstance(error, Unsupported) else type(error).__name__
        with suppress(BrokenPipeError):
            pipe.send(Timing(note=f"{kind}: {' '.join(str(error).split())[:200]}"))


def warm_up(library: Library, steps: Sequence[str]) -> None:
    """Go through the steps on a few rows, to load code and start threads. A fault shows in the real run."""
    few_trees = {"n_estimators": 2} if library.is_forest else {}
    small = replace(
        library, data=library.data.head(WARM_UP_ROWS), params=library.params | few_trees, leaves=8
    )
    if compiles(library):
        small.params["engine"] = "fused"  # "auto" would not load a kernel for so few rows
    else:
        small.params["max_depth"] = 2
    for step in dict.fromkeys(["fit", *steps]):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            getattr(small, step)()


@contextmanager
def waiting_for_kernels(library: Library) -> Iterator[None]:
    """For a run whose time is discarded. Afterwards "auto" has every kernel that it would have in time."""

    def use(engine: str) -> None:
        if compiles(library) and "engine" not in given:
            library.params = given | {"engine": engine}
            if library.model is not None:
                library.model.engine = engine

    given = library.params
    use("fused")
    yield
    use("auto")
    library.params = given


def time_step(pipe: Connection, library: Library, step: str, timing: Timing, shortest: float) -> None:
    call = getattr(library, step)
    synchronize = import_module("cupy").cuda.Device().synchronize if library.device != "cpu" else lambda: None
    synchronize()
    pipe.send(Timing())
    n_calls, start = 0, time.perf_counter()
    while not n_calls or time.perf_counter() - start < shortest:
        call()
        synchronize()
        n_calls += 1
    timing.seconds.append((time.perf_counter() - start) / n_calls + library.unrun_seconds)
    pipe.send(Timing())


def score(library: Library) -> float:
    labels, truth = library.labels(library.data.X_test), library.data.y_test
    labels = labels.get() if hasattr(labels, "__cuda_array_interface__") else np.asarray(labels)
    return float(np.mean(labels == truth) if library.data.n_classes else r2_score(truth, labels))


def settle() -> None:
    """Wait for spinning OpenMP and TBB threads to sleep, or they would take a core from the next in turn."""
    for _ in range(500):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.0005:
            return


def use_gpu(library: Library, upload: bool) -> None:
    cupy, data = import_module("cupy"), library.data
    cupy.cuda.Device(int(library.device.partition(":")[2] or 0)).use()
    if upload and isinstance(data.X, np.ndarray):
        library.data = replace(
            data, X=cupy.asarray(data.X), y=cupy.asarray(data.y), X_test=cupy.asarray(data.X_test)
        )


def peak_during(call: Callable[[], None], device: str) -> int:
    """The most memory that ``call`` added, on the device that it runs on."""
    gc.collect()
    if device != "cpu":
        return gpu_peak_during(call)

    def high_water_mark() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    # Freed memory that is still resident could be reused unseen.
    ctypes.CDLL(None).malloc_trim(0)
    pyarrow.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")  # lowers the mark to the present size
    before = high_water_mark()
    call()
    return max(0, high_water_mark() - before)


def gpu_peak_during(call: Callable[[], None]) -> int:
    """Sampled from the driver, since each library has an allocator of its own."""
    cupy, done = import_module("cupy"), threading.Event()
    cupy.get_default_memory_pool().free_all_blocks()
    gpu = cupy.cuda.Device()
    free = [gpu.mem_info[0]]

    def sample() -> None:
        while not done.wait(0.002):
            free.append(gpu.mem_info[0])

    threading.Thread(target=sample, daemon=True).start()
    try:
        call()
    finally:
        done.set()
    return int(free[0] - min(*free, gpu.mem_info[0]))
