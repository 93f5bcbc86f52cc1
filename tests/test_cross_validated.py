"""Trees that choose their size, against one plain fit for each fold and alpha."""

import pickle
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from draws import assert_same_tree
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import f1_score, get_scorer, make_scorer, max_error
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.estimators import cross_validated, path_scores

ClassifierCV = partial(gputree.DecisionTreeClassifierCV, engine="array")
RegressorCV = partial(gputree.DecisionTreeRegressorCV, engine="array")
FOLDS = KFold(3, shuffle=True, random_state=0)


def table(n_rows=150):
    """A frame with dates, gaps and labels that some folds lack; a quantity; and classes."""
    rng = np.random.default_rng(0)
    size, shop = rng.normal(size=n_rows), rng.geometric(0.25, n_rows)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n_rows), "D")
    X = pd.DataFrame({"size": size, "shop": [f"shop {each}" for each in shop], "day": day})
    amount = size + 2 * (shop % 2) + rng.normal(size=n_rows)
    return (
        X.mask(rng.random(X.shape) < 0.1),
        amount,
        np.array(["low", "mid", "top"])[np.digitize(amount, [1, 2])],
    )


X, AMOUNT, GRADE = table()
NUMBERS = np.column_stack([X["size"].fillna(0), np.arange(len(X)) % 7])
WEIGHTS = np.random.default_rng(1).integers(4, size=len(X)) / 3


def assert_scores_are_those_of_refits(model, X, y, weights=None):
    results, settings = model.fit(X, y, weights).cv_results_, model.get_params()
    plain = model._tree_type(**{key: settings[key] for key in model._tree_type().get_params()})
    score = get_scorer(model.scoring) or (lambda tree, *data, **weights: tree.score(*data, **weights))
    positions = np.unique(np.linspace(0, len(results["ccp_alpha"]) - 1, 8).astype(int))
    assert len(positions) > 3

    def rows(chosen):
        part = X.iloc[chosen] if hasattr(X, "iloc") else X[chosen]
        return part, y[chosen], None if weights is None else weights[chosen]

    for fold, (train, test) in enumerate(model.cv.split(X, y)):
        whole, (X_test, y_test, test_weights) = clone(plain).fit(*rows(train)), rows(test)
        for at in positions:
            expected = score(
                whole.prune(results["ccp_alpha"][at]), X_test, y_test, sample_weight=test_weights
            )
            assert results[f"split{fold}_test_score"][at] == pytest.approx(expected, rel=1e-9, abs=1e-12)
    whole = clone(plain).fit(X, y, weights)
    assert [whole.prune(alpha).get_n_leaves() for alpha in results["ccp_alpha"]] == results[
        "n_leaves"
    ].tolist()
    assert_same_tree(model.tree_, plain.set_params(ccp_alpha=model.ccp_alpha_).fit(X, y, weights).tree_)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, None),
        ({"class_weight": "balanced", "scoring": "accuracy", "min_samples_leaf": 0.03}, WEIGHTS),
        ({"scoring": "balanced_accuracy", "criterion": "entropy"}, WEIGHTS),
        ({"scoring": "neg_log_loss", "ccp_alpha": 0.006}, WEIGHTS),
        ({"scoring": make_scorer(f1_score, average="macro"), "max_features": 1, "random_state": 4}, None),
    ],
)
def test_classifiers_score_as_refits_do(settings, weights):
    assert_scores_are_those_of_refits(ClassifierCV(cv=FOLDS, max_depth=5, **settings), X, GRADE, weights)


@pytest.mark.parametrize("scoring", [None, *path_scores.SUMMED_REGRESSION[1:], "explained_variance"])
def test_regressors_score_as_refits_do(scoring):
    y = np.column_stack([AMOUNT, 1e6 + np.abs(AMOUNT)])
    assert_scores_are_those_of_refits(RegressorCV(cv=FOLDS, scoring=scoring, max_depth=4), X, y, WEIGHTS)


def test_sparse_rows_several_outputs_and_folds_that_leave_rows_out():
    model = ClassifierCV(cv=TimeSeriesSplit(2), max_depth=5)
    assert_scores_are_those_of_refits(model, sparse.csr_array(NUMBERS), np.c_[AMOUNT > 0, AMOUNT > 2])
    model = RegressorCV(cv=ShuffleSplit(1, random_state=0), criterion="absolute_error", max_depth=4)
    assert_scores_are_those_of_refits(model, NUMBERS, AMOUNT)
    assert not model.cv_results_["standard_error"].any()


def test_the_alphas_are_the_geometric_means_of_the_path():
    alphas = RegressorCV(cv=2).fit(NUMBERS, AMOUNT).cv_results_["ccp_alpha"]
    path = RegressorCV().cost_complexity_pruning_path(NUMBERS, AMOUNT).ccp_alphas
    np.testing.assert_allclose(alphas[:-1], np.sqrt(path[:-1] * path[1:]))
    assert len(path) > 50 and alphas[-1] > path[-1]


def test_splits_that_gain_nothing_are_a_step_of_their_own():
    rows, y = np.tile([[0], [0], [1], [1], [2], [2]], (4, 1)), np.tile([0, 1, 0, 1, 1, 1], 4)
    assert ClassifierCV(cv=2).fit(rows, y).cv_results_["n_leaves"].tolist() == [3, 2, 1]
    assert ClassifierCV(cv=2).fit(rows, y * 0).cv_results_["n_leaves"].tolist() == [1]


def test_the_two_rules():
    cautious, best = (RegressorCV(rule=rule).fit(*table(400)[:2]) for rule in ("one_standard_error", "best"))
    results = pd.DataFrame(best.cv_results_)
    splits = results.filter(like="split")
    np.testing.assert_allclose(results.mean_test_score, splits.mean(axis=1))
    np.testing.assert_allclose(results.std_test_score, splits.std(axis=1, ddof=0))
    np.testing.assert_allclose(results.standard_error, splits.sem(axis=1))
    top = results[results.mean_test_score == results.mean_test_score.max()].iloc[-1]
    near = results[results.mean_test_score >= top.mean_test_score - top.standard_error]
    assert best.ccp_alpha_ == top.ccp_alpha
    assert cautious.get_n_leaves() == near.n_leaves.min() < best.get_n_leaves()


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_the_choice_does_not_depend_on_the_scale(scale):
    model = RegressorCV(scoring="neg_mean_squared_error", max_depth=4)
    expected = model.fit(NUMBERS, AMOUNT).get_n_leaves()
    with np.errstate(all="raise"):
        assert model.fit(NUMBERS, AMOUNT * scale).get_n_leaves() == expected > 1


def results_of(model, *data, **keywords):
    return pd.DataFrame(model.set_params(max_depth=3).fit(*data, **keywords).cv_results_)


def test_a_number_of_folds_shuffles_stratifies_and_keeps_groups():
    same, groups = pd.testing.assert_frame_equal, pd.Series(np.arange(len(X)) % 9).astype(str)
    shuffled = {"shuffle": True, "random_state": 0}
    same(
        results_of(ClassifierCV(), X, GRADE),
        results_of(ClassifierCV(cv=StratifiedKFold(**shuffled)), X, GRADE),
    )
    same(results_of(RegressorCV(cv=3), X, AMOUNT), results_of(RegressorCV(cv=FOLDS), X, AMOUNT))
    expected = results_of(RegressorCV(cv=GroupKFold(3).split(X, groups=groups)), X, AMOUNT)
    same(results_of(RegressorCV(cv=3), X, AMOUNT, groups=groups), expected)
    with config_context(enable_metadata_routing=True):
        model = RegressorCV(cv=GroupKFold(3), max_depth=3).set_fit_request(groups=True)
        make_pipeline(model).fit(X, AMOUNT, groups=groups)
    same(pd.DataFrame(model.cv_results_), expected)


def test_the_default_score_counts_class_weights():
    weighted = results_of(ClassifierCV(cv=FOLDS), X, GRADE, np.where(GRADE == "mid", 4, 1))
    found = results_of(ClassifierCV(cv=FOLDS, class_weight={"mid": 4}), X, GRADE)
    pd.testing.assert_frame_equal(found, weighted)


def test_folds_side_by_side_give_the_same(monkeypatch):
    expected = results_of(RegressorCV(n_jobs=1), X, AMOUNT)
    monkeypatch.setattr(cross_validated, "_OVERLAP_CELLS", range(10**6))
    pd.testing.assert_frame_equal(results_of(RegressorCV(n_jobs=2, verbose=1), X, AMOUNT), expected)


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.table, lambda frame: frame.set_axis(frame.index[::-1])]
)
def test_a_function_gets_the_users_rows(convert):
    def accuracy(model, rows, y):
        assert type(rows) is type(given)
        return np.mean(model.predict(rows) == y)

    given = convert(X)
    found = results_of(ClassifierCV(cv=2, scoring=accuracy), given, GRADE)
    pd.testing.assert_frame_equal(found, results_of(ClassifierCV(cv=2), X, GRADE))


def test_a_function_is_called_for_a_bounded_number_of_sizes(monkeypatch):
    monkeypatch.setattr(path_scores, "MOST_SCORED", 12)
    calls = []
    model = RegressorCV(cv=2, scoring=lambda *data: calls.append(data) or 0.0).fit(NUMBERS, AMOUNT)
    sizes = model.cv_results_["n_leaves"]
    assert len(set(sizes)) == 12 and len(calls) <= 24
    assert sizes[0] > 130 and sizes[-3:].tolist() == [3, 2, 1] and model.get_n_leaves() == 1


def test_what_cannot_be_scored_is_left_out_with_a_warning():
    weights = np.arange(len(X)) >= 50
    with pytest.warns(UserWarning, match="1 of the 3 folds have no score") as caught:
        results = results_of(RegressorCV(cv=KFold(3)), X, AMOUNT, weights)
    assert caught[0].filename == __file__ and results.split0_test_score.isna().all()
    np.testing.assert_allclose(results.mean_test_score, results.filter(like="split").mean(axis=1))
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        results_of(RegressorCV(cv=2, scoring=make_scorer(max_error)), X, AMOUNT, WEIGHTS)


def test_a_fold_may_lack_a_class_or_every_count():
    rare = np.arange(20) == 0
    assert ClassifierCV(cv=KFold(2), class_weight={True: 5}).fit(NUMBERS[:20], rare).n_classes_ == 2
    assert RegressorCV(cv=KFold(2), criterion="poisson").fit(NUMBERS[:20], rare).predict(NUMBERS).max() > 0


@pytest.mark.parametrize(
    ("settings", "keywords", "message"),
    [
        ({"rule": "1se"}, {}, "'rule' parameter"),
        ({"cv": 1}, {}, "'cv' parameter"),
        ({"cv": 13}, {}, "n_samples=12"),
        ({"cv": []}, {}, "cv gave no folds"),
        ({"cv": [([0, 1], [12])]}, {}, "positions among the 12 rows"),
        ({"cv": LeaveOneOut()}, {}, "R² needs two test rows"),
        ({"cv": GroupKFold()}, {}, "'groups' parameter should not be None"),
        ({}, {"groups": [1, 2]}, "groups has shape"),
        ({"scoring": "r3"}, {}, "'scoring' parameter"),
        ({"scoring": lambda *_: {"a": 1}}, {}, "must return one number"),
    ],
)
def test_errors_name_the_cause(settings, keywords, message):
    model = RegressorCV(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(NUMBERS[:12], AMOUNT[:12], **keywords)
    assert not hasattr(model, "tree_")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [ClassifierCV, RegressorCV])
def test_check_estimator(kind):
    results = check_estimator(kind(cv=2, max_depth=3), on_fail=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []


@pytest.fixture
def through_a_file(tmp_path):
    def restore(model):
        gputree.save(model, tmp_path / "model.gputree")
        return gputree.load(tmp_path / "model.gputree")

    return restore


def test_it_is_an_ordinary_tree_afterwards(through_a_file):
    model = ClassifierCV(max_depth=4).fit(NUMBERS, GRADE)
    plain = DecisionTreeClassifier(engine="array", max_depth=4, ccp_alpha=model.ccp_alpha_).fit(
        NUMBERS, GRADE
    )
    restored = [through_a_file(model), pickle.loads(pickle.dumps(model))]
    for copy in [*restored, model.to_sklearn(), clone(model).fit(NUMBERS, GRADE)]:
        assert copy.ccp_alpha_ == model.ccp_alpha_
        pd.testing.assert_frame_equal(pd.DataFrame(copy.cv_results_), pd.DataFrame(model.cv_results_))
        np.testing.assert_array_equal(copy.predict_proba(NUMBERS), plain.predict_proba(NUMBERS))
    assert model.to_sklearn().ccp_alpha == model.ccp_alpha_ > 0
    for export in gputree.export_text, gputree.export_sql, gputree.export_graphviz:
        assert export(model) == export(plain)
    for copy, alpha in product([model, *restored], [0.0, model.ccp_alpha_, 1.0]):
        pruned, refit = copy.prune(alpha), clone(plain).set_params(ccp_alpha=alpha).fit(NUMBERS, GRADE)
        assert type(pruned) is DecisionTreeClassifier and pruned.ccp_alpha == alpha and pruned.max_depth == 4
        assert_same_tree(pruned.tree_, refit.tree_)


@pytest.mark.parametrize(
    "cv",
    [
        FOLDS,
        RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        PredefinedSplit(np.arange(150) % 2),
        list(FOLDS.split(X)),
    ],
)
def test_a_file_keeps_the_folds(cv, through_a_file):
    model = RegressorCV(cv=cv)
    expected = results_of(model, X, AMOUNT)
    pd.testing.assert_frame_equal(results_of(clone(through_a_file(model)), X, AMOUNT), expected)


def test_a_file_keeps_only_the_name_of_a_function(through_a_file):
    def r2(model, X, y):
        return model.score(X, y)

    model = RegressorCV(cv=FOLDS.split(X), scoring=r2, max_depth=2).fit(X, AMOUNT)
    loaded = through_a_file(model)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=r"'scoring' parameter.*<r2>"):
        loaded.set_params(cv=3).fit(X, AMOUNT)


@pytest.mark.gpu
def test_rows_on_a_gpu():
    cupy = pytest.importorskip("cupy")
    rows = np.column_stack([NUMBERS[:, 0], np.arange(150) ** 2 % 83])[:40]
    for scoring in None, "explained_variance":
        model = RegressorCV(cv=2, scoring=scoring, categorical_features=[1], max_depth=2)
        expected = pd.DataFrame(model.fit(rows, AMOUNT[:40], WEIGHTS[:40]).cv_results_)
        model.fit(*map(cupy.asarray, (rows, AMOUNT[:40], WEIGHTS[:40])))
        assert model.device_.startswith("cuda")
        pd.testing.assert_frame_equal(pd.DataFrame(model.cv_results_), expected)


def test_plot_pruning(request):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    model = RegressorCV(max_depth=5).fit(X, AMOUNT)
    results, ax = pd.DataFrame(model.cv_results_), gputree.plot_pruning(model)
    ax.figure.canvas.draw()
    curve, *_, star = ax.lines
    np.testing.assert_array_equal(curve.get_xydata()[::-1], results[["n_leaves", "mean_test_score"]])
    assert star.get_xdata() == [model.get_n_leaves()]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("leaves", "cross-validated R²")
    assert gputree.plot_pruning(model.fit(X, AMOUNT * 0), ax=ax) is ax
    with pytest.raises(TypeError, match="needs a DecisionTreeClassifierCV"):
        gputree.plot_pruning(DecisionTreeRegressor())
    with pytest.raises(ValueError, match="not fitted"):
        gputree.plot_pruning(RegressorCV())


def test_a_class_that_some_folds_lack():
    x = np.arange(60.0)[:, None]
    y = np.where(x[:, 0] < 2, "rare", np.where(x[:, 0] < 30, "low", "high"))
    model = gputree.DecisionTreeClassifierCV(
        cv=KFold(3, shuffle=True, random_state=0), scoring="neg_log_loss"
    )
    assert np.isfinite(model.fit(x, y).cv_results_["mean_test_score"]).all()
    with pytest.raises(ValueError, match="no test row of class 'rare'"):
        model.set_params(scoring="roc_auc_ovo").fit(x, y)


def test_the_last_candidate_is_one_leaf_in_every_fold():
    x = np.random.default_rng(0).random((600, 1))
    y = np.where(x[:, 0] > 0.5, 10, -10) * (np.arange(600) < 100)
    model = gputree.DecisionTreeRegressorCV(
        max_depth=1, cv=TimeSeriesSplit(), scoring="neg_mean_squared_error"
    )
    assert model.fit(x, y).cv_results_["split0_test_score"][-1] == pytest.approx(-(y[:100].mean() ** 2))


@pytest.mark.parametrize(
    "kind",
    [
        DecisionTreeRegressor,
        partial(RegressorCV, cv=2, scoring="neg_mean_squared_error"),
        partial(gputree.RandomForestRegressor, 2, bootstrap=False),
    ],
)
def test_prune_knows_the_alpha_of_the_fit(kind):
    model = kind(ccp_alpha=0.5).fit([[0], [1], [2]], [0, 1, 9])
    with pytest.raises(ValueError, match=r"below the 0\.5"):
        model.set_params(ccp_alpha=0).prune(0.1)
    assert model.set_params(ccp_alpha=99).prune(1).predict([[0], [2]]).tolist() == [0.5, 9]


def test_folds_and_groups_that_cannot_be_used():
    x, y = np.arange(12.0)[:, None], np.arange(12) % 2
    with pytest.raises(ValueError, match="PredefinedSplit"):
        gputree.DecisionTreeClassifierCV(cv=np.arange(12) % 3).fit(x, y)
    with pytest.raises(ValueError, match="groups has missing"):
        gputree.DecisionTreeClassifierCV(cv=2).fit(x, y, groups=[np.nan, *range(11)])
    with pytest.warns(UserWarning, match="groups is ignored"):
        gputree.DecisionTreeClassifierCV(cv=list(KFold(2).split(x))).fit(x, y, groups=y)
