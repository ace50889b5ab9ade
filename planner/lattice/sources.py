"""The ways in which a loop can get its lanes.

A source gives at least the lanes where a node is present. An operand that is no part of the source
is looked up in each lane.
"""

from typing import NamedTuple, TypeAlias

from coiterate.planner.algebra.expressions import Between, Fold, Map, Node, Read, is_equality
from coiterate.planner.records import record

OuterIndices: TypeAlias = tuple[str, ...]
"""The indices of the loops around a place, outermost first."""


class Nest(NamedTuple):
    """Loops, one inside another, whose lanes are at least those where `body` is present."""

    body: Node
    indices: OuterIndices
    fold: Fold | None = None  # if it combines the lanes, so that their order may not matter


@record
class LaneSource:
    """A source of lanes, with estimates for one lane of the loop above."""

    fanout: float  # the lanes that it gives
    work: float  # the nanoseconds that it takes
    carried: tuple[Node, ...]  # the reads and folds whose positions or values come with the lanes


@record
class AllCoordinates(LaneSource):
    """Every coordinate below the index's extent."""


@record
class Iterate(LaneSource):
    """A walk of one stored level."""

    read: Read
    level: int
    window: tuple[str, ...]  # the subscript's indices whose loops come later, as `p` in `I[i+p]`


@record
class Sorted(Iterate):
    """A walk of an unsorted level that sorts each fiber, and adds its duplicates."""


@record
class Bounded(LaneSource):
    """The interval of coordinates that comparisons of indices allow."""

    relations: tuple[Between, ...]


@record
class Occupied(LaneSource):
    """The coordinates of a dense first level that have an entry under them."""

    read: Read


@record
class Project(LaneSource):
    """The coordinates of a level under all the fibers in a window of the levels above."""

    read: Read
    through: tuple[str, ...]  # the indices that run over that window


@record
class Drain(LaneSource):
    """What a fold has scattered into its workspace, in order."""

    fold: Fold


@record
class Gate(LaneSource):
    """Another source's lanes, under only those parents where a node is present."""

    node: Node
    inner: LaneSource


@record
class Merge(LaneSource):
    """The union or the intersection of two sources, by stepping through both."""

    left: LaneSource
    right: LaneSource
    union: bool
    node: Map | None  # set if the lanes carry the values of its two arguments


@record
class Lookup(LaneSource):
    """The lanes of one walk whose coordinates are in another's fiber, which a table holds."""

    inner: Iterate
    table: Iterate


def ungated(source: LaneSource) -> LaneSource:
    """Gives the source that produces the lanes, under any gates that skip some parents."""
    while isinstance(source, Gate):
        source = source.inner
    return source


def has_one_lane(source: LaneSource) -> bool:
    """Tells whether an equality gives each parent its one coordinate, as a subscript `g[e]` does.

    The lanes are then their parents again, and the loop adds only a column of coordinates.
    """
    return isinstance(source, Bounded) and any(map(is_equality, source.carried))


def includes(whole: LaneSource, part: LaneSource) -> bool:
    """Tells whether one source has all the lanes of another, since both walk the same fibers."""
    if isinstance(part, Merge):
        return (all if part.union else any)(includes(whole, one) for one in (part.left, part.right))
    if isinstance(whole, Merge):
        # A side that carries a value drops the lanes where that value is absent.
        keeps_all = whole.union and whole.node is None
        return keeps_all and (includes(whole.left, part) or includes(whole.right, part))
    return isinstance(part, Iterate) and walks_level(whole, part.read, part.level)


def walks_level(source: LaneSource, read: Read, level: int) -> bool:
    """Tells whether a source is just a walk of the fibers that a read has in one level."""
    return (
        isinstance(source, Iterate)
        and source.read.source is read.source
        and source.level == level
        and source.read.by_level[: level + 1] == read.by_level[: level + 1]
    )
