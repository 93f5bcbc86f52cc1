"""The gain of every split that one node could make."""

import math

import numpy as np

from gputree.formulas.elementwise import to_float, where
from gputree.formulas.plan import make_plan
from gputree.formulas.splitting import MISSING_LEFT, threshold_between
from gputree.growth.array.blocks import Band, Block
from gputree.growth.array.candidates import Sides
from gputree.growth.array.charge import with_variation
from gputree.growth.array.engine import ArrayEngine
from gputree.growth.array.finder import Finder
from gputree.growth.array.grower import roots
from gputree.growth.array.summary import summarise
from gputree.growth.array.thresholds import score_splits
from gputree.growth.array.ties import keep_best
from gputree.growth.batches import on_device
from gputree.growth.sample import make_sample
from gputree.problem import Array, Problem
from gputree.runtime import devices
from gputree.runtime.backend import arange, group_max, where_true
from gputree.runtime.threads import run_items


@np.errstate(under="ignore")
def root_gains(problem: Problem, n_threads: int) -> list[tuple[Array, Array]]:
    """Each feature's thresholds and their gains, on the table's device. A best subset has NaN for its own."""
    table, target, rules, weights = problem
    engine = ArrayEngine(devices.location(table.values), n_threads)
    with devices.using(engine.device):
        target, plan = on_device(
            target, make_plan(table, target, rules)._replace(random_splits=False), engine.move
        )
        finder, sample = Finder(engine.encode(table)), make_sample(0, weights, target.values)
        level = summarise(plan, target, *roots([sample]), sample.integer_weights)
        level = with_variation(level) if plan.category_penalty else level
        band, _ = Band(level, arange(1, level.rows)), finder.columns.ranked  # before the threads start

        @np.errstate(all="ignore")
        def feature_gains(feature: int, _: int) -> tuple[Array, Array]:
            block = band.draw(band.nodes + feature)
            if table.n_categories[feature]:
                score = keep_best(level, list(finder.search(block))).score
                thresholds = finder.xp.full_like(score, math.nan)
            else:
                thresholds, score = _scored_thresholds(finder, block, feature)
            gains = plan.criterion.gain(score, to_float(level.weight), level.gain_unit)
            return thresholds, gains * plan.gain_factor

        return run_items(feature_gains, plan.n_features, finder.columns.n_threads)


def _scored_thresholds(finder: Finder, block: Block, feature: int) -> tuple[Array, Array]:
    """Those that are allowed, each with the missing values on the better side."""
    xp, columns, rows, runs = finder.xp, finder.columns, block.band.rows, finder.ranked_runs(block)
    best = xp.full(runs.by_pair.length, -math.inf, dtype=xp.float64, device=rows.device)
    for each in finder.with_missing_on_each_side(runs):
        score = score_splits(Sides(block.level, each, each.prefix_sum)).score
        best = xp.maximum(best, xp.roll(score, -1) if each.variant == MISSING_LEFT else score)
    values, ranks = columns.values(rows, block.pairs.feature), columns.ranks(rows, block.pairs.feature)
    by_rank = group_max(where(xp.isnan(values), math.inf, values), ranks, int(columns.n_ranks[feature]))
    values, allowed = by_rank[runs.cut(runs.numbers())], where_true(best >= 0.0)
    return threshold_between(values[allowed], values[allowed + 1]), best[allowed]
