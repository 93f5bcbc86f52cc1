"""Small trees as lists of tests, which ``lanes.py`` puts to every row, whatever its path.

A row starts at its tree's *default* leaf: the one that it would reach if it went to the first child at every
split (see ``packing.py``). A split's test moves the rows that are at the split's default leaf and pass, to
the default leaf of its second child. Parents are tested before their children, so exactly the rows that reach
a split are then at its default leaf. In the tree ``x > 5 ? (y > 2 ? D : C) : (y > 7 ? B : A)``, rows start
at A, and the tests are ``x > 5: A to C``, ``y > 7: A to B`` and ``y > 2: C to D``.

A row passes if ``key & mask > limit``, in integers as wide as its values. Keys come in two kinds of column:

- A threshold reads ``sign * value`` as an integer of the same order, with NaN lowest. Its mask has every bit.
- A subset has a test for each *word* of codes that it touches. The key has the bit of the row's code, if
  that is in the word, the mask has those of the subset's codes, and the limit is zero.

A bushy tree has most of its splits near its leaves. So the tests may stop some levels short, at nodes that
they take for leaves, and each row takes the last *steps* alone.
"""

from typing import NamedTuple

import numpy as np

from gputree.kernels.predict.packing import NODE, Forest
from gputree.problem import Array

TILE_ROWS, MOST_STEPS = 32, 4
# A row's costs, as shares of a step of ``walk.py``: for each byte of a test's key, a step, and a column.
TEST_BYTE, STEP, COLUMN = 0.009, 0.55, 0.4


class Columns(NamedTuple):
    feature: Array  # uint64: of the thresholds' columns, and then of the words'
    sign: Array  # for each of the former, in the rows' type
    first_code: Array  # for each of the latter, as float64


class Tests(NamedTuple):
    start: Array  # uint32: where its column starts in a tile's keys
    mask: Array
    limit: Array
    source: Array  # int32, as is target: leaves, by their place in the Forest
    target: Array


class Steps(NamedTuple):
    """By node. A row goes to ``child``, or to the next if its key exceeds ``limit``, as at no leaf."""

    start: Array  # as a test's
    limit: Array
    child: Array  # uint32


class Lanes(NamedTuple):
    columns: Columns
    tests: Tests
    steps: Steps
    value: Array  # float64, by node
    offsets: Array  # (trees + 1,) uint64: each tree's range of tests
    default_leaf: Array  # (trees,) int32
    n_steps: Array  # (trees,) int64


def lanes_if_quicker(forest: Forest, sizes: list[int], dtype: np.dtype) -> Lanes | None:
    """For a booster's ``forest`` on the host, whose trees have ``sizes`` nodes, and rows of ``dtype``."""
    by_paths, test = forest.openings.sum() + len(sizes), TEST_BYTE * dtype.itemsize
    if sum(sizes) // 2 ** (1 + MOST_STEPS) * test > by_paths:  # not worth packing
        return None
    lanes = _pack(forest, sizes, dtype)
    cost = len(lanes.tests.start) * test + lanes.n_steps.sum() * STEP + len(lanes.columns.feature) * COLUMN
    return lanes if cost <= by_paths else None


def _pack(forest: Forest, sizes: list[int], dtype: np.dtype) -> Lanes:
    nodes, n_trees, key_type = forest.words.view(NODE), len(sizes), np.dtype(f"i{dtype.itemsize}")
    roots = np.arange(n_trees + n_trees % 2) % n_trees  # with the unused place after them
    tree_of = np.append(roots, np.repeat(range(n_trees), np.add(sizes, -1)))
    splits, child = np.flatnonzero(np.abs(nodes["sign"]) == 1), nodes["child"].copy()
    by_order, by_subset = splits[nodes["last"][splits] == 0], splits[nodes["last"][splits] > 0]
    owners, words, masks = _words(nodes, by_subset, forest.codes, n_bits := 8 * dtype.itemsize - 1)

    feature = nodes["feature"].astype(np.int64)
    signed, signed_at = np.unique(2 * feature[by_order] + (nodes["sign"][by_order] < 0), return_inverse=True)
    worded, worded_at = np.unique(feature[owners] << 32 | words, return_inverse=True)
    columns = Columns(
        feature=np.append(signed >> 1, worded >> 32).astype(np.uint64),
        sign=(1 - 2 * (signed & 1)).astype(dtype),
        first_code=(worded & (2**32 - 1)) * float(n_bits),
    )
    steps = Steps(np.zeros_like(child), np.full(len(nodes), np.iinfo(key_type).max, key_type), child)
    steps.start[by_order] = TILE_ROWS * signed_at
    steps.limit[by_order] = _keys(nodes["threshold"][by_order], dtype)

    heights = _heights(nodes, by_order)
    n_steps = _best_steps(heights[by_order], tree_of[by_order], n_trees, TEST_BYTE * dtype.itemsize)
    is_tested = heights > n_steps[tree_of]
    default = _default_leaves(np.where(is_tested, child, np.arange(len(nodes))))
    by_order = by_order[is_tested[by_order]]
    tested = np.append(by_order, owners)
    order = np.lexsort((tested, tree_of[tested]))
    word_starts = TILE_ROWS * (len(signed) + worded_at)
    tests = Tests(
        start=np.append(steps.start[by_order], word_starts).astype(np.uint32)[order],
        mask=np.append(np.full(len(by_order), -1), masks).astype(key_type)[order],
        limit=np.append(steps.limit[by_order], 0 * masks).astype(key_type)[order],
        source=default[tested][order],
        target=default[child[tested] + 1][order],
    )
    offsets = np.searchsorted(tree_of[tested][order], np.arange(n_trees + 1)).astype(np.uint64)
    return Lanes(columns, tests, steps, nodes["threshold"].copy(), offsets, default[:n_trees].copy(), n_steps)


def _heights(nodes: np.ndarray, by_order: np.ndarray) -> np.ndarray:
    """By node: the steps to its furthest leaf, or more than ``MOST_STEPS`` if they pass a subset split."""
    heights, first = np.where(np.isnan(nodes["sign"]), 0, MOST_STEPS + 1), nodes["child"][by_order]
    for _ in range(MOST_STEPS):
        heights[by_order] = 1 + np.maximum(heights[first], heights[first + 1])
    return heights.clip(max=MOST_STEPS + 1)


def _best_steps(heights: np.ndarray, tree_of: np.ndarray, n_trees: int, test_cost: float) -> np.ndarray:
    """For each tree, the number of steps that saves the most. They replace the splits of no more height."""
    counts = np.bincount(heights * n_trees + tree_of, minlength=(MOST_STEPS + 2) * n_trees)
    replaced = counts.reshape(-1, n_trees)[:-1].cumsum(axis=0)
    return np.argmax(test_cost * replaced - STEP * np.arange(MOST_STEPS + 1)[:, None], axis=0)


def _default_leaves(first_child: np.ndarray) -> np.ndarray:
    """Each pass doubles the number of first children followed."""
    reached = first_child.astype(np.int32)
    while not np.array_equal(further := reached[reached], reached):
        reached = further
    return reached


def _words(nodes: np.ndarray, splits: np.ndarray, table: np.ndarray, n_bits: int) -> tuple[np.ndarray, ...]:
    """For each word that one of these subset splits touches: the split, the word's number, and the mask."""
    first = nodes["first"][splits].astype(np.int64)
    n_seats = nodes["last"][splits] - first + 1
    codes = table[np.arange(n_seats.sum()) + np.repeat(first - (np.cumsum(n_seats) - n_seats), n_seats)]
    is_taken = ~np.isnan(codes)
    word, bit = np.divmod(codes[is_taken].astype(np.int64), n_bits)
    pairs, pair = np.unique(np.repeat(splits, n_seats)[is_taken] << 32 | word, return_inverse=True)
    masks = np.zeros(len(pairs), np.int64)
    np.bitwise_or.at(masks, pair, 1 << bit)
    return pairs >> 32, pairs & (2**32 - 1), masks


@np.errstate(over="ignore", under="ignore")
def _keys(thresholds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Of the largest numbers of ``dtype`` that do not exceed them. See ``lanes._key``."""
    nearest = thresholds.astype(dtype)
    below = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
    magnitude = np.abs(below).view(f"i{dtype.itemsize}")
    return np.where(below < 0, -magnitude, magnitude)
