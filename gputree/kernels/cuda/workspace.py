"""The arrays that the CUDA kernels work on. All those of a level take the same ``Work``.

A *place* is an index into one side of ``Rows.order``, which holds a batch of trees one after another. A node
is a range of places, and a *tile* is a part of that range.
"""

from typing import NamedTuple

import numpy as np

from gputree.formulas import randomness
from gputree.formulas.plan import Plan
from gputree.growth.records import record_dtype
from gputree.kernels.jit.compile import inline, int32, uint32
from gputree.kernels.jit.team import Team, add, barrier, fence, total
from gputree.kernels.matrix import Matrix
from gputree.kernels.sums import Scoring
from gputree.kernels.ties import BEST_FIELDS, CUTOFF
from gputree.problem import Array

SMALL_ROWS = 256  # a node of up to this many is sorted, and a larger one has histograms
QUAD, TILE_ROWS = 4, 512  # rows
ROWS_PER_CODE = 16  # of a long tile, whose rows must repay adding its bins to the node's
BYTE_CODES, WIDE_CODES = 256, 1024  # for each feature
ZONES = 64  # of a pair's bins, one for each bit of a word
BYTE_SHIFT, WIDE_SHIFT = ((count // ZONES - 1).bit_length() for count in (BYTE_CODES, WIDE_CODES))
LATENESS = BEST_FIELDS  # one more field of a node's best split


class Node(Scoring):
    """One node while it is being split."""

    start: int  # its first place
    is_pure: int
    is_open: int
    largest: float  # the most that a row adds to a channel per unit of its weight
    weight_unit: float
    precise_weight: float  # before rounding
    rate_share: float
    mean: int  # see ``drifts.py``
    variation: float  # this and the next are for ``charge.py``
    pull: float
    first_draw: int  # the draws of this round
    last_draw: int
    first_pair: int  # those of them that have histograms
    n_pairs: int
    room: int  # the shared memory for each of those, in numbers
    marked_pair: int  # the one that holds the sides of its split's categories, or -1


class Tile:
    node: int
    start: int
    stop: int


class Pair:
    """A feature in a node, with its histogram. See ``pairs.py``."""

    node: int
    feature: int
    lateness: int
    kind: int
    start: int  # in ``Space.words``
    n_bins: int
    n_variants: int
    open_zones: int  # a bit for each that has an open bin
    cut: float  # this and the next are for a random split
    missing_left: int


NODE_STATE, TILE, PAIR = map(record_dtype, (Node, Tile, Pair))

# ``Level.counts``. Those from N_WAITING on start again in each round.
N_NODES, N_LATER_TILES, N_OPEN, OPEN_ROWS, N_CHILDREN, N_LISTED, N_LISTED_EARLIER = range(7)
N_WAITING, N_UNFINISHED, N_WORDS, N_PAIRS, N_LONG_TILES, N_SEGMENTS, N_CELLS, LONGEST, N_COUNTS = range(7, 16)
# A node's ``Level.sums``, which are followed by planes with a column for each channel.
WEIGHT, PRECISE_WEIGHT, VARIATION, PULL, N_LEFT, N_RIGHT, LOCK, N_DONE, N_SUMS = range(9)
TOTALS, VALUE_STEPS, LOSS_STEPS, SUM_PLANES = range(4)
SLOT_OF = LOSS_STEPS  # for a class
# The same for ``Level.peaks``. A least value is kept as the highest of its negatives.
HEAVIEST, MOST_VARIATION, MOST_PULL, GAP_LOW, MINUS_GAP_HIGH, ANY_MISSING, N_PEAKS = range(7)
MOST_VALUE, MOST_LOSS, MINUS_LOW, HIGH, PEAK_PLANES = range(5)  # a class has only the first
# A row of ``Space.segments``: a pair's neighbouring open bins, and where their cells go.
OWNER, FIRST_BIN, FIRST_CELL, LENGTH, SEGMENT_FIELDS = range(5)


class Buckets(NamedTuple):
    """A code for each value that says roughly where it ranks. See ``buckets.py``."""

    codes: Array  # (rows, padded features) uint8: 0 if missing
    wide_codes: Array  # the same as uint16. One of the two is empty, and all are if no node needs them
    edges: Array  # (features, codes): the highest value that each code may have
    mixed: Array  # (features, codes) bool: whether a value differs from its edge; for code 0, is missing
    n_codes: Array  # (features,)


class Rows(NamedTuple):
    """A batch of trees' rows. ``order`` and ``weights`` have two sides, and each level writes the other."""

    labels: Array  # (table rows, outputs); empty for a regression
    targets: Array  # the same; empty for a classification
    first_class: Array  # (outputs + 1,): each output's first channel
    order: Array  # int32 rows of the table
    weights: Array  # float64; empty if all are 1
    slots: Array  # (addends, places): see ``sums.py``
    amounts: Array
    pulls: Array  # by place
    goes_left: Array
    first_place: Array  # by tree
    root_weights: Array
    integer_weights: bool
    counted: int
    has_categories: bool


class Level(NamedTuple):
    """The arrays by node have room for the most that the level could hold."""

    side: int  # where its places start in ``Rows.order``
    earlier: Array  # the last level's counts, whose children are these nodes
    records: Array
    keys: Array  # tree x 2**32 + the record's start
    values: Array  # (nodes, channels): see ``build_tree``
    is_refused: Array  # by the leaf budget; empty if none is
    nodes: Array
    sums: Array  # (nodes, sums) int64, which teams add to
    peaks: Array  # (nodes, peaks) float64, which teams raise
    totals: Array  # (nodes, slots)
    bests: Array  # (nodes, fields)
    tiles: Array
    waiting: Array  # the nodes of this round
    counts: Array
    children: Array  # the next level's records and keys
    child_keys: Array
    listed: Array  # place of the boundary x MAX_CATEGORIES + code, as ``build_tree`` takes them


class Space(NamedTuple):
    """Scratch. A level is searched in *rounds*, each of as many pairs as fit here."""

    most_draws: int  # of one node in one round
    n_parts: int  # into which the draws of a small node are divided
    n_long_parts: int  # and those of a long tile, or its rows when cells are gathered
    long_tile_rows: int
    words: Array  # the histograms
    reals: Array  # the same memory
    pairs: Array
    long_tiles: Array
    segments: Array
    window: int  # the cells of open bins are sorted this many at a time
    keys: Array
    places: Array
    lefts: Array  # a row of slots for each thread, where shared memory is too small


class Work(NamedTuple):
    plan: Plan
    matrix: Matrix
    n_labels: Array  # (features,): the table's ``n_categories``
    buckets: Buckets
    rows: Rows
    level: Level
    space: Space


@inline
def code_at(buckets: Buckets, row: int, feature: int) -> int:
    cell = uint32(row), uint32(feature)
    return int32(buckets.wide_codes[cell]) if len(buckets.wide_codes) else int32(buckets.codes[cell])


@inline
def codes_at(buckets: Buckets, rows: tuple[int, ...], feature: int) -> tuple[int, ...]:
    """Of a quad of rows. With one branch for all, their waits overlap."""
    if len(buckets.wide_codes):
        return _quad(buckets.wide_codes, rows, uint32(feature))
    return _quad(buckets.codes, rows, uint32(feature))


@inline
def _quad(codes: Array, rows: tuple[int, ...], feature: int) -> tuple[int, ...]:
    return (
        int32(codes[uint32(rows[0]), feature]),
        int32(codes[uint32(rows[1]), feature]),
        int32(codes[uint32(rows[2]), feature]),
        int32(codes[uint32(rows[3]), feature]),
    )


@inline
def zone_shift(buckets: Buckets) -> int:
    """From a bin's number to that of its zone."""
    return WIDE_SHIFT if len(buckets.wide_codes) else BYTE_SHIFT


@inline
def n_tiles(level: Level) -> int:
    """Each node's first tile has the node's number."""
    return level.counts[N_NODES] + level.counts[N_LATER_TILES]


@inline
def cut_tile(tile: Tile, node: int, start: int, length: int, end: int) -> None:
    tile.node, tile.start, tile.stop = node, start, min(start + length, end)


@inline
def completes_node(team: Team, level: Level, index: int) -> bool:
    """Count one of a node's tiles as done. The team with the last sees all that the others have written.

    It can then do the node's own work, which would otherwise need a launch.
    """
    count = int32((level.nodes[index].size + TILE_ROWS - 1) // TILE_ROWS)
    if count == 1:
        barrier()
        return True
    fence()
    barrier()
    n_done = 1 + total(team, add(level.sums[index], N_DONE, 1) if team.rank == 0 else 0)
    fence()
    barrier()
    return n_done % count == 0  # each launch of the level adds ``count``


@inline
def column(plane: int, channel: int, n_channels: int, n_fixed: int) -> int:
    """Of ``Level.sums`` or ``Level.peaks``."""
    return n_fixed + plane * n_channels + channel


@inline
def lateness_of(plan: Plan, draw: int) -> int:
    return int32(randomness.lateness(draw, plan.n_drawn))


@inline
def known_cutoff(node_best: Array, lateness: int) -> float:
    """What other teams have reached. A late split may win with any score."""
    return -np.inf if lateness else node_best[CUTOFF]
