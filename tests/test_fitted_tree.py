"""``tree_`` answers as scikit-learn's does, and cannot be written to."""

import copy
import io
import pickle
import weakref
from dataclasses import fields, replace

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor

X = np.random.default_rng(0).integers(-2, 4, (80, 3)).astype(np.float32)
FRAME = pd.DataFrame({"x": X[:, 0], "kind": np.array([*"abcdef"])[X[:, 1].astype(int)]})
Y = X[:, 0] + X[:, 1] ** 2


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("y", [X[:, 0], X[:, 1:] % [2, 3]], ids=["one output", "two"])
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_the_methods_agree_with_scikit_learns(estimator, y, container):
    model = estimator(max_depth=3, engine="array").fit(X, y)
    ours, theirs = model.tree_, model.to_sklearn().tree_
    assert ours.capacity == theirs.capacity
    for rows in map(container, (X, X[:1], X[:0])):
        for method in ("apply", "predict"):
            np.testing.assert_array_equal(*(getattr(t, method)(rows) for t in (ours, theirs)), strict=True)
        for interface in ("spmatrix", "sparray"):
            with config_context(sparse_interface=interface):
                found, expected = ours.decision_path(rows), theirs.decision_path(rows)
            assert type(found) is type(expected)
            np.testing.assert_array_equal(found.toarray(), expected.toarray(), strict=True)


def test_the_methods_take_categories_as_positions():
    model = DecisionTreeRegressor(engine="array").fit(FRAME, Y)
    codes = np.column_stack([X[:, 0], X[:, 1] % 6])
    np.testing.assert_array_equal(model.tree_.apply(codes), model.apply(FRAME))


@pytest.mark.parametrize(("rows", "fault"), [(X[:, :2], "expecting 3"), ([[0, np.inf, 0]], "infinit")])
def test_the_methods_check_their_rows(rows, fault):
    with pytest.raises(ValueError, match=fault):
        DecisionTreeRegressor(engine="array").fit(X, Y).tree_.apply(rows)


def test_a_used_tree_pickles_without_its_walkers_and_is_freed_at_once():
    tree = DecisionTreeRegressor(engine="array").fit(X, Y).tree_
    leaves = tree.apply(X)
    assert b"Predictor" not in pickle.dumps(tree)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tree)).apply(X), leaves)
    alive = weakref.ref(tree)
    del tree
    assert alive() is None


def assert_read_only(tree):
    for name in [field.name for field in fields(tree)]:
        with pytest.raises(AttributeError):
            setattr(tree, name, getattr(tree, name))
        if isinstance(array := getattr(tree, name), np.ndarray):
            with pytest.raises(ValueError, match="read-only"):
                array[...] = 0
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.setflags(write=True)
    with pytest.raises(AttributeError):
        tree.node_count = 1


def through_joblib(thing):
    joblib.dump(thing, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("ccp_alpha", [0, 0.01])
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_no_tree_can_be_written_to(estimator, ccp_alpha, tmp_path):
    model = estimator(ccp_alpha=ccp_alpha, engine="array").fit(FRAME, Y)
    gputree.save(model, tmp_path / "model")
    assert_read_only(gputree.load(tmp_path / "model").tree_)
    for _ in ("before its arrays are made", "and after"):
        for copier in (copy.copy, copy.deepcopy, through_joblib, lambda x: pickle.loads(pickle.dumps(x))):
            assert_read_only(copier(model.tree_))
        assert_read_only(model.tree_)
    assert_read_only(copy.deepcopy(model).tree_)


def test_an_edited_copy_predicts_alike_in_every_batch(backend):
    forest = RandomForestRegressor(2, random_state=0, engine="array").fit(X, Y).set_params(**backend)
    before = forest.predict(X)
    for member in forest:
        assert_read_only(member.tree_)
        value = 2 * member.tree_.value
        member.tree_ = replace(member.tree_, value=value)
        assert_read_only(member.tree_)
        value[:] = 0  # the tree has its own copy
    np.testing.assert_array_equal(forest.predict(X), 2 * before)
    np.testing.assert_array_equal(forest.set_params(engine="auto").predict(X[:1]), 2 * before[:1])
