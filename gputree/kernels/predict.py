"""Compiled prediction: one kernel body that walks a tile of rows down every tree, on a CPU or a GPU.

A CPU loses its time to mispredicted branches and to waits for memory. So it gets long tiles, whose rows
take turns at a step that has no branch. A GPU hides waits with threads, and gets one row to a tile.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as index  # Numba would test a signed index for being negative

from gputree import devices
from gputree.backend import namespace
from gputree.kernels.launch import Body, CpuKernel, inline
from gputree.problem import Array
from gputree.tree import LEAF, Tree

SWEEPS = 4  # the steps that each row of a tile takes before the finished rows are dropped
MASK_CODES = 31

# A packed node. Tree t's root is node t, and two siblings fill one cache line, starting with the one that
# missing values go to. A row goes to the second if `sign * value > threshold`, which NaN never is. So
# `value <= 5` becomes `value > 5` if missing values go left, and else `-value > -5.000000000000001`.
#
# A subset split sends its codes to the second child. They are the bits of `mask` if all are below
# MASK_CODES. Otherwise `sign` is 0, and there are `threshold` of them in `codes`, starting at `extra`.
#
# A leaf is its own child, and its sign is NaN. Most have one nonzero value, kept in `threshold`, with its
# column in `extra`. For the others, `extra` is the number of columns plus their row of `mixed`.
_WORDS = ["feature", "child", "mask", "extra", "number"]  # the last is the node's number in its Tree
NODE = np.dtype([("threshold", "f8"), ("sign", "f4"), *((name, "u4") for name in _WORDS)])
SIGN, FEATURE, CHILD, MASK, EXTRA, NUMBER = (index(word) for word in range(2, 8))


class Forest(NamedTuple):
    doubles: Array  # the nodes seen as float64, float32 and uint32, since CuPy has no records
    floats: Array
    words: Array
    codes: Array  # int32
    mixed: Array  # (leaves * columns,) float64
    depths: Array  # (trees,) int64
    n_trees: index
    n_columns: index  # outputs * max classes
    has_subsets: bool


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
def _word(node: index, field: index) -> index:
    return index(8) * node + field


@inline
def _step(forest: Forest, rows: Rows, row: index, node: index, has_subsets: bool) -> index:
    feature = index(forest.words[_word(node, FEATURE)])
    value = rows.cells[row * rows.row_stride + feature * rows.feature_stride]
    sign, threshold = forest.floats[_word(node, SIGN)], forest.doubles[index(4) * node]
    second = index(sign * value > threshold)
    if has_subsets:
        if sign == 0:
            second = _is_listed(
                forest.codes, index(forest.words[_word(node, EXTRA)]), index(threshold), value
            )
        else:
            second |= _is_in_mask(index(forest.words[_word(node, MASK)]), np.float64(value))
    return index(forest.words[_word(node, CHILD)]) + second


@inline
def _is_in_mask(mask: index, value: Any) -> index:
    """Whatever is out of range, NaN included, lands on bit 31, which is never set."""
    value = value if value < 31.0 else 31.0
    value = value if value > -1.0 else -1.0
    code = np.int64(value)
    return mask >> index(code & 31) & index(code == value)


@inline
def _is_listed(codes: Array, start: index, count: index, value: Any) -> index:
    while count > index(1):
        half = count >> index(1)
        start += half * index(codes[start + half] <= value)
        count -= half
    return index(codes[start] == value)


@inline
def _is_inner(forest: Forest, node: index) -> bool:
    return index(forest.words[_word(node, CHILD)]) != node


@inline
def _sweep(forest: Forest, rows: Rows, lanes: Lanes, start: index, stop: index, has_subsets: bool) -> None:
    for lane in range(start, stop):
        lanes.node[lane] = _step(forest, rows, index(lanes.row[lane]), index(lanes.node[lane]), has_subsets)


@inline
def _descend(forest: Forest, rows: Rows, lanes: Lanes, root: index, start: index, stop: index) -> None:
    """Fill ``lanes.leaf[start:stop]`` for one tree."""
    for lane in range(start, stop):
        lanes.row[lane], lanes.node[lane] = lane, root
    levels_left = forest.depths[root]
    while stop > start + index(1):
        sweeps = levels_left if 0 < levels_left < 2 * SWEEPS else SWEEPS  # none is spent below the tree
        levels_left -= sweeps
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
        stop = kept
    if stop > start:  # a lone row has none to take turns with, and stays in registers
        row, node = index(lanes.row[start]), index(lanes.node[start])
        while _is_inner(forest, node):
            node = _step(forest, rows, row, node, forest.has_subsets)
        lanes.leaf[row] = node


@inline
def _add_leaf(forest: Forest, leaf: index, totals: Array, row_start: index) -> None:
    """Skipping the zeros of a leaf changes no bit of a total."""
    column = index(forest.words[_word(leaf, EXTRA)])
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
                leaves[index(row) * forest.n_trees + index(tree)] = forest.words[_word(leaf, NUMBER)]


@CpuKernel
def _pack_tree(
    nodes: Array,
    root: int,
    free: int,
    first_code: int,
    first_mixed: int,
    tree: Any,
    place: Array,
    mixed: Array,
) -> int:
    """Pack a tree, but for its root, into ``nodes[free:]``. List its mixed leaves, and return how many."""
    right, feature, threshold, missing_left, value, offsets, codes = tree
    place[0], n_mixed = root, 0
    for number in range(len(right)):
        node = nodes[place[number]]
        node.number = number
        if right[number] == LEAF:
            node.child, node.sign, nonzeros = place[number], np.nan, 0
            for column in range(value.shape[1]):
                if value[number, column] != 0:
                    node.threshold, node.extra = value[number, column], column
                    nonzeros += 1
            if nonzeros > 1:
                node.extra, mixed[n_mixed] = value.shape[1] + first_mixed + n_mixed, number
                n_mixed += 1
            continue
        swap = missing_left[number] == 0
        node.feature, node.child = feature[number], free
        place[number + 1], place[right[number]] = free + swap, free + 1 - swap
        free += 2
        node.sign = -1 if swap else 1
        node.threshold = np.nextafter(-threshold[number], -np.inf) if swap else threshold[number]
        start, stop = offsets[number], offsets[number + 1]
        if start < stop and codes[stop - 1] >= MASK_CODES:
            node.sign, node.threshold, node.extra = 0, stop - start, first_code + start
        else:
            for code in codes[start:stop]:
                node.mask |= 1 << code
    return n_mixed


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


def pack(trees: Sequence[Tree], device: str) -> Forest:
    n_columns = trees[0].value[0].size
    free = len(trees) + len(trees) % 2
    n_nodes = free + sum(tree.node_count - 1 for tree in trees)
    codes = np.concatenate([*(tree.category_codes for tree in trees), [0]], dtype=np.int32)
    if max(n_nodes + n_columns, len(codes)) >= 2**32:
        raise ValueError('This model has over 2**32 nodes or listed categories. Use engine="array".')
    spare = np.zeros(n_nodes * NODE.itemsize + 64, dtype=np.uint8)
    memory = spare[-spare.ctypes.data % 64 :][: n_nodes * NODE.itemsize]  # starts on a cache line
    place, listed = np.empty((2, max(tree.node_count for tree in trees)), dtype=np.int64)
    mixed, n_mixed, n_codes = [], 0, 0
    for root, tree in enumerate(trees):
        value = tree.value.reshape(tree.node_count, n_columns)
        splits = tree.children_right, tree.feature, tree.threshold, tree.missing_go_to_left
        parts = *splits, value, tree.category_offsets, tree.category_codes
        arrays = tuple(
            np.require(np.asarray(part), requirements=["C", "A", "W"]) for part in parts
        )  # one type, one compilation
        count = _pack_tree.run(memory.view(NODE), root, free, n_codes, n_mixed, arrays, place, listed)
        mixed.append(value[listed[:count]].reshape(-1))
        free += tree.node_count - 1
        n_codes += len(tree.category_codes)
        n_mixed += count
    memory = devices.move(memory, device)
    return Forest(
        doubles=memory.view(np.float64),
        floats=memory.view(np.float32),
        words=memory.view(np.uint32),
        codes=devices.move(codes, device),
        mixed=devices.move(np.concatenate([*mixed, [0.0]]), device),
        depths=devices.move(np.array([tree.max_depth for tree in trees], dtype=np.int64), device),
        n_trees=index(len(trees)),
        n_columns=index(n_columns),
        has_subsets=n_codes > 0,
    )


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
