"""The trees of a model, for the outputs that take a forest or a booster as well as a tree."""

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gputree.export.labels import type_name
from gputree.fitted import Fitted
from gputree.tree import Tree


def check_is_ours(model: object) -> None:
    if isinstance(model, Fitted):
        return
    found = f"the class {model.__name__}" if isinstance(model, type) else type_name(model)
    hint = " Pass its last step, model[-1], which reads the rows of model[:-1].transform(X)."
    hint *= isinstance(model, Pipeline)
    raise TypeError(f"Expected one of gputree's trees, forests or boosters, but got {found}.{hint}")


def all_trees(model: Fitted) -> list[Tree]:
    """A fitted model's trees, in the order in which ``predict`` adds them up."""
    check_is_ours(model)
    check_is_fitted(model, "schema_")
    model._check_members()
    return model._trees


def check_no_init(model: Fitted, action: str) -> None:
    if model._is_booster and model._init is not None:
        raise ValueError(
            f"{action} cannot see inside the booster's init, a {type(model._init).__name__}, which its "
            "scores start from. Refit with init=None or init='zero'."
        )


def trees_by_score(model: Fitted, action: str) -> list[list[Tree]]:
    """For each of a fitted booster's scores, the trees whose leaves add up to it from left to right."""
    check_no_init(model, action)
    return model._prepared().summands.by_score


def used_features(trees: list[Tree]) -> list[int]:
    """The features that some split reads, ascending."""
    return np.unique(np.concatenate([tree.feature[tree.splits()] for tree in trees])).tolist()
