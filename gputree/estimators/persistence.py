"""Model files."""

import os
import shutil
from io import UnsupportedOperation
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from sklearn.utils.validation import check_is_fitted

from gputree import estimators
from gputree.fitted import Fitted
from gputree.storage.checks import Record, refusing, require
from gputree.storage.container import MAGIC, pack, unpack, write_pieces
from gputree.storage.migrations import migrate
from gputree.storage.model_record import read_fitted, write_fitted
from gputree.storage.search_record import read_search_parameters, search_parameters

RUN_SETTINGS = ("device", "engine", "n_jobs", "verbose")  # they belong to a machine, and change no model


def save(model: Fitted, path: str | os.PathLike[str] | BinaryIO) -> None:
    """Write a fitted tree, forest or booster to a file that ``load`` opens without running code from it.

    A file at a path appears whole or not at all. An open binary file is written from its position, and stays
    open. Equal models give equal bytes, which leave out ``device``, ``engine``, ``n_jobs`` and ``verbose``.
    """
    record = _identify(model)
    check_is_fitted(model)
    pieces = pack(record | {"fitted": write_fitted(model, _identify)})
    if isinstance(path, str | os.PathLike):
        _replace_file(path, pieces)
        return
    try:
        path.write(b"")
    except (AttributeError, TypeError, UnsupportedOperation):
        raise _not_binary(path, "wb") from None
    write_pieces(pieces, path)


def load(path: str | os.PathLike[str] | BinaryIO) -> Any:
    """Read a model that ``save`` wrote. A damaged or newer file raises ``ValueError``.

    An open binary file is read from its position to the end of one model, and stays open.
    """
    if isinstance(path, bytes) and path.startswith(MAGIC):
        raise TypeError("Expected a path or a binary file, but got a file's content. Wrap it in io.BytesIO.")
    if isinstance(path, str | bytes | os.PathLike):
        with open(path, "rb") as file, refusing(repr(os.fspath(path))):
            model = _read_model(file)
            require(not file.read(1), "it is oversized, with bytes after the model")
        return model
    try:
        b"" + path.read(0)
    except (AttributeError, TypeError, UnsupportedOperation):
        raise _not_binary(path, "rb") from None
    name = getattr(path, "name", None)
    with refusing(repr(name) if name and isinstance(name, str) else "the open file"):
        return _read_model(path)


def _not_binary(found: Any, mode: str) -> TypeError:
    kind = f"a file in mode {found.mode!r}" if hasattr(found, "mode") else type(found).__name__
    return TypeError(
        f"Expected a path or a binary file, such as open(name, {mode!r}) or io.BytesIO(), but got "
        f"{'a file in text mode' if hasattr(found, 'encoding') else kind}."
    )


def _replace_file(path: str | os.PathLike[str], pieces: list[Any]) -> None:
    target = Path(path).resolve()  # write through a symbolic link
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save to {os.fspath(path)!r}, which is not a regular file.")
    draft = target.with_name(f".gputree-{uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            write_pieces(pieces, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # not the draft's name
    finally:
        draft.unlink(missing_ok=True)


def _read_model(file: BinaryIO) -> Any:
    version, record = unpack(file)
    model = _create(record)
    read_fitted(model, record["fitted"], _create)
    migrate(model, version)
    return model


def _estimator(name: str) -> Any:
    return getattr(estimators, name) if name in estimators.__all__ else None


def _identify(model: Fitted) -> Record:
    name = type(model).__name__
    if type(model) is not _estimator(name):
        raise TypeError(
            f"A model file holds only gputree's own estimators, not {type(model).__module__}.{name}. "
            "Use pickle for a subclass or a pipeline."
        )
    given = model.get_params(deep=False)
    parameters = {key: value for key, value in given.items() if key not in RUN_SETTINGS}
    if callable(parameters.get("oob_score")):
        raise TypeError(
            "A model file cannot hold a function. Call set_params(oob_score=True), or use pickle."
        )
    if getattr(model, "_init", None) is not None or not isinstance(parameters.get("init"), str | None):
        raise TypeError("A model file cannot hold the estimator that was given as init. Use pickle instead.")
    return {"estimator": name, "parameters": search_parameters(parameters)}


def _create(record: Record) -> Any:
    estimator = _estimator(record["estimator"])
    require(estimator, f"{record['estimator']!r} is not one of gputree's estimators")
    model = estimator(**read_search_parameters(record["parameters"]))
    model.device_, model.engine_ = "cpu", None
    return model
