"""Sending rows down fitted trees, for predictions and for SHAP values."""
