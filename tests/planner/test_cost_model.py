"""The cost model prices the program that runs, and sees long fibers from every loop order."""

import pickle
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.base.settings import override
from coiterate.planner import pipeline
from coiterate.planner.program.loops import ALL_FUSIONS, Fusion

N = 4000


def random_matrix(seed, n=N, per_row=8):
    rng = np.random.default_rng(seed)
    coordinates = rng.integers(0, n, (2, per_row * n))
    return sp.coo_array((rng.integers(1, 5, per_row * n) * 1.0, coordinates), shape=(n, n))


def unsorted_csr(matrix):
    """Gives the same entries by rows, each in its first order and with its duplicates."""
    order = np.argsort(matrix.row, kind="stable")
    starts = np.searchsorted(matrix.row[order], np.arange(matrix.shape[0] + 1))
    return sp.csr_array((matrix.data[order], matrix.col[order], starts), shape=matrix.shape)


def counted(expression, **operands):
    """Gives the result, and how many lanes all the loops had."""
    before = lanes_visited()
    with co.config(threads=1):
        result = co.compute(expression, **operands)
    return result, lanes_visited() - before


def estimate(expression, order=None, **operands):
    plan = co.plan(expression, **operands)
    return sum(step.cost for step in (plan.with_order(*order) if order else plan)._program.steps)


def test_a_count_of_part_of_each_fiber_is_priced_as_the_loop_that_it_is():
    A = sp.csr_array(random_matrix(0, per_row=200))
    text = "n[i] = sum(j, stored(A[i,j]))"
    assert "fiber length" in co.plan(text, A=A).explain()
    assert "fiber length" not in co.plan(text, A=A, j=N - 1).explain()
    assert estimate(text, A=A, j=N - 1) > 20 * estimate(text, A=A)
    np.testing.assert_array_equal(co.compute(text, A=A, j=N - 1), np.diff(A[:, :-1].indptr))


@pytest.mark.parametrize(
    "text, fusion",
    [
        ("y[i] = where(m[i], sum(j, A[i,j] * x[j]), x[i])", Fusion.MASKED_LOOP),
        ("y[i] = m[i] & any(j, A[i,j] * x[j] > 2)", Fusion.MASKED_LOOP),
        ("y[j] = sum(i, where(m[i], A[i,j], 0))", Fusion.MASKED_LOOP),
        ("y[i] = any(j, A[i,j] > 2)", Fusion.EARLY_STOP),
    ],
)
def test_skipped_work_lowers_the_estimate(text, fusion):
    every = {"A": sp.csr_array(random_matrix(0, per_row=100)), "m": np.arange(N) % 2 == 0}
    operands = {k: v for k, v in (every | {"x": np.ones(N)}).items() if f"{k}[" in text}
    with override(fused=ALL_FUSIONS - {fusion}):
        in_full = estimate(text, "ij", **operands)
    assert 0.2 * in_full < estimate(text, "ij", **operands) < 0.7 * in_full


def test_a_fold_under_a_sparse_condition_is_priced_by_its_entries():
    n = 300
    M, U = sp.csr_array(random_matrix(0, n, 2)), np.random.default_rng(0).random((n, 64))
    text = "S[i,j] = where(stored(M[i,j]), max(k, U[i,k] - U[j,k]), U[j,0])"
    result, n_lanes = counted(text, M=M, U=U, S="dense")
    expected = np.where(M.toarray(), (U[:, None] - U).max(2), U[:, 0])
    np.testing.assert_array_equal(result, expected)
    assert n_lanes < 3 * n * n
    assert 5 * estimate(text, M=M, U=U) < estimate("S[i,j] = max(k, U[i,k] - U[j,k])", U=U)


def test_an_inner_sum_is_not_computed_again_for_each_topic():
    rng, n, n_topics = np.random.default_rng(0), 1000, 20
    C, T, B = sp.csr_array(random_matrix(0, n, 40)), rng.random((n, 20)), rng.random((20, n))
    text = "S[k,w] = sum(d, T[d,k] * C[d,w] / (sum(l, T[d,l] * exp(B[l,w] * T[d,l])) + 1))"
    result, n_lanes = counted(text, C=C, T=T, B=B, S="dense")
    totals = (T[:, :, None] * np.exp(B * T[:, :, None])).sum(1)
    np.testing.assert_allclose(result, T.T @ (C.toarray() / (totals + 1)))
    assert n_lanes < 4 * n_topics * C.nnz


@pytest.mark.parametrize("is_view", [False, True])
def test_a_few_rows_of_a_skewed_graph_are_multiplied_row_by_row(is_view):
    rng, n = np.random.default_rng(0), 30_000
    ends = rng.permutation(n)[(rng.random((2, 8 * n)) ** [[3], [1]] * n).astype(int)]
    G = sp.csr_array((np.ones(16 * n), np.hstack([ends, ends[::-1]])), shape=(n, n))
    A = co.astensor(G)[:145] if is_view else G[:145]
    result, n_lanes = counted("C[i,k] = A[i,j] * B[j,k]", A=A, B=G)
    assert (result.to_scipy() != G[:145] @ G).nnz == 0
    assert "copy" not in co.plan("C[i,k] = A[i,j] * B[j,k]", A=A, B=G).explain()
    assert n_lanes < 2.1 * np.diff(G.indptr)[G[:145].indices].sum()


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("axis, summed", [(0, "l,j,k"), (1, "i,l,k"), (2, "i,j,l")])
def test_one_long_fiber_is_summed_once(axis, summed, step):
    coordinates = np.random.default_rng(0).integers(1, N, (3, 2 * N))
    coordinates[:, :N], coordinates[axis, :N] = 0, np.arange(N)
    T = co.from_coords(coordinates, np.ones(2 * N), (N, N, N), "csf")[::step, ::step, ::step]
    result, n_lanes = counted(f"C[i,j,k] = T[i,j,k] / sum(l, T[{summed}])", T=T)
    places, values = result.to_coords()
    fibers = np.unique(np.delete(places, axis, 0), axis=1, return_inverse=True)[1].ravel()
    np.testing.assert_allclose(values, 1 / np.bincount(fibers)[fibers])
    assert len(values) == 2 * N and n_lanes < 30 * N


def test_short_dimensions_are_not_taken_for_long_fibers():
    coordinates = np.random.default_rng(0).integers(0, 64, (4, 50_000))
    X = co.from_coords(coordinates, np.ones(50_000), (64,) * 4, "csf")
    text = "C[a,i,b,j] = X[a,k,i,l] * X[k,b,l,j]"
    n_terms = X.nnz**2 / 64**2
    assert n_terms < estimate(text, X=X) < 200 * n_terms


@pytest.mark.parametrize("size", [N, 10**6, 10**12])
@pytest.mark.parametrize("format", ["dcsc", "dcsr", "coo"])
def test_a_submatrix_costs_its_entries(format, size):
    rng = np.random.default_rng(0)
    rows, columns = (rng.choice(size, N, replace=False) for _ in "ab")
    X = co.from_coords([rows, columns], np.arange(N) + 1.0, (size, size), format)
    result, n_lanes = counted("Y[r,s] = X[a[r], b[s]]", X=X, a=rows, b=columns[::-1], Y="csr")
    places, values = result.to_coords()
    np.testing.assert_array_equal(places, [np.arange(N), np.arange(N)[::-1]])
    np.testing.assert_array_equal(values, np.arange(N) + 1)
    assert n_lanes < 30 * N


@pytest.mark.parametrize("narrow_limit", [10, 2**31 - 1])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_triangles_around_a_hub_cost_the_same_at_any_index_width(dtype, narrow_limit):
    spokes = np.arange(N)
    star = sp.csr_array((np.ones(2 * N), (np.r_[0 * spokes, spokes], np.r_[spokes, 0 * spokes])))
    star.indices, star.indptr = star.indices.astype(dtype), star.indptr.astype(dtype)
    with override(block=16, narrow_limit=narrow_limit):
        result, n_lanes = counted("C[i,j] = A[i,j] * A[i,k] * A[j,k]", A=star)
    np.testing.assert_array_equal(result.toarray(), (star * (star @ star)).toarray())
    assert n_lanes < 30 * N


UNSORTED = {
    # With unsorted COO, and then CSR: how many operands must be copied to be sorted.
    "y[i] = A[i,j] * x[j]": (lambda A, B, x: A @ x, 0, 0),
    "y[j] = A[i,j] * x[i]": (lambda A, B, x: x @ A, 0, 0),
    "y[i] = sum(j, A[i,j]**2)": (lambda A, B, x: (A**2).sum(1), 1, 0),
    "C[i,j] = A[i,j] + B[i,j]": (lambda A, B, x: A + B, 2, 0),
    "C[i,j] = abs(A[i,j] - B[i,j]) * x[j]": (lambda A, B, x: abs(A - B) * x, 2, 0),
    "C[i,j] = (A[i,j] + B[i,j]) * sqrt(A[i,j])": (lambda A, B, x: (A + B) * A**0.5, 2, None),
    "y[j] = A[3,j] * x[j]": (lambda A, B, x: A[3] * x, 1, 0),
    "y[i] = max(j, A[i,j] - x[j])": (lambda A, B, x: (A - x).max(1), 1, None),
}


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("text", UNSORTED)
def test_unsorted_operands_are_planned_once_and_copied_only_for_need(text, by_rows):
    function, *n_copies = UNSORTED[text]
    A, B = (random_matrix(seed, 500) for seed in (1, 2))
    every = {"A": unsorted_csr(A), "B": unsorted_csr(B)} if by_rows else {"A": A, "B": B}
    operands = {k: v for k, v in (every | {"x": np.arange(500.0)}).items() if f"{k}[" in text}
    # A setting that no other test has keeps the program out of the cache.
    with (
        co.config(max_bytes=2**30 + 25),
        mock.patch.object(pipeline, "elaborate", wraps=pipeline.elaborate) as first_pass,
    ):
        plan = co.plan(text, **operands)
        result = pickle.loads(pickle.dumps(plan))(**operands)
    assert first_pass.call_count == 1
    result = result.toarray() if isinstance(result, co.Tensor) else result
    np.testing.assert_allclose(result, function(A.toarray(), B.toarray(), np.arange(500.0)))
    assert n_copies[by_rows] in (None, plan.explain().count("need it sorted"))


def test_a_long_fiber_is_not_put_in_a_table_for_each_short_use():
    rng = np.random.default_rng(0)
    A = co.from_coords(
        rng.integers(20_000, size=(2, 80_000)), np.ones(80_000), (20_000,) * 2, "csr"
    )
    assert "lookup" not in co.plan("C[i // 3, j % 2] = A[i,j]", A=A).explain()
