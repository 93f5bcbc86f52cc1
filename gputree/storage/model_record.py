"""What fitting gave a model, as plain values under the names of docs/model-format.md.

Files and pickles hold the same record. Its names are fixed for good: when an estimator's attributes
change, this module translates.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from gputree.data.schema import Schema
from gputree.fitted import Fitted, classes_by_output
from gputree.fitted_tree import FittedTree
from gputree.problem import MAX_CLASSES
from gputree.storage.booster_record import booster_record, read_booster
from gputree.storage.schema_record import read_schema, schema_record
from gputree.storage.search_record import read_search, search_record
from gputree.storage.tree_record import count, field, read_tree, read_trees, require, tree_record
from gputree.tree import Tree

type Record = dict[str, Any]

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


@contextmanager
def refusing(source: str) -> Iterator[None]:
    """Turn whatever a damaged record causes into one kind of error."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
        raise ValueError(f"Cannot load {source}: {cause}.") from error


def write_fitted(model: Fitted, identify: Callable[[Fitted], Record], by_node: bool = False) -> Record:
    """A fitted model's record. ``identify`` gives the fields that say which estimator a member is.

    ``by_node`` gives a pickle's layout, which is quicker to write and to read.
    """
    record = _labels_record(model)
    if "tree_" in vars(model):
        return record | _tree_model_record(model, by_node)
    if model._is_booster:
        return record | booster_record(model, identify, by_node)
    members = model.estimators_
    parts = [_labels_record(member, model) for member in members]
    if by_node and not any(parts) and not any("_unpruned" in vars(member) for member in members):
        record["batches"] = list(_batches([member.tree_ for member in members]))
        parts = [{"max_features": member.max_features_} for member in members]
    else:
        parts = [part | _tree_model_record(each, by_node) for each, part in zip(members, parts, strict=True)]
    record["members"] = [identify(each) | {"fitted": part} for each, part in zip(members, parts, strict=True)]
    record["samplings"] = [
        {
            "trees": min(n_trees, len(members)),
            "rows": n_rows,
            "draws": n_draws,
            "weights": weights,
            "hashed": hashed,
        }
        for n_trees, n_rows, n_draws, weights, hashed in model._samplings
    ]
    return record | {key: getattr(model, name) for key, name in OUT_OF_BAG.items() if hasattr(model, name)}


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
    return record | (
        {"cross_validation": search_record(model, by_node)} if "_unpruned" in vars(model) else {}
    )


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
    schema = read_schema(record["features"])
    n_labels = _count_labels(schema)

    def fill(target: Fitted, own: Record, tree: FittedTree | None = None) -> None:
        is_own = target is not model and "features" in own
        own_schema = read_schema(own["features"]) if is_own else schema
        classes: Any = own.get("classes", record["classes"])
        require(
            isinstance(classes, list)
            and bool(classes) == isinstance(target, ClassifierMixin) == isinstance(model, ClassifierMixin)
            and all(isinstance(labels, np.ndarray) and labels.ndim == 1 for labels in classes)
            and all(0 < len(labels) <= MAX_CLASSES for labels in classes),
            "the classes do not suit the estimator",
        )
        fitted: Record = {"schema_": own_schema}
        if classes:
            fitted["classes_"] = classes[0] if len(classes) == 1 else list(classes)
        if target is not model or not (model._is_forest or model._is_booster):
            require(not (target._is_forest or target._is_booster), "a forest's member is not a tree")
            labels = _count_labels(own_schema) if is_own else n_labels

            def read(part: Record) -> FittedTree:
                return read_tree(part, _count_classes(classes, own["tree"]), *labels)

            fitted["tree_"] = tree or read(own["tree"])
            fitted["max_features_"] = count(own["max_features"], "max_features", np.inf)
            if "cross_validation" in own:
                fitted |= read_search(own["cross_validation"], read)
            elif target is model:
                model.__dict__.setdefault("_pruned_with", vars(model)["ccp_alpha"])
        target.__dict__.update(fitted)

    fill(model, record)
    if model._is_forest:
        members = [create(part) for part in record["members"]]
        trees: list[Any] = [] if "batches" in record else [None] * len(members)
        for batch in record.get("batches", ()):
            sizes = field(batch, "node_counts", "i", len(batch["node_counts"]))
            trees += read_trees(
                batch["trees"], sizes, _count_classes(record["classes"], batch["trees"]), *n_labels
            )
        require(len(trees) == len(members), "the members do not match the trees")
        for member, part, tree in zip(members, record["members"], trees, strict=True):
            fill(member, {"max_features": part["fitted"]["max_features"]} if tree else part["fitted"], tree)
        _read_forest(model, members, record)
    elif model._is_booster:
        read_booster(model, record, create, n_labels)


def _read_forest(forest: Fitted, members: list[Fitted], record: Record) -> None:
    require(members and record["samplings"], "the forest has no trees")
    n_classes = [len(labels) for labels in record["classes"]] or members[0].tree_.n_classes.tolist()
    for tree in (member.tree_ for member in members):
        agrees = tree.n_features == len(forest.schema_.columns) and tree.n_classes.tolist() == n_classes
        require(agrees, "the forest's trees differ in their features, classes or outputs")
    forest.estimators_, forest._samplings = members, []
    for part in record["samplings"]:
        n_trees, n_rows = count(part["trees"], "trees", len(members)), count(part["rows"], "rows")
        n_draws = None if part["draws"] is None else count(part["draws"], "draws")
        weights = None if part["weights"] is None else field(part, "weights", "f", n_rows)
        require(weights is None or (weights.min() >= 0 and 0 < weights.sum() < np.inf), "a weight is invalid")
        hashed = part.get("hashed", False)  # formats 1 and 2 lack it
        require(isinstance(hashed, bool), "a sampling is of an unknown kind")
        forest._samplings.append((n_trees, n_rows, n_draws, weights, hashed))
    forest.__dict__.update({name: record[key] for key, name in OUT_OF_BAG.items() if key in record})


def _count_classes(classes: list[np.ndarray], tree: Record) -> np.ndarray:
    return np.array([len(labels) for labels in classes] or [1] * tree["value"].shape[1], np.int64)


def _count_labels(schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Per feature, its number of categories and whether it splits by subset."""
    columns = schema.columns
    return np.array([len(c.categories) for c in columns]), np.array([c.kind == "category" for c in columns])
