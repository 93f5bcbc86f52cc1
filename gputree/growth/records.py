"""Node records, which every engine emits."""

from collections.abc import Sequence
from typing import Annotated, Any, get_args, get_type_hints

import numpy as np

from gputree.formulas.randomness import root_key
from gputree.growth.sample import Sample
from gputree.tree import UNDEFINED

Int32 = Annotated[int, np.int32]
type Records = Any  # an array of NODE, or a dict with an array for each field that is read


def record_dtype(record: type) -> np.dtype:
    """The dtype whose elements a kernel can use as instances of this class."""
    hints = get_type_hints(record, include_extras=True)
    return np.dtype(
        [(name, get_args(hint)[-1] if get_args(hint) else hint) for name, hint in hints.items()], align=True
    )


class Record:
    """Picture the tree's rows in the order of its leaves. A node is a range of them, and a split is known
    by its *boundary*, the start of its right child."""

    start: Int32
    size: Int32
    depth: Int32
    parent: Int32  # the parent's boundary; 0 at the root
    key: int  # a hash of the seed and the path
    lower: float  # monotonic limits on the prediction
    upper: float
    weight: float
    impurity: float  # regression only
    bottleneck: float  # the least decrease of any split from the root to here
    decrease: float
    feature: Int32  # from here on, a leaf has the values of AT_LEAVES
    boundary: Int32
    threshold: float
    gap_low: float
    gap_high: float
    missing_left: Int32
    saw_missing: Int32
    credit: float  # see formulas/charge.py


NODE = record_dtype(Record)
AT_LEAVES = {
    "feature": UNDEFINED,
    "boundary": 0,
    "threshold": UNDEFINED,
    "gap_low": np.nan,
    "gap_high": np.nan,
    "missing_left": 0,
    "saw_missing": 0,
    "credit": 1.0,
}


def root_records(samples: Sequence[Sample]) -> np.ndarray:
    roots = np.zeros(len(samples), NODE)
    roots["size"] = [sample.rows.shape[0] for sample in samples]
    roots["key"] = [root_key(sample.seed) for sample in samples]
    roots["lower"], roots["upper"], roots["bottleneck"] = -np.inf, np.inf, np.inf
    return roots
