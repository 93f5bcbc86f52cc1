"""A batch's records. They stay on the device until the trees are finished."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from gputree.formulas.plan import Plan
from gputree.growth.leaf_budget import RANKED_BY, LeafBudgets
from gputree.growth.records import NODE
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.workspace import Level
from gputree.problem import Array
from gputree.runtime.backend import namespace, to_host


def host_records(words: Array) -> np.ndarray:
    return to_host(words).view(NODE)[:, 0]


def fetch(arrays: Sequence[Array]) -> list[np.ndarray]:
    """Copy arrays of 8-byte numbers to the host, with one wait for all."""
    xp = namespace(arrays[0])
    words = to_host(xp.concat([array.reshape(-1).view(xp.int64) for array in arrays]))
    parts = np.split(words, np.cumsum([array.size for array in arrays[:-1]]))
    return [part.view(array.dtype).reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


class Journal:
    def __init__(self, plan: Plan, first_place: Array, n_places: int) -> None:
        self.n_places = n_places
        self.xp, self.first_place, self.budgets = (
            namespace(first_place),
            first_place,
            LeafBudgets(plan.max_leaves),
        )
        self.levels: list[tuple[Array, Array, Array]] = []  # keys, records and values
        self.counts: list[Array] = []
        self.listed: dict[int, Array] = {}  # by the depth whose counts have its length
        self.last_listed: Array = None  # the latest level's list, of a length that is not yet known
        self.n_nodes = self.n_ranked = 0  # the latter counts the levels that the budgets have seen

    def add(self, level: Level, counts: np.ndarray) -> None:
        """The level's splits may still be to come. Its counts also tell how much the last one listed.

        If they are only upper bounds, ``move_to_host`` drops the excess.
        """
        count = int(counts[at.N_NODES])
        if n_listed := int(counts[at.N_LISTED_EARLIER]):
            listed = self.last_listed[:n_listed]
            self.listed[len(self.levels)] = listed.copy() if n_listed < len(self.last_listed) else listed
        self.levels.append((level.keys[:count], level.records.words[:count], level.values[:count]))
        self.counts.append(level.counts)
        self.n_nodes += count

    def move_to_host(self) -> None:
        parts = iter(fetch([self.first_place, *self.counts, *self.listed.values(), *chain(*self.levels)]))
        self.xp, self.first_place = np, next(parts)
        self.counts = [next(parts) for _ in self.counts]
        self.listed = {depth: next(parts)[: self.counts[depth][at.N_LISTED_EARLIER]] for depth in self.listed}
        sizes = [counts[at.N_NODES] for counts in self.counts]
        self.levels = [(next(parts)[:size], next(parts)[:size], next(parts)[:size]) for size in sizes]
        self.n_nodes = int(sum(sizes))

    def refuse(self, level: Level) -> np.ndarray:
        """Mark the children of the level's splits that are not among their tree's best."""
        unranked = [
            (self.counts[depth], *self.levels[depth][:2]) for depth in range(self.n_ranked, len(self.levels))
        ]
        child_keys, children, *parts = fetch([level.child_keys, level.children.words, *chain(*unranked)])
        sizes, n_children = [counts[at.N_NODES] for counts in parts[::3]], parts[-3][at.N_CHILDREN]
        keys, words = (
            np.concatenate([part[:size] for part, size in zip(parts[first::3], sizes, strict=True)])
            for first in (1, 2)
        )
        nodes, self.n_ranked = host_records(words), len(self.levels)
        trees, splits = keys[nodes["feature"] >= 0] >> 32, nodes[nodes["feature"] >= 0]
        refused = (trees << 32 | splits["boundary"])[
            ~self.budgets.admit(trees, {name: splits[name] for name in RANKED_BY})
        ]
        parents = child_keys >> 32 << 32 | host_records(children)["parent"]
        return np.isin(parents[:n_children], refused)

    def take(self) -> tuple[Array, Array, Array, Array]:
        """All the levels' keys, records and values, which it gives up, and their depth-first order."""
        keys, records, values = map(self.xp.concat, zip(*self.levels, strict=True))
        self.levels.clear()
        return keys, records, values, self.xp.argsort(keys, stable=True)
