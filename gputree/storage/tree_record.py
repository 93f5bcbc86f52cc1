"""A tree's arrays as they are stored, and the checks that let kernels trust them afterwards.

A file's record leaves out a leaf's unused fields. A pickle's has them, *by node*, and so moves nothing.
Both are checked by node. Several trees may lie end to end, and each numbers its nodes from zero.
"""

from functools import partial

import numpy as np

from gputree.fitted_tree import FittedTree, is_unedited
from gputree.growth.layout import left_children
from gputree.runtime.backend import gather, prefix_sum
from gputree.storage.checks import Record, read_array, require
from gputree.tree import LEAF, UNDEFINED, Tree, read_only

AT_LEAVES = {
    "feature": UNDEFINED,
    "threshold": float(UNDEFINED),
    "gap": np.nan,
    "missing_go_to_left": 0,
    "saw_missing": 0,
    "category_counts": 0,
    "credit": 1.0,
}
_FLOATS = ("impurity", "weighted_n_node_samples", "value", "threshold", "gap")
_INTEGERS = ("n_node_samples", "feature", "missing_go_to_left", "saw_missing", "category_codes")
_BAD_LINKS = "the nodes do not form a tree in depth-first order: there is a cycle or a stray link"


def tree_record(*trees: Tree, by_node: bool = False) -> Record:
    """Unless by node, equal trees give equal arrays: each number has one form.

    A tree that a user has edited may hold anything, so it is checked and written as for a file.
    """

    def joined(name: str) -> np.ndarray:
        arrays = [getattr(tree, name) for tree in trees]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    record: Record = {name: narrowed(joined(name)) for name in _INTEGERS}
    record |= {name: np.asarray(joined(name), np.float64) for name in _FLOATS}
    record["children_right"] = narrowed(right := joined("children_right"))
    if len(record["category_codes"]):
        record["category_counts"] = narrowed(
            np.concatenate([np.diff(tree.category_offsets) for tree in trees])
        )
    else:
        record["category_counts"] = np.zeros(len(right), np.int8)
    if (is_charged := (credit := joined("credit")) != 1.0).any() and (is_charged & (right != LEAF)).any():
        record["credit"] = np.asarray(credit, np.float64)
    if by_node and all(map(is_unedited, trees)):
        return record | {"by_node": True}
    record["children_left"], sizes = joined("children_left"), np.array([tree.node_count for tree in trees])
    splits = _check_links(record["children_left"], right, sizes)  # now, rather than when it is too late
    record |= {name: record[name].take(splits, axis=0) for name in AT_LEAVES if name in record}
    return {name: (_canonical if own.dtype.kind == "f" else narrowed)(own) for name, own in record.items()}


def narrowed(integers: np.ndarray) -> np.ndarray:
    """Integers of -1 or more, in the narrowest signed type."""
    return integers.astype(np.min_scalar_type(-1 - int(integers.max(initial=0))))


def _canonical(numbers: np.ndarray) -> np.ndarray:
    numbers = np.add(numbers, 0.0, dtype=np.float64)  # drops the sign of zero
    np.copyto(numbers, np.nan, where=np.isnan(numbers))  # and of NaN
    return numbers


def read_tree(
    record: Record, n_classes: np.ndarray, n_labels: np.ndarray, by_subset: np.ndarray
) -> FittedTree:
    """Check and rebuild a tree, given each feature's number of categories and whether it splits by subset."""
    return read_trees(record, np.array([len(record["children_right"])]), n_classes, n_labels, by_subset)[0]


def read_trees(
    record: Record, sizes: np.ndarray, n_classes: np.ndarray, n_labels: np.ndarray, by_subset: np.ndarray
) -> list[FittedTree]:
    """The same for trees that lie end to end, with these numbers of nodes."""
    n_nodes, by_node = len(record["children_right"]), "by_node" in record
    right = read_array(record, "children_right", "i", n_nodes)
    splits = _check_links(
        None if by_node else read_array(record, "children_left", "i", n_nodes), right, sizes
    )
    nodes = {
        "children_right": right,
        "value": read_array(record, "value", "f", n_nodes, len(n_classes), int(n_classes.max())),
        "impurity": read_array(record, "impurity", "f", n_nodes),
        "n_node_samples": read_array(record, "n_node_samples", "i", n_nodes),
        "weighted_n_node_samples": read_array(record, "weighted_n_node_samples", "f", n_nodes),
    }
    for name, at_leaves in AT_LEAVES.items():
        if name in record or name not in ("credit", "saw_missing"):
            kind, width = "f" if isinstance(at_leaves, float) else "i", (2,) * (name == "gap")
            own = nodes[name] = read_array(record, name, kind, n_nodes if by_node else len(splits), *width)
            if not by_node:
                nodes[name] = np.full((n_nodes, *width), at_leaves, own.dtype)
                nodes[name][splits] = own
    nodes.setdefault("saw_missing", (is_split := right != LEAF).view(np.int8))
    _check_values(nodes, n_classes)
    _check_splits(nodes, is_split, n_labels, by_subset)
    counts = nodes.pop("category_counts")
    codes = read_array(record, "category_codes", "i", int(counts.sum()) if counts.any() else 0)
    _check_subsets(codes, counts, nodes["feature"], n_labels)
    return _parted(nodes, counts, codes.astype(np.int32), sizes, len(n_labels), n_classes)


def _parted(
    nodes: Record, counts: np.ndarray, codes: np.ndarray, sizes: np.ndarray, n_features: int,
    n_classes: np.ndarray,
) -> list[FittedTree]:  # fmt: skip
    """The trees, as views of these arrays. As after a fit, integers stay narrow until they are read."""
    nodes["missing_go_to_left"] = nodes["missing_go_to_left"].astype(np.uint8)
    nodes["saw_missing"] = nodes["saw_missing"].astype(bool)
    nodes, codes = {name: read_only(array) for name, array in nodes.items()}, read_only(codes)
    shared = {"n_features": n_features, "n_classes": read_only(n_classes), "max_depth": None}
    roots = sizes.cumsum() - sizes
    n_codes = np.add.reduceat(counts, roots, dtype=np.int64) if len(codes) else np.zeros_like(sizes)
    trees, first_code = [], 0
    for start, size, n_listed in zip(roots.tolist(), sizes.tolist(), n_codes.tolist(), strict=True):
        part = slice(start, start + size)
        own: Record = {name: array[part] for name, array in nodes.items()} | shared
        own["children_left"] = partial(left_children, own["children_right"])
        for name in "children_right", "feature", "n_node_samples":
            own[name] = partial(np.asarray, own[name], np.int64)
        own["category_offsets"] = partial(_offsets_of_counts, counts[part])
        own["category_codes"], first_code = codes[first_code : first_code + n_listed], first_code + n_listed
        own.setdefault("credit", partial(np.ones, size))
        trees.append(FittedTree.unedited(own))
    return trees


def _offsets_of_counts(counts: np.ndarray) -> np.ndarray:
    """Pickles of a Tree may name this function, so its name and argument are fixed."""
    return prefix_sum(counts) if counts.any() else np.zeros(len(counts) + 1, np.int64)


def _check_values(nodes: Record, n_classes: np.ndarray) -> None:
    value = nodes["value"]
    are_numbers = np.isfinite(value).all() and not np.isnan(nodes["impurity"].min())
    require(are_numbers, "a node's value is not a number")
    has_rows = nodes["n_node_samples"].min() > 0 and nodes["weighted_n_node_samples"].min() >= 0
    require(has_rows, "a node has no rows, or a negative weight")
    for output in np.flatnonzero(n_classes < n_classes.max()):
        require(not value[:, output, n_classes[output] :].any(), "a node has a share of an unknown class")


def _check_splits(nodes: Record, is_split: np.ndarray, n_labels: np.ndarray, by_subset: np.ndarray) -> None:
    feature, threshold, gap = nodes["feature"], nodes["threshold"], nodes["gap"]
    is_plain = is_split | ((feature == UNDEFINED) & (threshold == UNDEFINED))
    require(is_plain.all(), "a leaf has a feature or a threshold")
    exists = np.array_equal(feature >= 0, is_split) and feature.max() < len(n_labels)
    require(exists, "a split uses a feature that does not exist")
    for name, what in ("missing_go_to_left", "direction for"), ("saw_missing", "mark of"):
        require(
            nodes[name].min() >= 0 and nodes[name].max() <= 1, f"a {what} missing values is neither 0 nor 1"
        )
    if "credit" in nodes:
        require(nodes["credit"].min() > 0 and nodes["credit"].max() <= 1, "a split's credit is out of range")

    in_range = ((gap[:, 0] < gap[:, 1]) & (threshold > -np.inf)) | ~is_split
    counts = nodes["category_counts"]
    if n_labels.any() or by_subset.any():
        # A leaf's feature counts back from the end, to one of these two zeros.
        limit, is_subset = (np.pad(each, (0, 2)).take(feature) for each in (n_labels, by_subset))
        in_range &= (limit == 0) | (threshold == np.inf) | ((threshold >= 0) & (threshold < limit))
        in_range = (is_subset & np.isnan(threshold)) | (~is_subset & in_range)
        fits = ((counts >= is_subset) & (counts <= limit * is_subset)).all()
    else:
        fits = not counts.any()
    require(in_range.all() and not (gap == -np.inf).any(), "a threshold is out of range")
    require(fits, "a subset has an impossible size")


def _check_subsets(codes: np.ndarray, counts: np.ndarray, feature: np.ndarray, n_labels: np.ndarray) -> None:
    if len(codes):
        listing = np.flatnonzero(counts > 0)
        owner = np.repeat(listing, counts[listing])
        require(((codes >= 0) & (codes < n_labels[feature[owner]])).all(), "a subset has an unknown category")
        require(((np.diff(codes) > 0) | (np.diff(owner) > 0)).all(), "a subset is not in ascending order")


def _check_links(left: np.ndarray | None, right: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the splits, provided that the nodes form trees of these sizes, each numbered depth first."""
    n_nodes, is_split = len(right), right != LEAF
    require(((sizes > 0) & (sizes <= n_nodes)).all() and sizes.sum() == n_nodes, _BAD_LINKS)
    (splits,), (leaves,), roots = is_split.nonzero(), (~is_split).nonzero(), sizes.cumsum() - sizes
    n_splits = np.diff(splits.searchsorted(np.append(roots, n_nodes)))
    require(np.array_equal(sizes, 2 * n_splits + 1), _BAD_LINKS)
    root, size = (0, n_nodes) if len(sizes) == 1 else (roots.repeat(n_splits), sizes.repeat(n_splits))
    following, rights = splits + (1 - root), gather(right, splits).astype(np.int64, copy=False)
    require((rights > following).all() and (rights < size).all(), _BAD_LINKS)
    if left is not None:
        require(np.array_equal(is_split, left != LEAF), _BAD_LINKS)
        require(np.array_equal(gather(left, splits), following), _BAD_LINKS)
    # A right child belongs to a split if the same number of right children are still awaited on reaching
    # both: the splits so far, less the leaves. The nodes that follow a leaf are the right children and
    # later roots, and there are just enough links to claim each of them once.
    dtype = np.int32 if n_nodes < 2**31 else np.int64
    claimed, twice = np.full(n_nodes, n_nodes, dtype), np.arange(0, 2 * len(leaves), 2, dtype=dtype)
    claimed[rights + root] = twice[: len(splits)] - splits.astype(dtype)
    claimed[roots] = -np.arange(len(roots))
    awaited = leaves[:-1].astype(dtype) - twice[:-1] - 1  # after each leaf
    require(not is_split[-1] and np.array_equal(gather(claimed[1:], leaves[:-1]), awaited), _BAD_LINKS)
    return splits
