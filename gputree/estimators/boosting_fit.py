"""A booster's parameters, and its ``fit``."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gputree.boosting.loop import Recipe
from gputree.data.schema import Schema
from gputree.data.warn import warn
from gputree.estimators import boosting_init, early_stopping, parameters
from gputree.estimators.boosting_job import BoostingJob, Part, Start
from gputree.estimators.ensemble import Ensemble
from gputree.estimators.job import progress_bar
from gputree.estimators.trees import DecisionTreeRegressor
from gputree.fitted_tree import FittedTree
from gputree.formulas.losses import loss_named
from gputree.growth.engine import Engine
from gputree.problem import Target
from gputree.runtime.settings import Settings
from gputree.runtime.threads import thread_count
from gputree.tree import Tree


@dataclass(eq=False, repr=False, kw_only=True)
class BoostedFit(Ensemble):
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
        if monitor is not None and not callable(monitor):
            raise TypeError(
                f"monitor must be a function, not {type(monitor).__name__}. Pass X_val by keyword."
            )
        n_earlier = self._count_earlier()
        rows, schema, classes = self._read_rows(X, y, sample_weight, resume=n_earlier > 0)
        parts = self._divide(rows, (X_val, y_val, sample_weight_val), schema, classes)
        job = self._job(*parts, schema, len(classes[0]) if classes else 0, resume=n_earlier > 0)
        if n_earlier == self.n_estimators:
            return self

        before, members = self.__dict__, list(self.estimators_.flat) if n_earlier else []
        patience = early_stopping.Patience(int(min(self.n_iter_no_change or 1, self.n_estimators)), self.tol)

        def keep(engine: Engine[Any]) -> None:
            members.extend(self._as_members(job, len(members), schema, engine))
            fitted = _attributes(job, members, before if n_earlier else {})
            self._set_fitted(schema, classes, engine.device, engine.name, **fitted)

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

    def _read_rows(
        self, X: Any, y: Any, sample_weight: Any, resume: bool
    ) -> tuple[Part, Schema, list[np.ndarray]]:
        problem, schema, classes = self._read_input(X, y, sample_weight, resume)
        rows = Part.of(X, problem.table.values, problem.target, problem.weights)
        if len(y.shape if hasattr(y, "shape") else np.asarray(y, object).shape) == 2:
            warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning)
        return rows, schema, classes

    def _divide(
        self, rows: Part, given: tuple[Any, Any, Any], schema: Schema, classes: list[np.ndarray]
    ) -> tuple[Part, Part | None]:
        """The rows to train on, and any to validate on: the ``given`` ones, or else some of ``rows``."""
        is_given = any(each is not None for each in given)
        if self.n_iter_no_change is None:
            if is_given:
                raise ValueError("X_val and y_val serve early stopping, so they need n_iter_no_change.")
            return rows, None
        if is_given:
            return rows, early_stopping.read_validation(*given, schema, classes, self._criterion)
        return early_stopping.set_aside(rows, self.validation_fraction, bool(classes), self.random_state)

    def _job(
        self, training: Part, validation: Part | None, schema: Schema, n_classes: int, resume: bool
    ) -> BoostingJob:
        recipe = Recipe(
            loss=loss_named(self.loss, n_classes),
            share=float(getattr(self, "alpha", 0.5)),
            learning_rate=float(self.learning_rate),
            subsample=float(self.subsample),
            penalty=float(self.l2_regularization),
            ccp_alpha=float(self.ccp_alpha),
        )
        target = Target(training.truth[:, None], (n_classes,) if n_classes else ())
        rules = parameters.boosting_rules(self, schema, target)
        if not resume:
            start, trees, rates = boosting_init.fit_start(self.init, recipe, training, n_classes), [], []
        elif recipe.loss.link == self._link:
            start = Start(self._baseline, self._init)
            trees, rates = self._trees, self._rates[: len(self.estimators_)].tolist()
        else:
            raise ValueError(
                f"loss={self.loss!r} does not suit the earlier trees. Fit afresh with warm_start=False."
            )
        training = boosting_init.with_offsets(training, start, recipe.loss.link)
        validation = validation and boosting_init.with_offsets(validation, start, recipe.loss.link)

        n_rounds, n_scores = int(self.n_estimators), len(start.baseline)
        seeds = self._seeds(n_rounds * n_scores, rules, self.subsample < 1).reshape(n_rounds, n_scores)
        return BoostingJob(
            training, validation, schema.n_categories(), rules, recipe, start, seeds, trees, rates
        )

    def _as_members(self, job: BoostingJob, first: int, schema: Schema, engine: Engine[Any]) -> Iterator[Any]:
        like = DecisionTreeRegressor._like(self, but=("criterion", "splitter", "random_state", "verbose"))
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

    def _check_members(self) -> None:
        shape, most = np.shape(self.estimators_), (len(self._rates), len(self._baseline))
        if shape[1:] != most[1:] or not 0 < shape[0] <= most[0]:
            raise ValueError(
                f"estimators_ has shape {shape}, but the fit gave it {most}. Its last rounds may be dropped; "
                "to add rounds, fit with warm_start=True."
            )


def _attributes(job: BoostingJob, members: list[Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """What the rounds so far leave on the estimator. ``earlier`` is what a resumed fit had there."""
    n_earlier = len(job.rates) - len(job.rounds)

    def joined(name: str, new: Any) -> np.ndarray:
        return np.append(earlier.get(name, np.zeros(n_earlier))[:n_earlier], new)

    fitted = {
        "estimators_": np.fromiter(members, object, len(members)).reshape(len(job.rates), -1),
        "train_score_": joined("train_score_", [each.train_loss for each in job.rounds]),
        "_rates": np.array(job.rates),
        "_link": job.recipe.loss.link,
        "_baseline": job.start.baseline,
        "_init": job.start.init,
    }
    if job.recipe.subsample < 1:
        before, after = np.array([each.oob_losses for each in job.rounds]).T
        last = earlier["oob_scores_"][n_earlier - 1] if "oob_scores_" in earlier else 0.0
        improvements = -np.diff(after, prepend=last or before[0])
    elif "oob_scores_" in earlier:  # as in scikit-learn, a round that leaves out no row has zeros
        after = improvements = np.zeros(len(job.rounds))
    else:
        return fitted
    return fitted | {
        "oob_improvement_": joined("oob_improvement_", improvements),
        "oob_scores_": joined("oob_scores_", after),
        "oob_score_": float(after[-1]),
    }
