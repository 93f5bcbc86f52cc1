"""The ONNX graph of a tree or a forest: its inputs, the mean of its trees, and its outputs."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import ModelProto

from gputree.export.labels import raw_feature_names
from gputree.export.members import all_trees, used_features
from gputree.export.onnx_graph import Graph
from gputree.export.onnx_inputs import MATRIX, from_columns, from_matrix
from gputree.export.onnx_trees import leaf_sum
from gputree.fitted import Fitted, classes_by_output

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
    mean = graph.apply("Div", leaf_sum(graph, trees, matrix, used), graph.constant(float(len(trees))))
    if classes := classes_by_output(model):
        for output, labels in enumerate(classes):
            shares = graph.pick(graph.pick(mean, output, axis=1), range(len(labels)), axis=1)
            _add_classes(graph, shares, _label_tensor(labels), f"_{output}" * (len(classes) > 1))
    else:
        values, n_outputs = graph.pick(mean, 0, axis=2), trees[0].n_outputs
        if n_outputs == 1:
            graph.output("prediction", graph.pick(values, 0, axis=1), float, ())
        else:
            graph.output("prediction", values, float, [n_outputs])
    return graph.model(type(model).__name__)


def _input_names(model: Fitted, given: Iterable[Any] | None) -> list[str]:
    """ONNX takes an empty name for an input that is left out."""
    names = [name or f"feature_{at}" for at, name in enumerate(raw_feature_names(model, given))]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Several inputs would be named {repeated[0]!r}. Pass distinct feature_names.")
    return names


def _add_classes(graph: Graph, shares: str, labels: np.ndarray, suffix: str) -> None:
    likeliest = graph.apply("ArgMax", shares, axis=1, keepdims=0)  # the first, if several tie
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
