"""Minimal cost-complexity pruning: the smallest subtree that minimises risk + alpha * leaves.

Everything here sums gains, never differences of whole subtrees, so a large risk in one part of the tree does
not erase a small one in another. A subset split counts with its gain less its charge.
"""

from dataclasses import replace
from heapq import heappop, heappush

import numpy as np

from gputree.tree import LEAF, UNDEFINED, Tree

# Mean gains within this factor are equal. The path and the pruning add the same gains in different orders,
# and an alpha taken from the path must still remove its own branch.
_TIE = 1 + 1e-12


@np.errstate(under="ignore")
def prune(tree: Tree, alpha: float) -> Tree:
    """Collapse, from the leaves up, every branch whose mean gain per split is at most ``alpha``."""
    if alpha == 0:
        return tree
    left, right, splits, depths = tree.children_left, tree.children_right, tree.splits(), tree.depths()
    levels = np.split(splits[depths[splits].argsort()], np.bincount(depths[splits]).cumsum()[:-1])

    # The total gain and the number of the splits that survive in each node's branch.
    gain, count = tree.merits(), np.zeros(tree.node_count, np.int64)
    for nodes in reversed(levels):
        branch_gain = gain[nodes] + gain[left[nodes]] + gain[right[nodes]]
        branch_count = 1 + count[left[nodes]] + count[right[nodes]]
        survives = branch_gain / branch_count > alpha * _TIE
        gain[nodes], count[nodes] = branch_gain * survives, branch_count * survives

    kept = depths == 0
    for nodes in levels:
        kept[left[nodes]] = kept[right[nodes]] = kept[nodes] & (count[nodes] > 0)
    return _subtree(tree, kept, kept & (count > 0), int(depths[kept].max()))


def _subtree(tree: Tree, kept: np.ndarray, splits: np.ndarray, depth: int) -> Tree:
    """The tree of the ``kept`` nodes, of which only ``splits`` keep their children."""
    nodes = np.flatnonzero(kept)
    is_split = splits[nodes]
    number = np.cumsum(kept) - 1  # dropping whole branches keeps the depth-first order
    n_codes = np.diff(tree.category_offsets)
    return replace(
        tree,
        max_depth=depth,
        children_left=np.where(is_split, number[tree.children_left[nodes]], LEAF),
        children_right=np.where(is_split, number[tree.children_right[nodes]], LEAF),
        feature=np.where(is_split, tree.feature[nodes], UNDEFINED),
        threshold=np.where(is_split, tree.threshold[nodes], UNDEFINED),
        gap=np.where(is_split[:, None], tree.gap[nodes], np.nan),
        missing_go_to_left=tree.missing_go_to_left[nodes] * is_split,
        saw_missing=tree.saw_missing[nodes] & is_split,
        impurity=tree.impurity[nodes],
        n_node_samples=tree.n_node_samples[nodes],
        weighted_n_node_samples=tree.weighted_n_node_samples[nodes],
        value=tree.value[nodes],
        credit=np.where(is_split, tree.credit[nodes], 1.0),
        category_offsets=np.concatenate([[0], np.cumsum(n_codes[nodes] * is_split)]),
        category_codes=tree.category_codes[np.repeat(splits, n_codes)],
    )


@np.errstate(under="ignore")
def pruning_path(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The alphas at which branches collapse, ascending from 0, and the leaves' total risk after each.

    Splits that vanish together form a group, whose alpha is their mean gain. A split cannot outlive its
    parent, so a node absorbs the strongest groups below it until none is stronger than its own. With gains
    1 at the root and 5 and 2 in its children, the root absorbs 5 for a mean of 3, and 2 collapses earlier.
    """
    splits = tree.splits()[::-1]  # children before parents
    children = tree.children_left[splits], tree.children_right[splits]
    columns = splits, *children, tree.merits()[splits], tree.gains()[splits]
    groups: dict[int, list[tuple[float, float, int, float]]] = {}  # per branch, a heap of the tuples below
    for node, left, right, merit, gain in zip(*(column.tolist() for column in columns), strict=True):
        heap, smaller = groups.pop(left, []), groups.pop(right, [])
        if len(heap) < len(smaller):  # so that a group moves at most log(nodes) times
            heap, smaller = smaller, heap
        for group in smaller:
            heappush(heap, group)
        count = 1
        while heap and -heap[0][0] * _TIE >= merit / count:
            _, more_merit, more_count, more_gain = heappop(heap)
            merit, count, gain = merit + more_merit, count + more_count, gain + more_gain
        heappush(heap, (-merit / count, merit, count, gain))
        groups[node] = heap

    leaf_risk = tree.risks()[tree.children_left == LEAF].sum()
    steps = np.array([(0.0, 0.0, 0, leaf_risk), *sorted(groups.get(0, []), reverse=True)])
    return np.abs(steps[:, 0]), np.cumsum(steps[:, 3])
