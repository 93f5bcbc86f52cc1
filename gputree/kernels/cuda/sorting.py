"""Sorted cells as a GPU keeps them: made by one sort, and partitioned from level to level.

A thread walks a *strand* of consecutive cells. So that the threads of a warp read neighbouring addresses,
cell c of a draw is stored at [draw, c % length, c // length]. With strands of length 3:

    0  3  6  9
    1  4  7
    2  5  8       The rest of the last strand is garbage.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gputree.formulas import policy
from gputree.growth.array import ranks as ranking
from gputree.growth.array.blocks import Band
from gputree.growth.array.columns import Columns, UnrankedColumns
from gputree.growth.array.summary import Level
from gputree.kernels.jit.compile import Body, inline
from gputree.problem import Array
from gputree.runtime.backend import arange, flat, namespace, prefix_sum, scatter, sort
from gputree.runtime.memory import SORTED_CELLS

Launch: TypeAlias = Callable[..., None]

_ordered_bits = inline(ranking.ordered_bits)


class Sheet(NamedTuple):
    """Both (draws, length, strands) int32. Within each draw the cells go by node, then by rank."""

    ranks: Array
    places: Array


class Members(NamedTuple):
    """A band's rows."""

    offsets: Array  # (nodes + 1,)
    owner: Array  # per member: its node's number in the band
    places: Array
    rows: Array


def empty_sheet(n_draws: int, length: int, n_cells: int, like: Array) -> Sheet:
    xp, shape = namespace(like), (n_draws, length, -(-n_cells // length))
    return Sheet(*(xp.empty(shape, dtype=xp.int32, device=like.device) for _ in Sheet._fields))


@Body
def draw_feature(
    item: int, keys: Array, nodes: Array, first_draw: int, n_features: int, features: Array
) -> None:
    """``features`` is (draws, nodes)."""
    draw, index = divmod(item, len(nodes))
    feature = first_draw + draw
    for step in range(policy.SHUFFLE_ROUNDS):
        pivot, coins = policy.shuffle_pivot(keys[nodes[index]], step, n_features)
        feature = policy.shuffle_step(feature, pivot, coins, step, n_features)
    features[draw, index] = feature


@Body
def encode_cell(
    item: int, members: Members, features: Array, table: Array, as_bits: int, keys: Array
) -> None:
    """A pair of n cells owns n x 2**32 keys, in order of rank and then of row, so all fit in 63 bits."""
    member, draw = divmod(item, features.shape[0])
    index = members.owner[member]
    first, size = members.offsets[index], members.offsets[index + 1] - members.offsets[index]
    rank = np.int64(table[members.rows[member], features[draw, min(index, features.shape[1] - 1)]])
    rank = _ordered_bits(rank) if as_bits else rank
    keys[item] = ((draw * len(members.rows) + first) << 32) + (rank + (1 << 31)) * size + member - first


@Body
def decode_strand(item: int, members: Members, keys: Array, first_draw: int, sheet: Sheet) -> None:
    _, length, n_strands = sheet.ranks.shape
    draw, strand = divmod(item, n_strands)
    start = draw * len(members.rows)
    for at in range(min(length, len(members.rows) - strand * length)):
        index = members.owner[strand * length + at]
        first, size = members.offsets[index], members.offsets[index + 1] - members.offsets[index]
        rank, offset = divmod(keys[start + strand * length + at] - ((start + first) << 32), size)
        sheet.ranks[first_draw + draw, at, strand] = rank - (1 << 31)
        sheet.places[first_draw + draw, at, strand] = members.places[first + offset]


def sorted_sheet(launch: Launch, columns: Columns, band: Band, features: Array, length: int) -> Sheet:
    """``features`` is (draws, nodes), or (draws, 1) if they are the same in every node."""
    xp, n_members, n_draws = namespace(features), band.by_node.length, features.shape[0]
    members = Members(band.by_node.offsets, band.by_node.ids, band.places, band.rows)
    sheet, step = empty_sheet(n_draws, length, n_members, features), max(1, SORTED_CELLS // n_members)
    as_bits = int(isinstance(columns, UnrankedColumns))
    for first in range(0, n_draws, step):
        count = min(step, n_draws - first)
        keys = xp.empty(count * n_members, dtype=xp.int64, device=features.device)
        launch(
            encode_cell,
            count * n_members,
            members,
            features[first : first + count, :],
            columns.matrix,
            as_bits,
            keys,
        )
        launch(decode_strand, count * sheet.ranks.shape[2], members, sort(keys), first, sheet)
    return sheet


@Body
def renumber_strand(item: int, sheet: Sheet, new_place: Array, n_left: Array, counts: Array) -> None:
    """Give the cells their new places, or -1. ``counts`` is (draws, left or right, strands)."""
    _, length, n_strands = sheet.ranks.shape
    draw, strand = divmod(item, n_strands)
    lefts = rights = 0
    for at in range(min(length, len(new_place) - strand * length)):
        sheet.places[draw, at, strand] = place = new_place[sheet.places[draw, at, strand]]
        lefts += 0 <= place < n_left[0]
        rights += place >= n_left[0]
    counts[draw, 0, strand], counts[draw, 1, strand] = lefts, rights


@Body
def move_strand(item: int, sheet: Sheet, n_cells: int, n_left: Array, before: Array, moved: Sheet) -> None:
    """The prefix sum of the counts says where each strand's left and right cells go."""
    _, length, n_strands = sheet.ranks.shape
    draw, strand = divmod(item, n_strands)
    first = 2 * draw * n_strands
    left, right = before[first + strand] - before[first], before[first + n_strands + strand] - before[first]
    for at in range(min(length, n_cells - strand * length)):
        place = sheet.places[draw, at, strand]
        if place >= 0:
            goes_left = place < n_left[0]
            to_strand, to = divmod(left if goes_left else right, length)
            moved.ranks[draw, to, to_strand] = sheet.ranks[draw, at, strand]
            moved.places[draw, to, to_strand] = place
            left, right = left + goes_left, right + (not goes_left)


def partition(launch: Launch, sheets: list[Sheet], n_places: int, level: Level, source: Array) -> None:
    """Replace the last level's sheets, of ``n_places``, by this one's, whose rows are from ``source``."""
    xp, n_kept, half = namespace(source), source.shape[0], level.by_node.count // 2
    new_place = scatter(source, xp.astype(arange(n_kept, source), xp.int32), n_places, -1)
    n_left = level.by_node.offsets[half : half + 1]  # the left children come first
    for index, sheet in enumerate(sheets):
        n_draws, length, n_strands = sheet.ranks.shape
        counts = xp.empty((n_draws, 2, n_strands), dtype=xp.int32, device=source.device)
        launch(renumber_strand, n_draws * n_strands, sheet, new_place, n_left, counts)
        sheets[index] = moved = empty_sheet(n_draws, length, n_kept, source)
        launch(move_strand, n_draws * n_strands, sheet, n_places, n_left, prefix_sum(flat(counts)), moved)
