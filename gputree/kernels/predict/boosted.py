"""The compiled walker of a booster, which picks the quickest of three kernels for each chunk of rows."""

from collections.abc import Sequence

import numpy as np
from numpy import uint64 as index  # Numba would test a signed index for being negative

from gputree.formulas import losses
from gputree.kernels.jit.compile import Kernel
from gputree.kernels.predict.lane_packing import Lanes, lanes_if_quicker
from gputree.kernels.predict.lanes import scores_in_lanes
from gputree.kernels.predict.links import to_predictions
from gputree.kernels.predict.packing import Forest
from gputree.kernels.predict.walk import FlatRows, add_leaf, has_infinity, leaf_of
from gputree.kernels.predict.walker import FusedWalker
from gputree.problem import Array, FoundInfinity
from gputree.tree import Tree

FEW_ROWS = 8  # up to which each row goes alone


@Kernel
def _score_few(forest: Forest, cells: Array, n_rows: int, baseline: Array, totals: Array) -> bool:
    """``cells`` and ``totals`` are flat, row by row. Returns whether a cell is infinite."""
    width = index(len(cells) // n_rows)
    rows = FlatRows(cells, width, index(1), index(n_rows), index(1), width)
    for row in range(rows.n_rows):
        for score in range(forest.n_values):
            totals[row * forest.n_values + score] = baseline[score]
        for root in range(forest.n_trees):
            leaf = leaf_of(forest, rows, index(row), index(root))
            add_leaf(forest, leaf, totals, row * forest.n_values)
    return has_infinity(rows, index(0), rows.n_rows)


class BoostedWalker(FusedWalker):
    """Its ``totals`` are (rows, scores). On a CPU, making one loads what ``few_totals`` and the links run."""

    def __init__(self, trees: Sequence[Tree], device: str, rates: np.ndarray, baseline: np.ndarray) -> None:
        super().__init__(trees, device, rates, baseline)
        self._sizes = [tree.node_count for tree in trees]
        self._lanes: dict[np.dtype, Lanes | None] = {}  # which ``scanning`` shares
        if not self.on_gpu:
            to_predictions(losses.LOG, self.few_totals(np.zeros((1, trees[0].n_features)), False).T)

    def totals(self, rows: Array) -> Array:
        if not self.on_gpu and isinstance(rows, np.ndarray):
            if len(rows) <= FEW_ROWS:
                return self.few_totals(rows, self.scans)
            if rows.dtype not in self._lanes:
                self._lanes[rows.dtype] = lanes_if_quicker(self.forest, self._sizes, rows.dtype)
            if lanes := self._lanes[rows.dtype]:
                return scores_in_lanes(lanes, rows, self.baseline, self.scans)
        return super().totals(rows)

    def few_totals(self, rows: np.ndarray, scan: bool) -> np.ndarray:
        totals = np.empty((len(rows), len(self.baseline)))
        cells = rows.astype(np.float64, order="C").ravel()  # a copy, so one kernel serves every table
        if _score_few.run(self.forest, cells, len(rows), self.baseline, totals.ravel()) and scan:
            raise FoundInfinity
        return totals
