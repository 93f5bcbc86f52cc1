"""Scanning sorted cells with a team. Each thread takes a stretch, and the sums of all before it."""

from gputree.kernels.cuda.workspace import Node, Rows
from gputree.kernels.jit.compile import inline, slicer, uint32, uint64
from gputree.kernels.jit.team import Team, prefix, stretch
from gputree.kernels.sums import add_row
from gputree.problem import Array


@slicer
def own_left(team: Team, lefts: Array, width: int, n_taken: int) -> Array:
    """This thread's slots: in shared memory after the words that are taken, if they fit."""
    if n_taken + team.size * width <= len(team.words):
        return team.words[n_taken + team.rank * width :]
    return lefts[len(lefts) // team.n_teams * team.number + team.rank * width :]


@inline
def carry(team: Team, node: Node, totals: Array, left: Array, with_rest: bool) -> None:
    """Give each thread the sums of those before it; and ``with_rest``, of the rows that no thread has."""
    for slot in range(uint64(node.width)):
        before, whole = prefix(team, left[slot])
        left[slot] = before + (totals[slot] - whole if with_rest else 0)


@inline
def start_stretch(
    team: Team, rows: Rows, node: Node, totals: Array, left: Array, places: Array, count: int, with_rest: bool
) -> tuple[int, int]:
    """This thread's stretch of ``count`` cells. Fills ``left`` for its start."""
    start, stop = stretch(team, count)
    for slot in range(uint64(node.width)):
        left[slot] = 0
    for cell in range(start, stop):
        add_row(left, rows.slots, rows.amounts, places[uint32(cell)], 1)
    carry(team, node, totals, left, with_rest)
    return start, stop
