"""Sorted cells as a GPU keeps them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gputree.formulas import randomness
from gputree.growth.array.blocks import Band
from gputree.growth.array.columns import Columns, UnrankedColumns
from gputree.growth.array.ranks import ordered_bits
from gputree.kernels.jit.compile import Body, inline
from gputree.problem import Array
from gputree.runtime.backend import namespace, sort

type Launch = Callable[..., None]  # see cuda_launch.launch

# This many cells are sorted, and partitioned, at a time. Each budget yields to one feature.
SORTED_CELLS, SHEET_CELLS = 1 << 27, 1 << 29

_ordered_bits = inline(ordered_bits)


class Sheet(NamedTuple):
    """Both (draws, cells) int32. Within each draw the cells go by node, then by rank."""

    ranks: Array
    places: Array


class Members(NamedTuple):
    """A band's rows."""

    offsets: Array  # (nodes + 1,)
    owner: Array  # per member: its node's number in the band
    places: Array
    rows: Array


def empty_sheet(n_draws: int, n_cells: int, like: Array) -> Sheet:
    xp = namespace(like)
    return Sheet(*(xp.empty((n_draws, n_cells), dtype=xp.int32, device=like.device) for _ in Sheet._fields))


@Body
def draw_feature(
    item: int, keys: Array, nodes: Array, first_draw: int, n_features: int, features: Array
) -> None:
    """``features`` is (draws, nodes)."""
    draw, index = divmod(item, len(nodes))
    feature = first_draw + draw
    for step in range(randomness.SHUFFLE_ROUNDS):
        pivot, coins = randomness.shuffle_pivot(keys[nodes[index]], step, n_features)
        feature = randomness.shuffle_step(feature, pivot, coins, step, n_features)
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
def decode_cell(item: int, members: Members, keys: Array, first_draw: int, sheet: Sheet) -> None:
    draw, cell = divmod(item, len(members.rows))
    index = members.owner[cell]
    first, size = members.offsets[index], members.offsets[index + 1] - members.offsets[index]
    rank, offset = divmod(keys[item] - ((item - cell + first) << 32), size)
    sheet.ranks[first_draw + draw, cell] = rank - (1 << 31)
    sheet.places[first_draw + draw, cell] = members.places[first + offset]


def sorted_sheet(launch: Launch, columns: Columns, band: Band, features: Array) -> Sheet:
    """``features`` is (draws, nodes), or (draws, 1) if they are the same in every node."""
    xp, n_members, n_draws = namespace(features), band.by_node.length, features.shape[0]
    members = Members(band.by_node.offsets, band.by_node.ids, band.places, band.rows)
    sheet, step = empty_sheet(n_draws, n_members, features), max(1, SORTED_CELLS // n_members)
    as_bits = int(isinstance(columns, UnrankedColumns))
    for first in range(0, n_draws, step):
        part = features[first : min(first + step, n_draws), :]
        keys = xp.empty(part.shape[0] * n_members, dtype=xp.int64, device=features.device)
        launch(encode_cell, keys.shape[0], members, part, columns.matrix, as_bits, keys)
        launch(decode_cell, keys.shape[0], members, sort(keys), first, sheet)
    return sheet
