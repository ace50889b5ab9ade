"""Conditions skip the rows and lanes that they rule out, whatever those hold."""

import numpy as np
import pytest
import scipy.special
from forced_paths import FLOATS, REALS, N, check_path, count_lanes, csr, operands_in, sample


def spoilt(o, dtypes):
    """Gives the graph with an infinity or a NaN in each row that the mask `m` rules out."""
    D = o.D.copy()
    if D.dtype.kind == "f":
        rows = np.flatnonzero(~o.m & o.S[:, 9])
        D[rows, 9] = np.resize([np.inf, np.nan, -np.inf], len(rows))
    return csr(D, dtypes[1])


# The values are those of the rows that the mask lets through. The others are 0.
GATED = {
    "R[i] = where(m[i], sum(j, A[i,j]) * max(k, A[i,k]), 0)": lambda o: o.D.sum(1) * o.D.max(1),
    "R[i] = where(~m[i], 0, sum(j, A[i,j]**2))": lambda o: (o.D**2).sum(1),
    "R[i,j] = where(m[i], A[i,j] * sum(k, A[i,k]), 0)": (
        lambda o: np.where(o.S, o.D * o.D.sum(1, keepdims=True), 0)
    ),
    # A factor that is absent where the mask is false gates the sums beside it.
    "R[i] = where(m[i], x[i], 0) * sum(j, A[i,j])": lambda o: o.x * o.D.sum(1),
    "R[i] = max(j, A[i,j]) * where(~m[i], 0, x[i])": lambda o: o.x * o.D.max(1),
    "R[i] = where(m[i], x[i], 0) / (1 + sum(j, A[i,j]**2))": lambda o: o.x / (1 + (o.D**2).sum(1)),
    "R[i,j] = where(m[i], A[i,j], 0) * sum(k, A[i,k])": (
        lambda o: np.where(o.S, o.D * o.D.sum(1, keepdims=True), 0)
    ),
}


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
@pytest.mark.parametrize("text", GATED)
def test_a_row_that_is_ruled_out_is_zero_and_never_walked(text, dtypes):
    o = sample(*dtypes)
    names, value = operands_in(text, o) | {"A": spoilt(o, dtypes)}, GATED[text](o)
    check_path(text, names, np.where(o.m, value.T, 0).T)
    assert count_lanes(text, names) <= N + 2 * (o.m.sum() + o.S[o.m].sum()) < o.A.nnz / 2


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
def test_a_stored_false_or_zero_times_an_infinite_sum_is_nan(dtypes):
    o = sample(*dtypes)
    A = spoilt(o, dtypes)
    for factor in o.m, o.m.astype(dtypes[0]):
        with np.errstate(invalid="ignore"):
            expected = factor * A.toarray().sum(1)
        assert np.isnan(expected).sum() > N / 2
        check_path("R[i] = m[i] * sum(j, A[i,j])", {"A": A, "m": factor}, expected)


def test_a_bool_factor_skips_rows_of_integers():
    o = sample("int64", "int32")
    text, names = "R[j] = sum(i, m[i] * A[i,j])", {"A": o.A, "m": o.m}
    check_path(text, names, o.m @ o.D, "gated(")
    assert count_lanes(text, names) <= N + o.S[o.m].sum()


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_a_sum_that_is_also_needed_unmasked_is_taken_in_every_row(dtypes):
    o = sample(*dtypes)
    text, sums = "s[i] = sum(j, A[i,j]); R[i] = where(m[i], x[i], 0) * s[i] + s[i]", o.D.sum(1)
    check_path(text, operands_in(text, o), np.where(o.m, o.x * sums, 0) + sums)
    text = "R[i] = where(m[i], x[i], 0) * sum(j, A[i,j]) + where(m[i], 0, 2) * sum(j, A[i,j])"
    expected = np.where(o.m, o.x * sums, 0) + np.where(o.m, 0, 2) * sums
    check_path(text, operands_in(text, o), expected.astype((o.x * sums * np.int64(2)).dtype))


# For each expression: its value, the lanes of its loops, and those that need the function.
COSTLY = {
    "R[i] = where(m[i], f(x[i]), x[i])": lambda o, f: (np.where(o.m, f(o.x), o.x), N, o.m),
    "R[i] = where(x[i] < 4, 1, f(x[i]))": lambda o, f: (
        np.where(o.x < 4, 1, f(o.x)),
        N,
        ~(o.x < 4),
    ),
    "R[i,j] = where(A[i,j] > 3, f(A[i,j]), A[i,j])": (
        lambda o, f: (np.where(o.D > 3, f(o.D), o.D), N + o.A.nnz, o.D > 3)
    ),
    "R[i] = max(j, where(A[i,j] > 3, f(A[i,j]), -inf))": (
        lambda o, f: (np.where(o.D > 3, f(o.D), -np.inf).max(1), N + o.A.nnz, o.D > 3)
    ),
}


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize("f", [np.sin, scipy.special.erf])
@pytest.mark.parametrize("text", COSTLY)
def test_a_costly_function_takes_only_the_lanes_that_need_it(text, f, dtypes):
    o = sample(*dtypes)
    names, (expected, n_lanes, needed) = operands_in(text, o) | {"f": f}, COSTLY[text](o, f)
    check_path(text, names, expected, "only where", rtol=1e-6)
    assert count_lanes(text, names) == n_lanes + needed.sum()
