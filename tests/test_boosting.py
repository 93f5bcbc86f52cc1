"""The boosters' interface. ``test_estimators.py`` has what they share with trees and forests."""

from signal import SIGINT, raise_signal

import numpy as np
import pandas as pd
import pytest
import sklearn
from boosting_cases import answers, assert_same_booster, booster, table_for
from draws import seeded
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gputree import DecisionTreeRegressor

X, y, weights = table_for("squared_error")
X_val, y_val, weights_val = table_for("squared_error", 80, seed=1)
LABELS, LABELS_VAL = (np.array(["low", "middle", "top"])[np.digitize(each, [-1, 1])] for each in (y, y_val))
STOPPING = {"n_estimators": 60, "learning_rate": 0.7, "n_iter_no_change": 2, "max_depth": 2}


def raw_frame():
    """A target that each kind of column, and a missing value, adds to."""
    rng = seeded("raw frame")
    frame = pd.DataFrame(
        {
            "town": rng.choice(["Ayr", "Bath", "Cork", "Derry", None], 200),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(20, size=200), "D"),
            "size": rng.choice([1.5, 2.5, np.nan], 200),
        }
    )
    return frame, 4 * frame.town.isin(["Ayr", "Derry"]) + 2 * (frame.day > "2024-01-09") + frame[
        "size"
    ].isna()


def test_a_raw_frame(backend):
    frame, target = raw_frame()
    model = booster("squared_error", learning_rate=1, n_iter_no_change=2, **backend).fit(frame, target)
    np.testing.assert_allclose(model.predict(frame), target, atol=1e-9)
    assert model.feature_names_in_.tolist() == ["town", "day", "size"]
    assert model.is_categorical_.tolist() == [True, False, False]
    assert model.feature_importances_.argsort().tolist() == [2, 1, 0]
    np.testing.assert_array_equal(model[0, 0].apply(frame), model.apply(frame)[:, 0])
    with pytest.warns(UserWarning, match="did not see"):
        unseen = model.predict(frame.assign(town="Ely"))
    np.testing.assert_array_equal(unseen, model.predict(frame.assign(town=None)))


def test_labels_come_back_as_they_went_in():
    model = booster("multinomial", learning_rate=1, max_depth=None).fit(X[:40], LABELS[:40])
    np.testing.assert_array_equal(model.predict(X[:40]), LABELS[:40], strict=True)
    assert [each.dtype for each in model.staged_predict(X)] == [LABELS.dtype] * 5
    assert (model.n_classes_, model.estimators_.shape, model.apply(X).shape) == (3, (5, 3), (200, 5, 3))


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "decision_function", "apply", "staged_predict"]
)
def test_an_unfitted_booster_says_so(method):
    with pytest.raises(NotFittedError):
        list(getattr(booster("log_loss"), method)(X))


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("loss", "log_loss"),
        ("learning_rate", -0.1),
        ("learning_rate", np.inf),
        ("n_estimators", 0),
        ("subsample", 0),
        ("subsample", 1.1),
        ("l2_regularization", np.nan),
        ("alpha", 1),
        ("init", "mean"),
        ("init", StandardScaler()),
        ("validation_fraction", 1),
        ("n_iter_no_change", 0),
        ("tol", -1),
        ("max_depth", 0),
    ],
)
def test_a_bad_parameter_is_named_before_the_data_is_read(parameter, value):
    with pytest.raises(ValueError, match=f"'{parameter}' parameter of GradientBoostingRegressor"):
        booster("huber").set_params(**{parameter: value}).fit(None, None)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (booster("log_loss"), (np.zeros(200),), "1 class"),
        (booster("log_loss"), (y > 0, y > 0), "1 class"),
        (booster("exponential"), (LABELS,), "binary"),
        (booster("log_loss", monotonic_cst=[1, 0, 0]), (LABELS,), "multiclass"),
        (booster("poisson"), (y,), "negative"),
        (booster("poisson"), (y.clip(0), y < 0), "not positive"),
        (booster("poisson", init=DummyRegressor(strategy="constant", constant=0)), (abs(y),), "not positive"),
        (booster("huber"), (X,), "MultiOutputRegressor"),
        (booster("huber"), (y, None, X_val), "Pass X_val by keyword"),
        (booster("huber", init=LinearRegression), (y,), "not its class"),
        (booster("huber", init=KNeighborsRegressor()), (y, weights), "does not support sample weights"),
        (booster("huber", init=FrozenEstimator(DummyRegressor().fit(X, X))), (y,), "one number for each row"),
        (booster("huber", init=FrozenEstimator(DummyRegressor().fit(X, y * 1e300))), (y,), "init.*beyond"),
        (booster("huber", n_iter_no_change=1, validation_fraction=0.999), (y,), "Cannot set aside"),
        (booster("huber", n_iter_no_change=1), (y, np.arange(200) == 0), "to validate on.*zero"),
        (booster("log_loss", n_iter_no_change=1, validation_fraction=0.9), (np.arange(200) < 2,), "A class"),
    ],
)
def test_a_fit_that_means_nothing(model, data, message):
    with pytest.raises(TypeError if "keyword" in message else ValueError, match=message):
        model.fit(X, *data)


def test_a_column_vector_is_a_target():
    with pytest.warns(DataConversionWarning) as caught:
        model = booster("huber").fit(X, y[:, None])
    assert caught[0].filename == __file__
    assert_same_booster(model, booster("huber").fit(X, y), X)


def test_counts_may_be_numpy_integers():
    model = booster("multinomial", n_estimators=np.int8(100), n_iter_no_change=np.int8(2), tol=9)
    assert model.fit(X, LABELS).n_estimators_ == 3


def test_given_rows_stop_the_fit_and_none_is_set_aside():
    is_kept = LABELS_VAL != "low"  # so their classes are numbered otherwise
    rows, labels, row_weights = X_val[is_kept], LABELS_VAL[is_kept], weights_val[is_kept]
    model = booster("multinomial", **STOPPING)
    model.fit(X, LABELS, X_val=sparse.csc_array(rows), y_val=labels, sample_weight_val=row_weights)
    plain = clone(model).set_params(n_iter_no_change=None, n_estimators=len(model)).fit(X, LABELS)
    assert_same_booster(model, plain, X)
    losses = [
        log_loss(labels, chances, sample_weight=row_weights, labels=model.classes_)
        for chances in model.staged_predict_proba(rows)
    ]
    stalls = [at for at in range(2, len(losses)) if losses[at] + model.tol >= max(losses[at - 2 : at])]
    assert stalls == [len(model) - 1]


def test_given_rows_are_read_as_the_training_frame():
    frame, target = raw_frame()
    is_kept = frame.town.isin(["Cork", "Derry"])  # so their categories are numbered otherwise
    model = booster(
        "squared_error", **STOPPING | {"n_iter_no_change": 1, "max_depth": 3, "learning_rate": 0.5}
    )
    model.fit(frame, target, X_val=frame[is_kept], y_val=target[is_kept])
    errors = [np.mean((each - target[is_kept]) ** 2) for each in model.staged_predict(frame[is_kept])]
    assert np.flatnonzero(np.diff(errors) > -model.tol).tolist() == [len(model) - 2]


@pytest.mark.parametrize(
    ("loss", "target", "given", "message"),
    [
        ("huber", y, {"y_val": None}, "y_val is None"),
        ("huber", y, {"X_val": None}, "X_val is None"),
        ("huber", y, {"X_val": X_val[:, :2]}, "X_val.*2 features"),
        ("huber", y, {"X_val": X_val * np.inf}, "X_val.*infinity"),
        ("huber", y, {"y_val": y}, "y_val.*inconsistent"),
        ("huber", y, {"y_val": X_val}, "y_val.*1d array"),
        ("huber", y, {"sample_weight_val": -weights_val}, "sample_weight_val.*Negative"),
        ("poisson", abs(y), {}, "y_val.*negative"),
        ("log_loss", LABELS, {"y_val": ["other"] * 80}, "y_val.*no training row has, such as other"),
    ],
)
def test_bad_validation_rows(loss, target, given, message):
    with pytest.raises(ValueError, match=message):
        booster(loss, **STOPPING).fit(X, target, **{"X_val": X_val, "y_val": y_val} | given)


def test_validation_rows_need_early_stopping():
    with pytest.raises(ValueError, match="n_iter_no_change"):
        booster("huber").fit(X, y, X_val=X_val, y_val=y_val)


def test_init_reads_the_users_frame_and_is_left_unfitted():
    (frame, target), init = raw_frame(), DecisionTreeRegressor(max_depth=1, engine="array")
    model = booster("squared_error", init=init, n_iter_no_change=2).fit(frame, target)
    assert not hasattr(init, "tree_")
    assert model.init_.tree_.n_node_samples[0] == 180
    steps = [0.1 * member.predict(frame) for (member,) in model]
    expected = model.init_.predict(frame) + np.cumsum(steps, axis=0)
    np.testing.assert_allclose(list(model.staged_predict(frame)), expected)
    np.testing.assert_allclose(model.predict(frame), expected[-1])
    np.testing.assert_allclose(model.predict(frame.iloc[0].to_dict()), expected[-1, :1], strict=True)


def test_an_init_of_another_library_is_given_no_dict():
    frame, target = raw_frame()
    model = booster("squared_error", init=DummyRegressor(), n_estimators=1).fit(frame, target)
    for row in frame.iloc[0], frame.iloc[0].to_dict():
        with pytest.raises(TypeError, match="DummyRegressor, cannot read"):
            model.predict(row)


def test_each_round_keeps_its_own_learning_rate():
    model = booster("squared_error", n_estimators=2, warm_start=True).fit(X, y)
    before = model.predict(X)
    np.testing.assert_array_equal(model.set_params(learning_rate=0.5, n_estimators=3).predict(X), before)
    np.testing.assert_allclose(model.fit(X, y).predict(X), before + 0.5 * model[2, 0].predict(X))


def test_rounds_may_be_cut_off_and_grown_again():
    model, whole = (booster("huber", subsample=0.8, warm_start=True).fit(X, y) for _ in range(2))
    model.estimators_ = model.estimators_[:2]
    np.testing.assert_array_equal(model.predict(X), list(whole.staged_predict(X))[1])
    assert_same_booster(model.fit(X, y), whole, X)


def test_rounds_without_a_subsample_have_zero_for_their_out_of_bag_scores():
    model = booster("squared_error", warm_start=True)
    for n_estimators, subsample in enumerate([1, 0.5, 1, 0.5], 1):
        model.set_params(n_estimators=n_estimators, subsample=subsample).fit(X, y)
    assert np.sign(model.oob_scores_).tolist() == np.sign(model.oob_improvement_).tolist() == [0, 1, 0, 1]


def test_a_warm_start_matches_classes_by_label():
    model = booster("multinomial", n_estimators=1, warm_start=True).fit(X, LABELS)
    rows, labels = X[LABELS != "low"], LABELS[LABELS != "low"]
    before = model.predict_proba(rows)[:, 0]
    after = model.set_params(n_estimators=3).fit(rows, labels).predict_proba(rows)[:, 0]
    assert model.classes_[0] == "low" and (after < before).all()


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"n_estimators": 1}, (X, y > 0), "at least"),
        ({"loss": "exponential"}, (X, y > 0), "does not suit"),
        ({}, (X, np.digitize(y, [0, 1])), "classes"),
        ({}, (X[:, :2], y > 0), "features"),
    ],
)
def test_a_warm_start_that_cannot_continue(params, data, message):
    model = booster("log_loss", n_estimators=2, warm_start=True).fit(X, y > 0)
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"n_estimators": 3} | params).fit(*data)


def test_a_monitor_sees_each_round_and_may_stop_the_fit():
    seen = []

    def monitor(at, model, details):
        seen.append((at, len(model.train_score_), model.predict(details["X"])))
        return at == 2

    model = booster("huber").fit(X, y, monitor=monitor)
    assert [each[:2] for each in seen] == [(0, 1), (1, 2), (2, 3)]
    np.testing.assert_array_equal([each[2] for each in seen], list(model.staged_predict(X)))
    assert_same_booster(model, booster("huber", n_estimators=3).fit(X, y), X)


@pytest.mark.parametrize("warm_start", [False, True])
def test_ctrl_c_or_an_error_leaves_the_earlier_model(warm_start):
    model, expected = (booster("huber", subsample=0.8, warm_start=warm_start).fit(X, y) for _ in range(2))
    fresh = clone(model)
    for each in model, fresh:
        with pytest.raises(KeyboardInterrupt):
            each.set_params(n_estimators=8).fit(
                X, -y, monitor=lambda at, *_: at == 6 and raise_signal(SIGINT)
            )
        with pytest.raises(ValueError, match="diverged"):
            each.set_params(learning_rate=1e100).fit(X, -y)
    assert_same_booster(model, expected, X)
    with pytest.raises(NotFittedError):
        fresh.predict(X)


def test_the_bar_ends_full_though_the_fit_stops_early(capsys):
    assert len(booster("squared_error", verbose=1, **STOPPING).fit(X, y)) < 60
    out, err = capsys.readouterr()
    assert not out and "GradientBoostingRegressor: 100%" in err


@pytest.mark.parametrize("loss", ["huber", "log_loss"])
def test_the_users_arrays_are_left_alone(loss, backend):
    given = [*table_for(loss), *table_for(loss, 80, seed=1)]
    given = [each.astype(float) for each in given]
    copies = [each.copy() for each in given]
    model = booster(loss, subsample=0.8, n_iter_no_change=3, **backend)
    model.fit(*given[:3], **dict(zip(["X_val", "y_val", "sample_weight_val"], given[3:], strict=True)))
    expected = answers(model, X)
    for array, copy in zip(given, copies, strict=True):
        np.testing.assert_array_equal(array, copy)
        array[...] = 0  # and the model keeps none of them
    np.testing.assert_array_equal(answers(model, X), expected)


def test_an_init_that_writes_to_its_input_changes_no_target():
    class Careless(LinearRegression):
        def fit(self, X, y, sample_weight):
            super().fit(X, y, sample_weight)
            y[:], sample_weight[:] = 0, 1

    found, expected = (booster("huber", init=init()) for init in (Careless, LinearRegression))
    assert_same_booster(found.fit(X, y, weights.copy()), expected.fit(X, y, weights), X)


def test_a_search_and_several_outputs():
    pipeline = make_pipeline(StandardScaler(), booster("multinomial", max_depth=2))
    grid = {"gradientboostingclassifier__learning_rate": [0, 0.5]}
    assert GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, LABELS).best_index_ == 1
    both = MultiOutputRegressor(booster("squared_error")).fit(X, np.column_stack([y, -y])).predict(X)
    np.testing.assert_allclose(both[:, 0], -both[:, 1])


def test_a_pipeline_routes_and_transforms_the_validation_rows():
    model, scaler = booster("squared_error", **STOPPING), StandardScaler().fit(X + 9)
    expected = clone(model).fit(scaler.transform(X + 9), y, X_val=scaler.transform(X_val + 9), y_val=y_val)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(X_val=True, y_val=True)
        make_pipeline(StandardScaler(), model, transform_input=["X_val"]).fit(
            X + 9, y, X_val=X_val + 9, y_val=y_val
        )
    assert_same_booster(model, expected, X)


def test_partial_dependence():
    frame, target = raw_frame()
    model = booster("squared_error", learning_rate=1, n_estimators=2).fit(frame, target)
    result = partial_dependence(model, frame, ["town"], custom_values={"town": ["Ayr", "Bath"]})
    assert np.diff(result.average) == pytest.approx(-4)
