"""Forests under joblib's Dask backend, on a local cluster of worker processes."""

import os
import time
from contextlib import nullcontext

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from draws import assert_same_tree
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from gputree import RandomForestClassifier
from gputree.estimators import cluster, forests

dask = pytest.importorskip("dask")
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
        # Or the cluster closes a restarted worker that is down again 15 s after an earlier death.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=120)
    # A nanny gives up on a worker that dies as it starts.
    for nanny in cluster_client.cluster.workers.values():
        cluster_client.sync(nanny.process.running.wait)
    return cluster_client


def watch(client, folder, doomed=(), fatal_copies=()):
    """Have the workers note each job received and each tree grown.

    A doomed one exits in its second batch. ``fatal_copies`` numbers the jobs whose receiver exits.
    """

    def install(dask_worker):
        from gputree.estimators.job import Job

        grow = Job.plain_grow = getattr(Job, "plain_grow", Job.grow)
        batches = []

        def note(kind, count):
            with open(folder / f"{kind}-{os.getpid()}", "a") as file:
                file.write("." * count)

        def exit_now():
            note("exited", 1)
            os._exit(1)

        def receive(job, state):
            note("received", 1)
            if sum(path.stat().st_size for path in folder.glob("received-*")) in fatal_copies:
                exit_now()
            vars(job).update(state)

        def grow_or_exit(job, seeds, *args):
            batches.append(seeds)
            if len(batches) == 2 and dask_worker.address in doomed:
                exit_now()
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
        assert not one.tree_.value.flags.writeable and not one.tree_.threshold.flags.writeable


def test_workers_share_the_trees_and_receive_the_table_once(client, tmp_path):
    notes = watch(client, tmp_path)
    assert_fits_as_it_does_locally(client)
    assert notes("received") == [1, 1]
    assert len(notes("grown")) == 2 and sum(notes("grown")) == 12


def test_replica_reduction_between_batches_costs_no_transfer(client, tmp_path, monkeypatch):
    def reduce_replicas(_):
        client.amm.run_once()
        time.sleep(0.2)  # for the workers to obey

    monkeypatch.setattr(forests, "progress_bar", lambda *_: nullcontext(reduce_replicas))
    notes = watch(client, tmp_path)
    with joblib.parallel_config(backend="dask", client=client):
        clone(FOREST).fit(X, y)
    assert notes("received") == [1, 1]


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


@pytest.mark.parametrize("copy", [1, 2], ids=["from the client", "from another worker"])
def test_a_worker_killed_while_it_receives_the_table(client, tmp_path, copy):
    notes = watch(client, tmp_path, fatal_copies=[copy])
    assert_fits_as_it_does_locally(client)
    assert notes("exited") == [1]


def test_a_worker_killed_before_its_trees_are_fetched(client, monkeypatch):
    fetch, killed = distributed.Future.result, []

    def kill_then_fetch(future, *args, **options):
        if not killed:
            killed.extend(client.who_has([future])[future.key])
            psutil.Process(client.run(os.getpid, workers=killed)[killed[0]]).kill()
        return fetch(future, *args, **options)

    monkeypatch.setattr(distributed.Future, "result", kill_then_fetch)
    assert_fits_as_it_does_locally(client)
    assert len(killed) == 1


def test_a_table_that_kills_every_worker_is_an_error(client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_SENDS", 2)
    watch(client, tmp_path, fatal_copies=[1, 2])
    with pytest.raises(RuntimeError, match="lost the table 2 times"):
        assert_fits_as_it_does_locally(client)
