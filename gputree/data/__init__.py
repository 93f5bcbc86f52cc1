"""Users' tables, targets and weights, validated and turned into numbers. Input is never modified.

``containers``, ``frames`` and ``records`` unwrap what the user passed into arrays and ``fields``.
``encoding`` decides what a field means and encodes it, with ``floats`` keeping the numbers exact,
``categories`` matching labels, and ``text_numbers`` and ``text_times`` telling what text spells. ``tables``
and ``targets`` put these steps together.
"""

from gputree.data.schema import Column, Schema
from gputree.data.tables import read_rows, read_table
from gputree.data.targets import read_labels, read_target, read_weights

__all__ = ["Column", "Schema", "read_labels", "read_rows", "read_table", "read_target", "read_weights"]
