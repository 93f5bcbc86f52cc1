"""One tree's rows and weights, in the form that makes sums exact."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputree.formulas.elementwise import to_float
from gputree.formulas.fixed_point import fixed_weight, weight_unit
from gputree.growth.bootstrap import Bootstrap
from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import arange, flat, namespace, to_device_of, to_host, where_true

# Integer weights share 62 bits with the target, so very large ones are treated as fractional.
INTEGER_TOTAL, INTEGER_PER_ROW = 2**20, 64


class Sample(NamedTuple):
    seed: int
    rows: Array  # int64, ascending: the rows of positive weight
    weights: Array | None  # float64, one for each of ``rows``; None if all are 1
    integer_weights: bool  # the weights are integers, and act exactly as repeated rows
    total: float  # their sum
    scale: float  # the caller's weight for a weight of 1 here


class Samples(NamedTuple):
    """One for each tree. They are made when needed, since a forest's would outweigh its table."""

    seeds: Sequence[int]
    weights: Callable[[int], Array | None]  # a tree's weight for each row of the table
    bootstrap: Bootstrap | None = None  # if those are just its counts

    def make_batch(self, trees: range, targets: Array) -> list[Sample]:
        """For many trees with no more calls to a device than for one, unless each has weights of its own."""
        seeds = [self.seeds[tree] for tree in trees]
        if self.bootstrap and self.bootstrap.runs_anywhere and devices.location(targets) != "cpu":
            return samples_of_counts(
                seeds, self.bootstrap.hashed_counts(seeds, targets), self.bootstrap.n_draws
            )
        batch, last = list[Sample](), None
        for tree, seed in zip(trees, seeds, strict=True):
            weights = self.weights(tree)
            batch.append(
                batch[-1]._replace(seed=seed)
                if batch and weights is last
                else make_sample(seed, weights, targets)
            )
            last = weights
        return batch


def samples_of_counts(seeds: Sequence[int], counts: Array, total: int) -> list[Sample]:
    """What ``make_sample`` gives for each row of ``counts``, which all have this total."""
    xp, n_rows = namespace(counts), counts.shape[1]
    cells = where_true(flat(counts) > 0)
    rows, weights = cells % n_rows, to_float(flat(counts)[cells])
    ends = xp.searchsorted(cells, arange(len(seeds) + 1, cells) * n_rows)
    facts = to_host(xp.stack([ends[:-1], ends[1:], xp.max(counts, axis=1)], axis=1)).tolist()
    return [
        sample_of_counts(seed, rows[start:stop], weights[start:stop], most, total)
        for seed, (start, stop, most) in zip(seeds, facts, strict=True)
    ]


def sample_of_counts(seed: int, rows: Array, counts: Array, most: int, total: int) -> Sample:
    """From the rows that were drawn, and their counts as float64, of which ``most`` is the highest."""
    if most * rows.shape[0] == total:
        return Sample(seed, rows, None, True, float(rows.shape[0]), float(most))
    return Sample(seed, rows, counts, True, float(total), 1.0)


def make_sample(seed: int, weights: Array | None, like: Array) -> Sample:
    """``weights`` and ``like`` are per row of the table. The sample lives on the device of ``like``."""
    n_rows = like.shape[0]
    if weights is None:
        return Sample(seed, arange(n_rows, like), None, True, float(n_rows), 1.0)
    xp = namespace(like)
    weights = to_device_of(weights, like)
    counted = xp.isdtype(weights.dtype, "integral")
    rows = xp.astype(where_true(weights > 0), xp.int64, copy=False)
    if not rows.shape[0]:
        raise ValueError("Every row has a weight of zero; check sample_weight and class_weight.")
    weights = xp.astype(weights[rows], xp.float64, copy=False)
    lightest, heaviest = float(xp.min(weights)), float(xp.max(weights))
    if lightest == heaviest:
        return Sample(seed, rows, None, True, float(rows.shape[0]), heaviest)
    limit = max(INTEGER_TOTAL, INTEGER_PER_ROW * n_rows)
    # Multiples of the lightest weight are as good as whole numbers.
    for scale in (1.0, lightest):
        if heaviest > limit * scale:
            continue
        counts = weights if counted else xp.round(weights / scale)
        if counted or xp.all(xp.abs(weights / scale - counts) <= 1e-15 * counts):
            total = float(xp.sum(counts))
            if total <= limit:
                return Sample(seed, rows, None if total == rows.shape[0] else counts, True, total, scale)
        counted = False
    scale = 2.0 ** (math.frexp(heaviest)[1] - 1)
    weights = xp.maximum(weights / scale, 5e-324)  # no underflow to zero
    unit = weight_unit(xp.max(weights), to_device_of(rows.shape[0], like))
    return Sample(
        seed, rows, weights, False, float(xp.sum(fixed_weight(weights / unit))) * float(unit), scale
    )
