"""Random trees that no grower made, rows that sit on their edges, and a plain walk to check against."""

from functools import cache

import numpy as np
from scipy import sparse

from gputree.prediction.predictor import Predictor
from gputree.runtime.settings import Settings
from gputree.tree import LEAF, UNDEFINED, Tree

FLOATS = [np.float32, np.float64]
QUESTIONS = ["apply", "mean_value", "best_class"]
N_FEATURES = 6
TINY, HUGE = np.finfo(np.float32).smallest_subnormal.item(), np.finfo(np.float32).max.item()
THRESHOLDS = [0.0, 0.1, -0.1, 0.5, 1 / 3, -1.0, 2.5, TINY, TINY / 2, -TINY, 5e-324, HUGE, -1.7e308, np.inf]
SHORT_CODES, LONG_CODES = [0, 1, 2, 3, 29, 30], [0, 1, 2, 30, 31, 32, 63, 64, 4036, 2**24 - 1]
NOT_CODES = [np.nan, -1, -0.5, 0.5, 30.5, 33, -32, 2**24, 2**31, 2**32, 2**32 + 1, 2**64, HUGE, -HUGE]


def make_tree(nodes, n_features):
    """From (right child, feature, threshold, missing goes left, codes, value) per node, depth first."""
    right, feature, threshold, missing_left, codes, value = zip(*nodes, strict=True)
    count, depth = len(nodes), [0] * len(nodes)
    for node in range(count):
        if right[node] != LEAF:
            depth[node + 1] = depth[right[node]] = depth[node] + 1
    value = np.array(value, dtype=np.float64)
    return Tree(
        n_features=n_features,
        n_classes=np.full(value.shape[1], value.shape[2]),
        max_depth=max(depth),
        children_left=np.where(np.array(right) == LEAF, LEAF, np.arange(count) + 1),
        children_right=np.array(right),
        feature=np.array(feature),
        threshold=np.array(threshold, dtype=np.float64),
        gap=np.full((count, 2), np.nan),
        missing_go_to_left=np.array(missing_left, dtype=np.uint8),
        impurity=np.zeros(count),
        n_node_samples=np.array([count, *[4] * (count - 1)]),  # the kernel expects a short walk
        weighted_n_node_samples=np.ones(count),
        value=value,
        category_offsets=np.cumsum([0, *map(len, codes)]),
        category_codes=np.array([code for listed in codes for code in listed], dtype=np.int32),
    )


def random_tree(rng, shape, subsets):
    """Features 0 to 3 split by order, and with ``subsets`` 4 and 5 by subset."""
    nodes = []

    def add(depth):
        # Leaves with no, one or several nonzero values are stored differently.
        value = rng.normal(size=shape) * (rng.random(shape) < rng.choice([0.2, 1.0]))
        nodes.append(node := [LEAF, UNDEFINED, UNDEFINED, 0, [], value])
        if rng.random() < (depth - 3) / 9:
            return
        node[1:4] = rng.integers(6 if subsets else 4), rng.choice(THRESHOLDS), rng.integers(2)
        if node[1] >= 4:
            pool = SHORT_CODES if node[1] == 4 else LONG_CODES
            node[2], node[4] = np.nan, sorted(rng.choice(pool, rng.integers(1, len(pool)), replace=False))
        add(depth + 1)
        node[0] = len(nodes)
        add(depth + 1)

    add(0)
    return make_tree(nodes, N_FEATURES)


def random_rows(rng, n_rows, dtype):
    """Values on, just under and just over each threshold, and codes of every kind."""
    near = np.array([-0.0, *(value for value in THRESHOLDS if abs(value) < HUGE)], dtype=dtype)
    numbers = [
        *near,
        *np.nextafter(near, dtype(9)),
        *np.nextafter(near, dtype(-9)),
        HUGE,
        -HUGE,
        *[np.nan] * 5,
    ]
    codes = [*SHORT_CODES, *LONG_CODES] * 2 + NOT_CODES
    return np.hstack([rng.choice(numbers, (n_rows, 4)), rng.choice(codes, (n_rows, 2))]).astype(dtype)


def plain_walk(tree, row):
    node = 0
    while tree.children_left[node] != LEAF:
        value, left = float(row[tree.feature[node]]), bool(tree.missing_go_to_left[node])
        if np.isnan(tree.threshold[node]):
            left ^= value in tree.categories(node).tolist()
        elif not np.isnan(value):
            left = value <= float(tree.threshold[node])
        node = tree.children_left[node] if left else tree.children_right[node]
    return node


def plain_answers(trees, rows):
    leaves = np.array([[plain_walk(tree, row) for tree in trees] for row in rows], dtype=np.int64)
    mean = sum(tree.value[leaf] for tree, leaf in zip(trees, leaves.T, strict=True)) / len(trees)
    return {"apply": leaves, "mean_value": mean, "best_class": mean.argmax(axis=2)}


@cache
def case(n_trees=5, shape=(2, 3), subsets=True, dtype=np.float32, n_rows=600):
    rng = np.random.default_rng([n_trees, *shape, subsets, n_rows])
    trees, rows = [random_tree(rng, shape, subsets) for _ in range(n_trees)], random_rows(rng, n_rows, dtype)
    rows.flags.writeable = False
    return trees, rows, plain_answers(trees, rows)


def check(trees, values, expected, to_host=lambda result: result, **options):
    predictor = Predictor(trees)
    for question in QUESTIONS:
        found = to_host(getattr(predictor, question)(values, Settings(**options)))
        np.testing.assert_array_equal(found, expected[question], err_msg=question, strict=True)


def _unaligned(rows):
    return np.frombuffer(b" " + rows.tobytes(), dtype=rows.dtype, offset=1).reshape(rows.shape)


def _field(rows):
    records = np.zeros(len(rows), dtype=[("row", rows.dtype, rows.shape[1:]), ("flag", "u1")])
    records["row"] = rows
    return records["row"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "stepped": lambda rows: rows.repeat(2, axis=0).repeat(3, axis=1)[::2, 1::3],
    "reversed": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": _unaligned,
    "field": _field,
    "csr": sparse.csr_array,
}


def subset_stump(codes):
    leaves = [(LEAF, UNDEFINED, UNDEFINED, 0, [], [[value]]) for value in (0.0, 1.0)]
    return make_tree([(2, 0, np.nan, 1, sorted(codes), [[0.0]]), *leaves], 1)


def check_large_subsets(engine="fused"):
    """Regular spacings are what a hash table likes least."""
    rng = np.random.default_rng(0)
    subsets = [np.arange(count) * step for count in (3, 250) for step in (1, 3, 2**8, 2**12, 2**16)]
    subsets += [rng.choice(2**24, count, replace=False) for count in (1, 2, 4, 64, 4096, 30_000)]
    values = np.unique(np.concatenate([*subsets, np.arange(5000)]))
    found = Predictor([subset_stump(codes) for codes in subsets]).apply(
        values[:, None] * 1.0, Settings(engine)
    )
    np.testing.assert_array_equal(found.T == 2, [np.isin(values, codes) for codes in subsets])
