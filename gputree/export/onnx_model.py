"""The ONNX graph of a model: its inputs, the sums of its trees, and its outputs."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import ModelProto

from gputree.export.labels import raw_feature_names
from gputree.export.members import all_trees, trees_by_score, used_features
from gputree.export.onnx_graph import Graph
from gputree.export.onnx_inputs import MATRIX, from_columns, from_matrix
from gputree.export.onnx_trees import leaf_sum
from gputree.fitted import Fitted, classes_by_output
from gputree.formulas import losses
from gputree.tree import Tree

MAX_DEPTH = 10_000  # onnxruntime loads a tree by recursion, and crashes on one twice as deep


def onnx_model(model: Fitted, feature_names: Iterable[Any] | None) -> ModelProto:
    trees, schema = all_trees(model), model.schema_
    if (depth := max(tree.max_depth for tree in trees)) > MAX_DEPTH:
        raise ValueError(
            f"A tree has {depth:,} levels, and the limit for ONNX is {MAX_DEPTH:,}. Prune it first."
        )
    used = used_features(trees) or [0]  # one input must tell the number of rows
    if feature_names is None and schema.names is None and schema.keys is None:
        graph = Graph([MATRIX])
        matrix = from_matrix(graph, schema.columns, used)
    else:
        graph = Graph(names := _input_names(model, feature_names))
        matrix = from_columns(graph, schema.columns, names, used)
    if model._is_booster:
        sums = [leaf_sum(graph, some, matrix, used) for some in trees_by_score(model, "export_onnx")]
        _add_linked(graph, model, graph.pick(graph.apply("Concat", *sums, axis=1), 0, axis=2))
    else:
        _add_means(graph, model, trees, leaf_sum(graph, trees, matrix, used))
    return graph.model(type(model).__name__)


def _add_means(graph: Graph, model: Fitted, trees: list[Tree], total: str) -> None:
    mean = graph.apply("Div", total, graph.constant(float(len(trees))))
    if classes := classes_by_output(model):
        for output, labels in enumerate(classes):
            shares = graph.pick(graph.pick(mean, output, axis=1), range(len(labels)), axis=1)
            likeliest = graph.apply("ArgMax", shares, axis=1, keepdims=0)  # the first, if several tie
            _add_classes(graph, likeliest, shares, labels, f"_{output}" * (len(classes) > 1))
    else:
        values, n_outputs = graph.pick(mean, 0, axis=2), trees[0].n_outputs
        if n_outputs == 1:
            graph.output("prediction", graph.pick(values, 0, axis=1), float, ())
        else:
            graph.output("prediction", values, float, [n_outputs])


def _add_linked(graph: Graph, model: Fitted, scores: str) -> None:
    """A booster's outputs, from its (rows, scores)."""
    if not classes_by_output(model):
        score = graph.pick(scores, 0, axis=1)
        graph.output(
            "prediction", graph.apply("Exp", score) if model._link == losses.LOG else score, float, ()
        )
        return
    by_class, is_binary = scores, model._link != losses.SOFTMAX
    if is_binary:  # onnxruntime's Sigmoid would round small chances to zero
        factors = [-1.0 if model._link == losses.HALF_LOGIT else 0.0, 1.0]
        by_class = graph.apply("Mul", scores, graph.constant(factors))
    # As in predict, a lone score of zero means the second class, and any other tie the first.
    likeliest = graph.apply("ArgMax", by_class, axis=1, keepdims=0, select_last_index=int(is_binary))
    _add_classes(graph, likeliest, graph.apply("Softmax", by_class, axis=1), model.classes_, "")
    if is_binary:
        graph.output("scores", graph.pick(scores, 0, axis=1), float, ())
    else:
        graph.output("scores", scores, float, [len(model.classes_)])


def _input_names(model: Fitted, given: Iterable[Any] | None) -> list[str]:
    """ONNX takes an empty name for an input that is left out."""
    names = [name or f"feature_{at}" for at, name in enumerate(raw_feature_names(model.schema_, given))]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Several inputs would be named {repeated[0]!r}. Pass distinct feature_names.")
    return names


def _add_classes(graph: Graph, likeliest: str, shares: str, classes: np.ndarray, suffix: str) -> None:
    labels = _label_tensor(classes)
    graph.output(f"label{suffix}", graph.apply("Gather", graph.constant(labels), likeliest), labels.dtype, ())
    graph.output(f"probabilities{suffix}", shares, float, [len(labels)])


def _label_tensor(classes: np.ndarray) -> np.ndarray:
    """Numbers and booleans as they are, and any other labels as text."""
    numbers = np.array(classes.tolist()) if classes.dtype == object else classes
    if numbers.dtype.kind in "biuf" and numbers.tolist() == classes.tolist():
        return numbers
    texts = [
        each.decode(errors="backslashreplace") if isinstance(each, bytes) else str(each) for each in classes
    ]
    return np.array(texts, object)
