"""Unsorted, blocked, structured and diagonal operands are read where they lie, with tiny blocks."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co
from coiterate.base.settings import override

N = 24
TWO_FOUR = "(i, j) -> (i : dense, j floordiv 4 : dense, j mod 4 : structured[2, 4])"
TURNED = (
    "(i, j) -> (i floordiv 2 : dense, j floordiv 3 : compressed, j mod 3 : dense, i mod 2 : dense)"
)


def random_dense(rng, dtype, density=0.2):
    return (rng.integers(-3, 4, (N, N)) * (rng.random((N, N)) < density)).astype(dtype)


def shuffled_coo(rng, dtype):
    coords = tuple(rng.integers(N, size=(2, 150)))
    return sp.coo_array((rng.integers(-3, 4, 150).astype(dtype), coords), (N, N))


def shuffled_csr(rng, dtype):
    coo, starts = shuffled_coo(rng, dtype), np.sort(rng.integers(150, size=N - 1))
    return sp.csr_array((coo.data, coo.col, [0, *starts, 150]), (N, N))


def shuffled_bsr(rng, dtype):
    blocks, starts = (
        rng.integers(-3, 4, (20, 2, 3)).astype(dtype),
        np.sort(rng.integers(20, size=11)),
    )
    return sp.bsr_array((blocks, rng.integers(8, size=20), [0, *starts, 20]), (N, N))


def two_of_four(rng, dtype):
    kept = rng.permuted(np.tile([1, 1, 0, 0], (N, N // 4, 1)), axis=2).reshape(N, N)
    return co.astensor((random_dense(rng, dtype, 0.9) * kept).astype(dtype), TWO_FOUR)


def diagonals(rng, dtype):
    return sp.dia_array((random_dense(rng, dtype, 0.8)[:5], [3, -N, 0, -1, N - 2]), (N, N))


def in_format(format):
    return lambda rng, dtype: co.astensor(random_dense(rng, dtype, 0.06), format)


MAKERS = {
    "csr": shuffled_csr,
    "coo": shuffled_coo,
    "bsr": shuffled_bsr,
    "2:4": two_of_four,
    "dia": diagonals,
    **{f: in_format(f) for f in ("bsr(2,2)", "bsr(3,3)", "bsr(1,4)", "bsr(6,12)", TURNED)},
}
EXPRESSIONS = {
    "R[i] = A[i,j] * x[j]": lambda A, B, X, x: A @ x,
    "R[j] = A[i,j] * x[i]": lambda A, B, X, x: x @ A,
    "R[i,k] = A[i,j] * X[j,k]": lambda A, B, X, x: A @ X,
    "R[i] = A[i,j]": lambda A, B, X, x: A.sum(1),
    "R = A[i,j]": lambda A, B, X, x: A.sum(),
    "R[i] = max(j, A[i,j])": lambda A, B, X, x: A.max(1),
    "R[i] = any(j, A[i,j] > 2)": lambda A, B, X, x: (A > 2).any(1),
    "R[i] = A[i,j]**2": lambda A, B, X, x: (A * A).sum(1),
    "R[i] = A[i,i]": lambda A, B, X, x: A.diagonal(),
    "R[i,j] = A[i,j] * x[i]": lambda A, B, X, x: A * x[:, None],
    "R[i,j] = A[i,j] - 2 * B[i,j]": lambda A, B, X, x: A - 2 * B,
    "R[i,j] = A[i,j] * B[i,j]": lambda A, B, X, x: A * B,
    "R[i,j] = A[i,j] + B[j,i]": lambda A, B, X, x: A + B.T,
    "R[i,j] = A[i,k] * B[k,j]": lambda A, B, X, x: A @ B,
    "R[i,j] = A[i,j] * X[i,k] * X[j,k]": lambda A, B, X, x: A * (X @ X.T),
}


def dense(value):
    return value.toarray() if hasattr(value, "toarray") else value


def operands_for(text, rng, maker, dtype):
    everything = {name: MAKERS[maker](rng, dtype) for name in "AB"}
    everything |= {"X": random_dense(rng, dtype, 1)[:, :9], "x": random_dense(rng, dtype, 1)[0]}
    used = {
        name: value for name, value in everything.items() if f" {name}[" in text.replace("(", " ")
    }
    return used, [dense(value) for value in everything.values()]


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_results_are_those_of_dense_numpy(text, maker):
    rng = np.random.default_rng(len(text) + len(maker))
    for n, dtype in enumerate([np.float64, np.float32, np.int64, np.float64]):
        operands, arrays = operands_for(text, rng, maker, dtype)
        if n % 2 and text.startswith("R[i,j]") and maker.startswith(("bsr(", "(")):
            operands["R"] = maker
        with override(block=[4, 2048, 7, 5][n], forces_rewrites=n % 2, overhead=n % 3 * 2000.0):
            result = co.compute(text, **operands)
        np.testing.assert_array_equal(dense(result), EXPRESSIONS[text](*arrays))


@pytest.mark.parametrize("maker", MAKERS)
def test_views_show_and_pickle_only_their_part(maker):
    rng = np.random.default_rng(len(maker))
    tensor = co.astensor(MAKERS[maker](rng, float))
    for key in np.s_[5:9, :], np.s_[::-2, 3:20], np.s_[1:, 22:2:-3], np.s_[7, 1::2]:
        view, shown = co.pad(tensor[key], 1), np.pad(tensor.toarray()[key], 1)
        x = rng.integers(9, size=shown.shape[-1]).astype(float)
        with override(block=4):
            np.testing.assert_array_equal(dense(view @ x), shown @ x)
            np.testing.assert_array_equal(dense(view * view), shown * shown)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(view)).toarray(), shown)
    assert len(pickle.dumps(tensor[4:6])) < len(pickle.dumps(tensor))


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("text", [*list(EXPRESSIONS)[:5], "R[i,j] = A[i,j] * x[i]"])
def test_sums_and_scaling_make_no_copy(text, maker):
    operands, _ = operands_for(text, np.random.default_rng(0), maker, float)
    needs_order = maker == "coo" and text.startswith("R[i,j]")  # the result is sorted
    assert ("copy of A" in co.plan(text, **operands).explain()) == needs_order


@pytest.mark.parametrize("text", ["R[i,j] = A[i,j] + B[i,j]", "R[i,j] = A[i,j] * X[i,k] * X[j,k]"])
def test_a_result_with_the_same_blocks_is_written_directly(text):
    A = sp.bsr_array(sp.kron(sp.eye_array(300), np.ones((8, 8))), blocksize=(8, 8))
    other = {"B": A} if "B" in text else {"X": np.ones((2400, 8))}
    assert "copy into" not in co.plan(text, A=A, **other, R="bsr(8,8)").explain()


def test_a_zero_on_a_diagonal_is_absent():
    matrix, x = sp.dia_array(([[1.0, 0, 2]], [0]), (3, 3)), np.array([1, np.inf, 1])
    assert co.compute("y[i] = A[i,j] * x[j]", A=matrix, x=x).tolist() == [1, 0, 2]
    assert co.compute("C[i,j] = A[i,j] + 0", A=matrix).nnz == 2


@pytest.mark.parametrize("maker", ["csr", "bsr"])
def test_scipy_may_sort_shared_buffers_between_calls(maker):
    matrix = MAKERS[maker](np.random.default_rng(0), float)
    tensor, array, x = co.astensor(matrix), matrix.toarray(), np.arange(N)
    for change in matrix.sort_indices, lambda: None:
        np.testing.assert_array_equal(tensor[2:, 1:] @ x[1:], array[2:, 1:] @ x[1:])
        np.testing.assert_array_equal((tensor * tensor).toarray(), array * array)
        change()


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_blocks_that_lose_their_order_give_an_answer_or_an_error(text):
    rng = np.random.default_rng(0)
    operands, _ = operands_for(text, rng, "bsr(2,2)", float)
    matrix = sp.bsr_array(random_dense(rng, float), blocksize=(2, 2))
    matrix.sort_indices()
    operands["A"] = co.pad(co.astensor(matrix)[1:, 3:], ((1, 0), (3, 0)))
    rng.shuffle(matrix.indices)
    try:
        with override(block=4):
            assert np.isfinite(dense(co.compute(text, **operands))).all()
    except co.FormatError as error:
        assert "no longer sorted" in str(error)
