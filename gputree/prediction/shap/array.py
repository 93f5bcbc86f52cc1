"""SHAP values without a compiler: a level at a time, in the same lines on NumPy and CuPy.

It gives the same bits as the kernel in ``kernels/shap/``. Splits and means are renumbered by depth, so that a
level is a slice, and all the left branches come before the right ones.
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from gputree.formulas.shapley import ascend, descend, follow
from gputree.formulas.shapley_plan import Block
from gputree.prediction.walkers import ArrayWalker
from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import keep_freed_memory, namespace, to_host
from gputree.runtime.threads import check_halt

CPU_TERMS, GPU_TERMS = 2**20, 2**25  # held at once


class ArrayBlock:
    """Explains rows with one block on one device. Several threads may share it."""

    def __init__(self, block: Block, device: str) -> None:
        def moved(array: np.ndarray) -> Array:
            return devices.move(array, device)

        splits, split_number, self.levels = _by_depth(block.depth)
        means, mean_number, self.mean_levels = _by_depth(block.depth[block.owner])
        branch_number = np.append(split_number[:, None] + (0, len(splits)), 2 * len(splits))
        self.walker = ArrayWalker(block.trees, moved(np.empty(0)))
        self.node, self.feature = moved(block.node[splits, None]), moved(block.feature[splits])
        self.earlier = moved(branch_number[block.earlier[splits]])
        self.inlet = moved(branch_number[block.inlet[splits]])
        self.owner = moved(split_number[block.owner[means]])
        self.sources = moved(np.append(mean_number, len(means))[block.sources[means].T])
        self.columns, self.mirrors = moved(block.columns), block.mirrors
        # Arrays of the walk are (splits, branches or means; points; rows).
        self.points, self.weights = moved(block.points[:, None]), moved(block.weights[:, None])
        self.share, self.cover = (moved(each[splits, None, None]) for each in (block.share, block.cover))
        self.constants = moved(block.constants[means].T[:, :, None, None])
        # Its product adds each total's terms one by one, in the kernel's order. A GPU's sums would not.
        in_order = csr_array((np.ones(len(means)), (block.total, np.arange(len(means)))))
        self.adder = csr_array((in_order.data, mean_number[in_order.indices], in_order.indptr))
        # Arrays are quickest with many rows, so a full chunk takes one point at a time.
        budget = CPU_TERMS if device == "cpu" else GPU_TERMS
        self.chunk_rows = max(1, budget * len(block.points) // block.n_terms)
        keep_freed_memory()

    @np.errstate(under="ignore")
    def add(self, rows: Array, result: Array) -> None:
        leans = self._leans(rows)
        wholes = np.zeros((len(self.columns), len(rows)))
        n_points = max(1, self.chunk_rows // len(rows))
        for first in range(0, len(self.points), n_points):
            check_halt()
            some = slice(first, first + n_points)
            terms = to_host(self._terms(leans, self.points[some], self.weights[some]))
            totals = (self.adder @ terms.reshape(len(terms), -1)).reshape(-1, *terms.shape[1:])
            for point in range(totals.shape[1]):
                wholes += totals[:, point]
        wholes = devices.move(wholes.T, devices.location(result))
        result[:, self.columns] += wholes
        if self.mirrors:
            result[:, self.columns - 1] -= wholes

    def _leans(self, rows: Array) -> Array:
        xp = namespace(rows)
        goes_left = ~self.walker.route(self.node, rows.T.take(self.feature, axis=0))[:, None, :]
        (agrees, left, right), leans = _branches(goes_left, 1), xp.empty(goes_left.shape)
        for level in self.levels:
            earlier = agrees.take(self.earlier[level], axis=0)
            left[level], right[level], leans[level] = follow(earlier, goes_left[level], self.share[level])
        return leans

    def _terms(self, leans: Array, points: Array, weights: Array) -> Array:
        xp, (reach, left, right) = namespace(leans), _branches(leans, len(points))
        chance, slope = xp.empty(left.shape), xp.empty(left.shape)
        for level in self.levels:
            arriving = reach.take(self.inlet[level], axis=0)
            found = descend(points, weights, arriving, self.cover[level], self.share[level], leans[level])
            chance[level], slope[level], left[level], right[level] = found
        means, terms = (xp.empty((len(self.owner) + extra, *left.shape[1:])) for extra in (1, 0))
        means[-1] = 0.0
        for level in reversed(self.mean_levels):
            children = means.take(self.sources[:, level], axis=0) + self.constants[:, level]
            here = self.owner[level]
            means[level], terms[level] = ascend(
                chance.take(here, axis=0), slope.take(here, axis=0), *children
            )
        return terms


def _by_depth(depth: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[slice]]:
    """The order of some things, each one's place in that, and the places of each level."""
    order, number = np.argsort(depth, stable=True), np.empty_like(depth)
    number[order] = np.arange(len(order))
    return order, number, [slice(*ends) for ends in pairwise([0, *np.bincount(depth).cumsum().tolist()])]


def _branches(by_split: Array, n_points: int) -> tuple[Array, Array, Array]:
    """An array by branch, in which only the roots' is set, to 1; and its left and right parts."""
    n_splits, _, n_rows = by_split.shape
    by_branch = namespace(by_split).empty((2 * n_splits + 1, n_points, n_rows))
    by_branch[-1] = 1.0
    return by_branch, by_branch[:n_splits], by_branch[n_splits:-1]
