"""Allocating a tree's rows and a thread's working space. Pages that a fit never touches cost nothing."""

import numpy as np

from gputree.formulas.plan import Plan
from gputree.formulas.randomness import SHUFFLE_ROUNDS
from gputree.formulas.splitting import EXHAUSTIVE_CATEGORIES
from gputree.growth.sample import Sample
from gputree.kernels.cpu.median_subsets import STRIDE
from gputree.kernels.cpu.medians import n_intervals
from gputree.kernels.cpu.search import PAIRED_ROWS
from gputree.kernels.cpu.workspace import SEGMENT, Categories, Data, Medians, Rows, Scratch, TailSums
from gputree.kernels.jit.simd import WIDTH
from gputree.kernels.ties import BEST_FIELDS
from gputree.runtime.threads import halt_flag

MOST_CANDIDATES, MOST_SUMS = 9000, 1 << 16  # histograms stay in the second-level cache


def make_rows(plan: Plan, sample: Sample, n_table_rows: int) -> Rows:
    counted = int(sample.weights is not None and plan.min_leaf > 1)
    n_addends = plan.n_outputs + (not plan.classify)
    slots = np.empty((n_addends + counted, len(sample.rows)), np.uint32)
    slots[n_addends:] = 0
    if not plan.classify:
        slots[:n_addends] = counted + np.arange(n_addends)[:, None]
    weights = np.empty(0 if sample.weights is None else n_table_rows)
    if sample.weights is not None:
        weights[sample.rows] = sample.weights
    order, amounts = sample.rows.astype(np.uint32), np.ones(slots.shape, np.int64)
    spare, pulls = np.empty_like(order), np.empty(len(order) if plan.category_penalty else 0, np.int64)
    return Rows(order, spare, slots, amounts, pulls, weights, sample.integer_weights, counted, sample.total)


def make_scratch(plan: Plan, data: Data, rows: Rows, width: int) -> Scratch:
    n_tail_bins = len(data.tails.feature)
    size = len(rows.order) + WIDTH
    # One allocation, aligned so that lanes do not straddle cache lines.
    memory = np.empty(3 * MOST_CANDIDATES + min(MOST_CANDIDATES * width, MOST_SUMS) + WIDTH)
    memory = memory[-memory.ctypes.data % 64 // 8 :]
    per_candidate = memory[: 3 * MOST_CANDIDATES].reshape(3, -1)
    triples = np.zeros(
        0 if plan.classify else 4 * min(MOST_CANDIDATES, 528 * plan.n_features) + 8 * WIDTH, np.int64
    )
    return Scratch(
        keys=np.empty(size),
        places=np.empty(size, np.uint32),
        other_keys=np.empty(size),
        other_places=np.empty(size, np.uint32),
        by_output=np.empty((3, plan.n_outputs)),
        fractions=np.empty(0 if rows.integer_weights else size),
        codes=np.empty(size, np.uint8),
        pivots=np.empty((SHUFFLE_ROUNDS, 2), np.int64),
        drawn=np.empty(WIDTH, np.int64),
        tally=np.empty(min(1 << 14, 256 + size), np.int64),
        left=np.empty(width, np.int64),
        slot_of=np.empty(width, np.int64),
        emphases=np.empty(width),
        segments=np.empty(MOST_CANDIDATES // WIDTH, SEGMENT),
        bases=np.empty((MOST_CANDIDATES // WIDTH, 2), np.uint64),
        sums=memory[3 * MOST_CANDIDATES :].view(np.int64),
        triples=triples[-triples.ctypes.data % 64 // 8 :],
        members=np.empty((PAIRED_ROWS * len(rows.slots), 2), np.int64),
        cuts=per_candidate[0],
        drifts=per_candidate[0],  # only paired candidates have cuts, and only binned ones have drifts
        estimates=per_candidate[1],
        bounds=per_candidate[2],
        opened=np.empty(256, np.int64),
        is_open=np.zeros(256, bool),
        bin_ends=np.empty(256, np.int64),
        grouped=np.empty(size, np.uint32),
        features=np.empty((4, 2 * plan.n_features + 1), np.int64),  # a feature may have two tails
        n_listed=np.empty(4, np.int64),
        tail_sums=TailSums(
            sums=np.zeros(n_tail_bins * width, np.int64),
            bounds=np.empty(n_tail_bins),
            octets=np.empty(n_tail_bins // WIDTH + 1, np.int64),
            is_listed=np.zeros(n_tail_bins // WIDTH, bool),
        ),
        halt=halt_flag(),
        constant_until=np.zeros(plan.n_features, np.int32),
    )


def make_categories(n_rows: int, width: int, most_categories: int) -> Categories:
    most = min(most_categories + 1, n_rows)
    return Categories(
        number_of=np.full(most_categories + 1, -1, np.int32),
        cell_number=np.empty(n_rows, np.uint32),
        codes=np.empty(most, np.uint64),
        sums=np.empty(most * width, np.int64),
        by_code=np.empty(most, np.uint32),
        position=np.empty(most, np.uint32),
        loads=np.empty((3, most), np.int64),
        best=np.empty(BEST_FIELDS),
    )


def make_medians(n_rows: int, position: np.ndarray, value: np.ndarray) -> Medians:
    return Medians(
        position,
        value,
        intervals=np.empty((n_intervals(n_rows), 2), np.int64),
        deviation=np.empty(n_rows, np.int64),
        score=np.empty(n_rows),
        sides=np.empty((2, n_rows)),
        below=np.zeros((n_rows // STRIDE + 2, EXHAUSTIVE_CATEGORIES, 2), np.int64),
        falls=np.empty(1 << (EXHAUSTIVE_CATEGORIES - 1)),
    )
