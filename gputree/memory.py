"""How much memory a fit needs beyond its input, so that one that cannot fit is refused at once."""

from __future__ import annotations

from scipy import sparse

from gputree import criteria, devices
from gputree.policy import Plan
from gputree.problem import Table

UNCHECKED_BYTES = 1 << 25  # asking the system takes as long as a small fit


def bytes_needed(table: Table, plan: Plan, engine: str, device: str, n_trees_at_once: int) -> int:
    """The working memory. The trees themselves are extra, since their size is not known beforehand."""
    values, n_rows = table.values, table.values.shape[0]
    per_output = 16 + (48 if plan.criterion == criteria.ABSOLUTE_ERROR else 0)
    if engine == "fused" and device == "cpu":
        encoded = (
            12 * values.nnz if sparse.issparse(values) else plan.n_features * (n_rows + 32 * min(n_rows, 256))
        )
        return encoded + n_trees_at_once * n_rows * (56 + per_output * plan.n_outputs)
    level = n_rows * (200 + 4 * per_output * plan.n_outputs)
    if sparse.issparse(values):
        return level + 200 * values.nnz
    copy = 0 if devices.location(values) == device else values.nbytes
    return level + copy + values.size * (4 if engine == "array" else 16)


def require_memory(n_bytes: int, device: str) -> None:
    if n_bytes > UNCHECKED_BYTES and n_bytes > (free := devices.free_memory(device)):
        where = "host memory" if device == "cpu" else f"memory on {device}"
        raise MemoryError(
            f"This fit needs about {n_bytes / 2**20:,.0f} MiB of {where}, but only {free / 2**20:,.0f} MiB is free. "
            "Use fewer rows or features, or a device with more memory."
        )
