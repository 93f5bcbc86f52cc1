"""The compiled walker, on either device."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from gputree.kernels.jit import cuda_launcher
from gputree.kernels.predict.batch import BatchWalk
from gputree.kernels.predict.packing import pack
from gputree.kernels.predict.sparse import walk_sparse
from gputree.kernels.predict.walk import Cursors, flat_rows, walk_tile
from gputree.problem import Array, FoundInfinity, SparseRows
from gputree.runtime import devices
from gputree.runtime.backend import namespace
from gputree.tree import Tree


def _namespace(rows: Array) -> Any:
    return np if isinstance(rows, SparseRows) else namespace(rows)


class FusedWalker:
    """The ``walkers.Walker`` that runs ``walk_tile`` on a device, or on a CPU a ``BatchWalk`` if it can."""

    takes_sparse = True
    scans = False

    def __init__(
        self, trees: Sequence[Tree], device: str, rates: np.ndarray | None = None, baseline: Any = None
    ) -> None:
        """``rates`` and ``baseline`` are a booster's."""
        self.forest = pack(trees, device, rates, 1 if baseline is None else len(baseline))
        self.baseline: Array = None if baseline is None else devices.move(baseline, device)
        self.value_shape = trees[0].value.shape[1:] if baseline is None else baseline.shape
        self.on_gpu = device != "cpu"
        self.sizes = [tree.node_count for tree in trees]
        self._batch = None if self.on_gpu else BatchWalk(self.forest, self.sizes, int(trees[0].n_features))
        work = sum(tree.max_depth + 1 + tree.value[0].size // 4 for tree in trees)
        self.chunk_rows = max(1, min(2**24, 2**34 // work) if self.on_gpu else min(2**15, 2**26 // work))

    @cached_property
    def scanning(self) -> FusedWalker | None:
        if self.on_gpu:  # a thread to a row would read memory out of order
            return None
        scanner = copy(self)
        scanner.scans = True
        return scanner

    def leaves(self, rows: Array) -> Array:
        xp = _namespace(rows)
        leaves = xp.empty((rows.shape[0], int(self.forest.n_trees)), dtype=xp.int64)
        self._walk(rows, False, xp.empty(1), leaves.reshape(-1))
        return leaves

    def totals(self, rows: Array) -> Array:
        xp = _namespace(rows)
        totals = xp.zeros((rows.shape[0], *self.value_shape))
        if self.baseline is not None:
            totals += self.baseline
        self._walk(rows, True, totals.reshape(-1), xp.empty(1, dtype=xp.int64))
        return totals

    def _walk(self, rows: Array, adds: bool, totals: Array, leaves: Array) -> None:
        n_done = (
            self._batch.run(rows, adds, totals, leaves) if self._batch and isinstance(rows, np.ndarray) else 0
        )
        if not n_done:
            self._walk_tiles(rows, adds, totals, leaves)
        elif n_done < len(rows):
            n_values, n_trees = int(self.forest.n_values), len(self.sizes)
            self._walk_tiles(rows[n_done:], adds, totals[n_done * n_values :], leaves[n_done * n_trees :])

    def _walk_tiles(self, rows: Array, *outputs: Any) -> None:
        n_rows, xp = rows.shape[0], _namespace(rows)
        cursors = Cursors(*(xp.empty(n_rows, dtype=xp.uint32) for _ in Cursors._fields))
        infinite = xp.zeros(1, dtype=xp.uint8)
        if isinstance(rows, SparseRows):
            return walk_sparse(self.forest, rows, cursors, infinite, *outputs)
        per_tile = self._rows_per_tile(rows)
        flat = flat_rows(rows, per_tile, self.scans)
        self._launch(-(-n_rows // per_tile), self.forest, flat, cursors, infinite, *outputs)
        if self.scans and infinite[0]:
            raise FoundInfinity

    def _rows_per_tile(self, rows: Array) -> int:
        """Long tiles reuse a tree's nodes, but the rows must stay in the cache from the scan to the walk."""
        if self.on_gpu:
            return 1
        fewest = 2**10 if rows.strides[0] < rows.strides[1] else 2**7  # a column is scanned by the page
        cached_rows = 2**19 // (rows.shape[1] * rows.itemsize)
        return max(fewest, min(cached_rows // 64 * 64, 2**8 if self.forest.n_trees == 1 else 2**12))

    def _launch(self, n_tiles: int, *args: Any) -> None:
        if self.on_gpu:
            cuda_launcher().launch(walk_tile, n_tiles, *args)
        else:
            walk_tile.on_cpu.run(0, n_tiles, args)
