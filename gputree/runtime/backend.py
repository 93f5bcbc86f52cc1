"""Array namespaces, and the few operations that the array API lacks or that CuPy does slowly.

Everything here that writes by index goes through ``_put``, ``_put_max`` or ``_put_sum``.
"""

import math
from functools import cache
from typing import Any

import array_api_compat
import numpy as np

from gputree.problem import Array

_ON_HOST = (np.ndarray, np.generic, int, float)
_SIGN, _MINUS_INFINITY_KEY = -(1 << 63), (1 << 52) - 1


def namespace(array: Array) -> Any:
    """The array-API namespace of an array; NumPy's for a plain number."""
    if isinstance(array, _ON_HOST):
        return np
    return array_api_compat.array_namespace(array)


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each block's temporary arrays to the system, and faulting them in again.

    It keeps twice the size of the largest allocation, up to 32 MiB, that it has seen freed.
    """
    np.empty(31 << 20, np.uint8)


def to_host(array: Array) -> np.ndarray:
    if array_api_compat.is_cupy_array(array):
        return array.get(order="A")
    return np.asarray(array) if namespace(array) is np else np.from_dlpack(array)


def to_device_of(values: Any, other: Array) -> Array:
    """``values`` as an array on the device of ``other``."""
    xp = namespace(other)
    return to_host(values) if xp is np else xp.asarray(values, device=other.device)


def arange(count: int, other: Array) -> Array:
    """0 .. count - 1 as int64, on the device of ``other``."""
    xp = namespace(other)
    return xp.arange(count, dtype=xp.int64, device=other.device)


def flat(array: Array) -> Array:
    return array.ravel() if isinstance(array, np.ndarray) else namespace(array).reshape(array, (-1,))


def gather(values: Array, index: Array) -> Array:
    """``values[..., index]``, which NumPy does more slowly. One of the two is flat."""
    if isinstance(values, np.ndarray):
        return values.take(index, -1, mode="wrap")  # twice as fast as the mode that checks each index
    return values[index] if values.ndim == 1 else namespace(values).take(values, index, axis=1)


def repeated(values: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast to a shape, and flattened."""
    if values.size == math.prod(shape):
        return flat(values)
    if not isinstance(values, np.ndarray):
        return flat(namespace(values).broadcast_to(values, shape))
    result = np.empty(shape, values.dtype)  # in a fraction of the time that broadcast_to takes to start
    result[...] = values
    return result.ravel()


def transposed(matrix: Array) -> Array:
    """In C order."""
    return namespace(matrix).reshape(flat(matrix.T), matrix.shape[::-1])


def stacked(parts: list[Array]) -> Array:
    """A matrix of these rows and matrices. A single one is not copied."""
    matrices = [part[None, :] if part.ndim == 1 else part for part in parts]
    return matrices[0] if len(parts) == 1 else namespace(parts[0]).concat(matrices)


def add_in_order(total: Array, terms: Array) -> Array:
    """Add a row of floats, or a matrix's rows one after another. The terms may be overwritten."""
    if terms.ndim == 1:
        return total + terms
    if isinstance(terms, np.ndarray) and terms.shape[1] > 1 and terms.flags.c_contiguous:
        terms[0] += total
        return np.add.reduce(terms)  # which sums pairwise only along the axis that is contiguous
    return sum((terms[row, :] for row in range(terms.shape[0])), total)


def widen(values: Array) -> Array:
    """Floats as float64, exactly: CuPy's own cast would flush float32 subnormals to zero."""
    xp = namespace(values)
    wide = xp.astype(values, xp.float64, copy=False)
    if values.dtype != xp.float32 or xp is np:
        return wide
    bits = float_bits(values)
    magnitude = bits & 0x7FFFFFFF
    subnormal = xp.astype(xp.where(bits < 0, -magnitude, magnitude), xp.float64) * 2.0**-149
    return xp.where(magnitude < 1 << 23, subnormal, wide)


def prefix_sum(values: Array) -> Array:
    """The int64 sums of the first 0, 1, .. len(values) values, along the last axis.

    They may wrap around, which leaves the differences between them right.
    """
    xp = namespace(values)
    if values.ndim > 1:
        if xp is not np:
            return xp.cumulative_sum(xp.astype(values, xp.int64), axis=1, include_initial=True)
        sums = np.empty((values.shape[0], values.shape[1] + 1), np.int64)
        sums[:, 0] = 0
        values.cumsum(1, np.int64, sums[:, 1:])
        return sums
    if not hasattr(values, "cumsum"):
        return xp.cumulative_sum(xp.astype(values, xp.int64), include_initial=True)
    sums = xp.empty(values.shape[0] + 1, dtype=xp.int64, device=values.device)
    sums[0] = 0
    values.cumsum(dtype=xp.int64, out=sums[1:])  # CuPy uses its fast scan only when given no axis
    return sums


def segment_ids(offsets: Array, length: int) -> Array:
    """Which segment each place is in: offsets [0, 2, 2, 5] give [0, 0, 2, 2, 2]."""
    xp = namespace(offsets)
    if xp is np:
        return np.repeat(np.arange(len(offsets) - 1), offsets[1:] - offsets[:-1])
    return xp.searchsorted(offsets[1:], arange(length, offsets), side="right")


def run_offsets(keys: Array) -> Array:
    """Where each run of equal keys starts, and where the last ends."""
    xp = namespace(keys)
    is_edge = xp.ones(keys.shape[0] + 1, dtype=xp.bool, device=keys.device)
    is_edge[1:-1] = keys[1:] != keys[:-1]
    return where_true(is_edge)


def trues_first(mask: Array) -> Array:
    """The order that puts the true elements before the false ones, and otherwise moves none."""
    xp = namespace(mask)
    if xp is np:
        return np.concatenate([where_true(mask), where_true(~mask)])
    index, before = arange(mask.shape[0], mask), prefix_sum(mask)
    return scatter(xp.where(mask, before[:-1], index - before[:-1] + before[-1]), index, mask.shape[0])


def where_true(mask: Array) -> Array:
    return namespace(mask).nonzero(mask)[0]


def scatter(index: Array, values: Array, size: int, fill: float | None = None) -> Array:
    """An array of ``fill`` with ``values`` at ``index``, which has no repeats. None if it has no gaps."""
    xp, layout = namespace(values), {"dtype": values.dtype, "device": values.device}
    result = xp.empty(size, **layout) if fill is None else xp.full(size, fill, **layout)
    _put(result, index, values)
    return result


def _reduce_groups(kind: str, values: Array, group: Array, n_groups: int, empty: int) -> Array:
    """A device's sum or max of uint64 values, the one 64-bit integer that all of CuPy's atomics take."""
    xp, count = namespace(values), values.shape[0]
    # Atomic updates of one address queue up, so each group gets several.
    copies = max(1, min(1024, count // (4 * n_groups)))
    result = xp.full(n_groups * copies, empty, dtype=xp.uint64, device=values.device)
    put, combine = (_put_max, xp.max) if kind == "max" else (_put_sum, xp.sum)
    index = group if copies == 1 else group * copies + arange(count, group) % copies
    put(result, index, _view(values, np.uint64))
    return _view(result if copies == 1 else combine(xp.reshape(result, (n_groups, copies)), axis=1), np.int64)


def group_sums(values: Array | None, group: Array, n_groups: int) -> Array:
    """The sum of each group's int64 values, which broadcast to ``group``. None counts the members."""
    xp = namespace(group)
    if values is None and xp is np:
        return np.bincount(flat(group), minlength=n_groups)
    values = repeated(xp.ones_like(group) if values is None else values, group.shape)
    if xp is not np:
        return _reduce_groups("sum", values, flat(group), n_groups, 0)
    _put_sum(sums := np.zeros(n_groups, np.int64), flat(group), values)
    return sums


def group_max(values: Array, group: Array, n_groups: int) -> Array:
    """The largest float64 value of each group, or -inf. No value is NaN."""
    if namespace(values) is np:
        _put_max(largest := np.full(n_groups, -np.inf), group, values)
        return largest
    # CuPy's atomic max rounds float64 to float32. With a positive float's sign bit flipped, and all of a
    # negative one's bits, they are unsigned integers in the same order.
    bits = _view(values, np.int64)
    keys = _reduce_groups("max", bits ^ (bits >> 63 | _SIGN), group, n_groups, _MINUS_INFINITY_KEY)
    return _view(keys ^ (~keys >> 63 | _SIGN), np.float64)


def group_min(values: Array, group: Array, n_groups: int) -> Array:
    return -group_max(-values, group, n_groups)


def sort_with(keys: Array, n_keys: int, payload: Array, n_payloads: int) -> tuple[Array, Array]:
    """Flatten and sort integer keys below ``n_keys``, each with a payload below ``n_payloads``.

    The payloads broadcast to the keys. Those of equal keys come out ascending if they went in so.
    """
    xp = namespace(keys)
    shift = (n_payloads - 1).bit_length()
    n_bits = n_keys.bit_length() + shift
    if n_bits > 63:
        order = xp.argsort(flat(keys), stable=True)
        return flat(keys)[order], flat(xp.broadcast_to(payload, keys.shape))[order]
    # Sorting the two as one number is several times as fast as argsort.
    dtype = xp.int32 if n_bits < 32 else xp.int64
    packed = xp.astype(keys, dtype, copy=False) << shift
    packed |= xp.astype(payload, dtype, copy=False)
    packed = sort(flat(packed))
    return packed >> shift, packed & ((1 << shift) - 1)


def float_bits(values: Array) -> Array:
    """float32 values' bits, as int32 and without a copy."""
    return _view(values, np.int32)


def from_bits(bits: Array) -> Array:
    """The float64 values with these int64 bits."""
    return _view(bits, np.float64)


def frexp(values: Array) -> tuple[Array, Array]:
    return namespace(values).frexp(values)


def sort(values: Array) -> Array:
    """In place, where the library can."""
    if not hasattr(values, "sort"):
        return namespace(values).sort(values)
    values.sort()
    return values


def _view(values: Array, dtype: type) -> Array:
    return values.view(dtype)


def _put(target: Array, index: Array, values: Array) -> None:
    target[index] = values


def _put_max(target: Array, index: Array, values: Array) -> None:
    namespace(target).maximum.at(target, index, values)


def _put_sum(target: Array, index: Array, values: Array) -> None:
    namespace(target).add.at(target, index, values)
