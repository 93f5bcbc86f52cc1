"""The CPU kernel's short cuts change no tree, and read nothing out of bounds."""

import dataclasses
import signal
import threading
import time
import tracemalloc
from concurrent.futures import CancelledError

import numpy as np
import pytest
from cuda_checks import run_python
from draws import CRITERIA, TARGETS, WEIGHTS, assert_same_trees, draw_mixture, draw_problem, seeded
from problems import grow, lowered, search_root
from scipy import sparse

from gputree.formulas.plan import kernel_options, make_plan
from gputree.growth.bootstrap import Bootstrap
from gputree.growth.sample import make_sample
from gputree.kernels.cpu import scans, scheduler
from gputree.kernels.cpu.binned.buckets import as_matrix, make_buckets
from gputree.kernels.cpu.bootstrap import draw_sample
from gputree.kernels.cpu.encoding import CodedTable, Inputs
from gputree.kernels.cpu.engine import CpuEngine
from gputree.kernels.cpu.search import PAIRED_ROWS
from gputree.problem import Problem, Rules, Table, Target
from gputree.runtime import threads

SIZES = 3, 10, 40, 150, 700, 3000


def mostly_usual_problem(seed, layout):
    """A few ordinary columns, and many whose cells mostly hold one value."""
    table, target, rules, weights = lowered(draw_mixture(seed, [1200], CRITERIA[:4], ["dense"]))
    rng = np.random.default_rng(seed)
    n_rows, n_more = len(table.values), 24
    leaning = target.values[:, :1] > np.median(target.values[:, 0])
    unusual = rng.random((n_rows, n_more)) < rng.choice([0.003, 0.03, 0.1], n_more) * (1 + 0.5 * leaning)
    more = rng.integers(rng.choice([1, -5], n_more), rng.choice([2, 4, 40], n_more), unusual.shape) * unusual
    more = more + rng.choice([0.0, 3.0], n_more) * (layout is np.asarray)
    if layout is not np.asarray:
        more[:, ::3] *= rng.random(more[:, ::3].shape)
    more[:5, 0], more[:, 1] = np.nan, more[:, 2]
    values = np.hstack([table.values, more]).astype(table.values.dtype)
    rules = dataclasses.replace(
        rules,
        max_depth=30 if seed % 4 == 0 else rules.max_depth,
        max_features=None,
        random_splits=rules.random_splits and layout is not np.asarray,
        monotonic=rules.monotonic and rules.monotonic + (1, -1, 0) * (n_more // 3),
    )
    return Table(layout(values), np.zeros(values.shape[1], np.int64)), target, rules, weights


def regression(values, targets, **rules):
    table = Table(values, np.zeros(values.shape[1], np.int64))
    return table, Target(targets[:, None]), Rules("squared_error", **rules), None


def compare(problem, n_threads=3):
    expected = grow(problem, engine="array", device="cpu")
    assert_same_trees(grow(problem, engine="fused", device="cpu", n_threads=n_threads), expected)
    return expected


@pytest.mark.parametrize("seed", range(60))
def test_mixed_problems(seed):
    compare(lowered(draw_mixture(seed, SIZES)))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("seed", range(25))
def test_features_ruled_out_by_their_tails(seed, layout):
    problem = table, target, rules, _ = mostly_usual_problem(seed, layout)
    plan = make_plan(table, target, rules)
    assert Inputs(CodedTable(table, 1), target, plan, 1).n_plain <= plan.n_features - 20
    compare(problem)


def test_a_short_table_of_whole_numbers_stays_within_its_codes():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 120, (100, 30)).astype(float)
    buckets = make_buckets(values, as_matrix(values), 1)
    assert buckets.codes[: len(values)].max() < buckets.low.shape[1]
    compare(regression(values, rng.normal(size=100)))


@pytest.mark.ctrl_c
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_is_heard_while_nodes_draw_every_feature():
    def twin_rows(n_rows, n_features):
        rows = np.arange(n_rows)
        values = sparse.csc_array((rows // 2 + 1.0, (rows, 0 * rows)), (n_rows, n_features))
        return regression(values, rows.astype(float), max_features=1)

    grow(twin_rows(10, 10), engine="fused", device="cpu")
    problem, start = twin_rows(1000, 300_000), time.perf_counter()
    timer = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            grow(problem, engine="fused", device="cpu")
    finally:
        timer.cancel()
    assert time.perf_counter() - start < 3


def many_classes(n_rows, n_classes, criterion="entropy"):
    rng = np.random.default_rng(0)
    target = Target(rng.permutation(n_rows).astype(np.int32)[:, None] % n_classes, (n_classes,))
    return Problem(Table(rng.random((n_rows, 1)), np.zeros(1, np.int64)), target, Rules(criterion, 1), None)


@pytest.mark.parametrize(("criterion", "most_cells"), [("entropy", 500), ("gini", 8000)])
def test_a_scan_of_many_classes_is_soon_halted(criterion, most_cells, monkeypatch):
    root, scanned = search_root(many_classes(10_000, 10_000, criterion)), []

    def scan_and_halt(*args):
        scanned.append(range(*(args[8][:2] if criterion == "entropy" else args[8:10])))
        halt[0] = True

    monkeypatch.setattr(scans, "_scan_entropy" if criterion == "entropy" else "scan_cells", scan_and_halt)
    scratch = root.scratch._replace(halt=(halt := np.zeros(1, bool)))
    targets = root.data.targets
    scans.scan_range(None, root.node, root.totals, targets, root.rows, scratch, 0, 10_000, 10_000, 0, 0, 0)
    assert len(scanned) == 1 and 0 < len(scanned[0]) <= most_cells


def test_a_scan_in_short_pieces_finds_the_same_split():
    problem = many_classes(6000, 3000)
    assert_same_trees(*(grow(problem, engine=engine, device="cpu") for engine in ("array", "fused")))


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
def test_estimates_from_the_targets_cover_the_fixed_point(criterion, weights):
    rng = seeded(criterion, weights)
    for target in TARGETS:
        compare(lowered(draw_problem(rng, criterion, 300, weights, n_outputs=35, target=target, max_depth=2)))


def test_outputs_too_small_to_estimate():
    table, target, *rest = lowered(
        draw_problem(seeded("small"), "squared_error", 300, n_outputs=35, max_depth=2)
    )
    compare((table, Target(target.values * 1e-305), *rest))


@pytest.mark.parametrize("seed", range(24))
def test_many_outputs_and_many_classes(seed):
    rng, criterion = np.random.default_rng(seed), ["squared_error", "poisson", "entropy"][seed % 3]
    n_rows = 9000 if seed < 3 else 400  # which takes more than one piece of a scan
    values = rng.normal(size=(n_rows, 3)).round(2) * (rng.random((n_rows, 3)) < 0.7)
    values[rng.random(values.shape) < 0.1 * (seed % 2)] = np.nan
    noise = rng.integers(30, size=(n_rows, 1 if criterion == "entropy" else 40))
    targets = noise + (values[:, :1] > 0.5) * (seed % 5 == 0)
    target = Target(targets.astype(np.int32), (31,)) if criterion == "entropy" else Target(targets * 0.1)
    table = Table((sparse.csc_array if seed % 4 == 3 else np.asarray)(values), np.zeros(3, np.int64))
    weights = [None, rng.integers(4, size=n_rows), rng.random(n_rows)][seed // 3 % 3]
    compare(
        (table, target, Rules(criterion, 1 if seed < 3 else 4, min_samples_leaf=1 + seed // 12 * 4), weights)
    )


@pytest.mark.parametrize("step", [7.0, 0.7])
def test_a_frequent_value_has_a_bucket_to_itself(step):
    values = np.repeat([100 * step, 300 * step], 10_000)[:, None]
    values[1:40:2, 0] = step * np.arange(10, 400, 20)  # most of which the sample misses
    buckets = make_buckets(values, as_matrix(values), 1)
    for code in buckets.codes[[0, 19_999], 0]:
        assert buckets.low[0, code] == buckets.high[0, code]


@pytest.mark.parametrize(("n_rows", "n_draws"), [(1, 3), (2, 2), (3, 1), (500, 500), (70_000, 280_000)])
def test_the_kernel_draws_the_array_codes_bootstrap(n_rows, n_draws):
    bootstrap = Bootstrap(n_rows, n_draws, None)
    for seed in (0, 1, 2, 3, 2**32 - 1):
        expected = make_sample(seed, bootstrap.counts(seed), np.empty(n_rows))
        np.testing.assert_equal(tuple(draw_sample(seed, bootstrap)), tuple(expected))


def test_a_halted_fit_does_not_join_its_nodes(monkeypatch):
    monkeypatch.setattr(threads._job, "halt", np.ones(1, bool), raising=False)
    with pytest.raises(CancelledError):
        scheduler._joined([(np.zeros(1, scheduler.NODE), np.zeros((1, 2)))] * 2)


def test_a_wide_table_is_coded_only_for_enough_trees():
    rng = np.random.default_rng(0)
    problem = regression(rng.normal(size=(100, 900)), rng.normal(size=100), max_features=30)
    for n_trees, coded in [(2, False), (100, True)]:
        table = Inputs(CodedTable(problem[0], 1), problem[1], make_plan(*problem[:3]), n_trees)
        assert bool(table.data.buckets.codes.size) == coded
    compare(problem)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_encoding_takes_about_the_memory_expected(layout):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 1000))
    if layout == "sparse":
        values = sparse.csc_array(values * (values > 1))
    table, target, rules, _ = regression(values, rng.normal(size=2000))
    plan = make_plan(table, target, rules)
    Inputs(CodedTable(table, 1), target, plan, 1)  # compiles
    tracemalloc.start()
    Inputs(CodedTable(table, 1), target, plan, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * CpuEngine("cpu", 1).bytes_needed(table, plan, 1)


def test_a_chain_within_its_leaf_budget_ranks_no_splits(monkeypatch):
    monkeypatch.delattr("gputree.growth.leaf_budget.best_first")
    monkeypatch.setattr(scheduler, "LEAF_ROWS", 0.5)  # so that it goes level by level
    rows = np.arange(50.0)
    compare(regression(rows[:, None], rows % 2, max_leaf_nodes=50))


@pytest.mark.parametrize("max_leaves", [1000 // scheduler.LEAF_ROWS, 1000 // scheduler.LEAF_ROWS + 1])
def test_both_ways_of_meeting_a_leaf_budget(max_leaves):
    values = np.random.default_rng(0).integers(6, size=(1000, 4)).astype(float)
    tree, _ = compare(regression(values, values.sum(axis=1) % 3, max_leaf_nodes=max_leaves))
    assert tree.n_leaves == max_leaves


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("missing", [0.0, 0.2])
@pytest.mark.parametrize("seed", range(2))
def test_drifts_reach_the_thresholds_inside_bins(seed, missing, n_outputs):
    """Noise puts the best thresholds inside bins. Only the middle output is large enough to matter."""
    rng = np.random.default_rng(seed)
    values, targets = rng.normal(size=(4000, 4)), rng.normal(size=(4000, n_outputs))
    values[rng.random(values.shape) < missing] = np.nan
    targets[:, n_outputs // 2] *= 100
    table = Table(values, np.zeros(4, np.int64))
    problem = table, Target(targets), Rules("squared_error", max_depth=12), None
    tree, _ = compare(problem, n_threads=1)

    root = search_root(problem)
    for segment in root.scratch.segments[:4]:
        assert segment["bounded"]
        assert root.scratch.drifts[segment["start"] : segment["stop"]].any()
    binned = tree.splits()[tree.n_node_samples[tree.splits()] > PAIRED_ROWS]
    edges = root.data.buckets.high[tree.feature[binned], 1:]
    low, high = tree.gap[binned].T[:, :, None]
    inside_a_bin = ~((low <= edges) & (edges < high)).any(axis=1)
    assert inside_a_bin.sum() >= 5


def test_class_weights_that_round_up_to_a_total_of_2_to_the_52():
    """The best threshold is inside the last bin, whose running weight is the total."""
    rng = np.random.default_rng(0)
    values, weights = np.arange(4096.0)[:, None], 1 - rng.uniform(1, 2, 4096) * 2.0**-44
    labels = (values >= 4093).astype(np.int32)
    compare((Table(values, np.zeros(1, np.int64)), Target(labels, (2,)), Rules("gini"), weights))


def test_whole_numbers_with_strays_that_the_sample_misses():
    """A stray's lowest byte is the code of another value."""
    rng = np.random.default_rng(0)
    values = rng.integers(0, [3, 40, 250], (4000, 3)).astype(float)
    values[1:120:3] += rng.choice([0.25, -0.25, 256, -256, 1e17, np.nan], (40, 3))
    buckets = make_buckets(values, as_matrix(values), 1)
    for column, codes in zip(values.T, buckets.codes[: len(values)].T, strict=True):
        np.testing.assert_array_equal(codes == 0, np.isnan(column))
        in_order = codes[column.argsort()][: np.count_nonzero(codes)]
        assert (in_order[:-1] <= in_order[1:]).all()
    compare(regression(values, rng.normal(size=4000), max_depth=8))


# The commonest variant, and enough others to hold every line: sparse, categorical, medians, random splits.
COVERING = [(0, 0, 0, 0), (0, 1, 0, 0), (1, 0, 0, 0), (0, 1, 1, 0), (0, 1, 0, 1), (1, 0, 1, 1)]


def run_covering_variants():
    problems = [lowered(draw_mixture(seed, SIZES)) for seed in range(400)]
    for layout in (np.asarray, sparse.csc_array):
        problems += [mostly_usual_problem(seed, layout) for seed in range(6)]
    for seed in range(10):
        drawn = draw_mixture(seed, SIZES[:5], ["absolute_error"], ["sparse"])
        drawn.params["splitter"] = "random"
        problems.append(lowered(drawn))
    seen = set()
    for problem in problems:
        if (variant := kernel_options(problem[0], make_plan(*problem[:3]))[:4]) in COVERING:
            grow(problem, engine="fused", device="cpu", n_threads=2)
            seen.add(variant)
    return len(seen)


def test_with_bounds_checks():
    code = "import test_cpu_kernels as checks; print(checks.run_covering_variants())"
    assert int(run_python(code, NUMBA_BOUNDSCHECK="1")) == len(COVERING)
