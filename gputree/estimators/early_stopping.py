"""Boosting's validation rows, and when their loss ends a fit."""

from collections import deque
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import train_test_split

from gputree.data import read_rows, read_target, read_weights
from gputree.data.schema import Schema
from gputree.estimators.boosting_job import Part
from gputree.estimators.folds import given_rows
from gputree.estimators.warm_start import recode_target
from gputree.formulas.criteria import Criterion
from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_device_of, to_host


class Patience:
    """As in scikit-learn, a round must beat one of the last ``n_rounds`` by more than ``tol``."""

    def __init__(self, n_rounds: int, tol: float) -> None:
        self.recent, self.tol = deque([np.inf], maxlen=n_rounds), tol

    def has_run_out(self, loss: float) -> bool:
        improves = loss + self.tol < max(self.recent)
        self.recent.append(loss)
        return not improves


def set_aside(rows: Part, fraction: float, is_classifier: bool, random_state: Any) -> tuple[Part, Part]:
    """The rows to train and to validate on: those that scikit-learn takes, but for classes of one row."""
    n_rows = rows.truth.shape[0]
    codes = to_host(rows.truth).astype(np.int64) if is_classifier else np.zeros(n_rows, np.int64)
    shared = np.flatnonzero(np.bincount(codes)[codes] > 1)
    refusal = (
        f"Cannot set aside validation_fraction={fraction} of {n_rows} rows for n_iter_no_change. Change the "
        "fraction, or pass X_val and y_val."
    )
    try:
        strata = codes[shared] if is_classifier else None
        _, aside = train_test_split(shared, test_size=fraction, random_state=random_state, stratify=strata)
    except ValueError as error:
        raise ValueError(f"{refusal} ({error})") from None
    is_aside = np.zeros(n_rows, bool)
    is_aside[aside] = True
    if (np.bincount(codes, ~is_aside) == 0)[codes].any():
        raise ValueError(f"{refusal} (A class would have no row to train on.)")
    training, validation = (_take(rows, np.flatnonzero(side)) for side in (~is_aside, is_aside))
    for part, use in (training, "train"), (validation, "validate"):
        if part.weights is not None and not to_host(part.weights).any():
            raise ValueError(f"{refusal} (Every row to {use} on would have a sample_weight of zero.)")
    return training, validation


def _take(rows: Part, positions: np.ndarray) -> Part:
    def take(array: Array) -> Array:
        if sparse.issparse(array):
            return array.tocsr()[positions]
        with devices.using_device_of(array):
            return namespace(array).take(array, to_device_of(positions, array), axis=0)

    weights, given = None if rows.weights is None else take(rows.weights), rows.given()
    return Part(take(rows.values), take(rows.truth), weights, lambda: given_rows(given, positions))


def read_validation(
    X: Any, y: Any, sample_weight: Any, schema: Schema, classes: list[np.ndarray], criterion: Criterion
) -> Part:
    """The user's validation rows, in the codes of the training rows."""
    if X is None or y is None:
        raise ValueError(
            f"X_val and y_val must be given together, but {'X_val' if X is None else 'y_val'} is None."
        )
    try:
        values = read_rows(X, schema)
        target, found = read_target(y, values.shape[0], criterion)
        if len(found) == 1:
            if new := set(found[0]) - set(classes[0]):
                raise ValueError(f"y has classes that no training row has, such as {min(new, key=str)}.")
            target = recode_target(target, found, classes, 1)
        return Part.of(X, values, target, read_weights(sample_weight, values.shape[0]))
    except ValueError as error:
        raise ValueError(f"In X_val, y_val or sample_weight_val: {error}") from None
