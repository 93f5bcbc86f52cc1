"""A model as scikit-learn's own estimator."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn import tree as sklearn_tree
from sklearn.tree import _tree

from gputree.export.labels import classes_by_output, raw_feature_names
from gputree.storage.model_record import OUT_OF_BAG
from gputree.tree import LEAF, Tree

COPIED = ("feature_names_in_", "classes_", "n_classes_", "max_features_", "n_features_in_", "n_outputs_")
# From 1.10 on, scikit-learn's trees can hold categories, and must be told that these have none.
HAS_CATEGORIES = "split_kind" in _tree.NODE_DTYPE.names


def to_sklearn(model: Any) -> Any:
    """Convert a fitted tree or forest, or raise ``ValueError`` naming a feature that stands in the way."""
    is_encoded = np.array([column.kind not in ("number", "boolean") for column in model.schema_.columns])
    converted = _treeless(model)
    for name in (*COPIED, *OUT_OF_BAG.values()):
        if hasattr(model, name):
            setattr(converted, name, deepcopy(getattr(model, name)))
    if not hasattr(model, "estimators_"):
        converted.tree_ = _convert_tree(model, is_encoded)
        return converted
    converted.estimator_, converted.estimators_ = converted.estimator, []
    for member in model.estimators_:
        copy = _treeless(member)
        copy.tree_, copy.max_features_ = _convert_tree(member, is_encoded), member.max_features_
        copy.n_features_in_, copy.n_outputs_ = member.n_features_in_, member.n_outputs_
        if codes := [np.arange(len(labels), dtype=float) for labels in classes_by_output(member)]:
            # The trees of scikit-learn's forests know the classes by position only.
            copy.classes_, copy.n_classes_ = codes[0] if len(codes) == 1 else codes, member.n_classes_
        converted.estimators_.append(copy)
    return converted


def _treeless(model: Any) -> Any:
    module = ensemble if hasattr(model, "estimators_") else sklearn_tree
    name = next(base.__name__ for base in type(model).__mro__ if base.__name__ in module.__all__)
    estimator = getattr(module, name)
    shared = set(estimator._get_param_names()) - {"categorical_features"}
    converted = estimator(**{key: deepcopy(getattr(model, key)) for key in shared})
    if HAS_CATEGORIES:
        converted.is_categorical_ = None
    return converted


def _convert_tree(model: Any, is_encoded: np.ndarray) -> Any:
    tree: Tree = model.tree_
    splits = np.flatnonzero(tree.children_left != LEAF)

    def refuse(faulty: np.ndarray, reason: str) -> None:
        if faulty.any():
            node = splits[faulty.argmax()]
            feature = tree.feature[node]
            details = reason.format(*tree.gap[node].tolist(), kind=model.schema_.columns[feature].kind)
            name = raw_feature_names(model, None)[feature]
            raise ValueError(f"scikit-learn cannot express the split on {name!r}: {details}")

    exact, (below, above) = tree.threshold[splits], tree.gap.take(splits, axis=0).T
    refuse(np.isnan(exact), "it is a subset of categories. Encode the column as numbers and refit.")
    refuse(
        is_encoded[tree.feature[splits]],
        "it reads only numbers, not {kind} values. Encode the column as numbers and refit.",
    )
    with np.errstate(over="ignore"):
        low, high = below.astype(np.float32), above.astype(np.float32)
    refuse(
        (low == high) | np.isinf(low) | (np.isinf(high) & np.isfinite(above)),
        "it casts rows to float32, which cannot tell {0!r} from {1!r}. Shift or rescale it and refit.",
    )
    threshold = tree.threshold.copy()
    inexact = np.flatnonzero(((low != below) | (high != above)) & np.isfinite(exact))
    threshold[splits[inexact]] = _for_float32(exact[inexact], low[inexact], high[inexact])

    nodes = np.zeros(tree.node_count, _tree.NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = tree.children_left, tree.children_right
    nodes["threshold"] = threshold
    for name in ("feature", "impurity", "n_node_samples", "weighted_n_node_samples", "missing_go_to_left"):
        nodes[name] = getattr(tree, name)
    sizes = [tree.n_features, tree.n_classes.astype(np.intp), tree.n_outputs]
    if HAS_CATEGORIES:
        nodes["split_kind"][tree.children_left == LEAF] = -1  # and 0 for a threshold
        sizes.append(np.full(tree.n_features, -1, np.intp))  # each feature's number of categories
    converted = _tree.Tree(*sizes)
    values = np.ascontiguousarray(tree.value)
    converted.__setstate__(
        {"max_depth": tree.max_depth, "node_count": len(nodes), "nodes": nodes, "values": values}
    )
    return converted


def _for_float32(exact: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Move thresholds as little as it takes to route float64 rows alike after a cast to float32.

    All the values that round to the same float32 as a threshold must now go one way. They follow the one
    that data is likeliest to hold: the threshold itself, or the short decimal that it stands for, such as
    2.45 between 2.4 and 2.5. The nearest training values, ``low`` and ``high`` once cast, keep their sides.
    """
    down, up = np.float32(-np.inf), np.float32(np.inf)
    nearest = exact.astype(np.float32)
    scale = 10.0 ** (6 - np.floor(np.log10(np.maximum(np.abs(exact), 1e-16))))
    decimal = np.rint(exact * scale) / scale  # seven significant digits
    likeliest = np.where(np.isclose(decimal, exact, rtol=1e-12, atol=0), decimal, exact)
    last_left = np.where(likeliest <= exact, nearest, np.nextafter(nearest, down))
    last_left = np.clip(last_left, low, np.nextafter(high, down))
    first_right = np.nextafter(last_left, up).astype(np.float64)
    return np.clip(exact, last_left, np.nextafter(first_right, -np.inf))
