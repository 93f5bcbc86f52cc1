"""A tree's arrays as they are stored, and the checks that let kernels trust them afterwards."""

from dataclasses import replace
from typing import Any

import numpy as np

from gputree.tree import LEAF, UNDEFINED, Tree


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def tree_record(tree: Tree) -> dict[str, np.ndarray]:
    """Equal trees give equal arrays: a leaf's unused fields are left out, and each number has one form."""
    splits = _check_links(tree.children_left, tree.children_right)  # now, rather than when it is too late
    credit = tree.credit[splits]
    return ({"credit": _canonical(credit)} if (credit != 1.0).any() else {}) | {
        "children_left": narrowed(tree.children_left),
        "children_right": narrowed(tree.children_right),
        "impurity": _canonical(tree.impurity),
        "n_node_samples": narrowed(tree.n_node_samples),
        "weighted_n_node_samples": _canonical(tree.weighted_n_node_samples),
        "value": _canonical(tree.value),
        "feature": narrowed(tree.feature[splits]),
        "threshold": _canonical(tree.threshold[splits]),
        "gap": _canonical(tree.gap.take(splits, axis=0)),
        "missing_go_to_left": narrowed(tree.missing_go_to_left[splits]),
        "saw_missing": narrowed(tree.saw_missing[splits]),
        "category_counts": narrowed(np.diff(tree.category_offsets)[splits]),
        "category_codes": narrowed(tree.category_codes),
    }


def narrowed(integers: np.ndarray) -> np.ndarray:
    """Integers of -1 or more, in the narrowest signed type."""
    return integers.astype(np.min_scalar_type(-1 - int(integers.max(initial=0))))


def _canonical(numbers: np.ndarray) -> np.ndarray:
    numbers = np.add(numbers, 0.0, dtype=np.float64)  # drops the sign of zero
    np.copyto(numbers, np.nan, where=np.isnan(numbers))  # and of NaN
    return numbers


def field(record: dict[str, Any], name: str, kind: str, *shape: int) -> np.ndarray:
    """An array of a record, checked for its shape and kind of number, and widened to 64 bits."""
    array = record[name]
    fits = isinstance(array, np.ndarray) and array.dtype.kind == kind and array.shape == shape
    require(fits, f"the array {name} has the wrong type or shape")
    # Writable and owned, whatever joblib made of it: a kernel is compiled for one kind of array.
    return np.require(array, f"{kind}8", ["C", "W", "A", "E"])


def read_tree(
    record: dict[str, Any], n_classes: np.ndarray, n_labels: np.ndarray, by_subset: np.ndarray
) -> Tree:
    """Check and rebuild a tree, given each feature's number of categories and whether it splits by subset."""
    n_nodes = len(record["children_left"])
    left, right = (field(record, name, "i", n_nodes) for name in ("children_left", "children_right"))
    splits = _check_links(left, right)
    feature, missing, counts = (
        field(record, name, "i", len(splits)) for name in ("feature", "missing_go_to_left", "category_counts")
    )
    threshold, gap = field(record, "threshold", "f", len(splits)), field(record, "gap", "f", len(splits), 2)
    require(((feature >= 0) & (feature < len(n_labels))).all(), "a split uses a feature that does not exist")
    require(((missing == 0) | (missing == 1)).all(), "a direction for missing values is neither 0 nor 1")

    is_subset, limit = by_subset[feature], n_labels[feature]
    has_gap = (-np.inf < gap[:, 0]) & (gap[:, 0] < gap[:, 1])
    among_labels = (threshold == np.inf) | ((threshold >= 0) & (threshold < limit))
    in_range = has_gap & (threshold > -np.inf) & ((limit == 0) | among_labels)
    require(np.where(is_subset, np.isnan(threshold), in_range).all(), "a threshold is out of range")
    require(((counts >= is_subset) & (counts <= limit * is_subset)).all(), "a subset has an impossible size")
    codes, owner = field(record, "category_codes", "i", int(counts.sum())), np.repeat(splits, counts)
    require(((codes >= 0) & (codes < np.repeat(limit, counts))).all(), "a subset has an unknown category")
    require(((np.diff(codes) > 0) | (np.diff(owner) > 0)).all(), "a subset is not in ascending order")

    credit = field(record, "credit", "f", len(splits)) if "credit" in record else np.ones(len(splits))
    require(((credit > 0) & (credit <= 1)).all(), "a split's credit is out of range")
    saw_missing = (
        field(record, "saw_missing", "i", len(splits)) if "saw_missing" in record else np.ones(len(splits))
    )
    require(((saw_missing == 0) | (saw_missing == 1)).all(), "a mark of missing values is neither 0 nor 1")

    value = field(record, "value", "f", n_nodes, len(n_classes), int(n_classes.max()))
    impurity, weight = (field(record, name, "f", n_nodes) for name in ("impurity", "weighted_n_node_samples"))
    n_rows = field(record, "n_node_samples", "i", n_nodes)
    require(np.isfinite(value).all() and not np.isnan(impurity).any(), "a node's value is not a number")
    require(n_rows.min() > 0 and weight.min() >= 0, "a node has no rows, or a negative weight")
    for output in np.flatnonzero(n_classes < n_classes.max()):
        require(not value[:, output, n_classes[output] :].any(), "a node has a share of an unknown class")

    def per_node(values: np.ndarray, at_leaves: float, dtype: type) -> np.ndarray:
        filled: np.ndarray = np.full(n_nodes, at_leaves, dtype)
        filled[splits] = values
        return filled

    tree = Tree(
        n_features=len(n_labels),
        n_classes=n_classes,
        max_depth=0,
        children_left=left,
        children_right=right,
        feature=per_node(feature, UNDEFINED, np.int64),
        threshold=per_node(threshold, UNDEFINED, np.float64),
        gap=np.column_stack([per_node(side, np.nan, np.float64) for side in gap.T]),
        missing_go_to_left=per_node(missing, 0, np.uint8),
        saw_missing=per_node(saw_missing, False, bool),
        impurity=impurity,
        n_node_samples=n_rows,
        weighted_n_node_samples=weight,
        value=value,
        credit=per_node(credit, 1.0, np.float64),
        category_offsets=np.concatenate([[0], np.cumsum(per_node(counts, 0, np.int64))]),
        category_codes=codes.astype(np.int32),
    )
    return replace(tree, max_depth=int(tree.depths().max()))


def _check_links(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the splits, provided that the nodes form one tree, numbered depth first."""
    fault = "the nodes do not form a tree in depth-first order: there is a cycle or a stray link"
    is_split = left != LEAF
    splits = np.flatnonzero(is_split)
    rights = right[splits]
    require(len(left) == 2 * len(splits) + 1 and np.array_equal(is_split, right != LEAF), fault)
    require(((left[splits] == splits + 1) & (rights > splits + 1) & (rights < len(left))).all(), fault)
    # The nodes that follow a leaf are the right children, once each. One belongs to a split if the same
    # number of right children are still awaited on reaching both.
    require(np.array_equal(np.bincount(rights, minlength=len(left))[1:], ~is_split[:-1]), fault)
    awaited = np.concatenate([[0], np.cumsum(2 * is_split.astype(np.int64) - 1)])
    require(np.array_equal(awaited[splits], awaited[rights]), fault)
    return splits
