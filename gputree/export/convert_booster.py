"""What scikit-learn's boosters need beyond their trees, and what they cannot hold."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from gputree.export.labels import raw_feature_names
from gputree.fitted import Fitted
from gputree.formulas import losses
from gputree.sklearn_internals import finish_booster
from gputree.tree import LEAF


def complete_booster(converted: Any, model: Fitted, members: list[Any]) -> None:
    """``members`` are the model's, converted, round by round."""
    _check_holds(model)
    converted.estimators_ = np.fromiter(members, object).reshape(model.estimators_.shape)
    converted.init_ = _reading_arrays(deepcopy(model.init_))
    # It has one learning rate, so a round that had another makes up for it in its leaves.
    rates = model._rates[: len(model.estimators_)]
    converted.learning_rate = float(rates[-1] or rates.max())
    for round_ in np.flatnonzero(rates != converted.learning_rate):
        for member in converted.estimators_[round_]:
            member.tree_.value[:] *= rates[round_] / converted.learning_rate
    # The parameter may have been set anew since the fit, but the link must stay.
    suitable = [loss.name for loss in losses.LOSSES if loss.link == model._link]
    converted.loss = converted.loss if converted.loss in suitable else suitable[0]
    finish_booster(converted)


def _check_holds(model: Fitted) -> None:
    if model._link == losses.LOG:
        raise ValueError(
            "scikit-learn's GradientBoostingRegressor has no Poisson loss. Use export_onnx or export_sql."
        )
    for tree in model._trees:
        if len(features := tree.feature[tree.saw_missing & (tree.children_left != LEAF)]):
            raise ValueError(
                f"scikit-learn's {type(model).__name__} rejects NaN, but the model was fitted with missing "
                f"values in {raw_feature_names(model.schema_)[features[0]]!r}. Impute them and "
                "refit, or use export_onnx or export_sql."
            )


def _reading_arrays(init: Any) -> Any:
    """scikit-learn hands ``init`` a bare array, so one that was fitted on a frame needs its names back."""
    if not hasattr(init, "feature_names_in_"):
        return init
    from pandas import DataFrame

    naming = FunctionTransformer(DataFrame, kw_args={"columns": list(init.feature_names_in_)})
    return make_pipeline(naming, init)
