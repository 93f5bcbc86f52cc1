"""Growing a forest's trees on the Dask cluster behind joblib's active backend."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import joblib

from gputree.engines import Grown
from gputree.estimators.job import Job
from gputree.growth.engine import Progress
from gputree.problem import Problem
from gputree.runtime import devices
from gputree.runtime.joblib_internals import DaskBackend, active_dask_backend

# Every batch ranks the table anew, so batches are few: enough for quick workers to relieve slow ones.
_BATCHES_PER_WORKER = 3
# A table too large for the workers kills each that it reaches, so sends that finish no batch are limited.
_SENDS = 5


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
    with closing(_Dispatcher(backend, job)) as dispatcher:
        for start, grown in dispatcher.run(batches):
            done[start] = grown
            progress(len(done) / len(batches))
    return done[0]._replace(trees=[tree for start in batches for tree in done[start].trees])


class _Copy(NamedTuple):
    """A worker's own future of the job, and the future of the send that it came from."""

    own: Any
    sent: Any


class _Dispatcher:
    """Hands each worker one batch at a time, which it grows with all its threads.

    The job is sent to one worker, and the others fetch it as the input of a task, since Dask's
    broadcast hangs or fails if a worker dies. Each worker then holds the job under a key of its own, since
    Dask drops the replicas of a shared key between batches.
    """

    def __init__(self, backend: DaskBackend, job: Job) -> None:
        self.client, self.options, self.job = backend.client, backend.submit_options, job
        self.sent: Any = None  # the future of the last send, until it is found lost
        self.sends_left = _SENDS
        self.held: dict[str, _Copy] = {}  # by worker
        self.running: dict[Any, tuple[int, str]] = {}  # by future: the batch and its worker

    def run(self, batches: dict[int, Sequence[int]]) -> Iterator[tuple[int, Grown]]:
        from distributed import as_completed

        waiting, finishing = deque(batches), as_completed(loop=self.client.loop)
        while waiting or self.running:
            for worker in self._idle_workers()[: len(waiting)]:
                start = waiting.popleft()
                future = self._submit(worker, _grow_batch, self._job_on(worker), batches[start])
                self.running[future] = start, worker
                finishing.add(future)
            future = next(finishing)
            start, worker = self.running.pop(future)
            try:
                grown = future.result()
            except CancelledError:  # the job was lost with a worker
                waiting.append(start)
                if self.held.pop(worker).sent is self.sent:
                    self.sent = None
            else:
                self.sends_left = _SENDS
                yield start, grown

    def close(self) -> None:
        self.client.cancel([*self.running, *chain(*self.held.values())])

    def _idle_workers(self) -> list[str]:
        busy = {worker for _, worker in self.running.values()}
        while not (alive := self.client.nthreads()) and not busy:
            if not joblib.effective_n_jobs(-1):  # waits for a worker, as long as the backend allows
                raise RuntimeError("The Dask cluster has no workers.")
        self.held = {worker: copy for worker, copy in self.held.items() if worker in alive or worker in busy}
        return [worker for worker in alive if worker not in busy]

    def _job_on(self, worker: str) -> Any:
        if worker not in self.held:
            self.sent = self.sent or self._send()
            self.held[worker] = _Copy(self._submit(worker, _hold, self.sent), self.sent)
        return self.held[worker].own

    def _send(self) -> Any:
        cause = None
        while self.sends_left:
            self.sends_left -= 1
            try:
                return self.client.scatter(self.job, hash=False)
            except (OSError, KeyError) as error:  # the worker died during the transfer, or right after it
                cause = error
        raise RuntimeError(
            f"The Dask cluster lost the table {_SENDS} times in a row. Check that its workers have the "
            "memory to hold it."
        ) from cause

    def _submit(self, worker: str, function: Callable[..., Any], *args: Any) -> Any:
        """If the worker dies, Dask moves the task to another."""
        options = {"workers": worker, "allow_other_workers": True, "pure": False, **self.options}
        return self.client.submit(function, *args, **options)


def _hold(job: Job) -> Job:
    return job


def _grow_batch(job: Job, seeds: Sequence[int]) -> Grown:
    from distributed import get_worker

    return job.grow(seeds, get_worker().state.nthreads)
