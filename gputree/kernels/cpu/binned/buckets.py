"""Coding each value as one of 255 buckets, in order. This takes the place of sorting the table.

The buckets come from a sample, and their quality affects only speed: the search looks inside any bucket
that could hold the best threshold.
"""

from collections.abc import Callable

import numpy as np

from gputree.kernels.cpu.cells import fetch_value
from gputree.kernels.cpu.workspace import Buckets
from gputree.kernels.jit.compile import Kernel
from gputree.kernels.jit.numba_internals import section
from gputree.kernels.jit.simd import WIDTH
from gputree.kernels.matrix import Matrix
from gputree.runtime.threads import run_items
from gputree.tree import read_only

MAX_EDGES = 254  # one more bucket takes values above the sample's, and code 0 is for missing ones
GRID = 2048  # a value's place on a grid gives its bucket, or a few to choose from
STRIP = 32  # features coded together
CHUNK = 128  # rows coded together
FREQUENT = 64  # a value in this part of the sample
TAPERED_ROWS = 4096
PART_CELLS = 1 << 26  # per call, so that Ctrl-C is heard


def as_matrix(values: np.ndarray) -> Matrix:
    if not (values.flags.c_contiguous or values.flags.f_contiguous):
        values = np.ascontiguousarray(values)
    n_rows, n_features = values.shape
    steps = (n_features, 1) if values.flags.c_contiguous else (1, n_rows)
    flat = np.asarray(values).ravel(order="K")
    singles, doubles = (read_only(flat if flat.dtype == kind else np.empty(0, kind)) for kind in "fd")
    return Matrix(singles, doubles, np.uint64(steps[0]), np.uint64(steps[1]))


def no_buckets(n_features: int) -> Buckets:
    none = np.empty((0, 0))
    flags = np.zeros(n_features, bool), np.ones(n_features, bool)
    return Buckets(none.astype(np.uint8), none, none, np.zeros(n_features, np.int64), *flags)


def thin_samples(columns: np.ndarray) -> np.ndarray:
    """(features, rows), each sorted."""
    stride = max(1, len(columns) // min(4096, max(1024, len(columns) // 16))) | 1
    samples = np.array(columns[::stride].T, order="C")
    samples.sort(axis=1)
    return samples


def tapered_samples(columns: np.ndarray, n_threads: int) -> np.ndarray:
    """The same from all the rows, so that no rare value shares a frequent one's bucket, padded with NaN.

    They are denser at the ends, where a bin's bound would otherwise be loose.
    """
    even = np.linspace(0, 1, min(TAPERED_ROWS, len(columns)))
    places = 0.25 * even + 0.75 * np.sin(even * np.pi / 2) ** 2
    samples = np.full((columns.shape[1], 2 * len(even)), np.nan)

    def fill(feature: int, _: int) -> None:
        ordered = np.sort(columns[:, feature])
        if count := int(ordered.searchsorted(ordered.dtype.type(np.nan))):
            drawn = ordered[(places * (count - 1)).round().astype(np.intp)]
            others = ordered[: count - 1][ordered[1:count] != ordered[: count - 1]]
            if len(others) > len(even) // 4:  # then only those just below a drawn value
                others = np.unique(others[(others.searchsorted(drawn) - 1).clip(0)])
            samples[feature, : len(drawn) + len(others)] = np.sort(np.concatenate([drawn, others]))

    run_items(fill, len(samples), n_threads)
    return samples


def make_buckets(
    values: np.ndarray,
    matrix: Matrix,
    n_threads: int,
    sample: Callable[[np.ndarray], np.ndarray] = thin_samples,
) -> Buckets:
    n_rows, n_features = values.shape
    n_codes = min(n_rows, MAX_EDGES) + 2
    n_strips = -(-n_features // STRIP)
    n_parts = max(n_threads if n_strips < 4 * n_threads else 1, n_rows * STRIP // PART_CELLS)
    codes = np.empty((n_rows + WIDTH, n_features), np.uint8)
    low, high = (np.full((n_parts, n_features, n_codes), end) for end in (np.inf, -np.inf))

    def sample_strip(strip: int, _: int) -> np.ndarray:
        return sample(values[:, strip * STRIP : (strip + 1) * STRIP])

    def code_strip(item: int, _: int) -> None:
        strip, part = divmod(item, n_parts)
        own = (samples[strip] if samples else sample_strip(strip, 0)).astype(np.float64, copy=False)
        count = len(own)
        _code_strip.run(
            matrix, own, strip * STRIP, n_rows * part // n_parts, n_rows * (part + 1) // n_parts,
            codes, low[part], high[part],
            np.empty((count, 2 * 256)), np.empty((count, GRID), np.uint8), np.empty((count, 5)),
        )  # fmt: skip

    # Kept only for parts to share: all of a wide table's samples can be as large as the table.
    samples = run_items(sample_strip, n_strips, n_threads) if n_parts > 1 else []
    run_items(code_strip, n_strips * n_parts, n_threads)
    buckets = Buckets(codes, low[0], high[0], np.zeros(n_features, np.int64), *np.ones((2, n_features), bool))
    _finish.run(buckets, low, high)
    return buckets


@section
def _top_bits(value: float) -> int:
    return int(np.float64(value).view(np.int64)) >> 32


@section
def _grid_cell(value: float, start: float, offset: float, scale: float) -> np.uint64:
    """The grid is even in a float's bits, which is even up to ``offset`` from the start, then logarithmic."""
    steps = _top_bits(value - start + offset) - _top_bits(offset)  # NaN may go anywhere
    position = steps * int(scale) >> 20
    return np.uint64(min(max(position, 0), GRID - 1))


@section
def _plan_buckets(
    sample: np.ndarray, edges: np.ndarray, grid: np.ndarray, recipe: np.ndarray, is_thin: bool
) -> None:
    """Choose each bucket's upper edge from a sorted sample. ``recipe`` gets the grid's three numbers,
    the first step of the binary search that tells apart the edges in one grid cell, and for whole numbers
    what to add to put a value's code in its lowest byte."""
    size = n_distinct = 0
    integral = len(sample) >= MAX_EDGES  # a shorter table has too few codes to skip any
    while size < len(sample) and sample[size] == sample[size]:
        n_distinct += size == 0 or sample[size] != sample[size - 1]
        integral &= sample[size] == np.floor(sample[size])
        size += 1
    edges[:], recipe[4] = np.inf, 0.0
    n_edges, bucket_start, share = 0, 0, max(1, size // MAX_EDGES)
    if size and integral and sample[size - 1] - sample[0] < 2 * n_distinct + 4 and abs(sample[0]) < 1e15:
        # Counts or codes. The rare ones that the sample missed get buckets too.
        first = sample[0] - (2 if sample[0] else 0)
        if sample[size - 1] - first <= MAX_EDGES:
            for edge in range(MAX_EDGES):
                edges[edge] = first + edge
            size, n_edges, recipe[4] = 0, MAX_EDGES, 1.5 * 2.0**52 + 1.0 - first
    for at in range(size):
        if at + 1 < size and sample[at] == sample[at + 1]:
            continue
        n_distinct -= 1
        # Values that the sample missed must not share a frequent one's bucket, which would often be sorted.
        below = sample[at] - 1.0 if integral else np.nextafter(sample[at], -np.inf)
        is_frequent = is_thin and at >= size // FREQUENT and sample[at - size // FREQUENT] == sample[at]
        has_room = MAX_EDGES - n_edges > max(2, n_distinct + 1 if n_distinct < MAX_EDGES - n_edges else 0)
        if is_frequent and has_room and below < sample[at] and (n_edges == 0 or edges[n_edges - 1] < below):
            edges[n_edges], n_edges = below, n_edges + 1
        room = MAX_EDGES - n_edges
        full = (at + 1 - bucket_start) * room >= size - bucket_start
        frequent_next = at + 2 * share < size and sample[at + 1] == sample[at + 2 * share]
        if n_distinct < room or (room > 1 and (full or frequent_next)):
            edges[n_edges], bucket_start = sample[at], at + 1
            n_edges += 1

    start = edges[0] if n_edges else 0.0
    span = min(edges[n_edges - 1] - start if n_edges > 1 else abs(start) + 1.0, 1e300)
    offset = min(span, 2.0 * (edges[n_edges // 4] - start)) if n_edges >= 8 else span
    n_steps = _top_bits(span + offset) - _top_bits(offset)
    scale = float(((GRID - 2) << 20) // max(1, n_steps))
    n_below, crowd = 0, 0
    for cell in range(GRID):
        grid[cell] = first = n_below
        while n_below < n_edges and _grid_cell(edges[n_below], start, offset, scale) == cell:
            n_below += 1
        crowd = max(crowd, n_below - first)
    step = 0
    while max(1, 2 * step) < (crowd if n_edges < MAX_EDGES else crowd // 2):
        step = max(1, 2 * step)
    recipe[0], recipe[1], recipe[2], recipe[3] = start, offset, scale, step


@Kernel
def _code_strip(
    matrix: Matrix, samples: np.ndarray, first_feature: int, first_row: int, last_row: int,
    codes: np.ndarray, low: np.ndarray, high: np.ndarray,
    edges: np.ndarray, grid: np.ndarray, recipes: np.ndarray,
) -> None:  # fmt: skip
    for column in range(len(samples)):
        _plan_buckets(
            samples[column],
            edges[column],
            grid[column],
            recipes[column],
            samples.shape[1] < len(codes) - WIDTH,
        )
    for chunk in range(first_row, last_row, CHUNK):
        rows = range(np.uint64(chunk), np.uint64(min(chunk + CHUNK, last_row)))
        for column in range(len(samples)):
            feature, plan = first_feature + column, (edges[column], grid[column], recipes[column])
            # Neighbouring columns share cache lines, so each fetches an eighth of the next chunk's rows.
            for row in range(chunk + CHUNK + column % 8, chunk + 2 * CHUNK, 8):
                fetch_value(matrix, np.uint64(row), feature)
            if len(matrix.doubles):
                _code_rows(matrix.doubles, matrix, rows, feature, *plan, codes, low[feature], high[feature])
            else:
                _code_rows(matrix.singles, matrix, rows, feature, *plan, codes, low[feature], high[feature])


@section
def _code_rows(
    values: np.ndarray, matrix: Matrix, rows: range, feature: int, edges: np.ndarray, grid: np.ndarray,
    recipe: np.ndarray, codes: np.ndarray, low: np.ndarray, high: np.ndarray,
) -> None:  # fmt: skip
    start, offset, scale, first_step = recipe[0], recipe[1], recipe[2], np.uint64(recipe[3])
    column, any_missing, to_byte = np.uint64(feature), False, recipe[4]
    one, values = np.uint64(1), values[column * matrix.column_step :]
    for row in rows:
        value = np.float64(values[row * matrix.row_step])
        if to_byte:
            code = np.float64(value + to_byte).view(np.uint64) & np.uint64(255)
            if high[code] == value:  # the guess is right, and the bucket knows this value
                codes[row, column] = code
                continue
        below, step = np.uint64(grid[_grid_cell(value, start, offset, scale)]), first_step
        while step:
            below += step * np.uint64(edges[below + step - one] < value)
            step >>= one
        code = (below + one) * np.uint64(value == value)
        any_missing |= value != value
        if (value < low[code]) | (value > high[code]):
            low[code], high[code] = min(low[code], value), max(high[code], value)
        codes[row, column] = code
    if any_missing:
        low[0] = 0.0


@Kernel
def _finish(buckets: Buckets, low: np.ndarray, high: np.ndarray) -> None:
    """Merge each part's ranges into the first's, and let empty buckets borrow their neighbours'."""
    n_parts, n_features, n_codes = low.shape
    for feature in range(n_features):
        for code in range(1, n_codes):
            least, greatest = np.inf, -np.inf
            for part in range(n_parts):
                least = min(least, low[part, feature, code])
                greatest = max(greatest, high[part, feature, code])
            if least <= greatest:
                buckets.last_code[feature] = code
            if least < greatest:
                buckets.exact[feature] = False
            buckets.low[feature, code] = least
            buckets.high[feature, code] = max(greatest, buckets.high[feature, code - 1])
        for code in range(n_codes - 2, 0, -1):
            buckets.low[feature, code] = min(buckets.low[feature, code], buckets.low[feature, code + 1])
        buckets.missing[feature] = False
        for part in range(n_parts):
            buckets.missing[feature] |= low[part, feature, 0] != np.inf
        buckets.low[feature, 0] = np.inf
