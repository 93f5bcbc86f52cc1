"""What pickle, joblib and ``copy`` carry: a file's versioned record, and every other attribute as it is."""

from typing import Any

from gputree.fitted import Fitted, is_fitted
from gputree.storage.booster_record import BOOSTED
from gputree.storage.checks import Record, refusing
from gputree.storage.container import VERSION, check_version
from gputree.storage.migrations import migrate
from gputree.storage.model_record import RECORDED, read_fitted, write_fitted


def get_state(model: Fitted) -> Record:
    fitted = write_fitted(model, _identify, by_node=True) if is_fitted(model) else None
    return {"format": VERSION, "attributes": _attributes(model), "fitted": fitted}


def set_state(model: Fitted, state: Record) -> None:
    with refusing(f"this pickled {type(model).__name__}"):
        check_version(state["format"])
        # A parameter newer than the pickle has its class's default.
        model.__dict__.update(state["attributes"])
        if state["fitted"] is not None:
            read_fitted(model, state["fitted"], _create)
            migrate(model, state["format"])


def _attributes(model: Fitted) -> Record:
    """The parameters, how the model was grown, and whatever other code has put on it."""
    recorded = (RECORDED | BOOSTED if model._is_booster else RECORDED) if is_fitted(model) else ()
    return {name: value for name, value in vars(model).items() if name not in recorded}


def _identify(member: Fitted) -> Record:
    return {"class": type(member), "attributes": _attributes(member)}


def _create(record: Record) -> Any:
    member = object.__new__(record["class"])
    vars(member).update(record["attributes"])
    return member
