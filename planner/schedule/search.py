"""Chooses a step's loop order, and which of its parts become steps of their own."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from coiterate.planner.algebra.elementwise import has
from coiterate.planner.algebra.expressions import Between, Fold, Node, Read, parts, substitute
from coiterate.planner.algebra.factorise import Ranks, late_indices, nested
from coiterate.planner.algebra.selections import Ranked
from coiterate.planner.formats.layouts import dense_levels
from coiterate.planner.lattice.cost_constants import DENSE_ITEM, NEGLIGIBLE
from coiterate.planner.program.checks import Check
from coiterate.planner.program.constants import Facts
from coiterate.planner.program.sizes import written
from coiterate.planner.rewrites.contraction import MANY_INDICES
from coiterate.planner.rewrites.invariants import regrouped, repeated_parts
from coiterate.planner.rewrites.presence import Need, presence_need
from coiterate.planner.rewrites.separate import Separate, outermost_separate
from coiterate.planner.schedule.grouping import ungrouped
from coiterate.planner.schedule.loop_cost import Costs
from coiterate.planner.schedule.marked import with_marked_arrays
from coiterate.planner.schedule.orders import (
    Order,
    along_relations,
    first_guesses,
    neighbours,
    obstacles,
)
from coiterate.planner.schedule.repack import repacked
from coiterate.planner.schedule.step import Goal, Options, Schedule, loop_indices, scattered_fold
from coiterate.planner.schedule.step_cost import Pricing
from coiterate.planner.schedule.temporaries import TOO_LARGE, Temporaries
from coiterate.planner.schedule.widen_sums import widened

LARGEST_PLANE = 2**56  # by rough extents, so that its keys fit in 64 bits
# Effort is counted in the nodes priced, each of which takes about four times `Options.overhead`.
USUAL_EFFORT = 1_200  # enough for any plan but a very slow one
MOST_EFFORT = 12_000  # after which only first guesses are priced
SLOW = 40  # a plan that takes so many overheads for each node priced is worth more effort
HOPELESS = 3.0  # a first guess that is so many times too dear is not improved on


class WithTemporary(NamedTuple):
    """An expression that now reads one of its parts from a temporary."""

    root: Node
    checks_nan: bool  # the temporary is dense, and has forgotten where the part was absent


class Scheduler:
    def __init__(self, rough: Mapping[str, float], options: Options, facts: Facts) -> None:
        self.extents = extents = dict(rough)  # a rewrite may add indices
        self.options = options
        self.temporaries = Temporaries(extents, options, facts)
        self.pricing = Pricing(extents, options, self.temporaries)
        self.schedules: dict[tuple[Goal, bool], Schedule] = {}
        self.ordered: dict[tuple[Goal, Order, bool], Schedule | None] = {}
        self.being_stored: set[Node] = set()

    def best(self, goal: Goal, free: bool = False) -> Schedule:
        """Gives the cheapest schedule that the search finds. `free` sets a user's order aside."""
        if (goal, free) not in self.schedules:
            plain, checks_nan = self.without_separate(goal, free)
            forced = None if free else self.options.order
            found = self.search(plain) if forced is None else self.follow(plain, forced)
            rivals = [found, *self.runners_up(found, plain)] if forced is None else [found]
            best = min(map(self.hoisted, rivals), key=lambda rival: rival.cost)
            checks_nan |= bool(best.checks)
            self.schedules[goal, free] = _checking(
                with_marked_arrays(best, self.pricing), checks_nan
            )
        return self.schedules[goal, free]

    def runners_up(self, best: Schedule, goal: Goal) -> list[Schedule]:
        """Lists the likely orders that may have lost only by repeating what can be hoisted."""
        if self.is_negligible(best.cost):
            return []
        priced = (self.ordered.get((goal, order, True)) for order in _guesses(goal))
        return [
            other
            for other in priced
            if other and other is not best and other.cost < HOPELESS * best.cost
        ]

    def first_guess(self, goal: Goal, free: bool = False) -> Schedule:
        """Gives a schedule quickly, from the likeliest orders alone."""
        if self.options.order is not None and not free:
            return self.best(goal)
        plain, checks_nan = self.without_separate(goal, free)
        few = len(plain.indices + _reduced(plain.node)) < MANY_INDICES
        found = self.cheapest(plain, _guesses(plain), None, few)
        return _checking(found, checks_nan)

    def check(self, number: Node) -> Schedule:
        """Gives a step that stops the run if the number is NaN."""
        return _checking(self.best(Goal(number, (), True), True), True)

    def is_negligible(self, cost: float) -> bool:
        return cost < NEGLIGIBLE * self.options.overhead

    def without_separate(self, goal: Goal, free: bool) -> tuple[Goal, bool]:
        """Makes the steps that rewrites asked for, and tells whether to check for NaN after."""
        node, checks_nan = goal.node, False
        while part := outermost_separate(node):
            # A scalar that must keep its presence stays where it is.
            stays = WithTemporary(substitute(node, {part: part.children[0]}), False)
            node, checked = self.stored(node, part, goal, free) or stays
            checks_nan |= checked
        return goal._replace(node=node), checks_nan

    def follow(self, goal: Goal, forced: Order) -> Schedule:
        indices = goal.indices + _reduced(goal.node)
        order = tuple(sorted(indices, key=lambda k: (forced.index(written(k)), k)))
        if schedule := self.in_order(goal, order, False):
            return schedule
        if isinstance(goal.node, Ranked):  # a selection cannot run in every order
            return self.search(goal)
        # No workspace holds these indices: store the terms in this order, then reduce them.
        fold = nested(goal.node, {index: n for n, index in enumerate(order)})
        assert isinstance(fold, Fold)
        terms = self.best(Goal(fold.body, _free(fold.body), fold.fill is None))
        return self.best(goal._replace(node=fold.over((self.temporaries.read_of(terms),))), True)

    def search(self, goal: Goal) -> Schedule:
        """Improves on the first guesses for as long as a neighbouring order is cheaper."""
        centre, best = None, self.cheapest(goal, _guesses(goal), None, True)
        while best is not centre and not self.is_good_enough(best, False):
            centre, best = best, self.cheapest(goal, self.promising(best), best, True)
        return best

    def promising(self, best: Schedule) -> list[Order]:
        """Lists the neighbouring orders that could be cheaper, with the fewest obstacles first."""
        reads = [node for node in parts(best.goal.node) if isinstance(node, Read)]
        extent = best.costs.join_trees.extent
        least = {order: obstacles(order, reads, extent) for order in neighbours(best.order)}
        self.pricing.effort += len(least) * len(reads) // 2
        return sorted((order for order in least if least[order] < best.cost), key=least.__getitem__)

    def cheapest(
        self, goal: Goal, orders: Iterable[Order], best: Schedule | None, choose: bool
    ) -> Schedule:
        guessing = best is None
        for order in orders:
            if best and self.is_good_enough(best, guessing):
                break
            if (key := (goal, order, choose)) not in self.ordered:
                self.ordered[key] = self.in_order(*key, best.cost if best else math.inf)
            found = self.ordered[key]
            best = found if found and (best is None or found.cost < best.cost) else best
        assert best is not None  # the result's indices can always come first
        return best

    def is_good_enough(self, best: Schedule, guessing: bool) -> bool:
        """Tells whether more planning would fail to pay for itself within a few runs."""
        effort = self.pricing.effort
        if self.is_negligible(best.cost) or effort > MOST_EFFORT * (1 + guessing):
            return True
        worth = effort * self.options.overhead * (SLOW if effort > USUAL_EFFORT else 1)
        return not guessing and best.cost < worth

    def in_order(
        self, goal: Goal, order: Order, choose: bool, limit: float = math.inf
    ) -> Schedule | None:
        """Schedules one order; None if the step's reduction fits neither a scatter nor a workspace.

        With `choose`, each inner reduction becomes a temporary if that is cheaper. The
        caller has no use for a schedule that costs over `limit`.
        """
        ranks = {index: n for n, index in enumerate(order)}
        costs = Costs(ranks, self.extents, self.options.fused)
        node = widened(nested(goal.node, ranks), costs.forms, goal.dense)
        if _is_too_wide(node, ranks) and not (
            scattered_fold(node, goal, ranks) or self.fills_planes(node, goal, ranks)
        ):
            return None
        if isinstance(node, Ranked) and not _selects_as_it_goes(node, ranks):
            return None
        checks_nan, free = False, choose and self.options.order is not None
        while wide := next((n for n in parts(node)[1:] if _is_too_wide(n, ranks)), None):
            if not (split := self.stored(node, wide, goal, free, limit, ranks)):
                return None
            node, checks_nan = split.root, checks_nan or split.checks_nan
        best = self.pricing.with_copies(goal, node, order, costs)
        if against := ungrouped(node, ranks):
            grouped = substitute(node, {relation: self.pairs(relation) for relation in against})
            if (other := self.pricing.with_copies(goal, grouped, order, costs)).cost < best.cost:
                node, best = grouped, other
        fused = _checking(best, checks_nan)
        for fold in parts(node)[1:] if choose else ():
            if self.is_negligible(best.cost) or self.pricing.effort > 5 * MOST_EFFORT:
                break
            if not (isinstance(fold, Fold) and self.may_gain(fold, parts(node), ranks)):
                continue
            if split := self.stored(node, fold, goal, free, min(limit, best.cost), ranks):
                other = self.pricing.with_copies(goal, split.root, order, costs)
                if other.cost < best.cost:
                    node, best, checks_nan = split.root, other, checks_nan or split.checks_nan
        if self.options.forces_rewrites or not self.is_negligible(best.cost):
            best = repacked(best, self.pricing)
        # A temporary may have won only because its own step could repack an operand.
        if fused.node is not best.node and best.cost < fused.cost < HOPELESS * best.cost:
            other = repacked(fused, self.pricing)
            if other.cost < best.cost:
                return _checking(other, bool(fused.checks))
        return _checking(best, checks_nan)

    def pairs(self, relation: Node) -> Node:
        """Gives a relation as a sparse temporary, which can be copied into any order."""
        return has(
            self.temporaries.read_of(self.best(Goal(relation, _free(relation), False), True))
        )

    def fills_planes(self, fold: Node, goal: Goal, ranks: Ranks) -> bool:
        """Tells whether a sparse result's last two loops can drain one workspace, under others."""
        *outer, row, column = loop_indices(goal, None, ranks)
        return (
            isinstance(fold, Fold)
            and fold.fill is not None
            and bool(outer)
            and not (goal.dense or (goal.layout and goal.layout[-1].dense))
            and late_indices(fold, ranks) == [row, column]
            and self.pricing.volume((row, column)) <= LARGEST_PLANE
        )

    @staticmethod
    def may_gain(fold: Fold, nodes: list[Node], ranks: Ranks) -> bool:
        """Tells whether a temporary could be cheaper than the fold in its place.

        It cannot if the fold is only part of a longer one, or is dense and no loop repeats it.
        """
        if isinstance(nodes[0], Ranked) and nodes[0].stores_candidates(fold):
            return False
        users = [node for node in nodes if fold in node.children]
        if all(isinstance(user, Fold) and user.ufunc is fold.ufunc for user in users):
            return False
        outside = {index for index, rank in ranks.items() if rank < ranks[fold.bound[0]]}
        return fold.fill is not None or fold.indices != outside

    def stored(
        self,
        root: Node,
        part: Node,
        goal: Goal,
        free: bool,
        limit: float = math.inf,
        ranks: Ranks | None = None,
    ) -> WithTemporary | None:
        """Makes `root` read a part from a temporary, if there is one that costs under `limit`.

        With `ranks`, a dense one is laid out in the order of the loops that will read it.
        """
        node, dense, share = part, None, 1.0
        if isinstance(part, Separate):
            node, dense, share = part.children[0], part.dense, part.share
        need = presence_need(root, part, not goal.dense) if dense is None else Need.NONE
        allowed = Need.NONE if Check.PRESENCE in self.options.distrusted else Need.UNLESS_FINITE
        indices = _free(node)
        clearing = DENSE_ITEM * self.pricing.volume(indices)
        best = None
        if dense is not False and need <= allowed and clearing < limit:
            layout = None
            if ranks and len(indices) > 1:
                layout = dense_levels(sorted(range(len(indices)), key=lambda n: ranks[indices[n]]))
            best = self.best_under(Goal(node, indices, True, layout, share, True), free, limit)
        small = best and 4 * clearing < best.cost < TOO_LARGE
        if not dense and node.fill is not None and indices and not small:
            limit = best.cost if best else limit
            best = self.best_under(Goal(node, indices, False, None, share), free, limit) or best
        if best is None:
            return None
        read = self.temporaries.read_of(best)
        return WithTemporary(substitute(root, {part: read}), best.goal.dense and need > Need.NONE)

    def best_under(self, goal: Goal, free: bool, limit: float) -> Schedule | None:
        """Schedules a temporary, unless it would cost `limit` or have to read itself."""
        if limit == math.inf:
            return self.best(goal, free)
        if goal.node in self.being_stored:
            return None
        self.being_stored.add(goal.node)
        is_known = (goal, free) in self.schedules
        has_hope = is_known or self.first_guess(goal, free).cost <= HOPELESS * limit
        best = self.best(goal, free) if has_hope else None
        self.being_stored.remove(goal.node)
        return best if best and best.cost < limit else None

    def hoisted(self, best: Schedule) -> Schedule:
        """Computes beforehand each dense part that the loops would repeat, if that is cheaper."""
        goal, forced = best.goal, self.options.forces_rewrites
        if self.is_negligible(best.cost) and not forced:
            return best
        node = regrouped(best.node)
        for part in repeated_parts(node, goal.indices, best.costs.ranks):
            limit = math.inf if forced else best.cost
            if part is not node and (
                split := self.stored(node, part, goal, True, limit, best.costs.ranks)
            ):
                other = self.pricing.costed(goal, split.root, best.order, best.costs)
                if other.cost < limit:
                    node, best = split.root, _checking(other, bool(best.checks))
        return best


def _checking(schedule: Schedule, checks_nan: bool) -> Schedule:
    return replace(schedule, checks=frozenset({Check.PRESENCE})) if checks_nan else schedule


def _guesses(goal: Goal) -> list[Order]:
    reads = [node for node in parts(goal.node) if isinstance(node, Read)]
    levels = [level.dimension for level in goal.layout or ()] or range(len(goal.indices))
    result = tuple(dict.fromkeys(goal.indices[n] for n in levels))
    guesses = first_guesses(result, _reduced(goal.node), reads)
    if goal.node.has_relation:
        relations = [node for node in parts(goal.node) if isinstance(node, Between)]
        guesses += [along_relations(order, relations) for order in guesses]
    return list(dict.fromkeys(guesses))


def _free(node: Node) -> Order:
    return tuple(sorted(node.indices))


def _reduced(root: Node) -> Order:
    folds = [node for node in parts(root) if isinstance(node, Fold)]
    return tuple(dict.fromkeys(index for fold in folds for index in fold.bound))


def _selects_as_it_goes(ranked: Ranked, ranks: Ranks) -> bool:
    """Tells whether each fiber is finished in turn, with no temporary that holds them all."""
    return max(ranked.indices, key=ranks.__getitem__) == ranked.index and not any(
        _is_too_wide(part, ranks) and ranked.stores_candidates(part) for part in parts(ranked)
    )


def _is_too_wide(node: Node, ranks: Ranks) -> bool:
    return isinstance(node, Fold) and len(late_indices(node, ranks)) > 1
