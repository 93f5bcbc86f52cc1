"""What pickle, joblib and ``copy`` carry: a file's versioned record, and every other attribute as it is."""

from __future__ import annotations

from typing import Any

from gputree.storage.container import VERSION, check_version
from gputree.storage.model_record import RECORDED, Record, is_fitted, read_fitted, refusing, write_fitted


def get_state(model: Any) -> Record:
    fitted = write_fitted(model, _identify) if is_fitted(model) else None
    return {"format": VERSION, "attributes": _attributes(model), "fitted": fitted}


def set_state(model: Any, state: Record) -> None:
    with refusing(f"this pickled {type(model).__name__}"):
        check_version(state["format"])
        vars(model).update(state["attributes"])  # a parameter newer than the pickle has its class's default
        if state["fitted"] is not None:
            read_fitted(model, state["fitted"], _create)


def _attributes(model: Any) -> Record:
    """The parameters, how the model was grown, and whatever other code has put on it."""
    recorded = RECORDED if is_fitted(model) else ()
    return {name: value for name, value in vars(model).items() if name not in recorded}


def _identify(member: Any) -> Record:
    return {"class": type(member), "attributes": _attributes(member)}


def _create(entry: Record) -> Any:
    member = object.__new__(entry["class"])
    vars(member).update(entry["attributes"])
    return member
