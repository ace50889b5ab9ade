"""Prices an expression against its rewrites, and schedules the cheapest."""

import math
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import present, scalar
from coiterate.planner.algebra.expressions import Node, Select, reads_in
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.lattice.cost_constants import COPY
from coiterate.planner.program.constants import literal
from coiterate.planner.rewrites.alternatives import REWRITES
from coiterate.planner.rewrites.blocks import in_blocks
from coiterate.planner.rewrites.separate import Context
from coiterate.planner.rewrites.sums import all_of
from coiterate.planner.schedule.search import Scheduler
from coiterate.planner.schedule.step import Goal, Schedule

CLOSE = 3.0  # a first guess within this factor of the best plan may still beat it


class Choice(NamedTuple):
    """A schedule, and the step that must first find its rewrites valid, if one must."""

    goal: Goal
    schedule: Schedule
    assumptions: tuple[Node, ...] = ()
    check: Schedule | None = None

    @property
    def cost(self) -> float:
        return self.schedule.cost + (self.check.cost if self.check else 0)


def chosen(scheduler: Scheduler, goal: Goal, may_assume: bool) -> Choice:
    """Tries each rewrite on the best expression so far. Only the winner gets a full search."""
    forced, facts = scheduler.options.forces_rewrites, scheduler.temporaries.facts
    written = best = Choice(goal, scheduler.first_guess(goal))
    for rewrite in REWRITES:
        if scheduler.is_negligible(best.cost) and not forced:
            break
        context = Context(facts, scheduler.extents, goal.dense, may_assume)
        if (node := rewrite(best.goal.node, context)) is best.goal.node:
            continue
        new, assumptions = goal._replace(node=node), (*best.assumptions, *context.assumptions)
        check = scheduler.check(_nan_unless(assumptions)) if assumptions else None
        if schedule := scheduler.guess_under(new, math.inf if forced else best.cost):
            other = Choice(new, schedule, assumptions, check)
            best = other if forced or other.cost < best.cost else best
    rivals = [best] if forced or written.cost > CLOSE * best.cost else [best, written]
    searched = [rival._replace(schedule=scheduler.best(rival.goal)) for rival in rivals]
    return min(searched, key=lambda rival: rival.cost)


def chosen_in_blocks(scheduler: Scheduler, goal: Goal, by_rows: Choice) -> Choice | None:
    """Gives a plan whose loops take whole blocks, if that beats one that walks their rows."""
    assert goal.layout is not None
    if (split := in_blocks(goal.node, goal.indices, goal.layout, scheduler.extents)) is None:
        return None
    scheduler.extents.update(split.extents)
    own = goal._replace(node=split.node, indices=split.indices, layout=split.layout)
    choice = chosen(scheduler, own, not scheduler.options.distrusted)
    sources = [read.source for read in reads_in(choice.schedule.node)]
    origins = [made.origin for made in scheduler.temporaries.needed(sources)]
    # A conversion knows an operand only by its own dimensions.
    if any(isinstance(origin, TensorInfo) and origin.label for origin in origins):
        return None
    if not (goal.dense or choice.schedule.layout[-1].dense):  # it would not write whole blocks
        return None
    conversion = 0 if goal.dense else COPY * by_rows.schedule.n_entries
    pays = choice.cost < by_rows.cost + conversion
    return choice if pays or scheduler.options.forces_rewrites else None


def _nan_unless(assumptions: tuple[Node, ...]) -> Node:
    """Builds a number that is NaN if an assumption fails, which calls for an exact program."""
    dtype = np.dtype(np.float64)
    branches = [scalar(literal(dtype.type(value)), dtype) for value in (0, np.nan)]
    return Select(dtype, None, (present(all_of(assumptions)), *branches), 0)
