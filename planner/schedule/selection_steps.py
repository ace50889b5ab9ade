"""Gives each `topk` and `argmax` a step of its own."""

from dataclasses import replace

from coiterate.planner.algebra.expressions import (
    Node,
    Read,
    parts,
    substitute,
)
from coiterate.planner.algebra.selections import Ranked, Unscheduled
from coiterate.planner.algebra.tensor_info import TensorInfo, sparse_layout
from coiterate.planner.schedule.choose import Chooser
from coiterate.planner.schedule.step import Goal


def with_selection_steps(root: Node, chooser: Chooser) -> Node:
    """Gives the same expression, reading each selection from a temporary."""
    return _read_selections(root, chooser, made={})


def _read_selections(node: Node, chooser: Chooser, made: dict[Ranked, TensorInfo]) -> Node:
    """Schedules each selection that is not yet in `made`, after those that it reads itself."""
    reads = {}
    for read in parts(node):
        if isinstance(read, Read) and isinstance(read.source, Unscheduled):
            if (ranked := read.source.ranked) not in made:
                inner = _read_selections(ranked, chooser, made)
                made[ranked] = _schedule_selection(ranked, inner, chooser)
            reads[read] = read.of(made[ranked])
    return substitute(node, reads)


def _schedule_selection(ranked: Ranked, node: Node, chooser: Chooser) -> TensorInfo:
    """Schedules a selection's step, and describes its result, sized by the entries it keeps."""
    indices, volume = ranked.dimensions, chooser.scheduler.pricing.volume
    schedule = chooser.schedule(Goal(node, indices, False))
    n_entries = min(schedule.n_entries, ranked.rough_count * volume(indices[:-1]))
    dimensions = tuple(level.dimension for level in schedule.layout)
    layout = sparse_layout(dimensions, volume((indices[dimensions[0]],)), n_entries)
    return chooser.scheduler.temporaries.read_of(
        replace(schedule, layout=layout, n_entries=n_entries)
    ).source
