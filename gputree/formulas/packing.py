"""Dividing categories so that both sides are large enough for a leaf, when no sorted order does."""

from gputree.formulas.elementwise import formula
from gputree.problem import Array

PACKING_STEPS = 8192  # the problem is NP-hard; these settle every case of up to 12 categories


@formula
def pack(weights: Array, sizes: Array, most_weight: int, most_size: int, sides: Array) -> bool:
    """Fill ``sides`` with 0 and 1 so that neither holds more than the limits. Returns whether it could.

    A depth-first search on plain numbers, which is quickest if the heaviest categories come first.
    """
    at = side = weight = size = right_weight = right_size = 0
    for _ in range(2 * len(weights) + PACKING_STEPS):
        if side == 2:  # this category fits on neither side, so move the last one
            at -= 1
            if at < 1:  # moving the first would mirror what has been tried
                return False
            side, sign = sides[at], -1
        else:
            held_weight = right_weight if side else weight - right_weight
            held_size = right_size if side else size - right_size
            sign = int(held_weight + weights[at] <= most_weight and held_size + sizes[at] <= most_size)
        weight, size = weight + sign * weights[at], size + sign * sizes[at]
        right_weight, right_size = (
            right_weight + sign * side * weights[at],
            right_size + sign * side * sizes[at],
        )
        if sign == 1:
            sides[at] = side
            at, side = at + 1, 0
            if at == len(weights):
                return True
        else:
            side += 1
    return False
