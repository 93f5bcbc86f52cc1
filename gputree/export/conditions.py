"""What a split asks of a row, and the words for it in every output."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from gputree.data.schema import Column, Schema
from gputree.tree import Tree

DAY = 86_400_000_000  # in microseconds
TIME_STEPS = (DAY, 3_600_000_000, 60_000_000, 1_000_000, 1_000, 1)
TIME_KINDS = ("date", "datetime", "duration")


class Condition(NamedTuple):
    """The values of one feature that pass: ``low < x <= high``, or a subset if ``listed`` is given.

    Categories that are not listed share the fate of missing values, and listed ones have the other.
    """

    feature: int
    missing: bool
    low: float = -math.inf
    high: float = math.inf
    listed: frozenset[int] | None = None
    saw_missing: bool = True  # whether missing values met the condition in training, to pass it or not

    @property
    def mentions_missing(self) -> bool:
        return self.missing and self.saw_missing

    def n_passing(self, column: Column) -> int:
        """The categories in the subset. Zero for a range."""
        if self.listed is None:
            return 0
        return len(column.categories) - len(self.listed) if self.missing else len(self.listed)

    def after(self, other: Condition) -> Condition:
        """The values that pass both, where ``other`` is nearer the root."""
        listed = None
        if self.listed is not None and other.listed is not None:
            if self.missing == other.missing:
                listed = self.listed | other.listed if self.missing else self.listed & other.listed
            else:
                listed = other.listed - self.listed if self.missing else self.listed - other.listed
        low, high = max(self.low, other.low), min(self.high, other.high)
        # Missing values that reached this split had passed the other, which therefore saw them too.
        return Condition(self.feature, self.missing and other.missing, low, high, listed, self.saw_missing)


def followed(met: dict[int, Condition], condition: Condition) -> dict[int, Condition]:
    """The conditions on a path, merged by feature, after one more step."""
    earlier = met.get(condition.feature)
    return met | {condition.feature: condition.after(earlier) if earlier else condition}


def sides(tree: Tree, nodes: np.ndarray, thresholds: np.ndarray) -> Iterator[tuple[Condition, Condition]]:
    """The conditions for going left and right at each of some splits."""
    missing_left = tree.missing_go_to_left[nodes] != 0
    fields = nodes, tree.feature[nodes], missing_left, tree.saw_missing[nodes], thresholds
    for node, feature, missing, saw, threshold in zip(*(field.tolist() for field in fields), strict=True):
        if math.isnan(threshold):
            listed = frozenset(tree.categories(node).tolist())
            left = Condition(feature, missing, listed=listed, saw_missing=saw)
            yield left, left._replace(missing=not missing)
        else:
            left = Condition(feature, missing, -math.inf, threshold, None, saw)
            yield left, Condition(feature, not missing, threshold, math.inf, None, saw)


def short_thresholds(
    tree: Tree, schema: Schema, nodes: np.ndarray, decimals: int, gap: np.ndarray | None = None
) -> np.ndarray:
    """Round the thresholds of some splits as far as possible without crossing a training value.

    Between 0.001 and 0.002, two decimals would give 0.00 and three 0.002, so 0.0015 keeps four.
    """
    exact = tree.threshold[nodes]
    below, above = (tree.gap[nodes] if gap is None else gap).T
    kinds = np.array([column.kind for column in schema.columns])[tree.feature[nodes]]
    short = exact.copy()
    with np.errstate(all="ignore"):
        todo = np.flatnonzero(np.isfinite(exact) & (kinds == "number"))
        for digits in range(decimals, 23):  # 1e22 is the last exact power of ten
            if not len(todo):
                break
            rounded = np.round(exact[todo], digits) + 0.0
            fits = (below[todo] < rounded) & (rounded < above[todo])
            fits &= rounded.astype(np.float32) != above[todo]  # a reader takes float32's 0.2 for 0.2
            short[todo[fits]], todo = rounded[fits], todo[~fits]
        todo = np.flatnonzero(np.isfinite(exact) & np.isin(kinds, TIME_KINDS))
        short[todo] = below[todo]
        for step in TIME_STEPS:
            if not len(todo):
                break
            rounded = exact[todo] // step * step
            # Midnight is printed as a bare date, and "up to 5 May" must not leave out that afternoon.
            is_clear = (rounded % DAY > 0) | (above[todo] - rounded >= DAY) | (kinds[todo] == "duration")
            fits = (below[todo] <= rounded) & (rounded <= exact[todo]) & is_clear
            short[todo[fits]], todo = rounded[fits], todo[~fits]
    return short


def printable(value: Any) -> str:
    """A name or label as typed, but for control characters, which no output can show."""
    text = str(value)
    if text.isprintable():
        return text
    breaks = "\x85\u2028\u2029\ufffe\uffff"
    return "".join(
        ascii(char)[1:-1] if char < " " or char in breaks or "\ud800" <= char <= "\udfff" else char
        for char in text
    )


class Wording(NamedTuple):
    """Puts conditions into words."""

    columns: Sequence[Column]
    names: Sequence[str]
    decimals: int = 0  # pad numbers with zeros to this many; rounding is short_thresholds' job
    max_labels: int | None = None
    at_most: str = "<="
    above: str = ">"
    differs: str = "!="

    def __call__(self, condition: Condition) -> str:
        """Missing values are mentioned if they pass, unless the split saw none in training."""
        words = self.of_values(condition)
        if condition.mentions_missing and words != f"{self.names[condition.feature]} is missing":
            return f"{words} or missing"
        return words

    def of_values(self, condition: Condition) -> str:
        """The words for the values that pass, leaving aside whether missing ones do too."""
        feature, missing, low, high, listed, _ = condition
        name, column = self.names[feature], self.columns[feature]
        if listed is not None:
            n_passing = condition.n_passing(column)
            nothing_else, everything = n_passing == 0, n_passing == len(column.categories)
        else:
            nothing_else, everything = low >= high, low == -math.inf and high == math.inf
        if nothing_else:
            return f"{name} is missing"
        if everything:
            return f"{name} is not missing"
        if listed is not None:
            return f"{name} {self._subset(column, listed, missing)}"
        if column.kind == "boolean":
            return f"{name} is {high >= 1}"
        if high == math.inf:
            return f"{name} {self.above} {value_text(column, low, self.decimals)}"
        upper = f"{name} {self.at_most} {value_text(column, high, self.decimals)}"
        return upper if low == -math.inf else f"{value_text(column, low, self.decimals)} < {upper}"

    def _subset(self, column: Column, listed: frozenset[int], negated: bool) -> str:
        n_others = len(column.categories) - len(listed)
        if negated and n_others <= len(listed):  # unseen labels count as missing
            listed, negated = frozenset(range(len(column.categories))) - listed, False
        n_shown = len(listed) if self.max_labels is None else count_shown(len(listed), self.max_labels)
        labels = [category_label(column.categories[code]) for code in sorted(listed)[:n_shown]]
        if len(listed) == 1:
            return f"{self.differs if negated else '='} {labels[0]}"
        if len(labels) < len(listed):
            labels.append(f"…\N{NO-BREAK SPACE}{len(listed) - len(labels):,}\N{NO-BREAK SPACE}more")
        return f"{'not in' if negated else 'in'} {{{', '.join(labels)}}}"


def count_shown(n_items: int, most: int) -> int:
    """How many items of a list to name before counting the rest. "1 more" would save nothing."""
    return n_items if n_items <= most + 1 else most


def value_text(column: Column, number: float, decimals: int = 0) -> str:
    """A threshold in the column's own terms. A number is padded with zeros, and never rounded."""
    if column.kind == "number":
        padded = f"{number:.{decimals}f}"
        return padded if abs(number) < 1e16 and float(padded) == number else repr(number)
    if column.kind in TIME_KINDS:
        return _time(column, number)
    return category_label(column.categories[math.floor(number)])


def category_label(category: Any) -> str:
    text = printable(category)
    unclear = not text or "," in text or text != text.strip() or text == "missing"
    return f'"{text}"' if unclear else text


def _time(column: Column, microseconds: float) -> str:
    whole, fraction = divmod(microseconds, 1)
    if column.kind == "duration":
        if fraction or abs(whole) > 2**63:
            return f"{microseconds!r} microseconds"
        return "-" * (whole < 0) + str(timedelta(microseconds=abs(int(whole)))).removesuffix(", 0:00:00")
    moment = np.datetime64(int(whole), "us")
    if column.kind == "date":
        return str(moment.astype("datetime64[D]"))
    text = f"{moment}{round(fraction * 1000):03}" if fraction else np.datetime_as_string(moment, unit="auto")
    return str(text).replace("T", " ") + (" UTC" if column.time_zone else "")
