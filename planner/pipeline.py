"""The planner's passes, from an assignment and its operands' kinds to a program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import apply
from coiterate.planner.algebra.expressions import Node, Read, reads_in, separate
from coiterate.planner.algebra.placement import fold_of_update, neutral_term
from coiterate.planner.algebra.result_format import as_stored, default_layout, with_fill
from coiterate.planner.algebra.tensor_info import Hints, Kind
from coiterate.planner.algebra.typecheck import ScalarKind, Typed, elaborate
from coiterate.planner.algebra.updates import Sharing, Update, Updates, result_read
from coiterate.planner.errors import ExpressionError
from coiterate.planner.formats.layouts import is_array
from coiterate.planner.formats.levels import Layout
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.spellings import spell_update
from coiterate.planner.language.syntax import Assignment
from coiterate.planner.language.unparse import access, bare, operate
from coiterate.planner.lattice.coverage import Coverage
from coiterate.planner.lattice.sortedness import reads_to_sort
from coiterate.planner.program.checks import Check
from coiterate.planner.program.constants import Facts, zero_of
from coiterate.planner.program.in_place import reads_only_what_it_writes
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import RESULT, Program, Run
from coiterate.planner.schedule.choose import Chooser
from coiterate.planner.schedule.join_indices import join_result_indices
from coiterate.planner.schedule.program_builder import ProgramBuilder
from coiterate.planner.schedule.search import Scheduler
from coiterate.planner.schedule.selection_steps import with_selection_steps
from coiterate.planner.schedule.step import Goal, Options, Schedule


class Request(NamedTuple):
    """An assignment, and all that the planner may know of its operands and its result."""

    assignment: Assignment
    functions: Mapping[str, np.ufunc]
    given: frozenset[str]  # the indices whose extents the caller chose
    kinds: Mapping[str, Kind | ScalarKind]
    hints: Mapping[str, Hints]
    extents: Mapping[str, float]  # rough ones
    layout: Layout | None  # of the result
    into: DType | None  # of an array that takes the result
    may_fold: bool  # whether an update's terms may be folded straight into that array
    options: Options
    sharing: Sharing | None = None  # if the result exists already, and is among the operands


def build(request: Request, arguments: Arguments) -> tuple[Program, Typed]:
    """Plans a request. The program holds for any arguments that pass its guards, as these do."""
    kind = request.kinds[request.sharing.same[0]] if request.sharing else None
    is_sparse = isinstance(kind, Kind) and not is_array(kind.layout)
    if is_sparse:
        request = request._replace(assignment=_for_sparse_result(request.assignment))
    assignment, facts = request.assignment, Facts(arguments)
    update = None if is_sparse else _update_of(assignment)
    typed = elaborate(
        assignment, request.kinds, request.hints, request.functions, facts, request.into, update
    )
    coverage = Coverage(assignment, request.given, facts)
    if update is None:
        sparing = _plan_update(request, typed, facts, coverage) if request.sharing else None
        return sparing or _plan_whole_result(request, typed, facts, coverage), typed
    whole = _plan_whole_result(request, typed, facts, coverage)
    if whole.accumulates or not request.sharing:
        return whole, typed
    # The terms cannot go straight into the array, but they may be few beside its items.
    sparing = _plan_update(request, typed, facts, coverage)
    return sparing if sparing and sparing.cost < whole.cost else whole, typed


def _update_of(assignment: Assignment) -> np.ufunc | None:
    """Gives the ufunc of an update, such as `subtract` for `-=`, or None for `=`."""
    return None if assignment.update is None else getattr(np, assignment.update)


def _for_sparse_result(assignment: Assignment) -> Assignment:
    """Writes `X *= e` as `X = X * (e)`. A sparse tensor takes only `+=` and `-=` term by term."""
    if (update := assignment.update) is None or update in ("add", "subtract"):
        return assignment
    if assignment.places:
        raise ExpressionError(
            f"{assignment.result} is sparse, so {spell_update(update)} takes distinct bare indices "
            "on the left; with other subscripts it takes only `+=` and `-=`"
        )
    old = access(assignment.result, bare(assignment.indices))
    return replace(assignment, body=operate(update, old, assignment.body), update=None)


def _plan_whole_result(request: Request, typed: Typed, facts: Facts, coverage: Coverage) -> Program:
    """Plans a program that computes every entry of the result."""
    assignment, layout = request.assignment, request.layout
    if layout is None:
        layout = default_layout(assignment, typed.root, typed.reads)
    goal = _result_goal(request, typed.root, layout, facts)
    options = _for_overwriting(request.options) if goal.accumulates else request.options
    chooser = Chooser(Scheduler(request.extents, options, facts, coverage), typed)
    root = with_selection_steps(goal.node, chooser)
    schedule, is_in_blocks = _schedule_result(request, goal._replace(node=root), layout, chooser)

    builder = ProgramBuilder(chooser.scheduler, assignment, request.options.order, facts)
    may_convert = not (goal.dense or is_in_blocks)
    if may_convert and isinstance(root, Read) and _is_copy(root, goal.indices, coverage):
        builder.add_conversion(root, layout)
    else:
        builder.add_run(schedule, RESULT)
    fill = (typed.root.vanishes and typed.root.fill) if goal.dense else root.fill
    program = builder.finish(
        schedule, layout, fill or zero_of(root.dtype), root.dtype, schedule.accumulates
    )
    return replace(
        program,
        layout_in_blocks=schedule.goal.layout if is_in_blocks else None,
        is_plain_array=is_array(layout) and typed.root.fill is None and bool(typed.reads),
    )


def _result_goal(request: Request, root: Node, layout: Layout, facts: Facts) -> Goal:
    """Says what the last step must compute, for a result with this layout."""
    indices = request.assignment.indices
    dense = all(level.dense for level in layout)
    update, fold = _update_of(request.assignment), None
    if update and request.may_fold and request.into == root.dtype and indices:
        fold = fold_of_update(update, root.dtype)
        root = with_fill(root, neutral_term(fold, root.dtype), facts)
    elif not dense:
        root = as_stored(root, indices, facts)
    if dense and not is_array(layout):  # the loops write an array, which is then converted
        layout = layout_of("dense", len(indices))
    return Goal(node=root, indices=indices, dense=dense, layout=layout, update=fold)


def _schedule_result(
    request: Request, goal: Goal, layout: Layout, chooser: Chooser
) -> tuple[Schedule, bool]:
    """Schedules the last step, and tells whether it has split or joined the result's indices."""
    scheduler = chooser.scheduler
    scheduler.temporaries.result = goal if goal.dense and request.into is None else None
    # A definition that must be stored is recognised by its node, which a join would replace.
    must_store = any(lookup.is_required for lookup in chooser.lookups.values())
    may_join = goal.layout == layout and not (request.options.order or must_store)
    if may_join and (
        joined := join_result_indices(goal, scheduler.extents, scheduler.temporaries.facts)
    ):
        return chooser.schedule(joined), True
    by_rows = chooser.schedule(goal)
    must_keep_indices = request.options.order or request.given or request.assignment.statements
    if must_keep_indices or goal.layout != layout:
        return by_rows, False
    by_blocks = chooser.schedule_in_blocks(goal, by_rows)
    return by_blocks or by_rows, by_blocks is not None


def _plan_update(
    request: Request, typed: Typed, facts: Facts, coverage: Coverage
) -> Program | None:
    """Plans an update of the result's own entries. An array that gains nothing by it gets None."""
    assignment, sharing, root, reads = request.assignment, request.sharing, typed.root, typed.reads
    assert sharing is not None
    kind = request.kinds[name := sharing.same[0]]
    assert isinstance(kind, Kind)
    place = result_read(name, kind, request.hints[name], assignment.indices, reads)
    if not place.source.walkable:
        return _empty_program(request, kind, root.dtype)
    scheduler = Scheduler(request.extents, _for_overwriting(request.options), facts, coverage)
    chooser = Chooser(scheduler, typed)
    ways = Updates(facts, place, sharing)
    written = _update_of(assignment)
    if place.source.n_carrying:
        root = with_selection_steps(as_stored(root, assignment.indices, facts), chooser)
        updates = ways.of_tensor(root, written)
    elif written:
        terms = with_selection_steps(root, chooser)
        if any(read.source.origin in sharing.same + sharing.overlapping for read in reads):
            terms = separate(terms, dense=False)  # so that all of them see the old values
        fold = fold_of_update(written, root.dtype)
        if not (root.fill and (updates := ways.of_array(apply(facts, fold, [place, terms])))):
            return None
    else:
        updates = ways.of_array(with_selection_steps(root, chooser))
        if not updates or ways.rereads(updates[0], reads):
            return None
    schedule = _cheapest_update(chooser, [*filter(scheduler.widening.allows, updates)])
    update = schedule.goal.node
    assert isinstance(update, Update)
    if place in reads_to_sort(schedule.sink.nest, schedule.costs):
        return _empty_program(request, kind, root.dtype)
    builder = ProgramBuilder(scheduler, assignment, request.options.order, facts)
    builder.add_source(place.source)
    builder.add_run(schedule, RESULT)
    program = builder.finish(schedule, kind.layout, kind.fill, root.dtype, bool(update.terms))
    rereads = ways.rereads(update, reads_in(schedule.node))
    if rereads and not (update.terms or update.first_fill or sharing.overlapping):
        # A fold in the sink's own loop has read a fiber before any of it is written.
        last, slots = program.steps[-1], {n for key, n in program.operands if key in sharing.same}
        rereads = not (isinstance(last, Run) and reads_only_what_it_writes(last.sink, slots))
    return replace(program, updates=True, rereads=rereads)


def _empty_program(request: Request, result: Kind, dtype: DType) -> Program:
    """Gives a program with no steps, which says that the result must be sorted to be updated."""
    return Program(
        steps=(),
        operands=(),
        labels=(),
        sizes=(),
        constants=(),
        guards=(),
        layout=result.layout,
        dtype=dtype,
        fill=result.fill,
        order=request.options.order or request.assignment.all_indices,
        accumulates=False,
    )


def _cheapest_update(chooser: Chooser, updates: Sequence[Update]) -> Schedule:
    """Schedules each update as if it made a new sparse result, and gives the cheapest."""
    schedules = []
    for update in updates:
        source = update.place.source
        indices = tuple(subscript.indices[0] for subscript in update.place.subscripts)
        layout = source.layout if source.n_carrying and not update.terms else None
        goal = Goal(node=update, indices=indices + update.terms, dense=False, layout=layout)
        schedules.append(replace(chooser.schedule(goal), layout=source.layout))
    return min(schedules, key=lambda schedule: schedule.cost)


def _for_overwriting(options: Options) -> Options:
    """Gives the options for a last step that writes over old values, and so cannot be run again."""
    return options._replace(distrusted=options.distrusted | {Check.PRESENCE})


def _is_copy(read: Read, indices: tuple[str, ...], coverage: Coverage) -> bool:
    """Tells whether a read is a whole sparse operand, at most with its dimensions permuted."""
    source = read.source
    return (
        source.n_carrying > 0
        and not any(any(view.kind) for view in source.views)
        and sorted(subscript.bare or "" for subscript in read.subscripts) == sorted(indices)
        and all(coverage.covers(read, index) for index in indices)
    )
