"""A node as kernels score it.

Its sums live in *slots*: an optional row count, then for regression the weight and each output, and for
classification each class. Row ``place`` adds ``amounts[addend, place]`` to slot ``slots[addend, place]``,
and addend 0 is always its weight.
"""

import numpy as np

from gputree.formulas.plan import Plan
from gputree.kernels.jit.compile import inline
from gputree.problem import Array


class Scoring:
    """What scoring needs to know of a node. Each device's records of nodes start with these fields."""

    code: int  # these four are the plan's
    bound: int
    is_rate: int
    classify: int
    counted: int  # 1 if slot 0 counts rows; otherwise weights settle min_samples_leaf too
    weights_end: int  # slots counted .. weights_end sum to the weight
    first_channel: int  # slots first_channel .. width are scored
    width: int
    size: int
    least_size: int
    weight: int
    least_weight: int
    key: int
    origin: float
    unit: float
    lower: float
    upper: float
    slack: float


@inline
def lay_out(plan: Plan, counted: int, n_first_classes: int, n_channels: int) -> tuple[int, int, int]:
    """``weights_end``, ``first_channel`` and ``width``, if the first output has this many of the channels."""
    if plan.classify:
        return counted + n_first_classes, counted + plan.first_scored, counted + n_channels
    return counted + 1, counted + 1, counted + 1 + n_channels


@inline
def weight_of(node: Scoring, sums: Array, at: int) -> int:
    """The weight of the slots that start at ``sums[at]``."""
    weight = 0
    for slot in range(node.counted, node.weights_end):
        weight += sums[np.uint64(at + slot)]
    return weight


@inline
def has_one_channel(node: Scoring) -> bool:
    """Whether the weight and the last slot tell all: one output, or two classes."""
    return node.width - node.counted == 2


@inline
def add_row(sums: Array, slots: Array, amounts: Array, place: int, sign: int) -> None:
    for addend in range(slots.shape[0]):
        cell = np.uint64(addend), np.uint64(place)
        sums[np.uint64(slots[cell])] += sign * amounts[cell]


@inline
def heavy_channel(node: Scoring, totals: Array, binary: bool, variant: int) -> int:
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
