"""What a node's categories explain, on either device. ``formulas/charge.py`` has the terms."""

from typing import Any

from gputree.formulas import charge
from gputree.formulas.plan import Plan
from gputree.kernels.jit.compile import inline
from gputree.kernels.sums import Scoring, weight_of
from gputree.problem import Array


@inline
def first_channel(node: Scoring) -> int:
    """Two classes both count here, though only one may be scored."""
    return node.counted if node.classify else node.first_channel


@inline
def category_steps(
    node: Any, totals: Array, sums: Array, size: int, pull: int, repeats: bool
) -> tuple[int, int]:
    """One category's part of what would be explained by chance, and of what is."""
    weight, squares = weight_of(node, sums, 0), 0.0
    for slot in range(first_channel(node), node.width):
        squares += charge.squared_distance(sums[slot], weight, float(totals[slot]) / float(node.weight))
    if repeats:
        return 0, charge.explained_steps(squares, weight, weight, node.variation)
    return charge.chance_steps(pull, size, node.size), charge.explained_steps(
        squares, weight, size, node.pull
    )


@inline
def shares_of_steps(
    plan: Plan, node: Any, count: int, by_chance: int, explained: int, repeats: bool
) -> tuple[float, float]:
    """The shares of the node's variation that its ``count`` categories would explain by chance, and do."""
    if repeats:
        chance = charge.chance_of_repeats(count, node.weight)
    else:
        chance = charge.chance_of_pulls(plan, by_chance, node.size, node.weight, node.pull)
    return chance, explained / charge.SHARE_STEPS
