"""How a tensor is stored and viewed, without its buffers."""

from enum import StrEnum
from typing import NamedTuple, TypeAlias


class LevelType(StrEnum):
    """How a level stores its coordinates, by MLIR's names."""

    DENSE = "dense"
    BATCH = "batch"
    COMPRESSED = "compressed"
    LOOSE_COMPRESSED = "loose_compressed"
    SINGLETON = "singleton"
    STRUCTURED = "structured"
    TILED = "tiled"  # no format has it: it is how the planner sees the rows of blocks


STORED_TYPES = tuple(kind for kind in LevelType if kind is not LevelType.TILED)


_N_POSITIONS = {LevelType.COMPRESSED: 1, LevelType.LOOSE_COMPRESSED: 2}


class Level(NamedTuple):
    """One level of storage: a whole dimension, or its `floordiv` or `mod` part."""

    dimension: int
    type: LevelType
    unique: bool = True
    ordered: bool = True
    floordiv: int | None = None
    mod: int | None = None
    structure: tuple[int, int] | None = None  # the n and m of structured[n, m]

    @property
    def dense(self) -> bool:
        """Whether every parent has every coordinate, so that none is stored."""
        return self.type in (LevelType.DENSE, LevelType.BATCH)

    @property
    def n_positions(self) -> int:
        """How many positions it stores for a fiber: its start, its start and end, or none."""
        return _N_POSITIONS.get(self.type, 0)

    @property
    def contiguous(self) -> bool:
        """Whether it stores each fiber's start, which is also where the one before ends."""
        return self.n_positions == 1

    @property
    def loose(self) -> bool:
        """Whether its fibers may lie anywhere, with unused positions between them."""
        return self.n_positions == 2

    @property
    def singleton(self) -> bool:
        """Whether it has one coordinate for each parent, at the parent's own position."""
        return self.type is LevelType.SINGLETON

    @property
    def blocked(self) -> bool:
        """Whether it is only one part of a dimension that is split into blocks."""
        return self.floordiv is not None or self.mod is not None


Layout: TypeAlias = tuple[Level, ...]
"""A format at a known rank: its levels, outermost first."""


class Axis(NamedTuple):
    """A view of one stored dimension. Any chain of slices and pads comes down to this form.

    It shows `before` absent coordinates, the stored coordinates `start + step * c` for
    `c < length`, then `after` absent ones. An integer index leaves an axis of size 1 that is
    `dropped` from the shape; its `length` is 0 if the index fell in padding.
    """

    start: int
    step: int
    length: int
    before: int = 0
    after: int = 0
    dropped: bool = False

    @property
    def size(self) -> int:
        """The extent that the view shows, padding included."""
        return self.before + self.length + self.after
