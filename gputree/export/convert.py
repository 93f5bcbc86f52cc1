"""A model as scikit-learn's own estimator."""

from copy import deepcopy
from typing import Any

import numpy as np
import sklearn.ensemble
import sklearn.tree

from gputree.data.warn import warn
from gputree.export.convert_booster import complete_booster
from gputree.export.labels import raw_feature_names
from gputree.fitted import Fitted, classes_by_output
from gputree.sklearn_internals import sklearn_tree
from gputree.storage.booster_record import HISTORY
from gputree.storage.model_record import OUT_OF_BAG
from gputree.tree import Tree

COPIED = ("feature_names_in_", "classes_", "n_classes_", "max_features_", "n_features_in_", "n_outputs_")
SEARCHED = ("ccp_alpha_", "cv_results_")
BOOSTED = ("n_estimators_", "n_trees_per_iteration_", *HISTORY.values())


def to_sklearn(model: Fitted) -> Any:
    """Convert a fitted model, or raise ``ValueError`` naming what stands in the way."""
    is_encoded = np.array([column.kind not in ("number", "boolean") for column in model.schema_.columns])
    converted = _treeless(model)
    for name in (*COPIED, *SEARCHED, *BOOSTED, *OUT_OF_BAG.values()):
        if hasattr(model, name):
            setattr(converted, name, deepcopy(getattr(model, name)))
    if model._is_forest:
        converted.estimator_ = converted.estimator
        converted.estimators_ = [_convert_member(member, is_encoded) for member in model.estimators_]
    elif model._is_booster:
        members = [_convert_member(member, is_encoded) for member in model.estimators_.flat]
        complete_booster(converted, model, members)
    else:
        converted.tree_ = _convert_tree(model, is_encoded)
    _warn_of_lost_splits(model)
    return converted


def _convert_member(member: Fitted, is_encoded: np.ndarray) -> Any:
    copy = _treeless(member)
    copy.tree_, copy.max_features_ = _convert_tree(member, is_encoded), member.max_features_
    copy.n_features_in_, copy.n_outputs_ = member.n_features_in_, member.n_outputs_
    if codes := [np.arange(len(labels), dtype=float) for labels in classes_by_output(member)]:
        # The trees of scikit-learn's forests know the classes by position only.
        copy.classes_, copy.n_classes_ = codes[0] if len(codes) == 1 else codes, deepcopy(member.n_classes_)
    return copy


def _treeless(model: Fitted) -> Any:
    module = sklearn.ensemble if model._is_forest or model._is_booster else sklearn.tree
    name = next(base.__name__ for base in type(model).__mro__ if base.__name__ in module.__all__)
    converted = getattr(module, name)()
    for key in converted.get_params(deep=False):
        if key == "categorical_features":  # from 1.10 on, it must be told that it has none
            converted.is_categorical_ = None
        else:
            setattr(converted, key, deepcopy(getattr(model, key)))
    converted.ccp_alpha = getattr(model, "ccp_alpha_", converted.ccp_alpha)
    return converted


def _convert_tree(model: Fitted, is_encoded: np.ndarray) -> Any:
    tree: Tree = model.tree_
    splits = tree.splits()

    def refuse(faulty: np.ndarray, reason: str) -> None:
        if faulty.any():
            feature = tree.feature[splits[faulty.argmax()]]
            details = reason.format(kind=model.schema_.columns[feature].kind)
            name = raw_feature_names(model.schema_)[feature]
            raise ValueError(f"scikit-learn cannot express the split on {name!r}: {details}")

    refuse(
        np.isnan(tree.threshold[splits]),
        "it is a subset of categories. Encode the column as numbers and refit.",
    )
    refuse(
        is_encoded[tree.feature[splits]],
        "it reads only numbers, not {kind} values. Encode the column as numbers and refit.",
    )
    # A lost split keeps its threshold, so the values that share a float32 go where that float32 does.
    threshold, (narrow, is_lost) = tree.threshold.copy(), _float32_gaps(tree)
    inexact = splits[((narrow != tree.gap).any(axis=1) & np.isfinite(threshold) & ~is_lost)[splits]]
    with np.errstate(over="ignore", under="ignore"):
        threshold[inexact] = _for_float32(threshold[inexact], *narrow[inexact].T)
    return sklearn_tree(tree, threshold)


def _float32_gaps(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """``tree.gap`` as scikit-learn sees it, and the nodes at which its two values merge or overflow."""
    with np.errstate(over="ignore", under="ignore"):
        narrow = tree.gap.astype(np.float32)
    overflows = (np.isinf(narrow) & np.isfinite(tree.gap)).any(axis=1)
    return narrow, (narrow[:, 0] == narrow[:, 1]) | overflows


def _warn_of_lost_splits(model: Fitted) -> None:
    trees = model._trees
    lost = np.concatenate([tree.feature[_float32_gaps(tree)[1]] for tree in trees])
    if len(lost):
        names = raw_feature_names(model.schema_)
        warn(
            f"scikit-learn casts rows to float32, which is too coarse for {len(lost):,} of the "
            f"{sum(tree.n_leaves - 1 for tree in trees):,} splits. Rows next to those may be predicted "
            f"differently. To avoid that, shift or rescale {[names[each] for each in np.unique(lost)]} "
            "and refit."
        )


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
