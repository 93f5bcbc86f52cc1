"""Scanning an open bin of a banked node, whose rows are usually found in order already."""

import numpy as np

from gputree.formulas.criteria import imbalance
from gputree.kernels.cpu.binned.bank import Banked, magnification, to_steps
from gputree.kernels.cpu.workspace import Data, Node, Scratch, Segment
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.matrix import value_at
from gputree.kernels.scan import consider
from gputree.kernels.ties import CUTOFF

SORTED_COST = 20  # of a row that must be sorted, in rows that are only looked at


@section
def presorting_pays(banked: Banked, segment: Segment, opened: np.ndarray, node: Node) -> bool:
    """Whether to look through the table's rows in these bins, rather than through the node's rows."""
    starts, n_listed = banked.bundles.sorted_starts[segment.feature], 0
    for candidate in opened:
        n_listed += starts[candidate - segment.start + 1] - starts[candidate - segment.start]
    return n_listed < node.size * (1.0 + SORTED_COST * n_listed / len(banked.marks))


@large_section
def list_members(banked: Banked, feature: int, code: int, members: np.ndarray) -> int:
    """The node's rows in one bucket, in order. Returns how many."""
    starts, marks, mark, count = (
        banked.bundles.sorted_starts[feature],
        banked.marks,
        banked.mark,
        np.uint64(0),
    )
    listed = banked.bundles.sorted_rows[starts[code] : starts[code + 1]]
    for cell in range(len(listed)):
        members[count] = row = listed[cell]
        count += np.uint64(marks[row] == mark)
    return int(np.int64(count))


@large_section
def scan_members(
    data: Data, banked: Banked, scratch: Scratch, members: np.ndarray, segment: Segment, node: Node,
    totals: np.ndarray, best: np.ndarray,
) -> None:  # fmt: skip
    """Try the splits between sorted rows, from the sums in ``scratch.left``. Only a likely one reads values."""
    left, feature, factor = scratch.left, segment.feature, magnification(banked.step, node)
    left_weight, left_sum, weight, total, cutoff = left[0], left[1], node.weight, totals[1], best[CUTOFF]
    for cell in range(len(members) - 1):
        row = members[cell]
        own_weight = np.int64(banked.weights[row]) if len(banked.weights) else 1
        left_weight += own_weight
        left_sum += (to_steps(banked.gradients[row], banked.step) - banked.lowest) * factor * own_weight
        on_left, on_right = float(left_weight), float(weight - left_weight)
        difference = imbalance(float(left_sum), float(total - left_sum), on_left, on_right)
        if difference * difference >= cutoff * on_left * on_right:
            cut = value_at(data.matrix, row, feature)
            if cut < value_at(data.matrix, members[cell + 1], feature):
                left[0], left[1] = left_weight, left_sum
                consider(best, node, totals, left, feature, data.directions[feature], segment.variant, cut)
                cutoff = best[CUTOFF]
