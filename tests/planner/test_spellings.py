"""Ordinary spellings cost their entries, and what their plans assume is confirmed by each call."""

import re
import warnings

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from scipy.special import betainc, xlogy

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.base.settings import override

N = 120
rng = np.random.default_rng(0)
SPARSE = np.where(rng.random((N, N)) < 2 / N, rng.random((N, N)) + 0.5, 0)
HUB = SPARSE.copy()
HUB[0] = HUB[:, 0] = 1  # vertex 0 touches every other
x, m, g = rng.random(N) + 0.5, rng.random(N) + 1, rng.integers(N // 2, size=N)
# Each operand's dense values, and its fill if it is sparse.
OPERANDS = {
    "A": (SPARSE, 0),
    "H": (HUB, 0),
    "K": ((2 * HUB).astype(np.int32), 0),
    "B": (HUB > 0, False),
    "W": (np.where(HUB > 0, HUB, np.inf), np.inf),
    "x": (x, None),
    "m": (m, None),
    "b": (rng.random(N) < 0.5, None),
}
# Some regroupings are made only for a gain of over ten times, which takes a longer hub.
LONG = 4000
SPOKES = sp.csr_array((np.ones(LONG), (np.zeros(LONG, int), np.arange(LONG))), shape=(LONG, LONG))
STAR = sp.csr_array(SPOKES + SPOKES.T + sp.eye_array(LONG))
w = rng.random(LONG) + 0.5


def counted(text, **keywords):
    """Gives the result and the lanes visited, with plans as for far larger operands."""
    for name, (values, fill) in OPERANDS.items():
        if re.search(rf"\b{name}\[", text) and name not in keywords:
            keywords[name] = values if fill is None else as_csr(values, fill)
    before = lanes_visited()
    with override(threads=1, overhead=0.5):
        result = co.compute(text, **keywords)
    return result, lanes_visited() - before


def as_csr(values, fill):
    return co.astensor(values, "csr", fill_value=fill)


def dense_value(text, **changed):
    held = OPERANDS | changed
    masks = {name: None if fill is None else v != fill for name, (v, fill) in held.items()}
    return oracle.evaluate(text, {name: (v, masks[name]) for name, (v, _) in held.items()})


@pytest.mark.parametrize(
    "body",
    [
        "sum(j, A[j,i] > 0.3 * sum(k, A[j,k]))",
        "any(j, A[j,i] > 0.3 * sum(k, A[j,k]))",
        "sum(j, minimum(A[i,j], x[j]) * m[j])",
        "max(j, x[j] - W[i,j])",
        "max(k, x[k] - min(j, W[i,j] + W[j,k]))",
        "min(j, x[j] + m[i])",
        "min(j, maximum(W[i,j], x[j]))",
        "min(j, k, maximum(maximum(W[i,j], W[j,k]), x[k]))",
        "max(k, minimum(max(j, minimum(H[i,j], H[j,k])), x[k]))",
        "max(k, max(j, H[i,j] * H[j,k]) * x[k])",
        "all(j, k, ~(B[i,j] & B[j,k] & b[k]))",
        "sum(j, k, (H[i,j] * H[j,k])**2 * x[k])",
        "sum(k, sum(j, K[i,j] * K[j,k]) * x[k])",
        "sum(k, sum(j, H[i,j] * H[j,k]) * x[k] / sum(j, H[j,k]))",
        "sum(j, k, where(b[k] | ~b[j], 0, H[i,j] * H[j,k]))",
        "sum(j, k, where(b[k], H[i,j] * H[j,k], -H[i,j] * H[j,k] * x[k]))",
        "m[i] * sum(j, (A[i,j] - sum(k, A[k,j]) / 120)**2)",
    ],
)
def test_a_reduction_costs_the_entries(body):
    result, n_lanes = counted(f"y[i] = {body}")
    np.testing.assert_allclose(result, dense_value(f"y[i] = {body}"), rtol=1e-11, atol=1e-11)
    assert n_lanes < N * N / 2


def test_a_definition_that_is_used_twice_joins_one_chain():
    result, n_lanes = counted("P[i,k] = H[i,j] * H[j,k]; y[i] = P[i,k] * P[k,l] * x[l]")
    np.testing.assert_allclose(result, np.linalg.matrix_power(HUB, 4) @ x)
    assert n_lanes < N * N / 2


def test_a_definition_that_an_index_array_reads_is_computed_once():
    text = "a[c] = max(i, where(g[i] == c, x[i], -inf)); p[i] = x[i] - a[g[i]]"
    result, n_lanes = counted(text, g=g, c=N // 2)
    np.testing.assert_array_equal(result, x - [x[g == label].max() for label in g])
    assert n_lanes < N * N / 10
    sources = STAR.tocoo().row
    result, n_lanes = counted("d[v] = sum(j, S[v,j]); y[e] = d[g[e]]", S=STAR, g=sources)
    np.testing.assert_allclose(result, STAR.sum(1)[sources])
    assert n_lanes < 5 * STAR.nnz


def test_a_stored_definition_may_be_one_number():
    text = "t[r,s] = sum(k, x[k] * x[k]); R[j,i] = t[i, g[j]]"
    result, _ = counted(text, g=g % 4, r=3, s=4)
    np.testing.assert_allclose(result, np.full((N, 3), x @ x))


def test_a_large_gain_merges_an_inner_sum_that_might_cancel():
    Z = STAR * (1 + 2j)
    result, n_lanes = counted("y[i] = sum(k, conj(sum(j, Z[i,j] * Z[j,k])) * w[k])", Z=Z, w=w)
    np.testing.assert_allclose(result, Z.conj() @ (Z.conj() @ w))
    assert n_lanes < 5 * STAR.nnz


@pytest.mark.parametrize(
    "body",
    [
        "minimum(A[i,j], x[j])",
        "minimum(A[i,j], x[j]) * m[i]",
        "clip(A[i,j], -m[i], x[j])",
        "maximum(A[i,j] - x[j], 0)",
        "minimum(A[i,j], 0.3 * sum(k, A[k,j]))",
    ],
)
def test_a_sparse_result_stores_nothing_but_nonzeros_between_the_entries(body):
    text = f"R[i,j] = {body}".replace("clip(A[i,j], -m[i],", "minimum(maximum(A[i,j], -m[i]),")
    result, n_lanes = counted(f"R[i,j] = {body}", R="csr")
    np.testing.assert_allclose(result.toarray(), dense_value(text))
    assert result.nnz == np.count_nonzero(SPARSE) and n_lanes < N * N / 4
    if "x[j]" in body:
        mixed = np.where(np.arange(N) % 40, x, [-1, np.nan, np.inf] * (N // 3))
        result, _ = counted(f"R[i,j] = {body}", R="csr", x=mixed)
        expected = dense_value(text, x=(mixed, None))
        np.testing.assert_allclose(result.toarray(), expected)
        assert result.nnz == np.count_nonzero((expected != 0) | (SPARSE != 0))


def test_clipping_in_place_keeps_to_the_pattern():
    X = as_csr(SPARSE, 0)
    _, n_lanes = counted("X[i,j] = minimum(X[i,j], x[j])", X=X)
    np.testing.assert_array_equal(X.toarray(), np.minimum(SPARSE, x))
    assert n_lanes < N * N / 4


def test_a_shift_of_the_diagonal_and_a_difference_with_an_infinite_fill_are_sparse():
    shifted, _ = counted("C[i,j] = A[i,j] - 0.5 * (i == j)")
    assert shifted.nnz == np.count_nonzero(SPARSE + np.eye(N))
    lengths, _ = counted("C[i,j] = x[j] - W[i,j]", x=np.full(N, np.inf))
    assert lengths.fill_value == -np.inf and lengths.nnz == np.count_nonzero(HUB)


def test_one_plan_serves_operands_that_do_and_do_not_meet_its_premises():
    text = "y[i] = max(j, k, H[i,j] * H[j,k] * x[k])"
    with override(overhead=0.5):
        plan = co.plan(text, H=as_csr(HUB, 0), x=x)
        assert "first a scan of H, x, to confirm the signs" in plan.explain()
        late = HUB.copy()
        late[-1, 0] = -5  # past the first few values, which are looked at first
        for matrix, vector in (HUB, x), (HUB, -x), (late, np.where(np.arange(N), x, -9)):
            expected = (matrix[:, :, None] * matrix * vector).max((1, 2))
            np.testing.assert_allclose(plan(H=as_csr(matrix, 0), x=vector), expected)


def test_a_premise_is_confirmed_with_each_calls_own_scalars():
    for c in 1.0, -1.0, 2.0:
        result, _ = counted("y[i] = max(j, k, c * H[i,j] * H[j,k] * x[k])", c=c)
        np.testing.assert_allclose(result, (c * HUB[:, :, None] * HUB * x).max((1, 2)))


def test_duplicates_count_towards_the_range_of_a_float():
    p = sp.coo_array((np.ones(3 * N), (np.tile(np.arange(N), 3),)))
    result, _ = counted(
        "y[i] = max(j, k, (1 - p[j]) * H[i,j] * H[j,k] * (1 - p[k]))", p=p, y="dense"
    )
    np.testing.assert_allclose(result, 4 * (HUB[:, :, None] * HUB).max((1, 2)))


def test_a_function_of_three_arguments_may_have_any_sign():
    result, _ = counted("y[i] = sum(j, (A[i,j] - m[j]) * f(2, 3, 1 / m[j]))", f=betainc)
    np.testing.assert_allclose(result, (SPARSE - m) @ betainc(2, 3, 1 / m))


def test_a_false_bool_operand_does_not_hide_a_nan():
    spoilt, flags = SPARSE.copy(), np.arange(N) > 0
    spoilt[0, 0] = np.nan
    result, _ = counted("y[i] = sum(j, (A[i,j] - m[j]) * b[j])", A=as_csr(spoilt, 0), b=flags)
    np.testing.assert_allclose(result, ((spoilt - m) * flags).sum(1))


@pytest.mark.parametrize("n", [3, N])
def test_an_absent_zero_decides_xlogy_at_every_size(n):
    spoilt = np.where(np.arange(n) == 1, np.nan, np.e)
    result, _ = counted("y[i] = sum(j, f(A[i,j], x[j]))", A=sp.eye_array(n), x=spoilt, f=xlogy)
    np.testing.assert_allclose(result, np.log(spoilt))


def test_duplicates_count_towards_the_size_of_an_integer():
    rows, columns = np.tile(np.nonzero(HUB), 4)
    K = sp.coo_array((np.full(len(rows), 3, np.int8), (rows, columns)))
    result, _ = counted("y[i] = K[i,j] * K[j,k] * x[k]", K=K)
    dense = K.toarray()  # its products wrap around, and those of single values would not
    np.testing.assert_allclose(result, (dense[:, :, None] * dense * x).sum((1, 2)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("left", ["y[i] =", "y[i] +="])
def test_a_chain_across_a_division_keeps_its_range_and_its_cost(dtype, threads, left):
    if dtype is np.float64 and np.finfo(np.longdouble).maxexp == np.finfo(float).maxexp:
        pytest.skip("no float has a wider range")
    large = dtype(np.finfo(dtype).max ** 0.6)
    H, v = (STAR / large**0.5).astype(dtype), (w * large).astype(dtype)
    d, y = np.full(LONG, 1 / large, dtype), np.zeros(LONG, dtype)
    before = lanes_visited()
    with override(threads=threads, overhead=0.5):
        co.compute(f"{left} sum(j, k, H[i,j] * H[j,k] * v[k] / d[k])", H=H, v=v, d=d, y=y)
    np.testing.assert_allclose(y, STAR @ (STAR @ w) * float(large), rtol=1e-5)
    assert lanes_visited() - before < 10 * STAR.nnz


def close_fit(dtype, noise):
    """Gives a matrix of blocks that is within `noise` of a product of two thin factors."""
    members = np.eye(10)[np.arange(LONG) % 10] * (np.arange(LONG) < 200)[:, None]
    blocks = sp.csr_array(members) @ sp.csr_array(members.T)
    blocks.data += noise
    return blocks.astype(dtype), members.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("left", ["t = sum(i, j,", "y[i] = sum(j,"])
def test_the_error_of_a_close_fit_is_found_in_a_wider_dtype(dtype, left):
    if dtype is np.float64 and np.finfo(np.longdouble).eps == np.finfo(float).eps:
        pytest.skip("no float has more digits")
    X, U = close_fit(dtype, 2**-5)
    result, n_lanes = counted(f"{left} (X[i,j] - sum(k, U[i,k] * U[j,k]))**2)", X=X, U=U)
    assert result.dtype == dtype and result.sum() == pytest.approx(X.nnz * 2.0**-10, rel=1e-6)
    assert n_lanes < LONG * LONG / 4


@pytest.mark.parametrize("left", ["t = sum(i, j,", "y[i] = sum(j,"])
def test_a_redo_that_must_be_quadratic_warns_first(left):
    n = 200_000
    X, U = (
        sp.csr_array((np.ones(n), (np.arange(n), np.zeros(n, int))), shape=(n, n)),
        np.ones((n, 1)),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", co.DenseCostWarning)
        with pytest.raises(co.DenseCostWarning):
            co.compute(f"{left} (X[i,j] - sum(k, U[i,k] * V[j,k]))**2)", X=X, U=U, V=np.eye(n, 1))


def test_two_gathers_from_one_dimension_keep_their_indices_apart():
    rows, columns = g[:9], g[9:18]
    text = "y[r] = sum(s, H[a[r], c[s]] * H[c[s], a[r]] * sum(k, H[k, c[s]] * H[k, a[r]]))"
    with override(forces_rewrites=True):
        result, _ = counted(text, a=rows, c=columns)
    expected = (HUB * HUB.T * (HUB.T @ HUB))[rows][:, columns].sum(1)
    np.testing.assert_allclose(result, expected)


def test_a_flat_max_walks_a_repeated_matrix_about_as_seldom_as_its_nested_spelling():
    lengths = np.where(SPARSE > 0, SPARSE, -np.inf)
    L, V = co.astensor(lengths, "csc", fill_value=-np.inf), np.stack([x, m, x * m], axis=1)
    signs = np.arange(N) % 2.0
    flat = "y = max(c, i, j, k, l, where(s[k] > 0, L[i,j] + L[k,j] + L[k,l] + V[l,c], -inf))"
    nested = (
        "t[k] = max(c, l, where(s[k] > 0, V[l,c] + L[k,l], -inf));"
        "y = max(k, max(j, max(i, L[i,j]) + L[k,j]) + t[k])"
    )
    expected = ((lengths + lengths.max(0)).max(1) + (lengths + V.max(1)).max(1))[signs > 0].max()
    results, counts = zip(
        *(counted(text, L=L, V=V, s=signs) for text in (flat, nested)), strict=True
    )
    np.testing.assert_allclose(results, expected)
    assert max(counts) <= 2 * min(counts)
