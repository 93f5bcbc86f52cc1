"""What a run records, and the arithmetic that turns it into the figure beside each target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, geometric_mean, median
from typing import Any, Literal

from bench.boosters import SKLEARN_HIST
from bench.contenders import OURS, PEERS

ALL_PEERS = (*PEERS, SKLEARN_HIST)  # the other boosters have the names of those that grow one tree
PEER_NAMES = tuple(peer.name for peer in ALL_PEERS)


@dataclass
class Timing:
    """One contender at one step of one case."""

    seconds: list[float] = field(default_factory=list)  # one for each run
    scores: list[float] = field(default_factory=list)  # test accuracy or R2, one for each seed
    peak_bytes: int | None = None  # above what the process held before
    nodes: int | None = None
    stopped: bool = False  # then ``seconds`` holds the limit, which is less than the true time
    note: str = ""  # why there is no time

    @property
    def median(self) -> float | None:
        return median(self.seconds) if self.seconds else None


@dataclass
class Result:
    """One case."""

    name: str
    tags: list[str]
    table_bytes: int = 0
    steps: dict[str, dict[str, Timing]] = field(default_factory=dict)  # step, then contender
    facts: dict[str, float] = field(default_factory=dict)  # figures that are not a race

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Result:
        steps = fields["steps"].items()
        timings = {step: {name: Timing(**timing) for name, timing in row.items()} for step, row in steps}
        return replace(cls(**fields), steps=timings)

    @property
    def failed(self) -> bool:
        """Whether gputree itself could not finish."""
        rows = self.steps.values()
        return any(timing.note for row in rows for name, timing in row.items() if name not in PEER_NAMES)

    def timing(self, name: str = OURS.name, step: str = "fit") -> Timing:
        return self.steps.get(step, {}).get(name, Timing())

    def ours(self, step: str = "fit") -> Timing:
        """The first contender, which is gputree in some form."""
        return next(iter(self.steps[step].values()))

    def fastest(self, names: Sequence[str] = PEER_NAMES, step: str = "fit") -> float | None:
        return min(filter(None, (self.timing(name, step).median for name in names)), default=None)


# A case's figure for some target; None if the case lacks a contender or a step that it needs.
type Figure = Callable[[Result], float | None]


def ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or not bottom else top / bottom


def speedup(over: Sequence[str] = PEER_NAMES, step: str = "fit", of: str = OURS.name) -> Figure:
    """The time of the fastest contender in ``over``, as a multiple of ours."""
    return lambda result: ratio(result.fastest(over, step), result.timing(of, step).median)


def seconds(step: str = "fit", of: str = OURS.name) -> Figure:
    return lambda result: result.timing(of, step).median


def share_of_fit(step: str) -> Figure:
    return lambda result: ratio(result.timing(step=step).median, result.timing().median)


def fact(name: str) -> Figure:
    return lambda result: result.facts.get(name)


def fact_ratio(top: str, bottom: str) -> Figure:
    return lambda result: ratio(result.facts.get(top), result.facts.get(bottom))


def fact_less(first: str, second: str) -> Figure:
    return lambda result: result.facts[first] - result.facts[second] if result.facts else None


def peak_over_table(result: Result) -> float | None:
    return ratio(result.timing().peak_bytes, result.table_bytes)


def peak_over_ours(of: str) -> Figure:
    return lambda result: ratio(result.timing(of).peak_bytes, result.timing().peak_bytes)


def peak_gigabytes(result: Result) -> float | None:
    return ratio(result.timing().peak_bytes, 1e9)


def gigabytes_with_table(result: Result) -> float | None:
    peak = result.timing().peak_bytes
    return None if peak is None else (peak + result.table_bytes) / 1e9


def peak_over_sklearn(result: Result) -> float | None:
    """Peaks below a megabyte cannot be told apart, so they count as one."""
    ours, theirs = result.timing().peak_bytes, result.timing("sklearn").peak_bytes
    return None if ours is None or theirs is None else max(ours, 1e6) / max(theirs, 1e6)


def score_shortfall(result: Result) -> float | None:
    """How far our mean score is below scikit-learn's, in units of the range of its scores over seeds."""
    ours, theirs = result.timing().scores, result.timing("sklearn").scores
    if not ours or len(theirs) < 2:
        return None
    return (fmean(theirs) - fmean(ours)) / max(max(theirs) - min(theirs), 1e-4)


@dataclass(frozen=True)
class Verdict:
    label: str
    goal: str
    measured: str
    met: bool | None  # None when nothing was measured
    worst_case: str = ""
    n_cases: int = 0


@dataclass(frozen=True)
class Target:
    label: str
    figure: Figure
    sense: Literal["at least", "at most"]
    bound: float
    unit: str = "x"
    mean: bool = False  # judged by the geometric mean rather than by the worst case
    tags: tuple[str, ...] = ()  # only cases that have all of these

    def judge(self, results: Sequence[Result]) -> Verdict:
        cases = [result for result in results if set(self.tags) <= set(result.tags)]
        figures = {case.name: figure for case in cases if (figure := self.figure(case)) is not None}
        goal = f"{self.sense} {self.bound:g}{self.unit}"
        # Leaving out a case that gputree failed would flatter it.
        if failures := [case.name for case in cases if case.failed]:
            return Verdict(self.label, goal, "failed", False, failures[0], len(failures))
        if not figures:
            return Verdict(self.label, goal, "not measured", None)
        sign = 1 if self.sense == "at least" else -1
        worst = min(figures, key=lambda name: sign * figures[name])
        value = geometric_mean(figures.values()) if self.mean else figures[worst]
        label = self.label + (", geometric mean" if self.mean else ", worst case" if len(figures) > 1 else "")
        met = bool(sign * value >= sign * self.bound)
        return Verdict(label, goal, f"{value:.3g}{self.unit}", met, worst, len(figures))
