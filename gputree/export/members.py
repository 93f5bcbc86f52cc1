"""The trees of a model, and errors for what is not the kind of model that an output takes."""

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gputree.boosting.scores import Summands
from gputree.fitted import Fitted
from gputree.tree import Tree


def single_tree(model: Fitted) -> Tree:
    """The tree of a fitted single-tree estimator."""
    check_is_fitted(model)
    tree = getattr(model, "tree_", None)
    if not isinstance(tree, Tree):
        first = "0, 0" if getattr(model, "_is_booster", False) else "0"
        hint = f" Pass one of its trees, such as model.estimators_[{first}]." * hasattr(model, "estimators_")
        found = _type_name(model)
        hint *= not found.startswith("sklearn's")
        raise TypeError(f"Expected one of gputree's trees, but got {found}.{hint}")
    return tree


def _type_name(model: object) -> str:
    """With its library, since scikit-learn's classes have the same names."""
    return f"{type(model).__module__.partition('.')[0]}'s {type(model).__name__}"


def check_is_ours(model: object) -> None:
    if isinstance(model, Fitted):
        return
    found = f"the class {model.__name__}" if isinstance(model, type) else _type_name(model)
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
    return Summands(all_trees(model), model._rates, model._baseline).by_score


def used_features(trees: list[Tree]) -> list[int]:
    """The features that some split reads, ascending."""
    return np.unique(np.concatenate([tree.feature[tree.splits()] for tree in trees])).tolist()
