"""Searching inside the open bins: gather their cells, sort them and scan them.

The turn is the number of a window, which takes the segments that start in it.
"""

from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.bounds import links_of, sums_of, variants_of
from gputree.kernels.cuda.pairs import part_of
from gputree.kernels.cuda.random_splits import deal
from gputree.kernels.cuda.scan import own_left, start_stretch
from gputree.kernels.cuda.sorting import sort_cells, sort_long_list
from gputree.kernels.cuda.ties import publish
from gputree.kernels.cuda.workspace import QUAD, Pair, Work, code_at, codes_at, known_cutoff, zone_shift
from gputree.kernels.jit.compile import inline, int32, uint32, uint64
from gputree.kernels.jit.team import (
    LARGE_TEAM,
    Team,
    add,
    anyone,
    barrier,
    count_bits,
    prefix,
    share,
    team_items,
    team_kernel,
)
from gputree.kernels.matrix import value_at
from gputree.kernels.scan import scan_cells
from gputree.kernels.ties import CUTOFF, forget

SHORT_CELLS = 256  # a warp takes a segment of up to this many, and a larger team a longer one
SIFTED_ROWS = 32  # by each thread at a time
GATHERING_BYTES = 4 * LARGE_TEAM * (1 + SIFTED_ROWS)


@team_kernel(LARGE_TEAM, registers=64)
def gather_cells(team: Team, work: Work, turn: int) -> None:
    """A team takes some of a long tile's rows. Its shared memory starts with a list of the open pairs."""
    level, space = work.level, work.space
    for item in team_items(team, level.counts[at.N_LONG_TILES] * space.n_long_parts):
        tile = space.long_tiles[uint32(item) // uint32(space.n_long_parts)]
        node, part = level.nodes[tile.node], uint32(item) % uint32(space.n_long_parts)
        start, stop = part_of(part, space.n_long_parts, tile.start, tile.stop - tile.start)
        end = int32(node.first_pair + node.n_pairs)
        for first in range(int32(node.first_pair), end, int32(team.size)):
            is_open = first + team.rank < end and space.pairs[first + team.rank].open_zones != 0
            before, count = prefix(team, int(is_open))
            if is_open:
                team.halves[before] = first + team.rank
            barrier()
            if count:
                _gather_rows(team, work, int32(count), start, stop, turn)


@inline
def _gather_rows(team: Team, work: Work, n_pairs: int, start: int, stop: int, turn: int) -> None:
    """Few cells are open, and each takes several waits. So they are queued, and then shared out evenly."""
    member, offset, step = deal(team, n_pairs)
    pair, queue = work.space.pairs[team.halves[member]], team.halves[LARGE_TEAM:]
    for first in range(start, stop, int32(step * SIFTED_ROWS)):
        own = int32(min(first + offset * SIFTED_ROWS, stop))
        found = _sift(work, pair, own, int32(min(own + SIFTED_ROWS, stop)))
        before, count = prefix(team, count_bits(found))
        while found:
            number = count_bits(uint32((found & -found) - 1))
            queue[uint32(before)] = (own - first + number) * LARGE_TEAM + member
            before, found = before + 1, uint32(found & (found - 1))
        barrier()
        for entry in share(team, 0, count):
            place, owner = divmod(uint32(queue[uint32(entry)]), uint32(LARGE_TEAM))
            _gather_cell(work, work.space.pairs[team.halves[owner]], first + place, turn)
        barrier()


@inline
def _sift(work: Work, pair: Pair, start: int, stop: int) -> int:
    """A bit for each of these places, which is set if its bin is in an open zone."""
    order, zones = work.rows.order[work.level.side :], pair.open_zones
    found, last, shift = 0, stop - 1, zone_shift(work.buckets)
    for place in range(start, stop, int32(QUAD)):
        rows = (
            order[uint32(place)],
            order[uint32(min(place + 1, last))],
            order[uint32(min(place + 2, last))],
            order[uint32(min(place + 3, last))],
        )
        codes = codes_at(work.buckets, rows, pair.feature)
        quad = (zones >> (codes[0] >> shift) & 1) + 2 * (zones >> (codes[1] >> shift) & 1)
        quad += 4 * (zones >> (codes[2] >> shift) & 1) + 8 * (zones >> (codes[3] >> shift) & 1)
        found |= quad << (place - start)
    return uint32(found & ((1 << (stop - start)) - 1))


@inline
def _gather_cell(work: Work, pair: Pair, place: int, turn: int) -> None:
    space, row = work.space, work.rows.order[uint64(work.level.side + place)]
    links = links_of(space.words, pair, work.level.nodes[pair.node].width)
    link = links[code_at(work.buckets, row, pair.feature)]
    if link >= 0:
        segment = space.segments[link]
        start = segment[at.FIRST_CELL] - turn * space.window
        if 0 <= start < space.window:
            value = value_at(work.matrix, row, pair.feature)
            cell = start + add(segment, at.LENGTH, 1)
            space.keys[cell], space.places[cell] = value, place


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
