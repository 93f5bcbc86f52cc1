"""From a booster's scores to its predictions. ``kernels/predict/links.py`` gives the same bits."""

import numpy as np

from gputree.formulas import losses
from gputree.formulas.elementwise import exp, formula, where
from gputree.problem import Array
from gputree.runtime.backend import namespace

LOG_ODDS = {losses.LOGIT: 1.0, losses.HALF_LOGIT: 2.0}  # as a multiple of the score


@formula
def both_chances(log_odds: Array) -> tuple[Array, Array]:
    """Of class 0 and of class 1. Neither is found from the other, so a tiny one keeps its digits."""
    odds, favours_first = exp(-abs(log_odds)), log_odds < 0.0
    return where(favours_first, 1.0, odds) / (1.0 + odds), where(favours_first, odds, 1.0) / (1.0 + odds)


@np.errstate(under="ignore")
def to_predictions(link: str, scores: Array) -> Array:
    """(rows, classes) chances or a regression's (rows, 1) predictions, from (trees in a round, rows)."""
    if link == losses.SOFTMAX:
        return losses.softmax(scores)[0].T
    if link in LOG_ODDS:
        return namespace(scores).stack(both_chances(LOG_ODDS[link] * scores[0, :]), axis=1)
    return (scores if link == losses.IDENTITY else exp(scores)).T
