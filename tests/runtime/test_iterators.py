"""Each iterator by itself, on fibers that end before, at and after the ends of blocks."""

import itertools

import numpy as np
import pytest
from sketches import INT64, Sketch

import coiterate as co
from coiterate._runtime.base.memory import Control
from coiterate._runtime.base.operand import Operand
from coiterate._runtime.driver.protocol import Builder
from coiterate._runtime.driver.python_sink import Reader
from coiterate._runtime.registry import CLASSES
from coiterate.planner.program import loops as p

SIZE = 48


class Rig:
    """A compressed level under a loop of parents.

    Beside a stream goes what it should give: for each parent, `(coordinate, start, end)` lanes.
    """

    def __init__(self, capacity, wide, stored, scattered):
        self.sketch, self.stored = Sketch(capacity, wide), stored
        self.rng = np.random.default_rng(capacity)
        near = [0, 1, capacity - 1, capacity, capacity + 1, 2 * capacity, 2 * capacity + 1, SIZE]
        self.lengths = [0] * (capacity + 1) + [*itertools.chain(*itertools.product(near, near))]
        self.lengths += [0] * (capacity + 1)
        self.rows = self.sketch.universal(self.sketch.root, len(self.lengths))
        self.row = self.parents = self.sketch.linear(self.rows, scale=1)
        self.chosen = np.arange(len(self.lengths))
        self.present = np.ones(len(self.lengths), bool)
        if scattered:
            self.chosen = self.rng.choice(self.chosen, len(self.chosen))
            self.present = self.rng.random(len(self.chosen)) < 0.9
            self.parents = self.sketch.load(self.sketch.where(self.row, self.present), self.chosen)

    def level(self, runs=(1,)):
        """Each coordinate is stored as many times as one of `runs`."""
        coordinates, positions, fibers = [], [0], []
        for length in self.lengths:
            fibers.append([])
            for c in np.sort(self.rng.choice(SIZE, length, replace=False)).tolist():
                start = len(coordinates)
                coordinates += [c] * self.rng.choice(runs)
                fibers[-1].append((c, start, len(coordinates)))
            positions.append(len(coordinates))
        arrays = np.array(positions, self.stored), np.array(coordinates, self.stored)
        self.positions = np.arange(len(coordinates))
        operand = self.sketch.operand(Operand((arrays,), self.positions))
        unique, size = runs == (1,), self.sketch.size(SIZE)
        stream = p.Trivial(
            p.Fibers("A", operand, 0, "compressed", size, self.parents, None, unique)
        )
        lanes = [fibers[n] if on else [] for n, on in zip(self.chosen, self.present, strict=True)]
        return (stream if unique else p.Dedup(stream)), lanes

    def sliced(self, stream, lanes, offset, step, size):
        wrapped = p.Sliced(stream, *map(self.sketch.size, (offset, step, size)))
        return wrapped, [kept(fiber, offset, step, size) for fiber in lanes]

    def padded(self, stream, lanes, before):
        shifted = [[(c + before, *run) for c, *run in fiber] for fiber in lanes]
        return p.Padded(stream, self.sketch.size(before)), shifted

    def offsets(self, varying):
        offsets = self.rng.integers(-6, SIZE + 6, len(self.lengths))
        if varying:
            return self.sketch.load(self.row, offsets), offsets.tolist()
        column = p.Linear(self.rows, INT64, self.sketch.size(SIZE // 2), None, None, ())
        return column, [SIZE // 2] * len(offsets)

    def read(self, stream, with_runs):
        sketch, loop = self.sketch, p.Loop("c", self.rows, stream)
        columns = [p.Expand(loop, INT64, self.row), sketch.linear(loop, scale=1)]
        if with_runs:
            position = p.Position(loop, INT64, 0)
            columns += [position, p.RunEnd(loop, INT64, position)]
        arguments = sketch.capacity, sketch.wide, sketch.operands, tuple(sketch.sizes)
        builder = Builder(CLASSES, sketch.control, *arguments, sketch.constants)
        blocks = list(Reader(builder, (self.rows, loop), tuple(columns)))
        assert all(len(block[0]) <= sketch.capacity for block in blocks)
        return [lane for block in blocks for lane in zip(*block, strict=True)]

    def scattered_starts(self, stream):
        """The same lanes as a sink sees them, which may read coordinates where they are stored."""
        sketch, loop = self.sketch, p.Loop("c", self.rows, stream)
        place = sketch.linear(loop, sketch.times(self.row, 2 * SIZE), 1)
        term = p.Term(sketch.load(p.Position(loop, INT64, 0), self.positions + 1.0), None)
        folding = p.Folding(np.add, np.dtype(float), sketch.constant(0, float), True)
        sink = p.Scatter((self.rows, loop), place, folding, term)
        result = sketch.run(sink, np.zeros((len(self.lengths), 2 * SIZE)))
        return [(n, c, result[n, c] - 1) for n, c in np.argwhere(result).tolist()]

    def check(self, stream, lanes):
        expected = [(n, *lane) for n, fiber in enumerate(lanes) for lane in fiber]
        assert self.read(stream, True) == expected
        self.sketch.control = Control(1 << 40)
        assert self.scattered_starts(stream) == [lane[:3] for lane in expected]


def kept(fiber, offset, step, size):
    runs = {c: run for c, *run in fiber}
    return [(c, *runs[offset + step * c]) for c in range(size) if offset + step * c in runs]


@pytest.fixture(
    params=[
        (2, False, np.int32, False),
        (2, True, np.int64, True),
        (3, True, np.int32, False),
        (4, False, np.int32, True),
        (5, False, np.int64, True),
        (7, True, np.int64, False),
        (16, False, np.int32, False),
    ],
    ids=lambda param: f"{param[0]}-lanes-{'scattered' if param[3] else 'adjacent'}",
)
def rig(request):
    return Rig(*request.param)


RUNS = pytest.mark.parametrize("runs", [(1,), (1, 2, 5)], ids=["unique", "nonunique"])
SLICES = [(0, 1, SIZE), (5, 1, 30), (1, 2, 24), (2, 3, 9), (0, 12, 4), (7, 1, 1), (7, 1, 0)]
SLICES += [(SIZE - 1, -1, SIZE), (40, -1, 22), (46, -2, 20), (45, -3, 16), (47, -20, 3)]


def test_trivial(rig):
    rig.check(*rig.level())


def test_dedup(rig):
    rig.check(*rig.level(runs=(1, 1, 2, 3, 31, 32, 33, 70)))


@RUNS
def test_sliced(rig, runs):
    level = rig.level(runs)
    for piece in SLICES:
        rig.check(*rig.sliced(*level, *piece))


@RUNS
def test_a_slice_of_a_slice(rig, runs):
    level = rig.level(runs)
    for step in 1, 2, -1, -2:
        inner = rig.sliced(*level, 3 if step > 0 else 44, step, 20)
        for piece in (2, 1, 15), (1, 3, 6), (19, -1, 20), (18, -3, 5):
            rig.check(*rig.sliced(*inner, *piece))


@RUNS
def test_padded(rig, runs):
    level = rig.level(runs)
    for before in 0, 1, 17:
        padded = rig.padded(*level, before)
        rig.check(*padded)
        rig.check(*rig.sliced(*padded, SIZE + 19, -2, 34))
        rig.check(*rig.padded(*rig.sliced(*level, 45, -3, 16), before))


@RUNS
@pytest.mark.parametrize("varying", [False, True])
def test_subsection_traversal(rig, runs, varying):
    level = rig.level(runs)
    for stream, lanes in level, rig.padded(*rig.sliced(*level, 45, -1, 40), 2):
        column, offsets = rig.offsets(varying)
        for step, size in (1, 3), (1, 20), (2, 9), (-1, 12), (-3, 5):
            sizes = map(rig.sketch.size, (step, size))
            inside = [kept(f, at, step, size) for f, at in zip(lanes, offsets, strict=True)]
            rig.check(p.SubsectionTraversal(stream, column, *sizes), inside)


@RUNS
@pytest.mark.parametrize("varying", [False, True])
def test_nonempty_subsection(rig, runs, varying):
    level = rig.level(runs)
    for stream, lanes in level, rig.padded(*rig.sliced(*level, 45, -1, 40), 2):
        column, offsets = rig.offsets(varying)
        for step, size, width in (1, 40, 1), (1, 40, 3), (1, 30, 19), (2, 20, 3), (5, 9, 2):
            for signed in step, -step:
                sizes = map(rig.sketch.size, (signed, size, width))
                expected = [
                    (n, window)
                    for n, (fiber, offset) in enumerate(zip(lanes, offsets, strict=True))
                    for window in range(size)
                    if any(0 <= lane[0] - offset - signed * window < width for lane in fiber)
                ]
                assert rig.read(p.NonEmptySubsection(stream, column, *sizes), False) == expected


def scattered_matrix(format, size=1000):
    coords = np.random.default_rng(0).integers(0, size, (2, 20 * size))
    return co.from_coords(coords, np.ones(coords.shape[1]), (size, size), format)


@pytest.mark.parametrize(
    ("iterator", "make"),
    [
        ("trivial(", lambda: scattered_matrix("csr")),
        ("dedup(trivial(", lambda: scattered_matrix("coo")),
        ("sliced(trivial(", lambda: scattered_matrix("csr")[:, ::-2]),
        ("padded(trivial(", lambda: co.pad(scattered_matrix("csr"), 1)),
        ("padded(sliced(dedup(trivial(", lambda: co.pad(scattered_matrix("coo")[5:], 1)),
    ],
)
def test_plans_walk_formats_and_views_in_place(iterator, make):
    A = make()
    x = np.arange(A.shape[1], dtype=float)
    plan = co.plan("y[i] = A[i,j] * x[j]", A=A, x=x)
    assert iterator in plan.explain()
    np.testing.assert_array_equal(plan(A=A, x=x), A.toarray() @ x)


def test_a_plan_uses_the_subsection_pair():
    x = co.from_coords([[0, 5, 6, 10**8]], [1.0, 2, 3, 4], (10**9,), "compressed")
    kernel = np.array([1.0, 10, 100])
    plan = co.plan("y[i] = x[i+p] * k[p]", x=x, k=kernel, y="compressed").with_order("i", "p")
    assert "non-empty subsection(" in plan.explain()
    assert "subsection traversal(" in plan.explain()
    coords, values = plan(x=x, k=kernel).to_coords()
    assert coords[0].tolist() == [0, 3, 4, 5, 6, 10**8 - 2, 10**8 - 1, 10**8]
    assert values.tolist() == [1, 200, 320, 32, 3, 400, 40, 4]
