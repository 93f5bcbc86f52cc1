"""Prediction: choosing a device and a walker, and feeding it chunks of rows on several threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from threading import Lock
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputree.data.floats import has_infinity
from gputree.prediction.walkers import ArrayWalker, PythonWalker, Walker, most_steps
from gputree.problem import Array, FoundInfinity, SparseRows
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_device_of
from gputree.runtime.settings import Settings, resolve_engine
from gputree.runtime.threads import run_items
from gputree.runtime.warmup import NUMBA_STARTED, warmup_of
from gputree.tree import Tree

# Rough costs in seconds, for engine="auto". A step is one row passing one node.
PYTHON_STEP = 1.5e-7
ARRAY_LEVEL, ARRAY_STEP, ARRAY_NODE = 2e-5, 1e-8, 4e-8
GPU_ARRAY_LEVEL, GPU_ARRAY_STEP = 3e-4, 2e-10
KERNEL_CALL, COMPILE_SECONDS = 2e-5, 2.0
CELLS_PER_STEP = 8  # scanning this many values takes as long as a compiled step

# The most features, or class shares, that all the rows of a chunk may have.
CHUNK_CELLS, GPU_CHUNK_CELLS = 2**22, 2**27


class Predictor:
    """Predicts with one tree or a forest. What it prepares on first use, it keeps.

    ``values`` is (rows, features), float32 or float64: dense with any strides, or SciPy CSR without
    duplicate entries. Results live where ``values`` lives.

    ``values`` must be finite or NaN. With ``scan`` (dense only), an infinity raises ``FoundInfinity``.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = tuple(trees)
        self._steps = most_steps(self.trees)
        self._depth = max(tree.max_depth for tree in self.trees)
        self._n_nodes = sum(tree.node_count for tree in self.trees)
        self._prepared: dict[tuple[str, str], Any] = {}  # by name and device

    def apply(self, values: Array, settings: Settings, scan: bool = False) -> Array:
        """(rows, trees) int64: the leaf that each row reaches."""
        return self._run(Predictor._apply, values, settings, scan)

    def mean_value(self, values: Array, settings: Settings, scan: bool = False) -> Array:
        """(rows, outputs, max classes) float64: the mean of those leaves' values."""
        return self._run(Predictor._mean_value, values, settings, scan)

    def best_class(self, values: Array, settings: Settings, scan: bool = False) -> Array:
        """(rows, outputs) int64: the first class with the largest mean share."""
        return self._run(Predictor._best_class, values, settings, scan)

    def _apply(self, walker: Walker, rows: Array) -> Array:
        return walker.leaves(rows)

    def _mean_value(self, walker: Walker, rows: Array) -> Array:
        if len(self.trees) == 1:
            return self._look_up("value", lambda: self.trees[0].value, walker.leaves(rows))
        return walker.totals(rows) / len(self.trees)

    def _best_class(self, walker: Walker, rows: Array) -> Array:
        if len(self.trees) == 1 and not isinstance(walker, PythonWalker):
            return self._look_up("class", lambda: self.trees[0].value.argmax(axis=2), walker.leaves(rows))
        shares = self._mean_value(walker, rows)
        return namespace(shares).argmax(shares, axis=2)

    def _look_up(self, name: str, make_table: Callable[[], np.ndarray], leaves: Array) -> Array:
        """A lone tree has nothing to add up, so its answers are read from a table by node."""
        table = self._once(name, leaves, lambda: to_device_of(make_table(), leaves))
        return namespace(leaves).take(table, leaves[:, 0], axis=0)

    def _once(self, name: str, like: Array, make: Callable[[], Any]) -> Any:
        key = name, str(like.device)
        if key not in self._prepared:
            self._prepared[key] = make()
        return self._prepared[key]

    def _run(self, answer: Callable[..., Array], values: Array, settings: Settings, scan: bool) -> Array:
        (n_rows, n_features), (engine, device, n_threads) = values.shape, settings
        if n_features != self.trees[0].n_features:  # kernels do not check their indices
            raise ValueError(f"X has {n_features} features, but the model has {self.trees[0].n_features}.")
        if not n_rows:
            raise ValueError("X has no rows.")
        home = devices.location(values)
        try:
            device = devices.resolve(device, values)
        except RuntimeError:  # a model fitted on a GPU also predicts on a machine without it
            device = home

        read_chunk: Callable[[int, int], Array]
        if issparse(values):
            (model, column_of), device = self._narrowed, "cpu"
            walker, width = model._walker(engine, values.data, n_rows, device), model.trees[0].n_features
            size = model._chunk_rows(walker, device, 1 if walker.takes_sparse else width)

            def read_chunk(start: int, stop: int) -> Array:
                offsets = values.indptr[start : stop + 1]
                rows = SparseRows(offsets, values.indices, values.data, column_of, width)
                return rows if walker.takes_sparse else rows.dense()
        else:
            model, like = self, values if device == home else devices.move(values[:0, :], device)
            with devices.using(device):
                walker = self._walker(engine, like, n_rows, device)
            if scan and walker.scanning:
                walker, scan = walker.scanning, False
            read_chunk = lambda start, stop: values[start:stop, ...]  # noqa: E731
            size = self._chunk_rows(walker, device, n_features)

        def answer_chunk(start: int, stop: int) -> Array:
            with devices.using(device):
                rows = devices.move(read_chunk(start, stop), device)
                if scan and has_infinity(rows):
                    raise FoundInfinity
                return devices.move(answer(model, walker, rows), home)

        steps = n_rows * self._steps + (values.nnz if issparse(values) else values.size // CELLS_PER_STEP)
        threads_pay = device == home == "cpu" and steps >= 2**18
        with devices.using(home):
            return _in_chunks(answer_chunk, n_rows, size, n_threads if threads_pay else 1)

    def _chunk_rows(self, walker: Walker, device: str, n_cells: int) -> int:
        width = max(n_cells, self.trees[0].value[0].size)
        return max(1, min(walker.chunk_rows, (CHUNK_CELLS if device == "cpu" else GPU_CHUNK_CELLS) // width))

    def _walker(self, engine: str, like: Array, n_rows: int, device: str) -> Walker:
        if engine != "python" and (engine := resolve_engine(engine, device)) == "auto":
            engine = self._quickest(like, n_rows, device != "cpu")
        if engine == "python":
            return PythonWalker(self.trees)
        if engine == "array":
            return self._once(engine, like, lambda: ArrayWalker(self.trees, like))
        warmup_of(device != "cpu", like.dtype).ready = True  # each type of row has a kernel of its own
        return self._once(engine, like, lambda: _compiled().FusedWalker(self.trees, device))

    def _quickest(self, like: Array, n_rows: int, on_gpu: bool) -> str:
        """Name the walker that would finish first, counting what each has yet to prepare."""
        steps = n_rows * self._steps
        if on_gpu:
            seconds, engine = self._depth * GPU_ARRAY_LEVEL + steps * GPU_ARRAY_STEP, "array"
        else:
            seconds = self._depth * ARRAY_LEVEL + steps * ARRAY_STEP
            if ("array", "cpu") not in self._prepared:
                seconds += self._n_nodes * ARRAY_NODE + 4 * ARRAY_LEVEL
            seconds, engine = min((seconds, "array"), (steps * PYTHON_STEP, "python"))
        if seconds <= KERNEL_CALL:
            return engine
        # Once a compiled fit has started Numba, one more kernel loads in a few milliseconds.
        if seconds > 10 * KERNEL_CALL and NUMBA_STARTED.is_set():
            return "fused"
        warmup, saved = warmup_of(on_gpu, like.dtype), seconds - KERNEL_CALL
        pays = warmup.pays(saved, COMPILE_SECONDS, lambda: _compiled().kernel_on(on_gpu))
        return "fused" if pays else engine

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


@cache
def _compiled() -> Any:
    """Imports Numba."""
    from gputree.kernels.predict import walker

    return walker


def _in_chunks(answer_chunk: Callable[[int, int], Array], n_rows: int, size: int, n_threads: int) -> Array:
    """Join ``answer_chunk(start, stop)`` over chunks of at most ``size`` rows."""
    n_chunks = n_threads * -(-n_rows // (n_threads * size))  # as many for each thread
    if n_chunks == 1:
        return answer_chunk(0, n_rows)
    size = -(-n_rows // n_chunks)
    result, lock = None, Lock()

    def fill(chunk: int, _: int) -> None:
        nonlocal result
        start, stop = chunk * size, min(n_rows, (chunk + 1) * size)
        part = answer_chunk(start, stop)
        with lock:
            if result is None:  # the first chunk to finish tells the shape and the type
                shape = n_rows, *part.shape[1:]
                result = namespace(part).empty(shape, dtype=part.dtype, device=part.device)
        result[start:stop, ...] = part

    run_items(fill, -(-n_rows // size), n_threads)
    return result
