"""One boosting fit's validated input, and its rounds so far. Another engine can take over at any round."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gputree import engines
from gputree.boosting.loop import Booster, Recipe, Round, Rows
from gputree.boosting.scores import Summands
from gputree.formulas.elementwise import to_float
from gputree.formulas.plan import Plan, make_plan
from gputree.growth.engine import Engine, Progress
from gputree.growth.rounds import Rounds
from gputree.prediction.predictor import Predictor
from gputree.problem import Array, Rules, Table, Target
from gputree.runtime import devices
from gputree.runtime.backend import namespace, to_device_of
from gputree.runtime.settings import Settings
from gputree.tree import Tree


class Part(NamedTuple):
    """The rows to train on, or to validate on. The arrays may be on any device."""

    values: Array
    truth: Array  # (rows,) float64
    weights: Array | None
    given: Callable[[], Any]  # the rows in the user's own form, which is what the user's ``init`` can read
    offsets: np.ndarray | None = None  # (scores, rows), from that ``init``

    @classmethod
    def of(cls, X: Any, values: Array, target: Target, weights: Array | None) -> "Part":
        """``values`` is ``X`` as numbers."""
        if (n_outputs := target.values.shape[1]) > 1:
            raise ValueError(
                f"y should be a 1d array, but has {n_outputs} columns. Boosting takes one output; "
                "scikit-learn's MultiOutputRegressor and MultiOutputClassifier fit a model for each."
            )
        with devices.using_device_of(target.values):
            return cls(values, to_float(target.values[:, 0]), weights, lambda: X)


class Start(NamedTuple):
    """Where the scores start."""

    baseline: np.ndarray  # (scores,)
    init: Any = None  # the user's estimator, fitted


@dataclass(eq=False)
class BoostingJob:
    training: Part
    validation: Part | None
    n_categories: np.ndarray
    rules: Rules
    recipe: Recipe
    start: Start
    seeds: np.ndarray  # (rounds, trees in a round), of earlier fits too
    trees: list[Tree]  # these two start with those of earlier fits
    rates: list[float]
    rounds: list[Round] = field(default_factory=list)

    @np.errstate(under="ignore", over="ignore", invalid="ignore")  # the loop reports a divergence itself
    def run(
        self, settings: Settings, progress: Progress, stops: Callable[[Engine[Any]], bool]
    ) -> Engine[Any]:
        """Add rounds until the seeds run out or ``stops`` says so. Returns the engine that finished."""
        values = self.training.values
        table = Table(values.tocsc() if sparse.issparse(values) else values, self.n_categories)
        plan = make_plan(table, Target(self.training.truth[:, None]), self.rules)
        n_left = len(self.seeds) - len(self.rates)

        def work(engine: Engine[Any], report: Progress) -> Engine[Any]:
            with devices.using(engine.device):
                booster = self._booster(engine, table, plan, settings)
                for finished in booster.run(seeds.tolist() for seeds in self.seeds[len(self.rates) :]):
                    self.rounds.append(finished)
                    self.trees += finished.trees
                    self.rates.append(self.recipe.learning_rate)
                    if stops(engine):
                        break
                    report(len(self.rounds) / n_left)
            return engine

        return engines.run(table, plan, n_left * self.seeds.shape[1], settings, work, progress)

    def _booster(self, engine: Engine[Any], table: Table, plan: Plan, settings: Settings) -> Booster:
        device = engine.device
        walker = "array" if engine.name == "array" and device != "cpu" else settings.engine
        settings = Settings(walker, device, settings.n_threads)
        if not sparse.issparse(table.values):
            table = Table(devices.move(table.values, device), table.n_categories)
        rounds = engine.rounds(engine.encode(table), plan)

        def rows(part: Part, values: Array) -> Rows:
            values = values.tocsr() if sparse.issparse(values) else devices.move(values, device)
            truth, weights = devices.move(part.truth, device), devices.move(part.weights, device)
            return Rows(values, truth, weights, self._scores(values, truth, part.offsets, rounds, settings))

        validation = self.validation and rows(self.validation, self.validation.values)
        return Booster(rounds, self.recipe, rows(self.training, table.values), validation, settings)

    def _scores(
        self, values: Array, truth: Array, offsets: np.ndarray | None, rounds: Rounds, settings: Settings
    ) -> Array:
        """(scores, rows), in a new array: to the bit what the rounds so far would have left there."""
        device, baseline = settings.device, self.start.baseline
        if self.trees and offsets is None:
            summands = Summands(self.trees, np.array(self.rates), baseline)
            return devices.move(summands.scores(values, settings), device)
        first = devices.move(baseline[:, None] if offsets is None else offsets, device)
        scores = namespace(truth).zeros(
            (len(baseline), truth.shape[0]), dtype=truth.dtype, device=truth.device
        )
        scores += first
        for number, tree in enumerate(self.trees):  # one by one, since the offsets come first in the sum
            round_, score = divmod(number, len(baseline))
            leaves = to_device_of(Predictor([tree]).apply(values, settings)[:, 0], truth)
            rounds.add(scores[score, :], self.rates[round_] * tree.value[:, 0, 0], leaves)
        return scores
