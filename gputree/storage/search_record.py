"""What a cross-validated tree stores beyond a plain one: its search, and how the search was set up."""

from collections.abc import Callable
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from gputree.fitted import Fitted
from gputree.storage.checks import Record, require
from gputree.storage.tree_record import tree_record
from gputree.tree import Tree

_SPLITTERS = {
    name: getattr(model_selection, name)
    for name in model_selection.__all__
    if name.endswith(("Fold", "Split", "Out")) and not name.startswith("Base")
}


def search_record(model: Fitted, by_node: bool) -> Record:
    return {
        "ccp_alpha": model.ccp_alpha_,
        "names": list(model.cv_results_),  # a file sorts the keys of a dict
        "columns": list(model.cv_results_.values()),
        "unpruned": tree_record(model._unpruned, by_node=by_node),
    }


def read_search(record: Record, read: Callable[[Record], Tree]) -> Record:
    """The attributes that ``search_record`` holds. ``read`` checks and rebuilds one of the model's trees."""
    alpha, results = record["ccp_alpha"], dict(zip(record["names"], record["columns"], strict=True))
    require(isinstance(alpha, float) and 0 <= alpha < np.inf, "the chosen ccp_alpha is out of range")
    shape = (len(results["ccp_alpha"]),)
    is_table = all(isinstance(column, np.ndarray) and column.shape == shape for column in results.values())
    require(is_table, "the results of cross-validation are not a table")
    return {"ccp_alpha_": alpha, "cv_results_": results, "_unpruned": read(record["unpruned"])}


def search_parameters(parameters: Record) -> Record:
    """``parameters`` with ``cv`` and ``scoring`` as plain values.

    A file holds no code, so a function or a user's own splitter leaves only its name. A refit refuses that.
    """
    if "cv" not in parameters:
        return parameters
    cv, scoring = parameters["cv"], parameters["scoring"]
    if type(cv) in _SPLITTERS.values():
        settings = vars(cv) | getattr(cv, "cvargs", {})  # where the repeated ones keep n_splits
        cv = {"splitter": type(cv).__name__} | {key: settings[key] for key in signature(type(cv)).parameters}
    elif not (cv is None or isinstance(cv, Integral | str | list | tuple | np.ndarray)):
        cv = _name_of(cv)
    return parameters | {"cv": cv, "scoring": _name_of(scoring) if callable(scoring) else scoring}


def read_search_parameters(parameters: Record) -> Record:
    if not isinstance(parameters.get("cv"), dict):
        return parameters
    settings = dict(parameters["cv"])
    return parameters | {"cv": _SPLITTERS[settings.pop("splitter")](**settings)}


def _name_of(code: Any) -> str:
    """In brackets, so that a function called ``accuracy`` does not pass for scikit-learn's scorer."""
    return f"<{getattr(code, '__name__', type(code).__name__)}>"
