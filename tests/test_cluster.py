"""Forests under joblib's Dask backend, on a local cluster of worker processes."""

import os

import joblib
import numpy as np
import pandas as pd
import pytest
from draws import assert_same_tree
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from gputree import RandomForestClassifier

distributed = pytest.importorskip("distributed")

rng = np.random.default_rng(0)
X = pd.DataFrame({"size": rng.normal(size=300), "kind": rng.choice(list("abcde"), 300)})
y = np.where(X["size"] + rng.normal(size=300) > 0, "yes", "no")
FOREST = RandomForestClassifier(12, max_depth=4, class_weight="balanced", random_state=0, engine="array")


@pytest.fixture(scope="module")
def cluster_client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=120)
    return cluster_client


def watch(client, folder, doomed=()):
    """Have the workers note each job received and each tree grown. A doomed one exits in its second batch."""

    def install(dask_worker):
        from gputree.estimators.job import Job

        grow = Job.plain_grow = getattr(Job, "plain_grow", Job.grow)
        batches = []

        def note(kind, count):
            with open(folder / f"{kind}-{os.getpid()}", "a") as file:
                file.write("." * count)

        def receive(job, state):
            note("received", 1)
            vars(job).update(state)

        def grow_or_exit(job, seeds, *args):
            batches.append(seeds)
            if len(batches) == 2 and dask_worker.address in doomed:
                note("exited", 1)
                os._exit(1)
            note("grown", len(seeds))
            return grow(job, seeds, *args)

        Job.__setstate__, Job.grow = receive, grow_or_exit

    client.run(install)
    return lambda kind: [path.stat().st_size for path in folder.glob(f"{kind}-*")]


def assert_fits_as_it_does_locally(client):
    with joblib.parallel_config(backend="dask", client=client):
        found = clone(FOREST).fit(X, y)
    for one, other in zip(found, clone(FOREST).fit(X, y), strict=True):
        assert_same_tree(one.tree_, other.tree_)


def test_workers_share_the_trees_and_receive_the_table_once(client, tmp_path):
    notes = watch(client, tmp_path)
    assert_fits_as_it_does_locally(client)
    assert notes("received") == [1, 1]
    assert len(notes("grown")) == 2 and sum(notes("grown")) == 12


def test_one_job_stays_local(client, tmp_path):
    notes = watch(client, tmp_path)
    with joblib.parallel_config(backend="dask", client=client):
        assert len(clone(FOREST).set_params(n_jobs=1).fit(X, y)) == 12
    assert notes("grown") == []


def test_a_forest_inside_a_task_grows_where_it_is(client, tmp_path):
    notes = watch(client, tmp_path)
    with joblib.parallel_config(backend="dask", client=client):
        scores = cross_val_score(FOREST, X, y, cv=2, n_jobs=-1, error_score="raise")
    np.testing.assert_array_equal(scores, cross_val_score(FOREST, X, y, cv=2))
    assert notes("received") == [] and sum(notes("grown")) == 24


@pytest.mark.parametrize("n_killed", [1, 2])
def test_workers_killed_mid_fit(client, tmp_path, n_killed):
    notes = watch(client, tmp_path, doomed=list(client.nthreads())[:n_killed])
    assert_fits_as_it_does_locally(client)
    assert len(notes("exited")) == n_killed
