"""Node records, which every engine emits, and the best-first choice among them."""

from __future__ import annotations

import heapq
from collections import defaultdict

import numpy as np

from gputree.tree import UNDEFINED

# Picture the tree's rows in the order of its leaves. A node is a range of them, and a split is known by
# its boundary, the start of its right child.
NODE = np.dtype(
    [
        ("start", np.int32),
        ("size", np.int32),
        ("depth", np.int32),
        ("parent", np.int32),  # the parent's boundary; 0 at the root
        ("key", np.int64),  # a hash of the seed and the path
        ("lower", np.float64),  # monotonic limits on the prediction
        ("upper", np.float64),
        ("weight", np.float64),
        ("impurity", np.float64),  # regression only
        ("bottleneck", np.float64),  # the least decrease of any split from the root to here
        ("decrease", np.float64),
        ("feature", np.int32),  # from here on, a leaf has the values of AT_LEAVES
        ("boundary", np.int32),
        ("threshold", np.float64),
        ("gap_low", np.float64),
        ("gap_high", np.float64),
        ("missing_left", np.int64),
    ]
)


AT_LEAVES = {
    "feature": UNDEFINED,
    "boundary": 0,
    "threshold": UNDEFINED,
    "gap_low": np.nan,
    "gap_high": np.nan,
    "missing_left": 0,
}


def best_first(nodes: np.ndarray, max_leaf_nodes: int) -> np.ndarray:
    """Mark the splits that growing the largest decrease first would make, of those found so far.

    That order makes every split with a high bottleneck before any with a lower one, so only splits that
    tie at the cut need a queue. Deeper splits can push one out of the set, but never bring one back.
    """
    bottleneck = np.where(nodes["feature"] >= 0, nodes["bottleneck"], -np.inf)
    budget = max_leaf_nodes - 1
    if np.count_nonzero(bottleneck > -np.inf) <= budget:
        return bottleneck > -np.inf
    cut = np.partition(bottleneck, -budget)[-budget]
    chosen = bottleneck > cut
    tied = np.flatnonzero(bottleneck == cut)
    boundaries = set(nodes["boundary"][tied].tolist())
    waiting = defaultdict(list)  # by the tied split that must come first; None if there is none
    for index, (parent, decrease, boundary) in zip(
        tied, nodes[["parent", "decrease", "boundary"]][tied].tolist(), strict=True
    ):
        waiting[parent if parent in boundaries else None].append((-decrease, boundary, index))
    queue = sorted(waiting[None])
    for _ in range(budget - np.count_nonzero(chosen)):
        _, boundary, index = heapq.heappop(queue)
        chosen[index] = True
        for child in waiting[boundary]:
            heapq.heappush(queue, child)
    return chosen
