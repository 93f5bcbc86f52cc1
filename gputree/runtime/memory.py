"""How much memory a fit needs beyond its input, so that one that cannot fit is refused at once."""

from __future__ import annotations

from scipy import sparse

from gputree.formulas import criteria
from gputree.formulas.policy import Plan
from gputree.problem import Table
from gputree.runtime import devices

UNCHECKED_BYTES = 1 << 25  # asking the system takes as long as a small fit

# The array engine searches this many cells at a time. A CPU wants them in cache; a GPU wants few launches.
HOST_BLOCK_CELLS, DEVICE_BLOCK_CELLS = 1 << 17, 1 << 25
CELLS_IN_FLIGHT = 1 << 22  # over all threads
# The fused engine on a GPU sorts, and partitions, this many at a time. Each budget yields to one feature.
SORTED_CELLS, SHEET_CELLS = 1 << 27, 1 << 29


def bytes_needed(table: Table, plan: Plan, engine: str, device: str, n_trees_at_once: int) -> int:
    """The working memory. The trees themselves are extra, since their size is not known beforehand."""
    values, n_rows = table.values, table.values.shape[0]
    if engine == "fused" and device == "cpu":
        per_tree = n_rows * (56 + _output_bytes(plan))
        if not sparse.issparse(values):
            return plan.n_features * (n_rows + 32 * min(n_rows, 256)) + n_trees_at_once * per_tree
        if plan.n_drawn < plan.n_features or plan.criterion == criteria.ABSOLUTE_ERROR:
            return 12 * values.nnz + 48 * plan.n_features + n_trees_at_once * per_tree
        n_bins = min(8 * plan.n_features, values.nnz // 2)  # of the tails, roughly
        per_tree += 8 * n_bins * min(1 + plan.n_channels, 16)
        return 24 * values.nnz + 48 * plan.n_features + 16 * n_bins + n_trees_at_once * per_tree
    if sparse.issparse(values):
        return n_rows * level_bytes_per_row(plan, "array") + 200 * values.nnz
    copy = 0 if devices.location(values) == device else values.nbytes
    if engine == "array":
        ranks, cell_bytes, block = 4, 130, CELLS_IN_FLIGHT if device == "cpu" else DEVICE_BLOCK_CELLS
    else:
        ranks, cell_bytes, block = 4 * (values.itemsize > 4 or bool(table.n_categories.any())), 8, SHEET_CELLS
    block = min(max(block, n_rows), n_rows * plan.n_drawn)
    return copy + ranks * values.size + n_rows * level_bytes_per_row(plan, engine) + cell_bytes * block


def level_bytes_per_row(plan: Plan, engine: str) -> int:
    """What the level loop holds for each row of each tree that it grows."""
    return 200 + 4 * _output_bytes(plan) + (8 * plan.n_drawn if engine == "fused" else 0)


def _output_bytes(plan: Plan) -> int:
    return plan.n_outputs * (64 if plan.criterion == criteria.ABSOLUTE_ERROR else 16)


def require_memory(n_bytes: int, device: str) -> None:
    if n_bytes > UNCHECKED_BYTES and n_bytes > (free := devices.free_memory(device)):
        where = "host memory" if device == "cpu" else f"memory on {device}"
        raise MemoryError(
            f"This fit needs about {n_bytes / 2**20:,.0f} MiB of {where}, "
            f"but only {free / 2**20:,.0f} MiB is free. "
            "Use fewer rows or features, or a device with more memory."
        )
