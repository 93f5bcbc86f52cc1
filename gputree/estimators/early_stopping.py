"""Boosting's validation rows, and when their loss ends a fit."""

from collections import deque
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import train_test_split

from gputree.data import read_labels, read_rows, read_weights
from gputree.data.schema import Schema
from gputree.data.targets import read_numbers
from gputree.estimators.boosting_job import Part
from gputree.estimators.warm_start import recode_target
from gputree.formulas.elementwise import to_float
from gputree.problem import Array, Target
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_device_of, to_host


class Patience:
    """As in scikit-learn, a round must beat one of the last few that did, by more than ``tol``."""

    def __init__(self, n_rounds: int, tol: float) -> None:
        self.recent, self.tol = deque([np.inf], maxlen=n_rounds), tol

    def has_run_out(self, loss: float) -> bool:
        improves = loss + self.tol < max(self.recent)
        self.recent.append(loss)
        return not improves


def as_truth(target: Target) -> Array:
    with devices.using_device_of(target.values):
        return to_float(target.values[:, 0])


def split_rows(truth: Array, fraction: float, is_classifier: bool, seed: int) -> list[np.ndarray]:
    """The rows to train and to validate on: those that scikit-learn takes, but for classes of one row."""
    rows, alone = np.arange(truth.shape[0]), np.empty(0, np.int64)
    strata = None
    if is_classifier:
        codes = to_host(truth).astype(np.int64)
        is_alone = np.bincount(codes)[codes] == 1
        rows, alone, strata = rows[~is_alone], rows[is_alone], codes[~is_alone]
    try:
        train, test = train_test_split(rows, test_size=fraction, random_state=seed, stratify=strata)
    except ValueError as error:
        raise ValueError(
            f"Cannot set aside validation_fraction={fraction} of {truth.shape[0]} rows for n_iter_no_change. "
            f"Change the fraction, or pass X_val and y_val. ({error})"
        ) from None
    return [np.sort(np.concatenate([train, alone])), np.sort(test)]


def take_rows(part: Part, rows: np.ndarray) -> Part:
    def take(array: Array) -> Array:
        if array is None or sparse.issparse(array):
            return None if array is None else array.tocsr()[rows]
        with devices.using_device_of(array):
            return namespace(array).take(array, to_device_of(rows, array), axis=0)

    return Part(take(part.values), take(part.truth), take(part.weights))


def read_validation(X: Any, y: Any, sample_weight: Any, schema: Schema, classes: list[np.ndarray]) -> Part:
    if X is None or y is None:
        raise ValueError(
            f"X_val and y_val must be given together, but {'X_val' if X is None else 'y_val'} is None."
        )
    try:
        values = read_rows(X, schema)
        n_rows = values.shape[0]
        target, found = read_labels(y, n_rows) if classes else (read_numbers(y, n_rows), [])
        target = recode_target(target, found, classes, 1, advice="")
        return Part(values, as_truth(target), read_weights(sample_weight, n_rows))
    except ValueError as error:
        raise ValueError(f"In X_val, y_val or sample_weight_val: {error}") from None
