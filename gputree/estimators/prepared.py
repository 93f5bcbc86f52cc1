"""What predicting with a model's trees needs, worked out once.

It is kept outside the estimators, so that predicting changes nothing in them and copies carry no cache.
"""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gputree.boosting.scores import Summands
from gputree.estimators.inspection import boosted_importances, feature_importances
from gputree.fitted import Fitted, is_fitted
from gputree.prediction.predictor import Predictor
from gputree.prediction.shap.explainer import Explainer
from gputree.tree import Tree


class Prepared:
    def __init__(self, trees: list[Tree], boosting: tuple[np.ndarray, ...]) -> None:
        """``boosting`` is a booster's rates and baseline, and otherwise empty."""
        self.trees, self._boosting = trees, boosting
        self.stamp: Any = None  # a booster's, from when ``trees`` were last found current
        self.members: Any = None  # kept, so that no other object can take an address that is in the stamp

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.trees)

    @cached_property
    def summands(self) -> Summands:
        return Summands(self.trees, *self._boosting)

    @cached_property
    def explainer(self) -> Explainer:
        if self._boosting:
            return Explainer.of_scores(self.summands.by_score)
        return Explainer(self.trees, 1 / len(self.trees))

    @cached_property
    def leans_on(self) -> np.ndarray:
        """By feature: whether it has a tenth of the importance, or half as much as the one with the most."""
        shares = (boosted_importances if self._boosting else feature_importances)(self.trees)
        return (shares > 0) & (shares >= min(0.1, shares.max() / 2))


_by_model: WeakKeyDictionary[Fitted, Prepared] = WeakKeyDictionary()
_last_edit = object()


def prepared_for(model: Fitted) -> Prepared:
    """For the trees that the model has now: users replace ``tree_``, and trim and merge ``estimators_``."""
    prepared, stamp = _by_model.get(model), None
    if model._is_booster and is_fitted(model):
        # Listing thousands of trees would take longer than predicting a row. They are the same if the
        # members have the same addresses, and no model has been given another tree.
        stamp = _last_edit, model.estimators_.tobytes()
        if prepared is not None and prepared.stamp == stamp:
            return prepared
    trees = model._trees
    if prepared is None or prepared.trees != trees:
        model._check_members()
        boosting = (model._rates, model._baseline) if model._is_booster else ()
        prepared = _by_model[model] = Prepared(trees, boosting)
    if stamp is not None:
        prepared.stamp, prepared.members = stamp, model.estimators_.copy()
    return prepared


def note_edit() -> None:
    """Some model has been given another tree, by a fit or by hand."""
    global _last_edit
    _last_edit = object()


def forget(model: Fitted) -> None:
    _by_model.pop(model, None)
