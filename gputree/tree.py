"""The flat tree: what growth returns, and what prediction, export and storage read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

LEAF = -1  # in children_left and children_right
UNDEFINED = -2  # a leaf's feature and threshold


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that refuses writes, and that ``setflags`` cannot unlock.

    Kernels take their input so, or Numba would compile once for writable arrays and again for the others.
    """
    return np.asarray(array.data.toreadonly()) if array.flags.writeable else array


class Deferred:
    """A field that may be given as a function, which makes the array when it is first read.

    A fit keeps its nodes in narrow types, and arrays that nobody reads never take their full size.
    """

    def __init__(self, optional: bool = False) -> None:
        self.optional = optional

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, tree: Tree, array: np.ndarray | Callable[[], np.ndarray]) -> None:
        vars(tree)[self.name] = array

    def __get__(self, tree: Tree, owner: type) -> np.ndarray:
        if tree is None and self.optional:
            return None  # the dataclass's default
        if tree is None:
            raise AttributeError(self.name)  # tells the dataclass that there is no default
        array = vars(tree)[self.name]
        if callable(array):
            with np.errstate(under="ignore"):
                array = vars(tree)[self.name] = read_only(array())
        return array


class Depth:
    """A field that may be given as None, and is then found from the links when it is first read."""

    def __set__(self, tree: Tree, depth: int | None) -> None:
        vars(tree)["max_depth"] = depth

    def __get__(self, tree: Tree, owner: type) -> int:
        if tree is None:
            raise AttributeError("max_depth")  # tells the dataclass that there is no default
        if vars(tree)["max_depth"] is None:
            vars(tree)["max_depth"] = int(tree.depths().max())
        return vars(tree)["max_depth"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Tree:
    """A fitted tree, with the array names and meanings of scikit-learn's ``tree_``.

    Arrays live on the host and have one entry per node. Nodes are numbered depth first, left before
    right, so the root is 0, a left child follows its parent, and a subtree is a range of numbers.
    The arrays are read-only: some walkers keep a copy of them, so a write would reach only the others.

    A missing value goes left if ``missing_go_to_left``. Otherwise ``x <= threshold`` goes left, compared
    in float64; a threshold of infinity separates missing values from all others.

    A subset split has NaN for its threshold. The codes in ``categories(node)`` go the opposite way to
    missing values, and every other code goes with them.
    """

    n_features: int
    n_classes: np.ndarray  # (outputs,) int64; ones for regression
    max_depth: Depth = Depth()
    children_left: Deferred = Deferred()  # int64
    children_right: Deferred = Deferred()  # int64
    feature: Deferred = Deferred()  # int64
    threshold: np.ndarray  # float64
    # (nodes, 2) float64: the largest training value sent left and the smallest sent right, which is
    # infinity if only missing values were. NaN at leaves and subset splits.
    gap: Deferred = Deferred()
    missing_go_to_left: np.ndarray  # uint8
    impurity: Deferred = Deferred()  # float64
    n_node_samples: Deferred = Deferred()  # int64: rows of positive weight
    weighted_n_node_samples: Deferred = Deferred()  # float64
    value: Deferred = Deferred()  # (nodes, outputs, max classes) float64: class shares, or the prediction
    category_offsets: Deferred = Deferred()  # (nodes + 1,) int64: each node's range of category_codes
    category_codes: np.ndarray  # int32, ascending within a node
    # float64: the share of its gain that ``category_penalty`` leaves a split. Ones, if not given.
    credit: Deferred = Deferred(optional=True)
    # bool: whether any of a split's training rows lacked its feature. True, if that is not known.
    saw_missing: Deferred = Deferred(optional=True)

    def __post_init__(self) -> None:
        self.__setstate__(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = self.__dict__
        own |= {
            name: read_only(value) if isinstance(value, np.ndarray) else value
            for name, value in state.items()
        }
        for name, dtype in ("credit", float), ("saw_missing", bool):
            if own.get(name) is None:
                own[name] = partial(np.ones, len(own["threshold"]), dtype)

    @property
    def node_count(self) -> int:
        return len(self.threshold)

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def n_outputs(self) -> int:
        return len(self.n_classes)

    @property
    def max_n_classes(self) -> int:
        return int(self.n_classes.max())

    def with_values(self, value: np.ndarray) -> Tree:
        """A copy that shares the other arrays, without making the deferred ones."""
        tree, own = object.__new__(Tree), self.__dict__
        tree.__dict__.update({name: own[name] for name in _FIELDS}, value=read_only(value))
        return tree

    def categories(self, node: int) -> np.ndarray:
        """The codes that go the opposite way to missing values; empty unless this is a subset split."""
        return self.category_codes[self.category_offsets[node] : self.category_offsets[node + 1]]

    def splits(self) -> np.ndarray:
        """The nodes that are not leaves."""
        return np.flatnonzero(self.children_left != LEAF)

    def parents(self) -> np.ndarray:
        """Each node's parent. The root is its own."""
        splits, parent = self.splits(), np.zeros(self.node_count, np.int64)
        parent[self.children_left[splits]] = parent[self.children_right[splits]] = splits
        return parent

    def depths(self) -> np.ndarray:
        """Each node's depth, in log(depth) passes: every pass doubles the distance to the known ancestor."""
        ancestor = self.parents()
        distance = np.minimum(np.arange(self.node_count), 1)
        while ancestor.any():
            distance += distance[ancestor]
            ancestor = ancestor[ancestor]
        return distance

    @np.errstate(under="ignore")
    def risks(self) -> np.ndarray:
        """Each node's impurity times its share of the weight."""
        return self.impurity * (self.weighted_n_node_samples / self.weighted_n_node_samples[0])

    @np.errstate(under="ignore")
    def gains(self) -> np.ndarray:
        """The risk that each node's split removes. Zero for a leaf, and where it is only rounding."""
        risks = self.risks()
        gains = risks - risks[self.children_left] - risks[self.children_right]
        return np.where((self.children_left != LEAF) & (gains > 1e-14 * risks), gains, 0.0)

    @np.errstate(under="ignore")
    def merits(self) -> np.ndarray:
        """The gains, less what subset splits are charged."""
        return self.gains() * self.credit


_FIELDS = [field.name for field in fields(Tree)]


def goes_right(value: Any, threshold: Any, missing_go_to_left: Any, is_listed: Any) -> Any:
    """The routing that ``Tree`` describes, for one row or for arrays. ``is_listed`` is in ``categories``."""
    return (value > threshold) | ((missing_go_to_left == is_listed) & ((value <= threshold) ^ True))
