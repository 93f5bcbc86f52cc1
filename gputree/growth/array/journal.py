"""The level loop's records, gathered on the host."""

from __future__ import annotations

import numpy as np

from gputree.formulas import policy
from gputree.growth.array.partition import Division
from gputree.growth.array.summary import Level
from gputree.growth.records import AT_LEAVES, NODE, best_first
from gputree.problem import MAX_CATEGORIES, Array
from gputree.runtime.backend import namespace, to_device_of, to_host


class Journal:
    """The records of every level so far. They stay on the device until read, and then cross together."""

    def __init__(self, is_categorical: np.ndarray) -> None:
        self.is_categorical = is_categorical
        self.levels: list[dict[str, Array]] = []  # these two wait: the fields of nodes, and of their splits
        self.splits: list[dict[str, Array]] = []
        self.trees: list[np.ndarray] = []
        self.nodes: list[np.ndarray] = []
        self.values: list[np.ndarray] = []
        self.subsets = [np.empty((2, 0), np.int64)]  # tree; boundary and code
        self.depth = 0  # of the first level that waits

    def add_nodes(self, level: Level) -> None:
        nodes, self.like = level.nodes, level.nodes.size
        fields = {"tree": nodes.tree, "start": nodes.start, "size": nodes.size, "parent": nodes.parent}
        fields |= {"weight": level.precise_weight, "values": level.values}
        if not level.integer_weights:
            fields["weight"] = level.precise_weight * level.weight_unit
        if not level.plan.classify:
            fields["impurity"] = level.impurity
        if level.plan.monotonic:
            fields |= {"lower": nodes.lower, "upper": nodes.upper}
        self.levels.append(fields)

    def add_splits(self, division: Division) -> None:
        self.splits.append(division.record)
        if division.subsets is not None:
            split, code = division.subsets
            keys = division.record["boundary"][split] * MAX_CATEGORIES + code
            self.subsets.append(to_host(namespace(keys).stack([division.children.tree[split], keys])))

    def _fetch(self) -> None:
        if not self.levels:
            return
        counts = [fields["size"].shape[0] for fields in self.levels]
        records = np.zeros(sum(counts), NODE)
        records["depth"] = np.repeat(self.depth + np.arange(len(counts)), counts)
        fields = _joined(self.levels)
        self.trees.append(fields.pop("tree"))
        self.values.append(fields.pop("values").T)
        for name, field in (AT_LEAVES | fields).items():
            records[name] = field
        if self.splits:
            firsts = np.cumsum([0, *counts])[: len(self.splits)]
            fields = _joined(self.splits)
            split = fields.pop("node") + np.repeat(firsts, [each["node"].shape[0] for each in self.splits])
            for name, field in (fields | self._thresholds(fields)).items():
                records[name][split] = field
        self.nodes.append(records)
        self.depth, self.levels, self.splits = self.depth + len(counts), [], []

    def _thresholds(self, splits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The middle of the gap, unless one was drawn at random. A subset split has no threshold or gap."""
        low, high = splits["gap_low"], splits["gap_high"]
        with np.errstate(all="ignore"):
            threshold = policy.threshold_between(low, high)
        if "threshold" in splits:
            threshold = np.where(high == np.inf, high, splits["threshold"])
        fields = {"threshold": threshold, "gap_low": low, "gap_high": high}
        categorical = self.is_categorical[splits["feature"]]
        return {name: np.where(categorical, np.nan, field) for name, field in fields.items()}

    def _members(self) -> list[np.ndarray]:
        """Each tree's records, depth first."""
        trees, starts = np.concatenate(self.trees), np.concatenate([nodes["start"] for nodes in self.nodes])
        return np.split(np.argsort(trees << 32 | starts, kind="stable"), np.cumsum(np.bincount(trees))[:-1])

    def best_first(self, max_leaf_nodes: int) -> Array:
        """For each node of the last level, whether its split is still among its tree's best."""
        self._fetch()
        nodes = np.concatenate(self.nodes)
        chosen = np.zeros(len(nodes), bool)
        for members in self._members():
            chosen[members] = best_first(nodes[members], max_leaf_nodes)
        return to_device_of(chosen[-len(self.nodes[-1]) :], self.like)

    def by_tree(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        self._fetch()
        nodes, values = np.concatenate(self.nodes), np.concatenate(self.values)
        trees, subsets = np.concatenate(self.subsets, axis=1)
        return [
            (nodes.take(members), values[members], subsets[trees == tree])
            for tree, members in enumerate(self._members())
        ]


def _joined(levels: list[dict[str, Array]]) -> dict[str, np.ndarray]:
    """Each field over all the levels, on the host."""
    xp = namespace(next(iter(levels[0].values())))
    return {name: to_host(xp.concat([fields[name] for fields in levels], axis=-1)) for name in levels[0]}
