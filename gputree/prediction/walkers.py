"""Sending rows down trees without a compiler. ``tree.py`` defines the routing.

The third walker is compiled, in ``kernels/predict/``. All three give the same bits.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import arange, namespace, scatter, to_device_of, where_true, widen
from gputree.tree import LEAF, Tree, goes_right


class Walker(Protocol):
    """Routes chunks of rows on one device. Several threads may share one."""

    chunk_rows: int  # enough to be efficient, and few enough for Ctrl-C to be heard between chunks
    takes_sparse: bool = False  # whether ``rows`` may also be SparseRows

    def leaves(self, rows: Array) -> Array:
        """(rows, trees) int64."""

    def totals(self, rows: Array) -> Array:
        """(rows, outputs, max classes): zero plus the leaves' values, added in tree order.

        A booster's walkers give (rows, scores) instead, as ``boosted.py`` describes.
        """

    @property
    def scanning(self) -> Walker | None:
        """A copy that also raises ``FoundInfinity``, if that is quicker than a separate scan."""
        return None


class PythonWalker(Walker):
    """One row at a time. It copies no node, so nothing is quicker for a handful of rows."""

    chunk_rows = 2**10

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees, self.finders = trees, list(map(_leaf_finder, trees))

    def leaves(self, rows: np.ndarray) -> np.ndarray:
        return np.array(
            [[find(row) for find in self.finders] for row in map(numbers_of, rows)], dtype=np.int64
        )

    def totals(self, rows: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(rows), *self.trees[0].value.shape[1:]))
        for row, total in zip(map(numbers_of, rows), totals, strict=True):
            for tree, find in zip(self.trees, self.finders, strict=True):
                total += tree.value[find(row)]
        return totals


def _leaf_finder(tree: Tree) -> Callable[[memoryview], int]:
    rights, features, thresholds = map(numbers_of, (tree.children_right, tree.feature, tree.threshold))
    missing_left, codes = numbers_of(tree.missing_go_to_left), numbers_of(tree.category_codes)
    offsets = numbers_of(tree.category_offsets) if codes else None  # a tree makes them only if asked

    def find_leaf(row: memoryview) -> int:
        node = 0
        while (right := rights[node]) != LEAF:
            value, threshold = row[features[node]], thresholds[node]
            if value <= threshold:
                node += 1
            elif value > threshold:
                node = right
            else:  # a missing value or a subset split
                is_listed = False
                if offsets is not None:
                    place = bisect_left(codes, value, offsets[node], stop := offsets[node + 1])
                    is_listed = place < stop and codes[place] == value
                node = right if goes_right(value, threshold, missing_left[node], is_listed) else node + 1
        return node

    return find_leaf


def numbers_of(array: np.ndarray) -> memoryview:
    """A view whose items are Python's numbers, which come several times as quickly as NumPy's."""
    return np.asarray(array if array.flags.aligned else array.copy(), array.dtype.char).data


class ArrayWalker(Walker):
    """Every pair of a row and a tree steps down together, in the same lines on NumPy and CuPy.

    The trees' nodes are laid end to end on the device of ``like``. A leaf is its own child.
    """

    def __init__(self, trees: Sequence[Tree], like: Array) -> None:
        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        sizes = [tree.node_count for tree in trees]
        roots, nodes = np.cumsum([0, *sizes[:-1]]), np.arange(sum(sizes))
        right = joined("children_right")
        children = np.stack([nodes + 1, right + np.repeat(roots, sizes)], axis=1)
        children[right == LEAF] = nodes[right == LEAF, None]
        owners = np.repeat(nodes, np.concatenate([np.diff(tree.category_offsets) for tree in trees]))
        self.listed = to_device_of(owners << 32 | joined("category_codes"), like)  # ascending keys
        self.roots = to_device_of(roots, like)
        self.children = to_device_of(children.reshape(-1), like)  # left, right, left, ..
        self.is_leaf = to_device_of(right == LEAF, like)
        self.feature = to_device_of(joined("feature").clip(min=0), like)
        self.threshold = to_device_of(joined("threshold"), like)
        self.missing_left = to_device_of(joined("missing_go_to_left") != 0, like)
        self.values = self.values_on_device(trees, like)
        pairs = 2**16 if devices.location(like) == "cpu" else 2**23
        self.chunk_rows = max(1, min(pairs // len(trees), 2**8 * pairs // most_steps(trees)))

    def values_on_device(self, trees: Sequence[Tree], like: Array) -> Array:
        """What ``totals`` reads."""
        return [to_device_of(tree.value, like) for tree in trees]

    def leaves(self, rows: Array) -> Array:
        xp = namespace(rows)
        n_trees = self.roots.shape[0]
        n_pairs = rows.shape[0] * n_trees
        pair = arange(n_pairs, rows)
        row, node = pair // n_trees, self.roots[pair % n_trees]
        finished_pairs, leaves = [], []
        while pair.shape[0]:
            for _ in range(4):  # dropping finished pairs costs a few steps, and a wait for the GPU
                value = widen(rows[row, self.feature[node]])
                node = self.children[2 * node + xp.astype(self.route(node, value), xp.int64)]
            at_leaf = self.is_leaf[node]
            finished, walking = where_true(at_leaf), where_true(~at_leaf)
            finished_pairs.append(pair[finished])
            leaves.append(node[finished])
            pair, row, node = pair[walking], row[walking], node[walking]
        in_order = scatter(xp.concat(finished_pairs), xp.concat(leaves), n_pairs, 0)
        return xp.reshape(in_order, (-1, n_trees)) - self.roots

    def route(self, node: Array, value: Array) -> Array:
        """Whether each value goes right at its node."""
        xp, is_listed = namespace(value), False
        if n_listed := self.listed.shape[0]:
            is_code = (value >= 0) & (value < 2.0**31) & (value == xp.floor(value))
            key = node << 32 | xp.astype(xp.where(is_code, value, 2.0**31), xp.int64)
            nearest = xp.astype(xp.searchsorted(self.listed, key), xp.int64, copy=False) % n_listed
            is_listed = self.listed[nearest] == key
        return goes_right(value, self.threshold[node], self.missing_left[node], is_listed)

    def totals(self, rows: Array) -> Array:
        xp = namespace(rows)
        leaves = self.leaves(rows)
        totals = xp.zeros((rows.shape[0], *self.values[0].shape[1:]), dtype=xp.float64, device=rows.device)
        for tree, value in enumerate(self.values):
            totals += xp.take(value, leaves[:, tree], axis=0)
        return totals


def most_steps(trees: Sequence[Tree]) -> int:
    """The most nodes that one row can visit."""
    return sum(tree.max_depth + 1 for tree in trees)
