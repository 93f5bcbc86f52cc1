"""What each parameter may be, and what it comes to on a given table."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gputree.data.names import subject
from gputree.data.schema import Schema
from gputree.fitted import Fitted
from gputree.formulas.criteria import CRITERIA
from gputree.problem import MAX_ROWS, Rules, Target
from gputree.runtime import devices
from gputree.runtime.settings import ENGINES
from gputree.sklearn_internals import Interval, RealNotInt, constraints


@dataclass(eq=False, repr=False, kw_only=True)
class Parameters(Fitted):
    """Estimators are dataclasses only for the constructor, which scikit-learn wants spelled out in full."""

    criterion: Any
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    random_state: int | np.random.RandomState | None = None
    categorical_features: Any = "auto"
    category_penalty: float = 1.3
    device: str = "auto"
    engine: str = "auto"
    n_jobs: int | None = None
    verbose: int = 0

    @property
    def _random_splits(self) -> bool:
        return False

    def _validate_params(self) -> None:
        """Raise for any parameter that is wrong whatever the data."""
        super()._validate_params()
        if not devices.is_name(self.device):
            raise self._invalid("device", "'auto', 'cpu', 'cuda' or 'cuda:N'")


def _criteria(classify: bool) -> set[str]:
    return {name for criterion in CRITERIA if criterion.classifies == classify for name in criterion.names}


def at_least(low: int) -> Any:
    return Interval(Integral, low, None, closed="left")


GROWTH = constraints(
    max_depth=[None, at_least(1)],
    min_samples_split=[at_least(2), Interval(RealNotInt, 0.0, 1.0, closed="right")],
    min_samples_leaf=[at_least(1), Interval(RealNotInt, 0.0, 1.0, closed="neither")],
    min_weight_fraction_leaf=[Interval(Real, 0.0, 0.5, closed="both")],
    max_features=[None, {"sqrt", "log2"}, at_least(1), Interval(RealNotInt, 0.0, 1.0, closed="right")],
    max_leaf_nodes=[None, at_least(2)],
    min_impurity_decrease=[Interval(Real, 0.0, None, closed="left")],
    ccp_alpha=[Interval(Real, 0.0, None, closed="left")],
    monotonic_cst=[None, "array-like"],
    random_state=[None, Interval(Integral, 0, 2**32 - 1, closed="both"), np.random.RandomState],
    category_penalty=[Interval(Real, 0.0, None, closed="left")],
    device=[str],
    engine=[set(ENGINES)],
    n_jobs=[None, at_least(1), Interval(Integral, None, -1, closed="right")],
    verbose=[at_least(0), "boolean"],
)
CLASSIFICATION = constraints(criterion=[_criteria(True)], class_weight=[None, dict, list, {"balanced"}])
REGRESSION = constraints(criterion=[_criteria(False)])


def resolve_rules(model: Parameters, schema: Schema, target: Target) -> Rules:
    n_rows, n_features = target.values.shape[0], len(schema.columns)

    def rows(size: float) -> int:
        """A count or a fraction. Counts are capped where they stop mattering, so that they fit any type."""
        return min(int(size) if isinstance(size, Integral) else math.ceil(size * n_rows), MAX_ROWS + 1)

    n_drawn = count_features(model.max_features, n_features)
    return Rules(
        criterion=model.criterion,
        max_depth=None if model.max_depth is None else rows(model.max_depth),
        min_samples_split=max(2, rows(model.min_samples_split)),
        min_samples_leaf=rows(model.min_samples_leaf),
        min_weight_fraction_leaf=float(model.min_weight_fraction_leaf),
        min_impurity_decrease=float(model.min_impurity_decrease),
        max_features=n_drawn if n_drawn < n_features else None,
        max_leaf_nodes=None if model.max_leaf_nodes is None else rows(model.max_leaf_nodes),
        random_splits=model._random_splits,
        category_penalty=float(model.category_penalty),
        monotonic=None if model.monotonic_cst is None else _directions(model.monotonic_cst, schema, target),
    )


def boosting_rules(model: Parameters, schema: Schema, target: Target) -> Rules:
    n_trees = n_classes if (n_classes := max(target.n_classes, default=0)) > 2 else 1
    return replace(resolve_rules(model, schema, target), criterion="squared_error", boosting=n_trees)


def count_features(max_features: float | str | None, n_features: int) -> int:
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return max(1, math.isqrt(n_features) if max_features == "sqrt" else n_features.bit_length() - 1)
    return int(max_features) if isinstance(max_features, Integral) else max(1, int(max_features * n_features))


def _directions(monotonic_cst: Any, schema: Schema, target: Target) -> tuple[int, ...] | None:
    if target.values.shape[1] > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
    if max(target.n_classes, default=0) > 2:
        raise ValueError("Monotonicity constraints are not supported with multiclass classification.")
    directions = np.asarray(monotonic_cst)
    if directions.shape != (len(schema.columns),):
        raise ValueError(
            f"monotonic_cst has shape {directions.shape}, but X has {len(schema.columns)} features. "
            "Give a list with one entry per feature."
        )
    if wrong := [entry for entry in directions.tolist() if entry not in (-1, 0, 1)]:
        raise ValueError(f"monotonic_cst must be None or an array-like of -1, 0 or 1, but has {wrong[0]!r}.")
    for feature in np.flatnonzero(directions):
        if schema.columns[feature].kind == "category":
            raise ValueError(
                f"{subject(schema.names, int(feature))} has categories without an order, so its entry in "
                "monotonic_cst must be 0. Or make it an ordered categorical."
            )
    return tuple(map(int, directions)) if directions.any() else None


def resolve_seed(random_state: Any, rules: Rules, draws_rows: bool = False) -> int:
    """Where only ties are random, None means a fixed seed, so that refits agree."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if random_state is None and not (draws_rows or rules.random_splits or rules.max_features):
        return 0
    return int(check_random_state(random_state).randint(2**32, dtype=np.uint32))
