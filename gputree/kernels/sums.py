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
    """What scoring needs to know of a node. A CPU keeps these fields in a record, and a GPU in a tuple."""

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
        sums[slots[addend, place]] += sign * amounts[addend, place]
