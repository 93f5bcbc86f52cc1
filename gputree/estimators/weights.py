"""The row weights that each tree grows on: class weights and bootstrap counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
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


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Draws rows with replacement. A draw depends only on its seed, so it is repeated rather than kept."""

    n_rows: int
    n_draws: int
    weights: np.ndarray | None  # (rows,): rows are drawn in proportion to it

    def counts(self, seed: int) -> np.ndarray:
        """(rows,) int64: how often each row is drawn."""
        random = np.random.default_rng(seed)
        if self.n_draws > 4 * self.n_rows:  # the cost then follows the rows rather than the draws
            weights = np.ones(self.n_rows) if self.weights is None else self.weights
            drawable = weights > 0
            counts = np.zeros(self.n_rows, np.int64)
            counts[drawable] = random.multinomial(self.n_draws, weights[drawable] / weights.sum())
            return counts
        rows = random.integers(self.n_rows, size=self.n_draws)
        if self.weights is not None:
            stay, alias = self._aliases
            rows += (random.random(self.n_draws) >= stay[rows]) * (alias[rows] - rows)  # a branch-free where
        return np.bincount(rows, minlength=self.n_rows)

    @cached_property
    def _aliases(self) -> tuple[np.ndarray, np.ndarray]:
        """Walker's alias table: a uniform draw of a row stays with chance ``stay``, or goes to its alias.

        Lay the light rows' shortfalls from the mean end to end, and likewise the heavy rows' surpluses. A
        shortfall is met in full by the heavy row in which it starts. That may overdraw the heavy row, which
        then passes the excess on to the next.
        """
        assert self.weights is not None
        stay = self.weights / self.weights.sum() * self.n_rows
        is_heavy = stay >= min(1, stay.max())
        light, heavy = np.flatnonzero(~is_heavy), np.flatnonzero(is_heavy)
        shortfall = np.concatenate([[0], np.cumsum(1 - stay[light])])
        surplus = np.cumsum(stay[heavy] - 1)[:-1]  # the last heavy row takes what rounding leaves
        alias = np.arange(self.n_rows)
        alias[light] = heavy[np.searchsorted(surplus, shortfall[:-1], side="right")]
        alias[heavy[:-1]] = heavy[1:]
        stay[heavy[:-1]] = 1 + surplus - shortfall[np.searchsorted(shortfall[:-1], surplus)]
        return stay, alias
