"""What a model remembers about its columns, to read later tables and to word its rules."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Kind: TypeAlias = Literal["number", "boolean", "date", "datetime", "duration", "ordered", "category"]


@dataclass(frozen=True)
class Column:
    """One feature, and how its values become the numbers that thresholds refer to.

    A boolean is 0 or 1. Dates and datetimes count microseconds since 1970-01-01, in UTC if they have a
    zone, and durations count microseconds. The other two kinds are positions in ``categories``: an
    ordered column splits at a threshold, and a category column by subset.
    """

    kind: Kind = "number"
    categories: tuple[Any, ...] = ()  # plain Python values; sorted unless the kind is "ordered"
    time_zone: str | None = None


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    names: tuple[str, ...] | None = None  # None unless the table named every column with a string
