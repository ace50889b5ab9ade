"""Turns a scheduled step into a run of the driver."""

from dataclasses import replace

from coiterate.planner.algebra.placement import is_neutral_for_all
from coiterate.planner.fusion.dense_sinks import ScatteredItems
from coiterate.planner.fusion.sparse_sinks import SharedPattern
from coiterate.planner.lowering.descriptions import cause_of_sweep, may_store_nothing, text_of
from coiterate.planner.lowering.division import division
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import Slots
from coiterate.planner.program import loops as program
from coiterate.planner.program.inspection import parts_under
from coiterate.planner.program.sharing import with_shared_loops
from coiterate.planner.program.steps import Description, Run
from coiterate.planner.schedule.step import Schedule

LIGHT_OPERATIONS = 8  # loops and columns; SpMV has six
_WITH_TABLES = program.Join, program.Lookup, program.Workspace  # which take room in the cache


def lower_step(
    schedule: Schedule,
    target: program.TensorSlot,
    slots: Slots,
    marks: program.TensorSlot | None = None,
) -> Run:
    """Builds the step that makes the tensor `target`, and the array `marks` if it is marked."""
    goal, kernel = schedule.goal, schedule.sink
    must_skip_absent = goal.update and not is_neutral_for_all(goal.update, schedule.node.dtype)
    shows_presence = not goal.dense or marks is not None or bool(must_skip_absent)
    lowering = Lowering(slots, schedule.costs, schedule.node, sparse_result=shows_presence)
    if marks is not None:  # no other kernel can set them
        kernel = ScatteredItems.match(kernel.writes, schedule.costs) or kernel
    sink, initial, fold = kernel.lower(lowering, schedule.layout)
    if marks is not None:
        assert isinstance(sink, program.Scatter)
        sink = replace(sink, marks=program.Marks(marks, n_items=slots.extent(goal.indices[0])))
    if program.Fusion.SHARED_LOOP in schedule.costs.fused:
        sink = with_shared_loops(sink)
    is_written = goal.dense or not may_store_nothing(schedule.node, sink)
    is_short = lowering.n_operations <= LIGHT_OPERATIONS
    return Run(
        target=target,
        sink=sink,
        layout=schedule.layout,
        shape=tuple(map(slots.extent, goal.indices)),
        dtype=schedule.node.dtype,
        initial=slots.optional(initial),
        division=division(lowering, schedule.node, fold, sink),
        cost=schedule.own_cost,
        n_entries=schedule.n_entries,
        checks=schedule.checks,
        reason=schedule.reason,
        description=Description(
            computes=text_of(goal.node),
            sweeps_for=cause_of_sweep(schedule.node, lowering.swept),
            n_written=schedule.n_entries * is_written,
        ),
        is_light=is_short and not any(isinstance(p, _WITH_TABLES) for p in parts_under(sink)),
        row_operands=tuple(lowering.revisited),
        walks=tuple(lowering.walks),
        pattern=slots.tensor(kernel.read.source) if isinstance(kernel, SharedPattern) else None,
    )
