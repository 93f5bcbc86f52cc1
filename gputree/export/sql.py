"""A tree as one SQL expression."""

import math
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from gputree.data.schema import Column
from gputree.export.conditions import Condition, sides
from gputree.export.labels import check_count, raw_feature_names, single_tree
from gputree.fitted import Fitted, classes_by_output

MAX_NESTING = 10  # SQL Server's limit; SQLite's parser gives up at about 16


def export_sql(
    model: Fitted, *, feature_names: Iterable[Any] | None = None, output: int | None = None
) -> str:
    """Return a ``CASE`` expression in standard SQL that equals a fitted tree's ``predict``.

    NULL and unseen categories go where missing values go. A multi-output tree needs ``output``, the
    position of the one to predict.
    """
    tree, columns = single_tree(model), model.schema_.columns
    if output is None and tree.n_outputs > 1:
        raise ValueError(f"The tree has {tree.n_outputs} outputs. Choose one, such as output=0.")
    output = output or 0
    check_count("output", output, below=tree.n_outputs)
    names = [_quoted(name, '"') for name in raw_feature_names(model, feature_names)]
    if classes := classes_by_output(model):
        labels = [_literal(label) for label in classes[output]]
        results = [labels[code] for code in tree.value[:, output].argmax(axis=1).tolist()]
    else:
        results = [repr(number) for number in tree.value[:, output, 0].tolist()]
    splits = tree.splits()
    conditions = dict(zip(splits.tolist(), sides(tree, splits, tree.threshold[splits]), strict=True))
    right_child = tree.children_right.tolist()

    # Databases limit nesting, so only a split's smaller side gets a CASE of its own; the larger one
    # carries on in the same list of WHENs. At the limit, the tests that lead to a leaf are joined by AND.
    lines = ["CASE"] if conditions else ["CASE", f"  WHEN 1 = 1 THEN {results[0]}"]
    stack: list[str | tuple[int, int, int, str]] = ["END", (0, tree.node_count, 1, "")]
    while stack:
        if isinstance(task := stack.pop(), str):
            lines.append(task)
            continue
        node, end, nesting, guard = task  # the subtree is node .. end - 1
        indent = "  " * nesting
        if node not in conditions:
            lines.append(f"{indent}{f'WHEN {guard} THEN' if guard else 'ELSE'} {results[node]}")
        elif guard and nesting < MAX_NESTING:
            lines.append(f"{indent}WHEN {guard} THEN CASE")
            stack += [f"{indent}END", (node, end, nesting + 1, "")]
        else:
            middle = right_child[node]
            small = int(end - middle < middle - node - 1)
            condition = conditions[node][small]
            test = _test(condition, names[condition.feature], columns[condition.feature])
            starts, ends = (node + 1, middle), (middle, end)
            stack.append((starts[1 - small], ends[1 - small], nesting, guard))
            stack.append((starts[small], ends[small], nesting, f"{guard} AND {test}" if guard else test))
    return "\n".join(lines)


def _test(condition: Condition, name: str, column: Column) -> str:
    """One side of a split, in SQL. It is true exactly for the rows that pass."""
    _, missing, low, high, listed = condition
    labels = (False, True) if column.kind == "boolean" else column.categories
    if listed is None and labels:  # databases do not know the order of an ordered column's labels
        listed = frozenset(code for code in range(len(labels)) if (low < code <= high) != missing)
    if listed is not None:
        literals = ", ".join(_literal(labels[code]) for code in sorted(listed))
        test = f"{name} {'NOT IN' if missing else 'IN'} ({literals})"
    elif low == math.inf:
        return f"{name} IS NULL"
    elif low == -math.inf and high == math.inf:
        return f"{name} IS NOT NULL"
    else:
        is_left = low == -math.inf
        test = f"{name} {_comparison(column, high if is_left else low, is_left)}"
    return f"({test} OR {name} IS NULL)" if missing else test


def _comparison(column: Column, threshold: float, is_left: bool) -> str:
    if column.kind == "number":
        return f"{'<=' if is_left else '>'} {threshold!r}"
    # A strict bound holds for times kept as text too, whether or not they end in ".000000".
    bound: Any = timedelta(microseconds=math.floor(threshold) + 1)
    if column.kind == "date":
        bound = date(1970, 1, 1) + timedelta(days=-(-bound).days)
    elif column.kind == "datetime":
        bound += datetime(1970, 1, 1, tzinfo=UTC if column.time_zone else None)
    return f"{'<' if is_left else '>='} {_literal(bound)}"


def _literal(value: Any) -> str:
    if isinstance(value, np.datetime64 | np.timedelta64) and not isinstance(value.item(), date | timedelta):
        value = value.astype(f"{value.dtype.char}8[us]")  # nanoseconds would become a bare integer
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float | Decimal) and math.isfinite(value):
        return str(value)
    if isinstance(value, str | date | time):
        return _quoted(str(value), "'")
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, timedelta):
        return f"INTERVAL '{Decimal(value // timedelta.resolution).scaleb(-6):f}' SECOND"
    raise ValueError(f"SQL has no literal for the label {value!r}.")


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}.")
    return mark + text.replace(mark, mark * 2) + mark
