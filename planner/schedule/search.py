"""Chooses a step's loop order, which of its reductions become steps, and what to copy."""

import math
from collections.abc import Mapping
from dataclasses import replace

from coiterate.planner.algebra import tensor_info
from coiterate.planner.algebra.expressions import Fold, Node, Read, parts, substitute
from coiterate.planner.algebra.factorise import Ranks, late_indices, nested
from coiterate.planner.algebra.tensor_info import TensorInfo, plain_view, spread_hints
from coiterate.planner.formats.levels import Layout
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.lattice.costs import (
    ASSEMBLE,
    COPY,
    COPY_OVERHEAD,
    DENSE_ITEM,
    GATHER,
    NEGLIGIBLE,
    SCATTER,
    SEGMENT,
    SORT,
    STEP_OVERHEAD,
)
from coiterate.planner.program.sizes import extent_of, written
from coiterate.planner.schedule.cost import Costs
from coiterate.planner.schedule.dense_temporaries import Need, presence_need
from coiterate.planner.schedule.orders import Order, first_guesses, neighbours
from coiterate.planner.schedule.step import (
    Goal,
    Options,
    Schedule,
    dense_strides,
    loop_indices,
    scattered_fold,
    scattered_rows,
    written_layout,
)
from coiterate.planner.schedule.widen_sums import widened

LARGEST_PLANE = 2**56  # by rough extents, so that its keys fit in 64 bits
BUDGET = 12_000  # nodes costed, after which only first guesses are


class Scheduler:
    def __init__(self, extents: Mapping[str, float], options: Options) -> None:
        self.extents, self.options = extents, options
        self.budget = BUDGET
        self.schedules: dict[tuple[Goal, bool], Schedule] = {}
        self.copies: dict[tuple[TensorInfo, tuple[int, ...]], TensorInfo] = {}
        self.temporaries: dict[Schedule, Read] = {}

    def volume(self, indices: Order) -> float:
        return min(math.prod(self.extents[written(index)] for index in indices), 1e100)

    def best(self, goal: Goal, free: bool = False) -> Schedule:
        """`free` sets aside an order that the user gave."""
        if (goal, free) not in self.schedules:
            forced = None if free else self.options.order
            found = self.search(goal) if forced is None else self.follow(goal, forced)
            self.schedules[goal, free] = found
        return self.schedules[goal, free]

    def follow(self, goal: Goal, forced: Order) -> Schedule:
        indices = goal.indices + _reduced(goal.node)
        order = tuple(sorted(indices, key=lambda k: (forced.index(written(k)), k)))
        if schedule := self.in_order(goal, order, False):
            return schedule
        # No workspace holds these indices: store the terms in this order, then reduce them.
        fold = nested(goal.node, {index: n for n, index in enumerate(order)})
        assert isinstance(fold, Fold)
        terms = self.temporary(self.best(Goal(fold.body, _free(fold.body), fold.fill is None)))
        return self.best(goal._replace(node=fold.over((terms,))), True)

    def search(self, goal: Goal) -> Schedule:
        reads = [node for node in parts(goal.node) if isinstance(node, Read)]
        levels = [level.dimension for level in goal.layout or ()] or range(len(goal.indices))
        result = tuple(dict.fromkeys(goal.indices[n] for n in levels))
        pending = first_guesses(result, _reduced(goal.node), reads)
        tried: set[Order] = set()
        best: Schedule | None = None
        while pending:
            centre, guessing = best, not tried
            for order in pending:
                if best and self.is_good_enough(best, guessing):
                    return best
                if order not in tried:
                    tried.add(order)
                    found = self.in_order(goal, order, True)
                    best = found if found and (best is None or found.cost < best.cost) else best
            assert best is not None  # the result's indices can always come first
            pending = [] if best is centre else list(neighbours(best.order))
        assert best is not None
        return best

    def is_good_enough(self, best: Schedule, guessing: bool) -> bool:
        """More planning must be able to pay for itself within a few runs."""
        if best.cost < NEGLIGIBLE * self.options.overhead or self.budget < -BUDGET * guessing:
            return True
        return not guessing and best.cost < (BUDGET - self.budget) * self.options.overhead

    def in_order(self, goal: Goal, order: Order, choose: bool) -> Schedule | None:
        """None if the step's own reduction fits neither a scatter nor a workspace."""
        ranks = {index: n for n, index in enumerate(order)}
        costs = Costs(ranks, self.extents, self.options.fused)
        node = widened(nested(goal.node, ranks), ranks, self.extents)
        if _is_too_wide(node, ranks) and not (
            scattered_fold(node, goal, ranks) or self.fills_planes(node, goal, ranks)
        ):
            return None
        checks_nan = False
        while wide := next((n for n in parts(node)[1:] if _is_too_wide(n, ranks)), None):
            node, checked = self.stored(node, wide, goal, choose)
            checks_nan |= checked
        best = self.with_copies(goal, node, order, costs)
        for fold in parts(node)[1:] if choose else ():
            if best.cost < NEGLIGIBLE * self.options.overhead or self.budget < -4 * BUDGET:
                break
            if isinstance(fold, Fold) and self.may_gain(fold, parts(node), ranks):
                split, checked = self.stored(node, fold, goal, choose)
                if (other := self.with_copies(goal, split, order, costs)).cost < best.cost:
                    node, best, checks_nan = split, other, checks_nan or checked
        return replace(best, checks_nan=checks_nan)

    def fills_planes(self, fold: Node, goal: Goal, ranks: Ranks) -> bool:
        """Whether a sparse result's last two loops can drain one workspace, under other loops."""
        *outer, row, column = loop_indices(goal, None, ranks)
        return (
            isinstance(fold, Fold)
            and fold.fill is not None
            and bool(outer)
            and not (goal.dense or (goal.layout and goal.layout[-1].dense))
            and late_indices(fold, ranks) == [row, column]
            and self.volume((row, column)) <= LARGEST_PLANE
        )

    @staticmethod
    def may_gain(fold: Fold, nodes: list[Node], ranks: Ranks) -> bool:
        """Not if it is only part of a longer fold, or dense and under no loop that repeats it."""
        users = [node for node in nodes if fold in node.children]
        if all(isinstance(user, Fold) and user.ufunc is fold.ufunc for user in users):
            return False
        outside = {index for index, rank in ranks.items() if rank < ranks[fold.bound[0]]}
        return fold.fill is not None or fold.indices != outside

    def stored(self, root: Node, fold: Node, goal: Goal, free: bool) -> tuple[Node, bool]:
        """`root` reading `fold` from a temporary, and whether it must then check for NaN."""
        need = presence_need(root, fold, not goal.dense)
        allowed = Need.NONE if self.options.exact else Need.UNLESS_FINITE
        indices, free = _free(fold), free and self.options.order is not None
        options = [self.best(Goal(fold, indices, True), free)] if need <= allowed else []
        small = options and self.volume(indices) < options[0].cost / 4
        if fold.fill is not None and indices and not small:
            options.append(self.best(Goal(fold, indices, False), free))
        if not options:  # a scalar that must keep its presence stays where it is
            return root, False
        schedule = min(options, key=lambda option: option.cost)
        checked = schedule.goal.dense and need > Need.NONE
        return substitute(root, {fold: self.temporary(schedule)}), checked

    def temporary(self, schedule: Schedule) -> Read:
        if schedule not in self.temporaries:
            node, indices, dense, _ = schedule.goal
            shape = tuple(map(extent_of, indices))
            sizes = tuple(int(self.extents[written(index)]) for index in indices)
            source = TensorInfo(
                "",
                schedule.layout,
                node.dtype,
                shape,
                dense_strides(indices, schedule.layout) if dense else None,
                tuple(map(plain_view, shape)),
                spread_hints(schedule.layout, sizes, schedule.n_entries),
                schedule,
            )
            subscripts = tuple(Subscript(((index, 1),)) for index in indices)
            text = f"[{','.join(indices)}]"
            self.temporaries[schedule] = Read(node.dtype, node.fill, (), source, subscripts, text)
        return self.temporaries[schedule]

    def with_copies(self, goal: Goal, node: Node, order: Order, costs: Costs) -> Schedule:
        """An operand whose levels go against the order is either copied or searched."""
        reads = [part for part in costs.parts_of(node) if isinstance(part, Read)]
        copied = {r: self.copy(r, costs.ranks) for r in reads if _conflicts(r, costs.ranks)}
        optional = [read for read in copied if read.source.in_place]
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
            self.copies[key] = tensor_info.copy_of(*key)
        return read.of(self.copies[key])

    def costed(self, goal: Goal, node: Node, order: Order, costs: Costs) -> Schedule:
        ranks, overhead = costs.ranks, self.options.overhead
        fold = scattered_fold(node, goal, ranks)
        indices = loop_indices(goal, fold, ranks)
        if fold and costs.fused and (product := scattered_rows(fold, indices)):
            cost, lanes = costs.nest(fold.body, indices[:-1])
            cost += lanes * costs.row(product, indices[-1], indices[:-1])
        elif not indices and isinstance(node, Fold):
            cost, lanes = costs.dot(node, ()) - costs.outside_loops(node), 1
            cost += costs.outside_loops(node.body)
        else:
            cost, lanes = costs.nest(fold.body if fold else node, indices)
            cost += lanes * (SCATTER if fold else GATHER if goal.dense else ASSEMBLE * len(indices))
        cost += costs.outside_loops(node) + STEP_OVERHEAD * overhead
        dimensions = tuple(goal.indices.index(k) for k in indices if k in goal.indices)
        n_entries = self.volume(goal.indices) if goal.dense else lanes
        first_size = self.volume(tuple(goal.indices[n] for n in dimensions[:1]))
        layout = written_layout(goal, dimensions, first_size, n_entries, costs.fused)
        reordered = goal.layout is not None and _dimensions(goal.layout) != dimensions
        if goal.dense:
            cost += DENSE_ITEM * n_entries + 2 * GATHER * lanes * reordered
        total = cost + (COPY * n_entries + COPY_OVERHEAD * overhead) * (
            reordered and not goal.dense
        )
        for source in {part.source for part in costs.parts_of(node) if isinstance(part, Read)}:
            total += self.cost_of_making(source)
        self.budget, costs.n_visits = self.budget - costs.n_visits - 10, 0
        return Schedule(goal, node, order, layout, costs, cost, total, n_entries)

    def cost_of_making(self, source: TensorInfo) -> float:
        origin = source.origin
        if isinstance(origin, TensorInfo):
            each = COPY if origin.in_place and len(origin.layout) < 3 else SORT
            copying = each * origin.n_entries + SEGMENT * (
                origin.hints.counts[0] + source.hints.counts[0]
            )
            return copying + COPY_OVERHEAD * self.options.overhead + self.cost_of_making(origin)
        return origin.cost if isinstance(origin, Schedule) else 0


def _dimensions(layout: Layout) -> tuple[int, ...]:
    return tuple(dict.fromkeys(level.dimension for level in layout))


def _free(node: Node) -> Order:
    return tuple(sorted(node.indices))


def _reduced(root: Node) -> Order:
    folds = [node for node in parts(root) if isinstance(node, Fold)]
    return tuple(dict.fromkeys(index for fold in folds for index in fold.bound))


def _is_too_wide(node: Node, ranks: Ranks) -> bool:
    return isinstance(node, Fold) and len(late_indices(node, ranks)) > 1


def _conflicts(read: Read, ranks: Ranks) -> bool:
    if not read.source.in_place:
        return True
    latest = -1
    for level, subscript in zip(read.source.layout, read.by_level, strict=True):
        own = max(map(ranks.__getitem__, subscript.indices), default=-1)
        if own < latest and subscript.terms and not level.dense:
            return True
        latest = max(latest, own)
    return False
