"""The losses that boosting descends. Each is one record, from which every engine takes all it knows of it.

A row's *score* is the sum of its leaves, and its *gradient* is the loss's slope there, negated. Classes are 0
and 1. Losses have scikit-learn's scale, as its ``train_score_`` reports them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

from gputree.formulas.elementwise import exp, formula, log, log_of_one_plus, times, to_float, where
from gputree.problem import Array
from gputree.runtime.backend import arange, namespace

# From scores to predictions: unchanged, exp, the logistic function of the score or of twice it, and softmax.
IDENTITY, LOG, LOGIT, HALF_LOGIT, SOFTMAX = "identity", "log", "logit", "half logit", "softmax"


@dataclass(frozen=True, eq=False, kw_only=True)
class Loss:
    name: str
    link: str
    # (truth, score, parameter) -> (gradient, loss). None for softmax, whose scores act together.
    terms: Callable[..., tuple[Array, Array]] | None
    curvature: Callable[..., Array] | None = None  # (truth, gradient), if a leaf takes a Newton step
    by_quantile: bool = False  # a leaf takes a quantile of its residuals

    @property
    def code(self) -> int:
        return LOSSES.index(self)


@formula
def _squared_terms(truth: Array, score: Array, _: float) -> tuple[Array, Array]:
    return truth - score, (truth - score) * (truth - score)


@formula
def _absolute_terms(truth: Array, score: Array, _: float) -> tuple[Array, Array]:
    return times(to_float(truth >= score), 2.0) - 1.0, abs(truth - score)


@formula
def _quantile_terms(truth: Array, score: Array, share: float) -> tuple[Array, Array]:
    gradient = share - to_float(truth < score)
    return gradient, gradient * (truth - score)


@formula
def _huber_terms(truth: Array, score: Array, reach: float) -> tuple[Array, Array]:
    residual = truth - score
    gradient = where(residual > reach, reach, where(residual < -reach, -reach, residual))
    return gradient, gradient * (residual - times(0.5, gradient))


@formula
def _poisson_terms(truth: Array, score: Array, _: float) -> tuple[Array, Array]:
    """The loss is half the deviance."""
    gradient = truth - exp(score)
    return gradient, times(truth, log(where(truth > 1e-300, truth, 1.0)) - score) - gradient


@formula
def _binomial_terms(truth: Array, score: Array, _: float) -> tuple[Array, Array]:
    sign = truth + truth - 1.0
    margin, odds = times(sign, score), exp(-abs(score))
    chance_of_error = where(margin < 0.0, 1.0, odds) / (1.0 + odds)
    return sign * chance_of_error, 2.0 * (log_of_one_plus(odds) - where(margin < 0.0, margin, 0.0))


@formula
def _exponential_terms(truth: Array, score: Array, _: float) -> tuple[Array, Array]:
    sign = truth + truth - 1.0
    loss = exp(-times(sign, score))
    return sign * loss, loss


@formula
def _variance(_: Array, gradient: Array) -> Array:
    return times(abs(gradient), abs(1.0 - abs(gradient)))


SQUARED_ERROR = Loss(name="squared_error", link=IDENTITY, terms=_squared_terms)
ABSOLUTE_ERROR = Loss(name="absolute_error", link=IDENTITY, terms=_absolute_terms, by_quantile=True)
QUANTILE = Loss(name="quantile", link=IDENTITY, terms=_quantile_terms, by_quantile=True)
HUBER = Loss(name="huber", link=IDENTITY, terms=_huber_terms, by_quantile=True)
POISSON = Loss(
    name="poisson",
    link=LOG,
    terms=_poisson_terms,
    curvature=formula(lambda truth, gradient: abs(truth - gradient)),
)
BINOMIAL = Loss(name="log_loss", link=LOGIT, terms=_binomial_terms, curvature=_variance)
EXPONENTIAL = Loss(
    name="exponential",
    link=HALF_LOGIT,
    terms=_exponential_terms,
    curvature=formula(lambda _, gradient: abs(gradient)),
)
MULTINOMIAL = Loss(name="log_loss", link=SOFTMAX, terms=None, curvature=_variance)
LOSSES = [SQUARED_ERROR, ABSOLUTE_ERROR, QUANTILE, HUBER, POISSON, BINOMIAL, EXPONENTIAL, MULTINOMIAL]


def loss_named(name: str, n_classes: int) -> Loss:
    """``n_classes`` is 0 for a regression."""
    if n_classes > 2 and name != MULTINOMIAL.name:
        raise ValueError(
            f"loss={name!r} is only suitable for a binary classification problem, but y has {n_classes} "
            "classes. Use loss='log_loss'."
        )
    return MULTINOMIAL if n_classes > 2 else next(loss for loss in LOSSES if loss.name == name)


def softmax(scores: Array) -> tuple[Array, Array, Array]:
    """From (classes, rows): the chances, the scores less each row's highest, and the sums of their powers."""
    shifted = scores - namespace(scores).max(scores, axis=0)
    powers = exp(shifted)
    total = reduce(add, (powers[code, :] for code in range(scores.shape[0])))  # in a fixed order
    return powers / total, shifted, total


def softmax_terms(truth: Array, scores: Array) -> tuple[Array, Array]:
    """The (classes, rows) gradients and the (rows,) losses. ``truth`` holds the classes' numbers."""
    (chances, shifted, total), xp = softmax(scores), namespace(scores)
    is_true = truth == to_float(arange(scores.shape[0], scores))[:, None]
    return to_float(is_true) - chances, log(total) - xp.sum(where(is_true, shifted, 0.0), axis=0)
