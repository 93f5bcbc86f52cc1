"""The fused engine on a GPU. It grows as many trees at once as its memory allows."""

from dataclasses import replace
from functools import partial
from typing import Any

from scipy.sparse import issparse

from gputree.formulas.plan import Plan
from gputree.growth.batches import grow_in_batches, lay_out_all, on_device, trees_that_fit
from gputree.growth.engine import Engine, Progress, boosting_bytes
from gputree.growth.sample import Sample, Samples
from gputree.kernels.cuda.allocation import Sizes
from gputree.kernels.cuda.encoding import CodedTable, bucket_bytes
from gputree.kernels.cuda.grower import Growth
from gputree.kernels.cuda.layout import DeviceLayout, HostLayout
from gputree.kernels.cuda.rounds import CudaRounds
from gputree.kernels.jit import cuda_launcher
from gputree.problem import Table, Target
from gputree.runtime import devices
from gputree.tree import Tree

BATCH_ROWS = 1 << 26


class CudaEngine(Engine[CodedTable]):
    name = "fused"

    @staticmethod
    def bind(arguments: tuple[Any, ...]) -> Any:
        return cuda_launcher().Launcher(arguments)

    def bytes_needed(self, table: Table, plan: Plan, n_trees: int) -> int:
        """For one tree, since a forest takes no more at once than fit."""
        values = table.values
        moved = 0 if devices.location(values) == self.device and min(values.strides) >= 0 else values.nbytes
        coded = bucket_bytes(values.shape[0], values.shape[1], plan)
        by_row = 8 * plan.n_outputs + boosting_bytes(plan)
        return moved + coded + by_row * values.shape[0] + _batch_bytes(table, plan, 1)

    def encode(self, table: Table) -> CodedTable:
        if issparse(table.values):
            raise ValueError("Sparse tables have no CUDA kernels.")
        with devices.using(self.device):
            return CodedTable(replace(table, values=devices.move(table.values, self.device)), self.bind)

    def grow(
        self, encoded: CodedTable, target: Target, plan: Plan, samples: Samples, progress: Progress
    ) -> list[Tree]:
        if plan.by_median:
            raise ValueError("Absolute error has no CUDA kernels.")
        with devices.using(self.device):
            target, plan = on_device(target, plan, partial(devices.move, device=self.device))
            most = min(len(samples.seeds), BATCH_ROWS // target.values.shape[0])
            step = trees_that_fit(most, partial(_batch_bytes, encoded.table, plan), self.device)
            return grow_in_batches(
                partial(self._grow_batch, encoded, plan, target), samples, step, target, progress
            )

    def rounds(self, encoded: CodedTable, plan: Plan) -> CudaRounds:
        return CudaRounds(partial(self.grow, encoded), plan, encoded)

    def _grow_batch(
        self, encoded: CodedTable, plan: Plan, target: Target, samples: list[Sample], progress: Progress
    ) -> list[Tree]:
        journal = Growth(encoded, target, plan, samples).grow(progress)
        layout = (HostLayout if plan.max_leaves else DeviceLayout)(
            journal, plan, target.n_classes, samples, self.bind
        )
        return lay_out_all(layout.tree, len(samples), journal.n_nodes, self.n_threads)


def _batch_bytes(table: Table, plan: Plan, n_trees: int) -> int:
    """For any weights."""
    sizes = Sizes(table, plan, n_trees, n_trees * table.values.shape[0], counted=True)
    nodes = sizes.most_nodes * sizes.node_bytes + sizes.n_nodes * sizes.finished_bytes
    return sizes.n_places * sizes.row_bytes + sizes.space_bytes + nodes
