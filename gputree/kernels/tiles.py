"""The fused engine's finder for CUDA: the level loop's threshold search, in kernels over tiles.

A tile is a short stretch of one pair's sorted cells, and one thread's work. One kernel sums each tile, a
prefix sum gives each tile what lies before it, and a second kernel scans the tiles from there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gputree import criteria
from gputree.backend import arange, prefix_sum, scatter, segment_ids, sort_with
from gputree.elementwise import to_int
from gputree.growth.finder import Finder
from gputree.growth.level import Level
from gputree.growth.runs import Pairs
from gputree.growth.scores import Splits
from gputree.kernels import scan
from gputree.kernels.launch import Body, inline
from gputree.policy import Plan
from gputree.problem import Array

TILE = 64
STRIP_CELLS = 1 << 28  # presorted cells that are partitioned together, and so held twice
BLOCK_SUMS = 1 << 27  # numbers kept for the tiles of one block

Launch = Callable[..., None]


class Cells(NamedTuple):
    """Flat int32 arrays, sorted by rank within each pair."""

    ranks: Array
    places: Array


class Tiles(NamedTuple):
    length: int
    pair: Array  # per tile
    bounds: Array  # (pairs + 1,) tiles
    # Per pair:
    node: Array
    feature: Array
    first_cell: Array
    missing_rank: Array
    direction: Array


class Nodes(NamedTuple):
    """A level as ``scan.py`` reads it. The columns of the two tables are nodes."""

    layout: tuple[int, ...]  # the first fields of Scoring, which all nodes share
    integers: Array  # size, weight, least weight, key
    reals: Array  # origin, unit, lower, upper
    totals: Array  # (slots, nodes)
    slots: Array
    amounts: Array


@inline
def _extent(tile: int, tiles: Tiles, nodes: Nodes) -> tuple[int, int, int]:
    """The tile's first cell, the one after its last, and the one after its pair's last."""
    pair = tiles.pair[tile]
    start = tiles.first_cell[pair] + (tile - tiles.bounds[pair]) * tiles.length
    end = tiles.first_cell[pair] + nodes.integers[0, tiles.node[pair]]
    return start, min(start + tiles.length, end), end


@Body
def sum_tile(tile: int, tiles: Tiles, nodes: Nodes, cells: Cells, sums: Array) -> None:
    """``sums`` is (present or missing, slots, tiles), and starts as zeros."""
    start, stop, _ = _extent(tile, tiles, nodes)
    missing_rank = tiles.missing_rank[tiles.pair[tile]]
    for cell in range(start, stop):
        kind = 1 if cells.ranks[cell] == missing_rank else 0
        scan.add_row(sums[kind, :, tile], nodes.slots, nodes.amounts, cells.places[cell], 1)


@Body
def scan_tile(
    tile: int, tiles: Tiles, nodes: Nodes, cells: Cells, before: Array, lefts: Array, bests: Array
) -> None:
    """``before`` is the flat prefix sum of the tiles' sums. The last two have a column for each tile."""
    pair, n_tiles = tiles.pair[tile], len(tiles.pair)
    index, first, last = tiles.node[pair], tiles.bounds[pair], tiles.bounds[pair + 1]
    criterion, classify, counted, weights_end, first_channel, width, least_size = nodes.layout
    integers, reals, totals = nodes.integers[:, index], nodes.reals[:, index], nodes.totals[:, index]
    weight = float(integers[1])
    most = (weight if classify else 2.0**62) * width  # above the sum of all the channels
    slack = scan.rounding_slack(criterion, weight, most / weight, most)
    node = scan.Scoring(
        criterion, classify, counted, weights_end, first_channel, width, integers[0], least_size,
        integers[1], integers[2], integers[3], reals[0], reals[1], reals[2], reals[3], slack,
    )  # fmt: skip
    start, stop, end = _extent(tile, tiles, nodes)
    any_missing = cells.ranks[end - 1] == tiles.missing_rank[pair]
    while stop > start and cells.ranks[stop - 1] == tiles.missing_rank[pair]:
        stop -= 1
    left, best = lefts[:, tile], bests[:, tile]
    scan.forget(best)
    for variant in range(2 if any_missing else 1):
        for slot in range(width):
            left[slot] = before[slot * n_tiles + tile] - before[slot * n_tiles + first]
            if variant:
                left[slot] += (
                    before[(width + slot) * n_tiles + last] - before[(width + slot) * n_tiles + first]
                )
        scan.scan_cells(
            best, node, totals, left, nodes.slots, nodes.amounts, cells.ranks, cells.places,
            start, stop, end, tiles.feature[pair], tiles.direction[pair], variant,
        )  # fmt: skip


@Body
def count_sides(item: int, length: int, cells: Cells, new_place: Array, n_left: int, counts: Array) -> None:
    """``counts`` is (features, left or right, tiles). These tiles ignore the nodes' bounds."""
    feature, tile = divmod(item, counts.shape[2])
    lefts = rights = 0
    for cell in range(tile * length, min((tile + 1) * length, len(new_place))):
        place = new_place[cells.places[feature * len(new_place) + cell]]
        lefts += 0 <= place < n_left
        rights += place >= n_left
    counts[feature, 0, tile], counts[feature, 1, tile] = lefts, rights


@Body
def move_cells(
    item: int, length: int, cells: Cells, new_place: Array, n_left: int, before: Array, moved: Cells
) -> None:
    """The prefix sum of the counts says where each tile's left and right cells go."""
    n_tiles = (len(new_place) + length - 1) // length
    feature, tile = divmod(item, n_tiles)
    left, right = before[2 * feature * n_tiles + tile], before[(2 * feature + 1) * n_tiles + tile]
    for cell in range(tile * length, min((tile + 1) * length, len(new_place))):
        source = feature * len(new_place) + cell
        place = new_place[cells.places[source]]
        if place >= 0:
            to = left if place < n_left else right
            moved.ranks[to], moved.places[to] = cells.ranks[source], place
            left, right = left + (place < n_left), right + (place >= n_left)


class TileFinder(Finder):
    """Sorts the features drawn at each level."""

    def __init__(self, finder: Finder, launch: Launch) -> None:
        super().__init__(finder.columns, finder.directions)
        self.launch = launch

    def find(self, level: Level, nodes: Array) -> Splits:
        self.nodes = _describe(level, self.xp)
        self.width = self.nodes.totals.shape[0]
        self.length = TILE * (1 + self.width // 64)  # the sums must not outweigh the cells
        return super().find(level, nodes)

    def sorted_cells(self, level: Level, pairs: Pairs) -> tuple[Cells, Array]:
        """The cells, and each pair's first."""
        pair, place = pairs.cells(level)
        cells = self.sort(level, pair, place, pairs.feature[pair], pairs.node.shape[0])
        return cells, prefix_sum(level.nodes.size[pairs.node])[:-1]

    def sort(self, level: Level, pair: Array, place: Array, feature: Array | int, n_pairs: int) -> Cells:
        xp, shift = self.xp, self.columns.rank_limit.bit_length()
        keys = pair << shift | self.columns.ranks(level.rows[place], feature)
        keys, place = sort_with(keys, n_pairs << shift, place, level.rows.shape[0])
        return Cells(xp.astype(keys & ((1 << shift) - 1), xp.int32), xp.astype(place, xp.int32))

    def search_ordered(self, level: Level, pairs: Pairs) -> Iterator[Splits]:
        if not pairs.node.shape[0]:
            return
        xp, device = self.xp, level.rows.device
        cells, first_cell = self.sorted_cells(level, pairs)
        bounds = prefix_sum((level.nodes.size[pairs.node] + self.length - 1) // self.length)
        n_tiles = int(bounds[-1])
        pair = segment_ids(bounds, n_tiles)
        direction = xp.zeros_like(pairs.node) if self.directions is None else self.directions[pairs.feature]
        missing_rank = self.columns.missing_rank[pairs.feature]
        tiles = Tiles(
            self.length, pair, bounds, pairs.node, pairs.feature, first_cell, missing_rank, direction
        )

        sums = xp.zeros((1 + self.columns.any_missing, self.width, n_tiles), dtype=xp.int64, device=device)
        self.launch(sum_tile, n_tiles, tiles, self.nodes, cells, sums)
        before = prefix_sum(xp.reshape(sums, (-1,)))
        bests = xp.empty((scan.BEST_FIELDS, n_tiles), dtype=xp.float64, device=device)
        self.launch(scan_tile, n_tiles, tiles, self.nodes, cells, before, sums[0, ...], bests)

        found = xp.nonzero(bests[scan.FEATURE, :] >= 0)[0]
        score, variant, cut, middle = (
            bests[field, :][found] for field in (scan.SCORE, scan.VARIANT, scan.CUT, scan.MIDDLE)
        )
        yield Splits(*pairs.take(pair[found]), score, to_int(variant), to_int(cut), middle)


class PresortedFinder(TileFinder):
    """Sorts every feature once, at the roots, and then partitions the cells along with the rows."""

    def start(self, level: Level) -> None:
        n_places = level.rows.shape[0]
        self.strip = 1 << max(0, (STRIP_CELLS // n_places).bit_length() - 1)
        self.n_places, self.strips = n_places, []
        for first in range(0, level.plan.n_features, self.strip):
            features = range(first, min(first + self.strip, level.plan.n_features))
            cells = self.empty_cells(len(features) * n_places)
            for index, feature in enumerate(features):
                column = self.sort(
                    level, level.node_of, arange(n_places, level.rows), feature, level.weight.shape[0]
                )
                for target, values in zip(cells, column, strict=True):
                    target[index * n_places : (index + 1) * n_places] = values
            self.strips.append(cells)

    def empty_cells(self, count: int) -> Cells:
        return Cells(
            *(
                self.xp.empty(count, dtype=self.xp.int32, device=self.columns.like.device)
                for _ in Cells._fields
            )
        )

    def draws_per_block(self, level: Level, nodes: Array) -> int:
        """A power of two, so that no block straddles two strips."""
        if self.columns.any_categorical:  # those are searched by the array code, in its smaller blocks
            most = super().draws_per_block(level, nodes)
        else:
            most = BLOCK_SUMS // ((self.n_places // self.length + nodes.shape[0]) * (4 * self.width + 32))
        return min(self.strip, 1 << max(0, most.bit_length() - 1))

    def sorted_cells(self, level: Level, pairs: Pairs) -> tuple[Cells, Array]:
        strip = int(pairs.feature[0]) // self.strip if len(self.strips) > 1 else 0
        return self.strips[strip], pairs.feature % self.strip * self.n_places + level.bounds[pairs.node]

    def advance(self, source: Array, n_left: int) -> None:
        xp, n_places = self.xp, source.shape[0]
        new_place = scatter(source, xp.astype(arange(n_places, source), xp.int32), self.n_places, -1)
        n_tiles = -(-self.n_places // TILE)
        for index, cells in enumerate(self.strips):
            n_features = cells.ranks.shape[0] // self.n_places
            counts = xp.empty((n_features, 2, n_tiles), dtype=xp.int64, device=source.device)
            self.launch(count_sides, n_features * n_tiles, TILE, cells, new_place, n_left, counts)
            self.strips[index] = moved = self.empty_cells(n_features * n_places)
            before = prefix_sum(xp.reshape(counts, (-1,)))
            self.launch(move_cells, n_features * n_tiles, TILE, cells, new_place, n_left, before, moved)
        self.n_places = n_places


def tile_finder(finder: Finder, plan: Plan, launch: Launch) -> Finder:
    """Put kernels into a finder. Sparse tables, absolute error and random splits keep the array code."""
    if type(finder) is not Finder or plan.random_splits or plan.criterion == criteria.ABSOLUTE_ERROR:
        return finder
    return (PresortedFinder if plan.n_drawn == plan.n_features else TileFinder)(finder, launch)


def _describe(level: Level, xp: Any) -> Nodes:
    plan, nodes, ones = level.plan, level.nodes, xp.ones_like(level.rows)
    counted = int(plan.min_leaf > 1)
    weight = ones if level.amounts.weight is None else level.amounts.weight
    totals = [nodes.size[None, :]] * counted + [level.weight[None, :]] * (not plan.classify) + [level.totals]
    if plan.classify:
        slots, amounts = [label + counted for label in level.amounts.outputs], [weight] * plan.n_outputs
        weights_end = counted + level.amounts.output_of.count(0)
        first_channel = counted + (plan.binary and plan.criterion == criteria.GINI)
    else:
        slots = [ones * (counted + entry) for entry in range(1 + plan.n_outputs)]
        amounts = [weight, *level.amounts.outputs]
        weights_end = first_channel = counted + 1
    width = counted + (not plan.classify) + plan.n_channels
    return Nodes(
        (plan.criterion, int(plan.classify), counted, weights_end, first_channel, width, plan.min_leaf),
        xp.stack([nodes.size, level.weight, level.least_weight, nodes.key]),
        xp.stack([level.origin, level.unit, nodes.lower, nodes.upper]),
        xp.concat(totals),
        xp.astype(xp.stack(slots + [ones - 1] * counted), xp.int32),
        xp.stack(amounts + [ones] * counted),
    )
