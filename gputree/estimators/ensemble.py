"""What forests and boosters share: their members, and adding more in a warm start."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputree.estimators.base import Model
from gputree.estimators.explanations import explain_row
from gputree.estimators.parameters import resolve_seed
from gputree.export.contributions import ForestExplanation
from gputree.problem import Rules


class Ensemble(Model):
    """Its items are those of ``estimators_``: a forest's trees, or a booster's rounds."""

    n_estimators: int
    warm_start: bool

    def _count_earlier(self) -> int:
        """The number of items that this fit keeps."""
        n_earlier = len(getattr(self, "estimators_", ())) if self.warm_start else 0
        if self.n_estimators < n_earlier:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least len(estimators_)={n_earlier} with "
                "warm_start=True."
            )
        if n_earlier:
            self._check_members()
        return n_earlier

    def _seeds(self, n_trees: int, rules: Rules, draws_rows: bool) -> np.ndarray:
        """A longer sequence starts with the shorter one, so a warm start continues the same model."""
        seed = resolve_seed(self.random_state, rules, draws_rows)
        return np.random.SeedSequence(seed).generate_state(n_trees)

    def explain(self, row: Any) -> ForestExplanation:
        """One row's prediction, and the features that move it most. For a booster, they move its score."""
        return explain_row(self, row)

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)
