"""Who is timed at gradient boosting. None has a least leaf size, regularisation or early stopping."""

from __future__ import annotations

from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bench import contenders
from bench.contenders import Booster, Contender, Gputree, Library

LEARNING_RATE = 0.1
LEAST_CURVATURE = 1e-3  # of a leaf: LightGBM's default, and fixed in scikit-learn's histogram boosting
TRIAL_SECONDS = 1.0  # a slow peer starts no round after this long


class Boosting(Library):
    """``params`` has ``n_estimators``, and ``max_depth`` or ``max_leaf_nodes``."""

    @property
    def rounds(self) -> int:
        """With a tree for each class, there are as many trees in all as with two classes."""
        n_classes = self.data.n_classes
        return max(1, self.params["n_estimators"] // (n_classes if n_classes > 2 else 1))

    @property
    def max_leaves(self) -> int | None:
        return self.params.get("max_leaf_nodes")

    def output(self, X: Any) -> Any:
        """Chances, or a regression's values."""
        return self.model.predict_proba(X) if self.data.n_classes else self.model.predict(X)

    def predict(self) -> None:
        self.output(self.data.X)

    def predict_one(self) -> None:
        self.output(self.data.X[:1])

    def estimator(self, module: Any, **extra: Any) -> Any:
        return super().estimator(module, **extra).set_params(n_estimators=self.rounds)


class Trial(Boosting):
    """Too slow to finish, so it runs its first rounds, and the rest count as long as those."""

    def extrapolate(self, n_run: int, seconds_each: float) -> None:
        self.unrun_seconds = (self.rounds - n_run) * seconds_each


class GputreeBoosting(Boosting, Gputree):
    def nodes(self) -> int:
        return sum(member.tree_.node_count for member in self.model.estimators_.flat)


class ScikitLearnBoosting(Trial):
    module = "sklearn.ensemble"
    nodes = GputreeBoosting.nodes

    def fit(self) -> None:
        self.model, start = self.estimator(self.api), perf_counter()
        self.model.fit(self.data.X, self.data.y, monitor=lambda *_: perf_counter() - start > TRIAL_SECONDS)
        self.extrapolate(n_run := self.model.n_estimators_, (perf_counter() - start) / n_run)


class ScikitLearnHist(Boosting):
    module = "sklearn.ensemble"

    def fit(self) -> None:
        threadpool_limits(self.threads, "openmp")  # for the rest of this process
        task = "Classifier" if self.data.n_classes else "Regressor"
        self.model = getattr(self.api, "HistGradientBoosting" + task)(
            max_iter=self.rounds,
            max_depth=self.depth,
            max_leaf_nodes=self.max_leaves,
            min_samples_leaf=1,
            early_stopping=False,
            random_state=self.seed,
        )
        self.model.fit(self.data.X, self.data.y)

    def nodes(self) -> int:
        return 0  # not exposed


class Native(Boosting, Booster):
    """Trained and asked through its own interface, which is quicker than its scikit-learn wrapper."""

    def objective(self, regression: str, binary: str, multiclass: str) -> dict[str, Any]:
        if self.multiclass:
            return {"objective": multiclass, "num_class": self.data.n_classes}
        return {"objective": binary if self.data.n_classes else regression}


class LightGBMBoosting(Native):
    module = "lightgbm"
    output, nodes = contenders.LightGBM.output, contenders.LightGBM.nodes

    def fit(self) -> None:
        threadpool_limits(self.threads, "openmp")  # for predictions, which do not inherit num_threads
        params = self.objective("regression", "binary", "multiclass") | {
            "max_depth": self.depth or -1,
            "num_leaves": self.max_leaves or 2 ** self.params["max_depth"],
            "learning_rate": LEARNING_RATE,
            "min_data_in_leaf": 1,
            "min_sum_hessian_in_leaf": LEAST_CURVATURE,
            "num_threads": self.threads,
            "verbose": -1,
        }
        table = self.api.Dataset(self.training_table(), self.data.y)
        self.model = self.api.train(params, table, self.rounds, keep_training_booster=True)


class XGBoostBoosting(Native):
    module = "xgboost"
    on_gpu = True
    output, nodes = contenders.XGBoostHist.output, contenders.XGBoostHist.nodes

    def arguments(self) -> dict[str, Any]:
        return self.objective("reg:squarederror", "binary:logistic", "multi:softprob") | {
            "eta": LEARNING_RATE,
            "lambda": 0,
            "min_child_weight": LEAST_CURVATURE,
            "nthread": self.threads,
        }

    def fit(self) -> None:
        params = self.arguments() | {"max_depth": self.depth or 0, "device": self.device}
        if self.max_leaves:
            params |= {"max_leaves": self.max_leaves, "grow_policy": "lossguide"}
        matrix = self.api.QuantileDMatrix(self.training_table(), self.data.y, nthread=self.threads)
        self.model = self.api.train(params, matrix, self.rounds)


class XGBoostExactBoosting(Trial, XGBoostBoosting):
    on_gpu = False

    def fit(self) -> None:
        """It has no limit on leaves, so it gets the depth with about as many. Its first round also sorts."""
        depth = self.depth or round(np.log2(self.params["max_leaf_nodes"]))
        matrix = self.api.DMatrix(self.training_table(), self.data.y, nthread=self.threads)
        params = self.arguments() | {"tree_method": "exact", "max_depth": depth}
        self.model = self.api.Booster(params, [matrix])
        self.model.update(matrix, 0)
        n_run, start = 1, perf_counter()
        while n_run < self.rounds and perf_counter() - start < TRIAL_SECONDS:
            self.model.update(matrix, n_run)
            n_run += 1
        self.extrapolate(n_run, (perf_counter() - start) / max(1, n_run - 1))


OURS = Contender(contenders.OURS.name, GputreeBoosting)
LIGHTGBM = Contender(contenders.LIGHTGBM.name, LightGBMBoosting)
XGBOOST_HIST = Contender(contenders.XGBOOST_HIST.name, XGBoostBoosting)
SKLEARN_HIST = Contender("sklearn-hist", ScikitLearnHist)
XGBOOST_EXACT = Contender(contenders.XGBOOST_EXACT.name, XGBoostExactBoosting, steps=("fit",))
SKLEARN = Contender(contenders.SKLEARN.name, ScikitLearnBoosting, steps=("fit",))
BINNED, EXACT = (LIGHTGBM, XGBOOST_HIST, SKLEARN_HIST), (XGBOOST_EXACT, SKLEARN)

SETTINGS: dict[str, dict[str, Any]] = {
    "depth 3": {"model": "GradientBoosting", "n_estimators": 100, "max_depth": 3},
    "depth 6": {"model": "GradientBoosting", "n_estimators": 100, "max_depth": 6},
    "31 leaves": {"model": "GradientBoosting", "n_estimators": 300, "max_depth": None, "max_leaf_nodes": 31},
}
