"""Listing, row by row, the unusual cells of sparse tables and of mostly constant columns. See ``tails.py``.

As with buckets, how the bins are chosen affects only speed.
"""

from typing import Any

import numpy as np

from gputree.kernels.cpu.workspace import Buckets, Tails
from gputree.kernels.jit.compile import Kernel
from gputree.kernels.jit.numba_internals import section
from gputree.kernels.jit.simd import WIDTH, bits, load, lowest_bit
from gputree.runtime.threads import run_items

RARE = 16  # cells in a sparse tail that are not worth telling apart
USUAL_SHARE = 0.75  # of a dense column's rows
LEAST_COLUMNS, LEAST_ROWS = 12, 1000  # of a dense table, to repay the listing
SAMPLE_ROWS = 128
SUMS_PER_CELL, FREE_SUMS = 8, 1 << 20  # with more bins x channels, the tails would outweigh the table


def no_tails(n_features: int) -> Tails:
    none = np.empty(0, np.int64)
    return Tails(np.arange(n_features), none, none, np.empty(0, np.uint32), none, np.empty(0), none > 0)


def sparse_tails(table: Any, values: np.ndarray, n_channels: int) -> Tails:
    """``table`` is CSC, and ``values`` its entries as float64."""
    features = np.arange(table.shape[1])
    tails = _make_bins(features, features, table.indptr, values, np.zeros(len(features)), RARE)
    if len(tails.feature) * n_channels > min(SUMS_PER_CELL * table.nnz + FREE_SUMS, 2**32):
        return no_tails(len(features))
    by_row = type(table)((tails.bins, table.indices, table.indptr), table.shape).tocsr()
    offsets = by_row.indptr.astype(np.int64)
    return tails._replace(starts=offsets[:-1], stops=offsets[1:], bins=np.pad(by_row.data, (0, WIDTH)))


def dense_tails(buckets: Buckets, n_categories: np.ndarray, n_channels: int, n_threads: int) -> Tails:
    codes, n_features = buckets.codes[:-WIDTH], len(n_categories)
    chosen = np.flatnonzero(buckets.exact & ~buckets.missing & (n_categories == 0))
    if len(codes) < LEAST_ROWS or len(chosen) < LEAST_COLUMNS:
        return no_tails(n_features)
    sample = codes[:: len(codes) // SAMPLE_ROWS | 1, chosen]
    usual = np.sort(sample[:9], axis=0)[4]  # a code that most rows have is almost surely the median of a few
    mostly_usual = np.count_nonzero(sample == usual, axis=0) >= USUAL_SHARE * len(sample)
    chosen, usual = chosen[mostly_usual], usual[mostly_usual]
    if len(chosen) < max(LEAST_COLUMNS, n_features // 2) or len(chosen) * n_channels > FREE_SUMS:
        return no_tails(n_features)

    # Bin each column's distinct values, and then look up the cells by their codes.
    distinct = buckets.low[chosen, : buckets.last_code[chosen].max() + 1]
    offsets = np.arange(len(chosen) + 1) * distinct.shape[1]
    usual_values = buckets.low[chosen, usual]
    tails = _make_bins(np.arange(n_features), chosen, offsets, distinct.ravel(), usual_values, 0)
    bin_of = np.zeros((n_features, distinct.shape[1]), np.uint32)
    usual_codes, masks = np.zeros((2, n_features + WIDTH), np.uint8)
    bin_of[chosen], usual_codes[chosen], masks[chosen] = tails.bins.reshape(distinct.shape), usual, 255
    starts, stops = np.empty((2, len(codes)), np.int64)
    bins = np.empty(codes.size + WIDTH, np.uint32)  # most of its pages are never touched
    tails = tails._replace(starts=starts, stops=stops, bins=bins)
    cuts = np.linspace(0, len(codes), n_threads + 1).astype(int)
    arrays = tails, buckets.codes, usual_codes, masks, bin_of
    run_items(lambda part, _: _list_rows.run(*arrays, *cuts[part : part + 2]), n_threads, n_threads)
    return tails


def _make_bins(
    features: np.ndarray, chosen: np.ndarray, offsets: np.ndarray, values: np.ndarray, usual: np.ndarray,
    rare: int,
) -> Tails:  # fmt: skip
    """Tails with a bin for each of ``values``, of which feature ``chosen[i]``'s start at ``offsets[i]``."""
    n_octets = 1 + min(2 * len(chosen), len(values))
    tails = no_tails(0)._replace(
        bins=np.zeros(len(values), np.uint32),
        feature=np.empty(n_octets * WIDTH, np.int64),
        mixed=np.zeros(n_octets * WIDTH),
        is_ladder=np.zeros(n_octets, bool),
    )
    is_plain, offsets = np.ones(len(features), bool), offsets.astype(np.int64)
    n_bins = _bin_tails.run(tails, is_plain, chosen, offsets, values, usual, rare, np.empty(WIDTH))
    return tails._replace(
        plain=features[is_plain],
        feature=tails.feature[:n_bins],
        mixed=tails.mixed[:n_bins],
        is_ladder=tails.is_ladder[: n_bins // WIDTH],
    )


@Kernel
def _bin_tails(
    tails: Tails, is_plain: np.ndarray, chosen: np.ndarray, offsets: np.ndarray,
    values: np.ndarray, usual: np.ndarray, rare: int, seen: np.ndarray,
) -> int:  # fmt: skip
    """Returns the number of bins. Infinite values are padding, and features with NaN stay plain."""
    n_bins = single = WIDTH
    for index, feature in enumerate(chosen):
        column, bins = values[offsets[index] : offsets[index + 1]], tails.bins[offsets[index] :]
        any_missing = any_below = False
        for cell in range(len(column)):
            any_missing |= column[cell] != column[cell]
            any_below |= column[cell] < usual[index]
        is_plain[feature] = any_missing
        if any_missing:
            continue
        for sign in (1.0, -1.0):
            if sign < 0.0 and not any_below:
                break
            start = sign * usual[index]
            count, nearest, farthest, total = _measure_tail(column, sign, start)
            if not count:
                continue
            # Counts get a step of 1, and a long tail must not crowd the rest into one bin.
            mean_step = max((total / count - nearest) / 3, nearest - start)
            step = min((farthest - nearest) / (WIDTH - 1), mean_step)
            if nearest < farthest and count > rare:
                first, last, n_bins = n_bins, WIDTH - 1, n_bins + WIDTH
                tails.is_ladder[first // WIDTH] = True
            else:
                if single % WIDTH == 0:
                    single, n_bins = n_bins, n_bins + WIDTH
                first, last, single = single, 0, single + 1
            for lane in range(last + 1):
                tails.feature[first + lane], seen[lane] = feature, np.nan
            scale = 1.0 / step
            for cell in range(len(column)):
                value = sign * column[cell]
                if start < value < np.inf:
                    position = (value - nearest) * scale + 0.5
                    lane = last - (int(position) if position < last else last)
                    bins[cell] = first + lane
                    if value != seen[lane]:
                        tails.mixed[first + lane], seen[lane] = seen[lane] == seen[lane], value
    return n_bins


@section
def _measure_tail(column: np.ndarray, sign: float, start: float) -> tuple[int, float, float, float]:
    count, nearest, farthest, total = 0, np.inf, -np.inf, 0.0
    for cell in range(len(column)):
        value = sign * column[cell]
        if start < value < np.inf:
            count, total = count + 1, total + value
            nearest, farthest = value if value < nearest else nearest, value if value > farthest else farthest
    return count, nearest, farthest, total


@Kernel
def _list_rows(
    tails: Tails, codes: np.ndarray, usual: np.ndarray, masks: np.ndarray, bin_of: np.ndarray, first: int,
    last: int,
) -> None:  # fmt: skip
    """By feature: its ``usual`` code, 255 in ``masks`` if it has tails, and the bin of each code."""
    bins, count = tails.bins, np.uint64(first * len(bin_of))
    for row in range(first, last):
        tails.starts[row], own = count, codes[row]
        for at in range(0, len(own), WIDTH):
            changes = (load(codes, row * len(own) + at) ^ load(usual, at)) & load(masks, at)
            unusual = bits(changes > np.uint8(0))
            while unusual:
                feature, unusual = np.uint64(at + lowest_bit(unusual)), unusual & (unusual - 1)
                bins[count], count = bin_of[feature, own[feature]], count + np.uint64(1)
        tails.stops[row] = count
