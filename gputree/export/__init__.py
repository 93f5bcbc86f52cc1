"""A fitted model as text, SQL, ONNX, pictures, an explanation, or scikit-learn's estimator."""

from gputree.export.onnx import export_onnx
from gputree.export.pictures.dot import export_graphviz
from gputree.export.pictures.plot import plot_pruning, plot_split_gains, plot_tree
from gputree.export.sql import export_sql
from gputree.export.text import export_text

__all__ = [
    "export_graphviz",
    "export_onnx",
    "export_sql",
    "export_text",
    "plot_pruning",
    "plot_split_gains",
    "plot_tree",
]
