"""A schema as it is stored."""

from typing import get_args

from gputree.data.schema import Column, HeldAs, Kind, Schema
from gputree.problem import MAX_CATEGORIES
from gputree.storage.checks import Record, require

KINDS, HELD_AS = get_args(Kind.__value__), (None, *get_args(HeldAs.__value__))


def schema_record(schema: Schema) -> Record:
    record: Record = {
        "names": schema.names and list(schema.names),
        "keys": schema.keys and list(schema.keys),
        "kinds": [column.kind for column in schema.columns],
        "categories": [list(column.categories) for column in schema.columns],
        "time_zones": [column.time_zone for column in schema.columns],
    }
    if any(held_as := [column.held_as for column in schema.columns]):
        record["held_as"] = held_as
    if any(folds_labels := [column.folds_labels for column in schema.columns]):
        record["folds_labels"] = folds_labels
    return record


def read_schema(features: Record) -> Schema:
    columns, count = [], len(features["kinds"])
    for kind, labels, zone, held_as, folds_labels in zip(
        features["kinds"],
        features["categories"],
        features["time_zones"],
        features.get("held_as", [None] * count),
        features.get("folds_labels", [False] * count),
        strict=True,
    ):
        require(held_as in HELD_AS, "a feature was held in an unknown way")
        require(isinstance(folds_labels, bool), "a feature matches its labels in an unknown way")
        require(kind in KINDS and isinstance(zone, str | None), "a feature is of an unknown kind")
        most = MAX_CATEGORIES if kind in ("ordered", "category") else 0
        require(
            isinstance(labels, list) and (kind == "ordered") <= len(set(labels)) == len(labels) <= most,
            "a feature's categories are repeated, or do not suit its kind",
        )
        columns.append(Column(kind, tuple(labels), zone, held_as, folds_labels))
    require(columns, "there are no features")
    names, keys = (None if features[name] is None else tuple(features[name]) for name in ("names", "keys"))
    for texts in names, keys:
        is_valid = texts is None or (len(texts) == len(columns) and all(isinstance(t, str) for t in texts))
        require(is_valid, "the names do not match the features")
    return Schema(tuple(columns), names, keys)
