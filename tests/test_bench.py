"""The benchmark's arithmetic, and one tiny run through its command line."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bench import report, results, tables
from bench.results import Result, Target, Timing, speedup

ROOT = Path(__file__).parent.parent


def race(name, tags=(), **timings):
    return Result(name, list(tags), 1_000_000, {"fit": timings})


RACES = [
    race("a", ["public"], gputree=Timing([1, 2, 30]), sklearn=Timing([32]), intelex=Timing([3, 5])),
    race("b", gputree=Timing([0.5]), sklearn=Timing([4]), intelex=Timing(note="cannot: takes no strings")),
]


@pytest.mark.parametrize(
    ("target", "measured", "met", "worst"),
    [
        (Target("", speedup(), "at least", 3, mean=True), "4x", True, "a"),  # 4 / 2 and 4 / 0.5
        (Target("", speedup(), "at least", 3), "2x", False, "a"),
        (Target("", speedup(["sklearn"]), "at least", 8), "8x", True, "b"),
        (Target("", speedup(["sklearn"]), "at least", 20, tags=("public",)), "16x", False, "a"),
        (Target("", results.seconds(), "at most", 1, " s"), "2 s", False, "a"),
        (Target("", speedup(["ydf"]), "at least", 1), "not measured", None, ""),
    ],
)
def test_targets_summarise_medians(target, measured, met, worst):
    verdict = target.judge(RACES)
    assert (verdict.measured, verdict.met, verdict.worst_case) == (measured, met, worst)


def test_a_case_that_gputree_fails_misses_the_target():
    broken = race("c", gputree=Timing(note="ValueError"), sklearn=Timing([1]))
    verdict = Target("", speedup(), "at least", 1).judge([*RACES, broken])
    assert (verdict.met, verdict.worst_case) == (False, "c")


def test_public_and_generated_tables_are_judged_apart():
    def measured(*races):
        return [verdict.measured for verdict in report.Run("trees", False, "", {}, list(races)).verdicts()]

    public = [race(f"{slow}", ["public"], gputree=Timing([1]), sklearn=Timing([slow])) for slow in (2, 8)]
    made_up = race("", ["generated"], gputree=Timing([1]), sklearn=Timing([100]))
    assert measured(*public, made_up) == ["4x", "2x", "100x", "100x"]
    assert measured(*public) == ["4x", "2x"]


def test_memory_and_score_figures():
    ours, theirs = (
        Timing([1], [0.7, 0.8], peak_bytes=2_500_000),
        Timing([1], [0.8, 0.9, 1.0], peak_bytes=5_000_000),
    )
    result = race("a", gputree=ours, sklearn=theirs)
    assert results.peak_over_table(result) == 2.5
    assert results.peak_over_sklearn(result) == 0.5
    assert results.score_shortfall(result) == pytest.approx(0.15 / 0.2)


def test_markdown_marks_wins_and_stopped_peers():
    lost = race("c", gputree=Timing([0.004]), intelex=Timing([0.001]), ydf=Timing([2], stopped=True))
    lines = list(report.markdown(report.Run("trees", False, "", {}, [RACES[1], lost])))
    assert "| b | 500 ms | 4 s (8.00x) | cannot | - |" in lines
    assert "| c | 4 ms | - | **1 ms (0.25x)** | >2 s (>500x) |" in lines


@pytest.fixture
def folder(tmp_path):
    x = np.random.default_rng(0).integers(100, size=10_000)
    frame = pd.DataFrame(
        {"x": x, "kind": np.where(x % 2, "odd", "even"), "target": np.where(x < 50, "a", "b")}
    )
    for name in ("tuned_on", "magic"):
        frame.to_parquet(tmp_path / f"{name}.parquet")
    return tmp_path


def test_held_out_tables_are_marked(folder):
    assert {source.name: source.held_out for source in tables.folder(folder)} == {
        "magic": True,
        "tuned_on": False,
    }


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads Linux's /proc")
def test_a_tiny_run_reports_what_it_measured(folder, capsys):
    file, picture = folder / "results.json", folder / "chart.png"
    options = [
        "--suite",
        "array",
        "--public",
        "--only",
        ", unlimited",
        "--peers",
        "sklearn",
        "--scale",
        "0.1",
        "--repeats",
        "2",
    ]
    command = [sys.executable, "-m", "bench", "--data", folder, "--json", file, "--budget", "60", *options]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)

    (run,) = json.loads(file.read_bytes())
    assert [result["name"] for result in run["results"]] == ["magic, unlimited", "tuned_on, unlimited"]
    ratios = []
    for result in run["results"]:
        ours, theirs = result["steps"]["fit"].values()
        for timing in (ours, theirs):
            assert (len(timing["seconds"]), timing["nodes"], timing["scores"]) == (2, 3, [1.0])
        ratios.append(np.median(theirs["seconds"]) / np.median(ours["seconds"]))
    measured = f"{min(ratios):.3g}x"
    assert run["targets"][0]["measured"] == measured
    assert measured in printed

    report.main([str(file), "--chart", str(picture)])
    assert f"| at least 0.7x | {measured} |" in capsys.readouterr().out
    assert picture.read_bytes().startswith(b"\x89PNG")
