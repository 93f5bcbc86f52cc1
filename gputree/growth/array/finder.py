"""The array engine's split finder: the best split of every open node of a level, all at once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gputree.formulas.elementwise import where
from gputree.formulas.splitting import MISSING_LEFT
from gputree.growth.array.amounts import SUMS_PER_CELL
from gputree.growth.array.bands import LEAST_CELLS, group_nodes
from gputree.growth.array.blocks import CELLS_IN_FLIGHT, DEVICE_BLOCK_CELLS, HOST_BLOCK_CELLS, Band, Block
from gputree.growth.array.charge import with_variation
from gputree.growth.array.columns import Columns
from gputree.growth.array.random_splits import random_candidates, random_sides
from gputree.growth.array.runs import Runs, counted_runs, sorted_runs
from gputree.growth.array.shortlist import may_shortlist, shortlisted
from gputree.growth.array.subsets import search_subsets, subset_sides
from gputree.growth.array.summary import Level, without_absent_classes
from gputree.growth.array.thresholds import argmax_per_node, best_thresholds, score_splits
from gputree.growth.array.ties import Splits, joined, keep_best
from gputree.problem import Array
from gputree.runtime.backend import flat, namespace, prefix_sum, scatter, to_device_of
from gputree.runtime.threads import run_items


class Finder:
    def __init__(self, columns: Columns) -> None:
        self.columns, self.xp = columns, namespace(columns.like)
        self.block_cells = HOST_BLOCK_CELLS if self.xp is np else DEVICE_BLOCK_CELLS

    def find(self, level: Level, nodes: Array) -> Splits:
        """The best split of each of these nodes that has one. A node draws more features until one splits."""
        level = with_variation(level) if level.plan.category_penalty else level
        level = without_absent_classes(level)
        n_features, last = level.plan.n_features, level.plan.n_drawn
        found = [self.search_draws(level, nodes, range(last))]
        while last < n_features and found[-1].node.shape[0] < nodes.shape[0]:
            split = found[-1].node
            nodes = nodes[scatter(split, split, level.by_node.count, -1)[nodes] < 0]
            is_dear = self.xp is np and level.nodes.size[nodes].sum() * last > LEAST_CELLS
            first, last = last, min((2 if is_dear else 4) * last, n_features)
            found.append(self.search_draws(level, nodes, range(first, last)))
        splits = joined(found)
        return splits if len(found) == 1 else splits.take(self.xp.argsort(splits.node, stable=True))

    def search_draws(self, level: Level, nodes: Array, draws: range) -> Splits:
        """The best split of each node within a range of its draws."""
        return keep_best(level, self.search_blocks(level, nodes, draws))

    def search_blocks(self, level: Level, nodes: Array, draws: range) -> list[Splits]:
        """Contenders for that, from blocks of draws that each fit the memory budget."""
        bands = [Band(level, alike) for alike in group_nodes(level, nodes, len(draws))]
        blocks = [(band, group) for band in bands for group in self.group_draws(band, draws)]
        found: dict[int, list[Splits]] = {}

        def search_block(index: int, worker: int) -> None:
            own, (band, group) = found.setdefault(worker, []), blocks[index]
            with np.errstate(all="ignore"):  # a split with an empty side divides by zero, and is forbidden
                own += self.search(band.draw(to_device_of(group, nodes)))
            if sum(splits.node.shape[0] for splits in own) > self.block_cells + nodes.shape[0]:
                own[:] = [keep_best(level, own)]

        largest = max(self.block_cells, *(band.by_node.length for band in bands))
        run_items(search_block, len(blocks), min(self.columns.n_threads, max(1, CELLS_IN_FLIGHT // largest)))
        return [splits for own in found.values() for splits in own]

    def group_draws(self, band: Band, draws: range) -> Iterator[np.ndarray]:
        """Where each draw is one feature, leave out the constant ones and keep apart the different kinds."""
        plan, cells = band.level.plan, self.block_cells
        if self.xp is np and plan.n_outputs > 2:  # each makes its own passes, which pay for more calls
            cells = max(LEAST_CELLS, cells // plan.n_outputs)
        step = max(1, cells // band.by_node.length)
        groups = [np.arange(draws.start, draws.stop)]
        n_ranks = None if plan.random_splits else self.columns.n_ranks  # ranked before any thread starts
        if n_ranks is not None and plan.n_drawn == plan.n_features:
            kind = 2 * self.columns.is_categorical
            if len(draws) * band.by_node.length >= LEAST_CELLS:
                kind += self.should_count(band, n_ranks * band.by_node.count, 1)
            groups = [np.flatnonzero((kind == each) & (n_ranks > 1)) for each in range(4)]
        for group in [group for group in groups if len(group)] or [np.zeros(1, np.int64)]:
            yield from np.array_split(group, -(-len(group) // step)) if len(group) > step else [group]

    def search(self, block: Block) -> Iterator[Splits]:
        """The block's splits that could win."""
        level = block.level
        if level.plan.random_splits and level.plan.by_median:  # which needs each side's cells
            goes_right = self.xp.astype(~random_sides(self.columns, block)[0], self.xp.int64)
            yield best_thresholds(level, self.runs(block, goes_right, self.xp.full_like(block.pairs.node, 2)))
        elif level.plan.random_splits:
            sides = random_candidates(self.columns, block)
            yield argmax_per_node(sides, score_splits(sides))
        elif not self.columns.any_categorical:
            yield from self.search_ordered(block)
        else:
            categorical = self.columns.categorical[block.pairs.feature]
            if part := block.where(categorical):
                pull = None if level.pulls is None else level.pulls[part.band.places]
                yield from search_subsets(level, self.ranked_runs(part, pull), self.columns.n_labels)
            if part := block.where(~categorical):
                yield from self.search_ordered(part)

    def search_ordered(self, block: Block) -> Iterator[Splits]:
        for runs in self.with_missing_on_each_side(self.ranked_runs(block)):
            yield best_thresholds(block.level, shortlisted(block.level, runs))

    def with_missing_on_each_side(self, runs: Runs) -> Iterator[Runs]:
        """The runs as they are, with the missing values last; and if there are any, with those first."""
        yield runs
        if not self.columns.any_missing:
            return
        by_pair, last = runs.by_pair, runs.by_pair.offsets[1:] - 1
        missing = runs.cut(last) == self.columns.missing_rank[runs.pairs.feature]
        if self.xp.any(missing):
            first = runs.position() == 0
            rotated = runs.reordered(where(first, by_pair.spread(last), runs.numbers() - 1))
            yield replace(rotated, variant=MISSING_LEFT, eligible=by_pair.spread(missing) & ~first)

    def ranked_runs(self, block: Block, pull: Array | None = None) -> Runs:
        rank = self.columns.ranks(block.band.rows, block.cell_features)
        return self.runs(block, rank, self.columns.rank_counts[block.pairs.feature], pull)

    def runs(self, block: Block, rank: Array, n_ranks: Array, pull: Array | None = None) -> Runs:
        """From each cell's rank, and the number of ranks of each pair."""
        band, amounts, first_bin = block.band, block.band.amounts._replace(pull=pull), prefix_sum(n_ranks)
        bins, n_bins = block.spread(first_bin[:-1]) + rank, int(first_bin[-1])
        plan = block.level.plan
        if not plan.by_median and self.should_count(band, n_bins, block.shape[0]):
            return counted_runs(block.pairs, amounts, bins, first_bin, n_bins)
        places = band.places if plan.by_median or (self.xp is np and may_shortlist(plan, amounts)) else None
        return sorted_runs(block.pairs, amounts, bins, first_bin, n_bins, places)

    def should_count(self, band: Band, n_bins: Array, n_draws: int) -> Array:
        most = SUMS_PER_CELL * n_draws * band.by_node.length if self.xp is np else 0
        return n_bins * band.amounts.n_channels <= most

    def goes_left(self, block: Block, splits: Splits) -> tuple[Array, Array | None]:
        """Whether each cell of these splits goes left, and the thresholds if they are random."""
        columns = self.columns
        if block.level.plan.random_splits:
            return random_sides(columns, block)
        rank = columns.ranks(block.band.rows, block.cell_features)
        left = rank <= block.spread(splits.cut)
        if columns.any_missing:
            missing_rank = columns.missing_rank[splits.feature]
            sent_left = where(splits.variant == MISSING_LEFT, missing_rank, splits.cut)
            left |= rank == block.spread(sent_left)
        if columns.any_categorical:
            categorical = columns.categorical[splits.feature]
            n_ranks = where(categorical, columns.rank_counts[splits.feature], 1)
            rank = where(block.spread(categorical), rank, 0)
            runs, first_bin = self.runs(block, rank, n_ranks), prefix_sum(n_ranks)[:-1]
            run_bin = runs.by_pair.spread(first_bin) + runs.cut(runs.numbers())
            run = self.xp.searchsorted(run_bin, flat(block.spread(first_bin) + rank))
            on_left = subset_sides(block.level, runs, splits.variant, splits.cut)
            left = where(block.spread(categorical), on_left[run], left)
        return left, None
