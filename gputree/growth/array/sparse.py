"""The array engine's split finder for sparse tables."""

from dataclasses import replace

import numpy as np

from gputree.formulas import randomness
from gputree.formulas.elementwise import where
from gputree.growth.array.amounts import Statistic
from gputree.growth.array.blocks import Band, Pairs
from gputree.growth.array.columns import SparseColumns
from gputree.growth.array.finder import Finder
from gputree.growth.array.runs import sorted_runs
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import Level
from gputree.growth.array.thresholds import best_thresholds
from gputree.growth.array.ties import Splits, keep_best
from gputree.problem import Array
from gputree.runtime.backend import arange, gather, group_sums, prefix_sum, where_true


class SparseFinder(Finder):
    """Reads only the stored entries, and gives each pair's zeros whatever is left of the node's sums."""

    columns: SparseColumns

    def find(self, level: Level, nodes: Array) -> Splits:
        xp, columns, plan = self.xp, self.columns, level.plan
        band = Band(level, nodes)
        starts = columns.row_offsets[band.rows]
        by_row = Segments.of_sizes(columns.row_offsets[band.rows + 1] - starts)
        if not by_row.length:
            return self.search_draws(level, nodes, range(1))  # all zeros: any feature finds no split
        entry, place = by_row.count_from(starts), by_row.spread(band.places)
        keys = level.by_node.ids[place] * plan.n_features + columns.entry_features[entry]
        keys, pair = xp.unique_inverse(keys)
        node, feature, n_pairs = keys // plan.n_features, keys % plan.n_features, keys.shape[0]
        lateness = xp.zeros_like(node)
        if plan.n_drawn < plan.n_features:
            draw = randomness.shuffled(level.nodes.key[node], feature, plan.n_features, backwards=True)
            lateness = randomness.lateness(draw, plan.n_drawn)
        # One more cell stands for the zeros of each pair that has any.
        sparse = where_true(group_sums(None, pair, n_pairs) < level.nodes.size[node])
        pair = xp.concat([pair, sparse])
        rank = columns.entry_ranks[xp.concat([entry, xp.full_like(sparse, columns.entry_ranks.shape[0] - 1)])]
        amounts = level.amounts.take(xp.concat([place, xp.zeros_like(sparse)]))
        first_bin = arange(n_pairs + 1, pair) * columns.rank_limit
        pairs, bins = Pairs(node, feature, lateness), (first_bin[pair] + rank)[None, :]
        stored = sorted_runs(pairs, amounts, bins, first_bin, n_pairs * columns.rank_limit)
        is_zero = stored.cut(stored.numbers()) == columns.entry_ranks[-1]

        def before(statistic: Statistic) -> Array:
            sums = stored.sums(statistic)
            rest = gather(level.total(statistic), node) - stored.by_pair.sums(sums)
            return prefix_sum(where(is_zero, sums + stored.by_pair.spread(rest), sums))

        runs = replace(stored, before=before)
        with np.errstate(all="ignore"):
            found = [best_thresholds(level, each) for each in self.with_missing_on_each_side(runs)]
            return keep_best(level, found)
