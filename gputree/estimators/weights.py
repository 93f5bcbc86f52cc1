"""Class weights as a weight for each row, on the device that holds the labels."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from gputree.problem import Array, Target
from gputree.runtime.backend import gather, group_sums, namespace, to_device_of, to_host
from gputree.runtime.devices import location, move, using_device_of


def with_class_weights(
    class_weight: Any, classes: list[np.ndarray], target: Target, weights: Array | None, by_weight: bool
) -> Array | None:
    """``weights`` times each row's class weights. "balanced" counts rows, or their weight ``by_weight``."""
    if class_weight is None:
        return weights
    codes = target.values
    with using_device_of(codes), np.errstate(over="ignore", invalid="ignore"):
        weights = None if weights is None else move(weights, location(codes))
        if isinstance(class_weight, str):
            factors = balancing_factors(target, weights if by_weight else None)
        else:
            given = class_weight if isinstance(class_weight, list) else [class_weight]
            if len(given) != len(classes) or not all(isinstance(entry, Mapping) for entry in given):
                raise ValueError(
                    f"class_weight must be 'balanced' or a list of dicts, one for each of the {len(classes)} "
                    "outputs of y. One output may have a plain dict."
                )
            factors = _by_row(codes, map(_per_class, given, classes))
        weights = factors if weights is None else factors * weights
        if not 0 < float(namespace(weights).sum(weights)) < np.inf:
            raise ValueError("With class_weight, the rows' total weight must be above zero and finite.")
    return weights


def _by_row(codes: Array, by_class: Iterable[np.ndarray]) -> Array:
    """The product over the outputs of the factor of each row's class, on the device of ``codes``."""
    return math.prod(gather(to_device_of(own, codes), codes[:, at]) for at, own in enumerate(by_class))


def _per_class(by_label: Mapping[Any, float], labels: np.ndarray) -> np.ndarray:
    for label, weight in by_label.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(f"class_weight of {label!r} must be a finite number >= 0, not {weight!r}.")
    unweighted = [label not in by_label for label in labels]
    # A spare key is fine, as a fold may lack a class. Beside a class without a key, it is a misspelling.
    if any(unweighted) and len(labels) - sum(unweighted) < len(by_label):
        raise ValueError(f"The classes, {labels[unweighted].tolist()}, are not in class_weight.")
    return np.array([by_label.get(label, 1.0) for label in labels], np.float64)


def balancing_factors(target: Target, weights: Array | None) -> Array:
    """(rows,): the product over outputs of the factors that give every class present the same weight."""
    codes, xp, by_class = target.values, namespace(target.values), []
    for output, n_classes in enumerate(target.n_classes):
        if weights is None or xp.isdtype(weights.dtype, "integral"):
            totals = to_host(group_sums(weights, xp.astype(codes[:, output], xp.int64), n_classes))
        else:  # floats are added in order, which a GPU would not keep
            totals = np.bincount(to_host(codes[:, output]), to_host(weights), n_classes)
        even_share = totals.sum() / np.count_nonzero(totals)
        by_class.append(np.divide(even_share, totals, out=np.zeros(n_classes), where=totals > 0))
    return _by_row(codes, by_class)
