"""The text and colour of each node, for the pictures that are made of boxes."""

import colorsys
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gputree.export.branches import Branches
from gputree.export.conditions import Wording, count_shown, printable, short_thresholds, sides
from gputree.export.labels import check_count, figure, shown_class_names, shown_feature_names
from gputree.export.members import single_tree
from gputree.fitted import Fitted

LINE_LENGTH = 32
MAX_LABELS = 6  # categories in a rule, or classes in a box, before the rest are only counted
MAX_OUTPUTS = 4
FEW_LEAVES = 16  # a tree with no more is never cut by default
ANSWERS = ("yes", "no")  # on the edges to the left and to the right


class Box(NamedTuple):
    node: int
    depth: int
    lines: list[str]
    colour: str
    children: tuple[int, ...]  # empty at a leaf, and where the picture is cut
    is_cut: bool


class Boxes:
    """Describes a model's nodes. The options are those of ``plot_tree``."""

    def __init__(
        self,
        model: Fitted,
        *,
        feature_names: Iterable[Any] | None = None,
        class_names: Iterable[Any] | bool | None = None,
        label: str = "all",
        impurity: bool = True,
        node_ids: bool = False,
        proportion: bool = False,
        precision: int = 3,
        merge_leaves: bool = False,
        at_most: str = "<=",
    ) -> None:
        self.tree, self.schema = single_tree(model), model.schema_
        check_count("precision", precision)
        if label not in ("all", "root", "none"):
            raise ValueError(f"label must be 'all', 'root' or 'none', but is {label!r}.")
        names = shown_feature_names(self.schema, feature_names, "x[{}]")
        self.wording = Wording(self.schema.columns, names, max_labels=MAX_LABELS, at_most=at_most)
        self.classes, self.show_class = shown_class_names(model, class_names), class_names is not False
        self.criterion = printable(model.criterion) if impurity else None
        self.label, self.node_ids, self.proportion, self.precision = label, node_ids, proportion, precision
        self.branches = Branches(self.tree, is_classifier=bool(self.classes), merge_leaves=merge_leaves)
        self.depth = self.branches.depth
        self.value_range = self.tree.value[:, 0, 0].min(), self.tree.value[:, 0, 0].max()

    def depth_within(self, n_boxes: int) -> int:
        """The greatest depth down to which the tree has at most this many nodes."""
        return int(np.count_nonzero(np.bincount(self.depth[self.branches.nodes]).cumsum() <= n_boxes)) - 1

    def down_to(self, max_depth: int) -> list[Box]:
        """The top levels, depth first."""
        check_count("max_depth", max_depth)
        tree = self.tree
        shown, is_leaf = self.branches.down_to(max_depth), self.branches.is_leaf
        splits = shown[~is_leaf[shown]]
        hidden = np.where(self.branches.opened(shown), 0, 2 * self.branches.n_leaves(shown) - 2)
        conditions = sides(tree, splits, short_thresholds(tree, self.schema, splits, self.precision))
        boxes = []
        for node, n_hidden in zip(shown.tolist(), hidden.tolist(), strict=True):
            lines = [f"{'node ' * self._is_labelled(node)}#{node}"] * self.node_ids
            children: tuple[int, ...] = ()
            if not is_leaf[node]:
                lines.append(self.wording(next(conditions)[0]))
                children = () if n_hidden else (int(tree.children_left[node]), int(tree.children_right[node]))
            for name, text in self._statistics(node):
                lines.append(f"{name} = {text}" if self._is_labelled(node) else text)
            if n_hidden:
                lines.append(f"… {n_hidden:,} more nodes")
            lines = [part for line in lines for part in _wrapped(line)]
            boxes.append(Box(node, int(self.depth[node]), lines, self._colour(node), children, n_hidden > 0))
        return boxes

    def caption(self, max_depth: int) -> str:
        """Says that the picture is cut; empty if it is not."""
        branches = self.branches
        if max_depth >= branches.max_depth:
            return ""
        n_shown, n_nodes = len(branches.down_to(max_depth)), len(branches.nodes)
        return f"Cut at depth {max_depth} of {branches.max_depth}: {n_shown:,} of {n_nodes:,} nodes shown"

    def _is_labelled(self, node: int) -> bool:
        return self.label == "all" or (self.label == "root" and node == 0)

    def _statistics(self, node: int) -> list[tuple[str, str]]:
        tree, rows = self.tree, self.tree.n_node_samples
        impurity = tree.impurity[node]  # squares are soon too long for a box
        text = f"{impurity:.{self.precision}e}" if impurity >= 1e7 else figure(impurity, self.precision)
        found = [(self.criterion, text)] if self.criterion else []
        found.append(("samples", f"{rows[node] / rows[0]:.1%}" if self.proportion else str(rows[node])))
        values = tree.value[node, :MAX_OUTPUTS]
        if self.classes:
            total = 1 if self.proportion else tree.weighted_n_node_samples[node]
            outputs = list(zip(values, self.classes, strict=False))
            weights = [self._weights(row * total, names) for row, names in outputs]
            found.append(("value", self._joined(weights)))
            if self.show_class:
                found.append(("class", self._joined([names[row.argmax()] for row, names in outputs])))
        else:
            found.append(("value", self._joined([figure(row[0], self.precision) for row in values])))
        return found

    def _joined(self, outputs: list[str]) -> str:
        return "; ".join(outputs + ["…"] * (self.tree.n_outputs > MAX_OUTPUTS))

    def _weights(self, weights: np.ndarray, names: list[str]) -> str:
        if len(names) <= MAX_LABELS:
            return f"[{', '.join(figure(weight, self.precision) for weight in weights[: len(names)])}]"
        n_present = int(np.count_nonzero(weights))
        heaviest = np.argsort(-weights, kind="stable")[: count_shown(n_present, 2)]
        parts = [f"{names[code]}: {figure(weights[code], self.precision)}" for code in heaviest]
        return ", ".join(parts + [f"{n_present - 2} more"] * (n_present > len(parts)))

    def _colour(self, node: int) -> str:
        """A hue per class, stronger as it leads by more; for regression, stronger as the value rises."""
        value = self.tree.value[node, 0]
        if self.classes:
            second, first = np.sort(np.append(value, 0))[-2:]
            code, strength = int(value.argmax()), np.sqrt((first - second) / max(1 - second, 0.5))
        else:
            low, high = self.value_range
            code, strength = 0, (value[0] - low) / (high - low) if high > low else 0
        return class_colour(code, min(strength, 1))


def class_colour(code: int, strength: float) -> str:
    """White at a strength of 0. Up to 1, it is light enough to write on."""
    hue = (0.07 + code * 0.381966) % 1  # golden-ratio steps keep any number of hues apart
    channels = colorsys.hls_to_rgb(hue, 1 - 0.26 * strength, 0.72)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def _wrapped(line: str) -> list[str]:
    """Break a long line at spaces, preferring the one before "or missing"."""
    if len(line) <= LINE_LENGTH:
        return [line]
    rule = line.removesuffix(" or missing")
    parts = textwrap.wrap(rule, LINE_LENGTH, break_long_words=False, break_on_hyphens=False)
    return parts + ["or missing"] * (rule != line)
