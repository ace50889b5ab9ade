"""Lowers finished schedules, and lists them in order as the steps of a program."""

from collections.abc import Sequence
from dataclasses import replace

from coiterate.planner.algebra.expressions import Doubts, Finite, Fold, Read, parts, reads_in
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.formats.levels import Layout
from coiterate.planner.language.syntax import Assignment
from coiterate.planner.lowering.positions import Slots
from coiterate.planner.program.checks import IN_RANGE, Check, Premise
from coiterate.planner.program.constants import Constant, Facts
from coiterate.planner.program.estimates import stored_bytes
from coiterate.planner.program.loops import DType, TensorSlot
from coiterate.planner.program.sizes import base_name
from coiterate.planner.program.steps import RESULT, Copy, Program, Run
from coiterate.planner.schedule.choose import overwrites
from coiterate.planner.schedule.lower_step import lower_step
from coiterate.planner.schedule.search import Scheduler
from coiterate.planner.schedule.step import Schedule


def _loop_order(schedule: Schedule, wanted: set[str], temporaries: Sequence[Schedule]) -> list[str]:
    """Lists a step's own loops, then those of its temporaries until all of `wanted` are listed."""
    own = set(schedule.goal.indices)
    own.update(k for part in parts(schedule.node) if isinstance(part, Fold) for k in part.bound)
    order = [base_name(index) for index in schedule.order if index in own]
    for read in reads_in(schedule.node):
        origin = read.source.origin
        origin = origin.origin if isinstance(origin, TensorInfo) else origin
        if isinstance(origin, int) and not wanted.issubset(order):
            order += _loop_order(temporaries[origin], wanted, temporaries)
    return order


def _why_copied(origin: TensorInfo) -> str:
    """Gives the reason for copying a tensor, as `explain` shows it."""
    if not origin.ordered:
        return "these loops need it sorted, and free of duplicates"
    if not origin.walkable or origin.tiling is not None:
        return "these loops cannot walk its format"
    return "its levels go against the loop order"


class ProgramBuilder:
    """Collects the steps of one program, each after the copies and temporaries that it reads."""

    def __init__(
        self,
        scheduler: Scheduler,
        assignment: Assignment,
        order: tuple[str, ...] | None,
        facts: Facts,
    ) -> None:
        self.temporaries, self.widening = scheduler.temporaries, scheduler.widening
        self.assignment, self.given_order, self.facts = assignment, order, facts
        self.slots = Slots()
        self.steps: list[Copy | Run] = []
        self.premises: dict[Premise, None] = {}

    def add_source(self, source: TensorInfo) -> TensorSlot:
        """Adds the steps that make a tensor, unless they are there, and gives its slot."""
        labels, origin = self.slots.labels, source.origin
        if source not in labels:
            if isinstance(origin, TensorInfo):
                copied = self.add_source(origin)
                labels[source] = f"{labels[origin]}#{len(self.steps) + 1}"
                copy = Copy(target=self.slots.tensor(source), source=copied, layout=source.layout)
                self.add_copy(copy, origin, _why_copied(origin))
            elif isinstance(origin, int):
                self.add_temporary(self.temporaries.schedules[origin])
            else:
                labels[source] = origin
        return self.slots.tensor(source)

    def add_temporary(self, schedule: Schedule) -> None:
        """Adds the step that makes a temporary, and its marks if it has any."""
        slots, values = self.slots, self.temporaries.read_of(schedule).source
        marks = self.temporaries.marks.get(schedule)
        self.add_run(schedule, slots.tensor(values), slots.tensor(marks.source) if marks else None)
        slots.labels[values] = label = f"#{len(self.steps)}"
        if marks:
            slots.labels[marks.source] = f"{label}.marked"

    def add_conversion(self, read: Read, layout: Layout) -> None:
        """Ends the program with a copy of an operand into the result's format."""
        indices = [subscript.bare for subscript in read.subscripts]
        dimensions = tuple(map(indices.index, self.assignment.indices))
        source = self.add_source(read.source)
        copy = Copy(target=RESULT, source=source, layout=layout, dimensions=dimensions)
        self.add_copy(copy, read.source, "the result only rearranges it")

    def add_copy(self, copy: Copy, origin: TensorInfo, reason: str) -> None:
        """Adds a copy of `origin`, with its reason and its estimated time and size."""
        cost = self.temporaries.cost_of_copy(origin, origin)
        n_bytes = stored_bytes(copy.layout, origin.dtype, origin.n_entries)
        self.steps.append(copy._replace(reason=reason, cost=cost, n_bytes=n_bytes))

    def add_run(
        self, schedule: Schedule, target: TensorSlot, marks: TensorSlot | None = None
    ) -> None:
        """Adds the loops that write to the slot `target`, with the checks that follow them."""
        self.premises |= dict.fromkeys(schedule.premises)
        for read in reads_in(schedule.node):
            self.add_source(read.source)
        checks = {Check.PRESENCE}.intersection(premise.check for premise in schedule.premises)
        checks |= schedule.checks
        if not overwrites(schedule.goal):  # or else earlier steps have computed all that is assumed
            checks |= {premise.check for premise in self.premises if premise.check in IN_RANGE}
        if isinstance(schedule.goal.node, Finite):
            checks.add(Check.FINITE)
        if isinstance(doubts := schedule.goal.node, Doubts):
            checks.add(doubts.check)
        checked = replace(schedule, checks=frozenset(checks))
        step = lower_step(checked, target, self.slots, marks)
        costs, goal = schedule.costs, schedule.goal
        short_sums = self.widening.short_sums(schedule.node, costs, goal, self.slots.tensor)
        self.steps.append(
            step._replace(
                short_sums=tuple(short_sums),
                most_doubts=doubts.most if isinstance(doubts, Doubts) else 0,
            )
        )

    def finish(
        self, last: Schedule, layout: Layout, fill: Constant, dtype: DType, accumulates: bool
    ) -> Program:
        """Gives the steps so far as a program, whose result has this layout, fill and dtype."""
        assignment, slots, tensors = self.assignment, self.slots, self.slots.tensor.items
        everything = assignment.all_indices
        looped = _loop_order(last, set(everything), self.temporaries.schedules)
        found = dict.fromkeys((*looped, *everything))
        return Program(
            steps=tuple(self.steps),
            operands=tuple((s.origin, n) for s, n in tensors.items() if isinstance(s.origin, str)),
            labels=(*[slots.labels[source] for source in tensors], assignment.result),
            sizes=tuple(slots.size.items),
            constants=tuple(slots.constant.items),
            guards=self.facts.guards,
            layout=layout,
            dtype=dtype,
            fill=fill,
            order=self.given_order or tuple(k for k in found if k in everything),
            accumulates=accumulates,
            claims=tuple(premise for premise in self.premises if premise.claim is not None),
        )
