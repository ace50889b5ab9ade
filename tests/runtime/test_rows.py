import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sketches import INT64, Sketch, compress

import coiterate as co
from coiterate.planner.program import loops as p
from coiterate.steps import runners

DTYPES = [np.dtype(code) for code in "fdFD"]
WIDTHS = [*range(20), 23, 28, 31, 32, 33, 35, 40, 47, 56, 63, 64, 65, 71, 72, 130, 4097, 4103]
BOOL = np.dtype(bool)


def numbers(rng, shape, dtype):
    """Small integers, so that every order of summing is exact."""
    parts = rng.integers(-3, 4, (2, *shape))
    return (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)


def rows_of(sketch, rng, number, array, wanted):
    """The row of `array` at each `number`, by any of the ways to get one."""
    loop, width, way = number.loop, array.shape[1], rng.integers(4)
    array = [array, array, np.asfortranarray(array), array[::-1, ::-1].copy()[::-1, ::-1]][way]
    row_step, step = (stride // array.itemsize for stride in array.strides)
    position = sketch.times(number if wanted.all() else sketch.where(number, wanted), row_step)
    if way == 0:
        body = sketch.load(sketch.linear(sketch.universal(loop, width), position, step), array)
        return p.ComputedRows(loop, INT64, body, sketch.size(width))
    sizes = sketch.size(step), sketch.size(width)
    return p.OperandRows(loop, INT64, "U", sketch.operand(array), position, *sizes, array.dtype)


class Product:
    """The term `A[i,j] * U[j,:] * V[i,:]`, in which `A` and `V` may be left out."""

    def __init__(self, dtype, width, seed, scaled=True):
        rng = np.random.default_rng([width, seed])
        self.sketch = sketch = Sketch(int(rng.choice([2, 5, 2048])), wide=bool(rng.integers(2)))
        self.stored = stored = rng.random((7, 9)) < rng.random((7, 1))
        A, U, V = (numbers(rng, shape, dtype) for shape in [(7, 9), (9, width), (7, width)])
        density = rng.choice([0.7, 1])
        has_A, has_U, has_V = (rng.random(shape) < density for shape in [(7, 9), 9, 7])
        self.outer = sketch.universal(sketch.root, 7)
        self.i = sketch.linear(self.outer, scale=1)
        walk = sketch.walk(self.i, compress(stored, 1)[0])
        self.inner, self.position = walk.loop, walk.position
        self.j = sketch.linear(walk.loop, scale=1)
        scale = second = None
        self.counted, terms = stored & has_U, np.broadcast_to(U, (7, 9, width))
        if scaled and seed % 2:
            scale = sketch.load(sketch.where(walk.position, has_A[stored]), A[stored])
            self.counted, terms = self.counted & has_A, terms * A[..., None]
        if seed // 2 % 2:
            second = rows_of(sketch, rng, sketch.linear(walk.loop, self.i), V, has_V)
            self.counted, terms = self.counted & has_V[:, None], terms * V[:, None]
        first = rows_of(sketch, rng, self.j, U, has_U)
        self.term = p.RowTerm(scale, first, second, dtype, sketch.size(width))
        self.panel = p.Panel(self.outer, INT64, self.inner, self.term)
        self.terms = terms * self.counted[..., None]


def products(dtype, **options):
    return [
        (width, Product(dtype, width, seed, **options)) for width in WIDTHS for seed in range(4)
    ]


@pytest.mark.parametrize("dtype", DTYPES)
def test_panels_are_stored(dtype):
    for width, case in products(dtype):
        sink = p.StoreRows((case.outer,), case.sketch.times(case.i, width + 1), case.panel)
        out = case.sketch.run(sink, np.full((7, width + 1), 77, dtype), cuts=(0, 3, 7))
        assert_array_equal(out[:, :-1], case.terms.sum(axis=1))
        assert_array_equal(out[:, -1], 77)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_are_scattered(dtype):
    for width, case in products(dtype):
        sink = p.ScatterRows((case.outer, case.inner), case.sketch.times(case.j, width), case.term)
        out = case.sketch.run(sink, np.ones((9, width), dtype))
        assert_array_equal(out, 1 + case.terms.sum(axis=0))


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_are_summed_across(dtype):
    for width, case in products(dtype, scaled=False):
        dot = p.RowDot(case.inner, dtype, case.term)
        sink = p.Store((case.outer, case.inner), case.position, dot)
        out = case.sketch.run(sink, np.ones(case.stored.sum(), dtype))
        assert_array_equal(out, case.terms.sum(axis=2)[case.stored], err_msg=str(width))


@pytest.mark.parametrize("dtype", DTYPES)
def test_panels_nest_under_the_root(dtype):
    for width, case in products(dtype):
        sketch = case.sketch
        squares = p.RowTerm(None, case.panel, case.panel, dtype, sketch.size(width))
        total = p.Panel(sketch.root, INT64, case.outer, squares)
        out = sketch.run(p.StoreRows((), sketch.linear(sketch.root), total), np.ones(width, dtype))
        assert_array_equal(out, (case.terms.sum(axis=1) ** 2).sum(axis=0))


@pytest.mark.parametrize("presence", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_panel_is_read_by_the_element(presence, sparse):
    for width, case in products(DTYPES[1])[4:]:
        sketch, wanted = case.sketch, np.ones((7, width), bool)
        loop = sketch.universal(case.outer, width)
        if sparse:
            wanted = np.random.default_rng(width).random((7, width)) < 0.4
            loop = sketch.walk(case.i, compress(wanted, 1)[0]).loop
        zero = sketch.constant(0, DTYPES[1])
        values = p.RowElement(loop, DTYPES[1], case.panel, sketch.size(width), zero)
        expected = case.terms.sum(axis=1)
        if presence:
            values, expected = p.IsPresent(loop, BOOL, values), case.counted.any(axis=1)[:, None]
        position = sketch.linear(loop, sketch.times(case.i, width), 1)
        out = sketch.run(
            p.Store((case.outer, loop), position, values), np.zeros((7, width), values.dtype)
        )
        assert_array_equal(out, expected * wanted)


def one_row(sketch, row, step=1):
    sizes = sketch.size(step), sketch.size(len(row))
    start = sketch.linear(sketch.root)
    rows = p.OperandRows(sketch.root, INT64, "x", sketch.operand(row), start, *sizes, row.dtype)
    dot = p.RowDot(sketch.root, row.dtype, p.RowTerm(None, rows, None, row.dtype, sizes[1]))
    return sketch.run(p.Store((), start, dot), np.zeros(1, row.dtype))[0]


def test_a_long_float32_row_keeps_its_digits():
    row = np.full(5_000_001, 0.1, np.float32)
    assert_allclose(one_row(Sketch(), row), row.sum(dtype=float), rtol=1e-6)


def test_a_long_packed_row_counts_against_the_limit():
    with pytest.raises(MemoryError, match="max_bytes"):
        one_row(Sketch(max_bytes=10**6), np.broadcast_to(1.0, 10**12), step=0)


def at_offset(array, offset):
    """Gives a copy that starts `offset` bytes into a cache line."""
    room = np.empty(array.nbytes + 128, np.uint8)
    copy = room[-room.ctypes.data % 64 + offset :][: array.nbytes].view(array.dtype)
    copy[:] = array.ravel()
    return copy.reshape(array.shape)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "subscripts", ["ij,jk->ik", "ij,ik->jk", "ij,ik,jk->ij", "ij,ik,jk->ik", "ij,jk,jk->ik"]
)
def test_no_bit_depends_on_where_rows_start(subscripts, dtype):
    rng = np.random.default_rng(0)
    pattern = (rng.random((30, 30)) * (rng.random((30, 30)) < 0.4)).astype(dtype)
    sparse = co.astensor(pattern, "csr")
    for row_bytes in 64, 128, 192, 256, 320, 1024:
        shape = subscripts.count(","), 30, row_bytes // dtype.itemsize
        arrays = rng.standard_normal(shape).astype(dtype) * (1 + 2j if dtype.kind == "c" else 1)
        found = [
            co.astensor(co.einsum(subscripts, sparse, *map(at_offset, arrays, offsets))).toarray()
            for offsets in [(0, 0), (16, 16), (48, 32), (0, 16)]
        ]
        assert_allclose(found[0], np.einsum(subscripts, pattern, *arrays), atol=1e-3)
        assert all(other.tobytes() == found[0].tobytes() for other in found)


@pytest.mark.parametrize(("n_rows", "n_copies"), [(4000, 1), (20, 0)])
def test_rows_are_aligned_first_if_they_are_read_often(n_rows, n_copies, monkeypatch):
    rng, copies, copy = np.random.default_rng(0), [], runners.aligned_copy
    monkeypatch.setattr(runners, "aligned_copy", lambda *given: copies.append(1) or copy(*given))
    pattern = numbers(rng, (n_rows, 600), np.dtype(float)) * (rng.random((n_rows, 600)) < 0.05)
    rows = at_offset(numbers(rng, (600, 16), np.dtype(float)), 16)
    found = co.compute("Y[i,k] = A[i,j] * U[j,k]", A=co.astensor(pattern, "csr"), U=rows)
    assert_array_equal(found, pattern @ rows)
    assert len(copies) == n_copies


@pytest.mark.parametrize("dtype", "?bBhHiIlL")
@pytest.mark.parametrize("width", [1, 2, 5, 8, 13, 16, 37])
def test_integer_products_wrap_around_before_a_sum_widens_them(width, dtype):
    rng = np.random.default_rng(width)
    pattern, rows = (
        (rng.integers(-(2**63), 2**63 - 1, shape) * (rng.random(shape) < 0.4)).astype(dtype)
        for shape in [(90, 90), (90, width)]
    )
    names = {"A": co.astensor(pattern, "csr"), "U": rows}
    for text, left in (
        ("Y[i,k] = {}A[i,j] * U[j,k])", pattern),
        ("Y[j,k] = {}A[i,j] * U[i,k])", pattern.T),
    ):
        terms, summed = left[:, :, None] * rows, "j" if left is pattern else "i"
        for fold in ("sum", "any") if dtype == "?" else ("sum",):
            plan = co.plan(text.format(f"{fold}({summed}, "), **names).with_order("i", "j", "k")
            assert "rows" in plan.explain()
            assert_array_equal(plan(**names), getattr(terms, fold)(axis=1), strict=True)
    found = co.compute("y[i] = A[i,j] * U[j,0]", **names)
    assert_array_equal(found, (pattern * rows[:, 0]).sum(axis=1), strict=True)
