"""Searching a small node without histograms: a warp sorts each feature's values in shared memory."""

import numpy as np

from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.pairs import feature_of, part_of
from gputree.kernels.cuda.random_splits import draw_threshold, drawn_value, goes_left
from gputree.kernels.cuda.scan import own_left, start_stretch
from gputree.kernels.cuda.sorting import sort_cells
from gputree.kernels.cuda.ties import publish
from gputree.kernels.cuda.workspace import SMALL_ROWS, Node, Work, known_cutoff, lateness_of
from gputree.kernels.jit.compile import inline, int32, uint32, uint64
from gputree.kernels.jit.team import Team, anyone, barrier, highest, share, team_items, total
from gputree.kernels.matrix import value_at
from gputree.kernels.scan import scan_cells
from gputree.kernels.ties import CUTOFF, FEATURE, forget
from gputree.problem import Array

TAKEN_WORDS = SMALL_ROWS + SMALL_ROWS // 2 + 16  # of shared memory: keys, places, and a warp's features


@inline
def search_small_nodes(team: Team, work: Work) -> None:
    plan, level, n_parts, best = work.plan, work.level, work.space.n_parts, team.own
    features = team.halves[3 * SMALL_ROWS :]
    for item in team_items(team, level.counts[at.N_WAITING] * n_parts):
        index = uint32(level.waiting[item // n_parts])
        node = level.nodes[index]
        if node.size > SMALL_ROWS:
            continue
        draw, last = part_of(item % n_parts, n_parts, node.first_draw, node.last_draw - node.first_draw)
        forget(best)
        best[CUTOFF] = known_cutoff(level.bests[index], lateness_of(plan, draw))
        n_ahead = int32(0)  # draws whose features wait in shared memory, the next one last
        while draw < last and not (draw > plan.n_drawn and anyone(best[FEATURE] >= 0)):
            if not n_ahead:
                n_ahead = int32(min(team.size, last - draw))
                barrier()
                if team.rank < n_ahead:
                    features[n_ahead - 1 - team.rank] = feature_of(plan, node.key, draw + team.rank)
                barrier()
            draw, n_ahead = int32(draw + 1), int32(n_ahead - 1)
            feature = uint32(features[n_ahead])
            if plan.random_splits or not work.n_labels[feature]:
                _search_feature(team, work, node, level.totals[index], feature)
        publish(team, level, index, lateness_of(plan, draw - 1), 1.0)


@inline
def _search_feature(team: Team, work: Work, node: Node, totals: Array, feature: int) -> None:
    """Missing values have the key infinity, as do those that a random threshold sends right."""
    rows, keys, places = work.rows, team.reals, team.halves[2 * SMALL_ROWS :]
    order, missing_left = rows.order[work.level.side + node.start :], False
    barrier()
    if work.plan.random_splits:
        low, high = np.inf, -np.inf
        for cell in share(team, 0, node.size):
            value = keys[cell] = drawn_value(work.matrix, work.n_labels, node.key, order[cell], feature)
            low, high = value if value < low else low, value if value > high else high
        cut, missing_left = draw_threshold(node.key, feature, -highest(team, -low), highest(team, high))
        for cell in share(team, 0, node.size):
            keys[cell] = cut if goes_left(keys[cell], cut, missing_left) else np.inf
    else:
        for cell in share(team, 0, node.size):
            value = value_at(work.matrix, order[uint64(cell)], feature)
            keys[uint64(cell)] = value if value == value else np.inf
    barrier()
    varies, count = False, 0
    for cell in share(team, 0, node.size):
        key, places[uint64(cell)] = keys[uint64(cell)], node.start + cell
        varies, count = varies | (key != keys[0]), count + (key < np.inf)
    if not anyone(varies):
        return
    sort_cells(team, keys, places, node.size)
    count = int32(total(team, count) if keys[node.size - 1] == np.inf else node.size)
    left = own_left(team, work.space.lefts, node.width, TAKEN_WORDS)
    last_variant = int32(missing_left if work.plan.random_splits else count < node.size)
    variant = int32(missing_left)
    while variant <= last_variant:
        with_missing = variant > 0 and not work.plan.random_splits
        start, stop = start_stretch(team, rows, node, totals, left, places, count, with_missing)
        scan_cells(
            team.own, node, totals, left, rows.slots, rows.amounts, keys, places, start, stop, count,
            feature, int32(work.plan.directions[feature]), variant,
        )  # fmt: skip
        variant = int32(variant + 1)
