"""Replacing each value of a table by its rank among its column's distinct values."""

from typing import NamedTuple

import numpy as np

from gputree.formulas.elementwise import where
from gputree.growth.array.blocks import CELLS_IN_FLIGHT, DEVICE_BLOCK_CELLS, HOST_BLOCK_CELLS
from gputree.problem import Array
from gputree.runtime import backend
from gputree.runtime.backend import arange, flat, gather, namespace, prefix_sum, scatter, sort_with, to_host
from gputree.runtime.threads import run_items

NAN_BITS = 2**31 - 1


class Ranked(NamedTuple):
    ranks: Array  # (features, rows), int32 or narrower. Missing values come after all others.
    n_values: np.ndarray  # per feature, on the host: the distinct values, not counting missing ones
    has_missing: np.ndarray


def ordered_bits(bits: Array) -> Array:
    """From float32 bits, integers in the values' order: one for both zeros, and NAN_BITS for any NaN."""
    magnitude = bits & 0x7FFFFFFF
    return where(magnitude > 0x7F800000, NAN_BITS, where(bits < 0, -magnitude, magnitude))


def rank_columns(values: Array, n_threads: int) -> Ranked:
    xp, (n_rows, n_features) = namespace(values), values.shape
    ranks = xp.empty((n_features, n_rows), dtype=xp.int32, device=values.device)
    step = max(1, (HOST_BLOCK_CELLS if xp is np else DEVICE_BLOCK_CELLS) // n_rows)

    def rank_group(group: int, _: int) -> tuple[Array, Array]:
        features = slice(group * step, min((group + 1) * step, n_features))
        columns = xp.reshape(flat(values[:, features].T), (-1, n_rows))  # each one contiguous
        counted = _count_ranks(columns) if xp is np else None
        ranks[features, :], n_ranks = counted or _sort_ranks(columns)
        return n_ranks, xp.any(xp.isnan(columns), axis=1)

    n_threads = min(n_threads, max(1, CELLS_IN_FLIGHT // (step * n_rows)))
    groups = run_items(rank_group, -(-n_features // step), n_threads)
    n_ranks, has_missing = (to_host(xp.concat(field)) for field in zip(*groups, strict=True))
    if xp is np:  # narrow ranks stay in the cache
        ranks = ranks.astype(np.min_scalar_type(-int(n_ranks.max())), copy=False)
    return Ranked(ranks, n_ranks - has_missing, has_missing)


def _count_ranks(columns: np.ndarray) -> tuple[Array, Array] | None:
    """Without a sort, if the columns hold only whole numbers in a narrow range."""
    low = columns.min(axis=1, keepdims=True)
    span = float(columns.max()) - float(low.min())
    if not span <= min(columns.shape[1], 1 << 24) or (columns != np.floor(columns)).any():
        return None
    first_bin = np.arange(len(columns) + 1) * (int(span) + 1)
    bins = (columns - low).astype(np.int64) + first_bin[:-1, None]
    before = prefix_sum(np.bincount(bins.ravel(), minlength=first_bin[-1]) > 0)
    return gather(before, bins) - before[first_bin[:-1], None], np.diff(before[first_bin])


def _sort_ranks(columns: Array) -> tuple[Array, Array]:
    """The ranks, and how many each column has."""
    xp, (n_columns, n_rows) = namespace(columns), columns.shape
    column = arange(n_columns, columns)[:, None]
    starts = column * n_rows
    if columns.dtype == xp.float32:
        keys = (column << 32) + NAN_BITS + ordered_bits(backend.float_bits(columns))
        keys, rows = sort_with(keys, n_columns << 32, arange(n_rows, columns), n_rows)
        order = flat(xp.reshape(rows, columns.shape) + starts)
    else:  # too wide to be sorted along with anything else
        columns = where(xp.isnan(columns), np.inf, columns)
        order = flat(xp.stack([xp.argsort(columns[at, :], stable=False) for at in range(n_columns)]) + starts)
        keys = gather(flat(columns), order)
    rank = xp.reshape(prefix_sum(keys[1:] != keys[:-1]), columns.shape)
    rank = xp.astype(rank - rank[:, :1], xp.int32)
    n_ranks = xp.astype(rank[:, -1], xp.int64) + 1
    return xp.reshape(scatter(order, flat(rank), order.shape[0]), columns.shape), n_ranks
