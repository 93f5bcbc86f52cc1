"""One seed gives one booster, to the bit: on any engine and threads, and in any number of steps."""

import numpy as np
import pytest
from boosting_cases import CLASS_LOSSES, LOSSES, assert_same_booster, booster, table_for, target_for
from draws import draw_problem, pick, seeded
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB

from gputree import engines


def draw_fit(seed):
    """A loss, the arguments of ``fit``, and parameters."""
    rng, loss = seeded("booster", seed), LOSSES[seed % len(LOSSES)]
    shape = {"n_features": 5, "missing": pick(rng, [0, 0.1]), "categories": pick(rng, [0, 0, 6, 40])}
    weights = pick(rng, ["none", "none", "zeros", "fractional", "large_whole", "wide"])
    problem = draw_problem(rng, "squared_error", pick(rng, [60, 300, 1500]), weights, **shape)
    params = problem.params | {"n_estimators": 3, "learning_rate": 0.5, "max_depth": pick(rng, [2, 5])}
    for name, value in [
        ("max_leaf_nodes", 7),
        ("min_samples_leaf", 4),
        ("max_features", 2),
        ("subsample", 0.6),
        ("l2_regularization", 2),
        ("ccp_alpha", 1e-3),
        ("n_iter_no_change", 1),
        ("monotonic_cst", None if loss == "multinomial" else [0, 1, 0, -1, 0]),
    ]:
        if rng.random() < 0.25:
            params[name] = value
    layout = pick(rng, [np.asarray, np.float32, np.asarray if shape["categories"] else sparse.csr_array])
    y = target_for(loss, problem.y + rng.normal(size=len(problem.y)) * (loss in CLASS_LOSSES))
    return loss, (layout(problem.X), y, problem.sample_weight), params


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", range(16))
def test_engines_and_threads_agree(seed, device):
    loss, data, params = draw_fit(seed)
    expected = booster(loss, n_jobs=1, **params).fit(*data)
    for engine, n_jobs in ("array", 2), ("fused", 1), ("fused", 2), ("fused", 3):
        model = booster(loss, engine=engine, device=device, n_jobs=n_jobs, **params).fit(*data)
        assert model.engine_ == engine or device == "cuda"  # which has no kernels for sparse tables
        assert_same_booster(model, expected, data[0])


@pytest.mark.parametrize(
    ("loss", "init"),
    [*((loss, None) for loss in LOSSES), ("multinomial", GaussianNB()), ("poisson", LinearRegression())],
    ids=str,
)
def test_warm_starts_equal_one_fit(loss, init):
    X, y, weights = table_for(loss)
    params = {"init": init, "subsample": 0.7, "max_features": 2, "max_depth": 2}
    model = booster(loss, warm_start=True, **params)
    for n_estimators in 2, 2, 5:
        assert len(model.set_params(n_estimators=n_estimators).fit(X, y, weights)) == n_estimators
    assert_same_booster(model, booster(loss, **params).fit(X, y, weights), X)


def test_a_warm_start_continues_on_another_engine(backend):
    X, y, weights = table_for("multinomial")
    model = booster("multinomial", n_estimators=2, warm_start=True).fit(X, y, weights)
    model.set_params(n_estimators=5, **backend).fit(X, y, weights)
    assert_same_booster(model, booster("multinomial").fit(X, y, weights), X)


@pytest.mark.parametrize("init", [None, LinearRegression()], ids=str)
def test_another_engine_takes_over_in_the_middle_of_a_fit(init, monkeypatch):
    X, y, _ = table_for("huber")
    params = {"init": init, "n_estimators": 40, "learning_rate": 0.5, "n_iter_no_change": 3, "subsample": 0.8}
    expected, run, reports = booster("huber", **params).fit(X, y), engines.run, []

    def give_up(fraction):
        reports.append(fraction)
        raise engines._KernelsPay

    def run_a_round_at_a_time(*arguments):
        try:
            return run(*arguments[:-1], give_up)
        except engines._KernelsPay:
            return run_a_round_at_a_time(*arguments)

    monkeypatch.setattr(engines, "run", run_a_round_at_a_time)
    assert_same_booster(booster("huber", **params).fit(X, y), expected, X)
    assert 3 <= len(reports) == len(expected) - 1 < 39


@pytest.mark.parametrize("loss", ["log_loss", "quantile"])
def test_sparse_and_dense_tables_give_one_model(loss):
    X, y, weights = table_for(loss)
    X[X < 0.2], X[::11, 0] = 0, np.nan
    params = {"subsample": 0.8, "n_iter_no_change": 3}
    expected = booster(loss, **params).fit(X, y, weights)
    for layout in sparse.csc_array, sparse.coo_matrix:
        model = booster(loss, **params).fit(layout(X), y, weights)
        assert_same_booster(model, expected, layout(X))
        np.testing.assert_array_equal(model.apply(layout(X)), expected.apply(X))
        np.testing.assert_array_equal(list(model.staged_predict(layout(X)))[-1], expected.predict(X))


@pytest.mark.parametrize(
    "params", [{}, {"subsample": 0.5}, {"max_features": 1}, {"n_iter_no_change": 9}], ids=str
)
def test_no_seed_is_a_fresh_seed_only_when_something_is_sampled(params):
    X, y, _ = table_for("squared_error")
    model = booster("squared_error", random_state=None, **params)
    np.random.seed(0)
    first, second = (model.fit(X, y).predict(X) for _ in range(2))
    assert (first != second).any() == bool(params)
    np.random.seed(0)
    np.testing.assert_array_equal(model.fit(X, y).predict(X), first)
