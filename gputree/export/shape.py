"""Where nodes lie in a flat tree, found without recursion."""

from __future__ import annotations

import numpy as np

from gputree.tree import LEAF


def parents(children_left: np.ndarray, children_right: np.ndarray) -> np.ndarray:
    """Each node's parent. The root is its own."""
    splits = np.flatnonzero(children_left != LEAF)
    parent = np.zeros(len(children_left), np.int64)
    parent[children_left[splits]] = parent[children_right[splits]] = splits
    return parent


def depths(children_left: np.ndarray, children_right: np.ndarray) -> np.ndarray:
    """Each node's depth, in log(depth) passes: every pass doubles the distance to the known ancestor."""
    ancestor = parents(children_left, children_right)
    distance = np.ones(len(ancestor), np.int64)
    distance[0] = 0
    while ancestor.any():
        distance += distance[ancestor]
        ancestor = ancestor[ancestor]
    return distance
