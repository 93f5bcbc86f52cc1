"""The CUDA kernels without a GPU: run as teams of one thread with bounds checks, and compiled for an H100."""

import re
from dataclasses import replace
from itertools import product
from unittest import mock

import numpy as np
import pytest
from cuda_boosting import BOOSTERS, assert_same_boosters, boosting_problem
from cuda_checks import (
    SoloLauncher,
    boosting_bodies,
    fusable_products,
    growth_bodies,
    kernel_problem,
    needs_numba_cuda,
    run_python,
    solo_engine,
    use_small_budgets,
    use_wide_codes,
)
from draws import AWKWARD, CRITERIA, OPTIONS, assert_same_trees, draw_problem, seeded
from problems import grow, grow_with, lowered
from sklearn.base import clone
from test_cuda_path import awkward_problem

from bench.cubins import compile_for_h100
from gputree.formulas.plan import KernelOptions
from gputree.growth.rehearsal import made_up_fits, made_up_rounds
from gputree.problem import Rules, Table, Target

pytestmark = needs_numba_cuda


def hard_problems():
    rng = seeded("hard")
    for seed in range(3):
        yield awkward_problem(seed)
    for criterion in CRITERIA[:4]:
        yield lowered(
            draw_problem(rng, criterion, 900, columns=AWKWARD, n_features=6, missing=0.1, max_depth=5)
        )
        yield lowered(draw_problem(rng, criterion, 900, "large_whole", **OPTIONS["outputs"], max_depth=5))
        options = {"categories": 11, "min_weight_fraction_leaf": 0.47, "n_features": 1, "category_penalty": 0}
        yield from (lowered(draw_problem(rng, criterion, 60, "whole", **options)) for _ in range(4))
    for target in ("tiny", "huge", "offset", "outlier", "any_scale"):
        for criterion in ("squared_error", "poisson"):
            yield lowered(draw_problem(rng, criterion, 600, target=target, max_depth=5))
    noise = Table(rng.normal(size=(20_000, 3)), np.zeros(3, np.int64))
    for n_classes in (2, 1000):
        labels = Target(rng.integers(n_classes, size=(20_000, 1), dtype=np.int32), (n_classes,))
        yield noise, labels, Rules("gini", max_depth=2), None
    noise = Table(
        rng.normal(size=(1_500_000, 1)).astype(np.float32), np.zeros(1, np.int64)
    )  # bins of several chunks
    yield noise, Target(rng.integers(2, size=(1_500_000, 1), dtype=np.int32), (2,)), Rules("gini", 1), None
    # Most features are constant, so nodes of every size need late draws.
    values = rng.normal(size=(2000, 90)) * (np.arange(90) % 40 == 0)
    yield (
        Table(values, np.zeros(90, np.int64)),
        Target(rng.normal(size=(2000, 1))),
        Rules("squared_error", 6, max_features=1),
        None,
    )


def check_frequent_values_have_buckets_to_themselves(engine):
    """Otherwise one team would sort most of the table at every level."""
    normal, rows = seeded("frequent").normal(size=(2, 100_000)), np.arange(100_000)
    columns = [
        normal[0] * (normal[1] > 0.5),
        np.minimum(normal[0], 0.5),
        np.where(normal[1] > 0, -999, normal[0]),
        np.select([rows == 5, rows == 6], [-1, 0.5], rows % 2),
        np.where(rows == 5, -1, 2.0),
    ]
    buckets = engine.encode(Table(np.column_stack(columns), np.zeros(5, np.int64))).buckets(256)
    for feature in range(5):
        sizes = np.bincount(buckets.codes[:, feature], minlength=256)
        assert 0 < sizes[buckets.mixed[feature]].max() < 1500


def check_boosters(engine):
    """With small budgets, the host must wait for each level's counts."""
    stand_in = type("StandIn", (type(engine),), {"name": "array"})
    for name, n_rows, is_tight in product(BOOSTERS, (500, 3000, 3001), (False, True)):
        model, data = boosting_problem(name, n_rows, engine="array", device="cpu")
        expected = clone(model).fit(*data)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("gputree.engines.ArrayEngine", stand_in)
            if n_rows > 3000:
                use_wide_codes(patch)
            if is_tight:
                use_small_budgets(patch)
                patch.setattr("gputree.kernels.cuda.rounds.SHARED_NODES", 0)
            assert_same_boosters(model.fit(*data), expected)
    rounds = engine.rounds(engine.encode(Table(np.zeros((1, 1)), np.zeros(1, np.int64))), None)
    assert rounds.largest(np.array([1.0, -np.inf])) == np.inf
    assert np.isnan(rounds.largest(np.array([1.0, np.nan, 2.0])))


def run_solo():
    from gputree.kernels.cuda.pairs import claim_pairs

    engine = solo_engine()
    list(made_up_fits(engine, KernelOptions(False, False, False, False)))
    assert claim_pairs in SoloLauncher.launched, "the rehearsal never takes a second round"
    for categorical, random_splits in [(True, False), (True, True)]:
        list(made_up_fits(engine, KernelOptions(False, categorical, False, random_splits)))
    assert set(SoloLauncher.launched) == growth_bodies() - boosting_bodies(), "the rehearsal misses a kernel"
    made_up_rounds(engine, KernelOptions(False, False, False, False, boosting=True))
    assert set(SoloLauncher.launched) == growth_bodies(), "the rehearsal misses one of boosting's"
    check_boosters(engine)
    check_frequent_values_have_buckets_to_themselves(engine)
    problems = [*hard_problems(), *(kernel_problem(seed, (10, 150, 700, 3000)) for seed in range(120))]
    for number, problem in enumerate(problems):
        with pytest.MonkeyPatch.context() as patch:
            if number % 2 and len(problem[1].values) <= 3000:
                use_small_budgets(patch)
            assert_same_trees(grow_with(engine, problem), grow(problem, engine="array", device="cpu"))


def test_the_trees_equal_the_array_engines():
    run_python(f"import {__name__} as tests; tests.run_solo()", NUMBA_BOUNDSCHECK="1")


def test_only_a_product_without_a_rounding_mode_can_be_fused():
    ptx = "mul.f64 \t%fd3, %fd1, %fd2;\nmul.rn.f64 \t%fd4, %fd1, %fd1;\nsub.f64 \t%fd5, %fd4, %fd3;"
    assert fusable_products(ptx) == {"%fd3"}


def test_kernels_compile_for_an_h100_without_spills_or_fused_multiply_add():
    from gputree.kernels.cuda import passes
    from gputree.kernels.jit.cuda_launch import kind_of

    def bind(arguments):
        kinds[type(arguments).__name__] = kind_of(arguments)
        return mock.Mock()

    kinds, engine = {}, solo_engine()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(engine), "bind", staticmethod(bind))
        patch.setattr("gputree.kernels.cuda.engine.lay_out_all", lambda *_: [])
        grow_with(engine, awkward_problem(0))
    reals, numbers, places, table = (
        np.empty(1),
        np.empty(1, np.int64),
        np.empty(1, np.int32),
        np.empty((1, 1)),
    )
    bind(passes.Scores(0, 0.5, reals, table, table, reals))
    bind(passes.Terms(0, reals, reals, reals, numbers, reals, numbers))
    bind(passes.Planting(reals, 0.5, numbers, reals, places, reals))
    bind(passes.Partition(places, numbers[None], numbers))
    bind(passes.Steps(reals, reals, numbers))
    for kernel in growth_bodies():
        name, argument = kernel.function.__name__, list(kernel.function.__annotations__.values())[1]
        compiled = compile_for_h100(kernel, kinds[argument.__name__])
        assert ".target sm_90" in compiled.ptx
        assert 0 < compiled.registers <= (64 if name == "fill_bins" else 128), name
        assert compiled.stack_bytes == 0, name
        assert not re.search(r"\b(fma|mad)\.\S*f64", compiled.ptx), name
        assert not fusable_products(compiled.ptx), name
        assert ".ftz" not in compiled.ptx, name


def test_plans_without_kernels_are_refused():
    table, target, rules, weights = lowered(draw_problem(seeded("refused"), "squared_error", 10))
    with pytest.raises(ValueError, match="no CUDA kernels"):
        grow_with(solo_engine(), (table, target, replace(rules, criterion="absolute_error"), weights))
