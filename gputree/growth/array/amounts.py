"""What each row adds to its node's sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gputree.problem import Array
from gputree.runtime.backend import arange, gather, group_sums, namespace, stacked, to_device_of

# What is summed: one of the three below, a channel, or a slice of channels. A slice adds a first axis.
type Statistic = int | slice
PULL, COUNT, WEIGHT = -3, -2, -1
BATCH_ELEMENTS = 1 << 15  # short arrays are handled this many elements at a time, to save calls
SUMS_PER_CELL = 8  # up to this many, a CPU makes the sums of all classes at once, by counting


def batches(first: int, stop: int, length: int) -> list[Statistic]:
    """These channels or outputs in order, several at a time if each has an array of a short length."""
    step = BATCH_ELEMENTS // max(1, length)
    if min(step, stop - first) <= 1:
        return list(range(first, stop))
    return [slice(start, min(start + step, stop)) for start in range(first, stop, step)]


def is_channel(statistic: Statistic) -> bool:
    return isinstance(statistic, slice) or statistic >= 0


class Amounts(NamedTuple):
    """What each row adds to the statistics."""

    weight: Array | None  # int64; None if all are 1
    outputs: Array  # (outputs, rows): the channel of the row's class, or its int64 amount
    output_of: tuple[int, ...]  # per class channel; empty for regression
    pull: Array | None = None  # only where categories are charged

    @property
    def n_channels(self) -> int:
        return len(self.output_of) or self.outputs.shape[0]

    @property
    def has_one_class(self) -> bool:
        """For each row."""
        return bool(self.output_of) and self.outputs.shape[0] == 1

    def take(self, places: Array) -> Amounts:
        weight, pull = (None if own is None else gather(own, places) for own in (self.weight, self.pull))
        return Amounts(weight, gather(self.outputs, places), self.output_of, pull)

    def of(self, statistic: Statistic) -> Array | None:
        """Each row's amount; None stands for ones."""
        if isinstance(statistic, int) and statistic < 0:
            return {PULL: self.pull, COUNT: None, WEIGHT: self.weight}[statistic]
        if not self.output_of:
            return self.outputs[statistic, :]
        xp, labels = namespace(self.outputs), self.outputs
        if isinstance(statistic, int):
            member = labels[self.output_of[statistic], :] == statistic
        else:
            if not self.has_one_class:
                labels = xp.take(labels, to_device_of(np.array(self.output_of[statistic]), labels), axis=0)
            member = labels == arange(statistic.stop, labels)[statistic][:, None]
        return member if self.weight is None else xp.astype(member, xp.int64) * self.weight

    def channel_sums(self, group: Array, n_groups: int) -> Array:
        """(channels, groups). The rows are along the last axis of ``group``."""
        xp, outputs = namespace(group), self.outputs
        if not self.output_of:
            return stacked([group_sums(outputs[at, :], group, n_groups) for at in range(self.n_channels)])
        firsts = np.searchsorted(self.output_of, np.arange(outputs.shape[0] + 1)).tolist()
        parts = []
        for batch in batches(0, outputs.shape[0], group.size):
            own = batch if isinstance(batch, slice) else slice(batch, batch + 1)
            first, stop = firsts[own.start], firsts[own.stop]
            channel = outputs[own, :] - first if first else outputs[own, :]
            cell = (channel * n_groups)[:, None, :] + group
            parts.append(xp.reshape(group_sums(self.weight, cell, (stop - first) * n_groups), (-1, n_groups)))
        return stacked(parts)
