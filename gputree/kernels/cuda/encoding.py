"""A table on the device, as the kernels read it."""

from collections.abc import Callable
from typing import Any

from gputree.formulas.plan import Plan
from gputree.kernels.cuda import buckets
from gputree.kernels.cuda.buckets import Coding
from gputree.kernels.cuda.workspace import BYTE_CODES, SMALL_ROWS, WIDE_CODES, Buckets
from gputree.kernels.matrix import Matrix, flat_cells
from gputree.problem import Table
from gputree.runtime.backend import namespace, to_device_of

type Bind = Callable[[tuple[Any, ...]], Any]  # makes a cuda_launch.Launcher

SECTOR = 32  # bytes that a device reads at once
MOST_TEAMS = 1 << 14
WIDE_ROWS, WIDE_NODE_ROWS = 1 << 18, 1 << 12  # of a table, and on average of its last open nodes


def count_codes(n_rows: int, plan: Plan) -> int:
    """For each feature; 0 if no node needs any.

    Boosting's later trees gain little beside what a large bin could hide, so most such bins would be open.
    """
    if n_rows <= SMALL_ROWS or plan.random_splits:
        return 0
    n_nodes = min(1 << min(max(plan.max_depth - 1, 0), 32), plan.max_leaves or n_rows)
    is_wide = plan.boosting and n_rows >= max(WIDE_ROWS, WIDE_NODE_ROWS * n_nodes)
    return WIDE_CODES if is_wide else BYTE_CODES


def row_bytes(n_features: int, n_codes: int) -> int:
    """Of a row's codes, padded so that they straddle as few sectors as they can."""
    n_bytes = n_features * (1 + (n_codes > BYTE_CODES))
    unit = min(SECTOR, 1 << (n_bytes - 1).bit_length())
    return -(-n_bytes // unit) * unit


def bucket_bytes(n_rows: int, n_features: int, plan: Plan) -> int:
    n_codes = count_codes(n_rows, plan)
    return n_codes and n_rows * row_bytes(n_features, n_codes) + n_features * (9 * n_codes + 8)


class CodedTable:
    def __init__(self, table: Table, bind: Bind) -> None:
        self.table, self.bind, self.xp = table, bind, namespace(table.values)
        cells, *steps = flat_cells(table.values)
        singles, doubles = (cells if cells.dtype == kind else self.xp.empty(0, dtype=kind) for kind in "fd")
        self.matrix, self.n_labels = Matrix(singles, doubles, *steps), to_device_of(table.n_categories, cells)
        self._buckets = {0: self._empty_buckets(0, 0, 0)}  # by their number of codes

    def buckets_for(self, plan: Plan) -> Buckets:
        return self.buckets(count_codes(self.table.values.shape[0], plan))

    def buckets(self, n_codes: int) -> Buckets:
        if n_codes not in self._buckets:
            n_rows, n_features = self.table.values.shape
            made, group = self._empty_buckets(n_rows, n_features, n_codes), buckets.CODED_EDGES // n_codes
            launch = self.bind(Coding(self.matrix, self.n_labels, made))
            launch(buckets.choose_edges, min(n_features, MOST_TEAMS), shared_bytes=8 * buckets.SAMPLE_ROWS)
            n_items = -(-n_rows // buckets.CODED_ROWS) * -(-n_features // group)
            launch(buckets.code_cells, min(n_items, MOST_TEAMS), shared_bytes=8 * group * (n_codes + 1))
            self._buckets[n_codes] = made
        return self._buckets[n_codes]

    def _empty_buckets(self, n_rows: int, n_features: int, n_codes: int) -> Buckets:
        xp, n_bytes, is_wide = self.xp, row_bytes(n_features, n_codes), n_codes > BYTE_CODES
        return Buckets(
            xp.empty((0 if is_wide else n_rows, n_bytes), dtype=xp.uint8),
            xp.empty((n_rows if is_wide else 0, n_bytes // 2), dtype=xp.uint16),
            xp.empty((n_features, n_codes), dtype=xp.float64),
            xp.empty((n_features, n_codes), dtype=xp.bool),
            xp.empty(n_features, dtype=xp.int64),
        )
