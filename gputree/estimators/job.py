"""One fit's validated input, which grows the same trees in whichever process it is sent to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from gputree import engines
from gputree.estimators.weights import balancing_factors
from gputree.growth.bootstrap import Bootstrap
from gputree.growth.engine import Progress, unreported
from gputree.growth.pruning import prune
from gputree.growth.sample import Samples
from gputree.problem import LONG_LIST, Array, Problem
from gputree.runtime import compiling
from gputree.runtime.devices import using_device_of
from gputree.runtime.settings import Settings


@dataclass(frozen=True, eq=False)
class Job:
    problem: Problem  # its weights may be a Bootstrap
    ccp_alpha: float
    engine: str
    device: str
    balance_draws: bool = False  # even out the classes within each bootstrap

    def grow(self, seeds: Sequence[int], n_threads: int, progress: Progress = unreported) -> engines.Grown:
        """One pruned tree per seed."""
        table, target, rules, given = self.problem

        def weights(tree: int) -> Array | None:
            if not isinstance(given, Bootstrap):
                return given
            if not self.balance_draws:
                return given.counts(seeds[tree])
            with using_device_of(target.values):
                counts = given.counts_beside(seeds[tree], target.values)
                return counts * balancing_factors(target, counts)

        settings = Settings(self.engine, self.device, n_threads)
        drawn = given if isinstance(given, Bootstrap) and not self.balance_draws else None
        grown = engines.grow(table, target, rules, Samples(seeds, weights, drawn), settings, progress)
        trees, bare = grown.trees, [index for index, tree in enumerate(grown.trees) if tree.node_count == 1]
        if bare and rules.category_penalty and table.n_categories.max() > LONG_LIST:
            # Nothing else could split these roots, so a long list may.
            samples = Samples([seeds[index] for index in bare], lambda tree: weights(bare[tree]))
            again = engines.grow(table, target, replace(rules, refuses_long_lists=False), samples, settings)
            for index, tree in zip(bare, again.trees, strict=True):
                trees[index] = tree
        return grown._replace(trees=[prune(tree, self.ccp_alpha) for tree in trees])


@contextmanager
def progress_bar(title: str, verbose: int) -> Iterator[Progress]:
    if not verbose:
        yield unreported
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, total=100, bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        n_waits = compiling.n_waits

        def advance(fraction: float) -> None:
            nonlocal n_waits
            with bar.get_lock():  # threads report out of order
                if n_waits != compiling.n_waits:
                    n_waits = compiling.n_waits
                    bar.unpause()  # the time that a kernel took to come says nothing of the rest
                bar.update(max(0, int(100 * fraction) - bar.n))

        yield advance
        advance(1.0)
