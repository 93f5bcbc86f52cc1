"""When engine="auto" starts a kernel."""

import threading
from types import SimpleNamespace

import pytest

from gputree.runtime import warmup


@pytest.mark.parametrize(
    ("folder", "stored", "seconds", "calls"),
    [
        ("cache", True, 0.125, 3),
        ("cache", False, 0.125, 10),
        ("cache", False, 0.5, 1),
        (None, False, 0.5, 24),
    ],
)
def test_calls_until_the_kernel_starts(monkeypatch, folder, stored, seconds, calls):
    monkeypatch.setattr(warmup, "NUMBA_STARTED", threading.Event())
    tracker, kernel = warmup.Warmup(), SimpleNamespace(folder=folder, is_stored=lambda: stored)
    assert [tracker.pays(seconds, 12.0, lambda: kernel) for _ in range(calls)] == [False] * (calls - 1) + [
        True
    ]
