"""A banked node's summary. It equals ``cpu/summary.py``'s, but most of it follows from sums at hand."""

import numpy as np

from gputree.formulas import fixed_point
from gputree.formulas.criteria import squared_error
from gputree.formulas.plan import Plan
from gputree.kernels.cpu.banked.workspace import CHUNK, ERRORS, HIGHEST, LOWEST, TOTAL, Work
from gputree.kernels.cpu.binned.bank import fine_steps, magnification, to_steps, to_value
from gputree.kernels.cpu.summary import conclude
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.records import take_rules
from gputree.kernels.sums import lay_out

FAR = 1 << 62


@section
def forget_findings(work: Work) -> None:
    for worker in range(len(work.findings)):
        work.findings[worker, :] = 0
        for side in range(2):
            work.findings[worker, 3 * side + LOWEST], work.findings[worker, 3 * side + HIGHEST] = FAR, -FAR
        work.gaps[worker, 0], work.gaps[worker, 1] = -np.inf, np.inf


@large_section
def note_range(findings: np.ndarray, order: np.ndarray, steps: np.ndarray, weights: np.ndarray) -> None:
    """Add some rows to one side's findings."""
    lowest, highest, total = findings[LOWEST], findings[HIGHEST], 0
    for cell in range(len(steps)):
        lowest, highest, total = min(lowest, steps[cell]), max(highest, steps[cell]), total + steps[cell]
    for cell in range(len(steps) if len(weights) else 0):
        total += (np.int64(weights[order[cell]]) - 1) * steps[cell]
    findings[LOWEST], findings[HIGHEST], findings[TOTAL] = lowest, highest, findings[TOTAL] + total


@section
def load_rows(work: Work, item: int, worker: int) -> None:
    """Start the root with a chunk of the sample."""
    start, stop = item * CHUNK, min(item * CHUNK + CHUNK, work.job[0].size)
    order, steps, sample = work.order[0, start:stop], work.steps[0, start:stop], work.sample[start:stop]
    if work.job[0].size == len(work.marks):  # without an index, this runs in vector registers
        own, marks = work.row_steps[start:stop], work.marks[start:stop]
        for cell in range(len(order)):
            order[cell], steps[cell], marks[cell] = start + cell, own[cell], 0
    else:
        for cell in range(len(order)):
            order[cell], steps[cell], work.marks[sample[cell]] = sample[cell], work.row_steps[sample[cell]], 0
    note_range(work.findings[worker], order, steps, work.weights)


@section
def summarise(plan: Plan, work: Work, number: int, side: int, weight: int) -> None:
    """All but the impurity, from the findings."""
    record, node, branch, job = work.nodes[number], work.states[number], work.branches[number], work.job[0]
    branch.lowest, branch.highest, branch.total, branch.left_child = FAR, -FAR, 0, 0
    for worker in range(len(work.findings)):
        found = work.findings[worker, 3 * side :]
        branch.lowest, branch.highest = min(branch.lowest, found[LOWEST]), max(branch.highest, found[HIGHEST])
        branch.total += found[TOTAL]
    low, high = to_value(branch.lowest, job.step), to_value(branch.highest, job.step)

    take_rules(plan, record, node, 0)
    node.weight, node.precise_weight, node.weight_unit = weight, float(weight), 1.0
    node.weights_end, node.first_channel, node.width = lay_out(plan, 0, 0, 1)
    node.origin, node.unit = low, fixed_point.value_unit(high - low, weight)
    node.gain_unit, node.largest = node.unit, fixed_point.largest_amount(high - low, node.unit)
    work.totals[number, 0] = weight
    work.totals[number, 1] = (
        (branch.total - weight * branch.lowest) * magnification(job.step, node) if low < high else 0
    )

    branch.anchor = anchor = fixed_point.summary_origin(False, low, high)
    mean = float(branch.total - weight * to_steps(anchor, job.step)) / float(weight) * job.step
    branch.centre = centre = min(max(mean, low - anchor), high - anchor)
    work.values[number, 0] = min(max(anchor + centre, low), high)
    worst = max(squared_error(low - anchor, centre), squared_error(high - anchor, centre))
    branch.error_unit = fixed_point.value_unit(worst, weight)
    conclude(plan, record, node, work.totals[number], low == high, float(job.weight), len(work.weights) > 0)


@large_section
def sum_errors(work: Work, number: int, chunk: int, findings: np.ndarray, side: int) -> None:
    """Add a chunk of a node's squared errors to the findings."""
    record, branch, step, total = work.nodes[number], work.branches[number], work.job[0].step, 0
    start, stop = record.start + chunk * CHUNK, record.start + min(chunk * CHUNK + CHUNK, record.size)
    order, steps = work.order[record.depth & 1, start:stop], work.steps[record.depth & 1, start:stop]
    anchor, centre, unit = branch.anchor, branch.centre, branch.error_unit
    weights, weight = work.weights, work.states[number].weight
    for cell in range(len(steps)):
        error = fine_steps(squared_error(to_value(steps[cell], step) - anchor, centre), unit, weight)
        total += error * np.int64(weights[order[cell]]) if len(weights) else error
    findings[ERRORS + side] += total


@section
def set_impurity(work: Work, number: int, side: int) -> None:
    total = 0
    for worker in range(len(work.findings)):
        total += work.findings[worker, ERRORS + side]
    mean = float(total) / work.states[number].precise_weight
    work.nodes[number].impurity = fixed_point.from_steps(mean, work.branches[number].error_unit)
