"""What fitting gave a model, as plain values under the names of docs/model-format.md.

Files and pickles hold the same record. Its names are fixed for good: when an estimator's attributes
change, this module translates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, get_args

import numpy as np

from gputree.data.schema import Column, Kind, Schema
from gputree.export.labels import classes_by_output
from gputree.problem import MAX_CATEGORIES, MAX_CLASSES, MAX_ROWS
from gputree.storage.tree_record import field, read_tree, require, tree_record

Record: TypeAlias = dict[str, Any]

OUT_OF_BAG = {key: f"{key}_" for key in ("oob_score", "oob_decision_function", "oob_prediction")}
RECORDED = {
    "schema_",
    "classes_",
    "tree_",
    "max_features_",
    "estimators_",
    "_samplings",
    *OUT_OF_BAG.values(),
}


@contextmanager
def refusing(source: str) -> Iterator[None]:
    """Turn whatever a damaged record causes into one kind of error."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
        raise ValueError(f"Cannot load {source}: {cause}.") from error


def is_fitted(model: Any) -> bool:
    return "schema_" in vars(model)


def write_fitted(model: Any, identify: Callable[[Any], Record], forest: Any = None) -> Record:
    """A fitted model's record. ``identify`` gives the entries that say which estimator a member is."""
    record: Record = {}
    schema, classes = model.schema_, classes_by_output(model)
    if forest is None or (schema is not forest.schema_ and schema != forest.schema_):
        record["features"] = {
            "names": schema.names and list(schema.names),
            "keys": schema.keys and list(schema.keys),
            "kinds": [column.kind for column in schema.columns],
            "categories": [list(column.categories) for column in schema.columns],
            "time_zones": [column.time_zone for column in schema.columns],
        }
    if forest is None or not _same_classes(classes, classes_by_output(forest)):
        record["classes"] = [np.asarray(labels) for labels in classes]
    if "tree_" in vars(model):
        return record | {"tree": tree_record(model.tree_), "max_features": model.max_features_}
    members = model.estimators_
    record["members"] = [identify(each) | {"fitted": write_fitted(each, identify, model)} for each in members]
    record["samplings"] = [
        {"trees": min(n_trees, len(members)), "rows": n_rows, "draws": n_draws, "weights": weights}
        for n_trees, n_rows, n_draws, weights in model._samplings
    ]
    return record | {key: getattr(model, name) for key, name in OUT_OF_BAG.items() if hasattr(model, name)}


def _same_classes(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(a is b or (a.dtype == b.dtype and np.array_equal(a, b)) for a, b in pairs)


def read_fitted(model: Any, record: Record, create: Callable[[Record], Any]) -> None:
    """Check a record and give ``model`` its attributes. ``create`` is the inverse of ``identify``."""
    from gputree.estimators.base import Classifier
    from gputree.estimators.forests import ForestModel

    schema = _read_schema(record["features"])
    n_labels = _count_labels(schema)

    def fill(target: Any, entries: Record) -> None:
        is_own = target is not model and "features" in entries
        own_schema = _read_schema(entries["features"]) if is_own else schema
        classes: Any = entries.get("classes", record["classes"])
        require(
            isinstance(classes, list)
            and bool(classes) == isinstance(target, Classifier) == isinstance(model, Classifier)
            and all(isinstance(labels, np.ndarray) and labels.ndim == 1 for labels in classes)
            and all(0 < len(labels) <= MAX_CLASSES for labels in classes),
            "the classes do not suit the estimator",
        )
        fitted: Record = {"schema_": own_schema}
        if classes:
            fitted["classes_"] = classes[0] if len(classes) == 1 else list(classes)
        if target is not model or not isinstance(model, ForestModel):
            require(not isinstance(target, ForestModel), "a forest's member is a forest")
            n_classes = [len(labels) for labels in classes] or [1] * entries["tree"]["value"].shape[1]
            labels = _count_labels(own_schema) if is_own else n_labels
            fitted["tree_"] = read_tree(entries["tree"], np.array(n_classes, np.int64), *labels)
            fitted["max_features_"] = _count(entries["max_features"], "max_features", np.inf)
        vars(target).update(fitted)

    fill(model, record)
    if isinstance(model, ForestModel):
        members = [create(entry) for entry in record["members"]]
        for member, entry in zip(members, record["members"], strict=True):
            fill(member, entry["fitted"])
        _read_forest(model, members, record)


def _read_forest(forest: Any, members: list[Any], record: Record) -> None:
    require(members and record["samplings"], "the forest has no trees")
    n_classes = [len(labels) for labels in record["classes"]] or members[0].tree_.n_classes.tolist()
    for tree in (member.tree_ for member in members):
        agrees = tree.n_features == len(forest.schema_.columns) and tree.n_classes.tolist() == n_classes
        require(agrees, "the forest's trees differ in their features, classes or outputs")
    forest.estimators_, forest._samplings = members, []
    for entry in record["samplings"]:
        n_trees, n_rows = _count(entry["trees"], "trees", len(members)), _count(entry["rows"], "rows")
        n_draws = None if entry["draws"] is None else _count(entry["draws"], "draws")
        weights = None if entry["weights"] is None else field(entry, "weights", "f", n_rows)
        require(weights is None or (weights.min() >= 0 and 0 < weights.sum() < np.inf), "a weight is invalid")
        forest._samplings.append((n_trees, n_rows, n_draws, weights))
    vars(forest).update({name: record[key] for key, name in OUT_OF_BAG.items() if key in record})


def _count(value: Any, name: str, most: float = MAX_ROWS) -> int:
    require(isinstance(value, int | np.integer) and 0 < value <= most, f"the count of {name} is out of range")
    return int(value)


def _read_schema(features: Record) -> Schema:
    columns, kinds = [], get_args(Kind)
    for kind, labels, zone in zip(
        features["kinds"], features["categories"], features["time_zones"], strict=True
    ):
        require(kind in kinds and isinstance(zone, str | None), "a feature is of an unknown kind")
        most = MAX_CATEGORIES if kind in ("ordered", "category") else 0
        require(
            isinstance(labels, list) and (kind == "ordered") <= len(set(labels)) == len(labels) <= most,
            "a feature's categories are repeated, or do not suit its kind",
        )
        columns.append(Column(kind, tuple(labels), zone))
    require(columns, "there are no features")
    names, keys = (None if features[name] is None else tuple(features[name]) for name in ("names", "keys"))
    for texts in names, keys:
        is_valid = texts is None or (len(texts) == len(columns) and all(isinstance(t, str) for t in texts))
        require(is_valid, "the names do not match the features")
    return Schema(tuple(columns), names, keys)


def _count_labels(schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Per feature, its number of categories and whether it splits by subset."""
    columns = schema.columns
    return np.array([len(c.categories) for c in columns]), np.array([c.kind == "category" for c in columns])
