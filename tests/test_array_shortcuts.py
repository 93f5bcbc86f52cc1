"""The array engine's shortcuts change no tree."""

from unittest import mock

import numpy as np
import pytest
from draws import assert_same_trees
from problems import grow
from test_cuda_path import grow_on_strict_device

from gputree.growth.array import amounts, bands, finder, shortlist
from gputree.problem import Rules, Table, Target


def on_the_host(problem):
    return grow(problem, engine="array", device="cpu")


def many_classes(seed, **rules):
    """With missing values, repeated columns, and no weights, whole ones or very uneven ones."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(200, 2))[:, [0, 1, 0]].round(2)
    values[rng.random(200) < 0.1, 1] = np.nan
    weights = [None, rng.integers(1, 4, 200).astype(float), rng.random(200) ** 20][seed % 3]
    target = Target(rng.permutation(200).astype(np.int32)[:, None] % 30, (30,))
    return Table(values, np.zeros(3, np.int64)), target, Rules(**rules), weights


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("seed", range(6))
def test_a_shortlist_keeps_the_best_threshold(criterion, seed):
    problem = many_classes(seed, criterion=criterion, max_depth=3, min_samples_leaf=1 + 20 * (seed // 3))
    with mock.patch.object(finder, "may_shortlist", return_value=False):
        expected = on_the_host(problem)
    with mock.patch.object(shortlist, "_terms", wraps=shortlist._terms) as estimates:
        assert_same_trees(on_the_host(problem), expected)
    assert estimates.called


def test_bands_of_nodes_find_the_same_splits(monkeypatch):
    problem = many_classes(1, criterion="gini", max_features=2)
    expected = on_the_host(problem)
    for module in bands, finder:
        monkeypatch.setattr(module, "LEAST_CELLS", 1)
    assert_same_trees(on_the_host(problem), expected)


@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "gini"])
@pytest.mark.parametrize("random_splits", [False, True])
def test_outputs_in_batches_sum_as_one_at_a_time(criterion, random_splits, monkeypatch):
    rng = np.random.default_rng(0)
    values, outputs = np.column_stack([rng.random(30), np.arange(30) % 4]), rng.random((30, 20))
    target = Target((3 * outputs).astype(np.int32), (3,) * 20) if criterion == "gini" else Target(outputs)
    rules = Rules(criterion, max_depth=2, random_splits=random_splits)
    problem = Table(values, np.array([0, 4])), target, rules, rng.random(30)
    monkeypatch.setattr(amounts, "BATCH_ELEMENTS", 0)
    expected = on_the_host(problem)
    for elements, grower in (200, on_the_host), (1 << 15, grow_on_strict_device):
        monkeypatch.setattr(amounts, "BATCH_ELEMENTS", elements)
        assert_same_trees(grower(problem), expected)
