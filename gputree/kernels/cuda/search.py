"""The fused engine's finder for CUDA: the level loop's threshold search, in kernels over tiles.

A tile is the part of a sheet's strand that lies in one node, and is one thread's work. One kernel sums each
tile, a prefix sum gives each tile what lies before it, a second kernel scans the tiles from there, and a
third merges their best splits. A tile's number is its strand's plus its node's, so no table of them is
needed. Some numbers stand for empty tiles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gputree.formulas import criteria
from gputree.formulas.policy import Plan
from gputree.growth.array.blocks import Band, Block
from gputree.growth.array.columns import UnrankedColumns
from gputree.growth.array.finder import Finder
from gputree.growth.array.summary import Level
from gputree.growth.array.thresholds import Splits, best_per_node
from gputree.kernels import scan
from gputree.kernels.cuda.sorting import Launch, Sheet, draw_feature, partition, sorted_sheet
from gputree.kernels.jit.compile import Body, inline
from gputree.problem import Array
from gputree.runtime.backend import arange, flat, namespace, prefix_sum, to_device_of, where_true
from gputree.runtime.memory import SHEET_CELLS

TILE = 64
MERGED = 128  # best splits that one thread merges
BLOCK_SUMS = 1 << 28  # numbers kept for the tiles of one block

LATENESS = scan.BEST_FIELDS  # one more field of a best split


class Tiles(NamedTuple):
    """A block of the search. Its items are (draws, tiles)."""

    length: int
    per_draw: int
    first_draw: int
    n_drawn: int
    nodes: Array
    first_cell: Array  # of each of ``nodes``, ascending
    features: Array  # (draws, nodes), or (draws, 1)
    traits: Array  # (3, all features): the missing values' rank, the direction, whether it is categorical


class Nodes(NamedTuple):
    """A level as ``scan.py`` reads it. The columns of the two tables are nodes."""

    layout: tuple[int, ...]  # the first fields of Scoring, which all nodes share
    integers: Array  # size, weight, least weight, key
    reals: Array  # origin, unit, lower, upper
    totals: Array  # (slots, nodes)
    slots: Array
    amounts: Array


class Tile(NamedTuple):
    draw: int
    owner: int  # its node, as an index into ``Tiles.nodes``
    feature: int
    number: int  # among its pair's tiles
    siblings: int  # how many those are
    strand: int
    start: int  # the cells of the strand that it covers
    stop: int
    end: int  # the cell after its pair's last


@inline
def _locate(item: int, tiles: Tiles, nodes: Nodes) -> Tile:
    draw, tile = divmod(item, tiles.per_draw)
    index, beyond = 0, len(tiles.nodes)
    while index + 1 < beyond:
        middle = (index + beyond) >> 1
        if tiles.first_cell[middle] <= (tile - middle + 1) * tiles.length - 1:
            index = middle
        else:
            beyond = middle
    first, strand = tiles.first_cell[index], tile - index
    end = first + nodes.integers[0, tiles.nodes[index]]
    first_strand, top = first // tiles.length, strand * tiles.length
    feature = tiles.features[draw, min(index, tiles.features.shape[1] - 1)]
    start, stop = max(first - top, 0), 0 if tiles.traits[2, feature] else min(end - top, tiles.length)
    siblings = (end - 1) // tiles.length + 1 - first_strand
    return Tile(draw, index, feature, strand - first_strand, siblings, strand, start, stop, end)


@inline
def _scoring(nodes: Nodes, node: int) -> scan.Scoring:
    criterion, classify, counted, weights_end, first_channel, width, least_size = nodes.layout
    integers, reals = nodes.integers[:, node], nodes.reals[:, node]
    weight = float(integers[1])
    most = (weight if classify else 2.0**62) * width  # above the sum of all the channels
    slack = scan.rounding_slack(criterion, weight, most / weight, most)
    return scan.Scoring(
        criterion, classify, counted, weights_end, first_channel, width, integers[0], least_size,
        integers[1], integers[2], integers[3], reals[0], reals[1], reals[2], reals[3], slack,
    )  # fmt: skip


@inline
def _rank_at(sheet: Sheet, draw: int, cell: int) -> int:
    strand, at = divmod(cell, sheet.ranks.shape[1])
    return sheet.ranks[draw, at, strand]


@Body
def sum_tile(item: int, tiles: Tiles, nodes: Nodes, sheet: Sheet, sums: Array) -> None:
    """``sums`` is (present or missing, slots, items), and starts as zeros."""
    tile = _locate(item, tiles, nodes)
    missing_rank = tiles.traits[0, tile.feature]
    for at in range(tile.start, tile.stop):
        kind = 1 if len(sums) > 1 and sheet.ranks[tile.draw, at, tile.strand] == missing_rank else 0
        scan.add_row(
            sums[kind, :, item], nodes.slots, nodes.amounts, sheet.places[tile.draw, at, tile.strand], 1
        )


@Body
def scan_tile(
    item: int,
    tiles: Tiles,
    nodes: Nodes,
    sheet: Sheet,
    before: Array,
    lefts: Array,
    bests: Array,
    chosen: Array,
) -> None:
    """``before`` is the flat prefix sum of the tiles' sums. ``lefts`` and ``bests`` have a column per item.

    A node's tiles share their cutoff in ``chosen``, which spares most thresholds their exact score. They race
    to write it, but any tile's cutoff is low enough to let the best split through.
    """
    tile, left, best = _locate(item, tiles, nodes), lefts[:, item], bests[:, item]
    scan.forget(best)
    draw = tiles.first_draw + tile.draw
    best[LATENESS] = draw if draw >= tiles.n_drawn else 0
    if tile.start >= tile.stop:
        return
    node, totals = _scoring(nodes, tiles.nodes[tile.owner]), nodes.totals[:, tiles.nodes[tile.owner]]
    ranks, places = sheet.ranks[tile.draw, :, tile.strand], sheet.places[tile.draw, :, tile.strand]
    # No split falls among the missing values, or within a run that goes on into the next tile.
    missing_rank, stop, following = tiles.traits[0, tile.feature], tile.stop, (tile.strand + 1) * tiles.length
    unfinished = _rank_at(sheet, tile.draw, following) if following < tile.end else missing_rank
    while stop > tile.start and ranks[stop - 1] >= unfinished:
        stop -= 1
    shared = chosen[:, tile.owner] if best[LATENESS] == 0 else best  # a late split may win with any score
    best[scan.CUTOFF] = shared[scan.CUTOFF]
    first, n_items = item - tile.number, lefts.shape[1]
    for variant in range(2 if _rank_at(sheet, tile.draw, tile.end - 1) == missing_rank else 1):
        for slot in range(node.width):
            left[slot] = before[slot * n_items + item] - before[slot * n_items + first]
            if variant:
                missing = (node.width + slot) * n_items + first
                left[slot] += before[missing + tile.siblings] - before[missing]
        scan.scan_cells(
            best, node, totals, left, nodes.slots, nodes.amounts, ranks, places,
            tile.start, stop, stop, tile.feature, tiles.traits[1, tile.feature], variant,
        )  # fmt: skip
    if best[scan.CUTOFF] > shared[scan.CUTOFF]:
        shared[scan.CUTOFF] = best[scan.CUTOFF]


@inline
def _merge(best: Array, other: Array, node: scan.Scoring) -> None:
    """``other`` is from no earlier a draw."""
    if other[scan.FEATURE] >= 0 and (best[scan.FEATURE] < 0 or best[LATENESS] == other[LATENESS]):
        feature, variant, best[LATENESS] = int(other[scan.FEATURE]), int(other[scan.VARIANT]), other[LATENESS]
        scan.offer(best, node, other[scan.SCORE], feature, variant, other[scan.CUT], other[scan.MIDDLE], 0.0)


@Body
def merge_tiles(
    item: int, tiles: Tiles, nodes: Nodes, step: int, span: int, bests: Array, chosen: Array
) -> None:
    """One round of a tournament among a node's tiles: of each ``span``, the first takes on every ``step``th.

    The node's very first tile then offers its best to the node's column of ``chosen``.
    """
    tile = _locate(item, tiles, nodes)
    seat = tile.draw * tile.siblings + tile.number
    if not 0 <= tile.number < tile.siblings or seat % span:
        return
    node, first = _scoring(nodes, tiles.nodes[tile.owner]), item - tile.draw * tiles.per_draw - tile.number
    for rival in range(seat + step, min(seat + span, len(tiles.features) * tile.siblings), step):
        draw, number = divmod(rival, tile.siblings)
        _merge(bests[:, item], bests[:, first + draw * tiles.per_draw + number], node)
    if seat == 0:
        _merge(chosen[:, tile.owner], bests[:, item], node)


class TileFinder(Finder):
    """Sorts the features drawn at each level. Categories are left to the array code."""

    def __init__(self, finder: Finder, plan: Plan, launch: Launch) -> None:
        columns = finder.columns
        if columns.table.values.dtype == finder.xp.float32 and not columns.any_categorical:
            columns = UnrankedColumns(columns.table, columns.like)
        super().__init__(columns, finder.directions)
        self.launch, self.width = launch, (plan.min_leaf > 1) + (not plan.classify) + plan.n_channels
        self.length = TILE * (1 + self.width // 64)  # the sums must not outweigh the cells
        directions = self.xp.zeros_like(columns.missing_rank) if self.directions is None else self.directions
        categorical = to_device_of(columns.is_categorical.astype(np.int64), columns.like)
        self.traits = self.xp.stack([columns.missing_rank, directions, categorical])

    def enter(self, level: Level, source: Array | None) -> None:
        self.nodes = _describe(level, self.width)

    def search_draws(self, level: Level, nodes: Array, draws: range) -> Splits:
        xp = self.xp
        chosen = xp.full((LATENESS + 1, nodes.shape[0]), -math.inf, dtype=xp.float64, device=nodes.device)
        for first_draw, features, sheet, first_cell in self.sheets_of(Band(level, nodes), draws):
            count = sheet.ranks.shape[2] + nodes.shape[0]
            tiles = Tiles(
                self.length, count, first_draw, level.plan.n_drawn, nodes, first_cell, features, self.traits
            )
            self.search_tiles(tiles, sheet, chosen)

        found = where_true(chosen[scan.FEATURE, :] >= 0)
        best = xp.take(chosen, found, axis=1)
        fields = scan.FEATURE, LATENESS, scan.VARIANT, scan.CUT
        feature, lateness, variant, cut = (xp.astype(best[field, :], xp.int64) for field in fields)
        splits = Splits(
            nodes[found], feature, lateness, best[scan.SCORE, :], variant, cut, best[scan.MIDDLE, :]
        )
        if not self.columns.any_categorical:
            return splits
        return best_per_node(level, [splits, *self.search_blocks(level, nodes, draws)])

    def search_ordered(self, block: Block) -> Iterator[Splits]:
        return iter(())

    def search_tiles(self, tiles: Tiles, sheet: Sheet, chosen: Array) -> None:
        xp, (n_draws, _, n_strands) = self.xp, sheet.ranks.shape
        n_items = n_draws * tiles.per_draw
        sums = xp.zeros(
            (1 + self.columns.any_missing, self.width, n_items), dtype=xp.int64, device=chosen.device
        )
        self.launch(sum_tile, n_items, tiles, self.nodes, sheet, sums)
        bests = xp.empty((LATENESS + 1, n_items), dtype=xp.float64, device=chosen.device)
        self.launch(
            scan_tile, n_items, tiles, self.nodes, sheet, prefix_sum(flat(sums)), sums[0, ...], bests, chosen
        )
        step = 1
        while step == 1 or step < n_draws * n_strands:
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
            self.launch(
                draw_feature,
                math.prod(shape),
                level.nodes.key,
                band.nodes,
                first,
                level.plan.n_features,
                features,
            )
            yield (
                first,
                features,
                sorted_sheet(self.launch, self.columns, band, features, self.length),
                by_node.offsets[:-1],
            )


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
                self.sheets.append(sorted_sheet(self.launch, self.columns, band, features, self.length))
        else:
            partition(self.launch, self.sheets, self.n_places, level, source)
        self.n_places: int = n_places

    def sheets_of(self, band: Band, draws: range) -> Iterator[tuple[int, Array, Sheet, Array]]:
        first_cell, first = band.level.by_node.offsets[band.nodes], 0
        step = self.draws_per_block(self.n_places, band.nodes.shape[0])
        for sheet in self.sheets:
            for start in range(0, sheet.ranks.shape[0], step):
                count = min(step, sheet.ranks.shape[0] - start)
                part = Sheet(*(field[start : start + count, ...] for field in sheet))
                yield first, self.features[first : first + count, :], part, first_cell
                first += count


def tile_finder(finder: Finder, plan: Plan, launch: Launch) -> Finder:
    """Put kernels into a finder. Sparse tables, absolute error and random splits keep the array code."""
    if type(finder) is not Finder or plan.random_splits or plan.criterion == criteria.ABSOLUTE_ERROR:
        return finder
    return (PresortedFinder if plan.n_drawn == plan.n_features else TileFinder)(finder, plan, launch)


def _describe(level: Level, width: int) -> Nodes:
    """Threads read ``slots`` and ``amounts`` at random, so they are kept narrow enough to stay in cache."""
    xp, plan, nodes, weight = namespace(level.rows), level.plan, level.nodes, level.amounts.weight
    counted, outputs = int(plan.min_leaf > 1), level.amounts.outputs
    totals = [nodes.size[None, :]] * counted + [level.weight[None, :]] * (not plan.classify) + [level.totals]
    if plan.classify:
        addends = [(label + counted if counted else label, weight) for label in outputs]
        weights_end = counted + level.amounts.output_of.count(0)
        first_channel = counted + (plan.binary and plan.criterion == criteria.GINI)
    else:
        addends = list(enumerate([weight, *outputs], counted))
        weights_end = first_channel = counted + 1
    addends += [(0, None)] * counted
    shape, device = (len(addends), level.by_node.length), level.rows.device
    slots = xp.empty(shape, dtype=xp.int8 if width < 128 else xp.int32, device=device)
    amounts = xp.empty(shape, dtype=xp.int8 if plan.classify and weight is None else xp.int64, device=device)
    for addend, (slot, amount) in enumerate(addends):
        slots[addend, :] = slot if isinstance(slot, int) else xp.astype(slot, slots.dtype)
        amounts[addend, :] = 1 if amount is None else amount
    return Nodes(
        (plan.criterion, int(plan.classify), counted, weights_end, first_channel, width, plan.min_leaf),
        xp.stack([nodes.size, level.weight, level.least_weight, nodes.key]),
        xp.stack([level.origin, level.unit, nodes.lower, nodes.upper]),
        xp.concat(totals),
        slots,
        amounts,
    )
