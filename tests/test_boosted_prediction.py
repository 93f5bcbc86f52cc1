"""A booster's scores from every walker, against a plain sum over random trees that no grower made."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from cuda_checks import run_python
from random_trees import FLOATS, LAYOUTS, N_FEATURES, case, make_tree, plain_walk, subset_stump
from scipy import sparse

from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.boosting import scores as summing
from gputree.boosting.scores import Summands
from gputree.formulas import links, losses
from gputree.prediction.boosted import to_predictions
from gputree.problem import FoundInfinity
from gputree.runtime.settings import Settings
from gputree.tree import LEAF, UNDEFINED

N_TREES = 12


# Costs of a test and of a step that leave the compiled walker one way to go, for many rows.
COSTS = {"paths": (1e9, 1e9), "lanes": (0, 1), "lanes and steps": (1e-9, 2e-8)}


@pytest.fixture(params=["python", "array", *COSTS])
def settings(request, monkeypatch):
    if request.param not in COSTS:
        return Settings(request.param)
    for name, cost in zip(["TEST_BYTE", "STEP", "COLUMN"], [*COSTS[request.param], 0], strict=True):
        monkeypatch.setattr(f"gputree.kernels.predict.lane_packing.{name}", cost)
    return Settings("fused")


def plain_stages(summands, rows):
    """(rounds, scores, rows), as ``by_score`` defines them."""
    steps = [
        [[tree.value[plain_walk(tree, row), 0, 0] for row in rows] for tree in trees]
        for trees in zip(*summands.by_score, strict=True)
    ]
    return np.cumsum(steps, axis=0)


@cache
def _parts(n_scores, subsets, dtype):
    trees, rows, _ = case(N_TREES, (1, 1), subsets, dtype, n_rows=333)
    random = np.random.default_rng(n_scores)
    parts = trees, random.random(N_TREES // n_scores), random.normal(size=n_scores)
    return parts, rows, plain_stages(Summands(*parts), rows)


def booster(n_scores=3, subsets=True, dtype=np.float32):
    parts, rows, stages = _parts(n_scores, subsets, dtype)
    return Summands(*parts), rows, stages


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("n_scores", "subsets"), [(1, False), (3, True)])
def test_scores_match_a_plain_sum(settings, dtype, n_scores, subsets):
    summands, rows, stages = booster(n_scores, subsets, dtype)
    for count in (len(rows), 1, 8, 9, 32):
        np.testing.assert_array_equal(summands.scores(rows[:count], settings), stages[-1, :, :count])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(settings, layout):
    summands, rows, stages = booster()
    for count in (70, 2):
        found = summands.scores(LAYOUTS[layout](rows[:count]), settings)
        np.testing.assert_array_equal(found, stages[-1, :, :count])


def test_threads_change_nothing(settings):
    summands, rows, stages = booster()
    order = np.random.default_rng(0).integers(len(rows), size=2_001)
    found = summands.scores(rows[order], settings._replace(n_threads=3))
    np.testing.assert_array_equal(found, stages[-1][:, order])


@pytest.mark.parametrize("dtype", FLOATS)
def test_subsets_across_many_words(settings, dtype):
    subsets = [[0], [30, 31, 62, 63, 64, 126], range(0, 400, 3), [2**24 - 1]]
    rows = np.array([*range(-2, 402), 0.5, 62.5, 2**24 - 1, 2**24, 1e30, np.nan], dtype)[:, None]
    summands = Summands(list(map(subset_stump, subsets)), np.ones(1), np.zeros(len(subsets)))
    expected = [np.isin(rows[:, 0], codes) for codes in subsets]
    np.testing.assert_array_equal(summands.scores(rows, settings), expected)


def test_lone_leaves_and_a_tree_cut_short_by_hand(settings):
    (tree, *_), rows, _ = case(N_TREES, (1, 1), True, np.float32, n_rows=333)
    left, right = tree.children_left.copy(), tree.children_right.copy()
    left[1] = right[1] = LEAF
    leaf = make_tree([(LEAF, UNDEFINED, UNDEFINED, 0, [], [[1.5]])], N_FEATURES)
    for trees in [leaf], [leaf, replace(tree, children_left=left, children_right=right), leaf]:
        summands = Summands(trees, np.full(len(trees), 0.1), np.ones(1))
        np.testing.assert_array_equal(summands.scores(rows, settings), plain_stages(summands, rows)[-1])


@pytest.mark.parametrize("count", [1, 8, 70])
def test_the_scan_finds_an_infinity_in_a_column_that_no_tree_reads(settings, count):
    summands, rows, _ = booster(1, subsets=False)
    rows = rows[:count].copy()
    summands.scores(rows, settings, scan=True)
    rows[-1, -1] = -np.inf
    with pytest.raises(FoundInfinity):
        summands.scores(rows, settings, scan=True)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("most_steps", [1, 3 * 3 * 333, 2**20])  # blocks of one round, of three, and of all
def test_stages_match_and_belong_to_the_caller(monkeypatch, settings, layout, most_steps):
    monkeypatch.setattr(summing, "STAGED_STEPS", most_steps)
    summands, rows, stages = booster()
    for found, expected in zip(summands.staged_scores(layout(rows), settings), stages, strict=True):
        np.testing.assert_array_equal(found, expected)
        found[:] = np.nan


@pytest.mark.parametrize("link", [losses.IDENTITY, losses.LOG, *links.LOG_ODDS, losses.SOFTMAX])
def test_compiled_links_give_the_same_bits(monkeypatch, link):
    summands, rows, _ = booster()
    summands.scores(rows[:1], Settings("fused"))  # which loads them
    random = np.random.default_rng(0)
    scores = random.normal(size=(11 if link == losses.SOFTMAX else 1, 999)) * 10 ** random.uniform(-9, 4, 999)
    scores[:, :4] = 0, -0.0, 1e300, -1e300
    expected = links.to_predictions(link, scores)
    monkeypatch.delattr(links, "to_predictions")
    for each in scores, np.asfortranarray(scores):
        assert to_predictions(link, each, "auto").tobytes() == expected.tobytes()


def test_small_trees_get_lanes_and_bushy_ones_steps():
    from gputree.kernels.predict.lane_packing import lanes_if_quicker
    from gputree.kernels.predict.packing import pack

    X, n_steps = np.random.default_rng(0).random((8_000, 4)), []
    for depth in 2, 6, None:
        model = GradientBoostingRegressor(n_estimators=1, max_depth=depth, engine="array").fit(X, X.sum(1))
        trees = model._trees * 20
        lanes = lanes_if_quicker(pack(trees, "cpu"), [tree.node_count for tree in trees], X.dtype)
        n_steps.append(lanes and lanes.n_steps.max())
    assert n_steps == [0, 3, None]


def test_memory_does_not_grow_as_classes_squared(settings):
    rows = np.zeros((10, 1))
    Summands([subset_stump([1])], np.ones(1), np.zeros(1)).scores(rows, settings)  # compiling allocates too
    summands = Summands([subset_stump([1])] * 1_000, np.ones(1), np.zeros(1_000))
    tracemalloc.start()
    summands.scores(rows, settings)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 1_000**2


def test_the_rehearsal_reaches_every_kernel():
    run_python("""
import numpy as np
from gputree.kernels.predict import batch, boosted, lane_packing, lanes, links, packing, walk
from gputree.prediction.boosted import warmup_for
from test_boosted_prediction import Settings, booster
kernels = [boosted._score_few, lanes._score_tiles, links._link, packing._pack_tree, walk.walk_tile.on_cpu]
kernels += [batch._fill_nodes, batch._walk_tiles]
warmup_for("cpu", "f", False).rehearse()
before = [len(kernel.run.signatures) for kernel in kernels]
summands, rows, _ = booster()
for cost in 0, 1e9:
    lane_packing.TEST_BYTE = lane_packing.STEP = cost
    for part in rows, rows[:1], np.asfortranarray(rows[:5]):
        booster()[0].predictions(part, Settings("fused"), True, "softmax")
assert before == [len(kernel.run.signatures) for kernel in kernels] == [1] * 7
""")


def test_predictions_follow_edits_to_the_trees():
    X = np.random.default_rng(0).random((60, 3))
    y = (3 * X[:, 0]).astype(int)
    model = GradientBoostingClassifier(n_estimators=4, engine="array").fit(X, y)

    def check():
        steps = [[0.1 * member.predict(X) for member in members] for members in model.estimators_]
        np.testing.assert_allclose(model.decision_function(X), model._baseline + np.sum(steps, axis=0).T)

    check()
    model.estimators_ = model.estimators_[:2]
    check()
    model.estimators_[0, 0] = model.estimators_[0, 1]
    check()
    model.estimators_[1, 0].tree_ = model.estimators_[1, 2].tree_
    check()
    model.estimators_[1, 1].fit(X, X[:, 2])
    check()
