"""Lowers the loop of a selection, whose lanes are the best of those of an ordinary loop."""

from coiterate.planner.algebra.selections import Ranked
from coiterate.planner.lattice.join_tree import Drain
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import Scope
from coiterate.planner.program import loops as program
from coiterate.planner.program.selection import Best
from coiterate.planner.program.sizes import extent_of


def enter_selection(lowering: Lowering, ranked: Ranked, outer: Scope) -> Scope:
    """Opens the loop over what is kept. Its scope knows the value of `ranked`."""
    (body, *rest), index, slots = ranked.children, ranked.index, lowering.slots
    driver = lowering.join_trees.of(body, index, outer.bound)
    ordered = bool(rest) or not isinstance(driver, Drain)
    if isinstance(driver, Drain) and not ordered:
        drained = lowering.scatters.drained(driver.fold, index, outer, True)
        assert isinstance(drained, program.Drained)
        candidates = outer.inner(index, drained)
        candidates.known[driver.fold] = program.Payload(candidates.loop, driver.fold.dtype, 0)
    else:
        candidates = lowering.enter(body, [index], outer)[-1]
    best = Best(
        program.Values(lowering.column(body, candidates)),
        slots.constant(ranked.count),
        ranked.nan_wins,
        ordered,
        lowering.column(rest[0], outer) if rest else None,
        slots.size(extent_of(index)),
    )
    # Tasks that shared one fiber would each keep their own best.
    lowering.divisible = lowering.divisible and outer is not lowering.root
    scope = outer.inner(index, best)
    scope.known[ranked] = program.Payload(scope.loop, ranked.dtype, 0)
    return scope
