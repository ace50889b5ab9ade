"""The programs behind iterating by hand: the loops of a plan, with no sink."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.tensor_info import AxisKind
from coiterate.planner.formats.levels import Axis, Level
from coiterate.planner.lowering.iterators import through_view, walk_of
from coiterate.planner.program import loops as program
from coiterate.planner.program.loops import Column, Loop, SizeSlot, Stream, TensorSlot

INTEGER = np.dtype(np.int64)
N_ARGUMENTS = 3  # of each space: its parent's position, that run's end, and its window's offset
POSITION, END, OFFSET = range(N_ARGUMENTS)


class StoredLevel(NamedTuple):
    """One level of a tensor, with the view of its dimension."""

    number: int
    form: Level
    unique: bool
    size: int
    axis: Axis
    stride: int | None  # in an array, whose positions are flat indices in C order

    @property
    def dense(self) -> bool:
        """Whether it stores no coordinates."""
        return self.form.dense


class ShownLevel(NamedTuple):
    """A level that a view shows, with the levels around it that integer indices have fixed."""

    above: tuple[StoredLevel, ...]
    own: StoredLevel
    below: tuple[StoredLevel, ...]


class SpaceShape(NamedTuple):
    """All that a program depends on in a space: everything but its buffers and positions."""

    levels: tuple[ShownLevel, ...]
    shape: tuple[int, ...]
    windowed: bool


class HandProgram(NamedTuple):
    """Loops and the columns to hand out. `sizes` are the arguments after the spaces' own."""

    loops: tuple[Loop, ...]
    columns: tuple[Column, ...]
    sizes: tuple[int, ...]


class _Run(NamedTuple):
    """The positions in a level that have the coordinate of one lane."""

    position: Column
    end: Column  # past the equal coordinates of a nonunique level


@lru_cache(maxsize=256)
def join_program(
    outlines: tuple[SpaceShape, ...], cases: tuple[frozenset[int], ...]
) -> HandProgram:
    """Builds loops over the coordinates at which all the spaces of some case are present.

    Its columns are each level's coordinate, and then the start and end of each space's run.
    """
    writer = _Writer(outlines)
    least: list[frozenset[int]] = []
    for case in sorted(cases, key=len):
        if not any(other <= case for other in least):
            least.append(case)
    loop, runs = writer.root, [writer.first_run(space) for space in range(len(outlines))]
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
        runs = [
            writer.run_of_lanes(n, depth, run, loop, least == [{n}]) for n, run in enumerate(runs)
        ]
    columns = (*coordinates, *(column for run in runs for column in run))
    return HandProgram(tuple(loops), columns, tuple(writer.sizes))


@lru_cache(maxsize=256)
def windows_program(outline: SpaceShape, width: int, stride: int, count: int) -> HandProgram:
    """Builds a loop over the numbers of the windows that hold an entry."""
    writer = _Writer((outline,))
    entries = writer.stream(0, 0, writer.first_run(0))
    zero = _constant(writer.root, writer.size(0))
    sizes = map(writer.size, (stride, count, width))
    loop = Loop("", writer.root, program.NonEmptySubsection(entries, zero, *sizes))
    return HandProgram((loop,), (writer.coordinate(loop),), tuple(writer.sizes))


def _constant(loop: Loop, slot: int) -> Column:
    """Builds a column that has one integer argument in every lane."""
    return program.Linear(loop, INTEGER, SizeSlot(slot), None, None, ())


def _expanded(column: Column, loop: Loop) -> Column:
    """Repeats a column of the loop above for each lane of this one."""
    return program.Expand(loop, INTEGER, column)


def _run_at(position: Column) -> _Run:
    """Gives the run of equal coordinates that starts at a position."""
    return _Run(position, program.RunEnd(position.loop, INTEGER, position))


class _Writer:
    """Builds the parts of one program, in which space number `n` reads operand `n`."""

    def __init__(self, outlines: tuple[SpaceShape, ...]) -> None:
        self.outlines, self.root = outlines, Loop("", None, None)
        self.sizes: list[int] = []

    def size(self, value: int) -> SizeSlot:
        """Adds an integer argument, and gives its slot."""
        # Positions wrap around in the runtime, so their coefficients may too.
        self.sizes.append((value + 2**63) % 2**64 - 2**63)
        return SizeSlot(N_ARGUMENTS * len(self.outlines) + len(self.sizes) - 1)

    def linear(self, constant: int, *terms: tuple[Column, int]) -> Column:
        """Builds a constant plus some columns, each times its factor."""
        slots = tuple((column, self.size(factor)) for column, factor in terms)
        return program.Linear(terms[0][0].loop, INTEGER, self.size(constant), None, None, slots)

    def coordinate(self, loop: Loop, offset: int | None = None) -> Column:
        """Builds the column of a loop's coordinates, plus the argument in the slot `offset`."""
        constant = self.size(0) if offset is None else SizeSlot(offset)
        return program.Linear(loop, INTEGER, constant, None, self.size(1), ())

    def first_run(self, space: int) -> _Run:
        """Gives the run that is the parent of a space's first level."""
        run = _Run(*(_constant(self.root, N_ARGUMENTS * space + n) for n in (POSITION, END)))
        return self.descend(space, self.outlines[space].levels[0].above, run)

    def join(self, streams: Sequence[Stream], union: bool, extent: int) -> Stream:
        """Builds the union or the intersection of the streams, as a balanced tree."""
        if len(streams) == 1:
            return streams[0]
        half = len(streams) // 2
        left, right = (self.join(part, union, extent) for part in (streams[:half], streams[half:]))
        return program.Join(left, right, union, self.size(extent))

    def stream(self, space: int, depth: int, parent: _Run) -> Stream:
        """Builds the stream of exactly those coordinates that a space has at one level."""
        outline, outer = self.outlines[space], parent.position.loop
        _, level, below = outline.levels[depth]
        stream = self.iterator(space, level, parent)
        if below:
            loop = Loop("", outer, stream)
            run = self.locate(space, level, parent, self.coordinate(loop))
            stream = program.Values(self.descend(space, below, run).position)
        if outline.windowed:
            offsets = _constant(outer, N_ARGUMENTS * space + OFFSET)
            width = self.size(outline.shape[0])
            stream = program.SubsectionTraversal(stream, offsets, self.size(1), width)
        return stream

    def iterator(self, space: int, level: StoredLevel, parent: _Run) -> Stream:
        """Builds the walk of a level under a parent, as its view shows it."""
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
        """Describes the fibers of a sparse level under a parent's run."""
        ends = parent.end if level.form.singleton else None
        operand, size = TensorSlot(space), self.size(level.size)
        return program.Fibers(
            "", operand, level.number, level.form.type, size, parent.position, ends, level.unique
        )

    def run_of_lanes(self, space: int, depth: int, parent: _Run, loop: Loop, drives: bool) -> _Run:
        """Finds a space's run for each lane, by a search unless it alone `drives` the loop."""
        outline = self.outlines[space]
        _, level, below = outline.levels[depth]
        if drives and not (level.dense or below):
            return _run_at(program.Position(loop, INTEGER, 0))
        shown = self.coordinate(loop, N_ARGUMENTS * space + OFFSET if outline.windowed else None)
        return self.descend(space, below, self.locate(space, level, parent, shown))

    def descend(self, space: int, levels: tuple[StoredLevel, ...], run: _Run) -> _Run:
        """Goes down through levels whose coordinates integer indices have fixed."""
        for level in levels:
            run = self.locate(space, level, run, _constant(run.position.loop, self.size(0)))
        return run

    def locate(self, space: int, level: StoredLevel, parent: _Run, shown: Column) -> _Run:
        """Finds the child of `parent` at a coordinate of the view."""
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
