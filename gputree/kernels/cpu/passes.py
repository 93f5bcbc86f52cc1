"""A round's passes over the rows, on the CPU. ``growth/rounds.py`` is the array form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.formulas import fixed_point
from gputree.formulas.elementwise import exp, log
from gputree.formulas.losses import LOSSES
from gputree.kernels.cpu.binned.bank import fine_steps, to_steps
from gputree.kernels.jit.compile import Kernel
from gputree.kernels.jit.numba_internals import large_section, section
from gputree.kernels.switches import switch

TILE = 256  # rows whose classes stay in the cache
COPIES = 4  # of each leaf's sum, so that one addition need not wait for the last


def _terms_loop(terms: Callable[..., tuple[float, float]]) -> Callable[..., None]:
    """A loop for each loss, which LLVM can then vectorise."""

    @large_section
    def fill_terms(
        truth: np.ndarray, scores: np.ndarray, parameter: float, gradients: np.ndarray, losses: np.ndarray
    ) -> None:
        for row in range(len(truth)):
            gradients[row], losses[row] = terms(truth[row], scores[row], parameter)

    return fill_terms


def _curvature_loop(curvature: Callable[..., float]) -> Callable[..., None]:
    @large_section
    def fill_curvatures(truth: np.ndarray, gradients: np.ndarray, terms: np.ndarray) -> None:
        for row in range(len(truth)):
            terms[row] = curvature(truth[row], gradients[row])

    return fill_curvatures


_fill_terms = switch([loss.terms and _terms_loop(loss.terms) for loss in LOSSES])
_fill_curvatures = switch([loss.curvature and _curvature_loop(loss.curvature) for loss in LOSSES])


@Kernel
def terms(
    code: int, truth: np.ndarray, scores: np.ndarray, parameter: float, gradients: np.ndarray,
    losses: np.ndarray, start: int, stop: int, totals: np.ndarray,
) -> None:  # fmt: skip
    """For a range of the rows. ``totals`` has room for a tile."""
    if len(scores) == 1:
        own = (
            truth[start:stop],
            scores[0, start:stop],
            parameter,
            gradients[0, start:stop],
            losses[start:stop],
        )
        _fill_terms(code, *own)
        return
    for first in range(start, stop, TILE):
        last = min(first + TILE, stop)
        _softmax_terms(truth[first:last], scores, gradients, first, losses[first:last], totals)


@section
def _softmax_terms(
    truth: np.ndarray, scores: np.ndarray, gradients: np.ndarray, first: int, losses: np.ndarray,
    totals: np.ndarray,
) -> None:  # fmt: skip
    peaks = losses
    for row in range(len(truth)):
        peaks[row], totals[row] = -np.inf, 0.0
    for code in range(len(scores)):
        own = scores[code, first:]
        for row in range(len(truth)):
            peaks[row] = own[row] if own[row] > peaks[row] else peaks[row]
    for code in range(len(scores)):
        own, powers = scores[code, first:], gradients[code, first:]
        for row in range(len(truth)):
            powers[row] = power = exp(own[row] - peaks[row])
            totals[row] += power
    for code in range(len(scores)):
        powers = gradients[code, first:]
        for row in range(len(truth)):
            powers[row] = (1.0 if truth[row] == code else 0.0) - powers[row] / totals[row]
    for row in range(len(truth)):
        losses[row] = scores[int(truth[row]), first + row] - peaks[row]
    for row in range(len(truth)):
        losses[row] = log(totals[row]) - losses[row]


@large_section
def _largest(values: np.ndarray) -> float:
    """Magnitudes are in the order of their bits, with NaN above all."""
    top: Any = 0
    for row in range(len(values)):
        top = max(top, np.float64(values[row]).view(np.int64) & (1 << 63) - 1)
    return np.int64(top).view(np.float64)


@Kernel
def largest(values: np.ndarray) -> float:
    return _largest(values)


@Kernel
def total(values: np.ndarray) -> float:
    step, steps = fixed_point.summing_step(_largest(values), len(values)), 0
    for row in range(len(values)):
        steps += to_steps(values[row], step)
    return steps * step if step < np.inf else np.nan


@Kernel
def curvatures(
    code: int, truth: np.ndarray, gradients: np.ndarray, weights: np.ndarray, leaves: np.ndarray,
    terms: np.ndarray, steps: np.ndarray, sums: np.ndarray,
) -> None:  # fmt: skip
    """``terms`` is working space by row, and ``steps`` is (COPIES, nodes) zeros."""
    _fill_curvatures(code, truth, gradients, terms)
    for row in range(len(weights)):
        terms[row] *= weights[row]
    unit, amounts = fixed_point.value_unit(_largest(terms), len(terms)), terms.view(np.int64)
    for row in range(len(terms)):
        amounts[row] = fine_steps(terms[row], unit, len(terms))
    for row in range(len(terms)):
        steps[row & COPIES - 1, np.uint32(leaves[row])] += amounts[row]
    for node in range(len(sums)):
        for copy in range(1, COPIES):
            steps[0, node] += steps[copy, node]
        sums[node] = fixed_point.from_steps(float(steps[0, node]), unit)


@Kernel
def round_to_steps(gradients: np.ndarray, step: float, steps: np.ndarray) -> None:
    """Rounds the gradients in place too."""
    for row in range(len(gradients)):
        steps[row], gradients[row] = (
            to_steps(gradients[row], step),
            fixed_point.round_to(gradients[row], step),
        )


@Kernel
def add(scores: np.ndarray, values: np.ndarray, leaves: np.ndarray) -> None:
    for row in range(len(scores)):
        scores[row] += values[np.uint32(leaves[row])]
