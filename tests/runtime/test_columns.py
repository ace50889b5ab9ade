"""Columns and folds, run as hand-made programs over a CSR pattern at many block sizes."""

import numpy as np
import pytest

from coiterate._runtime.base.memory import Control
from coiterate._runtime.base.operand import Operand
from coiterate._runtime.driver.coiterate import work
from coiterate._runtime.driver.protocol import Builder
from coiterate._runtime.registry import CLASSES
from coiterate.planner.program import loops as p

INT, BOOL = np.dtype(np.int64), np.dtype(bool)
WIDTH = 60
CAPACITIES = (2, 7, 100, 2048)
LENGTHS = {
    "even": np.full(70, 5),
    "short": np.random.default_rng(0).integers(0, 5, 70),
    "uneven": np.random.default_rng(1).integers(0, 8, 70) ** 2,
}


def numbers(dtype, shape, seed=0):
    real, imaginary = np.random.default_rng(seed).integers(-4, 5, (2, *np.atleast_1d(shape)))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


class Matrix:
    """A program's arguments, with loops over a pattern's rows and over their entries."""

    def __init__(self, lengths="uneven", wide=False):
        lengths = LENGTHS[lengths]
        ranks = np.random.default_rng(2).random((len(lengths), WIDTH)).argsort(axis=1)
        self.mask, self.wide = ranks < lengths[:, None], wide
        self.operands, self.sizes, self.constants = [], [], []
        index = np.int64 if wide else np.int32
        level = np.r_[0, lengths.cumsum()].astype(index), self.mask.nonzero()[1].astype(index)
        self.operands.append(Operand((level,), None))
        self.root = p.Loop("", None, None)
        self.rows = p.Loop("i", self.root, p.Universal(self.size(len(lengths))))
        self.entries = p.Loop("j", self.rows, p.Trivial(self.fibers(self.linear(self.rows))))
        self.cells = p.Loop("j", self.rows, p.Universal(self.size(WIDTH)))

    def size(self, value):
        self.sizes.append(value)
        return len(self.sizes) - 1

    def constant(self, value, dtype):
        self.constants.append(np.array(value).astype(dtype).tobytes())
        return len(self.constants) - 1

    def fibers(self, parents):
        return p.Fibers("A", 0, 0, "compressed", self.size(WIDTH), parents, None, True)

    def linear(self, loop, scale=1, outer=None, constant=0):
        return p.Linear(loop, INT, self.size(constant), outer, self.size(scale), ())

    def load(self, array, position, fill=None):
        self.operands.append(array)
        fill = None if fill is None else self.constant(fill, array.dtype)
        return p.Load(position.loop, array.dtype, "A", len(self.operands) - 1, position, fill)

    def stored(self, dense):
        return self.load(dense[self.mask], p.Position(self.entries, INT, 0))

    def probed(self, dense, fill=0):
        fibers = self.fibers(p.Expand(self.cells, INT, self.linear(self.rows)))
        position = p.Locate(self.cells, INT, fibers, self.linear(self.cells))
        return self.load(dense[self.mask], position, fill)

    def broadcast(self, loop, value, dtype, present=True):
        return p.Broadcast(loop, np.dtype(dtype), self.constant(value, dtype), present)

    def reduce(self, ufunc, body, identity, factors=None):
        slot = self.constant(identity or 0, body.dtype)
        folding = p.Folding(ufunc, body.dtype, slot, identity is not None)
        dot = factors and p.GatherDot(body.ufunc, *factors)
        return p.Reduce(body.loop.parent, body.dtype, folding, body, dot)

    def run(self, sink, out, capacity, *cuts):
        arguments = self.operands, tuple(self.sizes), self.constants
        work(Builder(CLASSES, Control(1 << 30), capacity, self.wide, *arguments), sink, out, *cuts)
        return out

    def check(self, column, expected):
        """The column is of `rows` or of `cells`."""
        if column.loop is self.rows:
            sink = p.Store((self.rows,), self.linear(self.rows), column)
        else:
            position = self.linear(self.cells, outer=self.linear(self.rows, WIDTH))
            sink = p.Store((self.rows, self.cells), position, column)
        for capacity in CAPACITIES:
            out = self.run(sink, np.full(expected.shape, 99, column.dtype), capacity)
            np.testing.assert_array_equal(out, expected)


def identity_of(ufunc, dtype):
    if ufunc not in (np.minimum, np.maximum):
        return ufunc.identity
    kind = np.dtype(dtype).kind
    limits = {"b": (False, True), "f": (-np.inf, np.inf)}.get(kind)
    return (limits or (np.iinfo(dtype).min, np.iinfo(dtype).max))[ufunc is np.minimum]


def folded(ufunc, dense, mask=True):
    initial = identity_of(ufunc, dense.dtype)
    return ufunc.reduce(dense, axis=1, dtype=dense.dtype, where=mask, initial=initial)


FOLDS = [
    *[(np.add, dtype) for dtype in "?bilqLefdgFDG"],
    *[(ufunc, dtype) for ufunc in (np.minimum, np.maximum) for dtype in "?hilLefd"],
    *[(np.logical_and, "?"), (np.logical_xor, "?"), (np.gcd, "l"), (np.multiply, "L")],
]


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize(("ufunc", "dtype"), FOLDS)
def test_reduce_folds_the_present_lanes(ufunc, dtype, lengths):
    m = Matrix(lengths)
    dense = numbers(dtype, m.mask.shape)
    if dense.dtype.kind == "f":
        dense[::9, ::7] = np.nan
    for body in m.stored(dense), m.probed(dense, fill=3):
        result = m.reduce(ufunc, body, identity_of(ufunc, dtype))
        m.check(result, folded(ufunc, dense, m.mask))
        m.check(p.IsPresent(m.rows, BOOL, result), m.mask.any(axis=1))


PAIRS = [
    *[(np.add, np.multiply, dtype) for dtype in "fdFD"],
    *[
        (ufunc, pairing, dtype)
        for ufunc in (np.minimum, np.maximum)
        for pairing in (np.add, np.multiply)
        for dtype in "fd"
    ],
]


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize(("ufunc", "pairing", "dtype"), PAIRS)
def test_reduce_pairs_factors(ufunc, pairing, dtype, lengths, wide):
    m = Matrix(lengths, wide)
    dense, x = numbers(dtype, m.mask.shape), numbers(dtype, 2 * WIDTH, seed=1)
    dense[40, ::3] = np.nan
    others = [
        (m.load(x, m.linear(m.entries, constant=3)), x[3 : 3 + WIDTH]),
        (m.load(x, m.linear(m.entries, 2)), x[::2]),
        (m.stored(dense[::-1]), dense[::-1]),
    ]
    for other, values in others:
        for factors in (m.stored(dense), other), (other, m.stored(dense)):
            body = p.Apply(m.entries, dense.dtype, pairing, factors)
            result = m.reduce(ufunc, body, identity_of(ufunc, dtype), factors)
            m.check(result, folded(ufunc, pairing(dense, values), m.mask))


@pytest.mark.parametrize("dtype", "fdFD")
def test_a_sum_does_not_depend_on_its_neighbours(dtype):
    results = []
    for cuts in (0, 70), (0, 1, 5, 6, 30, 70):
        for lengths in LENGTHS:
            m = Matrix(lengths)
            dense, x = numbers(dtype, m.mask.shape) / 7, numbers(dtype, WIDTH, seed=1) / 3
            factors = m.stored(dense), m.load(x, m.linear(m.entries))
            body = p.Apply(m.entries, dense.dtype, np.multiply, factors)
            sink = p.Store((m.rows,), m.linear(m.rows), m.reduce(np.add, body, 0, factors))
            results.append(m.run(sink, np.empty(70, dtype), 2048, cuts))
    np.testing.assert_array_equal(results[:3], results[3:])


def test_reduce_without_an_identity_starts_from_the_first_lane():
    m = Matrix()
    dense = numbers("l", m.mask.shape)
    rows = [dense[row, kept] for row, kept in enumerate(m.mask)]
    expected = [np.subtract.reduce(row) if len(row) else 0 for row in rows]
    m.check(m.reduce(np.subtract, m.probed(dense), None), np.array(expected))


@pytest.mark.parametrize(("ufunc", "dtype"), FOLDS)
def test_gaps_are_folded_in_by_their_count(ufunc, dtype):
    m = Matrix()
    dense, backgrounds = numbers(dtype, m.mask.shape), numbers(dtype, 70, seed=1)
    partial = m.reduce(ufunc, m.stored(dense), identity_of(ufunc, dtype))
    count = m.reduce(np.add, m.broadcast(m.entries, 1, INT), 0)
    idempotent = ufunc in (np.minimum, np.maximum)
    for background, values in (
        (m.load(backgrounds, m.linear(m.rows)), backgrounds[:, None]),
        (m.broadcast(m.rows, 3, dtype), np.array(3).astype(dtype)),
    ):
        parts = partial.folding, partial, count, background, m.size(WIDTH)
        result = p.FoldGaps(m.rows, dense.dtype, *parts, idempotent, False, None)
        m.check(result, folded(ufunc, np.where(m.mask, dense, values)))


def test_an_absent_background_annihilates():
    m = Matrix()
    dense = np.full(m.mask.shape, np.inf)
    partial = m.reduce(np.multiply, m.stored(dense), 1)
    count = m.reduce(np.add, m.broadcast(m.entries, 1, INT), 0)
    parts = partial.folding, partial, count, m.broadcast(m.rows, 0, "d", False), m.size(49)
    result = p.FoldGaps(m.rows, dense.dtype, *parts, False, True, m.constant(0, "d"))
    m.check(result, np.where(m.mask.sum(axis=1) == 49, np.inf, 0))
    m.check(p.IsPresent(m.rows, BOOL, result), m.mask.any(axis=1))


def test_total_sums_float32_in_double_within_its_tasks_bounds():
    m = Matrix()
    values = np.r_[2**24, np.ones(69)].astype(np.float32)
    sink = p.Total((m.rows,), m.reduce(np.add, m.load(values, m.linear(m.rows)), 0))
    out = m.run(sink, np.empty(1, np.float32), 2, (0, 41))
    assert out.tolist() == [2**24 + 40]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", "?bBhiIlqLefdgFDG")
def test_convert_is_astype(source):
    m = Matrix()
    values = abs(numbers("d", 70) * 1.3).astype(source)
    if values.dtype.kind == "c":
        values += 1j * numbers("d", 70, seed=1)
        imaginary = p.Convert(m.rows, values.imag.dtype, m.load(values, m.linear(m.rows)), True)
        m.check(imaginary, values.imag)
    for dtype in map(np.dtype, "?bBhiIlqLefdgFDG"):
        column = p.Convert(m.rows, dtype, m.load(values, m.linear(m.rows)), False)
        m.check(column, values.astype(dtype))


@pytest.mark.filterwarnings("ignore")
def test_convert_rounds_to_float16_as_numpy_does():
    m = Matrix()
    edges = [0, 2**-25, 3 * 2**-25, 2**-14 - 2**-26, 2049, 2051, 2047.9, 65519, 65520, np.nan]
    values = np.r_[edges, np.negative(edges), np.geomspace(1e-9, 1e6, 50)]
    column = p.Convert(m.rows, np.dtype("e"), m.load(values, m.linear(m.rows)), False)
    m.check(column, values.astype("e"))
    m.check(p.Convert(m.rows, values.dtype, column, False), values.astype("e").astype("d"))


@pytest.mark.parametrize("steps", [(WIDTH, 1), (1, 70), (0, 1), (1, 0), (-WIDTH, -1), (61, 1)])
def test_load_follows_strides(steps):
    m = Matrix()
    values, start = np.arange(9000.0), 4500
    position = m.linear(m.cells, steps[1], m.linear(m.rows, steps[0]), start)
    rows, columns = np.indices(m.mask.shape)
    m.check(m.load(values, position), values[start + steps[0] * rows + steps[1] * columns])


def test_presence_passes_through_apply_and_choose():
    m = Matrix()
    dense = numbers("d", m.mask.shape)
    inside = p.Inside(m.cells, INT, m.linear(m.cells), m.size(10), m.size(40))
    band = np.broadcast_to((np.arange(WIDTH) >= 10) & (np.arange(WIDTH) < 40), m.mask.shape)
    both = m.probed(dense), m.load(np.array([np.inf]), inside, fill=0)
    product = p.Apply(m.cells, dense.dtype, np.maximum, both, (0, 1), (), m.constant(7, "d"))
    total = p.Apply(m.cells, dense.dtype, np.add, both, (), (0, 1))
    chosen = p.Choose(m.cells, dense.dtype, p.IsPresent(m.cells, BOOL, both[1]), product, total)
    m.check(product, np.where(m.mask & band, np.inf, 7))
    m.check(p.IsPresent(m.cells, BOOL, total), m.mask | band)
    m.check(chosen, np.where(band, np.where(m.mask, np.inf, 7), dense * m.mask))
    m.check(p.IsPresent(m.cells, BOOL, chosen), m.mask)


@pytest.mark.parametrize(("offset", "step", "size"), [(1, 3, 19), (58, -3, 19), (5, 20, 2)])
def test_a_slice_drops_the_entries_just_outside_it(offset, step, size):
    m = Matrix()
    dense = numbers("d", m.mask.shape)
    sliced = p.Sliced(m.entries.source, m.size(offset), m.size(step), m.size(size))
    m.entries = p.Loop("j", m.rows, sliced)
    kept = offset + step * np.arange(size)
    m.check(m.reduce(np.add, m.stored(dense), 0), (dense * m.mask)[:, kept].sum(axis=1))
