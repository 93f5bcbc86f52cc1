"""Cases that need a new interpreter: starting cold, and the tests on a GPU.

``python -m bench.fresh TABLE ENGINE SCALE`` is that interpreter for a cold start.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import tables
from bench.race import Settings
from bench.results import Result

ROOT = Path(__file__).parent.parent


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
        command = [sys.executable, "-m", "bench.fresh", self.table, self.engine, str(settings.scale)]
        with TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache, "OMP_NUM_THREADS": str(settings.threads)}
            for process in self.processes:
                output = subprocess.check_output(command, cwd=ROOT, env=environment)
                result.facts |= {f"{process}: {name}": value for name, value in json.loads(output).items()}
            result.facts["kernels compiled"] = len(list(Path(cache).rglob("*.nbc")))
        return result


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


if __name__ == "__main__":
    print(json.dumps(time_first_fits(*sys.argv[1:])))
