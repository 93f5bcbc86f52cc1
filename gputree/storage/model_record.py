"""What fitting gave a model, as plain values under the names of docs/model-format.md.

Files and pickles hold the same record. Its names are fixed for good: when an estimator's attributes
change, this module translates.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from gputree.data.schema import Schema
from gputree.fitted import Fitted, Sampling, classes_by_output
from gputree.fitted_tree import FittedTree
from gputree.problem import MAX_CLASSES
from gputree.storage.booster_record import booster_record, read_booster
from gputree.storage.checks import Record, read_count, read_vector, require
from gputree.storage.schema_record import read_schema, schema_record
from gputree.storage.search_record import read_search, search_record
from gputree.storage.tree_record import read_tree, read_trees, tree_record
from gputree.tree import Tree

BATCH_VALUES = 1 << 16  # of the trees that share arrays; one with a quarter as many is not worth copying
OUT_OF_BAG = {key: f"{key}_" for key in ("oob_score", "oob_decision_function", "oob_prediction")}
RECORDED = {
    "schema_",
    "classes_",
    "tree_",
    "max_features_",
    "ccp_alpha_",
    "cv_results_",
    "_unpruned",
    "estimators_",
    "_samplings",
    *OUT_OF_BAG.values(),
}


def write_fitted(model: Fitted, identify: Callable[[Fitted], Record], by_node: bool = False) -> Record:
    """A fitted model's record. ``identify`` gives the fields that say which estimator a member is.

    ``by_node`` gives a pickle's layout, which is quicker to write and to read.
    """
    if model._is_forest:
        return _labels_record(model) | _forest_record(model, identify, by_node)
    if model._is_booster:
        return _labels_record(model) | booster_record(model, identify, by_node)
    return _labels_record(model) | _tree_model_record(model, by_node)


def _forest_record(forest: Fitted, identify: Callable[[Fitted], Record], by_node: bool) -> Record:
    record: Record = {}
    members = forest.estimators_
    parts = [_labels_record(member, forest) for member in members]
    if by_node and not any(parts) and not any("_unpruned" in vars(member) for member in members):
        record["batches"] = list(_batches([member.tree_ for member in members]))
        parts = [{"max_features": member.max_features_} for member in members]
    else:
        parts = [part | _tree_model_record(each, by_node) for each, part in zip(members, parts, strict=True)]
    record["members"] = [identify(each) | {"fitted": part} for each, part in zip(members, parts, strict=True)]
    record["samplings"] = [
        {
            "trees": min(sampling.n_trees, len(members)),
            "rows": sampling.n_rows,
            "draws": sampling.n_draws,
            "weights": sampling.weights,
            "hashed": sampling.is_hashed,
        }
        for sampling in forest._samplings
    ]
    return record | {key: getattr(forest, name) for key, name in OUT_OF_BAG.items() if hasattr(forest, name)}


def _labels_record(model: Fitted, forest: Fitted | None = None) -> Record:
    """The features and classes, unless they are the forest's."""
    record: Record = {}
    schema, classes = model.schema_, classes_by_output(model)
    if forest is None or (schema is not forest.schema_ and schema != forest.schema_):
        record["features"] = schema_record(schema)
    if forest is None or not _same_classes(classes, classes_by_output(forest)):
        record["classes"] = [np.asarray(labels) for labels in classes]
    return record


def _tree_model_record(model: Fitted, by_node: bool) -> Record:
    record = {"tree": tree_record(model.tree_, by_node=by_node), "max_features": model.max_features_}
    if "_unpruned" in vars(model):
        record["cross_validation"] = search_record(model, by_node)
    return record


def _batches(trees: list[Tree]) -> Iterator[Record]:
    """Small trees share their arrays, and so the calls that write and check them."""
    first = n_values = 0
    for stop, tree in enumerate(trees, 1):
        n_values += (size := np.asarray(tree.value).size)
        if stop == len(trees) or n_values >= BATCH_VALUES or 4 * size >= BATCH_VALUES:
            sizes = np.array([each.node_count for each in trees[first:stop]])
            yield {"trees": tree_record(*trees[first:stop], by_node=True), "node_counts": sizes}
            first, n_values = stop, 0


def _same_classes(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(a is b or (a.dtype == b.dtype and np.array_equal(a, b)) for a, b in pairs)


def read_fitted(model: Fitted, record: Record, create: Callable[[Record], Fitted]) -> None:
    """Check a record and give ``model`` its attributes. ``create`` is the inverse of ``identify``."""
    _read_labels(model, record)
    n_labels = _count_labels(model.schema_)
    if model._is_forest:
        _read_forest(model, record, create, n_labels)
    elif model._is_booster:
        read_booster(model, record, create, n_labels)
    else:
        _read_tree_model(model, record, n_labels)


def _read_labels(model: Fitted, record: Record, forest: Fitted | None = None) -> None:
    """The features and classes. A member has its forest's, unless its record says otherwise."""
    schema = read_schema(record["features"]) if forest is None or "features" in record else forest.schema_
    classes = record["classes"] if forest is None or "classes" in record else classes_by_output(forest)
    require(
        isinstance(classes, list)
        and bool(classes) == isinstance(model, ClassifierMixin)
        and (forest is None or bool(classes) == isinstance(forest, ClassifierMixin))
        and all(isinstance(labels, np.ndarray) and labels.ndim == 1 for labels in classes)
        and all(0 < len(labels) <= MAX_CLASSES for labels in classes),
        "the classes do not suit the estimator",
    )
    model.__dict__["schema_"] = schema
    if classes:
        model.__dict__["classes_"] = classes[0] if len(classes) == 1 else list(classes)


def _read_tree_model(
    model: Fitted, record: Record, n_labels: tuple[np.ndarray, np.ndarray], tree: FittedTree | None = None
) -> None:
    """``tree`` is given if it came in a batch."""

    def read(arrays: Record) -> FittedTree:
        return read_tree(arrays, _count_classes(classes_by_output(model), record["tree"]), *n_labels)

    n_drawn = read_count(record, "max_features", np.inf)
    model.__dict__.update(tree_=tree or read(record["tree"]), max_features_=n_drawn)
    model.__dict__.setdefault("_pruned_with", model.ccp_alpha)  # a pickle may bring its own
    if "cross_validation" in record:
        model.__dict__.update(read_search(record["cross_validation"], read))


def _read_forest(
    forest: Fitted, record: Record, create: Callable[[Record], Fitted],
    n_labels: tuple[np.ndarray, np.ndarray],
) -> None:  # fmt: skip
    members, classes = [create(part) for part in record["members"]], record["classes"]
    trees: list[Any] = [] if "batches" in record else [None] * len(members)
    for batch in record.get("batches", ()):
        sizes = read_vector(batch, "node_counts", "i")
        trees += read_trees(batch["trees"], sizes, _count_classes(classes, batch["trees"]), *n_labels)
    require(len(trees) == len(members), "the members do not match the trees")
    require(members and record["samplings"], "the forest has no trees")
    for member, part, tree in zip(members, record["members"], trees, strict=True):
        # A batch was checked against the forest's features and classes, so its members have no others.
        own = {"max_features": part["fitted"]["max_features"]} if tree else part["fitted"]
        _read_labels(member, own, forest)
        require(not (member._is_forest or member._is_booster), "a forest's member is not a tree")
        _read_tree_model(member, own, _count_labels(member.schema_) if "features" in own else n_labels, tree)

    n_classes = [len(labels) for labels in classes] or members[0].tree_.n_classes.tolist()
    for tree in (member.tree_ for member in members):
        agrees = tree.n_features == len(forest.schema_.columns) and tree.n_classes.tolist() == n_classes
        require(agrees, "the forest's trees differ in their features, classes or outputs")
    forest.estimators_ = members
    forest._samplings = [_read_sampling(part, len(members)) for part in record["samplings"]]
    forest.__dict__.update({name: record[key] for key, name in OUT_OF_BAG.items() if key in record})


def _read_sampling(record: Record, n_members: int) -> Sampling:
    n_trees, n_rows = read_count(record, "trees", n_members), read_count(record, "rows")
    n_draws = None if record["draws"] is None else read_count(record, "draws")
    weights = None if record["weights"] is None else read_vector(record, "weights", "f", n_rows)
    require(weights is None or (weights.min() >= 0 and 0 < weights.sum() < np.inf), "a weight is invalid")
    is_hashed = record.get("hashed", False)  # formats 1 and 2 lack it
    require(isinstance(is_hashed, bool), "a sampling is of an unknown kind")
    return Sampling(n_trees, n_rows, n_draws, weights, is_hashed)


def _count_classes(classes: list[np.ndarray], tree: Record) -> np.ndarray:
    return np.array([len(labels) for labels in classes] or [1] * tree["value"].shape[1], np.int64)


def _count_labels(schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Per feature, its number of categories and whether it splits by subset."""
    columns = schema.columns
    return np.array([len(c.categories) for c in columns]), np.array([c.kind == "category" for c in columns])
