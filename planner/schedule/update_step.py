"""Schedules the step that writes into the entries of a tensor or an array that exists already."""

from collections.abc import Sequence
from dataclasses import replace

from coiterate.planner.algebra.updates import Update
from coiterate.planner.schedule.choose import chosen
from coiterate.planner.schedule.search import Scheduler
from coiterate.planner.schedule.step import Goal, Schedule


def cheapest_update(scheduler: Scheduler, updates: Sequence[Update]) -> Schedule:
    """Prices each as if it made a new sparse result, which favours the result's order of levels."""
    schedules = []
    for update in updates:
        source = update.place.source
        indices = tuple(subscript.indices[0] for subscript in update.place.subscripts)
        layout = source.layout if source.n_carrying and not update.terms else None
        goal = Goal(update, indices + update.terms, False, layout)
        schedules.append(replace(chosen(scheduler, goal, False).schedule, layout=source.layout))
    return min(schedules, key=lambda schedule: schedule.cost)
