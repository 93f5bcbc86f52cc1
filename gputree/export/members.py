"""The trees of a model, for the outputs that take a forest as well as a tree."""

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
    raise TypeError(f"Expected one of gputree's trees or forests, but got {found}.{hint}")


def all_trees(model: Fitted) -> list[Tree]:
    """A fitted model's trees, in the order in which ``predict`` adds them up."""
    check_is_ours(model)
    check_is_fitted(model, "schema_")
    model._check_members()
    return model._trees


def used_features(trees: list[Tree]) -> list[int]:
    """The features that some split reads, ascending."""
    return np.unique(np.concatenate([tree.feature[tree.splits()] for tree in trees])).tolist()
