"""The kernels that write a sparse result, or write into one that exists."""

import itertools
from typing import Self

from coiterate.planner.algebra.expressions import Read
from coiterate.planner.algebra.selections import Ranked
from coiterate.planner.algebra.updates import Update
from coiterate.planner.formats.levels import Layout, Level, LevelType
from coiterate.planner.fusion.patterns import whole_walk
from coiterate.planner.fusion.row_products import ROW_TYPES, is_row
from coiterate.planner.fusion.rows import (
    row_cost,
)
from coiterate.planner.fusion.sinks import LoweredSink, SinkKernel, Writes, sum_of
from coiterate.planner.lattice.cost_constants import (
    ASSEMBLE,
    DENSE_ITEM,
    ROW,
)
from coiterate.planner.lattice.loop_cost import Costs, Estimate
from coiterate.planner.lattice.sources import Nest
from coiterate.planner.lowering.entries import is_present_at_entries
from coiterate.planner.lowering.in_place import update_sink
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import row_major
from coiterate.planner.lowering.selection import enter_selection
from coiterate.planner.program import loops as program
from coiterate.planner.program.loops import Fusion
from coiterate.planner.records import record


@record
class AssembledEntries(SinkKernel):
    """Appends each present lane to the result's levels: `C[i,j] = A[i,j] + B[i,j]`."""

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches any sparse result."""
        return cls(writes, Nest(writes.node, writes.loops))

    def lane_cost(self, costs: Costs) -> float:
        return ASSEMBLE * len(self.writes.loops)

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        """Builds the loops, the last of which may select, and a sink for entries or for rows."""
        node, indices = self.writes.node, self.writes.loops
        if isinstance(node, Ranked):
            assert indices[-1] == node.index
            scopes = lowering.enter(Nest(node, indices[:-1]), lowering.root)
            scopes.append(enter_selection(lowering, node, scopes[-1]))
        else:
            scopes = lowering.enter(self.nest, lowering.root)
        n_dense = sum(level.dense for level in layout[:-1])
        prefix = lowering.positions.column(row_major(indices[:n_dense]), scopes[n_dense])
        loops, last = tuple(scope.loop for scope in scopes[1:]), scopes[-1]
        sizes = tuple(map(lowering.slots.extent, indices))
        sink: program.Sink
        if layout[-1].dense:
            rows = lowering.rows(node, indices[-1], last)
            sink = program.AssembleRows(loops, n_dense, prefix, rows, sizes)
        else:
            sink = program.Assemble(loops, n_dense, prefix, lowering.column(node, last), sizes)
        return LoweredSink(sink, initial=None, fold=None)


@record
class AssembledRows(AssembledEntries):
    """Appends a whole row for each lane, to a result whose last level is dense."""

    fusion = Fusion.ASSEMBLED_ROWS

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches dense rows, if the loops come in the order of the result's levels."""
        node, wanted = writes.node, writes.wanted
        if not (wanted and wanted[-1].dense) or any(level.blocked for level in wanted):
            return None
        if tuple(writes.result[level.dimension] for level in wanted) != writes.loops:
            return None
        # Dense levels just above the rows are written full, and then lose their coordinates.
        first, *middle = itertools.dropwhile(lambda level: level.dense, wanted[:-1])
        is_plain = all(
            level == Level(level.dimension, LevelType.COMPRESSED) for level in (first, *middle)
        )
        if not (is_plain or all(level.dense for level in middle)):
            return None
        suits = node.dtype.char in ROW_TYPES and is_row(node, writes.loops[-1])
        return cls(writes, Nest(node, writes.loops[:-1])) if suits else None

    def lane_cost(self, costs: Costs) -> float:
        index = self.writes.loops[-1]
        writing = ASSEMBLE * len(self.nest.indices) + ROW + DENSE_ITEM * costs.extent(index)
        return writing + row_cost(self.writes.node, index, costs, self.nest.indices)

    def estimate(self, costs: Costs, kept: float = 1) -> Estimate:
        """Prices the loops and their writes, and counts every item of each row as an entry."""
        cost, n_rows = super().estimate(costs, kept)
        return Estimate(cost, n_rows * costs.extent(self.writes.loops[-1]))


@record
class SharedPattern(SinkKernel):
    """Stores only values, for a result with an operand's entries: `C[i,j] = A[i,j] * x[j]`."""

    fusion = Fusion.SHARED_PATTERN
    read: Read
    layout: Layout  # that of the read's sparse levels, by the result's dimensions

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches loops that walk all of one read, at each of whose entries the node is present."""
        nest = Nest(writes.node, writes.loops)
        read = None if isinstance(writes.node, Ranked) else whole_walk(nest, costs)
        if read is None or not is_present_at_entries(writes.node, read, costs.coverage):
            return None
        layout = tuple(
            level._replace(dimension=writes.result.index(index))
            for level, index in zip(read.source.layout, writes.loops, strict=False)
        )
        return cls(writes, nest, read, layout) if writes.wanted in (None, layout) else None

    def lane_cost(self, costs: Costs) -> float:
        return ASSEMBLE

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        loops, scope = self.enter(lowering)
        position = lowering.positions.position(self.read, len(loops) - 1, scope)
        sink = program.Store(loops, position, lowering.column(self.writes.node, scope))
        return LoweredSink(sink, initial=None, fold=None)


@record
class UpdatedEntries(AssembledEntries):
    """Writes into a result that exists already. It is priced as if it made a new one."""

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches an update."""
        return super().match(writes, costs) if isinstance(writes.node, Update) else None

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        update = self.writes.node
        assert isinstance(update, Update)
        if not update.terms:
            sink = update_sink(lowering, update, self.writes.loops, None)
            return LoweredSink(sink, initial=update.first_fill, fold=None)
        fold = sum_of(update, update.terms)
        sink = update_sink(lowering, update, self.writes.loops, lowering.folding(fold))
        return LoweredSink(sink, initial=fold.identity, fold=fold)


SPARSE_SINKS = UpdatedEntries, AssembledRows, SharedPattern, AssembledEntries
