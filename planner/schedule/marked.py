"""Replaces a long workspace outside all loops, which one thread would fill, by a marked array.

That is a dense temporary with a bool beside each item, set where it had a term. Tasks can divide
the scatter that makes it, and then the loop that reads it.
"""

from coiterate.planner.algebra.expressions import Absent, Fold, Select, parts, substitute
from coiterate.planner.algebra.factorise import late_indices
from coiterate.planner.lattice.cost_constants import LEAST_MARKED, MARKED_ITEM
from coiterate.planner.schedule.step import Goal, Schedule
from coiterate.planner.schedule.step_cost import Pricing


def with_marked_arrays(best: Schedule, pricing: Pricing) -> Schedule:
    """Gives the schedule in the same order, with each marked array that lowers its cost."""
    forced, temporaries = pricing.options.forces_rewrites, pricing.temporaries
    for fold in parts(best.node):
        if not (isinstance(fold, Fold) and _fills_a_workspace(fold, best)):
            continue
        goal = Goal(fold, tuple(fold.indices), True, None, best.goal.share, True)
        scatter = pricing.costed(goal, fold, best.order, best.costs)
        least = LEAST_MARKED * pricing.options.overhead + MARKED_ITEM * scatter.n_entries
        if not (forced or scatter.own_cost > least):
            continue
        marks, values = temporaries.marks_of(scatter), temporaries.read_of(scatter)
        choices = marks, values, Absent(fold.dtype, fold.fill, ())
        node = substitute(best.node, {fold: Select(fold.dtype, fold.fill, choices, 0)})
        other = pricing.costed(best.goal, node, best.order, best.costs)
        if forced or other.cost < best.cost:
            return with_marked_arrays(other, pricing)
    return best


def _fills_a_workspace(fold: Fold, best: Schedule) -> bool:
    """Tells whether a fold scatters into a vector that the step does not store as it is."""
    late = late_indices(fold, best.costs.ranks)
    return (
        len(late) == len(fold.indices) == 1
        and fold.has_identity
        and fold.fill == fold.identity
        and fold is not best.scattered
        and not best.costs.forms.row_panel(fold, late[0])
    )
