"""One random threshold for each feature, on CUDA."""

import numpy as np

from gputree.formulas import randomness
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.pairs import part_of, plane
from gputree.kernels.cuda.workspace import Work
from gputree.kernels.jit.compile import inline
from gputree.kernels.jit.team import LARGE_TEAM, Team, raise_to, team_items, team_kernel, thread_items
from gputree.kernels.matrix import Matrix, value_at
from gputree.problem import Array

BEYOND = 1 << 20  # more rows than any tile has


@inline
def drawn_value(matrix: Matrix, n_labels: Array, key: int, row: int, feature: int) -> float:
    """What a random threshold applies to."""
    value = value_at(matrix, row, feature)
    return randomness.random_category_value(key, feature, value) if n_labels[feature] else value


@inline
def draw_threshold(key: int, feature: int, low: float, high: float) -> tuple[float, bool]:
    """The threshold, and whether missing values go left."""
    return randomness.random_threshold(key, feature, low, high), randomness.random_missing_left(
        key, feature, low, high
    )


@inline
def goes_left(value: float, cut: float, missing_left: bool) -> bool:
    return value <= cut or (missing_left and value != value)


@inline
def deal(team: Team, count: int) -> tuple[int, int, int]:
    """Share out the cells of ``count`` pairs, at most one for each thread, so that neighbours read one row.

    Returns this thread's pair, the offset of its first row, and its step.
    """
    step = team.size // count
    offset = team.rank // count
    return team.rank - offset * count, offset if offset < step else BEYOND, step


@team_kernel(LARGE_TEAM, registers=64)
def find_value_ranges(team: Team, work: Work, _: int) -> None:
    matrix, order, level, space = work.matrix, work.rows.order, work.level, work.space
    for item in team_items(team, level.counts[at.N_LONG_TILES] * space.n_long_parts):
        tile = space.long_tiles[item // space.n_long_parts]
        node = level.nodes[tile.node]
        first, last = part_of(item % space.n_long_parts, space.n_long_parts, node.first_pair, node.n_pairs)
        for base in range(first, last, team.size):
            member, offset, step = deal(team, min(team.size, last - base))
            pair, low, high = space.pairs[base + member], np.inf, -np.inf
            for place in range(tile.start + offset, tile.stop, step):
                value = drawn_value(matrix, work.n_labels, node.key, order[level.side + place], pair.feature)
                low, high = value if value < low else low, value if value > high else high
            raise_to(space.reals, plane(pair, node.width, 0), -low)
            raise_to(space.reals, plane(pair, node.width, 0) + 1, high)


@team_kernel(128)
def draw_thresholds(team: Team, work: Work, _: int) -> None:
    for index in thread_items(team, work.level.counts[at.N_PAIRS]):
        pair = work.space.pairs[index]
        node = work.level.nodes[pair.node]
        ends = work.space.reals[plane(pair, node.width, 0) :]
        pair.cut, pair.missing_left = draw_threshold(node.key, pair.feature, -ends[0], ends[1])
