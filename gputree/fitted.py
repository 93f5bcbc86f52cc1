"""What a fit leaves on an estimator: all that export and storage know of one."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from gputree.data.schema import Schema
from gputree.problem import Problem, Table
from gputree.sklearn_internals import Estimator
from gputree.tree import Tree


class Fitted(Estimator):
    criterion: Any
    engine: str
    schema_: Schema
    classes_: Any  # a classifier's: an array, or a list of one per output
    device_: str
    engine_: str | None
    tree_: Tree  # these two are a single tree's
    max_features_: int
    estimators_: Any  # and these two a forest's: see ForestModel
    _samplings: list[tuple[Any, ...]]

    # A booster's ``estimators_`` is an array of (rounds, trees in a round). It also has:
    _rates: np.ndarray  # each round's learning rate
    _baseline: np.ndarray  # (trees in a round,): where the scores start; zeros with an ``init``
    _link: str  # see formulas/losses.py
    _init: Any  # the user's ``init``, fitted, or None

    _is_forest: ClassVar[bool] = False
    _is_booster: ClassVar[bool] = False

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
