"""From the leaves that rows reach to all the nodes that they pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from gputree.tree import Tree


def decision_paths(trees: Sequence[Tree], leaves: np.ndarray) -> tuple[Any, np.ndarray]:
    """From (rows, trees) leaves: the CSR indicator of the nodes passed, and each tree's range of columns."""
    roots = np.cumsum([0, *(tree.node_count for tree in trees)])
    parent = np.concatenate([tree.parents() + root for tree, root in zip(trees, roots, strict=False)])
    parent[roots[:-1]] = -1

    # The path of each leaf that is reached is found once, by climbing, and then copied to its rows.
    ends = (leaves + roots[:-1]).ravel()
    is_reached = np.bincount(ends) > 0
    nodes = np.flatnonzero(is_reached)
    paths, lengths, steps = np.arange(len(nodes)), np.zeros(len(nodes), np.int64), []
    while len(nodes):
        steps.append((paths, nodes))
        lengths[paths] = len(steps)
        nodes = parent[nodes]
        nodes, paths = nodes[going := nodes >= 0], paths[going]
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    columns = np.empty(offsets[-1], sparse.get_index_dtype(maxval=max(offsets[-1], len(parent))))
    for height, (paths, nodes) in enumerate(steps, start=1):
        columns[offsets[1:][paths] - height] = nodes
    parts = np.ones(len(columns), bool), columns, offsets.astype(columns.dtype)
    by_leaf = sparse.csr_array(parts, shape=(len(lengths), len(parent)))
    by_pair = by_leaf[(np.cumsum(is_reached) - 1)[ends]]  # a row for each row and tree

    csr = sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    parts = by_pair.data.astype(np.int64), by_pair.indices, by_pair.indptr[:: len(trees)].copy()
    return csr(parts, shape=(len(leaves), len(parent))), roots
