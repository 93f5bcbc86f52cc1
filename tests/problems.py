"""Seeded problems that mix every kind of column, target, weight and rule, below the estimators."""

import dataclasses

import numpy as np
from scipy import sparse

from gputree import engines
from gputree.formulas.plan import make_plan
from gputree.growth.array.engine import ArrayEngine
from gputree.growth.engine import unreported
from gputree.growth.sample import Samples
from gputree.problem import Rules, Table, Target
from gputree.runtime.settings import Settings

CRITERIA = ["gini", "entropy", "squared_error", "poisson", "absolute_error"]


def make_problem(
    seed, sizes=(3, 10, 40, 150, 700), criteria=CRITERIA, kinds=("dense", "categories", "sparse")
):
    """A table, a target, rules and weights."""
    rng = np.random.default_rng(seed)

    def sometimes(chance, value, otherwise=None):
        return value if rng.random() < chance else otherwise

    n_rows, n_features, kind = int(rng.choice(sizes)), int(rng.integers(1, 8)), rng.choice(kinds)
    values, n_categories = np.empty((n_rows, n_features)), np.zeros(n_features, np.int64)
    for feature, column in enumerate(values.T):
        normal, count = rng.normal(size=n_rows), int(rng.choice([3, 7, 40, 400]))
        column[:] = [normal, np.exp(4 * normal), normal * (rng.random(n_rows) < 0.2)][rng.integers(3)]
        if rng.random() < 0.5:
            column[:] = rng.integers(0, count, n_rows)
            n_categories[feature] = sometimes(0.6, count, 0) * (kind == "categories")
        if kind == "sparse":
            column *= rng.random(n_rows) < rng.choice([0.05, 0.5, 1])
        column[rng.random(n_rows) < sometimes(0.25, 0.2, 0)] = np.nan
    values = values.astype(rng.choice(["float32", "float64"]))

    criterion, n_outputs = str(rng.choice(criteria)), sometimes(0.25, 2, 1)
    signal = np.tanh(np.nan_to_num(values)) @ rng.normal(size=(n_features, n_outputs)) * rng.choice([0, 1, 3])
    signal += rng.normal(size=signal.shape)
    if criterion in ("gini", "entropy"):
        n_classes = min(n_rows, int(rng.choice([2, 2, 3, 9])))
        labels = signal.argsort(axis=0).argsort(axis=0) * n_classes // n_rows
        target = Target(np.ascontiguousarray(labels, np.int32), (n_classes,) * n_outputs)
    else:
        signal = sometimes(0.4, signal.round(), signal)
        target = Target(np.abs(signal) if criterion == "poisson" else signal)

    directions = tuple((rng.integers(-1, 2, n_features) * (n_categories == 0)).tolist())
    rules = Rules(
        criterion,
        max_depth=sometimes(0.5, 4, 9),
        min_samples_split=sometimes(0.2, 7, 2),
        min_samples_leaf=sometimes(0.2, 3, 1),
        min_weight_fraction_leaf=sometimes(0.1, 0.05, 0.0),
        min_impurity_decrease=sometimes(0.1, 0.002, 0.0),
        max_features=sometimes(0.3, int(rng.integers(1, n_features + 1))),
        max_leaf_nodes=sometimes(0.15, 9),
        random_splits=sometimes(0.15, True, False),
        monotonic=sometimes(0.2, directions) if n_outputs == 1 and target.n_classes in ((), (2,)) else None,
    )
    counts = rng.integers(0, 4, n_rows) + (np.arange(n_rows) == 0)
    weights = [None, None, counts, rng.random(n_rows), np.exp(10 * rng.normal(size=n_rows))][rng.integers(5)]
    return (
        Table(sparse.csc_array(values) if kind == "sparse" else values, n_categories),
        target,
        rules,
        weights,
    )


def grow(problem, **settings):
    """Two trees, so that they share the level loop's frontier."""
    table, target, rules, weights = problem
    return engines.grow(table, target, rules, Samples([0, 1], lambda _: weights), Settings(**settings)).trees


def grow_by_level(problem, move=np.asarray, launch=None):
    """The same trees as a GPU would grow them: on moved arrays, and with kernels if given a launcher."""
    table, target, rules, weights = problem
    plan, kind = make_plan(table, target, rules), ArrayEngine
    if launch and not (sparse.issparse(table.values) or plan.by_median or plan.random_splits):
        from gputree.kernels.cuda.engine import CudaEngine as kind
    engine = type("StandIn", (kind,), {"move": staticmethod(move), "launch": staticmethod(launch)})("cpu", 1)
    return engine.grow(engine.encode(table), target, plan, Samples([0, 1], lambda _: weights), unreported)


def assert_same_trees(trees, expected, note=""):
    for tree, other in zip(trees, expected, strict=True):
        for field in dataclasses.fields(tree):
            actual, wanted = np.asarray(getattr(tree, field.name)), np.asarray(getattr(other, field.name))
            np.testing.assert_array_equal(actual, wanted, err_msg=f"{field.name} {note}", strict=True)
