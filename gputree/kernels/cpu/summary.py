"""A node's fixed point, sums, value and impurity. ``growth/array/summary.py`` is the array form."""

from collections.abc import Callable

import numpy as np

from gputree.formulas import fixed_point, splitting, stopping
from gputree.formulas.criteria import CRITERIA
from gputree.formulas.plan import Plan
from gputree.growth.records import Record
from gputree.kernels.bounds import node_slack
from gputree.kernels.cpu.scatter import add_at
from gputree.kernels.cpu.sorting import sort_cells
from gputree.kernels.cpu.workspace import Data, Medians, Node, Rows, Scratch
from gputree.kernels.jit import simd
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, larger, load, smaller, splat, store
from gputree.kernels.records import make_leaf, take_rules
from gputree.kernels.sums import lay_out
from gputree.kernels.switches import switch

COPIED_ROWS = 32


@section
def summarise(
    plan: Plan, data: Data, medians: Medians | None, rows: Rows, scratch: Scratch,
    record: Record, values: np.ndarray, node: Node, totals: np.ndarray,
) -> None:  # fmt: skip
    """Fill in the record's statistics, ``values``, the state ``node``, ``totals`` and the rows' amounts."""
    take_rules(plan, record, node, rows.counted)
    order = rows.order[node.start : node.start + node.size]
    node.precise_weight = _sum_weights(rows, order, node, scratch.fractions)
    totals[0] = node.size
    if plan.classify:
        pure = _sum_classes(plan, data, rows, scratch, order, values, node, totals)
    else:
        pure = _sum_values(plan, data, medians, rows, scratch, order, record, values, node, totals)
    conclude(plan, record, node, totals, pure, rows.total_weight, len(rows.weights) > 0)


@section
def conclude(
    plan: Plan,
    record: Record,
    node: Node,
    totals: np.ndarray,
    pure: bool,
    root_weight: float,
    is_weighted: bool,
) -> None:
    """Make a summed node a leaf for now, and say whether to search it."""
    make_leaf(record, node.precise_weight * node.weight_unit)
    node.least_weight = stopping.least_side_weight(plan, root_weight, node.weight_unit)
    may_split = stopping.may_split(plan, record.depth, node.size, node.weight, node.least_weight)
    node.is_open = may_split and not pure
    if not is_weighted:
        node.least_weight = max(node.least_weight, plan.min_leaf)
    node.slack, node.cutoff = node_slack(node, totals, node.largest), -np.inf


@section
def _sum_weights(rows: Rows, order: np.ndarray, node: Node, fractions: np.ndarray) -> float:
    """Returns the node's weight before rounding. Fractional weights are also left in ``fractions``."""
    node.weight, node.weight_unit = node.size, 1.0
    if not len(rows.weights):
        return float(node.size)
    total, weights = 0, rows.amounts[0, node.start :]
    if rows.integer_weights:
        for cell in range(len(order)):
            weights[cell] = np.int64(rows.weights[order[cell]])
            total += weights[cell]
        node.weight = total
        return float(total)
    heaviest = 0.0
    for cell in range(len(order)):
        fractions[cell] = rows.weights[order[cell]]
        heaviest = max(heaviest, fractions[cell])
    unit = fixed_point.weight_unit(heaviest, node.size)
    for cell in range(len(order)):
        fractions[cell] /= unit
        weights[cell] = fixed_point.fixed_weight(fractions[cell])
        total += weights[cell]
    node.weight, node.weight_unit = total, unit
    return precise_sum(fractions[: len(order)], heaviest / unit)


@section
def precise_sum(terms: np.ndarray, largest: float) -> float:
    total, unit = 0, fixed_point.value_unit(largest, len(terms))
    for cell in range(len(terms)):
        total += fixed_point.weighted_steps(terms[cell], unit, 1, True)
    return fixed_point.from_steps(float(total), unit)


@large_section
def _mean(
    values: np.ndarray, largest: float, node: Node, weights: np.ndarray, fractions: np.ndarray,
    integer_weights: bool,
) -> float:  # fmt: skip
    """The weighted mean of values whose magnitude is at most ``largest``. May spoil them."""
    if not integer_weights:
        largest = 0.0
        for cell in range(len(values)):
            values[cell] *= fractions[cell]
            largest = max(largest, abs(values[cell]))
        return precise_sum(values, largest) / node.precise_weight
    total, unit = 0, fixed_point.value_unit(largest, node.weight)
    for cell in range(len(values)):
        total += fixed_point.weighted_steps(values[cell], unit, weights[cell], True)
    return fixed_point.from_steps(float(total) / node.precise_weight, unit)


@large_section
def _precise_class_weights(
    values: np.ndarray, labels: np.ndarray, fractions: np.ndarray, steps: np.ndarray
) -> None:
    """``precise_sum`` for each class. Until the last loop, ``values`` holds heaviest weights, then units."""
    values[:] = 0.0
    for cell in range(len(labels)):
        values[labels[cell]] = max(values[labels[cell]], fractions[cell])
    for label in range(len(values)):
        values[label] = fixed_point.value_unit(values[label], len(labels)) if values[label] else 0.0
        steps[label] = 0
    for cell in range(len(labels)):
        steps[labels[cell]] += fixed_point.weighted_steps(fractions[cell], values[labels[cell]], 1, True)
    for label in range(len(values)):
        values[label] = fixed_point.from_steps(float(steps[label]), values[label])


@section
def _sum_classes(
    plan: Plan, data: Data, rows: Rows, scratch: Scratch, order: np.ndarray, values: np.ndarray, node: Node,
    totals: np.ndarray,
) -> bool:  # fmt: skip
    """Only the classes present get slots. Returns whether the node is pure."""
    sums, slot_of, weights = scratch.left, scratch.slot_of, rows.amounts[0, node.start :]
    sums[: plan.n_channels] = 0
    slot, n_first_classes = node.counted, 0
    for output in range(plan.n_outputs):
        first, last = data.first_class[output], data.first_class[output + 1]
        slots, own_sums = rows.slots[output, node.start :], sums[first:]
        if last - first == 2:  # sums in memory would each wait for the last
            second = 0
            for cell in range(len(order)):
                label = slots[cell] = data.labels[order[cell], output]
                second += weights[cell] * np.int64(label)
            own_sums[0], own_sums[1] = node.weight - second, second
        else:
            for cell in range(len(order)):
                slots[cell] = data.labels[order[cell], output]
            add_at(own_sums, slots[: len(order)], weights)
        renumbered = False
        for channel in range(first, last):
            values[channel], slot_of[channel - first] = sums[channel], slot
            if sums[channel]:
                renumbered |= slot != channel - first
                totals[slot] = sums[channel]
                slot += 1
        if not rows.integer_weights:
            _precise_class_weights(values[first:last], slots[: len(order)], scratch.fractions, own_sums)
        if renumbered:
            for cell in range(len(order)):
                slots[cell] = slot_of[slots[cell]]
        if output == 0:
            n_first_classes = slot - node.counted
        else:
            for cell in range(len(order)):
                rows.amounts[output, node.start + cell] = weights[cell]
    layout = lay_out(plan, node.counted, n_first_classes, slot - node.counted)
    node.weights_end, node.first_channel, node.width = layout
    node.origin, node.unit, node.largest = 0.0, fixed_point.FINER, 1.0
    return slot - node.counted == plan.n_outputs


@section
def _value_range(
    targets: np.ndarray, order: np.ndarray, output: int, copy: np.ndarray
) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for cell in range(len(order)):
        value = copy[cell] = targets[order[cell], output]
        low, high = min(low, value), max(high, value)
    return low, high


@large_section
def _copy_targets(targets: np.ndarray, order: np.ndarray, amounts: np.ndarray, start: int) -> None:
    """Leave their bits where their amounts will be. A block of rows uses each cache line whole."""
    for first in range(0, len(order), COPIED_ROWS):
        block = order[first : first + COPIED_ROWS]
        for output in range(targets.shape[1]):
            copy = amounts[1 + output, start + first :].view(np.float64)
            for cell in range(len(block)):
                copy[cell] = targets[block[cell], output]


@large_section
def _copied_range(amounts: np.ndarray, copy: np.ndarray) -> tuple[float, float]:
    """``_value_range``, after ``_copy_targets``."""
    copied = amounts.view(np.float64)
    low = high = splat(copied[0])
    for cell in range(len(copied)):
        copy[cell] = copied[cell]
    store(copy, len(copied), low)
    for at in range(0, len(copied), WIDTH):
        low, high = smaller(load(copy, at), low), larger(load(copy, at), high)
    return 0.0 - simd.highest(0.0 - low), simd.highest(high)


def _loop_of(loss: Callable[..., float]) -> Callable[..., float]:
    """A loop for each criterion, or LLVM would compute every one's loss for each row, and pick."""

    @section
    def fill_losses(
        losses: np.ndarray, targets: np.ndarray, anchor: float, centre: float, least: float, most: float
    ) -> float:
        """Returns the larger loss of the two ends of the targets' range."""
        for cell in range(len(losses)):
            losses[cell] = loss(targets[cell] - anchor, centre)
        return max(loss(least, centre), loss(most, centre))

    return fill_losses


_fill_losses = switch([criterion.loss and _loop_of(criterion.loss) for criterion in CRITERIA])


@section
def _sum_values(
    plan: Plan, data: Data, medians: Medians | None, rows: Rows, scratch: Scratch, order: np.ndarray,
    record: Record, values: np.ndarray, node: Node, totals: np.ndarray,
) -> bool:  # fmt: skip
    """Returns whether the node is pure."""
    is_rate, integer_weights = plan.is_rate, rows.integer_weights
    targets, weights, stop = scratch.keys, rows.amounts[0, node.start :], node.start + node.size
    node.weights_end, node.first_channel, node.width = lay_out(plan, node.counted, 0, plan.n_outputs)
    totals[node.counted] = node.weight
    span = highest = relative_span = low = high = 0.0
    if plan.n_outputs > 1:
        _copy_targets(data.targets, order, rows.amounts, node.start)
    for output in range(plan.n_outputs - 1, -1, -1):
        if plan.n_outputs > 1:
            low, high = _copied_range(rows.amounts[1 + output, node.start : stop], targets)
        else:
            low, high = _value_range(data.targets, order, output, targets)
        values[output], span, highest = low, max(span, high - low), max(highest, high)
        if is_rate:
            relative_span = max(relative_span, fixed_point.relative_span(low, high))
    record.impurity, share = 0.0, 1.0
    if span == 0.0:
        return True
    if is_rate:
        share = fixed_point.rate_share(relative_span)
        span = fixed_point.rate_span(highest, share)
    unit = node.unit = fixed_point.value_unit(span, node.weight)
    node.gain_unit = unit * share
    node.largest = fixed_point.largest_amount(span, unit)

    for output in range(plan.n_outputs):
        if output:
            low, high = _copied_range(rows.amounts[1 + output, node.start : stop], targets)
        origin = node.origin = fixed_point.rate_origin(low, share) if is_rate else low
        total, amounts = 0, rows.amounts[1 + output, node.start :]
        for cell in range(len(order)):
            distance = targets[cell] - origin
            amounts[cell] = fixed_point.target_amount(is_rate, distance, unit, weights[cell], integer_weights)
            total += amounts[cell]
        totals[node.first_channel + output] = total
        anchor, terms = fixed_point.summary_origin(is_rate, low, high), scratch.other_keys[: len(order)]
        least, most = low - anchor, high - anchor
        if medians is not None:
            values[output] = _find_median(medians, rows, scratch, node, output)
            centre = values[output] - anchor
            _value_range(data.targets, order, output, targets)
        else:
            for cell in range(len(order)):
                terms[cell] = targets[cell] - anchor
            mean = _mean(terms, max(-least, most), node, weights, scratch.fractions, integer_weights)
            centre = min(max(mean, least), most)
            values[output] = min(max(anchor + centre, low), high)
        worst = _fill_losses(plan.code, terms, targets, anchor, centre, least, most)
        record.impurity += _mean(terms, worst, node, weights, scratch.fractions, integer_weights)
    record.impurity = node.impurity = record.impurity / plan.n_outputs
    return False


@section
def _find_median(medians: Medians, rows: Rows, scratch: Scratch, node: Node, output: int) -> float:
    """Sort the targets in ``scratch.keys`` into ``medians``, and return their median."""
    ordered, places = scratch.keys, scratch.places
    for cell in range(node.size):
        places[cell] = node.start + cell
    sort_cells(ordered, places, scratch.other_keys, scratch.other_places, scratch.tally, node.size)
    for cell in range(node.size):
        medians.position[output, places[cell]] = cell
        medians.value[output, node.start + cell] = ordered[cell] - node.origin
    middle, reached = 0, rows.amounts[0, places[0]]
    while 2 * reached < node.weight:
        middle += 1
        reached += rows.amounts[0, places[middle]]
    low, high = ordered[middle], ordered[middle + (2 * reached == node.weight)]
    return low if low == high else splitting.halfway(low, high)
