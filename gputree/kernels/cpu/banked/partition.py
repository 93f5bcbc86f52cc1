"""Splitting a banked node. Its histogram settles the side of nearly every code, and threads take chunks."""

import numpy as np

from gputree.formulas.plan import Plan
from gputree.formulas.splitting import MISSING_LEFT
from gputree.kernels.cpu.banked.summary import note_range
from gputree.kernels.cpu.banked.workspace import CHUNK, LEFT_END, RIGHT_START, Buffers, Work
from gputree.kernels.cpu.binned.bank import bins_of
from gputree.kernels.cpu.workspace import Data
from gputree.kernels.jit.crew import fetch_add
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.matrix import Matrix, value_at
from gputree.kernels.records import describe_split
from gputree.kernels.ties import CUT, FEATURE, VARIANT

LEFT, RIGHT, BY_VALUE = range(3)  # in ``Work.sides``


@section
def choose_sides(data: Data, work: Work, buffers: Buffers) -> None:
    """The rows of the codes nearest the cut go by their values, unless each code has only one."""
    number, bundles = work.job[0].parent, work.bundles
    record, best = work.nodes[number], work.best[number]
    feature, cut = int(best[FEATURE]), best[CUT]
    lows, highs, n_codes = (
        data.buckets.low[feature],
        data.buckets.high[feature],
        data.buckets.last_code[feature] + 1,
    )
    bins = bins_of(bundles, work.bank[work.branches[number].histogram], feature, n_codes, buffers.pairs)
    below, above = 1, n_codes  # the nearest codes that the node has wholly on each side
    for code in range(1, n_codes):
        if bins[2 * code + 1] and highs[code] <= cut:
            below = code
        elif bins[2 * code + 1] and lows[code] > cut:
            above = code
            break
    is_exact, record.saw_missing = data.buckets.exact[feature], bins[1] != 0
    if is_exact:
        work.gaps[0, 0], work.gaps[0, 1] = lows[below], lows[above] if above < n_codes else np.inf
    for bundled in range(bundles.n_codes[bundles.bundle_of[feature]]):
        code = bundles.code_of[feature, bundled]
        if code == 0:
            work.sides[bundled] = LEFT if best[VARIANT] == MISSING_LEFT else RIGHT
        elif below <= code <= above and not is_exact:
            work.sides[bundled] = BY_VALUE
        else:
            work.sides[bundled] = LEFT if code <= below else RIGHT
    work.cursors[LEFT_END], work.cursors[RIGHT_START] = record.start, record.start + record.size


@section
def send_chunk(data: Data, work: Work, buffers: Buffers, item: int, worker: int) -> None:
    """Left rows fill the node's range from its start, and right rows from its end."""
    job = work.job[0]
    record, best = work.nodes[job.parent], work.best[job.parent]
    start, stop = record.start + item * CHUNK, record.start + min(item * CHUNK + CHUNK, record.size)
    feature, here, there = int(best[FEATURE]), record.depth & 1, ~record.depth & 1
    n_left = _sort_out(
        work.order[here, start:stop], work.steps[here, start:stop],
        work.bundles.by_bundle[work.bundles.bundle_of[feature]], work.sides, data.matrix, feature, best[CUT],
        work.gaps[worker], buffers.order, buffers.steps,
    )  # fmt: skip
    for side in range(2):
        count = stop - start - n_left if side else n_left
        at = (
            fetch_add(work.cursors, RIGHT_START, -count) - count
            if side
            else fetch_add(work.cursors, LEFT_END, count)
        )
        order, steps = buffers.order[side * CHUNK :][:count], buffers.steps[side * CHUNK :][:count]
        new_order, new_steps = work.order[there, at:], work.steps[there, at:]
        for cell in range(count):
            new_order[cell] = order[cell]
        for cell in range(count):
            new_steps[cell] = steps[cell]
        note_range(work.findings[worker, 3 * side :], order, steps, work.weights)
        if job.first + side == job.smaller:
            marks, mark = work.marks, job.smaller
            for cell in range(count):
                marks[order[cell]] = mark


@large_section
def _sort_out(
    order: np.ndarray, steps: np.ndarray, codes: np.ndarray, sides: np.ndarray, matrix: Matrix, feature: int,
    cut: float, gap: np.ndarray, new_order: np.ndarray, new_steps: np.ndarray,
) -> int:  # fmt: skip
    """Returns the number of left rows."""
    n_right = np.uint64(0)
    for cell in range(np.uint64(len(order))):
        row = order[cell]
        side = np.uint64(sides[codes[row]])
        if side == BY_VALUE:
            value = value_at(matrix, row, feature)
            side = np.uint64(value > cut)
            gap[side] = min(gap[side], value) if side else max(gap[side], value)
        left = cell - n_right
        at = left + (np.uint64(CHUNK) + n_right - left & np.uint64(0) - side)  # without a branch
        new_order[at], new_steps[at] = row, steps[cell]
        n_right += side
    return len(order) - int(np.int64(n_right))


@section
def describe(plan: Plan, work: Work) -> None:
    number, low, high = work.job[0].parent, -np.inf, np.inf
    record, best = work.nodes[number], work.best[number]
    for worker in range(len(work.gaps)):
        low, high = max(low, work.gaps[worker, 0]), min(high, work.gaps[worker, 1])
    n_left, missing_left = work.cursors[LEFT_END] - record.start, best[VARIANT] == MISSING_LEFT
    describe_split(
        plan, record, work.states[number], best, False, n_left, best[CUT], low, high, record.saw_missing != 0,
        missing_left,
    )  # fmt: skip
