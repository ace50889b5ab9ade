"""A result with an operand's entries has its pattern: the same arrays, or copies if need be."""

import numpy as np
import pytest
import scipy.sparse as sp
from forced_paths import NUMBERS, REALS, N, as_array, check_path, csr, operands_in, planned, sample

import coiterate as co
from coiterate.base.settings import override

SCALED = "R[i,j] = A[i,j] * x[j]"
LENT = "in the pattern of A"

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

SAME_ENTRIES = {
    SCALED: lambda o: np.where(o.S, o.D * o.x, 0),
    "R[j,i] = A[i,j] * x[j]": lambda o: np.where(o.S, o.D * o.x, 0).T,
    "R[i,j] = 1 - A[i,j]": lambda o: 1 - o.D,
    "R[i,j] = where(stored(A[i,j]), x[i] - x[j], 0)": (
        lambda o: np.where(o.S, o.x[:, None] - o.x, 0)
    ),
    "R[i,j] = A[i,j] * sum(k, U[i,k] * W[j,k])": (
        lambda o: np.where(o.S, o.D * (o.U[:, None] * o.W).sum(2), 0)
    ),
}


def index_arrays(matrix):
    if isinstance(matrix, co.Tensor):
        return [array for level in matrix.levels for array in level if array is not None]
    return list(matrix.coords) if matrix.format == "coo" else [matrix.indptr, matrix.indices]


def shares_indices(one, other):
    return any(np.shares_memory(a, b) for a in index_arrays(one) for b in index_arrays(other))


@pytest.mark.parametrize("dtypes", NUMBERS, ids="-".join)
@pytest.mark.parametrize("text", SAME_ENTRIES)
def test_only_values_are_stored(text, dtypes):
    o = sample(*dtypes)
    names = operands_in(text, o) | ({"R": "csc"} if text.startswith("R[j,i]") else {})
    check_path(text, names, SAME_ENTRIES[text](o), LENT)


@pytest.mark.parametrize("format", ["csr", "csc", "dcsr", "coo"])
def test_a_tensor_of_our_own_lends_its_index_arrays(format):
    o = sample(*REALS[0])
    names = {"A": o.A.asformat(format).copy(), "x": o.x, "R": format}
    check_path(SCALED, names, SAME_ENTRIES[SCALED](o), LENT)
    result = co.compute(SCALED, **names)
    assert shares_indices(result, names["A"])
    assert not np.shares_memory(result.values, names["A"].values)


def test_a_result_with_other_entries_has_a_pattern_of_its_own():
    o = sample(*REALS[0])
    A, kept = o.A.copy(), o.S & (o.D > 0)
    for text, names, stored in [
        ("R[i,j] = A[i,j] > 0", {}, kept),
        ("R[i,j] = where(A[i,j] > 0, A[i,j], 0)", {}, kept),
        ("R[i,j] = A[i,j] * B[i,j]", {"B": A.T.asformat("csr")}, o.S & o.S.T),
        ("R[i,j] = A[i,j] + B[i,j]", {"B": A.T.asformat("csr")}, o.S | o.S.T),
        ("R[i,j] = A[i,j] * (i < j)", {}, np.triu(o.S, 1)),
        ("R[i,j] = A[i,j] * 2", {"j": N - 1}, o.S[:, :-1]),
        ("R[i,j] = A[i,j] * 2", {"i": N - 2}, o.S[:-2]),
    ]:
        result = co.compute(text, A=A, **names)
        assert (result.shape, result.nnz) == (stored.shape, stored.sum()), text
        assert not shares_indices(result, A), text


def test_a_plan_that_shares_a_pattern_sorts_an_unsorted_operand():
    o = sample(*REALS[0])
    plan, matrix = planned(SCALED, {"A": o.A, "x": o.x}), sp.csr_array(o.D)
    order = np.lexsort((-matrix.indices, matrix.tocoo().row))
    unsorted = sp.csr_array((matrix.data[order], matrix.indices[order], matrix.indptr), (N, N))
    result = plan(A=unsorted, x=o.x)
    np.testing.assert_array_equal(result.levels[1][1], matrix.indices)
    np.testing.assert_array_equal(result.toarray(), SAME_ENTRIES[SCALED](o))


def drop_zeros(matrix):
    matrix.data[::3] = 0
    matrix.eliminate_zeros()


def merge_duplicates(matrix):
    index_arrays(matrix)[1][:] //= 2
    matrix.has_canonical_format = False
    matrix.sum_duplicates()


def reverse_and_sort(matrix):
    index_arrays(matrix)[1][:] = N - 1 - index_arrays(matrix)[1]
    if matrix.format == "csr":
        matrix.has_sorted_indices = False
        matrix.sort_indices()


def shrink(matrix):
    matrix.resize(N - 30, N - 30)


# Each makes an operand from a SciPy matrix that owns its arrays.
OPERANDS = {
    "scipy": lambda matrix: matrix,
    "scipy coo": lambda matrix: matrix.tocoo(),
    "adopted": co.astensor,
    "own": lambda matrix: co.astensor(matrix).copy(),
    "own view": lambda matrix: co.astensor(matrix.T.tocsc()).copy().T,
    "a result": lambda matrix: co.astensor(matrix).copy() * 1,
}


@pytest.mark.parametrize("change", [drop_zeros, merge_duplicates, reverse_and_sort, shrink])
@pytest.mark.parametrize("changes_operand", [False, True])
@pytest.mark.parametrize("kind", OPERANDS)
@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_scipy_changes_only_the_one_that_it_is_given(index_dtype, kind, changes_operand, change):
    o = sample("float64", index_dtype)
    A = OPERANDS[kind](csr(o.D, index_dtype).to_scipy())
    format = "coo" if "coo" in kind else "csr"
    assert LENT in co.plan(SCALED, A=A, x=o.x, R=format).explain()
    # The second call finds the operand and the program cached.
    tensors = [A, *(co.compute(SCALED, A=A, x=o.x, R=format) for _ in range(2))]
    changed = tensors.pop(0 if changes_operand else 2)
    before = [tensor.toarray() for tensor in tensors]
    change(changed.to_scipy() if isinstance(changed, co.Tensor) else changed)
    for tensor, old in zip(tensors, before, strict=True):
        np.testing.assert_array_equal(tensor.toarray(), old)
        np.testing.assert_array_equal(as_array(co.compute("R[i] = A[i,j]", A=tensor)), old.sum(1))


def test_a_result_shares_nothing_with_an_operand_that_has_been_exported():
    o = sample(*REALS[0])
    A = o.A.copy()
    assert shares_indices(co.compute(SCALED, A=A, x=o.x), A)
    matrix = A.to_scipy()
    assert not shares_indices(co.compute(SCALED, A=A, x=o.x), matrix)


def test_the_room_that_scipy_leaves_after_the_entries_is_no_part_of_the_result():
    o = sample(*REALS[0])
    matrix = sp.csr_array(o.D)
    A = co.astensor(matrix)
    drop_zeros(matrix)
    result = co.compute(SCALED, A=A, x=o.x)
    assert len(result.values) == len(result.levels[1][1]) == matrix.nnz
    assert not shares_indices(result, matrix)
    D = matrix.toarray()
    np.testing.assert_array_equal(result.toarray(), np.where(D != 0, D * o.x, 0))


@pytest.mark.parametrize("source", ["csr", "csc", "coo"])
@pytest.mark.parametrize("forces_rewrites", [False, True])
@pytest.mark.parametrize(
    "text", [SCALED, "R[j,i] = A[i,j] * x[j]", "R[i,j] = A[i,j] * 2", "R[i,j] = A[i,j]"]
)
def test_no_format_of_result_holds_a_scipy_operands_arrays(text, forces_rewrites, source):
    o = sample(*REALS[0])
    matrix = sp.csr_array(o.D).asformat(source)
    names = {"A": matrix} | ({"x": o.x} if "x[" in text else {})
    for format in "csr", "csc", "dcsr", "dcsc", "coo", "dense,loose_compressed", "bsr(1,1)":
        with override(overhead=10.0, forces_rewrites=forces_rewrites):
            result = co.compute(text, **names, R=format)
        assert not shares_indices(result, matrix), format
        assert not np.shares_memory(result.values, matrix.data), format


def test_a_pattern_without_positions_is_copied_from_the_users_arrays():
    columns = np.zeros(5000, np.int32)
    levels = [(None, None), (None, columns)]
    A = co.from_levels("dense,singleton", (5000, 3), levels, np.ones(5000))
    B = co.compute("B[i,j] = A[i,j] * 2", A=A, B="dense,singleton")
    columns[:] = 1
    assert B.toarray()[0].tolist() == [2, 0, 0]
