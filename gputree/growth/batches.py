"""Growing a forest in batches of trees that share their levels."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from gputree.formulas.plan import Plan
from gputree.growth.engine import Progress
from gputree.growth.sample import Sample, Samples
from gputree.problem import Array, Target
from gputree.runtime.memory import free_memory
from gputree.runtime.threads import run_items
from gputree.tree import Tree

THREADED_NODES = 1 << 16  # fewer are not worth another thread


def on_device(target: Target, plan: Plan, move: Callable[[Array], Array]) -> tuple[Target, Plan]:
    return replace(target, values=move(target.values)), plan._replace(directions=move(plan.directions))


def trees_that_fit(most: int, batch_bytes: Callable[[int], int], device: str) -> int:
    """At least one. A GPU keeps half of its room spare, since the trees' size is only a guess."""
    count = max(1, most)
    room = free_memory(device) // 2 if count > 1 and device != "cpu" else math.inf
    while count > 1 and batch_bytes(count) > room:
        count = count * 3 // 4
    return count


def grow_in_batches(
    grow_batch: Callable[[list[Sample], Progress], list[Tree]], samples: Samples, step: int,
    target: Target, progress: Progress,
) -> list[Tree]:  # fmt: skip
    """At most ``step`` trees at once. All of a batch's weights are integers, or none are."""
    n_trees, trees = len(samples.seeds), list[Tree]()
    for first in range(0, n_trees, step):
        batch = samples.make_batch(range(n_trees)[first : first + step], target.values)
        groups = [list(members) for _, members in groupby(batch, lambda sample: sample.integer_weights)]
        del batch  # so that an engine can free the samples' arrays
        for alike in groups:

            def report(share: float, done: int = len(trees), count: int = len(alike)) -> None:
                progress((done + share * count) / n_trees)

            trees += grow_batch(alike, report)
    return trees


def lay_out_all(lay_out: Callable[[int], Tree], n_trees: int, n_nodes: int, n_threads: int) -> list[Tree]:
    return run_items(lambda tree, _: lay_out(tree), n_trees, min(n_threads, 1 + n_nodes // THREADED_NODES))
