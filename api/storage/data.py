"""The validated buffers behind a Tensor."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

from coiterate.planner.formats.levels import Layout
from coiterate.planner.records import record

Array: TypeAlias = NDArray[Any]
LevelBuffers: TypeAlias = tuple[Array | None, Array | None]
"""A level's positions and coordinates: each contiguous, aligned, native int32 or int64."""


@record
class Storage:
    """Buffers that the runtime may read unchecked.

    `values` is aligned and in native byte order. Where every level is dense and none is blocked,
    it is an array of `shape` whose strides are any multiples of its item size. Otherwise it is
    flat and contiguous.

    `canonical` is what the buffers were seen to be, whatever the levels declare: in every fiber
    of a sparse level, the coordinates (as tuples with those of the singleton levels that follow)
    strictly increase, and the level's own do unless it is declared nonunique.
    """

    layout: Layout
    shape: tuple[int, ...]
    levels: tuple[LevelBuffers, ...]
    values: Array
    canonical: bool
