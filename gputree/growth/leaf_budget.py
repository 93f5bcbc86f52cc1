"""Best-first growth, a level at a time: which splits fit within ``max_leaf_nodes``."""

import heapq
from collections import defaultdict
from functools import partial

import numpy as np

from gputree.growth.records import Records

RANKED_BY = ("bottleneck", "decrease", "parent", "boundary")


class LeafBudget:
    """One tree's best splits so far. Growth goes on only below those."""

    def __init__(self, max_leaves: int) -> None:
        self.max_leaves, self.n_splits = max_leaves, 0
        self.levels: list[Records] = []

    def admit(self, splits: Records) -> np.ndarray:
        """Mark those of a new level's splits that are among the best."""
        count = len(splits["boundary"])
        self.levels.append(splits)
        self.n_splits += count
        if self.n_splits < self.max_leaves:
            return np.ones(count, bool)
        splits = {name: np.concatenate([level[name] for level in self.levels]) for name in RANKED_BY}
        chosen = best_first(splits, self.max_leaves)
        self.levels = [{name: field[chosen] for name, field in splits.items()}]
        self.n_splits = self.max_leaves - 1
        return chosen[len(chosen) - count :]


class LeafBudgets:
    """Those of a batch of trees."""

    def __init__(self, max_leaves: int) -> None:
        self.by_tree: dict[int, LeafBudget] = defaultdict(partial(LeafBudget, max_leaves))

    def admit(self, trees: np.ndarray, splits: Records) -> np.ndarray:
        """``LeafBudget.admit`` for splits in any order, given each one's tree."""
        wanted, order = np.empty(len(trees), bool), np.argsort(trees, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(trees[order], prepend=-1)))[1:]:
            wanted[own] = self.by_tree[trees[own[0]]].admit({name: splits[name][own] for name in splits})
        return wanted


def best_first(splits: Records, max_leaves: int) -> np.ndarray:
    """Mark the splits that growing the largest decrease first would make, of those found so far.

    That order makes every split with a high bottleneck before any with a lower one, so only splits that
    tie at the cut need a queue. Deeper splits can push one out of the set, but never bring one back.
    """
    bottleneck, budget = splits["bottleneck"], max_leaves - 1
    if len(bottleneck) <= budget:
        return np.ones(len(bottleneck), bool)
    cut = np.partition(bottleneck, -budget)[-budget]
    chosen = bottleneck > cut
    tied = np.flatnonzero(bottleneck == cut)
    boundaries = set(splits["boundary"][tied].tolist())
    waiting = defaultdict(list)  # by the tied split that must come first; None if there is none
    fields = (splits[name][tied].tolist() for name in ("parent", "decrease", "boundary"))
    for index, parent, decrease, boundary in zip(tied, *fields, strict=True):
        waiting[parent if parent in boundaries else None].append((-decrease, boundary, index))
    queue = sorted(waiting[None])
    for _ in range(budget - np.count_nonzero(chosen)):
        _, boundary, index = heapq.heappop(queue)
        chosen[index] = True
        for child in waiting[boundary]:
            heapq.heappush(queue, child)
    return chosen
