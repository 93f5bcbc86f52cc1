"""Keeping a node's best split. ``growth/array/ties.py`` is the array form."""

import numpy as np

from gputree.formulas import randomness
from gputree.formulas.elementwise import times
from gputree.kernels.jit.compile import inline
from gputree.kernels.sums import Scoring
from gputree.problem import Array

# The best split so far is a float64 vector. CUTOFF is what an estimate or a bound must reach.
SCORE, CUTOFF, PRECEDENCE, FEATURE, VARIANT, CUT, MIDDLE, LEFT_WEIGHT, CREDIT, BEST_FIELDS = range(10)


@inline
def forget(best: Array) -> None:
    best[SCORE] = best[CUTOFF] = -np.inf
    best[FEATURE] = -1.0


@inline
def keep_best(
    best: Array, node: Scoring, score: float, feature: int, variant: int, cut: float, middle: float,
    left_weight: float, credit: float,
) -> None:  # fmt: skip
    """Keep the better of ``best`` and this split, whichever was found first. ``score`` is charged."""
    if score >= best[SCORE]:
        precedence = float(randomness.precedence(node.key, feature, variant))
        if (
            score > best[SCORE]
            or precedence > best[PRECEDENCE]
            or (precedence == best[PRECEDENCE] and cut < best[CUT])
        ):
            best[SCORE], best[PRECEDENCE] = score, precedence
            best[CUTOFF] = times(score, 1.0 - 1e-9) - node.slack
            best[FEATURE], best[VARIANT], best[CUT], best[MIDDLE] = feature, variant, cut, middle
            best[LEFT_WEIGHT], best[CREDIT] = left_weight, credit


@inline
def offer(best: Array, node: Scoring, other: Array, credit: float) -> None:
    """``keep_best`` for another search's best split, whose score counts for ``credit`` of itself."""
    if other[FEATURE] >= 0 and credit > 0.0:
        keep_best(
            best, node, other[SCORE] * credit, int(other[FEATURE]), int(other[VARIANT]), other[CUT],
            other[MIDDLE], other[LEFT_WEIGHT], other[CREDIT] * credit,
        )  # fmt: skip
