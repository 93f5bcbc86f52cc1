"""Labels, regression targets and weights."""

from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum

import array_api_strict as strict
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gputree import DecisionTreeClassifier
from gputree.data import read_labels, read_weights, targets
from gputree.data.targets import read_numbers
from gputree.runtime.backend import to_host

nan = np.nan
Colour = Enum("Colour", ["RED", "BLUE"])


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", ">i4", "i8", "u8", "f2", "f8", "O", "U", "S", "M8[s]", "m8[ns]"]
)
@pytest.mark.parametrize("choices", [[0], [0, 1], [1, 2, 3], [-128, 5, 127], [7, 2000, 60_000]])
def test_labels_agree_with_unique(dtype, choices):
    y = np.random.default_rng(0).choice(choices, 50).astype(dtype)
    target, (classes,) = read_labels(y, 50)
    expected, codes = np.unique(y, return_inverse=True)
    assert_array_equal(classes, expected)
    assert classes.dtype == y.dtype.newbyteorder("=")
    assert_array_equal(target.values, codes.astype(np.int32)[:, None], strict=True)
    assert target.n_classes == (len(expected),)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["b", "a", "b"], np.array(["a", "b"])),
        (list(np.array(["b", "a", "b"])), np.array(["a", "b"])),
        ((True, False, True), np.array([False, True])),
        ([2**63 - 1, 2**63 - 2, 2**63 - 1], np.array([2**63 - 2, 2**63 - 1])),
        ([1e300, -1e300, 1e300], np.array([-1e300, 1e300])),
        ([Colour.RED, Colour.BLUE, Colour.RED], np.array([Colour.BLUE, Colour.RED])),
        ([date.max, date.min, date.max], np.array([date.min, date.max])),
        (pd.Series(["b", "a", "b"], index=[2, 0, 1]), np.array(["a", "b"], object)),
        (pd.Categorical(["b", "a", "b"], ["z", "b", "a"], ordered=True), np.array(["a", "b"], object)),
        (pd.Series([5, 3, 5], dtype=pd.CategoricalDtype([5, 4, 3])), np.array([3, 5])),
        (pd.Series([5, 3, 5], dtype="Int16"), np.array([3, 5], np.int16)),
        (pd.Index([True, False, True], dtype="boolean"), np.array([False, True])),
        (
            pd.Series(pd.to_datetime([9, 0, 9], unit="s", utc=True)),
            np.array([datetime.fromtimestamp(second, UTC) for second in (0, 9)]),
        ),
        (pl.Series(["b", "a", "b"], dtype=pl.Enum(["b", "z", "a"])), np.array(["a", "b"], object)),
        (pl.DataFrame({"y": [5, 3, 5]}), np.array([3, 5])),
        (pa.array([5, 3, 5], pa.uint8()).dictionary_encode(), np.array([3, 5], np.uint8)),
        (pa.chunked_array([["b"], ["a", "b"]]), np.array(["a", "b"], object)),
    ],
)
def test_classes_keep_their_type(y, classes):
    target, (found,) = read_labels(y, 3)
    assert_array_equal(found, classes, strict=True)
    assert target.values.tolist() == [[1], [0], [1]]


def test_several_outputs():
    target, classes = read_labels(pd.DataFrame({"s": ["b", "a", "b"], "n": [7, 8, 9]}), 3)
    assert [each.tolist() for each in classes] == [["a", "b"], [7, 8, 9]]
    assert (target.values.tolist(), target.n_classes) == ([[1, 0], [0, 1], [1, 2]], (2, 3))
    values = read_numbers(np.arange(6).reshape(2, 3).T, 3).values
    assert values.flags.c_contiguous and values.tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize(
    "numbers",
    [
        [1, 0],
        [True, False],
        [Decimal(1), 0.0],
        np.broadcast_to([1.0, 0.0], 2),
        pd.Series([1, 0], dtype="category"),
        pd.Series([1, 0], dtype="Int64"),
        pl.Series([1, 0]),
        pa.array([1.0, 0.0]),
    ],
)
def test_numbers_and_weights_become_new_float64_arrays(numbers):
    for values in read_numbers(numbers, 2).values[:, 0], read_weights(numbers, 2):
        assert_array_equal(values, np.array([1.0, 0.0]), strict=True)
        assert values.flags.writeable and values.flags.c_contiguous


def test_no_weights_and_one_weight():
    assert read_weights(None, 2) is None
    assert read_weights(3, 2).tolist() == [3, 3]


@pytest.mark.parametrize("y", [[4, 0, 4], [4.0, 0.0, 4.0], [True, False, True]])
def test_targets_stay_on_their_device(y):
    there = strict.asarray(y, device=strict.Device("device1"))
    target, (classes,) = read_labels(there, 3)
    results = target.values, read_numbers(there, 3).values, read_weights(there, 3)
    assert {values.device for values in results} == {there.device}
    assert [to_host(values).ravel().tolist() for values in results] == [[1, 0, 1], y, y]
    assert_array_equal(classes, np.unique(y), strict=True)


@pytest.mark.parametrize("read", [read_labels, read_numbers, read_weights])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, nan], "missing value in 1 row.*row 1"),
        (["a", nan], "missing value"),
        ([None, None], "missing value in 2 row"),
        (np.ma.array([1, 2], mask=[0, 1]), "missing value"),
        (pd.Series([1, None], dtype="Int64"), "missing value"),
        (pd.Series(["a", None], dtype="category"), "missing value"),
        (pl.Series([True, None]), "missing value"),
        (np.array([0, "NaT"], "M8[s]"), "missing value"),
        ([1, np.inf], "infinity"),
        ([1, 2, 3], "X has 2 rows, but .* has 3"),
        (pd.Series([], dtype=float), "X has 2 rows, but .* has 0"),
        ([[1], [1, 2]], "ragged"),
        (np.ones((2, 0)), "1d array"),
        (np.ones((2, 1, 1)), "1d array"),
        (np.array([1j, 1]), "Complex data"),
        ([1, "1"], "mixes values"),
        (sparse.csr_array([[1], [0]]), "not sparse"),
    ],
)
def test_bad_vectors(read, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(y, 2)


@pytest.mark.parametrize(
    ("read", "y", "message"),
    [
        (read_labels, None, "y is None"),
        (read_labels, [1, 0.5], "continuous.*0.5"),
        (read_labels, [1, Decimal("0.5")], "continuous"),
        (read_labels, [object(), object()], "Unknown label type"),
        (read_numbers, ["a", "b"], "must hold numbers"),
        (read_numbers, [date.min, date.max], "must hold numbers"),
        (read_numbers, [0, -1e141], "limit"),
        (read_weights, [1, -1], "Negative"),
        (read_weights, [0, 0], "zero"),
        (read_weights, [1e308, 1e308], "too large"),
        (read_weights, np.ones((2, 2)), "one number per row"),
    ],
)
def test_bad_values(read, y, message):
    with pytest.raises(ValueError, match=message):
        read(y, 2)


def test_many_classes(monkeypatch):
    with pytest.warns(UserWarning, match="30 of 30"):
        DecisionTreeClassifier().fit(np.zeros((30, 1)), np.arange(30))
    monkeypatch.setattr(targets, "MAX_CLASSES", 2)
    with pytest.raises(ValueError, match="3 classes; the limit is 2"):
        read_labels([0, 1, 2], 3)
