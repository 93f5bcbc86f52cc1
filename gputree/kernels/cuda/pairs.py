"""Which pairs a round searches, and where their histograms lie.

A histogram is a number of *planes*, each with a number for every bin. The node's slots come first. Bin 0
holds the missing values.
"""

import numpy as np

from gputree.formulas import randomness
from gputree.formulas.plan import Plan
from gputree.formulas.splitting import limits_leaves
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.ties import split_feature
from gputree.kernels.cuda.workspace import Buckets, Node, Pair, Space, Work, cut_tile, lateness_of
from gputree.kernels.jit.compile import inline, int32, uint64
from gputree.kernels.jit.team import (
    Team,
    add,
    barrier,
    highest,
    prefix,
    share,
    team_items,
    team_kernel,
    thread_items,
    total,
)
from gputree.kernels.ties import FEATURE
from gputree.problem import Array

# A pair's kind says what its bins are: buckets, the two sides of a random threshold, or categories. Those of
# a node with far fewer rows than the column has labels take their bins as in a hash table.
NO_BINS, BUCKETS, SIDES, LABELS, HASHED = range(5)
# The planes of categories, after the slots.
SIZES, PULLS, NAMES, KEYS, ORDER, LOADS = range(6)
N_LOADS = 3
SEARCH, MARK = range(2)  # the turns: in the second, a node's one pair is its split
LEAST_WORDS, SEGMENT_WORDS = 32, 16  # charged for a pair and a segment, which bounds their lists
SHARED_HALVES = 12_192  # for the histograms of a team: 48 KiB, less room for ``Team.by_warp``
GROUPED_ROWS, GROUPED_BINS = 1 << 14, 8  # in a node of up to this many rows, this many bins make one segment
LATE_GROWTH = 8


@inline
def feature_of(plan: Plan, key: int, draw: int) -> int:
    if plan.n_drawn < plan.n_features:
        for step in range(randomness.SHUFFLE_ROUNDS):
            pivot, coins = randomness.shuffle_pivot(key, step, plan.n_features)
            draw = randomness.shuffle_step(draw, pivot, coins, step, plan.n_features)
    return draw


@inline
def bins_per_segment(size: int) -> int:
    return GROUPED_BINS if size <= GROUPED_ROWS else 1


@inline
def n_words(plan: Plan, kind: int, n_bins: int, n_variants: int, width: int, size: int) -> int:
    """Buckets have slots for each variant, and then links to segments. Sides have the range of the values."""
    if kind == NO_BINS:
        return 0
    if kind >= LABELS:
        return max(LEAST_WORDS, n_bins * (width + LOADS + N_LOADS * limits_leaves(plan)))
    n_segments = n_bins // bins_per_segment(size) + 1
    return max(LEAST_WORDS, SEGMENT_WORDS * n_segments, n_bins * (n_variants * width + 1))


@inline
def n_filled(kind: int, n_bins: int, width: int) -> int:
    """The numbers that rows are added to."""
    return n_bins * (width + NAMES * (kind >= LABELS))


@inline
def plane(pair: Pair, width: int, number: int) -> int:
    """Where a plane after the slots starts."""
    return pair.start + (width + number) * pair.n_bins


@inline
def halves_per_sum(node: Node, has_categories: bool) -> int:
    return 1 if node.classify and node.weight < 1 << 32 and not has_categories else 2


@inline
def _shape(
    plan: Plan, labels: Array, buckets: Buckets, size: int, feature: int, turn: int
) -> tuple[int, int, int]:
    """A pair's kind, its bins, and the variants that it may have."""
    n_labels = labels[feature]
    if n_labels and (turn == MARK or not plan.random_splits):
        return (LABELS, n_labels + 1, 1) if n_labels < 2 * size else (HASHED, 2 * size, 1)
    if size <= at.SMALL_ROWS:
        return NO_BINS, 0, 1
    if plan.random_splits:
        return SIDES, 3, 1
    return BUCKETS, buckets.n_codes[feature], 1 + buckets.mixed[feature, 0]


@inline
def needs_draws(work: Work, index: int) -> bool:
    """A node draws more features until one splits."""
    node, has_split = work.level.nodes[index], work.level.bests[index, FEATURE] >= 0
    return node.is_open != 0 and node.last_draw < (work.plan.n_drawn if has_split else work.plan.n_features)


@team_kernel(128)
def list_waiting(team: Team, work: Work, turn: int) -> None:
    """The nodes that need another round."""
    level = work.level
    for index in thread_items(team, level.earlier[at.N_CHILDREN]):
        if turn == MARK:
            feature = split_feature(work, index)
            waits = feature >= 0 and work.n_labels[feature] > 0 and level.nodes[index].is_open != 0
        else:
            waits = needs_draws(work, index)
        if waits:
            level.waiting[add(level.counts, at.N_WAITING, 1)] = index


@team_kernel()
def claim_pairs(team: Team, work: Work, turn: int) -> None:
    for item in team_items(team, work.level.counts[at.N_WAITING]):
        claim_draws(team, work, work.level.waiting[item], turn)


@inline
def claim_draws(team: Team, work: Work, index: int, turn: int) -> None:
    """Give a node its next draws, if their histograms fit. The first node's always do."""
    plan, labels, buckets, level, space = work.plan, work.n_labels, work.buckets, work.level, work.space
    node, first, last = level.nodes[index], 0, 1
    if turn == SEARCH:
        first = node.last_draw
        last = plan.n_drawn if first < plan.n_drawn else min(LATE_GROWTH * first, plan.n_features)
        last = min(last, first + space.most_draws)
    words = count = room = 0
    if node.size > at.SMALL_ROWS or work.rows.has_categories:
        for draw in share(team, first, last):
            feature = int(level.bests[index, FEATURE]) if turn == MARK else feature_of(plan, node.key, draw)
            kind, n_bins, n_variants = _shape(plan, labels, buckets, node.size, feature, turn)
            words, count = (
                words + n_words(plan, kind, n_bins, n_variants, node.width, node.size),
                count + (kind > 0),
            )
            filled = n_filled(kind, n_bins, node.width)
            if filled <= min(node.size, SHARED_HALVES // halves_per_sum(node, work.rows.has_categories)):
                room = max(room, filled)
    start, first_pair, n_pairs = _claim(team, level.counts, len(space.words), words, count)
    if n_pairs < 0:
        last, n_pairs = first, 0
    if count and n_pairs:
        number = first_pair
        for draw in share(team, first, last):
            feature = int(level.bests[index, FEATURE]) if turn == MARK else feature_of(plan, node.key, draw)
            kind, n_bins, n_variants = _shape(plan, labels, buckets, node.size, feature, turn)
            if kind != NO_BINS:
                pair = space.pairs[number]
                pair.node, pair.feature, pair.lateness = index, feature, lateness_of(plan, draw)
                pair.kind, pair.start, pair.n_bins, pair.n_variants, pair.open_zones = (
                    kind,
                    start,
                    n_bins,
                    n_variants,
                    0,
                )
                start, number = (
                    start + n_words(plan, kind, n_bins, n_variants, node.width, node.size),
                    number + 1,
                )
    if n_pairs:
        room = int(highest(team, float(room)))
        _cut_long_tiles(team, level.counts, space, node, index)
    barrier()
    if team.rank == 0:
        node.first_draw, node.last_draw, node.first_pair, node.n_pairs, node.room = (
            first,
            last,
            first_pair,
            n_pairs,
            room,
        )
        if turn == MARK:
            node.is_open = last == first
            add(level.counts, at.N_UNFINISHED, node.is_open)


@inline
def _claim(team: Team, counts: Array, capacity: int, words: int, count: int) -> tuple[int, int, int]:
    """This thread's first word and pair, and the team's number of pairs, or -1 if they do not fit."""
    pairs_before, n_pairs = prefix(team, count)
    if not n_pairs:
        return 0, 0, 0
    words_before, words = prefix(team, words)
    start = total(team, add(counts, at.N_WORDS, words) if team.rank == 0 else 0)
    if start + words > capacity:
        return 0, 0, -1
    first = total(team, add(counts, at.N_PAIRS, n_pairs) if team.rank == 0 else 0)
    return start + words_before, first + pairs_before, n_pairs


@inline
def _cut_long_tiles(team: Team, counts: Array, space: Space, node: Node, index: int) -> None:
    count = (node.size + space.long_tile_rows - 1) // space.long_tile_rows
    first = total(team, add(counts, at.N_LONG_TILES, count) if team.rank == 0 else 0)
    for number in share(team, 0, count):
        start = node.start + number * space.long_tile_rows
        cut_tile(space.long_tiles[first + number], index, start, space.long_tile_rows, node.start + node.size)


@team_kernel()
def clear_pairs(team: Team, work: Work, _: int) -> None:
    clear_histograms(team, work)


@inline
def clear_histograms(team: Team, work: Work) -> None:
    level, space = work.level, work.space
    for index in team_items(team, level.counts[at.N_PAIRS]):
        pair = space.pairs[index]
        stop = pair.start + n_filled(pair.kind, pair.n_bins, level.nodes[pair.node].width)
        for word in range(pair.start + team.rank, stop + pair.n_bins * (pair.kind == HASHED), team.size):
            space.words[uint64(word)] = 0
        if pair.kind == SIDES:
            space.reals[stop] = space.reals[stop + 1] = -np.inf


@inline
def part_of(part: int, n_parts: int, first: int, count: int) -> tuple[int, int]:
    """The start and stop of one of the nearly equal parts of a range."""
    return int32(first + count * part // n_parts), int32(first + count * (part + 1) // n_parts)
