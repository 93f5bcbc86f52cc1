"""Searching one feature from its values: by sorting them, by category, or at a random threshold."""

import numpy as np

from gputree.formulas import splitting
from gputree.formulas.plan import Plan
from gputree.kernels.cpu.cells import read_stored, read_values
from gputree.kernels.cpu.medians import score_medians
from gputree.kernels.cpu.random_splits import draw_threshold, try_threshold
from gputree.kernels.cpu.scans import scan_range
from gputree.kernels.cpu.sorting import sort_cells
from gputree.kernels.cpu.subsets import search_subsets
from gputree.kernels.cpu.workspace import Categories, Data, Medians, Node, Rows, Scratch, Stored
from gputree.kernels.jit.numba_internals import section
from gputree.kernels.scan import consider
from gputree.kernels.sums import add_row


@section
def search_feature(
    plan: Plan, data: Data, stored: Stored | None, categories: Categories | None, medians: Medians | None,
    at_random: bool | None, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray, best: np.ndarray,
    feature: int,
) -> bool:  # fmt: skip
    """Search one feature from its values. Returns False if it is constant in the node."""
    keys, places, left, direction = scratch.keys, scratch.places, scratch.left, data.directions[feature]
    count = node.size  # of cells; the other rows are a sparse table's zeros
    if stored is not None and medians is None:
        order = rows.order[node.start : node.start + node.size]
        count = read_stored(stored, order, node.start, feature, keys, places)
        if count == 0:
            return False
    else:
        read_values(data, stored, rows, scratch, node, feature)

    if at_random is not None:
        varies, cut, missing_left = draw_threshold(keys, count, node, feature, data.n_categories[feature])
        if not varies:
            return False
        if medians is None:
            try_threshold(best, node, totals, rows, scratch, count, cut, missing_left, feature, direction)
            return True
        for cell in range(count):
            keys[cell] = not (missing_left if keys[cell] == np.inf else keys[cell] <= cut)
    elif categories is not None and data.n_categories[feature]:
        n_labels = data.n_categories[feature]
        return search_subsets(plan, categories, medians, rows, scratch, node, totals, best, feature, n_labels)

    sort_cells(keys, places, scratch.other_keys, scratch.other_places, scratch.tally, count)
    if count == node.size and keys[0] == keys[count - 1]:
        return False
    present = count
    while present and keys[present - 1] == np.inf:
        present -= 1
    n_variants = 2 if present < count else 1
    for variant in range(n_variants):
        if medians is not None:
            shift = (count - present) * variant  # the missing cells move to the front
            for cell in range(count):
                source = cell - shift if cell >= shift else present + cell
                scratch.other_keys[cell], scratch.other_places[cell] = keys[source], places[source]
            sorted_cells = scratch.other_keys, scratch.other_places
            score_medians(best, node, medians, rows, *sorted_cells, shift, feature, direction, variant)
            continue
        left[: node.width] = 0
        if variant == splitting.MISSING_LEFT:
            for cell in range(present, count):
                add_row(left, rows.slots, rows.amounts, places[cell], 1)
        negative = present
        if stored is not None and count < node.size:
            while negative and keys[negative - 1] > 0.0:
                negative -= 1
        scan_range(
            best, node, totals, data.targets, rows, scratch,
            0, negative, negative, feature, direction, variant,
        )  # fmt: skip
        if stored is not None and count < node.size:  # with the zeros, the left is all but what follows them
            for slot in range(node.width):
                left[slot] = totals[slot]
            right_end = present if variant == splitting.MISSING_LEFT else count
            for cell in range(negative, right_end):
                add_row(left, rows.slots, rows.amounts, places[cell], -1)
            consider(best, node, totals, left, feature, direction, variant, 0.0)
            scan_range(
                best, node, totals, data.targets, rows, scratch,
                negative, present, present, feature, direction, variant,
            )  # fmt: skip
    return True
