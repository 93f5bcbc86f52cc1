"""export_sql, run in real databases."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from samples import AWKWARD, chain, mixed_table

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, export_sql


def in_sqlite(expression, X):
    """Times are stored as ISO text."""
    cells = X.astype(object).map(
        lambda cell: None if pd.isna(cell) else str(cell) if hasattr(cell, "day") else cell
    )
    columns = ", ".join('"{}"'.format(name.replace('"', '""')) for name in X.columns)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({columns})")
        database.executemany(
            f"INSERT INTO t VALUES ({', '.join('?' * X.shape[1])})", cells.to_numpy().tolist()
        )
        return [row[0] for row in database.execute(f"SELECT {expression} FROM t")]


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_sql_equals_predict_on_every_kind_of_column(splitter):
    X, y = mixed_table(300)
    new = mixed_table(300, seed=1)[0].replace({"city": {"Oslo": "unseen"}})
    X.columns = new.columns = [*AWKWARD, *X.columns[len(AWKWARD) :]]
    model = DecisionTreeClassifier(splitter=splitter, random_state=0, engine="array").fit(X, y)
    assert set(model.tree_.feature) >= set(range(X.shape[1]))
    for rows in X, new:
        assert in_sqlite(export_sql(model), rows) == model.predict(rows).tolist()


def test_sql_of_one_output_among_several():
    X = pd.DataFrame({"x": [0.1, np.nextafter(0.1, 1), 0.3, np.nan]})
    y = np.array([[1, -0.5], [2, 1e-9], [3, 1e20], [4, 0.25]])
    model = DecisionTreeRegressor().fit(X, y)
    assert in_sqlite(export_sql(model, output=1), X) == pytest.approx(y[:, 1], rel=1e-15, abs=0)
    with pytest.raises(ValueError, match="output"):
        export_sql(model)


def test_sql_of_a_single_leaf():
    X = pd.DataFrame({"x": [1, 1]})
    assert in_sqlite(export_sql(DecisionTreeClassifier().fit(X, [True, True])), X) == [1, 1]


def test_sql_stays_within_nesting_limits():
    X = pd.DataFrame({"x": np.arange(5000.0)})
    assert in_sqlite(export_sql(chain(), feature_names=["x"]), X[::7]) == (X.x[::7] % 2).tolist()
    balanced = DecisionTreeRegressor(engine="array").fit(X, X.x)
    expression = export_sql(balanced)
    assert " AND " in expression
    assert in_sqlite(expression, X) == X.x.tolist()
