"""Results as text, Markdown and a chart.

``python -m bench.report RESULTS.json ... [--chart FILE.png]`` prints the Markdown.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.results import PEER_NAMES, Result, Timing, Verdict, ratio
from bench.suites import SUITES
from bench.tables import GENERATED, PUBLIC

HEADING = f"  {'':<36}{'median':>10}{'runs':>5}{'ratio':>8}{'peak MB':>9}{'nodes':>10}{'score':>8}"


@dataclass
class Run:
    """One suite's results, as stored in JSON."""

    suite: str
    held_out: bool
    command: str
    machine: dict[str, Any]
    results: list[Result]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Run:
        results = [Result.from_json(result) for result in fields["results"]]
        return cls(fields["suite"], fields["held_out"], fields["command"], fields["machine"], results)

    @property
    def title(self) -> str:
        return SUITES[self.suite].about + (" (held out)" if self.held_out else "")

    def verdicts(self) -> list[Verdict]:
        """Without those for a kind of table that was not run."""
        absent = {PUBLIC, GENERATED}.difference(*(result.tags for result in self.results))
        targets = [target for target in SUITES[self.suite].targets if absent.isdisjoint(target.tags)]
        return [target.judge(self.results) for target in targets]


def duration(timing: Timing) -> str:
    if (seconds := timing.median) is None:
        return "-"
    factor, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.0009995 else (1e6, "µs")
    return f"{'>' * timing.stopped}{seconds * factor:.3g} {unit}"


def times(value: float | None, at_least: bool = False) -> str:
    return (
        "-" if value is None else f"{'>' * at_least}{value:.{2 if value < 10 else 1 if value < 100 else 0}f}x"
    )


def case_text(result: Result) -> Iterator[str]:
    """A ratio is the contender's time over that of the first, which is gputree."""
    yield result.name
    for step, row in result.steps.items():
        ours = result.ours(step)
        for name, timing in row.items():
            label = name if step == "fit" else f"{step}: {name}"
            if timing.note:
                yield f"  {label:<36}{timing.note}"
                continue
            relative = times(ratio(timing.median, ours.median), timing.stopped)
            peak = "-" if timing.peak_bytes is None else f"{timing.peak_bytes / 1e6:.1f}"
            nodes = f"{timing.nodes:,}" if timing.nodes else "-"
            score = f"{timing.scores[0]:.4f}" if timing.scores else "-"
            runs = len(timing.seconds)
            yield f"  {label:<36}{duration(timing):>10}{runs:>5}{relative:>8}{peak:>9}{nodes:>10}{score:>8}"
    yield from (f"  {name:<36}{value:>10.3g}" for name, value in result.facts.items())


def verdict_text(verdict: Verdict) -> str:
    mark = {True: "met", False: "MISSED", None: ""}[verdict.met]
    worst = f"  worst of {verdict.n_cases}: {verdict.worst_case}" if verdict.n_cases > 1 else ""
    return f"{verdict.label:<76}{verdict.measured:>12}  {verdict.goal:<16}{mark:<6}{worst}".rstrip()


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    for row in [heading, ["---"] * len(heading), *rows] if rows else []:
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
    yield ""


def markdown(run: Run, cases: bool = True) -> Iterator[str]:
    yield from (f"## {run.title}", "", f"`{run.command}`", "")
    judged = [verdict for verdict in run.verdicts() if verdict.met is not None or not run.held_out]
    met = {True: "yes", False: "**no**", None: "-"}
    rows = [[each.label, each.goal, each.measured, met[each.met], each.worst_case] for each in judged]
    yield from table(["What", "Target", "Measured", "Met", "Worst case"], rows)
    if not cases:
        return
    for step in dict.fromkeys(step for result in run.results for step in result.steps):
        results = [result for result in run.results if step in result.steps]
        names = list(dict.fromkeys(name for result in results for name in result.steps[step]))
        rows = [[result.name, *(_cell(result, step, name) for name in names)] for result in results]
        yield from table([f"`{step}`", *names], rows)
    facts = [
        [result.name, name, f"{value:.3g}"] for result in run.results for name, value in result.facts.items()
    ]
    if facts:
        yield from table(["Case", "Figure", "Value"], facts)


def _cell(result: Result, step: str, name: str) -> str:
    """The time, and in brackets its ratio to gputree's; bold where a peer wins."""
    timing, ours = result.timing(name, step), result.ours(step)
    if timing.note:
        return "cannot" if timing.note.startswith("cannot") else "failed"
    relative = ratio(timing.median, ours.median)
    if relative is None or timing is ours:
        return duration(timing)
    text = f"{duration(timing)} ({times(relative, timing.stopped)})"
    return f"**{text}**" if name in PEER_NAMES and relative < 1 else text


def chart(run: Run, path: Path) -> None:
    """Each peer's fit time as a multiple of gputree's, one line for each case."""
    from matplotlib.figure import Figure

    results = [result for result in run.results if result.fastest() and not result.failed]
    figure = Figure(figsize=(9, 1.6 + 0.27 * len(results)), layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(PEER_NAMES):
        rows = [row for row, result in enumerate(results) if result.timing(name).seconds]
        values = [ratio(results[row].fastest([name]), results[row].ours().median) for row in rows]
        fills = ["none" if results[row].timing(name).stopped else f"C{index}" for row in rows]
        if rows:
            marker = "Ps^vohDX"[index]
            axes.scatter(np.array(values), rows, marker=marker, c=fills, edgecolors=f"C{index}")
            axes.scatter([], [], marker=marker, color=f"C{index}", label=name)  # always filled in the legend
    axes.axvline(1, color="black", label="gputree")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(results)), [result.name for result in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_xlabel("Fit time as a multiple of gputree's (hollow: stopped before it finished)")
    axes.set_title(run.title)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=9, frameon=False, handletextpad=0.2, columnspacing=1)
    figure.savefig(path, dpi=110)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description="Print results as Markdown.")
    parser.add_argument("files", nargs="+", type=Path, help="written by python -m bench --json")
    parser.add_argument("--chart", type=Path, metavar="PNG", help="draw the first suite of the first file")
    parser.add_argument("--targets-only", action="store_true", help="leave out the tables of cases")
    options = parser.parse_args(arguments)
    runs = [Run.from_json(run) for file in options.files for run in json.loads(file.read_bytes())]
    for machine in dict.fromkeys(", ".join(f"{k} {v}" for k, v in run.machine.items()) for run in runs):
        print(f"Measured with: {machine}.\n")
    for run in runs:
        print("\n".join(markdown(run, cases=not options.targets_only)))
    if options.chart:
        chart(runs[0], options.chart)


if __name__ == "__main__":
    main()
