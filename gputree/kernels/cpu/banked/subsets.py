"""Subset splits of a banked node. The categories' sums are its bins, unless they are too many for a byte."""

import numpy as np

from gputree.formulas import charge
from gputree.formulas.plan import Plan
from gputree.kernels.cpu.banked.workspace import BY_VALUE, Work
from gputree.kernels.cpu.binned.bank import magnification
from gputree.kernels.cpu.categories import sum_categories
from gputree.kernels.cpu.cells import read_dense
from gputree.kernels.cpu.charge import chance_and_explained, measure_variation
from gputree.kernels.cpu.subsets import place_categories, try_variants
from gputree.kernels.cpu.workspace import Categories, Data, Node, Rows, Scratch
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.ties import BEST_FIELDS, CUT, FEATURE, VARIANT
from gputree.problem import MAX_CATEGORIES


@large_section
def search_categories(
    plan: Plan, data: Data, work: Work, rows: Rows, scratch: Scratch, categories: Categories, number: int,
    best: np.ndarray,
) -> None:  # fmt: skip
    """The charge takes passes over the rows, so it is measured only for a split that would win without it."""
    node, totals, trial = work.states[number], work.totals[number], work.best[number]
    is_measured = False
    for feature in range(plan.n_features):
        n_labels = data.n_categories[feature]
        count = _sum_categories(data, work, rows, scratch, categories, number, feature) if n_labels else 0
        if count < 2:
            continue
        for field in range(BEST_FIELDS):
            trial[field] = best[field]
        for is_trial in (True, False):
            credit = 1.0
            if not is_trial and charge.is_charged(plan, n_labels):
                if not is_measured:
                    _place_amounts(work, rows, number)
                    measure_variation(plan, rows, scratch, node, totals)
                credit, is_measured = (
                    _credit(plan, data, rows, scratch, categories, node, totals, feature, count),
                    True,
                )
            if credit:
                try_variants(
                    plan, categories, None, rows, scratch, node, totals, trial if is_trial else best, feature,
                    n_labels, count, 0.0, credit,
                )  # fmt: skip
            if trial[FEATURE] != feature:
                break


@section
def _credit(
    plan: Plan, data: Data, rows: Rows, scratch: Scratch, categories: Categories, node: Node,
    totals: np.ndarray, feature: int, count: int,
) -> float:  # fmt: skip
    n_labels, codes = data.n_categories[feature], data.buckets.codes
    if data.buckets.exact[feature] and not charge.repeats_rows(True, n_labels):
        order = rows.order[node.start : node.start + node.size]
        for cell in range(len(order)):
            categories.cell_number[cell] = scratch.bin_ends[codes[order[cell], np.uint64(feature)]]
    chance, explained = chance_and_explained(plan, categories, rows, node, totals, count, n_labels)
    return charge.credit(plan, explained, chance, n_labels)


@large_section
def _sum_categories(
    data: Data, work: Work, rows: Rows, scratch: Scratch, categories: Categories, number: int, feature: int
) -> int:
    """As ``sum_categories`` does. From bins, it leaves each one's number in ``scratch.bin_ends``."""
    node, branch, job = work.states[number], work.branches[number], work.job[0]
    if not data.buckets.exact[feature]:
        _place_amounts(work, rows, number)
        read_dense(data, rows.order[node.start : node.start + node.size], feature, scratch.keys)
        return sum_categories(categories, rows, scratch, node)
    bins, count = work.bank[branch.histogram, 2 * work.bundles.first_bin[feature] :], 0
    n_codes, factor = data.buckets.last_code[feature] + 1, magnification(job.step, node)
    for at in range(1, n_codes + 1):
        code = at if at < n_codes else 0  # the missing values come last
        weight = bins[2 * code + 1] & (1 << job.weight_bits) - 1
        if weight:
            categories.codes[count] = int(data.buckets.low[feature, code]) + 1 if code else 0
            categories.sums[2 * count] = weight
            categories.sums[2 * count + 1] = (bins[2 * code] - weight * branch.lowest) * factor
            categories.by_code[count] = scratch.bin_ends[code] = count
            count += 1
    return count


@large_section
def _place_amounts(work: Work, rows: Rows, number: int) -> None:
    """Fill in the node's ``rows.amounts``, which otherwise go unused."""
    node, lowest = work.states[number], work.branches[number].lowest
    steps = work.steps[work.nodes[number].depth & 1, node.start : node.start + node.size]
    weights, amounts, order = (
        rows.amounts[0, node.start :],
        rows.amounts[1, node.start :],
        rows.order[node.start :],
    )
    factor = magnification(work.job[0].step, node)
    for cell in range(len(steps)):
        amounts[cell] = (steps[cell] - lowest) * factor
    for cell in range(len(steps) if len(work.weights) else 0):
        weights[cell] = np.int64(work.weights[order[cell]])
        amounts[cell] *= weights[cell]


@section
def choose_sides(
    plan: Plan, data: Data, work: Work, rows: Rows, scratch: Scratch, categories: Categories
) -> None:
    """Of each category, and so of each code of the feature's bundle."""
    job, bundles = work.job[0], work.bundles
    best, node, totals = work.best[job.parent], work.states[job.parent], work.totals[job.parent]
    feature = int(best[FEATURE])
    job.n_categories = count = _sum_categories(data, work, rows, scratch, categories, job.parent, feature)
    cut = place_categories(plan, categories, scratch, node, totals, count, int(best[VARIANT]), best[CUT])
    for number in range(count):
        work.label_sides[categories.codes[number]] = categories.position[number] > cut
    work.nodes[job.parent].saw_missing = categories.codes[categories.by_code[count - 1]] == 0
    work.nodes[job.parent].missing_left = not work.label_sides[0]
    for bundled in range(bundles.n_codes[bundles.bundle_of[feature]]):
        code = bundles.code_of[feature, bundled]
        label = int(data.buckets.low[feature, code]) + 1 if code else 0
        work.sides[bundled] = work.label_sides[label] if data.buckets.exact[feature] or not code else BY_VALUE


@section
def list_subset(work: Work, categories: Categories) -> None:
    """The latest split's categories that oppose the missing values, as ``build_tree`` takes them."""
    job = work.job[0]
    record = work.nodes[job.parent]
    for label in categories.codes[: job.n_categories]:
        if label and work.label_sides[label] == record.missing_left:
            work.listed[job.n_listed] = np.int64(record.boundary) * MAX_CATEGORIES + np.int64(label) - 1
            job.n_listed += 1
