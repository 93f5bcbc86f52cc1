"""The CPU kernel that takes nodes through their three steps: summarise, search and partition."""

import numpy as np

from gputree.formulas import stopping
from gputree.formulas.plan import Plan
from gputree.growth.records import Record
from gputree.kernels import switches
from gputree.kernels.cpu.charge import measure_variation
from gputree.kernels.cpu.partition import partition
from gputree.kernels.cpu.search import search
from gputree.kernels.cpu.summary import summarise
from gputree.kernels.cpu.workspace import Categories, Data, Extras, Node, Pool, Rows, Scratch
from gputree.kernels.jit.numba_internals import section
from gputree.kernels.matrix import value_at
from gputree.kernels.records import make_children
from gputree.kernels.ties import FEATURE, MIDDLE, SCORE, forget, offer
from gputree.problem import MAX_CATEGORIES

SUMMARISE, SEARCH, PARTITION = 1, 2, 4
SUBTREES = SUMMARISE | SEARCH | PARTITION
DONE, WAITING = 0, 1  # in Pool.counts
LEVELS = 16  # a subtree without a limit on its depth costs about as much as this many


def advance(
    plan: Plan, data: Data, rows: Rows, scratch: Scratch, extras: Extras,
    pool: Pool, steps: int, first: int, last: int, part: int,
) -> int:  # fmt: skip
    """Take one step for the nodes ``first .. last`` of a level, or grow whole subtrees.

    In a level, a search covers one ``part`` of the draws, and node i's children go to ``waiting[2 i:]``.
    Subtrees grow depth first from the waiting nodes, while their rows are in the cache, until the pool
    is full or the nodes done hold ``last`` rows in all; another call carries on. They also stop when
    nodes at the bottom of the stack should go to an idle thread, and return how many.
    """
    n_parts = pool.best.shape[1]
    while first < last and not scratch.halt[0]:
        if steps == SUBTREES:
            index, active, children = pool.counts[DONE], 0, pool.counts[WAITING] - 1
            if children < 0 or index == len(pool.nodes):
                break
            wanted = pool.wanted[0]
            n_spare = _spare(plan, pool.waiting[: children + 1], wanted) if wanted else 0
            if n_spare:
                return n_spare
            pool.nodes[index] = pool.waiting[children]
            pool.counts[DONE], pool.counts[WAITING] = index + 1, children
            first += pool.nodes[index].size
        else:
            index, active, children = first, first, 2 * first
            first += 1
            scratch.constant_until[:] = 0
        record, node = pool.nodes[index], pool.states[active]
        totals, best = pool.totals[active], pool.best[active, part]
        if steps & SUMMARISE:
            summarise(plan, data, extras.medians, rows, scratch, record, pool.values[index], node, totals)
            _prepare_charge(plan, extras.categories, rows, scratch, node, totals)
        if steps == SUMMARISE or not node.is_open:
            continue

        first_draw = last_draw = plan.n_drawn
        if steps & SEARCH:
            forget(best)
            first_draw, last_draw = plan.n_drawn * part // n_parts, plan.n_drawn * (part + 1) // n_parts
        else:
            for other in pool.best[active, 1:]:
                offer(best, node, other, 1.0)
        search(plan, data, rows, scratch, node, totals, best, first_draw, last_draw, steps != SEARCH, extras)
        if steps == SEARCH or best[FEATURE] < 0:
            continue

        if is_worth_making(plan, record, node, best, rows.total_weight):
            partition(plan, data, rows, scratch, record, node, totals, best, *extras[:4])
            make_children(record, data.directions[record.feature], best[MIDDLE], pool.waiting, children)
            if steps == SUBTREES:
                pool.counts[WAITING] += 2
    return 0


@section
def is_worth_making(plan: Plan, record: Record, node: Node, best: np.ndarray, root_weight: float) -> bool:
    """Also records the split's decrease."""
    weight = float(node.weight)
    gain = switches.gain(plan.code, best[SCORE], weight, node.gain_unit)
    record.decrease = stopping.decrease(plan, gain, weight, node.weight_unit, root_weight)
    return stopping.is_enough(plan, record.decrease)


@section
def _spare(plan: Plan, waiting: np.ndarray, least: int) -> int:
    """How many nodes to give away from the bottom of the stack: about half of the work, if that is enough."""
    total = given = count = 0
    for node in waiting:
        total += _work(plan, node)
    while count < len(waiting) and (given < least or 2 * (given + _work(plan, waiting[count])) <= total):
        given, count = given + _work(plan, waiting[count]), count + 1
    return count if total - given >= least else 0


@section
def _work(plan: Plan, node: Record) -> int:
    return node.size * min(plan.max_depth - node.depth, LEVELS)


@section
def _prepare_charge(
    plan: Plan, categories: Categories | None, rows: Rows, scratch: Scratch, node: Node, totals: np.ndarray
) -> None:
    if categories is not None and node.is_open and plan.category_penalty:
        measure_variation(plan, rows, scratch, node, totals)


def list_subsets(
    data: Data, order: np.ndarray, splits: np.ndarray, seen: np.ndarray, subsets: np.ndarray
) -> int:
    """List the categories that oppose the missing values, as ``build_tree`` takes them. Returns how many."""
    count = 0
    for index in range(len(splits)):
        split = splits[index]
        stop = split.start + split.size
        for row in (
            order[split.boundary : stop] if split.missing_left else order[split.start : split.boundary]
        ):
            code = np.int64(value_at(data.matrix, row, split.feature))
            if seen[code] != split.boundary:
                seen[code], subsets[count] = split.boundary, np.int64(split.boundary) * MAX_CATEGORIES + code
                count += 1
    return count
