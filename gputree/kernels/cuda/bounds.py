"""Scoring the splits between bins, and finding the bins that could hold a better one."""

import numpy as np

from gputree.kernels.bounds import corner_bound, estimate_reaches
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.by_value import search_small_nodes
from gputree.kernels.cuda.drifts import drift_reaches, has_drifts, take_drift
from gputree.kernels.cuda.pairs import BUCKETS, SIDES, bins_per_segment, needs_draws
from gputree.kernels.cuda.ties import publish
from gputree.kernels.cuda.workspace import LATENESS, Node, Pair, Work, known_cutoff, zone_shift
from gputree.kernels.jit.compile import inline, int32, int64, slicer
from gputree.kernels.jit.team import (
    Team,
    add,
    among,
    anyone,
    barrier,
    prefix,
    raise_to,
    share,
    team_items,
    team_kernel,
    thread_items,
    total,
)
from gputree.kernels.scan import consider
from gputree.kernels.sums import weight_of
from gputree.kernels.ties import CUTOFF, FEATURE, forget
from gputree.problem import Array


@slicer
def sums_of(words: Array, pair: Pair, width: int, variant: int) -> Array:
    """A variant's planes. After ``_score_bins``, each bin has the sums on the left of the split after it."""
    return words[pair.start + variant * width * pair.n_bins :]


@slicer
def links_of(words: Array, pair: Pair, width: int) -> Array:
    """Each bin's segment, or -1. Until ``open_bins``, its drift."""
    return words[pair.start + pair.n_variants * width * pair.n_bins :]


@inline
def variants_of(words: Array, node: Node, pair: Pair) -> int:
    """Missing values can go left only if the node has any."""
    sums = sums_of(words, pair, node.width, pair.n_variants - 1)
    return int32(1 + (weight_of(node, sums[:: pair.n_bins], 0) > 0))


@inline
def _sum_bins(team: Team, words: Array, pair: Pair, node: Node) -> None:
    """Replace each plane by its prefix sum, after moving any drifts to the links."""
    width = node.width
    for number in share(team, 0, pair.n_bins if has_drifts(node, pair) else 0):
        drift = take_drift(words, pair.start + node.counted * pair.n_bins + number)
        links_of(words, pair, width)[number] = drift
    barrier()
    for slot in range(width):
        start, carried = pair.start + slot * pair.n_bins, 0
        missing = words[start]
        barrier()
        for first in range(0, pair.n_bins, team.size):
            number = first + team.rank
            own = words[start + number] if 0 < number < pair.n_bins else 0
            before, whole = prefix(team, own)
            if number < pair.n_bins:
                words[start + number] = carried + before + own
                if pair.n_variants > 1:
                    words[start + number + width * pair.n_bins] = carried + before + own + missing
            carried += whole
    barrier()


@team_kernel()
def score_splits(team: Team, work: Work, n_sorting: int) -> None:
    """The first teams search the small nodes, while the others score the bins of the rest."""
    if team.number < n_sorting:
        search_small_nodes(among(team, 0, n_sorting), work)
    else:
        _score_bins(among(team, n_sorting, team.n_teams), work)


@inline
def _score_bins(team: Team, work: Work) -> None:
    level, words, best = work.level, work.space.words, team.own
    for index in team_items(team, level.counts[at.N_PAIRS]):
        pair = work.space.pairs[index]
        if pair.kind > SIDES:
            continue
        node, totals, direction = (
            level.nodes[pair.node],
            level.totals[pair.node],
            work.plan.directions[pair.feature],
        )
        _sum_bins(team, words, pair, node)
        forget(best)
        best[CUTOFF] = known_cutoff(level.bests[pair.node], pair.lateness)
        for variant in range(variants_of(words, node, pair)):
            sums = sums_of(words, pair, node.width, variant)
            for number in share(team, 1, pair.n_bins):
                left = sums[number :: pair.n_bins]
                weight = weight_of(node, left, 0)
                is_empty = weight == weight_of(node, sums[number - 1 :: pair.n_bins], 0)
                if not is_empty and estimate_reaches(best[CUTOFF], node, totals, left, weight):
                    if pair.kind == SIDES:
                        cut, missing_left = pair.cut, pair.missing_left > 0
                    else:
                        cut, missing_left = work.buckets.edges[pair.feature, number], variant > 0
                    consider(best, node, totals, left, pair.feature, direction, int(missing_left), cut)
        publish(team, level, pair.node, pair.lateness, 1.0)


@inline
def _n_cells(node: Node, sums: Array, n_bins: int, first: int, last: int) -> int:
    """At least the rows in these bins. Weights that are not counted are whole numbers."""
    if node.counted:
        return sums[last] - sums[first - 1]
    return min(
        node.size, weight_of(node, sums[last::n_bins], 0) - weight_of(node, sums[first - 1 :: n_bins], 0)
    )


@inline
def _mark_open(team: Team, work: Work, pair: Pair, cutoff: float) -> bool:
    """Link the bins whose bound reaches the cutoff to 0, and the others to -1. Returns whether any does."""
    words, node, any_open = work.space.words, work.level.nodes[pair.node], False
    for number in share(team, 0, pair.n_bins):
        is_open = False
        if number and work.buckets.mixed[pair.feature, number]:
            n_cells = _n_cells(node, sums_of(words, pair, node.width, 0), pair.n_bins, number, number)
            for variant in range(int32(variants_of(words, node, pair) if n_cells > 1 else 0)):
                sums, totals = sums_of(words, pair, node.width, variant), work.level.totals[pair.node]
                n_bins, drift = int32(pair.n_bins), links_of(words, pair, node.width)[number]
                if not has_drifts(node, pair) or drift_reaches(
                    cutoff, node, totals, sums, n_bins, number, drift
                ):
                    is_open |= corner_bound(node, totals, sums, n_bins, number, node.largest) >= cutoff
        links_of(words, pair, node.width)[number] = is_open - 1
        any_open |= is_open
    return any_open


@team_kernel()
def open_bins(team: Team, work: Work, _: int) -> None:
    """Make a segment of each group's bins, from the first whose bound reaches the cutoff to the last.

    Also count the nodes that may need another round.
    """
    level, words, segments = work.level, work.space.words, work.space.segments
    for index in thread_items(team, level.counts[at.N_NODES]):
        if needs_draws(work, index):
            add(level.counts, at.N_UNFINISHED, 1)
    for index in team_items(team, level.counts[at.N_PAIRS]):
        pair = work.space.pairs[index]
        node, node_best = level.nodes[pair.node], level.bests[pair.node]
        has_split = node_best[FEATURE] >= 0
        if pair.kind != BUCKETS or (has_split and node_best[LATENESS] < pair.lateness):
            continue
        cutoff = node_best[CUTOFF] if has_split and node_best[LATENESS] == pair.lateness else -np.inf
        if not anyone(_mark_open(team, work, pair, cutoff)):
            continue
        n_bins, sums, links = (
            pair.n_bins,
            sums_of(words, pair, node.width, 0),
            links_of(words, pair, node.width),
        )
        length = bins_per_segment(node.size)
        for group in share(team, 0, (n_bins + length - 1) // length):
            first = last = 0
            for number in range(group * length, min(group * length + length, n_bins)):
                if links[number] == 0:
                    first, last = first if first else number, number
            if first:
                segment, n_cells = (
                    add(level.counts, at.N_SEGMENTS, 1),
                    _n_cells(node, sums, n_bins, first, last),
                )
                segments[segment, at.OWNER], segments[segment, at.FIRST_BIN] = index, first
                segments[segment, at.FIRST_CELL], segments[segment, at.LENGTH] = (
                    add(level.counts, at.N_CELLS, n_cells),
                    0,
                )
                if n_cells > level.counts[at.LONGEST]:
                    raise_to(level.counts, at.LONGEST, n_cells)
                for number in range(first, last + 1):
                    links[number] = segment
        barrier()
        pair.open_zones = _open_zones(team, links, n_bins, zone_shift(work.buckets))


@inline
def _open_zones(team: Team, links: Array, n_bins: int, shift: int) -> int:
    found = 0
    for zone in share(team, 0, at.ZONES):
        is_open = False
        for number in range(zone << shift, min((zone + 1) << shift, n_bins)):
            is_open |= links[number] >= 0
        found |= int64(is_open) << zone
    return total(team, found)
