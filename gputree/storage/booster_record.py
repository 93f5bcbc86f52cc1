"""What a booster stores. Its trees are many and small, so they share their arrays and their parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from gputree.fitted import Fitted, classes_by_output
from gputree.formulas import losses
from gputree.storage.checks import Record, read_count, read_vector, require
from gputree.storage.tree_record import narrowed, read_trees, tree_record

HISTORY = {key: f"{key}_" for key in ("train_score", "oob_scores", "oob_improvement")}
BOOSTED = {"_link", "_baseline", "_rates", *HISTORY.values()}


def booster_record(model: Fitted, identify: Callable[[Fitted], Record], by_node: bool) -> Record:
    members = model.estimators_.ravel().tolist()
    _check_grid(model.estimators_.shape, model._rates, model._baseline)
    for member in members:
        is_alike = member.schema_ is model.schema_ or member.schema_.columns == model.schema_.columns
        is_alike &= member.tree_.n_outputs == 1 and not classes_by_output(member)
        require(is_alike, "a booster's members must be regression trees of one output, on its own features")
    trees = [member.tree_ for member in members]
    record = {
        "link": model._link,
        "baseline": model._baseline,
        "learning_rates": model._rates[: len(model.estimators_)],
        "trees": tree_record(*trees, by_node=by_node),
        "node_counts": narrowed(np.array([tree.node_count for tree in trees])),
        "seeds": [member.random_state for member in members],
        "runs": _runs(members, identify),
    }
    record |= {key: np.asarray(getattr(model, name)) for key, name in HISTORY.items() if hasattr(model, name)}
    return record | ({"oob_score": vars(model)["oob_score_"]} if "oob_score_" in vars(model) else {})


def _runs(members: list[Fitted], identify: Callable[[Fitted], Record]) -> list[Record]:
    """Neighbours that differ only in their seeds and trees are described once."""
    models: list[Record] = []
    lengths: list[int] = []
    for member in members:
        model = identify(_like(member, random_state=None)) | {"max_features": member.max_features_}
        if not (models and _same(model, models[-1])):
            models.append(model)
            lengths.append(0)
        lengths[-1] += 1
    return [model | {"trees": length} for model, length in zip(models, lengths, strict=True)]


def _same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(map(_same, first.values(), map(second.get, first)))
    is_plain = isinstance(first, int | float | str | list | tuple | set | np.ndarray | np.generic)
    return is_plain and np.array_equal(first, second)


def _like(member: Fitted, **changes: Any) -> Fitted:
    """A constructor would take as long as storing a small tree."""
    copy = object.__new__(type(member))
    copy.__dict__.update(vars(member), **changes)
    return copy


def read_booster(
    model: Fitted, record: Record, create: Callable[[Record], Fitted], labels: tuple[np.ndarray, np.ndarray]
) -> None:
    """Complete a model that has its schema and classes. ``labels`` are as for ``read_trees``."""
    n_classes = [len(each) for each in classes_by_output(model)]
    fits = len(n_classes) <= 1 and record["link"] in _links(sum(n_classes))
    require(fits, "the link does not suit the estimator or its classes")
    n_scores = n_classes[0] if record["link"] == losses.SOFTMAX else 1
    rates = read_vector(record, "learning_rates", "f")
    baseline = read_vector(record, "baseline", "f", n_scores)
    _check_grid((len(rates), n_scores), rates, baseline)
    sizes = read_vector(record, "node_counts", "i", n_trees := len(rates) * n_scores)
    trees = read_trees(record["trees"], sizes, np.ones(1, np.int64), *labels)

    lengths = [read_count(run, "trees") for run in record["runs"]]
    require(sum(lengths) == len(record["seeds"]) == n_trees, "the members do not match the trees")
    members, parts = np.empty(n_trees, object), enumerate(zip(trees, record["seeds"], strict=True))
    for run, length in zip(record["runs"], lengths, strict=True):
        first = create(run)
        is_tree = not (first._is_forest or first._is_booster or isinstance(first, ClassifierMixin))
        require(is_tree, "a booster's member is not a regression tree")
        first.schema_, first.max_features_ = model.schema_, read_count(run, "max_features", np.inf)
        for _, (position, (tree, seed)) in zip(range(length), parts, strict=False):
            members[position] = _like(first, tree_=tree, random_state=seed)

    fitted = {name: read_vector(record, key, "f") for key, name in HISTORY.items() if key in record}
    if "oob_score" in record:
        require(isinstance(record["oob_score"], float), "the out-of-bag score is not a number")
        fitted["oob_score_"] = record["oob_score"]
    model.__dict__.update(fitted, estimators_=members.reshape(-1, n_scores))
    model.__dict__.update(_link=record["link"], _baseline=baseline, _rates=rates)
    model.__dict__.setdefault("_init", None)  # only a pickle can have one


def _links(n_classes: int) -> tuple[str, ...]:
    """0 stands for a regression."""
    few = {0: (losses.IDENTITY, losses.LOG), 1: (), 2: (losses.LOGIT, losses.HALF_LOGIT)}
    return few.get(n_classes, (losses.SOFTMAX,))


def _check_grid(shape: tuple[int, ...], rates: np.ndarray, baseline: np.ndarray) -> None:
    require(shape[0], "the booster has no trees")
    require(shape[1:] == baseline.shape and shape[0] <= len(rates), "the trees do not match the rounds")
    require(np.isfinite(baseline).all(), "the baseline is not a number")
    require(((rates >= 0) & (rates < np.inf)).all(), "a learning rate is out of range")
