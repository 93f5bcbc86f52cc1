"""Every private use of scikit-learn. pyproject.toml caps it at the versions tested."""

from functools import cache
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import _param_validation as validation
from sklearn.utils import check_random_state

from gputree.tree import LEAF, Tree

HasMethods, Interval, RealNotInt = validation.HasMethods, validation.Interval, validation.RealNotInt


def constraints(**allowed: list[Any]) -> dict[str, list[Any]]:
    """scikit-learn's constraints, built once rather than in every fit. A set holds strings."""
    return {name: [*map(_constraint, options)] for name, options in allowed.items()}


def _constraint(option: Any) -> Any:
    return validation.StrOptions(option) if isinstance(option, set) else validation.make_constraint(option)


class Estimator(BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, list[Any]]]

    def _validate_params(self) -> None:
        for name, options in self._parameter_constraints.items():
            value = getattr(self, name)
            for option in options:
                if option.is_satisfied_by(value):
                    break
            else:
                raise self._invalid(name, " or ".join(map(str, options)))

    def _invalid(self, name: str, allowed: str) -> Exception:
        return validation.InvalidParameterError(
            f"The {name!r} parameter of {type(self).__name__} must be {allowed}. "
            f"Got {getattr(self, name)!r} instead."
        )

    @classmethod
    @cache  # reading the signature is most of the cost of clone() and get_params()
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()


def finish_booster(booster: Any) -> None:
    """Give scikit-learn's booster the private attributes of a fit, once it has the public ones."""
    booster._loss, booster._rng = booster._get_loss(None), check_random_state(booster.random_state)


def sklearn_tree(tree: Tree, threshold: np.ndarray) -> Any:
    """scikit-learn's ``tree_`` for a tree without subset splits, with these thresholds."""
    from sklearn.tree import _tree

    nodes: Any = np.zeros(tree.node_count, _tree.NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = tree.children_left, tree.children_right
    nodes["threshold"] = threshold
    for name in ("feature", "impurity", "n_node_samples", "weighted_n_node_samples", "missing_go_to_left"):
        nodes[name] = getattr(tree, name)
    sizes = [tree.n_features, tree.n_classes.astype(np.intp), tree.n_outputs]
    if "split_kind" in nodes.dtype.names:  # from 1.10 on, its trees can hold categories
        nodes["split_kind"][tree.children_left == LEAF] = -1  # and 0 for a threshold
        sizes.append(np.full(tree.n_features, -1, np.intp))  # each feature's number of categories
    converted = _tree.Tree(*sizes)
    shape = {"max_depth": tree.max_depth, "node_count": len(nodes)}
    converted.__setstate__(shape | {"nodes": nodes, "values": np.ascontiguousarray(tree.value)})
    return converted
