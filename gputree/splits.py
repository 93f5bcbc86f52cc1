"""The split finder for one node, on NumPy or CuPy arrays."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow

from gputree import engines
from gputree.data import read_labels, read_numbers, read_table, read_weights
from gputree.estimators.parameters import resolve_seed
from gputree.formulas import criteria, policy
from gputree.formulas.elementwise import to_float, where
from gputree.growth.array.blocks import Band, drawn_block
from gputree.growth.array.grower import roots
from gputree.growth.array.summary import summarise
from gputree.growth.array.thresholds import MISSING_LEFT, best_per_node
from gputree.growth.sample import make_sample
from gputree.problem import Array, Criterion, Rules, Table, Target
from gputree.runtime import devices
from gputree.runtime.backend import arange, group_max, namespace, where_true
from gputree.runtime.threads import run_items, thread_count


class Split(NamedTuple):
    """``x <= threshold`` goes left. A subset split has NaN there, and names its categories instead."""

    feature: int
    threshold: float
    gain: float
    missing_go_to_left: bool
    left_categories: tuple[Any, ...] = ()


class Candidates(NamedTuple):
    """One feature's allowed thresholds, ascending, and the gain of each.

    Missing values take the better side, and infinity is the split of them from the rest. A category
    feature has one entry, for its best subset, with a threshold of NaN.
    """

    thresholds: Array
    gains: Array


def impurity(y: Any, criterion: str = "gini", *, sample_weight: Any = None) -> float:
    """The impurity of a node that holds ``y``. Entropy is in bits."""
    if len(y) == 0:
        raise ValueError("y is empty, and a node without rows has no impurity.")
    target, rules, weights = _read_problem(y, len(y), criterion, sample_weight, max_depth=0)
    table = Table(
        namespace(target.values).zeros_like(target.values[:, :1], dtype=np.float32), np.zeros(1, np.int64)
    )
    (tree,) = engines.grow(table, target, rules, [0], lambda _: weights).trees
    return float(tree.impurity[0])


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
    target, rules, weights = _read_problem(
        y, table.values.shape[0], criterion, sample_weight, 1, min_samples_leaf
    )
    seed = resolve_seed(random_state, rules)
    (tree,) = engines.grow(
        table, target, rules, [seed], lambda _: weights, n_threads=thread_count(None)
    ).trees
    if tree.node_count == 1:
        return None
    shares = tree.weighted_n_node_samples[1:] / tree.weighted_n_node_samples[0]
    gain = max(0.0, float(tree.impurity[0] - shares @ tree.impurity[1:]))
    feature, missing_left = int(tree.feature[0]), bool(tree.missing_go_to_left[0])
    labels = schema.columns[feature].categories if math.isnan(tree.threshold[0]) else ()
    opposing = set(tree.categories(0).tolist())
    left = tuple(label for code, label in enumerate(labels) if (code in opposing) != missing_left)
    return Split(feature, float(tree.threshold[0]), gain, missing_left, left)


def split_gains(
    X: Any, y: Any, criterion: str = "gini", *, sample_weight: Any = None, min_samples_leaf: int = 1
) -> list[Candidates]:
    """Every feature's candidate splits, on the device that holds ``X``."""
    table, _ = read_table(_as_columns(X))
    return table_gains(
        table, *_read_problem(y, table.values.shape[0], criterion, sample_weight, 1, min_samples_leaf)
    )


def table_gains(table: Table, target: Target, rules: Rules, weights: Array | None) -> list[Candidates]:
    """``split_gains`` for validated input."""
    device = devices.location(table.values)
    with devices.using(device):
        target = Target(devices.move(target.values, device), target.n_classes)
        plan = policy.make_plan(table, target, rules)._replace(random_splits=False)
        finder = engines.array_finder(table, target, rules, plan, thread_count(None))
        columns, xp = finder.columns, finder.xp
        sample = make_sample(0, weights, columns.n_rows, target.values)
        level = summarise(plan, target.n_classes, target.values, *roots([sample]), sample.integer_weights)
        band, _ = Band(level, arange(1, level.rows)), columns.ranked  # before the threads start

        def candidates(feature: int, _: int) -> Candidates:
            block = drawn_block(band, band.nodes + feature)
            if table.n_categories[feature]:
                score = best_per_node(level, list(finder.search(block))).score
                thresholds = xp.full_like(score, math.nan)
            else:
                runs = finder.ranked_runs(block)
                score = xp.full(runs.by_pair.length, -math.inf, dtype=xp.float64, device=band.nodes.device)
                for variant, _runs, scored in finder.scored_thresholds(level, block.pairs, runs):
                    score = xp.maximum(
                        score, xp.roll(scored.score, -1) if variant == MISSING_LEFT else scored.score
                    )
                rank = runs.rank(runs.numbers())
                values = columns.values(band.rows, block.pairs.feature)
                ranks = columns.ranks(band.rows, block.pairs.feature)
                values = where(xp.isnan(values), math.inf, values)
                values = group_max(values, ranks, int(columns.n_ranks[feature]))[rank]
                allowed = where_true(score >= 0.0)
                score, thresholds = (
                    score[allowed],
                    policy.threshold_between(values[allowed], values[allowed + 1]),
                )
            gains = criteria.score_to_gain(plan.criterion, score, to_float(level.weight), level.unit)
            return Candidates(thresholds, gains * plan.gain_factor)

        return run_items(np.errstate(all="ignore")(candidates), plan.n_features, finder.n_threads)


def _as_columns(X: Any) -> Any:
    """One feature may come as a flat list or array."""
    if (pd := get_pandas()) and isinstance(X, pd.api.extensions.ExtensionArray):
        return pd.Series(X).to_frame()
    if (pa := get_pyarrow()) and isinstance(X, pa.Array | pa.ChunkedArray):
        return pa.table({"x": X})
    if isinstance(X, list | tuple | range) and X and np.ndim(X[0]) == 0:
        return [[value] for value in X]
    if hasattr(X, "to_frame"):
        return X.to_frame()
    is_flat = getattr(X, "ndim", None) == 1 and not getattr(X.dtype, "names", None)  # records are rows
    return X[:, None] if is_flat else X


def _read_problem(
    y: Any, n_rows: int, criterion: str, sample_weight: Any, max_depth: int, min_samples_leaf: int = 1
) -> tuple[Target, Rules, Array | None]:
    name = "entropy" if criterion == "log_loss" else criterion
    if name not in criteria.CODES:
        raise ValueError(f"criterion must be one of {[*criteria.CODES, 'log_loss']}, not {criterion!r}.")
    if not isinstance(min_samples_leaf, Integral) or min_samples_leaf < 1:
        raise ValueError(f"min_samples_leaf must be a positive integer, not {min_samples_leaf!r}.")
    target = read_labels(y, n_rows)[0] if name in ("gini", "entropy") else read_numbers(y, n_rows)
    if name == "poisson" and namespace(target.values).any(target.values < 0):
        raise ValueError('y has negative values, which criterion="poisson" does not allow.')
    rules = Rules(cast(Criterion, name), max_depth=max_depth, min_samples_leaf=min_samples_leaf)
    return target, rules, read_weights(sample_weight, n_rows)
