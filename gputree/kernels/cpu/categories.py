"""A node's categories on the CPU: their sums, and the orders in which subset splits cut them."""

import numpy as np

from gputree.formulas.packing import pack
from gputree.formulas.plan import Plan
from gputree.formulas.splitting import PACKED
from gputree.kernels.cpu.sorting import sort_cells
from gputree.kernels.cpu.workspace import Categories, Node, Rows, Scratch
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.sums import heavy_channel, weight_of


@section
def sum_categories(categories: Categories, rows: Rows, scratch: Scratch, node: Node) -> int:
    """Number and sum the categories in ``scratch.keys``. Returns how many.

    Afterwards ``categories.cell_number`` has each cell's number.
    """
    count, width, sums, numbers = 0, node.width, categories.sums, categories.cell_number
    for cell in range(node.size):
        key = scratch.keys[cell]
        code = np.uint64(np.int64(key + 1.0 if key < np.inf else 0.0))
        if categories.number_of[code] < 0:
            categories.number_of[code], categories.codes[count] = count, code
            sums[count * width : (count + 1) * width] = 0
            count += 1
        numbers[cell] = categories.number_of[code]
    for addend in range(len(rows.slots)):
        slots, amounts = rows.slots[addend, node.start :], rows.amounts[addend, node.start :]
        for cell in range(node.size):
            sums[numbers[cell] * np.uint64(width) + slots[cell]] += amounts[cell]
    for number in range(count):
        code = categories.codes[number]
        categories.number_of[code] = -1
        scratch.keys[number], categories.by_code[number] = code if code else np.inf, number
    sort_cells(
        scratch.keys, categories.by_code, scratch.other_keys, scratch.other_places, scratch.tally, count
    )
    return count


@large_section
def order_categories(
    plan: Plan, categories: Categories, scratch: Scratch, node: Node, totals: np.ndarray, count: int,
    variant: int,
) -> bool:  # fmt: skip
    """Sort the numbers into ``scratch.places`` and ``categories.position``, if this variant has an order."""
    slot = heavy_channel(node, totals, plan.binary, 0 if variant == PACKED else variant)
    if slot < 0 or (variant == PACKED and not _pack(categories, scratch, node, count)):
        return False
    for index in range(count):
        number = scratch.places[index] = categories.by_code[index]
        at = int(np.int64(number)) * node.width
        mean = float(categories.sums[at + slot]) / float(weight_of(node, categories.sums, at))
        scratch.keys[index] = categories.position[number] if variant == PACKED else mean
    sort_cells(scratch.keys, scratch.places, scratch.other_keys, scratch.other_places, scratch.tally, count)
    for index in range(count):
        categories.position[scratch.places[index]] = index
    return True


@section
def _pack(categories: Categories, scratch: Scratch, node: Node, count: int) -> bool:
    """Put each number's side in ``categories.position``, if both can be large enough."""
    sums, loads = categories.sums, categories.loads
    for index in range(count):
        number = scratch.places[index] = categories.by_code[index]
        scratch.keys[index] = -float(weight_of(node, sums, int(np.int64(number)) * node.width))
    sort_cells(scratch.keys, scratch.places, scratch.other_keys, scratch.other_places, scratch.tally, count)
    for index in range(count):
        at = int(np.int64(scratch.places[index])) * node.width
        loads[0, index], loads[1, index], loads[2, index] = (
            weight_of(node, sums, at),
            sums[at] * node.counted,
            0,
        )
    limits = node.weight - node.least_weight, node.size - node.least_size
    fits = pack(loads[0, :count], loads[1, :count], *limits, loads[2, :count])
    for index in range(count):
        categories.position[scratch.places[index]] = loads[2, index]
    return fits
