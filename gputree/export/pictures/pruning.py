"""Draws a cross-validated tree's score against its number of leaves."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter
from sklearn.base import is_classifier

from gputree.export.conditions import printable
from gputree.export.pictures.canvas import LITERAL

MOST_MARKED = 60  # sizes, each with a dot
LINEAR_UP_TO = 12  # leaves


def draw_pruning(model: Any, ax: Any) -> Any:
    results = model.cv_results_
    shown = np.flatnonzero(np.isfinite(results["mean_test_score"]))[::-1]  # the smallest tree first
    alphas, leaves, means, errors = (
        results[name][shown] for name in ("ccp_alpha", "n_leaves", "mean_test_score", "standard_error")
    )
    chosen = int(np.flatnonzero(alphas == model.ccp_alpha_)[0])
    best = int(np.isclose(means, means.max(), rtol=1e-12, atol=0).argmax())

    def label(title: str, at: int) -> str:
        return f"{title}: {leaves[at]:,} {'leaf' if leaves[at] == 1 else 'leaves'}, {means[at]:,.4g}"

    if ax is None:
        _, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
    style = ".-" if len(leaves) <= MOST_MARKED else "-"
    (line,) = ax.plot(leaves, means, style, label="mean ± standard error")
    ax.fill_between(leaves, means - errors, means + errors, color=line.get_color(), alpha=0.2, linewidth=0)
    if model.rule == "one_standard_error":
        limit = means[best] - errors[best]
        ax.axhline(limit, color="grey", linestyle="--", linewidth=1, label="best less its standard error")
    if best != chosen:
        ax.plot(leaves[best], means[best], "o", color="black", label=label("best", best))
    ax.plot(leaves[chosen], means[chosen], "*", color="C3", markersize=14, label=label("chosen", chosen))

    _scale_leaves(ax, int(leaves[-1]))
    ax.set_ylabel(f"cross-validated {_score_name(model)}", **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="best", frameon=False)
    return ax


def _scale_leaves(ax: Any, most: int) -> None:
    ax.set_xlabel("leaves")
    if most <= LINEAR_UP_TO:
        ax.set_xticks(range(1, most + 1))
        return
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 2000 else (1,)))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def _score_name(model: Any) -> str:
    if model.scoring is None:
        return "weighted " * bool(model.class_weight) + "accuracy" if is_classifier(model) else "R²"
    name = model.scoring if isinstance(model.scoring, str) else getattr(model.scoring, "__name__", "score")
    return printable(name)
