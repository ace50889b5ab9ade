"""`sort`, `argsort` and `median` agree with NumPy on the dense body, at the cost of the entries."""

import pickle

import numpy as np
import pytest
from forced_paths import count_lanes
from numpy.testing import assert_allclose, assert_array_equal

import coiterate as co
from coiterate.base.settings import override

rng = np.random.default_rng(0)


def draw(shape, dtype, fill):
    """Draws rows that are empty, full and in between, with ties, and a few values not finite."""
    values = rng.integers(-3, 4, shape).astype(dtype)
    if values.dtype.kind == "f":
        values[rng.random(shape) < 0.01] = np.nan
        values[rng.random(shape) < 0.01] = -np.inf
    stored = rng.random(shape) < rng.choice([0, 0.1, 0.5, 0.95, 1], (shape[0], 1))
    coords = np.nonzero(stored)
    return co.from_coords(coords, values[coords], shape, "csr", fill_value=fill)


def dense(result):
    return result.toarray() if isinstance(result, co.Tensor) else result


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("dtype", "fill", "format"),
    [
        (np.float64, 0, "csr"),
        (np.float64, np.nan, "dcsr"),
        (np.float32, -np.inf, "csc"),
        (np.float16, 1, "coo"),
        (np.longdouble, 0, "csr"),
        (np.int8, 2, "csr"),
        (np.uint64, 0, "csr"),
        (bool, False, "csr"),
        (np.float64, 0, "dense"),
    ],
)
def test_every_rank_agrees_with_numpy(dtype, fill, format):
    for width, block, threads in (64, 2, 1), (65, 7, 3), (70, 2048, 1):
        X = draw((12, width), dtype, fill).asformat(format)
        values, places = np.sort(X.toarray()), np.argsort(X.toarray(), kind="stable")
        with override(block=block, threads=threads):
            for name, expected in ("sort", values), ("argsort", places):
                for count in 0, 4, 30, width:  # the second keeps a few, and sorts only those
                    found = co.compute(f"S[i,r] = {name}(j, r, X[i,j])", X=X, r=count)
                    assert_array_equal(found, expected[:, :count], strict=True)
                for rank in 2, 40:
                    found = co.compute(f"s[i] = {name}(j, {rank}, X[i,j])", X=X)
                    assert_array_equal(found, expected[:, rank], strict=True)
            found = co.compute("m[i] = median(j, X[i,j])", X=X)
        assert_array_equal(found, np.median(X.toarray(), axis=1), strict=True)


D = np.where(rng.random((40, 50)) < 0.3, rng.normal(size=(40, 50)), 0)
D[3] = 0
A, x, w = co.astensor(D, "csr"), rng.normal(size=50), rng.normal(size=40)
ranks = np.array([49, 0, 7])


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("S[r,j] = sort(i, r, A[i,j])", {"A": A}, np.sort(D, 0)),
        ("s[r] = sort(j, r, x[j])", {"x": x}, np.sort(x)),
        ("m = median(j, x[j])", {"x": x}, np.median(x)),
        ("S[i,r] = sort(j, r, A[i,j] - w[i])", {"A": A, "w": w}, np.sort(D - w[:, None])),
        ("S[i,r] = sort(j, r, A[i,j] + x[j])", {"A": A, "x": x}, np.sort(D + x)),
        (
            "S[i,r] = sort(k, r, -sum(j, A[i,j] * A[k,j]))",
            {"A": A, "r": 2},
            np.sort(-D @ D.T)[:, :2],
        ),
        (
            "t[i] = sum(r, sort(j, r, A[i,j]) * x[r])",
            {"A": A, "x": x[:3]},
            np.sort(D)[:, :3] @ x[:3],
        ),
        (
            "S[i,r] = sort(j, r, A[i,j]); Q[n,i] = S[i,g[n]] - S[i,2*n+1]",
            {"A": A, "g": ranks},
            (np.sort(D)[:, ranks] - np.sort(D)[:, 1:6:2]).T,
        ),
        (
            "J[i,r] = argsort(j, r, A[i,j]); Q[i,n] = J[i,g[n]]",
            {"A": A, "g": ranks},
            np.argsort(D, kind="stable")[:, ranks],
        ),
        (
            "m[i] = median(j, A[i,j] + 1); d[i] = median(j, abs(A[i,j] - m[i]))",
            {"A": A},
            np.median(abs(D - np.median(D + 1, 1)[:, None]), 1),
        ),
        ("m = median(i, sort(j, 48, A[i,j]))", {"A": A}, np.median(np.sort(D)[:, 48])),
        ("sort[median] = argsort[median]", {"argsort": x}, x),
        ("y[j] = median(x[j])", {"x": x, "median": np.sin}, np.sin(x)),
        ("m[i] = median(j, E[i,j])", {"E": np.zeros((2, 0))}, [np.nan] * 2),
    ],
)
def test_they_compose(text, names, expected):
    plan = pickle.loads(pickle.dumps(co.plan(text, **names)))
    assert_allclose(dense(plan(**names)), expected, atol=1e-12)
    assert "step 1" in plan.explain()


def test_they_cost_the_entries():
    n = 10**12
    X = co.from_coords([[0, 0, 0, 1], [0, 5, n - 1, 2]], [4.0, -1, 2, -3], (3, n), "dcsr")
    assert co.compute("J[i,r] = argsort(j, r, X[i,j])", X=X, r=3).tolist() == [
        [5, 1, 2],
        [2, 0, 1],
        [0, 1, 2],
    ]
    assert dense(co.compute(f"s[i] = sort(j, {n - 1}, X[i,j])", X=X)).tolist() == [4, 0, 0]
    assert dense(co.compute(f"s[i] = argsort(j, {n - 3}, X[i,j])", X=X))[0] == n - 2
    assert np.quantile(X, [0, 0.5, 1], axis=1).tolist() == [[-1, -3, 0], [0, 0, 0], [4, 0, 0]]
    assert np.median(X) == 0
    assert count_lanes("m[i] = median(j, X[i,j])", {"X": X}) < 50


def test_the_best_few_of_a_product_take_little_memory():
    U, V = rng.normal(size=(500, 8)), rng.normal(size=(4000, 8))
    with co.config(max_bytes=2_000_000):  # the product has 16 MB
        best = co.compute("J[u,r] = argsort(i, r, -sum(k, U[u,k] * V[i,k]))", U=U, V=V, r=10)
    assert_array_equal(best, np.argsort(-U @ V.T)[:, :10])


@pytest.mark.parametrize(
    ("text", "names", "error", "message"),
    [
        ("S[i,r] = sort(j, r, A[i,j])", {"r": 51}, co.ShapeError, "rank 50.* only 50"),
        ("S[i] = argsort(j, 50, A[i,j])", {}, co.ShapeError, "rank 50.* only 50"),
        ("S[i,r] = sort(j, r, A[j,i]) * A[0,r]", {}, co.ShapeError, "only 40"),
        ("S[i] = sort(j, -1, A[i,j])", {}, co.ExpressionError, "integer from 0"),
        ("S[i] = sort(j, A[i,j])", {}, co.ExpressionError, "a rank and a body"),
        ("S[i] = sort(j, j, A[i,j])", {}, co.ExpressionError, "index of its own"),
        ("S[i,j] = sort(j, 0, A[i,j])", {}, co.ExpressionError, "on the left"),
        ("S[i] = sort(j, r, A[i,j])", {}, co.ExpressionError, r"sum\(r, "),
        ("s = median(i, j, A[i,j])", {}, co.ExpressionError, "one index"),
        ("S[i] = sort(j, 0, 1j * A[i,j])", {}, TypeError, "complex"),
        ("S[i] = median(j, 1j * A[i,j])", {}, TypeError, "complex"),
    ],
)
def test_refusals(text, names, error, message):
    with pytest.raises(error, match=message):
        co.compute(text, A=A, **names)


@pytest.mark.parametrize("width", [49, 50])
def test_gradients_go_to_the_entries_with_those_ranks(width):
    E = (
        D[:, :width]
        + (D[:, :width] == 0) * (rng.random((40, width)) < 0.8) * w[:, None] * x[:width]
    )
    order, rows, cotangent = np.argsort(E, kind="stable"), np.arange(40)[:, None], D[:, :3] + 1
    for operand, mask in (E, 1), (co.astensor(E, "csr"), E != 0):
        expected = np.zeros_like(E)
        expected[rows, order[:, :3]] = cotangent
        found = co.grad("S[i,r] = sort(j, r, X[i,j])", "X", cotangent, X=operand, r=3)
        assert_allclose(dense(found), expected * mask)
        expected = np.zeros_like(E)
        np.add.at(expected, (rows, order[:, [(width - 1) // 2, width // 2]]), w[:, None] / 2)
        assert_allclose(
            dense(co.grad("m[i] = median(j, X[i,j])", "X", w, X=operand)), expected * mask
        )
    assert not co.grad("s = sum(i, 1.0 * argsort(j, 0, X[i,j]))", "X", X=E).any()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_a_tensor_has_numpys_median_and_quantile(axis, dtype):
    cube = (rng.integers(-5, 6, (4, 5, 6)) * (rng.random((4, 5, 6)) < 0.7)).astype(dtype)
    cube[1, 2, 3] = np.nan if dtype is np.float64 else 1
    tensor = co.astensor(cube, "csf")
    for keepdims in False, True:
        found = np.median(tensor, axis, keepdims=keepdims)
        assert_array_equal(dense(found), np.median(cube, axis, keepdims=keepdims), strict=True)
        for q in 0.3, 1, [0, 0.26, 1], np.float32(0.5), np.full((2, 1), 0.9):
            expected = np.quantile(cube, q, axis, keepdims=keepdims)
            found = np.quantile(tensor, q, axis, keepdims=keepdims)
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    with pytest.raises(ValueError, match="range"):
        np.quantile(tensor, 1.5)


def test_quantiles_of_no_fibers_and_by_a_named_method():
    empty, matrix = np.ones((0, 4)), np.arange(8.0).reshape(2, 4)
    for q in 0.3, [0.3, 0.5]:
        found = np.quantile(co.astensor(empty, "coo"), q, 1)
        assert_array_equal(found, np.quantile(empty, q, 1), strict=True)
    assert np.median(co.astensor(np.ones((3, 0, 2)), "coo"), (0, 2)).shape == (0,)
    with pytest.raises(IndexError, match="size 0 has no quantiles"):
        np.quantile(co.astensor(empty, "coo"), 0.3, 0)
    tensor = co.astensor(matrix, "csr")
    assert_allclose(np.quantile(tensor, 0.3, 1, method="linear"), np.quantile(matrix, 0.3, 1))
    with pytest.raises(TypeError, match="only the method 'linear'"):
        np.quantile(tensor, 0.3, method="lower")


def test_dask_sorts_whole_fibers_and_refuses_cut_ones():
    da = pytest.importorskip("dask.array")
    from coiterate.dask import compute

    rows, weights = da.from_array(D, chunks=(15, -1)), da.from_array(x[:6], chunks=4)
    found = compute("S[i,r] = sort(j, r, X[i,j]) * v[r]", X=rows, v=weights)
    assert_allclose(found, np.sort(D)[:, :6] * x[:6])
    assert_allclose(compute("m[i] = median(j, X[i,j])", X=rows), np.median(D, 1))
    assert_array_equal(compute("m[i] = argsort(j, 0, X[i,j])", X=rows), D.argmin(1))
    with pytest.raises(co.ExpressionError, match="`median` needs all of a fiber"):
        compute("m[j] = median(i, X[i,j])", X=rows)


def test_a_median_of_values_that_no_order_gives_one_fiber_at_a_time():
    A0, A1, A3 = (rng.random(shape) < 0.6 for shape in [(2, 5), (3, 4), (4, 4)])
    A4, A5, c = np.ones((2, 2), bool), np.array([False]), np.array([1])
    terms = A0[:, 1:4, None] | A1 | A3[::-1, 1] | A4[0, :, None, None]
    body = "A0[i,j+1] + A1[j,k] + A3[3-k, c[l]] + abs(A4[2*l, i] + A5[l])"
    sparse = {
        "A0": co.astensor(A0, "dcsr"),
        "A1": co.astensor(A1, "csr"),
        "A3": co.astensor(A3, "csr"),
    }
    found = co.compute(f"R = median(i, max(j, k, l, {body}))", **sparse, A4=A4, A5=A5, c=c)
    assert found == np.median(terms.max(axis=(1, 2)))
