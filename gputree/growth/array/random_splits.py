"""One random threshold for each feature."""

import math

import numpy as np

from gputree.formulas import randomness
from gputree.formulas.elementwise import where
from gputree.growth.array.amounts import SUMS_PER_CELL, WEIGHT, Statistic, is_channel
from gputree.growth.array.blocks import Block
from gputree.growth.array.candidates import Candidates, Sides
from gputree.growth.array.columns import Columns
from gputree.growth.array.segments import Singles
from gputree.problem import Array
from gputree.runtime.backend import arange, flat


def random_candidates(columns: Columns, block: Block) -> Sides:
    """One for each pair."""
    xp, amounts, by_node = block.xp, block.band.amounts, block.band.by_node
    goes_left = xp.astype(random_sides(columns, block)[0], xp.int64)
    n_pairs, classes = block.pairs.node.shape[0], None
    most = SUMS_PER_CELL * by_node.length // by_node.count if xp is np else 0
    if amounts.has_one_class and 2 < amounts.n_channels <= most:
        on_left = goes_left if amounts.weight is None else goes_left * amounts.weight
        classes = amounts._replace(weight=on_left).channel_sums(
            block.spread(arange(n_pairs, on_left)), n_pairs
        )

    def left(statistic: Statistic) -> Array:
        if classes is not None and is_channel(statistic):
            return classes[statistic, :]
        amount = amounts.of(statistic)
        if amount is None:
            return flat(by_node.sums(goes_left))
        cells = goes_left * xp.astype(amount, xp.int64, copy=False)[..., None, :]
        sums = by_node.sums(xp.reshape(cells, (-1, by_node.length)))
        return xp.reshape(sums, (*amount.shape[:-1], n_pairs))

    by_pair, weight = Singles(arange(n_pairs + 1, goes_left), n_pairs), left(WEIGHT)
    candidates = Candidates(block.pairs, by_pair, amounts.n_channels, xp.zeros_like, eligible=weight > 0)
    return Sides(
        block.level, candidates, lambda statistic: weight if statistic == WEIGHT else left(statistic)
    )


def random_sides(columns: Columns, block: Block) -> tuple[Array, Array]:
    """Whether each cell goes left at its pair's random threshold, and the thresholds."""
    key, feature = block.level.nodes.key[block.pairs.node], block.pairs.feature
    values = columns.values(block.band.rows, block.cell_features)
    if columns.any_categorical:
        hashed = randomness.random_category_value(block.spread(key), block.cell_features, values)
        values = where(block.spread(columns.categorical[feature]), hashed, values)
    for_low = for_high = values
    if columns.any_missing:
        missing = block.xp.isnan(values)
        for_low, for_high = where(missing, math.inf, values), where(missing, -math.inf, values)
    low, high = flat(block.band.by_node.min(for_low)), flat(block.band.by_node.max(for_high))
    threshold = randomness.random_threshold(key, feature, low, high)
    goes_left = values <= block.spread(threshold)
    if columns.any_missing:
        missing_left = randomness.random_missing_left(key, feature, low, high)
        goes_left = where(missing, block.spread(missing_left), goes_left)
    return goes_left, threshold
