"""``formulas/links.py`` for a CPU, where its polynomials take one pass over the scores in place of forty."""

import numpy as np

from gputree.formulas import losses
from gputree.formulas.elementwise import exp
from gputree.formulas.links import LOG_ODDS, both_chances
from gputree.kernels.jit.compile import Kernel, inline
from gputree.problem import Array


@inline
def _exponentiate(values: Array) -> None:
    for at in range(len(values)):
        values[at] = exp(values[at])


@inline
def _softmax(scores: Array, chances: Array, n_classes: int) -> None:
    """The powers have a loop of their own, which LLVM vectorises however few the classes are."""
    for start in range(0, len(scores), n_classes):
        own, shifted = scores[start : start + n_classes], chances[start : start + n_classes]
        highest = own[0]
        for code in range(n_classes):
            highest = max(highest, own[code])
        for code in range(n_classes):
            shifted[code] = own[code] - highest
    _exponentiate(chances)
    for start in range(0, len(scores), n_classes):
        powers, total = chances[start : start + n_classes], 0.0
        for code in range(n_classes):
            total += powers[code]
        for code in range(n_classes):
            powers[code] /= total


@Kernel
def _link(scores: Array, predictions: Array, width: int, log_odds: float) -> None:
    """Both arrays are flat, row by row. A row has ``width`` predictions."""
    if log_odds:
        for row in range(len(scores)):
            predictions[2 * row], predictions[2 * row + 1] = both_chances(log_odds * scores[row])
    elif width > 1:
        _softmax(scores, predictions, width)
    else:
        for row in range(len(scores)):
            predictions[row] = exp(scores[row])


def to_predictions(link: str, scores: np.ndarray) -> np.ndarray:
    if link == losses.IDENTITY:
        return scores.T
    width = 2 if link in LOG_ODDS else len(scores)
    predictions = np.empty((scores.shape[1], width))
    _link.run(scores.ravel("F"), predictions.ravel(), width, LOG_ODDS.get(link, 0.0))
    return predictions
