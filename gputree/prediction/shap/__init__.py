"""SHAP values of fitted trees. ``formulas/shapley.py`` has the method."""
