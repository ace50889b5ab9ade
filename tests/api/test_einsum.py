"""einsum, and the other sums of products, against dense NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from array_samples import DTYPES, assert_same, dense_sample, disguised

import coiterate as co

DENSE = np.array([[0, 1.5, 0], [-2, 0, 4]])
A = co.astensor(DENSE, "csr")


def random_einsum(rng):
    sizes = {k: rng.choice(5, p=[0.03, 0.12, 0.25, 0.3, 0.3]) for k in "ijkB"}
    batch = list(rng.integers(1, 4, 2))
    terms, shapes = [], []
    for _ in range(rng.integers(1, 4)):
        letters = list(rng.choice(list(sizes), rng.integers(4)))
        own = {k: 1 if rng.random() < 0.15 else size for k, size in sizes.items()}
        shape = [own[k] for k in letters]
        if rng.random() < 0.25:
            place = rng.integers(len(letters) + 1)
            shape[place:place] = [rng.choice([1, n, n]) for n in batch[rng.integers(3) :]]
            letters.insert(place, "...")
        terms.append("".join(letters))
        shapes.append(tuple(map(int, shape)))
    subscripts = ", ".join(terms)
    if rng.random() < 0.7:
        kept = [k for k in sizes if k in subscripts and rng.random() < 0.5]
        subscripts += "->" + "".join(rng.permutation(kept + ["..."] * ("..." in subscripts)))
    return subscripts, shapes


@pytest.mark.parametrize("seed", range(300))
def test_einsum_matches_numpy(seed):
    rng = np.random.default_rng(seed)
    subscripts, shapes = random_einsum(rng)
    dtypes = [DTYPES[n] for n in rng.integers(len(DTYPES), size=2)]
    arrays = [dense_sample(rng, shape, dtypes[rng.random() < 0.3]) for shape in shapes]
    operands = [disguised(rng, array) for array in arrays]
    assert_same(co.einsum(subscripts, *operands), np.einsum(subscripts, *arrays))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int32, np.uint64, np.float16])
def test_products_keep_their_dtype_and_wrap_around(dtype):
    dense = np.array([[100, 0, 7], [0, 90, 100], [100, 100, 0]]).astype(dtype)
    tensor = co.astensor(dense, "csr")
    assert_same(tensor @ tensor, dense @ dense)
    assert_same(co.einsum("ij->i", tensor), np.einsum("ij->i", dense))
    wide = np.arange(3)
    assert_same(co.einsum("ij,ij,j", tensor, dense, wide), np.einsum("ij,ij,j", dense, dense, wide))


def test_format_and_kind_of_result():
    assert co.einsum("ij,kj", A, A).format == co.Format("csr")
    assert co.einsum("ij,kj", A, A, format="coo").format == co.Format("coo")
    assert type(co.einsum("ij,kj", A, A, format="dense")) is np.ndarray
    assert type(co.einsum("ij,j", A, [1, 2, 3])) is np.ndarray
    assert type(co.einsum("ij,ij", A, sp.csc_matrix(DENSE))) is np.float64


def test_numpy_hands_over_einsum():
    assert_same(np.einsum("ij,kj->ik", A, DENSE, optimize=True), DENSE @ DENSE.T)
    assert_same(np.einsum(A, [30, 2]), DENSE.T)
    assert_same(np.einsum(A, [..., 1], DENSE[0], [1], [...]), DENSE @ DENSE[0])
    out = np.ones(2)
    assert np.einsum("ij->i", A, out=out) is out
    assert_same(out, DENSE.sum(1))
    with pytest.raises(TypeError, match="under the rule 'no'"):
        np.einsum("ij->i", A, dtype=complex, casting="no")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("ij,j", A), co.ExpressionError, "2 operands, but 1"),
        (("i1", A), co.ExpressionError, "letters"),
        (("i..j", A), co.ExpressionError, "letters"),
        (("ij->i->j", A), co.ExpressionError, "letters"),
        (("ij->ii", A), co.ExpressionError, "i is repeated"),
        (("ij->k", A), co.ExpressionError, "k is in no operand"),
        (("i...->i", A), co.ExpressionError, "needs an ellipsis"),
        (("i", A), co.ShapeError, "operand 0 has rank 2"),
        (("ijk...", A), co.ShapeError, "operand 0 has rank 2"),
        (("ij,jk", A, A), co.ShapeError, "subscript j has size 2 in operand 1.*but 3"),
        (("ii", A[:1]), co.ShapeError, "subscript i has size 3 in operand 0.*but 1"),
        (("...,...", A, A.T), co.ShapeError, "ellipsis"),
        ((A, [0, 52]), co.ExpressionError, "0 to 51"),
        ((A, A), TypeError, "string of subscripts"),
        ((A,), TypeError, "string of subscripts"),
        (("i", np.array(["a"])), TypeError, "dtype"),
    ],
)
def test_bad_einsum_names_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        co.einsum(*arguments)


@pytest.mark.parametrize("seed", range(120))
def test_matmul_dot_and_tensordot_match_numpy(seed):
    rng = np.random.default_rng(seed)
    b0, b1, m, k, n = map(int, rng.integers(1, 5, 5))
    shapes = [(b0, rng.choice([1, b1]), m, k)[rng.integers(4) :], (b1, k, n)[rng.integers(2) :]]
    if rng.random() < 0.25:
        shapes[1] = (k,)
    a, b = arrays = [dense_sample(rng, s, DTYPES[rng.integers(len(DTYPES))]) for s in shapes]
    x, y = (disguised(rng, item, tensor=n == seed % 2) for n, item in enumerate(arrays))
    assert_same(x @ y, a @ b)
    assert_same(np.dot(x, y), np.dot(a, b))
    axes = -1, [max(b.ndim - 2, 0)]
    assert_same(np.tensordot(x, y, axes), np.tensordot(a, b, axes))


def test_tensordot_counts_axes():
    for other, n in ((DENSE, 0), (DENSE.T, 1), (DENSE, 2)):
        assert_same(np.tensordot(A, other, n), np.tensordot(DENSE, other, n))
    assert_same(np.dot(A, 2), 2 * DENSE)


@pytest.mark.parametrize(
    "product",
    [
        lambda: A @ A,
        lambda: A @ 2,
        lambda: A @ np.ones((1, 2)),
        lambda: np.dot(A, np.ones(1)),
        lambda: np.tensordot(A, A, 1),
        lambda: np.tensordot(A, A, 3),
        lambda: A.matvec(np.ones(2)),
        lambda: A.rmatvec(np.ones((2, 2))),
        lambda: A[0].matvec(np.ones(3)),
    ],
)
def test_summed_dimensions_must_match(product):
    with pytest.raises(co.ShapeError):
        product()
