"""Stacks the iterators that show one level's stored coordinates as those of a loop's index."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from coiterate.planner.algebra.expressions import Read
from coiterate.planner.algebra.tensor_info import AxisKind
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.lattice.sources import Iterate
from coiterate.planner.lowering.positions import POSITION, Place, Positions, Scope, Slots, place_of
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import literal
from coiterate.planner.program.sizes import ONE, ZERO, extent_of, fixed

_Size = TypeVar("_Size")


def walk_of(fibers: program.Fibers) -> program.Trivial | program.Dedup:
    """Builds the iterator that gives each coordinate of a level's fibers once."""
    trivial = program.Trivial(fibers)
    return trivial if fibers.unique else program.Dedup(trivial)


def through_view(
    stream: program.Stream,
    kind: AxisKind,
    axis: Sequence[_Size],
    slot: Callable[[_Size], program.SizeSlot],
) -> program.Stream:
    """Wraps a walk in a view's slice and padding. `axis` is its start, step, length and before."""
    start, step, length, before = axis
    if kind.sliced:
        stream = program.Sliced(stream, slot(start), slot(step), slot(length))
    return program.Padded(stream, slot(before)) if kind.padded else stream


def _stored_coordinates(
    read: Read, level: int, scope: Scope, positions: Positions
) -> program.Stream:
    """Builds the iterator that gives a level's coordinates as they are stored."""
    walk: program.Trivial | program.Dedup | program.Tiled
    if read.source.tiling is not None:
        walk = program.Tiled(positions.tiled_fibers(read, scope))
    else:
        walk = walk_of(positions.fibers(read, level, scope))
    if read.source.ordered or isinstance(walk, program.Dedup):
        return walk
    return program.Unsorted(walk, walk.fibers.size)


def iterator(
    source: Iterate, index: str, scope: Scope, positions: Positions, is_covered: bool
) -> program.Stream:
    """Builds the stream of an index's values under which a level has an entry.

    `is_covered` says that the index, if it stands alone, runs over the whole of the dimension.
    """
    read, level, size = source.read, source.level, positions.slots.size
    view = read.source.views[read.source.layout[level].dimension]
    axis = view.start, view.step, view.length, view.before
    stream = through_view(_stored_coordinates(read, level, scope, positions), view.kind, axis, size)
    subscript = read.by_level[level]
    if subscript.bare and is_covered:
        return stream

    assert isinstance(subscript, Subscript)
    scales = dict(subscript.terms)
    step, extent = size(fixed(scales[index])), size(extent_of(index))
    offset = place_of(subscript).without(index, *source.window)
    if source.window:
        low, width = ZERO, ONE
        for other in source.window:
            reach = (extent_of(other) - ONE) * fixed(abs(scales[other]))
            low, width = low - reach if scales[other] < 0 else low, width + reach
        offsets = positions.column(offset.plus(Place(low)), scope)
        return program.NonEmptySubsection(stream, offsets, step, extent, size(width))
    if offset.terms:
        return program.SubsectionTraversal(stream, positions.column(offset, scope), step, extent)
    return program.Sliced(stream, size(offset.constant), step, extent)


def converted(column: program.Column, dtype: program.DType) -> program.Column:
    """Casts a column, unless it has the dtype already."""
    return column if column.dtype == dtype else program.Convert(column.loop, dtype, column, False)


def sorting_dtype(read: Read) -> program.DType:
    """Gives the dtype in which a sort adds duplicates, of which there may be any number."""
    return np.promote_types(read.dtype, float) if read.dtype.kind in "fc" else read.dtype


def sorted_fibers(
    stream: program.Stream, read: Read, index: str, parent: program.Loop, slots: Slots
) -> program.Drained:
    """Sorts each fiber and adds its duplicates, in a workspace. The lanes carry the values."""
    dtype, loop = sorting_dtype(read), program.Loop(index, parent, stream)
    position = program.Position(loop, POSITION, 0)
    label, tensor = slots.label(read), slots.tensor(read.source)
    values = converted(program.Load(loop, read.dtype, label, tensor, position, None), dtype)
    # Adding to a negative zero changes no value, not even the sign of a zero.
    zero = -dtype.type(0) if dtype.kind in "fc" else dtype.type(0)
    workspace = program.Workspace(
        loops=(loop,),
        owners=program.LaneNumber(parent, POSITION),
        extent=slots.extent(index),
        folding=program.Folding(np.add, dtype, slots.constant(literal(zero)), has_identity=True),
        term=program.Term(values),
    )
    return program.Drained(workspace)


def reach_of(walk: program.Stream) -> tuple[program.SizeSlot, ...]:
    """Gives sizes whose sum exceeds every coordinate that the iterators over one level can show."""
    match walk:
        case program.Trivial() | program.Tiled():
            return (walk.fibers.size,)
        case program.Dedup() | program.Unsorted():
            return reach_of(walk.inner)
        case program.Padded():
            return (*reach_of(walk.inner), walk.before)
        case program.Sliced() | program.SubsectionTraversal() | program.NonEmptySubsection():
            return (walk.size,)
    raise AssertionError(walk)
