"""What all estimators share: reading a problem, fitted attributes, prediction, and the ways out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from gputree.data import read_labels, read_table, read_target, read_weights
from gputree.data.names import subject
from gputree.data.schema import Schema
from gputree.data.tables import OpenRows, open_rows, refuse_infinity
from gputree.data.targets import read_numbers
from gputree.data.warn import warn
from gputree.estimators.inputs import ASSIGNED, Assignable, assigned_after_fit
from gputree.estimators.inspection import feature_importances
from gputree.estimators.parameters import Parameters, resolve_rules
from gputree.estimators.prepared import Prepared, forget, note_edit, prepared_for
from gputree.estimators.pruned import pruned_copy
from gputree.estimators.warm_start import recode_table, recode_target
from gputree.estimators.weights import with_class_weights
from gputree.export.pictures.html import tree_html
from gputree.export.rules import rules
from gputree.fitted import classes_by_output, is_fitted
from gputree.formulas.criteria import Criterion, criterion_named
from gputree.problem import Array, FoundInfinity, Problem, Table
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_host
from gputree.runtime.settings import Settings
from gputree.runtime.threads import thread_count
from gputree.storage.pickles import get_state, set_state

# Attributes that only some fits set, so a refit must drop them.
_OPTIONAL = {
    "oob_score_",
    "oob_decision_function_",
    "oob_prediction_",
    "oob_scores_",
    "oob_improvement_",
    ASSIGNED,
}


class Model(MultiOutputMixin, Parameters):
    """One tree or many."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("tree_", "__dict__"):
            note_edit()

    @property
    def _criterion(self) -> Criterion:
        """It says how to read y."""
        return criterion_named(self.criterion)

    def _read_input(
        self, X: Any, y: Any, sample_weight: Any, resume: bool = False
    ) -> tuple[Problem, Schema, list[np.ndarray]]:
        """The arguments of ``fit``. With ``resume``, in the categories and classes of the last fit."""
        table, schema = read_table(X, self.categorical_features, thread_count(self.n_jobs))
        if resume:
            table, schema = recode_table(X, table, schema, self.schema_), self.schema_
        problem, classes = self._read_problem(table, schema, y, sample_weight, resume)
        return problem, schema, classes

    @np.errstate(under="ignore")
    def _read_problem(
        self, table: Table, schema: Schema, y: Any, sample_weight: Any, resume: bool
    ) -> tuple[Problem, list[np.ndarray]]:
        n_rows, criterion = table.values.shape[0], self._criterion
        target, classes = read_target(y, n_rows, criterion)
        if n_rows > 20 and (most := max(target.n_classes, default=0)) > round(n_rows / 2):
            warn(
                "The number of unique classes is greater than 50% of the number of samples "
                f"({most} of {n_rows}). If y is a quantity, use a regressor."
            )
        with devices.using_device_of(target.values):
            if criterion.is_rate and target.values.max() == 0:
                raise ValueError(
                    f"Sum of y is not positive, which {criterion.names[0].title()} regression needs."
                )
        if resume:
            known = classes_by_output(self)
            target, classes = recode_target(target, classes, known, self.n_outputs_), known
        weights = read_weights(sample_weight, n_rows)
        if classes and not self._balances_draws:
            weights = with_class_weights(self.class_weight, classes, target, weights, self._is_forest)
        return Problem(table, target, resolve_rules(self, schema, target), weights), classes

    @property
    def _balances_draws(self) -> bool:
        """Whether class weights wait for each tree's bootstrap."""
        return False

    def _set_fitted(
        self, schema: Schema, classes: list[np.ndarray], device: str, engine: str | None, **more: Any
    ) -> None:
        """Replace the last fit in one step, so that a fit that fails or is interrupted changes nothing."""
        if classes:
            more["classes_"] = classes[0] if len(classes) == 1 else classes
        kept = {name: value for name, value in vars(self).items() if name not in _OPTIONAL}
        kept |= assigned_after_fit(self, schema)
        self.__dict__ = {**kept, "schema_": schema, "device_": device, "engine_": engine, **more}
        forget(self)

    @Assignable
    def n_features_in_(self) -> int:
        return self._trees[0].n_features

    @Assignable
    def feature_names_in_(self) -> np.ndarray:
        self._check_fitted()
        if self.schema_.names is None:
            raise AttributeError(
                "feature_names_in_ needs a fit on a table whose column names are all strings."
            )
        return np.array(self.schema_.names, dtype=object)

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """Which features split by subset; None if none does."""
        self._check_fitted()
        mask = self.schema_.n_categories() > 0
        return mask if mask.any() else None

    @property
    def n_outputs_(self) -> int:
        return self._trees[0].n_outputs

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity."""
        return feature_importances(self._trees)

    def _prepared(self) -> Prepared:
        return prepared_for(self)

    def _ask(self, answer: Callable[..., Array], X: Any, *more: Any) -> Array:
        """Read the rows of ``X``, and call a predictor's method on them."""
        rows = open_rows(X, self.schema_, type(self).__name__, self.n_jobs)
        values, labels, scan, unseen = rows
        if unseen:
            _warn_of_unseen(rows, self._prepared().leans_on)
        try:
            return answer(values, self._settings(values.shape[0]), scan, *more)
        except FoundInfinity:
            refuse_infinity(values, labels)  # names the column
            raise

    def _settings(self, n_rows: int) -> Settings:
        return Settings(self.engine, self.device, thread_count(self.n_jobs) if n_rows > 1 else 1)

    def prune(self, ccp_alpha: float) -> Self:
        """A new model, equal to a refit with this ``ccp_alpha`` but for any out-of-bag attributes."""
        self._check_fitted()
        return pruned_copy(self, ccp_alpha)

    def rules(
        self, *, feature_names: Iterable[Any] | None = None, decimals: int = 3, merge_leaves: bool = False
    ) -> list[dict[str, Any]]:
        """One rule for each leaf, with its support and prediction, as records for ``pandas.DataFrame``."""
        return rules(self, feature_names=feature_names, decimals=decimals, merge_leaves=merge_leaves)

    def to_sklearn(self) -> BaseEstimator:
        """The same model as scikit-learn's own estimator, for the tools that need that class."""
        from gputree.export.convert import to_sklearn

        self._check_fitted()
        return to_sklearn(self)

    def __getstate__(self) -> dict[str, Any]:
        return get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_state(self, state)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """What a notebook shows. As in scikit-learn, it is absent unless the display is set to "diagram"."""
        diagram = super()._repr_html_
        return partial(tree_html, self) if is_fitted(self) else diagram

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **html}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class Classifier(ClassifierMixin, Model):
    @property
    def n_classes_(self) -> int | np.ndarray:
        n_classes = self._trees[0].n_classes
        return int(n_classes[0]) if len(n_classes) == 1 else n_classes

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row: (rows,), or (rows, outputs)."""
        return self._labelled(self._ask(self._prepared().predictor.best_class, X))

    def _labelled(self, codes: Array) -> Array:
        """The classes with these (rows, outputs) numbers."""
        classes = classes_by_output(self)
        if len(classes) == 1 and type(codes) is np.ndarray:  # the rest would take as long as a row's walk
            return classes[0].take(codes[:, 0])
        # A GPU holds only numbers.
        device = devices.location(codes) if all(each.dtype.kind in "biuf" for each in classes) else "cpu"
        codes = devices.move(codes, device)
        with devices.using(device):
            labels = [devices.move(each, device).take(codes[:, at]) for at, each in enumerate(classes)]
            if len(labels) == 1:
                return labels[0]
            if device == "cpu" and len({each.dtype.kind for each in classes}) > 1:
                labels = [each.astype(object) for each in labels]  # or NumPy would turn numbers into text
            return namespace(codes).stack(labels, axis=1)

    def predict_proba(self, X: Any) -> Array | list[Array]:
        """The share of each of ``classes_``: (rows, classes), or a list of those with one per output."""
        shares = self._ask(self._prepared().predictor.mean_value, X)
        if shares.shape[1] == 1:
            return shares[:, 0]
        return [shares[:, output, : len(classes)] for output, classes in enumerate(self.classes_)]

    def predict_log_proba(self, X: Any) -> Array | list[Array]:
        """The natural logarithm of ``predict_proba``."""
        shares = self.predict_proba(X)
        return [_log(each) for each in shares] if isinstance(shares, list) else _log(shares)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that ``predict`` gets right in every output."""
        predicted = to_host(self.predict(X))
        target, classes = read_labels(y, n_rows := len(predicted))
        if len(classes) != self.n_outputs_:
            raise ValueError(f"y has {len(classes)} outputs, but the model predicts {self.n_outputs_}.")
        is_right, codes = np.ones(n_rows, bool), to_host(target.values)
        for output, (labels, fitted) in enumerate(zip(classes, classes_by_output(self), strict=True)):
            if isinstance(labels[0], str) != isinstance(fitted[0], str):
                raise ValueError(f"y has labels such as {labels[0]!r}, but fit had such as {fitted[0]!r}.")
            is_right &= labels.take(codes[:, output]) == predicted.reshape(n_rows, -1)[:, output]
        return float(np.average(is_right, weights=_host_weights(sample_weight, n_rows)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Regressor(RegressorMixin, Model):
    def predict(self, X: Any) -> Array:
        """The predicted value of each row: (rows,), or (rows, outputs)."""
        values = self._ask(self._prepared().predictor.mean_value, X)
        return values[:, 0, 0] if values.shape[1] == 1 else values[:, :, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of ``predict``."""
        predicted = to_host(self.predict(X))
        target = read_numbers(y, n_rows := len(predicted))
        return r2_score(to_host(target.values), predicted, sample_weight=_host_weights(sample_weight, n_rows))


def _host_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    return None if sample_weight is None else to_host(read_weights(sample_weight, n_rows))


def _warn_of_unseen(rows: OpenRows, leans_on: np.ndarray) -> None:
    for feature, count in sorted(rows.unseen.items()):
        if leans_on[feature]:
            warn(
                f"{subject(rows.labels, feature)} has labels that fit did not see in {count:,} of "
                f"{rows.values.shape[0]:,} rows, and the model leans on it. They count as missing, so the "
                "predictions may be poor. Write the labels as in fit, or fit on rows that have them."
            )


def _log(shares: Array) -> Array:
    with devices.using_device_of(shares), np.errstate(divide="ignore"):
        return namespace(shares).log(shares)
