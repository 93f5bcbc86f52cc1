"""A tree's even bootstrap, on the CPU. ``growth/bootstrap.py`` is the array form."""

import numpy as np

from gputree.formulas import randomness
from gputree.growth.bootstrap import Bootstrap
from gputree.growth.sample import Sample, sample_of_counts
from gputree.kernels.jit.compile import Kernel, int64


def draw_sample(seed: int, bootstrap: Bootstrap) -> Sample:
    counts, (key, other_key, _) = np.zeros(bootstrap.n_rows, np.uint32), randomness.draw_keys(seed)
    rows, weights = np.empty(len(counts), np.int64), np.empty(len(counts))
    size, most = _draw.run(key, other_key, bootstrap.n_draws, counts, rows, weights)
    return sample_of_counts(seed, rows[:size], weights[:size], most, bootstrap.n_draws)


@Kernel
def _draw(
    key: int, other_key: int, n_draws: int, counts: np.ndarray, rows: np.ndarray, weights: np.ndarray
) -> tuple[int, int]:
    """List the rows drawn, and how often. Returns their number, and the highest count."""
    for number in range(n_draws):
        counts[np.uint64(randomness.drawn_row(key, other_key, number, len(counts)))] += 1
    size = most = 0
    for row in range(len(counts)):
        rows[np.uint64(size)], weights[np.uint64(size)] = row, counts[row]
        size, most = size + (counts[row] > 0), max(most, int64(counts[row]))
    return size, most
