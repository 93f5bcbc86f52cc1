"""The level loop's records, gathered on the host."""

from __future__ import annotations

import numpy as np

from gputree.backend import (
    beside,
    namespace,
    scatter,
    to_host,
)
from gputree.elementwise import to_float
from gputree.growth.division import Division
from gputree.growth.level import Level
from gputree.growth.records import AT_LEAVES, NODE, best_first
from gputree.problem import MAX_CATEGORIES, Array


class Journal:
    """The records of every level so far, on the host."""

    def __init__(self, n_trees: int) -> None:
        self.n_trees = n_trees
        self.trees: list[np.ndarray] = []
        self.nodes: list[np.ndarray] = []
        self.values: list[np.ndarray] = []
        self.subsets = [np.empty((2, 0), np.int64)]  # tree; boundary and code

    def add(self, level: Level, depth: int, division: Division | None) -> None:
        self.like = level.rows
        xp, nodes = namespace(level.rows), level.nodes
        fields = nodes._asdict() | {
            "weight": level.precise_weight * level.weight_unit,
            "impurity": level.impurity,
        }
        if division is not None:
            split, count = division.splits.node, nodes.size.shape[0]
            fields |= {
                name: scatter(split, field, count, AT_LEAVES.get(name, 0))
                for name, field in division.record.items()
            }
            if division.subsets is not None:
                owner, code = division.subsets
                keys = division.record["boundary"][owner] * MAX_CATEGORIES + code
                self.subsets.append(to_host(xp.stack([nodes.tree[split][owner], keys])))
        # One transfer: float64 holds all the integers exactly.
        table = to_host(xp.concat([xp.stack([to_float(field) for field in fields.values()]), level.values]))
        records = np.zeros(table.shape[1], NODE)
        for name, default in (AT_LEAVES | {"depth": depth}).items():
            records[name] = default
        for name, field in zip(fields, table, strict=False):
            if name in (NODE.names or ()):
                records[name] = field
        self.trees.append(table[0].astype(np.int64))
        self.nodes.append(records)
        self.values.append(table[len(fields) :].T)

    def _members(self) -> list[np.ndarray]:
        """Each tree's records, depth first."""
        trees, starts = np.concatenate(self.trees), np.concatenate([nodes["start"] for nodes in self.nodes])
        return np.split(np.argsort(trees << 32 | starts, kind="stable"), np.cumsum(np.bincount(trees))[:-1])

    def best_first(self, max_leaf_nodes: int) -> Array:
        """For each node of the last level, whether its split is still among its tree's best."""
        nodes = np.concatenate(self.nodes)
        chosen = np.zeros(len(nodes), bool)
        for members in self._members():
            chosen[members] = best_first(nodes[members], max_leaf_nodes)
        return beside(chosen[-len(self.nodes[-1]) :], self.like)

    def by_tree(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        nodes, values = np.concatenate(self.nodes), np.concatenate(self.values)
        trees, subsets = np.concatenate(self.subsets, axis=1)
        return [
            (nodes[members], values[members], subsets[trees == tree])
            for tree, members in enumerate(self._members())
        ]
