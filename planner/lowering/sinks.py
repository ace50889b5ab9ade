"""Lowers one scheduled step, ending in the sink that suits its result."""

from dataclasses import replace

import numpy as np

from coiterate.planner.algebra.expressions import Fold, Node
from coiterate.planner.algebra.selections import Ranked
from coiterate.planner.algebra.updates import Update
from coiterate.planner.lattice.masks import masks_of_use
from coiterate.planner.lowering import disorder
from coiterate.planner.lowering.descriptions import cause_of_sweep, may_store_nothing, text_of
from coiterate.planner.lowering.division import division
from coiterate.planner.lowering.in_place import update_sink
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import Place, Scope, Slots, row_major
from coiterate.planner.lowering.selection import enter_selection
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import Constant, zero_of
from coiterate.planner.program.sizes import ONE, ZERO, extent_of
from coiterate.planner.program.steps import Description, Run
from coiterate.planner.schedule.step import Schedule, contiguous_index, dense_strides, loop_indices
from coiterate.planner.schedule.widen_sums import is_long_sum

LIGHT_OPERATIONS = 8  # loops and columns; SpMV has six


def lowered(
    schedule: Schedule,
    target: int,
    slots: Slots,
    given: frozenset[str],
    accumulates: bool,
    marks: int | None = None,
) -> Run:
    """Gives the step that makes the tensor `target`, and the array `marks` if its goal has them."""
    goal = schedule.goal
    uses = masks_of_use(schedule.node, not goal.dense)
    step = _Step(schedule, Lowering(slots, schedule.costs, given, uses))
    if isinstance(schedule.node, Update):
        sink = step.update(schedule.node)
    elif marks is not None:
        sink = step.marked(marks)
    else:
        sink = step.dense(accumulates) if goal.dense else step.sparse()
    return Run(
        target,
        sink,
        schedule.layout,
        tuple(slots.size(extent_of(index)) for index in goal.indices),
        schedule.node.dtype,
        slots.optional(step.initial),
        division(step.lowering, schedule.node, step.fold, sink),
        schedule.own_cost,
        schedule.n_entries,
        schedule.checks,
        schedule.reason,
        Description(
            computes=text_of(goal.node),
            sweeps_for=cause_of_sweep(schedule.node, step.lowering.swept),
            n_written=schedule.n_entries
            * (goal.dense or not may_store_nothing(schedule.node, sink)),
        ),
        step.lowering.n_operations <= LIGHT_OPERATIONS and not step.lowering.keeps_tables,
        tuple(step.lowering.rows.revisited),
        tuple(step.lowering.walks),
    )


def _loops(scopes: list[Scope]) -> tuple[program.Loop, ...]:
    return tuple(scope.loop for scope in scopes[1:])


class _Step:
    def __init__(self, schedule: Schedule, lowering: Lowering) -> None:
        self.schedule, self.lowering, self.node = schedule, lowering, schedule.node
        self.fold = schedule.scattered
        self.indices = loop_indices(schedule.goal, self.fold, lowering.ranks)
        self.initial: Constant | None = None

    def sparse(self) -> program.Sink:
        lowering, indices = self.lowering, self.indices
        layout = self.schedule.layout
        scopes = lowering.enter(self.node, indices[:-1], lowering.root)
        if isinstance(self.node, Ranked):
            assert indices[-1] == self.node.index
            scopes.append(enter_selection(lowering, self.node, scopes[-1]))
        elif not layout[-1].dense:
            scopes += lowering.enter(self.node, indices[-1:], scopes[-1])[1:]
        n_dense = sum(level.dense for level in layout[:-1])
        prefix = lowering.positions.column(row_major(indices[:n_dense]), scopes[n_dense])
        sizes = tuple(lowering.slots.size(extent_of(index)) for index in indices)
        if layout[-1].dense:
            rows = lowering.rows.of(self.node, indices[-1], scopes[-1])
            return program.AssembleRows(_loops(scopes), n_dense, prefix, rows, sizes)
        values = lowering.column(self.node, scopes[-1])
        return program.Assemble(_loops(scopes), n_dense, prefix, values, sizes)

    def update(self, update: Update) -> program.Sink:
        self.initial, adding = update.first_fill, None
        if update.terms:
            self.initial = zero = zero_of(update.dtype)
            self.fold = Fold(update.dtype, zero, (update,), np.add, update.terms, zero, True)
            adding = self.lowering.folding(self.fold)
        return update_sink(self.lowering, update, self.indices, adding)

    def marked(self, tensor: int) -> program.Sink:
        """Scatters into a vector, and notes in another which of its items had a term."""
        (index,), fold = self.schedule.goal.indices, self.fold
        assert fold is not None
        marks = program.Marks(tensor, self.lowering.slots.size(extent_of(index)))
        return replace(self.items(fold, Place(ZERO, ((index, ONE),))), marks=marks)

    def dense(self, accumulates: bool) -> program.Sink:
        lowering, node, goal = self.lowering, self.node, self.schedule.goal
        strides = dense_strides(goal.indices, self.schedule.layout)
        place = Place(ZERO, tuple(zip(goal.indices, strides, strict=True)))
        repeats = disorder.repeats_results(node, goal.indices)
        if repeats and not is_long_sum(node, lowering.forms.extents):
            return self.scatter(place, True)
        if self.fold or accumulates:
            return self.scatter(place, accumulates)
        if not goal.indices and isinstance(node, Fold) and node.has_identity:
            total = lowering.column(node, lowering.root)
            if isinstance(total, program.Reduce):  # a fused form may need no loop
                self.fold = node
                return program.Total((total.body.loop,), total)
        *outer, last = self.indices or ("",)
        if place.step(last) == ONE and lowering.forms.copies_rows(node, self.indices):
            scopes = self.enter_all(node, tuple(outer))
            position = lowering.positions.column(place.without(last), scopes[-1])
            return program.StoreRows(
                _loops(scopes), position, lowering.rows.of(node, last, scopes[-1])
            )
        scopes = self.enter_all(node, self.indices)
        position = lowering.positions.column(place, scopes[-1])
        return program.Store(_loops(scopes), position, lowering.column(node, scopes[-1]))

    def enter_all(self, node: Node, indices: tuple[str, ...]) -> list[Scope]:
        """Notes that the result needs its fill first, if the loops may skip part of it."""
        scopes = self.lowering.enter(node, indices, self.lowering.root)
        if not all(isinstance(loop.source, program.Universal) for loop in _loops(scopes)):
            self.initial = node.fill
        return scopes

    def scatter(self, place: Place, accumulates: bool) -> program.Sink:
        """Adds each lane's term to its item. With `accumulates`, no item is written only once."""
        if (fold := self.fold) is None:
            zero = zero_of(self.node.dtype)
            self.fold = fold = Fold(self.node.dtype, zero, (self.node,), np.add, (), zero, True)
        elif sink := self.tiles(fold, place) or self.rows(fold, place, accumulates):
            return sink
        return self.items(fold, place)

    def items(self, fold: Fold, place: Place) -> program.Scatter:
        lowering, self.initial = self.lowering, fold.identity
        scopes = lowering.enter(fold.body, self.indices, lowering.root, fold)
        position = lowering.positions.column(place, scopes[-1])
        shifts = lowering.forms.shifts_keys(position, place.step(scopes[-1].index))
        term = lowering.scatters.term(fold, scopes[-1], shifts)
        return program.Scatter(_loops(scopes), position, lowering.folding(fold), term, shifts)

    def tiles(self, fold: Fold, place: Place) -> program.Sink | None:
        lowering, size = self.lowering, self.lowering.slots.size
        if (product := lowering.forms.outer_products(fold)) is None:
            return None
        *outer, down, across = self.indices
        scale, first, second = product
        if place.step(down) == ONE:
            down, across, first, second = across, down, second, first
        self.initial = fold.identity
        scopes = lowering.enter(fold.body, outer, lowering.root, fold)
        return program.OuterProducts(
            _loops(scopes),
            lowering.positions.column(place.without(down, across), scopes[-1]),
            None if scale is None else lowering.column(scale, scopes[-1]),
            lowering.rows.of(first, down, scopes[-1]),
            lowering.rows.of(second, across, scopes[-1]),
            (size(extent_of(down)), size(extent_of(across))),
            (size(place.step(down)), size(place.step(across))),
            fold.dtype,
        )

    def rows(self, fold: Fold, place: Place, accumulates: bool) -> program.Sink | None:
        lowering, (*outer, index) = self.lowering, self.indices
        last = contiguous_index(self.schedule.goal, self.indices)
        if (product := lowering.forms.scattered_rows(fold, self.indices, last)) is None:
            return None
        if not accumulates and lowering.forms.stores_rows(fold, self.indices):
            scopes = self.enter_all(fold, tuple(outer[: -len(fold.bound)]))
            position = lowering.positions.column(place.without(index), scopes[-1])
            panel = lowering.rows.of(fold, index, scopes[-1])
            return program.StoreRows(_loops(scopes), position, panel)
        self.initial = fold.identity
        scopes = lowering.enter(fold.body, product.loops(outer), lowering.root, fold)
        position = lowering.positions.column(place.without(index), scopes[-1])
        term = lowering.rows.term(product, index, scopes[-1])
        return program.ScatterRows(_loops(scopes), position, term)
