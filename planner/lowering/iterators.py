"""Stacks the iterators that show one level's stored coordinates as those of a loop's index."""

from coiterate.planner.algebra.expressions import Read
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.lattice.join_tree import Iterate
from coiterate.planner.lowering.positions import Place, Positions, Scope, place_of
from coiterate.planner.program import loops as program
from coiterate.planner.program.sizes import ONE, ZERO, extent_of, fixed, written


def _stored(read: Read, level: int, scope: Scope, positions: Positions) -> program.Stream:
    """Builds the iterator that gives a level's coordinates as they are stored."""
    source = read.source
    walk: program.Trivial | program.Tiled
    if source.tiling is not None:
        walk = program.Tiled(positions.tiled_fibers(read, scope))
    else:
        walk = program.Trivial(positions.fibers(read, level, scope))
        if not source.unique[level]:
            return program.Dedup(walk)
    return walk if source.ordered else program.Unsorted(walk, walk.fibers.size)


def iterator(
    driver: Iterate, index: str, scope: Scope, positions: Positions, given: frozenset[str]
) -> program.Stream:
    """`given` has the indices whose extents need not be their dimensions' sizes."""
    read, level, size = driver.read, driver.level, positions.slots.size
    view = read.source.views[read.source.layout[level].dimension]
    stream = _stored(read, level, scope, positions)
    if view.kind.sliced:
        stream = program.Sliced(stream, size(view.start), size(view.step), size(view.length))
    if view.kind.padded:
        stream = program.Padded(stream, size(view.before))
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
