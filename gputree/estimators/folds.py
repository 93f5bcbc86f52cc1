"""Dividing a table that has been read once into the folds of a cross-validation."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing  # public, despite its name

from gputree.data.containers import as_array, as_field
from gputree.data.fields import missing_rows
from gputree.data.frames import as_frame, is_series
from gputree.data.schema import Schema
from gputree.data.warn import warn
from gputree.problem import Array, Problem, Table, Target
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_device_of, to_host


def splitter_for(cv: Any, target: Target, is_grouped: bool, seed: int) -> Any:
    """A number of folds is dealt at random, as in CART, so that a sorted table does no harm."""
    if not (cv is None or isinstance(cv, Integral)):
        if not hasattr(cv, "split"):
            cv = list(cv)
            if not all(isinstance(sides, Sized) and len(sides) == 2 for sides in cv):
                raise ValueError(
                    "cv must list pairs of training and test positions. For each row's fold number, use "
                    "scikit-learn's PredefinedSplit."
                )
            if is_grouped:
                warn("groups is ignored, since cv lists the folds.")
        return check_cv(cv)
    n_folds = 5 if cv is None else int(cv)
    if is_grouped:
        return GroupKFold(n_folds)
    # Classes are kept in proportion unless none has a row for every fold.
    has_strata = len(target.n_classes) == 1 and np.bincount(target.values[:, 0]).max() >= n_folds
    return (StratifiedKFold if has_strata else KFold)(n_folds, shuffle=True, random_state=seed)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Some rows, read as numbers. All but ``values`` is on the host."""

    values: Array  # dense, or CSR
    schema: Schema
    target: Target
    classes: list[np.ndarray]
    weights: np.ndarray | None  # without class weights
    given: tuple[Any, Any]  # the user's whole X and y, for the user's splitter and scorer

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        problem: Problem,
        schema: Schema,
        classes: list[np.ndarray],
        weights: Array | None,
    ) -> Dataset:
        values, target = problem.table.values, replace(problem.target, values=to_host(problem.target.values))
        values = values.tocsr() if sparse.issparse(values) else values
        return cls(values, schema, target, classes, devices.move(weights, "cpu"), (X, y))

    def table(self) -> Table:
        values = self.values.tocsc() if sparse.issparse(self.values) else self.values
        return Table(values, self.schema.n_categories())

    def has_weight(self, rows: np.ndarray) -> bool:
        return len(rows) > 0 if self.weights is None else bool(self.weights[rows].any())

    def split(self, splitter: Any, groups: Any) -> tuple[int, Iterator[list[np.ndarray]]]:
        """The number of folds, and the positions of each one's training rows and test rows."""
        rows, (X, y) = np.arange(self.values.shape[0]), self.given
        if type(splitter).__module__.startswith("sklearn."):  # they split codes alike, and far sooner
            codes = self.target.values
            X, y = rows, codes[:, 0] if codes.shape[1] == 1 else codes
        groups = None if groups is None else to_host(as_array(groups, "groups"))
        if groups is not None and groups.shape[:1] != rows.shape:
            raise ValueError(f"groups has shape {groups.shape}, but X has {len(rows)} rows.")
        if groups is not None and groups.ndim == 1 and missing_rows(as_field("groups", groups)) is not None:
            raise ValueError("groups has missing values. Give every row a group.")

        def positions(side: Any) -> np.ndarray:
            try:
                return rows[np.asarray(side)] if len(side) else rows[:0]
            except IndexError as error:
                raise ValueError(
                    f"cv must give positions among the {len(rows)} rows of X: {error}."
                ) from None

        splits = ([*map(positions, sides)] for sides in splitter.split(X, y, groups))
        return splitter.get_n_splits(X, y, groups), splits

    def fold(self, train: np.ndarray, test: np.ndarray) -> tuple[Dataset, Dataset]:
        """What a fit on the training rows alone would read, and the test rows as its model reads them."""
        with devices.using_device_of(self.values):
            training, testing = self._take(train), self._take(test)
            schema = _forget_unseen(self.schema, training.values, testing.values)
        return replace(training, schema=schema), replace(testing, schema=schema)

    def _take(self, rows: np.ndarray) -> Dataset:
        values = self.values
        if sparse.issparse(values):
            values = values[rows]
        elif values.flags.f_contiguous:  # as a frame is read
            values = namespace(values).take(values.T, to_device_of(rows, values), axis=1).T
        else:
            values = values[to_device_of(rows, values)]
        target = replace(self.target, values=self.target.values.take(rows, axis=0))
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, values=values, target=target, weights=weights)

    def given_rows(self, rows: np.ndarray) -> list[Any]:
        """These rows of the whole X and y, as frames if they were, and on the host."""
        return [given_rows(each, rows) for each in self.given]


def given_rows(data: Any, rows: np.ndarray) -> Any:
    return _safe_indexing(_indexable(data), rows)


def _indexable(data: Any) -> Any:
    if sparse.issparse(data):
        return data.tocsr()
    if isinstance(data, np.ndarray | list) or is_series(data) or as_frame(data) is not None:
        return data
    return to_host(as_array(data, "X"))


def _forget_unseen(schema: Schema, training: Array, testing: Array) -> Schema:
    """Recode both, in place, without the labels that ``training`` lacks: a split's charge counts them."""
    columns = list(schema.columns)
    for feature in np.flatnonzero(schema.n_categories()).tolist():
        labels = columns[feature].categories
        is_seen = np.bincount(_codes(training, feature, len(labels)), minlength=len(labels) + 1)[:-1] > 0
        if not is_seen.all():
            columns[feature] = replace(columns[feature], categories=tuple(compress(labels, is_seen.tolist())))
            recoded = np.append(np.where(is_seen, is_seen.cumsum() - 1, np.nan), np.nan)
            for values in training, testing:
                values[:, feature] = to_device_of(recoded[_codes(values, feature, len(labels))], values)
    return replace(schema, columns=tuple(columns))


def _codes(values: Array, feature: int, n_labels: int) -> np.ndarray:
    """With ``n_labels`` for a missing value."""
    return np.fmin(to_host(values[:, feature]), n_labels).astype(np.intp)
