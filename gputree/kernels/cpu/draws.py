"""Which features to search in a node, on the CPU."""

import numpy as np

from gputree.formulas import randomness
from gputree.formulas.charge import is_charged
from gputree.formulas.plan import Plan
from gputree.formulas.randomness import SHUFFLE_ROUNDS
from gputree.kernels.cpu.cells import as_key
from gputree.kernels.cpu.workspace import Data, Node, Scratch
from gputree.kernels.jit.numba_internals import section
from gputree.kernels.jit.simd import WIDTH, running_sum, splat, store
from gputree.kernels.matrix import value_at


@section
def draw(
    features: np.ndarray, plan: Plan, plain: np.ndarray, scratch: Scratch, node: Node, first: int, last: int
) -> int:
    """List the plain features of these draws, less those known to be constant. Returns how many."""
    n_features, count = plan.n_features, 0
    if plan.n_drawn == n_features:
        own = plain[len(plain) * first // n_features : len(plain) * last // n_features]
        return _list(features, 0, own, scratch, node)
    pivots, drawn = scratch.pivots, scratch.drawn
    is_new = first <= plan.n_drawn  # later draws follow earlier ones at the same node
    if is_new:
        for step in range(SHUFFLE_ROUNDS):
            pivots[step, 0], pivots[step, 1] = randomness.shuffle_pivot(node.key, step, n_features)
    for start in range(first & -WIDTH, last, WIDTH):
        if is_new or start >= first:
            numbers = running_sum(splat(start - 1), splat(1))
            for step in range(SHUFFLE_ROUNDS):
                numbers = randomness.shuffle_step(numbers, pivots[step, 0], pivots[step, 1], step, n_features)
            store(drawn, 0, numbers)
        count = _list(features, count, drawn[max(0, first - start) : last - start], scratch, node)
    return count


@section
def _list(features: np.ndarray, count: int, drawn: np.ndarray, scratch: Scratch, node: Node) -> int:
    for index in range(len(drawn)):
        features[np.uint64(count)] = feature = drawn[index]
        count += scratch.constant_until[np.uint64(feature)] <= node.start
    return count


@section
def keep_winner(plan: Plan, data: Data, features: np.ndarray, order: np.ndarray, key: int) -> int:
    """All free features that tell two rows apart tie, so list only the one that wins ties.

    Failing that, list those that are charged. Returns how many.
    """
    winner, top, n_charged, matrix = 0, -1, 0, data.matrix
    for feature in features:
        if plan.category_penalty and is_charged(plan, data.n_categories[feature]):
            features[n_charged] = feature
            n_charged += 1
            continue
        differs = as_key(value_at(matrix, order[0], feature)) != as_key(value_at(matrix, order[1], feature))
        precedence = randomness.precedence(key, feature, 0) if differs else -1
        winner, top = feature if precedence > top else winner, max(top, precedence)
    if top >= 0:
        features[0] = winner
    return 1 if top >= 0 else n_charged
