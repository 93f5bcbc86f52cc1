"""Boosting's passes over the rows, between its trees. ``growth/rounds.py`` defines their results."""

from typing import NamedTuple

import numpy as np

from gputree.formulas import fixed_point
from gputree.formulas.elementwise import exp, log, times, to_int
from gputree.formulas.losses import MULTINOMIAL
from gputree.kernels import switches
from gputree.kernels.cuda.tallies import clear_tallies, flush_tallies, tally
from gputree.kernels.jit.compile import inline
from gputree.kernels.jit.team import (
    LARGE_TEAM,
    Team,
    add,
    add_total,
    barrier,
    raise_to_highest,
    team_kernel,
    thread_items,
)
from gputree.problem import Array

SOFTMAX_CODE, NO_LOSS = MULTINOMIAL.code, -1
PEAK, TOTAL, BY_LEAF = range(3)  # the turns of ``reduce_terms``
LARGEST, UNDEFINED, N_PEAKS = range(3)


class Scores(NamedTuple):
    code: int  # the loss's
    parameter: float
    truth: Array
    scores: Array  # (trees, rows), like the next
    gradients: Array
    losses: Array


class Terms(NamedTuple):
    """A term is a value, or a loss's curvature for that gradient, times its weight."""

    code: int  # the loss's, or NO_LOSS
    values: Array
    truth: Array  # this and the next two are empty if not needed
    weights: Array
    leaves: Array
    peaks: Array  # the largest magnitude, and NaN if a term is. Both start as zero, like the sums
    sums: Array  # int64 steps


class Planting(NamedTuple):
    gradients: Array
    step: float
    rows: Array  # these two are a sample's
    weights: Array
    order: Array  # and these a batch's
    placed_weights: Array


class Partition(NamedTuple):
    """A finished tree's rows. Each leaf's are on the side of ``order`` that its own level read."""

    order: Array
    ranges: Array  # (3, leaves): each one's first place, ascending; its side; and its number
    leaves: Array  # by row of the table


class Steps(NamedTuple):
    scores: Array
    values: Array  # by node
    leaves: Array


@team_kernel(LARGE_TEAM)
def find_terms(team: Team, rows: Scores, _: int) -> None:
    for row in thread_items(team, len(rows.truth)):
        if rows.code == SOFTMAX_CODE:
            _softmax_terms(rows, row)
        else:
            terms = switches.terms(rows.code, rows.truth[row], rows.scores[0, row], rows.parameter)
            rows.gradients[0, row], rows.losses[row] = terms


@inline
def _softmax_terms(rows: Scores, row: int) -> None:
    scores, gradients, truth = rows.scores[:, row], rows.gradients[:, row], int(rows.truth[row])
    highest, total = -np.inf, 0.0
    for score in scores:
        highest = max(highest, score)
    for code in range(len(scores)):
        gradients[code] = power = exp(scores[code] - highest)
        total += power
    for code in range(len(scores)):
        gradients[code] = (1.0 if code == truth else 0.0) - gradients[code] / total
    rows.losses[row] = log(total) - (scores[truth] - highest)


@team_kernel(LARGE_TEAM)
def reduce_terms(team: Team, terms: Terms, turn: int) -> None:
    """A sum's fixed point comes from the peak, so that turn must come first."""
    if turn == PEAK:
        _find_peak(team, terms)
    elif turn == TOTAL:
        _sum_all(team, terms)
    else:
        _sum_by_leaf(team, terms)


@inline
def _term(terms: Terms, row: int) -> float:
    value = terms.values[row]
    if terms.code != NO_LOSS:
        value = switches.curvature(terms.code, terms.truth[row], value)
    return times(value, terms.weights[row]) if len(terms.weights) else value


@inline
def _find_peak(team: Team, terms: Terms) -> None:
    largest = 0.0
    for row in thread_items(team, len(terms.values)):
        term = _term(terms, row)
        largest = max(largest, abs(term))
        if term != term:
            terms.peaks[UNDEFINED] = np.nan
    raise_to_highest(team, terms.peaks, LARGEST, largest)


@inline
def _sum_all(team: Team, terms: Terms) -> None:
    step, steps = fixed_point.summing_step(terms.peaks[LARGEST], len(terms.values)), 0
    for row in thread_items(team, len(terms.values)):
        steps += to_int(fixed_point.round_to(_term(terms, row), step) / step)
    add_total(team, terms.sums, 0, steps)


@inline
def _sum_by_leaf(team: Team, terms: Terms) -> None:
    """In shared memory, if the launch gave any."""
    unit, high = fixed_point.value_unit(terms.peaks[LARGEST], len(terms.values)), len(team.words)
    clear_tallies(team, 2 * high)
    for row in thread_items(team, len(terms.values)):
        steps = fixed_point.weighted_steps(_term(terms, row), unit, 1, True)
        if high:
            tally(team.halves, terms.leaves[row], high, steps)
        else:
            add(terms.sums, terms.leaves[row], steps)
    barrier()
    flush_tallies(team, 0, high, high, terms.sums, 0)


@team_kernel(LARGE_TEAM)
def plant(team: Team, tree: Planting, _: int) -> None:
    """Round the gradients, and put all the sample's rows in the root."""
    for row in thread_items(team, len(tree.gradients)):
        tree.gradients[row] = fixed_point.round_to(tree.gradients[row], tree.step)
    for place in thread_items(team, len(tree.rows)):
        tree.order[place] = tree.rows[place]
        if len(tree.weights):
            tree.placed_weights[place] = tree.weights[place]


@team_kernel(LARGE_TEAM)
def mark_leaves(team: Team, tree: Partition, _: int) -> None:
    starts, sides, numbers, n_places = tree.ranges[0], tree.ranges[1], tree.ranges[2], len(tree.order) // 2
    for place in thread_items(team, n_places):
        low, high = 0, len(starts)
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if starts[middle] <= place else (low, middle)
        tree.leaves[tree.order[sides[low] * n_places + place]] = numbers[low]


@team_kernel(LARGE_TEAM)
def add_steps(team: Team, steps: Steps, _: int) -> None:
    for row in thread_items(team, len(steps.scores)):
        steps.scores[row] += steps.values[steps.leaves[row]]
