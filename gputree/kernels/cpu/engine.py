"""The fused engine on a CPU. A forest's threads take whole trees."""

from dataclasses import replace
from functools import partial

from scipy.sparse import issparse

from gputree.formulas.plan import Plan
from gputree.growth.engine import Engine, Progress, boosting_bytes, output_bytes
from gputree.growth.sample import Samples
from gputree.kernels.cpu.bootstrap import draw_sample
from gputree.kernels.cpu.encoding import CodedTable, Inputs
from gputree.kernels.cpu.rounds import CpuRounds, banked_bytes
from gputree.kernels.cpu.scheduler import Growth
from gputree.problem import Table, Target
from gputree.runtime.devices import move
from gputree.runtime.threads import run_items
from gputree.tree import Tree

WATCHED_WORK = 5e7  # cells x channels from which one node could keep Ctrl-C waiting


class CpuEngine(Engine[CodedTable]):
    name = "fused"

    def bytes_needed(self, table: Table, plan: Plan, n_trees: int) -> int:
        if not plan.boosting:
            return self._growth_bytes(table, plan, min(self.n_threads, n_trees))
        banked = banked_bytes(table, plan, min(self.n_threads, plan.boosting))
        return table.values.shape[0] * boosting_bytes(plan) + banked + self._growth_bytes(table, plan, 1)

    def _growth_bytes(self, table: Table, plan: Plan, at_once: int) -> int:
        values, n_rows = table.values, table.values.shape[0]
        per_tree = n_rows * (56 + output_bytes(plan))
        if not issparse(values):
            return plan.n_features * (n_rows + 32 * min(n_rows, 256)) + at_once * per_tree
        if plan.n_drawn < plan.n_features or plan.by_median:
            return 12 * values.nnz + 48 * plan.n_features + at_once * per_tree
        n_bins = min(8 * plan.n_features, values.nnz // 2)  # of the tails, roughly
        per_tree += 8 * n_bins * min(1 + plan.n_channels, 16)
        return 24 * values.nnz + 48 * plan.n_features + 16 * n_bins + at_once * per_tree

    def encode(self, table: Table) -> CodedTable:
        return CodedTable(replace(table, values=move(table.values, "cpu")), self.n_threads)

    def rounds(self, encoded: CodedTable, plan: Plan) -> CpuRounds:
        return CpuRounds(partial(self.grow, encoded), plan, encoded, self.n_threads)

    def grow(
        self, encoded: CodedTable, target: Target, plan: Plan, samples: Samples, progress: Progress
    ) -> list[Tree]:
        n_trees, target = len(samples.seeds), replace(target, values=move(target.values, "cpu"))
        inputs = Inputs(encoded, target, plan, n_trees)
        shares, finished = [0.0] * self.n_threads, list[None]()  # by worker, of the trees under way

        def grow_tree(index: int, worker: int) -> Tree:
            def report(share: float) -> None:
                shares[worker] = share
                progress((len(finished) + sum(shares)) / n_trees)

            if (drawn := samples.bootstrap) and drawn.runs_anywhere and drawn.weights is None:
                sample = draw_sample(samples.seeds[index], drawn)
            else:
                (sample,) = samples.make_batch(range(index, index + 1), target.values)
            tree = Growth(inputs, sample, max(1, self.n_threads // n_trees)).grow(report)
            finished.append(None)
            report(0.0)
            return tree

        watch = inputs.n_rows * inputs.worst_row_cost * plan.n_channels > WATCHED_WORK
        return run_items(grow_tree, n_trees, self.n_threads, watch)
