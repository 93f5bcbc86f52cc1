"""export_sql, run in SQLite, DuckDB and Polars."""

import pickle
import re
import sqlite3
from contextlib import closing
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import AWKWARD, chain, mixed_table
from shipped import COLUMNS, RETYPED, SECONDS, START, memorising, of_retyped_labels, tying_forest
from sklearn import tree as sklearn_tree
from sklearn.exceptions import NotFittedError

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, export_sql

nan = np.nan


def in_sqlite(expression, X):
    """Times are stored as ISO text, and decimals as floats."""

    def stored(cell):
        return str(cell) if isinstance(cell, date | time) else float(cell) if type(cell) is Decimal else cell

    columns = ", ".join('"{}"'.format(name.replace('"', '""')) for name in X.columns)
    with closing(sqlite3.connect(":memory:")) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, 1000)  # the default, which some builds raise
        database.execute(f"CREATE TABLE t ({columns})")
        rows = [list(map(stored, row)) for row in X.rows()]
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * X.width)})", rows)
        return [row[0] for row in database.execute(f"SELECT {expression} FROM t")]


def in_duckdb(expression, X):
    rows = duckdb.from_arrow(X.with_row_index("row").to_arrow())  # a subquery may change their order
    return [row[0] for row in rows.query("t", f'SELECT {expression} FROM t ORDER BY "row"').fetchall()]


def in_polars(expression, X):
    return X.sql(f"SELECT *, {expression} AS result FROM self")["result"].to_list()


DATABASES = [in_sqlite, in_duckdb, in_polars]


def assert_equals_predict(model, X, databases=DATABASES):
    for database in databases:
        assert database(export_sql(model), X) == model.predict(X).tolist(), database.__name__


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_sql_equals_predict_on_every_kind_of_column(splitter):
    X, y = mixed_table(120)
    new = mixed_table(120, seed=1)[0].replace({"city": {"Oslo": "unseen", "Lima": " LIMA"}})
    X.columns = new.columns = [*AWKWARD, *X.columns[len(AWKWARD) :]]
    model = DecisionTreeClassifier(splitter=splitter, category_penalty=0, random_state=0, engine="array")
    model.fit(X, y)
    assert set(model.tree_.feature) >= set(range(X.shape[1]))
    assert_equals_predict(model, pl.from_pandas(pd.concat([X, new])))


@pytest.mark.parametrize("kind", COLUMNS)
def test_sql_tells_all_values_apart(kind):
    series, databases = COLUMNS[kind], DATABASES[kind == "durations" :]  # SQLite has no durations
    X = pl.DataFrame({"x": series})
    models = [memorising(series), memorising(series, 1, splitter="random"), memorising(series[::2], 2)]
    if kind != "only missing tells":
        models.append(memorising(series, categorical_features=["x"]))
    for model in models:
        assert_equals_predict(model, X, databases)


def test_sql_on_the_threshold_and_in_other_types():
    model = memorising(pl.Series([START, START + timedelta(seconds=2), START + timedelta(seconds=3)]))
    moments = pl.Series(SECONDS[:4])
    for series in moments, moments.dt.to_string("%Y-%m-%dT%H:%M:%S%.3f"), moments.cast(pl.Date):
        assert_equals_predict(model, pl.DataFrame({"x": series}))
    assert_equals_predict(memorising(COLUMNS["booleans"]), pl.DataFrame({"x": [1.0, 0.0, nan, None]}))
    assert_equals_predict(memorising(pl.Series(["A5", "113803", "7"])), pl.DataFrame({"x": [113803, 7, 8]}))


def test_sql_matches_retyped_labels():
    assert_equals_predict(of_retyped_labels(), pl.DataFrame({"x": RETYPED}))


@pytest.mark.parametrize("kind", ["bytes", "times of day"])
def test_a_stored_model_gives_the_same_sql(kind, tmp_path):
    model = memorising(COLUMNS[kind])
    gputree.save(model, tmp_path / "model")
    for stored in gputree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert export_sql(stored) == export_sql(model)


def test_sql_matches_labels_exactly_if_predict_does():
    folder = Path(__file__).parent / "fixtures" / "version-1"
    model, X = gputree.load(folder / "tree.gputree"), pl.read_parquet(folder / "rows.parquet")
    retyped = X.with_columns(pl.col("city").str.to_uppercase())[:19]
    assert_equals_predict(model, pl.concat([X, retyped]), [in_duckdb, in_polars])


def test_sql_refuses_dates_in_a_form_that_does_not_sort():
    with pytest.raises(ValueError, match=r'"x" held dates as text in a compact form.*to_datetime'):
        export_sql(memorising(pl.Series(["2024-W01-5", "20240301T0930"])))


@pytest.mark.parametrize("labels", [[b"\xff", b"a"], [True, False], [-1, 2**40], [1.0, -2.0], AWKWARD[:2]])
def test_sql_returns_the_classes(labels):
    X = pl.DataFrame({"x": [0, 1]})
    assert_equals_predict(DecisionTreeClassifier().fit(X, labels), X)


def test_sql_of_one_output_among_several():
    X = pl.DataFrame({"x": [0.1, np.nextafter(0.1, 1), 0.3, nan]})
    y = np.array([[1, -0.5], [2, 1e-9], [3, 1e20], [4, 0.25]])
    model = DecisionTreeRegressor().fit(X, y)
    assert in_sqlite(export_sql(model, output=1), X) == y[:, 1].tolist()
    with pytest.raises(ValueError, match="output"):
        export_sql(model)


def test_sql_of_a_single_leaf():
    X = pl.DataFrame({"x": [1, 1]})
    assert_equals_predict(DecisionTreeClassifier().fit(X, [True, True]), X)


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_sql_of_times_at_the_deepest_nesting(zone):
    moments = pl.Series([START + timedelta(minutes=7 * n) for n in range(2048)]).dt.replace_time_zone(zone)
    X = pl.DataFrame({"x": moments})
    model = DecisionTreeRegressor(engine="array").fit(X, np.arange(2048))
    assert_equals_predict(model, X[::50], [in_sqlite])


def test_sql_stays_within_nesting_limits():
    X = pl.DataFrame({"x": np.arange(5000.0)})
    assert in_sqlite(export_sql(chain(), feature_names=["x"]), X[::7]) == (X["x"][::7] % 2).to_list()
    balanced = DecisionTreeRegressor(engine="array").fit(X, X["x"])
    expression = export_sql(balanced)
    assert " AND " in expression
    assert in_sqlite(expression, X) == X["x"].to_list()


def answers(expression):
    return re.findall(r"(?:THEN|ELSE) (?!CASE)(\S+)", expression)


@pytest.fixture(scope="module")
def table():
    X, y = mixed_table(120)
    X = X[["amount", "city", "size", "member", "day"]].set_axis(
        ["share", "label", "code", "classes", "d"], axis=1
    )
    return pl.from_pandas(X), y  # named as a forest's subquery names its own columns


def test_sql_gives_probabilities_and_leaves(table):
    X, y = table
    model = DecisionTreeClassifier(min_samples_leaf=7, engine="array").fit(X, y)
    for database in DATABASES:
        assert database(export_sql(model, leaf=True), X) == model.apply(X).tolist()
        for label, shares in zip(model.classes_, model.predict_proba(X).T, strict=True):
            assert database(export_sql(model, probability_of=label), X) == shares.tolist()


def test_sql_gives_the_probability_of_a_falsy_class_in_one_of_several_outputs(table):
    X, y = table
    for model in DecisionTreeClassifier(max_depth=3), RandomForestClassifier(3, max_depth=3):
        model.set_params(random_state=0, engine="array").fit(X, pd.DataFrame({"a": y, "b": y == "no"}))
        expression = export_sql(model, output=1, probability_of=False)
        assert in_sqlite(expression, X) == model.predict_proba(X)[1][:, 0].tolist()
        assert in_sqlite(export_sql(model, output=1), X) == model.predict(X)[:, 1].tolist()
    member = model.estimators_[0]
    assert in_sqlite(export_sql(member, leaf=True), X) == member.apply(X).tolist()


def test_branches_with_one_answer_merge():
    X, y = pl.DataFrame({"x": [0] * 4 + [1] * 3 + [2] * 3 + [3] * 2}), list("aaaaaabbbbcc")
    model = DecisionTreeClassifier(engine="array").fit(X, y)
    assert model.get_n_leaves() == len(answers(export_sql(model, leaf=True))) == 4
    assert sorted(answers(export_sql(model))) == ["'a'", "'b'", "'c'"]
    assert sorted(answers(export_sql(model, probability_of="c"))) == ["0e0", "0e0", "1e0"]
    assert_equals_predict(model, X)
    assert '"x"' not in export_sql(model.fit(X[:7], y[:7]))


@pytest.mark.parametrize("n_classes", [1, 2, 3])
def test_sql_of_a_forest_of_classifiers(table, n_classes):
    X, y = table
    y = np.unique(y)[:n_classes].take(np.unique_inverse(y).inverse_indices, mode="clip")
    model = RandomForestClassifier(4, max_depth=4, random_state=0, engine="array").fit(X, y)
    assert_equals_predict(model, X, DATABASES if n_classes < 3 else DATABASES[:2])
    for database in DATABASES:
        found = database(f"1 / (1 + {export_sql(model, probability_of=min(y))} * 2)", X)
        assert found == (1 / (1 + model.predict_proba(X)[:, 0] * 2)).tolist()


def test_sql_of_a_forest_of_regressors(table):
    X, _ = table
    model = gputree.ExtraTreesRegressor(7, max_depth=4, random_state=0, engine="array")
    model.fit(X, np.random.default_rng(0).normal(size=len(X)))
    assert_equals_predict(model, X, DATABASES[:2])
    np.testing.assert_allclose(in_polars(export_sql(model), X), model.predict(X), rtol=1e-15)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_sql_breaks_ties_as_predict_does(n_classes):
    X, forest = tying_forest(n_classes, 48)
    assert_equals_predict(forest, X, DATABASES[:2])


def test_sql_of_many_trees_stays_within_depth_limits():
    X = pl.DataFrame({"x": [0, 1, 2, 2]})
    forest = RandomForestClassifier(5, random_state=0, engine="array").fit(X, ["a", "b", "c", "b"])
    forest.estimators_ *= 220
    assert_equals_predict(forest, X, [in_sqlite])
    forest.fit(X[:3], ["a", "a", "b"]).estimators_ *= 220
    assert in_duckdb(export_sql(forest, probability_of="b"), X) == forest.predict_proba(X)[:, 1].tolist()


def test_sql_of_a_forest_grows_in_proportion_to_its_classes():
    X, y = pl.DataFrame({"x": np.arange(1200) // 2}), np.arange(1200) // 2
    forest = RandomForestClassifier(2, max_depth=2, random_state=0, engine="array").fit(X, y)
    assert len(answers(export_sql(forest))) <= 600 * 2 * 4
    assert_equals_predict(forest, X[::99], [in_sqlite])  # more than the 500 terms of a compound SELECT


def test_sql_names_what_is_wrong_with_its_arguments(table):
    X, y = table
    tree, forest = (
        DecisionTreeClassifier(max_depth=1).fit(X, y),
        RandomForestClassifier(2, max_depth=1).fit(X, y),
    )
    for model, options, error, message in [
        (tree, {"probability_of": "maybe"}, ValueError, r"classes.*'no', 'yes'.*'maybe'"),
        (tree, {"probability_of": ["no"]}, ValueError, "one of the classes"),
        (tree, {"probability_of": "no", "leaf": True}, ValueError, "either"),
        (tree, {"leaf": 3}, TypeError, "True or False"),
        (forest, {"leaf": True}, ValueError, r"estimators_\[0\]"),
        (memorising(pl.Series([1, 2])), {"probability_of": 1}, ValueError, "needs a classifier"),
        (RandomForestClassifier(), {}, NotFittedError, "not fitted"),
        (sklearn_tree.DecisionTreeClassifier(), {}, TypeError, "sklearn's DecisionTreeClassifier"),
    ]:
        with pytest.raises(error, match=message):
            export_sql(model, **options)
    forest.estimators_.append(DecisionTreeClassifier(max_depth=1).fit(X, y == "no"))
    with pytest.raises(ValueError, match=r"estimators_\[2\] was fitted with other"):
        export_sql(forest)


def test_names_that_differ_only_in_case_are_refused():
    model = DecisionTreeRegressor().fit(pd.DataFrame({"a": [0, 0], "A": [0, 1]}), [0, 1])
    with pytest.raises(ValueError, match='"A" from another'):
        export_sql(model)
    assert '"b"' in export_sql(model, feature_names=["a", "b"])
