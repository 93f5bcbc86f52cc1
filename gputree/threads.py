"""The CPU thread pool. Kernels and NumPy release the GIL, so plain threads run them in parallel."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from threading import Event
from typing import TypeVar

import joblib

Result = TypeVar("Result")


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
    return 1 if joblib.parallel.get_active_backend()[0].nesting_level else _cores()


def run_items(
    work: Callable[[int, int], Result], n_items: int, n_threads: int, stop: Event | None = None
) -> list[Result]:
    """Return ``work(item, worker)`` for each item. The caller is worker 0, and items start in order.

    An error or Ctrl-C sets ``stop``, which long items should watch, and no further item starts.
    """
    if min(n_items, n_threads) <= 1:
        return [work(item, 0) for item in range(n_items)]
    stopped = stop or Event()
    items = iter(range(n_items))
    results: dict[int, Result] = {}

    def drain(worker: int) -> None:
        try:
            for item in items:
                if stopped.is_set():
                    break
                results[item] = work(item, worker)
        except BaseException:
            stopped.set()
            raise

    helpers = [_pool().submit(drain, worker) for worker in range(1, min(n_items, n_threads))]
    try:
        drain(0)
        for helper in helpers:
            if not helper.cancel():  # one that has not started has nothing left to do
                helper.result()
    except BaseException:
        stopped.set()
        wait([helper for helper in helpers if not helper.cancel()])
        raise
    return [results[item] for item in range(n_items)]
