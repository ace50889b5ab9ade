"""Copies a dense operand or result whose layout is against the loops, where that is cheaper."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from coiterate.planner.algebra.expressions import Cast, Node, Read, substitute
from coiterate.planner.algebra.factorise import Ranks
from coiterate.planner.formats.levels import Level, LevelType
from coiterate.planner.lattice.costs import DENSE_ITEM, STRIDED
from coiterate.planner.schedule.cost import Costs
from coiterate.planner.schedule.pricing import Pricing
from coiterate.planner.schedule.step import Goal, Schedule, contiguous_index, loop_indices


def repacked(best: Schedule, pricing: Pricing) -> Schedule:
    """Gives the schedule in the same order, with each copy of an array that lowers its cost."""
    forced = pricing.options.forces_rewrites
    for read, goal in _operands_against(best.costs.parts_of(best.node), best.costs.ranks):
        if forced or _may_pay(goal, best, pricing):
            name = read.text if read.source.label else "a temporary"
            reason = f"the layout of {name} goes against the loops"
            if goal not in pricing.copies_of_arrays:
                pricing.copies_of_arrays[goal] = _copying(goal, goal.node, pricing, reason)
            copy = pricing.copies_of_arrays[goal]
            node = substitute(best.node, {goal.node: pricing.temporaries.read_of(copy)})
            other = pricing.costed(best.goal, node, best.order, best.costs)
            best = other if forced or other.cost < best.cost else best
    if _result_is_against(best) and (forced or _may_pay(best.goal, best, pricing)):
        along = pricing.costed(best.goal._replace(layout=None), best.node, best.order, best.costs)
        reason = "the result's layout goes against the loops"
        other = _copying(best.goal, pricing.temporaries.read_of(along), pricing, reason)
        best = replace(other, order=best.order) if forced or other.cost < best.cost else best
    return best


def _may_pay(copy: Goal, best: Schedule, pricing: Pricing) -> bool:
    return (DENSE_ITEM + STRIDED) * pricing.volume(copy.indices) < best.own_cost


def _copying(goal: Goal, node: Node, pricing: Pricing, reason: str) -> Schedule:
    """Schedules the step that writes an array in the order of its layout."""
    order = tuple(goal.indices[level.dimension] for level in goal.layout or ())
    ranks = {index: n for n, index in enumerate(order)}
    costs = Costs(ranks, pricing.extents, pricing.options.fused)
    return replace(pricing.costed(goal, node, order, costs), reason=reason)


def _operands_against(nodes: Sequence[Node], ranks: Ranks) -> Iterator[tuple[Read, Goal]]:
    """Gives each array that the loops read repeatedly and across its rows, and its copy's goal."""
    looped = frozenset[str]().union(*[node.indices for node in nodes])
    casts = {node.children[0]: node for node in nodes if isinstance(node, Cast)}
    for read in nodes:
        if not (isinstance(read, Read) and read.fill is None):
            continue
        is_whole = all(item.bare or not item.indices for item in read.subscripts)
        if is_whole and 1 < len(read.indices) < len(looped):
            indices = tuple(sorted(read.indices, key=ranks.__getitem__))
            if indices[-1] not in read.by_level[-1].indices:
                layout = tuple(Level(n, LevelType.DENSE) for n in range(len(indices)))
                yield read, Goal(casts.get(read, read), indices, True, layout)


def _result_is_against(best: Schedule) -> bool:
    """Says whether the last loop scatters across the rows of a result whose layout is fixed."""
    goal, fold = best.goal, best.scattered
    if fold is None or goal.layout is None:
        return False
    indices = loop_indices(goal, fold, best.costs.ranks)
    return indices[-1] in goal.indices and indices[-1] != contiguous_index(goal, indices)
