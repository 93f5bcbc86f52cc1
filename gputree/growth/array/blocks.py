"""A search's units. A *pair* is a feature to try in a node, and a *cell* is one row of a pair."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from gputree.formulas import randomness
from gputree.growth.array.amounts import Amounts
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import Level
from gputree.problem import Array
from gputree.runtime.backend import arange, gather, namespace, repeated, where_true

# A search takes this many cells at a time. A CPU wants them in cache; a GPU wants few launches.
HOST_BLOCK_CELLS, DEVICE_BLOCK_CELLS = 1 << 17, 1 << 25
CELLS_IN_FLIGHT = 1 << 22  # over all threads


class Pairs(NamedTuple):
    node: Array
    feature: Array
    lateness: Array  # 0 among the features first drawn; after those, the earliest that can split wins

    def take(self, index: Array) -> Pairs:
        return Pairs(*(field[index] for field in self))


class Band:
    """Some of a level's nodes, with their rows laid end to end. They ascend, unless they may repeat."""

    def __init__(self, level: Level, nodes: Array, repeats: bool = False) -> None:
        self.level, self.nodes = level, nodes
        self.covers_level = not repeats and nodes.shape[0] == level.by_node.count

    @cached_property
    def by_node(self) -> Segments:
        level = self.level
        return level.by_node if self.covers_level else Segments.of_sizes(level.nodes.size[self.nodes])

    @cached_property
    def places(self) -> Array:
        if self.covers_level:
            return arange(self.by_node.length, self.nodes)
        return self.by_node.count_from(self.level.by_node.offsets[self.nodes])

    @cached_property
    def rows(self) -> Array:
        return self.level.rows if self.covers_level else gather(self.level.rows, self.places)

    @cached_property
    def amounts(self) -> Amounts:
        """Without the last classes, if none of these nodes has them."""
        amounts, xp = self.level.amounts, namespace(self.nodes)
        amounts = amounts if self.covers_level else amounts.take(self.places)
        if amounts.has_one_class and amounts.n_channels > 2:
            return amounts._replace(output_of=amounts.output_of[: 1 + int(xp.max(amounts.outputs))])
        return amounts

    def draw(self, draws: Array) -> Block:
        """The features that these draws give in each of the nodes."""
        plan, draw = self.level.plan, draws[:, None]
        if plan.n_drawn == plan.n_features:
            return Block(self, draw, namespace(draw).zeros_like(draw))
        features = _shuffled(self.level.nodes.key[self.nodes], draw, plan.n_features)
        return Block(self, features, randomness.lateness(draw, plan.n_drawn))


def _shuffled(keys: Array, draws: Array, n_features: int) -> Array:
    """``randomness.shuffled``. It needs only 32 bits of any number, and NumPy is quicker with those."""
    if namespace(keys) is not np:
        return randomness.shuffled(keys, draws, n_features)
    keys, numbers, count = keys.astype(np.uint32), draws.astype(np.int32), cast(int, np.int64(n_features))
    for step in range(randomness.SHUFFLE_ROUNDS):
        pivot, coins = randomness.shuffle_pivot(keys, step, count)
        numbers = randomness.shuffle_step(
            numbers, pivot.astype(np.int32), coins.view(np.int32), step, n_features
        )
    return numbers.astype(np.int64)


class Block:
    """Some draws of a feature in each node of a band. Its cells are a matrix, (draws, the band's rows).

    ``features`` and ``lateness`` are (draws, nodes), or (draws, 1) if they are the same in every node.
    """

    def __init__(self, band: Band, features: Array, lateness: Array) -> None:
        self.band, self.level, self.features, self.lateness = band, band.level, features, lateness
        self.xp, self.shape = namespace(features), (features.shape[0], band.nodes.shape[0])

    @cached_property
    def pairs(self) -> Pairs:
        """Draw by draw."""
        fields = self.band.nodes, self.features, self.lateness
        return Pairs(*(repeated(field, self.shape) for field in fields))

    def where(self, chosen: Array) -> Block | None:
        """The pairs of a mask, if there are any."""
        index = where_true(chosen)
        if index.shape[0] == chosen.shape[0]:
            return self
        if not index.shape[0]:
            return None
        node, feature, lateness = self.pairs.take(index)
        return Block(Band(self.level, node, repeats=True), feature[None, :], lateness[None, :])

    @cached_property
    def cell_features(self) -> Array:
        return self.features if self.features.shape[1] == 1 else self.band.by_node.spread(self.features)

    def spread(self, per_pair: Array) -> Array:
        """Each cell's pair's value."""
        return self.band.by_node.spread(self.xp.reshape(per_pair, self.shape))
