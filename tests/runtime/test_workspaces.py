"""Scatters, workspaces and lookups, in programs made by hand so that each path is sure to run."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from coiterate._runtime.base.memory import Control
from coiterate._runtime.base.operand import Operand
from coiterate._runtime.driver.coiterate import work
from coiterate._runtime.driver.protocol import Builder
from coiterate._runtime.registry import CLASSES
from coiterate._runtime.sinks.assembly import Assembly
from coiterate.planner.program import loops as p

INDEX = np.dtype(np.int64)


class Product:
    """Parts of programs for `fold(k, A[i,k] * B[k,j])`, on CSR operands."""

    def __init__(self, A, B, ufunc=np.add, identity=0):
        self.operands, self.sizes, self.dtype = [], [], A.dtype
        self.constants = [np.array(identity or 0, A.dtype).tobytes()]
        self.A, self.B, self.shape = A, B, (A.shape[0], B.shape[1])
        self.folding = p.Folding(ufunc, A.dtype, 0, identity is not None)
        self.i = p.Loop("i", p.Loop("", None, None), p.Universal(self.size(A.shape[0])))

    def size(self, value):
        self.sizes.append(value)
        return len(self.sizes) - 1

    def coordinate(self, loop, scale=1, outer=None):
        return p.Linear(loop, INDEX, self.size(0), outer, self.size(scale), ())

    def rows(self, matrix, parents):
        self.operands.append(Operand(((None, None), (matrix.indptr, matrix.indices)), matrix.data))
        slot, size = len(self.operands) - 1, self.size(matrix.shape[1])
        return p.Fibers("", slot, 1, "compressed", size, parents, None, True)

    def load(self, loop, fibers):
        return p.Load(loop, self.dtype, "", fibers.operand, p.Position(loop, INDEX, 0), None)

    def loops(self, mask=None):
        row = self.coordinate(self.i)
        left = self.rows(self.A, row)
        k = p.Loop("k", self.i, p.Trivial(left))
        right = self.rows(self.B, self.coordinate(k))
        source = p.Trivial(right)
        if mask is not None:
            source = p.Lookup(source, self.rows(mask, p.Expand(k, INDEX, row)))
        j = p.Loop("j", k, source)
        a, b = self.load(k, left), self.load(j, right)
        if self.folding.ufunc is np.add and self.dtype.char in "fdFDqQ":
            return k, j, p.Term(b, a)
        product = p.Apply(j, self.dtype, np.multiply, (p.Expand(j, self.dtype, a), b))
        return k, j, p.Term(product, None)

    def workspace(self, mask=None):
        k, j, term = self.loops(mask)
        owners = p.Expand(k, INDEX, p.LaneNumber(self.i, INDEX))
        return p.Workspace((k, j), owners, self.size(self.shape[1]), self.folding, term)

    def drained(self):
        j = p.Loop("j", self.i, p.Drained(self.workspace()))
        return p.Payload(j, self.dtype, 0)

    def probed(self, mask, lookup):
        j = p.Loop("j", self.i, p.Trivial(self.rows(mask, self.coordinate(self.i))))
        return p.WorkspaceProbe(j, self.dtype, self.workspace(mask if lookup else None))

    def run(self, sink, target, capacity, wide, max_bytes=1 << 30):
        sizes, control = tuple(self.sizes), Control(max_bytes)
        builder = Builder(CLASSES, control, capacity, wide, self.operands, sizes, self.constants)
        work(builder, sink, target)
        return target

    def scattered(self, capacity, wide):
        k, j, term = self.loops()
        row = p.Expand(k, INDEX, self.coordinate(self.i, self.shape[1]))
        sink = p.Scatter((self.i, k, j), self.coordinate(j, outer=row), self.folding, term)
        start = np.full(self.shape, np.frombuffer(self.constants[0], self.dtype)[0])
        return self.run(sink, start, capacity, wide)

    def entries(self, values, capacity, wide, max_bytes=1 << 30):
        """The present lanes' rows, columns and values, in the order that they came."""
        sizes = tuple(map(self.size, self.shape))
        lanes = p.Assemble((self.i, values.loop), 1, self.coordinate(self.i), values, sizes)
        result = Assembly(Control(1 << 30), self.shape[0], 1, self.dtype, True, 0, 0, False)
        [(positions, columns)], data = self.run(lanes, result, capacity, wide, max_bytes).finish()
        return np.arange(self.shape[0]).repeat(np.diff(positions)), columns, data


def matrix(pattern, rng, dtype=float, wide=False):
    values = rng.integers(1, 4, np.count_nonzero(pattern))
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-3, 4, len(values))
    stored = csr_array(pattern)
    stored.data = values.astype(dtype)
    if wide:
        stored.indices, stored.indptr = stored.indices.astype(INDEX), stored.indptr.astype(INDEX)
    return stored


def uneven(rng, *shape):
    """A pattern whose rows range from empty to full."""
    return rng.random(shape) < rng.choice([0, 0.01, 0.05, 0.3, 1], (shape[0], 1))


def expected(A, B, ufunc):
    left, right = A.toarray(), B.toarray()
    values = np.zeros((A.shape[0], B.shape[1]), A.dtype)
    present = np.zeros(values.shape, bool)
    for k in range(A.shape[1]):
        product, counted = np.outer(left[:, k], right[k]), np.outer(left[:, k] != 0, right[k] != 0)
        values = np.where(counted, np.where(present, ufunc(values, product), product), values)
        present |= counted
    return values, present


def assert_entries(entries, values, present):
    for found, wanted in zip(entries, (*np.nonzero(present), values[present]), strict=True):
        np.testing.assert_array_equal(found, wanted)


FOLDS = [
    *((np.add, dtype, 0) for dtype in "fdFDqQibg?"),
    *((np.minimum, dtype, 100) for dtype in "fdilB"),
    *((np.maximum, dtype, -100) for dtype in "fdilg"),
    (np.logical_and, "?", 1),
    (np.bitwise_xor, "l", 0),
    (np.subtract, "d", None),
]


@pytest.mark.parametrize(("ufunc", "dtype", "identity"), FOLDS)
@pytest.mark.parametrize("capacity", [2, 7, 2048])
def test_products_are_drained_probed_and_scattered(ufunc, dtype, identity, capacity):
    rng = np.random.default_rng(capacity)
    for width in (3, 40, 700):
        wide, stored_wide = (rng.random(2) < 0.5).tolist()
        A, B, M = (
            matrix(uneven(rng, *shape), rng, dtype, stored_wide)
            for shape in ((12, 9), (9, width), (12, width))
        )
        values, present = expected(A, B, ufunc)
        product = Product(A, B, ufunc, identity)
        assert_entries(product.entries(product.drained(), capacity, wide), values, present)
        for lookup in (False, True):
            entries = product.entries(product.probed(M, lookup), capacity, wide)
            assert_entries(entries, values, present & (M.toarray() != 0))
        if identity is not None:
            whole = np.where(present, values, np.array(identity, dtype))
            np.testing.assert_array_equal(product.scattered(capacity, wide), whole)


@pytest.mark.parametrize("extent", [20_000, 3_000_000, 7_000_000_000])
@pytest.mark.parametrize("per_row", [5, 30, 1500])
def test_memory_follows_the_entries(extent, per_row):
    rng = np.random.default_rng(per_row)
    A, B = (
        matrix(rng.random((60, 20)) < 0.2, rng),
        matrix(rng.random((20, 3000)) < per_row / 3000, rng),
    )
    values, present = expected(A, B, np.add)
    labels = np.sort(rng.choice(extent, 3000, replace=False))
    product = Product(A, csr_array((B.data, labels[B.indices], B.indptr), shape=(20, extent)))
    rows, columns, data = product.entries(product.drained(), 64, True, max_bytes=1 << 20)
    assert np.isin(columns, labels).all()
    assert_entries((rows, np.searchsorted(labels, columns), data), values, present)


def test_a_workspace_counts_against_the_limit():
    rng = np.random.default_rng(0)
    product = Product(matrix(np.ones((1, 1)), rng), matrix(np.ones((1, 5000)), rng))
    with pytest.raises(MemoryError, match="a workspace needs"):
        product.entries(product.drained(), 2048, False, max_bytes=10_000)


@pytest.mark.parametrize(("ufunc", "identity"), [(np.minimum, np.inf), (np.maximum, -np.inf)])
def test_nan_survives_later_lanes(ufunc, identity):
    A, B = csr_array(np.ones((1, 3))), csr_array([[np.nan, 1, 1], [2, np.nan, 2], [3, 3, np.nan]])
    assert np.isnan(Product(A, B, ufunc, identity).scattered(2048, False)).all()
