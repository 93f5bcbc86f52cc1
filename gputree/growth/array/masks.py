"""Every subset of a few categories, as candidates."""

from dataclasses import dataclass

from gputree.formulas.splitting import ALL_SUBSETS
from gputree.growth.array.amounts import Statistic
from gputree.growth.array.candidates import Candidates
from gputree.growth.array.runs import Runs
from gputree.growth.array.segments import Segments
from gputree.problem import Array
from gputree.runtime.backend import arange, gather, namespace


@dataclass
class Masks(Candidates):
    """A candidate's mask has a bit for each category on its left. The last stays right, so none repeats."""

    runs: Runs
    first_run: Array  # per pair
    count: int  # of each pair's categories
    mask: Array

    def left(self, statistic: Statistic) -> Array:
        sums, first = self.runs.sums(statistic), self.by_pair.spread(self.first_run)
        return sum(gather(sums, first + bit) * ((self.mask >> bit) & 1) for bit in range(self.count - 1))


def all_subsets(runs: Runs, chosen: Array, count: int) -> Masks:
    """Of the chosen pairs, which have ``count`` categories."""
    n_masks, n_pairs = (1 << (count - 1)) - 1, chosen.shape[0]
    by_pair = Segments(arange(n_pairs + 1, chosen) * n_masks, n_pairs * n_masks)
    mask = by_pair.count_from(namespace(chosen).ones_like(chosen))
    pairs, first_run = runs.pairs.take(chosen), runs.by_pair.offsets[chosen]
    return Masks(
        pairs, by_pair, runs.n_channels, mask.__getitem__, runs, first_run, count, mask, variant=ALL_SUBSETS
    )
