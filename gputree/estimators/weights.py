"""The row weights that each tree grows on: class weights."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from gputree.problem import Array, Target
from gputree.runtime.backend import to_host


def with_class_weights(
    class_weight: Any, classes: list[np.ndarray], target: Target, weights: Array | None, by_weight: bool
) -> Array | None:
    """``weights`` times each row's class weights. "balanced" counts rows, or their weight ``by_weight``."""
    if class_weight is None:
        return weights
    codes = to_host(target.values)
    weights = None if weights is None else to_host(weights)
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(class_weight, str):
            factors = balancing_factors(codes, weights if by_weight else None)
        else:
            given = class_weight if isinstance(class_weight, list) else [class_weight]
            if len(given) != len(classes) or not all(isinstance(entry, Mapping) for entry in given):
                raise ValueError(
                    f"class_weight must be 'balanced' or a list of dicts, one for each of the {len(classes)} "
                    "outputs of y. One output may have a plain dict."
                )
            factors = np.ones(len(codes))
            for by_label, labels, column in zip(given, classes, codes.T, strict=True):
                factors *= _per_class(by_label, labels)[column]
        weights = factors if weights is None else factors * weights
        if not 0 < weights.sum() < np.inf:
            raise ValueError("With class_weight, the rows' total weight must be above zero and finite.")
    return weights


def _per_class(by_label: Mapping[Any, float], labels: np.ndarray) -> np.ndarray:
    for label, weight in by_label.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(f"class_weight of {label!r} must be a finite number >= 0, not {weight!r}.")
    unweighted = [label not in by_label for label in labels]
    # A spare key is fine, as a fold may lack a class. Beside a class without a key, it is a misspelling.
    if any(unweighted) and len(labels) - sum(unweighted) < len(by_label):
        raise ValueError(f"The classes, {labels[unweighted].tolist()}, are not in class_weight.")
    return np.array([by_label.get(label, 1.0) for label in labels], np.float64)


def balancing_factors(codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """(rows,): the product over outputs of the factors that give every class present the same weight."""
    factors = np.ones(len(codes))
    for column in codes.T:
        totals = np.bincount(column, weights)
        even_share = totals.sum() / np.count_nonzero(totals)
        factors *= np.divide(even_share, totals, out=np.zeros(len(totals)), where=totals > 0)[column]
    return factors
