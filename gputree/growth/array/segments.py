"""Consecutive stretches of a flat array: how all of a level's nodes are worked on at once."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gputree.problem import Array
from gputree.runtime.backend import arange, flat, gather, group_max, namespace, prefix_sum, segment_ids


class Segments:
    """Segment i is the elements ``offsets[i] : offsets[i + 1]``. Only nonempty ones have a sum or a max.

    The elements lie along the last axis of an array, which may be a matrix.
    """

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

    def tiled(self, count: int) -> Segments:
        """Of a matrix with this many rows, flattened."""
        return Segments.of_sizes(self.xp.tile(self.sizes, (count,)), count * self.length)

    def spread(self, values: Array) -> Array:
        """One value per segment becomes one per element."""
        return values.repeat(self.sizes, -1) if self.xp is np and self.is_coarse else gather(values, self.ids)

    def find(self, elements: Array) -> Array:
        """The segments of a few elements."""
        return self.xp.searchsorted(self.offsets[1:], elements, side="right")

    def count_from(self, starts: Array) -> Array:
        """starts[i], starts[i] + 1, .. through each segment."""
        return self.spread(starts - self.offsets[:-1]) + arange(self.length, starts)

    def sums(self, values: Array) -> Array:
        if self.xp is np:
            return np.add.reduceat(values, self.offsets[:-1], -1, np.int64)
        at_offsets = gather(prefix_sum(values), self.offsets)
        return at_offsets[..., 1:] - at_offsets[..., :-1]

    def max(self, values: Array) -> Array:
        """Of float64 values, none of them NaN."""
        if self.xp is np and self.is_coarse:
            return np.maximum.reduceat(values, self.offsets[:-1], -1)
        if values.ndim == 1:
            return group_max(values, self.ids, self.count)
        count = values.shape[0]
        ids = flat(arange(count, values)[:, None] * self.count + self.ids)
        return self.xp.reshape(group_max(flat(values), ids, count * self.count), (count, self.count))

    def min(self, values: Array) -> Array:
        if self.xp is np and self.is_coarse:
            return np.minimum.reduceat(values, self.offsets[:-1], -1)
        return -self.max(-values)


class Singles(Segments):
    """Of one element each."""

    def spread(self, values: Array) -> Array:
        return values

    def max(self, values: Array) -> Array:
        return values

    def find(self, elements: Array) -> Array:
        return elements
