"""Prices a step in one loop order, with or without copies of the operands that go against it."""

import math
from collections.abc import Mapping

from coiterate.planner.algebra import tensor_info
from coiterate.planner.algebra.expressions import Fold, Node, Read, substitute
from coiterate.planner.algebra.factorise import Ranks
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.formats.levels import Layout
from coiterate.planner.lattice.cost_constants import (
    ASSEMBLE,
    COPY,
    COPY_OVERHEAD,
    DENSE_ITEM,
    GATHER,
    SCATTER,
    STEP_OVERHEAD,
    TRANSPOSE,
)
from coiterate.planner.program.sizes import written
from coiterate.planner.schedule.loop_cost import Costs
from coiterate.planner.schedule.orders import Order
from coiterate.planner.schedule.step import (
    Goal,
    Options,
    Schedule,
    contiguous_index,
    loop_indices,
    scattered_fold,
    written_layout,
)
from coiterate.planner.schedule.temporaries import Temporaries


class Pricing:
    def __init__(
        self, extents: Mapping[str, float], options: Options, temporaries: Temporaries
    ) -> None:
        self.extents, self.options, self.temporaries = extents, options, temporaries
        self.copies: dict[tuple[TensorInfo, tuple[int, ...]], TensorInfo] = {}
        self.effort = 0  # the nodes that have been priced

    def volume(self, indices: Order) -> float:
        return min(math.prod(self.extents[written(index)] for index in indices), 1e100)

    def with_copies(self, goal: Goal, node: Node, order: Order, costs: Costs) -> Schedule:
        """Gives the cheapest way to meet the order: each operand is either copied or searched."""
        reads = [part for part in costs.parts_of(node) if isinstance(part, Read)]
        copied = {r: self.copy(r, costs.ranks) for r in reads if _conflicts(r, costs.ranks)}
        optional = [read for read in copied if read.source.walkable]
        kept: list[list[Read]] = [[], optional] if optional else [[]]
        kept += [[read] for read in optional] if 1 < len(optional) <= 3 else []
        variants = (
            substitute(node, {read: copy for read, copy in copied.items() if read not in some})
            for some in kept
        )
        return min((self.costed(goal, v, order, costs) for v in variants), key=lambda s: s.cost)

    def copy(self, read: Read, ranks: Ranks) -> Read:
        trailing = [level.dimension for level in read.source.layout[read.source.n_carrying :]]

        def when(dimension: int) -> list[int]:
            places = sorted((ranks[k] for k in read.subscripts[dimension].indices), reverse=True)
            return places or [len(ranks)] * (dimension in trailing)

        stored = dict.fromkeys(level.dimension for level in read.source.layout)
        key = read.source, tuple(sorted(stored, key=when))
        if key not in self.copies:
            self.copies[key] = tensor_info.copy_of(*key, self.share_shown(read))
        return read.of(self.copies[key])

    def share_shown(self, read: Read) -> float:
        """Estimates how much of its operand a read's view shows."""
        source, share = read.source, 1.0
        for view, subscript, size in zip(
            source.views, read.subscripts, source.hints.shape, strict=True
        ):
            if view.kind.sliced:
                share *= min(self.volume(subscript.indices) / max(size, 1), 1)
        return share

    def costed(self, goal: Goal, node: Node, order: Order, costs: Costs) -> Schedule:
        ranks, overhead = costs.ranks, self.options.overhead
        fold = scattered_fold(node, goal, ranks)
        indices = loop_indices(goal, fold, ranks)
        kept = 1.0 if goal.dense else goal.share
        rows = fold and costs.scattered(fold, indices, contiguous_index(goal, indices))
        if rows:
            cost, lanes = rows
        elif goal.dense and costs.forms.copies_rows(node, indices):
            lanes = self.volume(indices)
            cost = TRANSPOSE * lanes
        elif not indices and isinstance(node, Fold):
            cost, lanes = costs.dot(node, ()) - costs.outside_loops(node), 1
            cost += costs.outside_loops(node.body)
        else:
            cost, lanes = costs.nest(fold.body if fold else node, indices)
            lanes *= kept
            cost += lanes * (SCATTER if fold else GATHER if goal.dense else ASSEMBLE * len(indices))
        cost = (cost + costs.outside_loops(node)) * goal.share / kept + STEP_OVERHEAD * overhead
        dimensions = tuple(goal.indices.index(k) for k in indices if k in goal.indices)
        n_entries = self.volume(goal.indices) if goal.dense else lanes
        first_size = self.volume(tuple(goal.indices[n] for n in dimensions[:1]))
        layout = written_layout(goal, dimensions, first_size, n_entries, costs.forms)
        reordered = goal.layout is not None and _dimensions(goal.layout) != dimensions
        if goal.dense:
            cost += DENSE_ITEM * n_entries + 2 * GATHER * lanes * reordered
        total = cost + (COPY * n_entries + COPY_OVERHEAD * overhead) * (
            reordered and not goal.dense
        )
        sources = [part.source for part in costs.parts_of(node) if isinstance(part, Read)]
        made = self.temporaries.needed(sources)
        total = (total + sum(made.values())) * self.temporaries.penalty(made, goal)
        self.effort, costs.n_visits = self.effort + costs.n_visits + 10, 0
        return Schedule(goal, node, order, layout, costs, cost, total, n_entries)


def _dimensions(layout: Layout) -> tuple[int, ...]:
    return tuple(dict.fromkeys(level.dimension for level in layout))


def _conflicts(read: Read, ranks: Ranks) -> bool:
    if not read.source.walkable:
        return True
    latest = -1
    for level, subscript in zip(read.source.layout, read.by_level, strict=True):
        own = max(map(ranks.__getitem__, subscript.indices), default=-1)
        if own < latest and subscript.indices and not level.dense:
            return True
        latest = max(latest, own)
    return False
