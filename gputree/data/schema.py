"""What a model remembers about its columns, to read later tables and to word its rules."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gputree.data.scalars import content_of, family_of

type Kind = Literal["number", "boolean", "date", "datetime", "duration", "ordered", "category"]
# Text as bytes; durations as times of day; dates as "20240403"; or as other text that does not sort.
type HeldAs = Literal["bytes", "time", "digits", "compact"]


def _without_caches(self: Any) -> dict[str, Any]:
    return {each.name: getattr(self, each.name) for each in fields(self)}


@dataclass(frozen=True)
class Column:
    """One feature, and how its values become the numbers that thresholds refer to.

    A boolean is 0 or 1. Dates and datetimes count microseconds since 1970-01-01, in UTC if they have a
    zone, and durations count microseconds. The other two kinds are positions in ``categories``: an
    ordered column splits at a threshold, and a category column by subset. A category column without
    categories was missing in every training row, so no split uses it.
    """

    kind: Kind = "number"
    categories: tuple[Any, ...] = ()  # plain Python values; sorted unless the kind is "ordered"
    time_zone: str | None = None  # an IANA name
    held_as: HeldAs | None = field(default=None, compare=False, repr=False)
    # Whether text matches a category in another case or spacing. Not for bytes, or format version 1.
    folds_labels: bool = field(default=False, compare=False, repr=False)

    __getstate__ = _without_caches

    @cached_property
    def family(self) -> str:
        """What the column held in fit."""
        content = content_of(type(self.categories[0])) if self.categories else self.kind
        return family_of(content, self.time_zone)

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {label: position for position, label in enumerate(self.categories)}

    @cached_property
    def indexes(self) -> dict[str, dict[Any, int]]:
        """Positions by other spellings of the categories, which ``categories.py`` adds as it needs them."""
        return {}


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    names: tuple[str, ...] | None = None  # None unless the table named every column with a string
    # The column labels, as text, of a frame that has others than strings. They reveal a change of order.
    keys: tuple[str, ...] | None = None

    __getstate__ = _without_caches

    def n_categories(self) -> np.ndarray:
        """As ``Table`` has it."""
        counts = [len(column.categories) if column.kind == "category" else 0 for column in self.columns]
        return np.array(counts, np.int64)

    @cached_property
    def encoded(self) -> tuple[int, ...]:
        """The features whose numbers are not the user's own values."""
        timed = ("date", "datetime", "duration")
        return tuple(i for i, column in enumerate(self.columns) if column.categories or column.kind in timed)
