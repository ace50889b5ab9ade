"""Kernels choose a form by the lengths of a block's segments, and every form agrees with NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import coiterate as co

N_ROWS, N_COLUMNS = 300, 2500
LENGTHS = {
    "one each": lambda rng: np.ones(N_ROWS, int),
    "mostly empty": lambda rng: rng.integers(1, 4, N_ROWS) * (rng.random(N_ROWS) < 0.02),
    "up to 4": lambda rng: rng.integers(0, 5, N_ROWS),
    "up to 8": lambda rng: rng.integers(0, 9, N_ROWS),
    "up to 70": lambda rng: rng.integers(0, 70, N_ROWS),
    "long": lambda rng: rng.integers(0, 50, N_ROWS) ** 2,
}


def rows_of_lengths(kind, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    kept = rng.permuted(np.arange(N_COLUMNS) < LENGTHS[kind](rng)[:, None], axis=1)
    return (kept * rng.choice([-2, -1, 1, 3], kept.shape)).astype(dtype)


def as_csr(dense, index=np.int32):
    matrix = sp.csr_array(dense)
    levels = [(None, None), (matrix.indptr.astype(index), matrix.indices.astype(index))]
    return co.from_levels("csr", dense.shape, levels, matrix.data)


@pytest.mark.parametrize("dtype", "ifdD")
@pytest.mark.parametrize("kind", LENGTHS)
def test_folds(kind, dtype):
    dense, x = rows_of_lengths(kind, dtype), (np.arange(N_COLUMNS) % 5).astype(dtype)
    A = as_csr(dense)
    assert_array_equal(co.compute("y[i] = A[i,j] * x[j]", A=A, x=x), dense @ x)
    assert_array_equal(co.compute("y[i] = sum(j, A[i,j] == 3)", A=A), (dense == 3).sum(axis=1))
    if dtype != "D":
        assert_array_equal(co.compute("y[i] = max(j, A[i,j])", A=A, y="dense"), dense.max(axis=1))


@pytest.mark.parametrize("kind", LENGTHS)
def test_any_of_a_pair(kind):
    dense, marked = rows_of_lengths(kind, bool), np.arange(N_COLUMNS) % 7 == 0
    found = co.compute("y[i] = any(j, A[i,j] & f[j])", A=as_csr(dense), f=marked, y="dense")
    assert_array_equal(found, (dense & marked).any(axis=1))


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("kind", LENGTHS)
def test_windows_and_steps(kind, index):
    dense = rows_of_lengths(kind)
    A = as_csr(dense, index)
    for part in np.s_[1:, :-1, 700:703, 2499:, 5:5, 3::2, 1:2000:3, ::24, ::-5]:
        found = co.compute("R[i,j] = 2 * A[i,j]", A=A[::2, part])
        assert_array_equal(found.toarray(), 2 * dense[::2, part])
    found = co.compute("R[i,j] = A[i,8*i+j]", A=A, j=100)
    assert_array_equal(found.toarray(), [row[8 * i :][:100] for i, row in enumerate(dense)])


@pytest.mark.parametrize("kind", LENGTHS)
def test_merges(kind):
    left, right = rows_of_lengths(kind), rows_of_lengths("up to 70", seed=1)
    names = {"A": as_csr(left), "B": as_csr(right)}
    assert_array_equal(co.compute("R[i,j] = A[i,j] - B[i,j]", **names).toarray(), left - right)
    assert_array_equal(co.compute("R[i,j] = A[i,j] * B[i,j]", **names).toarray(), left * right)


@pytest.mark.parametrize("format", ["dense", "compressed"])
@pytest.mark.parametrize("fold", ["sum", "max", "bitwise_xor"])
@pytest.mark.parametrize("kind", LENGTHS)
def test_a_term_of_the_loop_above_is_scattered_to_each_lane(kind, fold, format):
    dense, x = rows_of_lengths(kind), np.arange(N_ROWS) % 9 * (np.arange(N_ROWS) % 4 > 0)
    term = "where(stored(A[i,j]), x[i], 0)"
    text = f"{fold}(i, {term})" if fold != "bitwise_xor" else f"reduce({fold}, i, {term})"
    names = {"A": as_csr(dense), "x": co.astensor(x, "compressed")}
    plan = co.plan(f"y[j] = {text}", **names, y=format).with_order("i", "j")
    ufunc = {"sum": np.add, "max": np.maximum}.get(fold, np.bitwise_xor)
    assert_array_equal(
        co.astensor(plan(**names)).toarray(), ufunc.reduce((dense != 0) * x[:, None])
    )


def test_a_window_may_lie_past_all_that_narrow_coordinates_can_name():
    last = 2**31 - 1
    columns = np.r_[np.arange(40), last - 1, last].astype(np.int32)
    levels = [(None, None), (np.array([0, 42], np.int32), columns)]
    A = co.from_levels("csr", (1, 2**40), levels, np.ones(42))
    for part, count in (np.s_[last:], 1), (np.s_[last + 1 :], 0), (np.s_[3:last], 38):
        assert co.compute("s = A[i,j]", A=A[:, part]) == count


def test_the_portable_kernels_give_the_same():
    files = [__file__, *(__file__.replace("block_shapes", name) for name in ("merges", "rows"))]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not portable"]
    environment = {**os.environ, "COITERATE_PORTABLE": "1"}
    run = subprocess.run([*command, *files], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
