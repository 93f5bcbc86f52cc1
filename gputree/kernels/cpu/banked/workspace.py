"""The arrays in which one tree after another grows from banked histograms."""

from typing import NamedTuple

import numpy as np

from gputree.formulas.plan import Plan
from gputree.growth.records import NODE, record_dtype
from gputree.kernels.cpu.binned.bank import BUNDLE_WORDS
from gputree.kernels.cpu.binned.bundles import N_CODES, Bundles
from gputree.kernels.cpu.workspace import STATE
from gputree.kernels.jit.crew import BOARD_WORDS, LINE
from gputree.kernels.jit.simd import WIDTH
from gputree.kernels.ties import BEST_FIELDS

CHUNK, MOST_GROUPED = 2048, 8  # the rows, or the bundles, in an item
# A worker's findings in a step. Those of the two sides are in steps, and come at 3 x side + these.
LOWEST, HIGHEST, TOTAL = range(3)
ERRORS = 6  # + side
LEFT, RIGHT, BY_VALUE = range(3)  # in ``Work.sides``
NO_MARK = 2**16 - 1
FRONT, BACK = 0, LINE  # + side, in ``Work.cursors``: the ends of the room that is left for its rows


class Branch:
    """What a node needs beyond its record and its state."""

    lowest: int  # these three are in steps
    highest: int
    total: int
    mark: int  # the larger child inherits its parent's mark and histogram
    histogram: int
    left_child: int  # the right follows it; 0 at a leaf
    anchor: float  # these three are for its impurity
    centre: float
    error_unit: float


class Job:
    """The tree under way. The caller fills in the first four fields, and zeroes the rest."""

    size: int
    weight: int
    weight_bits: int
    step: float
    phase: int
    parent: int  # the node being split
    first: int  # the nodes first .. n_nodes are being summarised and searched
    smaller: int  # of those
    n_nodes: int
    n_waiting: int
    n_spare: int
    n_listed: int
    n_categories: int  # of the split under way


BRANCH, JOB = record_dtype(Branch), record_dtype(Job)


class Work(NamedTuple):
    """What a tree's threads share. Nodes are numbered as they are made."""

    bundles: Bundles
    row_steps: np.ndarray  # the gradients, per row of the table as are the next three
    weights: np.ndarray  # empty if all are 1
    marks: np.ndarray  # uint16; NO_MARK for a row without weight
    leaves: np.ndarray
    sample: np.ndarray  # the tree's rows, ascending
    order: np.ndarray  # (2, places) uint32: a node's rows, at its depth % 2, in any order
    steps: np.ndarray  # (2, places): their gradients
    bank: np.ndarray  # (histograms, 2 x bins)
    limits: np.ndarray  # (histograms, bins)
    spare: np.ndarray  # a stack of the histograms that no node has
    nodes: np.ndarray  # NODE
    states: np.ndarray  # STATE
    branches: np.ndarray  # BRANCH
    values: np.ndarray  # (nodes, 1)
    totals: np.ndarray  # (nodes, 2)
    best: np.ndarray  # (nodes, BEST_FIELDS)
    waiting: np.ndarray  # the nodes that have a split, but are not split yet
    depth_first: np.ndarray  # the nodes in the order of a ``Tree``
    leaf_of: np.ndarray  # per mark: its leaf, as a position in that order
    sides: np.ndarray  # uint8 per code of the bundle being split
    label_sides: np.ndarray  # the same per category + 1, with 0 for missing
    listed: np.ndarray  # the subsets, as ``build_tree`` takes them
    found: np.ndarray  # (2, parts, LINE): the best split of each part of two nodes' searches
    findings: np.ndarray  # (workers, LINE)
    gaps: np.ndarray  # (workers, LINE): the values nearest the cut
    cursors: np.ndarray
    board: np.ndarray
    job: np.ndarray  # one JOB
    ordered: np.ndarray  # the features that split by order, bundle by bundle
    part_starts: np.ndarray  # (parts + 1,) in those
    group_starts: np.ndarray  # (groups + 1,): the bundles that are filled at once


class Buffers(NamedTuple):
    """One thread's."""

    sides: np.ndarray  # uint8 per row of a chunk
    cells: np.ndarray  # (2, CHUNK + WIDTH): the chunk's rows on each side
    bins: np.ndarray  # a group's; zeros between uses
    pairs: np.ndarray


def most_leaves(plan: Plan, n_rows: int) -> int:
    return min(1 << min(plan.max_depth, 31), plan.max_leaves or n_rows, n_rows)


def n_histograms(plan: Plan, n_rows: int) -> int:
    """Best-first growth keeps one for each leaf, and depth-first growth one for each level."""
    return most_leaves(plan, n_rows) if plan.max_leaves else plan.max_depth + 1


def bank_bytes(plan: Plan, n_rows: int) -> int:
    return 24 * N_CODES * plan.n_features * n_histograms(plan, n_rows)


def make_work(
    plan: Plan, bundles: Bundles, is_weighted: bool, n_categories: np.ndarray, n_workers: int
) -> Work:
    n_bundles, n_rows = bundles.by_bundle.shape
    n_nodes, n_kept = 2 * most_leaves(plan, n_rows), n_histograms(plan, n_rows)
    n_groups = min(n_bundles, -(-n_bundles // (MOST_GROUPED * n_workers)) * n_workers)
    ordered, most_categories = bundles.members[n_categories[bundles.members] == 0], int(n_categories.max())
    n_parts = min(n_workers, n_bundles)
    return Work(
        bundles,
        row_steps=np.empty(n_rows, np.int64),
        weights=np.empty(n_rows * is_weighted),
        marks=np.empty(n_rows, np.uint16),
        leaves=np.empty(n_rows, np.int32),
        sample=np.empty(n_rows, np.uint32),
        order=np.empty((2, n_rows), np.uint32),
        steps=np.empty((2, n_rows), np.int64),
        bank=np.empty((n_kept, 2 * bundles.first_bin[-1]), np.int64),
        limits=np.empty((n_kept, bundles.first_bin[-1]), np.int64),
        spare=np.empty(n_kept, np.int64),
        nodes=np.zeros(n_nodes, NODE),
        states=np.empty(n_nodes, STATE),
        branches=np.empty(n_nodes, BRANCH),
        values=np.empty((n_nodes, 1)),
        totals=np.empty((n_nodes, 2), np.int64),
        best=np.empty((n_nodes, BEST_FIELDS)),
        waiting=np.empty(n_nodes, np.int64),
        depth_first=np.empty(n_nodes, np.int64),
        leaf_of=np.zeros(NO_MARK + 1, np.int32),
        sides=np.empty(N_CODES, np.uint8),
        label_sides=np.empty(most_categories + 1, np.uint8),
        listed=np.empty(min(n_nodes * most_categories, n_rows * plan.max_depth), np.int64),
        found=np.empty((2, n_parts, LINE)),
        findings=np.empty((n_workers, LINE), np.int64),
        gaps=np.empty((n_workers, LINE)),
        cursors=np.empty(2 * LINE, np.int64),
        board=np.zeros(BOARD_WORDS, np.int64),
        job=np.zeros(1, JOB),
        ordered=ordered,
        part_starts=bundles.bundle_of[ordered].searchsorted(np.arange(n_parts + 1) * n_bundles // n_parts),
        group_starts=np.arange(n_groups + 1) * n_bundles // n_groups,
    )


def make_buffers() -> Buffers:
    return Buffers(
        sides=np.zeros(CHUNK + WIDTH, np.uint8),
        cells=np.empty((2, CHUNK + WIDTH), np.uint16),
        bins=np.zeros(MOST_GROUPED * BUNDLE_WORDS, np.int64),
        pairs=np.empty(CHUNK, np.int64),
    )
