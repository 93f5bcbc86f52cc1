"""Seeded tables, targets and options for the tests of tree correctness."""

import dataclasses
import zlib

import numpy as np
from oracle import check_tree
from scipy import sparse

import gputree

CLASSIFICATION = ["gini", "entropy"]
REGRESSION = ["squared_error", "poisson", "absolute_error"]
CRITERIA = CLASSIFICATION + REGRESSION


def seeded(*names):
    """A generator that depends only on a test's parameters."""
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "float32": lambda rng, n: rng.normal(size=n).astype(np.float32),
    "skewed": lambda rng, n: np.exp(4 * rng.normal(size=n)),
    "binary": lambda rng, n: rng.integers(2, size=n),
    "few": lambda rng, n: rng.integers(-2, 3, size=n),
    "repeats": lambda rng, n: rng.integers(n // 3 + 2, size=n) / 8,
    "mostly_zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.3),
    "sorted": lambda rng, n: np.arange(n),
    "reversed": lambda rng, n: -np.arange(n) * 0.1,
    "constant": lambda rng, n: np.full(n, 2.5),
    "adjacent": lambda rng, n: 1 + rng.integers(n, size=n) * 2.0**-52,
    "subnormal": lambda rng, n: rng.integers(-n, n, size=n) * 5e-324,
    "any_scale": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-300, 308, n),
    "clusters": lambda rng, n: rng.choice([-1e9, 0, 1, 1e9], n) + rng.random(n) * 1e-5,
    "one_outlier": lambda rng, n: np.where(np.arange(n) == n // 2, 1e30, rng.random(n)),
}
PLAIN = ["normal", "float32", "binary", "few", "repeats", "mostly_zero", "sorted", "constant"]
AWKWARD = ["reversed", "adjacent", "subnormal", "any_scale", "clusters", "one_outlier"]

WEIGHTS = {
    "none": lambda rng, n: None,
    "whole": lambda rng, n: rng.integers(1, 5, size=n),
    "zeros": lambda rng, n: np.r_[1, rng.integers(3, size=n - 1)],
    "fractional": lambda rng, n: rng.uniform(0.1, 3, n),
    "tenths": lambda rng, n: rng.integers(1, 4, size=n) / 10,
    "large_whole": lambda rng, n: rng.integers(1, 10**9, size=n),
    "tiny": lambda rng, n: rng.uniform(0.1, 3, n) * 1e-200,
    "huge": lambda rng, n: rng.uniform(0.1, 3, n) * 1e200,
    "wide": lambda rng, n: 10 ** rng.uniform(-4, 4, n),
    "extreme": lambda rng, n: 10 ** rng.uniform(-30, 30, n),
}

# Each turns a signal between 0 and 1 into a target that every regression criterion takes.
TARGETS = {
    "smooth": lambda rng, signal: 10 * signal,
    "counts": lambda rng, signal: rng.poisson(3 * signal) + (signal == signal.max()),
    "tiny": lambda rng, signal: 1e-100 * signal,
    "huge": lambda rng, signal: 1e100 * signal,
    "offset": lambda rng, signal: 1e12 + np.round(8 * signal),
    "outlier": lambda rng, signal: np.where(signal == signal.max(), 1e15, 1e-6 * signal),
    "any_scale": lambda rng, signal: 10 ** (60 * signal - 30),
}

# The shape of the data, and parameters of the estimator. A function draws a value.
OPTIONS = {
    "defaults": {},
    "missing": {"missing": 0.25},
    "awkward_columns": {"columns": AWKWARD, "missing": 0.1},
    "many_classes": {"n_classes": 11, "target": "counts"},
    "outputs": {"n_outputs": 3, "missing": 0.1},
    "sparse": {"columns": ["mostly_zero", "few", "binary", "normal"], "layout": sparse.csr_array},
    "few_categories": {
        "categories": 7,
        "missing": 0.15,
        "n_classes": 4,
        "n_outputs": lambda rng: pick(rng, [1, 2]),
    },
    "more_categories": {"categories": 10, "n_classes": 2, "n_features": 2},
    "categories_and_sizes": {"categories": 6, "missing": 0.1, "min_samples_leaf": 3},
    "max_depth": {"max_depth": lambda rng: pick(rng, [1, 2, 3])},
    "min_samples_split": {"min_samples_split": lambda rng: pick(rng, [3, 7, 0.3])},
    "min_samples_leaf": {"min_samples_leaf": lambda rng: pick(rng, [2, 5, 0.1]), "missing": 0.2},
    "min_weight_fraction_leaf": {"min_weight_fraction_leaf": lambda rng: pick(rng, [0.05, 0.125, 0.25, 0.5])},
    "min_impurity_decrease": {"min_impurity_decrease": lambda rng: pick(rng, [0.005, 0.02, 0.0625])},
    "max_features": {"n_features": 6, "max_features": lambda rng: pick(rng, [1, 4, 0.5, "sqrt", "log2"])},
    "max_leaf_nodes": {"max_leaf_nodes": lambda rng: pick(rng, [2, 3, 5, 8, 13]), "missing": 0.1},
    "monotonic": {"n_classes": 2, "monotonic_cst": lambda rng: rng.permutation([-1, 0, 1]).tolist()},
    "random": {"splitter": "random", "missing": 0.15},
    "random_categories": {"splitter": "random", "categories": 6, "max_features": 2},
}


def estimator(criterion, **params):
    kind = gputree.DecisionTreeClassifier if criterion in CLASSIFICATION else gputree.DecisionTreeRegressor
    return kind(criterion=criterion, **params)


@dataclasses.dataclass
class Problem:
    X: object
    y: np.ndarray
    sample_weight: np.ndarray | None
    params: dict

    def fit(self, **params):
        return estimator(**self.params | params).fit(self.X, self.y, sample_weight=self.sample_weight)

    def engine_for(self, engine, device, **_):
        """What ``engine_`` should say. CUDA has no kernels for some fits, and gives them to array code."""
        medians = self.params["criterion"] == "absolute_error"
        return "array" if device != "cpu" and (medians or sparse.issparse(self.X)) else engine

    def check(self, model):
        check_tree(model, self.X, self.y, self.sample_weight)


def draw_problem(rng, criterion, n_rows, weights="none", layout=np.asarray, **options):
    """Draw a table whose target depends, with noise, on each column. ``options`` is as in OPTIONS."""
    params = {name: value(rng) if callable(value) else value for name, value in options.items()}
    kinds, n_features = params.pop("columns", PLAIN), params.pop("n_features", 3)
    X = np.column_stack([COLUMNS[pick(rng, kinds)](rng, n_rows) for _ in range(n_features)]).astype(float)
    if n_categories := params.pop("categories", 0):
        for feature in params.setdefault("categorical_features", [0]):
            X[:, feature] = rng.integers(n_categories, size=n_rows)
    X[rng.random(X.shape) < params.pop("missing", 0) * rng.choice([0, 1, 1, 3], n_features)] = np.nan

    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in X.T])
    n_classes, target = params.pop("n_classes", pick(rng, [2, 3])), TARGETS[params.pop("target", "smooth")]
    noise, outputs = params.pop("noise", 0.5), []
    for _ in range(params.pop("n_outputs", 1)):
        waves = np.sin(ranks / (1 + ranks.max(axis=0)) * rng.uniform(-9, 9, n_features))
        signal = 1 / (1 + np.exp(-waves.sum(axis=1) - noise * rng.normal(size=n_rows)))
        edges = np.quantile(signal, np.sort(rng.uniform(0.1, 0.9, n_classes - 1)))
        outputs.append(np.searchsorted(edges, signal) if criterion in CLASSIFICATION else target(rng, signal))
    y = np.column_stack(outputs) if len(outputs) > 1 else outputs[0]
    params |= {"criterion": criterion, "random_state": int(rng.integers(2**31))}
    return Problem(layout(X), y, WEIGHTS[weights](rng, n_rows), params)


def draw_mixture(seed, sizes, criteria=CRITERIA, kinds=("dense", "categories", "sparse")):
    """A problem whose kinds of column, target and weight, and whose rules, are all drawn too."""
    rng = seeded("mixture", seed)
    n_features, kind, criterion = int(rng.integers(1, 8)), pick(rng, kinds), pick(rng, criteria)
    options = {
        "n_features": n_features,
        "columns": [*PLAIN, "skewed"],
        "n_classes": pick(rng, [2, 2, 3, 9]),
        "target": pick(rng, ["smooth", "counts"]),
        "noise": pick(rng, [0.2, 1, 20]),
        "max_depth": pick(rng, [4, 9]),
    }
    for name, chance, value in [
        ("missing", 0.4, 0.15),
        ("n_outputs", 0.25, 2),
        ("min_samples_split", 0.2, 7),
        ("min_samples_leaf", 0.2, 3),
        ("min_weight_fraction_leaf", 0.1, 0.05),
        ("min_impurity_decrease", 0.1, 0.002),
        ("max_features", 0.3, int(rng.integers(1, n_features + 1))),
        ("max_leaf_nodes", 0.15, 9),
        ("splitter", 0.15, "random"),
    ]:
        if rng.random() < chance:
            options[name] = value
    signs = rng.integers(-1, 2, n_features)
    if kind == "categories":
        listed = sorted(set(rng.integers(n_features, size=2).tolist()))
        options |= {"categories": pick(rng, [3, 7, 40, 400]), "categorical_features": listed}
        signs[listed] = 0
    weights = pick(rng, ["none", "none", "zeros", "fractional", "extreme"])
    problem = draw_problem(rng, criterion, pick(rng, sizes), weights, **options)

    problem.X = problem.X.astype(pick(rng, [np.float32, np.float64]))
    if kind == "sparse":
        stored = rng.random(problem.X.shape) < rng.choice([0.05, 0.5, 1], n_features)
        problem.X = sparse.csc_array(problem.X * stored)
    if criterion in ("squared_error", "absolute_error"):
        problem.y = problem.y - pick(rng, [0, 2])  # of both signs
    has_order = problem.y.ndim == 1 and (criterion in REGRESSION or len(set(problem.y)) == 2)
    if has_order and rng.random() < 0.2:
        problem.params["monotonic_cst"] = signs.tolist()
    return problem


def assert_same_tree(found, expected):
    """Every field of the two trees is equal to the bit."""
    for field in dataclasses.fields(expected):
        ours, theirs = (np.asarray(getattr(tree, field.name)) for tree in (found, expected))
        np.testing.assert_array_equal(ours, theirs, err_msg=field.name, strict=True)
        assert ours.tobytes() == theirs.tobytes(), f"{field.name} differs in the sign of a zero or of NaN"


def assert_same_trees(found, expected):
    for tree, other in zip(found, expected, strict=True):
        assert_same_tree(tree, other)
