"""The oracle accepts right trees that gputree did not grow, and rejects wrong ones for the right reason."""

import dataclasses

import numpy as np
import pytest
import sklearn.tree
from draws import CLASSIFICATION, CRITERIA, OPTIONS, draw_problem, seeded
from oracle import Judge, WrongTree, check_tree


def grown(criterion, **options):
    problem = draw_problem(seeded("oracle"), criterion, 40, "whole", columns=["normal"], **options)
    model = problem.fit(engine="array")
    problem.check(model)
    return problem, model


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("option", ["defaults", "max_features", "max_leaf_nodes", "min_samples_leaf"])
def test_accepts_scikit_learn_on_easy_data(criterion, option):
    problem = draw_problem(seeded(option), criterion, 30, **OPTIONS[option])
    X = problem.X.astype(np.float32)
    kind = "DecisionTreeClassifier" if criterion in CLASSIFICATION else "DecisionTreeRegressor"
    model = getattr(sklearn.tree, kind)(**problem.params).fit(X, problem.y)
    judge = Judge(model, X, problem.y)
    judge.check_statistics = lambda node: None  # scikit-learn gives a pure node a rounding error for impurity
    judge.check_growth()
    assert len(judge.nodes) > 2


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    ("field", "change", "complaint"),
    [
        ("n_node_samples", lambda count: count + 1, "row count"),
        ("weighted_n_node_samples", lambda weight: weight * (1 + 1e-10), "weight is"),
        ("impurity", lambda impurity: impurity * (1 + 1e-7), "impurity is"),
        ("value", lambda value: value * (1 + 1e-10), "value is"),
        ("threshold", lambda threshold: np.nextafter(threshold, np.inf), "not the midpoint"),
        ("threshold", lambda threshold: 1e9, "a child is empty"),
        ("missing_go_to_left", lambda side: 1 - side, "follow the wrong child"),
        ("saw_missing", np.logical_not, "misreports missing"),
        ("gap", lambda gap: gap[::-1], "gap is"),
    ],
)
def test_rejects_one_wrong_number(criterion, field, change, complaint):
    problem, model = grown(criterion, max_depth=3)
    node = np.flatnonzero(model.tree_.children_left > 0)[-1]
    array = getattr(model.tree_, field).copy()
    array[node] = change(array[node])
    model.tree_ = dataclasses.replace(model.tree_, **{field: array})
    with pytest.raises(WrongTree, match=f"node {node}: .*{complaint}"):
        problem.check(model)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    ("used", "claimed", "complaint"),
    [
        ({"max_depth": 1}, {"max_depth": 2}, "should have been split"),
        ({"max_depth": 2}, {"max_depth": 1}, "should be a leaf"),
        ({}, {"min_samples_split": 12}, "should be a leaf"),
        ({}, {"min_samples_leaf": 4}, "not allowed"),
        ({}, {"min_weight_fraction_leaf": 0.2}, "not allowed"),
        ({"n_classes": 2}, {"monotonic_cst": [1, 1, 1]}, "not allowed|value is"),
        ({}, {"min_impurity_decrease": 0.2}, "too small"),
        ({"min_impurity_decrease": 0.2}, {"min_impurity_decrease": 0.0}, "should have been split"),
        ({"min_samples_leaf": 20}, {"min_samples_leaf": 1}, "not optimal"),
        ({"max_features": 1}, {"max_features": 3}, "not optimal"),
        ({"splitter": "random"}, {"splitter": "best"}, "not optimal|not the midpoint"),
        ({"max_leaf_nodes": 4}, {"max_leaf_nodes": 3}, "too many leaves"),
        ({"max_leaf_nodes": 3}, {"max_leaf_nodes": 4}, "should have been split"),
    ],
)
def test_rejects_a_tree_grown_by_other_rules(criterion, used, claimed, complaint):
    problem, model = grown(criterion, **used)
    with pytest.raises(WrongTree, match=complaint):
        problem.check(model.set_params(**claimed))


def test_rejects_breadth_first_growth_for_a_leaf_budget():
    X, y = np.arange(8.0)[:, None], np.array([0, 0, 1, 1, 1000, 1100, 1300, 1400.0])
    model = sklearn.tree.DecisionTreeRegressor(max_depth=2).fit(X, y)
    with pytest.raises(WrongTree, match="not best first"):
        Judge(model.set_params(max_depth=None, max_leaf_nodes=4), X, y).check_growth()


def test_rejects_a_split_that_is_barely_second_best():
    X, y = np.arange(3.0)[:, None], np.array([0, 1, 2 + 1e-10])
    problem = dataclasses.replace(grown("squared_error", max_depth=1)[0], X=X, y=y, sample_weight=None)
    model = dataclasses.replace(problem, y=np.array([0, 1, 2 - 1e-10])).fit(engine="array")
    judge = Judge(model, X, y)
    judge.check_statistics = lambda node: None
    with pytest.raises(WrongTree, match="not optimal"):
        judge.check_growth()


def test_rejects_a_poor_subset_of_categories():
    X, y = np.arange(4.0)[:, None], np.array([0, 5, 6, 1.0])
    model = grown("squared_error")[1].set_params(categorical_features=[0], min_samples_leaf=2)
    check_tree(model.fit(X, y), X, y)
    y[0] = -100  # alone on one side is now best, but min_samples_leaf forbade it
    with pytest.raises(WrongTree, match="not optimal"):
        check_tree(model.fit(X, y).set_params(min_samples_leaf=1), X, y)
