"""Arrays, lists and sparse matrices as X."""

import sys
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gputree.data import Column, encoding, read_rows, read_table
from gputree.problem import MAX_FEATURES, MAX_ROWS
from gputree.runtime.backend import to_host

nan = np.nan
GRID = np.arange(12).reshape(4, 3)
DEVICE = strict.Device("device1")


def values_of(X, **options):
    return read_table(X, **options)[0].values


@pytest.fixture(params=["strict", pytest.param("cupy", marks=pytest.mark.gpu)])
def to_device(request):
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray
    return lambda values: strict.asarray(values, device=DEVICE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_are_not_copied(dtype, tmp_path):
    base = GRID.astype(dtype)
    np.save(tmp_path / "x.npy", base)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for X in base, base.T, base[::-2, ::2], np.broadcast_to(base[0], (5, 3)), mapped, np.ma.array(base):
        table, schema = read_table(X)
        for values in table.values, read_rows(X, schema):
            assert type(values) is np.ndarray and np.shares_memory(values, X)
            assert_array_equal(values, X)


def test_swapped_and_unaligned_floats_are_made_readable():
    unaligned = np.zeros(97, np.uint8)[1:].view(np.float64).reshape(4, 3)
    unaligned[:] = GRID
    for X in unaligned, GRID.astype(">f8"), GRID.astype(">i4"):
        values = values_of(X)
        assert values.flags.aligned and values.dtype.isnative
        assert_array_equal(values, GRID)


@pytest.mark.parametrize(
    ("X", "dtype"),
    [
        *[(GRID.astype(dtype), np.float32) for dtype in ["?", "u1", "i2", "i8", "u8", "f2", "g", "O"]],
        (GRID - 2**24, np.float32),
        (GRID + 2**24, np.float64),
        (GRID * 2**60 // 4, np.float64),
        (np.array([[0.5]] * 100 + [[0.1]], object), np.float64),
        (np.array([[1e300], [1.0]], object), np.float64),
    ],
)
def test_other_numbers_take_the_narrowest_exact_float(X, dtype):
    values = values_of(X)
    assert values.dtype == dtype
    assert values.tolist() == X.tolist()


@pytest.mark.parametrize(
    "X",
    [
        np.array([[0, 2**53], [0, 2**53 + 1]]),
        np.array([[0, 2**64 - 1], [0, 2**64 - 2]], np.uint64),
        [[0.5, 2**53], [0.5, 2**53 + 1]],
        [["a", 10**30], ["b", 10**30 + 1]],
        [[0, Decimal("0.1")], [0, Decimal("0.10000000000000000001")]],
        [[0, Fraction(1, 3)], [0, 1 / 3]],
        np.array([[0, 1_700_000_000 * 10**9], [0, 1_700_000_000 * 10**9 + 1]], "M8[ns]"),
        sparse.csr_array(np.array([[0, 2**53], [0, 2**53 + 1]])),
        pytest.param(
            np.array([[0, 1], [0, 1 + np.finfo("g").eps]], "g"),
            marks=pytest.mark.skipif(np.finfo("g").nmant <= 52, reason="long double is float64 here"),
        ),
    ],
)
def test_values_that_float64_would_merge_are_refused(X):
    with pytest.raises(ValueError, match=r"Column 1 of X holds .* cannot tell apart"):
        read_table(X)


def test_large_values_may_be_distinct_or_categories():
    assert values_of([[2**60 + 1, 2**60 + 2], [2**61, 2**61]]).tolist() == [[2.0**60] * 2, [2.0**61] * 2]
    X = np.array([[2**60 + 1], [2**60]])
    table, schema = read_table(X, [0])
    assert table.values.tolist() == read_rows(X, schema).tolist() == [[1], [0]]
    with pytest.raises(ValueError, match="Column 0 of X holds float64"):
        read_rows(X.astype(float), schema)


@pytest.mark.parametrize("wrap", [list, tuple, lambda rows: np.array(rows, object)])
def test_rows_of_objects_keep_each_columns_kind(wrap):
    rows = [[10, "b", True, None], [9, nan, None, 0.5], [Decimal("1.5"), "a", False, np.int8(2)]]
    table, schema = read_table(wrap(rows))
    assert schema.columns == (Column(), Column("category", ("a", "b")), Column("boolean"), Column())
    assert_array_equal(table.values, [[10, 1, 1, nan], [9, nan, nan, 0.5], [1.5, 0, 0, 2]])
    assert table.n_categories.tolist() == [0, 2, 0, 0]


@pytest.mark.parametrize("dtype", ["U", "S", "T", "O"])
def test_string_arrays(dtype):
    table, schema = read_table(np.array([["2"], ["10"], ["2"]], dtype))
    assert schema.columns[0].categories == ("10", "2")
    assert table.values.tolist() == [[1], [0], [1]]
    assert_array_equal(read_rows([[np.str_("10")], ["new"]], schema), [[0], [nan]])


def test_masked_values_are_missing_whatever_lies_beneath():
    mask = [[False], [True], [False]]
    for data in [[1], [np.inf], [2]], [[1], [2**60], [2]], [["b"], ["c"], ["a"]]:
        X = np.ma.array(data, mask=mask)
        expected = [[1], [nan], [0 if X.dtype.kind == "U" else 2]]
        assert_array_equal(values_of(X), expected)
        assert_array_equal(values_of(list(X)), expected)


def test_records_are_named_columns():
    X = np.ma.array([(1, "b"), (2, "a")], [("n", ">i4"), ("s", "U1")], mask=[(1, 0), (0, 0)])
    table, schema = read_table(X)
    assert schema.names == ("n", "s")
    assert_array_equal(table.values, [[nan, 1], [2, 0]])


@pytest.mark.parametrize("choice", [[1], (1, 1), np.array([1]), [False, True], np.array([False, True])])
def test_chosen_categories_match_by_value(choice):
    X = np.array([[0.5, 30], [1.5, nan], [2.5, -7]])
    before = X.copy()
    table, schema = read_table(X, choice)
    assert repr(schema.columns[1].categories) == "(-7, 30)"
    assert table.n_categories.tolist() == [0, 2]
    assert_array_equal(table.values, [[0.5, 1], [1.5, nan], [2.5, 0]])
    assert_array_equal(read_rows([[1, 30], [2, 5]], schema), [[1, 1], [2, nan]])
    assert_array_equal(read_rows(X, schema), table.values)
    assert_array_equal(X, before)


def test_fractional_categories_match_in_float32():
    _, schema = read_table([[0.1], [0.2]], [0])
    assert_array_equal(read_rows(np.float32([[0.2], [0.1], [0.3]]), schema), [[1], [0], [nan]])


@pytest.mark.parametrize("choice", ["a", 1, [3], [-1], [True], ["a"], [0.0], [True, 1, 0]])
def test_bad_categorical_features(choice):
    with pytest.raises(ValueError, match="categorical_features"):
        read_table(GRID, choice)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([], ValueError, "0 sample"),
        (np.empty((3, 0)), ValueError, r"0 feature\(s\)"),
        ([1, 2], ValueError, "Reshape your data"),
        (np.zeros((2, 2, 2)), ValueError, "3D"),
        ([[1, 2], [3]], ValueError, "ragged"),
        ([np.zeros(2), np.zeros(3)], ValueError, "ragged"),
        (None, TypeError, "NoneType"),
        ("table.csv", TypeError, "got str"),
        ([[1j]], TypeError, "Column 0 .*complex"),
        (np.array([[1j]]), ValueError, "Complex data"),
        ([[0, {}]], TypeError, "Column 1 .*must be a string"),
        ([[0, object()]], TypeError, "Column 1 .*must be a string"),
        ([[0, 1.5], [0, "?"]], TypeError, r"Column 1 .*1.5 and '\?'"),
        ([[0, -np.inf]], ValueError, "Column 1 .*infinity"),
        ([["a", np.inf]], ValueError, "Column 1 .*infinity"),
        ([[0, 10**400]], ValueError, "Column 1 .*too large"),
        (sparse.csr_array([[0, np.inf]]), ValueError, "Column 1 .*infinity"),
        (np.broadcast_to(0, (MAX_ROWS + 1, 1)), ValueError, "limits"),
        (np.broadcast_to(0, (1, MAX_FEATURES + 1)), ValueError, "limits"),
    ],
)
def test_bad_tables(X, error, message):
    with pytest.raises(error, match=message):
        read_table(X)


@pytest.mark.parametrize("order", "CF")
def test_infinity_is_found_in_the_last_block(order):
    X = np.full((100_001, 7), nan, np.float32, order)
    _, schema = read_table(X)
    X[-1, -1] = np.inf
    with pytest.raises(ValueError, match=r"Column 6 .*infinity"):
        read_rows(X, schema)


def test_category_limit(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_CATEGORIES", 3)
    with pytest.raises(ValueError, match="Column 2 of X has 4 categories; the limit is 3"):
        read_table(GRID, [2])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csr_matrix])
def test_sparse_stays_sparse(layout, container):
    X = container(GRID % 3).asformat(layout)
    table, schema = read_table(X)
    rows = read_rows(X, schema)
    assert (table.values.format, rows.format, rows.dtype, X.dtype) == ("csc", "csr", np.float32, GRID.dtype)
    assert_array_equal(table.values.toarray(), GRID % 3)
    assert_array_equal(rows.toarray(), GRID % 3)


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_array])
def test_unsorted_and_repeated_sparse_entries(container):
    X = container(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    X.has_canonical_format = True  # a stale flag
    for part in X.data, X.indices, X.indptr:
        part.flags.writeable = False
    table, schema = read_table(X)
    for values in table.values, read_rows(X, schema):
        assert values.data.tolist() == [2, 5]
    assert X.data.tolist() == [1, 2, 4]


@pytest.mark.parametrize(("layout", "part"), [("csr", "indices"), ("csc", "indptr"), ("coo", "row")])
@pytest.mark.parametrize("index", [-1, 99])
def test_corrupt_sparse_indices(layout, part, index):
    X = sparse.csr_array(GRID).asformat(layout)
    getattr(X, part)[1] = index
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        read_table(X)


def test_sparse_has_no_categories():
    with pytest.raises(ValueError, match=r"Column 1 .*not sparse"):
        read_table(sparse.csr_array(GRID), [1])
    with pytest.raises(ValueError, match=r"Column 1 .*not sparse"):
        read_rows(sparse.csr_array(GRID), read_table(GRID, [1])[1])


@pytest.mark.parametrize(
    "X", [GRID * 0.1, np.where(GRID % 4, GRID, nan), GRID > 4, GRID.astype("u1"), -GRID, GRID + 2**40]
)
@pytest.mark.parametrize("choice", ["auto", [0, 2]])
def test_device_arrays_stay_on_their_device(to_device, X, choice):
    expected, expected_schema = read_table(X, choice)
    there = to_device(X.copy())
    table, schema = read_table(there, choice)
    assert schema == expected_schema
    for values in table.values, read_rows(there, schema):
        assert values.device == there.device
        assert_array_equal(to_host(values), expected.values, strict=True)
    assert_array_equal(to_host(there), X)


def test_device_arrays_are_checked(to_device):
    with pytest.raises(ValueError, match=r"Column 1 .*infinity"):
        read_table(to_device(np.array([[0, np.inf]])))
    with pytest.raises(ValueError, match=r"Column 1 .*cannot tell apart"):
        read_table(to_device(np.array([[0, 2**53], [0, 2**53 + 1]])))


class Tensor:
    """A CUDA tensor as PyTorch presents one."""

    def __init__(self, array, requires_grad):
        self.array, self.requires_grad = array, requires_grad

    def detach(self):
        return Tensor(self.array, requires_grad=False)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        assert not self.requires_grad
        return self.array.__dlpack__(**options)


def test_cuda_tensors_go_to_cupy_through_dlpack(monkeypatch):
    tensor = Tensor(GRID * 0.5, requires_grad=True)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(from_dlpack=np.from_dlpack, ndarray=type(None)))
    assert np.shares_memory(values_of(tensor), tensor.array)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(TypeError, match="needs CuPy"):
        read_table(tensor)


@pytest.mark.gpu
def test_real_dlpack_shares_device_memory():
    X = pytest.importorskip("cupy").asarray(GRID * 0.5)
    assert values_of(Tensor(X, requires_grad=False)).data.ptr == X.data.ptr
