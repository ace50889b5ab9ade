"""How a tensor is stored and viewed, without its buffers."""

from enum import StrEnum
from typing import NamedTuple, TypeAlias


class LevelType(StrEnum):
    DENSE = "dense"
    BATCH = "batch"
    COMPRESSED = "compressed"
    LOOSE_COMPRESSED = "loose_compressed"
    SINGLETON = "singleton"
    STRUCTURED = "structured"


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
        return self.type in (LevelType.DENSE, LevelType.BATCH)

    @property
    def blocked(self) -> bool:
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
        return self.before + self.length + self.after
