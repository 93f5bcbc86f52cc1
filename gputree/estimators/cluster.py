"""Growing a forest's trees on the Dask cluster behind joblib's active backend."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import Any

import joblib

from gputree.engines import Grown
from gputree.estimators.job import Job
from gputree.growth.engine import Progress
from gputree.problem import Problem
from gputree.runtime import devices
from gputree.runtime.joblib_internals import DaskBackend, active_dask_backend

# Every batch ranks the table anew, so batches are few: enough for quick workers to relieve slow ones.
_BATCHES_PER_WORKER = 3
_SENDS = 3  # the table is sent again only when every worker that held it has died


def dask_backend() -> DaskBackend | None:
    """joblib's Dask backend if it is active, unless this already is one of the cluster's tasks."""
    if not (backend := active_dask_backend()):
        return None
    from distributed import get_worker

    with suppress(ValueError):
        get_worker()
        return None
    return backend


def grow_on_cluster(backend: DaskBackend, job: Job, seeds: Sequence[int], progress: Progress) -> Grown:
    """This uses the backend's client, since ``joblib.Parallel`` cannot resend data that a worker loses."""
    table, target, rules, weights = job.problem
    table = replace(table, values=devices.move(table.values, "cpu"))
    target = replace(target, values=devices.move(target.values, "cpu"))
    job = replace(job, problem=Problem(table, target, rules, devices.move(weights, "cpu")))
    done: dict[int, Grown] = {}  # by the position of the batch's first tree
    n_threads = joblib.effective_n_jobs(-1)  # waits for a first worker
    n_workers = max(1, len(backend.client.nthreads()))
    size = math.ceil(max(len(seeds) / _BATCHES_PER_WORKER, n_threads) / n_workers)
    batches = {start: seeds[start : start + size] for start in range(0, len(seeds), size)}
    for sends_left in reversed(range(_SENDS)):
        waiting = {start: batch for start, batch in batches.items() if start not in done}
        try:
            for start, grown in _run_batches(backend, job, waiting):
                done[start] = grown
                progress(len(done) / len(batches))
            break
        except CancelledError:
            if not sends_left:
                raise
            joblib.effective_n_jobs(-1)
    return done[0]._replace(trees=[tree for start in batches for tree in done[start].trees])


def _run_batches(
    backend: DaskBackend, job: Job, waiting: dict[int, Sequence[int]]
) -> Iterator[tuple[int, Grown]]:
    """Hand each worker one batch at a time, which it grows with all its threads."""
    from distributed import as_completed

    client, finishing = backend.client, as_completed(loop=backend.client.loop)
    shared, given = client.scatter(job, broadcast=True, hash=False), backend.submit_options
    running: dict[Any, tuple[int, str]] = {}
    try:
        while waiting or running:
            idle = client.nthreads().keys() - {worker for _, worker in running.values()}
            for worker, start in zip(idle, list(waiting), strict=False):
                # If the worker dies, Dask moves the batch to another.
                options = {"workers": worker, "allow_other_workers": True, "pure": False, **given}
                future = client.submit(_grow_batch, shared, waiting.pop(start), **options)
                running[future] = start, worker
                finishing.add(future)
            if not running:
                raise CancelledError("The Dask cluster has lost all its workers.")
            future = next(finishing)
            yield running.pop(future)[0], future.result()
    finally:
        client.cancel([*running, shared])


def _grow_batch(job: Job, seeds: Sequence[int]) -> Grown:
    from distributed import get_worker

    return job.grow(seeds, get_worker().state.nthreads)
