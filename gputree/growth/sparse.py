"""The array engine's split finder for sparse tables."""

from __future__ import annotations

import numpy as np

from gputree import policy
from gputree.backend import expand_ranges, group_sums, prefix_sum, segment_sums, where_true
from gputree.elementwise import where
from gputree.growth.columns import SparseColumns
from gputree.growth.finder import Finder
from gputree.growth.level import Level
from gputree.growth.runs import Pairs, Runs, sorted_runs
from gputree.growth.scores import Splits, best_per_node
from gputree.problem import Array


class SparseFinder(Finder):
    """Reads only the stored entries, and gives each pair's zeros whatever is left of the node's sums."""

    columns: SparseColumns

    def find(self, level: Level, nodes: Array) -> Splits:
        xp, columns, plan = self.xp, self.columns, level.plan
        owner, place = expand_ranges(level.bounds[nodes], level.nodes.size[nodes])
        starts = columns.row_bounds[level.rows[place]]
        cell, entry = expand_ranges(starts, columns.row_bounds[level.rows[place] + 1] - starts)
        keys, pair = xp.unique_inverse(nodes[owner[cell]] * plan.n_features + columns.entry_features[entry])
        if not keys.shape[0]:
            return self.search_draws(level, nodes, range(1))  # all zeros: any feature finds no split
        node, feature, n_pairs = keys // plan.n_features, keys % plan.n_features, keys.shape[0]
        lateness = xp.zeros_like(node)
        if plan.n_drawn < plan.n_features:
            draw = policy.shuffled(level.nodes.key[node], feature, plan.n_features, backwards=True)
            lateness = where(draw < plan.n_drawn, 0, draw)
        # One more cell stands for the zeros of each pair that has any.
        sparse = where_true(group_sums(None, pair, n_pairs) < level.nodes.size[node])
        pair = xp.concat([pair, sparse])
        rank = columns.entry_ranks[xp.concat([entry, xp.full_like(sparse, columns.entry_ranks.shape[0] - 1)])]
        place = xp.concat([place[cell], xp.zeros_like(sparse)])
        stored = sorted_runs(level, pair, place, rank, n_pairs, columns.rank_limit)
        is_zero = stored.rank == columns.entry_ranks[-1]

        def before(statistic: int) -> Array:
            sums = stored.sums(statistic)
            rest = level.total(statistic)[node] - segment_sums(sums, stored.bounds)
            return prefix_sum(where(is_zero, sums + rest[stored.pair], sums))

        runs = Runs(stored.pair, stored.rank, stored.bounds, before)
        with np.errstate(all="ignore"):
            return best_per_node(
                level, list(self.threshold_splits(level, Pairs(node, feature, lateness), runs))
            )
