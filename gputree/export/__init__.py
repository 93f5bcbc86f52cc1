"""Text, pictures, conversion and model files."""

from gputree.export.dot import export_graphviz
from gputree.export.files import load, save
from gputree.export.plot import plot_split_gains, plot_tree
from gputree.export.sql import export_sql
from gputree.export.text import export_text

__all__ = ["export_graphviz", "export_sql", "export_text", "load", "plot_split_gains", "plot_tree", "save"]
