"""Subscripts that name a block and a place in it read a blocked operand by its own levels."""

import numpy as np
import pytest
import scipy.sparse as sp
from forced_paths import NUMBERS, REALS, N, assert_equal, check_path, numbers, planned, sample

import coiterate as co
from coiterate.base.settings import override

PRODUCT = "R[m,a] = sum(n, b, A[3*m+a, 3*n+b] * v[n,b])"
M = N // 3


def blocked(dtypes, shape=(3, 3)):
    """Gives the sample's graph in blocks, and as an array."""
    D = sample(*dtypes).D
    matrix = sp.bsr_array(D, blocksize=shape)
    matrix.sort_indices()
    matrix.indices, matrix.indptr = (a.astype(dtypes[1]) for a in (matrix.indices, matrix.indptr))
    return co.astensor(matrix), D


def gathered(D, rows, columns):
    """Gives `D[3*m+a, 3*n+b]` by `m, a, n, b`, from the extents `(m, a)` and `(n, b)`."""
    i, j = (3 * np.arange(n)[:, None] + np.arange(width) for n, width in (rows, columns))
    return D[i[:, :, None, None], j]


def finite(dtype, *shape):
    return numbers(np.random.default_rng(1), shape, dtype, n_nans=0)


def reads_blocks(explanation):
    return "level 1" in explanation and "tile" not in explanation and "copy of" not in explanation


# For each expression: the extents to give, and its value from the blocks by `m, a, n, b` and `v`.
IN_BLOCKS = {
    PRODUCT: ({"a": 3}, lambda B, v: (B * v).sum((2, 3))),
    "R[3*m+a] = sum(n, b, A[3*m+a, 3*n+b] * v[n,b])": (
        {"a": 3},
        lambda B, v: (B * v).sum((2, 3)).ravel(),
    ),
    "R[n,b] = sum(m, a, A[3*m+a, 3*n+b] * v[m,a])": (
        {"b": 3},
        lambda B, v: (B * v[:, :, None, None]).sum((0, 1)),
    ),
    "R[m,n] = sum(a, b, A[3*m+a, 3*n+b]**2)": ({"a": 3, "b": 3}, lambda B, v: (B**2).sum((1, 3))),
    "R[m,a,b] = A[3*m+a, 3*m+b]": ({"a": 3, "b": 3}, lambda B, v: np.einsum("mamb->mab", B)),
    "R[m] = sum(n, A[3*m+1, 3*n+2] * v[n,0])": ({}, lambda B, v: (B[:, 1, :, 2] * v[:, 0]).sum(1)),
    "R[m,n] = sum(a, A[3*m+a, 3*n+a])": ({"a": 3}, lambda B, v: B.trace(axis1=1, axis2=3)),
    "R[m,a] = sum(n, b, A[3*m+a+1, 3*n+b] * v[n,b])": (
        {"a": 2},
        lambda B, v: (B[:, 1:] * v).sum((2, 3)),
    ),
    # These take a corner of each block, whose items do not follow one another.
    "R[m,n] = sum(a, b, abs(A[3*m+a, 3*n+b]**2))": (
        {"a": 3, "b": 2},
        lambda B, v: abs(B[..., :2] ** 2).sum((1, 3)),
    ),
    "R[m,n] = sum(a, b, A[3*m+a, 3*n+b])": ({"a": 2, "b": 3}, lambda B, v: B[:, :2].sum((1, 3))),
}


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
@pytest.mark.parametrize("text", IN_BLOCKS)
def test_whole_blocks_are_read_by_their_levels(text, dtypes):
    (A, D), v, (extents, value) = blocked(dtypes), finite(dtypes[0], M, 3), IN_BLOCKS[text]
    names = {"A": A, **extents} | ({"v": v} if "v[" in text else {})
    assert reads_blocks(check_path(text, names, value(D.reshape(M, 3, M, 3), v)))


@pytest.mark.parametrize("dtypes", NUMBERS[::3], ids="-".join)
def test_transposed_and_oblong_blocks_are_read_by_their_levels(dtypes):
    (A, D), v = blocked(dtypes, (2, 3)), finite(dtypes[0], M, 3)
    text = "R[m,a] = sum(n, b, A[2*m+a, 3*n+b] * v[n,b])"
    expected = (D.reshape(-1, 2, M, 3) * v).sum((2, 3))
    assert reads_blocks(check_path(text, {"A": A, "v": v, "a": 2}, expected))
    text = "R[m,a] = sum(n, b, A[3*n+b, 2*m+a] * v[n,b])"
    assert reads_blocks(check_path(text, {"A": A.T, "v": v, "a": 2}, expected))


# The extents of `(m, a)` and `(n, b)`.
MISFITS = [
    ((M - 1, 3), (M, 3)),
    ((M, 3), (M - 1, 3)),
    ((M - 1, 4), (M, 3)),
    ((M, 3), (M - 1, 5)),
]


@pytest.mark.parametrize("dtypes", REALS[:2], ids="-".join)
@pytest.mark.parametrize(("rows", "columns"), MISFITS)
def test_extents_need_not_fit_the_blocks(rows, columns, dtypes):
    (A, D), v = blocked(dtypes), finite(dtypes[0], *columns)
    names = {"A": A, "v": v, "m": rows[0], "a": rows[1]}
    check_path(PRODUCT, names, (gathered(D, rows, columns) * v).sum((2, 3)))


def test_a_plan_for_whole_blocks_is_not_reused_for_other_extents():
    A, D = blocked(REALS[0])
    plan = planned(PRODUCT, {"A": A, "v": finite("d", M, 3), "m": M, "a": 3})
    assert reads_blocks(plan.explain())
    for rows, columns in [((M, 3), (M, 3)), *MISFITS, ((M, 2), (M, 2))]:
        v = finite("d", *columns)
        with override(overhead=10.0, block=7):
            found = plan(A=A, v=v, m=rows[0], a=rows[1])
        assert_equal(found, (gathered(D, rows, columns) * v).sum((2, 3)), (rows, columns))


@pytest.mark.parametrize("dtypes", REALS[:2], ids="-".join)
@pytest.mark.parametrize("kind", ["other blocks", "view", "shifted view", "unsorted"])
def test_operands_need_not_have_the_blocks_that_subscripts_name(kind, dtypes):
    A, D = blocked(dtypes, (2, 5) if kind == "other blocks" else (3, 3))
    if kind == "unsorted":
        ours = A.to_scipy()
        rows = np.repeat(np.arange(M), np.diff(ours.indptr))
        order = np.lexsort((-ours.indices, rows))
        A = co.astensor(sp.bsr_array((ours.data[order], ours.indices[order], ours.indptr), D.shape))
    elif "view" in kind:
        window = np.s_[:-1, :-3] if kind == "view" else np.s_[1:-2, 2:-1]
        A, D = A[window], D[window]
    rows, columns = ((size // 3, 3) for size in D.shape)
    v = finite(dtypes[0], *columns)
    check_path(PRODUCT, {"A": A, "v": v, "a": 3}, (gathered(D, rows, columns) * v).sum((2, 3)))
