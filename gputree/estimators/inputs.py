"""``n_features_in_`` and ``feature_names_in_``, which scikit-learn's ``validate_data`` sets and deletes."""

from collections.abc import Callable
from typing import Any

from gputree.data.schema import Schema

ASSIGNED = "_assigned"  # an estimator's dict of what was set, by name, with None for what was deleted


class Assignable:
    """A property that gives way to whatever is assigned to it, or to its deletion."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        assigned = vars(model).get(ASSIGNED, {})
        if self.name not in assigned:
            return self.compute(model)
        if assigned[self.name] is None:
            raise AttributeError(f"{type(model).__name__} has no attribute {self.name!r}.")
        return assigned[self.name]

    def __set__(self, model: Any, value: Any) -> None:
        # A new dict, as shallow copies of the model share the old one.
        vars(model)[ASSIGNED] = vars(model).get(ASSIGNED, {}) | {self.name: value}

    def __delete__(self, model: Any) -> None:
        self.__set__(model, None)


def assigned_after_fit(model: Any, schema: Schema) -> dict[str, Any]:
    """What a fit keeps: the names of a frame that ``validate_data`` handed on as an array."""
    names = vars(model).get(ASSIGNED, {}).get("feature_names_in_")
    is_kept = names is not None and schema.names is None and len(names) == len(schema.columns)
    return {ASSIGNED: {"feature_names_in_": names}} if is_kept else {}
