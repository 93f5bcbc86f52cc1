"""A fitted model pruned further, without its data."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone

from gputree.estimators.parameters import Parameters
from gputree.fitted_tree import FittedTree
from gputree.growth.pruning import prune
from gputree.storage.model_record import OUT_OF_BAG


def pruned_copy[Model: Parameters](model: Model, ccp_alpha: float) -> Model:
    """Subtrees are nested, so pruning a pruned tree harder gives what pruning the whole one would."""
    if not (isinstance(ccp_alpha, Real) and 0 <= ccp_alpha < np.inf):
        raise ValueError(f"ccp_alpha must be a finite number of at least 0, but is {ccp_alpha!r}.")
    # Out-of-bag figures describe the trees as they were, and new ones would need the data.
    attributes: dict[str, Any] = {
        name: value for name, value in vars(model).items() if name not in OUT_OF_BAG.values()
    }
    if model._is_forest:
        attributes["estimators_"] = [member.prune(ccp_alpha) for member in model.estimators_]
    else:
        # The parameter may have been set since the fit, but an ensemble's members may have nothing else.
        if ccp_alpha < (applied := getattr(model, "_pruned_with", model.ccp_alpha)):
            raise ValueError(
                f"ccp_alpha={ccp_alpha} is below the {applied} that this model was already pruned with, "
                "and the branches that were cut are gone. Fit again with the smaller ccp_alpha."
            )
        attributes["tree_"] = FittedTree.of(prune(model.tree_, float(ccp_alpha)))
        attributes["_pruned_with"] = float(ccp_alpha)
    pruned = clone(model)
    pruned.__dict__ = attributes | vars(pruned) | {"ccp_alpha": ccp_alpha}
    return pruned
