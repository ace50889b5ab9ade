"""Prices a step in one loop order, with the copies of operands that it needs or gains by."""

import math
from collections.abc import Iterable, Mapping

from coiterate.planner.algebra import tensor_info
from coiterate.planner.algebra.expressions import Node, Read, substitute
from coiterate.planner.algebra.factorise import Ranks
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.formats.levels import Layout
from coiterate.planner.fusion.dots import DOTS
from coiterate.planner.fusion.rows import ROWS
from coiterate.planner.fusion.unrolling import unroll_short_folds
from coiterate.planner.lattice.cost_constants import (
    COPY,
    COPY_OVERHEAD,
    DENSE_ITEM,
    GATHER,
    STEP_OVERHEAD,
)
from coiterate.planner.lattice.coverage import Coverage
from coiterate.planner.lattice.loop_cost import Costs, KernelTables
from coiterate.planner.lattice.sortedness import reads_to_sort
from coiterate.planner.program.sizes import base_name
from coiterate.planner.schedule.orders import Order, ranks_of
from coiterate.planner.schedule.step import Goal, Options, Schedule, sink_kernel, written_layout
from coiterate.planner.schedule.temporaries import Temporaries

KERNELS = KernelTables(dots=DOTS, rows=ROWS)
MOST_TRIED_ALONE = 3  # operands, past which the choice is only to copy all of them or none


class Pricing:
    """Prices the steps of one plan, and keeps the copies that they may share."""

    def __init__(
        self,
        extents: Mapping[str, float],
        options: Options,
        temporaries: Temporaries,
        coverage: Coverage,
    ) -> None:
        self.extents, self.options = extents, options
        self.temporaries, self.coverage = temporaries, coverage
        self.copies: dict[tuple[TensorInfo, tuple[int, ...]], TensorInfo] = {}
        self.costs: dict[Order, Costs] = {}
        self.effort = 0  # the nodes that have been priced

    def volume(self, indices: Order) -> float:
        """Multiplies the rough extents of some indices."""
        return min(math.prod(self.extents[base_name(index)] for index in indices), 1e100)

    def costs_for(self, order: Order) -> Costs:
        """Gives the cost model for one loop order, which all the steps in that order share."""
        if order not in self.costs:
            fused, overhead, ranks = self.options.fused, self.options.overhead, ranks_of(order)
            self.costs[order] = Costs(ranks, self.extents, fused, overhead, self.coverage, KERNELS)
        return self.costs[order]

    def with_copies(self, goal: Goal, node: Node, order: Order, costs: Costs) -> Schedule:
        """Prices a step with the cheapest choice of which operands to copy.

        One whose levels go against the order is copied or searched. An unsorted one is copied,
        or else walked as it lies or sorted a block at a time, if the loops allow either.
        """
        ranks, node = costs.ranks, unroll_short_folds(node, costs)
        reads = [part for part in costs.parts_of(node) if isinstance(part, Read)]
        reads = [read for read in reads if read.source.can_be_copied]
        unsuited = [r for r in reads if not r.source.ordered or _needs_search(r, ranks)]
        optional = [
            read
            for read in unsuited
            if read.source.walkable and (read.source.ordered or not _needs_search(read, ranks))
        ]
        choices: list[list[Read]] = [optional, []] if optional else [[]]
        choices += [[read] for read in optional] if 1 < len(optional) <= MOST_TRIED_ALONE else []
        best = None
        for kept in choices:
            copied = [read for read in unsuited if read not in kept]
            copying = self.temporaries.needed([self.copy_for(read, ranks) for read in copied])
            if best is None or sum(copying.values()) < best.cost:
                found = self.costed(goal, self.read_from_copies(node, copied, ranks), order, costs)
                best = best if best and best.cost < found.cost else found
        assert best is not None
        return best

    def read_from_copies(self, node: Node, reads: Iterable[Read], ranks: Ranks) -> Node:
        """Gives the node with each of these reads made of a sorted copy, in the loops' order."""
        return substitute(node, {read: read.of(self.copy_for(read, ranks)) for read in reads})

    def copy_for(self, read: Read, ranks: Ranks) -> TensorInfo:
        """Describes the copy of a read's tensor whose levels come in the order of the loops."""
        tensor = read.source
        trailing = [level.dimension for level in tensor.layout[tensor.n_carrying :]]

        def when_bound(dimension: int) -> list[int]:
            """Gives the sort key of a dimension: the loops of its indices, innermost first."""
            places = sorted((ranks[k] for k in read.subscripts[dimension].indices), reverse=True)
            return places or [len(ranks)] * (dimension in trailing)

        stored = dict.fromkeys(level.dimension for level in tensor.layout)
        key = tensor, tuple(sorted(stored, key=when_bound))
        if key not in self.copies:
            self.copies[key] = tensor_info.copy_of(*key, self.share_shown(read))
        return self.copies[key]

    def share_shown(self, read: Read) -> float:
        """Estimates how much of its operand a read's view shows."""
        tensor, share = read.source, 1.0
        for view, subscript, size in zip(
            tensor.views, read.subscripts, tensor.hints.shape, strict=True
        ):
            if view.kind.sliced:
                share *= min(self.volume(subscript.indices) / max(size, 1), 1)
        return share

    def costed(self, goal: Goal, node: Node, order: Order, costs: Costs) -> Schedule:
        """Prices a step, adding only those sorted copies that its loops cannot do without."""
        costs = costs.for_step(node, sparse_result=not goal.dense)
        sink, overhead = sink_kernel(goal, node, costs), self.options.overhead
        reads = [part for part in costs.parts_of(node) if isinstance(part, Read)]
        if not all(read.source.ordered for read in reads):
            required = reads_to_sort(sink.nest, costs)
            if unsorted := [read for read in reads if read in required]:
                copied = self.read_from_copies(node, unsorted, costs.ranks)
                return self.costed(goal, copied, order, costs)
        kept = 1.0 if goal.dense else goal.share
        cost, lanes = sink.estimate(costs, kept)
        cost += costs.of_scalar_folds(sink.nest.body)
        cost = cost * goal.share / kept + STEP_OVERHEAD * overhead

        dimensions = tuple(goal.indices.index(k) for k in sink.writes.loops if k in goal.indices)
        n_entries = self.volume(goal.indices) if goal.dense else lanes
        first_size = self.volume(tuple(goal.indices[n] for n in dimensions[:1]))
        layout = written_layout(goal, sink, dimensions, first_size, n_entries)
        is_reordered = goal.layout is not None and _dimensions(goal.layout) != dimensions
        conversion = 0.0
        if goal.dense:
            cost += DENSE_ITEM * n_entries + 2 * GATHER * lanes * is_reordered
        elif is_reordered:
            conversion = COPY * n_entries + COPY_OVERHEAD * overhead
        made = self.temporaries.needed([read.source for read in reads])
        total = (cost + conversion + sum(made.values())) * self.temporaries.penalty(made, goal)
        self.effort, costs.n_visits = self.effort + costs.n_visits + 10, 0
        return Schedule(goal, node, order, layout, costs, sink, cost, total, n_entries)


def _dimensions(layout: Layout) -> tuple[int, ...]:
    """Gives a layout's dimensions, in the order in which its levels first name them."""
    return tuple(dict.fromkeys(level.dimension for level in layout))


def _needs_search(read: Read, ranks: Ranks) -> bool:
    """Tells whether the loops cannot walk a read's levels from the top down.

    That is so if a sparse level's index comes before that of a level above it, and for a format
    that has no iterator.
    """
    if not read.source.walkable:
        return True
    latest = -1
    for level, subscript in zip(read.source.layout, read.by_level, strict=True):
        own = max(map(ranks.__getitem__, subscript.indices), default=-1)
        if own < latest and subscript.indices and not level.dense:
            return True
        latest = max(latest, own)
    return False
