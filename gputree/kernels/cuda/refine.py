"""Searching inside the open bins: gather their cells, sort them and scan them.

The turn is the number of a window, which takes the segments that start in it.
"""

from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.bounds import links_of, sums_of, variants_of
from gputree.kernels.cuda.pairs import part_of
from gputree.kernels.cuda.scan import own_left, start_stretch
from gputree.kernels.cuda.sorting import sort_cells, sort_long_list
from gputree.kernels.cuda.ties import publish
from gputree.kernels.cuda.workspace import Work, known_cutoff
from gputree.kernels.jit.compile import inline, int32, uint32
from gputree.kernels.jit.team import LARGE_TEAM, Team, add, anyone, share, team_items, team_kernel
from gputree.kernels.matrix import value_at
from gputree.kernels.scan import scan_cells
from gputree.kernels.ties import CUTOFF, forget

SHORT_CELLS = 256  # a warp takes a segment of up to this many, and a larger team a longer one


@team_kernel(LARGE_TEAM, registers=64)
def gather_cells(team: Team, work: Work, turn: int) -> None:
    level, space, order = work.level, work.space, work.rows.order[work.level.side :]
    for item in team_items(team, level.counts[at.N_LONG_TILES] * space.n_long_parts):
        tile = space.long_tiles[item // space.n_long_parts]
        node = level.nodes[tile.node]
        first, last = part_of(item % space.n_long_parts, space.n_long_parts, node.first_pair, node.n_pairs)
        for pair in space.pairs[first:last]:
            if not pair.is_open:
                continue
            links, feature = links_of(space.words, pair, node.width), uint32(pair.feature)
            for place in share(team, tile.start, tile.stop):
                row = uint32(order[uint32(place)])
                link = links[work.buckets.codes[row, feature]]
                if link >= 0:
                    segment = space.segments[link]
                    start = segment[at.FIRST_CELL] - turn * space.window
                    if 0 <= start < space.window:
                        cell = start + add(segment, at.LENGTH, 1)
                        space.keys[cell], space.places[cell] = value_at(work.matrix, row, pair.feature), place


@inline
def _scan_segments(team: Team, work: Work, turn: int, shortest: int, longest: int) -> None:
    rows, level, space, best = work.rows, work.level, work.space, team.own
    for index in team_items(team, level.counts[at.N_SEGMENTS]):
        segment = space.segments[index]
        first, count = segment[at.FIRST_CELL] - turn * space.window, int32(segment[at.LENGTH])
        if not (0 <= first < space.window and shortest <= count <= longest):
            continue
        pair, keys, places = space.pairs[segment[at.OWNER]], space.keys[first:], space.places[first:]
        varies = False
        for cell in share(team, 1, count):
            varies |= keys[cell] != keys[0]
        if not anyone(varies):
            continue
        if longest > SHORT_CELLS:
            sort_long_list(team, keys, places, count)
        else:
            sort_cells(team, keys, places, count)
        node, totals, direction = (
            level.nodes[pair.node],
            level.totals[pair.node],
            work.plan.directions[pair.feature],
        )
        left = own_left(team, space.lefts, node.width, 0)
        forget(best)
        best[CUTOFF] = known_cutoff(level.bests[pair.node], pair.lateness)
        for variant in range(variants_of(space.words, node, pair)):
            start, stop = start_stretch(team, rows, node, totals, left, places, count, False)
            sums = sums_of(space.words, pair, node.width, variant)
            for slot in range(node.width):
                left[slot] += sums[slot * pair.n_bins + segment[at.FIRST_BIN] - 1]
            scan_cells(
                best, node, totals, left, rows.slots, rows.amounts, keys, places, start, stop, count,
                int32(pair.feature), int32(direction), variant,
            )  # fmt: skip
        publish(team, level, pair.node, pair.lateness, 1.0)


@team_kernel()
def scan_short_segments(team: Team, work: Work, turn: int) -> None:
    _scan_segments(team, work, turn, 2, SHORT_CELLS)


@team_kernel(LARGE_TEAM)
def scan_long_segments(team: Team, work: Work, turn: int) -> None:
    _scan_segments(team, work, turn, SHORT_CELLS + 1, 1 << 31)
