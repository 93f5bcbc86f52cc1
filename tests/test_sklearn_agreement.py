"""Where no two splits tie, and float32 holds the table, the tree is scikit-learn's."""

import numpy as np
import pytest
import sklearn.tree
from draws import CLASSIFICATION, CRITERIA, draw_problem, seeded
from scipy import sparse

OPTIONS = {
    "defaults": {},
    "missing": {"missing": 0.1},
    "outputs": {"n_outputs": 2},
    "sparse": {"columns": ["mostly_zero"], "layout": sparse.csc_array},
    "few_values": {"columns": ["few", "binary"]},
    "min_samples_split": {"min_samples_split": 0.2},
    "min_weight_fraction_leaf": {"min_weight_fraction_leaf": 0.08},
    "min_impurity_decrease": {"min_impurity_decrease": 0.01},
    "max_leaf_nodes": {"max_leaf_nodes": 9},
    "ccp_alpha": {"ccp_alpha": 0.003},
    "monotonic": {"monotonic_cst": [1, -1, 0, 0], "n_classes": 2},
}


def depth_first(tree):
    order, stack = [], [0]
    while stack:
        order.append(node := stack.pop())
        if tree.children_left[node] >= 0:
            stack += [tree.children_right[node], tree.children_left[node]]
    return order


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("weights", ["none", "fractional"])
def test_same_tree(backend, criterion, option, weights):
    # Large, noisy nodes leave no ties. Absolute error has them even so, unless weights are fractional.
    options = {"columns": ["normal"], "n_features": 4, "n_classes": 5, "noise": 2}
    options |= {"max_depth": 4, "min_samples_leaf": 40}
    if criterion == "absolute_error" and weights == "none":
        options["max_depth"] = 2
    problem = draw_problem(seeded(criterion, option), criterion, 1500, weights, **options | OPTIONS[option])
    X = problem.X = problem.X.astype(np.float32)
    kind = "DecisionTreeClassifier" if criterion in CLASSIFICATION else "DecisionTreeRegressor"
    theirs = getattr(sklearn.tree, kind)(**problem.params).fit(X, problem.y, problem.sample_weight)
    ours, order = problem.fit(**backend), depth_first(theirs.tree_)

    assert ours.get_n_leaves() == theirs.get_n_leaves() > 1
    assert ours.get_depth() == theirs.get_depth()
    for name in ("feature", "threshold", "n_node_samples"):
        np.testing.assert_array_equal(getattr(ours.tree_, name), getattr(theirs.tree_, name)[order], name)
    for name in ("value", "impurity", "weighted_n_node_samples"):
        found, expected = getattr(ours.tree_, name), getattr(theirs.tree_, name)[order]
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12, err_msg=name)
    if weights == "none":  # for values never seen missing, scikit-learn counts rows and ignores weights
        splits = ours.tree_.feature >= 0
        sides = ours.tree_.missing_go_to_left, theirs.tree_.missing_go_to_left[order]
        np.testing.assert_array_equal(sides[0][splits], sides[1][splits])
    np.testing.assert_array_equal(np.take(order, ours.apply(X)), theirs.apply(X))
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
