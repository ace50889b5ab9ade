"""Masks skip work, any and all stop early, and arrays that go against the loops are repacked."""

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.base.settings import override

N = 400
RNG = np.random.default_rng(0)
DENSE = RNG.integers(1, 5, (N, N)) * (RNG.random((N, N)) < 0.25) * 1.0
A, X, U = sp.csr_array(DENSE), RNG.integers(-3, 4, N) * 1.0, RNG.integers(-2, 3, (N, 4)) * 1.0
FEW = np.arange(N) % 50 == 7


def counted(text, **names):
    """Gives the result as an array, and how many lanes the loops visited."""
    before = lanes_visited()
    result = co.compute(text, **names)
    return result.toarray() if isinstance(result, co.Tensor) else result, lanes_visited() - before


MASKED = [
    ("R[i] = where(m[i], sum(j, A[i,j] * x[j]), 0)", np.where(FEW, DENSE @ X, 0)),
    ("R[i] = where(~m[i], x[i], 1 + max(j, A[i,j]))", np.where(FEW, 1 + DENSE.max(1), X)),
    ("R[i] = sum(j, where(m[i], A[i,j] * x[j], 0))", np.where(FEW, DENSE @ X, 0)),
    ("R[i] = m[i] & any(j, A[i,j] > 3)", FEW & (DENSE > 3).any(1)),
    ("R[i] = all(j, A[i,j] < 4) | ~m[i]", (DENSE < 4).all(1) | ~FEW),
    ("R[i,j] = where(m[i], A[i,j], 0)", DENSE * FEW[:, None]),
    ("R[j] = sum(i, where(m[i], A[i,j], 0))", FEW @ DENSE),
    ("R[i,k] = where(m[i], sum(j, A[i,j] * U[j,k]), 0)", DENSE @ U * FEW[:, None]),
]


@pytest.mark.parametrize("block", [7, 2048])
@pytest.mark.parametrize(("text", "expected"), MASKED)
def test_a_dense_mask_skips_its_rows(text, expected, block):
    names = {
        name: value
        for name, value in zip("AxUm", (A, X, U, FEW), strict=True)
        if f"{name}[" in text
    }
    with override(block=block):
        found, n_lanes = counted(text, **names)
    np.testing.assert_array_equal(found, expected)
    assert n_lanes < A.nnz / 4


def test_a_fold_that_is_also_used_outside_its_mask_is_not_skipped():
    text = "R[i] = where(m[i], sum(j, A[i,j]), 0) + where(x[i] > 0, 1, sum(j, A[i,j]))"
    sums = DENSE.sum(1)
    expected = np.where(FEW, sums, 0) + np.where(X > 0, 1, sums)
    np.testing.assert_array_equal(co.compute(text, A=A, m=FEW, x=X), expected)


def test_a_dense_mask_skips_the_dots_of_its_lanes():
    mask, V = DENSE > 3, np.tile(U, 8)
    plan = co.plan("R[i,j] = where(M[i,j], sum(k, V[i,k] * V[j,k]), 0)", M=mask, V=V, R="dense")
    plan = plan.with_order(*"ijk")
    assert "only where M[i,j]" in plan.explain()
    np.testing.assert_array_equal(plan(M=mask, V=V), V @ V.T * mask)


@pytest.mark.parametrize("format", ["dense", "csr", "dcsr", "coo"])
def test_any_and_all_leave_a_row_once_it_is_decided(format):
    rows = np.ones((20, 3000))
    rows[np.arange(17), np.arange(17) * 5] = 2
    rows[17, -1], rows[18, 1000:] = 2, 0
    M = co.astensor(rows, format)
    with override(block=32):
        for text, expected in [
            ("R[i] = any(j, M[i,j] > 1)", (rows > 1).any(1)),
            ("R[i] = all(j, M[i,j] < 2)", (rows < 2).all(1)),
            ("R = any(i, j, M[i,j] > 1)", True),
        ]:
            found, n_lanes = counted(text, M=M)
            np.testing.assert_array_equal(found, expected)
            assert n_lanes < rows.size / 3


@pytest.mark.parametrize("block", [3, 64, 2048])
@pytest.mark.parametrize("format", ["csr", "dcsr", "coo"])
@pytest.mark.parametrize("dtype", "bfdD")
def test_a_dense_result_is_filled_and_then_patched(dtype, format, block):
    values = DENSE[:9].astype(dtype)
    values[4] = 0
    M = co.astensor(values, format)
    with override(block=block):
        plan = co.plan("R[i,j] = where(stored(M[i,j]), M[i,j] - x[j], x[j])", M=M, x=X, R="dense")
        np.testing.assert_array_equal(plan(M=M, x=X), np.where(values, values - X, X))
    assert "patched(M[i,j])" in plan.explain()


def test_an_array_against_the_loops_is_repacked_only_if_it_is_read_often():
    V = np.asfortranarray(np.tile(U, 8))
    plan = co.plan("R[i,k] = A[i,j] * V[j,k]", A=A, V=V)
    assert "the layout of V[j,k] goes against the loops" in plan.explain()
    np.testing.assert_array_equal(plan(A=A, V=V), DENSE @ V)
    seldom = sp.eye_array(N, format="csr")[:40]
    assert "copy" not in co.plan("R[i,k] = A[i,j] * V[j,k]", A=seldom, V=V).explain()


def test_a_result_against_the_loops_is_summed_in_their_layout():
    V = np.tile(U, 8).T.copy()
    plan = co.plan("R[k,j] = V[k,i] * A[i,j]", A=A, V=V)
    found = plan(A=A, V=V)
    assert "the rows" in plan.explain() and found.flags.c_contiguous
    np.testing.assert_array_equal(found, V @ DENSE)
    co.compute("R[k,j] += V[k,i] * A[i,j]", A=A, V=V, R=found)
    np.testing.assert_array_equal(found, 2 * V @ DENSE)
