"""Reading a warm start's data in the codes that the earlier trees use."""

from typing import Any

import numpy as np
from scipy import sparse

from gputree.data import read_rows
from gputree.data.names import subject
from gputree.data.schema import Schema
from gputree.problem import Table, Target
from gputree.runtime.backend import to_host

_ADVICE = "Fit afresh with warm_start=False."


def recode_table(X: Any, table: Table, schema: Schema, fitted: Schema) -> Table:
    """``table``, which is ``X`` read as ``schema``, read as ``fitted`` instead."""
    if schema == fitted:
        return table
    values = read_rows(X, fitted)  # refuses columns that are missing or of another kind
    for feature, (column, found) in enumerate(zip(fitted.columns, schema.columns, strict=True)):
        if column.categories and (new := set(found.categories) - set(column.categories)):
            raise ValueError(
                f"{subject(fitted.names, feature)} has categories that the earlier trees have not seen, "
                f"such as {min(new, key=str)!r}. {_ADVICE}"
            )
    return Table(values.tocsc() if sparse.issparse(values) else values, fitted.n_categories())


def recode_target(
    target: Target, classes: list[np.ndarray], fitted: list[np.ndarray], n_outputs: int
) -> Target:
    """``target``, whose codes refer to ``classes``, in the codes of the ``fitted`` classes."""
    if target.values.shape[1] != n_outputs:
        raise ValueError(f"y has {target.values.shape[1]} outputs, the earlier trees {n_outputs}. {_ADVICE}")
    if all(map(np.array_equal, classes, fitted)):
        return target
    codes = to_host(target.values).copy()
    for output, (labels, known) in enumerate(zip(classes, fitted, strict=True)):
        code_of = {label: code for code, label in enumerate(known)}
        if new := [label for label in labels if label not in code_of]:
            raise ValueError(
                f"y has classes that the earlier trees have not seen, such as {new[0]}. {_ADVICE}"
            )
        codes[:, output] = np.array([code_of[label] for label in labels])[codes[:, output]]
    return Target(codes, tuple(map(len, fitted)))
