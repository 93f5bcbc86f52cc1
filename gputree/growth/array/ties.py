"""Keeping each node's best split. ``kernels/ties.py`` is the scalar form."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gputree.formulas import randomness
from gputree.formulas.elementwise import to_float
from gputree.growth.array.summary import Level
from gputree.problem import Array
from gputree.runtime.backend import arange, group_max, namespace, where_true


class Splits(NamedTuple):
    """Splits that may be made. In a tie within a feature, the lowest variant wins, then the lowest cut."""

    node: Array
    feature: Array
    lateness: Array
    score: Array  # times the credit, which makes it a merit
    variant: Array  # where missing values go, or which order of the categories is cut
    cut: Array  # the last rank on the left
    middle: Array  # halfway between the children's predictions; only monotonic constraints read it
    credit: Array

    def take(self, index: Array) -> Splits:
        return Splits(*(field[index] for field in self))


def joined(found: list[Splits]) -> Splits:
    concat = namespace(found[0].node).concat
    return found[0] if len(found) == 1 else Splits(*map(concat, zip(*found, strict=True)))


def keep_best(level: Level, found: list[Splits]) -> Splits:
    """Each node's best split, in the order of the nodes."""
    splits = joined(found)
    kept, node = arange(splits.node.shape[0], level.rows), splits.node
    merits: list[Callable[[], Array]] = [
        lambda: splits.score[kept],
        lambda: randomness.precedence(level.nodes.key[node], splits.feature[kept], splits.variant[kept]),
        lambda: -splits.cut[kept],
    ]
    if level.plan.n_drawn < level.plan.n_features:
        merits.insert(0, lambda: -splits.lateness)
    for merit_of in merits:
        merit = to_float(merit_of())
        top = where_true(merit == group_max(merit, node, level.by_node.count)[node])
        kept, node = kept[top], node[top]
    return splits.take(kept[namespace(node).argsort(node, stable=True)])
