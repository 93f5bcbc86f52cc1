"""The credit of subset splits on the CPU. ``growth/array/charge.py`` is the array form."""

import numpy as np

from gputree.formulas import charge
from gputree.formulas.plan import Plan
from gputree.kernels.cpu.summary import precise_sum
from gputree.kernels.cpu.workspace import Categories, Node, Rows, Scratch
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.sums import weight_of


@section
def _first_channel(node: Node) -> int:
    """Two classes both count here, though only one may be scored."""
    return node.counted if node.classify else node.first_channel


@large_section
def measure_variation(plan: Plan, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray) -> None:
    """Fill in the node's two kinds of variation, and its rows' pulls."""
    terms, means, first = scratch.keys[: node.size], scratch.emphases, _first_channel(node)
    weights, squares = rows.amounts[0, node.start :], 0.0
    for slot in range(first, node.width):
        means[slot] = float(totals[slot]) / float(node.weight)
        squares += means[slot] * means[slot]
    terms[:] = plan.by_median
    for output in range(0 if plan.by_median else plan.n_outputs):
        if plan.classify:
            slots = rows.slots[output, node.start :]
            for cell in range(node.size):
                terms[cell] += means[slots[cell]]
        else:
            amounts, mean = rows.amounts[1 + output, node.start :], means[first + output]
            for cell in range(node.size):
                terms[cell] += charge.squared_distance(amounts[cell], weights[cell], mean)
    if plan.classify:
        for cell in range(node.size):
            terms[cell] = charge.class_residual(plan, squares, terms[cell])
    node.variation = node.pull = _sum_weighted(terms, weights)
    if len(rows.weights):
        node.pull = _sum_weighted(terms, weights)
    pulls, pull = rows.pulls[node.start :], node.pull
    for cell in range(node.size):
        pulls[cell] = charge.pull_steps(terms[cell], pull)


@section
def _sum_weighted(terms: np.ndarray, weights: np.ndarray) -> float:
    """Multiply the terms by the weights in place, and sum them."""
    largest = 0.0
    for cell in range(len(terms)):
        terms[cell] *= float(weights[cell])
        largest = max(largest, terms[cell])
    return precise_sum(terms, largest)


@large_section
def chance_and_explained(
    plan: Plan, categories: Categories, rows: Rows, node: Node, totals: np.ndarray, count: int, n_labels: int
) -> tuple[float, float]:
    """The shares of the node's variation that its ``count`` categories would explain by chance, and do."""
    repeats, sums = charge.repeats_rows(rows.integer_weights, n_labels), categories.sums
    pulls, sizes, row_pulls = categories.loads[0], categories.loads[1], rows.pulls[node.start :]
    if not repeats:
        pulls[:count] = sizes[:count] = 0
        for cell in range(node.size):
            pulls[categories.cell_number[cell]] += row_pulls[cell]
            sizes[categories.cell_number[cell]] += 1
    by_chance = explained = 0
    for number in range(count):
        at = number * node.width
        weight, squares = weight_of(node, sums, at), 0.0
        for slot in range(_first_channel(node), node.width):
            squares += charge.squared_distance(
                sums[at + slot], weight, float(totals[slot]) / float(node.weight)
            )
        if repeats:
            explained += charge.explained_steps(squares, weight, weight, node.variation)
        else:
            explained += charge.explained_steps(squares, weight, sizes[number], node.pull)
            by_chance += charge.chance_steps(pulls[number], sizes[number], node.size)
    if repeats:
        return charge.chance_of_repeats(count, node.weight), explained / charge.SHARE_STEPS
    return charge.chance_of_pulls(
        plan, by_chance, node.size, node.weight, node.pull
    ), explained / charge.SHARE_STEPS
