"""A regression's part of ``summary.py``: its fixed point, amounts, means and impurity."""

import numpy as np

from gputree.formulas import fixed_point
from gputree.formulas.plan import Plan
from gputree.kernels import switches
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.workspace import N_PEAKS, N_SUMS, Level, Node, Rows, Tile, Work, column
from gputree.kernels.jit.compile import inline
from gputree.kernels.jit.team import (
    Team,
    add_total,
    raise_to_highest,
    share,
)
from gputree.kernels.sums import lay_out
from gputree.problem import Array

# The turns of ``average``. Only fractional weights need the peaks.
VALUE_PEAK, VALUE_SUM, LOSS_PEAK, LOSS_SUM = ALL_TURNS = range(4)
SUM_TURNS = VALUE_SUM, LOSS_SUM


@inline
def _value_range(peaks: Array, output: int, n_outputs: int) -> tuple[float, float]:
    return -peaks[column(at.MINUS_LOW, output, n_outputs, N_PEAKS)], peaks[
        column(at.HIGH, output, n_outputs, N_PEAKS)
    ]


@inline
def fit_values(plan: Plan, node: Node, peaks: Array) -> None:
    node.weights_end, node.first_channel, node.width = lay_out(plan, node.counted, 0, plan.n_outputs)
    span = highest = relative_span = low = 0.0
    for output in range(plan.n_outputs):
        low, high = _value_range(peaks, output, plan.n_outputs)
        span, highest = max(span, high - low), max(highest, high)
        relative_span = max(relative_span, fixed_point.relative_span(low, high))
    node.is_pure = span == 0.0
    if plan.is_rate:
        node.rate_share = fixed_point.rate_share(relative_span)
        span = fixed_point.rate_span(highest, node.rate_share)
    node.unit, node.origin = fixed_point.value_unit(span, node.weight), _origin(node, low)
    node.largest = fixed_point.largest_amount(span, node.unit)


@inline
def _origin(node: Node, low: float) -> float:
    return fixed_point.rate_origin(low, node.rate_share) if node.is_rate else low


@inline
def _mean_unit(integer_weights: bool, node: Node, largest: float, peak: float) -> float:
    """For values whose magnitude is at most ``largest``, or ``peak`` once times their fractional weights."""
    return (
        fixed_point.value_unit(largest, node.weight)
        if integer_weights
        else fixed_point.value_unit(peak, node.size)
    )


@inline
def _mean(integer_weights: bool, node: Node, steps: int, unit: float) -> float:
    if integer_weights:
        return fixed_point.from_steps(float(steps) / node.precise_weight, unit)
    return fixed_point.from_steps(float(steps), unit) / node.precise_weight


@inline
def _centre(
    integer_weights: bool, node: Node, sums: Array, peaks: Array, output: int, n_outputs: int
) -> tuple[float, float, float, float]:
    """An output's anchor and its mean from there; then the units in which its values and losses are summed.

    Each is right only once the turns before it have run.
    """
    low, high = _value_range(peaks, output, n_outputs)
    anchor = fixed_point.summary_origin(node.is_rate > 0, low, high)
    least, most = low - anchor, high - anchor
    peak = peaks[column(at.MOST_VALUE, output, n_outputs, N_PEAKS)]
    value_unit = _mean_unit(integer_weights, node, max(-least, most), peak)
    mean = _mean(integer_weights, node, sums[column(at.VALUE_STEPS, output, n_outputs, N_SUMS)], value_unit)
    centre = min(max(mean, least), most)
    worst = max(switches.loss(node.code, least, centre), switches.loss(node.code, most, centre))
    peak = peaks[column(at.MOST_LOSS, output, n_outputs, N_PEAKS)]
    return anchor, centre, value_unit, _mean_unit(integer_weights, node, worst, peak)


@inline
def average(team: Team, work: Work, tile: Tile, turn: int) -> None:
    """Sum a regression's values or losses, or find their peaks. LOSS_SUM also gives rows their amounts."""
    n_outputs, rows, level = work.plan.n_outputs, work.rows, work.level
    is_loss, is_whole = turn >= LOSS_PEAK, rows.integer_weights
    node, sums, peaks = level.nodes[tile.node], level.sums[tile.node], level.peaks[tile.node]
    for output in range(0 if node.is_pure else n_outputs):
        anchor, centre, value_unit, loss_unit = _centre(is_whole, node, sums, peaks, output, n_outputs)
        origin = _origin(node, _value_range(peaks, output, n_outputs)[0])
        peak, steps, amounts = 0.0, 0, 0
        for place in share(team, tile.start, tile.stop):
            target = np.int64(rows.amounts[1 + output, place]).view(np.float64)
            weight = rows.amounts[0, place]
            term = switches.loss(node.code, target - anchor, centre) if is_loss else target - anchor
            if not is_whole:
                term *= rows.weights[level.side + place] / node.weight_unit
            peak = max(peak, abs(term))
            unit = loss_unit if is_loss else value_unit
            steps += fixed_point.weighted_steps(term, unit, weight if is_whole else 1, True)
            if turn == LOSS_SUM:
                amount = fixed_point.target_amount(node.is_rate, target - origin, node.unit, weight, is_whole)
                rows.amounts[1 + output, place], amounts = amount, amounts + amount
        if turn in (VALUE_PEAK, LOSS_PEAK):
            plane = at.MOST_LOSS if is_loss else at.MOST_VALUE
            raise_to_highest(team, peaks, column(plane, output, n_outputs, N_PEAKS), peak)
        else:
            plane = at.LOSS_STEPS if is_loss else at.VALUE_STEPS
            add_total(team, sums, column(plane, output, n_outputs, N_SUMS), steps)
        if turn == LOSS_SUM:
            add_total(team, sums, N_SUMS + output, amounts)


@inline
def write_values(rows: Rows, level: Level, index: int) -> float:
    """Returns the impurity."""
    values, sums, peaks, node = level.values[index], level.sums[index], level.peaks[index], level.nodes[index]
    impurity, n_outputs = 0.0, len(values)
    for output in range(n_outputs):
        low, high = _value_range(peaks, output, n_outputs)
        values[output], level.totals[index, node.first_channel + output] = low, sums[N_SUMS + output]
        if not node.is_pure:
            anchor, centre, _, unit = _centre(rows.integer_weights, node, sums, peaks, output, n_outputs)
            values[output] = min(max(anchor + centre, low), high)
            steps = sums[column(at.LOSS_STEPS, output, n_outputs, N_SUMS)]
            impurity += _mean(rows.integer_weights, node, steps, unit)
    return impurity / n_outputs
