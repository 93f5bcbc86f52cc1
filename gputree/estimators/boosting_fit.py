"""A booster's parameters, and its ``fit``."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gputree.boosting.baseline import best_constant, to_scores
from gputree.boosting.loop import Recipe
from gputree.data import read_table
from gputree.data.schema import Schema
from gputree.estimators import boosting_init, early_stopping, parameters
from gputree.estimators.base import Model
from gputree.estimators.boosting_job import BoostingJob, Part
from gputree.estimators.job import progress_bar
from gputree.estimators.trees import DecisionTreeRegressor
from gputree.estimators.warm_start import recode_table
from gputree.fitted_tree import FittedTree
from gputree.formulas import losses
from gputree.growth.engine import Engine
from gputree.problem import Problem, Target
from gputree.runtime import devices
from gputree.runtime.settings import Settings
from gputree.runtime.threads import thread_count
from gputree.tree import Tree


@dataclass(eq=False, repr=False, kw_only=True)
class BoostedFit(Model):
    """A fit also stores ``estimators_``, ``train_score_``, and the ``oob_*`` attributes of a subsample.

    ``Fitted`` lists the private ones.
    """

    loss: str
    criterion: str = "deprecated"  # as in scikit-learn, it has no effect
    learning_rate: float = 0.1
    n_estimators: int = 100
    subsample: float = 1.0
    max_depth: int | None = 3
    l2_regularization: float = 0.0
    init: Any = None
    warm_start: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int | None = None
    tol: float = 1e-4

    _is_booster = True

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, monitor: Callable[..., bool] | None = None, *,
        X_val: Any = None, y_val: Any = None, sample_weight_val: Any = None,
    ) -> Self:  # fmt: skip
        """Boost on an array, sparse matrix or DataFrame.

        ``n_iter_no_change`` watches ``X_val`` if that is given. ``monitor(round, self, details)`` is called
        after each round, and stops the fit by returning True.
        """
        self._validate_params()
        resume = bool(self.warm_start) and len(getattr(self, "estimators_", ())) > 0
        if resume and self.n_estimators < len(self.estimators_):
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least len(estimators_)={len(self.estimators_)} "
                "with warm_start=True."
            )
        given = (X_val, y_val, sample_weight_val)
        job, schema, classes, start = self._read_job(X, y, sample_weight, given, resume)
        if len(job.rates) == self.n_estimators:
            return self
        earlier, before = self.__dict__ if resume else {}, self.__dict__
        patience = early_stopping.Patience(min(self.n_iter_no_change or 1, self.n_estimators), self.tol)
        members = list(self.estimators_.flat) if resume else []

        def keep(engine: Engine[Any]) -> None:
            members.extend(self._as_members(job, len(members), schema, engine))
            fitted = start | _history(job, earlier)
            grid = np.fromiter(members, object, len(members)).reshape(-1, job.seeds.shape[1])
            self._set_fitted(schema, classes, engine.device, engine.name, estimators_=grid, **fitted)

        def stops(engine: Engine[Any]) -> bool:
            if monitor is not None:
                keep(engine)
                if monitor(len(job.rates) - 1, self, {"X": X, "y": y, "sample_weight": sample_weight}):
                    return True
            return job.validation is not None and patience.has_run_out(job.rounds[-1].validation_loss)

        try:
            with progress_bar(type(self).__name__, self.verbose) as progress:
                keep(job.run(Settings(self.engine, self.device, thread_count(self.n_jobs)), progress, stops))
        except BaseException:
            self.__dict__ = before  # which a monitor has seen replaced
            raise
        return self

    def _read_job(
        self, X: Any, y: Any, sample_weight: Any, given: tuple[Any, Any, Any], resume: bool
    ) -> tuple[BoostingJob, Schema, list[np.ndarray], dict[str, Any]]:
        """Also returns the fitted attributes that say where the scores start."""
        table, schema = read_table(X, self.categorical_features, thread_count(self.n_jobs))
        if resume:
            table, schema = recode_table(X, table, schema, self.schema_), self.schema_
        problem, classes = self._read_problem(table, schema, y, sample_weight, resume)
        _check_one_output(y, problem)
        loss, n_classes = (
            losses.loss_named(self.loss, len(classes and classes[0])),
            len(classes and classes[0]),
        )
        if resume and loss.link != self._link:
            raise ValueError(
                f"loss={self.loss!r} does not suit the earlier trees. Fit afresh with warm_start=False."
            )
        has_given = any(each is not None for each in given)
        if has_given and self.n_iter_no_change is None:
            raise ValueError("X_val and y_val serve early stopping, so they need n_iter_no_change.")
        sets_aside = self.n_iter_no_change is not None and not has_given
        seed = parameters.resolve_seed(self.random_state, problem.rules, self.subsample < 1 or sets_aside)

        training = Part(table.values, early_stopping.as_truth(problem.target), problem.weights)
        validation = early_stopping.read_validation(*given, schema, classes) if has_given else None
        raw = [boosting_init.Given(X), boosting_init.Given(given[0])]
        if sets_aside:
            sides = early_stopping.split_rows(training.truth, self.validation_fraction, bool(classes), seed)
            training, validation = (early_stopping.take_rows(training, rows) for rows in sides)
            raw = [boosting_init.Given(X, rows) for rows in sides]
        share = float(getattr(self, "alpha", 0.5))
        start = (
            {name: vars(self)[name] for name in _START}
            if resume
            else self._start(loss, share, training, raw[0], n_classes)
        )
        if start["_init"] is not None:
            training = training._replace(
                offsets=boosting_init.scores(start["_init"], loss.link, raw[0].rows())
            )
            validation = validation and validation._replace(
                offsets=boosting_init.scores(start["_init"], loss.link, raw[1].rows())
            )

        n_scores = len(start["_baseline"])
        # A longer sequence starts with the shorter one, so a warm start continues the same model.
        seeds = (
            np.random.SeedSequence(seed).generate_state(self.n_estimators * n_scores).reshape(-1, n_scores)
        )
        rules = parameters.boosting_rules(
            self, schema, Target(training.truth[:, None], problem.target.n_classes)
        )
        numbers = self.learning_rate, self.subsample, self.l2_regularization, self.ccp_alpha
        trees, rates = (self._trees, self._rates[: len(self.estimators_)].tolist()) if resume else ([], [])
        recipe = Recipe(loss, share, *map(float, numbers))
        job = BoostingJob(
            training, validation, table.n_categories, rules, recipe, start["_baseline"], seeds, trees, rates
        )
        return job, schema, classes, start

    def _start(
        self, loss: losses.Loss, share: float, rows: Part, raw: boosting_init.Given, n_classes: int
    ) -> dict[str, Any]:
        with devices.using_device_of(rows.truth), np.errstate(under="ignore"):
            weights = devices.move(rows.weights, devices.location(rows.truth))
            if weights is not None and not weights.any():
                raise ValueError("Every row to train on has a weight of zero; check sample_weight.")
            constant = best_constant(loss, share, rows.truth, weights, n_classes)
        if n_classes and np.count_nonzero(constant) < 2:
            raise ValueError(
                "y contains 1 class, not counting those whose rows have no weight, while a minimum of 2 "
                "classes are required."
            )
        if loss is losses.POISSON and constant[0] <= 0:
            raise ValueError("The weighted sum of y is not positive, which Poisson regression needs.")
        baseline = to_scores(loss.link, constant[None])[:, 0]
        init = (
            None
            if self.init is None or self.init == "zero"
            else boosting_init.fit(self.init, raw.rows(), rows)
        )
        return {"_link": loss.link, "_baseline": baseline * (self.init is None) + 0.0, "_init": init}

    def _as_members(self, job: BoostingJob, first: int, schema: Schema, engine: Engine[Any]) -> Iterator[Any]:
        names = [name for name in parameters.GROWTH if name not in ("random_state", "verbose")]
        like = DecisionTreeRegressor(
            categorical_features=self.categorical_features, **{name: getattr(self, name) for name in names}
        )
        n_drawn = parameters.count_features(self.max_features, len(schema.columns))
        like._set_fitted(schema, [], engine.device, engine.name, max_features_=n_drawn)
        for tree, seed in zip(job.trees[first:], job.seeds.ravel()[first:].tolist(), strict=False):
            member = object.__new__(DecisionTreeRegressor)  # a constructor would take as long as a small tree
            member.__dict__ = vars(like) | {"tree_": FittedTree.of(tree), "random_state": seed}
            yield member

    @property
    def _trees(self) -> list[Tree]:
        self._check_fitted()
        return [member.tree_ for member in self.estimators_.flat]

    @property
    def _random_splits(self) -> bool:
        return False


_START = ("_link", "_baseline", "_init")


def _check_one_output(y: Any, problem: Problem) -> None:
    if (n_outputs := problem.target.values.shape[1]) > 1:
        raise ValueError(
            f"y should be a 1d array, but has {n_outputs} columns. Boosting takes one output; scikit-learn's "
            "MultiOutputRegressor and MultiOutputClassifier fit a model for each."
        )
    if len(y.shape if hasattr(y, "shape") else np.asarray(y, object).shape) == 2:
        warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, 4)


def _history(job: BoostingJob, earlier: dict[str, Any]) -> dict[str, Any]:
    """The attributes that have an entry for each round. ``earlier`` has a resumed fit's."""
    n_earlier = len(job.rates) - len(job.rounds)

    def joined(name: str, new: Any) -> np.ndarray:
        return np.append(earlier.get(name, np.zeros(n_earlier))[:n_earlier], new)

    history: dict[str, Any] = {
        "_rates": np.array(job.rates),
        "train_score_": joined("train_score_", [each.train_loss for each in job.rounds]),
    }
    if job.recipe.subsample < 1 or "oob_scores_" in earlier:
        before, after = np.array([each.oob_losses for each in job.rounds]).T
        first = earlier["oob_scores_"][n_earlier - 1] if "oob_scores_" in earlier else before[0]
        history["oob_improvement_"] = joined("oob_improvement_", -np.diff(after, prepend=first))
        history |= {"oob_scores_": joined("oob_scores_", after), "oob_score_": float(after[-1])}
    return history
