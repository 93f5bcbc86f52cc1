"""The sizes of a batch's arrays, from which come both the arrays and the estimate of their memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gputree.formulas.plan import Plan
from gputree.growth.records import NODE, root_records
from gputree.growth.sample import Sample
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.encoding import count_codes
from gputree.kernels.cuda.pairs import BUCKETS, LABELS, LEAST_WORDS, SEGMENT_WORDS, SIDES, n_words
from gputree.kernels.cuda.workspace import NODE_STATE, PAIR, TILE, Level, Rows, Space
from gputree.kernels.jit.structured import Structured
from gputree.kernels.jit.team import LARGE_TEAM
from gputree.problem import Array, Table, Target
from gputree.runtime.backend import namespace, to_device_of

# The fixed budget. Each part yields to one pair, segment or team that is larger.
HISTOGRAM_WORDS, WINDOW_CELLS, LEFT_WORDS = 1 << 26, 1 << 25, 1 << 23
SHARED_SLOTS = 11  # that each thread of a scan has in shared memory
ROWS_PER_NODE = 8  # of the widest level, as far as that is known beforehand
LEVELS_PER_BUDGET = 32  # under a leaf budget, each level may hold that many splits before they are undone
LEAST_LEVEL_BYTES = 1 << 22
CLEARED_WORDS = 1 << 11
UNCOUNTED_WEIGHT = 4  # up to this mean, a bin's weight is a fair bound on its rows


class Zeros:
    """Short int64 arrays of zeros. Many are cleared at once, since clearing takes a launch."""

    def __init__(self, xp: Any) -> None:
        self.xp, self.spare = xp, xp.empty(0, dtype=xp.int64)

    def __call__(self, count: int) -> Array:
        if count > len(self.spare):
            self.spare = self.xp.zeros(max(count, CLEARED_WORDS), dtype=self.xp.int64)
        taken, self.spare = self.spare[:count], self.spare[count:]
        return taken


def records(xp: Any, count: int, dtype: np.dtype) -> Structured:
    return Structured(xp.empty((count, dtype.itemsize // 8), dtype=xp.int64), dtype)


@dataclass(frozen=True)
class Sizes:
    """Of a batch whose trees have ``n_places`` rows in all."""

    table: Table
    plan: Plan
    n_trees: int
    n_places: int
    counted: bool

    @property
    def width(self) -> int:
        """The most slots of a node."""
        return self.counted + self.plan.n_channels + (not self.plan.classify)

    @property
    def n_addends(self) -> int:
        return self.counted + self.plan.n_outputs + (not self.plan.classify)

    @cached_property
    def n_codes(self) -> int:
        return count_codes(self.table.values.shape[0], self.plan)

    @property
    def long_tile_rows(self) -> int:
        return at.ROWS_PER_CODE * max(self.n_codes, at.BYTE_CODES)

    @property
    def node_columns(self) -> tuple[int, int]:
        """Of ``Level.sums`` and ``Level.peaks``."""
        n_channels, n_planes = self.plan.n_channels, 1 if self.plan.classify else at.PEAK_PLANES
        return at.N_SUMS + at.SUM_PLANES * n_channels, at.N_PEAKS + n_planes * n_channels

    def histogram_words(self) -> tuple[int, int]:
        """Of all a round's histograms, and of the largest."""
        needed, largest = self._level_words()
        return max(largest, min(needed, HISTOGRAM_WORDS)), largest

    @property
    def level_fits(self) -> bool:
        """Whether one round can take the draws that all of a level's nodes must try."""
        return self._level_words()[0] <= HISTOGRAM_WORDS

    @property
    def is_foreseeable(self) -> bool:
        """Whether every level takes one round and one window, and the estimate covers a full tree.

        The host then waits for no count, but to rank the splits once a leaf budget could be spent.
        """
        plan, n_leaves = self.plan, self._n_nodes_at(self.plan.max_depth, LEVELS_PER_BUDGET)
        return (
            self.level_fits
            and self.n_places * plan.n_drawn <= WINDOW_CELLS
            and plan.n_drawn == plan.n_features
            and n_leaves <= self.most_nodes
            and n_leaves * int(self.table.n_categories.max()) <= self.n_places
        )

    def _n_nodes_at(self, depth: int, per_budget: int) -> int:
        """Those of full trees, but at most a multiple of a leaf budget."""
        n_nodes = 1 << min(max(depth, 0), 32)
        return self.n_trees * min(n_nodes, per_budget * self.plan.max_leaves or n_nodes)

    def _level_words(self) -> tuple[int, int]:
        plan, n_rows, labels = self.plan, self.table.values.shape[0], self.table.n_categories
        n_nodes = self._n_nodes_at(plan.max_depth - 1, 2)  # that are open
        kind, n_bins = (SIDES, 3) if plan.random_splits else (BUCKETS, self.n_codes)
        ordered = n_words(plan, kind, n_bins, 2, self.width, n_rows) * (n_rows > at.SMALL_ROWS)
        listed = n_words(plan, LABELS, min(int(labels.max()) + 1, 2 * n_rows), 1, self.width, n_rows)
        needed = min(n_nodes, self.n_places // at.SMALL_ROWS) * plan.n_drawn * ordered
        by_row = n_words(plan, LABELS, 2, 1, self.width, 1)
        n_listed = min(int(np.count_nonzero(labels)), plan.n_drawn)
        needed += n_listed * min(n_nodes * listed, self.n_places * by_row)
        return int(needed), int(max(ordered, listed))

    @property
    def window(self) -> int:
        return min(WINDOW_CELLS, self.n_places * self.plan.n_drawn)

    @property
    def left_words(self) -> int:
        if self.width <= SHARED_SLOTS:
            return 0
        return max(LARGE_TEAM * self.width, min(LEFT_WORDS, self.n_places * self.width))

    @property
    def row_bytes(self) -> int:
        """Of ``Rows``, with weights."""
        return 25 + 12 * self.n_addends + 8 * bool(self.plan.category_penalty)

    @property
    def space_bytes(self) -> int:
        listed = 8 * self.n_places * bool(self.table.n_categories.any())
        n_cells = self.window + self.table.values.shape[0]
        return 14 * self.histogram_words()[0] + 12 * n_cells + 8 * self.left_words + listed

    @property
    def n_nodes(self) -> int:
        """Of the finished trees, as if the target were noise. Few classes soon make a node pure."""
        plan, n_rows = self.plan, self.n_places // self.n_trees
        share = (1 - 1 / plan.n_channels) ** 2 if plan.classify else 1
        n_leaves = min(n_rows / plan.min_leaf, share * n_rows, 2 ** min(plan.max_depth, 32))
        return 2 * self.n_trees * int(min(n_leaves, LEVELS_PER_BUDGET * plan.max_leaves or n_leaves))

    @property
    def most_nodes(self) -> int:
        """Of a level, by a guess."""
        return min(self.n_places // ROWS_PER_NODE, self.n_nodes // 2)

    @property
    def finished_bytes(self) -> int:
        """For each node: its record, key and values twice, their order, and its finished form."""
        return 3 * (NODE.itemsize + 8 * self.plan.n_channels)

    @property
    def node_bytes(self) -> int:
        """Of a ``Level``, with the records of its children."""
        n_numbers = sum(self.node_columns) + self.width + self.plan.n_channels + at.LATENESS + 5
        return 8 * n_numbers + NODE_STATE.itemsize + TILE.itemsize + 3 * NODE.itemsize


def needs_counts(plan: Plan, samples: Sequence[Sample]) -> bool:
    """Boosting counts the rows of any weighted sample, so that a level opens no more cells than it has."""
    if plan.boosting:
        is_light = all(one.weights is None for one in samples)
    else:
        is_light = all(
            one.integer_weights and one.total <= UNCOUNTED_WEIGHT * one.rows.shape[0] for one in samples
        )
    return plan.min_leaf > 1 or not is_light


def new_rows(sizes: Sizes, target: Target, samples: list[Sample]) -> Rows:
    """Takes their arrays from the samples, which would otherwise hold a second copy."""
    plan, like, n_places = sizes.plan, target.values, sizes.n_places
    xp, first_place = namespace(like), np.cumsum([0, *(sample.rows.shape[0] for sample in samples)])
    is_weighted = any(sample.weights is not None for sample in samples)
    order, weights = (
        xp.empty(2 * n_places, dtype=xp.int32),
        xp.empty(2 * n_places * is_weighted, dtype=xp.float64),
    )
    order[:n_places] = _joined([sample.rows for sample in samples])
    if is_weighted:
        weights[:n_places] = _joined(
            [xp.ones(one.rows.shape[0]) if one.weights is None else one.weights for one in samples]
        )
    samples[:] = [sample._replace(rows=None, weights=None) for sample in samples]

    # The last addend of a counted batch adds 1 to slot 0. A regression's slots never change.
    shape, counted = (sizes.n_addends, n_places), int(sizes.counted)
    slots, amounts = xp.empty(shape, dtype=xp.int32), xp.ones(shape, dtype=xp.int64)
    if counted or not plan.classify:
        slots[...] = to_device_of(
            np.roll(np.arange(sizes.n_addends, dtype=np.int32), -counted)[:, None], like
        )
    labels, targets = xp.empty((0, 0), dtype=xp.int32), xp.empty((0, 0), dtype=xp.float64)
    return Rows(
        labels=like if plan.classify else labels,
        targets=targets if plan.classify else like,
        first_class=to_device_of(np.cumsum([0, *target.n_classes]), like),
        order=order,
        weights=weights,
        slots=slots,
        amounts=amounts,
        pulls=xp.empty(n_places * bool(plan.category_penalty), dtype=xp.int64),
        goes_left=xp.empty(n_places, dtype=xp.bool),
        first_place=to_device_of(first_place, like),
        root_weights=to_device_of(np.array([sample.total for sample in samples]), like),
        integer_weights=samples[0].integer_weights,
        counted=counted,
        has_categories=bool(sizes.table.n_categories.any()),
    )


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts)


def new_space(sizes: Sizes, xp: Any) -> Space:
    """Without room for cells, which a round sizes once it has counted them."""
    capacity, largest = sizes.histogram_words()
    words, n_pairs = xp.empty(capacity, dtype=xp.int64), capacity // LEAST_WORDS
    return Space(
        most_draws=max(capacity // largest, sizes.plan.n_drawn * sizes.level_fits),
        n_parts=1,
        n_long_parts=1,
        long_tile_rows=sizes.long_tile_rows,
        words=words,
        reals=words.view(xp.float64),
        pairs=records(xp, n_pairs, PAIR),
        long_tiles=records(xp, n_pairs + sizes.n_places // sizes.long_tile_rows, TILE),
        segments=xp.empty((capacity // SEGMENT_WORDS, at.SEGMENT_FIELDS), dtype=xp.int64),
        window=sizes.window,
        keys=xp.empty(0, dtype=xp.float64),
        places=xp.empty(0, dtype=xp.int32),
        lefts=xp.empty(sizes.left_words, dtype=xp.int64),
    )


def first_level(
    sizes: Sizes, samples: Sequence[Sample], like: Array, zeros: Zeros, used: Level | None = None
) -> Level:
    """It takes over the scratch of a ``used`` level."""
    xp, n_trees = namespace(like), len(samples)
    roots = Structured(to_device_of(root_records(samples).view(np.int64).reshape(n_trees, -1), like), NODE)
    earlier = to_device_of((np.arange(at.N_COUNTS) == at.N_CHILDREN) * n_trees, like)
    keys = to_device_of(np.arange(n_trees) << 32, like)
    unused = {"is_refused": xp.empty(0, dtype=xp.bool), "children": roots, "child_keys": keys, "listed": keys}
    fields = {"side": 0, "earlier": earlier, "records": roots, "keys": keys, **unused}
    scratch = used._asdict() if used else _scratch(sizes, xp, n_trees)
    return Level(**scratch | fields | _results(sizes, zeros, n_trees))


def next_level(sizes: Sizes, level: Level, zeros: Zeros, is_refused: np.ndarray) -> Level:
    """That of the children. It has no room for its own yet."""
    xp, count = namespace(level.keys), level.child_keys.shape[0]
    fields = _results(sizes, zeros, count) | (
        _scratch(sizes, xp, count) if count > level.waiting.shape[0] else {}
    )
    fields["is_refused"] = to_device_of(is_refused, level.keys) if is_refused.any() else level.is_refused[:0]
    side = sizes.n_places - level.side
    return level._replace(
        side=side, earlier=level.counts, records=level.children, keys=level.child_keys, **fields
    )


def _results(sizes: Sizes, zeros: Zeros, count: int) -> dict[str, Any]:
    return {"values": zeros.xp.empty((count, sizes.plan.n_channels)), "counts": zeros(at.N_COUNTS)}


def _scratch(sizes: Sizes, xp: Any, count: int) -> dict[str, Any]:
    """For at least that many nodes, so that the first few levels can share it."""
    count, (n_sums, n_peaks) = (
        max(count, min(sizes.most_nodes, LEAST_LEVEL_BYTES // sizes.node_bytes)),
        sizes.node_columns,
    )
    return {
        "nodes": records(xp, count, NODE_STATE),
        "sums": xp.empty((count, n_sums), dtype=xp.int64),
        "peaks": xp.empty((count, n_peaks)),
        "totals": xp.empty((count, sizes.width), dtype=xp.int64),
        "bests": xp.empty((count, at.LATENESS + 1)),
        "tiles": records(xp, count + sizes.n_places // at.TILE_ROWS, TILE),
        "waiting": xp.empty(count, dtype=xp.int64),
    }
