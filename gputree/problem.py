"""What engines and walkers are given: tables, targets and the rules of growth, all validated."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# A NumPy or CuPy array. In the formulas that the engines share it may also be one number.
type Array = Any

MAX_ROWS = 2**31 - 2
MAX_FEATURES = 2**30
MAX_CLASSES = 2**20
MAX_CATEGORIES = 2**24  # float32 holds every code
LONG_LIST = 64  # a feature with more categories splits only where it beats chance
MAX_TARGET = 1e140  # squares, times any total weight in fixed point, stay finite


@dataclass(frozen=True)
class Table:
    """The features, as numbers that order and separate the rows as the user's values do."""

    # (rows, features), float32 or float64, finite or NaN for missing. Either a dense array with any
    # strides, perhaps read-only, or a SciPy CSC array with sorted indices and no duplicate entries.
    values: Array
    # (features,) int64, on the host. Zero for a feature that splits by order; otherwise the feature
    # splits by subset and holds the codes 0 .. n_categories - 1. All zero for a sparse table.
    n_categories: np.ndarray


@dataclass(frozen=True)
class Target:
    """What to predict."""

    # (rows, outputs), C-ordered, on any device: int32 class codes, or float64 within MAX_TARGET.
    values: Array
    # The number of classes of each output; empty for regression.
    n_classes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Rules:
    """scikit-learn's growth parameters, with fractions and names resolved to counts."""

    criterion: str
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_features: int | None = None
    max_leaf_nodes: int | None = None
    random_splits: bool = False
    category_penalty: float = 0.0
    boosting: int = 0  # the trees in a round, if they are grown in rounds
    refuses_long_lists: bool = True  # whether LONG_LIST applies
    # -1, 0 or 1 per feature: how the prediction, or the share of the second class, may change with it.
    monotonic: tuple[int, ...] | None = None


class Problem(NamedTuple):
    table: Table
    target: Target
    rules: Rules
    weights: Array | None  # (rows,), on any device


class FoundInfinity(ValueError):
    """Raised by code that scans chunks of rows, and so cannot tell the first column at fault."""


class SparseRows(NamedTuple):
    """A chunk of a CSR table, for trees that have been narrowed to the features they use."""

    offsets: np.ndarray  # the chunk's part of indptr
    indices: np.ndarray
    data: np.ndarray
    column_of: np.ndarray  # by feature. The unused ones share column 0.
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.offsets) - 1, self.width

    def dense(self) -> np.ndarray:
        first, last = self.offsets[0], self.offsets[-1]
        rows = np.zeros(self.shape, dtype=self.data.dtype)
        columns = self.column_of[self.indices[first:last]]
        rows[np.repeat(np.arange(len(rows)), np.diff(self.offsets)), columns] = self.data[first:last]
        return rows
