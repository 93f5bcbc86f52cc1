"""Growing a drawn problem below the estimators, where a test can choose the engine's parts."""

from dataclasses import fields
from types import SimpleNamespace

import numpy as np
from draws import CLASSIFICATION

from gputree import engines
from gputree.formulas.plan import make_plan
from gputree.growth.engine import unreported
from gputree.growth.records import root_records
from gputree.growth.sample import Samples, make_sample
from gputree.kernels.cpu import step
from gputree.kernels.cpu.encoding import CodedTable, Inputs
from gputree.kernels.cpu.scheduler import Growth
from gputree.problem import Problem, Rules, Table, Target
from gputree.runtime.settings import Settings


def lowered(drawn):
    """A problem of ``draws.py`` as engines take it. Its sizes and numbers of features must be counts."""
    params, y = drawn.params, drawn.y.reshape(len(drawn.y), -1)
    n_categories = np.zeros(drawn.X.shape[1], np.int64)
    for feature in params.get("categorical_features", ()):
        n_categories[feature] = 1 + np.nan_to_num(drawn.X[:, feature]).max()
    target = Target(np.ascontiguousarray(y, float))
    if params["criterion"] in CLASSIFICATION:
        codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in y.T])
        target = Target(codes.astype(np.int32), tuple((codes.max(axis=0) + 1).tolist()))
    rules = Rules(
        **{"category_penalty": 1.3}
        | {field.name: params[field.name] for field in fields(Rules) if field.name in params},
        random_splits=params.get("splitter") == "random",
        monotonic=tuple(params.get("monotonic_cst", ())) or None,
    )
    return Problem(Table(drawn.X, n_categories), target, rules, drawn.sample_weight)


def two_trees(weights):
    """Two, so that they share the level loop's frontier."""
    return Samples([0, 1], lambda _: weights)


def grow(problem, **settings):
    table, target, rules, weights = problem
    return engines.grow(table, target, rules, two_trees(weights), Settings(**settings)).trees


def grow_with(engine, problem, encoded=None):
    """The trees of ``grow``, from this engine, and from this encoding of the table if there is one."""
    table, target, rules, weights = problem
    plan = make_plan(table, target, rules)
    return engine.grow(encoded or engine.encode(table), target, plan, two_trees(weights), unreported)


def search_root(problem):
    """Have the CPU kernel summarise and search the root, and return what that leaves in its workspace."""
    table, target, rules, weights = problem
    inputs = Inputs(CodedTable(table, 1), target, make_plan(table, target, rules), 1)
    growth = Growth(inputs, make_sample(0, weights, target.values), 1)
    root = root_records([growth.sample])
    pool = growth.pool(root, np.empty(2, root.dtype), 1, 1)
    for steps in (step.SUMMARISE, step.SEARCH):
        growth.advance(0, pool, steps, 0, 1, 0)
    record = pool.states[0]
    node = SimpleNamespace(**{name: record[name] for name in record.dtype.names})
    workspace = {"data": inputs.data, "rows": growth.rows, "scratch": growth.space(0)[0]}
    return SimpleNamespace(record=record, node=node, totals=pool.totals[0], **workspace)
