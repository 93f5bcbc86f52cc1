"""When engine="auto" starts a kernel."""

from types import SimpleNamespace

import pytest

from gputree import warmup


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
    monkeypatch.setattr(warmup, "numba_has_started", lambda: False)
    tracker = warmup.Warmup(12.0, lambda: SimpleNamespace(folder=folder, is_stored=lambda: stored))
    assert [tracker.pays(seconds) for _ in range(calls)] == [False] * (calls - 1) + [True]
