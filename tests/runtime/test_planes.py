"""Workspaces that hold a sparse result's last two indices."""

import itertools

import numpy as np
import pytest

import coiterate as co
from coiterate.base.settings import override

CONVOLUTION = "O[i,j,k] = I[i+p,j+q,k+r] * K[p,q,r]"


def sparse_array(seed, shape, density, dtype=np.float64):
    rng = np.random.default_rng(seed)
    return (rng.integers(1, 9, shape) * (rng.random(shape) < density)).astype(dtype)


@pytest.mark.parametrize("block", [2, 7, 2048])
@pytest.mark.parametrize("order", ["ipqrjk", "ipqjrk", "ipjqkr"])
@pytest.mark.parametrize(("density", "dtype"), [(0, "f8"), (0.02, "c8"), (0.3, "f8"), (1, "i2")])
def test_a_convolution_agrees_with_dense_windows(block, order, density, dtype):
    volume, kernel = sparse_array(0, (6, 9, 11), density, dtype), sparse_array(1, (3, 2, 3), 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(volume, 1), kernel.shape)
    expected = np.einsum("ijkpqr,pqr", windows, kernel)
    names = {"I": co.pad(co.astensor(volume, "csf"), 1), "K": kernel}
    with override(block=block):
        plan = co.plan(CONVOLUTION, **names).with_order(*order)
        result = plan(**names)
    assert "the drained row" in plan.explain()
    assert np.array_equal(result.toarray(), expected)
    assert result.nnz == np.count_nonzero(expected)


@pytest.mark.parametrize("block", [3, 2048])
@pytest.mark.parametrize(
    "result_format", ["csf", "coo", "(i, j, k) -> (i: dense, j: compressed, k: compressed)"]
)
def test_a_contraction_fills_any_sparse_format(block, result_format):
    A, X = sparse_array(2, (12, 8), 0.3), sparse_array(3, (8, 70, 90), 0.05)
    A[4] = 0
    names = {"A": co.astensor(A, "csr"), "X": co.astensor(X, "csf")}
    plan = co.plan("Y[i,j,k] = A[i,l] * X[l,j,k]", **names, Y=result_format)
    plan = plan.with_order(*"iljk")
    assert "the drained row" in plan.explain()
    with override(block=block):
        assert np.array_equal(plan(**names).toarray(), np.einsum("il,ljk", A, X))


@pytest.mark.parametrize("size", [10**8, 10**12])
def test_a_plan_made_for_a_small_volume_runs_on_a_huge_one(size):
    kernel = sparse_array(4, (3, 3, 3), 1)
    small = co.pad(co.astensor(sparse_array(5, (9, 9, 9), 0.1), "csf"), 1)
    plan = co.plan(CONVOLUTION, I=small, K=kernel).with_order(*"ipqrjk")
    points = np.array([[5, 5], [1, size - 2], [size - 2, 1]])
    volume = co.pad(co.from_coords(points, [1.0, 2.0], (9, size, size), "csf"), 1)
    coords, values = plan(I=volume, K=kernel).to_coords()
    expected = {
        tuple(point + 1 - tap): value * kernel[tap]
        for point, value in zip(points.T, [1, 2], strict=True)
        for tap in itertools.product(range(3), repeat=3)
    }
    assert dict(zip(map(tuple, np.transpose(coords)), values, strict=True)) == expected
