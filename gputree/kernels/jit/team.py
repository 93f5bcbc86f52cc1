"""Kernels for a *team*: the threads of one CUDA block, which share memory and work on one item together.

The primitives here have no bodies. ``cuda_launch.py`` gives them their CUDA forms. All of a team's threads
must call ``barrier``, ``prefix``, ``highest`` and ``anyone`` together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gputree.kernels.jit.compile import inline, int32
from gputree.problem import Array

WARP, LARGE_TEAM = 32, 256  # threads
OWN_REALS = 9


class Team(NamedTuple):
    size: int
    rank: int  # this thread's
    number: int  # this team's, among ``n_teams``
    n_teams: int
    words: Array  # the shared memory, as int64, float64 and int32
    reals: Array
    halves: Array
    by_warp: Array  # int64: shared scratch for the primitives
    own: Array  # OWN_REALS float64 that only this thread uses: shared memory too, which spares registers


@dataclass(frozen=True, eq=False)
class TeamKernel:
    """``function(team, *args, turn)``, which every thread runs."""

    function: Callable[..., None]
    threads: int  # of a team, or 0 if each launch says. A constant spares every loop a division
    registers: int  # the most for a thread


def team_kernel(threads: int = WARP, registers: int = 128) -> Callable[[Callable[..., None]], TeamKernel]:
    return lambda function: TeamKernel(inline(function), threads, registers)


def barrier() -> None:
    """Wait for the team, whose writes are then seen."""


def fence() -> None:
    """Order this thread's reads and writes, as other teams see them."""


def prefix(team: Team, value: int) -> Any:
    """The sum over the threads of lower rank, and over all."""


def highest(team: Team, value: float) -> Any:
    """Over the team."""


def anyone(condition: bool) -> Any:
    """Whether it holds in any thread. Also a barrier."""


def count_bits(bits: int) -> Any:
    """Those that are set, of a uint32."""


def add(array: Array, at: int, amount: int) -> Any:
    """Atomic, like the next two. Returns the old value."""


def raise_to(array: Array, at: int, value: float) -> Any:
    """Keep the larger."""


def swap_if(array: Array, at: int, expected: int, value: int) -> Any:
    """Compare and swap."""


@inline
def total(team: Team, value: int) -> int:
    return prefix(team, value)[1]


@inline
def add_total(team: Team, array: Array, at: int, amount: int) -> None:
    """``add`` for the whole team at once."""
    amount = total(team, amount)
    if team.rank == 0:
        add(array, at, amount)


@inline
def raise_to_highest(team: Team, array: Array, at: int, value: float) -> None:
    value = highest(team, value)
    if team.rank == 0:
        raise_to(array, at, value)


@inline
def among(team: Team, first: int, stop: int) -> Team:
    """This team, as if a launch had only those of this range. So one launch can do two jobs side by side."""
    memory = team.words, team.reals, team.halves, team.by_warp, team.own
    return Team(team.size, team.rank, team.number - first, stop - first, *memory)


@inline
def team_items(team: Team, count: int) -> range:
    """This team's share of the items."""
    return range(int32(team.number), int32(count), int32(team.n_teams))  # narrow, to spare registers


@inline
def thread_items(team: Team, count: int) -> range:
    """This thread's share, of items that need no team."""
    return range(team.number * team.size + team.rank, count, team.n_teams * team.size)


@inline
def share(team: Team, start: int, stop: int) -> range:
    """This thread's share of its team's work. Neighbours take neighbouring numbers."""
    return range(int32(min(start + team.rank, stop)), int32(stop), int32(team.size))


@inline
def stretch(team: Team, count: int) -> tuple[int, int]:
    """The start and stop of this thread's share, where each takes consecutive numbers."""
    length = (count + team.size - 1) // team.size
    return int32(min(team.rank * length, count)), int32(min(team.rank * length + length, count))
