"""A fitted model in ONNX. This is the only one of the onnx files that needs no extra."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from gputree.fitted import Fitted

if TYPE_CHECKING:
    from onnx import ModelProto


def export_onnx(model: Fitted, *, feature_names: Iterable[Any] | None = None) -> ModelProto:
    """Return an ONNX model that onnxruntime runs to a fitted model's predictions.

    A model that was fitted on an array takes one matrix, ``X``. One fitted on a frame, or given
    ``feature_names``, takes a vector for each column. Text labels are strings, and all else is float64 with
    NaN for missing values; times count microseconds since 1970.

    A classifier gives ``label`` and ``probabilities``, or ``label_0``, ``probabilities_0``, .. for several
    outputs. A boosted one also gives ``scores``, its ``decision_function``. A regressor gives ``prediction``.
    Needs the ``onnx`` extra.
    """
    if find_spec("onnx") is None:
        raise ImportError("export_onnx needs the onnx package. Install it with: pip install onnx")
    from gputree.export.onnx_model import onnx_model

    return onnx_model(model, feature_names)
