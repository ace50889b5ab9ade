"""Crossing to and from SciPy, and what SciPy may do to shared buffers afterwards."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from storage_samples import FORMATS, RANKED_FORMATS, TWO_FOUR, assert_holds, buffers, sample

import coiterate as co

DENSE = np.array([[0, 1.5, 0, 2], [0, 0, 0, 0], [-2, 0, 3, 0.5], [0, 0, 4, 0]])
COMPRESSED = ["csr", "csc", "bsr"]


def arrays_of(matrix):
    if matrix.format == "coo":
        return [matrix.data, *matrix.coords]
    return [matrix.data, matrix.indptr, matrix.indices]


def untidy(format, seed=0):
    """Unsorted, with duplicates and many zeros."""
    rng = np.random.default_rng(seed)
    data = rng.integers(0, 3, 40) * rng.integers(0, 2, 40) * 1.0
    parts = rng.integers(0, 8, 40, np.int32), np.arange(0, 41, 5, dtype=np.int32)
    if format == "bsr":
        return sp.bsr_array((data[:, None, None] * [[1, 2], [3, 4]], *parts), shape=(16, 16))
    return {"csr": sp.csr_array, "csc": sp.csc_array}[format]((data, *parts), shape=(8, 8))


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("format", [*COMPRESSED, "coo", "dia", "dok", "lil"])
def test_every_scipy_format_is_read(format, kind):
    assert_holds(co.astensor(kind(DENSE).asformat(format)).copy(), DENSE)
    assert_holds(co.astensor(kind((4, 6)).asformat(format)).copy(), np.zeros((4, 6)))


@pytest.mark.parametrize("format", [*COMPRESSED, "coo"])
def test_buffers_are_shared_both_ways(format):
    matrix = sp.csr_array(DENSE).asformat(format)
    back = co.astensor(matrix).to_scipy()
    assert back.format == format
    assert all(map(np.shares_memory, arrays_of(matrix), arrays_of(back)))


@pytest.mark.parametrize(("ndim", "format"), [pair for pair in RANKED_FORMATS if pair[0] == 2])
def test_every_matrix_goes_to_scipy(ndim, format):
    tensor, dense = sample(np.random.default_rng(0), ndim, format)
    np.testing.assert_array_equal(tensor.to_scipy().toarray(), dense)
    np.testing.assert_array_equal(tensor[1:, ::-2].to_scipy().toarray(), dense[1:, ::-2])


def test_what_scipy_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="fill is inf"):
        co.astensor(sp.csr_array(DENSE), fill_value=np.inf).to_scipy()
    with pytest.raises(TypeError, match="float16"):
        co.astensor(DENSE, "csr", dtype=np.float16).to_scipy()


@pytest.mark.parametrize("format", [*COMPRESSED, "coo"])
def test_stale_flags_are_not_trusted_and_the_matrix_is_not_changed(format):
    matrix = untidy("csr").tocoo() if format == "coo" else untidy(format)
    dense, before = matrix.toarray(), [array.copy() for array in arrays_of(matrix)]
    matrix.has_sorted_indices = matrix.has_canonical_format = True
    tensor = co.astensor(matrix)
    assert not tensor._storage.canonical
    for target in ("csr", "csc", "coo"):
        assert_holds(tensor.asformat(target), dense)
    np.testing.assert_array_equal(tensor[2:5, 1:3].toarray(), dense[2:5, 1:3])
    assert all(map(np.array_equal, before, arrays_of(matrix)))


@pytest.mark.parametrize("format", COMPRESSED)
@pytest.mark.parametrize(
    ("name", "at", "value", "message"),
    [
        ("indices", 3, 8, "coordinate 8 at position 3"),
        ("indices", 39, -1, "coordinate -1 at position 39"),
        ("indptr", 2, 99, "fall from 99"),
        ("indptr", 0, -1, "start at 0"),
        ("indptr", 8, 41, "end at 41"),
        ("indptr", 8, -1, "fall from 35 to -1"),
    ],
)
def test_a_damaged_matrix_is_refused(format, name, at, value, message):
    matrix = untidy(format)
    getattr(matrix, name)[at] = value
    with pytest.raises(co.FormatError, match=message):
        co.astensor(matrix)


@pytest.mark.parametrize("format", COMPRESSED)
@pytest.mark.parametrize("name", ["data", "indices", "indptr"])
def test_replaced_arrays_are_read_right_or_refused(format, name):
    matrix = untidy(format)
    dense, array = matrix.toarray(), getattr(matrix, name)
    for odd in (array.astype(array.dtype.newbyteorder()), array.repeat(2, axis=0)[::2]):
        setattr(matrix, name, odd)
        np.testing.assert_array_equal(co.astensor(matrix).toarray(), dense)
    setattr(matrix, name, array[:-1])
    with pytest.raises(co.FormatError):
        co.astensor(matrix)


@pytest.mark.parametrize("format", COMPRESSED)
@pytest.mark.parametrize("name", ["sort_indices", "sum_duplicates", "eliminate_zeros", "prune"])
@pytest.mark.parametrize("exported", [False, True])
def test_a_tensor_keeps_its_value_when_scipy_tidies(format, name, exported):
    matrix = untidy(format)
    tensor, dense = co.astensor(matrix), matrix.toarray()
    getattr(tensor.to_scipy() if exported else matrix, name)()
    again = co.from_levels(tensor.format, tensor.shape, tensor.levels, tensor.values)
    for found in (tensor, again, pickle.loads(pickle.dumps(tensor))):
        assert found.nnz == len(found.values)
        assert_holds(found.T.asformat("csr"), dense.T)
        np.testing.assert_array_equal(found.to_scipy().toarray(), dense)


def erase_some(matrix):
    matrix.data[::2] = 0
    matrix.eliminate_zeros()


CHANGES = [
    erase_some,
    lambda matrix: matrix.sum_duplicates(),
    lambda matrix: matrix.sort_indices(),
    lambda matrix: matrix.setdiag(7),
    lambda matrix: matrix.resize(matrix.shape[0] - 2, matrix.shape[1]),
    lambda matrix: matrix.resize(matrix.shape[0], matrix.shape[1] - 2),
    lambda matrix: matrix.resize(matrix.shape[0] + 4, matrix.shape[1] + 4),
]


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("sorted_first", [False, True])
def test_shared_buffers_stay_in_bounds_whatever_scipy_does_in_place(format, sorted_first):
    """Once SciPy has replaced only some arrays the Tensor may be refused, but no read is unsafe."""
    for seed, changes in enumerate(itertools.product(CHANGES, repeat=3)):
        matrix = untidy(format, seed)
        if sorted_first:
            matrix.sum_duplicates()
        tensor = co.astensor(matrix)
        for change in changes:
            change(matrix)
        try:
            again = co.from_levels(format, (8, 8), tensor.levels, tensor.values)
        except co.FormatError as error:
            assert "replaced some of them" in str(error)
            continue
        assert again.nnz == tensor.nnz
        for result in (tensor.T.asformat(format), tensor.asformat("dcsr"), tensor[1:, 2:].copy()):
            checked = co.from_levels(result.format, result.shape, result.levels, result.values)
            assert len(buffers(checked)[0]) <= tensor.nnz


@pytest.mark.parametrize("format", [*COMPRESSED, "coo"])
@pytest.mark.parametrize("target", [*FORMATS[2], TWO_FOUR])
def test_no_order_of_shared_coordinates_gives_invalid_buffers(format, target):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        matrix = sp.csr_array(rng.random((12, 24)) < 0.08).asformat(format)
        tensor = co.astensor(matrix)
        for column in matrix.coords if format == "coo" else [matrix.indices]:
            column[:] = rng.choice(column[:4], len(column))
        for source in (tensor, tensor[3:9, 5:17], tensor[::-1, ::2]):
            try:
                result = source.asformat(target)
            except co.FormatError:
                assert target == TWO_FOUR or "singleton" in target
            else:
                again = co.from_levels(target, result.shape, result.levels, result.values)
                assert again.nnz == result.nnz
