"""The CPU's search of one node: the quickest exact method for each feature."""

import numpy as np

from gputree.formulas.criteria import NO_BOUND
from gputree.formulas.plan import Plan
from gputree.kernels.cpu.binned.histogram import PAIRED
from gputree.kernels.cpu.binned.search import capacity_for, search_histograms
from gputree.kernels.cpu.binned.tails import bound_tails, list_rivals
from gputree.kernels.cpu.by_value import search_feature
from gputree.kernels.cpu.draws import draw, keep_winner
from gputree.kernels.cpu.random_splits import LANE_FEATURES, LANE_ROWS, try_in_lanes
from gputree.kernels.cpu.workspace import Categories, Data, Extras, Medians, Node, Rows, Scratch, Stored
from gputree.kernels.jit.numba_internals import section
from gputree.kernels.jit.simd import WIDTH
from gputree.kernels.sums import has_one_channel
from gputree.kernels.ties import CUTOFF, FEATURE

PAIRED_ROWS = 48  # the most rows for which comparing all pairs beats bins
SUMS_PER_ROW = 5  # bins x slots that a row repays
MOST_SUMS_PER_ROW = 24  # beyond which sorting is quicker
MANY_OUTPUTS = 32  # beyond which a bin's bound, from the worst case of each, rules out too little
BY_PAIRS, FINE, COARSE, BY_VALUE = range(4)  # methods, and the rows of ``Scratch.features``


@section
def search(
    plan: Plan, data: Data, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray, best: np.ndarray,
    first: int, last: int, persist: bool, extras: Extras,
) -> None:  # fmt: skip
    """Offer ``best`` the splits of a range of the node's draws. The first range also covers the tails.

    With ``persist``, draw further features one by one while there is no split.
    """
    features, tails = scratch.features[BY_VALUE], data.tails
    count = draw(features, plan, tails.plain, scratch, node, first, last)
    rivals_wait = first == 0 and len(tails.starts) > 0
    if rivals_wait:
        features[count] = bound_tails(tails, rows, scratch.tail_sums, scratch.emphases, node, totals)
        count += features[count] >= 0
    all_tie = node.size == 2 and not plan.monotonic and (plan.by_median or plan.bound != NO_BOUND)
    while True:
        if count and all_tie and extras.stored is None:
            count = keep_winner(plan, data, features[:count], rows.order[node.start :], node.key)
        if count:
            _search_listed(plan, data, rows, scratch, node, totals, best, count, *extras[:])
        if rivals_wait:
            count, rivals_wait = list_rivals(tails, scratch.tail_sums, best[CUTOFF], features), False
        elif persist and best[FEATURE] < 0 and last < plan.n_features:
            count, last = draw(features, plan, tails.plain, scratch, node, last, last + 1), last + 1
        else:
            return


@section
def _search_listed(
    plan: Plan, data: Data, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray, best: np.ndarray,
    count: int, stored: Stored | None, categories: Categories | None, medians: Medians | None,
    at_random: bool | None, by_histogram: bool | None,
) -> None:  # fmt: skip
    """Search the first ``count`` features of the BY_VALUE list, moving those that it can to other lists."""
    features, n_listed = scratch.features, scratch.n_listed
    n_listed[FINE], n_listed[COARSE], n_listed[BY_PAIRS], n_listed[BY_VALUE] = 0, 0, 0, count
    fits_lanes = 2 * WIDTH * node.width <= len(scratch.sums)
    lanes_pay = node.size <= LANE_ROWS or count >= (LANE_FEATURES if has_one_channel(node) else 2)
    if at_random is not None and stored is None and medians is None and fits_lanes and lanes_pay:
        n_ordered = n_listed[BY_VALUE] = 0
        for feature in features[BY_VALUE, :count]:
            features[FINE, n_ordered] = features[BY_VALUE, n_listed[BY_VALUE]] = feature
            n_ordered += data.n_categories[feature] == 0
            n_listed[BY_VALUE] += data.n_categories[feature] > 0
        try_in_lanes(data, rows, scratch, node, totals, best, features[FINE, :n_ordered])
    if by_histogram is not None:
        capacity = capacity_for(scratch, node)
        coarse_shift = _assign_methods(data, features, n_listed, node, capacity)
        for method in range(BY_VALUE):
            shift = PAIRED if method == BY_PAIRS else coarse_shift * (method == COARSE)
            listed, done = features[method, : n_listed[method]], 0
            while done < len(listed) and not scratch.halt[0]:
                done += search_histograms(
                    data, rows, scratch, node, totals, best, listed[done:], shift, capacity, None
                )
    for feature in features[BY_VALUE, : n_listed[BY_VALUE]]:
        if scratch.halt[0]:
            break
        if not search_feature(
            plan, data, stored, categories, medians, at_random, rows, scratch, node, totals, best, feature
        ):
            scratch.constant_until[feature] = node.start + node.size


@section
def _assign_methods(data: Data, features: np.ndarray, n_listed: np.ndarray, node: Node, capacity: int) -> int:
    """Move features from the BY_VALUE list to those of quicker methods. Returns the shift for COARSE."""
    most_bins = min(MOST_SUMS_PER_ROW * node.size // node.width, capacity // 2 - WIDTH)
    paired = node.size <= min(PAIRED_ROWS, capacity // 2 - WIDTH) and node.width <= 4 * PAIRED_ROWS
    wanted, shift = min(most_bins, node.size, SUMS_PER_ROW * node.size // node.width), 0
    while 256 >> shift > max(wanted, 32):
        shift += 1
    has_many_outputs = not node.classify and node.width > MANY_OUTPUTS
    n_drawn, n_listed[BY_VALUE] = n_listed[BY_VALUE], 0
    for feature in features[BY_VALUE, :n_drawn]:
        column = np.uint64(feature)
        n_codes, exact = data.buckets.last_code[column], data.buckets.exact[column]
        if data.n_categories[column]:
            method = BY_VALUE
        elif paired and not (exact and n_codes < min(node.size, most_bins)):
            method = BY_PAIRS
        elif not len(data.buckets.codes) or (has_many_outputs and not exact):
            method = BY_VALUE
        elif n_codes <= most_bins and (exact or n_codes <= 256 >> shift):
            method = FINE
        else:
            method = COARSE if shift and 256 >> shift <= most_bins else BY_VALUE
        features[method, np.uint64(n_listed[method])] = feature
        n_listed[method] += 1
    return shift
