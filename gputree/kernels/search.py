"""The CPU's search of one node: the quickest exact method for each feature."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree import policy
from gputree.kernels.batch import PAIRED, fill_bins, list_by_slot, padded, sum_bins, sum_pairs
from gputree.kernels.by_value import search_feature
from gputree.kernels.cells import as_key, read_dense
from gputree.kernels.lanes import WIDTH, bits, larger, load, pick, spread, store
from gputree.kernels.random_splits import try_in_lanes
from gputree.kernels.scan import BAR
from gputree.kernels.screen import NEVER, emphasise, estimate, look_inside, try_entries
from gputree.kernels.sections import section
from gputree.kernels.state import Categories, Data, Matrix, Medians, Rows, Scratch, Stored, value_at
from gputree.kernels.tails import bound_tails, list_rivals
from gputree.policy import SHUFFLE_ROUNDS, Plan

PAIRED_ROWS = 48  # the most rows for which comparing all pairs beats bins
BINS_PER_ROW = 2
SUMS_PER_ROW = 24  # bins x slots, beyond which sorting is quicker
FINE, COARSE, BY_PAIRS, BY_VALUE = range(4)  # methods, and the rows of ``Scratch.features``


@section
def search(
    plan: Plan, data: Data, stored: Stored | None, categories: Categories | None, medians: Medians | None,
    at_random: bool | None, in_batches: bool | None, rows: Rows, scratch: Scratch, node: Any, totals: np.ndarray, best: np.ndarray, first_draw: int, last_draw: int,
) -> None:  # fmt: skip
    """Offer ``best`` the splits of a range of the node's draws. The first range also covers the tails."""
    features, tails, with_tails = scratch.features[BY_VALUE], data.tails, False
    count = _draw(plan, tails.plain, scratch, node, first_draw, last_draw)
    if medians is None and first_draw == 0 and len(tails.starts):
        features[count] = bound_tails(tails, rows, scratch.tail_sums, scratch.emphases, node, totals)
        count, with_tails = count + (features[count] >= 0), True
    for is_second in range(1 + with_tails):
        if medians is None and is_second:
            count = list_rivals(tails, scratch.tail_sums, best[BAR], features)
        _search_listed(
            plan,
            data,
            stored,
            categories,
            medians,
            at_random,
            in_batches,
            rows,
            scratch,
            node,
            totals,
            best,
            count,
        )


@section
def _search_listed(
    plan: Plan, data: Data, stored: Stored | None, categories: Categories | None, medians: Medians | None,
    at_random: bool | None, in_batches: bool | None, rows: Rows, scratch: Scratch, node: Any, totals: np.ndarray, best: np.ndarray, n_drawn: int,
) -> None:  # fmt: skip
    """Search the first features in the BY_VALUE list."""
    features, n_listed = scratch.features, scratch.n_listed
    if stored is None and node.size == 2 and not plan.monotonic:
        n_drawn = _keep_winner(data.matrix, features[BY_VALUE, :n_drawn], rows.order[node.start :], node.key)
    if not n_drawn:
        return
    n_listed[FINE], n_listed[COARSE], n_listed[BY_PAIRS], n_listed[BY_VALUE] = 0, 0, 0, n_drawn
    if (
        at_random is not None
        and stored is None
        and medians is None
        and 2 * WIDTH * node.width <= len(scratch.sums)
    ):
        n_ordered = n_listed[BY_VALUE] = 0
        for feature in features[BY_VALUE, :n_drawn]:
            features[FINE, n_ordered] = features[BY_VALUE, n_listed[BY_VALUE]] = feature
            n_ordered += data.n_categories[feature] == 0
            n_listed[BY_VALUE] += data.n_categories[feature] > 0
        try_in_lanes(data, rows, scratch, node, totals, best, features[FINE, :n_ordered])
    if in_batches is not None:
        capacity = min(len(scratch.estimates), len(scratch.sums) // node.width) - 2 * WIDTH
        shift = _assign_methods(data, features, n_listed, node, capacity)
        for method in range(BY_VALUE):
            done = 0
            while done < n_listed[method] and not scratch.halt[0]:
                method_shift = PAIRED if method == BY_PAIRS else shift * method
                waiting = features[method, done : n_listed[method]]
                done += _search_batch(
                    data, rows, scratch, node, totals, best, waiting, method_shift, capacity
                )
    for feature in features[BY_VALUE, : n_listed[BY_VALUE]]:
        if scratch.halt[0]:
            break
        if not search_feature(
            plan, data, stored, categories, medians, at_random, rows, scratch, node, totals, best, feature
        ):
            scratch.constant_until[feature] = node.start + node.size


@section
def _draw(plan: Plan, plain: np.ndarray, scratch: Scratch, node: Any, first: int, last: int) -> int:
    """List the features of these draws, less those known to be constant. Returns how many."""
    pivots, count, sampled = scratch.pivots, np.uint64(0), plan.n_drawn < plan.n_features
    if sampled and first <= plan.n_drawn:  # later draws follow earlier ones at the same node
        for step in range(SHUFFLE_ROUNDS):
            pivots[step, 0], pivots[step, 1] = policy.shuffle_pivot(node.key, step, plan.n_features)
    if len(plain) < plan.n_features:
        first, last = len(plain) * first // plan.n_features, len(plain) * last // plan.n_features
    for draw in range(first, last):
        feature = draw if sampled else plain[np.uint64(draw)]
        if sampled:
            for step in range(SHUFFLE_ROUNDS):
                feature = policy.shuffle_step(
                    feature, pivots[step, 0], pivots[step, 1], step, plan.n_features
                )
        scratch.features[BY_VALUE, count] = feature
        count += np.uint64(scratch.constant_until[np.uint64(feature)] <= node.start)
    return np.int64(count)


@section
def _keep_winner(matrix: Matrix, features: np.ndarray, order: np.ndarray, key: int) -> int:
    """All features that tell two rows apart tie, so list only the one that wins ties. Returns how many."""
    winner, top = 0, -1
    for feature in features:
        differs = as_key(value_at(matrix, order[0], feature)) != as_key(value_at(matrix, order[1], feature))
        precedence = policy.precedence(key, feature, 0) if differs else -1
        winner, top = feature if precedence > top else winner, max(top, precedence)
    if top >= 0:
        features[0] = winner
    return np.int64(top >= 0)


@section
def _assign_methods(data: Data, features: np.ndarray, n_listed: np.ndarray, node: Any, capacity: int) -> int:
    """Move features from the BY_VALUE list to those of quicker methods. Returns the shift for COARSE."""
    most_bins = min(SUMS_PER_ROW * node.size // node.width, capacity // 2 - WIDTH)
    paired = node.size <= min(PAIRED_ROWS, capacity // 2 - WIDTH) and node.width <= 4 * PAIRED_ROWS
    wanted, shift = min(most_bins, BINS_PER_ROW * node.size), 0
    while 256 >> shift > max(wanted, 32):
        shift += 1
    n_drawn, n_listed[BY_VALUE] = n_listed[BY_VALUE], 0
    for feature in features[BY_VALUE, :n_drawn]:
        column = np.uint64(feature)
        n_codes, exact = data.buckets.count[column], data.buckets.exact[column]
        if data.n_categories[column]:
            method = BY_VALUE
        elif paired and not (exact and n_codes < min(node.size, most_bins)):
            method = BY_PAIRS
        elif not len(data.buckets.codes):
            method = BY_VALUE
        elif n_codes <= most_bins and (exact or shift == 0):
            method = FINE
        else:
            method = COARSE if shift and 256 >> shift <= most_bins else BY_VALUE
        features[method, np.uint64(n_listed[method])] = feature
        n_listed[method] += 1
    return shift


@section
def _search_batch(
    data: Data, rows: Rows, scratch: Scratch, node: Any, totals: np.ndarray, best: np.ndarray,
    features: np.ndarray, shift: int, capacity: int,
) -> int:  # fmt: skip
    """Search as many of the features as fit in one batch, and return how many that is."""
    segments, sums, buckets = scratch.segments, scratch.sums, data.buckets
    count, stop, needed = 0, WIDTH, 0  # bounds read the entry before a segment
    for feature in features:
        column = np.uint64(feature)
        length = padded(node.size if shift == PAIRED else ((buckets.count[column] - 1) >> shift) + 2)
        needed += length << buckets.missing[column]
        if needed > capacity:
            break
        segment = segments[count]
        segment.feature, segment.start, segment.stop, segment.shift, segment.variant = (
            feature,
            stop,
            stop + length,
            shift,
            0,
        )
        segment.bounded = shift > 0 or (shift == 0 and not buckets.exact[column])
        scratch.targets[count, 0], scratch.targets[count, 1] = feature, stop
        count, stop = count + 1, stop + length
    stride = min(needed, capacity) + WIDTH

    if shift != PAIRED:
        for slot in range(node.width):
            for at in range(slot * stride, slot * stride + stop, WIDTH):
                store(sums, at, spread(0))
        fill_bins(
            sums,
            stride,
            scratch.targets[:count],
            shift,
            node,
            buckets.codes,
            rows.order,
            rows.slots,
            rows.amounts,
        )
    elif node.classify or node.width > 2:
        list_by_slot(scratch.members, scratch.tally, node, rows.slots, rows.amounts)

    first_slot, top, index, n_segments = emphasise(scratch.emphases, node, totals), spread(NEVER), 0, count
    while index < n_segments:  # a feature with missing values in the node adds a segment
        segment, twin = segments[index], segments[n_segments]
        if shift == PAIRED:
            missing = _read_pairs(data, rows, scratch.cuts, node, segment, stop)
            sum_pairs(
                sums,
                stride,
                node,
                scratch.cuts,
                segment.start,
                segment.stop,
                rows.amounts,
                scratch.members,
                scratch.tally,
            )
        else:
            missing = (
                segment.variant == 0
                and buckets.missing[segment.feature]
                and _move_missing(sums, stride, node, segment, stop)
            )
            sum_bins(sums, stride, node.width, segment.start, segment.stop)
        if missing:
            segments[n_segments] = segment
            twin.start, twin.stop, twin.variant = stop, stop + segment.stop - segment.start, 1
            n_segments, stop = n_segments + 1, twin.stop
        segment_top, divides = estimate(scratch, stride, segment, node, totals, first_slot)
        top, index = larger(segment_top, top), index + 1
        if not (divides or segment.bounded or segment.variant):
            scratch.constant_until[segment.feature] = node.start + node.size

    try_entries(data, scratch, stride, segments[:n_segments], top, node, totals, best)
    for index in range(n_segments):
        if segments[index].bounded:
            look_inside(data, rows, scratch, stride, segments[index], node, totals, best)
    return count


@section
def _read_pairs(data: Data, rows: Rows, cuts: np.ndarray, node: Any, segment: Any, twin_start: int) -> bool:
    """Read a paired segment's values. If any are missing, give its twin a copy with those lowest."""
    if segment.variant:
        return False
    store(cuts, segment.stop - WIDTH, spread(np.nan))
    read_dense(data, rows.order[node.start : node.start + node.size], segment.feature, cuts[segment.start :])
    missing = 0
    for offset in range(
        0, segment.stop - segment.start if data.buckets.missing[segment.feature] else 0, WIDTH
    ):
        values = load(cuts, segment.start + offset)
        store(cuts, twin_start + offset, pick(values == np.inf, spread(-np.inf), values))
        missing |= bits(values == np.inf)
    return missing != 0


@section
def _move_missing(sums: np.ndarray, stride: int, node: Any, segment: Any, twin_start: int) -> bool:
    """If a binned segment has missing values, copy it to its twin and empty its own bin of them."""
    weight = 0
    for slot in range(node.counted, node.weights_end):
        weight += sums[slot * stride + segment.start]
    for plane in range(0, node.width * stride if weight else 0, stride):
        for offset in range(0, segment.stop - segment.start, WIDTH):
            store(sums, plane + twin_start + offset, load(sums, plane + segment.start + offset))
        sums[plane + segment.start] = 0
    return weight > 0
