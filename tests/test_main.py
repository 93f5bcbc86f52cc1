"""The self-check reports what works, and fails when an engine does."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from cuda_checks import run_python

from gputree import DecisionTreeClassifier, RandomForestRegressor
from gputree.__main__ import _store_usual_kernels, main
from gputree.runtime import compiling, devices


def test_the_command_passes_and_reports_each_engine_on_each_device():
    done = subprocess.run([sys.executable, "-m", "gputree"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith(("array ", "fused "))]
    assert [row[:2] for row in rows[:2]] == [["array", "cpu"], ["fused", "cpu"]]
    assert {row[1] for row in rows} == set(devices.usable_devices())
    assert all(float(row[-1]) > 0.8 for row in rows)
    assert (devices.cuda_problem() or "cuda:0") in done.stdout
    assert "All grow the same tree" in done.stdout
    run_python(f"import {__name__} as tests; tests.check_that_usual_jobs_need_no_more_kernels()")


def check_that_usual_jobs_need_no_more_kernels():
    """Files left by other tests could hide a gap, so this counts the kernels that the process loads."""
    _store_usual_kernels("cpu")
    n_loaded, rng = compiling.n_waits, np.random.default_rng(0)
    X = rng.integers(-40, 5, (2000, 30)).clip(0)
    kinds = DecisionTreeClassifier, partial(RandomForestRegressor, 3, oob_score=True)
    for kind, layout, categories in product(kinds, (np.float32, np.asfortranarray), (None, [0, 1])):
        model = kind(categorical_features=categories, engine="fused", device="cpu", random_state=0)
        model.fit(layout(X), X[:, 0] % 3, rng.random(len(X))).predict(layout(X))
    assert compiling.n_waits == n_loaded


def _move_a_threshold(model):
    threshold = model.tree_.threshold.copy()
    threshold[0] += 1e-9
    model.tree_ = replace(model.tree_, threshold=threshold)


def _crash(model):
    raise OSError("no compiler")


@pytest.mark.parametrize(
    ("spoil", "report"),
    [(_move_a_threshold, "differs from the first in threshold."), (_crash, "failed: OSError: no compiler")],
)
def test_a_faulty_engine_fails_the_check(monkeypatch, capsys, spoil, report):
    fit = DecisionTreeClassifier.fit

    def faulty_fit(model, X, y):
        fit(model, X, y)
        if model.engine == "fused":
            spoil(model)
        return model

    monkeypatch.setattr(DecisionTreeClassifier, "fit", faulty_fit)
    assert main([]) == 1
    output = capsys.readouterr().out
    assert f"The fused engine on cpu {report}" in output
    assert "All grow" not in output
