"""One tree as a ``CASE`` expression."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gputree.data.schema import Column
from gputree.export.conditions import sides
from gputree.export.sql_conditions import sql_condition
from gputree.export.sql_literals import literal
from gputree.tree import LEAF, Tree

MAX_NESTING = 10  # SQLite's parser gives up at about 16 in its release 3.40
TERM_NESTING = 6  # for a term of a sum, where brackets and a subquery take the rest


class SqlTree:
    """Writes a tree with any answers in its leaves. ``names`` are those of the columns, quoted."""

    def __init__(self, tree: Tree, columns: Sequence[Column], names: Sequence[str], is_term: bool) -> None:
        self.tree, self.columns, self.names = tree, columns, names
        self._max_nesting = TERM_NESTING if is_term else MAX_NESTING
        splits, is_leaf = tree.splits(), tree.children_left == LEAF
        self._sides = dict(zip(splits.tolist(), sides(tree, splits, tree.threshold[splits]), strict=True))
        self.leaves = np.flatnonzero(is_leaf)
        self._leaves_before = [0, *is_leaf.cumsum().tolist()]  # by node, and one past the last
        self._right_child = tree.children_right.tolist()
        self._tests: dict[tuple[int, int], str] = {}  # by split and side, for all of a forest's classes

    def case(self, answers: np.ndarray, write: Callable[[Any], str] = literal) -> str:
        """The written answer of the leaf that a row reaches. ``answers`` has one for each node.

        Databases limit nesting, so only a split's smaller side gets a CASE of its own; the larger one
        carries on in the same list of WHENs. At the limit, the tests that lead to a leaf are joined by AND.
        """
        answers, rank = answers[self.leaves], self._leaves_before
        changes = [0, *(answers[1:] != answers[:-1]).cumsum().tolist()]  # from the first leaf to each

        def n_changes(node: int, end: int) -> int:
            """How often the answer changes along the leaves of the subtree node .. end - 1."""
            return changes[rank[end] - 1] - changes[rank[node]]

        lines = ["CASE"] if changes[-1] else ["CASE", f"  WHEN 1 = 1 THEN {write(answers.item(0))}"]
        stack: list[str | tuple[int, int, int, str]] = ["END", (0, self.tree.node_count, 1, "")]
        while stack:
            if isinstance(task := stack.pop(), str):
                lines.append(task)
                continue
            node, end, nesting, guard = task
            indent = "  " * nesting
            if not n_changes(node, end):
                answer = write(answers.item(rank[node]))
                lines.append(f"{indent}{f'WHEN {guard} THEN' if guard else 'ELSE'} {answer}")
            elif guard and nesting < self._max_nesting:
                lines.append(f"{indent}WHEN {guard} THEN CASE")
                stack += [f"{indent}END", (node, end, nesting + 1, "")]
            else:
                middle = self._right_child[node]
                small = int(n_changes(middle, end) < n_changes(node + 1, middle))
                test = self._test(node, small)
                starts, ends = (node + 1, middle), (middle, end)
                stack.append((starts[1 - small], ends[1 - small], nesting, guard))
                stack.append((starts[small], ends[small], nesting, f"{guard} AND {test}" if guard else test))
        return "\n".join(lines)

    def _test(self, node: int, side: int) -> str:
        if (node, side) not in self._tests:
            feature = self._sides[node][side].feature
            name, column = self.names[feature], self.columns[feature]
            self._tests[node, side] = sql_condition(self._sides[node], side, name, column)
        return self._tests[node, side]
