"""With many classes, a CPU picks by an estimate the few thresholds that are worth a score.

A score costs a pass for each class. But Gini and entropy are sums over the classes, and moving a row from
right to left changes only its own class's term. So one prefix sum of those changes estimates them all.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from gputree.formulas.criteria import ENTROPY, GINI
from gputree.formulas.elementwise import to_float, to_int, where
from gputree.formulas.plan import Plan
from gputree.growth.array.amounts import COUNT, SUMS_PER_CELL, Amounts, Statistic, is_channel
from gputree.growth.array.candidates import Sides
from gputree.growth.array.runs import Runs
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import Level
from gputree.problem import Array
from gputree.runtime.backend import (
    arange,
    gather,
    namespace,
    prefix_sum,
    run_offsets,
    scatter,
    sort_with,
    where_true,
)  # fmt: skip

STEPS = 2.0**56  # the terms' fixed point, in which their changes add up exactly
ESTIMATE_COST = 12  # for a cell, where one class's Gini term for a threshold costs 1


class Estimate(NamedTuple):
    """Its functions take shares of the node's weight."""

    term: Callable[[Array], Array]  # of one class on one side
    purity: Callable[[Array, Array], Array]  # of a side, from its terms' sum and its own share
    saves: int  # the cost of scoring a class


def _x_log_x(share: Array) -> Array:
    return share * namespace(share).log(share + 1e-300)


ESTIMATES = {
    GINI: Estimate(lambda share: share * share, lambda terms, share: terms / share, 1),
    ENTROPY: Estimate(_x_log_x, lambda terms, share: terms - _x_log_x(share), 6),
}


def may_shortlist(plan: Plan, amounts: Amounts) -> bool:
    estimate = ESTIMATES.get(plan.criterion)
    if estimate is None or not amounts.has_one_class or plan.monotonic:
        return False
    return amounts.n_channels * estimate.saves > ESTIMATE_COST


def shortlisted(level: Level, runs: Runs) -> Runs:
    """Join each run to the next, unless the threshold between them could be its pair's best."""
    if runs.places is None or level.plan.by_median:
        return runs
    by_pair, estimate, n_cells = runs.by_pair, ESTIMATES[level.plan.criterion], runs.places.shape[0]
    if (by_pair.length - 2 * by_pair.count) * runs.n_channels * estimate.saves < ESTIMATE_COST * n_cells:
        return runs
    xp, edges = namespace(runs.places), runs.before(COUNT)
    cells = level.amounts._replace(output_of=level.amounts.output_of[: runs.n_channels]).take(runs.places)
    sides = Sides(level, runs, runs.prefix_sum)
    left, right = (to_float(weight) / to_float(sides.of_node(level.weight)) for weight in sides.weights)
    left_terms, right_terms = _terms(estimate, level, runs, cells, edges)
    purity = estimate.purity(left_terms, left) + estimate.purity(right_terms, right)
    slack = 1e-14 * (runs.n_channels + 100) / (left * right)  # far above both its rounding and the score's
    allowed = sides.are_large_enough() if runs.eligible is None else sides.are_large_enough() & runs.eligible
    cutoff = by_pair.spread(by_pair.max(where(allowed, purity - slack, -math.inf)))
    kept = where_true((allowed & (purity + slack >= cutoff)) | (sides.weights[1] == 0))  # or ends its pair
    ends, n_kept, classes = xp.concat([xp.zeros_like(kept[:1]), kept + 1]), kept.shape[0], None
    if runs.n_channels * n_kept <= SUMS_PER_CELL * n_cells:
        classes = cells.channel_sums(Segments(edges[ends], n_cells).ids, n_kept)

    def before(statistic: Statistic) -> Array:
        if classes is not None and is_channel(statistic):
            return prefix_sum(classes[statistic, :])
        return gather(runs.before(statistic), ends)

    by_pair = Segments(xp.searchsorted(kept, by_pair.offsets), n_kept)
    return replace(
        runs, by_pair=by_pair, cut=lambda run: runs.cut(kept[run]), eligible=None, before=before, places=None
    )


def _terms(estimate: Estimate, level: Level, runs: Runs, cells: Amounts, edges: Array) -> tuple[Array, Array]:
    """The sum of the classes' terms on the left of each threshold, and on its right."""
    xp, by_pair, n_cells, n_classes = namespace(edges), runs.by_pair, cells.outputs.shape[1], runs.n_channels
    of_pair = Segments(edges[by_pair.offsets], n_cells)
    keys = of_pair.spread(arange(by_pair.count, edges) * n_classes) + cells.outputs[0, :]
    keys, order = sort_with(keys, by_pair.count * n_classes, arange(n_cells, edges), n_cells)
    order, of_class = xp.astype(order, xp.int64), Segments(run_offsets(keys), n_cells)
    passed = arange(n_cells + 1, edges) if cells.weight is None else prefix_sum(gather(cells.weight, order))
    node_weight = of_pair.spread(to_float(level.weight[runs.pairs.node]))

    def sums_from(class_ends: Array, pair_ends: Array) -> Array:
        """A side is empty at these ends of each class's cells, and of each pair's runs."""
        origin = of_class.spread(gather(passed, class_ends))
        shares = (to_float(abs(each - origin)) / node_weight for each in (passed[:-1], passed[1:]))
        old, new = (to_int(estimate.term(share) * STEPS) for share in shares)
        sums = gather(prefix_sum(scatter(order, new - old, n_cells)), edges)
        return to_float(sums[1:] - by_pair.spread(sums[pair_ends])) / STEPS

    left = sums_from(of_class.offsets[:-1], by_pair.offsets[:-1])
    return left, sums_from(of_class.offsets[1:], by_pair.offsets[1:])
