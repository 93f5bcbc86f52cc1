"""The split finder for one node, on NumPy or CuPy arrays."""

import math
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow

from gputree import engines
from gputree.data import read_table, read_target, read_weights
from gputree.data.schema import Schema
from gputree.estimators.parameters import resolve_seed
from gputree.export.labels import column_names
from gputree.formulas.criteria import criterion_named
from gputree.growth.array.gains import root_gains
from gputree.growth.sample import Samples
from gputree.problem import Array, Problem, Rules, Table
from gputree.runtime.backend import namespace
from gputree.runtime.devices import using_device_of
from gputree.runtime.settings import Settings
from gputree.runtime.threads import thread_count
from gputree.tree import Tree


class _Named:
    """Gives a named tuple a ``feature_name`` that is not one of its items, so that unpacking ignores it."""

    feature_name: str | None = None  # None unless the table names its columns

    def _named(self, name: str | None) -> Self:
        self.feature_name = name
        return self

    def _replace(self, /, **changes: Any) -> Self:
        name = changes.pop("feature_name", None if "feature" in changes else self.feature_name)
        return super()._replace(**changes)._named(name)  # type: ignore[misc]

    __replace__ = _replace

    def __repr__(self) -> str:
        text = super().__repr__()
        return text if self.feature_name is None else f"{text[:-1]}, feature_name={self.feature_name!r})"


class _Split(NamedTuple):
    feature: int
    threshold: float
    gain: float
    missing_go_to_left: bool
    left_categories: tuple[Any, ...] = ()


class Split(_Named, _Split):
    """``x <= threshold`` goes left. A subset split has NaN there, and names its categories instead."""


class _Candidates(NamedTuple):
    thresholds: Array
    gains: Array


class Candidates(_Named, _Candidates):
    """One feature's allowed thresholds, ascending, and the gain of each.

    Missing values take the better side, and infinity is the split of them from the rest. A category
    feature has one entry, for its best subset, with a threshold of NaN.
    """


def impurity(y: Any, criterion: str = "gini", *, sample_weight: Any = None) -> float:
    """The impurity of a node that holds ``y``. Entropy is in bits."""
    if len(y) == 0:
        raise ValueError("y is empty, and a node without rows has no impurity.")
    problem = _read_problem(None, y, Rules(criterion, max_depth=0), sample_weight)
    return float(_grow(problem, 0, 1).impurity[0])


def find_best_split(
    X: Any,
    y: Any,
    criterion: str = "gini",
    *,
    sample_weight: Any = None,
    min_samples_leaf: int = 1,
    random_state: Any = None,
) -> Split | None:
    """The split that lowers the impurity most, or None if ``y`` is pure or no split is allowed."""
    table, schema = read_table(_as_columns(X))
    problem = _read_problem(table, y, Rules(criterion, 1, min_samples_leaf=min_samples_leaf), sample_weight)
    tree = _grow(problem, resolve_seed(random_state, problem.rules), thread_count(None))
    if tree.node_count == 1:
        return None
    shares = tree.weighted_n_node_samples[1:] / tree.weighted_n_node_samples[0]
    gain = max(0.0, float(tree.impurity[0] - shares @ tree.impurity[1:]))
    feature, missing_left = int(tree.feature[0]), bool(tree.missing_go_to_left[0])
    labels = schema.columns[feature].categories if math.isnan(tree.threshold[0]) else ()
    opposing = set(tree.categories(0).tolist())
    left = tuple(label for code, label in enumerate(labels) if (code in opposing) != missing_left)
    return Split(feature, float(tree.threshold[0]), gain, missing_left, left)._named(_names(schema)[feature])


def split_gains(
    X: Any, y: Any, criterion: str = "gini", *, sample_weight: Any = None, min_samples_leaf: int = 1
) -> list[Candidates]:
    """Every feature's candidate splits, on the device that holds ``X``."""
    table, schema = read_table(_as_columns(X))
    problem = _read_problem(table, y, Rules(criterion, 1, min_samples_leaf=min_samples_leaf), sample_weight)
    found = zip(root_gains(problem, thread_count(None)), _names(schema), strict=True)
    return [Candidates(*candidates)._named(name) for candidates, name in found]


def _names(schema: Schema) -> list[str | None]:
    """A lone column that has no name gets an empty one on its way to a table."""
    return [name or None for name in column_names(schema) or [""] * len(schema.columns)]


def _as_columns(X: Any) -> Any:
    """One feature may come as a flat list or array."""
    if (pd := get_pandas()) and isinstance(X, pd.api.extensions.ExtensionArray):
        return pd.Series(X).to_frame()
    if (pa := get_pyarrow()) and isinstance(X, pa.Array | pa.ChunkedArray):
        return pa.table({"": X})
    if isinstance(X, list | tuple | range) and X and np.ndim(X[0]) == 0:
        return [[value] for value in X]
    if hasattr(X, "to_frame"):
        return X.to_frame()
    is_flat = getattr(X, "ndim", None) == 1 and not getattr(X.dtype, "names", None)  # records are rows
    return X[:, None] if is_flat else X


def _read_problem(table: Table | None, y: Any, rules: Rules, sample_weight: Any) -> Problem:
    """Without a table, the problem gets one constant feature."""
    n_rows = len(y) if table is None else table.values.shape[0]
    if not isinstance(rules.min_samples_leaf, Integral) or rules.min_samples_leaf < 1:
        raise ValueError(f"min_samples_leaf must be a positive integer, not {rules.min_samples_leaf!r}.")
    target, _ = read_target(y, n_rows, criterion_named(rules.criterion))
    if table is None:
        with using_device_of(target.values):
            zeros = namespace(target.values).zeros_like(target.values[:, :1], dtype=np.float32)
        table = Table(zeros, np.zeros(1, np.int64))
    return Problem(table, target, rules, read_weights(sample_weight, n_rows))


def _grow(problem: Problem, seed: int, n_threads: int) -> Tree:
    table, target, rules, weights = problem
    samples = Samples([seed], lambda _: weights)
    return engines.grow(table, target, rules, samples, Settings(n_threads=n_threads)).trees[0]
