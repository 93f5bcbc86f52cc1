"""Lists, arrays of any library and sparse matrices, as the few array types that the rest understands."""

from typing import Any

import array_api_compat
import numpy as np
from scipy import sparse

from gputree.data.fields import Field, from_array
from gputree.problem import Array
from gputree.runtime.devices import INSTALL

_DLPACK_CUDA = (2, 13)  # device and managed memory
_NUMBER_TYPES = (int, float, np.integer, np.floating, np.bool_)


def as_array(values: Any, name: str) -> Array:
    """A NumPy array, masked only if some value is; or for input on a GPU, a CuPy array of the same memory."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ndarray):
        return values if values.dtype.names is None and np.ma.is_masked(values) else _unmasked(values)
    if isinstance(values, list | tuple):
        return _from_list(values, name)
    if hasattr(values, "__array_namespace__") and array_api_compat.is_array_api_strict_namespace(
        values.__array_namespace__()
    ):
        return values
    if hasattr(values, "requires_grad"):  # PyTorch exports no tensor that autograd is tracking
        values = values.detach()
    if hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] in _DLPACK_CUDA:
        return values if array_api_compat.is_cupy_array(values) else _cupy(name).from_dlpack(values)
    if hasattr(values, "__cuda_array_interface__"):
        return _cupy(name).asarray(values)
    return np.asarray(values)


def as_field(name: str, values: Array) -> Field:
    if isinstance(values, np.ma.MaskedArray):
        return from_array(name, np.asarray(values), np.ma.getmaskarray(values))
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    return from_array(name, values)


def canonical_sparse(matrix: Any, layout: str) -> Any:
    """A "csr" or "csc" array with sorted, distinct and valid indices. It shares memory where it can."""
    try:  # SciPy trusts indices, and caches its checks on an object, so check a fresh one
        if matrix.format in ("csr", "csc"):
            parts = tuple(map(np.ascontiguousarray, (matrix.data, matrix.indices, matrix.indptr)))
            matrix = getattr(sparse, f"{matrix.format}_array")(parts, shape=matrix.shape)
            matrix.check_format(full_check=True)
            if matrix.nnz == 0 and matrix.indptr.any():
                raise ValueError("indptr must be a non-decreasing sequence")
        else:
            matrix = matrix.tocoo()
            matrix = sparse.coo_array((matrix.data, matrix.coords), shape=matrix.shape)
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}.") from None
    matrix = matrix.asformat(layout)
    matrix.has_canonical_format = _ascend(matrix.indices, matrix.indptr)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _ascend(indices: np.ndarray, bounds: np.ndarray) -> bool:
    """Whether indices rise strictly between bounds. SciPy's own test takes four times as long."""
    rises = np.empty(len(indices) + 1, dtype=bool)
    np.greater(indices[1:], indices[:-1], out=rises[1:-1])
    rises[bounds] = True
    return bool(rises[: bounds[-1]].all())


def _unmasked(values: np.ndarray) -> np.ndarray:
    """A plain view of a subclass. Records keep their mask, which applies field by field."""
    return values if values.dtype.names else np.asarray(values)


def _from_list(items: Any, name: str) -> np.ndarray:
    """NumPy's own guess would turn numbers beside text into text, and round large integers beside floats."""
    ragged = f"{name} is ragged: its rows must all have the same length."
    try:
        if items and all(isinstance(item, np.ndarray) for item in items):
            if len({item.dtype for item in items}) == 1:
                return np.ma.stack(items) if any(map(np.ma.is_masked, items)) else np.asarray(items)
            items = [list(item) for item in items]
        cells = np.array(items, dtype=object)
    except ValueError:
        raise ValueError(ragged) from None
    types = set(map(type, cells.flat))
    if cells.ndim == 1 and any(issubclass(each, list | tuple | np.ndarray) for each in types):
        raise ValueError(ragged)
    return cells if (numbers := exact_array(items, types)) is None else numbers


def exact_array(items: Any, types: set[type]) -> np.ndarray | None:
    """Numbers of these types as NumPy's guess, unless that may round an integer."""
    if not are_numbers(types):
        return None
    numbers = np.array(items)
    if numbers.dtype.kind != "f" or all(issubclass(each, float | np.floating) for each in types):
        return numbers
    return None if (np.abs(numbers) >= np.float64(2**53)).any() else numbers


def are_numbers(types: set[type]) -> bool:
    return all(issubclass(each, _NUMBER_TYPES) and each is not np.timedelta64 for each in types)


def _cupy(name: str) -> Any:
    try:
        import cupy
    except ImportError:
        raise TypeError(
            f"{name} is on a GPU, and reading it there needs CuPy. Move it to the CPU, or run {INSTALL}."
        ) from None
    return cupy
