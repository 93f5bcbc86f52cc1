"""Splitting a banked node. Its histogram settles the side of nearly every code, and threads take chunks."""

import numpy as np

from gputree.formulas.plan import Plan
from gputree.formulas.splitting import MISSING_LEFT
from gputree.kernels.cpu.banked.summary import note_range
from gputree.kernels.cpu.banked.workspace import (
    BACK,
    BY_VALUE,
    CHUNK,
    FRONT,
    LEFT,
    RIGHT,
    Buffers,
    Work,
)
from gputree.kernels.cpu.cells import fetch_value
from gputree.kernels.cpu.workspace import Data
from gputree.kernels.jit.crew import fetch_add
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, bits, load, store
from gputree.kernels.matrix import value_at
from gputree.kernels.records import describe_split
from gputree.kernels.ties import CUT, FEATURE, LEFT_WEIGHT, VARIANT

# For each byte, the numbers of its set bits and then padding, and how many there are.
_FLAGS = np.arange(256)[:, None] >> np.arange(WIDTH) & 1
_SET_BITS, _N_SET = np.argsort(-_FLAGS, kind="stable").astype(np.uint16).ravel(), _FLAGS.sum(axis=1)


@section
def choose_sides(data: Data, work: Work) -> None:
    """The rows of the codes nearest the cut go by their values, unless each code has only one."""
    number, bundles = work.job[0].parent, work.bundles
    record, best = work.nodes[number], work.best[number]
    feature, cut = int(best[FEATURE]), best[CUT]
    lows, highs, n_codes = (
        data.buckets.low[feature],
        data.buckets.high[feature],
        data.buckets.last_code[feature] + 1,
    )
    bins = work.bank[work.branches[number].histogram, 2 * bundles.first_bin[feature] :]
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
    record.missing_left = best[VARIANT] == MISSING_LEFT


@section
def make_room(work: Work) -> None:
    record, cursors = work.nodes[work.job[0].parent], work.cursors
    cursors[FRONT + LEFT], cursors[BACK + RIGHT] = record.start, record.start + record.size
    cursors[BACK + LEFT] = cursors[FRONT + RIGHT] = record.start + int(
        work.best[work.job[0].parent, LEFT_WEIGHT]
    )


@section
def send_chunk(data: Data, work: Work, buffers: Buffers, item: int, worker: int) -> None:
    """The leader fills each side from the front and hands from the back, which keeps rows near their order.

    With weights the sides' sizes are unknown, so they grow from the node's two ends.
    """
    job = work.job[0]
    record, best = work.nodes[job.parent], work.best[job.parent]
    start, stop = record.start + item * CHUNK, record.start + min(item * CHUNK + CHUNK, record.size)
    feature, here, there = int(best[FEATURE]), record.depth & 1, ~record.depth & 1
    order, steps, sides = work.order[here, start:stop], work.steps[here, start:stop], buffers.sides
    _look_up(sides, work.sides, work.bundles.by_bundle[work.bundles.bundle_of[feature]], order)
    if not data.buckets.exact[feature] and data.n_categories[feature]:
        for cell in range(len(order)):
            if sides[cell] == BY_VALUE:
                sides[cell] = work.label_sides[int(value_at(data.matrix, order[cell], feature)) + 1]
    elif not data.buckets.exact[feature]:
        _compare_values(data, sides, order, feature, best[CUT], work.gaps[worker], buffers.cells[0])
    for side in range(2):
        cells = buffers.cells[side, : _list_cells(buffers.cells[side], sides, len(order), side)]
        if (side == LEFT) if len(work.weights) else (worker == 0):
            at = fetch_add(work.cursors, FRONT + side, len(cells))
        else:
            at = fetch_add(work.cursors, BACK + side, -len(cells)) - len(cells)
        new_order, new_steps = (
            work.order[there, at : at + len(cells)],
            work.steps[there, at : at + len(cells)],
        )
        _copy(new_order, new_steps, order, steps, cells)
        note_range(work.findings[worker, 3 * side :], new_order, new_steps, work.weights)
        if job.first + side == job.smaller:
            marks, mark = work.marks, job.smaller
            for cell in range(len(cells)):
                marks[new_order[cell]] = mark


@large_section
def _look_up(sides: np.ndarray, side_of: np.ndarray, codes: np.ndarray, order: np.ndarray) -> None:
    for cell in range(len(order)):
        sides[cell] = side_of[codes[order[cell]]]


@section
def _compare_values(
    data: Data,
    sides: np.ndarray,
    order: np.ndarray,
    feature: int,
    cut: float,
    gap: np.ndarray,
    cells: np.ndarray,
) -> None:
    near = cells[: _list_cells(cells, sides, len(order), BY_VALUE)]
    for cell in near:
        fetch_value(data.matrix, order[cell], feature)
    for cell in near:
        value = value_at(data.matrix, order[cell], feature)
        sides[cell] = value > cut
        gap[LEFT] = max(gap[LEFT], value if value <= cut else -np.inf)
        gap[RIGHT] = min(gap[RIGHT], value if value > cut else np.inf)


@large_section
def _list_cells(cells: np.ndarray, sides: np.ndarray, n_cells: int, side: int) -> int:
    """Those on one side, in order. Returns how many."""
    count, sides[n_cells : n_cells + WIDTH] = 0, 255
    for at in range(0, n_cells, WIDTH):
        flags = np.uint64(bits(load(sides, at) == np.uint8(side)))
        store(cells, count, load(_SET_BITS, flags * np.uint64(WIDTH)) + np.uint16(at))
        count += _N_SET[flags]
    return count


@large_section
def _copy(
    new_order: np.ndarray, new_steps: np.ndarray, order: np.ndarray, steps: np.ndarray, cells: np.ndarray
) -> None:
    for at in range(len(cells)):
        new_order[at], new_steps[at] = order[cells[at]], steps[cells[at]]


@section
def describe(plan: Plan, data: Data, work: Work) -> None:
    number, low, high = work.job[0].parent, -np.inf, np.inf
    record, best = work.nodes[number], work.best[number]
    for worker in range(len(work.gaps)):
        low, high = max(low, work.gaps[worker, 0]), min(high, work.gaps[worker, 1])
    n_left = work.cursors[FRONT + LEFT] - record.start if len(work.weights) else int(best[LEFT_WEIGHT])
    is_subset = data.n_categories[int(best[FEATURE])] > 0
    describe_split(
        plan, record, work.states[number], best, is_subset, n_left, best[CUT], low, high,
        record.saw_missing != 0, record.missing_left != 0,
    )  # fmt: skip
