"""The thread pool hears Ctrl-C wherever the calling thread waits."""

import _thread
import time
from threading import Barrier

import pytest

from gputree.runtime.threads import halt_flag, run_growing, run_items


@pytest.fixture
def interrupting():
    """Work that presses Ctrl-C as on Windows, where it wakes no wait. Lists whether it was then halted."""
    halted = []

    def work():
        time.sleep(0.2)  # for the caller to start waiting
        _thread.interrupt_main()
        for _ in range(3000):
            if halt_flag()[0]:
                break
            time.sleep(0.01)
        halted.append(bool(halt_flag()[0]))

    return work, halted


def test_a_watching_caller(interrupting):
    work, halted = interrupting
    with pytest.raises(KeyboardInterrupt):
        run_items(lambda *_: work(), 2, 1, watch=True)
    assert halted == [True]


@pytest.mark.parametrize(
    "run",
    [lambda work: run_items(work, 2, 2), lambda work: run_growing(work, [0, 1], 2)],
    ids=["for a helper", "for a task"],
)
def test_a_caller_that_has_done_its_share_and_waits(interrupting, run):
    (work, halted), both_started = interrupting, Barrier(2, timeout=30)

    def share(_, worker, *add):
        both_started.wait()
        if worker:
            work()

    with pytest.raises(KeyboardInterrupt):
        run(share)
    assert halted == [True]
