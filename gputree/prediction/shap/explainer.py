"""SHAP values of a sum of trees: choosing a device and an engine, and feeding it chunks of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from time import perf_counter
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputree.formulas.shapley_plan import Block, plan_block
from gputree.prediction.predictor import usable_device
from gputree.prediction.rehearsal import made_up_job
from gputree.prediction.shap.array import ArrayBlock
from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import namespace, widen
from gputree.runtime.compiling import NotStored, sheltered
from gputree.runtime.settings import Settings, resolve_engine
from gputree.runtime.threads import check_halt, run_items
from gputree.runtime.warmup import Warmup, warmup_of
from gputree.tree import LEAF, Tree

BLOCK_CELLS = 2**17  # a block ends with the tree that brings it to this many nodes times channels
CHUNK_CELLS, GPU_CHUNK_CELLS = 2**16, 2**26  # of the result
FEW_ROWS = 256  # a GPU gives each row one thread, so for fewer the CPU is quicker
TERMS_FOR_THREADS = 2**19
LANES = 8  # the rows that a CPU's kernel takes at once
# For engine="auto", in seconds: the array engine's rough cost, and how often it looks for the kernel.
ARRAY_TERM, TURN = 2e-8, 0.3


class Explainer:
    """Explains ``scale`` times the sum of some trees. What it prepares on first use, it keeps.

    The channels are each output's classes, or else the outputs. ``values`` is as for a ``Predictor``, and
    holds no infinity. Neither the settings nor the other rows change a bit of a row's result.
    """

    @np.errstate(under="ignore")
    def __init__(self, trees: Sequence[Tree], scale: float, n_sums: int = 1) -> None:
        """With ``n_sums``, the trees have one value each, and add to that many channels in turn."""
        n_classes, self.n_features = trees[0].n_classes, trees[0].n_features
        is_channel = np.arange(n_classes.max()) < n_classes[:, None]
        self.n_channels = n_sums * int(n_classes.sum())
        mirrors, bases = n_classes.tolist() == [2], []
        self._blocks: list[Block] = []
        for turn in range(n_sums):
            blocks = [
                plan_block(
                    some, scale * np.concatenate([tree.value[:, is_channel] for tree in some]), mirrors
                )
                for some in _in_blocks(trees[turn::n_sums], self.n_channels // n_sums)
            ]
            bases.append(np.sum([block.base for block in blocks], axis=0))
            self._blocks += [
                block._replace(columns=block.columns * n_sums + turn) for block in blocks if len(block.owner)
            ]
        self.base = np.concatenate(bases)  # (channels,)
        self._n_terms = sum(block.n_terms for block in self._blocks)
        self._engines: dict[tuple[str, str], list[Any]] = {}  # by name and device
        self._loaded: list[Any] = []  # the fused blocks, once their kernel has run on the CPU

    @classmethod
    def of_scores(cls, by_score: Sequence[Sequence[Tree]]) -> Explainer:
        """Explains a booster's sums, a channel for each."""

        def levelled(tree: Tree) -> Tree:
            """Leaves are measured from the root, and a booster's holds a gradient, of quite another size."""
            is_leaf = (tree.children_left == LEAF)[:, None, None]
            return tree.with_values(np.where(is_leaf, tree.value, tree.value[-1]))

        return cls(
            [levelled(tree) for trees in zip(*by_score, strict=True) for tree in trees], 1.0, len(by_score)
        )

    def shap_values(self, values: Array, settings: Settings) -> Array:
        """(rows, features, channels) float64, where ``values`` lives."""
        (n_rows, n_features), (engine, device, n_threads) = values.shape, settings
        if n_features != self.n_features:  # kernels do not check their indices
            raise ValueError(f"X has {n_features} features, but the model has {self.n_features}.")
        shape, is_brief = (n_rows, n_features, self.n_channels), n_rows * self._n_terms < TERMS_FOR_THREADS
        is_plain = type(values) is np.ndarray and engine in ("auto", "fused") and device in ("auto", "cpu")
        if is_brief and is_plain and self._loaded and n_rows < FEW_ROWS:  # choosing would take longer
            rows, flat = np.array(values, np.float64, order="C"), np.zeros((n_rows, shape[1] * shape[2]))
            for block in self._loaded:
                block.add(rows, flat)
            return flat.reshape(shape)
        home, device = devices.location(values), usable_device(device, values)
        device = "cpu" if engine == "auto" and n_rows < FEW_ROWS else device
        n_threads = n_threads if device == home == "cpu" and not is_brief else 1
        with devices.using(home):
            result = (np if home == "cpu" else namespace(values)).empty(shape)
            fill = partial(self._fill, values, result, device)
            if (engine := resolve_engine(engine, device)) == "array" or not self._blocks:
                fill(n_threads, "array", 0, n_rows)
            elif engine == "fused":
                warmup_for(device).run(partial(fill, n_threads, engine, 0, n_rows), may_wait=True)
            else:
                self._by_quickest(fill, n_rows, n_threads, warmup_for(device))
        return result

    def _by_quickest(self, fill: Callable[..., None], n_rows: int, n_threads: int, warmup: Warmup) -> None:
        """The array engine takes the rows in turns, until the kernel is there to take the rest."""
        row_seconds = ARRAY_TERM * self._n_terms
        array_threads = max(1, n_threads - 1)  # the compiler has a low priority, and needs a core
        size = array_threads * max(1, int(TURN / row_seconds))
        for start in range(0, n_rows, size):
            if warmup.pays(warmup.lost_seconds * (start > 0) + (n_rows - start) * row_seconds):
                with suppress(NotStored):
                    return warmup.run(partial(fill, n_threads, "fused", start, n_rows), may_wait=False)
            began = perf_counter()
            fill(array_threads, "array", start, min(start + size, n_rows))
            warmup.lose(perf_counter() - began)
        if warmup.pays(warmup.lost_seconds):  # many short calls repay what none of them should wait for
            warmup.load_aside(lambda: warmup.rehearse)

    def _fill(
        self, values: Array, result: Array, device: str, n_threads: int, engine: str, start: int, stop: int
    ) -> None:
        blocks, home = self._prepared(engine, device), devices.location(result)
        most = (CHUNK_CELLS if device == "cpu" else GPU_CHUNK_CELLS) // (self.n_features * self.n_channels)
        size = min(max(1, most), -(-(stop - start) // (1 if n_threads == 1 else 4 * n_threads)))
        size = -(-size // LANES) * LANES if engine == "fused" else size

        def fill_chunk(chunk: int, _: int) -> None:
            some = slice(start + chunk * size, min(stop, start + (chunk + 1) * size))
            with devices.using(device):
                rows = _dense_doubles(values[some], device)
                part = result[some] if device == home else namespace(rows).empty(result[some].shape)
                self._add(blocks, rows, part)
                if device != home:
                    part = devices.move(part, home)
            if device != home:
                result[some] = part

        run_items(fill_chunk, -(-(stop - start) // size), n_threads)
        if (engine, device) == ("fused", "cpu"):
            self._loaded = blocks

    def _add(self, blocks: list[Any], rows: Array, result: Array) -> None:
        flat = result.reshape(len(rows), -1)
        flat.fill(0.0)  # just before its use, which then finds it in the cache
        for block in blocks:
            for start in range(0, len(rows), size := block.chunk_rows):
                check_halt()
                block.add(rows[start : start + size], flat[start : start + size])

    def _prepared(self, engine: str, device: str) -> list[Any]:
        if (made := self._engines.get((engine, device))) is None:
            kind = ArrayBlock if engine == "array" else _compiled().FusedBlock
            with devices.using(device):
                made = [kind(block, device) for block in self._blocks]
            if device != "cpu":
                devices.finish(device)  # before a call on another stream can find it
            self._engines[engine, device] = made
            if engine == "fused":  # the other's arrays are larger, and have served their turn
                self._engines.pop(("array", device), None)
        return made


def _in_blocks(trees: Sequence[Tree], n_channels: int) -> Iterator[Sequence[Tree]]:
    """Small trees share the cost of a call, and a large forest is not held in temporary arrays at once."""
    start, n_cells = 0, 0
    for stop, tree in enumerate(trees, start=1):
        n_cells += tree.node_count * n_channels
        if n_cells >= BLOCK_CELLS or stop == len(trees):
            yield trees[start:stop]
            start, n_cells = stop, 0


def _dense_doubles(rows: Array, device: str) -> Array:
    """A copy in one layout and precision, so that one kernel serves every table."""
    rows = devices.move(rows.toarray() if issparse(rows) else rows, device)
    if device == "cpu":
        return np.array(rows, np.float64, order="C")
    return widen(rows).copy(order="C")


def warmup_for(device: str) -> Warmup:
    return warmup_of(rehearse_shap_values, device)


def rehearse_shap_values(device: str) -> None:
    trees, (table,) = made_up_job("d", is_sparse=False)
    rows = table[:2]
    Explainer(trees, 1.0)._fill(rows, np.empty((*rows.shape, 1)), device, 1, "fused", 0, len(rows))


@cache
@sheltered
def _compiled() -> Any:
    """Imports Numba."""
    from gputree.kernels.shap import engine

    return engine
