"""Dense contractions go through BLAS a tile at a time, and agree with NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co
from coiterate.base.settings import override

MATRIX, OUTER = "matrix rows", "outer products"
EXTENTS = {"u": 7, "i": 150, "j": 41, "p": 3, "a": 70, "b": 19, "c": 133}
# The einsum subscripts, which operands are sparse, the loop order, and the form that must run.
CONTRACTIONS = [
    ("ic,ca->ia", "", "ica", MATRIX),
    ("ic,ac->ia", "", "ica", MATRIX),
    ("ci,ca->ai", "", "ica", MATRIX),
    ("i,ic,ca->ia", "", "ica", MATRIX),
    ("ui,ib,ba,ia->ua", "A", "uiba", MATRIX),
    ("jip,ib,pba->ja", "A", "jipba", MATRIX),
    ("ij,ib,ba->ja", "A", "ijba", MATRIX),
    ("ia,ic->ac", "", "iac", OUTER),
    ("ia,ib->ba", "", "iab", OUTER),
    ("ui,ia,ib->uab", "A", "uiab", OUTER),
    ("iu,ia,ib->uab", "A", "iuab", OUTER),
    ("iu,ia,ib->abu", "A", "iuab", OUTER),
    ("ij,ia,jb->ab", "A", "ijab", OUTER),
]


def numbers(rng, shape, dtype):
    """Small integers, so that every order of summation gives the same result."""
    real, imaginary = rng.integers(-2, 3, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize(("subscripts", "sparse", "order", "form"), CONTRACTIONS)
def test_a_contraction_agrees_with_einsum(subscripts, sparse, order, form, dtype):
    rng = np.random.default_rng(0)
    inputs, output = subscripts.split("->")
    terms = dict(zip("ABCD", inputs.split(","), strict=False))
    arrays = {n: numbers(rng, [EXTENTS[k] for k in term], dtype) for n, term in terms.items()}
    for name in sparse:
        arrays[name] *= rng.random(arrays[name].shape) < 0.3
        arrays[name][1] = 0
    operands = arrays | {name: co.astensor(arrays[name], "csf") for name in sparse}
    body = " * ".join(f"{name}[{','.join(term)}]" for name, term in terms.items())
    expected = np.einsum(subscripts, *arrays.values(), optimize=True)
    plan = co.plan(f"R[{','.join(output)}] = {body}", R="dense", **operands).with_order(*order)
    assert form in plan.explain()
    for block, threads in (2048, 1), (37, 2):
        with override(block=block, threads=threads):
            np.testing.assert_array_equal(plan(**operands), expected)


@pytest.mark.parametrize("view", [np.s_[::-1], np.s_[:, ::-1], np.s_[::2, ::2], np.s_[:1]])
def test_strided_and_broadcast_operands_are_read_right(view):
    rng = np.random.default_rng(1)
    X, W = (numbers(rng, (80, 80), "d")[view] for _ in range(2))
    X, W = (np.broadcast_to(array, (array.shape[1],) * 2) for array in (X, W))
    np.testing.assert_array_equal(co.compute("R[i,f] = X[i,c] * W[c,f]", X=X, W=W), X @ W)
    np.testing.assert_array_equal(co.compute("R[c,f] = X[i,c] * W[i,f]", X=X, W=W), X.T @ W)
    total = np.ones(X.shape)
    co.compute("R[i,f] += X[i,c] * W[c,f]", X=X, W=W, R=total)
    np.testing.assert_array_equal(total, 1 + X @ W)


def test_rows_that_no_entry_gathers_are_never_multiplied():
    weights = sp.csr_array(np.tile([1.0, 2, 0, 3, 4, 5, 6, 7], (4, 4)))
    Y = np.ones((32, 32))
    Y[2::8] = np.inf
    plan = co.plan("G[u,k,l] = W[u,i] * Y[i,k] * Y[i,l]", W=weights, Y=Y).with_order(*"uikl")
    assert OUTER in plan.explain()
    np.testing.assert_array_equal(plan(W=weights, Y=Y), np.full((4, 32, 32), 112.0))


def test_a_long_sum_of_single_precision_keeps_its_digits():
    X = np.full((200_000, 8), 0.1, np.float32)
    found = co.compute("G[a,b] = X[i,a] * X[i,b]", X=X)
    np.testing.assert_allclose(found, 200_000 * float(X[0, 0]) ** 2, rtol=5e-5)


@pytest.mark.parametrize("dtype", "fd")
def test_small_matrices_of_every_width_multiply_any_number_of_rows(dtype):
    rng = np.random.default_rng(0)
    for width in [*range(2, 36), 63, 64, 65, 128]:
        n_rows, depth = 64 + width % 7, rng.choice([17, 40, 128])
        names = {
            name: rng.integers(-3, 4, shape).astype(dtype)
            for name, shape in [("X", (n_rows, depth)), ("W", (depth, width))]
        }
        plan = co.plan("Y[i,a] = X[i,c] * W[c,a]", **names).with_order("i", "c", "a")
        assert MATRIX in plan.explain()
        np.testing.assert_array_equal(plan(**names), names["X"] @ names["W"])
