"""Column names: recording them, checking them at predict, and choosing columns by them."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from gputree.data.schema import Schema
from gputree.data.warn import warn

Labels = Sequence[Any] | None
Names = tuple[str, ...] | None


def subject(labels: Labels, feature: int) -> str:
    """How messages refer to a feature."""
    return f"Column {feature} of X" if labels is None else f"Column {labels[feature]!r}"


def names_and_keys(labels: Labels) -> tuple[Names, Names]:
    """The two fields of a schema that record a frame's column labels."""
    if labels is None:
        return None, None
    if set(map(type, labels)) == {str}:
        return tuple(labels), None
    others = [label for label in labels if not isinstance(label, str)]
    if others and len(others) < len(labels):
        raise TypeError(
            f"Column {others[0]!r} is not named by a string, as other columns are. "
            "Convert the names with X.columns = X.columns.astype(str)."
        )
    texts = tuple(map(str, labels))
    return (None, texts) if others else (texts, None)


def check_columns(labels: Labels, n_features: int, schema: Schema, model: str) -> None:
    """Compare a table with the training table, in the words that scikit-learn's users and checks know."""
    names, keys = names_and_keys(labels)
    if names and schema.names:
        if names != schema.names:
            raise _mismatch(names, schema.names)
    elif keys and schema.keys:
        if keys != schema.keys and set(keys) == set(schema.keys):
            raise _mismatch(keys, schema.keys)
    elif names:
        warn(f"X has feature names, but {model} was fitted without feature names")
    elif schema.names:
        warn(f"X does not have valid feature names, but {model} was fitted with feature names")
    if n_features != len(schema.columns):
        raise ValueError(
            f"X has {n_features} features, but {model} is expecting {len(schema.columns)} features as input."
        )


def chosen_features(choice: Any, names: Names, n_features: int) -> set[int]:
    """The features that ``categorical_features`` lists."""
    if choice is None or (isinstance(choice, str) and choice in ("auto", "from_dtype")):
        return set()
    if isinstance(choice, Iterable) and not isinstance(choice, str | bytes):
        items = list(choice)
        flags = [isinstance(item, bool | np.bool_) for item in items]
        if items and all(flags):
            if len(items) != n_features:
                raise ValueError(f"categorical_features has {len(items)} flags for {n_features} features.")
            return {feature for feature, flag in enumerate(items) if flag}
        if not any(flags) and all(isinstance(item, str | Integral) for item in items):
            known: dict[Any, int] = {name: feature for feature, name in enumerate(names or ())}
            for item in items:
                if isinstance(item, str) and item not in known:
                    raise ValueError(
                        f"categorical_features names {item!r}, but X has no column of that name."
                    )
                if not isinstance(item, str) and not 0 <= item < n_features:
                    raise ValueError(f"categorical_features holds {item}, outside 0 to {n_features - 1}.")
            return {known[item] if isinstance(item, str) else int(item) for item in items}
    raise ValueError(
        "categorical_features must be 'auto', a list of column names or positions, or a boolean mask; "
        f"got {choice!r}."
    )


def _mismatch(found: tuple[str, ...], expected: tuple[str, ...]) -> ValueError:
    lines = ["The feature names should match those that were passed during fit."]
    for heading, names in (
        ("Feature names unseen at fit time:", sorted(set(found) - set(expected))),
        ("Feature names seen at fit time, yet now missing:", sorted(set(expected) - set(found))),
    ):
        if names:
            lines += [heading, *(f"- {name}" for name in names[:5])]
        if len(names) > 5:
            lines.append("- ...")
    if len(lines) == 1:
        name, wanted = next(pair for pair in zip(found, expected, strict=True) if pair[0] != pair[1])
        lines += ["Feature names must be in the same order as they were in fit."]
        lines += [f"Column {name!r} is where {wanted!r} was."]
    return ValueError("\n".join(lines) + "\n")
