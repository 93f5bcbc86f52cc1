"""Splits to try, and the sums on their two sides."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from gputree.formulas.splitting import MISSING_RIGHT
from gputree.formulas.stopping import both_reach
from gputree.growth.array.amounts import COUNT, WEIGHT, Statistic
from gputree.growth.array.blocks import Pairs
from gputree.growth.array.segments import Segments
from gputree.growth.array.summary import Level
from gputree.problem import Array
from gputree.runtime.backend import gather


@dataclass
class Candidates:
    """Pair by pair: one after each run, or one for each subset."""

    pairs: Pairs
    by_pair: Segments
    n_channels: int  # any later ones are zero
    cut: Callable[[Array], Array]  # of the candidates with these numbers. A threshold's is its run's rank
    _: KW_ONLY
    variant: int = MISSING_RIGHT
    eligible: Array | None = None  # None if all are
    credit: Callable[[Array], Array] | None = None  # of each pair, given its best score; None if all is free


class Sides:
    """``left(statistic)`` sums each candidate's left side. When asked, so that channels cost no memory."""

    def __init__(self, level: Level, candidates: Candidates, left: Callable[[Statistic], Array]) -> None:
        self.level, self.candidates, self.left = level, candidates, left
        self.weights = self.sums(WEIGHT)

    def sums(self, statistic: Statistic) -> tuple[Array, Array]:
        left = self.left(statistic)
        return left, self.of_node(self.level.total(statistic)) - left

    def are_large_enough(self) -> Array:
        """Whether both sides of each candidate may be leaves."""
        plan, enough = self.level.plan, self.weights[1] > 0
        if plan.min_weight_fraction:
            enough &= both_reach(*self.weights, self.of_node(self.level.least_weight))
        if plan.min_leaf > 1:
            enough &= both_reach(*self.sums(COUNT), plan.min_leaf)
        return enough

    def of_node(self, per_node: Array) -> Array:
        """Each candidate's node's value."""
        return self.candidates.by_pair.spread(gather(per_node, self.candidates.pairs.node))
