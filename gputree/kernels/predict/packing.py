"""Trees packed for ``walk.py``, so that a step of ``tree.goes_right`` takes no branch and one cache line.

Tree t's root is node t. Two siblings are neighbours, starting with the one that missing values go to. A row
goes to the second if ``sign * value > threshold``, which NaN never is. So ``value <= 5`` becomes
``value > 5`` if missing values go left, and otherwise ``-value > -5.000000000000001``.

A row also goes to the second if its value is in the node's hash table, ``codes[first : last + 1]``. That is
how subset splits work. Other nodes have 0 for ``last``, and ``codes[0]`` is NaN, which equals nothing.

A leaf is its own child, and its sign is NaN. Most have one nonzero value, kept in ``threshold``, with its
position in ``first``. For the others, ``first`` is the number of values plus their row of ``mixed``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as index  # Numba would test a signed index for being negative

from gputree.kernels.jit.compile import Kernel, helper, inline
from gputree.problem import Array
from gputree.runtime import devices
from gputree.tree import LEAF, Tree, read_only

_WORDS = ["feature", "child", "first", "last", "number"]  # a node's number is the one in its Tree
NODE = np.dtype([("threshold", "f8"), ("sign", "f4"), *((name, "u4") for name in _WORDS)])
SIGN, FEATURE, CHILD, FIRST, LAST, NUMBER = (index(word) for word in range(2, 8))
LARGE_BYTES = 2**22  # of nodes. Prefetching slows a smaller model by a tenth.


class Forest(NamedTuple):
    doubles: Array  # the nodes seen as float64, float32 and uint32, since CuPy has no records
    floats: Array
    words: Array
    codes: Array  # float32
    mixed: Array  # (leaves * values,) float64
    openings: Array  # (trees,) int64: see _opening
    depths: Array  # (trees,) int64: counted here, since the walk must not stop short on a wrong max_depth
    n_trees: index
    n_values: index  # outputs * max classes, or a booster's scores
    has_subsets: bool
    is_large: bool


@inline
def seats(value: Any, first: index, last: index) -> tuple[index, index]:
    """The two places where a cuckoo hash table may hold a value. No value at all leads past ``last``.

    A table's size is a power of two and divides ``first``, so ``first`` and ``last`` differ in the low bits.
    """
    code = np.float64(np.float64(value) + 2.0**52).view(np.uint64) & index(2**32 - 1)  # defined for NaN too
    return (code | first) & last, (code * index(0x9E3779B1) >> index(24) | first) & last


@helper
def _fill_table(table: Array, first: int, last: int, codes: Array) -> bool:
    """Each code takes its seat, and whichever was there moves to its other one. This can go in circles."""
    table[first : last + 1] = np.nan
    for code in codes:
        value = np.float32(code)
        seat, _ = seats(value, index(first), index(last))
        for _ in range(64):
            value, table[seat] = table[seat], value
            if np.isnan(value):
                break
            one, other = seats(value, index(first), index(last))
            seat = other if seat == one else one
        else:
            return False
    return True


@Kernel
def _fill_tables(table: Array, spans: Array, counts: Array, codes: Array) -> bool:
    """Hash each subset, and note its first and last seat. Return whether ``table`` had room."""
    free = 1
    for subset, count in enumerate(counts):
        size = 2
        while True:  # at the latest, until every code is its own seat
            first = -(-free // size) * size
            if first + size > len(table):
                return False
            if size >= 2 * count and _fill_table(table, first, first + size - 1, codes[:count]):
                break
            size *= 2
        spans[subset, 0], spans[subset, 1] = first, first + size - 1
        free, codes = first + size, codes[count:]
    return True


def hash_subsets(trees: Sequence[Tree]) -> tuple[np.ndarray, np.ndarray]:
    """All the hash tables, end to end, and the (subsets, 2) spans of them, in the order of the nodes."""
    counts = [np.diff(tree.category_offsets) for tree in trees if len(tree.category_codes)]
    if not counts:
        return np.full(1, np.nan, dtype=np.float32), np.zeros((0, 2), dtype=np.int64)
    sizes = np.concatenate([count[count > 0] for count in counts])
    codes = np.concatenate([tree.category_codes for tree in trees])
    table, spans = np.zeros(6 * len(codes), dtype=np.float32), np.empty((len(sizes), 2), dtype=np.int64)
    while not _fill_tables.run(table, spans, sizes, codes):
        table = np.zeros(2 * len(table), dtype=np.float32)
    table[0] = np.nan
    return table[: spans[-1, 1] + 1], spans


@Kernel
def _pack_tree(
    nodes: Array, root: int, free: int, tree: Any, spans: Array, first_mixed: int, scratch: Array
) -> tuple[int, int, int]:
    """Pack a tree, but for its root, into ``nodes[free:]``. List its mixed leaves in ``scratch[0]``.

    A leaf's lone value is multiplied by the tree's rate, and its position starts from the tree's score.
    Returns how many subset splits and mixed leaves it has, and its depth.
    """
    n_features, rate, score, (right, feature, threshold, missing_left, offsets, value) = tree
    mixed, place, depth = scratch[0], scratch[1], scratch[2]
    place[: len(right)] = -1
    place[0], depth[0], n_subsets, n_mixed, deepest = root, 0, 0, 0, 0
    for number in range(len(right)):
        by_subset = offsets[number] < offsets[number + 1]
        n_subsets += by_subset
        if place[number] < 0:  # cut off by hand, as recipes for scikit-learn's trees do
            continue
        node = nodes[place[number]]
        node.number, deepest = number, max(deepest, depth[number])
        if right[number] == LEAF:
            node.child, node.sign, nonzeros = place[number], np.nan, 0
            for position in range(value.shape[1]):
                if value[number, position] != 0:
                    node.threshold, node.first = rate * value[number, position], score + position
                    nonzeros += 1
            if nonzeros > 1:
                node.first, mixed[n_mixed] = value.shape[1] + first_mixed + n_mixed, number
                n_mixed += 1
            continue
        in_range = number + 1 < right[number] < len(right) and 0 <= feature[number] < n_features
        if not in_range or place[number + 1] >= 0 or place[right[number]] >= 0:  # the walk checks nothing
            raise ValueError("A tree is malformed: a node has a wrong child or feature.")
        swap = missing_left[number] == 0
        node.feature, node.child, node.sign = feature[number], free, -1 if swap else 1
        node.threshold = np.nextafter(-threshold[number], -np.inf) if swap else threshold[number]
        place[number + 1], place[right[number]] = free + swap, free + 1 - swap
        depth[number + 1] = depth[right[number]] = depth[number] + 1
        free += 2
        if by_subset:
            node.first, node.last = spans[n_subsets - 1, 0], spans[n_subsets - 1, 1]
    return n_subsets, n_mixed, deepest


def _opening(tree: Tree) -> int:
    """How many steps a row takes, going by the training rows. Until then, dropping any is not worth it."""
    if tree.max_depth <= 3:  # as below, since every row takes a step
        return tree.max_depth
    mean_depth = tree.n_node_samples.sum() / max(1, tree.n_node_samples[0]) - 1
    return min(64, tree.max_depth if tree.max_depth <= mean_depth + 2 else round(mean_depth))


def _plain(array: np.ndarray) -> np.ndarray:
    """A writable or mapped array would be another type to Numba, and so another compilation."""
    array = np.ascontiguousarray(array)
    return read_only(array if array.flags.aligned else array.copy())


def aligned_zeros(count: int, dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line."""
    spare = np.zeros(count * dtype.itemsize + 64, dtype=np.uint8)
    return spare[-spare.ctypes.data % 64 :][: count * dtype.itemsize].view(dtype)


def pack(trees: Sequence[Tree], device: str, rates: np.ndarray | None = None, n_scores: int = 1) -> Forest:
    """A booster's trees have one value each, which is scaled by its rate. They take turns at the scores."""
    n_values = trees[0].value[0].size * n_scores
    free = len(trees) + len(trees) % 2
    n_nodes = free + sum(tree.node_count - 1 for tree in trees)
    codes, spans = hash_subsets(trees)
    if max(n_nodes + n_values, len(codes)) >= 2**32:
        raise ValueError('This model is too large for 32-bit node numbers. Predict with engine="array".')
    memory = aligned_zeros(n_nodes * NODE.itemsize, np.dtype(np.uint8))
    scratch = np.empty((3, max(tree.node_count for tree in trees)), dtype=np.int64)
    no_subsets = read_only(np.zeros(scratch.shape[1] + 1, dtype=np.int64))  # a tree makes its own if asked
    nodes, mixed, first_mixed, depths = memory.view(NODE), [], 0, []
    for root, tree in enumerate(trees):
        value = tree.value.reshape(tree.node_count, n_values // n_scores)
        rate = 1.0 if rates is None else float(rates[root])
        parts = tree.children_right, tree.feature, tree.threshold, tree.missing_go_to_left
        offsets = tree.category_offsets if len(tree.category_codes) else no_subsets
        arrays = tuple(map(_plain, (*parts, offsets, value)))
        described = int(trees[0].n_features), rate, root % n_scores, arrays
        n_subsets, n_mixed, depth = _pack_tree.run(nodes, root, free, described, spans, first_mixed, scratch)
        depths.append(depth)
        if n_mixed:
            mixed.append(value[scratch[0, :n_mixed]].reshape(-1))
        free, spans, first_mixed = free + tree.node_count - 1, spans[n_subsets:], first_mixed + n_mixed
    memory = devices.move(memory, device)
    mixed.append(np.zeros(1))  # an empty array has no address on a GPU
    return Forest(
        doubles=memory.view(np.float64),
        floats=memory.view(np.float32),
        words=memory.view(np.uint32),
        codes=devices.move(codes, device),
        mixed=devices.move(np.concatenate(mixed), device),
        openings=devices.move(np.array([_opening(tree) for tree in trees], dtype=np.int64), device),
        depths=devices.move(np.array(depths, dtype=np.int64), device),
        n_trees=index(len(trees)),
        n_values=index(n_values),
        has_subsets=len(codes) > 1,
        is_large=memory.nbytes > LARGE_BYTES,
    )
