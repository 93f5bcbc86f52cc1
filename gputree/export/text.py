"""A tree as indented text."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gputree.export.branches import Branches
from gputree.export.conditions import Wording, short_thresholds, sides
from gputree.export.labels import check_count, figure, shown_class_names, shown_feature_names
from gputree.export.members import single_tree
from gputree.fitted import Fitted
from gputree.tree import Tree


def export_text(
    decision_tree: Fitted,
    *,
    feature_names: Iterable[Any] | None = None,
    class_names: Iterable[Any] | None = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
    merge_leaves: bool = False,
) -> str:
    """Return a fitted tree's rules as text, in scikit-learn's layout.

    Names default to those of the training data. Splits deeper than ``max_depth`` are left out, and
    ``None`` shows them all. A threshold gets more than ``decimals`` digits where it needs them to route
    the training rows as the tree does. ``show_weights`` adds each leaf's weight per class.
    ``merge_leaves`` writes a branch that predicts one class throughout as one leaf.
    """
    tree, schema = single_tree(decision_tree), decision_tree.schema_
    max_depth = tree.max_depth if max_depth is None else max_depth
    check_count("max_depth", max_depth)
    check_count("spacing", spacing, 1)
    check_count("decimals", decimals)
    wording = Wording(schema.columns, shown_feature_names(schema, feature_names), decimals, above="> ")
    classes = shown_class_names(decision_tree, class_names)

    branches = Branches(tree, is_classifier=bool(classes), merge_leaves=merge_leaves)
    depth, shown = branches.depth, branches.down_to(max_depth + 1)
    is_leaf = branches.is_leaf[shown]
    is_cut = ~is_leaf & (depth[shown] > max_depth)
    splits, leaves = shown[~is_leaf & ~is_cut], shown[is_leaf]
    starts = branches.nodes.searchsorted(shown)  # a subtree is a range of numbers
    heights = np.maximum.reduceat(depth[branches.nodes], starts)[is_cut] - max_depth

    texts = _leaf_texts(tree, leaves, classes, decimals, show_weights)
    endings = dict(zip(leaves.tolist(), texts, strict=True))
    for node, height in zip(shown[is_cut].tolist(), heights.tolist(), strict=True):
        endings[node] = f"truncated branch of depth {height}"
    conditions = sides(tree, splits, short_thresholds(tree, schema, splits, decimals))
    indent, branch = "|" + " " * spacing, "|" + "-" * spacing
    lines: list[str] = []
    right_sides: list[str] = []  # of the splits whose left side is being written
    for node, level in zip(shown.tolist(), depth[shown].tolist(), strict=True):
        start = indent * level + branch
        if node in endings:
            lines.append(f"{start} {endings[node]}\n")
            if right_sides:
                lines.append(right_sides.pop())
        else:
            left, right = next(conditions)
            lines.append(f"{start} {wording(left)}\n")
            right_sides.append(f"{start} {wording(right)}\n")
    return "".join(lines)


def _leaf_texts(
    tree: Tree, leaves: np.ndarray, classes: list[list[str]], decimals: int, show_weights: bool
) -> list[str]:
    def listed(rows: np.ndarray) -> list[str]:
        return [", ".join([figure(number, decimals, padded=True) for number in row]) for row in rows.tolist()]

    if not classes:
        return [f"value: [{numbers}]" for numbers in listed(tree.value[leaves, :, 0])]
    outputs = []
    for output, names in enumerate(classes):
        shares = tree.value[leaves, output, : len(names)]
        texts = [f"class: {names[code]}" for code in shares.argmax(axis=1).tolist()]
        if show_weights:
            weights = listed(shares * tree.weighted_n_node_samples[leaves, None])
            texts = [f"weights: [{numbers}] {text}" for numbers, text in zip(weights, texts, strict=True)]
        outputs.append(texts)
    return ["; ".join(texts) for texts in zip(*outputs, strict=True)]
