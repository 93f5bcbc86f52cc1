"""Subset splits on the CPU. ``growth/array/subsets.py`` defines which are tried, and in what order."""

import numpy as np

from gputree.formulas import charge, criteria, splitting
from gputree.formulas.plan import Plan
from gputree.formulas.splitting import ALL_SUBSETS, N_VARIANTS, PACKED
from gputree.kernels import switches
from gputree.kernels.bounds import estimate_reaches
from gputree.kernels.cpu.categories import order_categories, sum_categories
from gputree.kernels.cpu.charge import chance_and_explained
from gputree.kernels.cpu.median_subsets import measure_falls
from gputree.kernels.cpu.medians import score_medians
from gputree.kernels.cpu.sorting import sort_cells
from gputree.kernels.cpu.workspace import Categories, Medians, Node, Rows, Scratch
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.scan import are_large_enough, consider
from gputree.kernels.sums import weight_of
from gputree.kernels.ties import CUTOFF, SCORE, forget, keep_best, offer


@section
def search_subsets(
    plan: Plan, categories: Categories, medians: Medians | None, rows: Rows, scratch: Scratch,
    node: Node, totals: np.ndarray, best: np.ndarray, feature: int, n_labels: int,
) -> bool:  # fmt: skip
    """Offer ``best`` each variant's best split, charged. Returns False if the feature is constant."""
    count, credit = sum_categories(categories, rows, scratch, node), 1.0
    if count == 1:
        return False
    chance = 0.0
    if charge.is_charged(plan, n_labels):
        chance, explained = chance_and_explained(plan, categories, rows, node, totals, count, n_labels)
        credit = charge.credit(plan, explained, chance, n_labels) if medians is None else 1.0
        if credit == 0.0:
            return True
    try_variants(
        plan, categories, medians, rows, scratch, node, totals, best, feature, n_labels, count, chance, credit
    )
    return True


@section
def try_variants(
    plan: Plan, categories: Categories, medians: Medians | None, rows: Rows, scratch: Scratch, node: Node,
    totals: np.ndarray, best: np.ndarray, feature: int, n_labels: int, count: int, chance: float,
    credit: float,
) -> None:  # fmt: skip
    """For ``count`` summed categories. With medians, each split's credit follows from ``chance``."""
    own, exhaustive, is_stuck = categories.best, splitting.tries_all_subsets(plan, count), False
    for variant in range(ALL_SUBSETS if exhaustive else 0, N_VARIANTS if exhaustive else ALL_SUBSETS):
        forget(own)
        own[CUTOFF] = best[CUTOFF] / credit
        if exhaustive:
            if medians is not None:
                measure_falls(categories, medians, rows, scratch, node, count)
            _try_all_subsets(own, node, totals, scratch.left, categories, medians, count, feature)
        elif (variant != PACKED or is_stuck) and order_categories(
            plan, categories, scratch, node, totals, count, variant
        ):
            if variant == 0 and splitting.limits_leaves(plan):
                is_stuck = not _has_a_cut(node, categories.sums, scratch.places[:count])
            _try_order(own, node, totals, categories, medians, rows, scratch, count, feature, variant)
        if medians is not None:
            gain = switches.gain(plan.code, own[SCORE], float(node.weight), node.unit)
            credit = charge.credit(plan, gain * plan.gain_factor / node.impurity, chance, n_labels)
        offer(best, node, own, credit)


@section
def _has_a_cut(node: Node, sums: np.ndarray, order: np.ndarray) -> bool:
    weight = size = 0
    for number in order:
        at = int(np.int64(number)) * node.width
        weight, size = weight + weight_of(node, sums, at), size + sums[at]
        if are_large_enough(node, weight, size):
            return True
    return False


@large_section
def _try_order(
    best: np.ndarray, node: Node, totals: np.ndarray, categories: Categories, medians: Medians | None,
    rows: Rows, scratch: Scratch, count: int, feature: int, variant: int,
) -> None:  # fmt: skip
    keys, places, left, sums = scratch.keys, scratch.places, scratch.left, categories.sums
    if medians is not None:
        for cell in range(node.size):
            keys[cell], places[cell] = categories.position[categories.cell_number[cell]], node.start + cell
        sort_cells(keys, places, scratch.other_keys, scratch.other_places, scratch.tally, node.size)
        score_medians(best, node, medians, rows, keys, places, 0, feature, 0, variant)
        return
    left[: node.width] = 0
    for index in range(count - 1):
        if scratch.halt[0]:
            break
        for slot in range(node.width):
            left[slot] += sums[places[index] * np.uint64(node.width) + np.uint64(slot)]
        if estimate_reaches(best[CUTOFF], node, totals, left, weight_of(node, left, 0)):
            consider(best, node, totals, left, feature, 0, variant, float(index))


@large_section
def _try_all_subsets(
    best: np.ndarray, node: Node, totals: np.ndarray, left: np.ndarray, categories: Categories,
    medians: Medians | None, count: int, feature: int,
) -> None:  # fmt: skip
    """In Gray code order, where each subset differs from the last by one category."""
    left[: node.width] = 0
    mask, sums = 0, categories.sums
    for step in range(1, 1 << (count - 1)):
        bit = 0
        while not step >> bit & 1:
            bit += 1
        mask ^= 1 << bit
        at, sign = np.int64(categories.by_code[bit]) * node.width, 2 * (mask >> bit & 1) - 1
        for slot in range(node.width):
            left[slot] += sign * sums[at + slot]
        weight = weight_of(node, left, 0)
        if medians is not None:
            if are_large_enough(node, weight, left[0]):
                score = criteria.median_score(medians.falls[mask], weight, node.weight - weight)
                keep_best(best, node, score, feature, ALL_SUBSETS, float(mask), 0.0, float(weight), 1.0)
        elif estimate_reaches(best[CUTOFF], node, totals, left, weight):
            consider(best, node, totals, left, feature, 0, ALL_SUBSETS, float(mask))


@section
def place_categories(
    plan: Plan, categories: Categories, scratch: Scratch, node: Node, totals: np.ndarray, count: int,
    variant: int, cut: float,
) -> float:  # fmt: skip
    """Fill in ``categories.position`` for a split. Returns the last position on its left."""
    if variant == ALL_SUBSETS:
        for index in range(count):
            categories.position[categories.by_code[index]] = 1 - (int(cut) >> index & 1)
        return 0.0
    order_categories(plan, categories, scratch, node, totals, count, variant)
    return cut


@section
def subset_sides(
    plan: Plan, categories: Categories, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray,
    variant: int, cut: float,
) -> bool:  # fmt: skip
    """Turn the codes in ``scratch.keys`` into 0 for left and 1 for right, but leave missing ones as they
    are. Returns whether those go left."""
    count = sum_categories(categories, rows, scratch, node)
    cut = place_categories(plan, categories, scratch, node, totals, count, variant, cut)
    for cell in range(node.size):
        number = categories.cell_number[cell]
        goes_right = np.float64(categories.position[number] > cut)
        scratch.keys[cell] = goes_right if categories.codes[number] else np.inf
    return categories.position[categories.by_code[count - 1]] <= cut
