"""The arrays that the CPU kernels work on.

A *place* is an index into ``Rows.order``. A node is a range of places, so threads that work on different
nodes share the arrays of ``Rows`` without meeting.
"""

from typing import Literal, NamedTuple

import numpy as np

from gputree.growth.records import record_dtype
from gputree.kernels.matrix import Matrix
from gputree.kernels.sums import Scoring


class Node(Scoring):
    """One node while it is being split."""

    start: int
    is_open: int
    largest: float  # the most that a row adds to a channel per unit of its weight
    weight_unit: float
    precise_weight: float  # before rounding
    cutoff: float  # the highest of any thread
    gain_unit: float  # ``unit``, but for ``fixed_point.rate_share``
    impurity: float  # this and the next two are for ``charge.py``
    variation: float
    pull: float


class Segment:
    """One feature's range of the histograms' candidates. See ``binned/histogram.py``."""

    feature: int
    start: int
    stop: int
    shift: int
    variant: int
    bounded: int  # whether its bins may hold several values


STATE, SEGMENT = record_dtype(Node), record_dtype(Segment)


class Buckets(NamedTuple):
    """A byte for each value that says roughly where it ranks. See ``buckets.py``."""

    # (rows + WIDTH, features) uint8: 0 if missing, and otherwise ascending with the value. The last rows are
    # garbage, so that lanes can be loaded from any real one.
    codes: np.ndarray
    low: np.ndarray  # (features, codes): the least value with this code or a higher one; infinity for code 0
    high: np.ndarray  # (features, codes): the greatest value with this code or a lower one
    last_code: np.ndarray  # (features,)
    exact: np.ndarray  # (features,) bool: each code stands for one value
    missing: np.ndarray  # (features,) bool


class Stored(NamedTuple):
    """A sparse table by column, and where one tree has put its rows."""

    offsets: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    place_of: np.ndarray  # per row of the table; -1 for a row without weight


class Tails(NamedTuple):
    """The cells that differ from their feature's usual value, as bins. See ``tails.py``."""

    plain: np.ndarray  # the features that have no tails, and are searched in every node
    starts: np.ndarray  # per row: its range of ``bins``; empty if every feature is plain
    stops: np.ndarray
    bins: np.ndarray  # uint32 per cell, and a lane to spare
    feature: np.ndarray  # per bin; garbage in an unused one
    mixed: np.ndarray  # float64 per bin: 1 if it holds more than one value
    is_ladder: np.ndarray  # per octet of bins


class Data(NamedTuple):
    """What all the trees of a fit read."""

    matrix: Matrix
    buckets: Buckets
    tails: Tails
    n_categories: np.ndarray
    directions: np.ndarray
    labels: np.ndarray  # (rows, outputs) uint32, or empty
    first_class: np.ndarray  # (outputs + 1,) the channel of each output's class 0
    targets: np.ndarray  # (rows, outputs) float64, or empty


class Rows(NamedTuple):
    """One tree's rows."""

    order: np.ndarray  # uint32 rows of the table, ascending within each node
    spare: np.ndarray
    slots: np.ndarray  # (addends, places): see sums.py
    amounts: np.ndarray
    pulls: np.ndarray  # int64 per place: see formulas/charge.py
    weights: np.ndarray  # per row of the table; empty if all are 1
    integer_weights: bool
    counted: int
    total_weight: float


class TailSums(NamedTuple):
    """One thread's working space for ``tails.py``."""

    sums: np.ndarray  # slots x bins; zeros between nodes, except in octet 0
    bounds: np.ndarray  # per bin
    octets: np.ndarray  # where this list ends, and then the octets that the node has rows in
    is_listed: np.ndarray  # per octet


class Scratch(NamedTuple):
    """One thread's working space. Nothing in it outlives a node, except ``constant_until``."""

    keys: np.ndarray  # float64 per cell
    places: np.ndarray  # uint32 per cell
    other_keys: np.ndarray
    other_places: np.ndarray
    by_output: np.ndarray  # (3, outputs) float64: see scans.py
    fractions: np.ndarray  # float64 per cell: fractional weights before rounding
    codes: np.ndarray  # uint8 per cell
    pivots: np.ndarray  # (rounds, 2): the shuffle of the node under way
    drawn: np.ndarray  # its latest draws, one to a lane
    tally: np.ndarray  # int64 counts, for sorting
    left: np.ndarray  # int64 per slot
    slot_of: np.ndarray  # int64 per class
    emphases: np.ndarray  # float64 per slot
    segments: np.ndarray  # SEGMENT
    bases: np.ndarray  # (features, 2): a feature, and the candidate of its code 0
    sums: np.ndarray
    triples: np.ndarray  # 4 int64 per candidate of a regression; zeros between uses
    members: np.ndarray
    cuts: np.ndarray  # float64 per candidate, as are the next three
    drifts: np.ndarray  # see binned/bounds.py
    estimates: np.ndarray
    bounds: np.ndarray
    opened: np.ndarray  # the candidates whose bins are being sorted
    is_open: np.ndarray  # per bin; all False between uses
    bin_ends: np.ndarray  # int64 per bin
    grouped: np.ndarray  # uint32 per cell
    features: np.ndarray  # (methods, features): those to search by each method
    n_listed: np.ndarray  # per method
    tail_sums: TailSums
    halt: np.ndarray  # see threads.halt_flag
    constant_until: np.ndarray  # per feature: it is constant in the nodes still to come that start below


class Categories(NamedTuple):
    """One thread's working space for subset splits."""

    number_of: np.ndarray  # per code + 1, with 0 for missing: its number in the node, and otherwise -1
    cell_number: np.ndarray  # per cell
    codes: np.ndarray  # per number
    sums: np.ndarray  # numbers x slots
    by_code: np.ndarray  # the numbers in order of code, missing last
    position: np.ndarray  # per number: where the order being cut puts it
    loads: np.ndarray  # (3, numbers) int64: pulls and rows, or the arrays of ``packing.pack``
    best: np.ndarray  # the best split of one variant, before its charge


class Medians(NamedTuple):
    """For absolute error. The first two arrays are one tree's, and the rest one thread's."""

    position: np.ndarray  # (outputs, places): the row's position when its node is sorted by target
    value: np.ndarray  # (outputs, places): each node's distances from its origin, sorted
    intervals: np.ndarray  # (intervals, 2): see medians.py
    deviation: np.ndarray  # int64 per cell
    score: np.ndarray  # float64 per cell
    sides: np.ndarray  # (2, cells): each side's median
    below: np.ndarray  # (marks, categories, 2): see median_subsets.py
    falls: np.ndarray  # float64 per mask


class Extras(NamedTuple):
    """What only some fits need. Numba leaves out the code for an argument that is None."""

    stored: Stored | None
    categories: Categories | None
    medians: Medians | None
    at_random: Literal[True] | None
    by_histogram: Literal[True] | None


class Pool(NamedTuple):
    """Nodes that are done or under way, and nodes that wait."""

    nodes: np.ndarray  # records.NODE
    values: np.ndarray  # (nodes, channels)
    waiting: np.ndarray  # records.NODE, a stack
    counts: np.ndarray  # of nodes, and of waiting ones
    wanted: np.ndarray  # while a thread is idle, the least rows x levels worth giving it; otherwise 0
    states: np.ndarray  # STATE, for each node under way
    totals: np.ndarray  # (nodes under way, slots)
    best: np.ndarray  # (nodes under way, parts of the search, BEST_FIELDS)
