"""Lowers the loop of a selection, whose lanes are the best of those of an ordinary loop."""

from dataclasses import replace

from coiterate.planner.algebra.order_statistics import Sorted
from coiterate.planner.algebra.selections import Ranked, reversal_of
from coiterate.planner.lattice.sources import Drain, Nest
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import Scope, Slots
from coiterate.planner.program import loops as program
from coiterate.planner.program import selection


def enter_selection(lowering: Lowering, ranked: Ranked, outer: Scope) -> Scope:
    """Opens the loop over what is kept. Its scope knows the value of `ranked`."""
    (body, *rest), index, slots = ranked.children, ranked.index, lowering.slots
    source = lowering.join_trees.of(body, index, outer.bound)
    ordered = bool(rest) or isinstance(ranked, Sorted) or not isinstance(source, Drain)
    if isinstance(source, Drain) and not ordered:
        drained = lowering.drain(source.fold, index, outer, carries=True)
        assert isinstance(drained, program.Drained)
        candidates = outer.inner(index, drained)
        candidates.known[source.fold] = program.Payload(candidates.loop, source.fold.dtype, 0)
    else:
        candidates = lowering.enter(Nest(body, (index,)), outer)[-1]
    best = selection.Best(
        inner=program.Values(lowering.column(body, candidates)),
        count=slots.constant(ranked.count),
        nan_wins=ranked.nan_wins,
        ordered=ordered,
        background=lowering.column(rest[0], outer) if rest else None,
        extent=slots.extent(index),
    )
    scope = outer.inner(
        index, _by_rank(best, ranked, outer, slots) if isinstance(ranked, Sorted) else best
    )
    scope.known[ranked] = program.Payload(scope.loop, ranked.dtype, 0)
    return scope


def _by_rank(best: selection.Best, step: Sorted, outer: Scope, slots: Slots) -> selection.Sorted:
    """Sorts the lanes that `best` reads, or if few are wanted, only those that it keeps."""
    inner, background = best.inner, best.background
    if step.n_least is not None:
        least = replace(best, count=slots.constant(step.n_least), nan_wins=False)
        loop, dtype = program.Loop(step.index, outer.loop, least), inner.column.dtype
        kept = program.Payload(loop, dtype, 0)
        inner = program.Values(program.Apply(loop, dtype, reversal_of(dtype), (kept,)))
        background = None
    return selection.Sorted(
        inner=inner,
        count=best.count,
        nan_wins=step.nan_wins,
        ordered=True,
        background=background,
        extent=best.extent,
        first=slots.constant(step.first),
        gives_coordinates=step.gives_coordinates,
        gives_absent=step.gives_absent,
    )
