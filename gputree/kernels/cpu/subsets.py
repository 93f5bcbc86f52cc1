"""Subset splits on the CPU. ``growth/array/subsets.py`` defines which are tried, and in what order."""

import numpy as np

from gputree.formulas import splitting
from gputree.formulas.plan import Plan
from gputree.formulas.splitting import ALL_SUBSETS, CATEGORY_ORDERS
from gputree.kernels.bounds import estimate_reaches
from gputree.kernels.cpu.medians import score_medians
from gputree.kernels.cpu.sorting import sort_cells
from gputree.kernels.cpu.workspace import Categories, Medians, Node, Rows, Scratch
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.scan import consider
from gputree.kernels.sums import weight_of
from gputree.kernels.ties import CUTOFF


@section
def search_subsets(
    plan: Plan, categories: Categories, medians: Medians | None, rows: Rows, scratch: Scratch,
    node: Node, totals: np.ndarray, best: np.ndarray, feature: int,
) -> bool:  # fmt: skip
    count, left, sums = _sum_categories(categories, rows, scratch, node), scratch.left, categories.sums
    if count == 1:
        return False
    if splitting.tries_all_subsets(plan, count):
        _try_all_subsets(best, node, totals, left, sums, categories.by_code[:count], feature)
        return True
    for variant in range(CATEGORY_ORDERS):
        slot = _heavy_channel(node, totals, plan.binary, variant)
        if slot < 0:
            break
        _order_categories(categories, scratch, node, count, slot)
        if medians is None:
            _try_order(best, node, totals, left, sums, scratch.places[:count], feature, variant, scratch.halt)
            continue
        keys, places = scratch.keys, scratch.places
        for cell in range(node.size):
            keys[cell], places[cell] = categories.position[categories.cell_number[cell]], node.start + cell
        sort_cells(keys, places, scratch.other_keys, scratch.other_places, scratch.tally, node.size)
        score_medians(best, node, medians, rows, keys, places, 0, feature, 0, variant)
    return True


@section
def _sum_categories(categories: Categories, rows: Rows, scratch: Scratch, node: Node) -> int:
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


@section
def _heavy_channel(node: Node, totals: np.ndarray, binary: bool, variant: int) -> int:
    """The slot with the ``variant``-th largest total, the earlier of equals first; -1 if it is empty."""
    chosen, first = -1, node.width - 1 if binary else node.first_channel
    for _ in range(variant + 1):
        previous, chosen = chosen, -1
        for slot in range(first, node.width):
            later = (
                previous < 0
                or totals[slot] < totals[previous]
                or (totals[slot] == totals[previous] and slot > previous)
            )
            if later and totals[slot] > (0 if chosen < 0 else totals[chosen]):
                chosen = slot
        if chosen < 0:
            break
    return chosen


@section
def _order_categories(categories: Categories, scratch: Scratch, node: Node, count: int, slot: int) -> None:
    """Sort the numbers by their mean in ``slot``, into ``scratch.places`` and ``categories.position``."""
    for index in range(count):
        number = scratch.places[index] = categories.by_code[index]
        at = int(np.int64(number)) * node.width
        scratch.keys[index] = float(categories.sums[at + slot]) / float(weight_of(node, categories.sums, at))
    sort_cells(scratch.keys, scratch.places, scratch.other_keys, scratch.other_places, scratch.tally, count)
    for index in range(count):
        categories.position[scratch.places[index]] = index


@large_section
def _try_order(
    best: np.ndarray, node: Node, totals: np.ndarray, left: np.ndarray, sums: np.ndarray, order: np.ndarray,
    feature: int, variant: int, halt: np.ndarray,
) -> None:  # fmt: skip
    left[: node.width] = 0
    for index in range(len(order) - 1):
        if halt[0]:
            return
        for slot in range(node.width):
            left[slot] += sums[order[index] * np.uint64(node.width) + np.uint64(slot)]
        if estimate_reaches(best[CUTOFF], node, totals, left, weight_of(node, left, 0)):
            consider(best, node, totals, left, feature, 0, variant, float(index))


@large_section
def _try_all_subsets(
    best: np.ndarray, node: Node, totals: np.ndarray, left: np.ndarray, sums: np.ndarray, by_code: np.ndarray,
    feature: int,
) -> None:  # fmt: skip
    """In Gray code order, where each subset differs from the last by one category."""
    left[: node.width] = 0
    mask = 0
    for step in range(1, 1 << (len(by_code) - 1)):
        bit = 0
        while not step >> bit & 1:
            bit += 1
        mask ^= 1 << bit
        at, sign = np.int64(by_code[bit]) * node.width, 2 * (mask >> bit & 1) - 1
        for slot in range(node.width):
            left[slot] += sign * sums[at + slot]
        if estimate_reaches(best[CUTOFF], node, totals, left, weight_of(node, left, 0)):
            consider(best, node, totals, left, feature, 0, ALL_SUBSETS, float(mask))


@section
def subset_sides(
    plan: Plan, categories: Categories, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray,
    variant: int, cut: float,
) -> bool:  # fmt: skip
    """Turn the codes in ``scratch.keys`` into 0 for left and 1 for right, but leave missing ones as they
    are. Returns whether those go left."""
    count = _sum_categories(categories, rows, scratch, node)
    if variant == ALL_SUBSETS:
        for index in range(count):
            categories.position[categories.by_code[index]] = 1 - (int(cut) >> index & 1)
        cut = 0.0
    else:
        slot = _heavy_channel(node, totals, plan.binary, variant)
        _order_categories(categories, scratch, node, count, slot)
    for cell in range(node.size):
        number = categories.cell_number[cell]
        goes_right = np.float64(categories.position[number] > cut)
        scratch.keys[cell] = goes_right if categories.codes[number] else np.inf
    return categories.position[categories.by_code[count - 1]] <= cut
