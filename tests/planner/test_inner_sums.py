"""A sparse operand plus a low-rank one is summed by its factors, and as accurately as written."""

import numpy as np
import pytest

import coiterate as co
from coiterate.base.settings import override

P = "sum(k, U[i,k] * V[j,k])"
FORMS = {
    f"t = sum(i, j, (A[i,j] - {P})**2)": lambda A, U, V, x: ((A - U @ V.T) ** 2).sum(),
    f"y[i] = sum(j, ({P} - A[i,j])**2)": lambda A, U, V, x: ((U @ V.T - A) ** 2).sum(1),
    f"y[j] = sum(i, (A[i,j] - {P} - x[j])**2)": lambda A, U, V, x: ((A - U @ V.T - x) ** 2).sum(0),
    f"y[i] = sum(j, (A[i,j] + {P}) * x[j])": lambda A, U, V, x: (A + U @ V.T) @ x,
    f"y[i] = sum(j, (A[i,j] - {P}) * (A[i,j] + {P}))": (
        lambda A, U, V, x: ((A - U @ V.T) * (A + U @ V.T)).sum(1)
    ),
    f"Y[i,f] = sum(j, (A[i,j] - {P}) * V[j,f])": lambda A, U, V, x: (A - U @ V.T) @ V,
    f"t = sum(i, j, (A[i,j] - 2 * {P})**2)": lambda A, U, V, x: ((A - 2 * U @ V.T) ** 2).sum(),
    f"y[i] = sum(j, where(stored(A[i,j]), 0, {P}**2))": (
        lambda A, U, V, x: np.where(A, np.zeros_like(A), (U @ V.T) ** 2).sum(1).astype(U.dtype)
    ),
    # The inner index also names one of another sum.
    f"t = sum(k, sum(i, j, (A[i,j] - {P})**2 * V[j,k]))": (
        lambda A, U, V, x: (((A - U @ V.T) ** 2).sum(0) @ V).sum()
    ),
    f"y[i] = sum(j, (A[i,j] - {P}) * sum(k, V[j,k]))": lambda A, U, V, x: (A - U @ V.T) @ V.sum(1),
    "y[i] = sum(j, (A[i,j] - sum(k, l, U[i,k] * V[j,l] * x[j]))**2)": (
        lambda A, U, V, x: ((A - np.outer(U.sum(1), V.sum(1) * x)) ** 2).sum(1)
    ),
}


def forced(expression, layout="csr", **arrays):
    operands = {name: array for name, array in arrays.items() if f"{name}[" in expression}
    with override(forces_rewrites=True):
        return co.compute(expression, **operands | {"A": co.astensor(arrays["A"], layout)})


@pytest.mark.parametrize("expression", FORMS)
@pytest.mark.parametrize("dtypes", ["dd", "ff", "df", "qq", "DD", "qd"])
def test_it_agrees_with_dense_numpy(expression, dtypes):
    rng = np.random.default_rng(0)
    for (m, n, rank), layout in ((7, 9, 3), "csr"), ((6, 5, 1), "coo"), ((4, 3, 0), "csc"):
        A = (rng.integers(-4, 5, (m, n)) * (rng.random((m, n)) < 0.3)).astype(dtypes[0])
        U, V, x = (rng.integers(-3, 4, s).astype(dtypes[1]) for s in ((m, rank), (n, rank), n))
        U = U * (1 + 1j) if dtypes == "DD" else U
        result, expected = forced(expression, layout, A=A, U=U, V=V, x=x), FORMS[expression]
        np.testing.assert_array_equal(result, expected(A, U, V, x), strict=True)


@pytest.mark.parametrize("expression", list(FORMS)[:2])
def test_the_error_of_an_exact_fit_stays_zero(expression):
    rng = np.random.default_rng(0)
    U, V = (rng.integers(2**24, size=(2, 40, 3)) * (rng.random((2, 40, 3)) < 0.2)).astype(float)
    assert not forced(expression, A=U @ V.T, U=U, V=V).any()


@pytest.mark.parametrize("expression", list(FORMS)[:2])
def test_large_factors_whose_terms_cancel_lose_no_digits(expression):
    rng = np.random.default_rng(0)
    u, v = 1e6 * rng.integers(1, 50, (2, 30))
    U, V = np.stack([u, -u, rng.random(30)], 1), np.stack([v, v, rng.random(30)], 1)
    U[:, 2], V[:, 2] = np.round(4 * U[:, 2]), np.round(4 * V[:, 2])
    A = np.eye(30)
    np.testing.assert_allclose(forced(expression, A=A, U=U, V=V), FORMS[expression](A, U, V, 0))


def test_an_infinite_factor_spoils_only_its_own_row():
    U, V, A = np.ones((5, 2)), np.ones((6, 2)), np.eye(5, 6)
    U[3, 0] = np.inf
    result = forced(list(FORMS)[1], A=A, U=U, V=V)
    np.testing.assert_array_equal(result, [21, 21, 21, np.inf, 21])
