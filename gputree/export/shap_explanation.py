"""SHAP values as the shap package's plots take them. Only a plot or a slice imports that package."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gputree.data.schema import Schema
from gputree.export.labels import cell_text, raw_feature_names
from gputree.problem import Array
from gputree.runtime.backend import to_host


@dataclass(eq=False)
class ShapExplanation:
    """Each row's SHAP values, which add up to its prediction less ``base_values``.

    It stands in for a ``shap.Explanation``: plots accept it, and slices and methods such as ``abs`` and
    ``cohorts`` give real ones. To make a real one takes longer than to explain a row.
    """

    values: Array  # (rows, features), or (rows, features, classes or outputs)
    base_values: Array  # (rows,), or (rows, classes or outputs)
    data: Array = field(repr=False)  # (rows, features): the numbers that the trees read
    schema_: Schema = field(repr=False)  # the model's
    _classes: list[np.ndarray] = field(repr=False)  # by output

    @cached_property
    def feature_names(self) -> list[str]:
        return raw_feature_names(self.schema_)

    @cached_property
    def output_names(self) -> list[str] | None:
        """The names along the last axis of ``values``, if it has three."""
        if len(self._classes) == 1:
            return [str(label) for label in self._classes[0]]
        if self._classes:
            return [f"output {at}: {label}" for at, labels in enumerate(self._classes) for label in labels]
        return [f"output {at}" for at in range(self.shape[2])] if len(self.shape) == 3 else None

    @cached_property
    def display_data(self) -> np.ndarray | None:
        """``data`` with labels and times as text. None if it has only numbers."""
        return self._cells(for_plots=False)

    def _cells(self, *, for_plots: bool) -> np.ndarray | None:
        worded = [feature for feature, column in enumerate(self.schema_.columns) if column.kind != "number"]
        if not worded:
            return None
        cells = _dense(self.data).astype(object)
        for feature in worded:
            numbers, which = np.unique(cells[:, feature].astype(float), return_inverse=True)
            texts = [cell_text(self.schema_.columns[feature], number) for number in numbers.tolist()]
            if for_plots:
                texts = [_not_math(text, self.feature_names[feature]) for text in texts]
            cells[:, feature] = np.array(texts, object)[which]
        return cells

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def to_shap(self) -> Any:
        """A real ``shap.Explanation``, on the host."""
        import shap

        return shap.Explanation(
            to_host(self.values), to_host(self.base_values), _dense(self.data), self._cells(for_plots=True),
            feature_names=self.feature_names, output_names=self.output_names,
        )  # fmt: skip

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> Any:
        return self.to_shap()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.to_shap())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "shap" not in sys.modules:
            raise AttributeError(
                f"ShapExplanation has no attribute {name!r}. Import shap for those of its own."
            )
        return getattr(self.to_shap(), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What ``isinstance`` asks next, as shap's plots do."""
        return getattr(sys.modules.get("shap"), "Explanation", type(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self)


def _not_math(label: str, name: str) -> str:
    """Plots join the two, and Matplotlib takes what lies between two dollar signs for a formula."""
    return label.replace("$", r"\$") if (label + name).count("$") > 1 else label


def _dense(data: Array) -> np.ndarray:
    return data.toarray() if sparse.issparse(data) else to_host(data)
