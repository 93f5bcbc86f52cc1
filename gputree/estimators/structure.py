"""What estimators read off their trees: feature importances and decision paths."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from gputree.growth.pruning import node_gains
from gputree.tree import LEAF, Tree


def feature_importances(trees: Sequence[Tree]) -> np.ndarray:
    """Each feature's share of a tree's gain, averaged over the trees that gain anything."""
    shares = np.zeros(trees[0].n_features)
    for tree in trees:
        gains = node_gains(tree)
        useful = gains > 0
        np.add.at(shares, tree.feature[useful], gains[useful] / gains.sum())
    return shares / (shares.sum() or 1)


def decision_paths(trees: Sequence[Tree], leaves: np.ndarray) -> tuple[Any, np.ndarray]:
    """From (rows, trees) leaves: the CSR indicator of the nodes passed, and each tree's range of columns."""
    offsets = np.cumsum([0, *(tree.node_count for tree in trees)])
    parent = np.full(offsets[-1], -1)
    for tree, offset in zip(trees, offsets, strict=False):
        splits = offset + np.flatnonzero(is_split := tree.children_left != LEAF)
        parent[offset + tree.children_left[is_split]] = parent[offset + tree.children_right[is_split]] = (
            splits
        )

    def climb(nodes: np.ndarray, slots: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each step from ``nodes`` to their roots, for the walks that are still going."""
        while len(nodes):
            yield nodes, slots
            nodes = parent[nodes]
            nodes, slots = nodes[going := nodes >= 0], slots[going]

    ends = (leaves + offsets[:-1]).ravel()
    lengths = np.zeros(len(parent), np.int64)
    reached = np.flatnonzero(np.bincount(ends))
    for _, leaf in climb(reached, reached):
        lengths[leaf] += 1
    bounds = np.concatenate([[0], np.cumsum(lengths[ends])])
    index_type = sparse.get_index_dtype(maxval=max(bounds[-1], len(parent)))
    columns = np.empty(bounds[-1], index_type)
    for step, (nodes, stops) in enumerate(climb(ends, bounds[1:]), start=1):
        columns[stops - step] = nodes

    csr = sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    parts = np.ones(len(columns), np.int64), columns, bounds[:: len(trees)].astype(index_type)
    return csr(parts, shape=(len(leaves), len(parent))), offsets
