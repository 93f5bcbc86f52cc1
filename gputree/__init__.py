"""Exact CART decision trees, forests and gradient boosting, the same on CPU and GPU."""

from gputree.estimators import (
    DecisionTreeClassifier,
    DecisionTreeClassifierCV,
    DecisionTreeRegressor,
    DecisionTreeRegressorCV,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gputree.estimators.explanations import shap_values
from gputree.estimators.persistence import load, save
from gputree.export import (
    export_graphviz,
    export_onnx,
    export_sql,
    export_text,
    plot_pruning,
    plot_split_gains,
    plot_tree,
)
from gputree.splits import find_best_split, impurity, split_gains

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeClassifierCV",
    "DecisionTreeRegressor",
    "DecisionTreeRegressorCV",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "export_graphviz",
    "export_onnx",
    "export_sql",
    "export_text",
    "find_best_split",
    "impurity",
    "load",
    "plot_pruning",
    "plot_split_gains",
    "plot_tree",
    "save",
    "shap_values",
    "split_gains",
]
