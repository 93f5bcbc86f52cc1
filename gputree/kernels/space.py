"""Allocating one thread's working space. Pages that a fit never touches cost nothing."""

from __future__ import annotations

import numpy as np

from gputree import criteria
from gputree.kernels.batch import SEGMENT
from gputree.kernels.lanes import WIDTH
from gputree.kernels.medians import n_blocks
from gputree.kernels.search import PAIRED_ROWS
from gputree.kernels.state import Categories, Medians, Rows, Scratch, TailSums
from gputree.policy import SHUFFLE_ROUNDS, Plan
from gputree.threads import halt_flag

BATCH_ENTRIES, BATCH_SUMS = 9000, 1 << 16  # a batch stays in the second-level cache

Space = tuple[Scratch, Categories | None, Medians | None]


def make_space(
    plan: Plan,
    rows: Rows,
    n_tail_bins: int,
    width: int,
    most_categories: int,
    sorted_targets: tuple[np.ndarray, np.ndarray],
) -> Space:
    size = len(rows.order) + WIDTH
    # One block, aligned so that lanes do not straddle cache lines.
    block = np.empty(3 * BATCH_ENTRIES + min(BATCH_ENTRIES * width, BATCH_SUMS) + WIDTH)
    block = block[-block.ctypes.data % 64 // 8 :]
    per_entry = block[: 3 * BATCH_ENTRIES].reshape(3, -1)
    scratch = Scratch(
        keys=np.empty(size),
        places=np.empty(size, np.uint32),
        other_keys=np.empty(size),
        other_places=np.empty(size, np.uint32),
        fractions=np.empty(0 if rows.whole else size),
        codes=np.empty(size, np.uint8),
        seen=np.empty(256, bool),
        pivots=np.empty((SHUFFLE_ROUNDS, 2), np.int64),
        tally=np.empty(min(1 << 14, 256 + size), np.int64),
        left=np.empty(width, np.int64),
        slot_of=np.empty(width, np.int64),
        emphases=np.empty(width),
        segments=np.empty(BATCH_ENTRIES // WIDTH, SEGMENT),
        targets=np.empty((BATCH_ENTRIES // WIDTH, 2), np.uint64),
        sums=block[3 * BATCH_ENTRIES :].view(np.int64),
        members=np.empty((PAIRED_ROWS * len(rows.slots), 2), np.int64),
        cuts=per_entry[0],
        estimates=per_entry[1],
        bounds=per_entry[2],
        opened=np.empty(256, np.int64),
        is_open=np.zeros(256, bool),
        features=np.empty((4, 2 * plan.n_features), np.int64),
        n_listed=np.empty(4, np.int64),
        tail_sums=TailSums(
            sums=np.zeros(n_tail_bins * width, np.int64),
            bounds=np.empty(n_tail_bins),
            blocks=np.empty(n_tail_bins // WIDTH + 1, np.int64),
            is_listed=np.zeros(n_tail_bins // WIDTH, bool),
        ),
        halt=halt_flag(),
        constant_until=np.zeros(plan.n_features, np.int32),
    )
    categories = medians = None
    if most_categories:
        most = min(most_categories + 1, size)
        categories = Categories(
            number_of=np.full(most_categories + 1, -1, np.int32),
            cell_number=np.empty(size, np.uint32),
            codes=np.empty(most, np.uint64),
            sums=np.empty(most * width, np.int64),
            by_code=np.empty(most, np.uint32),
            position=np.empty(most, np.uint32),
        )
    if plan.criterion == criteria.ABSOLUTE_ERROR:
        medians = Medians(
            *sorted_targets,
            blocks=np.empty((n_blocks(size), 2), np.int64),
            deviation=np.empty(size, np.int64),
            score=np.empty(size),
            sides=np.empty((2, size)),
        )
    return scratch, categories, medians
