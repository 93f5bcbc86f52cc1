"""The gradient boosting estimators."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from gputree.data import read_rows
from gputree.estimators import boosting_init, parameters
from gputree.estimators.base import Classifier, Regressor
from gputree.estimators.boosting_fit import BoostedFit
from gputree.estimators.inspection import boosted_importances
from gputree.formulas.criteria import GINI, POISSON, SQUARED_ERROR, Criterion
from gputree.prediction.boosted import to_predictions
from gputree.problem import Array
from gputree.runtime import devices
from gputree.sklearn_internals import HasMethods, Interval, constraints

_BOOSTING = parameters.GROWTH | constraints(
    criterion=[{"deprecated", "squared_error", "friedman_mse"}],
    learning_rate=[Interval(Real, 0.0, None, closed="left")],
    n_estimators=[parameters.at_least(1)],
    subsample=[Interval(Real, 0.0, 1.0, closed="right")],
    l2_regularization=[Interval(Real, 0.0, None, closed="left")],
    warm_start=["boolean"],
    validation_fraction=[Interval(Real, 0.0, 1.0, closed="neither")],
    n_iter_no_change=[None, parameters.at_least(1)],
    tol=[Interval(Real, 0.0, None, closed="left")],
)


class BoostedModel(BoostedFit):
    """What a fitted booster answers."""

    @property
    def n_estimators_(self) -> int:
        """The number of rounds, which early stopping may have cut short."""
        self._check_fitted()
        return len(self.estimators_)

    @property
    def n_trees_per_iteration_(self) -> int:
        self._check_fitted()
        return len(self._baseline)

    @property
    def max_features_(self) -> int:  # type: ignore[override]
        self._check_fitted()
        return self.estimators_.flat[0].max_features_

    @property
    def init_(self) -> Any:
        """The fitted estimator that gives the first scores, or "zero"."""
        self._check_fitted()
        if self._init is not None:
            return self._init
        if self.init == "zero" and not self._baseline.any():  # the parameter may have been set since the fit
            return "zero"
        return boosting_init.dummy(to_predictions(self._link, self._baseline[:, None], "array")[0], self)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in the gradients' squared error, over all the trees."""
        return boosted_importances(self._trees)

    def _scores(self, X: Any) -> Array:
        """(trees in a round, rows)."""
        return self._with_init(self._ask(self._prepared().summands.scores, X), X)

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        summands, values = self._prepared().summands, read_rows(X, self.schema_, type(self).__name__)
        offsets = self._with_init(0.0, X)
        for scores in summands.staged_scores(values, self._settings(values.shape[0])):
            if self._init is not None:
                with devices.using(device := devices.location(scores)):
                    scores += (offsets := devices.move(offsets, device))
            yield scores

    def _with_init(self, scores: Array, X: Any) -> Array:
        if self._init is None:
            return scores
        offsets = boosting_init.scores(self._init, self._link, X)
        with devices.using(device := devices.location(scores)):
            return scores + devices.move(offsets, device)

    def _predictions(self, X: Any) -> Array:
        """(rows, classes), or a regression's (rows, 1)."""
        self._check_fitted()
        if self._init is None:
            return self._ask(self._prepared().summands.predictions, X, self._link)
        return self._linked(self._scores(X))

    def _linked(self, scores: Array) -> Array:
        with devices.using_device_of(scores):
            return to_predictions(self._link, scores, self.engine)

    def prune(self, ccp_alpha: float) -> Self:
        raise TypeError("Each of a booster's trees depends on those before it. Fit again with ccp_alpha.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingClassifier(BoostedModel, Classifier):
    """Exact gradient boosting, with scikit-learn's parameters and ``DecisionTreeClassifier``'s additions.

    It also adds ``l2_regularization``, which shrinks the leaves that have little weight.
    """

    loss: str = "log_loss"

    class_weight: ClassVar = None
    _parameter_constraints: ClassVar = _BOOSTING | constraints(
        loss=[{"log_loss", "exponential"}], init=[None, {"zero"}, HasMethods(["fit", "predict_proba"])]
    )

    @property
    def _criterion(self) -> Criterion:
        return GINI

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def apply(self, X: Any) -> Array:
        """(rows, rounds, trees in a round): the number of the leaf that each row reaches in each tree."""
        return self._ask(self._prepared().predictor.apply, X).reshape(-1, *self.estimators_.shape)

    def decision_function(self, X: Any) -> Array:
        """The scores: (rows,) for two classes, and otherwise (rows, classes)."""
        scores = self._scores(X)
        return scores[0] if scores.shape[0] == 1 else scores.T

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        return self._likeliest(self._scores(X))

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes): the chance of each of ``classes_``."""
        return self._predictions(X)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """The scores after each round, as (rows, trees in a round)."""
        return (scores.T for scores in self._staged_scores(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """``predict`` after each round."""
        return map(self._likeliest, self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """``predict_proba`` after each round."""
        return map(self._linked, self._staged_scores(X))

    def _likeliest(self, scores: Array) -> Array:
        with devices.using_device_of(scores):
            codes = (scores[0] >= 0).astype(np.int64) if scores.shape[0] == 1 else scores.argmax(axis=0)
            return self._labelled(codes[:, None])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = False
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingRegressor(BoostedModel, Regressor):
    """Exact gradient boosting, with ``GradientBoostingClassifier``'s additions and a Poisson loss."""

    loss: str = "squared_error"
    alpha: float = 0.9

    _parameter_constraints: ClassVar = _BOOSTING | constraints(
        loss=[{"squared_error", "absolute_error", "huber", "quantile", "poisson"}],
        init=[None, {"zero"}, HasMethods(["fit", "predict"])],
        alpha=[Interval(Real, 0.0, 1.0, closed="neither")],
    )

    @property
    def _criterion(self) -> Criterion:
        return POISSON if self.loss == "poisson" else SQUARED_ERROR

    def apply(self, X: Any) -> Array:
        """(rows, rounds): the number of the leaf that each row reaches in each tree."""
        return self._ask(self._prepared().predictor.apply, X)

    def predict(self, X: Any) -> Array:
        """(rows,): the predicted value of each row."""
        return self._predictions(X)[:, 0]

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """``predict`` after each round."""
        return (self._linked(scores)[:, 0] for scores in self._staged_scores(X))
