"""SHAP values beside shap, shapiq's quadrature method and Woodelf, which get the trees from ``to_sklearn``.

All four run on one thread, with their explainers made beforehand. shapiq and Woodelf explain one class, where
gputree and shap explain all. shap and shapiq take a row at a time, so a long job of theirs is timed on its
first rows and scaled; Woodelf's is extended along the line through two sizes. A booster of three or more
classes, or of missing values, cannot reach the peers, and is timed alone.
"""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from copy import copy
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd

import gputree
from bench.contenders import OURS
from bench.race import Settings
from bench.results import Figure, Result, Target, Timing, fact, speedup
from bench.tables import Source

MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "depth 4": ("DecisionTree", {"max_depth": 4}),
    "depth 8": ("DecisionTree", {"max_depth": 8}),
    "unlimited": ("DecisionTree", {}),
    "forest of depth 8": ("RandomForest", {"n_estimators": 10, "max_depth": 8}),
    "booster of depth 3": ("GradientBoosting", {}),
}
SIZES = {"1 row": 1, "100 rows": 100, "10,000 rows": 10_000, "100,000 rows": 100_000}
MOST_TRAINING_ROWS, MOST_CELLS = 50_000, 10**8  # the cells of a result; a larger size is left out
SHORTEST_RUN, LONGEST_WARM_UP = 0.01, 2.0  # seconds
ERROR = "largest difference from shap"

type Explain = Callable[[np.ndarray], Any]


def shap_explainer(model: Any) -> Explain:
    import shap

    return shap.TreeExplainer(model).shap_values


def shapiq_explainer(model: Any) -> Explain:
    from shapiq.tree.quadrature import QuadratureTreeSHAP

    explainer = QuadratureTreeSHAP(model)
    return lambda X: [explainer.explain(row) for row in X]


def woodelf_explainer(model: Any) -> Explain:
    from woodelf import WoodelfExplainer

    explainer = WoodelfExplainer(model)
    return lambda X: explainer.shap_values(pd.DataFrame(X), verbose=False)


PEERS = {"shap": shap_explainer, "shapiq": shapiq_explainer, "woodelf": woodelf_explainer}


@dataclass(frozen=True)
class ShapCase:
    name: str
    source: Source
    model: str

    @property
    def held_out(self) -> bool:
        return self.source.held_out

    def measure(self, settings: Settings) -> Result:
        """In a process of its own, since the peers may start OpenMP."""
        data = self.source.load(settings.scale).head(MOST_TRAINING_ROWS)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(race, self.name, self.model, data, settings).result()


def race(name: str, model_name: str, data: Any, settings: Settings) -> Result:
    os.environ |= {"GPUTREE_BACKGROUND_COMPILE": "0", "OMP_NUM_THREADS": "1"}
    family, params = MODELS[model_name]
    kind = getattr(gputree, family + ("Classifier" if data.n_classes else "Regressor"))
    model = kind(**params, random_state=0, n_jobs=1, device=settings.device).fit(data.X, data.y)
    ours = partial(gputree.shap_values, model.set_params(engine="fused"))
    values = ours(first := data.X_test[:10]).values
    is_alone = family == "GradientBoosting" and (data.n_classes > 2 or np.isnan(data.X).any())
    peers = {
        name: make(model.to_sklearn()) for name, make in PEERS.items() if find_spec(name) and not is_alone
    }
    result = Result(name, [model_name])
    if "shap" in peers:
        result.facts[ERROR] = float(np.abs(peers["shap"](first) - values).max())
    timings = _runs(lambda: gputree.shap_values(copy(model), first[:1]), settings)
    result.facts["first call for 1 row, ms"] = 1000 * min(timings)
    if family != "DecisionTree":
        result.facts["explain(row), ms"] = 1000 * min(_runs(partial(model.explain, first[0]), settings))
    known: dict[str, dict[int, list[float]]] = {name: {} for name in peers}
    for step, size in SIZES.items():
        if (n_rows := max(1, round(size * settings.scale))) * values[0].size <= MOST_CELLS:
            X = data.X_test[np.arange(n_rows) % len(data.X_test)]
            result.steps[step] = {OURS.name: Timing(_runs(partial(ours, X), settings))}
            result.steps[step] |= {name: _timed(peers[name], X, known[name], settings) for name in peers}
    return result


def _runs(call: Callable[[], object], settings: Settings) -> list[float]:
    """The first is only a warm-up, unless it is too long to repeat."""
    runs: list[float] = []
    deadline = time.perf_counter() + settings.budget
    while len(runs) <= settings.repeats:
        if runs and time.perf_counter() > deadline and (len(runs) > 1 or runs[0] > LONGEST_WARM_UP):
            break
        start, n_calls = time.process_time(), 0
        while (seconds := time.process_time() - start) < SHORTEST_RUN:
            call()
            n_calls += 1
        runs.append(seconds / n_calls)
    return runs[1:] or runs


def _timed(explain: Explain, X: np.ndarray, known: dict[int, list[float]], settings: Settings) -> Timing:
    """On ever more rows, until all are done or they have added enough to the time of one to go by.

    ``known`` keeps the runs by number of rows, for the next size.
    """
    n_rows = max(known, default=0)
    while n_rows < len(X):
        if known and min(known[n_rows]) - min(known[1]) > max(settings.limit, min(known[1])):
            break
        n_rows = min(10 * n_rows or 1, len(X))
        known[n_rows] = _runs(partial(explain, X[:n_rows]), settings)
    further = (len(X) - n_rows) / max(1, n_rows - 1)
    return Timing([run + (run - min(known[1])) * further for run in known[n_rows]])


def _over_sizes(combine: Callable[[list[float]], Any], peers: list[str]) -> Figure:
    def figure(result: Result) -> float | None:
        ratios = [ratio for step in result.steps if (ratio := speedup(peers, step)(result))]
        return float(combine(ratios)) if ratios else None

    return figure


TARGETS = (
    Target("Against shap", _over_sizes(min, ["shap"]), "at least", 5),
    *(Target(f"{step}, against shap", speedup(["shap"], step), "at least", 5, mean=True) for step in SIZES),
    Target(
        "Against the faster of shapiq and Woodelf",
        _over_sizes(geometric_mean, ["shapiq", "woodelf"]),
        "at least",
        2,
        mean=True,
    ),
    Target("Largest difference from shap", fact(ERROR), "at most", 1e-8, ""),
)


def shap_cases(sources: Iterable[Source]) -> Iterator[ShapCase]:
    return (ShapCase(f"{source.name}, {model}", source, model) for source in sources for model in MODELS)
