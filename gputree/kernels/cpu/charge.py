"""The credit of subset splits on the CPU. ``growth/array/charge.py`` is the array form."""

import numpy as np

from gputree.formulas import charge
from gputree.formulas.plan import Plan
from gputree.kernels.charge import category_steps, first_channel, shares_of_steps
from gputree.kernels.cpu.summary import precise_sum
from gputree.kernels.cpu.workspace import Categories, Node, Rows, Scratch
from gputree.kernels.jit.numba_internals import large_section, section


@large_section
def measure_variation(plan: Plan, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray) -> None:
    """Fill in the node's two kinds of variation, and its rows' pulls."""
    terms, means, first = scratch.keys[: node.size], scratch.emphases, first_channel(node)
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
        steps = category_steps(
            node, totals, sums[number * node.width :], sizes[number], pulls[number], repeats
        )
        by_chance, explained = by_chance + steps[0], explained + steps[1]
    return shares_of_steps(plan, node, count, by_chance, explained, repeats)
