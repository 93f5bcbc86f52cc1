"""Adding rows into bins. A team takes a long tile, and a group of its node's pairs at a time."""

from gputree.formulas.randomness import mix
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.drifts import NO_DRIFTS, drift_of, has_drifts
from gputree.kernels.cuda.pairs import (
    BUCKETS,
    HASHED,
    LABELS,
    NAMES,
    PULLS,
    SHARED_HALVES,
    SIDES,
    halves_per_sum,
    n_filled,
    part_of,
    plane,
)
from gputree.kernels.cuda.random_splits import deal, drawn_value, goes_left
from gputree.kernels.cuda.tallies import clear_tallies, flush_tallies, tally
from gputree.kernels.cuda.workspace import QUAD, Node, Pair, Work, code_at, codes_at
from gputree.kernels.jit.compile import inline, int32, int64, uint32, uint64
from gputree.kernels.jit.team import LARGE_TEAM, Team, add, barrier, swap_if, team_kernel
from gputree.kernels.matrix import value_at
from gputree.problem import Array


@inline
def label_bin(work: Work, pair: Pair, width: int, row: int) -> int:
    """A hashed pair's NAMES are 1 + the bin that the label would otherwise have, or 0 for a free bin."""
    if work.n_labels[pair.feature] < work.buckets.edges.shape[1]:
        plain = int64(code_at(work.buckets, row, pair.feature))
    else:
        value = value_at(work.matrix, row, pair.feature)
        plain = int64(value) + 1 if value == value else 0
    if pair.kind != HASHED:
        return plain
    names, number = plane(pair, width, NAMES), mix(plain, 0) * pair.n_bins >> 32
    while swap_if(work.space.words, names + number, 0, plain + 1) not in (0, plain + 1):
        number = number + 1 if number + 1 < pair.n_bins else 0
    return number


@inline
def _add_quads(
    halves: Array, work: Work, pair: Pair, shared: tuple[int, int], start: int, stop: int, step: int
) -> None:
    """The usual case: buckets in shared memory. Four rows at a time, so that their waits overlap."""
    (first, high), rows, node = shared, work.rows, work.level.nodes[pair.node]
    feature, n_bins, mean = uint32(pair.feature), int32(pair.n_bins), node.mean
    place, one, two, three = uint32(start), uint64(1), uint64(2), uint64(3)
    while place < uint32(stop):
        at = uint64(work.level.side) + place
        own = rows.order[at], rows.order[at + one], rows.order[at + two], rows.order[at + three]
        codes, at = codes_at(work.buckets, own, feature), uint64(place)
        bins = (
            int32(first + codes[0]),
            int32(first + codes[1]),
            int32(first + codes[2]),
            int32(first + codes[3]),
        )
        if mean != NO_DRIFTS:
            weights, amounts, plane = rows.amounts[0], rows.amounts[1], int32(rows.counted * n_bins)
            by_row = (
                (int32(weights[at]), amounts[at]),
                (int32(weights[at + one]), amounts[at + one]),
                (int32(weights[at + two]), amounts[at + two]),
                (int32(weights[at + three]), amounts[at + three]),
            )
            _tally_with_drift(halves, plane + bins[0], high, n_bins, by_row[0], mean)
            _tally_with_drift(halves, plane + bins[1], high, n_bins, by_row[1], mean)
            _tally_with_drift(halves, plane + bins[2], high, n_bins, by_row[2], mean)
            _tally_with_drift(halves, plane + bins[3], high, n_bins, by_row[3], mean)
        for addend in range(uint32(2 * (mean != NO_DRIFTS)), uint32(len(rows.slots))):
            slots, amounts = rows.slots[addend], rows.amounts[addend]
            planes = slots[at], slots[at + one], slots[at + two], slots[at + three]
            added = amounts[at], amounts[at + one], amounts[at + two], amounts[at + three]
            tally(halves, planes[0] * n_bins + bins[0], high, added[0])
            tally(halves, planes[1] * n_bins + bins[1], high, added[1])
            tally(halves, planes[2] * n_bins + bins[2], high, added[2])
            tally(halves, planes[3] * n_bins + bins[3], high, added[3])
        place = uint32(place + uint32(step))


@inline
def _tally_with_drift(
    halves: Array, at: int, high: int, n_bins: int, row: tuple[int, int], mean: int
) -> None:
    weight, amount = row
    add(halves, uint32(at), weight)
    add(halves, uint32(at + high), int32(drift_of(weight, amount, mean)))
    tally(halves, at + n_bins, high, amount)


@inline
def _add_rows(
    team: Team, work: Work, pair: Pair, shared: tuple[int, int], start: int, stop: int, step: int
) -> None:
    """``shared`` is where the tallies start, or -1 if the pair has none, and their ``high``."""
    rows, node = work.rows, work.level.nodes[pair.node]
    place = uint32(start)
    while place < uint32(stop):
        row = rows.order[uint64(work.level.side) + place]
        if pair.kind == SIDES:
            value = drawn_value(work.matrix, work.n_labels, node.key, row, pair.feature)
            number = int32(2 - goes_left(value, pair.cut, pair.missing_left > 0))
        else:
            number = int32(label_bin(work, pair, node.width, row))
        n_addends = len(rows.slots)
        for addend in range(n_addends + (pair.kind >= LABELS) * (1 + (len(rows.pulls) > 0))):
            if addend < n_addends:
                own, amount = rows.slots[uint32(addend), place], rows.amounts[uint32(addend), place]
            else:
                own, amount = (
                    node.width + addend - n_addends,
                    rows.pulls[place] if addend - n_addends == PULLS else 1,
                )
            if addend == 0 and has_drifts(node, pair):
                amount += drift_of(amount, rows.amounts[1, place], node.mean) << 32
            if shared[0] >= 0:
                tally(team.halves, shared[0] + own * pair.n_bins + number, shared[1], amount)
            else:
                add(work.space.words, uint64(pair.start + own * pair.n_bins + number), amount)
        place = uint32(place + uint32(step))


@team_kernel(LARGE_TEAM, registers=64)
def fill_bins(team: Team, work: Work, _: int) -> None:
    level, space, item = work.level, work.space, uint32(team.number)
    while item < level.counts[at.N_LONG_TILES] * space.n_long_parts:
        tile = space.long_tiles[item // uint32(space.n_long_parts)]
        node = level.nodes[tile.node]
        first, last = part_of(
            item % uint32(space.n_long_parts), space.n_long_parts, node.first_pair, node.n_pairs
        )
        while first < last:
            count = _group_size(team, node, work.rows.has_categories, last - first)
            high = int32(count * node.room * (halves_per_sum(node, work.rows.has_categories) - 1))
            clear_tallies(team, count * node.room + high)
            member, offset, step = deal(team, count)
            pair, start = space.pairs[uint32(first + member)], tile.start
            is_shared = n_filled(pair.kind, pair.n_bins, node.width) <= node.room
            shared = int32(member * node.room if is_shared else -1), high
            if is_shared and pair.kind == BUCKETS:
                start = tile.stop - (tile.stop - tile.start) % QUAD
                _add_quads(
                    team.halves, work, pair, shared,
                    tile.start + QUAD * offset, start, QUAD * step,
                )  # fmt: skip
            _add_rows(team, work, pair, shared, start + offset, tile.stop, step)
            barrier()
            for member in range(count):
                pair = space.pairs[uint32(first + member)]
                filled = n_filled(pair.kind, pair.n_bins, node.width)
                if filled <= node.room:
                    flush_tallies(team, member * node.room, high, filled, space.words, pair.start)
            first = int32(first + count)
        item = uint32(item + uint32(team.n_teams))


@inline
def _group_size(team: Team, node: Node, has_categories: bool, n_left: int) -> int:
    """Of the next group of pairs. The groups are as few as fit in shared memory, and about equal."""
    most = min(team.size, SHARED_HALVES // max(1, halves_per_sum(node, has_categories) * node.room))
    return int32(n_left // ((n_left + most - 1) // most))
