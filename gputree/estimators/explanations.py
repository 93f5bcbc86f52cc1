"""SHAP values of the estimators, and a forest's or booster's explanation of one row."""

from typing import Any

import numpy as np

from gputree.data import read_rows
from gputree.data.schema import Schema
from gputree.estimators.base import Model
from gputree.export.contributions import ForestExplanation, explain_booster, explain_forest
from gputree.export.explain import read_row
from gputree.export.members import check_is_ours, check_no_init
from gputree.export.shap_explanation import ShapExplanation
from gputree.fitted import classes_by_output
from gputree.prediction.boosted import to_predictions
from gputree.problem import Array
from gputree.runtime import devices


def shap_values(model: Model, X: Any) -> ShapExplanation:
    """The exact path-dependent SHAP values of a fitted model, for any rows that ``predict`` takes.

    ``values`` is (rows, features) for one regression output, and otherwise (rows, features, classes or
    outputs). Summed over the features and added to ``base_values``, it gives ``predict_proba``, or a
    regressor's ``predict``. The model's ``device``, ``engine`` and ``n_jobs`` apply.

    A booster's values give its scores instead: ``decision_function``, so (rows, features) for two classes,
    or a regressor's ``predict``, or the logarithm of that with the Poisson loss.
    """
    check_is_ours(model)
    model._check_fitted()
    check_no_init(model, "shap_values")
    is_read = _needs_no_reading(X, model.schema_)
    return _explained(model, X if is_read else read_rows(X, model.schema_, type(model).__name__))


def explain_row(model: Model, row: Any) -> ForestExplanation:
    prepared, rows, settings = model._prepared(), read_row(row, model.schema_), model._settings(1)
    check_no_init(model, "explain")
    shap = _explained(model, rows)
    if model._is_booster:
        scores = prepared.summands.scores(rows, settings)
        return explain_booster(model, scores[:, 0], to_predictions(model._link, scores, "array")[0], shap)
    return explain_forest(model, prepared.predictor.mean_value(rows, settings)[0], shap)


def _needs_no_reading(X: Any, schema: Schema) -> bool:
    """A few rows of finite floats, which would take as long to read in the usual way as to explain."""
    is_small = type(X) is np.ndarray and X.shape[1:] == (len(schema.columns),) and 0 < X.size < 2**12
    is_plain = is_small and X.dtype.char in "fd" and not (schema.names or schema.encoded)
    return is_plain and not np.count_nonzero(np.isinf(X))


def _explained(model: Model, rows: Array) -> ShapExplanation:
    explainer, n_rows = model._prepared().explainer, rows.shape[0]
    values = explainer.shap_values(rows, model._settings(n_rows))
    base, classes = explainer.base[None].repeat(n_rows, axis=0), classes_by_output(model)
    if isinstance(values, np.ndarray):
        rows = rows.copy()  # the result outlives changes to the caller's table
    else:
        with devices.using(home := devices.location(values)):
            base, rows = devices.move(base, home), rows.copy()
    if explainer.n_channels == 1 and (model._is_booster or not classes):
        values, base, classes = values[:, :, 0], base[:, 0], []
    return ShapExplanation(values, base, rows, model.schema_, classes)
