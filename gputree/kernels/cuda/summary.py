"""A node's fixed point, sums, value and impurity. ``kernels/cpu/summary.py`` does it in one piece.

Here a node's tiles may be far apart in time, so each sum that depends on another has a launch of its own.
"""

import numpy as np

from gputree.formulas import fixed_point, stopping
from gputree.formulas.plan import Plan
from gputree.kernels import switches
from gputree.kernels.bounds import node_slack
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.tallies import clear_tallies, flush_tallies, tally
from gputree.kernels.cuda.workspace import N_PEAKS, N_SUMS, Level, Node, Rows, Tile, Work, column
from gputree.kernels.jit.compile import inline
from gputree.kernels.jit.team import (
    Team,
    add,
    add_total,
    barrier,
    raise_to,
    raise_to_highest,
    share,
    team_items,
    team_kernel,
    thread_items,
)
from gputree.kernels.records import make_leaf, take_rules
from gputree.kernels.sums import lay_out
from gputree.kernels.ties import forget
from gputree.problem import Array

# The turns of ``average``. Only fractional weights need the peaks.
VALUE_PEAK, VALUE_SUM, LOSS_PEAK, LOSS_SUM = range(4)


@team_kernel(128)
def begin_nodes(team: Team, work: Work, _: int) -> None:
    """Cut the nodes into tiles."""
    level, n_nodes = work.level, work.level.earlier[at.N_CHILDREN]
    level.counts[at.N_NODES], level.counts[at.N_LISTED_EARLIER] = n_nodes, level.earlier[at.N_LISTED]
    sums, peaks = level.sums.flat, level.peaks.flat
    for cell in thread_items(team, n_nodes * level.sums.shape[1]):
        sums[cell] = 0
    for cell in thread_items(team, n_nodes * level.peaks.shape[1]):
        peaks[cell] = -np.inf
    for index in thread_items(team, n_nodes):
        record, node = level.records[index], level.nodes[index]
        take_rules(work.plan, record, node, work.rows.counted)
        node.start += work.rows.first_place[level.keys[index] >> 32]
        node.first_draw = node.last_draw = 0
        count = (node.size + at.TILE_ROWS - 1) // at.TILE_ROWS
        first = add(level.counts, at.N_TILES, count)
        start, stop = node.start, node.start + node.size
        for number in range(count):
            cut_tile(level.tiles[first + number], index, start + number * at.TILE_ROWS, at.TILE_ROWS, stop)


@inline
def cut_tile(tile: Tile, node: int, start: int, length: int, end: int) -> None:
    tile.node, tile.start, tile.stop = node, start, min(start + length, end)


@team_kernel()
def find_ranges(team: Team, work: Work, _: int) -> None:
    """Of fractional weights, and of a regression's targets."""
    plan, rows, level = work.plan, work.rows, work.level
    for index in team_items(team, level.counts[at.N_TILES]):
        tile = level.tiles[index]
        peaks = level.peaks[tile.node]
        if not rows.integer_weights:
            heaviest = 0.0
            for place in share(team, tile.start, tile.stop):
                heaviest = max(heaviest, rows.weights[level.side + place])
            raise_to_highest(team, peaks, at.HEAVIEST, heaviest)
        for output in range(0 if plan.classify else plan.n_outputs):
            low, high = np.inf, -np.inf
            for place in share(team, tile.start, tile.stop):
                target = rows.targets[rows.order[level.side + place], output]
                low, high = min(low, target), max(high, target)
            raise_to_highest(team, peaks, column(at.MINUS_LOW, output, plan.n_channels, N_PEAKS), -low)
            raise_to_highest(team, peaks, column(at.HIGH, output, plan.n_channels, N_PEAKS), high)


@inline
def _weight_unit(integer_weights: bool, peaks: Array, size: int) -> float:
    return 1.0 if integer_weights else fixed_point.weight_unit(peaks[at.HEAVIEST], size)


@inline
def _steps(term: float, largest: float, size: int) -> int:
    """A term of ``precise_sum``."""
    return fixed_point.weighted_steps(term, fixed_point.value_unit(largest, size), 1, True)


@inline
def _sum_of(steps: int, largest: float, size: int) -> float:
    return fixed_point.from_steps(float(steps), fixed_point.value_unit(largest, size))


@team_kernel()
def sum_weights(team: Team, work: Work, _: int) -> None:
    """Of each node, and of its classes. For now, ``rows.slots`` holds each row's channels."""
    plan, rows, level = work.plan, work.rows, work.level
    for index in team_items(team, level.counts[at.N_TILES]):
        tile = level.tiles[index]
        sums, peaks, size = level.sums[tile.node], level.peaks[tile.node], level.nodes[tile.node].size
        unit = _weight_unit(rows.integer_weights, peaks, size)
        if len(rows.weights):
            weight = steps = 0
            for place in share(team, tile.start, tile.stop):
                fraction = rows.weights[level.side + place] / unit
                own = fixed_point.fixed_weight(fraction)
                for addend in range(plan.n_outputs if plan.classify else 1):
                    rows.amounts[addend, place] = own
                weight += own
                if not rows.integer_weights:
                    steps += _steps(fraction, peaks[at.HEAVIEST] / unit, size)
            add_total(team, sums, at.WEIGHT, weight)
            if not rows.integer_weights:
                add_total(team, sums, at.PRECISE_WEIGHT, steps)
        if not plan.classify:
            continue
        high = _start_classes(team, tile, plan.n_channels)
        for output in range(plan.n_outputs):
            for place in share(team, tile.start, tile.stop):
                channel = rows.first_class[output] + rows.labels[rows.order[level.side + place], output]
                rows.slots[output, place] = channel
                _add_to_class(team, high, sums[N_SUMS:], channel, rows.amounts[0, place])
                if not rows.integer_weights:
                    fraction = rows.weights[level.side + place] / unit
                    if fraction > peaks[N_PEAKS + channel]:
                        raise_to(peaks, N_PEAKS + channel, fraction)
        _finish_classes(team, high, sums[N_SUMS:])


@inline
def _start_classes(team: Team, tile: Tile, n_channels: int) -> int:
    """Returns the tallies' ``high``, or 0 if the rows are better added straight to the node's sums."""
    if 2 * n_channels > min(len(team.halves), tile.stop - tile.start):
        return 0
    clear_tallies(team, 2 * n_channels)
    return n_channels


@inline
def _add_to_class(team: Team, high: int, sums: Array, channel: int, amount: int) -> None:
    if high:
        tally(team.halves, channel, high, amount)
    else:
        add(sums, channel, amount)


@inline
def _finish_classes(team: Team, high: int, sums: Array) -> None:
    barrier()
    flush_tallies(team, 0, high, high, sums, 0)


@team_kernel(128)
def fit_fixed_points(team: Team, work: Work, _: int) -> None:
    """Also lay out each node's slots, and decide whether it may split."""
    plan, rows, level = work.plan, work.rows, work.level
    for index in thread_items(team, level.earlier[at.N_CHILDREN]):
        node, sums, peaks = level.nodes[index], level.sums[index], level.peaks[index]
        totals = level.totals[index]
        node.weight = sums[at.WEIGHT] if len(rows.weights) else node.size
        node.weight_unit, node.precise_weight = (
            _weight_unit(rows.integer_weights, peaks, node.size),
            node.weight,
        )
        if not rows.integer_weights:
            node.precise_weight = _sum_of(
                sums[at.PRECISE_WEIGHT], peaks[at.HEAVIEST] / node.weight_unit, node.size
            )
        totals[0], node.rate_share = node.size, 1.0
        if plan.classify:
            _lay_out_classes(plan, rows.first_class[1], node, sums, totals)
        else:
            totals[node.counted] = node.weight
            _fit_values(plan, node, peaks)
        root_weight = rows.root_weights[level.keys[index] >> 32]
        node.least_weight = stopping.least_side_weight(plan, root_weight, node.weight_unit)
        depth, is_refused = level.records[index].depth, len(level.is_refused) > 0 and level.is_refused[index]
        may_split = stopping.may_split(plan, depth, node.size, node.weight, node.least_weight)
        node.is_open = may_split and not node.is_pure and not is_refused


@inline
def _lay_out_classes(plan: Plan, n_first: int, node: Node, sums: Array, totals: Array) -> None:
    """Only the classes present get slots. The first output has ``n_first`` channels."""
    slot, n_first_classes = node.counted, 0
    for channel in range(plan.n_channels):
        weight = sums[N_SUMS + channel]
        if weight:
            totals[slot], sums[column(at.SLOT_OF, channel, plan.n_channels, N_SUMS)] = weight, slot
            slot, n_first_classes = slot + 1, n_first_classes + (channel < n_first)
    node.weights_end, node.first_channel, node.width = lay_out(
        plan, node.counted, n_first_classes, slot - node.counted
    )
    node.origin, node.unit, node.largest = 0.0, fixed_point.FINER, 1.0
    node.is_pure = slot - node.counted == plan.n_outputs


@inline
def _value_range(peaks: Array, output: int, n_outputs: int) -> tuple[float, float]:
    return -peaks[column(at.MINUS_LOW, output, n_outputs, N_PEAKS)], peaks[
        column(at.HIGH, output, n_outputs, N_PEAKS)
    ]


@inline
def _fit_values(plan: Plan, node: Node, peaks: Array) -> None:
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


@team_kernel()
def assign_slots(team: Team, work: Work, _: int) -> None:
    """For a classification. Also sums fractional weights by class, without their rounding."""
    plan, rows, level = work.plan, work.rows, work.level
    for index in team_items(team, level.counts[at.N_TILES]):
        tile = level.tiles[index]
        node, sums, peaks = level.nodes[tile.node], level.sums[tile.node], level.peaks[tile.node]
        if not rows.integer_weights:
            high = _start_classes(team, tile, plan.n_channels)
            by_class = sums[column(at.VALUE_STEPS, 0, plan.n_channels, N_SUMS) :]
            for output in range(plan.n_outputs):
                for place in share(team, tile.start, tile.stop):
                    channel, fraction = (
                        rows.slots[output, place],
                        rows.weights[level.side + place] / node.weight_unit,
                    )
                    _add_to_class(
                        team, high, by_class, channel, _steps(fraction, peaks[N_PEAKS + channel], node.size)
                    )
            _finish_classes(team, high, by_class)
        slot_of = sums[column(at.SLOT_OF, 0, plan.n_channels, N_SUMS) :]
        for output in range(plan.n_outputs if node.is_open else 0):
            for place in share(team, tile.start, tile.stop):
                rows.slots[output, place] = slot_of[rows.slots[output, place]]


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


@team_kernel()
def average(team: Team, work: Work, turn: int) -> None:
    """Sum a regression's values or losses, or find their peaks. VALUE_SUM also gives rows their amounts."""
    n_outputs, rows, level = work.plan.n_outputs, work.rows, work.level
    is_loss, is_whole = turn >= LOSS_PEAK, rows.integer_weights
    for index in team_items(team, level.counts[at.N_TILES]):
        tile = level.tiles[index]
        node, sums, peaks = level.nodes[tile.node], level.sums[tile.node], level.peaks[tile.node]
        for output in range(0 if node.is_pure else n_outputs):
            anchor, centre, value_unit, loss_unit = _centre(is_whole, node, sums, peaks, output, n_outputs)
            origin = _origin(node, _value_range(peaks, output, n_outputs)[0])
            peak, steps, amounts = 0.0, 0, 0
            for place in share(team, tile.start, tile.stop):
                target, weight = rows.targets[rows.order[level.side + place], output], rows.amounts[0, place]
                term = switches.loss(node.code, target - anchor, centre) if is_loss else target - anchor
                if not is_whole:
                    term *= rows.weights[level.side + place] / node.weight_unit
                peak = max(peak, abs(term))
                unit = loss_unit if is_loss else value_unit
                steps += fixed_point.weighted_steps(term, unit, weight if is_whole else 1, True)
                if turn == VALUE_SUM:
                    amount = fixed_point.target_amount(
                        node.is_rate, target - origin, node.unit, weight, is_whole
                    )
                    rows.amounts[1 + output, place], amounts = amount, amounts + amount
            if turn in (VALUE_PEAK, LOSS_PEAK):
                plane = at.MOST_LOSS if is_loss else at.MOST_VALUE
                raise_to_highest(team, peaks, column(plane, output, n_outputs, N_PEAKS), peak)
            else:
                plane = at.LOSS_STEPS if is_loss else at.VALUE_STEPS
                add_total(team, sums, column(plane, output, n_outputs, N_SUMS), steps)
            if turn == VALUE_SUM:
                add_total(team, sums, N_SUMS + output, amounts)


@team_kernel(128)
def finish_nodes(team: Team, work: Work, _: int) -> None:
    """Write the records and values, and list the open nodes."""
    plan, rows, level = work.plan, work.rows, work.level
    for index in thread_items(team, level.earlier[at.N_CHILDREN]):
        record, node = level.records[index], level.nodes[index]
        make_leaf(record, node.precise_weight * node.weight_unit)
        if plan.classify:
            _write_classes(rows, level, index)
        else:
            record.impurity = _write_values(rows, level, index)
        node.slack = node_slack(node, level.totals[index], node.largest)
        forget(level.bests[index])
        if node.is_open:
            level.waiting[add(level.counts, at.N_WAITING, 1)] = index
            add(level.counts, at.N_OPEN, 1)
            add(level.counts, at.OPEN_ROWS, node.size)


@inline
def _write_classes(rows: Rows, level: Level, index: int) -> None:
    values, sums, peaks = level.values[index], level.sums[index], level.peaks[index]
    for channel in range(len(values)):
        values[channel] = sums[N_SUMS + channel]
        if values[channel] and not rows.integer_weights:
            steps = sums[column(at.VALUE_STEPS, channel, len(values), N_SUMS)]
            values[channel] = _sum_of(steps, peaks[N_PEAKS + channel], level.nodes[index].size)


@inline
def _write_values(rows: Rows, level: Level, index: int) -> float:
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
