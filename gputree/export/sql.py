"""A tree or a forest as one SQL expression."""

import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import numpy as np

from gputree.export.labels import check_count, raw_feature_names
from gputree.export.members import all_trees, used_features
from gputree.export.sql_literals import literal, quoted
from gputree.export.sql_tree import SqlTree
from gputree.fitted import Fitted, classes_by_output
from gputree.tree import Tree

# A sum is as deep as it has terms. DuckDB plans it in a time that grows with the square of that, so terms are
# added in short runs, unless rounding could decide a tie. SQLite and DuckDB refuse a depth over 1,000.
SHORT_RUN, LONGEST_RUN = 16, 800


def export_sql(
    model: Fitted,
    *,
    feature_names: Iterable[Any] | None = None,
    output: int | None = None,
    probability_of: Any = None,
    leaf: bool = False,
) -> str:
    """Return an expression that equals a fitted tree's or forest's ``predict`` in SQLite, DuckDB and Polars.

    With ``probability_of``, one of ``classes_``, it equals that class's column of ``predict_proba``. With
    ``leaf=True``, it equals a tree's ``apply``. A multi-output model needs ``output``, the position of the
    one to predict. NULL, NaN and unseen categories go where missing values go.

    A forest's choice among three or more classes is a subquery, which Polars cannot run.
    """
    trees = all_trees(model)
    names = [quoted(name, '"') for name in raw_feature_names(model, feature_names)]
    _check_distinct(names, trees)
    n_outputs = trees[0].n_outputs
    if not isinstance(leaf, bool | np.bool_):
        raise TypeError(f"leaf must be True or False, but is {leaf!r}.")
    if output is None and n_outputs > 1 and not leaf:
        raise ValueError(f"The model has {n_outputs} outputs. Choose one, such as output=0.")
    output = output or 0
    check_count("output", output, below=n_outputs)
    writers = [SqlTree(tree, model.schema_.columns, names, len(trees) > 1) for tree in trees]
    if leaf:
        if probability_of is not None:
            raise ValueError("An expression has one value. Pass either leaf=True or probability_of.")
        if model._is_forest:
            raise ValueError("A forest has a leaf in each tree. Pass one, such as model.estimators_[0].")
        return writers[0].case(np.arange(trees[0].node_count))
    if not (classes := classes_by_output(model)):
        if probability_of is not None:
            raise ValueError(f"probability_of needs a classifier, but the model is a {type(model).__name__}.")
        return _mean(writers, output, 0)
    if probability_of is not None:
        return _mean(writers, output, _position(probability_of, classes[output]))
    return _likeliest(writers, output, [literal(label) for label in classes[output]])


def _check_distinct(names: list[str], trees: list[Tree]) -> None:
    """Databases ignore the case of a name, even in quotes, and would read the first such column."""
    counts = Counter(name.lower() for name in names)
    for feature in used_features(trees):
        if counts[names[feature].lower()] > 1:
            raise ValueError(
                f"A database cannot tell column {names[feature]} from another whose name differs at most in "
                "case. Pass distinct feature_names."
            )


def _position(label: Any, classes: np.ndarray) -> int:
    for position, each in enumerate(classes if np.ndim(label) == 0 else ()):
        if each == label:
            return position
    known = reprlib.repr(classes.tolist())
    raise ValueError(f"probability_of must be one of the classes {known}, but is {label!r}.")


def _likeliest(writers: Sequence[SqlTree], output: int, labels: list[str]) -> str:
    """The first of the labels that have the largest mean share."""
    if len(writers) == 1 or len(labels) == 1:
        return writers[0].case(writers[0].tree.value[:, output].argmax(axis=1), labels.__getitem__)
    # Whole votes add up exactly in any order. Fractions round as in predict only from left to right.
    are_whole = all(np.isin(each.tree.value[each.leaves, output], (0, 1)).all() for each in writers)
    run = SHORT_RUN if are_whole else LONGEST_RUN
    shares = [_mean(writers, output, code, run) for code in range(len(labels))]
    if len(labels) == 2:
        return f"CASE WHEN {shares[0]}\n>= {shares[1]}\nTHEN {labels[0]} ELSE {labels[1]} END"
    # The databases share no function for the greatest of several values, and comparing all pairs would
    # repeat every share for each class.
    rows = ",\n".join(f"({code}, {labels[code]}, {share})" for code, share in enumerate(shares))
    best = "SELECT label FROM classes ORDER BY share DESC, code LIMIT 1"
    return f"(WITH classes (code, label, share) AS (VALUES\n{rows})\n{best})"


def _mean(writers: Sequence[SqlTree], output: int, channel: int, run: int = SHORT_RUN) -> str:
    """The mean of one of the values in the trees' leaves."""
    terms = [each.case(each.tree.value[:, output, channel]) for each in writers]
    return terms[0] if len(terms) == 1 else f"({_sum(terms, run)} / {literal(float(len(terms)))})"


def _sum(terms: Sequence[str], run: int) -> str:
    """Up to ``run`` terms are added from left to right, and then those sums likewise."""
    while len(terms) > 1:
        terms = ["(" + "\n+ ".join(batch) + ")" for batch in batched(terms, run)]
    return terms[0]
