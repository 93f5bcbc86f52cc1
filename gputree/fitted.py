"""What a fit leaves on an estimator: all that export and storage know of one."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputree.data.schema import Schema
from gputree.problem import Problem, Table
from gputree.sklearn_internals import Estimator
from gputree.tree import Tree


class Sampling(NamedTuple):
    """One fit that added trees to a forest. With a tree's ``random_state``, it gives the rows drawn."""

    n_trees: int
    n_rows: int
    n_draws: int | None  # None without a bootstrap
    weights: np.ndarray | None  # None if they are even
    is_hashed: bool = True  # as in Bootstrap


class Fitted(Estimator):
    """The base of every estimator. An underscore hides a name from users, not from the rest of gputree."""

    _is_forest: ClassVar[bool] = False
    _is_booster: ClassVar[bool] = False

    criterion: Any
    ccp_alpha: float
    engine: str
    schema_: Schema
    classes_: Any  # a classifier's: an array, or a list of one per output
    device_: str
    engine_: str | None  # None if the model came from a file

    # A single tree has:
    tree_: Tree
    max_features_: int
    _pruned_with: float  # ``ccp_alpha`` as it was in the fit

    # A cross-validated one also has:
    ccp_alpha_: float
    cv_results_: dict[str, np.ndarray]
    _unpruned: Tree

    # A forest has:
    estimators_: Any  # a list of single trees
    _samplings: list[Sampling]

    # A booster's ``estimators_`` is an array of (rounds, trees in a round). It also has:
    _rates: np.ndarray  # each round's learning rate
    _baseline: np.ndarray  # (trees in a round,): where the scores start; zeros with an ``init``
    _link: str  # see formulas/losses.py
    _init: Any  # the user's ``init``, fitted, or None

    def _check_fitted(self) -> None:
        if not is_fitted(self):  # scikit-learn's own check takes longer than predicting a row
            check_is_fitted(self, "schema_")

    @property
    def _trees(self) -> list[Tree]:
        """Every tree, in the order in which predictions add them up. Raises before a fit."""
        raise NotImplementedError

    def _check_members(self) -> None:
        """Raise if a user has changed ``estimators_`` so that it no longer suits the model."""

    def _prepared(self) -> Any:
        """The trees' predictors and explainer: see estimators/prepared.py."""
        raise NotImplementedError

    def _read_problem(
        self, table: Table, schema: Schema, y: Any, sample_weight: Any, resume: bool
    ) -> tuple[Problem, list[np.ndarray]]:
        """What ``fit`` would grow on, and each output's classes. With ``resume``, those of the last fit."""
        raise NotImplementedError


def is_fitted(model: Fitted) -> bool:
    return "schema_" in vars(model)


def classes_by_output(model: Fitted) -> list[np.ndarray]:
    """Each output's labels; empty for a regressor."""
    classes = getattr(model, "classes_", [])
    return classes if isinstance(classes, list) else [classes]
