"""Runs: the rows of a node that share one value of a feature. A split can fall only between two runs.

For two nodes and one feature:

    pair          0  0  0  0  1  1
    value         5  2  5  9  4  4
    runs          [2] [5 5] [9] | [4 4]     by_pair.offsets = 0 3 4
    before(COUNT) 0   1     3   4       6

Each pair has a range of *bins*, one for each rank. A run is the cells that fall in one bin.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from gputree.growth.array.amounts import COUNT, Amounts, Statistic, is_channel
from gputree.growth.array.blocks import Pairs
from gputree.growth.array.candidates import Candidates
from gputree.growth.array.segments import Segments
from gputree.problem import Array
from gputree.runtime import backend
from gputree.runtime.backend import arange, gather, group_sums, namespace, prefix_sum, sort_with, where_true


@dataclass
class Runs(Candidates):
    """A candidate is the split after a run."""

    before: Callable[[Statistic], Array]  # a statistic's prefix sum over the runs of all pairs, (runs + 1,)
    places: Array | None = None  # per cell, run by run; kept only for absolute error and shortlists

    def prefix_sum(self, statistic: Statistic) -> Array:
        """The sum over each run and those before it in its pair."""
        before = self.before(statistic)
        return before[..., 1:] - self.by_pair.spread(gather(before, self.by_pair.offsets[:-1]))

    def sums(self, statistic: Statistic) -> Array:
        before = self.before(statistic)
        return before[..., 1:] - before[..., :-1]

    def numbers(self) -> Array:
        return arange(self.by_pair.length, self.by_pair.offsets)

    def position(self) -> Array:
        """Each run's number within its pair."""
        return self.numbers() - self.by_pair.spread(self.by_pair.offsets[:-1])

    def reordered(self, order: Array) -> Runs:
        """The same runs in another order within each pair."""
        places = self.places
        if places is not None:
            cells = Segments.of_sizes(self.sums(COUNT)[order], places.shape[0])
            places = places[cells.count_from(self.before(COUNT)[order])]
        return replace(
            self,
            cut=lambda run: self.cut(order[run]),
            before=lambda statistic: prefix_sum(gather(self.sums(statistic), order)),
            places=places,
        )


def sorted_runs(
    pairs: Pairs, amounts: Amounts, bins: Array, first_bin: Array, n_bins: int, places: Array | None = None
) -> Runs:
    """Sort the cells, so that a statistic's prefix sum over the runs is read from the one over the cells.

    ``bins`` is (draws, rows of ``amounts``). ``first_bin`` has each pair's, and then the end of the last.
    """
    xp, members = namespace(bins), None
    if amounts.has_one_class and amounts.weight is None and amounts.pull is None and places is None:
        # The label says all. It can travel with its cell, and leaves the keys short.
        bins, labels = sort_with(bins, n_bins, amounts.outputs, amounts.n_channels)
        amounts = amounts._replace(outputs=labels[None, :])
    else:
        bins, members = sort_with(bins, n_bins, arange(bins.shape[1], bins), bins.shape[1])
        members = xp.astype(members, xp.int64, copy=False)
        places = None if places is None else gather(places, members)
    edges = backend.run_offsets(bins)
    n_runs, n_cells = edges.shape[0] - 1, bins.shape[0]
    first_cell = xp.searchsorted(bins, xp.astype(first_bin, bins.dtype))
    by_pair = Segments(xp.searchsorted(edges, first_cell), n_runs)

    def before(statistic: Statistic) -> Array:
        amount = amounts.of(statistic)
        if amount is None:
            return edges
        sums = prefix_sum(amount if members is None else gather(amount, members))
        return sums if n_runs == n_cells else gather(sums, edges)

    cut = partial(_rank, lambda run: bins[edges[run]], first_bin)
    return Runs(pairs, by_pair, amounts.n_channels, cut, before, places)


def counted_runs(pairs: Pairs, amounts: Amounts, bins: Array, first_bin: Array, n_bins: int) -> Runs:
    """Add each cell to its bin. Quicker than sorting when the bins are few."""
    xp = namespace(bins)
    channels = amounts.channel_sums(bins, n_bins)
    if amounts.output_of:
        weight = xp.sum(channels[: amounts.output_of.count(0), :], axis=0)
    else:
        weight = group_sums(amounts.weight, bins, n_bins)
    used = where_true(weight > 0)

    @cache
    def other(statistic: int) -> Array:
        amount = amounts.of(statistic)
        return weight if amount is amounts.weight else group_sums(amount, bins, n_bins)

    def before(statistic: Statistic) -> Array:
        return prefix_sum(gather(channels[statistic, :] if is_channel(statistic) else other(statistic), used))

    by_pair = Segments(xp.searchsorted(used, first_bin), used.shape[0])
    return Runs(pairs, by_pair, amounts.n_channels, partial(_rank, used.__getitem__, first_bin), before)


def _rank(bin_of: Callable[[Array], Array], first_bin: Array, run: Array) -> Array:
    xp = namespace(run)
    bins = xp.astype(bin_of(run), xp.int64, copy=False)
    return bins - first_bin[xp.searchsorted(first_bin[1:], bins, side="right")]
