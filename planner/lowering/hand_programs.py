"""The programs behind iterating by hand: the loops of a plan, with no sink."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.tensor_info import AxisKind
from coiterate.planner.formats.levels import Axis, Level
from coiterate.planner.lowering.iterators import through_view, walk_of
from coiterate.planner.program import loops as program
from coiterate.planner.program.loops import Column, Loop, Stream

INTEGER = np.dtype(np.int64)
N_ARGUMENTS = 3  # of each space: its parent's position, that run's end, and its window's offset
POSITION, END, OFFSET = range(N_ARGUMENTS)


class StoredLevel(NamedTuple):
    number: int
    form: Level
    unique: bool
    size: int
    axis: Axis
    stride: int | None  # in an array, whose positions are flat indices in C order

    @property
    def dense(self) -> bool:
        return self.form.dense


class ShownLevel(NamedTuple):
    """A level that a view shows, with the levels around it that integer indices have fixed."""

    above: tuple[StoredLevel, ...]
    own: StoredLevel
    below: tuple[StoredLevel, ...]


class SpaceShape(NamedTuple):
    """All of a space but its buffers and its arguments."""

    levels: tuple[ShownLevel, ...]
    shape: tuple[int, ...]
    windowed: bool


class HandProgram(NamedTuple):
    """`sizes` follow the spaces' arguments."""

    loops: tuple[Loop, ...]
    columns: tuple[Column, ...]
    sizes: tuple[int, ...]


class _Run(NamedTuple):
    position: Column
    end: Column  # past the equal coordinates of a nonunique level


@lru_cache(maxsize=256)
def joined(outlines: tuple[SpaceShape, ...], cases: tuple[frozenset[int], ...]) -> HandProgram:
    """Where some case is wholly present: each level's coordinate, then each space's run."""
    writer = _Writer(outlines)
    least: list[frozenset[int]] = []
    for case in sorted(cases, key=len):
        if not any(other <= case for other in least):
            least.append(case)
    loop, runs = writer.root, [writer.parent(space) for space in range(len(outlines))]
    loops: list[Loop] = []
    coordinates: list[Column] = []
    for depth, extent in enumerate(outlines[0].shape):
        source: Stream = program.Universal(writer.size(extent))
        if least[0]:
            streams = [[writer.stream(n, depth, runs[n]) for n in sorted(case)] for case in least]
            source = writer.join([writer.join(s, False, extent) for s in streams], True, extent)
        loop = Loop("", loop, source)
        loops.append(loop)
        coordinates = [_expanded(column, loop) for column in coordinates]
        coordinates.append(writer.coordinate(loop))
        runs = [writer.found(n, depth, run, loop, least == [{n}]) for n, run in enumerate(runs)]
    columns = (*coordinates, *(column for run in runs for column in run))
    return HandProgram(tuple(loops), columns, tuple(writer.sizes))


@lru_cache(maxsize=256)
def nonempty_windows(outline: SpaceShape, width: int, stride: int, count: int) -> HandProgram:
    """The numbers of the windows that hold an entry."""
    writer = _Writer((outline,))
    entries = writer.stream(0, 0, writer.parent(0))
    zero = _constant(writer.root, writer.size(0))
    sizes = map(writer.size, (stride, count, width))
    loop = Loop("", writer.root, program.NonEmptySubsection(entries, zero, *sizes))
    return HandProgram((loop,), (writer.coordinate(loop),), tuple(writer.sizes))


def _constant(loop: Loop, slot: int) -> Column:
    return program.Linear(loop, INTEGER, slot, None, None, ())


def _expanded(column: Column, loop: Loop) -> Column:
    return program.Expand(loop, INTEGER, column)


def _run_at(position: Column) -> _Run:
    return _Run(position, program.RunEnd(position.loop, INTEGER, position))


class _Writer:
    """Space `n` reads operand `n`."""

    def __init__(self, outlines: tuple[SpaceShape, ...]) -> None:
        self.outlines, self.root = outlines, Loop("", None, None)
        self.sizes: list[int] = []

    def size(self, value: int) -> int:
        # Positions wrap around in the runtime, so their coefficients may too.
        self.sizes.append((value + 2**63) % 2**64 - 2**63)
        return N_ARGUMENTS * len(self.outlines) + len(self.sizes) - 1

    def linear(self, constant: int, *terms: tuple[Column, int]) -> Column:
        slots = tuple((column, self.size(factor)) for column, factor in terms)
        return program.Linear(terms[0][0].loop, INTEGER, self.size(constant), None, None, slots)

    def coordinate(self, loop: Loop, offset: int | None = None) -> Column:
        constant = self.size(0) if offset is None else offset
        return program.Linear(loop, INTEGER, constant, None, self.size(1), ())

    def parent(self, space: int) -> _Run:
        run = _Run(*(_constant(self.root, N_ARGUMENTS * space + n) for n in (POSITION, END)))
        return self.fixed(space, self.outlines[space].levels[0].above, run)

    def join(self, streams: Sequence[Stream], union: bool, extent: int) -> Stream:
        if len(streams) == 1:
            return streams[0]
        half = len(streams) // 2
        left, right = (self.join(part, union, extent) for part in (streams[:half], streams[half:]))
        return program.Join(left, right, union, self.size(extent))

    def stream(self, space: int, depth: int, parent: _Run) -> Stream:
        """The coordinates that a space has at one of its levels, and no others."""
        outline, outer = self.outlines[space], parent.position.loop
        _, level, below = outline.levels[depth]
        stream = self.iterator(space, level, parent)
        if below:
            loop = Loop("", outer, stream)
            run = self.located(space, level, parent, self.coordinate(loop))
            stream = program.Values(self.fixed(space, below, run).position)
        if outline.windowed:
            offsets = _constant(outer, N_ARGUMENTS * space + OFFSET)
            width = self.size(outline.shape[0])
            stream = program.SubsectionTraversal(stream, offsets, self.size(1), width)
        return stream

    def iterator(self, space: int, level: StoredLevel, parent: _Run) -> Stream:
        axis = level.axis
        stream: Stream
        if level.dense:
            exists = program.IsPresent(parent.position.loop, np.dtype(bool), parent.position)
            stream = program.Gated(program.Universal(self.size(axis.length)), exists)
        else:
            stream = walk_of(self.fibers(space, level, parent))
        sliced = not level.dense and axis[:3] != (0, 1, level.size)
        return through_view(stream, AxisKind(sliced, axis.before > 0), axis[:4], self.size)

    def fibers(self, space: int, level: StoredLevel, parent: _Run) -> program.Fibers:
        ends = parent.end if level.form.singleton else None
        size = self.size(level.size)
        return program.Fibers(
            "", space, level.number, level.form.type, size, parent.position, ends, level.unique
        )

    def found(self, space: int, depth: int, parent: _Run, loop: Loop, drives: bool) -> _Run:
        """A space's run for each lane. The one that alone `drives` need not be searched."""
        outline = self.outlines[space]
        _, level, below = outline.levels[depth]
        if drives and not (level.dense or below):
            return _run_at(program.Position(loop, INTEGER, 0))
        shown = self.coordinate(loop, N_ARGUMENTS * space + OFFSET if outline.windowed else None)
        return self.fixed(space, below, self.located(space, level, parent, shown))

    def fixed(self, space: int, levels: tuple[StoredLevel, ...], run: _Run) -> _Run:
        for level in levels:
            run = self.located(space, level, run, _constant(run.position.loop, self.size(0)))
        return run

    def located(self, space: int, level: StoredLevel, parent: _Run, shown: Column) -> _Run:
        """The child of `parent` at a coordinate of the view."""
        axis, loop = level.axis, shown.loop
        if parent.position.loop is not loop:
            parent = _Run(*(_expanded(column, loop) for column in parent))
        terms = [(shown, axis.step)]
        if axis.length != axis.size:
            low, high = self.size(axis.before), self.size(axis.before + axis.length)
            terms.append((program.Inside(loop, INTEGER, shown, low, high), 1))
        stored = self.linear(axis.start - axis.step * axis.before, *terms)
        if not level.dense:
            return _run_at(program.Locate(loop, INTEGER, self.fibers(space, level, parent), stored))
        by_parent, by_child = (level.size, 1) if level.stride is None else (1, level.stride)
        return _run_at(self.linear(0, (parent.position, by_parent), (stored, by_child)))
