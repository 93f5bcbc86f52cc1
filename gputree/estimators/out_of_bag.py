"""Scoring each training row with the trees that did not draw it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score

from gputree.data.warn import warn
from gputree.prediction.predictor import Predictor
from gputree.problem import Table, Target
from gputree.runtime.backend import to_host
from gputree.runtime.settings import Settings
from gputree.tree import Tree

_LEAVES_AT_ONCE = 2**22


@np.errstate(under="ignore")
def out_of_bag(
    trees: Sequence[Tree], counts: Iterable[np.ndarray], table: Table, target: Target,
    weights: np.ndarray | None, metric: Callable[[np.ndarray, np.ndarray], float] | None, settings: Settings,
) -> dict[str, Any]:  # fmt: skip
    """The forest's ``oob_*`` attributes. ``counts`` yields how often each tree drew each row.

    Rows whose ``weights`` are zero are predicted, but not scored.
    """
    values = table.values.tocsr() if sparse.issparse(table.values) else table.values
    n_rows = values.shape[0]
    totals = np.zeros((n_rows, *trees[0].value.shape[1:]))
    votes = np.zeros(n_rows, np.int64)
    counts, step = iter(counts), max(1, _LEAVES_AT_ONCE // n_rows)
    for start in range(0, len(trees), step):
        batch = trees[start : start + step]
        for tree, leaves in zip(batch, to_host(Predictor(batch).apply(values, settings)).T, strict=True):
            rows = np.flatnonzero(next(counts) == 0)
            totals[rows] += tree.value[leaves[rows]]
            votes[rows] += 1

    scored = votes > 0
    if not scored.all():
        warn(
            f"Some inputs do not have OOB scores: every tree drew {n_rows - scored.sum()} of the rows. Their "
            "predictions are NaN and oob_score_ leaves them out. More trees would cover them."
        )
    means = totals / np.where(scored, votes, np.nan)[:, None, None]  # (rows, outputs, classes)
    predicted: np.ndarray
    if target.n_classes:
        name, shown, predicted = "oob_decision_function_", means.transpose(0, 2, 1), means.argmax(axis=2)
    else:
        name, shown, predicted = "oob_prediction_", means[:, :, 0], means[:, :, 0]
    truth = to_host(target.values)
    if truth.shape[1] == 1:
        truth, predicted, shown = truth[:, 0], predicted[:, 0], shown[..., 0]
    if weights is not None:
        scored &= weights > 0
    metric = metric or (accuracy_score if target.n_classes else r2_score)
    return {name: shown, "oob_score_": metric(truth[scored], predicted[scored]) if scored.any() else np.nan}
