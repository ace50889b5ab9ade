"""Prices an expression against its rewrites, and schedules the cheapest.

This is the one place that decides whether a rewrite's premises are worth relying on.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from coiterate.planner.algebra.expressions import (
    Complete,
    Node,
    Read,
    Separate,
    parts,
    separate,
    substitute,
)
from coiterate.planner.algebra.placement import join_index_arrays
from coiterate.planner.algebra.typecheck import Lookup, Typed
from coiterate.planner.algebra.updates import Update
from coiterate.planner.lattice.cost_constants import COPY, SCAN, STEP_OVERHEAD
from coiterate.planner.program.checks import IN_RANGE, Check, Premise
from coiterate.planner.rewrites.alternatives import Alternative, Context, Premises
from coiterate.planner.rewrites.blocks import read_in_blocks, split_at_blocks
from coiterate.planner.rewrites.presence import Need, presence_need
from coiterate.planner.rewrites.regroup import regroup_reduction
from coiterate.planner.rewrites.tables import table_of
from coiterate.planner.schedule.join_indices import join_reduced_indices
from coiterate.planner.schedule.search import HOPELESS, Scheduler
from coiterate.planner.schedule.step import Goal, Schedule

# Past this gain, a chain counts as flat however it was written, so that its complexity does not
# depend on its spelling. The manual states the figure, under "Accuracy".
LARGE_GAIN = 10
# A first guess stores no loop invariant, so a regrouping that only ties with it may yet gain.
TIE = 1.001


class Choice(NamedTuple):
    """An expression, as rewritten so far."""

    goal: Goal
    premises: Premises
    cost: float  # a first guess, with the cost of confirming the premises


def overwrites(goal: Goal) -> bool:
    """Tells whether a step writes over old values that it needs, and so cannot be run again."""
    return goal.accumulates or isinstance(goal.node, Update)


class Chooser:
    """Schedules the goals of one plan, each with the rewrites that pay."""

    def __init__(self, scheduler: Scheduler, typed: Typed) -> None:
        self.scheduler, self.lookups, self.computed = scheduler, typed.lookups, typed.computed
        self.tables: dict[Goal, Schedule] = {}  # of the lookups
        self.being_stored: set[Node] = set()  # a selection may use a table under its own indices
        self.options, self.is_forced = scheduler.options, scheduler.options.forces_rewrites

    def schedule(self, goal: Goal) -> Schedule:
        """Rewrites an expression where that pays, and then searches its orders."""
        goal, assumed = self.with_computed_results(goal)
        goal = goal._replace(node=self.with_required_lookups(goal.node))
        written = Choice(goal, premises=assumed, cost=self.scheduler.first_guess(goal).cost)
        effort_as_written = self.scheduler.pricing.effort
        best = self.rewrite_parts(written)
        if not self.scheduler.is_negligible(best.cost) and (
            stored := self.with_shared_tables(goal)
        ):
            guess = self.scheduler.guess_under(stored[0], best.cost)
            if guess and guess.cost < best.cost:
                best = self.rewrite_parts(Choice(stored[0], assumed + stored[1], guess.cost))
        # The orders of the winner get as much effort as if it had been written so.
        self.scheduler.pricing.effort = effort_as_written
        # A first guess is rough, so the text as written is searched too unless it is far behind.
        is_close = written.cost < HOPELESS * best.cost and not self.is_forced
        finalists = [
            replace(self.scheduler.best(choice.goal), premises=choice.premises)
            for choice in ([written, best] if is_close else [best])
        ]
        return min(finalists, key=lambda found: found.cost + self.cost_of_scans(found.premises))

    def rewrite_parts(self, best: Choice) -> Choice:
        """Takes the cheapest alternative to each part in turn, from the root down."""
        rejected: set[Node] = set()
        finished: set[Node] = set()  # the parts that rewrites have made
        while self.is_forced or not self.scheduler.is_negligible(best.cost):
            nodes = parts(best.goal.node)
            # A whole reduction's first child holds only some of its lanes.
            partial = {node.children[0] for node in nodes if isinstance(node, Complete)}
            skipped = partial | rejected | finished
            for part in (node for node in nodes if node not in skipped):
                if found := self.best_for(part, best):
                    break
                rejected.add(part)
            else:
                break
            choice, new = found
            if choice.cost < best.cost / LARGE_GAIN:
                rejected.clear()  # beside so large a cost, their gains were lost in rounding
            finished = {substitute(node, {part: new}) for node in finished}
            finished |= set(parts(new)).difference(parts(part)[1:])
            best = choice
        return best

    def with_shared_tables(self, goal: Goal) -> tuple[Goal, Premises] | None:
        """Reads each definition that is used at several subscripts from one temporary, if any is.

            z[j] / sum(k, z[k])  ->  the same, where z is computed once and not twice

        No single use would repay that, so they are replaced together.
        """
        uses = {part: self.lookups[part] for part in parts(goal.node) if part in self.lookups}
        counts = Counter(lookup.table for lookup in uses.values())
        reads, premises = dict[Node, Node](), Premises()
        for part, lookup in uses.items() if self.options.order is None else ():
            if counts[lookup.table] > 1 and lookup.table not in self.being_stored:
                need = presence_need(goal.node, part, not goal.dense)
                for read, own in list(self.look_up(lookup, need))[-1:]:
                    reads[part], premises = read, premises + own
        return (goal._replace(node=substitute(goal.node, reads)), premises) if reads else None

    def with_computed_results(self, goal: Goal) -> tuple[Goal, Premises]:
        """Reads each definition that the call has returned already from that result.

        A dense result forgets where it was absent, so one is read only where that does no harm.
        """
        reads, premises = dict[Node, Node](), Premises()
        if any(lookup.is_required for lookup in self.lookups.values()):
            return goal, premises  # all uses of a compared definition must come from one step
        for part in filter(self.computed.__contains__, parts(goal.node)):
            read, need = self.computed[part], presence_need(goal.node, part, not goal.dense)
            if read.vanishes or need is Need.NONE:
                reads[part] = read
            elif need is Need.UNLESS_FINITE and Check.PRESENCE not in self.options.distrusted:
                reads[part], premises = read, (Premise(Check.PRESENCE),)
        return goal._replace(node=substitute(goal.node, reads)), premises

    def with_required_lookups(self, root: Node) -> Node:
        """Reads every use of a definition that is compared with itself from one temporary."""
        lookups = {part: self.lookups[part] for part in parts(root) if part in self.lookups}
        reads = {
            part: self.read_table(lookup, dense=part.fill is None)
            for part, lookup in lookups.items()
            if lookup.is_required and lookup.table not in self.being_stored
        }
        return substitute(root, reads)

    def best_for(self, part: Node, current: Choice) -> tuple[Choice, Node] | None:
        """Gives a cheaper choice, with what has taken the part's place in it, if there is one."""
        best, limit = None, current.cost * TIE
        for new, premises in dict.fromkeys(self.alternatives(part, current.goal)):
            if overwrites(current.goal) and any(premise.check in IN_RANGE for premise in premises):
                # The check comes after the step, so that must be one which can be run again.
                new = new if isinstance(new, Separate) else separate(new)
            elif part is current.goal.node and isinstance(new, Separate):
                new = new.children[0]
            goal = current.goal._replace(node=substitute(current.goal.node, {part: new}))
            guess = self.scheduler.guess_under(goal, math.inf if self.is_forced else limit)
            if guess is None or not (self.is_forced or guess.cost < limit):
                continue
            saving = current.cost - self.cost_of_scans(current.premises) - guess.cost
            if any(p.is_waivable for p in premises) and self.gains_much(new, saving, guess.cost):
                premises = tuple(premise for premise in premises if not premise.is_waivable)
            if all(premise.may_hold(self.options.distrusted) for premise in premises):
                premises = tuple(dict.fromkeys(current.premises + premises))
                cost = guess.cost + self.cost_of_scans(premises)
                if self.is_forced or cost < limit:
                    best, limit = (Choice(goal, premises, cost), new), cost
        return best

    def alternatives(self, part: Node, goal: Goal) -> Iterator[Alternative]:
        """Yields what every rewrite offers for a part."""
        context = Context(
            facts=self.scheduler.temporaries.facts,
            extents=self.scheduler.extents,
            may_add_indices=self.options.order is None,
            root=goal.node,
            sparse_result=not goal.dense,
            distrusted=self.options.distrusted,
            may_waive=not self.is_forced,
            read_table=self.read_table,
        )
        yield from (found := list(regroup_reduction(part, context)))
        cautious = context._replace(may_waive=False)
        if not all(cautious.allows(alternative.premises) for alternative in found):
            yield from regroup_reduction(part, cautious)  # in case those gain too little
        if context.may_add_indices:
            if (joined := join_index_arrays(part, goal.node)) is not part:
                yield Alternative(joined)
            yield from read_in_blocks(part, context)
            yield from join_reduced_indices(part, context)
            lookup = self.lookups.get(part) or table_of(part, context)
            if lookup and lookup.table not in self.being_stored:
                yield from self.look_up(lookup, presence_need(goal.node, part, not goal.dense))

    def look_up(self, lookup: Lookup, need: Need) -> Iterator[Alternative]:
        """Stores a part as a table, and gathers from it, where it was computed for each use.

            m[c] = sum(j, A[c,j]); y[e] = m[g[e]]  ->  the same, with m as a temporary

        The two are equal, unless the table is dense and the result has a `need` to know where it
        was absent. The dense one comes last.
        """
        if lookup.table.fill and lookup.table.indices:
            yield Alternative(self.read_table(lookup, dense=False))
        if need is Need.NONE:
            yield Alternative(self.read_table(lookup))
        elif need is Need.UNLESS_FINITE and Check.PRESENCE not in self.options.distrusted:
            yield Alternative(self.read_table(lookup), (Premise(Check.PRESENCE),))

    def read_table(self, lookup: Lookup, dense: bool = True) -> Read:
        """Schedules the step that stores a table, and reads that at the lookup's subscripts."""
        table = lookup.table
        indices = tuple(index for index in lookup.subscripts if index in table.indices)
        subscripts = tuple(lookup.subscripts[index] for index in indices)
        if (goal := Goal(table, indices, dense)) not in self.tables:
            self.being_stored.add(table)
            self.tables[goal] = self.schedule(goal)
            self.being_stored.remove(table)
        stored = self.scheduler.temporaries.read_of(self.tables[goal])
        text = f"[{','.join(map(str, subscripts))}]"
        return Read(table.dtype, table.fill, (), stored.source, subscripts, text)

    def gains_much(self, new: Node, saving: float, total: float) -> bool:
        """Tells whether the part that `new` replaces cost over `LARGE_GAIN` times as much."""
        if self.is_forced:
            return False
        if saving > (LARGE_GAIN - 1) * total:
            return True
        # The rest of the expression may be slow too, until its own turn comes.
        alone = Goal(new, tuple(sorted(new.indices)), dense=new.fill is None)
        limit = saving / (LARGE_GAIN - 1)
        guess = self.scheduler.guess_under(alone, limit) if limit > 0 else None
        return guess is not None and guess.cost < limit

    def cost_of_scans(self, premises: Premises) -> float:
        """Estimates the time to find the ranges of the operands that these premises speak of."""
        scanned = dict(pair for premise in premises for pair in premise.scanned)
        return sum(SCAN * n + STEP_OVERHEAD * self.options.overhead for n in scanned.values())

    def schedule_in_blocks(self, goal: Goal, by_rows: Schedule) -> Schedule | None:
        """Gives a plan whose loops take whole blocks, if that beats one that walks their rows."""
        scheduler = self.scheduler
        assert goal.layout is not None
        if (
            split := split_at_blocks(goal.node, goal.indices, goal.layout, scheduler.extents)
        ) is None:
            return None
        scheduler.extents.update(split.extents)
        own = goal._replace(node=split.node, indices=split.indices, layout=split.layout)
        schedule = self.schedule(own)
        if not (goal.dense or schedule.layout[-1].dense):  # it would not write whole blocks
            return None
        conversion = 0 if goal.dense else COPY * by_rows.n_entries
        pays = schedule.cost < by_rows.cost + conversion
        return schedule if pays or self.is_forced else None
