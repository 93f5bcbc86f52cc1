"""The fused engine on a GPU."""

from typing import Any

from gputree.formulas.plan import Plan, kernel_options
from gputree.growth.array.columns import Columns, UnrankedColumns
from gputree.growth.array.engine import ArrayEngine
from gputree.growth.array.finder import Finder
from gputree.kernels.cuda.search import PresortedFinder, TileFinder
from gputree.kernels.cuda.sorting import SHEET_CELLS, SORTED_CELLS
from gputree.kernels.jit import cuda_launcher
from gputree.kernels.jit.compile import Body
from gputree.problem import Table
from gputree.runtime.backend import namespace


class CudaEngine(ArrayEngine):
    name = "fused"

    @staticmethod
    def launch(body: Body, n_items: int, *args: Any) -> None:
        cuda_launcher().launch(body, n_items, *args)

    def search_bytes(self, table: Table, plan: Plan, n_rows: int) -> int:
        """The sheets, what sorting or partitioning one takes, and ranks if they are needed."""
        n_cells, ranks = n_rows * plan.n_drawn, 0 if _sorts_by_bits(table) else 4 * table.values.size
        sorting, moving = (min(max(most, n_rows), n_cells) for most in (SORTED_CELLS, SHEET_CELLS))
        return 8 * n_cells + max(16 * sorting, 17 * moving) + ranks

    def encode(self, table: Table) -> Columns:
        columns = super().encode(table)
        return UnrankedColumns(columns.table, columns.like) if _sorts_by_bits(columns.table) else columns

    def finder(self, columns: Columns, plan: Plan) -> Finder:
        if not kernel_options(columns.table, plan).run_on_cuda:
            raise ValueError("Sparse tables, random splits and absolute error have no CUDA kernels.")
        kind = PresortedFinder if plan.n_drawn == plan.n_features else TileFinder
        return kind(columns, plan, self.launch)


def _sorts_by_bits(table: Table) -> bool:
    return table.values.dtype == namespace(table.values).float32 and not table.n_categories.any()
