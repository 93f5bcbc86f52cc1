"""Test scores on raw frames: trees beside scikit-learn on ordinal codes, and boosting beside LightGBM."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, tree
from sklearn.metrics import r2_score, roc_auc_score

import gputree
from bench import boosters, tables
from bench.race import Settings
from bench.results import Result
from bench.tables import Data, Source

MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "depth 3": ("DecisionTree", {"max_depth": 3}),
    "depth 6": ("DecisionTree", {"max_depth": 6}),
    "leaves of 20": ("DecisionTree", {"min_samples_leaf": 20}),
    "forest": ("RandomForest", {"n_estimators": 30}),
}
CSV_LABELS = {"titanic.csv": "Survived", "penguins.csv": "species"}
MOST_ROWS, TESTED_ROWS, MOST_SPLITS = 24_000, 12_000, 30
JUNK = ("identifier", "noise")


@dataclass(frozen=True)
class Quality:
    """Each figure is a mean over random splits, of which a quarter of the rows is for testing."""

    name: str
    source: Source
    model: str
    tags: tuple[str, ...] = ()
    held_out: bool = False

    def measure(self, settings: Settings) -> Result:
        data = self.source.load(settings.scale).head(MOST_ROWS)
        trials = pd.DataFrame(self.trial(data, seed, settings) for seed in range(_n_splits(data, settings)))
        return Result(self.name, list(self.tags), facts=trials.mean().to_dict())

    def trial(self, data: Data, seed: int, settings: Settings) -> dict[str, float]:
        random, X, y = np.random.default_rng([seed, 1]), data.X, data.y
        is_test = random.permutation(len(y)) < len(y) // 4
        junk = X.assign(
            identifier=_labels(random.permutation(len(y))), noise=_labels(random.integers(700, size=len(y)))
        )
        family, params = MODELS[self.model]
        kind = family + ("Classifier" if data.n_classes else "Regressor")
        ours = partial(getattr(gputree, kind), **params, random_state=seed, device=settings.device)
        theirs = getattr(tree if family == "DecisionTree" else ensemble, kind)(**params, random_state=seed)
        theirs.set_params(**{"n_jobs": settings.threads} if "n_jobs" in theirs.get_params() else {})

        def score(model: Any, table: pd.DataFrame) -> float:
            return _score(model.fit(table[~is_test], y[~is_test]), table[is_test], y[is_test])

        clean, cluttered = ours(n_jobs=settings.threads), ours(n_jobs=settings.threads)
        # The useful columns are those that the model without junk gives 5% of its importance or more.
        facts = {"gputree": score(clean, X), "gputree, with junk": score(cluttered, junk)}
        useful, importances = clean.feature_importances_ >= 0.05, cluttered.feature_importances_
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that it leans on unseen labels
            facts["gputree, no penalty"] = score(ours(n_jobs=settings.threads, category_penalty=0), X)
        return facts | {
            "sklearn": score(theirs, tables.with_codes(X)),
            "sklearn, with junk": score(theirs, tables.with_codes(junk)),
            "importance of junk": importances[-len(JUNK) :].max(),
            "importance of the least useful": importances[: -len(JUNK)][useful].min(initial=1.0),
        }


class BoostedQuality(Quality):
    """``model`` is one of ``boosters.SETTINGS``."""

    def measure(self, settings: Settings) -> Result:
        if boosters.LIGHTGBM.name not in settings.peers:
            return Result(self.name, list(self.tags))
        data = self.source.load(settings.scale).head(MOST_ROWS)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # this process must not start OpenMP
            trial = partial(_boosted_trial, data, boosters.SETTINGS[self.model], settings)
            trials = pd.DataFrame(pool.map(trial, range(_n_splits(data, settings))))
        return Result(self.name, list(self.tags), facts=trials.mean().to_dict())


def _boosted_trial(data: Data, params: dict[str, Any], settings: Settings, seed: int) -> dict[str, float]:
    is_test = np.random.default_rng([seed, 1]).permutation(len(data.y)) < len(data.y) // 4
    X, y, part = data.X[is_test], data.y[is_test], replace(data, X=data.X[~is_test], y=data.y[~is_test])
    ours = boosters.GputreeBoosting(part, params, settings.threads, settings.device, Path(), 0, seed)
    theirs = boosters.LightGBMBoosting(part, params, settings.threads, "cpu", Path(), 0, seed)
    ours.params = params | {"engine": "fused"}
    ours.fit()
    theirs.fit()
    output = theirs.output(theirs.like_training(X))
    if not data.n_classes:
        return {"gputree": _score(ours.model, X, y), "lightgbm": r2_score(y, output)}
    chances = output if theirs.multiclass else np.column_stack([1 - output, output])
    return {"gputree": _score(ours.model, X, y), "lightgbm": _auc(y, chances, np.arange(data.n_classes))}


def _n_splits(data: Data, settings: Settings) -> int:
    return min(MOST_SPLITS, round(settings.scale * TESTED_ROWS / (len(data.y) / 4))) or 1


def _labels(numbers: np.ndarray) -> list[str]:
    return [f"label {number}" for number in numbers]


def _score(model: Any, X: pd.DataFrame, y: np.ndarray) -> float:
    """R², or each class's AUC against the rest, weighted by its rows."""
    if not hasattr(model, "classes_"):
        return r2_score(y, model.predict(X))
    return _auc(y, model.predict_proba(X), model.classes_)


def _auc(y: np.ndarray, chances: np.ndarray, classes: np.ndarray) -> float:
    is_class = y[:, None] == classes
    seen = is_class.any(axis=0)
    return roc_auc_score(is_class[:, seen], chances[:, seen], average="weighted")


def quality_cases(folder: Path | None) -> Iterator[Quality]:
    files = [file for name in CSV_LABELS if folder for file in folder.glob(f"**/{name}")]
    sources = [Source(file.name, len(pd.read_csv(file)), partial(_read_csv, file)) for file in files]
    sources += [*tables.folder(folder, frames=True), Source("nearly unique titles", 8_000, _titles)]
    sources.append(Source("300 labels with the signal", 8_000, _signal_in_labels, ("signal",)))
    for source in sources:
        for model in MODELS:
            yield Quality(f"{source.name}, {model}", source, model, source.tags, source.held_out)


def _read_csv(file: Path, n_rows: int) -> Data:
    frame = pd.read_csv(file).sample(frac=1, random_state=0, ignore_index=True)
    return tables.split(frame, pd.factorize(frame.pop(CSV_LABELS[file.name]))[0], n_rows, classify=True)


def _titles(n_rows: int) -> Data:
    """A noisy regression on three numbers and a genre, beside titles of which a few repeat."""
    random = np.random.default_rng(0)
    numbers, genre = random.standard_normal((n_rows, 3)), random.integers(12, size=n_rows)
    y = (
        numbers[:, 0]
        + np.abs(numbers[:, 1])
        + random.standard_normal(12)[genre]
        + random.normal(0, 2, n_rows)
    )
    frame = pd.DataFrame(numbers, columns=list("abc")).assign(genre=_labels(genre))
    return tables.split(
        frame.assign(title=_labels(random.integers(10 * n_rows, size=n_rows))), y, n_rows, False
    )


def _signal_in_labels(n_rows: int) -> Data:
    random = np.random.default_rng(0)
    numbers, label = random.standard_normal((n_rows, 3)), random.integers(300, size=n_rows)
    y = random.standard_normal(300)[label] + 0.5 * numbers[:, 0] + random.normal(0, 0.8, n_rows)
    return tables.split(
        pd.DataFrame(numbers, columns=list("abc")).assign(shop=_labels(label)), y, n_rows, False
    )
