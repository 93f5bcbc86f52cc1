"""A model as scikit-learn's own estimator."""

from copy import deepcopy
from typing import Any

import numpy as np
import sklearn.ensemble
import sklearn.tree

from gputree.export.labels import raw_feature_names
from gputree.fitted import Fitted, classes_by_output
from gputree.sklearn_internals import sklearn_tree
from gputree.storage.model_record import OUT_OF_BAG
from gputree.tree import Tree

COPIED = ("feature_names_in_", "classes_", "n_classes_", "max_features_", "n_features_in_", "n_outputs_")


def to_sklearn(model: Fitted) -> Any:
    """Convert a fitted tree or forest, or raise ``ValueError`` naming a feature that stands in the way."""
    is_encoded = np.array([column.kind not in ("number", "boolean") for column in model.schema_.columns])
    converted = _treeless(model)
    for name in (*COPIED, *OUT_OF_BAG.values()):
        if hasattr(model, name):
            setattr(converted, name, deepcopy(getattr(model, name)))
    if not model._is_forest:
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


def _treeless(model: Fitted) -> Any:
    module = sklearn.ensemble if model._is_forest else sklearn.tree
    name = next(base.__name__ for base in type(model).__mro__ if base.__name__ in module.__all__)
    converted = getattr(module, name)()
    for key in converted.get_params(deep=False):
        if key == "categorical_features":  # from 1.10 on, it must be told that it has none
            converted.is_categorical_ = None
        else:
            setattr(converted, key, deepcopy(getattr(model, key)))
    return converted


def _convert_tree(model: Fitted, is_encoded: np.ndarray) -> Any:
    tree: Tree = model.tree_
    splits = tree.splits()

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

    return sklearn_tree(tree, threshold)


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
