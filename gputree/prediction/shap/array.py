"""SHAP values without a compiler: a level at a time, in the same lines on NumPy and CuPy.

It gives the same bits as the kernel in ``kernels/shap/``.
"""

import numpy as np
from scipy.sparse import csr_array

from gputree.formulas.shapley import ascend, descend, follow
from gputree.formulas.shapley_plan import Block
from gputree.prediction.walkers import ArrayWalker
from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_host
from gputree.runtime.threads import check_halt

CPU_TERMS, GPU_TERMS = 2**21, 2**25  # held at once


class ArrayBlock:
    """Explains rows with one block on one device. Several threads may share it."""

    def __init__(self, block: Block, device: str) -> None:
        def moved(array: np.ndarray) -> Array:
            return devices.move(array, device)

        self.columns, self.mirrors, n_means = moved(block.columns), block.mirrors, len(block.owner)
        self.walker = ArrayWalker(block.trees, moved(np.empty(0)))
        self.node, self.feature = moved(block.node[:, None]), moved(block.feature)
        self.points, self.weights = moved(block.points[:, None]), moved(block.weights[:, None])
        # Arrays of the walk are (splits, branches or means; points; rows).
        fields = block.earlier, block.inlet, block.share[:, None, None], block.cover[:, None, None]
        self.down = [[moved(level), *(moved(field[level]) for field in fields)] for level in block.levels]
        depth = block.depth[block.owner]
        levels = np.split(np.argsort(depth, stable=True), np.cumsum(np.bincount(depth))[:-1])
        fields = block.owner, block.sources.T, block.constants.T[:, :, None, None], np.arange(n_means)
        self.up = [
            [moved(field[level] if field.ndim == 1 else field[:, level]) for field in fields]
            for level in reversed(levels)
        ]
        # The product adds each total's terms one by one, in the kernel's order. A GPU's sums would not.
        self.adder = csr_array((np.ones(n_means), (block.total, np.arange(n_means))))
        budget = CPU_TERMS if device == "cpu" else GPU_TERMS
        self.chunk_rows = max(1, budget // block.n_terms)
        self.chunk_points = max(1, len(block.points) * budget // block.n_terms)

    @np.errstate(under="ignore")
    def add(self, rows: Array, result: Array) -> None:
        goes_left = ~self.walker.route(self.node, rows.T[self.feature])[:, None, :]
        wholes = np.zeros((len(self.columns), len(rows)))
        for first in range(0, len(self.points), self.chunk_points):
            check_halt()
            some = slice(first, first + self.chunk_points)
            terms = to_host(self._terms(goes_left, self.points[some], self.weights[some]))
            totals = (self.adder @ terms.reshape(len(terms), -1)).reshape(-1, *terms.shape[1:])
            for point in range(totals.shape[1]):
                wholes += totals[:, point]
        wholes = devices.move(wholes.T, devices.location(result))
        result[:, self.columns] += wholes
        if self.mirrors:
            result[:, self.columns - 1] -= wholes

    def _terms(self, goes_left: Array, points: Array, weights: Array) -> Array:
        xp, (n_splits, _, n_rows), n_means = namespace(goes_left), goes_left.shape, self.adder.shape[1]
        each = len(points), n_rows
        agrees, reach = xp.ones((2 * n_splits + 1, 1, n_rows)), xp.empty((2 * n_splits + 1, *each))
        chance, slope = xp.empty((2, n_splits, *each))
        reach[-1] = 1.0
        for split, earlier, inlet, share, cover in self.down:
            left, right = 2 * split, 2 * split + 1
            agrees[left], agrees[right], lean = follow(agrees[earlier], goes_left[split], share)
            found = descend(points, weights, reach[inlet], cover, share, lean)
            chance[split], slope[split], reach[left], reach[right] = found
        means, terms = xp.empty((n_means + 1, *each)), xp.empty((n_means, *each))
        means[-1] = 0.0
        for split, sources, constants, mean in self.up:
            means[mean], terms[mean] = ascend(chance[split], slope[split], *(means[sources] + constants))
        return terms
