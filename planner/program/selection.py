"""The parts of a program that keep the best few lanes of each fiber."""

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

    Of equals the lowest coordinate is greatest. With a `background`, the first coordinate that a
    non-empty fiber lacks competes too, with that value.
    """

    inner: Values
    count: ConstantSlot
    nan_wins: bool
    ordered: bool  # whether the inner lanes come in order of coordinate
    background: Column | None  # in the loop above
    extent: SizeSlot
