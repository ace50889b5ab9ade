"""The kernels that write a dense result."""

import math
from itertools import dropwhile
from typing import Self

from coiterate.planner.algebra.expressions import Fold, Read
from coiterate.planner.formats.levels import Layout
from coiterate.planner.fusion.row_products import RowProduct, is_stored_row
from coiterate.planner.fusion.rows import (
    UnrolledRows,
    lower_term,
    only_combines_rows,
    row_cost,
    term_cost,
    terms_as_rows,
)
from coiterate.planner.fusion.sinks import LoweredSink, SinkKernel, Writes, sum_of
from coiterate.planner.fusion.tile_products import (
    OuterProduct,
    most_packed_lanes,
    outer_product,
)
from coiterate.planner.lattice.cost_constants import (
    CACHED_ITEMS,
    CACHED_SLOTS,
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
from coiterate.planner.lattice.sources import Nest
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import Place
from coiterate.planner.program import loops as program
from coiterate.planner.program.loops import Fusion
from coiterate.planner.records import record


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
        if costs.extent(index) > SHORT_INDEX or only_combines_rows(node, index, costs):
            return None
        is_unrolled = isinstance(costs.row_kernel(node, index), UnrolledRows)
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
        fold = writes.scattered or (sum_of(writes.node, ()) if writes.adds else None)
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
