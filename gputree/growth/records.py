"""Node records, which an engine may emit in any order, and the tree that they make."""

from __future__ import annotations

import heapq
from collections import defaultdict

import numpy as np

from gputree import criteria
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
        ("feature", np.int32),  # UNDEFINED at a leaf, where the fields below hold garbage
        ("boundary", np.int32),
        ("decrease", np.float64),
        ("threshold", np.float64),
        ("gap_low", np.float64),
        ("gap_high", np.float64),
        ("missing_left", np.int64),
    ]
)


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
    weight_scale: float,
    max_leaf_nodes: int | None,
) -> Tree:
    """Number the nodes depth first and lay them out as a ``Tree``.

    ``values`` is (nodes, channels): each class's weight, in any unit, or each output's prediction.
    ``subsets`` holds boundary x MAX_CATEGORIES + code for the codes that oppose the missing values.
    """
    rank = nodes["start"].astype(np.int64) << 32 | nodes["depth"]
    if max_leaf_nodes is not None:
        chosen = best_first(nodes, max_leaf_nodes)
        nodes["feature"][~chosen] = UNDEFINED
        made = np.append(nodes["boundary"][chosen], 0)
        kept = np.flatnonzero(np.isin(nodes["parent"], made))
        nodes, values, rank = nodes[kept], values[kept], rank[kept]
        subsets = subsets[np.isin(subsets // MAX_CATEGORIES, made)]
    if (rank[1:] < rank[:-1]).any():
        order = np.argsort(rank, kind="stable")
        nodes, values = nodes.take(order), values.take(order, axis=0)

    count = len(nodes)
    splits = np.flatnonzero(nodes["feature"] >= 0)
    inner = nodes.take(splits)

    def per_node(at_splits: np.ndarray, at_leaves: float, dtype: type) -> np.ndarray:
        column = np.full(count, at_leaves, dtype)
        column[splits] = at_splits
        return column

    # Depth first, each node after a leaf is a right child, and their starts ascend.
    right_children = np.flatnonzero(nodes["feature"][:-1] < 0) + 1
    child_at = np.empty(nodes["size"][0], np.int64)
    child_at[nodes["start"][right_children]] = right_children
    gap = np.full((count, 2), np.nan)
    gap[splits, 0], gap[splits, 1] = inner["gap_low"] + 0.0, inner["gap_high"] + 0.0  # no negative zero

    offsets = np.zeros(count + 1, np.int64)
    if len(subsets):
        child_split = child_at.copy()
        child_split[inner["boundary"]] = splits
        subsets = np.sort(child_split[subsets // MAX_CATEGORIES] * MAX_CATEGORIES + subsets % MAX_CATEGORIES)
        np.cumsum(np.bincount(subsets // MAX_CATEGORIES, minlength=count), out=offsets[1:])

    value, impurity = _node_values(nodes, values, plan, n_classes)
    return Tree(
        n_features=plan.n_features,
        n_classes=np.array(n_classes or [1] * plan.n_outputs, np.int64),
        max_depth=int(nodes["depth"].max()),
        children_left=per_node(splits + 1, LEAF, np.int64),
        children_right=per_node(child_at[inner["boundary"]], LEAF, np.int64),
        feature=nodes["feature"].astype(np.int64),
        threshold=per_node(inner["threshold"] + 0.0, UNDEFINED, np.float64),
        gap=gap,
        missing_go_to_left=per_node(inner["missing_left"], 0, np.uint8),
        impurity=impurity,
        n_node_samples=nodes["size"].astype(np.int64),
        weighted_n_node_samples=nodes["weight"] * weight_scale,
        value=value,
        category_offsets=offsets,
        category_codes=(subsets % MAX_CATEGORIES).astype(np.int32),
    )


def _node_values(
    nodes: np.ndarray, values: np.ndarray, plan: Plan, n_classes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """``Tree.value`` and ``Tree.impurity``."""
    if not plan.classify:
        value = np.clip(values, nodes["lower"][:, None], nodes["upper"][:, None]) + 0.0
        return value[:, :, None], nodes["impurity"] + 0.0
    value = np.zeros((len(nodes), plan.n_outputs, max(n_classes)))
    impurity = np.zeros(len(nodes))
    first = 0
    for output, count in enumerate(n_classes):
        weights = values[:, first : first + count]
        first += count
        shares = value[:, output, :count]
        np.divide(weights, np.einsum("nk->n", weights)[:, None], out=shares)
        if plan.criterion == criteria.GINI:
            impurity += np.einsum("nk,nk->n", shares, 1.0 - shares)
        else:
            impurity -= np.einsum("nk,nk->n", shares, np.log2(np.where(shares > 0, shares, 1.0)))
    if plan.binary:
        share = value[:, 0, 1]
        beyond = np.flatnonzero((share < nodes["lower"]) | (share > nodes["upper"]))
        if len(beyond):
            share[beyond] = np.clip(share[beyond], nodes["lower"][beyond], nodes["upper"][beyond])
            value[beyond, 0, 0] = 1.0 - share[beyond]
    return value, impurity / plan.n_outputs
