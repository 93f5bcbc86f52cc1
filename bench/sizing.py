"""What choosing a tree's size costs, beside one plain fit of the same tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import gputree
from bench import tables
from bench.race import Settings
from bench.results import Result
from bench.tables import Source


@dataclass(frozen=True)
class Sizing:
    name: str
    source: Source
    max_depth: int | None
    tags: tuple[str, ...]
    held_out: bool

    def measure(self, settings: Settings) -> Result:
        data = self.source.load(settings.scale)
        kind = "DecisionTreeClassifier" if data.n_classes else "DecisionTreeRegressor"
        params = {"max_depth": self.max_depth, "engine": "fused", "n_jobs": settings.threads}
        plain, searched = (
            getattr(gputree, kind + end)(**params, device=settings.device) for end in ("", "CV")
        )
        calls = {
            "fit": partial(plain.fit, data.X, data.y),
            "five folds": partial(searched.fit, data.X, data.y),
            "prune": lambda: plain.prune(searched.ccp_alpha_),
        }
        seconds: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(1 + settings.repeats):  # in turns. The first loads the kernels
            for name, call in calls.items():
                start = perf_counter()
                call()
                seconds[name].append(perf_counter() - start)
        facts = {name: median(times[1:]) for name, times in seconds.items()}
        facts |= {"alphas": len(searched.cv_results_["ccp_alpha"]), "leaves": searched.get_n_leaves()}
        return Result(self.name, list(self.tags), facts=facts)


def sizing_cases(folder: Path | None) -> Iterator[Sizing]:
    sources = [
        *tables.folder(folder, frames=True),
        tables.generated("classes", 50_000, 20),
        tables.generated("regression", 50_000, 4, n_classes=0),
        tables.iris(),
    ]
    for source in sources:
        for depth, label in (4, "depth 4"), (None, "unlimited"):
            tags = ("tiny" if source.n_rows < 500 else "sizeable",)
            yield Sizing(f"{source.name}, {label}", source, depth, tags, source.held_out)
