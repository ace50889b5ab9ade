"""Coordinates near 2**63, results that outgrow 32-bit indices, and long float32 sums."""

import itertools
import random

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co
from coiterate.base.settings import override

MOST = 2**63 - 1
LARGEST_VIEW = 2**62
SIZES = [2**31 - 1, 2**31, 2**32 + 1, 2**62, MOST - 1, MOST]


def vector(entries, size):
    return co.from_coords([list(entries)], list(entries.values()), (size,), "compressed")


def entries_of(tensor):
    coords, values = tensor.to_coords()
    keys = coords[0].tolist() if tensor.ndim == 1 else map(tuple, coords.T.tolist())
    return dict(zip(keys, values.tolist(), strict=True))


def near_the_edges(size):
    places = {n + shift for n in (0, size // 3, size // 2, size - 4) for shift in range(4)}
    return {place: number for number, place in enumerate(sorted(places), 1)}


@pytest.mark.parametrize("size", SIZES)
def test_affine_subscripts_are_exact_at_any_size(size):
    entries = near_the_edges(size)
    x = vector(entries, size)
    large = min(size // 2, 2**62 - 1)
    for step, offset in itertools.product([1, 2, 3, large, -1, -3, -large], [0, 1, large]):
        expected = {
            (place - offset) // step: value
            for place, value in entries.items()
            if (place - offset) % step == 0 and (place - offset) // step >= 0
        }
        result = co.compute(f"y[i] = x[{step}*i+{offset}]", x=x)
        assert entries_of(result) == expected, (step, offset)


@pytest.mark.parametrize("size", [size for size in SIZES if size <= LARGEST_VIEW])
def test_views_are_exact_at_any_size(size):
    entries, pick = near_the_edges(size), random.Random(size).choice
    x = vector(entries, size)
    ends = [None, 1, size // 2, size - 2, -1]
    for _ in range(40):
        key = slice(pick(ends), pick(ends), pick([1, 2, 3, -1, -2, size // 2, MOST, -MOST]))
        shown = range(size)[key]
        room = LARGEST_VIEW - len(shown)
        before = pick([0, room // 2, room])
        view = co.pad(x[key], [(before, pick([0, room - before]))])
        expected = {
            before + shown.index(n): 2 * value for n, value in entries.items() if n in shown
        }
        assert entries_of(co.compute("y[i] = x[i] + z[i]", x=view, z=view)) == expected, key


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("stride, dilation", [(1, 1), (2, 1), (1, 2), (2**29, 1), (2**29, 3)])
def test_windows_are_exact_at_any_size(size, stride, dilation):
    entries, taps, expected = near_the_edges(size), [1, 10, 100], {}
    for (place, value), (p, tap) in itertools.product(entries.items(), enumerate(taps)):
        i, rest = divmod(place - dilation * p, stride)
        if not rest and i >= 0 and stride * i + 2 * dilation < size:
            expected[i] = expected.get(i, 0) + value * tap
    text = f"y[i] = x[{stride}*i+{dilation}*p] * k[p]"
    assert entries_of(co.compute(text, x=vector(entries, size), k=np.array(taps))) == expected


@pytest.mark.parametrize("size", SIZES)
def test_products_and_reductions_over_huge_dimensions(size):
    last = size - 1
    A = co.from_coords([[0, last, last], [last, 0, last]], [2, 3, 5], (size, size), "dcsr")
    product = {(0, 0): 6, (0, last): 10, (last, 0): 15, (last, last): 31}
    assert entries_of(co.compute("C[i,j] = A[i,k] * A[k,j]", A=A)) == product
    assert entries_of(co.compute("y[j] = A[i,j]", A=A, y="compressed")) == {0: 3, last: 7}
    assert co.compute("s = min(i, j, A[i,j])", A=A) == 0
    assert co.compute("s = sum(i, j, A[i,j] + 1)", A=A) == (size**2 + 10 + 2**63) % 2**64 - 2**63
    assert co.compute("s = sum(i, j, A[i,j] + 1.0)", A=A) == pytest.approx(size**2)


def test_what_64_bits_cannot_hold_is_refused():
    x = vector({1: 1}, MOST)
    with pytest.raises(co.ShapeError):
        co.compute(f"y[i] = x[{2**61}*i]", x=x, i=9)  # would wrap around to 0
    with pytest.raises(co.ShapeError):
        co.compute("y[i,j] = x[i+j]", x=x, i=MOST, j=MOST)
    with pytest.raises(co.ShapeError):
        co.compute("y[i] = x[1]", x=x, i=2**63)
    with pytest.raises(co.ShapeError):
        co.pad(x, 1)
    for format in ("dense", "csr", "compressed,dense"):
        with pytest.raises(MemoryError):
            co.compute("C[i,j] = x[i] * x[j]", x=x, C=format)


@pytest.mark.parametrize("format", ["csr", "csc", "dcsr", "coo", "compressed,dense"])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("text", ["C[i,j] = A[i,j] + A[j,i]", "C[i,j] = A[i,k] * A[k,j]"])
def test_a_result_widens_when_its_entries_pass_the_limit(format, threads, text):
    dense = np.tril(np.ones((30, 30)))
    A, expected = co.astensor(dense, "csr"), dense + dense.T if "+" in text else dense @ dense
    n = co.compute(text, A=A, C=format).nnz
    for limit in (n // 2, n - 1, n, 2 * n):
        with override(narrow_limit=limit, threads=threads, block=8):
            result = co.compute(text, A=A, C=format)
        np.testing.assert_array_equal(result.toarray(), expected)
        for positions, _ in result.levels:
            assert positions is None or positions.dtype == np.int64 or positions[-1] <= limit
            assert positions is None or positions.dtype == np.int32 or limit < 2 * n


LONG = 1 << 20
LONG_SUMS = {
    "a dense sum": ("y = x[k]", "csr", None),
    "a dense dot": ("y = x[k] * u[k]", "csr", None),
    "a sparse sum": ("y[i] = W[i,k]", "csr", None),
    "a sparse dot": ("y[i] = W[i,k] * u[k]", "csr", None),
    "an intersection": ("y[i] = W[i,k] * O[i,k]", "csr", None),
    "many short rows": ("y = W[i,k] / 2", "csc", None),
    "a scatter": ("y[i] = W[i,k] * u[k]", "csc", None),
    "a scatter into a sparse result": ("y[i] = W[i,k] * u[k]", "csc", "compressed"),
    "a workspace": ("y[i,j] = W[i,k] * T[k,j]", "csr", "csr"),
    "a dense row": ("y[i,j] = W[i,k] * T[k,j]", "csr", "dense"),
    "a panel": ("y[i,j] = W[i,k] * P[k,j]", "csr", None),
    "a scattered panel": ("y[i,j] = W[i,k] * P[k,j]", "csc", None),
    "sampled dots": ("y[i,j] = M[i,j] * D[i,k] * O[j,k]", "csr", None),
    "dense columns": ("y[j] = P[k,j] * x[k]", "csr", None),
}


@pytest.mark.parametrize("name", LONG_SUMS)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_long_single_precision_sums_are_as_accurate_as_numpy(name, dtype):
    """Added one by one, these terms come to 1% too much."""
    text, format, result_format = LONG_SUMS[name]
    x, ones = np.full(LONG, 0.1, dtype), np.ones((2, LONG), dtype)
    makers = {
        "x": lambda: x,
        "u": lambda: ones[0],
        "D": lambda: ones * x,
        "W": lambda: co.astensor(ones * x, format),
        "O": lambda: ones if "M[" in text else co.astensor(ones, "csr"),
        "T": lambda: co.astensor(ones.T, "csr"),
        "P": lambda: np.ones((LONG, 8), dtype),
        "M": lambda: sp.csr_array(ones[:, :2]),
    }
    operands = {name: make() for name, make in makers.items() if f"{name}[" in text}
    result = co.compute(text, y=result_format, **operands)
    values = result.toarray() if isinstance(result, co.Tensor) else result
    assert values.dtype == dtype
    np.testing.assert_allclose(values, LONG * complex(x[0]), rtol=2e-6)
