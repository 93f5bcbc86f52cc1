"""Why one row gets its prediction."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gputree.data import read_rows
from gputree.data.frames import is_series
from gputree.data.records import series_row
from gputree.data.schema import Schema
from gputree.export.conditions import Condition, Wording, followed, printable, short_thresholds, sides
from gputree.export.labels import (
    cell_text,
    figure,
    plain_classes,
    raw_feature_names,
    shown_feature_names,
    significant,
)
from gputree.export.members import single_tree
from gputree.fitted import Fitted, classes_by_output
from gputree.prediction.predictor import Predictor
from gputree.runtime.backend import to_host
from gputree.runtime.settings import Settings
from gputree.tree import Tree

MAX_LABELS = 12  # a longer subset would bury the row's own category


@dataclass(frozen=True)
class Explanation:
    """A row's way through a tree. With several outputs, ``prediction`` and ``counts`` are lists."""

    conditions: dict[str, str]  # by feature name, in the order that the features are first tested
    leaf: int
    n_samples: int  # training rows in the leaf
    counts: Any  # the leaf's weight by class label; None for regression
    prediction: Any

    def __str__(self) -> str:
        lines = [
            f"{'and' if index else 'if':>4} {text}" for index, text in enumerate(self.conditions.values())
        ]
        predictions = self.prediction if isinstance(self.prediction, list) else [self.prediction]
        outcome = "; ".join(printable(each) if self.counts else significant(each, 6) for each in predictions)
        support = f"leaf {self.leaf}, {self.n_samples:,} training row{'s' * (self.n_samples != 1)}"
        for counts in self.counts if isinstance(self.counts, list) else filter(None, [self.counts]):
            present = (f"{printable(label)}: {figure(count, 3)}" for label, count in counts.items() if count)
            support += f"; {', '.join(present)}"
        return "\n".join([*lines, f"{'then' if lines else 'always'} {outcome} ({support})"])

    __repr__ = __str__


def explain(model: Fitted, row: Any) -> Explanation:
    """Explain one row: a sequence, a dict, a pandas Series, or a table of one row."""
    tree, schema = single_tree(model), model.schema_
    values = read_row(row, schema)
    leaf = int(Predictor([tree]).apply(values, Settings("array", "cpu"))[0, 0])
    names, wording = raw_feature_names(schema), Wording(schema.columns, shown_feature_names(schema))
    conditions = {
        names[condition.feature]: _worded(wording, condition, values[0, condition.feature])
        for condition in _conditions_met(tree, schema, values[0], leaf)
    }
    outputs, weight = tree.value[leaf], tree.weighted_n_node_samples[leaf]
    predictions: list[Any] = outputs[:, 0].tolist()
    counts: list[Any] = []
    for output, labels in enumerate(classes_by_output(model)):
        plain = plain_classes(labels)
        predictions[output] = plain[outputs[output].argmax()]
        weights = outputs[output] * weight  # a share times the total may be an ulp off a whole count
        weights = np.where(np.isclose(weights, weights.round(), rtol=1e-12, atol=0), weights.round(), weights)
        counts.append(dict(zip(plain, weights.tolist(), strict=False)))
    n_samples = int(tree.n_node_samples[leaf])
    if tree.n_outputs == 1:
        return Explanation(conditions, leaf, n_samples, counts[0] if counts else None, predictions[0])
    return Explanation(conditions, leaf, n_samples, counts or None, predictions)


def _conditions_met(tree: Tree, schema: Schema, values: np.ndarray, leaf: int) -> Iterable[Condition]:
    """One condition for each feature that is tested on the way to a row's leaf."""
    nodes = [0]
    while nodes[-1] != leaf:  # a subtree is a range of numbers
        right = int(tree.children_right[nodes[-1]])
        nodes.append(right if leaf >= right else nodes[-1] + 1)
    path, went_right = np.array(nodes[:-1], np.int64), np.diff(nodes) > 1
    # Rounding a threshold must not cross this row's value either.
    gap, own = tree.gap[path], values[tree.feature[path]]
    gap[:, 0] = np.fmax(gap[:, 0], np.where(went_right, np.nan, own))
    gap[:, 1] = np.fmin(gap[:, 1], np.where(went_right, own, np.nan))
    pairs = sides(tree, path, short_thresholds(tree, schema, path, 3, gap))
    met: dict[int, Condition] = {}
    for pair, side in zip(pairs, went_right.tolist(), strict=True):
        met = followed(met, pair[side])
    return met.values()


def _worded(wording: Wording, condition: Condition, value: float) -> str:
    name, column = wording.names[condition.feature], wording.columns[condition.feature]
    if np.isnan(value):
        return f"{name} is {cell_text(column, value)}"
    n_passing, n_listed = condition.n_passing(column), len(condition.listed or ())
    if n_passing > MAX_LABELS and MAX_LABELS < n_listed < len(column.categories):
        return f"{name} = {cell_text(column, value)}, one of {n_passing:,} categories that pass"
    return wording.of_values(condition)


def read_row(row: Any, schema: Schema) -> np.ndarray:
    """(1, features), dense and on the host."""
    if is_series(row):
        row = series_row(row, schema) or list(row)
    if isinstance(row, list | tuple):
        row = row if row and isinstance(row[0], list | tuple | np.ndarray | Mapping) else [row]
    elif getattr(row, "ndim", 2) == 1 and not getattr(row.dtype, "names", None):
        row = row.reshape(1, -1)
    with warnings.catch_warnings():  # a row is not expected to carry column names
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        values = read_rows(row, schema)
    if values.shape[0] != 1:
        raise ValueError(f"explain takes one row, but got {values.shape[0]}.")
    return (values.toarray() if sparse.issparse(values) else to_host(values)).astype(np.float64)
