"""Drawing each tree's rows with replacement."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gputree.formulas import randomness
from gputree.problem import Array
from gputree.runtime.backend import flat, gather, group_sums, namespace, to_device_of

DRAWS_PER_ROW = (
    4  # beyond this, counts are sampled whole, so that the cost follows the rows and not the draws
)
HOST_DRAWS, DEVICE_DRAWS = 1 << 14, 1 << 23  # hashed at once


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """A draw depends only on its seed, so it is repeated rather than kept."""

    n_rows: int
    n_draws: int
    weights: np.ndarray | None  # (rows,): rows are drawn in proportion to it
    is_hashed: bool = True  # the forests of model formats 1 and 2 drew from NumPy's generator

    @property
    def runs_anywhere(self) -> bool:
        """Whether ``hashed_counts`` applies."""
        return self.is_hashed and self.n_draws <= DRAWS_PER_ROW * self.n_rows

    def counts(self, seed: int) -> np.ndarray:
        """(rows,) int64: how often each row is drawn."""
        if self.runs_anywhere:
            return self.hashed_counts([seed], np.empty(0))[0]
        random = np.random.default_rng(seed)
        if self.n_draws > DRAWS_PER_ROW * self.n_rows:
            weights = np.ones(self.n_rows) if self.weights is None else self.weights
            drawable = weights > 0
            counts = np.zeros(self.n_rows, np.int64)
            counts[drawable] = random.multinomial(self.n_draws, weights[drawable] / weights.sum())
            return counts
        rows = random.integers(self.n_rows, size=self.n_draws)
        if self.weights is not None:
            rows = _or_alias(rows, random.random(self.n_draws), *self._aliases)
        return np.bincount(rows, minlength=self.n_rows)

    def counts_beside(self, seed: int, like: Array) -> Array:
        """``counts`` on the device of ``like``."""
        return (
            self.hashed_counts([seed], like)[0, :]
            if self.runs_anywhere
            else to_device_of(self.counts(seed), like)
        )

    def hashed_counts(self, seeds: Sequence[int], like: Array) -> Array:
        """(trees, rows) int64, on the device of ``like``."""
        xp, n_trees = namespace(like), len(seeds)
        keys = to_device_of(
            np.array([randomness.draw_keys(seed) for seed in seeds], np.uint32).T[..., None], like
        )
        n_rows, first_cell = (
            np.int64(self.n_rows),
            to_device_of(np.arange(n_trees)[:, None] * self.n_rows, like),
        )
        aliases = () if self.weights is None else [to_device_of(table, like) for table in self._aliases]
        step, counts = max(1, (HOST_DRAWS if xp is np else DEVICE_DRAWS) // n_trees), None
        for first in range(0, self.n_draws, self.n_rows):  # so that memory follows the rows
            cells = xp.empty(
                (n_trees, min(self.n_rows, self.n_draws - first)), dtype=xp.int64, device=like.device
            )
            for start in range(0, cells.shape[1], step):
                stop = min(start + step, cells.shape[1])
                numbers = xp.arange(first + start, first + stop, dtype=xp.uint32, device=like.device)
                rows = randomness.drawn_row(keys[0, ...], keys[1, ...], numbers, n_rows)
                if aliases:
                    rows = _or_alias(rows, randomness.drawn_share(keys[2, ...], numbers), *aliases)
                cells[:, start:stop] = rows + first_cell if n_trees > 1 else rows
            more = group_sums(None, flat(cells), n_trees * self.n_rows)
            counts = more if counts is None else counts + more
        return xp.reshape(counts, (n_trees, self.n_rows))

    @cached_property
    def _aliases(self) -> tuple[np.ndarray, np.ndarray]:
        """Walker's alias table: a uniform draw of a row stays with chance ``stay``, or goes to its alias.

        Lay the light rows' shortfalls from the mean end to end, and likewise the heavy rows' surpluses. A
        shortfall is met in full by the heavy row in which it starts. That may overdraw the heavy row, which
        then passes the excess on to the next.
        """
        assert self.weights is not None
        stay = self.weights / self.weights.sum() * self.n_rows
        is_heavy = stay >= min(1, stay.max())
        light, heavy = np.flatnonzero(~is_heavy), np.flatnonzero(is_heavy)
        shortfall = np.concatenate([[0], np.cumsum(1 - stay[light])])
        surplus = np.cumsum(stay[heavy] - 1)[:-1]  # the last heavy row takes what rounding leaves
        alias = np.arange(self.n_rows)
        alias[light] = heavy[np.searchsorted(surplus, shortfall[:-1], side="right")]
        alias[heavy[:-1]] = heavy[1:]
        stay[heavy[:-1]] = 1 + surplus - shortfall[np.searchsorted(shortfall[:-1], surplus)]
        return stay, alias


def _or_alias(rows: Array, shares: Array, stay: Array, alias: Array) -> Array:
    return rows + (shares >= gather(stay, rows)) * (gather(alias, rows) - rows)  # a branch-free where
