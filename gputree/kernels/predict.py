"""Compiled prediction: one kernel body that walks a tile of rows down every tree, on a CPU or a GPU.

A CPU loses its time to mispredicted branches and to waits for memory. So it gets long tiles, whose rows
take turns at a step that has no branch. A GPU hides waits with threads, and gets one row to a tile.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as index  # Numba would test a signed index for being negative

from gputree.backend import namespace
from gputree.kernels.launch import Body, CpuKernel, inline
from gputree.kernels.packing import CHILD, FEATURE, FIRST, LAST, NUMBER, SIGN, Forest, pack, slots
from gputree.problem import Array
from gputree.tree import Tree

SWEEPS = 4  # the steps that each row of a tile takes before the finished rows are dropped


class Rows(NamedTuple):
    cells: Array  # flat: a value is at row * row_stride + feature * feature_stride
    row_stride: index
    feature_stride: index
    n_rows: index
    per_tile: index


class Lanes(NamedTuple):
    """Scratch, each (rows,) uint32, of which a tile uses its own rows' range."""

    row: Array  # the rows still walking, packed at the start of the range
    node: Array  # where each of those is
    leaf: Array  # by row


@inline
def _word(forest: Forest, node: index, field: index) -> index:
    return index(forest.words[index(8) * node + field])


@inline
def _step(forest: Forest, rows: Rows, row: index, node: index, has_subsets: bool) -> index:
    feature = _word(forest, node, FEATURE)
    value = rows.cells[row * rows.row_stride + feature * rows.feature_stride]
    sign, threshold = forest.floats[index(8) * node + SIGN], forest.doubles[index(4) * node]
    second = index(sign * value > threshold)
    if has_subsets:
        one, other = slots(value, _word(forest, node, FIRST), _word(forest, node, LAST))
        second |= index(forest.codes[one] == value) | index(forest.codes[other] == value)
    return _word(forest, node, CHILD) + second


@inline
def _is_inner(forest: Forest, node: index) -> bool:
    return _word(forest, node, CHILD) != node


@inline
def _sweep(forest: Forest, rows: Rows, lanes: Lanes, start: index, stop: index, has_subsets: bool) -> None:
    for lane in range(start, stop):
        lanes.node[lane] = _step(forest, rows, index(lanes.row[lane]), index(lanes.node[lane]), has_subsets)


@inline
def _descend(forest: Forest, rows: Rows, lanes: Lanes, root: index, start: index, stop: index) -> None:
    """Fill ``lanes.leaf[start:stop]`` for one tree."""
    for lane in range(start, stop):
        lanes.row[lane], lanes.node[lane] = lane, root
    sweeps = forest.openings[root]
    while stop > start + index(1):
        for _ in range(sweeps):
            if forest.has_subsets:  # a loop of its own, so that other models do not pay for it
                _sweep(forest, rows, lanes, start, stop, True)
            else:
                _sweep(forest, rows, lanes, start, stop, False)
        kept = start
        for lane in range(start, stop):
            row, node = index(lanes.row[lane]), index(lanes.node[lane])
            lanes.row[kept], lanes.node[kept], lanes.leaf[row] = row, node, node
            kept += index(_is_inner(forest, node))
        stop, sweeps = kept, SWEEPS
    if stop > start:  # a lone row has none to take turns with, and stays in registers
        row, node = index(lanes.row[start]), index(lanes.node[start])
        while _is_inner(forest, node):
            node = _step(forest, rows, row, node, forest.has_subsets)
        lanes.leaf[row] = node


@inline
def _add_leaf(forest: Forest, leaf: index, totals: Array, row_start: index) -> None:
    """Skipping the zeros of a leaf changes no bit of a total."""
    column = _word(forest, leaf, FIRST)
    if column < forest.n_columns:
        totals[row_start + column] += forest.doubles[index(4) * leaf]
    else:
        leaf_start = (column - forest.n_columns) * forest.n_columns
        for offset in range(forest.n_columns):
            totals[row_start + index(offset)] += forest.mixed[leaf_start + index(offset)]


@Body
def walk_tile(
    tile: int, forest: Forest, rows: Rows, lanes: Lanes, adds: bool, totals: Array, leaves: Array
) -> None:
    """Add to the tile's ``totals`` (rows * columns), or else fill its ``leaves`` (rows * trees)."""
    start = index(tile) * rows.per_tile
    stop = min(start + rows.per_tile, rows.n_rows)
    for tree in range(forest.n_trees):
        _descend(forest, rows, lanes, index(tree), start, stop)
        for row in range(start, stop):
            leaf = index(lanes.leaf[row])
            if adds:
                _add_leaf(forest, leaf, totals, index(row) * forest.n_columns)
            else:
                leaves[index(row) * forest.n_trees + index(tree)] = _word(forest, leaf, NUMBER)


@CpuKernel
def _write_entries(
    buffer: Array, bounds: Array, column_of: Array, indices: Array, data: Array, erase: bool
) -> None:
    """The twin of ``Walker.write_entries``. SciPy does not check a table's indices, so this does."""
    for row in range(len(bounds) - 1):
        features, values = indices[bounds[row] : bounds[row + 1]], data[bounds[row] : bounds[row + 1]]
        for entry in range(min(len(features), len(values))):
            feature = index(features[entry])
            if feature >= index(len(column_of)):
                raise IndexError("The sparse X has an entry outside its columns.")
            buffer[index(column_of[feature]), row] = 0 if erase else values[entry]


def flat_rows(rows: Array, per_tile: int) -> Rows:
    """Rows of any layout as one type of array, so that they share a compiled kernel. Rarely a copy."""
    size = rows.itemsize
    on_host = isinstance(rows, np.ndarray)
    if any(stride < 0 or stride % size for stride in rows.strides) or (on_host and not rows.flags.aligned):
        rows = rows.copy()
    row_stride, feature_stride = (stride // size for stride in rows.strides)
    span = (rows.shape[0] - 1) * row_stride + (rows.shape[1] - 1) * feature_stride + 1
    if on_host:
        cells = np.lib.stride_tricks.as_strided(rows, (span,), (size,), writeable=False)
    else:
        cells = type(rows)((span,), rows.dtype, rows.data)
    return Rows(cells, index(row_stride), index(feature_stride), index(rows.shape[0]), index(per_tile))


class FusedWalker:
    """The ``walkers.Walker`` that runs ``walk_tile`` on a device."""

    write_entries = staticmethod(_write_entries.run)

    def __init__(self, trees: Sequence[Tree], device: str) -> None:
        self.forest = pack(trees, device)
        self.value_shape = trees[0].value.shape[1:]
        self.on_gpu = device != "cpu"
        work = sum(tree.max_depth + 1 + tree.value[0].size // 4 for tree in trees)
        self.block_rows = max(1, min(2**24, 2**34 // work) if self.on_gpu else min(2**15, 2**26 // work))

    def leaves(self, rows: Array) -> Array:
        xp = namespace(rows)
        leaves = xp.empty((rows.shape[0], int(self.forest.n_trees)), dtype=xp.int64)
        self._walk(rows, False, xp.empty(1), leaves.reshape(-1))
        return leaves

    def totals(self, rows: Array) -> Array:
        xp = namespace(rows)
        totals = xp.zeros((rows.shape[0], *self.value_shape))
        self._walk(rows, True, totals.reshape(-1), xp.empty(1, dtype=xp.int64))
        return totals

    def _walk(self, rows: Array, *outputs: Any) -> None:
        n_rows, xp = rows.shape[0], namespace(rows)
        lanes = Lanes(*(xp.empty(n_rows, dtype=xp.uint32) for _ in Lanes._fields))
        per_tile = self._rows_per_tile(rows)
        self._launch(-(-n_rows // per_tile), self.forest, flat_rows(rows, per_tile), lanes, *outputs)

    def _rows_per_tile(self, rows: Array) -> int:
        """Long tiles reuse a tree's nodes, but a forest also needs the rows to stay in the cache."""
        if self.on_gpu:
            return 1
        cached_rows = 2**20 // (rows.shape[1] * rows.itemsize)
        return 2**8 if self.forest.n_trees == 1 else min(2**12, max(2**8, cached_rows))

    def _launch(self, n_tiles: int, *args: Any) -> None:
        if self.on_gpu:
            from gputree.kernels import cuda

            cuda.launch(walk_tile, n_tiles, *args)
        else:
            walk_tile.kernel.run(0, n_tiles, args)
