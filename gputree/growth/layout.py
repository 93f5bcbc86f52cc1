"""From node records to a ``Tree``."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputree.formulas.criteria import CRITERIA
from gputree.formulas.plan import Plan
from gputree.growth.leaf_budget import RANKED_BY, best_first
from gputree.growth.records import AT_LEAVES, Records
from gputree.growth.sample import Sample
from gputree.problem import MAX_CATEGORIES
from gputree.tree import LEAF, Tree


class Finished(NamedTuple):
    """A tree's nodes, depth first, in narrow types. ``Tree`` says what the fields mean."""

    max_depth: int
    feature: np.ndarray
    right_child: np.ndarray
    size: np.ndarray
    missing_left: np.ndarray
    saw_missing: np.ndarray
    threshold: np.ndarray
    gap: Any
    weight: np.ndarray
    values: Any  # (nodes, channels): each class's weight, in any unit, or each output's prediction
    impurity: Any  # for a regression
    credit: Any  # where subset splits are charged
    limits: tuple[np.ndarray, np.ndarray] | None  # on a class's share
    subsets: np.ndarray  # node x MAX_CATEGORIES + code, ascending


def build_tree(
    nodes: Records, values: np.ndarray, subsets: np.ndarray, plan: Plan, n_classes: tuple[int, ...],
    sample: Sample,
) -> Tree:  # fmt: skip
    """Lay out nodes as a ``Tree``. They come depth first: in order of start, then of depth.

    ``values`` is as in ``Finished``. ``subsets`` holds boundary x MAX_CATEGORIES + code for the codes that
    oppose the missing values.
    """
    if plan.max_leaves:
        nodes, values, subsets = _within_budget(nodes, values, subsets, plan.max_leaves)
    feature = nodes["feature"].copy()
    # Each node after a leaf is a right child, which starts at its parent's boundary.
    right_children = np.flatnonzero(feature[:-1] < 0) + 1
    child_at = np.empty(nodes["size"][0], np.int32)
    child_at[0], child_at[nodes["start"][right_children]] = LEAF, right_children
    splits = np.flatnonzero(feature >= 0)
    if len(subsets):
        split_at = np.empty(len(child_at), np.int64)
        split_at[nodes["boundary"][splits]] = splits
        subsets = np.sort(split_at[subsets // MAX_CATEGORIES] * MAX_CATEGORIES + subsets % MAX_CATEGORIES)

    weight = nodes["weight"].astype(
        np.min_scalar_type(int(sample.total)) if sample.integer_weights else float
    )
    limits = (nodes["lower"].copy(), nodes["upper"].copy()) if plan.monotonic else None
    if plan.classify:
        values = values.astype(weight.dtype)
    else:
        values = (values if limits is None else np.clip(values, *np.array(limits)[..., None])) + 0.0
    finished = Finished(
        max_depth=int(nodes["depth"].max()),
        feature=feature,
        right_child=child_at[nodes["boundary"]],
        size=nodes["size"].copy(),
        missing_left=nodes["missing_left"].astype(np.uint8),
        saw_missing=nodes["saw_missing"] != 0,
        threshold=nodes["threshold"] + 0.0,  # which makes a negative zero positive
        gap=partial(_gaps, feature, nodes["gap_low"][splits], nodes["gap_high"][splits]),
        weight=weight,
        values=values,
        impurity=None if plan.classify else nodes["impurity"] + 0.0,
        credit=nodes["credit"].copy() if plan.category_penalty else None,
        limits=limits,
        subsets=subsets,
    )
    return as_tree(finished, plan, n_classes, sample.scale)


def as_tree(nodes: Finished, plan: Plan, n_classes: tuple[int, ...], scale: float) -> Tree:
    """Without a pass over the nodes."""
    count, value, impurity = len(nodes.feature), nodes.values[..., None], nodes.impurity
    if plan.classify:
        value = partial(_class_shares, nodes.values, n_classes, nodes.limits)
        impurity = partial(_class_impurity, nodes.values, n_classes, plan.code)
    return Tree(
        n_features=plan.n_features,
        n_classes=np.array(n_classes or [1] * plan.n_outputs, np.int64),
        max_depth=nodes.max_depth,
        children_left=partial(left_children, nodes.feature),
        children_right=partial(np.asarray, nodes.right_child, np.int64),
        feature=partial(np.asarray, nodes.feature, np.int64),
        threshold=nodes.threshold,
        gap=nodes.gap,
        missing_go_to_left=nodes.missing_left,
        saw_missing=nodes.saw_missing,
        impurity=impurity,
        n_node_samples=partial(np.asarray, nodes.size, np.int64),
        weighted_n_node_samples=partial(np.multiply, nodes.weight, scale, dtype=float),
        value=value,
        credit=nodes.credit,
        category_offsets=partial(_offsets, (nodes.subsets // MAX_CATEGORIES).astype(np.uint32), count),
        category_codes=(nodes.subsets % MAX_CATEGORIES).astype(np.int32),
    )


def _within_budget(
    nodes: Records, values: np.ndarray, subsets: np.ndarray, max_leaves: int
) -> tuple[Records, np.ndarray, np.ndarray]:
    """Undo the splits that deeper ones have pushed out of the leaf budget."""
    splits = np.flatnonzero(nodes["feature"] >= 0)
    chosen = best_first({name: nodes[name][splits] for name in RANKED_BY}, max_leaves)
    made = np.append(nodes["boundary"][splits[chosen]], 0)
    for name, default in AT_LEAVES.items():
        nodes[name][splits[~chosen]] = default
    kept = np.flatnonzero(np.isin(nodes["parent"], made))
    subsets = subsets[np.isin(subsets // MAX_CATEGORIES, made)]
    nodes = {name: nodes[name][kept] for name in nodes} if isinstance(nodes, dict) else nodes.take(kept)
    return nodes, values[kept], subsets


# Pickles of a Tree may name the functions below, so their names and arguments are fixed.


def left_children(feature: np.ndarray) -> np.ndarray:
    """Or from any array that is negative just at the leaves."""
    return np.where(feature < 0, LEAF, np.arange(1, len(feature) + 1))


_left_children = left_children


def _gaps(feature: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    gap = np.full((len(feature), 2), np.nan)
    gap[feature >= 0] = np.column_stack([low, high]) + 0.0
    return gap


def _offsets(owners: np.ndarray, count: int) -> np.ndarray:
    offsets = np.zeros(count + 1, np.int64)
    if len(owners):
        np.cumsum(np.bincount(owners, minlength=count), out=offsets[1:])
    return offsets


def _class_shares(
    weights: np.ndarray, n_classes: tuple[int, ...], limits: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    value, first = np.zeros((len(weights), len(n_classes), max(n_classes))), 0
    for output, count in enumerate(n_classes):
        own, first = weights[:, first : first + count], first + count
        np.divide(own, np.einsum("nk->n", own)[:, None], out=value[:, output, :count], dtype=float)
    if limits is not None:
        share = np.clip(value[:, 0, 1], *limits)
        beyond = share != value[:, 0, 1]
        value[beyond, 0] = np.column_stack([1.0 - share, share])[beyond]
    return value


def _class_impurity(weights: np.ndarray, n_classes: tuple[int, ...], code: int) -> np.ndarray:
    impurity = CRITERIA[code].impurity
    assert impurity is not None
    return np.einsum("no->n", impurity(_class_shares(weights, n_classes))) / len(n_classes)
