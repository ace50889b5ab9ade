"""The planner's passes, from an assignment and its operands' kinds to a program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.expressions import Finite, Fold, Read, parts, reads_in
from coiterate.planner.algebra.result_format import as_stored, default_layout, with_zero_fill
from coiterate.planner.algebra.tensor_info import Hints, Kind, TensorInfo
from coiterate.planner.algebra.typecheck import ScalarKind, Typed, elaborate
from coiterate.planner.algebra.updates import Sharing, Update, Updates, result_read
from coiterate.planner.formats.layouts import is_array
from coiterate.planner.formats.levels import Layout
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.syntax import Assignment
from coiterate.planner.lattice.coverage import Coverage
from coiterate.planner.lattice.sortedness import reads_to_sort
from coiterate.planner.lowering.positions import Slots
from coiterate.planner.program.checks import IN_RANGE, Check, Premise
from coiterate.planner.program.constants import Constant, Facts, zero_of
from coiterate.planner.program.estimates import stored_bytes
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import Arguments, written
from coiterate.planner.program.steps import Copy, Program, Run
from coiterate.planner.schedule.choose import Chooser, overwrites
from coiterate.planner.schedule.lower_step import lower_step
from coiterate.planner.schedule.search import Scheduler
from coiterate.planner.schedule.selection_steps import with_selection_steps
from coiterate.planner.schedule.step import Goal, Options, Schedule


class Request(NamedTuple):
    assignment: Assignment
    functions: Mapping[str, np.ufunc]
    given: frozenset[str]  # the indices whose extents the caller chose
    kinds: Mapping[str, Kind | ScalarKind]
    hints: Mapping[str, Hints]
    extents: Mapping[str, float]  # rough ones
    layout: Layout | None  # of the result
    into: DType | None  # of an array that takes the result
    may_add: bool  # whether the result may be added straight into that array
    options: Options
    sharing: Sharing | None = None  # if the result exists already, and is among the operands


def build(request: Request, arguments: Arguments) -> tuple[Program, Typed]:
    """Plans a request. The program holds for any arguments that pass its guards, as these do."""
    assignment, facts = request.assignment, Facts(arguments)
    typed = elaborate(
        assignment, request.kinds, request.hints, request.functions, facts, request.into
    )
    root, layout = typed.root, request.layout
    layout = default_layout(assignment, root, typed.reads) if layout is None else layout
    dense = all(level.dense for level in layout)
    dense_fill = root.fill if root.fill and root.vanishes else zero_of(root.dtype)
    coverage = Coverage(assignment, request.given, facts)
    if request.sharing and (program := _in_place(request, typed, facts, coverage)):
        return program, typed
    accumulates = request.may_add and request.into == root.dtype and bool(assignment.indices)
    if accumulates:
        root = with_zero_fill(root, facts)
    elif not dense:
        root = as_stored(root, assignment.indices, facts)
    options = _for_overwriting(request.options) if accumulates else request.options
    own = layout if is_array(layout) or not dense else layout_of("dense", len(assignment.indices))
    whole = own == layout and not (options.order or request.given or assignment.statements)
    chooser = Chooser(Scheduler(request.extents, options, facts, coverage), typed.lookups)
    temporaries = chooser.scheduler.temporaries
    root = with_selection_steps(root, chooser)
    goal = Goal(root, assignment.indices, dense, own, accumulates=accumulates)
    temporaries.result = goal if dense and request.into is None else None
    schedule = chooser.schedule(goal)
    blockwise = chooser.schedule_in_blocks(goal, schedule) if whole else None
    schedule = blockwise or schedule

    steps = _Steps(request, chooser.scheduler)
    only_copies = isinstance(root, Read) and _is_copy(root, assignment.indices, coverage)
    if isinstance(root, Read) and only_copies and not (dense or blockwise):
        dimensions = tuple([s.bare for s in root.subscripts].index(k) for k in assignment.indices)
        steps.convert(root.source, layout, dimensions)
    else:
        steps.run(schedule, -1)
    fill = dense_fill if dense else root.fill or zero_of(root.dtype)
    program = steps.program(schedule, facts, layout, fill, root.dtype, schedule.accumulates)
    return replace(program, layout_in_blocks=schedule.goal.layout if blockwise else None), typed


def _in_place(request: Request, typed: Typed, facts: Facts, coverage: Coverage) -> Program | None:
    """Plans an update of the result's own entries. An array that gains nothing by it gets None.

    A tensor that the loops cannot walk gets a program with no steps, and must be sorted first.
    """
    assignment, sharing, root, reads = request.assignment, request.sharing, typed.root, typed.reads
    assert sharing is not None
    kind = request.kinds[name := sharing.same[0]]
    assert isinstance(kind, Kind)
    place = result_read(name, kind, request.hints[name], assignment.indices, reads)
    order = request.options.order or assignment.all_indices
    no_steps = Program((), (), (), (), (), (), kind.layout, root.dtype, kind.fill, order, False)
    if not place.source.walkable:
        return no_steps
    scheduler = Scheduler(request.extents, _for_overwriting(request.options), facts, coverage)
    chooser = Chooser(scheduler, typed.lookups)
    ways = Updates(facts, place, sharing)
    if place.source.n_carrying:
        root = with_selection_steps(as_stored(root, assignment.indices, facts), chooser)
        updates = ways.of_tensor(root, assignment.accumulates)
    else:
        updates = ways.of_array(with_selection_steps(root, chooser))
        if assignment.accumulates or not updates or ways.rereads(updates[0], reads):
            return None
    schedule = _cheapest_update(chooser, [*filter(scheduler.widening.allows, updates)])
    update = schedule.goal.node
    assert isinstance(update, Update)
    if place in reads_to_sort(schedule.sink.nest, schedule.costs):
        return no_steps
    steps = _Steps(request, scheduler)
    steps.source(place.source)
    steps.run(schedule, -1)
    program = steps.program(schedule, facts, kind.layout, kind.fill, root.dtype, bool(update.terms))
    return replace(program, updates=True, rereads=ways.rereads(update, reads))


def _cheapest_update(chooser: Chooser, updates: Sequence[Update]) -> Schedule:
    """Prices each as if it made a new sparse result, which favours the result's order of levels."""
    schedules = []
    for update in updates:
        source = update.place.source
        indices = tuple(subscript.indices[0] for subscript in update.place.subscripts)
        layout = source.layout if source.n_carrying and not update.terms else None
        goal = Goal(update, indices + update.terms, dense=False, layout=layout)
        schedules.append(replace(chooser.schedule(goal), layout=source.layout))
    return min(schedules, key=lambda schedule: schedule.cost)


def _for_overwriting(options: Options) -> Options:
    """Gives the options for a last step that writes over old values, and so cannot be run again."""
    return options._replace(distrusted=options.distrusted | {Check.PRESENCE})


def _is_copy(read: Read, indices: tuple[str, ...], coverage: Coverage) -> bool:
    """Whether loops would only repeat what the conversion to the result's format does."""
    source = read.source
    return (
        source.n_carrying > 0
        and not any(any(view.kind) for view in source.views)
        and sorted(subscript.bare or "" for subscript in read.subscripts) == sorted(indices)
        and all(coverage.covers(read, index) for index in indices)
    )


def _order_of(schedule: Schedule, wanted: set[str], temporaries: Sequence[Schedule]) -> list[str]:
    """Lists the step's own loops, then those of its temporaries."""
    own = set(schedule.goal.indices)
    own.update(k for part in parts(schedule.node) if isinstance(part, Fold) for k in part.bound)
    order = [written(index) for index in schedule.order if index in own]
    for read in reads_in(schedule.node):
        origin = read.source.origin
        origin = origin.origin if isinstance(origin, TensorInfo) else origin
        if isinstance(origin, int) and not wanted.issubset(order):
            order += _order_of(temporaries[origin], wanted, temporaries)
    return order


def _why_copied(origin: TensorInfo) -> str:
    if not origin.ordered:
        return "these loops need it sorted, and free of duplicates"
    if not origin.walkable or origin.tiling is not None:
        return "these loops cannot walk its format"
    return "its levels go against the loop order"


class _Steps:
    """Lists each step after those that it reads."""

    def __init__(self, request: Request, scheduler: Scheduler) -> None:
        self.request, self.temporaries, self.slots = request, scheduler.temporaries, Slots()
        self.widening = scheduler.widening
        self.steps: list[Copy | Run] = []
        self.premises: dict[Premise, None] = {}

    def source(self, source: TensorInfo) -> int:
        labels, origin = self.slots.labels, source.origin
        if source not in labels:
            if isinstance(origin, TensorInfo):
                copied = self.source(origin)
                labels[source] = f"{labels[origin]}#{len(self.steps) + 1}"
                copy = Copy(self.slots.tensor(source), copied, source.layout)
                self.copy(copy, origin, _why_copied(origin))
            elif isinstance(origin, int):
                self.temporary(self.temporaries.schedules[origin])
            else:
                labels[source] = origin
        return self.slots.tensor(source)

    def temporary(self, schedule: Schedule) -> None:
        """Lists the step that makes a temporary, and its marks if it has any."""
        slots, values = self.slots, self.temporaries.read_of(schedule).source
        marks = self.temporaries.marks.get(schedule)
        self.run(schedule, slots.tensor(values), slots.tensor(marks.source) if marks else None)
        slots.labels[values] = label = f"#{len(self.steps)}"
        if marks:
            slots.labels[marks.source] = f"{label}.marked"

    def convert(self, source: TensorInfo, layout: Layout, dimensions: tuple[int, ...]) -> None:
        """Ends the program with a copy of an operand into the result's format."""
        copy = Copy(-1, self.source(source), layout, dimensions)
        self.copy(copy, source, "the result only rearranges it")

    def copy(self, copy: Copy, origin: TensorInfo, reason: str) -> None:
        cost = self.temporaries.cost_of_copy(origin, origin)
        n_bytes = stored_bytes(copy.layout, origin.dtype, origin.n_entries)
        self.steps.append(copy._replace(reason=reason, cost=cost, n_bytes=n_bytes))

    def run(self, schedule: Schedule, target: int, marks: int | None = None) -> None:
        self.premises |= dict.fromkeys(schedule.premises)
        for read in reads_in(schedule.node):
            self.source(read.source)
        checks = set(schedule.checks)
        if not overwrites(schedule.goal):  # or else earlier steps have computed all that is assumed
            checks |= {premise.check for premise in self.premises if premise.check in IN_RANGE}
        if isinstance(schedule.goal.node, Finite):
            checks.add(Check.FINITE)
        checked = replace(schedule, checks=frozenset(checks))
        step = lower_step(checked, target, self.slots, marks)
        costs, dense = schedule.costs, schedule.goal.dense
        short_sums = self.widening.short_sums(schedule.node, costs, dense, self.slots.tensor)
        self.steps.append(step._replace(short_sums=tuple(short_sums)))

    def program(
        self,
        last: Schedule,
        facts: Facts,
        layout: Layout,
        fill: Constant,
        dtype: DType,
        accumulates: bool,
    ) -> Program:
        """Gives the steps so far as a program, whose result has this layout, fill and dtype."""
        assignment, slots, tensors = self.request.assignment, self.slots, self.slots.tensor.items
        everything = assignment.all_indices
        looped = _order_of(last, set(everything), self.temporaries.schedules)
        found = dict.fromkeys((*looped, *everything))
        return Program(
            tuple(self.steps),
            tuple((s.origin, n) for s, n in tensors.items() if isinstance(s.origin, str)),
            (*[slots.labels[source] for source in tensors], assignment.result),
            tuple(slots.size.items),
            tuple(slots.constant.items),
            facts.guards,
            layout,
            dtype,
            fill,
            self.request.options.order or tuple(k for k in found if k in everything),
            accumulates,
            claims=tuple(premise for premise in self.premises if premise.claim is not None),
        )
