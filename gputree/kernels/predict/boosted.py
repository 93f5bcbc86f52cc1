"""The compiled walker of a booster, which picks the quickest of three kernels for each chunk of rows."""

from collections.abc import Sequence

import numpy as np
from numpy import uint64 as index  # Numba would test a signed index for being negative

from gputree.formulas import losses
from gputree.kernels.jit.compile import Kernel, inline
from gputree.kernels.predict.lane_packing import Lanes, lanes_if_quicker
from gputree.kernels.predict.lanes import scores_in_lanes
from gputree.kernels.predict.links import to_predictions
from gputree.kernels.predict.packing import Forest
from gputree.kernels.predict.walk import FlatRows, add_leaf, has_infinity, is_inner, step
from gputree.kernels.predict.walker import FusedWalker
from gputree.problem import Array, FoundInfinity
from gputree.tree import Tree

FEW_ROWS = 8  # up to which each row goes alone
GROUP = 8  # the trees that take turns with such a row, so that their waits for memory overlap


@inline
def _add_group(forest: Forest, rows: FlatRows, row: index, first: index, nodes: Array, totals: Array) -> None:
    count, is_walking = min(index(GROUP), forest.n_trees - first), True
    for at in range(count):
        nodes[at] = first + at
    while is_walking:
        is_walking = False
        for at in range(count):
            nodes[at] = node = step(forest, rows, row, nodes[at], forest.has_subsets)
            is_walking |= is_inner(forest, node)
    for at in range(count):
        add_leaf(forest, nodes[at], totals, row * forest.n_values)


@Kernel
def _score_few(forest: Forest, values: Array, baseline: Array, nodes: Array, totals: Array) -> bool:
    """Fill ``totals`` (rows, scores), with ``nodes`` for scratch. Returns whether a value is infinite."""
    n_rows, width = index(values.shape[0]), index(values.shape[1])
    rows = FlatRows(values.flat, width, index(1), n_rows, index(1), width)
    for row in range(n_rows):
        for score in range(forest.n_values):
            totals[row, score] = baseline[score]
        for first in range(index(0), forest.n_trees, index(GROUP)):
            _add_group(forest, rows, index(row), index(first), nodes, totals.flat)
    return has_infinity(rows, index(0), n_rows)


class BoostedWalker(FusedWalker):
    """Its ``totals`` are (rows, scores). On a CPU, making one loads what ``few_totals`` and the links run."""

    def __init__(self, trees: Sequence[Tree], device: str, rates: np.ndarray, baseline: np.ndarray) -> None:
        super().__init__(trees, device, rates, baseline)
        self._lanes: dict[np.dtype, Lanes | None] = {}  # which ``scanning`` shares
        if not self.on_gpu:
            to_predictions(losses.LOG, self.few_totals(np.zeros((1, trees[0].n_features)), False).T)

    def totals(self, rows: Array) -> Array:
        if not self.on_gpu and isinstance(rows, np.ndarray):
            if len(rows) <= FEW_ROWS:
                return self.few_totals(rows, self.scans)
            if rows.dtype not in self._lanes:
                self._lanes[rows.dtype] = lanes_if_quicker(self.forest, self.sizes, rows.dtype)
            if lanes := self._lanes[rows.dtype]:
                return scores_in_lanes(lanes, rows, self.baseline, self.scans)
        return super().totals(rows)

    def few_totals(self, rows: np.ndarray, scan: bool) -> np.ndarray:
        totals = np.empty((len(rows), len(self.baseline)))
        values = np.array(rows, np.float64, order="C")  # a copy, so one kernel serves every table
        if _score_few.run(self.forest, values, self.baseline, np.empty(GROUP, np.uint64), totals) and scan:
            raise FoundInfinity
        return totals
