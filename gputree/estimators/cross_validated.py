"""Trees that choose their own ``ccp_alpha``, as CART and rpart do: one tree per fold, pruned every way."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched, count
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import get_scorer_names
from sklearn.utils import Bunch

from gputree.data import read_weights
from gputree.data.warn import warn
from gputree.estimators.folds import Dataset, splitter_for
from gputree.estimators.job import progress_bar
from gputree.estimators.parameters import resolve_rules, resolve_seed
from gputree.estimators.path_scores import PathScorer
from gputree.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor, TreeModel
from gputree.estimators.weights import with_class_weights
from gputree.fitted import classes_by_output
from gputree.fitted_tree import FittedTree
from gputree.growth.engine import Progress
from gputree.growth.pruning import WeakestLinks, prune
from gputree.problem import Problem
from gputree.runtime.threads import run_items, thread_count
from gputree.sklearn_internals import constraints
from gputree.tree import Tree

_SEARCH = constraints(
    cv=["cv_object"], scoring=[None, callable, set(get_scorer_names())], rule=[{"one_standard_error", "best"}]
)
_ROUNDING = 1e-12  # mean scores this close, relatively, are equal
# Folds of a smaller table would only contend for the GIL, and those of a larger one take much memory.
_OVERLAP_CELLS = range(2**15, 2**23)

type Fold = tuple[list[np.ndarray], Progress]  # its training and test rows, and its part of the bar


@dataclass(eq=False, repr=False, kw_only=True)
class CrossValidatedTree(TreeModel):
    """A fit also stores ``ccp_alpha_``, ``cv_results_``, and the whole tree as ``_unpruned``."""

    cv: Any = 5
    scoring: Any = None
    rule: str = "one_standard_error"

    _tree_type: ClassVar[type[TreeModel]]

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True, *, groups: Any = None
    ) -> Self:
        """Grow a tree on all the rows, and prune it as cross-validation advises.

        Rows with the same label in ``groups`` stay in one fold. ``sample_weight`` also weighs the scores.
        """
        self._validate_params()
        problem, schema, classes = self._read_input(X, y, sample_weight)
        weights = read_weights(sample_weight, problem.table.values.shape[0])
        data = Dataset.of(X, y, problem, schema, classes, weights)
        seed = resolve_seed(self.random_state, problem.rules)
        scorer = PathScorer(self.scoring, data, problem.weights)
        n_folds, splits = data.split(splitter_for(self.cv, data.target, groups is not None, seed), groups)

        with progress_bar(type(self).__name__, self.verbose) as progress:
            parts = _shares_of(progress, 1 + n_folds)
            whole = self._plain()._grow(problem, schema, classes, seed, next(parts))
            alphas, n_leaves = scorer.candidates(*self._subtrees(whole.tree_))
            may_overlap = scorer.is_summed and whole.device_ == "cpu" and data.values.size in _OVERLAP_CELLS
            score_fold = partial(self._score_fold, data, scorer, alphas, seed)
            folds = zip(splits, parts, strict=False)
            scores = _run_folds(score_fold, folds, thread_count(self.n_jobs), may_overlap)

        results = {"ccp_alpha": alphas, "n_leaves": n_leaves} | _summary(np.array(scores))
        alpha = float(alphas[_choose(results["mean_test_score"], results["standard_error"], self.rule)])
        self._set_fitted(
            schema, classes, whole.device_, whole.engine_, max_features_=whole.max_features_,
            tree_=FittedTree.of(prune(whole.tree_, alpha)), _unpruned=whole.tree_,
            _pruned_with=whole._pruned_with, ccp_alpha_=alpha, cv_results_=results,
        )  # fmt: skip
        return self

    def _plain(self) -> TreeModel:
        """An unfitted tree with these settings."""
        return self._tree_type._like(self)

    def _score_fold(
        self, data: Dataset, scorer: PathScorer, alphas: np.ndarray, seed: int, fold: Fold, n_threads: int
    ) -> np.ndarray:
        (train, test), progress = fold
        if not (data.has_weight(train) and len(test)):
            return np.full(len(alphas), np.nan)
        training, testing = data.fold(train, test)
        # Fractions of the rows, and balanced class weights, refer to the fold's own rows.
        target, class_weight = training.target, getattr(self, "class_weight", None)
        weights = with_class_weights(class_weight, data.classes, target, training.weights, by_weight=False)
        problem = Problem(training.table(), target, resolve_rules(self, training.schema, target), weights)
        model = self._plain()
        model.n_jobs = n_threads
        model._grow(problem, training.schema, data.classes, seed, progress)
        # The last alpha stands for one leaf, in a fold that is far less pure than the table too.
        alphas = np.append(alphas[:-1], max(alphas[-1], 2 * model.tree_.impurity[0]))
        return scorer.scores(model, alphas, testing, test)

    def _subtrees(self, tree: Tree) -> tuple[np.ndarray, np.ndarray]:
        """An alpha for each subtree on the pruning path, and its number of leaves."""
        links, least = WeakestLinks(tree), float(self.ccp_alpha)
        # No split gains more than the root's impurity.
        alphas = links.typical_alphas(least, beyond=max(least, 2 * float(tree.impurity[0])))
        return alphas, tree.n_leaves - links.n_collapsed(alphas)

    def prune(self, ccp_alpha: float) -> Any:
        """The plain tree that a fit with this ``ccp_alpha`` gives. It may be larger than the chosen one."""
        self._check_fitted()
        whole = self._plain()
        whole._set_fitted(
            self.schema_, classes_by_output(self), self.device_, self.engine_,
            tree_=self._unpruned, _pruned_with=self._pruned_with, max_features_=self.max_features_,
        )  # fmt: skip
        return whole.prune(ccp_alpha)

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The ``ccp_alphas`` at which an unpruned tree shrinks, and its leaves' total ``impurities``."""
        return self._plain().cost_complexity_pruning_path(X, y, sample_weight)


def _shares_of(progress: Progress, n_parts: int) -> Iterator[Progress]:
    def report(part: int, fraction: float) -> None:
        progress(min(1.0, (part + fraction) / n_parts))

    return (partial(report, part) for part in count())


def _run_folds(
    work: Callable[[Fold, int], np.ndarray], folds: Iterable[Fold], n_threads: int, may_overlap: bool
) -> list[np.ndarray]:
    """``work(fold, its threads)`` for each. Side by side, one fold's scoring leaves no core idle."""

    def run(batch: tuple[Fold, ...]) -> list[np.ndarray]:
        return run_items(lambda at, _: work(batch[at], n_threads // len(batch)), len(batch), n_threads)

    return [scores for batch in batched(folds, n_threads if may_overlap else 1) for scores in run(batch)]


@np.errstate(invalid="ignore", under="ignore")  # a scorer may give infinities
def _summary(scores: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of ``cv_results_`` that follow from the (folds, alphas) scores."""
    if not len(scores):
        raise ValueError("cv gave no folds. A generator of splits serves only one fit, so make it a list.")
    scored = scores[~np.isnan(scores).all(axis=1)]
    cause = (
        "A fold needs weight on both sides, and R² needs two test rows. Use fewer folds, or another scoring."
    )
    if not (len(scored) and np.isfinite(scored).all(axis=0).any()):
        raise ValueError(f"No size of tree has a finite score in cross-validation. {cause}")
    if len(scored) < len(scores):
        share = f"{len(scores) - len(scored)} of the {len(scores)} folds"
        warn(f"{share} have no score, and are left out. {cause}")
    scale = np.abs(scored).max(axis=0).clip(min=np.finfo(float).tiny)  # or squared errors' squares overflow
    deviation = (scored / scale).std(axis=0) * scale
    return {
        "mean_test_score": scored.mean(axis=0),
        "std_test_score": deviation,
        "standard_error": deviation / np.sqrt(max(len(scored) - 1, 1)),
    } | {f"split{fold}_test_score": column for fold, column in enumerate(scores)}


def _choose(means: np.ndarray, errors: np.ndarray, rule: str) -> int:
    """The last, so the smallest tree, of those that score well enough."""
    means = np.where(np.isfinite(means), means, -np.inf)

    def last_within(margin: float) -> int:
        return int(np.flatnonzero(means >= means.max() - margin - _ROUNDING * abs(means.max()))[-1])

    best = last_within(0.0)
    return best if rule == "best" else last_within(errors[best])


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeClassifierCV(DecisionTreeClassifier, CrossValidatedTree):
    """A ``DecisionTreeClassifier`` that chooses its size by cross-validation.

    It adds ``cv`` (a number of shuffled folds, a splitter, or pairs of training and test rows), ``scoring``
    (by default accuracy, with the class weights) and ``rule``: "best" for the highest mean score, or
    "one_standard_error" for the smallest tree within one standard error of that. ``ccp_alpha`` is the least
    alpha to consider, and ``ccp_alpha_`` the one chosen.
    """

    _tree_type = DecisionTreeClassifier
    _parameter_constraints: ClassVar = DecisionTreeClassifier._parameter_constraints | _SEARCH


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeRegressorCV(DecisionTreeRegressor, CrossValidatedTree):
    """A ``DecisionTreeRegressor`` with ``DecisionTreeClassifierCV``'s additions. The default score is R²."""

    _tree_type = DecisionTreeRegressor
    _parameter_constraints: ClassVar = DecisionTreeRegressor._parameter_constraints | _SEARCH
