"""The parts that record a loop's lanes, and those that give the same lanes again.

A replayed loop has no coordinates. Its lanes are numbered from 0, which its `Position` gives, and
all that was recorded of them lies in arrays by those numbers.
"""

from coiterate.planner.program.loops import (
    Column,
    ConstantSlot,
    Load,
    Reduce,
    Sink,
    SizeSlot,
    Stream,
    TensorSlot,
)
from coiterate.planner.records import record

SLICE = 8  # how many fibers lie side by side in a slice
RANKED = 64  # lanes, for each of which a recording that is counted through keeps one count


@record
class CountLanes(Sink):
    """Writes how many lanes the last loop has had, after each of its parents."""

    most_lanes: SizeSlot  # past which it raises OverflowError


@record
class ListValues(Sink):
    """Writes a column's value in every lane of the last loop.

    An int64 column may be written as int32. A value that is negative or does not fit then raises
    OverflowError.
    """

    column: Column


@record
class Replayed(Stream):
    """Under the root: `n_lanes` lanes. Tasks and blocks take them a whole slice at a time."""

    n_lanes: SizeSlot


@record
class ReplayedFibers(Stream):
    """The recorded lanes under each lane of a replayed loop.

    The first `n_sliced` fibers lie in slices: the first lane of each of eight fibers, then the
    second of each, and so on up to the longest. A shorter fiber repeats its last lane as padding.
    The other fibers follow, end to end.

        fibers a, b of lengths 2, 3, in a slice of two  ->  a0 b0  a1 b1  a1 b2
    """

    n_sliced: SizeSlot
    starts: TensorSlot  # the first lane of each eight fibers
    lengths: TensorSlot  # of the sliced fibers, as bytes
    offsets: TensorSlot  # the first lane of each of the other fibers


@record
class ReplayedSubset(Stream):
    """One lane under each flagged lane of a replayed loop, all of a block's in one segment.

    So only a column that is the same in every lane may be expanded into it.
    """

    flags: TensorSlot
    ranks: TensorSlot  # how many flags are set before each `RANKED` lanes


@record
class SpreadBack(Column):
    """The values of `body`, a column of a `ReplayedSubset`, and `fill` in the other lanes."""

    body: Column
    fill: ConstantSlot
    is_fill_present: bool


@record
class RecordedIntegers(Column):
    """Integers from 0 up, kept as int32, or with `bases`, as 16-bit gaps (`kernels/slices.h`)."""

    integers: TensorSlot
    bases: TensorSlot | None = None
    ranks: TensorSlot | None = None  # how many eights of gaps come before each `RANKED` lanes


@record
class RecordedLoad(Load):
    """Loads items of 4 or 8 bytes at `RecordedIntegers`, which it reads as they are kept."""


@record
class Flagged(Column):
    """The argument's values, present where a column of bools is true."""

    argument: Column
    flags: Column


@record
class SliceExpand(Column):
    """As `Expand`, in a loop whose fibers may lie in slices."""

    outer: Column


@record
class SliceReduce(Reduce):
    """As `Reduce`, over a loop whose fibers may lie in slices. Its body is never absent."""
