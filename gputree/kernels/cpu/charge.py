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
    """Fill in the node's variation and heaviest weight, and its rows' pulls."""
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
    largest = heaviest = 0.0
    for cell in range(node.size):
        terms[cell] *= float(weights[cell])
        largest, heaviest = max(largest, terms[cell]), max(heaviest, float(weights[cell]))
    variation, pulls = precise_sum(terms, largest), rows.pulls[node.start :]
    for cell in range(node.size):
        pulls[cell] = charge.row_pull(terms[cell], variation, weights[cell], heaviest)
    node.variation, node.heaviest = variation, heaviest


@section
def chance_share(categories: Categories, rows: Rows, node: Node, count: int, n_labels: int) -> float:
    """The share of the node's variation that its ``count`` categories would explain by chance."""
    steps, pulls, row_pulls = 0, categories.loads[0], rows.pulls[node.start :]
    if charge.needs_pulls(rows.integer_weights, n_labels):
        pulls[:count] = 0
        for cell in range(node.size):
            pulls[categories.cell_number[cell]] += row_pulls[cell]
        for number in range(count):
            weight = weight_of(node, categories.sums, number * node.width)
            steps += charge.chance_steps(pulls[number], weight, node.weight, node.heaviest)
    return charge.chance_share(steps, rows.integer_weights, n_labels, count, node.size, node.weight)


@section
def explained_share(categories: Categories, node: Node, totals: np.ndarray, count: int) -> float:
    """The share of the node's variation that its ``count`` categories explain."""
    steps, sums = 0, categories.sums
    for at in range(0, count * node.width, node.width):
        weight, squares = weight_of(node, sums, at), 0.0
        for slot in range(_first_channel(node), node.width):
            mean = float(totals[slot]) / float(node.weight)
            squares += charge.squared_distance(sums[at + slot], weight, mean)
        steps += charge.explained_steps(squares, weight, node.variation)
    return float(steps) / charge.SHARE_STEPS
