"""Taking values out of a record that may be damaged. A fault is a ``ValueError`` that ``refusing`` words."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gputree.problem import MAX_ROWS

type Record = dict[str, Any]


@contextmanager
def refusing(source: str) -> Iterator[None]:
    """Turn whatever a damaged record causes into one kind of error."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
        raise ValueError(f"Cannot load {source}: {cause}.") from error


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def read_count(record: Record, name: str, most: float = MAX_ROWS) -> int:
    value = record[name]
    require(isinstance(value, int | np.integer) and 0 < value <= most, f"the count of {name} is out of range")
    return int(value)


def read_array(record: Record, name: str, kind: str, *shape: int) -> np.ndarray:
    """An array, checked for its shape and kind of number. Floats are widened to 64 bits."""
    array = base = record[name]
    fits = isinstance(array, np.ndarray) and array.dtype.kind == kind and array.shape == shape
    require(fits, f"the array {name} has the wrong type or shape")
    while isinstance(base, np.ndarray):
        base = base.base
    # Whatever joblib made of it, a kernel is compiled for one kind of array. A read-only one is copied in
    # case it maps a file that can change, unless it lies in bytes.
    dtype = np.float64 if kind == "f" else array.dtype.newbyteorder("=")
    is_safe = array.flags.aligned and (array.flags.writeable or isinstance(base, bytes))
    return np.array(array, dtype, order="C", copy=None if is_safe else True)


def read_vector(record: Record, name: str, kind: str, length: int | None = None) -> np.ndarray:
    """``read_array`` for one dimension, as a writable array of 64 bits. Without ``length``, any will do."""
    vector = read_array(record, name, kind, len(record[name]) if length is None else length)
    return np.require(vector, f"{kind}8", ["W"])
