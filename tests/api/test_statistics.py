"""`var`, `std`, `logsumexp` and `softmax`, against NumPy and SciPy."""

import pickle

import numpy as np
import pytest
import scipy.special
from forced_paths import MODES, as_array, count_lanes

import coiterate as co
from coiterate.base.settings import override

RNG = np.random.default_rng(0)
D = np.where(RNG.random((9, 8)) < 0.5, RNG.integers(1, 5, (9, 8)), 0) * RNG.choice([-1.0, 1], 8)
D[4], D[5] = 0, np.arange(1, 9)
INF, NAN = np.inf, np.nan
SPECIAL = np.array(
    [
        [-INF, -INF, -INF],
        [-INF, 2, -INF],
        [INF, 1, 900],
        [INF, INF, -INF],
        [1, NAN, 2],
        [INF, NAN, -INF],
        [1000, 1000, 999],
        [-1000, -1001, -1000],
        [0, -40, -INF],
        [1e308, -1e308, 1e308],
    ]
)
PEERS = {"var": np.var, "std": np.std, "logsumexp": scipy.special.logsumexp}


def check(found, expected, rtol=1e-12):
    np.testing.assert_allclose(as_array(found), np.asarray(expected), rtol=rtol, strict=True)


def softmax(values, is_present, axis):
    with np.errstate(all="ignore"):
        shares = scipy.special.softmax(np.where(is_present, values, -INF), axis)
    return np.where(is_present, shares, 0)


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize(("format", "fill"), [("dense", 0), ("csr", 0), ("coo", 3), ("dcsc", 0)])
def test_reductions_count_absent_entries(name, format, fill):
    A = co.astensor(co.astensor(D, format), fill_value=fill)
    for left, over, axis in ("r[i]", "j", 1), ("r[j]", "i", 0), ("r", "i, j", None):
        with override(**MODES[4]):
            found = co.compute(f"{left} = {name}({over}, A[i,j])", A=A)
        check(found, PEERS[name](A.toarray(), axis))
    view = co.pad(A[::-2], 1)
    check(
        co.compute(f"r[i] = {name}(j, A[i,j] + j)", A=view),
        PEERS[name](view.toarray() + range(10), 1),
    )


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4", "c8", "c16"])
def test_dtypes(dtype):
    values = (abs(D) * (1 + 0.3j if "c" in dtype else 1)).astype(dtype)
    A, inexact = co.astensor(values, "csr"), values.astype(np.result_type(values, 1.0))
    rtol = 30 * np.finfo(inexact.dtype).eps
    check(co.compute("r[i] = var(j, A[i,j])", A=A), values.var(1), rtol)
    check(co.compute("r[j] = std(i, A[i,j])", A=A), values.std(0), rtol)
    exact = np.log(np.exp(values.astype(np.result_type(values, float))).sum(1))
    check(co.compute("r[i] = logsumexp(j, A[i,j])", A=A), exact.astype(inexact.dtype), rtol)
    powers = np.where(values, np.exp(inexact), 0)
    shares = powers / np.where(values.any(1), powers.sum(1), 1)[:, None]
    check(co.compute("P[i,j] = softmax(j, A[i,j])", A=A), shares, rtol)


def test_a_variance_far_from_zero():
    A = co.astensor(np.tile(D, (50, 1)), "csr")
    with override(overhead=1.0):
        check(co.compute("v[j] = var(i, A[i,j] + 1e9)", A=A), D.var(0), 1e-9)
        check(
            co.compute("v[i] = var(j, A[i,j] + x[j])", A=A, x=np.full(8, 1e9))[:9], D.var(1), 1e-9
        )


@pytest.mark.parametrize("is_sparse", [False, True])
def test_infinities_nan_and_magnitudes(is_sparse):
    X, is_present = SPECIAL, np.ones(SPECIAL.shape, bool)
    if is_sparse:
        is_present = SPECIAL != -INF
        X = co.from_coords(is_present.nonzero(), X[is_present], X.shape, "csr", fill_value=-INF)
    with np.errstate(all="ignore"):
        expected = np.logaddexp.reduce(SPECIAL, 1)
    check(co.compute("z[i] = logsumexp(j, X[i,j])", X=X), expected)
    check(co.compute("P[i,j] = softmax(j, X[i,j])", X=X), softmax(SPECIAL, is_present, 1))


@pytest.mark.parametrize("fill", [INF, -INF, NAN])
def test_a_fill_that_is_not_finite_spoils_a_variance(fill):
    A = co.astensor(co.astensor(D, "csr"), fill_value=fill)
    check(co.compute("v[i] = var(j, A[i,j])", A=A), np.where(D.all(1), D.var(1), NAN))


def test_no_terms():
    X = co.astensor(np.ones((2, 0)), "csr")
    assert (co.compute("z[i] = logsumexp(j, X[i,j])", X=X) == -INF).all()
    assert np.isnan(co.compute("z[i] = var(j, X[i,j])", X=X)).all()
    assert co.compute("P[i,j] = softmax(j, X[i,j])", X=X).shape == (2, 0)


@pytest.mark.parametrize("fill", [0, 5, INF, -INF, NAN])
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_a_softmax_is_over_the_entries_whatever_the_fill(format, fill):
    A = co.astensor(co.astensor(D, format), fill_value=fill)
    for index, axis in ("i", 0), ("j", 1):
        found = co.compute(f"P[i,j] = softmax({index}, A[i,j] - 2000)", A=A)
        check(found, softmax(D, D != 0, axis))
        assert (found.nnz, found.fill_value) == (A.nnz, 0)


def test_a_softmax_composes():
    A, x, shares = co.astensor(D, "csr"), RNG.random(8), softmax(D, D != 0, 1)
    dense = co.compute("P[i,j] = softmax(j, A[i,j] + x[j])", A=A, x=x)
    assert type(dense) is np.ndarray
    check(dense, scipy.special.softmax(D + x, 1))
    check(co.compute("y[i] = sum(j, softmax(j, A[i,j]) * x[j])", A=A, x=x), shares @ x)
    check(
        co.compute(
            "P[i,j] = softmax(j, A[i,j]); y[k] = P[k,g[k]]", A=A, g=np.arange(9) % 8, y="dense"
        ),
        shares[range(9), np.arange(9) % 8],
    )
    check(co.compute("P[i,j] = softmax(j, softmax(j, A[i,j]))", A=A), softmax(shares, D != 0, 1))
    check(co.compute("P[i,j] = softmax(j, topk(j, 1, A[i,j]))", A=A).sum(axis=1), 1.0 * D.any(1))
    check(co.compute("P[i,j] = topk(j, 1, softmax(j, A[i,j]))", A=A).sum(axis=1), shares.max(1))
    P, z = co.compute("P[i,j] = softmax(j, A[i,j]); z[j] = var(i, P[i,j]); return P, z", A=A)
    check(P, shares)
    check(z, shares.var(0))
    plan = pickle.loads(pickle.dumps(co.plan("P[i,j] = softmax(j, A[i,j])", A="csr")))
    assert (plan.order, plan.format) == (("i", "j"), "csr")
    check(plan.with_order("j", "i")(A=A), shares)


@pytest.mark.parametrize(
    "text",
    [
        "a[e] = sum(c, softmax(e, where(g[e] == c, x[e], -inf)))",
        "S[g[e], e] = x[e]; P[c,e] = softmax(e, S[c,e]); a[e] = P[g[e], e]",
    ],
)
def test_a_softmax_by_label(text):
    g, x = RNG.permutation(3000) % 500, 900 * RNG.standard_normal(3000)
    names = {"g": g, "x": x, "c": 500}
    check(co.compute(text, **names), softmax(x, g == np.arange(500)[:, None], 1).sum(0))
    assert count_lanes(text, names) < 10 * len(g)


@pytest.mark.parametrize(
    "text", ["v[i] = var(j, A[i,j])", "z[i] = logsumexp(j, A[i,j])", "P[i,j] = softmax(j, A[i,j])"]
)
def test_the_entries_of_each_row_are_walked_once(text):
    A = co.from_coords(
        [np.arange(2000) % 100, RNG.integers(10**12, size=2000)],
        RNG.random(2000),
        (100, 10**12),
        "csr",
    )
    assert count_lanes(text, {"A": A}) == A.nnz + 100


def test_their_names_stay_free():
    x = np.arange(3.0)
    check(co.compute("softmax[std] = var(k, var[k]) + var[std]", var=x), x.var() + x)
    check(
        co.compute("y[i] = softmax(x[i], 1) + var(x[i])", x=x, softmax=np.add, var=np.negative),
        x * 0 + 1,
    )
    check(co.compute("z = logsumexp(i, x[i]) + exp(0.0)", x=x, exp=np.sin), PEERS["logsumexp"](x))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y[i] = softmax(j, A[i,j])", "write it out"),
        ("P[i,j] = softmax(A[i,j])", "an index and a body"),
        ("P[i,j] = softmax(k, A[i,j])", "does not use"),
        ("P[i,j] = var(j, A[i,j])", "on the left"),
        ("P[i,j] = " + "softmax(j, " * 4 + "A[i,j]" + ")" * 4, "more than 4,000 parts"),
    ],
)
def test_a_faulty_call_is_refused(text, words):
    with pytest.raises(co.ExpressionError, match=words):
        co.compute(text, A=D)


def test_a_gradient_over_nothing_but_minus_infinity_is_zero():
    X = SPECIAL[[0, 1, 6, 7, 8]]
    found = co.grad("z[i] = logsumexp(j, X[i,j])", "X", np.ones(5), X=X)
    check(found, softmax(X, X != -INF, 1))


def test_the_advice_for_an_implicit_sum_leaves_softmax_its_index():
    with pytest.raises(co.ExpressionError, match=r"as in `sum\(j, softmax\(j, x\[j\]\)\)`\n"):
        co.compute("y = softmax(j, x[j])", x=np.ones(3))
