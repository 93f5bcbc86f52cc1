"""Coding each value as one of some ordered buckets. They come from a sample, and affect only speed."""

from typing import NamedTuple

import numpy as np

from gputree.formulas.randomness import mix
from gputree.kernels.cuda.sorting import sort_cells
from gputree.kernels.cuda.workspace import BYTE_CODES, Buckets
from gputree.kernels.jit.compile import inline, int64, uint32, uint64
from gputree.kernels.jit.team import (
    LARGE_TEAM,
    Team,
    barrier,
    prefix,
    share,
    stretch,
    team_items,
    team_kernel,
    total,
)
from gputree.kernels.matrix import Matrix, value_at
from gputree.problem import Array

OTHER_CODES = 3  # for missing values, those above the sample, and a spare for the sample's last
SAMPLE_ROWS = 16 * (BYTE_CODES - OTHER_CODES)  # which gives 1,014 wide codes: see grower.WIDE_PART
LONG_RUNS = 64  # a value is frequent if this many such would fill the sample
CODED_EDGES, CODED_ROWS = 4096, 4096  # a team codes these rows at once, for features with this many edges


class Coding(NamedTuple):
    matrix: Matrix
    n_labels: Array
    buckets: Buckets


@team_kernel(LARGE_TEAM)
def choose_edges(team: Team, coding: Coding, _: int) -> None:
    """A category's code is its label + 1, if there are few enough."""
    matrix, buckets, sample = coding.matrix, coding.buckets, team.reals
    n_rows, n_codes = len(buckets.codes) + len(buckets.wide_codes), buckets.edges.shape[1]
    count, most_edges = min(n_rows, SAMPLE_ROWS), n_codes - OTHER_CODES
    for feature in team_items(team, len(buckets.edges)):
        edges, n_labels = buckets.edges[feature], coding.n_labels[feature]
        for code in share(team, 0, n_codes):
            edges[code] = code - 1.0 if code <= min(n_labels, n_codes - 2) else np.inf
            buckets.mixed[feature, code] = False
        if n_labels:
            continue
        n_present = 0
        for at in share(team, 0, count):
            value = value_at(matrix, at * n_rows // count + mix(at, feature) % (n_rows // count), feature)
            sample[at], n_present = value if value == value else np.inf, n_present + (value == value)
        sort_cells(team, sample, None, count)
        n_present = total(team, n_present)
        start, stop = stretch(team, n_present)
        step = 1
        if total(team, _count_edges(sample, n_present, start, stop, 1)) > most_edges:
            step = (n_present + most_edges - 1) // most_edges
        code, n_edges = prefix(team, _count_edges(sample, n_present, start, stop, step))
        for at in range(start, stop):
            if _starts_long_run(sample, n_present, at, step):
                code += 1
                edges[code] = _just_below(sample[at])
            if _ends_bucket(sample, n_present, at, step):
                code += 1
                edges[code] = sample[at]
        buckets.n_codes[feature] = n_edges + 2
        barrier()


@inline
def _starts_long_run(sample: Array, count: int, at: int, step: int) -> bool:
    """A frequent value gets a bucket to itself. One rare value beside it would open a huge bin."""
    last = at + max(2 * step, count // LONG_RUNS) - 1
    return last < count and sample[last] == sample[at] and (at == 0 or sample[at - 1] < sample[at])


@inline
def _ends_bucket(sample: Array, count: int, at: int, step: int) -> bool:
    """Whether a run of equal values ends here, and holds a quantile or is the last."""
    quantile = (at + 1) // step * step - 1
    return at + 1 == count or (
        sample[at] < sample[at + 1] and quantile >= 0 and sample[quantile] == sample[at]
    )


@inline
def _just_below(value: float) -> float:
    bits = np.float64(value).view(np.int64)
    return int64(bits - 1 if value > 0.0 else bits + 1).view(np.float64) if value else -5e-324


@inline
def _count_edges(sample: Array, count: int, start: int, stop: int, step: int) -> int:
    """No more than the quantiles and the last, since a long run holds two quantiles."""
    found = 0
    for at in range(start, stop):
        found += _starts_long_run(sample, count, at, step) + _ends_bucket(sample, count, at, step)
    return found


@team_kernel(LARGE_TEAM, registers=64)
def code_cells(team: Team, coding: Coding, _: int) -> None:
    matrix, buckets, edges = coding.matrix, coding.buckets, team.reals
    n_rows, (n_features, n_codes) = len(buckets.codes) + len(buckets.wide_codes), buckets.edges.shape
    group, stride = CODED_EDGES // n_codes, n_codes + 1  # features start in different banks of shared memory
    n_groups = (n_features + group - 1) // group
    for item in team_items(team, (n_rows + CODED_ROWS - 1) // CODED_ROWS * n_groups):
        first_row, first = item // n_groups * CODED_ROWS, item % n_groups * group
        width = min(group, n_features - first)
        for member in range(width):
            for code in share(team, 0, n_codes):
                edges[member * stride + code] = buckets.edges[first + member, code]
        barrier()
        for cell in share(team, 0, min(CODED_ROWS, n_rows - first_row) * width):
            offset = uint32(cell) // uint32(width)
            row, member = first_row + int64(offset), cell - int64(offset) * width
            value, base = value_at(matrix, row, first + member), member * stride
            below, half = uint32(base), uint32(n_codes >> 1)
            while half:
                below = uint32(below + half) if edges[uint32(below + half)] < value else below
                half = uint32(half >> 1)
            code = below - base + (value == value)
            if len(buckets.codes):
                buckets.codes[uint64(row), uint64(first + member)] = code
            else:
                buckets.wide_codes[uint64(row), uint64(first + member)] = code
            if value != edges[uint64(base + code)] and not buckets.mixed[first + member, code]:
                buckets.mixed[first + member, code] = True
        barrier()
