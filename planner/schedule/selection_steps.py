"""Gives each `topk` and `argmax` a step of its own."""

from dataclasses import replace
from functools import cache

from coiterate.planner.algebra.expressions import (
    Complete,
    Fold,
    Node,
    Read,
    parts,
    rewrite,
    substitute,
)
from coiterate.planner.algebra.selections import Ranked, Unscheduled
from coiterate.planner.algebra.tensor_info import TensorInfo, sparse_layout
from coiterate.planner.schedule.choose import chosen
from coiterate.planner.schedule.search import Scheduler
from coiterate.planner.schedule.step import Goal


def with_selection_steps(root: Node, scheduler: Scheduler) -> Node:
    """Gives the same expression, reading each selection from a temporary."""
    made: dict[Ranked, TensorInfo] = {}

    @cache  # whole reductions nest, and each remembers all those inside it
    def resolved(node: Node) -> Node:
        reads = {}
        for read in parts(node):
            if isinstance(read, Read) and isinstance(read.source, Unscheduled):
                if (ranked := read.source.ranked) not in made:
                    made[ranked] = _temporary(ranked, resolved(ranked), scheduler)
                reads[read] = read.of(made[ranked])
        return rewrite(substitute(node, reads), as_written)

    def as_written(node: Node) -> Node:
        """Resolves the fold that a whole reduction remembers, which rewrites go back to."""
        if not isinstance(node, Complete):
            return node
        fold = resolved(node.fold)
        assert isinstance(fold, Fold)
        traits = fold, node.idempotent, node.annihilates
        return Complete(node.dtype, node.fill, node.children, *traits)

    return resolved(root)


def _temporary(ranked: Ranked, node: Node, scheduler: Scheduler) -> TensorInfo:
    """Schedules the step, and sizes its result by what is kept, not by what is looked at."""
    indices, volume = ranked.dimensions, scheduler.pricing.volume
    schedule = chosen(scheduler, Goal(node, indices, False), False).schedule
    n_entries = min(schedule.n_entries, ranked.rough_count * volume(indices[:-1]))
    dimensions = tuple(level.dimension for level in schedule.layout)
    layout = sparse_layout(dimensions, volume((indices[dimensions[0]],)), n_entries)
    return scheduler.temporaries.read_of(
        replace(schedule, layout=layout, n_entries=n_entries)
    ).source
