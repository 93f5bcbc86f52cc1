"""Consecutive stretches of a flat array: how all of a level's nodes are worked on at once."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gputree.problem import Array
from gputree.runtime.backend import arange, group_max, namespace, prefix_sum, segment_ids


class Segments:
    """Segment i is the elements ``offsets[i] : offsets[i + 1]``. Only nonempty ones have a sum or a max."""

    def __init__(self, offsets: Array, length: int | None = None) -> None:
        """Giving the length, ``offsets[-1]``, saves a wait for the device."""
        self.offsets, self.count, self.xp = offsets, offsets.shape[0] - 1, namespace(offsets)
        self.length = int(offsets[-1]) if length is None else length
        self.is_coarse = self.length > 12 * self.count  # then NumPy is quicker a segment at a time

    @staticmethod
    def of_sizes(sizes: Array, length: int | None = None) -> Segments:
        return Segments(prefix_sum(sizes), length)

    @cached_property
    def sizes(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def ids(self) -> Array:
        """Each element's segment."""
        return segment_ids(self.offsets, self.length)

    def spread(self, values: Array) -> Array:
        """One value per segment, along the last axis, becomes one per element."""
        if self.xp is not np:
            return values[self.ids] if values.ndim == 1 else self.xp.take(values, self.ids, axis=1)
        return values.repeat(self.sizes, -1) if self.is_coarse else values.take(self.ids, -1)

    def find(self, elements: Array) -> Array:
        """The segments of a few elements."""
        return self.xp.searchsorted(self.offsets[1:], elements, side="right")

    def count_from(self, starts: Array) -> Array:
        """starts[i], starts[i] + 1, .. through each segment."""
        return self.spread(starts - self.offsets[:-1]) + arange(self.length, starts)

    def sums(self, values: Array) -> Array:
        if self.xp is np:
            return np.add.reduceat(values, self.offsets[:-1], dtype=np.int64)
        at_offsets = prefix_sum(values)[self.offsets]
        return at_offsets[1:] - at_offsets[:-1]

    def max(self, values: Array) -> Array:
        """Of float64 values, none of them NaN."""
        if self.xp is np and self.is_coarse:
            return np.maximum.reduceat(values, self.offsets[:-1])
        return group_max(values, self.ids, self.count)

    def min(self, values: Array) -> Array:
        return -self.max(-values)
