"""An estimator's ``tree_``. Pickles name this class, so its name and module are fixed."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gputree.data import Column, Schema, read_rows
from gputree.prediction.paths import decision_paths
from gputree.prediction.predictor import Predictor
from gputree.runtime.backend import to_host
from gputree.runtime.settings import Settings
from gputree.tree import Tree


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedTree(Tree):
    """A ``Tree`` with the methods of scikit-learn's.

    ``X`` is a dense or sparse matrix of the numbers that the thresholds refer to. Results are on the host.
    """

    @classmethod
    def of(cls, tree: Tree) -> Self:
        """Share the arrays of ``tree``, without making the deferred ones."""
        return cls.unedited(vars(tree))

    @classmethod
    def unedited(cls, state: dict[str, Any]) -> Self:
        """From every field, as growth or storage made it. The constructor would be slow, and would copy."""
        fitted = object.__new__(cls)
        vars(fitted).update(state, _is_unedited=True)  # which ``replace`` does not pass on
        return fitted

    def __post_init__(self) -> None:
        # Users come here through ``replace``, and may go on writing to the arrays that they passed.
        self.__setstate__({name: _unshared(value) for name, value in vars(self).items()})

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: vars(self)[field.name] for field in fields(self)}

    @property
    def capacity(self) -> int:
        return self.node_count

    def apply(self, X: Any) -> np.ndarray:
        """(rows,): the leaf that each row reaches."""
        if getattr(X, "shape", None) == (0, self.n_features):
            return np.zeros(0, np.int64)
        return to_host(self._predictor.apply(read_rows(X, self._schema, "tree_"), Settings()))[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        """Those leaves' values: (rows, max classes), or (rows, outputs, max classes)."""
        values = np.asarray(self.value).take(self.apply(X), axis=0)
        return values[:, 0] if self.n_outputs == 1 else values

    def decision_path(self, X: Any) -> Any:
        """A sparse (rows, nodes) indicator of the nodes that each row passes."""
        return decision_paths([self], self.apply(X)[:, None])[0]

    @cached_property
    def _schema(self) -> Schema:
        return Schema((Column(),) * self.n_features)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor([replace(self)])  # a cycle through self would keep a dropped tree in memory


def is_unedited(tree: Tree) -> bool:
    return "_is_unedited" in vars(tree)


def _unshared(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) and value.flags.writeable else value
