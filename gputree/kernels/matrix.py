"""A dense table as kernels read it, on either device."""

from typing import NamedTuple

import numpy as np

from gputree.kernels.jit.compile import inline
from gputree.problem import Array


class Matrix(NamedTuple):
    """A dense table in any order. One array is empty, so that one kernel serves both precisions."""

    singles: Array
    doubles: Array
    row_step: np.uint64
    column_step: np.uint64


def flat_cells(values: Array) -> tuple[Array, np.uint64, np.uint64]:
    """Any layout as one type of array, with the steps of its rows and columns. Rarely a copy."""
    size, on_host = values.itemsize, isinstance(values, np.ndarray)
    if any(stride < 0 or stride % size for stride in values.strides) or (
        on_host and not values.flags.aligned
    ):
        values = values.copy()
    row_step, column_step = (stride // size for stride in values.strides)
    span = (values.shape[0] - 1) * row_step + (values.shape[1] - 1) * column_step + 1
    if on_host:
        cells = np.lib.stride_tricks.as_strided(values, (span,), (size,), writeable=False)
    else:
        cells = type(values)((span,), values.dtype, values.data)
    return cells, np.uint64(row_step), np.uint64(column_step)


@inline
def value_at(matrix: Matrix, row: int, feature: int) -> float:
    at = np.uint64(row) * matrix.row_step + np.uint64(feature) * matrix.column_step
    return matrix.doubles[at] if len(matrix.doubles) else np.float64(matrix.singles[at])
