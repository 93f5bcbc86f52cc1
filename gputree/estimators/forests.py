"""The forest estimators."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from gputree.data.schema import Schema
from gputree.data.warn import warn
from gputree.engines import Grown
from gputree.estimators import parameters, trees
from gputree.estimators.base import Classifier, Regressor
from gputree.estimators.cluster import dask_backend, grow_on_cluster
from gputree.estimators.ensemble import Ensemble
from gputree.estimators.job import Job, progress_bar
from gputree.estimators.out_of_bag import out_of_bag
from gputree.estimators.trees import TreeModel
from gputree.fitted import Fitted, Sampling, classes_by_output
from gputree.fitted_tree import FittedTree
from gputree.growth.bootstrap import Bootstrap
from gputree.prediction.paths import decision_paths
from gputree.problem import MAX_ROWS, Array
from gputree.runtime import devices
from gputree.runtime.backend import to_host
from gputree.runtime.threads import thread_count
from gputree.sklearn_internals import Interval, RealNotInt, constraints
from gputree.tree import Tree

_FOREST = parameters.GROWTH | constraints(
    n_estimators=[parameters.at_least(1)],
    bootstrap=["boolean"],
    oob_score=["boolean", callable],
    warm_start=["boolean"],
    max_samples=[None, parameters.at_least(1), Interval(RealNotInt, 0.0, None, closed="neither")],
)
_BALANCING = constraints(class_weight=[None, dict, list, {"balanced", "balanced_subsample"}])


@dataclass(eq=False, repr=False, kw_only=True)
class ForestModel(Ensemble):
    """A fit also stores ``estimators_``, ``_samplings``, and the ``oob_*`` attributes if asked."""

    n_estimators: int = field(default=100, kw_only=False)
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: bool | Callable[[np.ndarray, np.ndarray], float] = False
    warm_start: bool = False

    _tree_type: ClassVar[type[TreeModel]]
    _is_forest = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees on an array, sparse matrix or DataFrame."""
        self._validate_params()
        if not self.bootstrap and self.max_samples is not None:
            raise ValueError("max_samples cannot be set if bootstrap=False.")
        if not self.bootstrap and self.oob_score:
            raise ValueError("Out of bag estimation only available if bootstrap=True.")
        resume = self._count_earlier() > 0
        members, samplings = (list(self.estimators_), list(self._samplings)) if resume else ([], [])
        job, schema, classes = self._read_job(X, y, sample_weight, resume)
        table, target, rules, weights = job.problem
        n_rows, drawn = table.values.shape[0], weights if isinstance(weights, Bootstrap) else None
        if self.oob_score and any(sampling.n_rows != n_rows for sampling in samplings):
            raise ValueError(
                "oob_score needs the rows that the earlier trees of this warm start were fitted on."
            )

        if len(members) == self.n_estimators:
            warn("Warm-start fitting without increasing n_estimators does not fit new trees.")
        else:
            seeds = self._seeds(self.n_estimators, rules, self.bootstrap)[len(members) :].tolist()
            members += self._as_members(self._grow(job, seeds), seeds, schema, classes)
            draws = (drawn.n_draws, drawn.weights) if drawn else (None, None)
            samplings.append(Sampling(len(seeds), n_rows, *draws))

        scores = {}
        if self.oob_score and drawn:
            grown, counts = [member.tree_ for member in members], _counts(members, samplings)
            metric = self.oob_score if callable(self.oob_score) else None
            scores = out_of_bag(grown, counts, table, target, drawn.weights, metric, self._settings(n_rows))
        device, engine = members[-1].device_, members[-1].engine_
        self._set_fitted(schema, classes, device, engine, estimators_=members, _samplings=samplings, **scores)
        return self

    def _read_job(
        self, X: Any, y: Any, sample_weight: Any, resume: bool
    ) -> tuple[Job, Schema, list[np.ndarray]]:
        problem, schema, classes = self._read_input(X, y, sample_weight, resume)
        if self.oob_score and len(classes) > 1 and max(problem.target.n_classes) > 2:
            raise ValueError(
                "The type of target cannot be used to compute OOB estimates: multiclass-multioutput."
            )
        if self.bootstrap:
            weights = devices.move(problem.weights, "cpu")
            problem = problem._replace(weights=self._bootstrap(problem.table.values.shape[0], weights))
        job = Job(problem, float(self.ccp_alpha), self.engine, self.device, self._balances_draws)
        return job, schema, classes

    @property
    def _balances_draws(self) -> bool:
        return bool(self.bootstrap) and getattr(self, "class_weight", None) == "balanced_subsample"

    def _bootstrap(self, n_rows: int, weights: np.ndarray | None) -> Bootstrap:
        n_draws = self.max_samples or n_rows
        if not isinstance(n_draws, Integral):
            n_draws = max(1.0, n_draws * (n_rows if weights is None else float(weights.sum())))
            if n_draws < max(10, n_rows ** (1 / 3)):
                warn(
                    f"max_samples={self.max_samples} of the total weight is a low number ({int(n_draws)}) "
                    "of bootstrap samples. Pass an integer to set the number."
                )
        if n_draws > MAX_ROWS:
            raise ValueError(f"max_samples asks for {n_draws} draws per tree, and the limit is {MAX_ROWS}.")
        # Copied because the forest keeps the weights, and the caller may reuse the array.
        uneven = weights.copy() if weights is not None and weights.min() < weights.max() else None
        return Bootstrap(n_rows, int(n_draws), uneven)

    def _grow(self, job: Job, seeds: list[int]) -> Grown:
        with progress_bar(type(self).__name__, self.verbose) as progress:
            if self.n_jobs != 1 and (backend := dask_backend()):
                return grow_on_cluster(backend, job, seeds, progress)
            return job.grow(seeds, thread_count(self.n_jobs), progress)

    def _as_members(
        self, grown: Grown, seeds: list[int], schema: Schema, classes: list[np.ndarray]
    ) -> Iterator[TreeModel]:
        settings = vars(self._new_tree())
        n_drawn = parameters.count_features(self.max_features, len(schema.columns))
        for tree, seed in zip(map(FittedTree.of, grown.trees), seeds, strict=True):
            member = self._tree_type(**settings)
            member.random_state = seed
            member._set_fitted(schema, classes, grown.device, grown.engine, tree_=tree, max_features_=n_drawn)
            yield member

    @property
    def estimator_(self) -> TreeModel:
        """An unfitted tree with the forest's settings."""
        self._check_fitted()
        return self._new_tree()

    def _new_tree(self) -> TreeModel:
        return self._tree_type._like(self, but=("splitter", "class_weight", "random_state", "verbose"))

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, ascending and with repeats."""
        self._check_fitted()
        drawn = _counts(self.estimators_, self._samplings)
        return [np.repeat(np.arange(len(counts), dtype=np.int32), counts) for counts in drawn]

    @property
    def _trees(self) -> list[Tree]:
        self._check_fitted()
        return [member.tree_ for member in self.estimators_]

    def _check_members(self) -> None:
        for position, member in enumerate(self.estimators_):
            if member.schema_ is not self.schema_ and _coding(member) != _coding(self):
                raise ValueError(
                    f"estimators_[{position}] was fitted with other columns, categories or classes than the "
                    "forest. To add trees for other rows, fit with warm_start=True."
                )

    @property
    def _random_splits(self) -> bool:
        return self._tree_type.splitter == "random"

    def apply(self, X: Any) -> Array:
        """(rows, trees): the number of the leaf that each row reaches in each tree."""
        return self._ask(self._prepared().predictor.apply, X)

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """A sparse (rows, nodes) indicator of the nodes that each row passes, and where each tree's start."""
        return decision_paths(self._trees, to_host(self.apply(X)))


def _coding(model: Fitted) -> tuple[Any, ...]:
    """What the numbers in a model's trees refer to."""
    categories = [column.categories for column in model.schema_.columns]
    classes = [labels.tolist() for labels in classes_by_output(model)]
    return model.schema_.names, categories, classes, model.n_outputs_


def _counts(members: list[Fitted], samplings: list[Sampling]) -> Iterator[np.ndarray]:
    """How often each tree drew each row, one tree at a time."""
    bootstraps = []
    for each in samplings:
        bootstraps += [Bootstrap(each.n_rows, each.n_draws or 0, each.weights, each.is_hashed)] * each.n_trees
    for position, member in enumerate(members):
        bootstrap = bootstraps[min(position, len(bootstraps) - 1)]  # users append trees of other forests
        n_rows = bootstrap.n_rows
        yield bootstrap.counts(member.random_state) if bootstrap.n_draws else np.ones(n_rows, np.int64)


@dataclass(eq=False, repr=False, kw_only=True)
class ForestClassifier(ForestModel, Classifier):
    criterion: str = "gini"
    max_features: float | str | None = "sqrt"
    class_weight: Any = None

    _parameter_constraints: ClassVar = _FOREST | parameters.CLASSIFICATION | _BALANCING


@dataclass(eq=False, repr=False, kw_only=True)
class ForestRegressor(ForestModel, Regressor):
    criterion: str = "squared_error"
    max_features: float | str | None = 1.0

    _parameter_constraints: ClassVar = _FOREST | parameters.REGRESSION


class RandomForestClassifier(ForestClassifier):
    """A forest of ``DecisionTreeClassifier``, each grown on a bootstrap by default."""

    _tree_type = trees.DecisionTreeClassifier


class RandomForestRegressor(ForestRegressor):
    """A forest of ``DecisionTreeRegressor``, each grown on a bootstrap by default."""

    _tree_type = trees.DecisionTreeRegressor


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesClassifier(ForestClassifier):
    """A forest of ``ExtraTreeClassifier``, each grown on all rows by default."""

    bootstrap: bool = False

    _tree_type = trees.ExtraTreeClassifier


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesRegressor(ForestRegressor):
    """A forest of ``ExtraTreeRegressor``, each grown on all rows by default."""

    bootstrap: bool = False

    _tree_type = trees.ExtraTreeRegressor
