"""Node records, which every engine emits, and the tree that they make."""

from __future__ import annotations

import heapq
from collections import defaultdict

import numpy as np

from gputree import criteria
from gputree.growth.sample import Sample
from gputree.policy import Plan
from gputree.problem import MAX_CATEGORIES
from gputree.tree import LEAF, UNDEFINED, Tree

# Picture the tree's rows in the order of its leaves. A node is a range of them, and a split is known by
# its boundary, the start of its right child.
NODE = np.dtype(
    [
        ("start", np.int32),
        ("size", np.int32),
        ("depth", np.int32),
        ("parent", np.int32),  # the parent's boundary; 0 at the root
        ("key", np.int64),  # a hash of the seed and the path
        ("lower", np.float64),  # monotonic bounds on the prediction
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


def build_tree(
    nodes: np.ndarray,
    values: np.ndarray,
    subsets: np.ndarray,
    plan: Plan,
    n_classes: tuple[int, ...],
    sample: Sample,
    max_leaf_nodes: int | None,
) -> Tree:
    """Lay out nodes as a ``Tree``. They come depth first: in order of start, then of depth.

    ``values`` is (nodes, channels): each class's weight, in any unit, or each output's prediction.
    ``subsets`` holds boundary x MAX_CATEGORIES + code for the codes that oppose the missing values.
    """
    if max_leaf_nodes is not None:
        chosen = best_first(nodes, max_leaf_nodes)
        for name, default in AT_LEAVES.items():
            nodes[name][~chosen] = default
        made = np.append(nodes["boundary"][chosen], 0)
        kept = np.flatnonzero(np.isin(nodes["parent"], made))
        nodes, values = nodes.take(kept), values[kept]
        subsets = subsets[np.isin(subsets // MAX_CATEGORIES, made)]

    count, feature = len(nodes), nodes["feature"].astype(np.int64)
    # Each node after a leaf is a right child, which starts at its parent's boundary.
    right_children = np.flatnonzero(feature[:-1] < 0) + 1
    child_at = np.empty(nodes["size"][0], np.int64)
    child_at[0], child_at[nodes["start"][right_children]] = LEAF, right_children
    gap = np.empty((count, 2))
    for side, name in enumerate(["gap_low", "gap_high"]):
        np.add(nodes[name], 0.0, out=gap[:, side])  # no negative zero

    offsets = np.zeros(count + 1, np.int64)
    if len(subsets):
        split_at = np.empty_like(child_at)
        split_at[nodes["boundary"]] = np.arange(count)
        subsets = np.sort(split_at[subsets // MAX_CATEGORIES] * MAX_CATEGORIES + subsets % MAX_CATEGORIES)
        np.cumsum(np.bincount(subsets // MAX_CATEGORIES, minlength=count), out=offsets[1:])

    value, impurity = _node_values(nodes, values, plan, n_classes, sample.whole)
    return Tree(
        n_features=plan.n_features,
        n_classes=np.array(n_classes or [1] * plan.n_outputs, np.int64),
        max_depth=int(nodes["depth"].max()),
        children_left=np.where(feature < 0, LEAF, np.arange(1, count + 1)),
        children_right=child_at[nodes["boundary"]],
        feature=feature,
        threshold=nodes["threshold"] + 0.0,
        gap=gap,
        missing_go_to_left=nodes["missing_left"].astype(np.uint8),
        impurity=impurity,
        n_node_samples=nodes["size"].astype(np.int64),
        weighted_n_node_samples=nodes["weight"] * sample.scale,
        value=value,
        category_offsets=offsets,
        category_codes=(subsets % MAX_CATEGORIES).astype(np.int32),
    )


def _node_values(
    nodes: np.ndarray, values: np.ndarray, plan: Plan, n_classes: tuple[int, ...], whole: bool
) -> tuple[np.ndarray, np.ndarray]:
    """``Tree.value`` and ``Tree.impurity``."""
    if not plan.classify:
        if plan.monotonic:
            values = np.clip(values, nodes["lower"][:, None], nodes["upper"][:, None])
        return (values + 0.0)[:, :, None], nodes["impurity"] + 0.0
    value = (np.empty if plan.n_outputs == 1 else np.zeros)((len(nodes), plan.n_outputs, max(n_classes)))
    impurity, first = 0.0, 0
    for output, count in enumerate(n_classes):
        weights, shares = values[:, first : first + count], value[:, output, :count]
        total = nodes["weight"].copy() if whole else np.einsum("nk->n", weights)
        np.divide(weights, total[:, None], out=shares)
        if whole and plan.criterion == criteria.GINI and total[0] < 2**26:  # the squares are exact
            impurity += (total * total - np.einsum("nk,nk->n", weights, weights)) / (total * total)
        else:
            impurity += _class_impurity(shares, plan.criterion)
        first += count
    if plan.monotonic:
        share = value[:, 0, 1]
        beyond = np.flatnonzero((share < nodes["lower"]) | (share > nodes["upper"]))
        share[beyond] = np.clip(share[beyond], nodes["lower"][beyond], nodes["upper"][beyond])
        value[beyond, 0, 0] = 1.0 - share[beyond]
    return value, np.divide(impurity, plan.n_outputs)


def _class_impurity(shares: np.ndarray, criterion: int) -> np.ndarray:
    """A share near 1 has lost its distance from 1, so the majority's term comes from the other shares."""
    minor = np.where(shares > 0.75, 0.0, shares)
    rest = np.where(np.einsum("nk->n", shares - minor) > 0.0, np.einsum("nk->n", minor), 0.0)
    if criterion == criteria.GINI:
        return np.einsum("nk,nk->n", minor, 1.0 - minor) + (1.0 - rest) * rest
    logs = np.log2(minor, out=np.zeros_like(minor), where=minor > 0.0)
    return 0.0 - np.einsum("nk,nk->n", minor, logs) - (1.0 - rest) * np.log1p(-rest) / criteria.LN2
