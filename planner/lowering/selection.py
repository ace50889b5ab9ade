"""Lowers the loop of a selection, whose lanes are the best of those of an ordinary loop."""

from coiterate.planner.algebra.selections import Ranked
from coiterate.planner.lattice.sources import Drain, Nest
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import Scope
from coiterate.planner.program import loops as program
from coiterate.planner.program.selection import Best


def enter_selection(lowering: Lowering, ranked: Ranked, outer: Scope) -> Scope:
    """Opens the loop over what is kept. Its scope knows the value of `ranked`."""
    (body, *rest), index, slots = ranked.children, ranked.index, lowering.slots
    source = lowering.join_trees.of(body, index, outer.bound)
    ordered = bool(rest) or not isinstance(source, Drain)
    if isinstance(source, Drain) and not ordered:
        drained = lowering.drain(source.fold, index, outer, carries=True)
        assert isinstance(drained, program.Drained)
        candidates = outer.inner(index, drained)
        candidates.known[source.fold] = program.Payload(candidates.loop, source.fold.dtype, 0)
    else:
        candidates = lowering.enter(Nest(body, (index,)), outer)[-1]
    best = Best(
        program.Values(lowering.column(body, candidates)),
        slots.constant(ranked.count),
        ranked.nan_wins,
        ordered,
        lowering.column(rest[0], outer) if rest else None,
        slots.extent(index),
    )
    scope = outer.inner(index, best)
    scope.known[ranked] = program.Payload(scope.loop, ranked.dtype, 0)
    return scope
