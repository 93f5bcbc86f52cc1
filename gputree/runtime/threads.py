"""The CPU thread pool. Kernels and NumPy release the GIL, so plain threads run them in parallel."""

import os
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from itertools import count
from queue import Empty, SimpleQueue
from threading import local

import joblib
import numpy as np

from gputree.runtime.joblib_internals import is_in_worker

_job = local()
_NEVER = np.zeros(1, bool)
_WAKE_SECONDS = 0.1  # on Windows, Ctrl-C is heard only between waits


@cache
def _cores() -> int:
    return int(joblib.cpu_count())


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=4 * _cores(), thread_name_prefix="gputree")


if hasattr(os, "register_at_fork"):  # a forked child inherits the pool but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``. None means this process's share of the cores."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    share = os.environ.get("OMP_NUM_THREADS", "")  # how joblib tells a worker process its share
    if share.isdigit():
        return max(1, min(int(share), _cores()))
    return 1 if is_in_worker() else _cores()


def halt_flag() -> np.ndarray:
    """One bool that an error or Ctrl-C sets for all the threads of a job. Kernels watch it."""
    return getattr(_job, "halt", _NEVER)


def check_halt() -> None:
    """Give up, on a thread that Ctrl-C cannot reach, if its job has failed."""
    if halt_flag()[0]:
        raise CancelledError


def run_items[Result](
    work: Callable[[int, int], Result], n_items: int, n_threads: int, watch: bool = False
) -> list[Result]:
    """Return ``work(item, worker)`` for each item. Items start in order, and none starts after an error.

    The caller is worker 0. With ``watch`` it only waits, so that it hears Ctrl-C during a long kernel.
    """
    n_workers = min(n_items, n_threads)
    if n_workers <= 1 and not watch:
        return [work(item, 0) for item in range(n_items)]
    outer = halt_flag()
    halt = np.zeros(1, bool) if outer is _NEVER else outer
    items = iter(range(n_items))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def fail(error: BaseException) -> None:
        errors.append(error)
        halt[0] = True

    def drain(worker: int) -> None:
        before, _job.halt = halt_flag(), halt
        try:
            for item in items:
                check_halt()
                results[item] = work(item, worker)
        except BaseException as error:
            fail(error)
        finally:
            _job.halt = before

    first_helper = 0 if watch else 1
    helpers = [_pool().submit(copy_context().run, drain, worker) for worker in range(first_helper, n_workers)]
    try:
        if not watch:
            drain(0)
            helpers = [helper for helper in helpers if not helper.cancel()]  # nothing is left for them
        _wait_for(helpers)
    except BaseException as error:
        fail(error)
        _wait_for([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise min(errors, key=lambda error: isinstance(error, CancelledError))
    return [results[item] for item in range(n_items)]


def start[Result](work: Callable[..., Result], *args: object) -> Future[Result]:
    """For work that ends by itself, and that nobody waits for."""
    return _pool().submit(work, *args)


def run_growing[Task](
    work: Callable[[Task, int, Callable[[Task], None]], None], tasks: list[Task], n_threads: int
) -> None:
    """Call ``work(task, worker, add)`` for each task, and for each one that ``work`` passes to ``add``."""
    queue: SimpleQueue[Task | None] = SimpleQueue()
    added, finished = [None] * len(tasks), count(1)

    def add(task: Task) -> None:
        added.append(None)
        queue.put(task)

    def serve(_: int, worker: int) -> None:
        try:
            while (task := _next_of(queue)) is not None:
                work(task, worker, add)
                if next(finished) == len(added):
                    break
        finally:
            queue.put(None)  # each worker that leaves releases the next

    for task in tasks:
        queue.put(task)
    run_items(serve, n_threads if tasks else 0, n_threads)


def _wait_for(helpers: list[Future[None]]) -> None:
    while not all(helper.done() for helper in helpers):
        wait(helpers, _WAKE_SECONDS)


def _next_of[Task](queue: SimpleQueue[Task]) -> Task:
    while True:
        try:
            return queue.get(timeout=_WAKE_SECONDS)
        except Empty:
            check_halt()
