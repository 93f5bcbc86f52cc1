"""A table coded for hundreds of trees, which repay more preparation than one does. It affects only speed.

A *bundle* is some features whose rows have at most 256 combinations of codes, so that one byte and one
addition serve them all. And the rows of each bucket that holds several values are sorted, once.
"""

from typing import NamedTuple

import numpy as np

from gputree.kernels.cpu.sorting import sort_cells
from gputree.kernels.cpu.workspace import Buckets
from gputree.kernels.jit.compile import Kernel
from gputree.kernels.jit.simd import WIDTH
from gputree.kernels.matrix import Matrix, value_at
from gputree.problem import Table
from gputree.runtime.threads import run_items

N_CODES = 256
TRIED_BUNDLES, TRIED_ROWS = 6, 2048  # for each feature: the latest bundles, first on a sample of the rows


class Bundles(NamedTuple):
    by_row: np.ndarray  # (rows + WIDTH, bundles) uint8, with rows to spare like ``Buckets.codes``
    by_bundle: np.ndarray  # (bundles, rows): the same codes
    n_codes: np.ndarray  # per bundle
    bundle_of: np.ndarray  # per feature
    members: np.ndarray  # the features, bundle by bundle. One that is alone has its bundle's codes
    first_member: np.ndarray  # (bundles + 1,)
    first_bin: np.ndarray  # (features + 1,): of each feature in a histogram
    code_of: np.ndarray  # (features, N_CODES) uint8: its code for each of its bundle's
    sorted_rows: np.ndarray  # uint32, feature by feature and bucket by bucket
    sorted_starts: np.ndarray  # (features, N_CODES + 1): each bucket's range of those; empty for one value


class _Bundle(NamedTuple):
    codes: np.ndarray
    n_codes: int
    code_of: dict[int, np.ndarray]  # by feature


def make_bundles(table: Table, matrix: Matrix, buckets: Buckets, most_codes: int, n_threads: int) -> Bundles:
    """Features share a bundle only up to ``most_codes``, since each must read all those in every node."""
    n_rows, n_features = table.values.shape
    columns = np.ascontiguousarray(buckets.codes[:n_rows].T)
    sizes = buckets.last_code + 1
    bundles: list[_Bundle] = []
    for feature in np.argsort(-sizes, kind="stable").tolist():
        own = _Bundle(columns[feature], int(sizes[feature]), {feature: np.arange(N_CODES)})
        tried = range(len(bundles))[-TRIED_BUNDLES:] if buckets.exact[feature] else ()
        for at in tried:
            if buckets.exact[min(bundles[at].code_of)] and (both := _joined(bundles[at], own, most_codes)):
                bundles[at] = both
                break
        else:
            bundles.append(own)

    bundles = [each for first in range(n_threads) for each in bundles[first::n_threads]]  # large ones for all
    bundle_of, code_of = np.empty(n_features, np.int64), np.zeros((n_features, N_CODES), np.uint8)
    for number, bundle in enumerate(bundles):
        for feature, codes in bundle.code_of.items():
            bundle_of[feature], code_of[feature, : len(codes)] = number, codes
    by_bundle, by_row = (
        np.stack([each.codes for each in bundles]),
        np.zeros((n_rows + WIDTH, len(bundles)), np.uint8),
    )
    by_row[:n_rows] = by_bundle.T
    return Bundles(
        by_row, by_bundle, np.array([each.n_codes for each in bundles]), bundle_of, bundle_of.argsort(),
        np.append(0, np.bincount(bundle_of).cumsum()), np.append(0, sizes.cumsum()), code_of,
        *_presorted(table, matrix, buckets, columns, n_threads),
    )  # fmt: skip


def _joined(first: _Bundle, second: _Bundle, most_codes: int) -> _Bundle | None:
    for rows in slice(None, None, len(first.codes) // TRIED_ROWS | 1), slice(None):
        pairs = first.codes[rows].astype(np.intp) * second.n_codes + second.codes[rows]
        is_seen = np.bincount(pairs) > 0
        if len(seen := np.flatnonzero(is_seen)) > most_codes:
            return None
    sides = zip((first, second), divmod(seen, second.n_codes), strict=True)
    code_of = {feature: codes[own] for side, own in sides for feature, codes in side.code_of.items()}
    return _Bundle((is_seen.cumsum() - 1).astype(np.uint8).take(pairs), len(seen), code_of)


def _presorted(
    table: Table, matrix: Matrix, buckets: Buckets, columns: np.ndarray, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    features = np.flatnonzero(~buckets.exact & (table.n_categories == 0))
    counts, is_mixed = np.zeros((len(columns), N_CODES + 1), np.int64), buckets.low < buckets.high
    for feature in features:
        held = np.bincount(columns[feature], minlength=is_mixed.shape[1])
        counts[feature, 1 : 1 + len(held)] = held * is_mixed[feature]
    starts = counts.cumsum().reshape(counts.shape)
    sorted_rows = np.empty(starts[-1, -1], np.uint32)

    def sort(item: int, _: int) -> None:
        feature, room = features[item], counts[features[item]].max() + WIDTH
        own = starts[feature] - starts[feature, 0]
        rows, keys = sorted_rows[starts[feature, 0] : starts[feature, -1]], np.empty(own[-1])
        space = (
            np.empty((2, room)),
            np.empty((2, room), np.uint32),
            np.empty(min(1 << 14, 256 + room), np.int64),
        )
        _sort_buckets.run(matrix, feature, columns[feature], own, own.copy(), rows, keys, *space)

    run_items(sort, len(features), n_threads)
    return sorted_rows, starts


@Kernel
def _sort_buckets(
    matrix: Matrix, feature: int, codes: np.ndarray, starts: np.ndarray, ends: np.ndarray, rows: np.ndarray,
    values: np.ndarray, keys: np.ndarray, places: np.ndarray, tally: np.ndarray,
) -> None:  # fmt: skip
    """Fill each bucket's range of ``rows``. ``ends`` starts as ``starts``, and the rest is working space."""
    for row in range(np.uint64(len(codes))):
        code = np.uint64(codes[row])
        if ends[code] < starts[code + np.uint64(1)]:
            at = np.uint64(ends[code])
            rows[at], values[at], ends[code] = row, value_at(matrix, row, feature), ends[code] + 1
    for bucket in range(N_CODES):
        own, own_values = rows[starts[bucket] : ends[bucket]], values[starts[bucket] :]
        for cell in range(len(own)):
            keys[0, cell], places[0, cell] = own_values[cell], own[cell]
        sort_cells(keys[0], places[0], keys[1], places[1], tally, len(own))
        for cell in range(len(own)):
            own[cell] = places[0, cell]
