"""An ONNX graph under construction."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

ML = "ai.onnx.ml"
OPSETS = {"": 21, ML: 5}  # the earliest pair that has TreeEnsemble
ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")


def element_type(dtype: Any) -> int:
    """ONNX's number for a NumPy type. ``object`` stands for text."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Tensors are known by their names, which never clash with ``input_names``."""

    def __init__(self, input_names: Iterable[str]) -> None:
        self._taken = set(input_names)
        self._numbers = count()
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: list[Any] = []
        self._nodes: list[Any] = []

    def input(self, name: str, dtype: Any, row_shape: Sequence[int], about: str) -> str:
        self._inputs.append(
            helper.make_tensor_value_info(name, element_type(dtype), ["rows", *row_shape], about)
        )
        return name

    def output(self, name: str, tensor: str, dtype: Any, row_shape: Sequence[int]) -> None:
        name = self._unused(name)
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element_type(dtype), ["rows", *row_shape]))

    def constant(self, value: Any) -> str:
        name = self._unused(f"constant_{next(self._numbers)}")
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.apply_for(1, operator, *inputs, **attributes)[0]

    def apply_for(self, n_results: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        """Add an operator that has several results. An attribute that is an array becomes a tensor."""
        results = [self._unused(f"{operator}_{next(self._numbers)}") for _ in range(n_results)]
        for name, value in attributes.items():
            attributes[name] = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        domain = ML if operator in ML_OPERATORS else None
        self._nodes.append(helper.make_node(operator, inputs, results, domain=domain, **attributes))
        return results

    def pick(self, tensor: str, positions: Any, axis: int) -> str:
        """As ``numpy.take``, at fixed positions."""
        return self.apply("Gather", tensor, self.constant(np.asarray(positions, np.int64)), axis=axis)

    def model(self, name: str) -> ModelProto:
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="gputree")

    def _unused(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
