"""Predicting for dicts and for frames of one row, beside scikit-learn on a row that is already numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn import ensemble, tree

import gputree
from bench.fresh import Scenario
from bench.race import Settings
from bench.results import Target, fact_ratio
from gputree.data import read_rows

N_ROWS, N_REQUESTS, MANY_LABELS = 20_000, 50, 100_000
SKLEARN_TREE, SKLEARN_FOREST = "scikit-learn's tree, µs", "scikit-learn's forest, µs"
LIBRARIES: dict[str, Callable[[pd.DataFrame], Any]] = {
    "pandas": pd.DataFrame,
    "Polars": lambda X: pl.from_pandas(X).cast({"kind 0": pl.Enum(X["kind 0"].cat.categories)}),
    "Arrow": pa.table,
}
TARGETS = (
    *(
        Target(f"Tree, {form}, against scikit-learn", fact_ratio(SKLEARN_TREE, f"{form}, µs"), "at least", 1)
        for form in ("dict", "dict of text", "dict, 100,000 labels")
    ),
    Target("Forest, dict, against scikit-learn", fact_ratio(SKLEARN_FOREST, "dict, µs"), "at least", 10),
    Target("List of dicts, over a frame built from it", fact_ratio("list, ms", "frame, ms"), "at most", 1.5),
    Target("100,000 labels in the dtype, over 10", fact_ratio("many labels, µs", "few, µs"), "at most", 1.5),
)


def scenarios() -> Iterator[Scenario]:
    yield Scenario("one row, tree", one_tree)
    yield Scenario("one row, 100 trees", one_forest)
    yield Scenario("list of dicts", long_list)
    for name, convert in LIBRARIES.items():
        yield Scenario(f"frame of one row, {name}", partial(large_dtype, convert))


def one_tree(settings: Settings) -> dict[str, float]:
    X, y = mixed_table(settings)
    model, rows = gputree.DecisionTreeClassifier().fit(X, y), X[:N_REQUESTS].to_dict("records")
    labels = [f"label {number}" for number in range(MANY_LABELS)]
    ordered = X.assign(**{"kind 0": pd.Categorical(X["kind 0"], labels, ordered=True)})
    return race(
        settings,
        {
            SKLEARN_TREE: numeric_requests(tree.DecisionTreeClassifier(), model, X, y),
            "dict, µs": (model, rows),
            "dict of text, µs": (model, X[:N_REQUESTS].astype(str).to_dict("records")),
            "dict, 100,000 labels, µs": (gputree.DecisionTreeClassifier().fit(ordered, y), rows),
            "Series, µs": (model, [X.iloc[at] for at in range(N_REQUESTS)]),
        },
    )


def one_forest(settings: Settings) -> dict[str, float]:
    X, y = mixed_table(settings)
    model, rows = gputree.RandomForestClassifier().fit(X, y), X[:N_REQUESTS].to_dict("records")
    model.set_params(engine="fused").predict(rows[0])  # loads the kernel that "auto" would have in time
    theirs = numeric_requests(ensemble.RandomForestClassifier(), model, X, y)
    return race(settings, {SKLEARN_FOREST: theirs, "dict, µs": (model.set_params(engine="auto"), rows)})


def long_list(settings: Settings) -> dict[str, float]:
    X, y = mixed_table(settings)
    model, rows = gputree.DecisionTreeClassifier(max_depth=8).fit(X, y), X.to_dict("records")
    calls = {"list, ms": lambda: model.predict(rows), "frame, ms": lambda: model.predict(pd.DataFrame(rows))}
    return {name: 1e3 * seconds for name, seconds in in_turns(settings, calls).items()}


def large_dtype(convert: Callable[[pd.DataFrame], Any], settings: Settings) -> dict[str, float]:
    X, y = mixed_table(settings)
    model, entrants = gputree.DecisionTreeClassifier().fit(X, y), {}
    for name, n_labels in ("few, µs", 10), ("many labels, µs", MANY_LABELS):
        kinds = pd.CategoricalDtype([f"label {number}" for number in range(n_labels)])
        entrants[name] = model, [convert(X[:1].astype({"kind 0": kinds}))] * N_REQUESTS
    return race(settings, entrants)


def mixed_table(settings: Settings) -> tuple[pd.DataFrame, np.ndarray]:
    """Like a census: eight columns of text, six of numbers and a date, with a noisy target."""
    rng, n_rows = np.random.default_rng(0), max(N_REQUESTS, round(N_ROWS * settings.scale))
    codes = rng.integers([9, 16, 7, 15, 6, 5, 2, 42], size=(n_rows, 8))
    numbers, days = rng.normal(40, 10, (n_rows, 6)), rng.integers(1_000, size=n_rows)
    X = pd.DataFrame(
        {f"kind {at}": [f"label {code}" for code in column] for at, column in enumerate(codes.T)}
        | {f"count {at}": column.astype(int) for at, column in enumerate(numbers.T[:3])}
        | {f"size {at}": column for at, column in enumerate(numbers.T[3:])}
        | {"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")}
    )
    signal = (codes[:, :4] % 2).sum(axis=1) + numbers[:, 2:4].sum(axis=1) / 20 + days / 1_000
    return X, rng.normal(signal) > signal.mean()


def numeric_requests(theirs: Any, ours: Any, X: pd.DataFrame, y: np.ndarray) -> tuple[Any, list[np.ndarray]]:
    values = np.ascontiguousarray(read_rows(X, ours.schema_), np.float32)
    return theirs.fit(values, y), np.split(values[:N_REQUESTS], N_REQUESTS)


def race(settings: Settings, entrants: dict[str, tuple[Any, Sequence[Any]]]) -> dict[str, float]:
    """The microseconds that each model takes for one of its requests."""

    def serve(model: Any, requests: Sequence[Any]) -> None:
        for request in requests:
            model.predict(request)

    calls = {name: partial(serve, *entrant) for name, entrant in entrants.items()}
    return {name: 1e6 * seconds / N_REQUESTS for name, seconds in in_turns(settings, calls).items()}


def in_turns(settings: Settings, calls: dict[str, Any]) -> dict[str, float]:
    """Each call's median seconds, after a round that warms it up."""
    runs: dict[str, list[float]] = {name: [] for name in calls}
    for name in [*calls] * (1 + settings.repeats):
        start = perf_counter()
        calls[name]()
        runs[name].append(perf_counter() - start)
    return {name: median(seconds[1:]) for name, seconds in runs.items()}
