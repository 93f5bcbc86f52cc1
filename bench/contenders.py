"""Who is timed. Each library's ``fit`` starts from the user's table, so its own preparation is counted."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from bench.tables import Data, text_columns

NO_DEPTH_LIMIT = 1_000
FIRST_RISES = "first feature rises"  # a monotonic_cst for a table of any width


class Unsupported(Exception):
    """This library cannot take this case."""


@dataclass
class Library:
    """One contender's state during one case. A case's steps name these methods."""

    module: ClassVar[str]
    on_gpu: ClassVar[bool] = False

    data: Data
    params: dict[str, Any]  # scikit-learn's, and "model": the class name less "Classifier" or "Regressor"
    threads: int
    device: str
    scratch: Path
    leaves: int  # in gputree's tree, for a library that must be given a number
    seed: int = 0
    model: Any = None
    unrun_seconds: float = 0.0  # what the last fit would have taken for the rounds that it left out

    @property
    def api(self) -> Any:
        return import_module(self.module)

    @property
    def is_forest(self) -> bool:
        return "n_estimators" in self.params

    @property
    def depth(self) -> int | None:
        return self.params.get("max_depth")

    def fit(self) -> None:
        raise NotImplementedError

    def labels(self, X: Any) -> Any:
        return self.model.predict(X)

    def nodes(self) -> int:
        trees = self.model.estimators_ if hasattr(self.model, "n_estimators") else [self.model]
        return sum(tree.tree_.node_count for tree in trees)

    def predict(self) -> None:
        self.labels(self.data.X)

    def predict_one(self) -> None:
        self.labels(self.data.X[:1])

    def estimator(self, module: Any, **extra: Any) -> Any:
        params: dict[str, Any] = {"model": "DecisionTree", "random_state": self.seed} | extra | self.params
        if params.get("monotonic_cst") == FIRST_RISES:
            params["monotonic_cst"] = [1] + [0] * (self.data.X.shape[1] - 1)
        task = "Classifier" if self.data.n_classes else "Regressor"
        return getattr(module, params.pop("model") + task)(**params)

    def refuse(self, sparse_input: bool = False, strings: bool = False) -> None:
        if sparse_input and sparse.issparse(self.data.X):
            raise Unsupported("takes no sparse input")
        if strings and isinstance(self.data.X, pd.DataFrame) and text_columns(self.data.X):
            raise Unsupported("takes no strings")


class ScikitLearn(Library):
    module = "sklearn.tree"

    def fit(self) -> None:
        self.refuse(strings=True)
        if self.is_forest:
            self.model = self.estimator(import_module("sklearn.ensemble"), n_jobs=self.threads)
        else:
            self.model = self.estimator(self.api)
        self.model.fit(self.data.X, self.data.y, self.data.weights)

    def predict_one(self) -> None:
        self.model.n_jobs = 1  # starting threads for one row would slow a forest tenfold
        super().predict_one()

    def export_text(self) -> None:
        self.api.export_text(self.model, max_depth=NO_DEPTH_LIMIT)

    def pickle(self) -> None:
        pickle.loads(pickle.dumps(self.model))

    def find_best_split(self) -> None:
        self.estimator(self.api, max_depth=1).fit(self.data.X, self.data.y)


class Gputree(Library):
    module = "gputree"
    on_gpu = True
    export_text = ScikitLearn.export_text
    pickle = ScikitLearn.pickle

    @property
    def criterion(self) -> str:
        return "gini" if self.data.n_classes else "squared_error"

    def fit(self) -> None:
        self.model = self.estimator(self.api, n_jobs=self.threads, device=self.device)
        self.model.fit(self.data.X, self.data.y, self.data.weights)

    def save(self) -> None:
        self.api.save(self.model, self.scratch / "model")

    def load(self) -> None:
        self.api.load(self.scratch / "model")

    def to_sklearn(self) -> None:
        self.model.to_sklearn()

    def impurity(self) -> None:
        self.api.impurity(self.data.y, criterion=self.criterion)

    def find_best_split(self) -> None:
        self.api.find_best_split(self.data.X, self.data.y, criterion=self.criterion)

    def split_gains(self) -> None:
        self.api.split_gains(self.data.X, self.data.y, criterion=self.criterion)


class Intelex(Library):
    """Its trees come only in forests, so one tree is a forest of one with every feature and every row."""

    module = "sklearnex.ensemble"

    def fit(self) -> None:
        self.refuse(sparse_input=True, strings=True)
        self.model = self.estimator(self.api, **self.arguments())
        self.model.fit(self.complete(self.data.X), self.data.y, self.data.weights)
        if not hasattr(self.model, "_onedal_estimator"):
            raise Unsupported("hands this job to scikit-learn")

    def arguments(self) -> dict[str, Any]:
        one_tree = {"model": "RandomForest", "n_estimators": 1, "max_features": 1.0, "bootstrap": False}
        return {"n_jobs": self.threads} | ({} if self.is_forest else one_tree)

    def labels(self, X: Any) -> Any:
        return self.model.predict(self.complete(X))

    def complete(self, X: Any) -> Any:
        """Given NaN it would hand the job to scikit-learn, so a missing value becomes a very low one."""
        return np.fmax(X, X.dtype.type(-1e30)) if self.data.has_missing else X


class Cuml(Intelex):
    module = "cuml.ensemble"
    on_gpu = True

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in super().arguments().items() if name != "n_jobs"}

    def fit(self) -> None:
        self.refuse(sparse_input=True, strings=True)
        self.model = self.estimator(self.api, **self.arguments())
        self.model.fit(self.complete(self.data.X), self.data.y)

    def nodes(self) -> int:
        return 0  # not exposed


class Booster(Library):
    """One round of unregularised squared error, which on 0/1 labels picks the splits that gini picks."""

    kinds: dict[str, Any]

    @property
    def multiclass(self) -> bool:
        return self.data.n_classes > 2

    def training_table(self) -> Any:
        if self.data.n_classes > 100:
            raise Unsupported("needs a tree or a histogram for each class")
        X = self.data.X
        names = text_columns(X) if isinstance(X, pd.DataFrame) else []
        X = X.astype(dict.fromkeys(names, "category")) if names else X
        self.kinds = {name: X[name].dtype for name in names}
        return X

    def like_training(self, X: Any) -> Any:
        if self.kinds:  # a label that training never saw is missing
            X = X.assign(
                **{name: X[name].where(X[name].isin(kind.categories)) for name, kind in self.kinds.items()}
            )
            X = X.astype(self.kinds)
        return X

    def labels(self, X: Any) -> Any:
        output = self.output(self.like_training(X))
        if self.multiclass:
            return output.argmax(axis=1)
        return output > 0.5 if self.data.n_classes else output

    def output(self, X: Any) -> Any:
        raise NotImplementedError


class LightGBM(Booster):
    module = "lightgbm"

    def fit(self) -> None:
        task = {"objective": "multiclass", "num_class": self.data.n_classes} if self.multiclass else {}
        params = task | {
            "max_depth": self.depth or -1,
            "num_leaves": int(np.clip(self.leaves, 2, 2**17)),
            "learning_rate": 1,
            "min_data_in_leaf": 1,
            "min_gain_to_split": 1e-9,  # or rounding error splits pure nodes
            "histogram_pool_size": 64,  # megabytes; by default it first allocates one for every leaf
            "force_col_wise": True,  # skips a trial of both layouts that one tree cannot repay
            "num_threads": self.threads,
            "verbose": -1,
        }
        table = self.api.Dataset(self.training_table(), self.data.y, weight=self.data.weights)
        self.model = self.api.train(params, table, num_boost_round=1, keep_training_booster=True)

    def output(self, X: Any) -> Any:
        return self.model.predict(X)

    def nodes(self) -> int:
        lines = self.model.model_to_string().splitlines()
        return sum(2 * int(line.split("=")[1]) - 1 for line in lines if line.startswith("num_leaves="))


class XGBoostHist(Booster):
    module = "xgboost"
    on_gpu = True

    def fit(self) -> None:
        y, X = self.data.y, self.training_table()
        params = {"eta": 1, "lambda": 0, "min_child_weight": 1e-3, "nthread": self.threads}
        if self.multiclass:  # one indicator per class
            y = np.stack([y == label for label in range(self.data.n_classes)], axis=1).astype(np.float32)
        params |= self.method()
        matrix = self.api.DMatrix(
            X, y, weight=self.data.weights, nthread=self.threads, enable_categorical=True
        )
        self.model = self.api.train(params, matrix, num_boost_round=1)

    def method(self) -> dict[str, Any]:
        params = {"tree_method": "hist", "max_depth": self.depth or 0, "device": self.device}
        if self.multiclass:
            params["multi_strategy"] = "multi_output_tree"
        if self.device == "cpu":
            params["max_cached_hist_node"] = 512  # quicker than the default for a deep tree
        return params

    def output(self, X: Any) -> Any:
        return self.model.inplace_predict(X)

    def nodes(self) -> int:
        parts = self.model.save_raw("json").split(b'"num_nodes":"')[1:]
        return sum(int(part[: part.index(b'"')]) for part in parts)


class XGBoostExact(XGBoostHist):
    on_gpu = False

    def method(self) -> dict[str, Any]:
        self.refuse(strings=True)
        return {"tree_method": "exact", "max_depth": self.depth or NO_DEPTH_LIMIT}


class YDF(Library):
    module = "ydf"

    def fit(self) -> None:
        self.refuse(sparse_input=True)
        if self.params.get("model") == "ExtraTrees":
            raise Unsupported("has no random thresholds")
        table = self.columns(self.data.X) | {"target": self.data.y}
        if self.data.weights is not None:
            table["weight"] = self.data.weights
        params = {
            "label": "target",
            "weights": "weight" if "weight" in table else None,
            "task": self.api.Task.CLASSIFICATION if self.data.n_classes else self.api.Task.REGRESSION,
            "max_depth": self.depth + 1 if self.depth else -1,  # it counts the root
            "min_examples": 1,
            "sorting_strategy": "PRESORT",
            "random_seed": self.seed,
            "num_threads": self.threads,
        }
        if self.is_forest:
            learner = self.api.RandomForestLearner(
                num_trees=self.params["n_estimators"],
                num_candidate_attributes=0 if self.data.n_classes else -1,  # as scikit-learn: sqrt, or all
                compute_oob_performances=False,
                winner_take_all=False,
                **params,
            )
        else:
            learner = self.api.CartLearner(validation_ratio=0.0, **params)
        self.model = learner.train(table, verbose=0)
        self.classes = np.array(self.model.label_classes(), int) if self.data.n_classes else np.empty(0)

    def columns(self, X: Any) -> dict[str, np.ndarray]:
        if not isinstance(X, pd.DataFrame):
            return {"x": X}
        text = text_columns(X)
        return {
            name: np.asarray(X[name].fillna(""), object) if name in text else X[name].to_numpy() for name in X
        }

    def labels(self, X: Any) -> Any:
        output = self.model.predict(self.columns(X), num_threads=self.threads)
        if not self.data.n_classes:
            return output
        return self.classes[output.argmax(axis=1) if output.ndim == 2 else (output > 0.5).astype(int)]

    def nodes(self) -> int:
        return int(self.model.num_nodes())


@dataclass(frozen=True)
class Contender:
    name: str
    library: type[Library]
    params: dict[str, Any] = field(default_factory=dict)  # added to the case's
    change: Callable[[Data], Data] = lambda data: data  # of the case's table
    from_host: bool = False  # on a GPU run, starts from host arrays
    steps: tuple[str, ...] | None = None  # the only ones that it takes part in

    @property
    def installed(self) -> bool:
        return find_spec(self.library.module.split(".")[0]) is not None

    def takes(self, step: str) -> bool:
        return hasattr(self.library, step) and (self.steps is None or step in self.steps)


OURS = Contender("gputree", Gputree)
SKLEARN = Contender("sklearn", ScikitLearn)
INTELEX = Contender("intelex", Intelex)
LIGHTGBM = Contender("lightgbm", LightGBM)
XGBOOST_HIST = Contender("xgboost-hist", XGBoostHist)
XGBOOST_EXACT = Contender("xgboost-exact", XGBoostExact)
YDF_PRESORTED = Contender("ydf", YDF)
CUML = Contender("cuml", Cuml)

# Those likely to be quick come first, since the quickest so far decides when a slow one may be stopped.
PEERS = (CUML, INTELEX, LIGHTGBM, XGBOOST_HIST, SKLEARN, XGBOOST_EXACT, YDF_PRESORTED)
