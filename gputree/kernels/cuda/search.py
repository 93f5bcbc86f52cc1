"""The level loop's finders for CUDA, which launch the kernels of ``tiles.py``."""

import math
from collections.abc import Iterator

from gputree.formulas.plan import Plan
from gputree.growth.array.blocks import Band, Block
from gputree.growth.array.columns import Columns
from gputree.growth.array.finder import Finder
from gputree.growth.array.summary import Level
from gputree.growth.array.ties import Splits, keep_best
from gputree.kernels import ties
from gputree.kernels.cuda.partition import partition
from gputree.kernels.cuda.sorting import SHEET_CELLS, Launch, Sheet, draw_feature, sorted_sheet
from gputree.kernels.cuda.tiles import LATENESS, Nodes, Tiles, merge_tiles, scan_tile, sum_tile
from gputree.kernels.sums import lay_out
from gputree.problem import Array
from gputree.runtime.backend import arange, flat, namespace, prefix_sum, where_true

TILE = 64
MERGED = 128  # best splits that one thread merges
BLOCK_SUMS = 1 << 28  # numbers kept for the tiles of one block


class TileFinder(Finder):
    """Sorts the features drawn at each level. Categories are left to the array code."""

    def __init__(self, columns: Columns, plan: Plan, launch: Launch) -> None:
        super().__init__(columns)
        self.launch, (*_, self.width) = launch, lay_out(plan, int(plan.min_leaf > 1), 0, plan.n_channels)
        self.length = TILE * (1 + self.width // 64)  # the sums must not outweigh the cells
        categorical = self.xp.astype(columns.categorical, self.xp.int64)
        self.traits = self.xp.stack([columns.missing_rank, plan.directions, categorical])

    def enter(self, level: Level, source: Array | None) -> None:
        self.nodes = _describe(level, self.width)

    def search_draws(self, level: Level, nodes: Array, draws: range) -> Splits:
        xp = self.xp
        chosen = xp.full((LATENESS + 1, nodes.shape[0]), -math.inf, dtype=xp.float64, device=nodes.device)
        for first, features, sheet, starts in self.sheets_of(Band(level, nodes), draws):
            count = -(-sheet.ranks.shape[1] // self.length) + nodes.shape[0]
            tiles = Tiles(self.length, count, first, level.plan.n_drawn, nodes, starts, features, self.traits)
            self.search_tiles(tiles, sheet, chosen)

        found = where_true(chosen[ties.FEATURE, :] >= 0)
        best = xp.take(chosen, found, axis=1)
        fields = ties.FEATURE, LATENESS, ties.VARIANT, ties.CUT
        feature, lateness, variant, cut = (xp.astype(best[field, :], xp.int64) for field in fields)
        score, middle = best[ties.SCORE, :], best[ties.MIDDLE, :]
        splits = Splits(nodes[found], feature, lateness, score, variant, cut, middle, xp.ones_like(score))
        if not self.columns.any_categorical:
            return splits
        return keep_best(level, [splits, *self.search_blocks(level, nodes, draws)])

    def search_ordered(self, block: Block) -> Iterator[Splits]:
        return iter(())

    def search_tiles(self, tiles: Tiles, sheet: Sheet, chosen: Array) -> None:
        xp, n_draws = self.xp, sheet.ranks.shape[0]
        n_items = n_draws * tiles.per_draw
        n_kinds = 1 + self.columns.any_missing
        sums = xp.zeros((n_kinds, self.width, n_items), dtype=xp.int64, device=chosen.device)
        self.launch(sum_tile, n_items, tiles, self.nodes, sheet, sums)
        bests = xp.empty((LATENESS + 1, n_items), dtype=xp.float64, device=chosen.device)
        before = prefix_sum(flat(sums))
        self.launch(scan_tile, n_items, tiles, self.nodes, sheet, before, sums[0, ...], bests, chosen)
        step = 1
        while step == 1 or step < n_draws * -(-sheet.ranks.shape[1] // self.length):
            self.launch(merge_tiles, n_items, tiles, self.nodes, step, step * MERGED, bests, chosen)
            step *= MERGED

    def draws_per_block(self, n_cells: int, n_nodes: int) -> int:
        return max(1, BLOCK_SUMS // ((n_cells // self.length + n_nodes) * (4 * self.width + LATENESS)))

    def sheets_of(self, band: Band, draws: range) -> Iterator[tuple[int, Array, Sheet, Array]]:
        """For each block in turn: its first draw, its features, its cells, and each node's first cell."""
        xp, level, by_node = self.xp, band.level, band.by_node
        step = min(self.draws_per_block(by_node.length, by_node.count), max(1, SHEET_CELLS // by_node.length))
        for first in draws[::step]:
            shape = min(step, draws.stop - first), by_node.count
            features = xp.empty(shape, dtype=xp.int64, device=band.nodes.device)
            drawn = level.nodes.key, band.nodes, first, level.plan.n_features, features
            self.launch(draw_feature, math.prod(shape), *drawn)
            sheet = sorted_sheet(self.launch, self.columns, band, features)
            yield first, features, sheet, by_node.offsets[:-1]


class PresortedFinder(TileFinder):
    """Sorts every feature once, at the roots, and then partitions the cells along with the rows."""

    def enter(self, level: Level, source: Array | None) -> None:
        super().enter(level, source)
        n_places, n_features = level.by_node.length, level.plan.n_features
        if source is None:
            self.features, self.sheets = arange(n_features, level.rows)[:, None], list[Sheet]()
            band, step = Band(level, arange(level.by_node.count, level.rows)), max(1, SHEET_CELLS // n_places)
            for first in range(0, n_features, step):
                features = self.features[first : min(first + step, n_features), :]
                self.sheets.append(sorted_sheet(self.launch, self.columns, band, features))
        else:
            partition(self.launch, self.sheets, level, source)

    def sheets_of(self, band: Band, draws: range) -> Iterator[tuple[int, Array, Sheet, Array]]:
        first_cell, first = band.level.by_node.offsets[band.nodes], 0
        step = self.draws_per_block(band.level.by_node.length, band.nodes.shape[0])
        for sheet in self.sheets:
            for start in range(0, sheet.ranks.shape[0], step):
                count = min(step, sheet.ranks.shape[0] - start)
                part = Sheet(*(field[start : start + count, :] for field in sheet))
                yield first, self.features[first : first + count, :], part, first_cell
                first += count


def _describe(level: Level, width: int) -> Nodes:
    """Threads read ``slots`` and ``amounts`` at random, so they are kept narrow enough to stay in cache."""
    xp, plan, nodes, weight = namespace(level.rows), level.plan, level.nodes, level.amounts.weight
    counted, outputs = int(plan.min_leaf > 1), level.amounts.outputs
    layout = lay_out(plan, counted, level.amounts.output_of.count(0), plan.n_channels)
    if plan.classify:
        totals = [level.totals]
        addends = [(label + counted if counted else label, weight) for label in outputs]
    else:
        totals, addends = [level.weight[None, :], level.totals], list(enumerate([weight, *outputs], counted))
    if counted:
        totals, addends = [nodes.size[None, :], *totals], [*addends, (0, None)]
    shape, device = (len(addends), level.by_node.length), level.rows.device
    slots = xp.empty(shape, dtype=xp.int8 if width < 128 else xp.int32, device=device)
    amounts = xp.empty(shape, dtype=xp.int8 if plan.classify and weight is None else xp.int64, device=device)
    for addend, (slot, amount) in enumerate(addends):
        slots[addend, :] = slot if isinstance(slot, int) else xp.astype(slot, slots.dtype)
        amounts[addend, :] = 1 if amount is None else amount
    return Nodes(
        (plan.code, plan.bound, int(plan.is_rate), int(plan.classify), counted, *layout, plan.min_leaf),
        xp.stack([nodes.size, level.weight, level.least_weight, nodes.key]),
        xp.stack([level.origin, level.unit, nodes.lower, nodes.upper]),
        xp.concat(totals),
        slots,
        amounts,
    )
