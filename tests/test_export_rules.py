"""model.rules()."""

import re

import numpy as np
import pandas as pd
import pytest
from samples import chain, mixed_table
from sklearn.exceptions import NotFittedError

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor


def table(seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": random.normal(size=200),
            "whole": random.integers(9, size=200),
            "city": random.choice([*"abcdefghij"], 200),
            "plan": random.choice([*"pqrst"], 200),
        }
    )
    for name in "x", "city":
        X[name] = X[name].mask(random.random(200) < 0.15)
    return X, random.integers(3, size=200)


def meets(rule, X):
    """Read a rule as a person would, and say which rows meet it."""
    met, names = np.ones(len(X), bool), []
    for clause in rule.split(" and "):
        test = clause.strip("()").removesuffix(" or missing")
        names.append(name := re.search("|".join(X.columns), test)[0])
        column = X[name]
        if test.endswith("missing"):
            passes = column.isna() ^ ("not" in test)
        elif match := re.fullmatch(r"\w+ (=|in|!=|not in) \{?([\w, ]+)\}?", test):
            passes = column.notna() & (column.isin(match[2].split(", ")) == (match[1] in ("=", "in")))
        else:
            passes = X.eval(test)
        met &= (passes | (column.isna() & ("or missing" in clause))).to_numpy()
    assert len(names) == len(set(names))
    return met


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("merge_leaves", [False, True])
def test_each_rule_picks_out_the_training_rows_of_its_leaf(seed, merge_leaves):
    X, y = table(seed)
    model = DecisionTreeClassifier(min_samples_leaf=4, category_penalty=0, engine="array").fit(X, y)
    rules, paths, predicted = model.rules(merge_leaves=merge_leaves), model.decision_path(X), model.predict(X)
    assert (len(rules) < model.get_n_leaves()) == merge_leaves
    assert sum(rule["support"] for rule in rules) == len(X)
    for rule in rules:
        rows = meets(rule["rule"], X)
        assert (rows == paths[:, [rule["leaf"]]].toarray()[:, 0]).all()
        assert (rule["support"], rule["share"]) == (rows.sum(), rows.mean())
        assert set(predicted[rows]) == {rule["prediction"]}
        assert rule["rate"] == pytest.approx((y[rows] == rule["prediction"]).mean())
        assert rule["rate_2"] == pytest.approx((y[rows] == 2).mean())
        assert not re.search(r"(whole|plan)[^()]* or missing", rule["rule"])


def test_conditions_merge_and_missing_values_are_mentioned_where_they_were_seen():
    X = pd.DataFrame({"x": [0, 1, 2, 3, 4, 5, np.nan]})
    rules = DecisionTreeClassifier().fit(X, [*"aaabbca"]).rules(feature_names=["age"])
    assert [rule["rule"] for rule in rules] == ["age <= 2.5 or missing", "2.5 < age <= 4.5", "age > 4.5"]
    assert "missing" not in str(DecisionTreeClassifier().fit(X[:6], [*"aaabbc"]).rules())


def test_a_forests_rules_give_its_predictions():
    X, y = table(0)
    forest = RandomForestRegressor(
        3, max_depth=3, bootstrap=False, max_features=2, random_state=0, engine="array"
    )
    rules = pd.DataFrame(forest.fit(X, y).rules())
    assert list(rules) == ["tree", "leaf", "rule", "support", "share", "prediction"]
    total = sum(meets(rule.rule, X) * rule.prediction for rule in rules.itertuples())
    np.testing.assert_allclose(total / 3, forest.predict(X))
    assert [set(leaves) for _, leaves in rules.groupby("tree").leaf] == list(map(set, forest.apply(X).T))


def test_share_counts_weight_and_support_counts_rows():
    rules = DecisionTreeRegressor().fit([[0], [0], [1]], [1, 4, 9], [2, 1, 9]).rules()
    assert [(rule["support"], rule["share"], rule["prediction"]) for rule in rules] == [
        (2, 0.25, 2),
        (1, 0.75, 9),
    ]


def test_several_outputs_and_a_lone_leaf():
    (rule,) = DecisionTreeClassifier().fit([[0]] * 4, [[*"ac"], [*"ad"], [*"ad"], [*"bd"]]).rules()
    assert (rule["rule"], rule["prediction"], rule["rate"]) == ("always", ["a", "d"], [0.75, 0.75])
    assert DecisionTreeRegressor().fit([[0], [1]], [[1, 2], [3, 4]]).rules()[1]["prediction"] == [3, 4]


def test_every_kind_of_column_is_worded_as_explain_words_it():
    X, y = mixed_table()
    model = DecisionTreeClassifier(engine="array").fit(X := X.dropna(), y[X.index])
    rules = {rule["leaf"]: rule["rule"] for rule in model.rules()}
    for why in (model.explain(X.iloc[[row]]) for row in range(10)):
        assert rules[why.leaf] == " and ".join(why.conditions.values())


def test_a_deep_trees_rules_are_short():
    rules = chain().rules()
    assert len(rules) == 5000
    assert max(len(rule["rule"]) for rule in rules) == len("4997.5 < feature_0 <= 4998.5")


def test_bad_arguments_are_named():
    with pytest.raises(NotFittedError):
        DecisionTreeClassifier().rules()
    for name, value in ("decimals", -1), ("feature_names", ["a", "b"]), ("merge_leaves", True):
        with pytest.raises(ValueError, match=name):
            DecisionTreeRegressor().fit([[0], [1]], [0, 1]).rules(**{name: value})
