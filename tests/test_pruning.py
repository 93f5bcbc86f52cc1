"""Cost-complexity pruning, against scikit-learn and against every possible subtree."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from draws import CRITERIA, assert_same_tree, draw_problem, seeded
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeRegressor as Reference

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor, save
from gputree.growth.pruning import WeakestLinks, prune, pruning_path
from gputree.tree import LEAF


def leaf_risks(tree):
    weights = tree.weighted_n_node_samples
    return [
        Fraction(impurity * weight / weights[0])
        for impurity, weight in zip(tree.impurity, weights, strict=True)
    ]


def subtrees(tree, risks, node=0):
    """(risk, leaves) of every way to prune the branch at ``node``."""
    found = [(risks[node], 1)]
    if tree.children_left[node] != LEAF:
        left, right = (
            subtrees(tree, risks, side[node]) for side in (tree.children_left, tree.children_right)
        )
        found += [(one[0] + other[0], one[1] + other[1]) for one in left for other in right]
    return found


def total_risk(tree):
    return float(sum(np.array(leaf_risks(tree))[tree.children_left == LEAF]))


@pytest.mark.parametrize("weights", ["none", "fractional"])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_pruned_tree_is_the_best_subtree(criterion, weights):
    rng = seeded(criterion, weights)
    for _ in range(3):
        tree = draw_problem(rng, criterion, 60, weights, max_depth=4).fit(engine="array").tree_
        candidates = subtrees(tree, leaf_risks(tree))
        alphas, impurities = pruning_path(tree)
        assert alphas[0] == 0 and (np.diff(alphas) >= 0).all()
        for alpha in rng.permutation(np.concatenate([alphas * 0.999, alphas * 1.001]))[:12]:
            if alpha > 0:
                risk, leaves = min(
                    candidates, key=lambda each: (each[0] + Fraction(alpha) * each[1], each[1])
                )
                pruned = prune(tree, alpha)
                assert (pruned.n_leaves, total_risk(pruned)) == (leaves, pytest.approx(float(risk)))
        for alpha in alphas[alphas > 0]:  # an alpha from the path removes its own branch, and its ties
            expected = impurities[alphas <= alpha * (1 + 1e-12)][-1]
            assert total_risk(prune(tree, alpha)) == pytest.approx(expected)
        assert prune(tree, alphas[-1]).node_count == 1


def test_the_path_and_the_trees_are_scikit_learns(backend):
    rng = np.random.default_rng(0)
    X = rng.permutation(300).reshape(-1, 1).astype(float)
    y, weights = np.sin(X[:, 0] / 20) + rng.normal(size=300), rng.uniform(1, 2, 300)
    model = DecisionTreeRegressor(ccp_alpha=9, **backend)
    found, expected = (each.cost_complexity_pruning_path(X, y, weights) for each in (model, Reference()))
    assert not hasattr(model, "tree_")
    np.testing.assert_allclose(found.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    np.testing.assert_allclose(found.impurities, expected.impurities, atol=1e-12)
    for alpha in expected.ccp_alphas[[40, 120, -5]] * 1.00001:
        ours = model.set_params(ccp_alpha=alpha).fit(X, y, weights).tree_
        reference = Reference(ccp_alpha=alpha).fit(X, y, weights).tree_
        for name in ["children_left", "children_right", "feature", "threshold", "value", "max_depth"]:
            np.testing.assert_allclose(getattr(ours, name), getattr(reference, name), err_msg=name)


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-200, 0), (2.0**200, 0), (1, 1e12)])
def test_pruning_follows_the_scale_of_the_target(scale, offset):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(200, 1)), rng.integers(100, size=200)
    expected = DecisionTreeRegressor(ccp_alpha=5).fit(X, y).tree_
    found = DecisionTreeRegressor(ccp_alpha=5 * scale**2).fit(X, y * scale + offset).tree_
    assert 5 < expected.n_leaves < 100
    np.testing.assert_array_equal(found.threshold, expected.threshold)


def test_an_outlier_does_not_hide_a_small_branch():
    X, y = np.arange(5).reshape(-1, 1), [0, 0, 1e-6, 1e-6, 1e15]
    alphas = DecisionTreeRegressor().cost_complexity_pruning_path(X, y).ccp_alphas
    np.testing.assert_allclose(alphas, [0, 2e-13, 1.6e29])
    leaves = [
        DecisionTreeRegressor(ccp_alpha=alpha).fit(X, y).get_n_leaves() for alpha in [1e-13, *alphas[1:]]
    ]
    assert leaves == [3, 2, 1]


def test_a_split_without_gain_lives_on_its_childrens():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    path = DecisionTreeClassifier().cost_complexity_pruning_path(X, y)
    np.testing.assert_allclose([path.ccp_alphas, path.impurities], [[0, 1 / 6], [0, 0.5]])
    assert [DecisionTreeClassifier(ccp_alpha=each).fit(X, y).get_n_leaves() for each in (0.16, 0.17)] == [
        4,
        1,
    ]


def test_a_lone_leaf():
    model = DecisionTreeClassifier(ccp_alpha=1).fit([[0], [0]], [0, 1])
    assert (model.get_depth(), model.feature_importances_.tolist()) == (0, [0])
    assert [each.tolist() for each in pruning_path(model.tree_)] == [[0], [0.5]]


def test_subset_splits_and_missing_values_still_route_after_pruning():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"kind": rng.choice(list("abcdefghij"), 400), "size": rng.normal(size=400)})
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    model = DecisionTreeRegressor(ccp_alpha=0.005, category_penalty=0)
    tree = model.fit(frame, rng.normal(size=400)).tree_
    assert np.isnan(tree.threshold).sum() > 3 and tree.n_leaves < 100
    np.testing.assert_array_equal(np.diff(tree.category_offsets) > 0, np.isnan(tree.threshold))
    np.testing.assert_array_equal(model.decision_path(frame).toarray().sum(axis=0), tree.n_node_samples)


def test_a_forest_prunes_each_tree():
    X, y = np.random.default_rng(3).normal(size=(2, 100, 1))
    full, pruned = (RandomForestRegressor(3, random_state=0, ccp_alpha=each).fit(X, y) for each in (0, 0.02))
    for before, after in zip(full, pruned, strict=True):
        assert after.get_n_leaves() < before.get_n_leaves()
        assert_same_tree(after.tree_, prune(before.tree_, 0.02))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_weakest_links_are_those_that_pruning_cuts(criterion):
    tree = draw_problem(seeded("links", criterion), criterion, 300).fit(engine="array").tree_
    links = WeakestLinks(tree)
    typical = links.typical_alphas(0.0, beyond=np.inf)
    alphas = np.concatenate([typical, links.alphas])[:: 1 + tree.n_leaves // 30]
    assert (tree.n_leaves - links.n_collapsed(alphas)).tolist() == [prune(tree, a).n_leaves for a in alphas]
    assert (np.diff(links.n_collapsed(typical)) > 0).all() and len(typical) > 5


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, RandomForestRegressor])
def test_pruning_a_model_equals_a_refit(kind, tmp_path):
    rng = np.random.default_rng(4)
    X = pd.DataFrame({"kind": rng.choice(list("abcdef"), 120), "size": rng.normal(size=120)})
    X, y = X.mask(rng.random(X.shape) < 0.1), X["size"] + (X["kind"] < "c") + rng.normal(size=120)
    model = kind(*[3] * kind._is_forest, random_state=0, ccp_alpha=0.002, engine="array").fit(X, y)
    before = model.predict(X)
    for alpha in 0.002, 0.03, 9:
        save(model.prune(alpha), tmp_path / "pruned")
        save(refit := clone(model).set_params(ccp_alpha=alpha).fit(X, y), tmp_path / "refit")
        assert (tmp_path / "pruned").read_bytes() == (tmp_path / "refit").read_bytes()
        np.testing.assert_array_equal(model.prune(alpha).predict(X), refit.predict(X))
    np.testing.assert_array_equal(model.predict(X), before)
    with pytest.raises(ValueError, match=r"below the 0\.002 that this model was already pruned with"):
        model.prune(0.001)
    for alpha in -1, np.nan, np.inf, "0.1", None:
        with pytest.raises(ValueError, match="ccp_alpha must be a finite number"):
            model.prune(alpha)
    with pytest.raises(NotFittedError):
        kind().prune(0.1)


def test_a_pruned_forest_has_no_out_of_bag_figures_until_it_sees_the_rows():
    X, y = np.random.default_rng(5).normal(size=(2, 40, 1))
    forest = RandomForestRegressor(25, random_state=0, oob_score=True, engine="array").fit(X, y)
    pruned = forest.prune(0.05)
    assert hasattr(forest, "oob_score_") and not [name for name in vars(pruned) if name.endswith("score_")]
    assert not hasattr(pruned, "oob_prediction_")
    with pytest.warns(UserWarning, match="does not fit new trees"):
        pruned.set_params(warm_start=True).fit(X, y)
    assert pruned.oob_score_ == forest.set_params(ccp_alpha=0.05).fit(X, y).oob_score_
