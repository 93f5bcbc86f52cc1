"""Each leaf as one rule."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from gputree.export.branches import Branches
from gputree.export.conditions import Condition, Wording, short_thresholds
from gputree.export.labels import check_count, plain_classes, shown_feature_names
from gputree.export.members import all_trees, check_no_init
from gputree.fitted import Fitted, classes_by_output
from gputree.tree import Tree


def rules(
    model: Fitted, *, feature_names: Iterable[Any] | None, decimals: int, merge_leaves: bool
) -> list[dict[str, Any]]:
    """A record for each leaf of a fitted tree, forest or booster, from left to right."""
    check_count("decimals", decimals)
    trees, schema, classes = all_trees(model), model.schema_, classes_by_output(model)
    check_no_init(model, "rules")
    if merge_leaves and model._is_booster:
        raise ValueError("merge_leaves joins leaves of one class, but a booster's leaves hold numbers.")
    wording = Wording(schema.columns, shown_feature_names(schema, feature_names))
    records = []
    for number, tree in enumerate(trees):
        branches = Branches(tree, is_classifier=bool(classes), merge_leaves=merge_leaves)
        is_leaf = branches.is_leaf[branches.nodes]
        leaves, splits = branches.nodes[is_leaf], branches.nodes[~is_leaf]
        columns = {key: [value] * len(leaves) for key, value in _place(model, number).items()}
        columns |= {
            "leaf": leaves.tolist(),
            "rule": list(_texts(branches, short_thresholds(tree, schema, splits, decimals), wording)),
            "support": tree.n_node_samples[leaves].tolist(),
            "share": (tree.weighted_n_node_samples[leaves] / tree.weighted_n_node_samples[0]).tolist(),
            **(
                _steps(model, number, tree, leaves) if model._is_booster else _outcomes(tree, leaves, classes)
            ),
        }
        records += [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return records


def _place(model: Fitted, number: int) -> dict[str, int]:
    """Where a tree lies in ``estimators_``."""
    if model._is_booster:
        return dict(zip(("round", "tree"), divmod(number, len(model._baseline)), strict=True))
    return {"tree": number} if model._is_forest else {}


def _texts(branches: Branches, thresholds: np.ndarray, wording: Wording) -> Iterator[str]:
    @cache  # the leaves of a branch share most of their conditions
    def bracketed(condition: Condition) -> str:
        words = wording(condition)
        return f"({words})" if words.endswith(" or missing") else words

    ways = branches.walk(branches.nodes, thresholds)
    for is_leaf, (_, met) in zip(branches.is_leaf[branches.nodes].tolist(), ways, strict=True):
        if is_leaf and len(met) == 1:
            yield wording(*met.values())
        elif is_leaf:
            yield " and ".join(map(bracketed, met.values())) or "always"


@np.errstate(under="ignore")
def _steps(model: Fitted, number: int, tree: Tree, leaves: np.ndarray) -> dict[str, list[Any]]:
    """Which of a booster's scores some leaves add to, and how much."""
    n_scores, columns = len(model._baseline), {}
    round_, score = divmod(number, n_scores)
    for labels in classes_by_output(model):  # a lone score is the second class's
        columns["class"] = plain_classes(labels[-n_scores:][score : score + 1]) * len(leaves)
    return columns | {
        "baseline": [model._baseline.item(score)] * len(leaves),
        "contribution": (model._rates[round_] * tree.value[leaves, 0, 0]).tolist(),
    }


def _outcomes(tree: Tree, leaves: np.ndarray, classes: list[np.ndarray]) -> dict[str, list[Any]]:
    values = tree.value[leaves]  # (leaves, outputs, classes)
    outputs = 0 if tree.n_outputs == 1 else slice(None)
    if not classes:
        return {"prediction": values[:, outputs, 0].tolist()}
    predicted = np.empty(values.shape[:2], object)
    for output, labels in enumerate(classes):
        predicted[:, output] = np.fromiter(plain_classes(labels), object)[values[:, output].argmax(axis=1)]
    columns = {"prediction": predicted[:, outputs].tolist(), "rate": values[:, outputs].max(axis=-1).tolist()}
    if tree.n_outputs == 1:
        columns |= {f"rate_{label}": values[:, 0, code].tolist() for code, label in enumerate(classes[0])}
    return columns
