"""Chooses a step's loop order, and which of its parts become steps of their own.

The search drafts the step in a few likely orders, and improves each draft by moves that store a
part in a temporary. A temporary is a step too, and is scheduled by the same search. The step that
is finally chosen also tries less likely orders, if it is slow enough to repay that.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from coiterate.planner.algebra.expressions import (
    Fold,
    Node,
    Read,
    is_equality,
    outermost_separate,
    parts,
    substitute,
)
from coiterate.planner.algebra.factorise import Ranks, nest_reductions, workspace_indices
from coiterate.planner.algebra.selections import Ranked
from coiterate.planner.lattice.cost_constants import DENSE_ITEM, NEGLIGIBLE
from coiterate.planner.lattice.coverage import Coverage
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.program.checks import NO_CHECKS, Checks
from coiterate.planner.program.constants import Facts
from coiterate.planner.program.sizes import base_name
from coiterate.planner.schedule import moves
from coiterate.planner.schedule.moves import Draft, Generator, Materialise, Stored
from coiterate.planner.schedule.orders import (
    Order,
    likely_orders,
    promising_neighbours,
    ranks_of,
    reduced_indices,
)
from coiterate.planner.schedule.step import Goal, Options, Schedule, loop_indices, scattered_fold
from coiterate.planner.schedule.step_cost import Pricing
from coiterate.planner.schedule.temporaries import TOO_LARGE, Temporaries
from coiterate.planner.schedule.widen_sums import Widening

# Effort is counted in nodes priced. Any plan may spend `BUDGET` on moves, and a slow one more, by
# `Scheduler.repaid_by`. Past that, steps are only drafted in the likely orders.
BUDGET, MOST_REPAID = 9_000, 30_000
MOST_EFFORT = 20_000  # beyond which planning may take no longer than one run; see `is_exhausted`
NODE_TIME = 2.5  # to price one, as a multiple of `Options.overhead`
HOPELESS = 3.0  # a draft that costs so many times the best is not worked on further
N_FINALISTS = 4  # drafts of one step that get the last moves
LARGEST_PLANE = 2**56  # by rough extents, so that its keys fit in 64 bits


class Scheduler:
    """Schedules the steps of one plan, and remembers each so that it is searched for only once.

    Many methods take a `limit`, a cost that the caller has beaten already. They give None, and
    spare the effort, for whatever cannot get under it.
    """

    def __init__(
        self, rough: Mapping[str, float], options: Options, facts: Facts, coverage: Coverage
    ) -> None:
        self.extents = extents = dict(rough)  # a rewrite may add indices
        self.options = options
        self.temporaries = Temporaries(extents, options, facts)
        self.widening = Widening(extents, facts, options.distrusted)
        self.pricing = Pricing(extents, options, self.temporaries, coverage)
        self.schedules: dict[tuple[Goal, Order | None], Schedule] = {}  # None: in the best order
        self.nests: dict[tuple[Goal, Order], tuple[Node, Costs] | None] = {}
        self.drafts: dict[tuple[Goal, Order], Draft] = {}
        self.improved: dict[tuple[Draft, Generator], tuple[Draft, float]] = {}  # with the limit
        self.being_searched: list[Node] = []

    def best(self, goal: Goal) -> Schedule:
        """Gives the cheapest schedule that the search finds, or one in the user's order."""
        found = self.best_under(goal, math.inf)
        assert found is not None
        return found

    def is_negligible(self, cost: float) -> bool:
        """Tells whether a run is so short that Python's overhead would hide any gain."""
        return cost < NEGLIGIBLE * self.options.overhead

    def repaid_by(self, cost: float) -> float:
        """Gives the effort that takes about as long as one run of this cost."""
        return min(cost / (NODE_TIME * self.options.overhead or 1), MOST_REPAID)

    def has_budget(self, cost: float) -> bool:
        """Tells whether to go on looking for something cheaper than this cost."""
        return self.pricing.effort < BUDGET + self.repaid_by(cost)

    def is_exhausted(self, cost: float) -> bool:
        """Tells whether planning has taken so long that even a run of this cost would be quicker.

        Until then rewrites are priced even past the budget, since one may lower the complexity.
        """
        return (self.pricing.effort - MOST_EFFORT) * NODE_TIME * self.options.overhead > cost

    def best_under(self, goal: Goal, limit: float) -> Schedule | None:
        """Searches the likely orders, unless the step is hopeless or would have to read itself."""
        if (key := (goal, None)) not in self.schedules:
            if limit < math.inf and (goal.node in self.being_searched or self.is_exhausted(limit)):
                return None
            self.being_searched.append(goal.node)
            plain = self.store_separate_parts(goal, limit)
            found = plain and self.finish(self.likely_drafts(plain[0], limit), limit)
            self.being_searched.pop()
            if not (plain and found):
                return None
            self.schedules[key] = found.checking(plain[1])
        return None if self.schedules[key].cost > limit else self.schedules[key]

    def best_in_any_order(self, goal: Goal) -> Schedule:
        """Also tries the orders near the best one, for as long as that finds a cheaper one.

        They seldom win, so they get only half the effort that one run would repay.
        """
        best, plain, centre = self.best(goal), self.store_separate_parts(goal, math.inf), None
        assert plain is not None
        (goal, checks), start = plain, self.pricing.effort

        def is_repaid() -> bool:
            return self.pricing.effort - start < self.repaid_by(best.cost) / 2

        while best is not centre and not (self.is_negligible(best.cost) or self.options.order):
            centre = best
            self.pricing.effort += len(best.order) ** 2 * len(parts(goal.node)) // 4  # to rank them
            if not is_repaid():
                break
            for order in promising_neighbours(best.order, goal.node, best.costs.extent, best.cost):
                drafts = self.drafts_in_order(goal, order, best.cost) if is_repaid() else []
                if (found := self.finish(drafts, best.cost)) and found.cost < best.cost:
                    best = found.checking(checks)
        return best

    def likely_drafts(self, goal: Goal, limit: float) -> list[Draft]:
        """Drafts a goal in the user's order if it can run so, and else in each likely order."""
        if (given := self.given_order(goal)) and self.nest(goal, given):
            return self.drafts_in_order(goal, given, limit)
        # The orders that are cheap with no temporary go first, and set a low limit for the others.
        bare: dict[Order, float] = {}
        for order in _likely_orders(goal):
            if nest := self.nest(goal, order):
                needs_temporary = _first_too_wide(nest[0], nest[1].ranks)
                draft = None if needs_temporary else self.draft(goal, order, limit)
                bare[order] = draft.cost if draft else math.inf
                if draft and self.is_negligible(draft.cost):
                    break
        drafts: list[Draft] = []
        for order in sorted(bare, key=bare.__getitem__):
            drafts += self.drafts_in_order(goal, order, limit)
            limit = min([limit, *(draft.cost for draft in drafts)])
            if drafts and self.is_negligible(limit):
                break
        return drafts

    def given_order(self, goal: Goal) -> Order | None:
        """Gives the goal's indices in the order that the user asked for, if there is one."""
        if (given := self.options.order) is None or is_equality(goal.node):
            return None  # an index array's pairs are stored just because that order scans them
        indices = goal.indices + reduced_indices(goal.node)
        if not set(given).issuperset(map(base_name, indices)):  # a stored definition's own
            return None
        return tuple(sorted(indices, key=lambda k: (given.index(base_name(k)), k)))

    def drafts_in_order(self, goal: Goal, order: Order, limit: float) -> list[Draft]:
        """Drafts a goal in one order, with the moves that can change its cost many times over.

        One draft keeps its inner reductions, and another stores those that pay. Both go on, since
        a temporary may have won only by a move that the other has yet to get.
        """
        if not (fused := self.draft(goal, order, limit)):
            return []
        fused = split = self.improve(fused, moves.ungrouped_relations, limit)
        if order != self.given_order(goal):
            split = self.improve(fused, moves.inner_reductions, limit)
        both = dict.fromkeys([split, fused])
        return [self.improve(draft, moves.arrays_against_the_loops, limit) for draft in both]

    def finish(self, drafts: list[Draft], limit: float) -> Schedule | None:
        """Makes the moves that gain only a small factor, and gives the cheapest schedule."""
        least = min([limit, *(draft.cost for draft in drafts)])
        finalists = [draft for draft in dict.fromkeys(drafts) if not draft.cost > HOPELESS * least]
        finalists = sorted(finalists, key=lambda draft: draft.cost)[:N_FINALISTS]
        for generate in moves.loop_invariants, moves.marked_arrays:
            finalists = [self.improve(draft, generate, math.inf) for draft in finalists]
        best = min(finalists, key=lambda draft: draft.cost, default=None)
        return None if best is None or best.cost > limit else best.schedule

    def nest(self, goal: Goal, order: Order) -> tuple[Node, Costs] | None:
        """Shapes a goal's reductions to an order, or gives None if the step cannot run in it."""
        if (goal, order) not in self.nests:
            costs = self.pricing.costs_for(order)
            node = self.widening.widen(nest_reductions(goal.node, costs.ranks), costs, goal)
            self.nests[goal, order] = (
                (node, costs) if self.can_run(node, goal, costs.ranks) else None
            )
        return self.nests[goal, order]

    def can_run(self, node: Node, goal: Goal, ranks: Ranks) -> bool:
        """Tells whether the step's own selection or reduction has a form in this order."""
        if isinstance(node, Ranked):
            # Each fiber must be finished in turn, with no temporary that holds all the candidates.
            return max(node.indices, key=ranks.__getitem__) == node.index and not any(
                _is_too_wide(part, ranks) and node.stores_candidates(part) for part in parts(node)
            )
        if not _is_too_wide(node, ranks) or scattered_fold(node, goal, ranks):
            return True
        # A sparse result's last two loops can drain one workspace, if other loops are around them.
        *outer, row, column = loop_indices(goal, None, ranks)
        return (
            isinstance(node, Fold)
            and node.fill is not None
            and bool(outer)
            and not (goal.dense or (goal.layout and goal.layout[-1].dense))
            and workspace_indices(node, ranks) == [row, column]
            and self.pricing.volume((row, column)) <= LARGEST_PLANE
        )

    def draft(self, goal: Goal, order: Order, limit: float) -> Draft | None:
        """Prices a goal in one order, with only the temporaries that it cannot do without."""
        if (goal, order) not in self.drafts and (nest := self.nest(goal, order)):
            (node, costs), checks = nest, NO_CHECKS
            while wide := _first_too_wide(node, costs.ranks):
                if limit < math.inf and not self.has_budget(limit):
                    return None
                if not (stored := self.store(Materialise(wide), node, goal, costs.ranks, limit)):
                    return None
                node, checks = stored[0], checks | stored[1]
            schedule = self.pricing.with_copies(goal, node, order, costs)
            self.drafts[goal, order] = Draft(node, schedule.checking(checks))
        return self.drafts.get((goal, order))

    def improve(self, draft: Draft, generate: Generator, limit: float) -> Draft:
        """Makes each move that a generator proposes, if it lowers the draft's cost."""
        key = draft, generate
        draft, earlier_limit = self.improved.get(key, (draft, -math.inf))
        if limit <= earlier_limit:
            return draft
        forced = self.options.forces_rewrites and generate in moves.FORCED_IN_TESTS
        is_vital = forced or generate is moves.ungrouped_relations  # or the step may be quadratic
        proposed, tried = generate(draft, self.pricing), set[Node]()
        while (
            (forced or not self.is_negligible(draft.cost))
            and (is_vital or self.has_budget(min(limit, draft.cost)))
            and (move := next((move for move in proposed if move.part not in tried), None))
        ):
            tried.add(move.part)
            moved = self.apply(move, draft, math.inf if forced else min(limit, draft.cost))
            if moved and (forced or moved.cost < draft.cost):
                draft, proposed = moved, generate(moved, self.pricing)
        self.improved[key] = draft, limit
        return draft

    def apply(self, move: Materialise, draft: Draft, limit: float) -> Draft | None:
        """Prices a draft after a move."""
        before, root = draft.schedule, move.within or draft.node
        goal, costs = before.goal, before.costs
        if not (stored := self.store(move, root, goal, costs.ranks, limit)):
            return None
        (node, checks), reason = stored, before.reason
        if move.part is root and move.reason:  # all that is left of the step is a copy
            copying = tuple(goal.indices[level.dimension] for level in goal.layout or ())
            costs, reason = self.pricing.costs_for(copying), move.reason
        after = self.pricing.with_copies(goal, node, before.order, costs)
        return Draft(node, replace(after, checks=before.checks | checks, reason=reason))

    def store_separate_parts(self, goal: Goal, limit: float) -> tuple[Goal, Checks] | None:
        """Makes the temporaries that a goal needs in any order, and gives its checks for them."""
        checks = NO_CHECKS
        while part := outermost_separate(goal.node):
            layout = {None: Stored.EITHER, True: Stored.DENSE, False: Stored.SPARSE}[part.dense]
            move = Materialise(part, layout, share=part.share)
            if stored := self.store(move, goal.node, goal, None, limit):
                goal, checks = goal._replace(node=stored[0]), checks | stored[1]
            elif move.goals(goal.node, goal, None, self.options):
                return None
            else:  # no temporary can hold a scalar that must keep its presence
                goal = goal._replace(node=substitute(goal.node, {part: part.children[0]}))
        while isinstance(goal.node, Ranked) and not any(
            self.nest(goal, order) for order in _likely_orders(goal)
        ):
            # No order finishes one fiber after another, so the candidates are stored after all.
            reduction = next(part for part in parts(goal.node) if isinstance(part, Fold))
            if not (stored := self.store(Materialise(reduction), goal.node, goal, None, limit)):
                return None
            goal, checks = goal._replace(node=stored[0]), checks | stored[1]
        if (given := self.given_order(goal)) and not self.nest(goal, given):
            # No workspace suits the user's order: store the terms in it, and then reduce them.
            fold = nest_reductions(goal.node, ranks_of(given))
            if isinstance(fold, Fold) and not isinstance(fold.body, Read):
                indices = tuple(sorted(fold.body.indices))
                terms = self.best(Goal(fold.body, indices, dense=fold.fill is None))
                goal = goal._replace(node=fold.over((self.temporaries.read_of(terms),)))
        return goal, checks

    def store(
        self, move: Materialise, root: Node, reader: Goal, ranks: Ranks | None, limit: float
    ) -> tuple[Node, Checks] | None:
        """Gives `root` reading the move's part from a temporary, and the checks that it then needs.

        `ranks` are those of the loops that will read it, if they are known yet.
        """
        goals, best, checks = move.goals(root, reader, ranks, self.options), None, NO_CHECKS
        self.pricing.effort += 1  # so that attempts which price nothing also come to an end
        has_tried_dense = False
        for goal, needed in goals.items():
            clearing = DENSE_ITEM * self.pricing.volume(goal.indices)
            if goal.dense:
                if clearing > limit or (len(goals) > 1 and not self.temporaries.fit([goal])):
                    continue
                has_tried_dense = True
            elif has_tried_dense and 4 * clearing < limit < TOO_LARGE:
                break  # a sparse one could save only the clearing, which is a small part
            if move.order is None:
                found = self.best_under(goal, limit)
            else:
                found = self.as_it_stands(
                    goal, move.order, "" if move.part is root else move.reason
                )
            if found and not (best and best.cost <= found.cost):
                best, checks, limit = found, needed, found.cost
        if best is None:
            return None
        return substitute(root, {move.part: move.read(best, self.temporaries)}), checks

    def as_it_stands(self, goal: Goal, order: Order, reason: str) -> Schedule:
        """Prices a step whose expression is nested for its order already, and makes no move."""
        if (goal, order) not in self.schedules:
            costs = self.pricing.costs_for(order)
            step = self.pricing.with_copies(goal, goal.node, order, costs)
            self.schedules[goal, order] = replace(step, reason=reason)
        return self.schedules[goal, order]


def _likely_orders(goal: Goal) -> list[Order]:
    """Lists the orders that usually win, given the order of the result's levels."""
    levels = [level.dimension for level in goal.layout or ()] or range(len(goal.indices))
    return likely_orders(goal.node, tuple(dict.fromkeys(goal.indices[n] for n in levels)))


def _is_too_wide(node: Node, ranks: Ranks) -> bool:
    """Tells whether a node is a reduction that would need a workspace of several dimensions."""
    return isinstance(node, Fold) and len(workspace_indices(node, ranks)) > 1


def _first_too_wide(root: Node, ranks: Ranks) -> Node | None:
    """Finds an inner reduction that can run in this order only as a temporary."""
    return next((part for part in parts(root)[1:] if _is_too_wide(part, ranks)), None)
