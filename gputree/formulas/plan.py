"""A fit's rules and shape as plain numbers, which kernels can read."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gputree.formulas.criteria import CRITERIA, Criterion, criterion_named
from gputree.problem import Array, Rules, Table, Target


class Plan(NamedTuple):
    code: int  # the criterion's position in CRITERIA; the next four are traits of it
    bound: int
    is_rate: bool
    by_median: bool
    classify: bool
    n_features: int
    n_outputs: int
    n_channels: int  # all outputs' classes together, or the outputs of a regression
    binary: bool  # one output of two classes
    first_scored: int  # channel
    gain_factor: float  # from the gain of the channels scored to the mean over outputs
    one_order: bool  # whether ordering categories by one channel's mean finds the best subset
    max_depth: int
    max_leaves: int  # 0 for no limit
    min_split: int
    min_leaf: int
    min_weight_fraction: float
    min_decrease: float
    n_drawn: int  # features per node
    random_splits: bool
    category_penalty: float  # 0 if no feature pays it
    refuses_long_lists: bool
    monotonic: bool
    boosting: int  # see Rules.boosting
    directions: Array  # (features,) int64: see Rules.monotonic

    @property
    def criterion(self) -> Criterion:
        return CRITERIA[self.code]


def make_plan(table: Table, target: Target, rules: Rules) -> Plan:
    (n_rows, n_features), n_outputs = table.values.shape, target.values.shape[1]
    criterion, binary = criterion_named(rules.criterion), target.n_classes == (2,)
    skips_first = binary and criterion.is_mirrored
    one_channel = binary or (criterion.orders_by_mean and n_outputs == 1)
    max_depth = n_rows if rules.max_depth is None else rules.max_depth
    has_choice = not rules.random_splits and table.n_categories.max() > 2  # of a subset
    return Plan(
        code=CRITERIA.index(criterion),
        bound=criterion.bound,
        is_rate=criterion.is_rate,
        by_median=criterion.term is None,
        classify=criterion.classifies,
        n_features=n_features,
        n_outputs=n_outputs,
        n_channels=int(sum(target.n_classes)) or n_outputs,
        binary=binary,
        first_scored=int(skips_first),
        gain_factor=2.0 if skips_first else 1.0 / n_outputs,
        one_order=bool(one_channel and rules.min_samples_leaf == 1 and not rules.min_weight_fraction_leaf),
        max_depth=int(min(max_depth, n_rows, (rules.max_leaf_nodes or n_rows) - 1)),
        max_leaves=int(rules.max_leaf_nodes or 0),
        min_split=int(min(max(rules.min_samples_split, 2 * rules.min_samples_leaf), n_rows + 1)),
        min_leaf=int(min(rules.min_samples_leaf, n_rows)),
        min_weight_fraction=float(rules.min_weight_fraction_leaf),
        min_decrease=float(rules.min_impurity_decrease),
        n_drawn=int(min(rules.max_features or n_features, n_features)),
        random_splits=bool(rules.random_splits),
        category_penalty=float(rules.category_penalty if has_choice else 0),
        refuses_long_lists=rules.refuses_long_lists,
        monotonic=rules.monotonic is not None,
        boosting=int(rules.boosting),
        directions=np.array(rules.monotonic or np.zeros(n_features), np.int64),
    )


class KernelOptions(NamedTuple):
    """What decides which kernel a fit needs."""

    sparse: bool
    categorical: bool
    medians: bool
    random_splits: bool
    boosting: bool = False

    @property
    def run_on_cuda(self) -> bool:
        return not (self.sparse or self.medians)


def kernel_options(table: Table, plan: Plan) -> KernelOptions:
    categorical = bool(table.n_categories.any())
    return KernelOptions(
        issparse(table.values), categorical, plan.by_median, plan.random_splits, plan.boosting > 0
    )
