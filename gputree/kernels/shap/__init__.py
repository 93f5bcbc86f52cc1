"""Compiled SHAP values, for both devices."""
