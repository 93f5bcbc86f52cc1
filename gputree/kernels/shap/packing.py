"""A ``Block`` as records for ``walk.py``, which name the registers that each step reads and writes.

An item's registers start with a spare one, the row's values, and whether it agrees with each branch of the
open splits. The rest come in *groups*, which have a register for each step through the quadrature: zeros,
ones, the totals, a *frame* for each open split, and a stack of means.
"""

from typing import Any, NamedTuple

import numpy as np

from gputree.formulas.shapley_plan import Block
from gputree.kernels.jit.structured import Structured
from gputree.kernels.predict.packing import hash_subsets
from gputree.problem import Array
from gputree.runtime import devices

SPARE, ALWAYS, VALUES = range(3)  # registers. A row always agrees with the branch to a root
ZEROS, ONES, TOTALS = range(3)  # groups
LEFT_REACH, RIGHT_REACH, CHANCE, SLOPE, FRAME = range(5)  # the groups of a frame, and their number

SPLIT = np.dtype(
    [(name, "f8") for name in ("threshold", "share", "cover", "missing_left")]
    + [(name, "u4") for name in ("first_seat", "last_seat")]  # of its subset: see predict/packing.py
    + [(name, "i4") for name in ("value", "agrees", "branches", "reach", "frame")]
    + [("n_finished", "i4")]  # the means whose splits the walk leaves before it enters the next
)
MEAN = np.dtype(
    [(name, "f8") for name in ("left_constant", "right_constant")]
    + [(name, "i4") for name in ("left", "right", "own", "frame", "total", "padding")]
)


class Packed(NamedTuple):
    splits: Any  # SPLIT records
    means: Any  # MEAN records
    codes: Array  # the subsets' hash tables
    features: Array  # int64: those that are tested
    columns: Array  # int64: where each total goes in a row of the result
    mirrors: bool
    first_group: int  # a register


def pack(block: Block, device: str) -> tuple[Packed, int]:
    """Also returns the number of groups."""
    features, value = np.unique(block.feature, return_inverse=True)
    n_splits, n_levels = len(block.node), len(block.levels)
    branches = VALUES + len(features) + 2 * block.depth
    frame = TOTALS + len(block.columns) + FRAME * block.depth
    own = _stack_places(block) + TOTALS + len(block.columns) + FRAME * n_levels

    def by_branch(first: np.ndarray, to_root: int) -> np.ndarray:
        return np.append(first[:, None] + (0, 1), to_root)

    def of_nodes(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in block.trees])

    splits = np.zeros(n_splits, SPLIT)
    splits["threshold"] = of_nodes("threshold")[block.node]
    splits["missing_left"] = of_nodes("missing_go_to_left")[block.node] != 0
    splits["share"], splits["cover"], splits["value"] = block.share, block.cover, VALUES + value
    splits["agrees"], splits["branches"] = by_branch(branches, ALWAYS)[block.earlier], branches
    splits["reach"], splits["frame"] = by_branch(frame, ONES)[block.inlet], frame
    # After a split, the walk leaves as many as it takes to reach the depth of the next.
    n_left = np.cumsum(block.depth + 1 - np.append(block.depth[1:], 0))
    turn = np.searchsorted(n_left, block.turn, side="right")
    splits["n_finished"] = np.bincount(turn, minlength=n_splits)
    codes, spans = hash_subsets(block.trees)
    has_subset = np.concatenate([np.diff(tree.category_offsets) > 0 for tree in block.trees])
    seats = np.zeros((len(has_subset), 2), np.uint32)
    seats[has_subset] = spans
    splits["first_seat"], splits["last_seat"] = seats[block.node].T

    means = np.zeros(len(block.owner), MEAN)
    means["left_constant"], means["right_constant"] = block.constants.T
    means["left"], means["right"] = np.append(own, ZEROS)[block.sources].T
    means["own"], means["frame"], means["total"] = own, frame[block.owner], TOTALS + block.total
    first_group = VALUES + len(features) + 2 * n_levels
    codes, features, columns = (devices.move(array, device) for array in (codes, features, block.columns))
    records = _records(splits, device), _records(means, device)
    return Packed(*records, codes, features, columns, block.mirrors, first_group), int(own.max()) + 1


def _stack_places(block: Block) -> np.ndarray:
    """A split's means lie above its parent's, and a right child's above its sibling's, which are no more."""
    count = np.bincount(block.owner, minlength=len(block.node) + 1)
    start = np.zeros_like(count)
    for level in block.levels:
        parent, side = np.divmod(block.inlet[level], 2)
        start[level] = start[parent] + count[parent] * (1 + side)
    return start[block.owner] + np.arange(len(block.owner)) - np.searchsorted(block.turn, block.turn)


def _records(records: np.ndarray, device: str) -> Any:
    if device == "cpu":
        return records
    return Structured(devices.move(records.view(np.int64).reshape(len(records), -1), device), records.dtype)
