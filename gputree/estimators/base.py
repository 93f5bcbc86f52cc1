"""What trees and forests share: parameters, fitted attributes, prediction, and the ways out to export."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gputree.data import read_labels, read_numbers, read_weights
from gputree.data.floats import FoundInfinity
from gputree.data.schema import Schema
from gputree.data.tables import open_rows, refuse_infinity
from gputree.estimators.inspection import feature_importances
from gputree.estimators.parameters import check_parameters
from gputree.prediction.predictor import Predictor
from gputree.problem import Array, Target
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_host
from gputree.runtime.threads import thread_count
from gputree.tree import Tree

# Kept outside the estimators, so that predicting changes nothing in them and copies carry no cache.
_predictors: WeakKeyDictionary[Model, tuple[list[Tree], Predictor]] = WeakKeyDictionary()
_OPTIONAL = {"oob_score_", "oob_decision_function_", "oob_prediction_"}  # a refit may not set these again


@dataclass(eq=False, repr=False, kw_only=True)
class Model(MultiOutputMixin, BaseEstimator):
    """One tree or many. A fit stores ``schema_``, ``device_``, ``engine_`` and a classifier's ``classes_``.

    Estimators are dataclasses only for the constructor, which scikit-learn wants spelled out in full.
    """

    criterion: Any
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    random_state: int | np.random.RandomState | None = None
    categorical_features: Any = "auto"
    device: str = "auto"
    engine: str = "auto"
    n_jobs: int | None = None
    verbose: int = 0

    _parameter_constraints: ClassVar[dict[str, list[Any]]]
    _validate_params = check_parameters

    @property
    def _trees(self) -> list[Tree]:
        raise NotImplementedError

    @property
    def _random_splits(self) -> bool:
        raise NotImplementedError

    def _read_target(self, y: Any, n_rows: int) -> tuple[Target, list[np.ndarray]]:
        """The target, and the classes of each output."""
        raise NotImplementedError

    def _set_fitted(
        self, schema: Schema, classes: list[np.ndarray], device: str, engine: str, **more: Any
    ) -> None:
        """Replace the last fit in one step, so that a fit that fails or is interrupted changes nothing."""
        if classes:
            more["classes_"] = classes[0] if len(classes) == 1 else classes
        kept = {name: value for name, value in vars(self).items() if name not in _OPTIONAL}
        self.__dict__ = {**kept, "schema_": schema, "device_": device, "engine_": engine, **more}
        _predictors.pop(self, None)

    def _check_fitted(self) -> None:
        if "schema_" not in vars(self):  # scikit-learn's own check takes longer than predicting a row
            check_is_fitted(self, "schema_")

    def _check_members(self) -> None:
        """Raise unless all the trees read a table and number the classes alike."""

    @property
    def n_features_in_(self) -> int:
        return self._trees[0].n_features

    @property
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
        mask = np.array([each.kind == "category" and bool(each.categories) for each in self.schema_.columns])
        return mask if mask.any() else None

    @property
    def n_outputs_(self) -> int:
        return self._trees[0].n_outputs

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity."""
        return feature_importances(self._trees)

    def _ask(self, question: str, X: Any) -> Array:
        """Call the ``Predictor`` method named ``question`` on the rows of ``X``."""
        trees = self._trees
        cached = _predictors.get(self)
        if cached is None or cached[0] != trees:  # users trim and merge estimators_
            self._check_members()
            cached = _predictors[self] = trees, Predictor(trees)
        values, labels, scan = open_rows(X, self.schema_, type(self).__name__, thread_count(self.n_jobs))
        try:
            return getattr(cached[1], question)(values, scan=scan, **self._prediction_options(values))
        except FoundInfinity:
            refuse_infinity(values, labels)  # names the column
            raise

    def _prediction_options(self, values: Array) -> dict[str, Any]:
        n_threads = thread_count(self.n_jobs) if values.shape[0] > 1 else 1
        return {"engine": self.engine, "device": self.device, "n_threads": n_threads}

    def to_sklearn(self) -> BaseEstimator:
        """The same model as scikit-learn's own estimator, for SHAP, ONNX and Treelite."""
        from gputree.export.convert import to_sklearn

        self._check_fitted()
        return to_sklearn(self)

    def __getstate__(self) -> dict[str, Any]:
        from gputree.storage.pickles import get_state

        return get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from gputree.storage.pickles import set_state

        set_state(self, state)

    def _html_repr(self) -> str:
        """What scikit-learn's display hooks show in a notebook."""
        from gputree.export.pictures.html import tree_html

        return tree_html(self) if "schema_" in vars(self) else super()._html_repr()

    @classmethod
    @cache  # reading the signature is most of the cost of clone() and get_params()
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class Classifier(ClassifierMixin, Model):
    def _read_target(self, y: Any, n_rows: int) -> tuple[Target, list[np.ndarray]]:
        target, classes = read_labels(y, n_rows)
        if n_rows > 20 and (most := max(target.n_classes)) > round(n_rows / 2):
            warnings.warn(
                "The number of unique classes is greater than 50% of the number of samples "
                f"({most} of {n_rows}). If y is a quantity, use a regressor.",
                stacklevel=3,
            )
        return target, classes

    @property
    def _classes(self) -> list[np.ndarray]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    @property
    def n_classes_(self) -> int | np.ndarray:
        n_classes = self._trees[0].n_classes
        return int(n_classes[0]) if len(n_classes) == 1 else n_classes

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row: (rows,), or (rows, outputs)."""
        codes = self._ask("best_class", X)
        classes = self._classes
        # A GPU holds only numbers.
        device = devices.location(codes) if all(each.dtype.kind in "biuf" for each in classes) else "cpu"
        codes = devices.move(codes, device)
        with devices.using(device):
            labels = [
                devices.move(each, device).take(codes[:, output]) for output, each in enumerate(classes)
            ]
            if len(labels) == 1:
                return labels[0]
            if device == "cpu" and len({each.dtype.kind for each in classes}) > 1:
                labels = [each.astype(object) for each in labels]  # or NumPy would turn numbers into text
            return namespace(codes).stack(labels, axis=1)

    def predict_proba(self, X: Any) -> Array | list[Array]:
        """The share of each of ``classes_``: (rows, classes), or a list of those with one per output."""
        shares = self._ask("mean_value", X)
        if shares.shape[1] == 1:
            return shares[:, 0]
        return [shares[:, output, : len(classes)] for output, classes in enumerate(self.classes_)]

    def predict_log_proba(self, X: Any) -> Array | list[Array]:
        """The natural logarithm of ``predict_proba``."""
        shares = self.predict_proba(X)
        return [_log(each) for each in shares] if isinstance(shares, list) else _log(shares)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that ``predict`` gets right in every output."""
        predicted = _hosted(self.predict(X))
        target, classes = read_labels(_hosted(y), n_rows := len(predicted))
        if len(classes) != self.n_outputs_:
            raise ValueError(f"y has {len(classes)} outputs, but the model predicts {self.n_outputs_}.")
        is_right = np.ones(n_rows, bool)
        for output, (labels, fitted) in enumerate(zip(classes, self._classes, strict=True)):
            if isinstance(labels[0], str) != isinstance(fitted[0], str):
                raise ValueError(f"y has labels such as {labels[0]!r}, but fit had such as {fitted[0]!r}.")
            is_right &= labels.take(target.values[:, output]) == predicted.reshape(n_rows, -1)[:, output]
        return float(np.average(is_right, weights=read_weights(_hosted(sample_weight), n_rows)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Regressor(RegressorMixin, Model):
    def _read_target(self, y: Any, n_rows: int) -> tuple[Target, list[np.ndarray]]:
        target = read_numbers(y, n_rows)
        if self.criterion == "poisson":
            with devices.using(devices.location(target.values)):
                if target.values.min() < 0:
                    raise ValueError(
                        "Some value(s) of y are negative, which Poisson regression does not allow."
                    )
                if target.values.max() == 0:
                    raise ValueError("Sum of y is not positive, which Poisson regression needs.")
        return target, []

    def predict(self, X: Any) -> Array:
        """The predicted value of each row: (rows,), or (rows, outputs)."""
        values = self._ask("mean_value", X)
        return values[:, 0, 0] if values.shape[1] == 1 else values[:, :, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of ``predict``."""
        return r2_score(_hosted(y), _hosted(self.predict(X)), sample_weight=_hosted(sample_weight))


def _log(shares: Array) -> Array:
    with devices.using(devices.location(shares)), np.errstate(divide="ignore"):
        return namespace(shares).log(shares)


def _hosted(values: Any) -> Any:
    """What scikit-learn's metrics can read."""
    return to_host(values) if devices.location(values) != "cpu" else values
