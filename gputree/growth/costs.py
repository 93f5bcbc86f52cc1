"""How long a fit would take, to within a factor of two or so. It decides only where the fit runs."""

import math
from typing import NamedTuple

from scipy.sparse import issparse

from gputree.formulas.criteria import ENTROPY, POISSON
from gputree.formulas.plan import Plan
from gputree.problem import Table

# Seconds for a level and for a cell of it, by engine and by whether on a GPU rather than on one CPU thread.
RATES = {
    ("array", False): (4e-4, 1e-8),
    ("fused", False): (2e-5, 1.4e-9),
    ("array", True): (6e-3, 4e-10),
    ("fused", True): (1.3e-3, 3e-11),
}
BANKED_SPEED = 5  # of a CPU's boosted trees, over its others
THREAD_POWER = 0.3  # a fit's speed grows as this power of its threads
SECONDS_PER_BYTE = 2e-10  # from the host to a GPU
SPARSE_DEPTH = 10  # over a dense table's, since a split sheds few rows


class Cost(NamedTuple):
    levels: float  # that run one after another
    cells: float  # over all levels and trees, where one of a small gini tree counts as 1
    boosting: bool = False

    @classmethod
    def of(cls, table: Table, plan: Plan, n_trees: int) -> "Cost":
        values, levels = table.values, _likely_levels(table, plan)
        per_level = 4 * values.nnz if issparse(values) else values.shape[0] * (plan.n_drawn + 4)
        cells = n_trees * levels * per_level * _passes(plan)
        return cls(levels * (n_trees if plan.boosting else 1), cells, plan.boosting > 0)

    def seconds(self, engine: str, on_gpu: bool, n_threads: int = 1) -> float:
        per_level, per_cell = RATES[engine, on_gpu]
        per_cell /= BANKED_SPEED if self.boosting and (engine, on_gpu) == ("fused", False) else 1
        return self.levels * per_level + self.cells * per_cell / (1 if on_gpu else n_threads**THREAD_POWER)


def _likely_levels(table: Table, plan: Plan) -> float:
    n_leaves = table.values.shape[0] / plan.min_leaf
    balanced = math.log2(min(n_leaves, plan.max_leaves or n_leaves) + 1)
    return min(plan.max_depth + 1, 1.3 * balanced * (SPARSE_DEPTH if issparse(table.values) else 1))


def _passes(plan: Plan) -> float:
    """The array engine's work on a cell, where a small gini tree's is about 1."""
    if plan.by_median:
        return 40 * plan.n_outputs
    takes_logs = plan.criterion in (ENTROPY, POISSON)
    doublings = sum([takes_logs, not plan.classify, plan.random_splits])
    return (1 + plan.n_channels / 8) * 2**doublings
