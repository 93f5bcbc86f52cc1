"""One kernel body that takes rows through every split of a block, depth first, on a CPU or a GPU.

All rows visit the same splits in the same order, so lanes and warps never diverge. A lane is usually a row.
With too few rows for a CPU's lanes, each row gets several *copies*, which share the quadrature's points.
"""

from typing import Any, NamedTuple

import numpy as np

from gputree.formulas.shapley import ascend, descend, follow
from gputree.kernels.jit.compile import Body, inline
from gputree.kernels.jit.simd import WIDTH
from gputree.kernels.predict.packing import seats
from gputree.kernels.shap.lanes import Scratch, cell, get, load, pick, put, scratch_of, splat, width
from gputree.kernels.shap.packing import (
    ALWAYS,
    CHANCE,
    LEFT_REACH,
    ONES,
    RIGHT_REACH,
    SLOPE,
    SPARE,
    TOTALS,
    VALUES,
    ZEROS,
    Packed,
)
from gputree.problem import Array


class Rule(NamedTuple):
    """The quadrature, as lanes take it."""

    numbers: Array  # (steps * 2 * WIDTH,): the lanes' points, and then their weights
    n_steps: int
    copy_bits: int  # a row has 2 ** copy_bits copies


def rule_for(points: np.ndarray, weights: np.ndarray, copy_bits: int) -> Rule:
    copies = 1 << copy_bits
    n_steps = -(-len(points) // copies)
    pairs = np.tile([[0.5], [0.0]], n_steps * copies)  # a point of no weight adds nothing
    pairs[:, : len(points)] = points, weights
    by_step = np.tile(pairs.reshape(2, n_steps, copies), WIDTH // copies).swapaxes(0, 1)
    return Rule(by_step.ravel(), n_steps, copy_bits)


@inline
def _group(block: Packed, rule: Rule, group: int) -> int:
    """Its first register."""
    return block.first_group + group * rule.n_steps


@inline
def _start(block: Packed, rule: Rule, scratch: Scratch, rows: Array, first_row: int) -> None:
    for lane in range(width()):
        row = np.uint64(min(first_row + (lane >> rule.copy_bits), len(rows) - 1))
        for place in range(len(block.features)):
            scratch.cells[cell(scratch, VALUES + place, lane)] = rows[row, np.uint64(block.features[place])]
    put(scratch, ALWAYS, splat(1.0))
    for register in range(_group(block, rule, ZEROS), _group(block, rule, TOTALS + len(block.columns))):
        put(scratch, register, splat(0.0))
    for step in range(rule.n_steps):
        put(scratch, _group(block, rule, ONES) + step, splat(1.0))


@inline
def _goes_left(block: Packed, scratch: Scratch, split: Any) -> Any:
    """1.0 or 0.0, by ``tree.goes_right``."""
    if split.last_seat:
        for lane in range(width()):
            value = scratch.cells[cell(scratch, split.value, lane)]
            one, other = seats(value, np.uint64(split.first_seat), np.uint64(split.last_seat))
            is_listed = (block.codes[one] == value) | (block.codes[other] == value)
            scratch.cells[cell(scratch, SPARE, lane)] = abs(split.missing_left - np.float64(is_listed))
        return get(scratch, SPARE)
    values = get(scratch, split.value)
    otherwise = pick(values > split.threshold, splat(0.0), splat(split.missing_left))
    return pick(values <= split.threshold, splat(1.0), otherwise)


@inline
def _enter(block: Packed, rule: Rule, scratch: Scratch, split: Any) -> None:
    share, cover = splat(split.share), splat(split.cover)
    left, right, lean = follow(get(scratch, split.agrees), _goes_left(block, scratch, split), share)
    put(scratch, split.branches, left)
    put(scratch, split.branches + 1, right)
    reach, frame, n_steps = _group(block, rule, split.reach), _group(block, rule, split.frame), rule.n_steps
    for step in range(n_steps):
        point, weight = load(rule.numbers, 2 * WIDTH * step), load(rule.numbers, 2 * WIDTH * step + WIDTH)
        chance, slope, left, right = descend(point, weight, get(scratch, reach + step), cover, share, lean)
        put(scratch, frame + LEFT_REACH * n_steps + step, left)
        put(scratch, frame + RIGHT_REACH * n_steps + step, right)
        put(scratch, frame + CHANCE * n_steps + step, chance)
        put(scratch, frame + SLOPE * n_steps + step, slope)


@inline
def _finish(block: Packed, rule: Rule, scratch: Scratch, mean: Any) -> None:
    left, right = _group(block, rule, mean.left), _group(block, rule, mean.right)
    own, total = _group(block, rule, mean.own), _group(block, rule, mean.total)
    chance, slope = _group(block, rule, mean.frame + CHANCE), _group(block, rule, mean.frame + SLOPE)
    left_constant, right_constant = mean.left_constant, mean.right_constant
    for step in range(rule.n_steps):
        value, term = ascend(
            get(scratch, chance + step),
            get(scratch, slope + step),
            get(scratch, left + step) + left_constant,
            get(scratch, right + step) + right_constant,
        )
        put(scratch, own + step, value)
        put(scratch, total + step, get(scratch, total + step) + term)


@inline
def _integrate(block: Packed, rule: Rule, scratch: Scratch, result: Array, first_row: int) -> None:
    """Add up each total's points in their own order, however many copies shared them."""
    n_rows = min(width() >> rule.copy_bits, len(result) - first_row)
    for place in range(len(block.columns)):
        total = _group(block, rule, TOTALS + place)
        if rule.copy_bits:
            for row in range(n_rows):
                whole = 0.0
                for step in range(rule.n_steps):
                    for lane in range(row << rule.copy_bits, (row + 1) << rule.copy_bits):
                        whole += scratch.cells[cell(scratch, total + step, lane)]
                scratch.cells[cell(scratch, SPARE, row)] = whole
        else:
            wholes = get(scratch, total)
            for step in range(1, rule.n_steps):
                wholes = wholes + get(scratch, total + step)
            put(scratch, SPARE, wholes)
        column = np.uint64(block.columns[place])
        for row in range(n_rows):
            at, whole = np.uint64(first_row + row), scratch.cells[cell(scratch, SPARE, row)]
            result[at, column] += whole
            if block.mirrors:
                result[at, column - np.uint64(1)] -= whole


@Body
def explain_rows(item: int, block: Packed, rule: Rule, rows: Array, cells: Array, result: Array) -> None:
    """Add to ``result``, (rows, features * channels), the SHAP values of an item's float64 ``rows``."""
    scratch, first_row = scratch_of(cells, item, len(rows)), item * (width() >> rule.copy_bits)
    _start(block, rule, scratch, rows, first_row)
    mean = np.uint64(0)
    for number in range(len(block.splits)):
        split = block.splits[number]
        _enter(block, rule, scratch, split)
        for _ in range(split.n_finished):
            _finish(block, rule, scratch, block.means[mean])
            mean += np.uint64(1)
    _integrate(block, rule, scratch, result, first_row)
