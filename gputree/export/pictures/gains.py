"""Draws the gain of every candidate split at one node."""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

from gputree.data import read_rows
from gputree.data.schema import Column
from gputree.export.branches import last_descendants
from gputree.export.conditions import (
    TIME_KINDS,
    TIME_STEPS,
    Wording,
    printable,
    short_thresholds,
    sides,
    value_text,
)
from gputree.export.labels import check_count, raw_feature_names
from gputree.export.members import single_tree
from gputree.export.pictures.boxes import MAX_LABELS
from gputree.export.pictures.canvas import LITERAL
from gputree.export.pictures.category_gains import KEY, category_gains, draw_categories
from gputree.fitted import Fitted
from gputree.growth.array.gains import root_gains
from gputree.prediction.predictor import Predictor
from gputree.problem import Problem, Table
from gputree.runtime.backend import to_host
from gputree.runtime.settings import Settings
from gputree.runtime.threads import thread_count
from gputree.tree import LEAF

MAX_PANELS, PANELS_PER_ROW = 12, 4


def problem_at(model: Fitted, X: Any, y: Any, node: int, sample_weight: Any) -> Problem:
    """The rows that reach a node, weighted as in a fit."""
    tree, schema = single_tree(model), model.schema_
    check_count("node", node, below=tree.node_count)
    values: Any = read_rows(X, schema)
    values = values if sparse.issparse(values) else to_host(values)
    table = Table(values, schema.n_categories())
    (_, target, rules, weights), _ = model._read_problem(table, schema, y, sample_weight, resume=True)
    weights = np.ones(values.shape[0]) if weights is None else to_host(weights)

    leaves = Predictor([tree]).apply(values, Settings(model.engine, "cpu"))[:, 0]
    rows = np.flatnonzero((leaves >= node) & (leaves <= last_descendants(tree)[node]) & (weights > 0))
    if not len(rows):
        raise ValueError(f"No row of X reaches node {node}. Pass the data that the tree was fitted on.")

    fraction = rules.min_weight_fraction_leaf * weights.sum() / weights[rows].sum()
    rules = replace(rules, min_weight_fraction_leaf=fraction, max_features=None, random_splits=False)
    table = replace(table, values=values[rows].tocsc() if sparse.issparse(values) else values[rows])
    target = replace(target, values=to_host(target.values)[rows])
    return Problem(table, target, rules, weights[rows])


def draw_gains(
    model: Fitted, X: Any, y: Any, node: int, sample_weight: Any, features: Iterable[int | str] | None,
    feature_names: Iterable[Any] | None, figure: Any,
) -> Any:  # fmt: skip
    problem, tree = problem_at(model, X, y, node, sample_weight), model.tree_
    candidates = root_gains(problem, thread_count(None))
    names, winner = raw_feature_names(model.schema_, feature_names, "x[{}]"), tree.feature[node]
    wording = Wording(model.schema_.columns, list(map(printable, names)), max_labels=MAX_LABELS, at_most="≤")
    if features is None:
        best = [np.inf if at == winner else gains.max(initial=-1) for at, (_, gains) in enumerate(candidates)]
        chosen = np.argsort(np.negative(best), kind="stable")[:MAX_PANELS].tolist()
    else:
        chosen = [_position(each, names) for each in ([features] if isinstance(features, str) else features)]
        check_count("The number of features", len(chosen), 1)

    n_rows = math.ceil(len(chosen) / PANELS_PER_ROW)
    n_columns = math.ceil(len(chosen) / n_rows)
    if figure is None:
        figure = plt.figure(figsize=(max(3.2 * n_columns, 5), 2.6 * n_rows + 0.7), layout="constrained")
    panels: list[Any] = []
    gain_axes: list[Any] = []  # they get one scale
    for index, feature in enumerate(chosen):
        panels.append(ax := figure.add_subplot(n_rows, n_columns, index + 1))
        ax.set_xlabel(wording.names[feature], fontsize=9, **LITERAL)
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=8)
        ax.locator_params(nbins=4)
        thresholds, gains = candidates[feature]
        if not len(gains):
            ax.set(xticks=[], yticks=[])
            ax.text(0.5, 0.5, "no candidate", transform=ax.transAxes, ha="center", color="grey")
        elif problem.table.n_categories[feature]:
            made = (
                next(sides(tree, np.array([node]), tree.threshold[[node]]))[0] if feature == winner else None
            )
            shown = category_gains(problem, feature, made)
            draw_categories(ax, wording.columns[feature], shown, gains.max())
            gain_axes.append(ax.xaxis)
        else:
            _draw_thresholds(ax, wording.columns[feature], thresholds, gains)
            gain_axes.append(ax.yaxis)

    title = f"Node {node} is a leaf"
    if tree.children_left[node] != LEAF:
        nodes = np.array([node, tree.children_left[node], tree.children_right[node]])
        left, _ = next(sides(tree, nodes[:1], short_thresholds(tree, model.schema_, nodes[:1], 3)))
        shares = tree.weighted_n_node_samples[nodes] / tree.weighted_n_node_samples[node]
        gain = shares * tree.impurity[nodes] @ [1, -1, -1]
        title = f"Node {node} splits on {wording(left)}, gain {gain:.3g}"
        if winner in chosen:
            ax, threshold = panels[chosen.index(winner)], tree.threshold[node]
            star = {"marker": "*", "markersize": 14, "color": "C3", "clip_on": False}
            if np.isfinite(threshold):
                ax.plot(threshold, gain, **star)
            elif np.isnan(threshold):
                ax.plot(gain, 0, transform=ax.get_xaxis_transform(), **star)
            else:
                ax.plot(0.5, gain, transform=ax.get_yaxis_transform(), **star)
    if features is None and len(chosen) < len(names):
        title += f"\n{len(chosen)} of {len(names):,} features, by highest gain"
    title = textwrap.fill(title, 28 * max(n_columns, 2), replace_whitespace=False)
    figure.suptitle(title, fontsize=11, **LITERAL)
    if any(axis.axis_name == "x" for axis in gain_axes):
        figure.supxlabel(textwrap.fill(KEY, 40 * max(n_columns, 2)), fontsize=8, color="#555555")
    highest = max((axis.get_data_interval()[1] for axis in gain_axes), default=0) or 1
    for axis in gain_axes:
        axis.axes.set(**{f"{axis.axis_name}lim": (0, 1.05 * highest)})
    return figure


def _position(feature: int | str, names: list[str]) -> int:
    if not isinstance(feature, str):
        check_count("A position in features", feature, below=len(names))
        return feature
    if feature not in names:
        raise ValueError(f"features names {feature!r}, but the model has no such feature.")
    return names.index(feature)


def _draw_thresholds(ax: Any, column: Column, thresholds: np.ndarray, gains: np.ndarray) -> None:
    finite = np.isfinite(thresholds)
    ax.set_ylabel("gain")
    if not finite.all():  # this candidate has no place on the axis
        ax.axhline(gains[~finite].max(), color="C0", linestyle="--", linewidth=1)
        ax.set_title("dashed: is missing", loc="right", fontsize=8, color="C0")
    if not finite.any():
        ax.set_xticks([])
        return
    thresholds = thresholds[finite]
    ax.plot(thresholds, gains[finite], ".-" if len(thresholds) <= 60 else "-", linewidth=1)
    if column.kind == "number":
        return
    if column.kind in TIME_KINDS:
        ticks = np.unique(np.quantile(thresholds[[0, -1]], [0.2, 0.8]))
        step = next((step for step in TIME_STEPS if step <= np.ptp(thresholds) / 5), 1)
        ticks = ticks // step * step
        labels = [value_text(column, tick).replace(" ", "\n", 1) for tick in ticks.tolist()]
    else:
        ticks = np.unique(np.quantile(thresholds, np.linspace(0, 1, MAX_LABELS), method="nearest"))
        ax.tick_params("x", labelrotation=30, labelrotation_mode="xtick")
        labels = [f"≤ {value_text(column, tick)}" if column.categories else "" for tick in ticks.tolist()]
    ax.set_xticks(ticks, labels, **LITERAL)
