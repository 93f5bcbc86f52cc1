"""The level loop's records. They stay on the device until the trees are finished."""

import numpy as np

from gputree.formulas.plan import Plan
from gputree.formulas.splitting import threshold_and_gap
from gputree.growth.array.columns import Columns
from gputree.growth.array.partition import Partition
from gputree.growth.array.summary import Level
from gputree.growth.leaf_budget import RANKED_BY, LeafBudgets
from gputree.growth.records import AT_LEAVES, NODE, Records
from gputree.problem import MAX_CATEGORIES, Array
from gputree.runtime.backend import arange, namespace, scatter, to_device_of, to_host

_SPLIT = ("node", "bottleneck", "decrease", *AT_LEAVES)


class Journal:
    def __init__(self, columns: Columns, plan: Plan) -> None:
        self.columns, self.plan, self.xp = columns, plan, namespace(columns.like)
        self.levels: list[Records] = []
        self.splits: list[Records] = []
        self.subsets = [np.empty((2, 0), np.int64)]  # tree; boundary and code
        self.n_nodes = 0
        self.budgets = LeafBudgets(plan.max_leaves)

    def add_nodes(self, level: Level) -> None:
        nodes, weight = level.nodes, level.precise_weight
        fields = {"tree": nodes.tree, "start": nodes.start, "size": nodes.size, "parent": nodes.parent}
        fields |= {"depth": self.xp.full_like(nodes.tree, len(self.levels)), "values": level.values}
        fields["weight"] = weight if level.integer_weights else weight * level.weight_unit
        if not self.plan.classify:
            fields["impurity"] = level.impurity
        if self.plan.monotonic:
            fields |= {"lower": nodes.lower, "upper": nodes.upper}
        self.levels.append(fields)
        self.first_of_level, self.n_nodes = self.n_nodes, self.n_nodes + level.by_node.count

    def add_splits(self, partition: Partition) -> None:
        self.splits.append(partition.record | {"node": partition.record["node"] + self.first_of_level})
        if partition.subsets is not None:
            split, code = partition.subsets
            keys = partition.record["boundary"][split] * MAX_CATEGORIES + code
            self.subsets.append(to_host(self.xp.stack([partition.children.tree[split], keys])))

    def within_budget(self, level: Level, partition: Partition) -> Array:
        """Whether each of a level's splits is still among its tree's best."""
        node = partition.record["node"]
        splits = partition.record | {"parent": level.nodes.parent[node]}
        fields, trees = {name: to_host(splits[name]) for name in RANKED_BY}, to_host(level.nodes.tree[node])
        return to_device_of(self.budgets.admit(trees, fields), node)

    def finish(self, n_trees: int) -> None:
        """Put the records in order, tree by tree and depth first. Afterwards any thread may read them."""
        xp, nodes = self.xp, _joined(self.levels)
        order = xp.argsort(nodes["tree"] << 32 | nodes["start"], stable=True)
        self.values = xp.take(nodes.pop("values").T, order, axis=0)
        ends = xp.searchsorted(nodes.pop("tree")[order], arange(n_trees + 1, order))
        self.fields = {name: _narrowed(name, field)[order] for name, field in nodes.items()}
        splits = self._finished_splits() if self.splits else dict.fromkeys(_SPLIT, order[:0])
        places = scatter(order, arange(self.n_nodes, order), self.n_nodes)[splits.pop("node")]
        for name, field in splits.items():
            self.fields[name] = scatter(places, _narrowed(name, field), self.n_nodes, AT_LEAVES.get(name, 0))
        self.all_subsets = np.concatenate(self.subsets, axis=1)
        self.ends = to_host(ends)  # last, as it waits for all the rest

    def of_tree(self, tree: int) -> tuple[Records, np.ndarray, np.ndarray]:
        """The first arguments of ``build_tree``, on the host."""
        own, (trees, subsets) = slice(*self.ends[tree : tree + 2].tolist()), self.all_subsets
        nodes = {name: to_host(field[own]) for name, field in self.fields.items()}
        return nodes, to_host(self.values[own, :]), subsets[trees == tree]

    @np.errstate(all="ignore")
    def _finished_splits(self) -> Records:
        splits = _joined(self.splits)
        low, high, is_drawn = splits["gap_low"], splits["gap_high"], self.plan.random_splits
        is_subset = self.columns.categorical[splits["feature"]]
        ends = threshold_and_gap(is_subset, is_drawn, splits.get("threshold", low), low, high)
        return splits | dict(zip(("threshold", "gap_low", "gap_high"), ends, strict=True))


def _joined(levels: list[Records]) -> Records:
    """Each field over all the levels, which give it up."""
    xp = namespace(next(iter(levels[0].values())))
    return {name: xp.concat([level.pop(name) for level in levels], axis=-1) for name in list(levels[0])}


def _narrowed(name: str, field: Array) -> Array:
    xp = namespace(field)
    return xp.astype(field, xp.int32 if NODE[name].kind == "i" else xp.float64, copy=False)
