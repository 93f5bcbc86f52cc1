"""The kernels of the threshold search on CUDA.

Each draw's sorted cells are cut at every multiple of ``length`` and at every node's start. The pieces are
*tiles*, and each is one thread's work. One kernel sums each tile, a prefix sum gives each tile what lies
before it, a second kernel scans the tiles from there, and a third merges their best splits. A tile's number
is its multiple's plus its node's, so no table of them is needed. Some numbers stand for empty tiles.
"""

import collections
from typing import Any, NamedTuple, cast, get_type_hints

from gputree.formulas.splitting import MISSING_LEFT
from gputree.kernels.bounds import rounding_slack
from gputree.kernels.cuda.sorting import Sheet
from gputree.kernels.jit.compile import Body, inline
from gputree.kernels.scan import scan_cells
from gputree.kernels.sums import Scoring, add_row
from gputree.kernels.ties import BEST_FIELDS, CUTOFF, FEATURE, forget, offer
from gputree.problem import Array

LATENESS = BEST_FIELDS  # one more field of a best split
MISSING_RANK, DIRECTION, IS_CATEGORICAL = range(3)  # the rows of Tiles.traits
SIZE, WEIGHT, LEAST_WEIGHT, KEY = range(4)  # of Nodes.integers
ORIGIN, UNIT, LOWER, UPPER = range(4)  # of Nodes.reals

ScoringTuple = cast(Any, collections.namedtuple)("ScoringTuple", get_type_hints(Scoring), module=__name__)


class Tiles(NamedTuple):
    """A block of the search. Its items are (draws, tiles)."""

    length: int
    per_draw: int
    first_draw: int
    n_drawn: int
    nodes: Array
    first_cell: Array  # of each of ``nodes``, ascending
    features: Array  # (draws, nodes), or (draws, 1)
    traits: Array  # (traits, all features)


class Nodes(NamedTuple):
    """A level as ``sums.py`` reads it. The columns of the two tables are nodes."""

    layout: tuple[int, ...]  # the first fields of Scoring, which all nodes share
    integers: Array
    reals: Array
    totals: Array  # (slots, nodes)
    slots: Array
    amounts: Array


class Tile(NamedTuple):
    draw: int
    owner: int  # its node, as an index into ``Tiles.nodes``
    feature: int
    number: int  # among its pair's tiles
    siblings: int  # how many those are
    start: int  # its cells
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
    first, multiple = tiles.first_cell[index], tile - index
    end, first_multiple = first + nodes.integers[SIZE, tiles.nodes[index]], first // tiles.length
    feature = tiles.features[draw, min(index, tiles.features.shape[1] - 1)]
    start, stop = max(first, multiple * tiles.length), min(end, (multiple + 1) * tiles.length)
    if tiles.traits[IS_CATEGORICAL, feature]:
        stop = start
    siblings = (end - 1) // tiles.length + 1 - first_multiple
    return Tile(draw, index, feature, multiple - first_multiple, siblings, start, stop, end)


@inline
def _scoring(nodes: Nodes, node: int) -> Scoring:
    code, bound, is_rate, classify, counted, weights_end, first_channel, width, least_size = nodes.layout
    integers, reals = nodes.integers[:, node], nodes.reals[:, node]
    weight = float(integers[WEIGHT])
    most = (weight if classify else 2.0**62) * width  # above the sum of all the channels
    slack = rounding_slack(bound, weight, most / weight, most)
    return ScoringTuple(
        code, bound, is_rate, classify, counted, weights_end, first_channel, width,
        integers[SIZE], least_size, integers[WEIGHT], integers[LEAST_WEIGHT], integers[KEY],
        reals[ORIGIN], reals[UNIT], reals[LOWER], reals[UPPER], slack,
    )  # fmt: skip


@Body
def sum_tile(item: int, tiles: Tiles, nodes: Nodes, sheet: Sheet, sums: Array) -> None:
    """``sums`` is (present or missing, slots, items), and starts as zeros."""
    tile = _locate(item, tiles, nodes)
    missing_rank = tiles.traits[MISSING_RANK, tile.feature]
    for cell in range(tile.start, tile.stop):
        kind = 1 if len(sums) > 1 and sheet.ranks[tile.draw, cell] == missing_rank else 0
        add_row(sums[kind, :, item], nodes.slots, nodes.amounts, sheet.places[tile.draw, cell], 1)


@Body
def scan_tile(
    item: int, tiles: Tiles, nodes: Nodes, sheet: Sheet, before: Array, lefts: Array, bests: Array,
    chosen: Array,
) -> None:  # fmt: skip
    """``before`` is the flat prefix sum of the tiles' sums. ``lefts`` and ``bests`` have a column per item.

    A node's tiles share their cutoff in ``chosen``, which spares most thresholds their exact score. They race
    to write it, but any tile's cutoff is low enough to let the best split through.
    """
    tile, left, best = _locate(item, tiles, nodes), lefts[:, item], bests[:, item]
    forget(best)
    draw = tiles.first_draw + tile.draw
    best[LATENESS] = draw if draw >= tiles.n_drawn else 0
    if tile.start >= tile.stop:
        return
    node, totals = _scoring(nodes, tiles.nodes[tile.owner]), nodes.totals[:, tiles.nodes[tile.owner]]
    ranks, places, stop = sheet.ranks[tile.draw], sheet.places[tile.draw], tile.stop
    # No split falls among the missing values, or within a run that goes on into the next tile.
    missing_rank = tiles.traits[MISSING_RANK, tile.feature]
    unfinished = ranks[stop] if stop < tile.end else missing_rank
    while stop > tile.start and ranks[stop - 1] >= unfinished:
        stop -= 1
    shared = chosen[:, tile.owner] if best[LATENESS] == 0 else best  # a late split may win with any score
    best[CUTOFF] = shared[CUTOFF]
    first, n_items = item - tile.number, lefts.shape[1]
    n_variants = 2 if ranks[tile.end - 1] == missing_rank else 1
    for variant in range(n_variants):
        for slot in range(node.width):
            left[slot] = before[slot * n_items + item] - before[slot * n_items + first]
            if variant == MISSING_LEFT:
                missing = (node.width + slot) * n_items + first
                left[slot] += before[missing + tile.siblings] - before[missing]
        scan_cells(
            best, node, totals, left, nodes.slots, nodes.amounts, ranks, places,
            tile.start, stop, stop, tile.feature, tiles.traits[DIRECTION, tile.feature], variant,
        )  # fmt: skip
    if best[CUTOFF] > shared[CUTOFF]:
        shared[CUTOFF] = best[CUTOFF]


@inline
def _merge(best: Array, other: Array, node: Scoring) -> None:
    """``other`` is from no earlier a draw."""
    if other[FEATURE] >= 0 and (best[FEATURE] < 0 or best[LATENESS] == other[LATENESS]):
        best[LATENESS] = other[LATENESS]
        offer(best, node, other, 1.0)


@Body
def merge_tiles(
    item: int, tiles: Tiles, nodes: Nodes, step: int, span: int, bests: Array, chosen: Array
) -> None:
    """One round of a tournament among a node's tiles: of each ``span``, the first takes on every ``step``th.

    The node's very first tile then offers its best to the node's column of ``chosen``.
    """
    tile = _locate(item, tiles, nodes)
    entrant = tile.draw * tile.siblings + tile.number
    if not 0 <= tile.number < tile.siblings or entrant % span:
        return
    node, first = _scoring(nodes, tiles.nodes[tile.owner]), item - tile.draw * tiles.per_draw - tile.number
    for rival in range(entrant + step, min(entrant + span, len(tiles.features) * tile.siblings), step):
        draw, number = divmod(rival, tile.siblings)
        _merge(bests[:, item], bests[:, first + draw * tiles.per_draw + number], node)
    if entrant == 0:
        _merge(chosen[:, tile.owner], bests[:, item], node)
