"""Who shares a pattern with whom, and how a Tensor notices what SciPy does to its buffers."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co

SPMV = "y[i] = A[i,j] * x[j]"
SIZES = [8, 3000]  # the checksum of a sorted matrix has all of its entries, or a sample

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")


def banded(n, is_sorted=True):
    """Three entries a row. Unless it is sorted, just one row near the end is out of order."""
    columns = np.sort((np.arange(n)[:, None] + [0, 2, 3]) % n).astype(np.int32)
    if not is_sorted:
        columns[-4] = columns[-4, ::-1].copy()
    starts = 3 * np.arange(n + 1, dtype=np.int32)
    return sp.csr_array((np.arange(1.0, 3 * n + 1), columns.ravel(), starts))


def assert_holds(tensor, matrix):
    x = np.arange(1.0, matrix.shape[1] + 1)
    np.testing.assert_array_equal(co.compute(SPMV, A=tensor, x=x), matrix @ x)


def gradient_of(operand):
    n = operand.shape[0]
    return co.grad(SPMV, "A", np.ones(n), A=operand, x=np.arange(n) % 2.0)


WITH_NEW_VALUES = [
    gradient_of,
    lambda t: t.astype(np.float32),
    lambda t: co.from_levels(t.format, t.shape, t.levels, -t.values),
]


def shares_pattern(one, other):
    return np.shares_memory(one.levels[1][1], other.levels[1][1])


@pytest.mark.parametrize("derive", WITH_NEW_VALUES)
def test_a_pattern_is_shared_only_where_no_other_library_reaches_it(derive):
    adopted = co.astensor(banded(8))
    own = adopted.copy()
    assert not shares_pattern(derive(adopted), adopted)
    assert shares_pattern(derive(own), own)
    own.to_scipy()
    assert not shares_pattern(derive(own), own)


@pytest.mark.parametrize("derive", WITH_NEW_VALUES)
@pytest.mark.parametrize("exports_source", [False, True])
def test_an_export_takes_its_views_along_and_leaves_the_others(derive, exports_source):
    source = co.astensor(banded(8)).copy()
    exported, other = (source, derive(source))[:: 1 if exports_source else -1]
    view, before = exported.T, other.toarray()
    assert_holds(view, exported.toarray().T)  # so that the engine has cached its buffers
    matrix = exported.to_scipy()
    matrix.data[::4] = 0
    matrix.eliminate_zeros()
    assert_holds(other, before)
    assert_holds(exported, matrix)
    assert_holds(view, matrix.T)


def test_pruning_a_gradient_leaves_a_scipy_operand_alone():
    matrix = banded(8)
    gradient_of(matrix).to_scipy().eliminate_zeros()
    np.testing.assert_array_equal(matrix.toarray(), banded(8).toarray())


def new_data(matrix):
    matrix.data = np.log1p(matrix.data)


def wide_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)


def fewer_rows(matrix):
    matrix.resize(matrix.shape[0] - 2, matrix.shape[1])


def more_rows(matrix):
    matrix.resize(matrix.shape[0] + 2, matrix.shape[1])


def insert(matrix):
    matrix[0, 1] = 5


REPLACEMENTS = [new_data, wide_indices, fewer_rows, more_rows]


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("replace", [*REPLACEMENTS, insert, lambda m: m.setdiag(7, k=1)])
@pytest.mark.parametrize("exported", [False, True])
def test_a_tensor_keeps_its_value_when_scipy_only_replaces_arrays(n, is_sorted, replace, exported):
    matrix = banded(n, is_sorted)
    tensor = co.astensor(matrix)
    replace(tensor.to_scipy() if exported else matrix)
    assert_holds(tensor, banded(n, is_sorted))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("replace", [new_data, wide_indices, more_rows, insert])
def test_written_values_are_not_taken_for_moved_ones(n, replace):
    matrix = banded(n)
    tensor = co.astensor(matrix)
    tensor.values *= 2
    replace(matrix)
    assert_holds(tensor, 2 * banded(n))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("replace", [new_data, wide_indices])
@pytest.mark.parametrize("used_between", [False, True])
@pytest.mark.parametrize("collected", [False, True])
def test_a_sort_of_only_some_arrays_is_noticed(n, replace, used_between, collected):
    matrix = banded(n, is_sorted=False)
    tensor = co.astensor(matrix)
    view = tensor[1:]
    assert_holds(tensor, matrix)
    replace(matrix)
    if used_between:
        tensor.sum()
    matrix.max()
    if collected:
        del matrix
    for use in (lambda: tensor @ np.ones(n), view.toarray, tensor.to_scipy, lambda: tensor.values):
        with pytest.raises(co.FormatError, match="replaced some of them"):
            use()


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("replace", REPLACEMENTS)
@pytest.mark.parametrize("used_between", [False, True])
def test_one_zero_dropped_from_only_some_arrays_is_noticed(n, replace, used_between):
    matrix = banded(n)
    matrix.data[-11] = 0
    tensor = co.astensor(matrix)
    replace(matrix)
    if used_between:
        tensor.sum()
    matrix.eliminate_zeros()
    with pytest.raises(co.FormatError, match="replaced some of them"):
        tensor.sum()


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(
    "adopt",
    [
        lambda m: co.astensor(m.T).T,
        lambda m: co.from_levels("csr", m.shape, [(None, None), (m.indptr, m.indices)], m.data),
    ],
)
def test_a_sort_through_a_matrix_that_the_tensor_never_saw(n, adopt):
    tidied, parted = banded(n, is_sorted=False), banded(n, is_sorted=False)
    right, scrambled = adopt(tidied), adopt(parted)
    tidied.max()
    new_data(parted)
    parted.max()
    assert_holds(right, tidied)
    with pytest.raises(co.FormatError):
        scrambled.toarray()


def test_a_sort_that_moves_only_equal_values_is_noticed_before_they_are_written():
    matrix = banded(8, is_sorted=False)
    matrix.data[:] = 1
    tensor = co.astensor(matrix)
    wide_indices(matrix)
    matrix.sort_indices()
    with pytest.raises(co.FormatError):
        tensor.sum()


@pytest.mark.parametrize("n", SIZES)
def test_coordinates_that_are_renumbered_in_place_are_checked_again(n):
    matrix = banded(n)
    tensor = co.astensor(matrix)
    matrix.indices[:] = n - 1 - matrix.indices
    np.testing.assert_array_equal(tensor[:4, 2:].toarray(), matrix[:4].toarray()[:, 2:])
    matrix.indices += n
    with pytest.raises(co.FormatError, match="out of range"):
        tensor.sum()


def test_a_tensor_keeps_no_matrix_alive_and_forgets_those_that_are_gone():
    matrix = banded(8)
    tensor, reference = co.astensor(matrix), weakref.ref(matrix)
    gc.disable()
    try:
        del matrix
        assert reference() is None
        for _ in range(20):
            tensor.to_scipy()
        guard = tensor._ownership.guard
        assert (len(guard.watches), len(guard.matrices)) == (1, 1)
        values = weakref.ref(tensor._storage.values)
        del tensor, guard
        assert values() is None
    finally:
        gc.enable()


def test_values_are_assigned_in_place():
    matrix = banded(8)
    tensor = co.astensor(matrix)
    tensor.values *= 2
    assert_holds(tensor, 2 * banded(8))
    tensor.values = [1] * 24
    assert matrix.sum() == 24


@pytest.mark.parametrize(
    ("dtype", "new", "error"),
    [
        (float, [1.0, 2], co.ShapeError),
        (float, [1j, 2, 3], TypeError),
        (np.float32, [1e300, 2, 3], TypeError),
        (int, [1.5, 2, 3], TypeError),
        (np.uint8, [1, 2, -3], TypeError),
        (bool, [0, 1, 2], TypeError),
    ],
)
def test_values_that_do_not_fit_are_refused(dtype, new, error):
    tensor = co.eye(3, dtype=dtype)
    with pytest.raises(error, match="values"):
        tensor.values = new
    assert tensor.values.tolist() == [1, 1, 1]


def test_the_advice_for_a_mask_that_takes_absent_entries_is_right():
    dense = np.array([[0.0, 2, 1], [3, 4, 0]])
    t = co.astensor(dense, "csr")
    mask = t < 3
    with pytest.raises(ValueError, match=r"mask.toarray\(\) .* mask & \(t != t.fill_value\)"):
        t[mask]
    assert t[mask.toarray()].tolist() == dense[dense < 3].tolist()
    assert t[mask & (t != t.fill_value)].tolist() == [2, 1]
    for refused in (mask.nonzero, mask.to_scipy, lambda: np.triu(mask)):
        with pytest.raises(ValueError, match=r"toarray\(\), or the negation"):
            refused()


def out_of_band(tensors):
    buffers = []
    return pickle.loads(pickle.dumps(tensors, 5, buffer_callback=buffers.append), buffers=buffers)


@pytest.mark.parametrize(
    "copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), out_of_band]
)
def test_tensors_that_share_a_pattern_are_independent_once_unpickled(copier):
    dense = np.array([[1.0, 2, 0], [0, 3, 4]])
    tensor = co.astensor(dense, "csr")
    restored, doubled = copier((tensor, tensor * 2))
    tripled = tensor * 3
    matrix = doubled.to_scipy()
    matrix.data[0] = 0
    matrix.eliminate_zeros()
    assert restored.toarray().tolist() == tensor.toarray().tolist() == dense.tolist()
    matrix = restored.to_scipy()
    matrix.data[0] = 0
    matrix.eliminate_zeros()
    assert tripled.toarray().tolist() == (3 * dense).tolist()
