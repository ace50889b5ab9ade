"""Folds over the same lanes, and a sink after them, run one loop."""

import numpy as np
import pytest
from forced_paths import FLOATS, NUMBERS, REALS, N, check_path, count_lanes, operands_in, sample

import coiterate as co
from coiterate.base.settings import override
from coiterate.planner.program.loops import ALL_FUSIONS, Fusion


def by_row(fold, array):
    return fold(array, axis=1, keepdims=True)


def peaks(o):
    return by_row(np.max, o.D)


def at_entries(o, array):
    return np.where(o.S, array, 0)


SCALED = "R[i,j] = A[i,j] * (1 + sum(k, A[i,k]))"
PRODUCT = "R[i,j] = A[i,j] * sum(k, A[i,k])"
# For each expression: its value, and how many loops it has over the rows of A as written.
SHARED = {
    SCALED: (lambda o: at_entries(o, o.D * (1 + by_row(np.sum, o.D))), 2),
    "R[i] = sum(j, A[i,j]**2) - sum(k, A[i,k]) * max(l, A[i,l])": (
        lambda o: (o.D**2).sum(1) - o.D.sum(1) * o.D.max(1),
        3,
    ),
    # The fold is present wherever the row has an entry, so it does not gate the row.
    PRODUCT: (lambda o: at_entries(o, o.D * by_row(np.sum, o.D)), 2),
    # Each fold needs the one before it.
    "e[i,j] = A[i,j] * (1 + max(k, A[i,k])); R[i,j] = e[i,j] * (1 + sum(k, abs(e[i,k])))": (
        lambda o: at_entries(o, (e := o.D * (1 + peaks(o))) * (1 + by_row(np.sum, abs(e)))),
        3,
    ),
    # The entries are assembled, since they may be absent.
    "R[i,j] = where(A[i,j] == max(k, A[i,k]), A[i,j], 0)": (
        lambda o: np.where(peaks(o) == o.D, o.D, 0),
        2,
    ),
    "R[i,k] = sum(j, A[i,j] * U[j,k]) * sum(l, A[i,l])": (
        lambda o: np.where(o.S[:, :, None], o.D[:, :, None] * o.U, 0).sum(1) * by_row(np.sum, o.D),
        2,
    ),
}


def n_walks(explanation):
    return explanation.count(" level 1)")


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
@pytest.mark.parametrize("text", SHARED)
def test_the_folds_of_a_row_and_its_entries_take_one_loop(text, dtypes):
    o = sample(*dtypes)
    assert n_walks(check_path(text, operands_in(text, o), SHARED[text][0](o))) == 1


def test_a_product_with_a_fold_of_its_own_row_keeps_the_pattern():
    o = sample("float64", "int32")
    check_path(PRODUCT, {"A": o.A}, SHARED[PRODUCT][0](o), "in the pattern of A")


@pytest.mark.parametrize(
    ("term", "extents", "counts"),
    [
        ("A[i,k]", {"k": 9}, lambda o: np.arange(N) < 9),
        ("where(m[k], A[i,k], 0)", {}, lambda o: o.m),
        ("A[i,k] * stored(A[k,i])", {}, lambda o: o.S.T),
    ],
)
def test_a_fold_that_leaves_entries_out_may_leave_their_row_absent(term, extents, counts):
    o, text = sample("int32", "int64"), f"R[i,j] = A[i,j] * sum(k, {term})"
    names = operands_in(text, o) | extents | {"R": "csr"}
    check_path(text, names, o.D * by_row(np.sum, o.D * counts(o)))
    has_term = by_row(np.any, o.S & counts(o))
    assert co.compute(text, **names).nnz == (o.S & has_term).sum() < o.A.nnz


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_a_fold_under_a_mask_on_its_row_shares_the_loop_of_the_entries(dtypes):
    o, text = sample(*dtypes), "R[i,j] = where(m[i], A[i,j] * sum(k, A[i,k]), 0)"
    expected = np.where(o.m[:, None], SHARED[PRODUCT][0](o), 0)
    assert n_walks(check_path(text, operands_in(text, o), expected)) == 1


@pytest.mark.parametrize("format", ["dcsr", "coo", "csc", "dense,loose_compressed"])
@pytest.mark.parametrize("dtypes", NUMBERS[::3], ids="-".join)
def test_other_formats_share_their_loops(format, dtypes):
    o = sample(*dtypes)
    text = "R[i,j] = A[i,j] * (1 + sum(k, A[i,k]) + sum(l, A[i,l]**2))"
    expected = at_entries(o, o.D * (1 + by_row(np.sum, o.D + o.D**2)))
    names = {"A": o.A.asformat(format)}
    if format == "csc":
        text = "R[j,i] = A[j,i] * (1 + sum(k, A[k,i]) + sum(l, A[l,i]**2))"
        names, expected = {"A": o.A.T}, expected.T
    assert n_walks(check_path(text, names, expected)) == 1


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
def test_a_softmax_takes_one_loop(dtypes):
    o = sample(*dtypes)
    text = (
        "e[i,j] = where(stored(A[i,j]), exp(A[i,j] - max(k, A[i,k])), 0); "
        "R[i,j] = e[i,j] / sum(k, e[i,k])"
    )
    e = at_entries(o, np.exp(o.D - peaks(o)))
    expected = np.divide(e, by_row(np.sum, e), out=np.zeros_like(e), where=o.S)
    rtol = 50 * np.finfo(e.dtype).eps
    assert n_walks(check_path(text, {"A": o.A}, expected, rtol=rtol)) == 1


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_dense_rows_share_their_loop(dtypes):
    o = sample(*dtypes)
    text = "R[i] = max(k, U[i,k]) - min(k, U[i,k])"
    expected = o.U.max(1) - o.U.min(1)
    assert check_path(text, {"U": o.U}, expected).count("  for ") == 2


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_gathered_rows_share_their_loop(dtypes):
    o = sample(*dtypes)
    rows = np.array([20, 0, 21, 21, 5, 65, 7, 149, 3, 20, 8], dtypes[1])
    text, D = "R[e,j] = A[r[e],j] * (1 + sum(k, A[r[e],k]))", o.D[rows]
    expected = np.where(o.S[rows], D * (1 + by_row(np.sum, D)), 0)
    assert n_walks(check_path(text, {"A": o.A, "r": rows}, expected)) == 1


@pytest.mark.parametrize("text", SHARED)
def test_a_shared_loop_visits_each_entry_once(text):
    o, n_loops = sample("float64", "int32"), SHARED[text][1]
    names = operands_in(text, o)
    shared = count_lanes(text, names)
    with override(fused=ALL_FUSIONS - {Fusion.SHARED_LOOP}):
        apart = count_lanes(text, names)
    assert apart - shared >= (n_loops - 1) * o.A.nnz
    assert shared <= o.A.nnz + N + o.U.size * ("U" in names)


@pytest.mark.parametrize("block", [1, 3, 7, 40])
def test_only_a_row_that_is_longer_than_a_block_is_walked_again(block):
    o = sample("float64", "int32")
    lengths = o.S.sum(1)
    n_lanes = count_lanes(SCALED, {"A": o.A}, block=block)
    n_again = n_lanes - N - o.A.nnz
    assert lengths[lengths > block].sum() <= n_again <= lengths[lengths >= block].sum()
