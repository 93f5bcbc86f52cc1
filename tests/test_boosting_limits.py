"""Hard inputs give finite answers or a clear error, without a warning from NumPy."""

import numpy as np
import pytest
from boosting_cases import CLASS_LOSSES, LOSSES, answers, booster, table_for
from draws import WEIGHTS, seeded
from sklearn.base import is_classifier

pytestmark = pytest.mark.filterwarnings("error")
NEW_ROWS = 3 * seeded("new rows").normal(size=(500, 3))
REGRESSIONS = [loss for loss in LOSSES if loss not in CLASS_LOSSES]


@pytest.fixture(autouse=True)
def strict_numpy():
    with np.errstate(all="raise"):
        yield


def assert_finite(model):
    found = [answers(model, NEW_ROWS), model.train_score_, model.feature_importances_]
    if is_classifier(model):
        found += [model.predict_log_proba(NEW_ROWS), list(model.staged_predict_proba(NEW_ROWS))]
        np.testing.assert_allclose(model.predict_proba(NEW_ROWS).sum(axis=1), 1)
    assert all(np.isfinite(each).all() for each in found)


@pytest.mark.parametrize("loss", CLASS_LOSSES)
def test_separable_classes(loss):
    X = table_for(loss, 40)[0]
    y = np.digitize(X[:, 0], [0, 1] if loss == "multinomial" else [0])
    model = booster(loss, learning_rate=30, n_estimators=30).fit(X, y)
    assert_finite(model)
    assert model.score(X, y) == 1


@pytest.mark.parametrize("params", [{}, {"subsample": 0.5}, {"n_iter_no_change": 2}], ids=str)
@pytest.mark.parametrize("loss", CLASS_LOSSES)
def test_a_class_of_one_row(loss, params):
    X, y, _ = table_for("log_loss", 60)
    y *= loss == "multinomial"
    y[X[:, 0].argmax()] = 7
    model = booster(loss, learning_rate=1, **params).fit(X, y)
    assert_finite(model)
    assert model.classes_[-1] == 7
    assert "subsample" in params or model.predict(X[y == 7]) == 7


@pytest.mark.parametrize("weight", [0, 1e-30])
def test_a_class_of_little_or_no_weight(weight):
    X, y, _ = table_for("multinomial", 60)
    model = booster("multinomial").fit(X, y, np.where(y == 0, weight, 1))
    assert_finite(model)
    assert set(model.predict(X)) == {1, 2}
    if weight:
        assert_finite(booster("log_loss").fit(X, y == 0, np.where(y == 0, weight, 1)))


@pytest.mark.parametrize("loss", REGRESSIONS)
def test_predictions_scale_with_the_target(loss):
    X, y, weights = table_for(loss, 60)
    expected = booster(loss).fit(X, y, weights).predict(X)
    for scale in 2.0**450, 2.0**-800:
        model = booster(loss).fit(X, y * scale, weights)
        assert_finite(model)
        np.testing.assert_allclose(model.predict(X) / scale, expected, rtol=1e-9)


@pytest.mark.parametrize("loss", REGRESSIONS)
def test_targets_at_the_limits(loss):
    X, y, _ = table_for(loss, 60)
    for extreme in 1e140, 1e-310:
        assert_finite(booster(loss, learning_rate=1).fit(X, extreme * np.sign(y - (loss != "poisson"))))
    assert booster(loss).fit(X, np.full(60, 3.3)).predict(X) == pytest.approx(3.3, rel=1e-15)
    with pytest.raises(ValueError, match="Rescale"):
        booster(loss).fit(X, y * 1e200)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_scale_of_the_weights_does_not_matter(loss):
    X, y, weights = table_for(loss, 60)
    expected = answers(booster(loss, n_estimators=3).fit(X, y, weights), X)
    for scale in 2.0**900, 2.0**-900:
        found = answers(booster(loss, n_estimators=3).fit(X, y, weights * scale), X)
        np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_of_every_size_at_once(loss):
    X, y, _ = table_for(loss, 60)
    for weights in WEIGHTS["extreme"](seeded(loss), 60), 10 ** seeded(loss).uniform(-300, 300, 60):
        assert_finite(booster(loss, subsample=0.8, n_estimators=3).fit(X, y, weights))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_learning_rate_of_zero_learns_nothing(loss):
    X, y, _ = table_for(loss, 60)
    model = booster(loss, learning_rate=0, n_estimators=2).fit(X, y)
    method = "predict_proba" if loss in CLASS_LOSSES else "predict"
    np.testing.assert_allclose(getattr(model, method)(NEW_ROWS), getattr(model.init_, method)(NEW_ROWS))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_diverging_learning_rate(loss):
    X, y, _ = table_for(loss, 40)
    refused = []
    for rate in 30, 1e40, 1e300, 1.7e308:
        try:
            model = booster(loss, learning_rate=rate).fit(X, y)
        except ValueError as error:
            assert "diverged" in str(error) and "learning_rate" in str(error)
            refused.append(rate)
        else:
            assert_finite(model)
    assert refused[-2:] == [1e300, 1.7e308]


def test_a_rate_that_is_right_for_every_training_row_but_overflows():
    with pytest.raises(ValueError, match="diverged"):
        booster("log_loss", learning_rate=1.7e308).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("loss", REGRESSIONS)
def test_one_row_and_constant_columns(loss):
    assert booster(loss).fit([[1, 2, 3]], [4]).predict(NEW_ROWS) == pytest.approx(4)
    model = booster(loss).fit(np.ones((9, 3)), np.arange(9))
    assert_finite(model)
    assert not model.feature_importances_.any()


@pytest.mark.parametrize("weight", [0, 1e-60])
@pytest.mark.parametrize(("loss", "fill"), [("squared_error", -1e20), ("poisson", 1e20), ("huber", 1e20)])
def test_a_masked_fill_value_changes_nothing(loss, fill, weight):
    X, y, _ = table_for(loss)
    X[0], y[0], weights = 100, fill, np.append(weight, np.ones(len(y) - 1))
    model = booster(loss, max_depth=5, learning_rate=0.5, min_samples_leaf=1)
    score = model.fit(X[1:], y[1:]).score(X[1:], y[1:])
    masked = model.fit(X, y, weights).score(X[1:], y[1:])
    assert masked == pytest.approx(score, abs=0.1 if weight else 1e-9)


def test_more_rounds_than_were_fitted_are_refused():
    X, y, _ = table_for("squared_error")
    model = booster("squared_error").fit(X, y)
    model.estimators_ = np.vstack([model.estimators_] * 2)
    with pytest.raises(ValueError, match="estimators_ has shape"):
        model.predict(X[:2])
