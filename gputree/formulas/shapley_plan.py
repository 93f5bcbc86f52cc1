"""What SHAP values need of some trees, whatever the rows. ``shapley.py`` defines the terms."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from gputree.tree import LEAF, Tree


class Block(NamedTuple):
    """Some trees, on the host. Their splits are numbered depth first, one tree after another.

    Split s has the *branches* 2s and 2s + 1. One more branch, the last, leads to every root.

    A *mean* is kept for each channel that varies among a split's leaves, so pure subtrees make many classes
    cheap. Means are numbered in the order in which a walk leaves their splits, and terms are added in that
    order. One more mean, the last, is always zero.
    """

    trees: Sequence[Tree]
    levels: list[np.ndarray]  # the splits at each depth
    node: np.ndarray  # (splits,): its number among all the trees' nodes
    feature: np.ndarray
    depth: np.ndarray
    share: np.ndarray
    cover: np.ndarray
    inlet: np.ndarray  # the branch that leads to it
    earlier: np.ndarray  # the nearest branch on its path that tests the same feature, or else the last branch
    owner: np.ndarray  # (means,): its split
    turn: np.ndarray  # (means,): how many splits a walk leaves before that one
    constants: np.ndarray  # (means, 2): each child's value if all its leaves have the same, and otherwise 0
    sources: np.ndarray  # (means, 2): each child's mean if it has one, and otherwise the last mean
    total: np.ndarray  # (means,): the total that its terms go to
    columns: np.ndarray  # (totals,): feature * channels + channel
    mirrors: bool  # whether there are two channels, and the first loses whatever the second gains
    points: np.ndarray  # of the quadrature
    weights: np.ndarray
    base: np.ndarray  # (channels,): the sum of the trees' means when no feature is known

    @property
    def n_terms(self) -> int:
        """The work for one row."""
        return (len(self.node) + len(self.owner)) * len(self.points)


@np.errstate(under="ignore")
def plan_block(trees: Sequence[Tree], values: np.ndarray, mirrors: bool) -> Block:
    """``values`` is (nodes, channels): what each leaf adds."""
    sizes, n_channels = [tree.node_count for tree in trees], values.shape[1]
    roots = np.cumsum([0, *sizes[:-1]])
    node, children, levels = _splits(trees, roots, sizes)
    feature = np.concatenate([tree.feature for tree in trees])[node]
    if ((feature < 0) | (feature >= trees[0].n_features)).any():  # the kernel checks nothing
        raise ValueError("A tree is malformed: a node has a wrong feature.")
    weight = np.concatenate([tree.weighted_n_node_samples for tree in trees])[children]
    shares = weight / (weight[:, :1] + weight[:, 1:])

    last = 2 * len(node)
    branch_to = np.full(len(values), last)
    branch_to[children.ravel()] = np.arange(last)
    inlet = branch_to[node]
    earlier = _earlier_branches(inlet, feature)
    depth, covers, n_distinct = np.empty_like(node), np.ones(last + 1), np.zeros(len(node) + 1, np.int64)
    for number, level in enumerate(levels):
        depth[level] = number
        covers[:-1].reshape(-1, 2)[level] = covers[earlier[level], None] * shares[level]
        n_distinct[level] = n_distinct[inlet[level] // 2] + (earlier[level] == last)

    # Measured from its root's value, a tree loses no digits to a large offset.
    constant = values - np.repeat(values[roots], sizes, axis=0)
    expected, n_splits = constant.copy(), np.zeros(len(values), np.int64)
    for level in reversed(levels):
        here, (left, right) = node[level], children[level].T
        constant[here] = np.where(constant[left] == constant[right], constant[left], np.nan)
        expected[here] = shares[level, :1] * expected[left] + shares[level, 1:] * expected[right]
        n_splits[here] = 1 + n_splits[left] + n_splits[right]

    leaving = np.empty_like(node)
    leaving[np.arange(len(node)) - depth + n_splits[node] - 1] = np.arange(len(node))
    turn, channel = np.nonzero(np.isnan(constant[node[leaving]]) & (np.arange(n_channels) >= mirrors))
    owner = leaving[turn]
    mean_of = np.full(values.shape, len(owner))
    mean_of[node[owner], channel] = np.arange(len(owner))
    below = children[owner], channel[:, None]
    columns, total = np.unique(feature[owner] * n_channels + channel, return_inverse=True)
    return Block(
        trees, levels, node, feature, depth, shares[:, 0].copy(), covers[earlier], inlet, earlier,
        owner, turn, np.nan_to_num(constant[below], copy=False), mean_of[below], total, columns, mirrors,
        *_quadrature(max(1, (int(n_distinct.max()) + 1) // 2)), (values[roots] + expected[roots]).sum(axis=0),
    )  # fmt: skip


def _splits(
    trees: Sequence[Tree], roots: np.ndarray, sizes: list[int]
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The nodes that split, but for any cut off by hand; their (splits, 2) children; and the levels."""
    right = np.concatenate([tree.children_right for tree in trees])
    is_split = right != LEAF
    children = np.stack([np.arange(1, len(right) + 1), right + np.repeat(roots, sizes)], axis=1)
    levels, level, stop = [], roots, roots + sizes  # a subtree is a range of numbers
    while (going := is_split[level]).any():
        levels.append(level := level[going])
        (left, right), stop = children[level].T, stop[going]
        if ((right <= left) | (right >= stop)).any():
            raise ValueError("A tree is malformed: a node has a wrong child.")
        level, stop = np.concatenate([left, right]), np.concatenate([right, stop])
    node = np.sort(np.concatenate([roots[:0], *levels]))
    number = np.empty(len(children), np.int64)
    number[node] = np.arange(len(node))
    return node, children[node], [np.sort(number[level]) for level in levels]


def _earlier_branches(inlet: np.ndarray, feature: np.ndarray) -> np.ndarray:
    """Every split climbs until it meets its own feature, or passes the root."""
    last, earlier = 2 * len(inlet), inlet.copy()
    climbing = np.flatnonzero(inlet != last)
    while len(climbing):
        above = earlier[climbing] >> 1
        differs = feature[above] != feature[climbing]
        climbing, branch = climbing[differs], inlet[above[differs]]
        earlier[climbing] = branch
        climbing = climbing[branch != last]
    return earlier


@cache
def _quadrature(n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss and Legendre's points and weights between 0 and 1."""
    points, weights = roots_legendre(n_points)
    return (points + 1) / 2, weights / 2
