"""A tree, a forest or a booster as one SQL expression."""

import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import numpy as np

from gputree.export.labels import check_count, raw_feature_names
from gputree.export.members import all_trees, trees_by_score, used_features
from gputree.export.sql_literals import literal, quoted
from gputree.export.sql_tree import SqlTree
from gputree.fitted import Fitted, classes_by_output
from gputree.formulas import links, losses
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
    score_of: Any = None,
    leaf: bool = False,
) -> str:
    """Return an expression that equals a fitted model's ``predict`` in SQLite, DuckDB and Polars.

    With ``probability_of``, one of ``classes_``, it equals that class's column of ``predict_proba``. With
    ``score_of``, it equals a booster's ``decision_function`` for that class. With ``leaf=True``, it equals a
    tree's ``apply``. A multi-output model needs ``output``, the position of the one to predict. NULL, NaN and
    unseen categories go where missing values go.

    A forest's or booster's choice among three or more classes is a subquery, which Polars cannot run.
    """
    trees = all_trees(model)
    names = [quoted(name, '"') for name in raw_feature_names(model.schema_, feature_names)]
    _check_distinct(names, trees)
    n_outputs = trees[0].n_outputs
    if not isinstance(leaf, bool | np.bool_):
        raise TypeError(f"leaf must be True or False, but is {leaf!r}.")
    if output is None and n_outputs > 1 and not leaf:
        raise ValueError(f"The model has {n_outputs} outputs. Choose one, such as output=0.")
    output = output or 0
    check_count("output", output, below=n_outputs)
    classes = classes_by_output(model)
    _check_request(model, probability_of, score_of, leaf)
    if model._is_booster:
        return _linked(model, names, probability_of, score_of)
    writers = [SqlTree(tree, model.schema_.columns, names, is_term=len(trees) > 1) for tree in trees]
    if leaf:
        return writers[0].case(np.arange(trees[0].node_count))
    if not classes:
        return _mean(writers, output, 0)
    if probability_of is not None:
        return _mean(writers, output, _position("probability_of", probability_of, classes[output]))
    return _likeliest(writers, output, [literal(label) for label in classes[output]])


def _check_request(model: Fitted, probability_of: Any, score_of: Any, leaf: bool) -> None:
    given = {
        "leaf=True": leaf,
        "probability_of": probability_of is not None,
        "score_of": score_of is not None,
    }
    if len(asked := [name for name, is_given in given.items() if is_given]) > 1:
        raise ValueError(f"An expression has one value. Pass either {asked[0]} or {asked[1]}.")
    if leaf and (model._is_forest or model._is_booster):
        kind, first = ("booster", "0, 0") if model._is_booster else ("forest", "0")
        raise ValueError(f"A {kind} has a leaf in each tree. Pass one, such as model.estimators_[{first}].")
    if asked and not leaf and not classes_by_output(model):
        raise ValueError(f"{asked[0]} needs a classifier, but the model is a {type(model).__name__}.")
    if given["score_of"] and not model._is_booster:
        raise ValueError(f"score_of needs a booster, but the model is a {type(model).__name__}.")


def _check_distinct(names: list[str], trees: list[Tree]) -> None:
    """Databases ignore the case of a name, even in quotes, and would read the first such column."""
    counts = Counter(name.lower() for name in names)
    for feature in used_features(trees):
        if counts[names[feature].lower()] > 1:
            raise ValueError(
                f"A database cannot tell column {names[feature]} from another whose name differs at most in "
                "case. Pass distinct feature_names."
            )


def _position(name: str, label: Any, classes: np.ndarray) -> int:
    for position, each in enumerate(classes if np.ndim(label) == 0 else ()):
        if each == label:
            return position
    known = reprlib.repr(classes.tolist())
    raise ValueError(f"{name} must be one of the classes {known}, but is {label!r}.")


def _likeliest(writers: Sequence[SqlTree], output: int, labels: list[str]) -> str:
    """The first of the labels that have the largest mean share."""
    if len(writers) == 1 or len(labels) == 1:
        return writers[0].case(writers[0].tree.value[:, output].argmax(axis=1), labels.__getitem__)
    # Whole votes add up exactly in any order. Fractions round as in predict only from left to right.
    are_whole = all(np.isin(each.tree.value[each.leaves, output], (0, 1)).all() for each in writers)
    run = SHORT_RUN if are_whole else LONGEST_RUN
    shares = [_mean(writers, output, code, run) for code in range(len(labels))]
    return _first_largest(shares, labels)


def _linked(model: Fitted, names: list[str], probability_of: Any, score_of: Any) -> str:
    """A booster's expression. Its terms are added from left to right, which rounds as ``predict`` does."""
    by_score = trees_by_score(model, "export_sql")

    def score(position: int) -> str:
        trees, columns = by_score[position], model.schema_.columns
        terms = [SqlTree(tree, columns, names, is_term=True).case(tree.value[:, 0, 0]) for tree in trees]
        return _sum(terms, LONGEST_RUN)

    if not classes_by_output(model):
        return f"EXP({score(0)})" if model._link == losses.LOG else score(0)
    if score_of is not None:
        code = _position("score_of", score_of, model.classes_)
        return score(code) if len(by_score) > 1 else score(0) if code else f"(-{score(0)})"
    scores = list(map(score, range(len(by_score))))
    if probability_of is None:
        labels = [literal(label) for label in model.classes_]
        if len(scores) == 1:  # zero means the second class
            return _first_largest([scores[0], literal(0.0)], labels[::-1])
        return _first_largest(scores, labels)
    code = _position("probability_of", probability_of, model.classes_)
    if len(scores) == 1:
        factor = (-1.0 if code else 1.0) * links.LOG_ODDS[model._link]
        odds = [f"EXP({literal(factor)} * {scores[0]})"]
    else:  # the odds of each other class against this one. If any overflows, the chance is rightly zero
        odds = [f"EXP({other}\n- {scores[code]})" for other in scores[:code] + scores[code + 1 :]]
    return f"(1e0 / {_sum(['1e0', *odds], SHORT_RUN)})"


def _first_largest(shares: list[str], labels: list[str]) -> str:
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
