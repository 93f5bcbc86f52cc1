"""A node's fixed point, sums, value and impurity. ``kernels/cpu/summary.py`` does it in one piece.

Here a node's tiles may be far apart in time, so each sum that depends on another has a launch of its own.
The team that completes a node's sums goes on to use them.
"""

import numpy as np

from gputree.formulas import fixed_point, stopping
from gputree.formulas.plan import Plan
from gputree.kernels.bounds import node_slack
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.drifts import mean_amount
from gputree.kernels.cuda.pairs import SEARCH, claim_draws, clear_histograms
from gputree.kernels.cuda.regression import LOSS_SUM, average, fit_values, write_values
from gputree.kernels.cuda.tallies import clear_tallies, flush_tallies, tally
from gputree.kernels.cuda.workspace import N_PEAKS, N_SUMS, Level, Node, Rows, Tile, Work, column, cut_tile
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

RANGES, WEIGHTS = range(2)  # the turns of ``weigh_nodes``. Whole weights do both in the second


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
        node.first_draw, node.last_draw, node.marked_pair = 0, 0, -1
        start, stop, n_later = node.start, node.start + node.size, (node.size - 1) // at.TILE_ROWS
        before = n_nodes - 1 + (add(level.counts, at.N_LATER_TILES, n_later) if n_later else 0)
        for number in range(1 + n_later):
            tile = level.tiles[before + number if number else index]
            cut_tile(tile, index, start + number * at.TILE_ROWS, at.TILE_ROWS, stop)


@team_kernel()
def weigh_nodes(team: Team, work: Work, turn: int) -> None:
    """Fit each node's fixed point, and begin the first round for those that may split."""
    level = work.level
    for index in team_items(team, at.n_tiles(level)):
        tile = level.tiles[index]
        if turn == RANGES or work.rows.integer_weights:
            _find_ranges(team, work, tile)
        if turn == RANGES:
            continue
        _sum_weights(team, work, tile)
        if at.completes_node(team, level, tile.node):
            if team.rank == 0:
                _fit_fixed_point(work, tile.node)
            barrier()
            if level.nodes[tile.node].is_open:
                claim_draws(team, work, tile.node, SEARCH)


@team_kernel()
def sum_nodes(team: Team, work: Work, turn: int) -> None:
    """A classification needs only the last turn. That also clears the first round's histograms."""
    level = work.level
    for index in team_items(team, at.n_tiles(level)):
        tile = level.tiles[index]
        if work.plan.classify:
            _assign_slots(team, work, tile)
        else:
            average(team, work, tile, turn)
        if turn == LOSS_SUM and at.completes_node(team, level, tile.node) and team.rank == 0:
            _finish_node(work, tile.node)
    if turn == LOSS_SUM:
        clear_histograms(team, work)


@inline
def _find_ranges(team: Team, work: Work, tile: Tile) -> None:
    """Of fractional weights, and of a regression's targets, whose bits wait in ``rows.amounts``."""
    plan, rows, level = work.plan, work.rows, work.level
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
            rows.amounts[1 + output, place] = np.float64(target).view(np.int64)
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


@inline
def _sum_weights(team: Team, work: Work, tile: Tile) -> None:
    """Of the node, and of its classes. For now, ``rows.slots`` holds each row's channels."""
    plan, rows, level = work.plan, work.rows, work.level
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
        return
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


@inline
def _fit_fixed_point(work: Work, index: int) -> None:
    """Also lay out the node's slots, and decide whether it may split."""
    plan, rows, level = work.plan, work.rows, work.level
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
        fit_values(plan, node, peaks)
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
def _assign_slots(team: Team, work: Work, tile: Tile) -> None:
    """For a classification. Also sums fractional weights by class, without their rounding."""
    plan, rows, level = work.plan, work.rows, work.level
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
def _finish_node(work: Work, index: int) -> None:
    """Write its record and values, and list it if it is open."""
    plan, rows, level = work.plan, work.rows, work.level
    record, node = level.records[index], level.nodes[index]
    make_leaf(record, node.precise_weight * node.weight_unit)
    if plan.classify:
        _write_classes(rows, level, index)
    else:
        record.impurity = write_values(rows, level, index)
    node.slack = node_slack(node, level.totals[index], node.largest)
    node.mean = mean_amount(node, level.totals[index])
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
