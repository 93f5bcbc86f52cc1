"""Subset splits on CUDA. ``growth/array/subsets.py`` defines which are tried, and in what order.

A pair's ORDER plane lists its categories, each as its rank x 2**32 + its bin. Missing values rank last.
"""

import numpy as np

from gputree.formulas import charge, randomness, splitting
from gputree.formulas.packing import pack
from gputree.formulas.randomness import LOW_32
from gputree.formulas.splitting import ALL_SUBSETS, MISSING_LEFT, MISSING_RIGHT, N_VARIANTS, PACKED
from gputree.kernels.bounds import estimate_reaches
from gputree.kernels.charge import category_steps, shares_of_steps
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.histogram import label_bin
from gputree.kernels.cuda.pairs import HASHED, KEYS, LABELS, LOADS, NAMES, ORDER, PULLS, SIZES, plane
from gputree.kernels.cuda.scan import carry, own_left
from gputree.kernels.cuda.sorting import sort_cells
from gputree.kernels.cuda.ties import publish, split_feature
from gputree.kernels.cuda.workspace import Node, Pair, Space, Work, known_cutoff
from gputree.kernels.jit.compile import inline, slicer
from gputree.kernels.jit.team import (
    LARGE_TEAM,
    Team,
    add,
    anyone,
    barrier,
    prefix,
    share,
    stretch,
    team_items,
    team_kernel,
    total,
)
from gputree.kernels.scan import are_large_enough, consider
from gputree.kernels.sums import heavy_channel, weight_of
from gputree.kernels.ties import CUT, CUTOFF, LEFT_WEIGHT, VARIANT, forget
from gputree.problem import MAX_CATEGORIES, Array

GOES_LEFT = PULLS  # the plane in which a split's categories are marked


@slicer
def _sums(words: Array, pair: Pair, entry: int) -> Array:
    """A category's slots, and then its other planes."""
    return words[pair.start + (entry & LOW_32) :: pair.n_bins]


@inline
def _list_categories(team: Team, words: Array, pair: Pair, width: int, n_labels: int) -> tuple[Array, int]:
    """The ORDER plane, and how many are in it."""
    order, count = words[plane(pair, width, ORDER) :], 0
    for first in range(0, pair.n_bins, team.size):
        number = first + team.rank
        is_present = number < pair.n_bins and words[plane(pair, width, SIZES) + number] > 0
        before, found = prefix(team, int(is_present))
        if is_present:
            plain = words[plane(pair, width, NAMES) + number] - 1 if pair.kind == HASHED else number
            order[count + before] = (plain - 1 if plain else n_labels) << 32 | number
        count += found
    barrier()
    return order, count


@inline
def _order_categories(
    team: Team, space: Space, node: Node, pair: Pair, count: int, variant: int, slot: int
) -> bool:
    """By their means in a slot, their sides if PACKED, or rank for ALL_SUBSETS. Returns whether it could."""
    words, fits = space.words, True
    keys, order = space.reals[plane(pair, node.width, KEYS) :], words[plane(pair, node.width, ORDER) :]
    barrier()
    for index in share(team, 0, count):
        sums = _sums(words, pair, order[index])
        weight = float(weight_of(node, sums, 0))
        keys[index] = (
            -weight if variant == PACKED else 0.0 if variant == ALL_SUBSETS else float(sums[slot]) / weight
        )
    sort_cells(team, keys, order, count)
    if variant == PACKED:
        loads, n_bins = words[plane(pair, node.width, LOADS) :], pair.n_bins
        weights, sizes, sides = (
            loads[:count],
            loads[n_bins : n_bins + count],
            loads[2 * n_bins : 2 * n_bins + count],
        )
        for index in share(team, 0, count):
            sums = _sums(words, pair, order[index])
            weights[index], sizes[index], sides[index] = weight_of(node, sums, 0), sums[node.width + SIZES], 0
        barrier()
        limits = node.weight - node.least_weight, node.size - node.least_size
        fits = anyone(team.rank == 0 and pack(weights, sizes, *limits, sides))
        for index in share(team, 0, count):
            keys[index] = sides[index]
        sort_cells(team, keys, order, count)
    return fits


@inline
def _credit(team: Team, work: Work, pair: Pair, order: Array, count: int) -> float:
    plan, node, n_labels = work.plan, work.level.nodes[pair.node], work.n_labels[pair.feature]
    if not charge.is_charged(plan, n_labels):
        return 1.0
    repeats, by_chance, explained = charge.repeats_rows(work.rows.integer_weights, n_labels), 0, 0
    for index in share(team, 0, count):
        sums = _sums(work.space.words, pair, order[index])
        size, pull = sums[node.width + SIZES], sums[node.width + PULLS]
        steps = category_steps(node, work.level.totals[pair.node], sums, size, pull, repeats)
        by_chance, explained = by_chance + steps[0], explained + steps[1]
    chance, between = shares_of_steps(
        plan, node, count, total(team, by_chance), total(team, explained), repeats
    )
    return charge.credit(plan, between, chance, n_labels)


@inline
def _try_cuts(team: Team, work: Work, pair: Pair, order: Array, count: int, variant: int) -> bool:
    """Each cut of the order, or each subset. Returns whether any leaves both sides large enough."""
    words, node, totals = work.space.words, work.level.nodes[pair.node], work.level.totals[pair.node]
    left, is_mask, has_a_cut = own_left(team, work.space.lefts, node.width, 0), variant == ALL_SUBSETS, False
    start, stop = stretch(team, 1 << (count - 1) if is_mask else count - 1)
    if not is_mask:
        left[: node.width] = 0
        for index in range(start, stop):
            _add_category(left, _sums(words, pair, order[index]), node.width)
        carry(team, node, totals, left, False)
    for cut in range(start, stop):
        if is_mask:
            left[: node.width] = 0
        for index in range(0 if is_mask else cut, count - 1 if is_mask else cut + 1):
            if not is_mask or cut >> index & 1:
                _add_category(left, _sums(words, pair, order[index]), node.width)
        weight = weight_of(node, left, 0)
        has_a_cut |= are_large_enough(node, weight, left[0])
        if estimate_reaches(team.own[CUTOFF], node, totals, left, weight):
            consider(team.own, node, totals, left, pair.feature, 0, variant, float(cut))
    return anyone(has_a_cut)


@inline
def _add_category(left: Array, sums: Array, width: int) -> None:
    for slot in range(width):
        left[slot] += sums[slot]


@team_kernel(0)
def search_subsets(team: Team, work: Work, _: int) -> None:
    plan, level, space = work.plan, work.level, work.space
    for index in team_items(team, level.counts[at.N_PAIRS]):
        pair = space.pairs[index]
        if pair.kind < LABELS:
            continue
        node, totals = level.nodes[pair.node], level.totals[pair.node]
        order, count = _list_categories(team, space.words, pair, node.width, work.n_labels[pair.feature])
        credit = _credit(team, work, pair, order, count) if count > 1 else 0.0
        if credit == 0.0:
            continue
        exhaustive, is_stuck = splitting.tries_all_subsets(plan, count), False
        for variant in range(ALL_SUBSETS if exhaustive else 0, N_VARIANTS if exhaustive else ALL_SUBSETS):
            slot = heavy_channel(node, totals, plan.binary, variant) if variant < PACKED else 0
            if slot < 0 or (variant == PACKED and not is_stuck):
                continue
            if _order_categories(team, space, node, pair, count, variant, slot):
                forget(team.own)
                team.own[CUTOFF] = known_cutoff(level.bests[pair.node], pair.lateness) / credit
                has_a_cut = _try_cuts(team, work, pair, order, count, variant)
                is_stuck |= variant == 0 and splitting.limits_leaves(plan) and not has_a_cut
                publish(team, level, pair.node, pair.lateness, credit)


@team_kernel(0)
def mark_categories(team: Team, work: Work, _: int) -> None:
    """Mark the categories that each split sends left, and list those that oppose the missing values.

    The variant of the split then says where missing values go, as a threshold's does.
    """
    plan, level, space, words = work.plan, work.level, work.space, work.space.words
    for item in team_items(team, level.counts[at.N_PAIRS]):
        pair = space.pairs[item]
        if pair.kind < LABELS or pair.feature != split_feature(work, pair.node):
            continue
        node, best, n_labels = (
            level.nodes[pair.node],
            level.bests[pair.node],
            work.n_labels[pair.feature],
        )
        order, count = _list_categories(team, words, pair, node.width, n_labels)
        variant, cut, marks = int(best[VARIANT]), best[CUT], words[plane(pair, node.width, GOES_LEFT) :]
        if not plan.random_splits:
            slot = (
                heavy_channel(node, level.totals[pair.node], plan.binary, variant) if variant < PACKED else 0
            )
            _order_categories(team, space, node, pair, count, variant, slot)
        n_left, seen_left, seen_right = 0, False, False
        for index in share(team, 0, count):
            rank, number = order[index] >> 32, order[index] & LOW_32
            if plan.random_splits:
                code = float(rank) if rank < n_labels else np.nan
                is_left = randomness.random_category_value(node.key, pair.feature, code) <= cut
            else:
                is_left = int(cut) >> index & 1 == 1 if variant == ALL_SUBSETS else index <= cut
            marks[number], n_left = is_left, n_left + is_left * words[plane(pair, node.width, SIZES) + number]
            seen_left, seen_right = (
                seen_left | (rank == n_labels and is_left),
                seen_right | (rank == n_labels and not is_left),
            )
        weights = int(best[LEFT_WEIGHT]), node.weight - int(best[LEFT_WEIGHT])
        missing_left = splitting.missing_go_left(anyone(seen_left), anyone(seen_right), *weights)
        boundary = node.start + total(team, n_left)
        for index in share(team, 0, count):
            if marks[order[index] & LOW_32] != missing_left:
                level.listed[add(level.counts, at.N_LISTED, 1)] = boundary * MAX_CATEGORIES + (
                    order[index] >> 32
                )
        best[VARIANT], node.marked_pair = MISSING_LEFT if missing_left else MISSING_RIGHT, item


@team_kernel(LARGE_TEAM, registers=64)
def mark_rows(team: Team, work: Work, _: int) -> None:
    rows, level, space = work.rows, work.level, work.space
    for item in team_items(team, level.counts[at.N_LONG_TILES]):
        tile = space.long_tiles[item]
        node = level.nodes[tile.node]
        if node.marked_pair < 0:
            continue
        width, pair = node.width, space.pairs[node.marked_pair]
        for place in share(team, tile.start, tile.stop):
            number = label_bin(work, pair, width, rows.order[level.side + place])
            rows.goes_left[place] = space.words[plane(pair, width, GOES_LEFT) + number]
