"""Minimal cost-complexity pruning: the smallest subtree that minimises risk + alpha * leaves.

Everything here sums gains, never differences of whole subtrees, so a large risk in one part of the tree does
not erase a small one in another. A subset split counts with its gain less its charge.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputree.tree import LEAF, UNDEFINED, Tree

# Mean gains within this factor are equal. The path and the pruning add the same gains in different orders,
# and an alpha taken from the path must still remove its own branch.
_TIE = 1 + 1e-12
_DISTINCT = 1 + 1e-9  # alphas this far apart have room for one between them that ties with neither


class _Level(NamedTuple):
    """The splits at one depth."""

    nodes: np.ndarray
    parents: np.ndarray  # as positions in the level above. The root's is 0


def _levels(tree: Tree) -> list[_Level]:
    children = np.column_stack([tree.children_left, tree.children_right])
    is_split = tree.children_left != LEAF
    levels, below = [], np.zeros(1, np.int64)
    while len(places := is_split[below].nonzero()[0]):
        levels.append(_Level(below[places], places >> 1))
        below = children.take(levels[-1].nodes, axis=0).ravel()
    return levels


@np.errstate(under="ignore")
def prune(tree: Tree, alpha: float) -> Tree:
    """Collapse, from the leaves up, every branch whose mean gain per split is at most ``alpha``."""
    if alpha == 0:
        return tree
    left, right, levels = tree.children_left, tree.children_right, [level.nodes for level in _levels(tree)]

    # The total gain and the number of the splits that survive in each node's branch.
    gain, count = tree.merits(), np.zeros(tree.node_count, np.int64)
    for nodes in reversed(levels):
        branch_gain = gain[nodes] + gain[left[nodes]] + gain[right[nodes]]
        branch_count = 1 + count[left[nodes]] + count[right[nodes]]
        survives = branch_gain / branch_count > alpha * _TIE
        gain[nodes], count[nodes] = branch_gain * survives, branch_count * survives

    kept, depth = np.arange(tree.node_count) == 0, 0
    for nodes in levels:
        if not len(splits := nodes[kept[nodes] & (count[nodes] > 0)]):
            break
        kept[left[splits]] = kept[right[splits]] = True
        depth += 1
    return _subtree(tree, kept, kept & (count > 0), depth)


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


class WeakestLinks:
    """The order in which a tree's splits collapse as alpha rises.

    Splits that vanish together form a group, whose alpha is their mean gain. A split cannot outlive its
    parent, so a node absorbs the strongest groups below it until none is stronger than its own. With gains
    1 at the root and 5 and 2 in its children, the root absorbs 5 for a mean of 3, and 2 collapses earlier.
    """

    @np.errstate(under="ignore")
    def __init__(self, tree: Tree) -> None:
        levels = _levels(tree)
        strength = _strengths(tree.merits(), levels)
        head, above = np.zeros(tree.node_count, np.int64), np.zeros(1, np.int64)  # a group's highest split
        for nodes, parents in levels:
            above = above[parents]
            head[nodes] = above = np.where(strength[nodes] * _TIE >= strength[above], above, nodes)
        splits = tree.splits()
        self.splits = splits[strength[head[splits]].argsort()]  # from the first to collapse to the last
        self.heads = head[self.splits]
        self.alphas = strength[self.heads]

    @np.errstate(under="ignore")
    def n_collapsed(self, alphas: np.ndarray) -> np.ndarray:
        """How many of ``splits`` are gone after ``prune`` with each alpha."""
        return np.where(alphas > 0, self.alphas.searchsorted(alphas * _TIE, side="right"), 0)

    @np.errstate(under="ignore")
    def typical_alphas(self, least: float, beyond: float) -> np.ndarray:
        """An alpha for each subtree on the path: the geometric mean of the range in which it is the best.

        The tree's own range starts at ``least``. The root's has no end, so it gets ``beyond``.
        """
        starts, ends = np.append(least, self.alphas)[:-1], self.alphas
        means = np.where(starts > 0, np.sqrt(starts) * np.sqrt(ends), ends / 2)[ends > starts * _DISTINCT]
        if least == 0 and len(ends):  # zero alone keeps every split, even those that gain nothing
            means = np.append(0.0, means[int(ends[0] > 0) :])
        return np.append(means, beyond)


def _strengths(merits: np.ndarray, levels: list[_Level]) -> np.ndarray:
    """By node: the mean gain of the group that it would head if it were the root."""
    # A group that is weaker than every split above it is never absorbed. Forgetting those keeps a level's
    # work near its own size.
    weakest = [np.full(1, np.inf)]
    for nodes, parents in levels:
        weakest.append(np.minimum(weakest[-1][parents], merits[nodes]))

    strength = np.zeros(len(merits))
    # The groups below a level: the position of the split that each is under, and its gain and size.
    owner, merit, count = np.zeros(0, np.int64), np.zeros(0), np.zeros(0)
    for (nodes, parents), floor in zip(reversed(levels), reversed(weakest[:-1]), strict=True):
        own_merit, reach = merits[nodes], merit / count * _TIE
        # Absorb all that beat the split alone, then let go of those that fall below the new mean.
        absorbed = (reach >= own_merit[owner]).nonzero()[0]
        while True:
            by = owner[absorbed]
            total = own_merit + np.bincount(by, merit[absorbed], len(nodes))
            size = 1.0 + np.bincount(by, count[absorbed], len(nodes))
            mean = total / size
            if len(staying := absorbed[reach[absorbed] >= mean[by]]) == len(absorbed):
                break
            absorbed = staying
        strength[nodes], reach[absorbed] = mean, -1.0
        owner = np.concatenate([parents[owner], parents])
        live = (np.concatenate([reach, mean * _TIE]) >= floor[owner]).nonzero()[0]
        owner = owner[live]
        merit, count = np.concatenate([merit, total])[live], np.concatenate([count, size])[live]
    return strength


@np.errstate(under="ignore")
def pruning_path(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The alphas at which branches collapse, ascending from 0, and the leaves' total risk after each."""
    links = WeakestLinks(tree)
    is_head = links.heads == links.splits
    gains = np.bincount(links.heads, tree.gains()[links.splits])[links.splits[is_head]]
    leaf_risk = tree.risks()[tree.children_left == LEAF].sum()
    return np.append(0.0, links.alphas[is_head]), np.cumsum(np.append(leaf_risk, gains))
