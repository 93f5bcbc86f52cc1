"""A tree's arrays as they are stored, and the checks that let kernels trust them afterwards."""

from dataclasses import replace
from typing import Any

import numpy as np

from gputree.problem import MAX_ROWS
from gputree.tree import LEAF, UNDEFINED, Tree


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def count(value: Any, name: str, most: float = MAX_ROWS) -> int:
    require(isinstance(value, int | np.integer) and 0 < value <= most, f"the count of {name} is out of range")
    return int(value)


def tree_record(*trees: Tree) -> dict[str, np.ndarray]:
    """Equal trees give equal arrays: a leaf's unused fields are left out, and each number has one form.

    Several trees lie end to end, and each numbers its nodes from zero.
    """

    def joined(name: str, part: Any = slice(None)) -> np.ndarray:
        arrays = [getattr(tree, name)[part] for tree in trees]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    left, right = joined("children_left"), joined("children_right")
    sizes = np.array([tree.node_count for tree in trees])
    splits = _check_links(left, right, sizes)  # now, rather than when it is too late
    credit = joined("credit")[splits]
    n_listed = joined("category_offsets", slice(1, None)) - joined("category_offsets", slice(-1))
    return ({"credit": _canonical(credit)} if (credit != 1.0).any() else {}) | {
        "children_left": narrowed(left),
        "children_right": narrowed(right),
        "impurity": _canonical(joined("impurity")),
        "n_node_samples": narrowed(joined("n_node_samples")),
        "weighted_n_node_samples": _canonical(joined("weighted_n_node_samples")),
        "value": _canonical(joined("value")),
        "feature": narrowed(joined("feature")[splits]),
        "threshold": _canonical(joined("threshold")[splits]),
        "gap": _canonical(joined("gap").take(splits, axis=0)),
        "missing_go_to_left": narrowed(joined("missing_go_to_left")[splits]),
        "saw_missing": narrowed(joined("saw_missing")[splits]),
        "category_counts": narrowed(n_listed[splits]),
        "category_codes": narrowed(joined("category_codes")),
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
    return read_trees(record, np.array([len(record["children_left"])]), n_classes, n_labels, by_subset)[0]


def read_trees(
    record: dict[str, Any],
    sizes: np.ndarray,
    n_classes: np.ndarray,
    n_labels: np.ndarray,
    by_subset: np.ndarray,
) -> list[Tree]:
    """The same for trees that lie end to end, with these numbers of nodes."""
    n_nodes = len(record["children_left"])
    left, right = (field(record, name, "i", n_nodes) for name in ("children_left", "children_right"))
    splits = _check_links(left, right, sizes)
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

    by_node = {
        "children_left": left,
        "children_right": right,
        "feature": per_node(feature, UNDEFINED, np.int64),
        "threshold": per_node(threshold, UNDEFINED, np.float64),
        "gap": np.column_stack([per_node(side, np.nan, np.float64) for side in gap.T]),
        "missing_go_to_left": per_node(missing, 0, np.uint8),
        "saw_missing": per_node(saw_missing, False, bool),
        "impurity": impurity,
        "n_node_samples": n_rows,
        "weighted_n_node_samples": weight,
        "value": value,
        "credit": per_node(credit, 1.0, np.float64),
    }
    whole = Tree(
        n_features=len(n_labels),
        n_classes=n_classes,
        max_depth=0,
        category_offsets=np.concatenate([[0], np.cumsum(per_node(counts, 0, np.int64))]),
        category_codes=codes.astype(np.int32),
        **by_node,
    )
    return _parted(whole, sizes, list(by_node))


def _parted(whole: Tree, sizes: np.ndarray, by_node: list[str]) -> list[Tree]:
    """The trees that lie end to end in these arrays, as views of them."""
    if len(sizes) == 1:
        return [replace(whole, max_depth=int(whole.depths().max()))]
    roots, offsets = sizes.cumsum() - sizes, whole.category_offsets
    shift = np.repeat(roots, sizes) * (whole.children_left != LEAF)
    linked = {name: getattr(whole, name) + shift for name in ("children_left", "children_right")}
    depths = replace(whole, **linked).depths()  # which takes the later roots for children of the first
    max_depths = np.maximum.reduceat(depths, roots) - depths[roots]
    arrays = {name: getattr(whole, name) for name in by_node}
    return [
        Tree(
            n_features=whole.n_features,
            n_classes=whole.n_classes,
            max_depth=depth,
            category_offsets=offsets[start : stop + 1] - offsets[start],
            category_codes=whole.category_codes[offsets[start] : offsets[stop]],
            **{name: array[start:stop] for name, array in arrays.items()},
        )
        for start, stop, depth in np.column_stack([roots, roots + sizes, max_depths]).tolist()
    ]


def _check_links(left: np.ndarray, right: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the splits, provided that the nodes form trees of these sizes, each numbered depth first."""
    fault = "the nodes do not form a tree in depth-first order: there is a cycle or a stray link"
    require(((sizes > 0) & (sizes <= len(left))).all() and sizes.sum() == len(left), fault)
    is_split, roots = left != LEAF, sizes.cumsum() - sizes
    splits, n_splits = np.flatnonzero(is_split), np.add.reduceat(is_split, roots, dtype=np.int64)
    require(np.array_equal(sizes, 2 * n_splits + 1) and np.array_equal(is_split, right != LEAF), fault)
    root, size = np.repeat(roots, n_splits), np.repeat(sizes, n_splits)
    following, rights = splits + 1 - root, right[splits]
    require(((left[splits] == following) & (rights > following) & (rights < size)).all(), fault)
    # The nodes that follow a leaf are the right children and later roots, once each. A right child belongs
    # to a split if the same number of them are still awaited on reaching both.
    rights = rights + root
    require(
        np.array_equal(np.bincount(np.append(rights, roots), minlength=len(left))[1:], ~is_split[:-1]), fault
    )
    awaited = np.concatenate([[0], np.cumsum(2 * is_split.astype(np.int64) - 1)])
    require(np.array_equal(awaited[splits], awaited[rights]), fault)
    return splits
