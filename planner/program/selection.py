"""The parts of a program that keep the best few lanes of each fiber, or sort them."""

from coiterate.planner.program.loops import (
    Column,
    ConstantSlot,
    Drained,
    SizeSlot,
    Stream,
    Values,
)
from coiterate.planner.records import record


@record
class DrainedUnsorted(Drained):
    """A workspace's entries in any order."""


@record
class Best(Stream):
    """The `count` greatest of each parent's lanes, carrying their values.

    Of equals the lowest coordinate is greatest. With a `background`, the coordinates that a
    non-empty fiber lacks compete too, with that value.
    """

    inner: Values
    count: ConstantSlot
    nan_wins: bool
    ordered: bool  # whether the inner lanes come in order of coordinate
    background: Column | None  # in the loop above
    extent: SizeSlot


@record
class Sorted(Best):
    """The lanes of `count` ranks from `first` on, least first, whose coordinates count from 0.

    With `nan_wins`, a fiber that holds a NaN has one at every rank.
    """

    first: ConstantSlot
    gives_coordinates: bool  # it carries each lane's inner coordinate, in place of its value
    gives_absent: bool  # or else it leaves out the ranks of the coordinates that a fiber lacks
