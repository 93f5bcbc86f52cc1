"""A table on the device, as the kernels read it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from gputree.formulas.plan import Plan
from gputree.kernels.cuda import buckets
from gputree.kernels.cuda.buckets import N_CODES, Coding
from gputree.kernels.cuda.workspace import SMALL_ROWS, Buckets
from gputree.kernels.matrix import Matrix, flat_cells
from gputree.problem import Table
from gputree.runtime.backend import namespace, to_device_of

type Bind = Callable[[tuple[Any, ...]], Any]  # makes a cuda_launch.Launcher

SECTOR = 32  # bytes that a device reads at once
MOST_TEAMS = 1 << 14


def padded(n_features: int) -> int:
    """The bytes of a row's codes, which then straddle as few sectors as they can."""
    unit = min(SECTOR, 1 << (n_features - 1).bit_length())
    return -(-n_features // unit) * unit


def needs_buckets(n_rows: int, plan: Plan) -> bool:
    return n_rows > SMALL_ROWS and not plan.random_splits


def bucket_bytes(n_rows: int, n_features: int) -> int:
    return n_rows * padded(n_features) + n_features * (9 * N_CODES + 8)


class CodedTable:
    def __init__(self, table: Table, bind: Bind) -> None:
        self.table, self.bind, self.xp = table, bind, namespace(table.values)
        cells, *steps = flat_cells(table.values)
        singles, doubles = (cells if cells.dtype == kind else self.xp.empty(0, dtype=kind) for kind in "fd")
        self.matrix, self.n_labels = Matrix(singles, doubles, *steps), to_device_of(table.n_categories, cells)

    def buckets_for(self, plan: Plan) -> Buckets:
        return self.buckets if needs_buckets(self.table.values.shape[0], plan) else self._empty_buckets(0, 0)

    @cached_property
    def buckets(self) -> Buckets:
        n_rows, n_features = self.table.values.shape
        made = self._empty_buckets(n_rows, n_features)
        launch = self.bind(Coding(self.matrix, self.n_labels, made))
        launch(buckets.choose_edges, min(n_features, MOST_TEAMS), shared_bytes=8 * buckets.SAMPLE_ROWS)
        n_items = -(-n_rows // buckets.CODED_ROWS) * -(-n_features // buckets.GROUP)
        launch(
            buckets.code_cells, min(n_items, MOST_TEAMS), shared_bytes=8 * buckets.GROUP * buckets.EDGE_STRIDE
        )
        return made

    def _empty_buckets(self, n_rows: int, n_features: int) -> Buckets:
        xp = self.xp
        return Buckets(
            xp.empty((n_rows, padded(n_features)), dtype=xp.uint8),
            xp.empty((n_features, N_CODES), dtype=xp.float64),
            xp.empty((n_features, N_CODES), dtype=xp.bool),
            xp.empty(n_features, dtype=xp.int64),
        )
