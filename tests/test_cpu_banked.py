"""Boosted trees from banked histograms equal the array engine's, on tables that reach each of their paths."""

import tracemalloc

import numpy as np
import pytest
from boosting_cases import assert_same_booster, booster
from draws import pick, seeded

from gputree import engines
from gputree.kernels.cpu import rounds
from gputree.kernels.cpu.banked import grower


def draw_column(rng, n_rows, kind):
    """Codes if ``kind`` is a number of categories."""
    normal = rng.normal(size=n_rows)
    ordered = {
        "real": normal,
        "flag": normal > 1,
        "few": (2 * normal).round(),
        "ties": (200 * normal).round(),
    }
    column = (ordered[kind] if kind in ordered else rng.integers(kind, size=n_rows)).astype(float)
    column[rng.random(n_rows) < pick(rng, [0, 0, 0, 0.01, 0.4, 1])] = np.nan
    return column


def draw_fit(seed):
    rng = seeded("banked", seed)
    n_rows, labels = pick(rng, [40, 700, 5000, 9000]), [2, 9, 40, 600] * (seed % 2)
    kinds = [pick(rng, ["real", "real", "flag", "few", "ties", *labels]) for _ in range(rng.integers(1, 12))]
    X = np.column_stack([draw_column(rng, n_rows, kind) for kind in kinds]).astype(pick(rng, "fd"))
    y = np.sin(np.nan_to_num(X)) @ rng.normal(size=len(kinds)) + rng.normal(size=n_rows) * pick(
        rng, [0, 0.1, 3]
    )
    is_ordered = np.array([isinstance(kind, str) for kind in kinds])
    params = {"n_estimators": 3, "learning_rate": 0.5, "max_depth": pick(rng, [1, 3, 5])}
    params["categorical_features"] = ~is_ordered
    for more in [
        {"max_depth": None, "max_leaf_nodes": int(rng.integers(2, 30))},
        {"min_samples_leaf": int(rng.integers(2, 20))},
        {"subsample": 0.6},
        {"min_impurity_decrease": 1e-3},
        {"min_weight_fraction_leaf": 0.05},
        {"monotonic_cst": rng.integers(-1, 2, len(kinds)) * is_ordered},
    ]:
        params |= more if rng.random() < 0.25 else {}
    is_weighted = "min_samples_leaf" not in params and rng.random() < 0.4
    weights = rng.integers(4, size=n_rows) + (np.arange(n_rows) == 0) if is_weighted else None
    return (X, y * pick(rng, [1, 1, 1e100, 1e-200]) + pick(rng, [0, 1e6]), weights), params


@pytest.mark.parametrize("seed", range(40))
def test_the_trees_equal_the_array_engines(seed, monkeypatch):
    data, params = draw_fit(seed)
    expected = booster("squared_error", **params).fit(*data)
    monkeypatch.setattr(rounds, "CREW_CELLS", 1)
    monkeypatch.setattr(rounds, "thread_count", lambda _: 4)
    monkeypatch.delattr(rounds.Rounds, "grow")  # the way to the other kernel
    for n_jobs in 1, 2, 4:
        model = booster("squared_error", engine="fused", n_jobs=n_jobs, **params).fit(*data)
        assert_same_booster(model, expected, data[0])


def test_hands_leave_once_a_fit_has_ended_or_failed(monkeypatch):
    hands, start, rng = [], grower.start, np.random.default_rng(0)
    monkeypatch.setattr(grower, "start", lambda *args: hands.append(start(*args)) or hands[-1])
    monkeypatch.setattr(rounds, "thread_count", lambda _: 2)
    model, X = booster("squared_error", engine="fused", n_jobs=2), rng.normal(size=(5000, 8))
    model.fit(X, X[:, 0])
    with pytest.raises(ZeroDivisionError):
        model.fit(X, X[:, 0], monitor=lambda number, *_: 1 / (number - 2) > 0)
    assert len(hands) >= 2
    assert all(hand.exception(timeout=30) is None for hand in hands)


def test_memory_is_flat_in_the_rounds_and_within_the_estimate(monkeypatch):
    X, needed, peaks = np.random.default_rng(0).normal(size=(30_000, 6)), [], []
    monkeypatch.setattr(engines, "require_memory", lambda count, _: needed.append(count))
    for n_rounds in 2, 2, 40:
        tracemalloc.start()
        booster("log_loss", engine="fused", n_jobs=1, n_estimators=n_rounds).fit(X, X[:, 0] > X[:, 1])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < min(1.1 * peaks[1], needed[2])
