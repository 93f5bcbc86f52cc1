"""The level loop on CUDA. The host only queues kernels, and reads a few counts at most once in each round."""

from itertools import count
from typing import Any

import numpy as np

from gputree.formulas.plan import Plan
from gputree.growth.engine import Progress
from gputree.growth.records import NODE
from gputree.growth.sample import Sample
from gputree.kernels.cuda import (
    bounds,
    by_value,
    charge,
    histogram,
    pairs,
    partition,
    random_splits,
    refine,
    regression,
    subsets,
    summary,
)
from gputree.kernels.cuda import workspace as at
from gputree.kernels.cuda.allocation import (
    SHARED_SLOTS,
    Sizes,
    Zeros,
    first_level,
    needs_counts,
    new_rows,
    new_space,
    next_level,
    records,
)
from gputree.kernels.cuda.encoding import MOST_TEAMS, CodedTable
from gputree.kernels.cuda.journal import Journal
from gputree.kernels.cuda.pairs import MARK, SEARCH
from gputree.kernels.cuda.sorting import CHUNK_BYTES
from gputree.kernels.cuda.workspace import Level, Work
from gputree.kernels.jit.team import LARGE_TEAM, WARP, TeamKernel
from gputree.problem import Array, Target
from gputree.runtime.backend import to_device_of, to_host

BUSY_WARPS, BUSY_TEAMS = 8192, 1024  # items that keep a device busy: of a warp, and of a larger team
LEAST_PART, LEAST_LONG_PART = 8, 16  # draws, so that a team uses much of each sector that it reads
# The draws whose wide histograms usually fit in shared memory. A tile's parts run together, and so find its
# rows in the cache.
WIDE_PART = 3
CLASS_TALLIES = 256
LONG_LABELS = 1024  # from here, categories are sorted by a large team


class Growth:
    """Grows a batch of trees together. All the samples' weights are integers, or none are."""

    def __init__(self, coded: CodedTable, target: Target, plan: Plan, samples: list[Sample]) -> None:
        self.xp, self.plan, like = coded.xp, plan, target.values
        self.n_rows = sum(sample.rows.shape[0] for sample in samples)  # at least those of the level
        self.sizes = sizes = Sizes(coded.table, plan, len(samples), self.n_rows, needs_counts(plan, samples))
        self.most_labels = int(coded.table.n_categories.max())
        self.zeros, self.runs_ahead = Zeros(self.xp), bool(plan.boosting) and sizes.is_foreseeable
        level, buckets = first_level(sizes, samples, like, self.zeros), coded.buckets_for(plan)
        self.rows = new_rows(sizes, target, samples)
        self.journal = Journal(plan, self.rows.first_place, sizes.n_places)
        self.work = Work(
            plan, coded.matrix, coded.n_labels, buckets, self.rows, level, new_space(sizes, self.xp)
        )
        self.launch = coded.bind(self.work)

    def restart(self, targets: Array, sample: Sample) -> None:
        """Make ready for another tree of as many rows, which the caller writes to ``self.rows``."""
        self.rows = self.rows._replace(
            targets=targets,
            root_weights=to_device_of(np.array([sample.total]), targets),
            integer_weights=sample.integer_weights,
        )
        level = first_level(self.sizes, [sample], targets, self.zeros, self.work.level)
        self.work, self.n_rows = self.work._replace(rows=self.rows, level=level), self.sizes.n_places
        self.journal = Journal(self.plan, self.rows.first_place, self.sizes.n_places)

    def grow(self, progress: Progress) -> Journal:
        level, plan = self.work.level, self.plan
        self.most_open, self.most_splits = level.keys.shape[0], 0  # of this level, and of those above it
        for depth in count():
            self.depth, self.most_open = depth, self.most_open * (depth < plan.max_depth)
            self.enter(level)
            self.summarise()
            counts = self.search() if self.most_open else self.read_counts()
            self.journal.add(level, counts)
            if not counts[at.N_OPEN]:
                break
            self.n_rows = int(counts[at.OPEN_ROWS])
            level = self.split(counts)
            progress(max(1 - self.n_rows / self.sizes.n_places, (depth + 1) / (plan.max_depth + 1)))
        return self.journal

    def read_counts(self) -> np.ndarray:
        """Wait for the level's counts. A host that runs ahead of the device takes upper bounds instead."""
        if not self.runs_ahead:
            return to_host(self.work.level.counts)
        counts, n_cells = np.zeros(at.N_COUNTS, np.int64), self.n_rows * self.plan.n_drawn
        counts[at.N_NODES], counts[at.N_OPEN] = self.n_nodes, self.most_open
        counts[at.N_LISTED_EARLIER] = len(self.journal.last_listed) if self.depth else 0
        counts[at.OPEN_ROWS], counts[at.LONGEST], counts[at.N_CELLS] = self.n_rows, self.n_rows, n_cells
        # This only sizes the grids.
        counts[at.N_SEGMENTS] = min(self.n_pairs * at.BYTE_CODES, n_cells // at.SMALL_ROWS)
        return counts

    def enter(self, level: Level) -> None:
        self.n_nodes, n_drawn = level.keys.shape[0], self.plan.n_drawn
        self.n_tiles = self.n_nodes + self.n_rows // at.TILE_ROWS
        n_long_nodes = self.n_nodes if self.most_labels else min(self.n_nodes, self.n_rows // at.SMALL_ROWS)
        self.n_pairs = n_long_nodes * n_drawn
        self.n_long_tiles = n_long_nodes + self.n_rows // self.sizes.long_tile_rows
        n_parts = max(1, min(BUSY_WARPS // self.n_nodes, n_drawn // LEAST_PART))
        n_long_parts = max(1, min(BUSY_TEAMS // (1 + self.n_long_tiles), n_drawn // LEAST_LONG_PART))
        if self.sizes.n_codes > at.BYTE_CODES:
            n_long_parts = -(-n_drawn // WIDE_PART)
        self.use(level, n_parts=n_parts, n_long_parts=n_long_parts)

    def use(self, level: Level, **space: Any) -> None:
        self.work = self.work._replace(
            level=level, space=self.work.space._replace(**space) if space else self.work.space
        )
        self.launch.rebind(self.work)

    def summarise(self) -> None:
        plan, is_fractional = self.plan, not self.rows.integer_weights
        tally_bytes = 8 * min(plan.n_channels, CLASS_TALLIES)
        self.for_nodes(summary.begin_nodes, work_per_node=self.sizes.node_columns[0])
        if is_fractional:
            self.for_items(summary.weigh_nodes, self.n_tiles, summary.RANGES)
        self.for_items(summary.weigh_nodes, self.n_tiles, summary.WEIGHTS, shared_bytes=tally_bytes)
        *turns, last = regression.ALL_TURNS if is_fractional else regression.SUM_TURNS
        for turn in [] if plan.classify else turns:
            self.for_items(summary.sum_nodes, self.n_tiles, turn)
        n_pairs = self.n_pairs if self.most_open else 0
        self.for_items(summary.sum_nodes, max(self.n_tiles, n_pairs), last, shared_bytes=tally_bytes)

    def search(self) -> np.ndarray:
        """Leave each node's best split in ``Level.bests``. Returns the counts of the last round."""
        if self.plan.category_penalty:
            for turn in (charge.PEAKS, charge.SUMS, charge.PULLS):
                self.for_items(charge.measure_variation, self.n_tiles, turn)
        self.n_rounds = 1
        while (counts := self.search_round())[at.N_UNFINISHED]:
            self.start_round(SEARCH)
            self.n_rounds += 1
        return counts

    def start_round(self, turn: int) -> None:
        """Any but a level's first, which ``summarise`` starts."""
        self.work.level.counts[at.N_WAITING :].fill(0)
        self.for_nodes(pairs.list_waiting, turn)
        self.for_items(pairs.claim_pairs, self.n_nodes, turn)
        self.for_items(pairs.clear_pairs, self.n_pairs)

    def search_round(self) -> np.ndarray:
        self.fill_histograms(SEARCH)
        n_small = self.n_nodes * self.work.space.n_parts
        n_sorting, shared_bytes = self.scan_shape(n_small, WARP, by_value.TAKEN_WORDS)
        self.launch(bounds.score_splits, n_sorting + min(self.n_pairs, MOST_TEAMS), n_sorting, shared_bytes)
        if self.most_labels and not self.plan.random_splits:
            self.for_scans(subsets.search_subsets, self.n_pairs, threads=self.label_threads)
        self.for_items(bounds.open_bins, max(self.n_pairs, -(-self.n_nodes // WARP)))
        counts = self.read_counts()
        if counts[at.N_SEGMENTS]:
            self.refine(*(int(counts[index]) for index in (at.N_SEGMENTS, at.N_CELLS, at.LONGEST)))
        return counts

    def fill_histograms(self, turn: int) -> None:
        n_items = self.n_long_tiles * self.work.space.n_long_parts
        if self.plan.random_splits and turn == SEARCH:
            self.for_items(random_splits.find_value_ranges, n_items)
            self.for_items(random_splits.draw_thresholds, -(-self.n_pairs // 128))
        self.for_items(histogram.fill_bins, n_items, shared_bytes=4 * pairs.SHARED_HALVES)

    def refine(self, n_segments: int, n_cells: int, longest: int) -> None:
        xp, level, room = self.xp, self.work.level, min(n_cells, self.sizes.window + longest)
        if room > self.work.space.keys.shape[0]:
            for size in (0, room):  # the old ones are freed first
                self.use(level, keys=xp.empty(size, dtype=xp.float64), places=xp.empty(size, dtype=xp.int32))
        for window in range(-(-n_cells // self.sizes.window)):
            n_items = self.n_long_tiles * self.work.space.n_long_parts
            self.for_items(refine.gather_cells, n_items, window, shared_bytes=refine.GATHERING_BYTES)
            self.for_scans(refine.scan_short_segments, n_segments, window)
            if longest > refine.SHORT_CELLS:
                self.for_scans(
                    refine.scan_long_segments, min(n_segments, BUSY_TEAMS), window, least_bytes=CHUNK_BYTES
                )

    def split(self, counts: np.ndarray) -> Level:
        """Returns the next level."""
        xp, n_open = self.xp, int(counts[at.N_OPEN])
        level = self.work.level._replace(
            children=records(xp, 2 * n_open, NODE),
            child_keys=xp.empty(2 * n_open, dtype=xp.int64),
            listed=xp.empty(min(self.n_rows, n_open * self.most_labels), dtype=xp.int64),
        )
        self.use(level)
        if self.most_labels:
            self.mark_subsets(n_open)
        self.for_items(partition.partition, self.n_tiles)
        self.journal.last_listed = level.listed
        self.most_open, self.most_splits = 2 * n_open, self.most_splits + n_open
        is_refused = np.empty(0, bool)
        if 0 < self.plan.max_leaves <= self.most_splits and self.depth + 1 < self.plan.max_depth:
            is_refused = self.journal.refuse(level)
            self.most_open = int(np.count_nonzero(~is_refused))
        return next_level(self.sizes, level, self.zeros, is_refused)

    def mark_subsets(self, n_open: int) -> None:
        """Note the side of each row of a subset split. A search of one round has left all the histograms."""
        are_left = self.n_rounds == 1 and not self.plan.random_splits
        while True:
            if not are_left:
                self.start_round(MARK)
                self.fill_histograms(MARK)
            n_pairs = self.n_pairs if are_left else n_open
            self.for_items(subsets.mark_categories, n_pairs, threads=self.label_threads)
            self.for_items(subsets.mark_rows, self.n_long_tiles)
            if are_left or not to_host(self.work.level.counts)[at.N_UNFINISHED]:
                return

    @property
    def label_threads(self) -> int:
        return LARGE_TEAM if self.most_labels >= LONG_LABELS and self.n_pairs <= BUSY_WARPS else WARP

    def for_items(self, kernel: TeamKernel, n_items: int, turn: int = 0, **shape: int) -> None:
        """``n_items`` only sizes the grid. The kernel reads the true number, and its teams take turns."""
        if n_items:
            self.launch(kernel, min(n_items, MOST_TEAMS), turn, **shape)

    def for_nodes(self, kernel: TeamKernel, turn: int = 0, work_per_node: int = 1) -> None:
        self.for_items(kernel, -(-self.n_nodes * work_per_node // kernel.threads), turn)

    def for_scans(
        self, kernel: TeamKernel, n_items: int, turn: int = 0, threads: int = 0, least_bytes: int = 0
    ) -> None:
        threads = threads or kernel.threads
        n_teams, shared_bytes = self.scan_shape(n_items, threads)
        self.for_items(kernel, n_teams, turn, shared_bytes=max(least_bytes, shared_bytes), threads=threads)

    def scan_shape(self, n_items: int, threads: int, n_taken: int = 0) -> tuple[int, int]:
        """The number of teams, and the shared bytes of each, where every thread has a row of slots."""
        width = self.sizes.width
        most = self.sizes.left_words // (threads * width) if width > SHARED_SLOTS else MOST_TEAMS
        return min(n_items, most, MOST_TEAMS), 8 * (n_taken + threads * min(width, SHARED_SLOTS))
