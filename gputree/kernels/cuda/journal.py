"""A batch's records. They stay on the device until the trees are finished."""

import numpy as np

from gputree.formulas.plan import Plan
from gputree.growth.leaf_budget import RANKED_BY, LeafBudgets
from gputree.growth.records import NODE
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.workspace import Level
from gputree.problem import Array
from gputree.runtime.backend import namespace, to_device_of, to_host


def host_records(words: Array) -> np.ndarray:
    return to_host(words).view(NODE)[:, 0]


class Journal:
    def __init__(self, plan: Plan, first_place: Array, n_places: int) -> None:
        self.n_places = n_places
        self.xp, self.first_place, self.budgets = (
            namespace(first_place),
            first_place,
            LeafBudgets(plan.max_leaves),
        )
        self.levels: list[tuple[Array, Array, Array]] = []  # keys, records and values
        self.listed: list[Array] = []
        self.last_listed: Array = None  # the latest level's list, of a length that is not yet known
        self.n_nodes = 0

    def add(self, level: Level, counts: np.ndarray) -> None:
        """The level's splits may still be to come. Its counts also tell how much the last one listed."""
        count = int(counts[at.N_NODES])
        self.levels.append((level.keys[:count], level.records.words[:count], level.values[:count]))
        self.n_nodes += count
        if n_listed := int(counts[at.N_LISTED_EARLIER]):
            self.listed.append(self.last_listed[:n_listed].copy())

    def refuse(self, level: Level) -> Array:
        """Mark the children of the level's splits that are not among their tree's best."""
        keys, nodes = to_host(self.levels[-1][0]), host_records(self.levels[-1][1])
        trees, splits = keys[nodes["feature"] >= 0] >> 32, nodes[nodes["feature"] >= 0]
        refused = (trees << 32 | splits["boundary"])[
            ~self.budgets.admit(trees, {name: splits[name] for name in RANKED_BY})
        ]
        parents = to_host(level.child_keys) >> 32 << 32 | host_records(level.children.words)["parent"]
        return to_device_of(np.isin(parents, refused), level.keys)

    def take(self) -> tuple[Array, Array, Array, Array]:
        """All the levels' keys, records and values, which it gives up, and their depth-first order."""
        keys, records, values = map(self.xp.concat, zip(*self.levels, strict=True))
        self.levels.clear()
        return keys, records, values, self.xp.argsort(keys, stable=True)
