"""The panel of ``plot_split_gains`` for a column of categories: a named bar for each."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gputree import engines
from gputree.data.schema import Column
from gputree.export.conditions import Condition, category_label, count_shown, sides
from gputree.export.pictures.canvas import LITERAL, measurer
from gputree.export.pictures.wrapping import elided
from gputree.growth.array.gains import root_gains
from gputree.growth.sample import Samples
from gputree.problem import Problem, Rules, Table
from gputree.runtime.settings import Settings

MAX_BARS, WIDEST_LABEL = 10, 24
KEY = (
    "A bar is the gain of splitting off one category. "
    "Its colour is its side in the best subset, whose gain, less its charge, is dashed."
)
MISSING = -1  # in place of a code
SIDE_COLOURS = ("#a9d3f0", "#f7d08a")


class CategoryGains(NamedTuple):
    """Some of a node's categories, with those of the left side first."""

    codes: np.ndarray
    goes_left: np.ndarray
    gains: np.ndarray  # of splitting each off by itself
    n_hidden: int


def category_gains(problem: Problem, feature: int, left: Condition | None) -> CategoryGains:
    """For the heaviest categories on each side of a subset split. Without ``left``, that is the best one."""
    table, target, rules, weights = problem
    values: Any = table.values[:, [feature]]
    values = values.toarray() if sparse.issparse(values) else values
    if left is None:
        left = _best_subset(problem._replace(table=Table(values, table.n_categories[[feature]])))
    codes, position = np.unique(np.nan_to_num(values[:, 0], nan=MISSING).astype(int), return_inverse=True)
    goes_left = np.isin(codes, list(left.listed or ())) != left.missing

    heaviest = np.argsort(-np.bincount(position, weights), kind="stable")
    rank_in_side = np.where(
        goes_left[heaviest], goes_left[heaviest].cumsum(), (~goes_left[heaviest]).cumsum()
    )
    shown = heaviest[np.argsort(rank_in_side, kind="stable")][: count_shown(len(codes), MAX_BARS)]
    indicators = Table((position[:, None] == shown).astype(np.float32), np.zeros(len(shown), np.int64))
    found = root_gains(Problem(indicators, target, Rules(rules.criterion), weights), 1)
    gains = np.array([gains.max(initial=0) for _, gains in found])
    order = np.lexsort((-gains, ~goes_left[shown]))
    return CategoryGains(codes[shown[order]], goes_left[shown[order]], gains[order], len(codes) - len(shown))


def _best_subset(problem: Problem) -> Condition:
    """The left side of the best split of a table's only column. No row goes left if there is no split."""
    table, target, rules, weights = problem
    stump = Rules(
        rules.criterion,
        max_depth=1,
        min_samples_leaf=rules.min_samples_leaf,
        min_weight_fraction_leaf=rules.min_weight_fraction_leaf,
    )
    (tree,) = engines.grow(
        table, target, stump, Samples([0], lambda _: weights), Settings("array", "cpu")
    ).trees
    splits = tree.splits()
    return next(
        (left for left, _ in sides(tree, splits, tree.threshold[splits])), Condition(0, missing=False)
    )


def draw_categories(ax: Any, column: Column, shown: CategoryGains, best_gain: float) -> None:
    labels = [
        "missing" if code == MISSING else category_label(column.categories[code]) for code in shown.codes
    ]
    measure = measurer()
    labels = [elided(label, WIDEST_LABEL, measure) for label in labels]
    labels += [f"… {shown.n_hidden:,} more"] * bool(shown.n_hidden)
    rows, colours = np.arange(len(shown.codes)), np.where(shown.goes_left, *SIDE_COLOURS)
    ax.barh(rows, shown.gains, color=colours)
    for row, colour in zip(rows, colours, strict=True):  # so that a bar of no length shows its side too
        ax.axhspan(row - 0.4, row + 0.4, color=colour, alpha=0.3, linewidth=0, zorder=0)
    ax.axvline(best_gain, color="C0", linestyle="--", linewidth=1, alpha=0.6)
    # The names lie over the bars, where long ones take no room from the other panels.
    ax.set_yticks(range(len(labels)), labels, ha="left", in_layout=False, **LITERAL)
    ax.tick_params("y", length=0, pad=-4)
    ax.set(ylim=(max(len(labels), 5) - 0.5, -0.5), axisbelow=False)
