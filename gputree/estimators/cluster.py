"""Growing a forest's trees on the Dask cluster behind joblib's active backend."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import Any

import joblib

from gputree import devices
from gputree.engines import Grown
from gputree.estimators.job import Job, Progress

# Every batch ranks the table anew, so batches are few: enough for quick workers to relieve slow ones.
_BATCHES_PER_WORKER = 3
_SENDS = 3  # the table is sent again only when every worker that held it has died


def dask_backend() -> Any | None:
    """joblib's Dask backend if it is active, unless this already is one of the cluster's tasks."""
    backend = joblib.parallel.get_active_backend()[0]
    if type(backend).__name__ != "DaskDistributedBackend":  # importing the class would import Dask
        return None
    from distributed import get_worker

    with suppress(ValueError):
        get_worker()
        return None
    return backend


def grow_on_cluster(backend: Any, job: Job, seeds: Sequence[int], progress: Progress) -> Grown:
    """Hand each worker one batch at a time, which it grows with all its threads.

    This uses the backend's client rather than ``joblib.Parallel``, which sends data to one worker only and
    cannot send it again if that worker dies.
    """
    from distributed import wait

    client = backend.client
    backend.effective_n_jobs(-1)  # waits for a first worker
    job = replace(
        job,
        table=replace(job.table, values=devices.move(job.table.values, "cpu")),
        target=replace(job.target, values=devices.move(job.target.values, "cpu")),
        weights=devices.move(job.weights, "cpu"),
    )
    threads = client.nthreads()
    size = max(math.ceil(len(seeds) / (_BATCHES_PER_WORKER * len(threads))), min(threads.values()))
    starts = range(0, len(seeds), size)
    done: dict[int, Grown] = {}

    def grow_the_rest() -> None:
        waiting = deque(start for start in starts if start not in done)
        running: dict[Any, tuple[int, str]] = {}
        shared = client.scatter(job, broadcast=True, hash=False)
        try:
            while waiting or running:
                busy = {worker for _, worker in running.values()}
                for worker in client.nthreads().keys() - busy or ([] if running else [None]):
                    if waiting:
                        start = waiting.popleft()
                        options = {"workers": worker, "allow_other_workers": bool(worker), "pure": False}
                        batch = seeds[start : start + size]
                        future = client.submit(_grow_batch, shared, batch, **options | backend.submit_kwargs)
                        running[future] = start, worker
                for future in wait(list(running), return_when="FIRST_COMPLETED").done:
                    done[running[future][0]] = future.result()
                    del running[future]
                    if progress:
                        progress(len(done) / len(starts))
        finally:
            client.cancel([*running, shared])

    for _ in range(_SENDS - 1):
        with suppress(CancelledError):
            grow_the_rest()
            break
    else:
        grow_the_rest()
    return Grown([tree for start in starts for tree in done[start].trees], done[0].engine, done[0].device)


def _grow_batch(job: Job, seeds: Sequence[int]) -> Grown:
    from distributed import get_worker

    return job.grow(seeds, get_worker().state.nthreads)
