"""One random threshold for each feature."""

import math

from gputree.formulas import randomness
from gputree.formulas.elementwise import where
from gputree.growth.array.blocks import Block
from gputree.growth.array.columns import Columns
from gputree.problem import Array
from gputree.runtime.backend import flat


def random_sides(columns: Columns, block: Block) -> tuple[Array, Array]:
    """Whether each cell goes left at its pair's random threshold, and the thresholds."""
    key, feature = block.level.nodes.key[block.pairs.node], block.pairs.feature
    values = columns.values(block.band.rows, block.cell_features)
    if columns.any_categorical:
        hashed = randomness.random_category_value(block.spread(key), block.cell_features, values)
        values = where(block.spread(columns.categorical[feature]), hashed, values)
    missing = block.xp.isnan(values)
    low = block.by_pair.min(flat(where(missing, math.inf, values)))
    high = block.by_pair.max(flat(where(missing, -math.inf, values)))
    threshold = randomness.random_threshold(key, feature, low, high)
    goes_left = values <= block.spread(threshold)
    if columns.any_missing:
        missing_left = randomness.random_missing_left(key, feature, low, high)
        goes_left = where(missing, block.spread(missing_left), goes_left)
    return goes_left, threshold
