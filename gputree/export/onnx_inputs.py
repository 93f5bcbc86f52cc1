"""From a graph's inputs to the matrix of numbers that thresholds refer to."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gputree.data.scalars import content_of, exact_number
from gputree.data.schema import Column
from gputree.export.onnx_graph import Graph, element_type
from gputree.export.spellings import spellings

MATRIX = "X"
# onnxruntime passes each item of an array of objects through str(), which makes this of a missing one.
MISSING_TEXTS = ("None", "nan", "<NA>", "NaT")
_NUMERALS = {"False": "0", "True": "1"} | dict.fromkeys(("", *MISSING_TEXTS), "nan")
_UNITS = {
    "number": "A number",
    "boolean": "0 for false, 1 for true",
    "date": "Microseconds since 1970-01-01",
    "datetime": "Microseconds since 1970-01-01, in UTC if the column had a time zone",
    "duration": "Microseconds",
    "text": "A label",
}


def from_columns(graph: Graph, columns: Sequence[Column], names: Sequence[str], used: Sequence[int]) -> str:
    """(rows, used) float64, from an input for each column."""
    for name, column in zip(names, columns, strict=True):
        graph.input(name, object if _is_text(column) else float, (), _about(column))
    return _stacked(graph, [_encoded(graph, names[feature], columns[feature]) for feature in used])


def from_matrix(graph: Graph, columns: Sequence[Column], used: Sequence[int]) -> str:
    """(rows, used) float64, from one input. That is of text if any column is."""
    is_text = any(map(_is_text, columns))
    graph.input(MATRIX, object if is_text else float, [len(columns)], "The features, in the order of fit")
    if not is_text and not any(columns[feature].categories for feature in used):
        return MATRIX if len(used) == len(columns) else graph.pick(MATRIX, used, axis=1)
    features = []
    for feature in used:
        values = graph.pick(MATRIX, feature, axis=1)
        if is_text and not _is_text(columns[feature]):
            values = _parsed(graph, values)
        features.append(_encoded(graph, values, columns[feature]))
    return _stacked(graph, features)


def _content(column: Column) -> str:
    if column.categories:
        return content_of(type(column.categories[0]))
    return "number" if column.kind == "category" else column.kind


def _is_text(column: Column) -> bool:
    """Whether a column comes as text: its labels are, or they are integers that float64 would round."""
    return _content(column) == "text" or any(float(n) != n for n in map(exact_number, column.categories))


def _about(column: Column) -> str:
    unit = _UNITS[content := _content(column)]
    if not _is_text(column):
        return f"{unit}. NaN is missing."
    return f"{unit}{'' if content == 'text' else ', in decimal digits'}. One that fit did not see is missing."


def _encoded(graph: Graph, values: str, column: Column) -> str:
    """A column's own numbers, or its labels' positions; NaN for missing values and unseen labels."""
    if not column.categories:
        return values
    if column.folds_labels:
        return _folded_positions(graph, values, column)
    labels: Any = column.categories
    if _content(column) != "text":
        labels = map(str if _is_text(column) else float, map(exact_number, labels))
    return _look_up(graph, values, {label: position for position, label in enumerate(labels)})


def _folded_positions(graph: Graph, texts: str, column: Column) -> str:
    exact, lowered = spellings(column, column.categories)
    if not lowered:
        return _look_up(graph, texts, exact)
    # Or a None would be taken for the label "none".
    marks = {text: column.positions.get(text, np.nan) for text in MISSING_TEXTS}
    undecided = -1.0
    found = _look_up(graph, texts, exact | marks, undecided)
    is_undecided = graph.apply("Equal", found, graph.constant(undecided))
    return graph.apply("Where", is_undecided, _look_up(graph, _lowered(graph, texts), lowered), found)


def _lowered(graph: Graph, texts: str) -> str:
    """Texts without outer spaces, and with ASCII letters in lower case."""
    # Splitting zero times trims. The extra row keeps a batch of only blank texts from having no pieces.
    padded = graph.apply("Concat", texts, graph.constant(np.array(["x"], object)), axis=0)
    pieces, _ = graph.apply_for(2, "StringSplit", padded, maxsplit=0)
    trimmed = graph.pick(pieces, 0, axis=1)
    # Any other locale may not be installed where the model runs.
    lowered = graph.apply("StringNormalizer", trimmed, case_change_action="LOWER", locale="C")
    return graph.apply("Slice", lowered, graph.constant([0]), graph.constant([-1]))


def _parsed(graph: Graph, texts: str) -> str:
    """The numbers that a column of a matrix of text spells."""
    keys, values = list(_NUMERALS), list(_NUMERALS.values())
    numerals = graph.apply("LabelEncoder", texts, keys_strings=keys, values_strings=values, default_string="")
    is_plain = graph.apply("Equal", numerals, graph.constant(np.array("", object)))
    return graph.apply("Cast", graph.apply("Where", is_plain, texts, numerals), to=element_type(float))


def _look_up(graph: Graph, values: str, table: Mapping[Any, float], default: float = np.nan) -> str:
    return graph.apply(
        "LabelEncoder",
        values,
        keys_tensor=np.array(list(table), object if isinstance(next(iter(table)), str) else float),
        values_tensor=np.array(list(table.values()), float),
        default_tensor=np.array([default]),
    )


def _stacked(graph: Graph, features: Sequence[str]) -> str:
    axes = graph.constant([1])
    return graph.apply("Concat", *(graph.apply("Unsqueeze", each, axes) for each in features), axis=1)
