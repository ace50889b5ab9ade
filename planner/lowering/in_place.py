"""Lowers a step that writes into the entries of a tensor or an array that exists already."""

from coiterate.planner.algebra.expressions import Read, parts
from coiterate.planner.algebra.updates import Update
from coiterate.planner.lattice.sources import Nest
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import POSITION, Place, Scope, position_key
from coiterate.planner.program import loops as program
from coiterate.planner.program.in_place import Overwrite, Required
from coiterate.planner.program.sizes import ONE, ZERO


def update_sink(
    lowering: Lowering, update: Update, indices: tuple[str, ...], adding: program.Folding | None
) -> program.Sink:
    """Gives the sink under loops over `indices`. With `adding`, lanes may share an entry."""
    place, positions = update.place, lowering.positions
    scopes = lowering.enter(Nest(update, indices), lowering.root)
    loops, scope = tuple(inner.loop for inner in scopes[1:]), scopes[-1]
    position = positions.column(positions.place(place, len(place.source.layout), scope), scope)
    _share_positions(lowering, update, scope)
    wanted, values = (lowering.column(child, scope) for child in update.children)
    if place.source.n_carrying and not update.is_inside:
        coordinates = tuple(
            positions.column(Place(ZERO, ((subscript.indices[0], ONE),)), scope)
            for subscript in place.subscripts
        )
        position = Required(scope.loop, POSITION, position, wanted, place.source.label, coordinates)
    if adding is None:
        return Overwrite(loops, position, values, wanted)
    return program.Scatter(loops, position, adding, program.Term(values))


def _share_positions(lowering: Lowering, update: Update, scope: Scope) -> None:
    """Lets the operands with the result's pattern be read at its positions, with no search."""
    place, level = update.place, update.place.source.n_carrying - 1
    if level < 0:
        return
    position = lowering.positions.position(place, level, scope)
    known = scope.where_bound(place.needs[level]).known
    subscripts = place.by_level[: level + 1]
    for read in [part for part in parts(update) if isinstance(part, Read)]:
        if read.source.origin in update.aligned and read.by_level[: level + 1] == subscripts:
            known.setdefault(position_key(read, level), position)
