"""What the compact picture says: a condition on each edge, and a bar for each end of a branch."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gputree.export.branches import Branches
from gputree.export.conditions import Condition, Wording, short_thresholds
from gputree.export.labels import check_count, shown_class_names, shown_feature_names
from gputree.export.members import single_tree
from gputree.export.pictures.boxes import MAX_OUTPUTS, class_colour
from gputree.fitted import Fitted

# Okabe and Ito's colours, which readers with the common kinds of colour blindness can tell apart.
PALETTE = ("#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#0072b2", "#d55e00", "#555555")
BELOW, ABOVE = PALETTE[:2]
MAX_KEYS = 12  # classes in the legend
THINNEST = 0.002  # of a bar; a thinner piece would not be seen


class Piece(NamedTuple):
    """Part of a bar that runs from 0 to 1."""

    start: float
    end: float
    colour: str


class Outcome(NamedTuple):
    """One output of a node."""

    pieces: list[Piece]
    label: str  # the class; empty for regression
    number: str  # its share, or the predicted value


class Edge(NamedTuple):
    """A shown node, and the way into it."""

    node: int
    depth: int
    children: tuple[int, ...]  # empty at an end
    condition: Condition | None  # which of the parent's rows come here
    n_leaves: int
    is_rest: bool = False  # it takes the categories that its sibling, just above, does not list


class Compact:
    """Describes a model's nodes. The options are those of ``plot_tree``."""

    def __init__(
        self,
        model: Fitted,
        *,
        feature_names: Iterable[Any] | None = None,
        class_names: Iterable[Any] | bool | None = None,
        node_ids: bool = False,
        proportion: bool = False,
        precision: int = 3,
        merge_leaves: bool = False,
    ) -> None:
        self.tree, self.schema = single_tree(model), model.schema_
        check_count("precision", precision)
        names = shown_feature_names(self.schema, feature_names, "x[{}]")
        self.wording = Wording(self.schema.columns, names, at_most="≤", differs="≠")
        self.classes = shown_class_names(model, class_names)[:MAX_OUTPUTS]
        self.branches = Branches(self.tree, is_classifier=bool(self.classes), merge_leaves=merge_leaves)
        self.node_ids, self.proportion, self.precision = node_ids, proportion, precision
        self.average = "median" if model.criterion == "absolute_error" else "mean"
        labels = dict.fromkeys(label for labels in self.classes for label in labels)
        self.colours = {
            label: PALETTE[code] if len(labels) <= len(PALETTE) else class_colour(code, 1.4)
            for code, label in enumerate(labels)
        }

    def edges(self, shown: np.ndarray) -> list[Edge]:
        """Depth first, from the top of the picture down."""
        tree, branches = self.tree, self.branches
        opened, n_leaves = branches.opened(shown), branches.n_leaves(shown).tolist()
        ways = branches.walk(shown, short_thresholds(tree, self.schema, shown[opened], self.precision))
        found = {}
        for node, is_opened, count, (own, met) in zip(shown.tolist(), opened, n_leaves, ways, strict=True):
            if own is not None and own.listed is not None:
                own = met[own.feature]  # without the labels that went elsewhere earlier
            children = (node + 1, int(tree.children_right[node])) if is_opened else ()
            found[node] = Edge(node, int(branches.depth[node]), children, own, count)
        edges, waiting = [], [found[0]]
        while waiting:
            if (edge := waiting.pop()).children:
                first, second = sorted((found[child] for child in edge.children), key=self._n_labels)
                is_rest = self._n_labels(first) > 0 and self._n_labels(second) > 2
                waiting += [second._replace(is_rest=is_rest), first]
                edge = edge._replace(children=(first.node, second.node))
            edges.append(edge)
        return edges

    def feature_name(self, edge: Edge) -> str:
        return self.wording.names[edge.condition.feature] if edge.condition else ""

    def condition(self, edge: Edge, max_labels: int) -> str:
        if edge.condition is None:
            return "All rows"
        if edge.is_rest:
            return f"any other {self.feature_name(edge)}{' or missing' * edge.condition.mentions_missing}"
        return self.wording._replace(max_labels=max_labels)(edge.condition)

    def outcomes(self, nodes: list[int]) -> list[list[Outcome]]:
        """By node and output. A regression's bars share a scale, and start from the root's value."""
        values = self.tree.value[nodes, :MAX_OUTPUTS]
        if self.classes:
            return [list(map(self._shares, outputs, self.classes)) for outputs in values]
        by_output = map(self._deviations, values[:, :, 0].T, self.tree.value[0, :, 0])
        return [list(outputs) for outputs in zip(*by_output, strict=True)]

    def support(self, node: int) -> str:
        rows = self.tree.n_node_samples
        return _percent(rows[node] / rows[0]) if self.proportion else f"{rows[node]:,}"

    def legend(self) -> dict[str, str]:
        """Colours by label."""
        if self.classes:
            return self.colours if len(self.colours) <= MAX_KEYS else {}
        return {f"below the {self.average} of all rows": BELOW, "above it": ABOVE}

    def notes(self, edges: list[Edge]) -> list[str]:
        tree, notes = self.tree, []
        n_ends, n_leaves = (len(edges) + 1) // 2, edges[0].n_leaves
        if n_ends < n_leaves:
            notes.append(f"The tree has {n_leaves:,} leaves. A dashed line stands for several of them.")
        if n_leaves < tree.n_leaves:
            notes.append(f"Merged from {tree.n_leaves:,} leaves.")
        if tree.n_outputs > MAX_OUTPUTS:
            notes.append(f"The first {MAX_OUTPUTS} of {tree.n_outputs:,} outputs are shown.")
        if (tree.weighted_n_node_samples != tree.n_node_samples).any():
            notes.append(
                f"{'Shares' if self.classes else 'Values'} are weighted, and counts of rows are not."
            )
        return notes

    def _n_labels(self, edge: Edge) -> int:
        condition = edge.condition
        return condition.n_passing(self.schema.columns[condition.feature]) if condition else 0

    def _shares(self, shares: np.ndarray, labels: list[str]) -> Outcome:
        ends = shares.cumsum()
        pieces = [
            Piece(ends[code] - shares[code], ends[code], self.colours[labels[code]])
            for code in np.flatnonzero(shares >= THINNEST)
        ]
        return Outcome(pieces, labels[shares.argmax()], _percent(shares.max()))

    def _deviations(self, values: np.ndarray, overall: float) -> list[Outcome]:
        low, high = min(values.min(), overall), max(values.max(), overall)
        reach = np.abs(values - overall).max()
        # ``precision`` digits of the differences, so that 1000.01 and 1000.02 are told apart.
        place = math.floor(math.log10(reach or abs(overall) or 1)) + 1 - self.precision
        *ends, middle = ((np.append(values, overall) - low) / (high - low or 1)).tolist()
        pieces = [Piece(middle, end, ABOVE) if end > middle else Piece(end, middle, BELOW) for end in ends]
        numbers = [_rounded(value, place) for value in values.tolist()]
        return [Outcome([piece], "", number) for piece, number in zip(pieces, numbers, strict=True)]


def _rounded(value: float, place: int) -> str:
    """To the digit for 10 ** place, but never to zero, and with all the digits before the point."""
    if value and not 10.0 ** max(min(place, 0), -6) <= abs(value) < 1e15:
        return f"{value:.{min(max(math.floor(math.log10(abs(value))) + 1 - place, 2), 17)}g}"
    return f"{value:z,.{min(max(-place, 0), 17)}f}"


def _percent(share: float) -> str:
    """Never rounded to all or none."""
    if 0 < share < 0.01 or 0.99 < share < 1:
        return "<1%" if share < 0.5 else ">99%"
    return f"{share:.0%}"
