"""Adding up in shared memory, whose atomics are quick only for 32 bits.

A sum's low half is at ``at``, and its high half ``high`` further on. A ``high`` of 0 promises sums below
2**32.
"""

from gputree.formulas.randomness import LOW_32
from gputree.kernels.jit.compile import inline, int32, int64, uint32, uint64
from gputree.kernels.jit.team import Team, add, barrier, share
from gputree.problem import Array


@inline
def clear_tallies(team: Team, n_halves: int) -> None:
    barrier()
    for at in share(team, 0, n_halves):
        team.halves[uint64(at)] = 0
    barrier()


@inline
def tally(halves: Array, at: int, high: int, amount: int) -> None:
    old = add(halves, uint32(at), int32(amount))
    if high:
        carry = (amount + (int64(old) & LOW_32)) >> 32
        if carry:
            add(halves, uint32(at + high), int32(carry))


@inline
def flush_tallies(team: Team, first: int, high: int, count: int, sums: Array, start: int) -> None:
    """Add ``count`` of them to ``sums[start:]``. A barrier must come first."""
    for at in share(team, 0, count):
        amount = int64(team.halves[uint64(first + at)]) & LOW_32
        if high:
            amount += int64(team.halves[uint64(first + at + high)]) << 32
        if amount:
            add(sums, uint64(start + at), amount)
