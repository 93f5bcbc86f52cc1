"""Sharing steps of a few microseconds among CPU threads, which Python's pool could not hand over in time.

A *leader* posts a step's items on a board, and takes them one by one along with any *hands* that are waiting
inside the same kernel. It never waits for a hand to come, only for the items that have been taken.
The leader takes the first items and hands the last, so that data tends to stay in one core's cache.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from gputree.kernels.jit.numba_internals import section

LINE = 16  # words that threads should not share
# A ticket is the items left, as stop << 32 | start. A hand leaves after ``PATIENCE`` looks at an empty board.
TICKET, PATIENCE, UNFINISHED, BOARD_WORDS = 0, 1, LINE, 2 * LINE
MILLISECOND = 1 << 21  # in looks, roughly


def _word(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic
def fetch_add(_: Any, words: Any, at: Any, amount: Any) -> Any:
    """Add to ``words[at]`` in one step, and return what it held."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", _word(context, builder, signature, args), args[2], "acq_rel")

    return numba.int64(words, numba.int64, numba.int64), emit


@intrinsic
def _look(_: Any, words: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_word(context, builder, signature, args), "acquire", 8, typ=args[1].type)

    return numba.int64(words, numba.int64), emit


@intrinsic
def _swap(_: Any, words: Any, at: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("xchg", _word(context, builder, signature, args), args[2], "acq_rel")

    return numba.int64(words, numba.int64, numba.int64), emit


@section
def post(board: np.ndarray, n_items: int) -> None:
    """Whoever takes an item sees all that the leader wrote before this."""
    board[UNFINISHED] = n_items
    _swap(board, TICKET, n_items << 32)


@section
def _has_items(ticket: int) -> bool:
    return ticket & 0xFFFFFFFF < ticket >> 32


@section
def take(board: np.ndarray, is_leader: bool) -> int:
    """The next item. -1 tells a leader that the step is finished, and a hand that none has come for long."""
    n_looks = 0
    while is_leader or n_looks < _look(board, PATIENCE):
        if _has_items(_look(board, TICKET)):
            ticket = fetch_add(board, TICKET, 1 if is_leader else -1 << 32)
            if _has_items(ticket):
                return ticket & 0xFFFFFFFF if is_leader else (ticket >> 32) - 1
        if is_leader and _look(board, UNFINISHED) == 0:
            break
        n_looks += 1
    return -1


@section
def finish(board: np.ndarray) -> None:
    """The leader then sees all that this item wrote."""
    fetch_add(board, UNFINISHED, -1)
