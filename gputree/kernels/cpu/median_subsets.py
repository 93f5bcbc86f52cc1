"""Absolute error for every subset of a few categories, on the CPU.

With the node's rows in order of their target, each category's sums are kept at every STRIDE-th position. A
subset's median is found by bisecting those, and then stepping through the rows.
"""

import numpy as np

from gputree.formulas import fixed_point
from gputree.kernels.cpu.medians import AMOUNT, WEIGHT
from gputree.kernels.cpu.workspace import Categories, Medians, Node, Rows, Scratch
from gputree.kernels.jit.numba_internals import large_section, section

STRIDE = 8


@large_section
def measure_falls(
    categories: Categories, medians: Medians, rows: Rows, scratch: Scratch, node: Node, count: int
) -> None:
    """Fill ``medians.falls``, by mask, with the fall in absolute deviation."""
    below, places, bits, everything = medians.below, scratch.places, scratch.codes, (1 << count) - 1
    for index in range(count):
        categories.position[categories.by_code[index]] = index
    medians.falls[:] = 0.0
    for output in range(len(medians.position)):
        for cell in range(node.size):
            position = medians.position[output, node.start + cell]
            places[position] = node.start + cell
            bits[position] = categories.position[categories.cell_number[cell]]
        for position in range(node.size):
            mark = position // STRIDE + 1
            if position % STRIDE == 0:
                for bit in range(count):
                    below[mark, bit, WEIGHT] = below[mark - 1, bit, WEIGHT]
                    below[mark, bit, AMOUNT] = below[mark - 1, bit, AMOUNT]
            below[mark, bits[position], WEIGHT] += rows.amounts[0, places[position]]
            below[mark, bits[position], AMOUNT] += rows.amounts[1 + output, places[position]]
        whole = _deviation(medians, rows, scratch, node, output, everything)
        for mask in range(1, 1 << (count - 1)):
            fall = whole
            for side in (mask, everything - mask):
                fall -= _deviation(medians, rows, scratch, node, output, side)
            medians.falls[mask] += float(max(0, fall))


@section
def _sum_below(below: np.ndarray, mark: int, mask: int, statistic: int) -> int:
    total = 0
    for bit in range(below.shape[1]):
        total += below[mark, bit, statistic] * (mask >> bit & 1)
    return total


@large_section
def _deviation(medians: Medians, rows: Rows, scratch: Scratch, node: Node, output: int, mask: int) -> int:
    """Of the rows whose category is in the mask, about their median."""
    below, low, high = medians.below, 0, (node.size - 1) // STRIDE + 1
    weight, total = _sum_below(below, high, mask, WEIGHT), _sum_below(below, high, mask, AMOUNT)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if 2 * _sum_below(below, middle, mask, WEIGHT) < weight else (low, middle)
    weight_below, amount_below = _sum_below(below, low, mask, WEIGHT), _sum_below(below, low, mask, AMOUNT)
    for position in range(low * STRIDE, node.size):
        place, is_member = scratch.places[position], mask >> scratch.codes[position] & 1
        if 2 * (weight_below + is_member * rows.amounts[0, place]) >= weight:
            break
        weight_below += is_member * rows.amounts[0, place]
        amount_below += is_member * rows.amounts[1 + output, place]
    median = medians.value[output, node.start + position]
    excess = total - 2 * amount_below, weight - 2 * weight_below
    return fixed_point.absolute_deviation(*excess, median, node.unit, rows.integer_weights)
