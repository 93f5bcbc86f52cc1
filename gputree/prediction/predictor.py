"""Prediction: choosing a device and a walker, and feeding it chunks of rows on several threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from threading import Lock
from time import perf_counter
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputree.data.floats import has_infinity
from gputree.prediction.rehearsal import made_up_job
from gputree.prediction.walkers import ArrayWalker, PythonWalker, Walker, most_steps
from gputree.problem import Array, FoundInfinity, SparseRows
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_device_of
from gputree.runtime.compiling import NotStored, sheltered
from gputree.runtime.settings import Settings, resolve_engine
from gputree.runtime.threads import run_items
from gputree.runtime.warmup import Warmup, warmup_of
from gputree.tree import Tree

# Rough costs in seconds, for engine="auto". A step is one row passing one node.
PYTHON_STEP = 1.5e-7
ARRAY_LEVEL, ARRAY_STEP, ARRAY_NODE = 2e-5, 1e-8, 4e-8
GPU_ARRAY_LEVEL, GPU_ARRAY_STEP = 3e-4, 2e-10
KERNEL_CALL, PACKED_NODE, PACKED_TREE = 2e-5, 4e-8, 2e-5
BRIEF = 0.01  # the packing that any call may do, however short it is
CELLS_PER_STEP = 8  # scanning this many values takes as long as a compiled step

# The most features, or class shares, that all the rows of a chunk may have.
CHUNK_CELLS, GPU_CHUNK_CELLS = 2**22, 2**27
SPARSE = "sparse"  # the place of the walkers for sparse rows. Every other place is a device

type Answer = Callable[[Walker, Array], Array]  # for a chunk of rows


class Predictor:
    """Predicts with one tree or a forest. What it prepares on first use, it keeps.

    ``values`` is (rows, features), float32 or float64: dense with any strides, or SciPy CSR without
    duplicate entries. Results live where ``values`` lives.

    ``values`` must be finite or NaN. With ``scan`` (dense only), an infinity raises ``FoundInfinity``.

    An ``engine`` names a walker: "fused", "array", or "python", which "auto" chooses for a few rows.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = tuple(trees)
        self._steps = most_steps(self.trees)
        self._depth = max(tree.max_depth for tree in self.trees)
        self._n_nodes = sum(tree.node_count for tree in self.trees)
        self._n_values = self.trees[0].value[0].size  # in a row's totals
        self._packing_seconds = self._n_nodes * PACKED_NODE + len(self.trees) * PACKED_TREE
        self._prepared: dict[tuple[str, str], Any] = {}  # by name and place

    def apply(self, values: Array, settings: Settings, scan: bool = False) -> Array:
        """(rows, trees) int64: the leaf that each row reaches."""
        return self._run(_leaves, values, settings, scan)

    def mean_value(self, values: Array, settings: Settings, scan: bool = False) -> Array:
        """(rows, outputs, max classes) float64: the mean of those leaves' values."""
        return self._run(self._mean_value, values, settings, scan)

    def best_class(self, values: Array, settings: Settings, scan: bool = False) -> Array:
        """(rows, outputs) int64: the first class with the largest mean share."""
        return self._run(self._best_class, values, settings, scan)

    def _mean_value(self, walker: Walker, rows: Array) -> Array:
        if len(self.trees) == 1:
            return self._look_up("value", lambda: self.trees[0].value, walker.leaves(rows))
        with np.errstate(under="ignore"):
            return walker.totals(rows) / len(self.trees)

    def _best_class(self, walker: Walker, rows: Array) -> Array:
        if len(self.trees) == 1 and not isinstance(walker, PythonWalker):
            return self._look_up("class", lambda: self.trees[0].value.argmax(axis=2), walker.leaves(rows))
        shares = self._mean_value(walker, rows)
        return namespace(shares).argmax(shares, axis=2)

    def _look_up(self, name: str, make_table: Callable[[], np.ndarray], leaves: Array) -> Array:
        """A lone tree has nothing to add up, so its answers are read from a table by node."""
        table = self._once(name, devices.location(leaves), lambda: to_device_of(make_table(), leaves))
        return namespace(leaves).take(table, leaves[:, 0], axis=0)

    def _once(self, name: str, place: str, make: Callable[[], Any]) -> Any:
        key = name, place
        if key not in self._prepared:
            made = make()
            if place.startswith("cuda"):
                devices.finish(place)  # before a call on another stream can find it
            self._prepared[key] = made
        return self._prepared[key]

    def _run(self, answer: Answer, values: Array, settings: Settings, scan: bool) -> Array:
        (n_rows, n_features), (engine, device, n_threads) = values.shape, settings
        if n_features != self.trees[0].n_features:  # kernels do not check their indices
            raise ValueError(f"X has {n_features} features, but the model has {self.trees[0].n_features}.")
        if not n_rows:
            raise ValueError("X has no rows.")
        device = usable_device(device, values)
        is_plain = device == "cpu" and type(values) is np.ndarray
        if is_plain and (walker := self._brief_walker(values, engine, scan)):
            return answer(walker, values)
        device = "cpu" if issparse(values) else device
        walk = partial(self._walk, answer, values, device, n_threads, scan)
        if engine != "python" and (engine := resolve_engine(engine, device)) == "auto":
            return self._by_quickest(walk, values, device)
        if engine == "fused":
            warmup = self._warmup(device, values.dtype.char, issparse(values))
            return warmup.run(partial(walk, engine), may_wait=True)
        return walk(engine)

    def _brief_walker(self, values: np.ndarray, engine: str, scan: bool) -> Walker | None:
        """One that is at hand, and is done before chunks could be planned. It sees to the scan."""
        if engine != "auto" or len(values) * self._steps * PYTHON_STEP > KERNEL_CALL:
            return None
        if scan and has_infinity(values):
            raise FoundInfinity
        return self._walker("python", values, "cpu")

    def _warmup(self, device: str, dtype: str, is_sparse: bool) -> Warmup:
        return warmup_for(device, dtype, is_sparse)

    def _by_quickest(self, walk: Callable[[str], Array], values: Array, device: str) -> Array:
        """Call ``walk`` with the name of a walker, and see to it that later calls have the kernel."""
        place = SPARSE if issparse(values) else device
        seconds, uncompiled = self._quickest_uncompiled(values.shape[0], place)
        if seconds <= KERNEL_CALL:
            return walk(uncompiled)
        warmup = self._warmup(device, values.dtype.char, issparse(values))
        packing = 0.0 if ("fused", place) in self._prepared else self._packing_seconds
        if packing <= max(seconds, BRIEF) and warmup.pays(seconds - packing):
            with suppress(NotStored):
                return warmup.run(partial(walk, "fused"), may_wait=False)
        start = perf_counter()
        result = walk(uncompiled)
        lost = perf_counter() - start
        if warmup.pays(warmup.lost_seconds):  # many short calls repay what none of them should wait for
            warmup.load_aside(lambda: partial(self._prepare_kernels, _row_like(values), device))
        warmup.lose(lost)
        return result

    def _prepare_kernels(self, rows: Array, device: str) -> None:
        self._walk(_leaves, rows, device, 1, False, "fused")

    def _walk(
        self, answer: Answer, values: Array, device: str, n_threads: int, scan: bool, engine: str
    ) -> Array:
        (n_rows, n_features), home = values.shape, devices.location(values)
        read_chunk: Callable[[int, int], Array]
        if issparse(values):
            if engine == "python" and n_rows * n_features <= self._n_nodes:  # narrowing would take longer
                trees, walker = self.trees, self._walker(engine, values.data, device)
                column_of = self._once("own columns", SPARSE, lambda: np.arange(n_features))
            else:
                trees, column_of = self._narrowed
                walker = self._once(
                    engine, SPARSE, lambda: self._new_walker(trees, engine, values.data, device)
                )
            width = trees[0].n_features
            size = self._chunk_rows(walker, device, 1 if walker.takes_sparse else width)

            def read_chunk(start: int, stop: int) -> Array:
                offsets = values.indptr[start : stop + 1]
                rows = SparseRows(offsets, values.indices, values.data, column_of, width)
                return rows if walker.takes_sparse else rows.dense()
        else:
            like = values if device == home else devices.move(values[:0, :], device)
            with devices.using(device):
                walker = self._walker(engine, like, device)
            if scan and walker.scanning:
                walker, scan = walker.scanning, False
            read_chunk = lambda start, stop: values[start:stop, ...]  # noqa: E731
            size = self._chunk_rows(walker, device, n_features)

        def answer_chunk(start: int, stop: int) -> Array:
            with devices.using(device):
                rows = devices.move(read_chunk(start, stop), device)
                if scan and has_infinity(rows):
                    raise FoundInfinity
                return devices.move(answer(walker, rows), home)

        steps = n_rows * self._steps + (values.nnz if issparse(values) else values.size // CELLS_PER_STEP)
        threads_pay = device == home == "cpu" and steps >= 2**18
        with devices.using(home):
            return _in_chunks(answer_chunk, n_rows, size, n_threads if threads_pay else 1)

    def _chunk_rows(self, walker: Walker, device: str, n_cells: int) -> int:
        width = max(n_cells, self._n_values)
        return max(1, min(walker.chunk_rows, (CHUNK_CELLS if device == "cpu" else GPU_CHUNK_CELLS) // width))

    def _walker(self, engine: str, like: Array, device: str) -> Walker:
        place = "cpu" if engine == "python" else device
        return self._once(engine, place, lambda: self._new_walker(self.trees, engine, like, device))

    def _new_walker(self, trees: Sequence[Tree], engine: str, like: Array, device: str) -> Walker:
        if engine == "python":
            return PythonWalker(trees)
        if engine == "array":
            return ArrayWalker(trees, like)
        return _compiled().FusedWalker(trees, device)

    def _quickest_uncompiled(self, n_rows: int, place: str) -> tuple[float, str]:
        """The time and the name of the walker that would finish first, counting what it has to prepare."""
        steps = n_rows * self._steps
        if place not in ("cpu", SPARSE):
            return self._depth * GPU_ARRAY_LEVEL + steps * GPU_ARRAY_STEP, "array"
        seconds = self._depth * ARRAY_LEVEL + steps * ARRAY_STEP
        if ("array", place) not in self._prepared:
            seconds += self._n_nodes * ARRAY_NODE + (3 + len(self.trees)) * ARRAY_LEVEL
        return min((seconds, "array"), (steps * PYTHON_STEP, "python"))

    @cached_property
    def _narrowed(self) -> tuple[tuple[Tree, ...], np.ndarray]:
        """These trees on only the features that they use, and each feature's new column.

        The unused features share column 0.
        """
        column_of = np.zeros(self.trees[0].n_features + 2, dtype=np.int32)  # a leaf's feature is -2
        for tree in self.trees:
            column_of[tree.feature] = 1
        used = np.flatnonzero(column_of[:-2])
        column_of[used], column_of[-2:] = 1 + np.arange(len(used)), 0
        trees = [
            replace(tree, n_features=1 + len(used), feature=column_of[tree.feature].astype(np.int64))
            for tree in self.trees
        ]
        return tuple(trees), column_of[:-2]


def _leaves(walker: Walker, rows: Array) -> Array:
    return walker.leaves(rows)


def usable_device(device: str, values: Array) -> str:
    """As ``devices.resolve``, but a model that was fitted on a GPU also works on a machine without it."""
    try:
        return devices.resolve(device, values)
    except RuntimeError:
        return devices.location(values)


def warmup_for(device: str, dtype: str, is_sparse: bool) -> Warmup:
    """Each type of row has a kernel of its own."""
    return warmup_of(rehearse_predictions, device, dtype, is_sparse)


def _row_like(values: Array) -> Array:
    """On the host, so that another thread needs neither the caller's table nor its stream."""
    return values[:1].copy() if issparse(values) else np.zeros((1, values.shape[1]), values.dtype)


def rehearse_predictions(device: str, dtype: str, is_sparse: bool) -> None:
    trees, tables = made_up_job(dtype, is_sparse)
    for rows in tables:
        Predictor(trees)._prepare_kernels(rows, device)
    rehearse_batches(device, dtype, is_sparse)


def rehearse_batches(device: str, dtype: str, is_sparse: bool) -> None:
    """A CPU has other kernels for many dense rows and trees without subsets."""
    if device == "cpu" and not is_sparse:
        trees, (rows,) = made_up_job(dtype, False, subsets=False)
        Predictor(trees)._prepare_kernels(rows, device)


@cache
@sheltered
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
