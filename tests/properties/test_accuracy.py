"""A regrouping of floats costs no digits and no range, and a NaN or an infinity costs no time.

ACCURACY_CASES sets the number of random cases, and ACCURACY_FIRST the first seed.
"""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from ill_conditioned import Case
from seeded_runs import check_seeds, seeds_from_environment

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.base.settings import override


@pytest.mark.skipif(
    np.finfo(np.longdouble).eps >= np.finfo(float).eps, reason="long double is only a double"
)
@pytest.mark.parametrize("seed", [15660, 16505, 35110, 36667, 49300])
def test_a_low_rank_default_does_not_vouch_for_the_entries_that_hide_it(seed):
    Case(seed).check()


def test_ill_conditioned_operands_keep_their_digits_and_range():
    check_seeds(Case, seeds_from_environment("ACCURACY", 800))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[False, True], ids=["priced", "forced"])
def either_way(request):
    with override(forces_rewrites=request.param):
        yield


def random_csr(rng, n):
    return sp.random_array((n, n), density=10 / n, format="csr", dtype=np.float32, random_state=rng)


def test_a_difference_of_weighted_matrices_keeps_its_digits(rng, either_way):
    old = random_csr(rng, 20_000)
    old.data = np.round(1e4 * old.data)
    new = old.copy()
    new.data[:5] += 1
    price = rng.integers(1, 1000, 20_000).astype(np.float32)  # every product is exact
    change = co.compute("s = sum(i, j, B[i,j] * p[j] - A[i,j] * p[j])", A=old, B=new, p=price)
    assert change == pytest.approx(price[old.indices[:5]].sum(), rel=1e-4)


def test_a_defined_difference_is_taken_before_it_is_summed(rng, either_way):
    n = 20_000
    D = sp.diags_array([-1, 1], offsets=[0, 1], shape=(n - 1, n), format="csr", dtype=np.float32)
    T = (1e6 + rng.random((n, 8)).cumsum(0)).astype(np.float32)
    w = rng.random(8, np.float32)
    found = co.compute("step[e,k] = D[e,v] * T[v,k]; y[e] = step[e,k] * w[k]", D=D, T=T, w=w)
    np.testing.assert_allclose(found, np.diff(T, axis=0) @ w, rtol=1e-4)


@pytest.mark.parametrize("scale", [1, 1e-170])
def test_a_few_entries_that_hide_the_largest_means_are_not_vouched_for(scale, rng, either_way):
    n = 400
    m, x = scale * rng.random(n), rng.random(n) + 0.5
    m[-2:] *= 1e14
    X = np.zeros((n, n))
    X[::2, -2:] = m[-2:]
    found = co.compute("y[i] = (X[i,j] - m[j]) * x[j]", X=sp.csr_array(X), m=m, x=x)
    np.testing.assert_allclose(found, (X - m) @ x, rtol=1e-13)


def test_means_whose_magnitudes_overflow_vouch_for_no_row(rng, either_way):
    n = 400
    m, X = rng.random(n), np.zeros((n, n))
    m[-2:] = X[:, -2:] = 1e308, -1e308
    found = co.compute("y[i] = sum(j, X[i,j] - m[j])", X=sp.csr_array(X), m=m)
    np.testing.assert_allclose(found, (X - m).sum(axis=1), rtol=1e-13)


def test_short_rows_of_a_centred_product_are_vouched_for_by_their_lengths(rng):
    n = 2000
    X = sp.random_array((n, n), density=0.1, random_state=0, format="csr")
    m, x = X.mean(axis=0), rng.standard_normal(n)
    before = lanes_visited()
    found = co.compute("y[i] = (X[i,j] - m[j]) * x[j]", X=X, m=m, x=x)
    assert lanes_visited() - before < X.nnz + 8 * n
    np.testing.assert_allclose(found, X @ x - m @ x, atol=1e-12)


def test_cosines_of_tiny_rows_do_not_underflow(rng, either_way):
    A = random_csr(rng, 300)
    U = rng.random((300, 8), np.float32) * np.float32(1e-25)
    m = U.max(1)
    found = co.compute("S[i,j] = A[i,j] * sum(k, (U[i,k]/m[i]) * (U[j,k]/m[j]))", A=A, U=U, m=m)
    unit = U / m[:, None]
    np.testing.assert_allclose(found.toarray(), A.toarray() * (unit @ unit.T), rtol=1e-4)


def test_elementwise_divisions_are_done_as_written(rng, either_way):
    A = random_csr(rng, 300) * np.float32(1e-25)
    a, b = (1 + rng.random((2, 300), np.float32)) * np.float32(1e-25)
    found = co.compute("C[i,j] = A[i,j] / a[j] / b[j]", A=A, a=a, b=b)
    np.testing.assert_array_equal(found.toarray(), A.toarray() / a / b)


N = 600
LINEAR = N * N // 4  # lanes: 25 for each entry of a matrix with a hub, and far below a square
SPOILED = 7  # the row, or the entry of a vector, that is not finite
FLAWS = {"nan": np.nan, "inf": np.inf, "-inf": -np.inf, "all nan": np.nan}


def spoiled_operands(text, name, flaw):
    """Gives the text's operands for `co.compute` and for the oracle, with a flaw in one of them."""
    rng = np.random.default_rng(0)
    sparse = rng.random((N, N)) < 4 / N
    sparse[SPOILED, 11] = True
    hub = sparse.copy()
    hub[0] = hub[:, 0] = True
    patterns = {"A": (sparse, 0), "F": (sparse, 1), "H": (hub, 0), "W": (hub, np.inf)}
    arrays = {key: rng.random((N, N)) + 0.5 for key in patterns if f"{key}[" in text}
    arrays |= {"x": rng.random(N) + 0.5, "m": rng.standard_normal(N), "z": rng.standard_normal(N)}
    arrays |= {"U": rng.standard_normal((N, 2)), "V": rng.standard_normal((N, 2))}
    place = (SPOILED, 11 if name in patterns else 1)[: arrays[name].ndim]
    arrays[name][... if flaw == "all nan" else place] = FLAWS[flaw]
    keywords = {key: values for key, values in arrays.items() if f"{key}[" in text}
    dense = {key: (values, None) for key, values in keywords.items()}
    for key in keywords.keys() & patterns.keys():
        stored, fill = patterns[key]
        matrix = sp.csr_array((arrays[key][stored], np.nonzero(stored)), shape=(N, N))
        keywords[key] = co.astensor(matrix, fill_value=fill)
        dense[key] = np.where(stored, arrays[key], fill), stored
    return keywords, dense


def with_each_flaw(names_by_text):
    """Lists (text, operand, flaw). Only a vector, named in lower case, is ever full of NaN."""
    return [
        (text, name, flaw)
        for text, names in names_by_text.items()
        for name in names
        for flaw in FLAWS
        if flaw != "all nan" or name.islower()
    ]


def assert_right_and_linear(text, keywords, expected, compared=...):
    before = lanes_visited()
    with co.config(threads=1):
        found = co.compute(text, **keywords)
    lanes = lanes_visited() - before
    found = found.toarray() if isinstance(found, co.Tensor) else np.asarray(found)
    # This tells NaN, inf and -inf apart.
    np.testing.assert_allclose(found[compared], expected[compared], rtol=1e-9, atol=1e-9)
    assert lanes < LINEAR


SUMS = {
    "y[i] = sum(j, (A[i,j] - m[j]) * z[j])": "Amz",
    "y[j] = sum(i, (A[i,j] - m[j]) * x[i])": "Amx",
    "y[i] = sum(j, (A[i,j] - m[j])**2)": "Am",
    "y[j] = sum(i, (A[i,j] - m[j])**2)": "Am",
    "y[i] = sum(j, abs(A[i,j] - m[j]))": "Am",
    "y[i] = sum(j, F[i,j] * z[j])": "Fz",
    "y[i] = sum(j, where(stored(A[i,j]), A[i,j], m[j]))": "Am",
    "y[i] = sum(j, where(i != j, x[i] * m[j], 0))": "xm",
    "t = sum(i, j, (A[i,j] - x[i] * m[j])**2)": "Axm",
    "t = sum(i, j, (A[i,j] - sum(k, U[i,k] * V[j,k]))**2)": "AU",
}


@pytest.mark.parametrize(("text", "name", "flaw"), with_each_flaw(SUMS))
def test_a_non_finite_operand_leaves_a_sum_linear(text, name, flaw):
    keywords, dense = spoiled_operands(text, name, flaw)
    assert_right_and_linear(text, keywords, oracle.evaluate(text, dense))


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_non_finite_operand_leaves_a_sum_off_the_diagonal_linear(flaw):
    text = "y[i] = sum(j, (i != j) * x[i] * m[j])"
    keywords, dense = spoiled_operands(text, "m", flaw)
    # In the spoiled row a false comparison meets the flaw, and their product is unspecified.
    assert_right_and_linear(text, keywords, oracle.evaluate(text, dense), np.arange(N) != SPOILED)


MAX_TIMES = "y[i] = max(j, k, H[i,j] * H[j,k] * x[k])"
# Each chain, its matrix, and one step of it, which the oracle takes twice.
CHAINS = {
    "y[i] = min(j, k, W[i,j] + W[j,k] + x[k])": ("W", "y[i] = min(j, W[i,j] + x[j])"),
    MAX_TIMES: ("H", "y[i] = max(j, H[i,j] * x[j])"),
    "y[i] = min(j, k, maximum(maximum(W[i,j], W[j,k]), x[k]))": (
        "W",
        "y[i] = min(j, maximum(W[i,j], x[j]))",
    ),
}


@pytest.mark.parametrize(
    ("text", "name", "flaw"),
    [
        (text, name, flaw)
        for text, name, flaw in with_each_flaw({t: f"{CHAINS[t][0]}x" for t in CHAINS})
        if (text, flaw) != (MAX_TIMES, "-inf")  # max-times is a semiring only without negatives
    ],
)
def test_a_non_finite_operand_leaves_a_chain_linear(text, name, flaw):
    keywords, dense = spoiled_operands(text, name, flaw)
    step = CHAINS[text][1]
    halfway = oracle.evaluate(step, dense)  # the hub makes every entry present
    assert_right_and_linear(text, keywords, oracle.evaluate(step, dense | {"x": (halfway, None)}))
