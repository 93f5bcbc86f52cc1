"""The flat tree: what growth returns, and what prediction, export and storage read."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

LEAF = -1  # in children_left and children_right
UNDEFINED = -2  # a leaf's feature and threshold


@dataclass(frozen=True, eq=False)
class Tree:
    """A fitted tree, with the array names and meanings of scikit-learn's ``tree_``.

    Arrays live on the host and have one entry per node. Nodes are numbered depth first, left before
    right, so the root is 0, a left child follows its parent, and a subtree is a range of numbers.

    A missing value goes left if ``missing_go_to_left``. Otherwise ``x <= threshold`` goes left, compared
    in float64; a threshold of infinity separates missing values from all others.

    A subset split has NaN for its threshold. The codes in ``categories(node)`` go the opposite way to
    missing values, and every other code goes with them.
    """

    n_features: int
    n_classes: np.ndarray  # (outputs,) int64; ones for regression
    max_depth: int
    children_left: np.ndarray  # int64
    children_right: np.ndarray  # int64
    feature: np.ndarray  # int64
    threshold: np.ndarray  # float64
    # (nodes, 2) float64: the largest training value sent left and the smallest sent right, which is
    # infinity if only missing values were. NaN at leaves and subset splits.
    gap: np.ndarray
    missing_go_to_left: np.ndarray  # uint8
    impurity: np.ndarray  # float64
    n_node_samples: np.ndarray  # int64: rows of positive weight
    weighted_n_node_samples: np.ndarray  # float64
    value: np.ndarray  # (nodes, outputs, max classes) float64: class shares, or the prediction
    category_offsets: np.ndarray  # (nodes + 1,) int64: each node's range of category_codes
    category_codes: np.ndarray  # int32, ascending within a node

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def n_outputs(self) -> int:
        return len(self.n_classes)

    @property
    def max_n_classes(self) -> int:
        return int(self.value.shape[2])

    def categories(self, node: int) -> np.ndarray:
        """The codes that go the opposite way to missing values; empty unless this is a subset split."""
        return self.category_codes[self.category_offsets[node] : self.category_offsets[node + 1]]
