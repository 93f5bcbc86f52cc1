"""From a batch's records to its trees. The device lays them out, and the host copies one array for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gputree.formulas.plan import Plan
from gputree.growth.layout import Finished, as_tree, build_tree
from gputree.growth.records import NODE
from gputree.growth.sample import Sample
from gputree.kernels.cuda.encoding import MOST_TEAMS, Bind
from gputree.kernels.cuda.journal import Journal, host_records
from gputree.kernels.jit.compile import inline, int32
from gputree.kernels.jit.structured import Structured
from gputree.kernels.jit.team import Team, raise_to, team_kernel, thread_items
from gputree.problem import MAX_CATEGORIES, Array
from gputree.runtime.backend import arange, sort, to_host
from gputree.runtime.devices import move
from gputree.tree import LEAF, Tree

# A finished node is a row of 8-byte words. The first two hold these halves, of which the last has
# ``saw_missing`` in its second byte.
FEATURE, RIGHT_CHILD, SIZE, MISSING_LEFT = range(4)
THRESHOLD, GAP, OPTIONAL = 2, 3, 5
FIRST_NODE, MAX_DEPTH = range(2)  # the columns of ``Packing.trees``


class Columns(NamedTuple):
    """Where the other fields start, or 0 for one that the fit does not need."""

    impurity: int
    credit: int
    limits: int
    weight: int  # and then the values
    is_narrow: bool  # whether those are halves


class Packing(NamedTuple):
    plan: Plan
    columns: Columns
    keys: Array  # these three are in the order of growth
    records: Array
    values: Array
    order: Array
    reals: Array  # (nodes, words)
    halves: Array  # the same memory
    trees: Array
    first_place: Array
    split_at: Array  # by place: the number, in the batch, of the split with that boundary. May be empty


@inline
def _first_with(keys: Array, order: Array, key: int) -> int:
    """The number of the highest node that starts there."""
    low, high = 0, len(order)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[order[middle]] < key else (low, middle)
    return low


@team_kernel(128)
def pack_nodes(team: Team, packing: Packing, _: int) -> None:
    plan, columns, keys, order = packing.plan, packing.columns, packing.keys, packing.order
    for number in thread_items(team, len(order)):
        record, values, tree = (
            packing.records[order[number]],
            packing.values[order[number]],
            keys[order[number]] >> 32,
        )
        reals, halves, facts, right_child = (
            packing.reals[number],
            packing.halves[number],
            packing.trees[tree],
            LEAF,
        )
        if record.depth == 0:
            facts[FIRST_NODE] = number
        if record.depth > facts[MAX_DEPTH]:
            raise_to(facts, MAX_DEPTH, record.depth)
        if record.feature >= 0:
            right_child = _first_with(keys, order, tree << 32 | record.boundary) - _first_with(
                keys, order, tree << 32
            )
            if len(packing.split_at):
                packing.split_at[packing.first_place[tree] + record.boundary] = number
        halves[FEATURE], halves[RIGHT_CHILD] = record.feature, right_child
        halves[SIZE], halves[MISSING_LEFT] = record.size, record.missing_left | record.saw_missing << 8
        reals[THRESHOLD], reals[GAP], reals[GAP + 1] = (
            _plain(record.threshold),
            _plain(record.gap_low),
            _plain(record.gap_high),
        )
        if columns.impurity:
            reals[columns.impurity] = _plain(record.impurity)
        if columns.credit:
            reals[columns.credit] = record.credit
        if columns.limits:
            reals[columns.limits], reals[columns.limits + 1] = record.lower, record.upper
        for at in range(1 + len(values)):
            value = values[at - 1] if at else record.weight
            if at and not plan.classify:
                value = _plain(min(max(value, record.lower), record.upper))
            if columns.is_narrow:
                halves[2 * columns.weight + at] = int32(value)
            else:
                reals[columns.weight + at] = value


@inline
def _plain(value: float) -> float:
    """Without a negative zero. Adding zero would do, but a GPU's sum has a NaN of its own."""
    return 0.0 if value == 0.0 else value


class DeviceLayout:
    def __init__(
        self, journal: Journal, plan: Plan, n_classes: tuple[int, ...], samples: Sequence[Sample], bind: Bind
    ) -> None:
        self.plan, self.n_classes, self.samples, xp = plan, n_classes, samples, journal.xp
        widths = [not plan.classify, plan.category_penalty > 0, 2 * (plan.classify and plan.monotonic), 1]
        starts = OPTIONAL + np.cumsum([0, *widths[:-1]])
        is_narrow = plan.classify and all(one.integer_weights and one.total < 2**31 for one in samples)
        self.columns = Columns._make([*(starts * np.sign(widths)).tolist(), is_narrow])
        n_words = self.columns.weight + -(-(1 + plan.n_channels) // (1 + is_narrow))

        keys, records, values, order = journal.take()
        self.nodes, trees = xp.empty((len(keys), n_words)), xp.zeros((len(samples), 2), dtype=xp.int64)
        split_at = xp.empty(journal.n_places if journal.listed else 0, dtype=xp.int64)
        packing = Packing(
            plan, self.columns, keys, Structured(records, NODE), values, order,
            self.nodes, self.nodes.view(xp.int32), trees, journal.first_place, split_at,
        )  # fmt: skip
        bind(packing)(pack_nodes, min(-(-len(keys) // pack_nodes.threads), MOST_TEAMS))
        self.subsets = np.empty(0, np.int64)
        if journal.listed:
            listed = xp.concat([*journal.listed.values()])
            self.subsets = to_host(
                sort(split_at[listed // MAX_CATEGORIES] * MAX_CATEGORIES + listed % MAX_CATEGORIES)
            )
        first_nodes, self.depths = to_host(
            trees
        ).T.tolist()  # last, so that any thread may then read the nodes
        self.ends = [*first_nodes, len(keys)]

    def tree(self, number: int) -> Tree:
        (start, stop), columns = self.ends[number : number + 2], self.columns
        reals = move(self.nodes[start:stop], "cpu")
        halves = reals.view(np.int32)
        sums = halves[:, 2 * columns.weight :] if columns.is_narrow else reals[:, columns.weight :]
        finished = Finished(
            max_depth=self.depths[number],
            feature=halves[:, FEATURE],
            right_child=halves[:, RIGHT_CHILD],
            size=halves[:, SIZE],
            missing_left=reals.view(np.uint8)[:, 4 * MISSING_LEFT],
            saw_missing=reals.view(bool)[:, 4 * MISSING_LEFT + 1],
            threshold=reals[:, THRESHOLD],
            gap=reals[:, GAP:OPTIONAL],
            weight=sums[:, 0],
            values=sums[:, 1 : 1 + self.plan.n_channels],
            impurity=reals[:, columns.impurity] if columns.impurity else None,
            credit=reals[:, columns.credit] if columns.credit else None,
            limits=(reals[:, columns.limits], reals[:, columns.limits + 1]) if columns.limits else None,
            subsets=_between(self.subsets, start, stop),
        )
        return as_tree(finished, self.plan, self.n_classes, self.samples[number].scale)


class HostLayout:
    """For trees with a leaf budget, which the host settles, and for boosting's, whose leaves it sets."""

    def __init__(
        self, journal: Journal, plan: Plan, n_classes: tuple[int, ...], samples: Sequence[Sample], _: Bind
    ) -> None:
        self.plan, self.n_classes, self.samples, xp = plan, n_classes, samples, journal.xp
        keys, records, values, order = journal.take()
        self.records, self.values = (
            host_records(xp.take(records, order, axis=0)),
            to_host(xp.take(values, order, axis=0)),
        )
        self.ends = to_host(xp.searchsorted(keys[order], arange(len(samples) + 1, order) << 32))
        self.first_place = to_host(journal.first_place)
        self.subsets = (
            to_host(sort(xp.concat([*journal.listed.values()]))) if journal.listed else np.empty(0, np.int64)
        )

    def tree(self, number: int) -> Tree:
        own, subsets = (
            slice(*self.ends[number : number + 2]),
            _between(self.subsets, *self.first_place[number : number + 2]),
        )
        return build_tree(
            self.records[own], self.values[own], subsets, self.plan, self.n_classes, self.samples[number]
        )


def _between(subsets: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Those of a range of nodes or places, numbered from its start."""
    ends = np.searchsorted(subsets, [start * MAX_CATEGORIES, stop * MAX_CATEGORIES])
    return subsets[slice(*ends)] - start * MAX_CATEGORIES
