"""Stacks the iterators that show one level's stored coordinates as those of a loop's index."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from coiterate.planner.algebra.expressions import Read
from coiterate.planner.algebra.tensor_info import AxisKind
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.lattice.join_tree import Iterate
from coiterate.planner.lowering.positions import Place, Positions, Scope, place_of
from coiterate.planner.program import loops as program
from coiterate.planner.program.sizes import ONE, ZERO, extent_of, fixed, written

_Size = TypeVar("_Size")


def walk_of(fibers: program.Fibers) -> program.Trivial | program.Dedup:
    """Builds the iterator that gives each coordinate of a level's fibers once."""
    trivial = program.Trivial(fibers)
    return trivial if fibers.unique else program.Dedup(trivial)


def through_view(
    stream: program.Stream, kind: AxisKind, axis: Sequence[_Size], slot: Callable[[_Size], int]
) -> program.Stream:
    """Wraps a walk in a view's slice and padding. `axis` is its start, step, length and before."""
    start, step, length, before = axis
    if kind.sliced:
        stream = program.Sliced(stream, slot(start), slot(step), slot(length))
    return program.Padded(stream, slot(before)) if kind.padded else stream


def _stored(read: Read, level: int, scope: Scope, positions: Positions) -> program.Stream:
    """Builds the iterator that gives a level's coordinates as they are stored."""
    source = read.source
    walk: program.Trivial | program.Dedup | program.Tiled
    if source.tiling is not None:
        walk = program.Tiled(positions.tiled_fibers(read, scope))
    else:
        walk = walk_of(positions.fibers(read, level, scope))
    if source.ordered or isinstance(walk, program.Dedup):
        return walk
    return program.Unsorted(walk, walk.fibers.size)


def iterator(
    driver: Iterate, index: str, scope: Scope, positions: Positions, given: frozenset[str]
) -> program.Stream:
    """Builds the stream of an index's values under which a level has an entry.

    `given` has the indices whose extents need not be their dimensions' sizes.
    """
    read, level, size = driver.read, driver.level, positions.slots.size
    view = read.source.views[read.source.layout[level].dimension]
    axis = view.start, view.step, view.length, view.before
    stream = through_view(_stored(read, level, scope, positions), view.kind, axis, size)
    subscript = read.by_level[level]
    if subscript.bare and written(index) not in given:
        return stream

    assert isinstance(subscript, Subscript)
    scales = dict(subscript.terms)
    step, extent = size(fixed(scales[index])), size(extent_of(index))
    offset = place_of(subscript).without(index, *driver.window)
    if driver.window:
        low, width = ZERO, ONE
        for other in driver.window:
            reach = (extent_of(other) - ONE) * fixed(abs(scales[other]))
            low, width = low - reach if scales[other] < 0 else low, width + reach
        offsets = positions.column(offset.plus(Place(low)), scope)
        return program.NonEmptySubsection(stream, offsets, step, extent, size(width))
    if offset.terms:
        return program.SubsectionTraversal(stream, positions.column(offset, scope), step, extent)
    return program.Sliced(stream, size(offset.constant), step, extent)
