"""Absolute error on the CPU: follow the weighted median while the rows join one side.

Rows are entered at their position in the order of the target, in intervals of 1, 16, 256, .. positions, each
with its weight and amount. The median walks to its new position in the largest intervals that do not
overshoot: usually a step or two, and O(log n) at worst.
"""

import numpy as np

from gputree.formulas import criteria, fixed_point, splitting, stopping
from gputree.kernels.cpu.workspace import Medians, Node, Rows
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.ties import keep_best

BITS = 4
WEIGHT, AMOUNT = 0, 1


def n_intervals(n_rows: int) -> int:
    return n_rows + n_rows // 15 + 32


@section
def _seek_median(
    intervals: np.ndarray, size: int, position: int, below: int, amount: int, wanted: int
) -> tuple[int, int, int]:
    """Move to where the weight reaches ``wanted``. ``below`` and ``amount`` are the sums before it."""
    while below >= wanted or below + intervals[np.uint64(position), WEIGHT] < wanted:
        back = int(below >= wanted)
        shift, offset, interval = 0, 0, position - back
        while position & ((1 << (shift + BITS)) - 1) == 0 and size >> (shift + BITS):
            offset += (size >> shift) + 1
            larger = offset + (position >> (shift + BITS)) - back
            held = intervals[larger, WEIGHT]
            if below - held < wanted if back else below + held >= wanted:
                break
            shift, interval = shift + BITS, larger
        sign = 1 - 2 * back
        position += sign << shift
        below += sign * intervals[np.uint64(interval), WEIGHT]
        amount += sign * intervals[np.uint64(interval), AMOUNT]
    return position, below, amount


@large_section
def score_medians(
    best: np.ndarray, node: Node, medians: Medians, rows: Rows,
    keys: np.ndarray, places: np.ndarray, first: int, feature: int, direction: int, variant: int,
) -> None:  # fmt: skip
    """Try a split after each sorted cell, from ``first`` on, whose key differs from the next."""
    size, intervals, amounts, constrained = node.size, medians.intervals, rows.amounts, direction != 0
    medians.score[:size] = 0.0
    for output in range(len(medians.position)):
        positions, values = medians.position[output], medians.value[output, node.start : node.start + size]
        for side in range(2):  # the left sides growing from the first cell, then the right from the last
            for interval in range(size + size // 15 + 16):
                intervals[interval, WEIGHT] = intervals[interval, AMOUNT] = 0
            median, below, amount_below, weight, total = size // 2, 0, 0, 0, 0
            for step in range(size - side):
                at = np.uint64(size - 1 - step if side else step)
                place = places[at]
                position = np.int64(positions[place])
                row_weight, amount = amounts[0, place], amounts[1 + output, place]
                shift = offset = 0
                while size >> shift:
                    intervals[np.uint64(offset + (position >> shift)), WEIGHT] += row_weight
                    intervals[np.uint64(offset + (position >> shift)), AMOUNT] += amount
                    offset, shift = offset + (size >> shift) + 1, shift + BITS
                weight, total = weight + row_weight, total + amount
                below += row_weight * (position < median)
                amount_below += amount * (position < median)
                split = at - np.uint64(side)  # the split after this cell
                if step < size - 1 and keys[split] == keys[split + np.uint64(1)]:
                    continue
                half = (weight + 1) // 2
                median, below, amount_below = _seek_median(intervals, size, median, below, amount_below, half)
                deviation = fixed_point.absolute_deviation(
                    total - 2 * amount_below,
                    weight - 2 * below,
                    values[median],
                    node.unit,
                    rows.integer_weights,
                )
                if side:  # the last cell's left side is the whole node
                    fall = medians.deviation[size - 1] - medians.deviation[split] - deviation
                    medians.score[split] += float(max(0, fall))
                else:
                    medians.deviation[split] = deviation
                if constrained:
                    upper = _seek_median(intervals, size, median, below, amount_below, weight // 2 + 1)[0]
                    middle = splitting.halfway(values[median], values[upper])
                    medians.sides[side, split] = node.origin + middle

    weight = 0
    for cell in range(size - 1):
        weight += amounts[0, places[cell]]
        if cell < first or keys[cell] == keys[cell + 1]:
            continue
        left, right = (medians.sides[0, cell], medians.sides[1, cell]) if constrained else (0.0, 0.0)
        if (
            stopping.both_reach(weight, node.weight - weight, node.least_weight)
            and stopping.both_reach(cell + 1, size - 1 - cell, node.least_size)
            and stopping.keeps_order(direction, left, right, node.lower, node.upper)
        ):
            score = criteria.median_score(medians.score[cell], weight, node.weight - weight)
            middle = splitting.halfway(left, right)
            keep_best(best, node, score, feature, variant, keys[cell], middle, float(weight), 1.0)
