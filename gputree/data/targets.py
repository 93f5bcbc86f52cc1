"""Class labels, regression targets and row weights."""

import math
from datetime import UTC
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from gputree.data.containers import as_array, as_field
from gputree.data.fields import Field, coded, missing_rows, mixed, used_labels
from gputree.data.floats import to_numbers
from gputree.data.frames import as_frame, is_series, read_series
from gputree.data.scalars import exact_number
from gputree.formulas.criteria import Criterion
from gputree.problem import MAX_CLASSES, MAX_TARGET, Array, Target
from gputree.runtime.backend import namespace, widen
from gputree.runtime.devices import using_device_of


def read_target(y: Any, n_rows: int, criterion: Criterion) -> tuple[Target, list[np.ndarray]]:
    """Read what this criterion takes. Also returns each output's classes, of which a regression has none."""
    if criterion.classifies:
        return read_labels(y, n_rows)
    target = read_numbers(y, n_rows)
    with using_device_of(target.values):
        if criterion.is_rate and target.values.min() < 0:
            name = criterion.names[0].title()
            raise ValueError(f"Some value(s) of y are negative, which {name} regression does not allow.")
    return target, []


def read_labels(y: Any, n_rows: int) -> tuple[Target, list[np.ndarray]]:
    """Read class labels. Also returns each output's classes, sorted and in the labels' own dtype."""
    fields, text_dtype = _open(y, "y", n_rows)
    with using_device_of(fields[0].values):
        codes, classes = zip(*map(_classes, fields), strict=True)
        values = _side_by_side(codes, "int32")
    typed = [each if text_dtype is None else each.astype(text_dtype) for each in classes]
    return Target(values, tuple(map(len, classes))), typed


def read_numbers(y: Any, n_rows: int) -> Target:
    """Read regression targets."""
    if type(y) is np.ndarray and y.ndim == 2 and y.dtype.kind in "biuf":  # read whole, as it may be wide
        _check_shape(y.shape, "y", n_rows)
        if max(-float(y.min()), float(y.max())) <= MAX_TARGET:  # or the columns will say what is wrong
            return Target(np.array(y, np.float64, order="C"))
    fields, _ = _open(y, "y", n_rows)
    with using_device_of(fields[0].values):
        values = _side_by_side([_numbers(field) for field in fields], "float64")
        xp = namespace(values)
        if float(xp.maximum(-xp.min(values), xp.max(values))) > MAX_TARGET:
            raise ValueError(f"y holds a value beyond the limit of {MAX_TARGET:g} in magnitude. Rescale it.")
    return Target(values)


def read_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Read row weights as float64."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, float(sample_weight))
    fields, _ = _open(sample_weight, "sample_weight", n_rows)
    if len(fields) > 1:
        raise ValueError(f"sample_weight must have one number per row, not {len(fields)}.")
    with using_device_of(fields[0].values), np.errstate(over="ignore"):
        weights = _side_by_side([_numbers(fields[0])], "float64")[:, 0]
        xp = namespace(weights)
        lowest, total = float(xp.min(weights)), float(xp.sum(weights))
    if lowest < 0:
        raise ValueError(f"Negative values in sample_weight, such as {lowest}. Weights must be zero or more.")
    if total == 0:
        raise ValueError("Every sample_weight is zero. At least one row needs a positive weight.")
    if total == math.inf:
        raise ValueError("The sum of sample_weight is too large for float64. Rescale the weights.")
    return weights


def _open(values: Any, name: str, n_rows: int) -> tuple[list[Field], Any]:
    """A field for each output, and the NumPy string dtype that the input has or would have, if any."""
    if values is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if not isinstance(values, np.ndarray | list):
        if sparse.issparse(values):
            raise TypeError(f"{name} must be dense, not sparse. Convert it with .toarray().")
        if is_series(values):
            _check_shape((len(values),), name, n_rows)
            return [read_series(name, values)], None
        if (frame := as_frame(values)) is not None:
            _check_shape(frame.shape, name, n_rows)
            columns = zip(frame.labels, frame.series, strict=True)
            return [read_series(f"Column {label!r} of {name}", series) for label, series in columns], None
    array = as_array(values, name)
    _check_shape(array.shape, name, n_rows)
    if array.ndim == 1:
        fields = [as_field(name, array)]
    else:
        fields = [as_field(f"Column {i} of {name}", array[:, i]) for i in range(array.shape[1])]
    if all(field.content == "text" for field in fields):
        if array.dtype != object:
            return fields, array.dtype
        if isinstance(values, list | tuple) and all(
            type(text) in (str, np.str_) for f in fields for text in f.values
        ):
            return fields, str
    return fields, None


def _check_shape(shape: tuple[int, ...], name: str, n_rows: int) -> None:
    if len(shape) not in (1, 2) or shape[1:] == (0,):
        raise ValueError(f"{name} should be a 1d array, or have one column per output; its shape is {shape}.")
    if shape[0] != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {name} has {shape[0]}."
        )


def _check_values(field: Field) -> None:
    if field.content == "mixed":
        raise mixed(field)
    if (missing := missing_rows(field)) is not None:
        rows = namespace(missing).nonzero(missing)[0]
        raise ValueError(
            f"{field.name} contains NaN or another missing value in {rows.shape[0]} row(s), first in row "
            f"{int(rows[0])}. Drop those rows or fill them in."
        )


def _numbers(field: Field) -> Array:
    _check_values(field)
    if field.content not in ("number", "boolean"):
        raise ValueError(f"{field.name} must hold numbers, but it holds {field.values[0]!r}.")
    return to_numbers(field)


def _classes(field: Field) -> tuple[Array, np.ndarray]:
    """One output's class codes and classes."""
    _check_values(field)
    in_order = field.codes is None
    field = coded(field)
    codes, classes = field.codes, field.values
    if not in_order:
        used = used_labels(field)
        try:
            classes, ranks = _sorted(classes[used], field)
        except TypeError as error:
            raise ValueError(
                f"Unknown label type: the labels of {field.name} cannot be sorted ({error})."
            ) from None
        lookup = np.zeros(len(used), np.int32)
        lookup[used] = ranks
        codes = lookup.take(codes)
    if field.content == "number" and classes.dtype.kind in "fO":
        if np.inf in classes or -np.inf in classes:
            raise ValueError(f"{field.name} contains infinity, which is not a class.")
        if len(fractions := classes[classes != classes // 1]):
            raise ValueError(
                f"Unknown label type: continuous. {field.name} holds fractions such as {fractions[0]}, but a "
                "classifier needs discrete classes. Use a regressor, or convert the labels to strings."
            )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"{field.name} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    if field.zone and classes.dtype != object:  # NumPy's datetimes have no zone
        if (classes != classes.astype("M8[us]")).any():
            raise ValueError(
                f"{field.name} has labels with a zone that are finer than a microsecond. Round them."
            )
        classes = np.array([each.replace(tzinfo=UTC) for each in classes.astype("M8[us]").tolist()])
    return codes, classes


def _sorted(labels: np.ndarray, field: Field) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each label's place among them."""
    keys = labels
    if labels.dtype == object and field.content in ("date", "datetime"):
        keys = np.array([exact_number(label) for label in labels], object)
    elif isinstance(labels[0], Enum) and field.content == "other":
        keys = np.array([label.name for label in labels])
    _, first, ranks = np.unique(keys, return_index=True, return_inverse=True)
    return labels[first], ranks


def _side_by_side(columns: Any, dtype: str) -> Array:
    """Vectors as the columns of a new C-ordered matrix."""
    xp = namespace(columns[0])
    matrix = xp.empty((columns[0].shape[0], len(columns)), dtype=getattr(xp, dtype), device=columns[0].device)
    for output, column in enumerate(columns):
        if xp is not np:  # only NumPy casts as it assigns, and exactly
            column = widen(column) if dtype == "float64" else xp.astype(column, matrix.dtype)
        matrix[:, output] = column
    return matrix
