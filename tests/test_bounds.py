"""No bound rules out a split that could win. Each is held against every exact score that it stands for.

The real kernel searches a root, and the tests read the bounds that it leaves behind. A bin's bound must hold
for any order of its rows, so they are tried in the table's order and in the worst orders for each channel.
"""

import numpy as np
import pytest
from draws import draw_problem, seeded
from problems import lowered, search_root
from scipy import sparse

from gputree.formulas.criteria import CRITERIA, NO_BOUND, criterion_named
from gputree.kernels import bounds as kernel_bounds
from gputree.kernels.bounds import NEVER
from gputree.kernels.jit.compile import Kernel
from gputree.kernels.jit.simd import WIDTH

estimate_reaches = Kernel(kernel_bounds.estimate_reaches).run
corner_bound = Kernel(kernel_bounds.corner_bound).run

SHAPES = {
    "plain": {"n_classes": 2},
    "weights": {"weights": "fractional", "n_classes": 5, "target": "counts", "missing": 0.05},
    "outputs": {"weights": "zeros", "n_classes": 3, "n_outputs": 2, "min_samples_leaf": 2},
}
pytestmark = [
    pytest.mark.parametrize("criterion", [each.names[0] for each in CRITERIA if each.bound != NO_BOUND]),
    pytest.mark.parametrize("shape", SHAPES),
]


class Root:
    """A searched root, with what each of its rows adds to each slot."""

    def __init__(self, drawn):
        vars(self).update(vars(search_root(lowered(drawn))))
        self.criterion, places = criterion_named(drawn.params["criterion"]), np.arange(self.node.size)
        self.adds = np.zeros((self.node.size, self.node.width), np.int64)
        for slots, amounts in zip(self.rows.slots, self.rows.amounts, strict=True):
            self.adds[places, slots] += amounts
        assert self.adds.sum(axis=0).tolist() == self.totals.tolist()

    def weight(self, sums):
        return sums[:, self.node.counted : self.node.weights_end].sum(axis=1)

    def cutoffs(self, lefts):
        """For each split with two sides, what a bound must reach to keep it: its score, less rounding."""
        lefts = lefts[(self.weight(lefts) > 0) & (self.weight(lefts) < self.node.weight)]
        sides = lefts, self.totals - lefts
        weights = [1.0 * self.weight(side) for side in sides]
        channels = range(self.node.first_channel, self.node.width)
        terms = sum(self.criterion.term(*(1.0 * side[:, at] for side in sides), *weights) for at in channels)
        return self.criterion.score(terms, *weights) * (1 - 1e-9) - self.node.slack

    def best_within(self, before, inside, stop):
        """The highest cutoff with the rows ``before`` and up to ``stop`` of those ``inside`` on the left."""
        adds = self.adds[inside]
        means = (adds / self.weight(adds)[:, None])[:, self.node.first_channel :].T
        orders = [np.arange(len(adds)), *np.argsort([*means, *-means])]
        lefts = np.concatenate([adds[order].cumsum(axis=0)[:stop] for order in orders])
        return self.cutoffs(lefts + self.adds[before].sum(axis=0)).max(initial=-np.inf)


def binned_root(criterion, shape):
    options = {"columns": ["normal"], "n_features": 1, "noise": 2} | SHAPES[shape]
    missing = options.pop("missing", 0)
    drawn = draw_problem(rng := seeded(criterion, shape), criterion, 2000, **options)
    drawn.X[rng.random(2000) < missing] = np.nan
    return Root(drawn)


def bins_of(root):
    """Each bin of several rows: the stride, its candidate, the rows to its left and its own."""
    codes = root.data.buckets.codes[root.rows.order, 0].astype(int)
    segments = root.scratch.segments[: 1 + (codes == 0).any()].view(np.recarray)
    for segment in segments:
        assert segment.bounded
        bins = -(-codes >> segment.shift)
        for number in np.flatnonzero(np.bincount(bins)[1:] > 1) + 1:
            before = (bins < number) & ((bins > 0) | (segment.variant == 1))
            yield segments[-1].stop, segment.start + number, before, bins == number


def assert_bounded(bounds, cutoffs):
    bounds, cutoffs = np.array(bounds), np.array(cutoffs)
    assert np.count_nonzero(np.isfinite(bounds) & (cutoffs > 0)) > 30
    assert (bounds >= cutoffs).all()


def test_the_estimate_of_a_threshold(criterion, shape):
    root = binned_root(criterion, shape)
    lefts = root.adds.cumsum(axis=0)[:-1:7]
    for left, weight, cutoff in zip(lefts, root.weight(lefts), root.cutoffs(lefts), strict=True):
        assert estimate_reaches(cutoff, root.record, root.totals, left, weight)
        assert not estimate_reaches(
            1e4 * (abs(cutoff) + root.node.slack), root.record, root.totals, left, weight
        )


def test_the_bound_of_a_bin(criterion, shape):
    """A class drifts as far as its own rows take it, and a regression by the sum of its rows' drifts."""
    root = binned_root(criterion, shape)
    bins = list(bins_of(root))
    bounds = [root.scratch.bounds[candidate] for _, candidate, _, _ in bins]
    assert_bounded(bounds, [root.best_within(before, inside, -1) for _, _, before, inside in bins])


def test_the_corner_bound_of_a_bin(criterion, shape):
    root = binned_root(criterion, shape)
    bins, searched = list(bins_of(root)), (root.record, root.totals, root.scratch.sums)
    bounds = [
        corner_bound(*searched, stride, candidate, root.node.largest) for stride, candidate, _, _ in bins
    ]
    assert_bounded(bounds, [root.best_within(before, inside, None) for _, _, before, inside in bins])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_array])
def test_the_bound_of_a_tail(criterion, shape, layout):
    rng = seeded(criterion, shape)
    drawn = draw_problem(rng, criterion, 1200, **SHAPES[shape] | {"min_samples_leaf": 1})
    unusual = rng.random((1200, 30)) < rng.choice([0.01, 0.05, 0.1], 30)
    drawn.X = layout(1.0 * unusual * rng.integers(-20, 40, unusual.shape))
    root = Root(drawn)
    tails, holds = root.data.tails, np.zeros((len(root.data.tails.feature), root.node.size), bool)
    for place, row in enumerate(root.rows.order):
        holds[tails.bins[tails.starts[row] : tails.stops[row]], place] = True

    used = np.flatnonzero(holds[WIDTH:].any(axis=1)) + WIDTH
    bounds = root.scratch.tail_sums.bounds[used]
    assert len(set(tails.feature[used[bounds == NEVER]])) == 1  # the leader, which is searched in any case
    cutoffs = []
    for at in used[bounds != NEVER]:
        before = holds[at & -WIDTH if tails.is_ladder[at // WIDTH] else at : at].any(axis=0)
        whole = root.cutoffs(root.adds[before | holds[at]].sum(axis=0, keepdims=True))[0]
        cutoffs.append(root.best_within(before, holds[at], None) if tails.mixed[at] else whole)
    assert tails.mixed[used].sum() > 30
    assert_bounded(bounds[bounds != NEVER], cutoffs)
