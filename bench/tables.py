"""What is fitted: generated tables, and a folder of Parquet files whose label is named ``target``."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy import sparse
from sklearn.datasets import load_iris, make_classification

HELD_OUT_FILES = ("bank_marketing", "bike_sharing", "magic")
PUBLIC, GENERATED = "public", "generated"  # tags
MIN_ROWS = 150
TEST_ROWS = 10_000


@dataclass(frozen=True)
class Data:
    X: Any  # an array, a CSR matrix or a pandas frame
    y: Any  # class codes or numbers
    X_test: Any
    y_test: np.ndarray
    n_classes: int  # zero for regression
    has_missing: bool
    weights: Any = None

    def head(self, n_rows: int) -> Data:
        weights = None if self.weights is None else self.weights[:n_rows]
        return replace(self, X=self.X[:n_rows], y=self.y[:n_rows], weights=weights)


@dataclass(frozen=True)
class Source:
    """A table that is not built until a case needs it."""

    name: str
    n_rows: int
    build: Callable[[int], Data]  # given the number of training rows
    tags: tuple[str, ...] = ()
    held_out: bool = False

    def load(self, scale: float) -> Data:
        return self.build(max(round(self.n_rows * scale), min(self.n_rows, MIN_ROWS)))

    def changed(self, change: Callable[[Data], Data]) -> Source:
        return replace(self, build=lambda n_rows: change(self.build(n_rows)))


def split(X: Any, y: np.ndarray, n_rows: int, classify: bool) -> Data:
    """Train on the first ``n_rows`` and test on the rest."""
    missing = isinstance(X, np.ndarray) and bool(np.isnan(X.min()))
    return Data(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], int(y.max()) + 1 if classify else 0, missing)


# Parquet files


def folder(path: Path | None, frames: bool = False) -> list[Source]:
    """Each file as float32, with strings as integer codes; or, as frames, those files that hold strings."""
    if path is None:
        return []
    index = path / "index.json"
    notes = json.loads(index.read_text(encoding="utf-8")) if index.exists() else {}
    sources = []
    for file in sorted(path.glob("*.parquet")):
        columns = pq.read_schema(file).empty_table().to_pandas()
        if frames and not text_columns(columns.drop(columns="target")):
            continue
        task = "regression" if columns["target"].dtype.kind == "f" else "classification"
        task = notes.get(file.stem, {}).get("task", task)
        build = partial(_read, file, task == "classification", frames)
        n_rows = pq.read_metadata(file).num_rows * 9 // 10
        sources.append(Source(file.stem, n_rows, build, (PUBLIC, task), file.stem in HELD_OUT_FILES))
    return sources


def text_columns(frame: pd.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]


def with_codes(frame: pd.DataFrame) -> pd.DataFrame:
    """Each string becomes its rank among those of its column, and a missing one -1."""
    return frame.assign(**{name: pd.factorize(frame[name], sort=True)[0] for name in text_columns(frame)})


def _read(file: Path, classify: bool, as_frame: bool, n_rows: int) -> Data:
    frame = pd.read_parquet(file).sample(frac=1, random_state=0, ignore_index=True)
    target = frame.pop("target")
    y = pd.factorize(target, sort=True)[0] if classify else target.to_numpy(np.float64)
    if as_frame:
        return split(frame, y, n_rows, classify)
    return split(np.ascontiguousarray(with_codes(frame), np.float32), y, n_rows, classify)


# Generated tables


def continuous(n_rows: int = 200_000) -> Source:
    def build(n_rows: int) -> Data:
        X, y = make_classification(n_rows + TEST_ROWS, 28, n_informative=14, random_state=0)
        return split(X.astype(np.float32), y, n_rows, classify=True)

    return Source(f"continuous {_count(n_rows)} x 28", n_rows, build, (GENERATED, "classification"))


def generated(
    name: str,
    n_rows: int,
    n_features: int,
    n_classes: int = 2,
    columns: Callable[[np.ndarray], Any] = np.asarray,
    held_out: bool = False,
) -> Source:
    """Normal features, shown through ``columns``, and a noisy nonlinear target; zero classes to regress."""

    def build(n_rows: int) -> Data:
        random = np.random.default_rng(0)
        X = random.standard_normal((n_rows + TEST_ROWS, n_features), dtype=np.float32)
        used = X[:, :14]
        straight, bent = random.standard_normal((2, used.shape[1]), dtype=np.float32)
        y = used @ straight + np.abs(used @ bent) + random.standard_normal(len(X))
        if n_classes:
            y = np.searchsorted(np.quantile(y[:100_000], np.arange(1, n_classes) / n_classes), y)
        return split(columns(X), y, n_rows, classify=n_classes > 0)

    task = "classification" if n_classes else "regression"
    return Source(f"{name} {_count(n_rows)} x {n_features}", n_rows, build, (GENERATED, task), held_out)


def iris() -> Source:
    """Scored on its training rows."""
    X, y = load_iris(return_X_y=True)
    return Source("iris", len(y), lambda _: Data(X, y, X, y, n_classes=3, has_missing=False))


def sparse_text(n_rows: int, n_words: int) -> Source:
    """Documents of 60 words with Zipf frequencies, labelled by the sum of their words' leanings."""

    def build(n_rows: int) -> Data:
        random = np.random.default_rng(0)
        shape = (n_rows + TEST_ROWS, n_words)
        words = (n_words ** random.random(shape[0] * 60)).astype(np.int32) - 1
        documents = np.arange(shape[0], dtype=np.int32).repeat(60)
        X = sparse.csr_matrix((np.ones(len(words), np.float32), (documents, words)), shape)
        leaning = X @ random.standard_normal(n_words)
        return split(X, (leaning > np.median(leaning)).astype(np.int64), n_rows, classify=True)

    return Source(f"sparse text {_count(n_rows)} x {_count(n_words)}", n_rows, build, (GENERATED, "sparse"))


def alternating(n_rows: int) -> Source:
    """Every split peels off one row, so the tree is as deep as the table is long."""

    def build(n_rows: int) -> Data:
        rows = np.tile(np.arange(n_rows), 2)
        return split(rows[:, None].astype(np.float32), rows % 2, n_rows, classify=True)

    return Source(f"alternating labels {_count(n_rows)} x 1", n_rows, build, (GENERATED,))


def _count(number: int) -> str:
    if number >= 1_000_000:
        return f"{number / 1e6:g}M"
    return f"{number / 1e3:.0f}k" if number >= 10_000 else str(number)


# Kinds of column


def few_values(X: np.ndarray) -> np.ndarray:
    return np.round(2 * X)


def one_hot(X: np.ndarray) -> np.ndarray:
    """The same width, as groups of ten indicators."""
    return _indicators(X[:, : X.shape[1] // 10], 10)


def terrain(X: np.ndarray) -> np.ndarray:
    """As in Covertype: ten whole-number measurements, then one-hot groups of 4 and 40."""
    measurements = np.round(X[:, :10] * np.geomspace(10, 1_000, 10, dtype=np.float32))
    return np.hstack([measurements, _indicators(X[:, 10], 4), _indicators(X[:, 11], 40)])


def _indicators(values: np.ndarray, n_levels: int) -> np.ndarray:
    levels = np.clip(n_levels * (values / 5 + 0.5), 0, n_levels - 1).astype(int)
    return np.eye(n_levels, dtype=np.float32)[levels].reshape(len(values), -1)


def half_missing(X: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(X.shape) < 0.5, np.float32("nan"), X)


def doubles(X: np.ndarray) -> np.ndarray:
    return X + 1e-8 * np.random.default_rng(1).random(X.shape)


def heavy_tails(X: np.ndarray) -> np.ndarray:
    """Counts that are mostly small, beside skewed amounts."""
    return np.where(np.arange(X.shape[1]) % 2, np.floor(np.exp(2 * X)), np.exp(3 * X))


def skewed(X: np.ndarray) -> np.ndarray:
    return np.exp(2 * X)


def reversed_columns(X: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(X[:, ::-1])


def number_frame(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X).add_prefix("x")


def string_frame(X: np.ndarray) -> pd.DataFrame:
    """Every other column holds strings, of a few dozen to a few hundred kinds."""
    frame = number_frame(X)
    for position, name in enumerate(frame.columns[::2], start=1):
        frame[name] = "kind " + (4 * position * frame[name]).astype(int).astype(str)
    return frame


# Kinds of row and target


def weighted(data: Data) -> Data:
    return replace(data, weights=np.random.default_rng(1).uniform(0.1, 2, len(data.y)))


def sorted_rows(data: Data) -> Data:
    order = np.argsort(data.X[:, 0])
    return replace(data, X=data.X[order], y=data.y[order])


def duplicated_rows(data: Data) -> Data:
    rows = np.random.default_rng(1).integers(len(data.y) // 10, size=len(data.y))
    return replace(data, X=data.X[rows], y=data.y[rows])


def tenth_of_rows(data: Data) -> Data:
    return data.head(round(len(data.y) / 10))


def tenth_of_channels(data: Data) -> Data:
    """Of the outputs, or of a lone output's classes."""
    if data.y.ndim == 2:
        n_outputs = data.y.shape[1] // 10
        return replace(data, y=data.y[:, :n_outputs].copy(), y_test=data.y_test[:, :n_outputs])
    return replace(data, y=data.y // 10, y_test=data.y_test // 10, n_classes=data.n_classes // 10)


def shuffled_target(data: Data) -> Data:
    return replace(data, y=np.random.default_rng(1).permutation(data.y))


def outliers(data: Data) -> Data:
    return replace(data, y=data.y + np.random.default_rng(1).standard_cauchy(len(data.y)))


def counts(data: Data) -> Data:
    least = data.y.min()
    return replace(data, y=np.round(data.y - least), y_test=np.round(data.y_test - least))


def noise_outputs(n_outputs: int, data: Data) -> Data:
    """Random classes or numbers, whichever the table had."""
    random = np.random.default_rng(1)
    draw = partial(random.integers, 0, data.n_classes) if data.n_classes else random.standard_normal
    return replace(data, y=draw((len(data.y), n_outputs)), y_test=draw((len(data.y_test), n_outputs)))


def two_outputs(data: Data) -> Data:
    def widen(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.column_stack([y, X[:, 0] + X[:, 1] > np.nanmedian(data.X[:, 0] + data.X[:, 1])])

    return replace(data, y=widen(data.X, data.y), y_test=widen(data.X_test, data.y_test))
