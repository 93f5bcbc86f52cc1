"""Array namespaces, and the few operations that the array API lacks or that CuPy does slowly.

Everything here that writes by index goes through ``_put``, ``_put_max`` or ``_put_sum``.
"""

from __future__ import annotations

from typing import Any

import array_api_compat
import numpy as np

from gputree.problem import Array


def namespace(array: Array) -> Any:
    """The array-API namespace of an array; NumPy's for a plain number."""
    if isinstance(array, np.ndarray | np.generic | int | float):
        return np
    return array_api_compat.array_namespace(array)


def to_host(array: Array) -> np.ndarray:
    if array_api_compat.is_cupy_array(array):
        return array.get()
    return np.asarray(array) if namespace(array) is np else np.from_dlpack(array)


def beside(values: Any, other: Array) -> Array:
    """``values`` as an array on the device of ``other``."""
    return namespace(other).asarray(values, device=other.device)


def arange(count: int, other: Array) -> Array:
    """0 .. count - 1 as int64, on the device of ``other``."""
    xp = namespace(other)
    return xp.arange(count, dtype=xp.int64, device=other.device)


def widen(values: Array) -> Array:
    """Floats as float64, exactly: CuPy's own cast would flush float32 subnormals to zero."""
    xp = namespace(values)
    wide = xp.astype(values, xp.float64, copy=False)
    if values.dtype != xp.float32 or not array_api_compat.is_cupy_array(values):
        return wide
    bits = values.view(xp.int32)
    magnitude = bits & 0x7FFFFFFF
    return xp.where(magnitude < 1 << 23, xp.where(bits < 0, -magnitude, magnitude) * 2.0**-149, wide)


def prefix_sum(values: Array) -> Array:
    """The int64 sums of the first 0, 1, .. len(values) values.

    They may wrap around, which leaves the differences between them right.
    """
    xp = namespace(values)
    if not hasattr(values, "cumsum"):
        return xp.cumulative_sum(xp.astype(values, xp.int64), include_initial=True)
    sums = xp.empty(values.shape[0] + 1, dtype=xp.int64, device=values.device)
    sums[0] = 0
    values.cumsum(dtype=xp.int64, out=sums[1:])  # CuPy uses its fast scan only when given no axis
    return sums


def segment_sums(values: Array, bounds: Array) -> Array:
    """The sum of ``values[bounds[i] : bounds[i + 1]]`` for each i."""
    at_bounds = prefix_sum(values)[bounds]
    return at_bounds[1:] - at_bounds[:-1]


def segment_ids(bounds: Array, length: int) -> Array:
    """Which segment each place is in: bounds [0, 2, 2, 5] give [0, 0, 2, 2, 2]."""
    xp = namespace(bounds)
    if xp is np:
        return np.repeat(np.arange(len(bounds) - 1), bounds[1:] - bounds[:-1])
    return xp.astype(xp.searchsorted(bounds, arange(length, bounds), side="right"), xp.int64) - 1


def expand_ranges(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """The range that each element is from, and the elements, of ranges laid end to end."""
    bounds = prefix_sum(sizes)
    length = int(bounds[-1])
    owner = segment_ids(bounds, length)
    return owner, (starts - bounds[:-1])[owner] + arange(length, starts)


def where_true(mask: Array) -> Array:
    return namespace(mask).nonzero(mask)[0]


def scatter(index: Array, values: Array, size: int, fill: float) -> Array:
    """An array of ``fill`` with ``values`` at ``index``, which has no repeats."""
    result = namespace(values).full(size, fill, dtype=values.dtype, device=values.device)
    _put(result, index, values)
    return result


def _reduce_groups(kind: str, values: Array, group: Array, n_groups: int, empty: float) -> Array:
    xp = namespace(values)
    # A GPU's atomic updates of one address queue up, so each group gets several.
    lanes = 1 if xp is np else max(1, min(1024, values.shape[0] // (4 * n_groups)))
    result = xp.full(n_groups * lanes, empty, dtype=values.dtype, device=values.device)
    put, combine = (_put_max, xp.max) if kind == "max" else (_put_sum, xp.sum)
    put(result, group if lanes == 1 else group * lanes + arange(values.shape[0], group) % lanes, values)
    return result if lanes == 1 else combine(xp.reshape(result, (n_groups, lanes)), axis=1)


def group_sums(values: Array | None, group: Array, n_groups: int) -> Array:
    """The sum of each group's int64 values; None counts the members."""
    xp = namespace(group)
    if values is None and xp is np:
        return np.bincount(group, minlength=n_groups)
    return _reduce_groups("sum", xp.ones_like(group) if values is None else values, group, n_groups, 0)


def group_max(values: Array, group: Array, n_groups: int) -> Array:
    """The largest float64 value of each group, or -inf. No value is NaN."""
    return _reduce_groups("max", values, group, n_groups, -np.inf)


def group_min(values: Array, group: Array, n_groups: int) -> Array:
    return -group_max(-values, group, n_groups)


def sort_with(keys: Array, n_keys: int, payload: Array, n_payloads: int) -> tuple[Array, Array]:
    """Sort int64 keys below ``n_keys``, each with a payload below ``n_payloads``.

    Equal keys must come with ascending payloads, and keep that order.
    """
    xp = namespace(keys)
    shift = n_payloads.bit_length()
    if n_keys.bit_length() + shift > 63:
        order = xp.argsort(keys, stable=True)
        return keys[order], payload[order]
    packed = xp.sort((keys << shift) | payload, stable=False)  # several times as fast as argsort
    return packed >> shift, packed & ((1 << shift) - 1)


def frexp(values: Array) -> tuple[Array, Array]:
    return namespace(values).frexp(values)


def _put(target: Array, index: Array, values: Array) -> None:
    target[index] = values


def _put_max(target: Array, index: Array, values: Array) -> None:
    namespace(target).maximum.at(target, index, values)


def _put_sum(target: Array, index: Array, values: Array) -> None:
    # CuPy adds 64-bit integers atomically only as unsigned ones, which have the same bits.
    namespace(target).add.at(target.view(np.uint64), index, values.view(np.uint64))
