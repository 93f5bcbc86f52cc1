"""Rules as text: export_text and explain."""

import operator
import re
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import AWKWARD, chain, mixed_table
from scipy import sparse
from sklearn import tree as sklearn_tree
from sklearn.exceptions import NotFittedError

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, export_text

COMPARISONS = {"<=": operator.le, ">": operator.gt}


def fit(x, y=(0, 1), **options):
    X = x if isinstance(x, pd.DataFrame) else pd.DataFrame({"x": x})
    return DecisionTreeClassifier(engine="array", **options).fit(X, list(y))


def rules(model, **options):
    lines = [line.split("--- ", 1)[1] for line in export_text(model, **options).splitlines()]
    return [line for line in lines if not line.startswith("class")]


def follow(text, row):
    """Read the text as a person would, and return the class that it gives a row of numbers."""
    level = 0
    for line in text.splitlines():
        indent, rule = line.split("|--- ")
        if len(indent) != 4 * level:
            continue
        if rule.startswith("class: "):
            return int(rule[7:])
        feature, sign, number = re.match(r"feature_(\d+) (<=|>|is) +(\S+)", rule).groups()
        value = row[int(feature)]
        if np.isnan(value):
            level += rule.endswith(("or missing", "is missing"))
        else:
            level += number == "not" if sign == "is" else bool(COMPARISONS[sign](value, float(number)))


@pytest.mark.parametrize(
    "options", [{}, {"show_weights": True, "spacing": 1, "decimals": 3}, {"max_depth": 1}]
)
def test_layout_is_scikit_learns(options):
    X, y = np.arange(15.0)[:, None], np.repeat([0, 1, 2, 3], [8, 4, 2, 1])
    ours, theirs = DecisionTreeClassifier().fit(X, y), sklearn_tree.DecisionTreeClassifier().fit(X, y)
    assert export_text(ours, **options) == sklearn_tree.export_text(theirs, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_printed_rules_route_the_training_rows(dtype, splitter):
    random = np.random.default_rng(0)
    X = (random.normal(size=(120, 5)).round(2) * [1, 1e-3, 1e-30, 1e30, 1] + [0, 0, 0, 0, 1e4]).astype(dtype)
    X[random.random(X.shape) < 0.1] = np.nan
    model = DecisionTreeClassifier(splitter=splitter, random_state=0, engine="array")
    model.fit(X, random.integers(3, size=120))
    text = export_text(model, max_depth=None, decimals=1)
    assert [follow(text, row) for row in X] == model.predict(X).tolist()


@pytest.mark.parametrize(
    ("x", "left"),
    [
        ([0.001, 0.002], "x <= 0.0015"),
        ([1.0, 2.0], "x <= 1.50"),
        ([0.1234, 0.4321], "x <= 0.28"),
        ([0, 1e-300], "x <= 5e-301"),
        (np.float32([0.193, 0.2]), "x <= 0.197"),
        ([False, True], "x is False"),
        (["a, b", "c"], 'x = "a, b"'),
        (pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True), "x <= M"),
        ([date(2020, 1, 5), date(2020, 1, 6)], "x <= 2020-01-05"),
        (pd.to_datetime(["1960-01-05", "1960-01-08"]), "x <= 1960-01-06"),
        (pd.to_datetime(["2020-01-05 00:00", "2020-01-05 00:30"]), "x <= 2020-01-05 00:15"),
        (pd.to_datetime(["2020-01-05 09:10", "2020-01-05 09:20"]), "x <= 2020-01-05 09:15"),
        (pd.to_datetime(["2020-01-05 09:10+01:00", "2020-01-05 11:20+01:00"]), "x <= 2020-01-05 09:00 UTC"),
        (pd.to_timedelta(["-50min", "-10min"]), "x <= -0:30:00"),
    ],
)
def test_rules_are_in_the_columns_own_terms(x, left):
    assert rules(fit(x))[0] == left


def test_rules_say_where_missing_values_go():
    assert rules(fit([0, 0, 0, np.nan, np.nan], [0, 0, 0, 1, 1])) == ["x is not missing", "x is missing"]
    assert rules(fit([0, 1, 1, np.nan], [0, 1, 1, 0])) == ["x <= 0.50 or missing", "x >  0.50"]
    assert sorted(rules(fit(["a", "b", None], [0, 0, 1]))) == ["x is missing", "x is not missing"]
    subsets = rules(fit([*"abcde", None], [0, 0, 1, 1, 1, 1]))
    assert sorted(subsets) == ["x in {a, b}", "x not in {a, b} or missing"]


def test_missing_values_are_mentioned_only_at_splits_that_saw_them():
    model = fit([0, 1, 2, 3, 4, 5, np.nan], "aaabbca")
    assert rules(model) == ["x <= 2.50 or missing", "x >  2.50", "x <= 4.50", "x >  4.50"]
    assert sorted(rules(fit([*"abcde"], [0, 0, 1, 1, 1]))) == ["x in {a, b}", "x not in {a, b}"]


def test_leaves_of_one_class_merge():
    model = fit([0, 0, 0, 1, 1, 2, 2, 3, 3, 3], "aabaabbbba", max_depth=2)
    assert export_text(model).count("class") == 4
    assert export_text(model, merge_leaves=True, show_weights=True).splitlines() == [
        "|--- x <= 1.50",
        "|   |--- weights: [4.00, 1.00] class: a",
        "|--- x >  1.50",
        "|   |--- weights: [1.00, 4.00] class: b",
    ]
    with pytest.raises(ValueError, match=r"merge_leaves.*regressor"):
        export_text(DecisionTreeRegressor().fit([[0], [1]], [0, 1]), merge_leaves=True)


@pytest.mark.parametrize("name", AWKWARD)
def test_names_are_shown_as_typed(name):
    text = export_text(fit(pd.DataFrame({name: [name, "z", "z"]}), [name, "z", "z"]))
    assert f"{name} = {name}\n" in text
    assert f"class: {name}\n" in text


def test_a_line_break_in_a_name_cannot_forge_a_rule():
    assert rules(fit(pd.DataFrame({"a\nb": [0, 1]})))[0].startswith("a\\nb <= 0.50")


def test_small_values_and_several_outputs():
    assert "value: [1e-09, 2.00]" in export_text(DecisionTreeRegressor().fit([[0], [1]], [[0, 1], [1e-9, 2]]))
    assert "class: b; class: c" in export_text(fit([0, 1], [["a", "d"], ["b", "c"]]))
    assert export_text(fit([0, 0], [1, 1])) == "|--- class: 1\n"


def test_deep_tree():
    model = chain()
    assert f"truncated branch of depth {model.get_depth() - 10}" in export_text(model)
    assert export_text(model, max_depth=None, spacing=1).count("class") == model.get_n_leaves()
    assert str(model.explain([4999])).count("\n") == 1


def test_bad_arguments():
    with pytest.raises(NotFittedError):
        export_text(DecisionTreeClassifier())
    with pytest.raises(TypeError, match=r"estimators_\[0\]"):
        export_text(RandomForestClassifier(2).fit([[0], [1]], [0, 1]))
    with pytest.raises(TypeError, match=r"got sklearn's RandomForestClassifier\.$"):
        export_text(RandomForestClassifier(2).fit([[0], [1]], [0, 1]).to_sklearn())
    for name, value in [("feature_names", ["a", "b"]), ("class_names", ["a"]), ("max_depth", -1)]:
        with pytest.raises(ValueError, match=name):
            export_text(fit([0, 1]), **{name: value})


def test_explain_merges_the_conditions_on_a_feature():
    found = fit(range(6), "aabbcc").explain({"x": 2})
    assert found.conditions == {"x": "1.5 < x <= 3.5"}
    assert (found.prediction, found.n_samples, found.counts) == ("b", 2, {"a": 0, "b": 2, "c": 0})
    assert str(found) == f"  if 1.5 < x <= 3.5\nthen b (leaf {found.leaf}, 2 training rows; b: 2)"


def test_explain_merges_subsets():
    X = pd.DataFrame({"x": list("abcdefgh")})
    model = DecisionTreeRegressor(engine="array").fit(X, [0, 0, 1, 1, 5, 5, 9, 9])
    for label, group in zip("aceg", ["a, b", "c, d", "e, f", "g, h"], strict=True):
        assert model.explain([label]).conditions == {"x": f"x in {{{group}}}"}
    assert model.explain(["new"]).conditions == {"x": "x is missing or unseen"}


def test_explain_counts_a_long_subset():
    X = pd.DataFrame({"x": [f"c{code}" for code in range(50)]})
    assert fit(X, np.arange(50) < 20).explain(["c7"]).conditions == {
        "x": "x = c7, one of 20 categories that pass"
    }


def test_explain_never_rounds_a_threshold_past_the_row():
    model = fit([0, 0.66666])  # 0.33333 would be printed as 0.333
    assert model.explain([0.3332]).conditions == {"x": "x <= 0.3333"}
    assert model.explain([np.nan]).conditions == {"x": "x is missing"}


def test_explain_takes_a_row_in_any_form():
    X, y = mixed_table()
    model = DecisionTreeClassifier(engine="array").fit(X, y)
    for index in range(12):
        row, expected = X.iloc[index], model.explain(X.iloc[[index]])
        assert expected.leaf == model.apply(X)[index]
        assert expected.prediction == model.predict(X)[index]
        for form in row, row[::-1], row.to_dict(), list(row), row.to_numpy(), pl.from_pandas(X)[index]:
            assert model.explain(form) == expected
    with pytest.raises(ValueError, match="one row"):
        model.explain(X)
    with pytest.raises(ValueError, match="'size'"):
        model.explain(X.iloc[0].drop("size"))


def test_explain_sparse_row_and_several_outputs():
    X = sparse.csr_array(np.eye(2))
    found = DecisionTreeRegressor().fit(X, [[1, 2], [3, 4]]).explain(X[[1]])
    assert (found.prediction, found.counts) == ([3, 4], None)
    found = DecisionTreeClassifier().fit(X, [[1, 2], [3, 4]]).explain(X[0])
    assert found.counts == [{1: 1, 3: 0}, {2: 1, 4: 0}]


@pytest.mark.parametrize(
    ("column", "rule"),
    [
        (pd.cut([3, 50], [0, 5, 100]), 'x > "(0, 5]"'),
        (pd.period_range("2024-01", periods=2, freq="M"), "x > 2024-01-16"),
    ],
)
def test_explain_a_row_that_holds_an_interval_or_a_period(column, rule):
    X = pd.DataFrame({"x": column, "constant": 0})
    model = DecisionTreeClassifier().fit(X, ["no", "yes"])
    assert model.explain(X.iloc[1]).conditions == {"x": rule}
    assert model.predict(X.astype(object)).tolist() == ["no", "yes"]


@pytest.mark.parametrize(("labels", "shown"), [([2020, 2021], "2021"), ([1, 2], "2"), ([0, 1], "feature_1")])
def test_column_labels_that_are_not_strings(labels, shown):
    model = DecisionTreeClassifier().fit(pd.DataFrame([[0, 0], [0, 1]], columns=labels), [0, 1])
    assert export_text(model).startswith(f"|--- {shown} <= 0.50")
