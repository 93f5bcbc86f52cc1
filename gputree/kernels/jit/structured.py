"""Arrays of records on a device."""

from dataclasses import dataclass

import numpy as np

from gputree.problem import Array


@dataclass
class Structured:
    """An argument that a kernel sees as an array of records, which CuPy does not hold."""

    words: Array  # a row of int64 for each
    dtype: np.dtype
