"""Compiled prediction: one kernel body that walks a tile of rows down every tree, on a CPU or a GPU.

A CPU loses its time to mispredicted branches and to waits for memory. So it gets long tiles, whose rows
take turns at a step that has no branch. A GPU hides waits with threads, and gets one row to a tile.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as index  # Numba would test a signed index for being negative

from gputree.kernels.jit.compile import Body, inline, scalar_form
from gputree.kernels.jit.simd import prefetch
from gputree.kernels.matrix import flat_cells
from gputree.kernels.predict.packing import CHILD, FEATURE, FIRST, LAST, NUMBER, SIGN, Forest, seats
from gputree.problem import Array

SWEEPS = 4  # the steps that each row of a tile takes before the finished rows are dropped


class FlatRows(NamedTuple):
    cells: Array  # flat: a value is at row * row_stride + feature * feature_stride
    row_stride: index
    feature_stride: index
    n_rows: index
    per_tile: index
    n_scanned: index  # the features to search for infinity: all, or none


class Cursors(NamedTuple):
    """Scratch, (rows,) uint32, of which a tile uses its own rows' range."""

    node: Array  # by row: where it was when it was last dropped or packed
    row: Array  # the rows still walking, packed at the start of the range
    current: Array  # where each of those is


def _fetch(words: Array, at: index) -> None:
    """Have a CPU start to load a word that will be needed soon."""


scalar_form(_fetch, lambda words, at: None)
scalar_form(_fetch, lambda words, at: prefetch(words, at), target="cpu")


@inline
def word(forest: Forest, node: index, field: index) -> index:
    return index(forest.words[index(8) * node + field])


@inline
def step(forest: Forest, rows: FlatRows, row: index, node: index, has_subsets: bool) -> index:
    feature = word(forest, node, FEATURE)
    value = rows.cells[row * rows.row_stride + feature * rows.feature_stride]
    sign, threshold = forest.floats[index(8) * node + SIGN], forest.doubles[index(4) * node]
    second = index(sign * value > threshold)
    if has_subsets:
        one, other = seats(value, word(forest, node, FIRST), word(forest, node, LAST))
        second |= index(forest.codes[one] == value) | index(forest.codes[other] == value)
    return word(forest, node, CHILD) + second


@inline
def is_inner(forest: Forest, node: index) -> bool:
    return word(forest, node, CHILD) != node


@inline
def _step_each(
    forest: Forest,
    rows: FlatRows,
    cursors: Cursors,
    start: index,
    stop: index,
    options: tuple[bool, bool, bool],
) -> None:
    packed, has_subsets, fetches = options
    nodes = cursors.current if packed else cursors.node
    for cursor in range(start, stop):
        row = index(cursors.row[cursor]) if packed else index(cursor)
        nodes[cursor] = node = step(forest, rows, row, index(nodes[cursor]), has_subsets)
        if fetches:
            _fetch(forest.words, index(8) * node)


@inline
def _sweep(forest: Forest, rows: FlatRows, cursors: Cursors, start: index, stop: index, packed: bool) -> None:
    """One step for each row in a range, or if ``packed``, for each that ``cursors.row`` lists there.

    Constant options give each kind of model a loop of its own, so that none pays for another's needs.
    """
    if forest.has_subsets:
        _step_each(forest, rows, cursors, start, stop, (packed, True, True))
    elif forest.is_large:
        _step_each(forest, rows, cursors, start, stop, (packed, False, True))
    else:
        _step_each(forest, rows, cursors, start, stop, (packed, False, False))


@inline
def _drop_finished(forest: Forest, cursors: Cursors, start: index, stop: index, packed: bool) -> index:
    kept = start
    for cursor in range(start, stop):
        row = index(cursors.row[cursor]) if packed else index(cursor)
        node = index(cursors.current[cursor] if packed else cursors.node[cursor])
        walks_on = is_inner(forest, node)
        cursors.node[row], cursors.row[kept], cursors.current[kept] = node, row, node
        kept += index(walks_on)
    return kept


@inline
def _descend(
    forest: Forest, rows: FlatRows, cursors: Cursors, root: index, start: index, stop: index
) -> None:
    """Leave one tree's leaves in ``cursors.node[start:stop]``."""
    if stop > start + index(1):
        for cursor in range(start, stop):
            cursors.node[cursor] = step(forest, rows, index(cursor), root, forest.has_subsets)
        for _ in range(1, forest.openings[root]):
            _sweep(forest, rows, cursors, start, stop, False)
        if forest.openings[root] >= forest.depths[root]:
            return
        stop = _drop_finished(forest, cursors, start, stop, False)
    else:
        cursors.row[start], cursors.node[start] = start, root
    while stop > start + index(1):
        for _ in range(SWEEPS):
            _sweep(forest, rows, cursors, start, stop, True)
        stop = _drop_finished(forest, cursors, start, stop, True)
    if stop > start:  # a lone row has none to take turns with, and stays in registers
        row = index(cursors.row[start])
        node = index(cursors.node[row])
        while is_inner(forest, node):
            node = step(forest, rows, row, node, forest.has_subsets)
        cursors.node[row] = node


@inline
def _run_has_infinity(cells: Array, first: index, count: index, stride: index) -> bool:
    found = False
    for cell in range(count):
        found |= abs(cells[first + index(cell) * stride]) == np.float32(np.inf)
    return found


@inline
def has_infinity(rows: FlatRows, start: index, stop: index) -> bool:
    """Reads a tile in the order of memory, so the walk finds it in the cache and the check is nearly free."""
    count, stride, n_runs, run_stride = rows.n_scanned, rows.feature_stride, stop - start, rows.row_stride
    if run_stride < stride:
        count, stride, n_runs, run_stride = n_runs, run_stride, count, stride
    if run_stride == count * stride:
        count, n_runs = count * n_runs, index(1)
    found = False
    for run in range(n_runs):
        first = start * rows.row_stride + index(run) * run_stride
        if stride == index(1):  # a loop of its own, which LLVM vectorises
            found |= _run_has_infinity(rows.cells, first, count, index(1))
        else:
            found |= _run_has_infinity(rows.cells, first, count, stride)
    return found


@inline
def add_leaf(forest: Forest, leaf: index, totals: Array, row_start: index) -> None:
    """Skipping the zeros of a leaf changes no bit of a total."""
    position = word(forest, leaf, FIRST)
    if position < forest.n_values:
        totals[row_start + position] += forest.doubles[index(4) * leaf]
    else:
        leaf_start = (position - forest.n_values) * forest.n_values
        for offset in range(forest.n_values):
            totals[row_start + index(offset)] += forest.mixed[leaf_start + index(offset)]


@Body
def walk_tile(
    tile: int, forest: Forest, rows: FlatRows, cursors: Cursors, infinite: Array, adds: bool, totals: Array,
    leaves: Array,
) -> None:  # fmt: skip
    """Add to the tile's ``totals`` (rows * values), or else fill its ``leaves`` (rows * trees)."""
    start = index(tile) * rows.per_tile
    stop = min(start + rows.per_tile, rows.n_rows)
    if rows.n_scanned and has_infinity(rows, start, stop):
        infinite[0] = 1
    for tree in range(forest.n_trees):
        _descend(forest, rows, cursors, index(tree), start, stop)
        for row in range(start, stop):
            leaf = index(cursors.node[row])
            if adds:
                add_leaf(forest, leaf, totals, index(row) * forest.n_values)
            else:
                leaves[index(row) * forest.n_trees + index(tree)] = word(forest, leaf, NUMBER)


def flat_rows(rows: Array, per_tile: int, scan: bool) -> FlatRows:
    """Rows of any layout share a compiled kernel."""
    return FlatRows(*flat_cells(rows), *map(index, (rows.shape[0], per_tile, scan * rows.shape[1])))
