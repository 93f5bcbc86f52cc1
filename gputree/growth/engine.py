"""The seam between the estimators and the code that grows trees."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from gputree.formulas.plan import Plan
from gputree.growth.rounds import Rounds
from gputree.growth.sample import Samples
from gputree.problem import Table, Target
from gputree.tree import Tree

type Progress = Callable[[float], None]  # is told the finished fraction

# For each row in boosting: its score and two rounds' gradients, for each tree of a round; and all else, of
# which the most goes to drawing a subsample and to sorting for quantiles.
SCORE_BYTES, ROW_BYTES = 24, 220


def unreported(fraction: float) -> None:
    """The ``Progress`` of a fit without a bar."""


@dataclass(frozen=True)
class Engine[Encoded](ABC):
    """One way to grow trees, on one device. All grow the same trees, to the bit."""

    name: ClassVar[str]  # for ``engine_``
    device: str
    n_threads: int

    @abstractmethod
    def bytes_needed(self, table: Table, plan: Plan, n_trees: int) -> int:
        """The working memory on the device. The trees are extra, since their size is not known beforehand."""

    @abstractmethod
    def encode(self, table: Table) -> Encoded:
        """The table as this engine reads it, for any number of ``grow`` calls with other targets and plans.

        Its costly parts are made when a call first needs them, and are then kept.
        """

    @abstractmethod
    def grow(
        self, encoded: Encoded, target: Target, plan: Plan, samples: Samples, progress: Progress
    ) -> list[Tree]:
        """A tree for each sample."""

    def rounds(self, encoded: Encoded, plan: Plan) -> Rounds:
        """For boosting on one table."""
        return Rounds(partial(self.grow, encoded), plan)


def boosting_bytes(plan: Plan) -> int:
    """For each row, beyond what one tree takes."""
    return SCORE_BYTES * plan.boosting + ROW_BYTES if plan.boosting else 0


def output_bytes(plan: Plan) -> int:
    """What any engine holds of each row's targets."""
    return plan.n_outputs * (64 if plan.by_median else 16)
