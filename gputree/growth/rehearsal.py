"""Small made-up fits that reach an engine's kernels, so that these can be compiled without a user's table."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from gputree.formulas.fixed_point import round_step
from gputree.formulas.losses import BINOMIAL, MULTINOMIAL
from gputree.formulas.plan import KernelOptions, make_plan
from gputree.growth.bootstrap import Bootstrap
from gputree.growth.engine import Engine, unreported
from gputree.growth.sample import Samples, make_sample
from gputree.problem import Rules, Table, Target
from gputree.runtime import devices
from gputree.runtime.backend import namespace
from gputree.tree import Tree

N_ROWS, N_FEATURES = 1200, 16  # with mostly constant columns, enough for a CPU to use buckets and tails
NOISE_ROWS = 12_000  # enough for a GPU to open long bins


def made_up_values() -> np.ndarray:
    """Codes from 0 to 3. The first column decides the targets."""
    values = np.random.default_rng(0).integers(-30, 4, (N_ROWS, N_FEATURES)).clip(0)
    values[:, 0] = np.arange(N_ROWS) % 4
    return values


def made_up_fits(engine: Engine[Any], options: KernelOptions) -> Iterator[list[Tree]]:
    """Trees and forests of each precision and task, with and without weights."""
    values, n_categories = made_up_values(), np.zeros(N_FEATURES, np.int64)
    n_categories[0] = 4 * options.categorical
    y = (values[:, :1] % 2 + (values[:, 1:2] > 0)).astype(np.int32)
    tasks = {"absolute_error" if options.medians else "squared_error": Target(y.astype(float))}
    if not options.medians:
        tasks["gini"] = Target(y, (3,))
    bootstrap = Bootstrap(N_ROWS, N_ROWS, None)
    all_samples = Samples([0], lambda _: None), Samples([0, 1], bootstrap.counts, bootstrap)
    for dtype, criterion, n_drawn, samples in product("fd", tasks, (None, 4), all_samples):
        table = Table(
            (sparse.csc_array if options.sparse else np.asarray)(values.astype(dtype)), n_categories
        )
        rules = Rules(
            criterion, 3, max_features=n_drawn, random_splits=options.random_splits, category_penalty=1
        )
        plan = make_plan(table, tasks[criterion], rules)
        yield engine.grow(engine.encode(table), tasks[criterion], plan, samples, unreported)
    if options.run_on_cuda:  # no draw splits a constant table, so a GPU starts another round
        table, numbers = Table(np.zeros((N_ROWS, 2)), n_categories[1:3]), tasks["squared_error"]
        plan = make_plan(table, numbers, Rules("squared_error", max_features=1))
        yield engine.grow(engine.encode(table), numbers, plan, all_samples[0], unreported)
    if options.run_on_cuda and not options.random_splits:
        noise, target = np.random.default_rng(0).random((2, NOISE_ROWS, 1))
        table = Table(np.hstack([0 * noise, noise]), n_categories[:2])
        plan = make_plan(table, Target(target), Rules("squared_error", max_depth=1))
        yield engine.grow(engine.encode(table), Target(target), plan, all_samples[0], unreported)


def made_up_rounds(engine: Engine[Any], options: KernelOptions) -> None:
    """Each of boosting's passes, and trees with and without weights."""
    values, n_categories = made_up_values(), np.zeros(N_FEATURES, np.int64)
    n_categories[0], values[:, -1] = 4 * options.categorical, np.arange(N_ROWS)  # more values than buckets
    truth = devices.move((values[:, 0] % 2).astype(float), engine.device)
    layout, xp = sparse.csc_array if options.sparse else np.asarray, namespace(truth)
    for dtype, (loss, n_trees), weights in product(
        "fd", [(BINOMIAL, 1), (MULTINOMIAL, 3)], (None, 1 + truth)
    ):
        table = Table(layout(values.astype(dtype)), n_categories)
        rules = Rules("squared_error", 3, category_penalty=1, boosting=n_trees)
        rounds = engine.rounds(engine.encode(table), make_plan(table, Target(truth[:, None]), rules))
        gradients, losses = rounds.terms(loss, truth, scores := xp.zeros((n_trees, N_ROWS)), 0.5)
        rounds.total(losses, weights)
        step = round_step(rounds.largest(gradients[0]), 2 * N_ROWS)
        tree, _ = rounds.grow(gradients[0], step, make_sample(0, weights, truth), 0)
        leaves = xp.zeros(N_ROWS, dtype=xp.int64)
        rounds.add(
            scores[0], rounds.curvatures(loss, truth, gradients[0], weights, leaves, tree.node_count), leaves
        )
