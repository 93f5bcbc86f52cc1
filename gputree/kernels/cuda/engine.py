"""The fused engine on a GPU. It takes no sparse tables, random splits or absolute error."""

from gputree.formulas.plan import KernelOptions, Plan, kernel_options
from gputree.growth.array.columns import Columns, UnrankedColumns
from gputree.growth.array.engine import ArrayEngine
from gputree.growth.array.finder import Finder
from gputree.kernels.cuda.search import PresortedFinder, TileFinder
from gputree.kernels.cuda.sorting import SHEET_CELLS, SORTED_CELLS
from gputree.kernels.cuda.tiles import scan_tile
from gputree.kernels.jit import cuda_launch
from gputree.kernels.jit.compile import Kernel
from gputree.problem import Table
from gputree.runtime.backend import namespace
from gputree.runtime.warmup import warmup_of


class CudaEngine(ArrayEngine):
    name = "fused"
    launch = staticmethod(cuda_launch.launch)

    @staticmethod
    def kernel(options: KernelOptions) -> Kernel:
        """The one that takes longest to compile."""
        return cuda_launch.kernel_of(scan_tile)

    def bytes_per_row(self, plan: Plan) -> int:
        return super().bytes_per_row(plan) + 8 * plan.n_drawn

    def search_bytes(self, table: Table, plan: Plan) -> int:
        """Ranks if they are needed, and what sorting or partitioning one sheet takes."""
        n_rows, n_cells = table.values.shape[0], table.values.shape[0] * plan.n_drawn
        sorting, moving = (min(max(most, n_rows), n_cells) for most in (SORTED_CELLS, SHEET_CELLS))
        return max(16 * sorting, 17 * moving) + (0 if _sorts_by_bits(table) else 4 * table.values.size)

    def encode(self, table: Table) -> Columns:
        columns = super().encode(table)
        return UnrankedColumns(columns.table, columns.like) if _sorts_by_bits(columns.table) else columns

    def finder(self, columns: Columns, plan: Plan) -> Finder:
        warmup_of(True, kernel_options(columns.table, plan)).ready = True
        kind = PresortedFinder if plan.n_drawn == plan.n_features else TileFinder
        return kind(columns, plan, self.launch)


def _sorts_by_bits(table: Table) -> bool:
    return table.values.dtype == namespace(table.values).float32 and not table.n_categories.any()
