"""Bringing a model that an earlier format stored up to date."""

from gputree.fitted import Fitted


def migrate(model: Fitted, version: int) -> None:
    """Complete a fitted model that has just been read."""
    if version < 2 and any(column.kind == "category" for column in model.schema_.columns):
        for each in [model, *getattr(model, "estimators_", ())]:
            each.__dict__["category_penalty"] = 0.0  # which is how it was grown
