"""A tree as one SQL expression."""

from collections.abc import Iterable
from typing import Any

from gputree.export.conditions import sides
from gputree.export.labels import check_count, raw_feature_names, single_tree
from gputree.export.sql_conditions import sql_condition
from gputree.export.sql_literals import literal, quoted
from gputree.fitted import Fitted, classes_by_output

MAX_NESTING = 10  # SQLite's parser gives up at about 16


def export_sql(
    model: Fitted, *, feature_names: Iterable[Any] | None = None, output: int | None = None
) -> str:
    """Return a ``CASE`` expression that equals a fitted tree's ``predict`` in SQLite, DuckDB and Polars.

    NULL, NaN and unseen categories go where missing values go. A multi-output tree needs ``output``, the
    position of the one to predict.
    """
    tree, columns = single_tree(model), model.schema_.columns
    if output is None and tree.n_outputs > 1:
        raise ValueError(f"The tree has {tree.n_outputs} outputs. Choose one, such as output=0.")
    output = output or 0
    check_count("output", output, below=tree.n_outputs)
    names = [quoted(name, '"') for name in raw_feature_names(model, feature_names)]
    if classes := classes_by_output(model):
        labels = [literal(label) for label in classes[output]]
        results = [labels[code] for code in tree.value[:, output].argmax(axis=1).tolist()]
    else:
        results = [literal(number) for number in tree.value[:, output, 0].tolist()]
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
            feature = conditions[node][small].feature
            test = sql_condition(conditions[node], small, names[feature], columns[feature])
            starts, ends = (node + 1, middle), (middle, end)
            stack.append((starts[1 - small], ends[1 - small], nesting, guard))
            stack.append((starts[small], ends[small], nesting, f"{guard} AND {test}" if guard else test))
    return "\n".join(lines)
