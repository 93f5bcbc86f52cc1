"""The sum of some trees' leaf values, in ONNX.

``TreeEnsemble`` holds one number in a leaf, and onnxruntime adds its trees in an order that depends on the
threads and the batch. So the operator only finds the leaves. Their values are then looked up and added in
tree order, which rounds as ``predict`` does, and so decides ties between classes alike.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import batched
from typing import Any

import numpy as np

from gputree.export.onnx_graph import Graph, element_type
from gputree.tree import LEAF, Tree

BRANCH_LEQ, BRANCH_MEMBER = 0, 6
GROUP = 32  # trees to an operator: a run holds each row's leaf in so many at once


def leaf_sum(graph: Graph, trees: Sequence[Tree], matrix: str, used: Sequence[int]) -> str:
    """(rows, outputs, max classes) float64, for a matrix of the ``used`` features."""
    terms = []
    for group in batched(map(_with_a_split, trees), GROUP):
        leaves = graph.apply("TreeEnsemble", matrix, **_ensemble(group, np.array(used)))
        leaves = graph.apply("Cast", leaves, to=element_type(np.int32))
        values, row_of_leaf = _distinct(np.concatenate([tree.value[_is_leaf(tree)] for tree in group]))
        table, rows = graph.constant(values), graph.apply("Gather", graph.constant(row_of_leaf), leaves)
        by_tree = graph.apply_for(len(group), "Split", rows, axis=1, num_outputs=len(group))
        terms += [graph.apply("Gather", table, each) for each in by_tree]
    # With the additions last in the graph, onnxruntime looks up each term only when it is due. Listed in
    # turn with them, it looks up all the terms first, and holds them all.
    return graph.pick(reduce(partial(graph.apply, "Add"), terms), 0, axis=1)


def _with_a_split(tree: Tree) -> Tree:
    """A lone leaf as a split between two copies. onnxruntime misreads the standard's own form for one."""
    if tree.node_count > 1:
        return tree
    return replace(
        tree,
        children_left=np.array([1, LEAF, LEAF]),
        children_right=np.array([2, LEAF, LEAF]),
        feature=np.zeros(3, np.int64),  # stands for the first of the used ones
        threshold=np.zeros(3),
        missing_go_to_left=np.zeros(3, np.uint8),
        value=tree.value.repeat(3, axis=0),
        category_offsets=np.zeros(4, np.int64),
    )


def _is_leaf(tree: Tree) -> np.ndarray:
    return tree.children_left == LEAF


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ones among some leaves' values, which are few if leaves are pure; and each leaf's row."""
    whole = values.reshape(len(values), -1).view(f"V{values[0].nbytes}")[:, 0]
    _, firsts, rows = np.unique(whole, return_index=True, return_inverse=True)
    return values[firsts], rows.astype(np.int32)


def _ensemble(trees: Sequence[Tree], used: np.ndarray) -> dict[str, Any]:
    """The attributes of an operator with a target for each tree: its leaf's rank among all the leaves.

    Leaves never share a weight. onnxruntime merges subtrees that look equal, whatever they do with NaN.
    """
    parts, roots, n_splits, n_leaves = [], [], 0, 0
    for tree in trees:
        parts.append(_splits(tree, used, n_splits, n_leaves))
        roots.append(n_splits)
        n_splits, n_leaves = n_splits + tree.n_leaves - 1, n_leaves + tree.n_leaves
    fields: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    tensors = "nodes_modes", "nodes_splits", "membership_values"
    attributes = {
        name: field if name in tensors else field.astype(np.int64).tolist()
        for name, field in fields.items()
        if len(field)
    }
    return attributes | {
        "n_targets": len(trees),
        "tree_roots": roots,
        "leaf_targetids": np.repeat(np.arange(len(trees)), [tree.n_leaves for tree in trees]).tolist(),
        "leaf_weights": np.arange(n_leaves, dtype=float),
    }


def _splits(tree: Tree, used: np.ndarray, first_split: int, first_leaf: int) -> dict[str, np.ndarray]:
    """One tree's part of the attributes. The operator numbers splits and leaves separately."""
    is_leaf, splits = _is_leaf(tree), tree.splits()
    number = np.where(is_leaf, first_leaf + is_leaf.cumsum(), first_split + (~is_leaf).cumsum()) - 1
    left, right = tree.children_left[splits], tree.children_right[splits]
    threshold, missing_left = tree.threshold[splits], tree.missing_go_to_left[splits] != 0
    is_subset = np.isnan(threshold)
    # The members of a subset take the true branch, and go the opposite way to missing values.
    true, false = np.where(is_subset & missing_left, [right, left], [left, right])
    return {
        "nodes_modes": np.where(is_subset, BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
        "nodes_featureids": used.searchsorted(tree.feature[splits]),
        "nodes_splits": np.where(is_subset, 0.0, threshold),
        "nodes_missing_value_tracks_true": missing_left & ~is_subset,
        "nodes_truenodeids": number[true],
        "nodes_trueleafs": is_leaf[true],
        "nodes_falsenodeids": number[false],
        "nodes_falseleafs": is_leaf[false],
        "membership_values": np.insert(
            tree.category_codes.astype(float), tree.category_offsets[splits[is_subset] + 1], np.nan
        ),
    }
