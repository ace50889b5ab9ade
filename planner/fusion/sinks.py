"""The kernels that run a step's outermost loops and write its result.

Each has the three methods of `SinkKernel`: when it applies, what it costs, and how it is built.
"""

import itertools
import math
from itertools import dropwhile
from typing import ClassVar, NamedTuple, Self

import numpy as np

from coiterate.planner.algebra.expressions import Fold, Node, Read
from coiterate.planner.algebra.products import as_named
from coiterate.planner.algebra.selections import Ranked
from coiterate.planner.algebra.updates import Update
from coiterate.planner.formats.levels import Layout, Level, LevelType
from coiterate.planner.fusion.patterns import is_present_at_entries, whole_walk
from coiterate.planner.fusion.row_products import ROW_TYPES, RowProduct, is_row, is_stored_row
from coiterate.planner.fusion.rows import (
    UnrolledRows,
    lower_term,
    row_cost,
    term_cost,
    terms_as_rows,
)
from coiterate.planner.fusion.tile_products import (
    OuterProduct,
    most_packed_lanes,
    outer_product,
)
from coiterate.planner.lattice.cost_constants import (
    ASSEMBLE,
    CACHED_ITEMS,
    CACHED_SLOTS,
    DENSE_ITEM,
    GATHER,
    OPERATION,
    ROW,
    ROW_ITEM,
    SCATTER,
    SHORT_INDEX,
    STRIDED,
    TILE_CALL,
    TILE_ITEM,
    TILE_LANES,
    TRANSPOSE,
    UNCACHED_SCATTER,
    function_cost,
)
from coiterate.planner.lattice.loop_cost import Costs, Estimate
from coiterate.planner.lattice.sources import Nest, OuterIndices
from coiterate.planner.lowering.in_place import update_sink
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import Place, Scope, row_major
from coiterate.planner.lowering.selection import enter_selection
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import Constant, zero_of
from coiterate.planner.program.loops import Fusion
from coiterate.planner.records import record


class Writes(NamedTuple):
    """What a step writes in one loop order, which is all that decides its sink."""

    node: Node
    result: OuterIndices  # the indices of the result's dimensions
    loops: OuterIndices  # those, and the ones that `scattered` reduces, outermost first
    wanted: Layout | None  # the result's layout, unless any will do
    contiguous: str | None  # the index along which a dense result is contiguous
    scattered: Fold | None  # the node, if its terms are folded straight into a dense result
    adds: bool  # whether an item may hold something already, so that it cannot just be stored


class LoweredSink(NamedTuple):
    """A sink, with what its step must know about it."""

    sink: program.Sink
    initial: Constant | None  # what a dense result must hold first, unless all of it is written
    fold: Fold | None  # how the sink combines the lanes that go to one item, if any do


@record
class SinkKernel:
    """One way to write a result: it opens the loops of `nest`, and writes for each lane."""

    fusion: ClassVar[Fusion | None] = None  # its switch; a general kernel has none
    writes: Writes
    nest: Nest

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Gives the kernel for this step, or None if the step does not have its shape."""
        raise NotImplementedError

    def lane_cost(self, costs: Costs) -> float:
        """Prices what is written for one lane of the innermost loop."""
        raise NotImplementedError

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        """Builds the loops and the sink, for a result in this layout."""
        raise NotImplementedError

    def estimate(self, costs: Costs, kept: float = 1) -> Estimate:
        """Prices the loops and their writes, if only the share `kept` of the lanes is written."""
        cost, lanes = costs.of_nest(self.nest)
        return Estimate(cost + kept * lanes * self.lane_cost(costs), kept * lanes)

    def enter(self, lowering: Lowering) -> tuple[tuple[program.Loop, ...], Scope]:
        """Opens the loops. Gives them, and the scope of the innermost."""
        scopes = lowering.enter(self.nest, lowering.root)
        return tuple(scope.loop for scope in scopes[1:]), scopes[-1]

    def item(self, layout: Layout) -> Place:
        """Gives the position of an item in a dense result."""
        return row_major(tuple(self.writes.result[level.dimension] for level in layout))

    def stored(self, sink: program.Sink) -> LoweredSink:
        """Completes a sink that writes each item once: if it may skip some, they need the fill."""
        is_whole = all(isinstance(loop.source, program.Universal) for loop in sink.loops)
        return LoweredSink(sink, initial=None if is_whole else self.writes.node.fill, fold=None)

    def folded(self, sink: program.Sink) -> LoweredSink:
        """Completes a sink that folds into the items, which must start as the fold's identity."""
        assert self.nest.fold is not None
        return LoweredSink(sink, initial=self.nest.fold.identity, fold=self.nest.fold)


# Dense results.


@record
class OuterProducts(SinkKernel):
    """Has BLAS sum the outer products of the lanes' rows: `G[k,l] = U[i,k] * V[i,l]`."""

    fusion = Fusion.OUTER_PRODUCTS
    product: OuterProduct

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches a scattered sum whose last two loops are over separate dense rows."""
        if not ((fold := writes.scattered) and (product := outer_product(fold, costs))):
            return None
        return cls(writes, Nest(fold.body, writes.loops[:-2], fold), product)

    def lane_cost(self, costs: Costs) -> float:
        product, (down, across) = self.product, self.writes.loops[-2:]
        height, width = costs.extent(down), costs.extent(across)
        cost = ROW + ROW_ITEM * (height + width) + TILE_ITEM * height * width
        n_lanes = min(product.n_sharing, TILE_LANES)
        for row, index in (product.first, down), (product.second, across):
            n_lanes = min(n_lanes, most_packed_lanes(row, index, costs))
            cost += row_cost(row, index, costs, self.nest.indices)
        item = ROW_ITEM if self.writes.contiguous in (down, across) else STRIDED
        item += STRIDED * (height * width > CACHED_SLOTS)
        return cost + (TILE_CALL + item * height * width) / n_lanes

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        (scale, first, second, _), (down, across) = self.product, self.writes.loops[-2:]
        if self.writes.contiguous == down:
            down, across, first, second = across, down, second, first
        (loops, scope), item, slots = self.enter(lowering), self.item(layout), lowering.slots
        sink = program.OuterProducts(
            loops,
            position=lowering.positions.column(item.without(down, across), scope),
            scale=None if scale is None else lowering.column(scale, scope),
            first=lowering.rows(first, down, scope),
            second=lowering.rows(second, across, scope),
            shape=(slots.extent(down), slots.extent(across)),
            steps=(slots.size(item.step(down)), slots.size(item.step(across))),
            element=self.writes.node.dtype,
        )
        return self.folded(sink)


@record
class StoredPanels(SinkKernel):
    """Sums each panel straight into its row of the result: `Y[i,k] = A[i,j] * X[j,k]`."""

    fusion = Fusion.STORED_ROWS

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches a panel whose rows are each finished at once, along the result's own rows."""
        fold = writes.scattered
        if not fold or writes.adds or writes.loops[-1] != writes.contiguous:
            return None
        owners = writes.loops[: -len(fold.bound) - 1]
        # If the last loop around were not the fold's own, its lanes would share one row.
        if not (owners and owners[-1] in fold.indices):
            return None
        is_panel = costs.panel_kernel(fold, writes.loops[-1])
        return cls(writes, Nest(fold, owners)) if is_panel else None

    def lane_cost(self, costs: Costs) -> float:
        return row_cost(self.writes.node, self.writes.loops[-1], costs, self.nest.indices)

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        (loops, scope), index = self.enter(lowering), self.writes.loops[-1]
        position = lowering.positions.column(self.item(layout).without(index), scope)
        rows = lowering.rows(self.writes.node, index, scope)
        return self.stored(program.StoreRows(loops, position, rows))


@record
class CopiedRows(StoredPanels):
    """Transposes an array a tile at a time: `B[k,i] = U[i,k]`."""

    fusion = Fusion.COPIED_ROWS

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches an array that the last loop reads across its rows, and writes along a row."""
        read = writes.node
        if not isinstance(read, Read) or len(writes.loops) < 2 or writes.adds:
            return None
        if read.source.strides is None or any(view.kind.padded for view in read.source.views):
            return None
        *_, above, index = writes.loops
        if not ({above, index} <= read.indices and index == writes.contiguous):
            return None
        suits = index not in read.by_level[-1].indices and is_stored_row(read, index)
        return cls(writes, Nest(read, writes.loops[:-1])) if suits else None

    def lane_cost(self, costs: Costs) -> float:
        return TRANSPOSE * costs.extent(self.writes.loops[-1])


@record
class StoredShortRows(StoredPanels):
    """Stores a short row for each lane, whose items each take a sum of their own."""

    fusion = Fusion.UNROLLED

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches a short last loop, unless it only combines rows, which a plain loop does well."""
        node, (*owners, index) = writes.node, writes.loops or ("",)
        if not owners or writes.adds or writes.scattered or index != writes.contiguous:
            return None
        if costs.extent(index) > SHORT_INDEX:
            return None
        # Unrolling a sum leaves reads such as `G[e,a,0]`, which are strided along the row.
        has_sums = any(
            isinstance(p, Fold) or (isinstance(p, Read) and index not in p.by_level[-1].indices)
            for p in costs.parts_of(node)
            if index in p.indices
        )
        is_unrolled = has_sums and isinstance(costs.row_kernel(node, index), UnrolledRows)
        return cls(writes, Nest(node, tuple(owners))) if is_unrolled else None


@record
class ScatteredRows(SinkKernel):
    """Folds a scaled row into the result for each lane: `Y[j,k] = A[i,j] * X[i,k]`."""

    fusion = Fusion.SCATTERED_ROWS
    product: RowProduct

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches a scattered fold of dense rows that lie along the result's own."""
        if not (fold := writes.scattered):
            return None
        *outer, index = writes.loops
        if index != writes.contiguous or index not in fold.indices:
            return None
        may_use_blas = len(outer) > 1 and outer[-1] == fold.bound[-1]
        product = terms_as_rows(fold, index, costs, may_use_blas)
        return product and cls(writes, Nest(fold.body, product.loops(outer), fold), product)

    def lane_cost(self, costs: Costs) -> float:
        return term_cost(self.product, self.writes.loops[-1], costs, self.nest.indices)

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        (loops, scope), index = self.enter(lowering), self.writes.loops[-1]
        position = lowering.positions.column(self.item(layout).without(index), scope)
        term = lower_term(self.product, index, lowering, scope)
        return self.folded(program.ScatterRows(loops, position, term))


@record
class ScatteredItems(SinkKernel):
    """Folds each lane's term into its item of the result: `y[j] = A[i,j] * x[i]`."""

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches any scattered fold, and any value that is added to the result."""
        fold = writes.scattered or (_sum_of(writes.node, ()) if writes.adds else None)
        return cls(writes, Nest(fold.body, writes.loops, fold)) if fold else None

    def lane_cost(self, costs: Costs) -> float:
        # A reduced loop comes back to all the items that the result's loops inside it reach.
        loops, result = self.writes.loops, self.writes.result
        revisited = [k for k in dropwhile(result.__contains__, loops) if k in result]
        misses = len(revisited) > 1 and math.prod(map(costs.extent, revisited)) > CACHED_ITEMS
        assert self.nest.fold is not None
        folding = function_cost(self.nest.fold.ufunc, self.nest.fold.dtype) - OPERATION
        return SCATTER + UNCACHED_SCATTER * misses + folding

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        (loops, scope), item, fold = self.enter(lowering), self.item(layout), self.nest.fold
        assert fold is not None
        position = lowering.positions.column(item, scope)
        counts = Fusion.COUNTED_FLAGS in lowering.costs.fused and not lowering.sparse_result
        term = lowering.scattered_term(fold, scope, counts)
        return self.folded(program.Scatter(loops, position, lowering.folding(fold), term))


@record
class StoredItems(SinkKernel):
    """Stores each lane's value as an item of the result: `y[i] = sum(j, A[i,j] * x[j])`."""

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches any dense result."""
        return cls(writes, Nest(writes.node, writes.loops))

    def lane_cost(self, costs: Costs) -> float:
        return GATHER

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        loops, scope = self.enter(lowering)
        position = lowering.positions.column(self.item(layout), scope)
        return self.stored(program.Store(loops, position, lowering.column(self.writes.node, scope)))


@record
class Total(SinkKernel):
    """Reduces to one number, of which each task computes a part: `t = sum(i, j, A[i,j])`."""

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Matches a result with no index that is a fold with an identity."""
        fold = writes.node
        if writes.result or not (isinstance(fold, Fold) and fold.has_identity):
            return None
        return cls(writes, Nest(fold.body, fold.bound, fold))

    def estimate(self, costs: Costs, kept: float = 1) -> Estimate:
        """Prices the fold by its own kernel, whose first loop tasks can share."""
        assert self.nest.fold is not None
        return Estimate(costs.dot_kernel(self.nest.fold).cost(costs, ()), lanes=1)

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        total = lowering.column(self.writes.node, lowering.root)
        if isinstance(total, program.Reduce):
            return LoweredSink(program.Total((total.body.loop,), total), None, self.nest.fold)
        position = lowering.positions.column(Place(), lowering.root)  # its kernel needed no loop
        return self.stored(program.Store((), position, total))


# Sparse results.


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
        if read is None or not is_present_at_entries(writes.node, read):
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
        fold = _sum_of(update, update.terms)
        sink = update_sink(lowering, update, self.writes.loops, lowering.folding(fold))
        return LoweredSink(sink, initial=fold.identity, fold=fold)


DENSE_SINKS = (
    OuterProducts,
    StoredPanels,
    ScatteredRows,
    ScatteredItems,
    CopiedRows,
    StoredShortRows,
    Total,
    StoredItems,
)
SPARSE_SINKS = UpdatedEntries, AssembledRows, SharedPattern, AssembledEntries


def _sum_of(node: Node, indices: OuterIndices) -> Fold:
    """Builds the sum of a node over some indices, or over none if it is only added to a result."""
    zero = zero_of(node.dtype)
    # Under no real sum, a kernel must neither regroup a product nor fuse it with the addition.
    node = node if indices else as_named(node)
    return Fold(node.dtype, zero, (node,), np.add, indices, zero, True)
