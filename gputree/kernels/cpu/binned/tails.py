"""Ruling out most features of a sparse or one-hot table from a node's unusual cells alone.

A feature's *tail* is its values above its usual one, or those below. One side of any split is the far end
of a tail, so the ``corners`` of the tail's bins bound the feature's scores. The most promising feature is
searched first, and then only those whose bound reaches it.

Bins come in *octets*, one bin to a lane. An octet is a *ladder*, one tail's bins from the far end inwards, or
it holds whole tails, one to a bin. Octet 0 takes the cells that belong to no tail.
"""

from typing import Any

import numpy as np

from gputree.formulas import criteria
from gputree.kernels.bounds import NEVER, corners
from gputree.kernels.cpu.binned.bounds import emphasise
from gputree.kernels.cpu.scatter import add_to
from gputree.kernels.cpu.workspace import Node, Rows, Tails, TailSums
from gputree.kernels.jit import simd
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.jit.simd import WIDTH, bits, load, lowest_bit, pick, reals, running_sum, splat, store


@large_section
def bound_tails(
    tails: Tails, rows: Rows, space: TailSums, emphases: np.ndarray, node: Node, totals: np.ndarray
) -> int:
    """Bound each bin that the node has rows in. Returns the most promising feature, or -1."""
    first_slot, leader, peak = emphasise(emphases, node, totals), -1, NEVER
    space.octets[0] = n_octets = _add_rows(tails, rows, space, node)
    for octet in space.octets[1:n_octets]:
        estimates = _bound_octet(tails, space, octet, emphases, first_slot, node, totals)
        if bits(estimates > peak):
            peak = simd.highest(estimates)
            leader = octet * WIDTH + lowest_bit(bits(estimates == peak))
    if leader < 0:
        return -1
    if tails.is_ladder[leader // WIDTH]:
        store(space.bounds, leader & -WIDTH, splat(NEVER))
    space.bounds[leader] = NEVER
    return tails.feature[leader]


@large_section
def list_rivals(tails: Tails, space: TailSums, cutoff: float, features: np.ndarray) -> int:
    """List the other features whose bound reaches the cutoff, once for each tail. Returns how many."""
    count = 0
    for octet in space.octets[1 : space.octets[0]]:
        hits = bits(load(space.bounds, octet * WIDTH) >= max(cutoff, 0.0))
        while hits:
            features[count], count = tails.feature[octet * WIDTH + lowest_bit(hits)], count + 1
            hits = 0 if tails.is_ladder[octet] else hits & (hits - 1)
    return count


@section
def _add_rows(tails: Tails, rows: Rows, space: TailSums, node: Node) -> Any:
    """Also list the octets that may have been added to, from ``space.octets[1]``. Returns where that ends."""
    bins, sums, stride, n_cells = tails.bins, space.sums, np.uint64(len(tails.feature)), 0
    places = range(np.uint64(node.start), np.uint64(node.start + node.size))
    for addend in range(len(rows.slots)):
        for place in places:
            row, amount = rows.order[place], rows.amounts[addend, place]
            plane = rows.slots[addend, place] * stride
            start, stop = tails.starts[row], tails.stops[row]
            for at in range(start, stop, WIDTH):
                add_to(sums[plane:], load(bins, at), stop - at, amount)
            n_cells += stop - start
    n_octets = len(tails.is_ladder)
    if n_cells >= 2 * n_octets:
        for octet in range(n_octets):
            space.octets[octet] = octet
        return n_octets
    count, space.is_listed[0] = np.uint64(1), True
    for place in places:
        row = rows.order[place]
        for cell in range(np.uint64(tails.starts[row]), np.uint64(tails.stops[row])):
            listed = space.octets[count] = bins[cell] // np.uint32(WIDTH)
            count += np.uint64(not space.is_listed[listed])
            space.is_listed[listed] = True
    return np.int64(count)


@section
def _bound_octet(
    tails: Tails, space: TailSums, octet: int, emphases: np.ndarray, first_slot: int, node: Node,
    totals: np.ndarray,
) -> Any:  # fmt: skip
    """Write the octet's bounds and clear its sums. Returns the estimate of the split after each bin."""
    sums, stride, at, is_ladder = space.sums, len(tails.feature), octet * WIDTH, tails.is_ladder[octet]
    space.is_listed[octet], held_weight = False, splat(0)
    for slot in range(node.counted, node.weights_end):
        held_weight += load(sums, slot * stride + at)
    passed = running_sum(splat(0), held_weight) if is_ladder else held_weight
    inside, before, after = reals(held_weight), reals(passed - held_weight), reals(node.weight - passed)
    is_mixed = (load(tails.mixed, at) > 0.0) & (held_weight > 1)
    estimates = bounds = splat(0.0)
    for slot in range(first_slot, node.width):
        held, total = load(sums, slot * stride + at), totals[slot]
        left = running_sum(splat(0), held) if is_ladder else held
        worst = term = _term(left, total, before + inside, after)
        if bits(is_mixed):
            heavy = simd.smaller(reals(held) * (1.0 / node.largest), inside)
            for corner, on_left, on_right in corners(left - held, left, before, inside, after, heavy)[:3]:
                worst = simd.larger(_term(corner, total, on_left, on_right), worst)
        estimates += term * emphases[slot]
        bounds += worst * emphases[slot]
    for slot in range(node.width):
        store(sums, slot * stride + at, splat(0))
    is_possible = (held_weight > 0) & (passed >= node.least_weight)
    estimates = pick(is_possible & (node.weight - passed >= node.least_weight), estimates, NEVER)
    store(space.bounds, at, pick(is_possible & is_mixed, bounds, estimates))
    return estimates


@section
def _term(left: Any, total: int, on_left: Any, on_right: Any) -> Any:
    """A channel's estimate before its emphasis; zero if a side is empty."""
    difference = criteria.imbalance(reals(left), reals(total - left), on_left, on_right)
    product = on_left * on_right
    return pick(product > 0.0, difference * difference / product, 0.0)
