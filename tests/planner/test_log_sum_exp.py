"""A fold by `logaddexp` that is shifted by its maximum, against NumPy's own fold."""

import numpy as np
import pytest
from forced_paths import FLOATS, N, check_path, count_lanes, csr, sample

import coiterate as co
from coiterate.base.settings import override
from coiterate.planner.program.loops import ALL_FUSIONS, Fusion

SHIFTED = "log1p("
INF, NAN = np.inf, np.nan
SPECIAL_ROWS = [
    [-INF, -INF, -INF],
    [-INF, 2, -INF],
    [INF, 1, 2],
    [INF, INF, -INF],
    [1, NAN, 2],
    [INF, NAN, -INF],
    [1000, 1000, 999],  # these overflow and underflow unless they are shifted
    [-1000, -1001, -1000],
    [0, -40, -INF],  # the result is tiny, and has all of its digits
    [3e38, -3e38, 0],
]


def folded(terms, axis):
    with np.errstate(invalid="ignore"):
        return np.logaddexp.reduce(terms.astype(float), axis=axis).astype(terms.dtype)


def tolerance(dtype):
    return 50 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_dense_rows_with_infinities_and_nan(dtype):
    X = np.random.default_rng(1).uniform(0, 9, (N, 20)).astype(dtype)
    X[: len(SPECIAL_ROWS)] = -INF
    X[: len(SPECIAL_ROWS), [0, 7, 19]] = SPECIAL_ROWS
    text = "R[i] = reduce(logaddexp, j, X[i,j])"
    check_path(text, {"X": X}, folded(X, 1), SHIFTED, rtol=tolerance(dtype))
    text = "R = reduce(logaddexp, i, j, X[i,j])"
    for rest in X, X[len(SPECIAL_ROWS) :], np.full_like(X, -INF):
        check_path(text, {"X": rest}, folded(rest.ravel(), 0), SHIFTED, rtol=tolerance(dtype))


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize("format", ["dense", "compressed"])
def test_sparse_rows_may_be_empty_or_hold_infinities(format, dtypes):
    o = sample(*dtypes)
    D = abs(o.D)
    D[[7, 20], 9], D[8] = INF, np.where(o.S[8], -INF, 0)
    names = {"L": csr(D, dtypes[1], fill_value=-INF), "x": abs(np.nan_to_num(o.x)), "R": format}
    text = "R[i] = reduce(logaddexp, j, L[i,j] + x[j])"
    expected = folded(np.where(o.S, D + names["x"], -INF), 1)
    check_path(text, names, expected, SHIFTED, rtol=tolerance(D.dtype))
    if format == "dense":
        assert count_lanes(text, names) == N + o.A.nnz
    else:
        assert co.compute(text, **names).nnz == o.S.any(1).sum()


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize(("own", "other"), ["ij", "ji"])
def test_absent_zeros_are_terms_too(own, other, dtypes):
    o, text = sample(*dtypes), f"R[{own}] = reduce(logaddexp, {other}, A[i,j])"
    check_path(text, {"A": o.A}, folded(o.D, "ij".index(other)), rtol=tolerance(dtypes[0]))


@pytest.mark.parametrize("format", ["dense", "csr"])
@pytest.mark.parametrize("forces_rewrites", [False, True])
def test_a_fold_of_nothing_is_minus_infinity(forces_rewrites, format):
    text = "R[i] = reduce(logaddexp, j, X[i,j])"
    with override(overhead=10.0, forces_rewrites=forces_rewrites):
        plan = co.plan(text, X=co.astensor(np.ones((N, 20)), format), R="dense")
        assert (plan(X=co.astensor(np.ones((N, 0)), format)) == -INF).all()


@pytest.mark.parametrize("block", [5, 6, 7])
def test_a_scatter_and_a_load_at_one_position_in_rows_longer_than_a_block(block):
    rng = np.random.default_rng(0)
    A, B, c = rng.random((100, 9)), rng.random((100, 9)) + 1j, rng.random(100)
    A[rng.random(A.shape) < 0.1] = 0
    text = "R[i,k] = logsumexp(j, A[99-j,i] + abs(B[j,k] + c[j] * B[j,k]))"
    with override(block=block, threads=1, fused=ALL_FUSIONS - {Fusion.FORMULA}):
        found = co.compute(text, A=co.astensor(A, "dcsc"), B=B, c=c, R="dense")
    terms = A[::-1, :, None] + abs(B + c[:, None] * B)[:, None]
    np.testing.assert_allclose(found, np.logaddexp.reduce(terms, axis=0))
