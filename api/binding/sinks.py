"""Rebuilds a step as passes over recorded lanes.

The sink's loops, down to the last that gains from it, become one flat loop. A sparse result's
pattern is known by then, so the pass only stores values. A scatter may be turned around, so that
each item of the result folds its own terms:

    for i: for j in A[i,:]: y[j] += A[i,j] * x[i]   ->   for j: y[j] = sum of recorded * x[recorded]
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from coiterate._runtime.replay.lane_lists import order_for_slices, parents_of, pick
from coiterate.binding.columns import ColumnReplay
from coiterate.binding.gains import Gains
from coiterate.binding.lanes import Lanes, ReplayedLoop
from coiterate.binding.recorder import Recorder, Unrecordable, encloses
from coiterate.binding.terms import Terms, as_column
from coiterate.planner.formats.layouts import dense_levels
from coiterate.planner.formats.names import layout_of
from coiterate.planner.program import loops as part
from coiterate.planner.program.checks import IN_RANGE
from coiterate.planner.program.fixed_parts import FixedParts, holds_rows
from coiterate.planner.program.inspection import inputs_of, parts_under
from coiterate.planner.program.loops import Column, Loop, Sink, TensorSlot
from coiterate.planner.program.replay import SLICE, Replayed, ReplayedFibers, ReplayedSubset
from coiterate.planner.program.steps import Division, Run
from coiterate.storage.arrays import INT32, where_true
from coiterate.storage.data import Array, Storage

REPLAYED_LANE = 1.0  # nanoseconds, on the scale of the planner's estimates
LIGHT_COLUMNS = 8  # as many as SpMV has
FEW_TERMS = 4  # for each entry, on average; with more, a fold's own overhead is small
_CSR = layout_of("csr", 2)


def flat_step(step: Run, n_values: part.SizeSlot) -> Run:
    """Gives a step that makes only values, as a flat array."""
    return step._replace(layout=dense_levels((0,)), shape=(n_values,), pattern=None)


class StepReplay(ColumnReplay):
    """Builds the passes that replay one step. The last makes the step's own tensor."""

    def __init__(self, step: Run, fixed: FixedParts, recorder: Recorder) -> None:
        root = step.sink.loops[0].parent
        assert root is not None
        super().__init__(root, fixed, recorder, Gains(step.sink, fixed, recorder))
        self.step = step
        self.passes: list[Run] = []

    def replay(self, accumulates: bool) -> bool:
        """Builds the passes, or gives False if there is nothing to gain.

        With `accumulates`, the sink may fold into values that its result holds already.
        """
        sink = self.step.sink
        if getattr(sink, "marks", None) is not None:
            raise Unrecordable("it marks the items that it writes")
        if isinstance(sink, part.Assemble) and self.fixed.presence(sink.values):
            self.store_entries(sink)
        elif isinstance(sink, part.Assemble):
            raise Unrecordable("its pattern depends on new values")
        elif isinstance(sink, part.Scatter) and self.can_gather(sink, as_column(sink.term)):
            self.gather(sink.position, as_column(sink.term), sink.folding, accumulates)
        elif isinstance(sink, part.ScatterRows) and not accumulates and self.can_gather_rows(sink):
            self.gather(sink.position, sink.term, None, accumulates=False)
        elif loop := self.gains.innermost_to_record(sink.loops):
            self.flatten(sink, loop)
        return bool(self.passes)

    # The kinds of sink.

    def store_entries(self, sink: part.Assemble) -> None:
        """Stores the values of the lanes that a sparse result has, in order."""
        flags = self.recorder.presence(sink.values)
        numbers = None if flags is None or flags.all() else where_true(flags, INT32)
        if not isinstance(sink, part.AssembleRows):
            terms = self.terms_of(sink.values) if isinstance(sink.values, part.Payload) else None
            if not (terms and numbers is None and self.scatter_in_order(terms)):
                self.store_column(self.step, sink.values, numbers)
            return
        if isinstance(sink.values, part.Expand):
            raise Unrecordable("its rows come from an outer loop")
        width = self.slots.sizes[sink.sizes[-1]]

        def build(lanes: Lanes, _: Array | None) -> Sink:
            position, rows = lanes.replayed.evenly_spaced(0, width), self.column(sink.values, lanes)
            return part.StoreRows((lanes.replayed.loop,), position, rows)

        n_values = self.count(sink.loops[-1], numbers) * width
        step = flat_step(self.step, self.slots.size(n_values))
        self.add_pass(step, sink.loops[-1], numbers, None, build)

    def scatter_in_order(self, terms: Terms) -> bool:
        """Scatters a workspace's terms straight into the result, in the order in which they lie.

        That is quicker than gathering them if each entry has only a few, all from one large array,
        as in assembly. Gives False for any other terms.
        """
        body, folding, n_entries = terms.body, terms.folding, len(terms.offsets) - 1
        assert isinstance(body, Column) and folding is not None and terms.lanes is not None
        is_few = n_entries < len(terms.lanes) < FEW_TERMS * n_entries
        if not (is_few and folding.has_identity and self.gains.operations(body) < math.inf):
            return False
        load = self.gains.streamed_load(body)
        if not (load and encloses(load.loop, body.loop) and self.fixed.values(load.position)):
            return False
        numbers, loop = terms.lanes, body.loop
        while loop is not load.loop and loop.parent:
            numbers, loop = pick(self.recorder.parents(loop), numbers), loop.parent
        order = np.argsort(pick(self.recorder.values(load.position), numbers), kind="stable")
        order, entries = order.astype(INT32), parents_of(terms.offsets)

        def build(lanes: Lanes, _: Array | None) -> Sink:
            places, term = lanes.replayed.integers(pick(entries, order)), self.column(body, lanes)
            return part.Scatter((lanes.replayed.loop,), places, folding, part.Term(term))

        step = flat_step(self.step, self.slots.size(n_entries))._replace(initial=folding.identity)
        self.add_pass(step, body.loop, pick(terms.lanes, order), None, build, folding)
        return True

    def store(self, column: Column, numbers: Array) -> TensorSlot:
        step = self.step._replace(
            target=self.slots.tensor("replayed values"),
            dtype=column.dtype,
            checks=self.step.checks.intersection(IN_RANGE),
            short_sums=(),
        )
        self.store_column(step, column, numbers)
        return step.target

    def store_column(self, step: Run, column: Column, numbers: Array | None) -> None:
        """Adds a pass that stores a column's values in some of its lanes, end to end."""

        def build(lanes: Lanes, order: Array | None) -> Sink:
            replayed = lanes.replayed
            position = replayed.number if order is None else replayed.integers(order)
            return part.Store((replayed.loop,), position, self.column(column, lanes))

        step = flat_step(step, self.slots.size(self.count(column.loop, numbers)))
        main = self.main_fold([column], column.loop)
        self.add_pass(step._replace(initial=None), column.loop, numbers, main, build)

    def can_gather(self, sink: part.Scatter, body: Column) -> bool:
        """Tells whether a scatter's items had better each fold their own terms."""
        if not self.has_sparse_fixed_loops(sink) or self.gains.operations(body) == math.inf:
            return False
        return self.gains.streamed_load(body) is None

    def can_gather_rows(self, sink: part.ScatterRows) -> bool:
        """Tells the same of rows, which gain unless their order groups them by a matrix."""
        rows = [row for row in inputs_of(sink.term) if holds_rows(row)]
        rows = [item for row in rows for item in parts_under(row) if isinstance(item, Column)]
        are_stored = all(
            isinstance(r, part.OperandRows | part.Expand) for r in filter(holds_rows, rows)
        )
        return are_stored and self.has_sparse_fixed_loops(sink)

    def has_sparse_fixed_loops(self, sink: part.Scatter | part.ScatterRows) -> bool:
        """Tells whether a scatter's positions are fixed, and its last loop is not a dense one."""
        is_sparse = not isinstance(sink.loops[-1].source, part.Universal)
        return is_sparse and self.fixed.values(sink.position)

    def gather(
        self,
        position: Column,
        body: Column | part.RowTerm,
        folding: part.Folding | None,
        accumulates: bool,
    ) -> None:
        """Has each position that a scatter touches fold its own terms."""
        touched, terms = self.finder.of_scatter(position, body, folding)

        def build(lanes: Lanes, order: Array | None) -> Sink:
            loops, values = (lanes.replayed.loop,), self.fold(terms, lanes)
            places = lanes.replayed.integers(lanes.pick(touched))
            if folding is None:
                return part.StoreRows(loops, places, values)
            if accumulates:
                return part.Scatter(loops, places, folding, part.Term(values))
            return part.Store(loops, places, values)

        sizes, step = self.slots.sizes, self.step
        width = sizes[body.width] if isinstance(body, part.RowTerm) else 1
        if not accumulates and len(touched) * width == math.prod(sizes[n] for n in step.shape):
            step = step._replace(initial=None)
        items = Loop("", self.root.of, None)  # which has a lane for each of `touched`
        self.recorder.known[items] = np.array([0, len(touched)], INT32)
        self.add_pass(step, items, None, terms, build)

    def flatten(self, sink: Sink, loop: Loop) -> None:
        """Replays a sink's loops down to `loop`, and keeps the sink and the loops inside that."""
        depth = sink.loops.index(loop)
        if isinstance(sink, part.Scatter) and loop is sink.loops[-1]:
            sink = replace(sink, term=part.Term(as_column(sink.term)))

        def build(lanes: Lanes, _: Array | None) -> Sink:
            if isinstance(sink, part.Total):
                body = self.column(sink.values.body, lanes)
                total = replace(sink.values, loop=self.root.replayed.loop, gather_dot=None)
                return part.Total((body.loop,), replace(total, body=body))
            made: Sink = self.rebuilt(replace(sink, loops=sink.loops[depth:]), lanes)
            return made

        columns = [sink.values.body] if isinstance(sink, part.Total) else list(inputs_of(sink))
        main = self.main_fold(columns, loop) if loop is sink.loops[-1] else None
        self.add_pass(self.step, loop, None, main, build, self.collisions(sink, depth))

    def collisions(self, sink: Sink, depth: int) -> part.Folding | None:
        """Says how tasks' results fold together, if a flat loop's tasks may write the same item."""
        division, initial = self.step.division, self.step.initial
        if division and (division.folding or depth == division.depth == 0):
            return division.folding
        if isinstance(sink, part.Scatter):
            return sink.folding
        if isinstance(sink, part.Total):
            return sink.values.folding
        if isinstance(sink, part.ScatterRows | part.OuterProducts):
            assert initial is not None
            ufunc = sink.term.fold if isinstance(sink, part.ScatterRows) else np.add
            return part.Folding(ufunc, self.step.dtype, initial, has_identity=True)
        return None

    # Passes.

    def count(self, loop: Loop, numbers: Array | None) -> int:
        return self.recorder.n_lanes(loop) if numbers is None else len(numbers)

    def main_fold(self, roots: list[object], loop: Loop) -> Terms | None:
        """Finds the replayed fold in a loop that has most terms, among those that suit slices."""
        found, pending, seen = [], list(roots), set()
        while pending:
            item = pending.pop()
            is_own = item.loop is loop if isinstance(item, Column) else isinstance(item, part.Term)
            if not is_own or item in seen or self.fixed.values(item):
                continue
            seen.add(item)
            if isinstance(item, Column) and (terms := self.terms_of(item)):
                found += [terms] * self.gains.suits_slices(terms.body, terms.folding)
            pending += inputs_of(item)
        return max(found, key=lambda terms: int(terms.offsets[-1]), default=None)

    def add_pass(
        self,
        step: Run,
        loop: Loop,
        numbers: Array | None,
        main: Terms | None,
        build: Callable[[Lanes, Array | None], Sink],
        folding: part.Folding | None = None,
    ) -> None:
        """Adds a pass over some lanes of a loop, in the order that suits the slices of `main`.

        `build` makes its sink, from those lanes and from where each stood in `numbers`.
        """
        order, n_earlier = None, len(self.passes)
        if main and self.gains.suits_slices(main.body, main.folding):
            lengths = np.diff(main.offsets)
            lengths = lengths if numbers is None else pick(lengths, numbers)
            order = order_for_slices(lengths) if lengths.max(initial=0) > 1 else None
        if order is not None:
            lanes = self.outer_lanes(loop, order if numbers is None else pick(numbers, order))
            lanes.may_slice = True
            if _takes_blocks_apart(sink := build(lanes, order)):
                order, self.passes[n_earlier:] = None, []
        if order is None:
            lanes = self.outer_lanes(loop, numbers)
            sink = build(lanes, None)
        self.passes.append(self.finished(step, sink, lanes.replayed, folding))

    def outer_lanes(self, loop: Loop, numbers: Array | None) -> Lanes:
        """Opens a replayed loop under the root, over some lanes of one of the step's."""
        n_lanes = self.count(loop, numbers)
        replayed = self.root.replayed.inner(loop.index, Replayed(self.slots.size(n_lanes)), n_lanes)
        return Lanes(replayed, loop, numbers, above=self.root, common=self.root.of)

    def finished(
        self, step: Run, sink: Sink, outer: ReplayedLoop, folding: part.Folding | None
    ) -> Run:
        """Gives a step its replayed sink, and the cost and the tasks that suit that."""
        parts, recorded = parts_under(sink), self.slots.recorded
        loops = [item for item in parts if isinstance(item, Loop) and item.parent]
        fibers = [(n.parent, n.source) for n in loops if isinstance(n.source, ReplayedFibers)]
        cost = REPLAYED_LANE * (outer.n_lanes + sum(int(recorded[f.starts][-1]) for _, f in fibers))
        replayed = Replayed | ReplayedFibers | ReplayedSubset
        if not all(isinstance(loop.source, replayed) for loop in loops) or any(
            holds_rows(p) for p in parts if isinstance(p, Column)
        ):
            cost = max(cost, step.cost / 2)  # not all its work is in the replayed lanes
        division = None
        if sum(loop.parent is outer.loop.parent for loop in loops) == 1:  # or tasks would repeat it
            guides = [source.starts for parent, source in fibers if parent is outer.loop]
            guide = max(guides, key=lambda slot: int(recorded[slot][-1]), default=None)
            if guide is not None:  # tasks are cut by a tensor's entries, so its lanes pose as one's
                levels = (None, None), (recorded[guide], None)
                self.slots.state.storages[guide] = Storage(_CSR, (), levels, recorded[guide], True)
            division = Division(
                extent=self.slots.size(-(-outer.n_lanes // SLICE)),
                guide=guide,
                folding=folding,
                grain=max(step.division.grain // SLICE, 1) if step.division else 1,
            )
        rows = {item.operand for item in parts if isinstance(item, part.OperandRows)}
        return step._replace(
            sink=sink,
            cost=cost,
            division=division,
            is_light=sum(isinstance(item, Column) for item in parts) <= LIGHT_COLUMNS,
            row_operands=tuple(filter(rows.__contains__, step.row_operands)),
            walks=(),
        )


def _takes_blocks_apart(sink: Sink) -> bool:
    """Tells whether the first loop has rows or unreplayed loops, which may cut a block anywhere."""
    return any(
        (isinstance(item, Column) and item.loop is sink.loops[0] and holds_rows(item))
        or (
            isinstance(item, Loop)
            and item.parent is sink.loops[0]
            and not isinstance(item.source, ReplayedFibers | ReplayedSubset)
        )
        for item in parts_under(sink)
    )
