"""Definitions that scatter, reused index names, and every newer form under gradients and Dask."""

import pickle
import re

import numpy as np
import pytest
import scipy.sparse as sp
from forced_paths import as_array, count_lanes
from scipy.special import logsumexp, softmax

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.base.settings import override

RNG = np.random.default_rng(0)
D = np.where(RNG.random((9, 8)) < 0.6, RNG.standard_normal((9, 8)), 0)
D[4] = 0
G = np.array([3, 0, 0, 1, 3, 3, 1, 0, 3])
ONE_HOT = 1.0 * (np.arange(4)[:, None] == G)
VECTOR = RNG.standard_normal(8)


def shares(A, axis):
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(softmax(np.where(D != 0, A, -np.inf), axis))


# Each text, with its result as a function of the dense A and x.
FORMS = {
    "y[j] = var(i, A[i,j] * x[j])": lambda A, x: (A * x).var(0),
    "y = std(i, j, A[i,j] + x[j])": lambda A, x: (A + x).std(),
    "y[i] = logsumexp(j, A[i,j] * x[j])": lambda A, x: logsumexp(A * x, 1),
    "y[i,j] = softmax(j, A[i,j] * x[j])": lambda A, x: shares(A * x, 1),
    "y[i,j] = softmax(i, A[i,j] * x[j])": lambda A, x: shares(A * x, 0),
    "y[i] = sum(j, softmax(j, A[i,j] + x[j]) * x[j])": lambda A, x: softmax(A + x, 1) @ x,
    "y[i,j] = A[i, (j + 1) % n] * x[j]": lambda A, x: np.roll(A, -1, 1) * x,
    "y[i,j] = A[i,j] * x[2*g[i] + j // 4]": lambda A, x: A * x.reshape(4, 2)[G].repeat(4, 1),
    "y[i // 3, j % 2] = A[i,j] * x[j]": lambda A, x: (A * x).reshape(3, 3, 4, 2).sum((1, 2)),
    "y[n*i + j] = A[i,j] * x[j]": lambda A, x: (A * x).ravel(),
    "y[j,j] = A[i,j] * x[j]": lambda A, x: np.diag(A.sum(0) * x),
    "y[2*g[i] + 1] = A[i,j] * x[j]": lambda A, x: np.kron(ONE_HOT @ A @ x, [0, 1]),
    "M[g[i], j] = A[i,j]; y[i,j] = A[i,j] * x[j] - M[g[i], j]": (
        lambda A, x: A * x - (ONE_HOT @ A)[G]
    ),
    "M[g[i], j] = A[i,j]; k[g[i]] = 1; y[c] = sum(j, M[c,j] * x[j]) / maximum(k[c], 1)": (
        lambda A, x: ONE_HOT @ A @ x / np.maximum(ONE_HOT.sum(1), 1)
    ),
    "t[j % 2] = x[j]**2; y[i] = A[i,j] * t[j // 4]": (
        lambda A, x: A @ (x**2).reshape(4, 2).sum(0).repeat(4)
    ),
    "T[j,j] = x[j]; y[i,k] = A[i,j] * T[j,k]": lambda A, x: A * x,
    "y[i,j] = A[i,j] * sum(k, A[i,k] * x[k]) * sum(k, A[k,j]**2)": (
        lambda A, x: A * (A @ x)[:, None] * (A**2).sum(0)
    ),
    "t[i] = var(k, A[i,k]) + mean(k, g[k]); y[i] = t[i] * sum(k, t[k]) + x[k]": (
        lambda A, x: (t := A.var(1) + G.mean()) * t.sum() + x.sum()
    ),
}


def operands(text, A):
    names = {"A": A, "x": VECTOR, "g": G, "n": 8}
    return {name: value for name, value in names.items() if re.search(rf"\b{name}\b", text)}


def check(found, expected, atol=1e-12):
    np.testing.assert_allclose(as_array(found), expected, atol=atol)


@pytest.mark.parametrize("text", FORMS)
def test_values_and_pickled_plans(text):
    format = ["csr", "dcsc", "coo"][len(text) % 3]
    names = operands(text, co.astensor(D, format))
    with override(block=7, threads=3):
        plan = pickle.loads(pickle.dumps(co.plan(text, **names | {"A": format})))
        check(plan(**names), FORMS[text](D, VECTOR))


@pytest.mark.parametrize("text", FORMS)
def test_gradients_agree_with_differences(text):
    function = FORMS[text]
    cotangent = RNG.standard_normal(np.shape(function(D, VECTOR)))
    for_A, for_x = co.grad(text, ("A", "x"), cotangent, **operands(text, co.astensor(D, "csr")))
    dA, dx = 1e-6 * RNG.standard_normal(D.shape) * (D != 0), 1e-6 * RNG.standard_normal(8)
    for step, found in ((dA, 0), (as_array(for_A) * dA).sum()), ((0, dx), for_x @ dx):
        change = function(D + step[0], VECTOR + step[1]) - function(D - step[0], VECTOR - step[1])
        assert found == pytest.approx((cotangent * change).sum() / 2, rel=1e-6, abs=1e-13)


@pytest.mark.parametrize("text", FORMS)
def test_dask(text):
    da = pytest.importorskip("dask.array")
    from coiterate.dask import compute

    lazy = da.from_array(sp.csr_array(D), chunks=(5, 4), asarray=False)
    found = compute(text, **operands(text, lazy)).compute(scheduler="synchronous")
    assert type(found) is type(co.compute(text, **operands(text, sp.csr_array(D))))
    check(found, FORMS[text](D, VECTOR))


def test_dask_tells_scalars_apart_and_refuses_updates():
    da = pytest.importorskip("dask.array")
    from coiterate.dask import compute

    x, hashes = da.from_array(VECTOR, chunks=3), np.arange(8, dtype="u8") + np.uint64(2**63)
    found = da.compute(*(compute("y[i] = x[(n * i) % 8]", x=x, n=n, i=3) for n in (2, 3)))
    check(found, [VECTOR[:6:2], VECTOR[::3]])
    check(
        compute("y[h[i] % 3] = x[i]", x=x, h=hashes).compute(),
        np.bincount((hashes % 3).astype(int), VECTOR),
    )
    assert compute("z = logsumexp(i, x[i])", x=x[:0]).compute() == -np.inf
    with pytest.raises(co.ExpressionError, match=r"into y.*`\*=`"):
        compute("y[i] *= x[i]", x=x)


def test_torch():
    torch = pytest.importorskip("torch")
    from coiterate.torch import compute

    X = torch.tensor(D, requires_grad=True)
    text = "t[j % n] = sum(i, softmax(j, X[i,j])); y = logsumexp(k, t[k]) + var(k, X[k,0]**2)"
    found = compute(text, X=X, n=4)
    expected = X.softmax(1).sum(0).reshape(2, 4).sum(0).logsumexp(0) + (X[:, 0] ** 2).var(
        correction=0
    )
    check(*(torch.autograd.grad(loss, X)[0].numpy() for loss in (found, expected)))


def test_a_scattered_definition_is_sized_by_its_labels_or_its_keyword():
    text = "n[g[i]] = 1; y[c] = 2 * n[c]"
    plan = co.plan(text, g=G)
    assert [plan(g=g).tolist() for g in (G, [1])] == [[6, 4, 0, 8], [0, 2]]
    assert co.compute(text, g=G, n=co.Result(shape=(5,))).tolist() == [6, 4, 0, 8, 0]
    with pytest.raises(IndexError, match="the result n, of size 3"):
        co.compute(text, g=G, n=co.Result(shape=(3,)))
    with pytest.raises(IndexError, match=r"h\[0\] is 4, .* dimension 0 of n"):
        co.compute("n[g[i]] = 1; y[k] = n[h[k]]", g=G, h=[4])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
@pytest.mark.parametrize("left", ["M[g[i], j]", "M[i, j + 1]", "M[i, g[i]]"])
def test_a_definition_has_the_dtype_and_entries_of_its_result(left, dtype):
    names = {
        "A": co.astensor(co.astensor((9 * D).astype(dtype), "csr"), fill_value=dtype is np.int8)
    }
    names |= {"g": G} if "g" in left else {}
    direct = co.compute(f"{left} = A[i,j]", **names, M="csr")
    named = co.compute(f"{left} = A[i,j]; C[a,b] = M[a,b]", **names, C="csr")
    assert (named.dtype, named.nnz, named.shape) == (direct.dtype, direct.nnz, direct.shape)
    check(named, direct.toarray(), 1e-5)


@pytest.mark.parametrize("format", ["dense", "csr", "csc"])
def test_a_scattered_line_is_returned_and_used(format):
    text = "M[g[i], j // 2] = A[i,j]; y[i] = M[g[i], g[i]]; s = max(c, j2, M[c,j2]); return M, y, s"
    names = {"A": co.astensor(D, "csr"), "g": G, "M": co.Result(format, (5, 4))}
    expected = np.pad(ONE_HOT @ D.reshape(9, 4, 2).sum(2), ((0, 1), (0, 0)))
    with override(overhead=1.0):
        plan = co.plan(text, **names)
        assert "for M" in plan.explain()
        for found, right in zip(
            plan(**names), [expected, expected[G, G], expected.max()], strict=True
        ):
            check(found, right)


@pytest.mark.parametrize(
    "text",
    [
        "z[g[e]] = exp(x[e]); a[e] = exp(x[e]) / z[g[e]]",
        "M[g[e], k] = x[e] * w[k]; a[e] = sum(k, M[g[e], k] * w[k])",
    ],
)
def test_a_sum_by_label_read_by_label_costs_its_terms(text):
    names = {"g": np.arange(4000) % 7, "x": RNG.random(4000)} | (
        {"w": np.ones(3)} if "w" in text else {}
    )
    assert count_lanes(text, names) < 20 * 4000
    before = lanes_visited()
    co.grad(text, "x", names["x"], **names)
    assert lanes_visited() - before < 60 * 4000


def test_one_plan_serves_equal_and_unequal_sizes():
    plan = co.plan("s[i,j] = max(k, A[i,k]) + min(k, A[k,j])", A=D)
    for A in D, D[:8], D.T:
        check(plan(A=A), A.max(1)[:, None] + A.min(0))
    check(co.compute("s = sum(k, x[k] * sum(k, g[k]))", x=VECTOR, g=G), VECTOR.sum() * G.sum())
    check(
        co.compute("s = sum(k, topk(k, 1, x[k])) + sum(k, g[k])", x=VECTOR, g=G), VECTOR.max() + 14
    )
    check(co.compute("s = sum(k, x[k]) + sum(k, g[k])", x=VECTOR, g=G, k=2), VECTOR[:2].sum() + 3)
    check(co.compute("s = sum(k, g[k]) + sum(k, k)", g=G), 14 + 36)


@pytest.mark.parametrize(
    "text",
    [
        "s = sum(k, x[k]) + sum(k, g[k]) + sum(k, k)",
        "s = sum(k, x[k]) + sum(k, g[k] * x[k])",
        "s = x[k] + g[k]",
    ],
)
def test_sizes_that_must_still_agree(text):
    with pytest.raises(co.ShapeError, match=r"index k runs over .* must agree"):
        co.compute(text, x=VECTOR, g=G)
