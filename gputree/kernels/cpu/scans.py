"""Scanning sorted cells on the CPU. Many outputs or classes get estimates that cost little for each cell."""

import math

import numpy as np

from gputree.formulas.criteria import CRITERIA, ENTROPY, NO_BOUND, SQUARES
from gputree.formulas.fixed_point import FINER
from gputree.kernels.bounds import NEVER, emphasis
from gputree.kernels.cpu.workspace import Node, Rows, Scratch
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, lane_of, load, prefetch, splat, store
from gputree.kernels.scan import consider, scan_cells
from gputree.kernels.sums import weight_of
from gputree.kernels.ties import CUTOFF

# The most work between looks at the halt flag. Each cell may be scored in every slot.
SCANNED_CELLS, SCANNED_SQUARES, SCANNED_LOGARITHMS = 8192, 1 << 26, 1 << 22
MANY_CLASSES = 8  # from here, entropy's usual estimate lets too many cells through
LEAST_UNIT = 1e-300  # so that FINER / unit is finite
_ENTROPY = CRITERIA.index(ENTROPY)


@section
def scan_range(
    best: np.ndarray, node: Node, totals: np.ndarray, targets: np.ndarray, rows: Rows, scratch: Scratch,
    start: int, stop: int, end: int, feature: int, direction: int, variant: int,
) -> None:  # fmt: skip
    """``scan_cells`` on ``scratch.keys`` from ``scratch.left``, which also hears Ctrl-C.

    It leaves garbage in ``scratch.left``.
    """
    piece, left, keys, places = SCANNED_CELLS, scratch.left, scratch.keys, scratch.places
    if targets.shape[1] > 1 and node.bound != NO_BOUND and node.unit > LEAST_UNIT and start < stop:
        own_places, estimates = places[start:stop], scratch.other_keys[: stop - start]
        _estimate_outputs(estimates, node, totals, targets, rows, scratch, own_places)
        _try_estimated(best, node, totals, rows, scratch, estimates, start, end, feature, variant)
        return
    if (stop - start) * node.width > SCANNED_LOGARITHMS:  # spares the many short scans a division
        most = SCANNED_SQUARES if node.bound == SQUARES else SCANNED_LOGARITHMS
        piece = min(piece, most // node.width + 1)
    has_classes = node.code == _ENTROPY and node.weights_end == node.width >= MANY_CLASSES
    while start < stop and not scratch.halt[0]:
        cells = start, min(start + piece, stop), end
        if has_classes:
            by_place = rows.slots[0], rows.amounts[0]
            _scan_entropy(best, node, totals, left, *by_place, keys, places, cells, feature, variant)
        else:
            scan_cells(
                best, node, totals, left, rows.slots, rows.amounts, keys, places, cells[0], cells[1], end,
                feature, direction, variant,
            )  # fmt: skip
        start += piece


@large_section
def _estimate_outputs(
    estimates: np.ndarray, node: Node, totals: np.ndarray, targets: np.ndarray, rows: Rows, scratch: Scratch,
    places: np.ndarray,
) -> None:  # fmt: skip
    """The estimate after each place, from the targets, since a row's lie together and its amounts do not.

    A *deviation* is an output's sum on the left, less that weight times the node's mean. The heaviest row
    ties the targets to the fixed point, and ``error`` covers all the rounding of both.
    """
    n_outputs, weights, weight = targets.shape[1], rows.amounts[0], float(node.weight)
    deviations, offsets, emphases = scratch.by_output[0], scratch.by_output[1], scratch.by_output[2]
    on_left, heaviest, all_emphases = scratch.left[node.counted], places[0], 0.0
    for place in places:
        heaviest = place if weights[place] > weights[heaviest] else heaviest
    for output in range(n_outputs):
        slot = node.first_channel + output
        mean, emphases[output] = totals[slot] / weight, emphasis(node, totals[slot])
        deviations[output] = scratch.left[slot] - on_left * mean
        offsets[output] = rows.amounts[1 + output, heaviest] / weights[heaviest] - mean
        all_emphases += emphases[output]
    # Rounding moves a row's amount by up to a step, and so the anchor's. The second term is for float sums.
    error = 3.0 * (weight if rows.integer_weights else len(places))
    error = math.sqrt(all_emphases) * (error + 1e-15 * (len(places) + n_outputs + 8) * node.largest * weight)
    anchors, scale, in_lanes = targets[rows.order[heaviest]], FINER / node.unit, n_outputs & -WIDTH
    for cell in range(len(places)):
        if scratch.halt[0]:
            return
        own, own_weight, squares = targets[rows.order[places[cell]]], float(weights[places[cell]]), splat(0.0)
        later = targets[rows.order[places[min(cell + 2, len(places) - 1)]]]
        for at in range(0, in_lanes, WIDTH):
            prefetch(later, at)
            steps = (load(own, at) - load(anchors, at)) * scale + load(offsets, at)
            lanes = load(deviations, at) + steps * own_weight
            store(deviations, at, lanes)
            squares += lanes * lanes * load(emphases, at)
        total = 0.0
        for lane in range(WIDTH):
            total += lane_of(squares, lane)
        for at in range(np.uint64(in_lanes), np.uint64(n_outputs)):
            deviations[at] += ((own[at] - anchors[at]) * scale + offsets[at]) * own_weight
            total += deviations[at] * deviations[at] * emphases[at]
        on_left += weights[places[cell]]
        reach, on_right = (math.sqrt(total) + error) * weight, float(node.weight - on_left)
        estimates[cell] = reach * reach / (on_left * on_right) if on_right else NEVER


@large_section
def _try_estimated(
    best: np.ndarray, node: Node, totals: np.ndarray, rows: Rows, scratch: Scratch, estimates: np.ndarray,
    start: int, end: int, feature: int, variant: int,
) -> None:  # fmt: skip
    """Score the cuts whose estimates reach the cutoff. The highest goes first, to raise it."""
    keys, places, left, leader, n_added = scratch.keys[start:end], scratch.places[start:], scratch.left, 0, 0
    for cell in range(len(estimates)):
        if cell + 1 < len(keys) and keys[cell] == keys[cell + 1]:
            estimates[cell] = NEVER
        leader = cell if estimates[cell] > estimates[leader] else leader
    for turn in range(-1, len(estimates)):
        cell = leader if turn < 0 else turn
        if turn == leader or estimates[cell] < max(best[CUTOFF], 0.0):
            continue
        moved, sign = places[min(n_added, cell + 1) : max(n_added, cell + 1)], 1 if cell >= n_added else -1
        left[0] += node.counted * sign * len(moved)
        for slot in range(node.counted, node.width):
            if scratch.halt[0]:
                return
            amounts, more = rows.amounts[slot - node.counted], 0
            for place in moved:
                more += amounts[place]
            left[slot] += sign * more
        n_added = cell + 1
        consider(best, node, totals, left, feature, 0, variant, keys[cell])


@section
def _information(part: int, whole: int) -> float:
    """The sum of x log x over a part and the rest of the whole."""
    rest = whole - part
    return part * math.log(max(part, 1)) + rest * math.log(max(rest, 1))


@large_section
def _scan_entropy(
    best: np.ndarray, node: Node, totals: np.ndarray, left: np.ndarray, labels: np.ndarray,
    weights: np.ndarray, keys: np.ndarray, places: np.ndarray, cells: tuple[int, int, int],
    feature: int, variant: int,
) -> None:  # fmt: skip
    """The score times the weight is a sum of x log x, in which a row changes only its class's terms."""
    start, stop, end = cells
    left_weight, whole = weight_of(node, left, 0), _information(0, node.weight)
    terms = whole + 1e-14 * (stop - start + node.width) * whole  # more than rounding can lose
    for slot in range(node.counted, node.width):
        if left[slot]:
            terms += _information(left[slot], totals[slot]) - _information(0, totals[slot])
    for cell in range(start, stop):
        label, weight = labels[places[cell]], weights[places[cell]]
        terms += _information(left[label] + weight, totals[label]) - _information(left[label], totals[label])
        left[label] += weight
        left[0] += node.counted
        left_weight += weight
        is_cut = cell + 1 == end or keys[cell] != keys[cell + 1]
        if is_cut and terms - _information(left_weight, node.weight) >= best[CUTOFF] * node.weight:
            consider(best, node, totals, left, feature, 0, variant, keys[cell])
