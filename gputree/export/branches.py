"""Which nodes of a tree an output shows, and the conditions on the way to each."""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np

from gputree.export.conditions import Condition, followed, sides
from gputree.tree import LEAF, Tree


class Branches:
    """A tree in which, with ``merge_leaves``, a branch that predicts one class throughout is a leaf.

    Nodes keep the tree's numbers, so a subtree is still a range of them. Lists of nodes are ascending.
    """

    def __init__(self, tree: Tree, *, is_classifier: bool, merge_leaves: bool) -> None:
        if merge_leaves and not is_classifier:
            raise ValueError("merge_leaves joins leaves of one class, and a regressor has no classes.")
        self.tree, self.depth, self.is_leaf = tree, tree.depths(), tree.children_left == LEAF
        self.last = last_descendants(tree)
        if merge_leaves:
            predicted = tree.value.argmax(axis=2)
            n_changes = np.diff(predicted, axis=0, prepend=0).any(axis=1).cumsum()
            self.is_leaf = n_changes[self.last] == n_changes
        self.nodes = self._above(self.is_leaf)
        self.max_depth = int(self.depth[self.nodes].max())

    def n_leaves(self, nodes: np.ndarray | int = 0) -> np.ndarray:
        """The leaves at or below some nodes."""
        first, end = self.nodes.searchsorted(nodes), self.nodes.searchsorted(self.last[nodes], "right")
        return (end - first + 1) // 2

    def down_to(self, max_depth: int) -> np.ndarray:
        return self.nodes[self.depth[self.nodes] <= max_depth]

    def best(self, n_ends: int) -> np.ndarray:
        """The top of the tree with up to this many ends, opening first the branches that gain most."""
        tree, shown = self.tree, [0]
        merits = tree.merits()
        total = np.concatenate([[0], merits.cumsum()])
        # A split that gains little by itself may lead to others that gain much.
        size = self.last + 1 - np.arange(tree.node_count)
        worth = np.maximum(merits, (total[self.last + 1] - total[:-1]) / np.maximum(size // 2, 1))
        ends = [] if self.is_leaf[0] else [(0.0, 0)]
        while ends and len(shown) < 2 * n_ends - 1:
            _, node = heappop(ends)
            for child in node + 1, int(tree.children_right[node]):
                shown.append(child)
                if not self.is_leaf[child]:
                    heappush(ends, (-worth[child], child))
        return np.sort(shown)

    def opened(self, shown: np.ndarray) -> np.ndarray:
        """By shown node: whether its children are shown too."""
        return np.diff(self.depth[shown], append=0) > 0

    def walk(
        self, shown: np.ndarray, thresholds: np.ndarray
    ) -> Iterator[tuple[Condition | None, dict[int, Condition]]]:
        """For each shown node, the condition that leads to it and all those on its way, merged by feature.

        ``thresholds`` has one for each opened node.
        """
        opened = self.opened(shown)
        pairs = sides(self.tree, shown[opened], thresholds)
        waiting: list[tuple[Condition | None, dict[int, Condition]]] = [(None, {})]
        for is_opened in opened.tolist():
            yield (way := waiting.pop())
            if is_opened:
                waiting += [(side, followed(way[1], side)) for side in reversed(next(pairs))]

    def _above(self, is_end: np.ndarray) -> np.ndarray:
        """The nodes that are not below an end."""
        covered_to = np.maximum.accumulate(np.where(is_end, self.last, -1))
        return np.flatnonzero(np.append(-1, covered_to[:-1]) < np.arange(len(is_end)))


def last_descendants(tree: Tree) -> np.ndarray:
    """The end of each node's subtree, in log(depth) passes that each double the steps to the right."""
    last = np.where(tree.children_right == LEAF, np.arange(tree.node_count), tree.children_right)
    while (last != (further := last[last])).any():
        last = further
    return last
