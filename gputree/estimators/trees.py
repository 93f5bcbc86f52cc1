"""The single-tree estimators.

``check_input`` is accepted because scikit-learn's meta-estimators pass it. Input is checked regardless, since
the kernels trust what they are given.
"""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED

from gputree.data import Schema
from gputree.estimators import parameters
from gputree.estimators.base import Classifier, Model, Regressor
from gputree.estimators.job import Job, progress_bar
from gputree.export.explain import Explanation, explain
from gputree.fitted_tree import FittedTree
from gputree.growth.engine import Progress
from gputree.growth.pruning import pruning_path
from gputree.prediction.paths import decision_paths
from gputree.problem import Array, Problem
from gputree.runtime.backend import to_host
from gputree.runtime.threads import thread_count
from gputree.sklearn_internals import constraints
from gputree.tree import Tree

_TREE = parameters.GROWTH | constraints(splitter=[{"best", "random"}])


@dataclass(eq=False, repr=False, kw_only=True)
class TreeModel(Model):
    """A fit also stores ``tree_``, ``max_features_`` and ``_pruned_with``."""

    splitter: str = "best"

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"check_input": UNUSED}

    @classmethod
    def _like(cls, model: Model, but: tuple[str, ...] = ()) -> Self:
        """An unfitted tree with the parameters of ``model``, ``but`` for those that keep their defaults."""
        return cls(**{each.name: getattr(model, each.name) for each in fields(cls) if each.name not in but})

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grow the tree on an array, sparse matrix or DataFrame."""
        self._validate_params()
        problem, schema, classes = self._read_input(X, y, sample_weight)
        seed = parameters.resolve_seed(self.random_state, problem.rules)
        with progress_bar(type(self).__name__, self.verbose) as progress:
            self._grow(problem, schema, classes, seed, progress)
        return self

    def _grow(
        self, problem: Problem, schema: Schema, classes: list[np.ndarray], seed: int, progress: Progress
    ) -> Self:
        job = Job(problem, float(self.ccp_alpha), self.engine, self.device)
        (tree,), engine, device = job.grow([seed], thread_count(self.n_jobs), progress)
        n_drawn = parameters.count_features(self.max_features, len(schema.columns))
        self._set_fitted(
            schema,
            classes,
            device,
            engine,
            tree_=FittedTree.of(tree),
            max_features_=n_drawn,
            _pruned_with=job.ccp_alpha,
        )
        return self

    @property
    def _trees(self) -> list[Tree]:
        self._check_fitted()
        return [self.tree_]

    @property
    def _random_splits(self) -> bool:
        return self.splitter == "random"

    def apply(self, X: Any, check_input: bool = True) -> Array:
        """(rows,): the number of the leaf that each row reaches."""
        return self._ask(self._prepared().predictor.apply, X)[:, 0]

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        """A sparse (rows, nodes) indicator of the nodes that each row passes."""
        return decision_paths(self._trees, to_host(self._ask(self._prepared().predictor.apply, X)))[0]

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return self._trees[0].max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self._trees[0].n_leaves

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The ``ccp_alphas`` at which an unpruned copy shrinks, and its leaves' total ``impurities``."""
        unpruned = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = pruning_path(unpruned.tree_)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def explain(self, row: Any) -> Explanation:
        """The conditions that one row meets, merged per feature, and the counts of its leaf."""
        self._check_fitted()
        return explain(self, row)


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeClassifier(TreeModel, Classifier):
    """An exact CART classifier, with scikit-learn's parameters.

    It adds ``categorical_features`` (more columns to split by subset), ``category_penalty`` (the charge on
    such splits), ``device`` ("auto", "cpu", "cuda" or "cuda:N"), ``engine`` ("auto", "array" or "fused"),
    ``n_jobs`` (threads) and ``verbose`` (a progress bar).
    """

    criterion: str = "gini"
    class_weight: Any = None

    _parameter_constraints: ClassVar = _TREE | parameters.CLASSIFICATION

    def predict(self, X: Any, check_input: bool = True) -> Array:
        return super().predict(X)

    def predict_proba(self, X: Any, check_input: bool = True) -> Array | list[Array]:
        return super().predict_proba(X)


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeRegressor(TreeModel, Regressor):
    """An exact CART regressor, with scikit-learn's parameters and ``DecisionTreeClassifier``'s additions."""

    criterion: str = "squared_error"

    _parameter_constraints: ClassVar = _TREE | parameters.REGRESSION

    def predict(self, X: Any, check_input: bool = True) -> Array:
        return super().predict(X)


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreeClassifier(DecisionTreeClassifier):
    """A classifier whose nodes take the best of one random split per drawn feature."""

    splitter: str = "random"
    max_features: float | str | None = "sqrt"


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreeRegressor(DecisionTreeRegressor):
    """A regressor whose nodes take the best of one random split per drawn feature."""

    splitter: str = "random"
    max_features: float | str | None = 1.0
