"""Gradient boosting: the loop, its leaves' values, and the scores of a fitted booster."""
