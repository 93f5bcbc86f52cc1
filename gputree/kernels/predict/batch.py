"""Many dense rows down trees without subsets, on a CPU: ``walk.py`` with smaller nodes and shorter steps.

A node is a ``limit`` in the rows' own type and a ``link``, so a tree mostly fits the cache. A row goes to the
right child if its value reaches the limit, which is NaN at a leaf. Nodes keep their places in the Forest, but
for siblings that it has swapped. Eight rows take turns, with their nodes in registers.

A link holds the distance back from the right child, and below that a column. A tile with missing values is
copied with two columns for each feature: NaN is -inf in the first, and +inf in the *mirror*, which a split
reads if it sends them right. A mirror's number has one more bit, which other tiles mask. A leaf has that bit
if it was swapped.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as index  # Numba would test a signed index for being negative

from gputree.kernels.jit.compile import Kernel
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import prefetch
from gputree.kernels.predict.packing import CHILD, FEATURE, NUMBER, SIGN, Forest, aligned_zeros
from gputree.kernels.predict.walk import SWEEPS, Cursors, FlatRows, add_leaf, flat_rows, word
from gputree.problem import Array
from gputree.tree import read_only

COLUMN_BITS, GROUP = 11, index(8)
STAYS = -1 << COLUMN_BITS  # a leaf's link, as if it were its own left child
MOST_FEATURES, MOST_NODES = 2**10, 2**20  # of a tree, for its links to fit 32 bits
TILE_ROWS, TILE_BYTES = 2**12, 2**19
FEWEST_ROWS = 2**8
STEPS_PER_COPY = 2  # a row must take this many steps for each feature, to repay being copied
INFINITY = np.float32(np.inf)  # which widens no comparison

type Eight = tuple[index, ...]


class Compact(NamedTuple):
    nodes: Array  # records. A root's link has no distance, since its children may be too far
    values: Array  # (nodes * values,) float64, if a leaf has only one or two. Otherwise empty
    ends: Array  # (trees + 1,) int64: each tree's range of nodes, but for its root
    n_features: index
    mirror: index  # the least power of two that is no less


class Scratch(NamedTuple):
    cursors: Cursors  # for a tile and a group more
    copy: Array  # for a tile with its mirrors, or empty
    copied: Array  # the same, read-only like the caller's rows


class Tile(NamedTuple):
    cells: Array  # a value is at row * width + column
    width: index
    column_mask: index
    n_rows: index


@Kernel
def _fill_nodes(forest: Forest, compact: Compact) -> None:
    """``compact`` starts as zeros. A parent comes before its children, and marks them if they are swapped."""
    nodes, mirror, is_swapped = compact.nodes, compact.mirror, False
    for number in range(len(nodes)):
        source = index(number)
        if not source & index(1):
            is_swapped = nodes[source].link != 0
        place, sign = source ^ index(is_swapped), forest.floats[index(8) * source + SIGN]
        node = nodes[place]
        if abs(sign) != 1:  # a leaf, or a place that nothing leads to
            node.limit, node.link = np.nan, STAYS | np.int64(mirror) * is_swapped
            if len(compact.values):
                add_leaf(forest, source, compact.values, place * forest.n_values)
            continue
        child, threshold = word(forest, source, CHILD), forest.doubles[index(4) * source]
        node.limit = limit = np.nextafter(threshold, np.inf) if sign > 0 else -threshold
        if sign < 0 and limit != limit:  # an empty subset, which every row passes as a missing value would
            node.limit = -INFINITY
        if node.limit < limit:  # rounded down to float32
            node.limit = np.nextafter(node.limit, INFINITY)
        distance = child - place if source >= forest.n_trees else index(0)
        column = mirror * index(sign < 0) | word(forest, source, FEATURE)
        node.link = ~distance << index(COLUMN_BITS) | column
        nodes[child].link = sign < 0


@section
def _step(nodes: Array, tile: Tile, row_start: index, node: index) -> index:
    link = np.int64(nodes[node].link)
    goes_right = tile.cells[row_start + (index(link) & tile.column_mask)] >= nodes[node].limit
    return node - index(link >> COLUMN_BITS) - index(not goes_right)  # one subtraction with a borrow


@section
def _step_each(nodes: Array, tile: Tile, starts: Eight, at: Eight) -> Eight:
    return (
        _step(nodes, tile, starts[0], at[0]), _step(nodes, tile, starts[1], at[1]),
        _step(nodes, tile, starts[2], at[2]), _step(nodes, tile, starts[3], at[3]),
        _step(nodes, tile, starts[4], at[4]), _step(nodes, tile, starts[5], at[5]),
        _step(nodes, tile, starts[6], at[6]), _step(nodes, tile, starts[7], at[7]),
    )  # fmt: skip


@section
def _eight(numbers: Array, first: index, times: index) -> Eight:
    return (
        numbers[first] * times, numbers[first + index(1)] * times,
        numbers[first + index(2)] * times, numbers[first + index(3)] * times,
        numbers[first + index(4)] * times, numbers[first + index(5)] * times,
        numbers[first + index(6)] * times, numbers[first + index(7)] * times,
    )  # fmt: skip


@large_section
def _advance(nodes: Array, tile: Tile, cursors: Cursors, count: index, n_steps: int) -> None:
    """Move the first ``count`` of the rows that are still walking."""
    for spare in range(count, count + GROUP):
        cursors.row[spare] = cursors.current[spare] = 0
    for group in range(index(0), count, GROUP):
        first = index(group)
        starts, at = _eight(cursors.row, first, tile.width), _eight(cursors.current, first, index(1))
        for _ in range(n_steps):
            at = _step_each(nodes, tile, starts, at)
        for turn in range(GROUP):
            cursors.current[first + turn] = at[turn]


@large_section
def _drop_finished(nodes: Array, cursors: Cursors, count: index) -> index:
    kept = index(0)
    for cursor in range(count):
        row, node = cursors.row[cursor], cursors.current[cursor]
        walks_on = nodes[node].link < STAYS
        cursors.node[row], cursors.row[kept], cursors.current[kept] = node, row, node
        kept += index(walks_on)
    return kept


@section
def _descend(forest: Forest, compact: Compact, tile: Tile, cursors: Cursors, root: index) -> None:
    """Leave one tree's leaves in ``cursors.node``."""
    nodes, count = compact.nodes, tile.n_rows
    first, last, per_line = compact.ends[root], compact.ends[root + index(1)], 64 // nodes.itemsize
    if last - first < 4 * per_line * np.int64(count):  # in order, a line comes in a fraction of the time
        for node in range(first, last, per_line):
            prefetch(nodes, node)
    distance = word(forest, root, CHILD) - root
    for row in range(count):
        cursors.row[row], cursors.current[row] = row, _step(nodes, tile, row * tile.width, root) + distance
    n_steps = forest.openings[root] - 1
    while count:
        _advance(nodes, tile, cursors, count, n_steps)
        count, n_steps = _drop_finished(nodes, cursors, count), SWEEPS


@section
def _add_leaves(
    values: Array, n_values: index, nodes: Array, count: index, totals: Array, start: index
) -> None:
    for row in range(count):
        for position in range(n_values):
            totals[(start + row) * n_values + position] += values[nodes[row] * n_values + position]


@section
def _find_in_forest(forest: Forest, compact: Compact, nodes: Array, count: index) -> None:
    """Change leaves' places to those in the Forest, and start to fetch them."""
    for row in range(count):
        node = index(nodes[row])
        nodes[row] = leaf = node ^ index(compact.nodes[node].link != STAYS)
        prefetch(forest.words, index(8) * leaf)


@section
def _is_finite(cells: Array) -> bool:
    found = True
    for cell in range(index(len(cells))):
        found &= abs(cells[cell]) < INFINITY
    return found


@large_section
def _copy_mirrored(
    rows: FlatRows, start: index, count: index, compact: Compact, copy: Array
) -> tuple[bool, bool]:
    """Returns whether a value is missing, and whether one is infinite."""
    has_missing = has_infinity = False
    n_features, mirror = compact.n_features, compact.mirror
    for row in range(count):
        for feature in range(n_features):
            value = rows.cells[(start + row) * rows.row_stride + feature * rows.feature_stride]
            is_missing, cell = value != value, row * (mirror + n_features) + feature
            copy[cell], copy[cell + mirror] = (-INFINITY, INFINITY) if is_missing else (value, value)
            has_missing |= is_missing
            has_infinity |= abs(value) == INFINITY
    return has_missing, has_infinity


@Kernel
def _walk_tiles(
    forest: Forest,
    compact: Compact,
    rows: FlatRows,
    scratch: Scratch,
    adds: bool,
    totals: Array,
    leaves: Array,
) -> index:
    """As ``walk.walk_tile``, for tile after tile. Returns the number of rows done.

    It stops at an infinity, and at a tile that needs a copy if there is no room for one.
    """
    n_features, mirror, cursors = compact.n_features, compact.mirror, scratch.cursors
    is_plain = rows.row_stride == n_features and rows.feature_stride == index(1)
    for first in range(index(0), rows.n_rows, rows.per_tile):
        start, mask = index(first), mirror - index(1)
        count = min(rows.per_tile, rows.n_rows - start)
        tile = Tile(rows.cells[start * n_features : (start + count) * n_features], n_features, mask, count)
        if not (is_plain and _is_finite(tile.cells)):
            if not len(scratch.copy):
                return start
            has_missing, has_infinity = _copy_mirrored(rows, start, count, compact, scratch.copy)
            if has_infinity:
                return start
            tile = Tile(scratch.copied, mirror + n_features, mask | mirror * index(has_missing), count)
        for tree in range(forest.n_trees):
            _descend(forest, compact, tile, cursors, index(tree))
            if adds and forest.n_values == index(1):  # constants, so that each gets a loop of its own
                _add_leaves(compact.values, index(1), cursors.node, count, totals, start)
            elif adds and forest.n_values == index(2):
                _add_leaves(compact.values, index(2), cursors.node, count, totals, start)
            else:
                _find_in_forest(forest, compact, cursors.node, count)
                for row in range(count):
                    leaf = index(cursors.node[row])
                    if adds:
                        add_leaf(forest, leaf, totals, (start + row) * forest.n_values)
                    else:
                        leaves[(start + row) * forest.n_trees + tree] = word(forest, leaf, NUMBER)
    return rows.n_rows


class BatchWalk:
    """For a ``forest`` on the host, whose trees have ``sizes`` nodes."""

    def __init__(self, forest: Forest, sizes: list[int], n_features: int) -> None:
        self._forest, self._n_features = forest, n_features
        self._ends = np.cumsum([len(sizes) + len(sizes) % 2, *np.add(sizes, -1)])
        is_paired = not np.any(self._ends % 2)  # siblings' places then differ only in the last bit
        self._fits = (
            is_paired and max(sizes) <= MOST_NODES and n_features <= MOST_FEATURES and not forest.has_subsets
        )
        self._steps = int(forest.openings.sum())
        self._least_tile = sum(sizes) // len(sizes) // 4  # to share the fetching of a large tree
        self._packed: dict[np.dtype, Compact] = {}

    def run(self, rows: np.ndarray, *outputs: Any) -> int:
        """Do as many of the first rows as it is the quicker for, and return their number.

        ``outputs`` are the last arguments of ``walk.walk_tile``, from ``adds`` on.
        """
        n_rows, n_features = rows.shape
        copies = self._steps >= STEPS_PER_COPY * n_features
        if not self._fits or n_rows < FEWEST_ROWS or not (copies or rows.flags.c_contiguous):
            return 0
        if rows.dtype not in self._packed:
            if n_rows * self._steps < self._ends[-1]:  # packing would take several times as long as the walk
                return 0
            self._packed[rows.dtype] = self._pack(rows.dtype)
        compact = self._packed[rows.dtype]
        cached_rows = min(TILE_ROWS, TILE_BYTES // (n_features * rows.itemsize))
        per_tile = min(n_rows, max(cached_rows, self._least_tile))
        copy = np.empty(copies * per_tile * (int(compact.mirror) + n_features), rows.dtype)
        cursors = Cursors(*np.empty((3, per_tile + int(GROUP)), np.uint32))
        flat, scratch = flat_rows(rows, per_tile, False), Scratch(cursors, copy, read_only(copy))
        return _walk_tiles.run(self._forest, compact, flat, scratch, *outputs)

    def _pack(self, dtype: np.dtype) -> Compact:
        nodes = aligned_zeros(self._ends[-1], np.dtype([("limit", dtype), ("link", "i4")]))
        mirror = 1 << (self._n_features - 1).bit_length()
        n_values = int(self._forest.n_values)
        values = np.zeros(len(nodes) * n_values if n_values <= 2 else 0)
        compact = Compact(nodes, values, self._ends, index(self._n_features), index(mirror))
        _fill_nodes.run(self._forest, compact)
        return compact
