"""Names, labels and figures as text, and checks of the options that every output takes."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from gputree.data.schema import Column, Schema
from gputree.export.conditions import printable, value_text
from gputree.fitted import Fitted, classes_by_output


def check_count(name: str, value: Any, least: int = 0, below: float = np.inf) -> None:
    if not isinstance(value, Integral) or not least <= int(value) < below:
        span = f"of at least {least}" if below == np.inf else f"from {least} to {below - 1}"
        raise ValueError(f"{name} must be an integer {span}, but is {value!r}.")


def _given(name: str, names: Iterable[Any], count: int) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{name} must be a list of names, not one string.")
    texts = [str(item) for item in names]
    if len(texts) != count:
        raise ValueError(f"{name} must contain {count} names, but has {len(texts)}.")
    return texts


def column_names(schema: Schema) -> tuple[str, ...] | None:
    """The table's own names, if it had any."""
    if schema.keys == tuple(map(str, range(len(schema.columns)))):  # pandas' default, which names nothing
        return None
    return schema.names or schema.keys


def raw_feature_names(
    schema: Schema, given: Iterable[Any] | None = None, unnamed: str = "feature_{}"
) -> list[str]:
    count = len(schema.columns)
    if given is not None:
        return _given("feature_names", given, count)
    return list(column_names(schema) or map(unnamed.format, range(count)))


def shown_feature_names(
    schema: Schema, given: Iterable[Any] | None = None, unnamed: str = "feature_{}"
) -> list[str]:
    return [printable(name) for name in raw_feature_names(schema, given, unnamed)]


def shown_class_names(model: Fitted, given: Iterable[Any] | bool | None) -> list[list[str]]:
    """Each output's class names. As in scikit-learn, given names apply to a single output only."""
    classes: list[Any] = classes_by_output(model)
    if given is True:
        classes = [[f"y[{code}]" for code in range(len(labels))] for labels in classes]
    elif given is not None and given is not False and len(classes) == 1:
        classes = [_given("class_names", given, len(classes[0]))]
    return [[printable(label) for label in labels] for labels in classes]


def plain_classes(labels: np.ndarray) -> list[Any]:
    """As Python's own values, but for times, which could become integers."""
    return list(labels) if labels.dtype.kind in "Mm" else labels.tolist()


def figure(number: float, decimals: int, *, padded: bool = False) -> str:
    """A statistic, rounded, but never to zero."""
    if number and not 10.0**-decimals <= abs(number) < 1e16:
        return f"{number:.{max(decimals, 1)}g}"
    text = f"{number:.{decimals}f}"
    return text if padded or not decimals else text.rstrip("0").rstrip(".")


def significant(number: float, digits: int) -> str:
    """To so many digits, or more to keep all those before the point."""
    n_whole = len(f"{abs(number):.0f}")
    return f"{number:.{n_whole if digits < n_whole <= 16 else digits}g}"


def cell_text(column: Column, number: float) -> str:
    """One of a row's values in its column's own terms."""
    if np.isnan(number):
        return f"missing{' or unseen' * bool(column.categories)}"
    if column.kind == "boolean":
        return str(bool(number))
    return significant(number, 6) if column.kind == "number" else value_text(column, number)
