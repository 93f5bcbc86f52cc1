"""Compiled prediction for sparse rows, on a CPU: expand a tile, walk it as dense rows, and erase it.

The cost follows the stored entries. A tile is (columns, rows): sparse rows mostly share a path, so they
ask for the same column together.
"""

from typing import Any

import numpy as np
from numpy import uint64 as index  # Numba would test a signed index for being negative

from gputree.kernels.jit.compile import Kernel, inline
from gputree.kernels.predict.packing import Forest
from gputree.kernels.predict.walk import FlatRows, flat_rows, walk_tile
from gputree.problem import Array, SparseRows

TILE_ROWS = 13 * 16  # with a power of two, all the columns would compete for a few lines of the cache
TILE_CELLS = 2**22

_walk_dense = walk_tile.on_cpu.run


@inline
def _write(table: SparseRows, start: int, stop: int, cells: Array, per_tile: index, erase: bool) -> None:
    """SciPy does not check a table's indices, so this does."""
    for row in range(start, stop):
        entries = slice(table.offsets[row], table.offsets[row + 1])
        features, values = table.indices[entries], table.data[entries]
        for entry in range(min(len(features), len(values))):
            feature = index(features[entry])
            if feature >= index(len(table.column_of)):
                raise IndexError("The sparse X has an entry outside its columns.")
            place = index(table.column_of[feature]) * per_tile + index(row - start)
            cells[place] = 0 if erase else values[entry]


@Kernel
def _walk_tiles(
    forest: Forest, table: SparseRows, cells: Array, tile: FlatRows, args: tuple[Any, ...]
) -> None:
    """``tile`` is a read-only view of ``cells``, which start as zeros."""
    cursors, infinite, adds, totals, leaves = args
    n_rows, per_tile = len(table.offsets) - 1, int(tile.per_tile)
    for start in range(0, n_rows, per_tile):
        stop = min(start + per_tile, n_rows)
        _write(table, start, stop, cells, tile.per_tile, False)
        rows = FlatRows(tile.cells, index(1), tile.per_tile, index(stop - start), tile.per_tile, index(0))
        outputs = totals[index(start) * forest.n_values :], leaves[index(start) * forest.n_trees :]
        first, last = np.int64(0), np.int64(1)  # for literals, Numba would compile the walk again
        _walk_dense(first, last, (forest, rows, cursors, infinite, adds, *outputs))
        if len(cells) < 16 * (table.offsets[stop] - table.offsets[start]):
            for place in range(len(cells)):
                cells[place] = 0
        else:
            _write(table, start, stop, cells, tile.per_tile, True)


def walk_sparse(forest: Forest, table: SparseRows, *args: Any) -> None:
    """``args`` are those of ``walk_tile``, from ``cursors`` on."""
    per_tile = max(1, min(table.shape[0], TILE_ROWS, TILE_CELLS // table.width))
    tile = np.zeros((table.width, per_tile), dtype=table.data.dtype)
    _walk_tiles.run(forest, table, tile.reshape(-1), flat_rows(tile.T, per_tile, False), args)
