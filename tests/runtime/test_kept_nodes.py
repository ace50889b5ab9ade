"""Nodes that are kept between calls must see each call's own operands, and hold on to none."""

import gc
import weakref

import numpy as np
import pytest

import coiterate as co
from coiterate._runtime.base.memory import fail_allocation
from coiterate.base.memo import Memo
from coiterate.base.settings import override

EXPRESSIONS = {
    "R[i] = A[i,j] * X[j,0]": lambda A, B, X, s: A @ X[:, 0],
    "R[j] = A[i,j] * X[i,1] * s": lambda A, B, X, s: A.T @ X[:, 1] * s,
    "R[i,k] = A[i,j] * X[j,k]": lambda A, B, X, s: A @ X,
    "R[j,k] = A[i,j] * X[i,k]": lambda A, B, X, s: A.T @ X,
    "R[i,j] = A[i,j] + s * B[i,j]": lambda A, B, X, s: A + s * B,
    "R[i,j] = A[i,j] * B[j,i] + s": lambda A, B, X, s: A * B.T + s,
    "R[i,j] = A[i,k] * B[k,j]": lambda A, B, X, s: A @ B,
    "R[j] = A[0,k] * B[k,j]": lambda A, B, X, s: A[0] @ B,
    "R[i,j] = A[i,j] * X[i,k] * X[j,k]": lambda A, B, X, s: A * (X @ X.T),
    "R[i,j] = A[i,j] * B[i,k] * A[j,k]": lambda A, B, X, s: A * (B @ A.T),
    "R[i,j] = A[i,j] * B[i,k] * A[k,j]": lambda A, B, X, s: A * (B @ A),
    "R[i,j] = A[0,j] * B[i,j]": lambda A, B, X, s: A[0] * B,
    "R[i,j] = A[i+1,j+2] - B[i+1,j+2]": lambda A, B, X, s: (A - B)[1:, 2:],
    "R[i] = max(j, A[i,j] - s)": lambda A, B, X, s: (A - s).max(1),
    "R[i,j] = X[i,j] * X[0,0] + A[1,1]": lambda A, B, X, s: X * X[0, 0] + A[1, 1],
    "R = A[i,j] * B[i,j] * s": lambda A, B, X, s: (A * B).sum() * s,
}


def arrays_of(rng, n):
    A, B = rng.integers(1, 5, (2, n, n)) * (rng.random((2, n, n)) < 0.3) * 1.0
    return {"A": A, "B": B, "X": rng.integers(1, 5, (n, n)) * 1.0, "s": float(rng.integers(1, 5))}


def call(text, arrays, format="csr"):
    names = {n: a for n, a in arrays.items() if f"{n}[" in text or f" {n}" in text}
    names |= {name: co.astensor(names[name], format) for name in "AB" if name in names}
    result = co.compute(text, **names)
    return result.toarray() if isinstance(result, co.Tensor) else result


@pytest.mark.parametrize("text", EXPRESSIONS)
@pytest.mark.parametrize("format", ["csr", "dcsr", "coo"])
@pytest.mark.parametrize("settings", [{}, {"block": 8, "threads": 3}], ids=["whole", "divided"])
def test_each_call_reads_its_own_operands(text, format, settings):
    rng = np.random.default_rng(0)
    with override(**settings):
        for n in (15, 15, 16, 14, 14, 15):
            arrays = arrays_of(rng, n)
            np.testing.assert_array_equal(call(text, arrays, format), EXPRESSIONS[text](**arrays))


def test_another_shape_builds_no_nodes():
    rng, text = np.random.default_rng(0), "R[i] = A[i,j] * X[j,0]"
    call(text, arrays_of(rng, 62))
    for n in range(60, 66):
        arrays = arrays_of(rng, n)
        fail_allocation(1)  # building would allocate
        try:
            result = call(text, arrays)
        finally:
            fail_allocation(0)
        np.testing.assert_array_equal(result, EXPRESSIONS[text](**arrays))


def test_kept_nodes_hold_no_operand_and_no_result():
    A, x = co.astensor(np.eye(9), "csr"), np.ones(9)
    dense = co.compute("y[i] = A[i,j] * x[j]", A=A, x=x)
    sparse = co.compute("B[i,j] = A[i,j] * x[j]", A=A, x=x)
    held = [weakref.ref(array) for array in (x, dense, A.values, sparse.values)]
    del A, x, dense, sparse
    gc.collect()
    assert [reference() for reference in held] == [None] * 4


def test_a_full_memo_forgets_only_its_oldest_entry():
    memo = Memo(3)
    for key in "abcbd":
        assert memo.remember(key, key.upper()) == key.upper()
    assert memo == {"b": "B", "c": "C", "d": "D"}
