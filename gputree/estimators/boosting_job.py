"""One boosting fit's validated input, and its rounds so far. Another engine can take over at any round."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gputree import engines
from gputree.boosting.loop import Booster, Recipe, Round, Rows
from gputree.boosting.scores import Summands
from gputree.formulas.plan import Plan, make_plan
from gputree.growth.engine import Engine, Progress
from gputree.problem import Array, Rules, Table, Target
from gputree.runtime import devices
from gputree.runtime.backend import namespace
from gputree.runtime.settings import Settings
from gputree.tree import Tree


class Part(NamedTuple):
    """The rows to train on, or to validate on. The arrays may be on any device."""

    values: Array
    truth: Array  # (rows,) float64
    weights: Array | None
    offsets: np.ndarray | None = None  # (scores, rows), from a user's ``init``


@dataclass(eq=False)
class BoostingJob:
    training: Part
    validation: Part | None
    n_categories: np.ndarray
    rules: Rules
    recipe: Recipe
    baseline: np.ndarray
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
                for finished in self._booster(engine, table, plan, settings).run(
                    self.seeds[len(self.rates) :].tolist()
                ):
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
        settings = Settings(
            "array" if engine.name == "array" and device != "cpu" else settings.engine,
            device,
            settings.n_threads,
        )
        if not sparse.issparse(table.values):
            table = Table(devices.move(table.values, device), table.n_categories)

        def rows(part: Part, values: Array) -> Rows:
            values = values.tocsr() if sparse.issparse(values) else devices.move(values, device)
            truth, weights = devices.move(part.truth, device), devices.move(part.weights, device)
            if self.trees:
                scores = Summands(self.trees, np.array(self.rates), self.baseline).scores(values, settings)
            else:
                scores = devices.move(self.baseline[:, None], device) + namespace(truth).zeros_like(truth)
            scores = devices.move(scores, device)
            if part.offsets is not None:
                scores += devices.move(part.offsets, device)
            return Rows(values, truth, weights, scores)

        validation = self.validation and rows(self.validation, self.validation.values)
        rounds = engine.rounds(engine.encode(table), plan, self.seeds.shape[1])
        return Booster(rounds, self.recipe, rows(self.training, table.values), validation, settings)
