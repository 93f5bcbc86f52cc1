"""Applying each node's best split to its rows, on CUDA. No result depends on their order within a node."""

import numpy as np

from gputree.formulas import splitting
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.random_splits import goes_left
from gputree.kernels.cuda.ties import best_decrease, split_feature
from gputree.kernels.cuda.workspace import Work
from gputree.kernels.jit.compile import inline
from gputree.kernels.jit.team import (
    Team,
    add,
    anyone,
    prefix,
    raise_to_highest,
    share,
    team_items,
    team_kernel,
    total,
)
from gputree.kernels.matrix import value_at
from gputree.kernels.records import describe_split, make_children
from gputree.kernels.ties import CUT, FEATURE, MIDDLE, VARIANT


@team_kernel()
def partition(team: Team, work: Work, _: int) -> None:
    """Tiles claim places for their left rows from the node's start, and for the others from its end."""
    rows, level = work.rows, work.level
    other_side = len(rows.goes_left) - level.side
    for index in team_items(team, at.n_tiles(level)):
        tile = level.tiles[index]
        feature, node, best = split_feature(work, tile.node), level.nodes[tile.node], level.bests[tile.node]
        if feature < 0:
            continue
        sums, peaks, is_marked = (
            level.sums[tile.node],
            level.peaks[tile.node],
            work.n_labels[feature] > 0,
        )
        cut, missing_left = best[CUT], best[VARIANT] == splitting.MISSING_LEFT
        low, high, n_left, any_missing = -np.inf, np.inf, 0, False
        for place in share(team, tile.start, tile.stop):
            value = value_at(work.matrix, rows.order[level.side + place], feature)
            if not is_marked:
                rows.goes_left[place] = goes_left(value, cut, missing_left)
            low, high = value if low < value <= cut else low, value if cut < value < high else high
            n_left, any_missing = n_left + rows.goes_left[place], any_missing | (value != value)
        raise_to_highest(team, peaks, at.GAP_LOW, low)
        raise_to_highest(team, peaks, at.MINUS_GAP_HIGH, -high)
        if anyone(any_missing):
            peaks[at.ANY_MISSING] = 1.0

        n_left = total(team, n_left)
        n_right = tile.stop - tile.start - n_left
        left = node.start + total(team, add(sums, at.N_LEFT, n_left) if team.rank == 0 else 0)
        right = (
            node.start
            + node.size
            - n_right
            - total(team, add(sums, at.N_RIGHT, n_right) if team.rank == 0 else 0)
        )
        for first in range(tile.start, tile.stop, team.size):
            place = first + team.rank
            is_left = place < tile.stop and rows.goes_left[place]
            before, count = prefix(team, int(is_left))
            if place < tile.stop:
                to = other_side + (left + before if is_left else right + team.rank - before)
                rows.order[to] = rows.order[level.side + place]
                if len(rows.weights):
                    rows.weights[to] = rows.weights[level.side + place]
            left, right = left + count, right + team.size - count
        if at.completes_node(team, level, tile.node) and team.rank == 0:
            _finish_split(work, tile.node)


@inline
def _finish_split(work: Work, index: int) -> None:
    """Describe it in its record, and make the children's."""
    plan, level = work.plan, work.level
    record, best, peaks = level.records[index], level.bests[index], level.peaks[index]
    record.decrease = best_decrease(work, index)
    describe_split(
        plan, record, level.nodes[index], best, work.n_labels[int(best[FEATURE])] > 0,
        level.sums[index, at.N_LEFT], best[CUT], peaks[at.GAP_LOW], -peaks[at.MINUS_GAP_HIGH],
        peaks[at.ANY_MISSING] > 0.0, best[VARIANT] == splitting.MISSING_LEFT,
    )  # fmt: skip
    first = add(level.counts, at.N_CHILDREN, 2)
    make_children(record, plan.directions[record.feature], best[MIDDLE], level.children, first)
    for child in range(first, first + 2):
        level.child_keys[child] = level.keys[index] >> 32 << 32 | level.children[child].start
