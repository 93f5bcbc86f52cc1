"""A batch of candidate splits of one node, with the exact sums on their left, found without sorting.

Each candidate is an *entry*, and slot s of entry e is ``sums[s * stride + e]``. A *segment* is the entries
of one feature with its missing values on one side, padded to whole lanes. There are two kinds:

- Binned. The rows are added into bins of ``1 << shift`` bucket codes, and a running sum makes entry b the
  split after bin b. Entry 0 is no split: it holds the missing values if they go left.
- Paired, for small nodes. Entry i is the split after row i's value, summed by comparing all pairs of rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree.kernels.lanes import WIDTH, load, pick, prefetch, running_sum, spread, store
from gputree.kernels.launch import helper, keep_apart
from gputree.kernels.sections import section

SEGMENT = np.dtype([(name, np.int64) for name in ("feature", "start", "stop", "shift", "variant", "bounded")])
PAIRED = -1  # as a shift
GROUP = 8  # features whose bins stay in the first-level cache together
AHEAD = 12  # rows
BLOCK = 2048  # rows whose codes stay in the cache from one group of features to the next


@section
def padded(count: int) -> int:
    return (count + WIDTH - 1) & -WIDTH


@section
def bin_of(code: Any, shift: Any) -> Any:
    """Bin 0 has only code 0, the missing values. Both arguments are unsigned."""
    return (code + ((np.uint64(1) << shift) - np.uint64(1))) >> shift


@helper
def fill_bins(
    sums: np.ndarray, stride: int, targets: np.ndarray, shift: int, node: Any,
    codes: np.ndarray, order: np.ndarray, slots: np.ndarray, amounts: np.ndarray,
) -> None:  # fmt: skip
    """Add the node's rows into bins. Each row of ``targets`` is a feature and the entry of its code 0."""
    keep_apart()
    step, plane_size, stop = np.uint64(shift), np.uint64(stride), node.start + node.size
    last, entry = np.uint64(stop - 1), 0
    n_groups = (len(targets) + GROUP - 1) // GROUP
    while entry < len(slots):
        both = entry == 0 and not node.classify  # a regression's weight and first output share a pass
        row_slots, first, second = slots[entry], amounts[entry], amounts[entry + both]
        for block in range(node.start, stop, BLOCK):
            for number in range(n_groups):
                group = targets[len(targets) * number // n_groups : len(targets) * (number + 1) // n_groups]
                for place in range(np.uint64(block), np.uint64(min(block + BLOCK, stop))):
                    prefetch(codes[order[min(place + np.uint64(AHEAD), last)]], group[0, 0])
                    row, plane = codes[order[place]], row_slots[place] * plane_size
                    amount, output = first[place], second[place]
                    if shift:  # large nodes have none, and a loop of their own spares them the arithmetic
                        _add_row(sums, plane, plane_size, group, row, step, amount, output, both)
                    else:
                        _add_row(sums, plane, plane_size, group, row, np.uint64(0), amount, output, both)
        entry += 1 + both


@section
def _add_row(
    sums: np.ndarray,
    plane: Any,
    plane_size: Any,
    group: np.ndarray,
    codes: np.ndarray,
    shift: Any,
    amount: int,
    output: int,
    both: bool,
) -> None:
    for index in range(GROUP):
        if index == len(group):
            break
        at = plane + group[index, 1] + bin_of(codes[group[index, 0]], shift)
        sums[at] += amount
        if both:
            sums[at + plane_size] += output


@section
def sum_bins(sums: np.ndarray, stride: int, width: int, start: int, stop: int) -> None:
    for slot in range(width):
        so_far = spread(0)
        for at in range(slot * stride + start, slot * stride + stop, WIDTH):
            so_far = running_sum(so_far, load(sums, at))
            store(sums, at, so_far)


@helper
def list_by_slot(
    members: np.ndarray, bounds: np.ndarray, node: Any, slots: np.ndarray, amounts: np.ndarray
) -> None:
    """Slot s sums ``members[bounds[s] : bounds[s + 1]]``, each a row's number in the node and an amount."""
    keep_apart()
    bounds[: node.width + 2] = 0
    places = range(np.uint64(node.start), np.uint64(node.start + node.size))
    for entry in range(len(slots)):
        for place in places:
            bounds[slots[entry, place] + np.uint64(2)] += 1
    for slot in range(node.width):
        bounds[slot + 2] += bounds[slot + 1]
    for entry in range(len(slots)):
        for place in places:
            following = slots[entry, place] + np.uint64(1)
            at = np.uint64(bounds[following])
            members[at, 0], members[at, 1] = place - np.uint64(node.start), amounts[entry, place]
            bounds[following] += 1


@section
def sum_pairs(
    sums: np.ndarray, stride: int, node: Any, keys: np.ndarray, segment: Any,
    amounts: np.ndarray, members: np.ndarray, bounds: np.ndarray,
) -> None:  # fmt: skip
    """The segment's range of ``keys`` holds the rows' values."""
    start = segment.start
    for at in range(start, segment.stop, WIDTH):
        cuts = load(keys, at)
        if node.width == 2 and not node.classify:
            weight = output = spread(0)
            for cell in range(node.size):
                on_left, place = cuts >= keys[np.uint64(start + cell)], np.uint64(node.start + cell)
                weight = pick(on_left, weight + amounts[0, place], weight)
                output = pick(on_left, output + amounts[1, place], output)
            store(sums, at, weight)
            store(sums, stride + at, output)
            continue
        for slot in range(node.width):
            left = spread(0)
            for member in range(np.uint64(bounds[slot]), np.uint64(bounds[slot + 1])):
                on_left = cuts >= keys[np.uint64(start + members[member, 0])]
                left = pick(on_left, left + members[member, 1], left)
            store(sums, slot * stride + at, left)
