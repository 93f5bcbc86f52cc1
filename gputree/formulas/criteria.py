"""The criteria. Each is one record of traits, from which every engine takes all that it knows of it.

A split's *score* is a float64 function of each side's sums, and its gain is a multiple of that. Only
correctly rounded operations are used, so the score has the same bits on every device.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gputree.formulas.elementwise import LN2, formula, log, times, to_float, where
from gputree.formulas.fixed_point import FINER
from gputree.problem import Array

# What a score cannot exceed: see ``kernels/bounds.py``. Without a bound, every candidate is scored.
NO_BOUND, SQUARES, CHI_SQUARED = range(3)


@formula
def _unchanged(value: Array, _first: Array, _second: Array) -> Array:
    return value


@dataclass(frozen=True, eq=False, kw_only=True)
class Criterion:
    """Its functions are formulas, except ``impurity``, which runs only in NumPy."""

    names: tuple[str, ...]
    # (left sum, right sum, left weight, right weight), all float64: one channel's part of the score. It is
    # never negative, and zero if both sums are. None for absolute error, which is found from medians.
    term: Callable[..., Array] | None
    score: Callable[..., Array] = _unchanged  # (sum of the terms, left weight, right weight)
    gain: Callable[..., Array] = _unchanged  # (score, weight, unit): the fall in impurity, over the channels
    impurity: Callable[..., Array] | None = None  # of class shares: (nodes, outputs, classes) lose that axis
    loss: Callable[..., Array] | None = None  # of a regression's row: (value, prediction)
    bound: int = NO_BOUND
    is_mirrored: bool = False  # two classes have equal terms, so the first goes unscored
    is_rate: bool = False  # targets are measured from zero, and no side may predict a rate of zero
    orders_by_mean: bool = False  # a regression's best subset is a cut in the order of the categories' means

    @property
    def classifies(self) -> bool:
        return self.impurity is not None


# Gini is the squared error of the classes' indicators.


@formula
def imbalance(left: Array, right: Array, left_weight: Array, right_weight: Array) -> Array:
    """The difference between the two sides' means, times both weights."""
    return times(left, right_weight) - times(right, left_weight)


@formula
def _squared_term(left: Array, right: Array, left_weight: Array, right_weight: Array) -> Array:
    difference = imbalance(left, right, left_weight, right_weight)
    return times(difference, difference)


@formula
def _squared_score(terms: Array, left_weight: Array, right_weight: Array) -> Array:
    return terms / (left_weight * right_weight)  # one division keeps exact ties exact


@formula
def squared_error(value: Array, prediction: Array) -> Array:
    return (value - prediction) * (value - prediction)


def _minor_shares(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares without any near 1, and that one's distance from 1, which only the others still know."""
    minor = np.where(shares > 0.99, 0.0, shares)
    return minor, np.where(np.einsum("nok->no", shares - minor) > 0.0, np.einsum("nok->no", minor), 0.0)


def _gini(shares: np.ndarray) -> np.ndarray:
    minor, rest = _minor_shares(shares)
    return np.einsum("nok,nok->no", minor, 1.0 - minor) + (1.0 - rest) * rest


GINI = Criterion(
    names=("gini",),
    term=_squared_term,
    score=_squared_score,
    gain=formula(lambda score, weight, unit: score / weight / weight),
    impurity=_gini,
    bound=SQUARES,
    is_mirrored=True,
)
SQUARED_ERROR = Criterion(
    names=("squared_error", "friedman_mse"),
    term=_squared_term,
    score=_squared_score,
    gain=formula(lambda score, weight, unit: score / weight / weight / (FINER * FINER) * unit * unit),
    loss=squared_error,
    bound=SQUARES,
    orders_by_mean=True,
)


# Entropy is the Poisson deviance of the classes' indicators.


@formula
def _divergence(seen: Array, expected: Array) -> Array:
    """seen x log(seen / expected) - seen + expected: never negative, and precise when they are close."""
    ratio = seen / where(expected > 0.0, expected, 1.0)
    excess = times(ratio, log(where(ratio > 1e-300, ratio, 1.0))) - (ratio - 1.0)
    return times(expected, where(excess > 0.0, excess, 0.0))


@formula
def _divergence_term(left: Array, right: Array, left_weight: Array, right_weight: Array) -> Array:
    weight, total = left_weight + right_weight, left + right
    square = weight * weight
    on_left = _divergence(left / weight, left_weight * total / square)
    return on_left + _divergence(right / weight, right_weight * total / square)


@formula
def _deviance(value: Array, prediction: Array) -> Array:
    """``_divergence``, by its series where the ratio of the two would round their difference away."""
    step = (value - prediction) / where(prediction > 0.0, prediction, 1.0)
    series = times(value - prediction, step) * (0.5 - step / 6.0)
    return where(abs(step) < 2.0**-24, series, _divergence(value, prediction))


def _entropy(shares: np.ndarray) -> np.ndarray:
    minor, rest = _minor_shares(shares)
    logs = np.log2(minor, out=np.zeros_like(minor), where=minor > 0.0)
    return 0.0 - np.einsum("nok,nok->no", minor, logs) - (1.0 - rest) * np.log1p(-rest) / LN2


ENTROPY = Criterion(
    names=("entropy", "log_loss"),
    term=_divergence_term,
    gain=formula(lambda score, weight, unit: score / LN2),
    impurity=_entropy,
    bound=CHI_SQUARED,
)
POISSON = Criterion(
    names=("poisson",),
    term=_divergence_term,
    gain=formula(lambda score, weight, unit: score / FINER * unit),
    loss=_deviance,
    bound=CHI_SQUARED,
    is_rate=True,
)


@formula
def median_score(fall: Array, left_weight: Array, right_weight: Array) -> Array:
    """The fall in absolute deviation, a whole number; if there is none, a trifle that favours even splits.

    Whole stretches of thresholds gain nothing here, and taking the first would peel off one row per level.
    """
    lighter = where(left_weight < right_weight, left_weight, right_weight)
    return where(fall > 0.0, fall, 0.5 * to_float(lighter) / to_float(left_weight + right_weight))


ABSOLUTE_ERROR = Criterion(
    names=("absolute_error",),
    term=None,
    gain=formula(lambda score, weight, unit: where(score < 1.0, 0.0, score) / weight / FINER * unit),
    loss=formula(lambda value, prediction: abs(value - prediction)),
)

# Kernels, and pickles of a Tree, know a criterion by its position here. Add new ones at the end.
CRITERIA = [GINI, SQUARED_ERROR, ENTROPY, POISSON, ABSOLUTE_ERROR]


def criterion_named(name: str) -> Criterion:
    for criterion in CRITERIA:
        if name in criterion.names:
            return criterion
    names = [name for criterion in CRITERIA for name in criterion.names]
    raise ValueError(f"criterion must be one of {names}, not {name!r}.")
