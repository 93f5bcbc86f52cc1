"""Scanning sorted cells on the CPU. Many outputs or classes get estimates that cost little for each cell."""

import math

import numpy as np

from gputree.formulas.criteria import CRITERIA, ENTROPY, NO_BOUND, SQUARES
from gputree.kernels.bounds import emphasis
from gputree.kernels.cpu.workspace import Node, Rows, Scratch
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, load, reals, running_sum, splat, store
from gputree.kernels.scan import consider, scan_cells
from gputree.kernels.sums import weight_of
from gputree.kernels.ties import CUTOFF

# The most work between looks at the halt flag. Each cell may be scored in every slot.
SCANNED_CELLS, SCANNED_SQUARES, SCANNED_LOGARITHMS = 8192, 1 << 26, 1 << 22
MANY_CLASSES = 8  # from here, entropy's usual estimate lets too many cells through
_ENTROPY = CRITERIA.index(ENTROPY)


@section
def scan_range(
    best: np.ndarray, node: Node, totals: np.ndarray, rows: Rows, scratch: Scratch,
    start: int, stop: int, end: int, feature: int, direction: int, variant: int,
) -> None:  # fmt: skip
    """``scan_cells`` on ``scratch.keys`` from ``scratch.left``, in pieces so that Ctrl-C is heard.

    It leaves garbage in ``scratch.left``.
    """
    piece, left, keys, places = SCANNED_CELLS, scratch.left, scratch.keys, scratch.places
    if (stop - start) * node.width > SCANNED_LOGARITHMS:  # spares the many short scans a division
        most = SCANNED_SQUARES if node.bound == SQUARES else SCANNED_LOGARITHMS
        piece = min(piece, most // node.width + 1)
    has_outputs = not node.classify and node.width > node.first_channel + 1 and node.bound != NO_BOUND
    has_classes = node.code == _ENTROPY and node.weights_end == node.width >= MANY_CLASSES
    while start < stop and not scratch.halt[0]:
        cells = start, min(start + piece, stop), end, start + piece < stop
        if has_outputs:
            space = scratch.other_keys, scratch.running
            _scan_outputs(
                best, node, totals, left, rows.amounts, keys, places, cells, feature, variant, *space
            )
        elif has_classes:
            _scan_entropy(
                best,
                node,
                totals,
                left,
                rows.slots[0],
                rows.amounts[0],
                keys,
                places,
                cells,
                feature,
                variant,
            )
        else:
            scan_cells(
                best, node, totals, left, rows.slots, rows.amounts, keys, places, cells[0], cells[1], end,
                feature, direction, variant,
            )  # fmt: skip
        start += piece


@large_section
def _scan_outputs(
    best: np.ndarray, node: Node, totals: np.ndarray, left: np.ndarray, amounts: np.ndarray, keys: np.ndarray,
    places: np.ndarray, cells: tuple[int, int, int, bool], feature: int, variant: int, estimates: np.ndarray,
    running: np.ndarray,
) -> None:  # fmt: skip
    """Output by output, so that each one's amounts stay in the cache."""
    start, stop, end, has_more = cells
    own, weight, on_left, gathered = (
        places[start:stop],
        float(node.weight),
        running[0],
        running[1].view(np.int64),
    )
    for slot in range(node.counted, node.width):
        plane, sums = amounts[slot - node.counted], splat(left[slot])
        total, scale = float(totals[slot]), emphasis(node, totals[slot])
        for cell in range(len(own)):
            gathered[cell] = plane[own[cell]]
        for at in range(0, len(own), WIDTH):
            sums = running_sum(sums, load(gathered, at))
            if slot == node.counted:  # the weights
                store(on_left, at, reals(sums))
                store(estimates, at, splat(0.0))
            else:
                difference = reals(sums) * weight - load(on_left, at) * total
                store(estimates, at, load(estimates, at) + difference * difference * scale)
    added = 0
    for cell in range(len(own)):
        is_cut = start + cell + 1 == end or keys[start + cell] != keys[start + cell + 1]
        is_likely = is_cut and estimates[cell] >= best[CUTOFF] * on_left[cell] * (weight - on_left[cell])
        if is_likely or (has_more and cell + 1 == len(own)):
            left[0] += node.counted * (cell + 1 - added)
            for slot in range(node.counted, node.width):
                plane, more = amounts[slot - node.counted], 0
                for place in own[added : cell + 1]:
                    more += plane[place]
                left[slot] += more
            added = cell + 1
        if is_likely:
            consider(best, node, totals, left, feature, 0, variant, keys[start + cell])


@section
def _information(part: int, whole: int) -> float:
    """The sum of x log x over a part and the rest of the whole."""
    rest = whole - part
    return part * math.log(max(part, 1)) + rest * math.log(max(rest, 1))


@large_section
def _scan_entropy(
    best: np.ndarray, node: Node, totals: np.ndarray, left: np.ndarray, labels: np.ndarray,
    weights: np.ndarray, keys: np.ndarray, places: np.ndarray, cells: tuple[int, int, int, bool],
    feature: int, variant: int,
) -> None:  # fmt: skip
    """The score times the weight is a sum of x log x, in which a row changes only its class's terms."""
    start, stop, end, _ = cells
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
