"""Dividing a level's nodes into bands, so that a node of few classes does not pay for another's many."""

import numpy as np

from gputree.growth.array.summary import Level
from gputree.problem import Array
from gputree.runtime.backend import namespace

LEAST_CELLS = 1 << 14  # fewer are not worth the calls of a search of their own


def group_nodes(level: Level, nodes: Array, n_draws: int) -> list[Array]:
    """Those with up to 2, 4, 8, .. classes. A GPU wants few launches, and gets one band."""
    if namespace(nodes) is not np or not level.amounts.has_one_class or level.amounts.n_channels <= 2:
        return [nodes]
    _, kind = np.frexp(np.count_nonzero(level.totals, axis=0)[nodes] - 1)
    cells = np.bincount(kind, level.nodes.size[nodes]) * n_draws
    bands, first = [], 0
    for last in np.flatnonzero(cells).tolist():
        if last == len(cells) - 1 or cells[first : last + 1].sum() >= LEAST_CELLS:
            bands.append(nodes[(kind >= first) & (kind <= last)])
            first = last + 1
    return bands
