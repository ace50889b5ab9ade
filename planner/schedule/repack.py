"""Copies an operand or a dense result whose layout is against the loops, where that is cheaper."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from coiterate.planner.algebra.expressions import Cast, Node, Read, substitute
from coiterate.planner.algebra.factorise import Ranks
from coiterate.planner.formats.layouts import compressed_levels, dense_levels
from coiterate.planner.lattice.cost_constants import DENSE_ITEM, STRIDED
from coiterate.planner.schedule.loop_cost import Costs
from coiterate.planner.schedule.step import Goal, Schedule, contiguous_index, loop_indices
from coiterate.planner.schedule.step_cost import Pricing


def repacked(best: Schedule, pricing: Pricing) -> Schedule:
    """Gives the schedule in the same order, with each copy of an array that lowers its cost."""
    forced = pricing.options.forces_rewrites
    for read, goal in _operands_against(best.costs.parts_of(best.node), best.costs.ranks):
        if forced or _may_pay(goal, best, pricing):
            name = read.text if read.source.label else "a temporary"
            reason = f"the layout of {name} goes against the loops"
            reason = reason if goal.dense else f"the loops walk the rows of {name} many times"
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
    n_items = pricing.volume(copy.indices)
    if isinstance(copy.node, Read) and not copy.dense:
        n_items = min(n_items, copy.node.source.n_entries)
    return (DENSE_ITEM + STRIDED) * n_items < best.own_cost


def _copying(goal: Goal, node: Node, pricing: Pricing, reason: str) -> Schedule:
    """Schedules the step that writes an array in the order of its layout."""
    order = tuple(goal.indices[level.dimension] for level in goal.layout or ())
    ranks = {index: n for n, index in enumerate(order)}
    costs = Costs(ranks, pricing.extents, pricing.options.fused)
    return replace(pricing.costed(goal, node, order, costs), reason=reason)


def _operands_against(nodes: Sequence[Node], ranks: Ranks) -> Iterator[tuple[Read, Goal]]:
    """Gives each array read across its rows or tiled operand that loops repeat, and its copy."""
    looped = frozenset[str]().union(*[node.indices for node in nodes])
    casts = {node.children[0]: node for node in nodes if isinstance(node, Cast)}
    for read in nodes:
        if not (isinstance(read, Read) and 1 < len(read.indices) < len(looped)):
            continue
        if not all(item.bare or not item.indices for item in read.subscripts):
            continue
        indices = tuple(sorted(read.indices, key=ranks.__getitem__))
        is_along = indices[-1] in read.by_level[-1].indices
        if read.fill is None and not is_along:
            layout = dense_levels(range(len(indices)))
            yield read, Goal(casts.get(read, read), indices, True, layout)
        elif read.source.tiling and is_along and not any(v.kind.padded for v in read.source.views):
            layout = compressed_levels(range(len(indices)), len(indices) - 1)
            yield read, Goal(read, indices, False, layout)


def _result_is_against(best: Schedule) -> bool:
    """Says whether the last loop scatters across the rows of a result whose layout is fixed."""
    goal, fold = best.goal, best.scattered
    if fold is None or goal.layout is None:
        return False
    indices = loop_indices(goal, fold, best.costs.ranks)
    return indices[-1] in goal.indices and indices[-1] != contiguous_index(goal, indices)
