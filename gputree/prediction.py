"""Sending rows down trees. ``tree.py`` defines the routing.

Three walkers give the same bits: plain Python for a handful of rows, array-API code for NumPy and CuPy,
and the compiled one in ``kernels/predict.py``. ``Predictor`` picks one and feeds it blocks of rows.
"""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from threading import Lock
from typing import Any, Protocol

import numpy as np
from scipy.sparse import issparse

from gputree import devices
from gputree.backend import arange, beside, namespace, scatter, where_true, widen
from gputree.problem import Array
from gputree.threads import run_items
from gputree.tree import LEAF, Tree
from gputree.warmup import Warmup

# Rough costs in seconds, for engine="auto". A step is one row passing one node.
PYTHON_STEP = 1.5e-7
ARRAY_LEVEL, ARRAY_STEP, ARRAY_NODE = 2e-5, 1.5e-8, 4e-8
GPU_ARRAY_LEVEL, GPU_ARRAY_STEP = 3e-4, 2e-10
KERNEL_CALL = 2e-5

# The most features, or class shares, that all the rows of a block may have.
BLOCK_CELLS, GPU_BLOCK_CELLS = 2**22, 2**27


class Walker(Protocol):
    """Routes blocks of dense rows on one device. Several threads may share one."""

    block_rows: int  # enough to be efficient, and few enough for Ctrl-C to be heard between blocks

    def leaves(self, rows: Array) -> Array:
        """(rows, trees) int64."""

    def totals(self, rows: Array) -> Array:
        """(rows, outputs, max classes): zero plus the leaves' values, added in tree order."""


class PythonWalker:
    """One row at a time. It needs no preparation, so nothing is quicker for a handful of rows."""

    block_rows = 2**10

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = trees

    def leaves(self, rows: np.ndarray) -> np.ndarray:
        return np.array([[_find_leaf(tree, row) for tree in self.trees] for row in rows], dtype=np.int64)

    def totals(self, rows: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(rows), *self.trees[0].value.shape[1:]))
        for row, total in zip(rows, totals, strict=True):
            for tree in self.trees:
                total += tree.value[_find_leaf(tree, row)]
        return totals


def _find_leaf(tree: Tree, row: np.ndarray) -> int:
    node = 0
    while (right := tree.children_right.item(node)) != LEAF:
        value, threshold = row.item(tree.feature.item(node)), tree.threshold.item(node)
        if value <= threshold:
            node += 1
        elif value > threshold:
            node = right
        else:  # a missing value or a subset split
            codes = tree.categories(node)
            place = bisect_left(codes, value)
            listed = place < len(codes) and codes.item(place) == value
            node = node + 1 if tree.missing_go_to_left.item(node) != listed else right
    return node


class ArrayWalker:
    """Every pair of a row and a tree steps down together, in the same lines on NumPy and CuPy.

    The trees' nodes are laid end to end on the device of ``like``. A leaf is its own child.
    """

    def __init__(self, trees: Sequence[Tree], like: Array) -> None:
        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        sizes = [tree.node_count for tree in trees]
        roots, nodes = np.cumsum([0, *sizes[:-1]]), np.arange(sum(sizes))
        right = joined("children_right")
        children = np.stack([nodes + 1, right + np.repeat(roots, sizes)], axis=1)
        children[right == LEAF] = nodes[right == LEAF, None]
        owners = np.repeat(nodes, np.concatenate([np.diff(tree.category_offsets) for tree in trees]))
        self.listed = beside(owners << 32 | joined("category_codes"), like)  # ascending
        self.roots = beside(roots, like)
        self.children = beside(children.reshape(-1), like)  # left, right, left, ..
        self.is_leaf = beside(right == LEAF, like)
        self.feature = beside(joined("feature").clip(min=0), like)
        self.threshold = beside(joined("threshold"), like)
        self.missing_right = beside(joined("missing_go_to_left") == 0, like)
        self.values = [beside(tree.value, like) for tree in trees]
        pairs = 2**16 if devices.location(like) == "cpu" else 2**23
        self.block_rows = max(1, min(pairs // len(trees), 2**8 * pairs // _most_steps(trees)))

    def leaves(self, rows: Array) -> Array:
        xp = namespace(rows)
        n_trees = self.roots.shape[0]
        n_pairs = rows.shape[0] * n_trees
        pair = arange(n_pairs, rows)
        row, node = pair // n_trees, self.roots[pair % n_trees]
        finished_pairs, leaves = [], []
        while pair.shape[0]:
            for _ in range(4):  # dropping finished pairs costs a few steps, and a wait for the GPU
                value = widen(rows[row, self.feature[node]])
                node = self.children[2 * node + xp.astype(self._goes_right(node, value), xp.int64)]
            at_leaf = self.is_leaf[node]
            finished, walking = where_true(at_leaf), where_true(~at_leaf)
            finished_pairs.append(pair[finished])
            leaves.append(node[finished])
            pair, row, node = pair[walking], row[walking], node[walking]
        in_order = scatter(xp.concat(finished_pairs), xp.concat(leaves), n_pairs, 0)
        return xp.reshape(in_order, (-1, n_trees)) - self.roots

    def _goes_right(self, node: Array, value: Array) -> Array:
        xp = namespace(value)
        threshold = self.threshold[node]
        above = value > threshold
        with_missing = self.missing_right[node]
        if n_listed := self.listed.shape[0]:
            is_code = (value >= 0) & (value < 2.0**31) & (value == xp.floor(value))
            key = node << 32 | xp.astype(xp.where(is_code, value, 2.0**31), xp.int64)
            nearest = xp.astype(xp.searchsorted(self.listed, key), xp.int64, copy=False) % n_listed
            with_missing ^= self.listed[nearest] == key
        return above | (with_missing & ~(value <= threshold))

    def totals(self, rows: Array) -> Array:
        xp = namespace(rows)
        leaves = self.leaves(rows)
        totals = xp.zeros((rows.shape[0], *self.values[0].shape[1:]), dtype=xp.float64, device=rows.device)
        for tree, value in enumerate(self.values):
            totals += xp.take(value, leaves[:, tree], axis=0)
        return totals


def _most_steps(trees: Sequence[Tree]) -> int:
    """The most nodes that one row can visit."""
    return sum(tree.max_depth + 1 for tree in trees)


class SparseBlocks:
    """Expands blocks of a CSR table into one buffer per thread, at a cost that follows the stored entries."""

    def __init__(self, table: Any, column_of: np.ndarray, width: int) -> None:
        self.table, self.column_of, self.width = table, column_of, width
        self.buffers: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # zeros, and the cells last written

    def __call__(self, start: int, stop: int, worker: int) -> np.ndarray:
        size, bounds = (stop - start) * self.width, self.table.indptr[start : stop + 1]
        if worker in self.buffers:  # a thread's later blocks are no larger than its first
            buffer, cells = self.buffers[worker]
            buffer[cells] = 0
        else:
            buffer = np.zeros(size, dtype=self.table.dtype)
        entries = slice(bounds[0], bounds[-1])
        cells = np.repeat(np.arange(0, size, self.width), bounds[1:] - bounds[:-1])
        cells += self.column_of.take(self.table.indices[entries])
        buffer[cells] = self.table.data[entries]
        self.buffers[worker] = buffer, cells
        return buffer[:size].reshape(-1, self.width)


@cache
def _warmup(on_gpu: bool, dtype: Any) -> Warmup:
    """Each type of row has a kernel of its own. Those for a GPU are compiled in every process."""

    def is_stored() -> bool:
        from gputree.kernels import predict

        return not on_gpu and predict.walk_tile.kernel.is_stored()

    return Warmup(compile_seconds=2.0, is_stored=is_stored)


class Predictor:
    """Predicts with one tree or a forest. What it prepares on first use, it keeps.

    ``values`` is (rows, features), float32 or float64, finite or NaN: dense with any strides, or SciPy CSR
    without duplicate entries. Results live where ``values`` lives.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = tuple(trees)
        self._steps = _most_steps(self.trees)
        self._depth = max(tree.max_depth for tree in self.trees)
        self._n_nodes = sum(tree.node_count for tree in self.trees)
        self._prepared: dict[tuple[str, str], Any] = {}  # by name and device

    def apply(
        self, values: Array, *, engine: str = "auto", device: str = "auto", n_threads: int = 1
    ) -> Array:
        """(rows, trees) int64: the leaf that each row reaches."""
        return self._run(Predictor._apply, values, engine, device, n_threads)

    def mean_value(
        self, values: Array, *, engine: str = "auto", device: str = "auto", n_threads: int = 1
    ) -> Array:
        """(rows, outputs, max classes) float64: the mean of those leaves' values."""
        return self._run(Predictor._mean_value, values, engine, device, n_threads)

    def best_class(
        self, values: Array, *, engine: str = "auto", device: str = "auto", n_threads: int = 1
    ) -> Array:
        """(rows, outputs) int64: the first class with the largest mean share."""
        return self._run(Predictor._best_class, values, engine, device, n_threads)

    def _apply(self, walker: Walker, rows: Array) -> Array:
        return walker.leaves(rows)

    def _mean_value(self, walker: Walker, rows: Array) -> Array:
        if len(self.trees) == 1:
            return self._look_up("value", lambda: self.trees[0].value, walker.leaves(rows))
        return walker.totals(rows) / len(self.trees)

    def _best_class(self, walker: Walker, rows: Array) -> Array:
        if len(self.trees) == 1 and not isinstance(walker, PythonWalker):
            return self._look_up("class", lambda: self.trees[0].value.argmax(axis=2), walker.leaves(rows))
        return namespace(rows).argmax(self._mean_value(walker, rows), axis=2)

    def _look_up(self, name: str, make_table: Callable[[], np.ndarray], leaves: Array) -> Array:
        """A lone tree has nothing to add up, so its answers are read from a table by node."""
        table = self._once(name, leaves, lambda: beside(make_table(), leaves))
        return namespace(leaves).take(table, leaves[:, 0], axis=0)

    def _once(self, name: str, like: Array, make: Callable[[], Any]) -> Any:
        key = name, str(like.device)
        if key not in self._prepared:
            self._prepared[key] = make()
        return self._prepared[key]

    def _run(
        self, answer: Callable[..., Array], values: Array, engine: str, device: str, n_threads: int
    ) -> Array:
        n_rows, n_features = values.shape
        if n_features != self.trees[0].n_features:  # kernels do not check their indices
            raise ValueError(f"X has {n_features} features, but the model has {self.trees[0].n_features}.")
        if not n_rows:
            raise ValueError("X has no rows.")
        home = devices.location(values)
        try:
            device = devices.resolve(device, values)
        except RuntimeError:  # a model fitted on a GPU also predicts on a machine without it
            device = home

        model = self
        read_block: Callable[[int, int, int], Array]
        if issparse(values):
            model, column_of = self._narrowed
            read_block = SparseBlocks(values, column_of, model.trees[0].n_features)
            device, like = "cpu", values.data
        else:
            read_block = lambda start, stop, _: values[start:stop, ...]  # noqa: E731
            like = values if device == home else devices.move(values[:0, :], device)
        with devices.using(device):
            walker = model._walker(engine, like, n_rows)

        def answer_block(start: int, worker: int) -> Array:
            with devices.using(device):
                rows = devices.move(read_block(start, min(n_rows, start + size), worker), device)
                return devices.move(answer(model, walker, rows), home)

        if not device == home == "cpu" or n_rows * self._steps < 2**18:
            n_threads = 1
        width = max(model.trees[0].n_features, self.trees[0].value[0, ...].size)
        size = min(walker.block_rows, (BLOCK_CELLS if device == "cpu" else GPU_BLOCK_CELLS) // width)
        if n_rows <= size and n_threads == 1:
            return answer_block(0, 0)
        n_blocks = n_threads * -(-n_rows // (n_threads * max(1, size)))  # an equal number for each thread
        size = -(-n_rows // n_blocks)
        with devices.using(home):
            return _join_blocks(answer_block, n_rows, size, n_threads)

    def _walker(self, engine: str, like: Array, n_rows: int) -> Walker:
        if engine == "auto":
            engine = self._quickest(like, n_rows)
        if engine == "python":
            return PythonWalker(self.trees)
        if engine == "array":
            return self._once(engine, like, lambda: ArrayWalker(self.trees, like))
        if engine != "fused":
            raise ValueError(f'engine must be "auto", "array" or "fused", not {engine!r}.')
        on_gpu = devices.location(like) != "cpu"
        if on_gpu and (problem := devices.cuda_compiler_problem()):
            raise RuntimeError(f'engine="fused" cannot be used on a GPU: {problem}')
        from gputree.kernels.predict import FusedWalker

        _warmup(on_gpu, like.dtype).ready = True
        return self._once(engine, like, lambda: FusedWalker(self.trees, devices.location(like)))

    def _quickest(self, like: Array, n_rows: int) -> str:
        steps, on_gpu = n_rows * self._steps, devices.location(like) != "cpu"
        if on_gpu:
            if devices.cuda_compiler_problem():
                return "array"
            seconds, engine = self._depth * GPU_ARRAY_LEVEL + steps * GPU_ARRAY_STEP, "array"
        else:
            seconds = self._depth * ARRAY_LEVEL + steps * ARRAY_STEP
            if ("array", "cpu") not in self._prepared:
                seconds += self._n_nodes * ARRAY_NODE + 4 * ARRAY_LEVEL
            seconds, engine = min((seconds, "array"), (steps * PYTHON_STEP, "python"))
        if seconds <= KERNEL_CALL:
            return engine
        # Once a compiled fit has started Numba, one more kernel loads in a few milliseconds.
        if seconds > 10 * KERNEL_CALL and "gputree.kernels.launch" in sys.modules:
            return "fused"
        return "fused" if _warmup(on_gpu, like.dtype).pays(seconds - KERNEL_CALL) else engine

    @cached_property
    def _narrowed(self) -> tuple[Predictor, np.ndarray]:
        """These trees on only the features that they use, and each feature's new column.

        The unused features share column 0.
        """
        column_of = np.zeros(self.trees[0].n_features, dtype=np.int32)
        used = np.unique(np.concatenate([tree.feature[tree.feature >= 0] for tree in self.trees]))
        column_of[used] = 1 + np.arange(len(used))
        trees = [
            replace(tree, n_features=1 + len(used), feature=column_of[tree.feature.clip(0)].astype(np.int64))
            for tree in self.trees
        ]
        return Predictor(trees), column_of


def _join_blocks(answer_block: Callable[[int, int], Array], n_rows: int, size: int, n_threads: int) -> Array:
    """Write the answers for blocks of ``size`` rows into one array, which the first to finish allocates."""
    result: list[Array] = []
    lock = Lock()

    def fill(block: int, worker: int) -> None:
        start = block * size
        part = answer_block(start, worker)
        with lock:
            if not result:
                shape = (n_rows, *part.shape[1:])
                result.append(namespace(part).empty(shape, dtype=part.dtype, device=part.device))
        result[0][start : start + part.shape[0], ...] = part

    run_items(fill, -(-n_rows // size), n_threads)
    return result[0]
