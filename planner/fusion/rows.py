"""The kernels that give each lane a row: all of a node's values along a dense index.

A column of rows holds their addresses. A *panel* is a row that is a fold of other rows, as each
row of a sparse matrix times a dense one is. Each kernel says when it applies (`match`), prices the
row of one lane (`cost`), and builds the column (`lower`).
"""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from coiterate.planner.algebra.expressions import Fold, Has, Node, Read, is_equality, is_masked
from coiterate.planner.algebra.factorise import workspace_indices
from coiterate.planner.algebra.products import factors_of, product_of
from coiterate.planner.fusion.row_products import (
    RowProduct,
    filled_rows,
    folded_rows,
    is_row,
    is_stored_row,
    row_product,
)
from coiterate.planner.fusion.tile_products import (
    MatrixProduct,
    fills_tiles,
    lanes_sharing,
    matrix_product,
    most_packed_lanes,
    tiled_factors,
)
from coiterate.planner.fusion.unrolling import copies_along
from coiterate.planner.lattice.cost_constants import (
    BAND_ITEM,
    GATHER,
    LEAST_ROW,
    OPERATION,
    ROW,
    ROW_ITEM,
    SEGMENT,
    STRIDED,
    TILE_CALL,
    TILE_ITEM,
    TILE_LANES,
    TURNED_TILE_ITEM,
    VECTOR_ROW,
)
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.lattice.sources import LaneSource, Nest, OuterIndices
from coiterate.planner.lowering.lower import ColumnKernel, Lowering
from coiterate.planner.lowering.positions import POSITION, Scope
from coiterate.planner.program import loops as program
from coiterate.planner.program.loops import Column, Fusion
from coiterate.planner.records import record


@record
class OperandRows(ColumnKernel):
    """Points at rows that an operand stores: `X[j,k]` along `k`."""

    read: Read
    index: str

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches a read whose position steps evenly with the index, unless it is a number."""
        suits = isinstance(node, Read) and node.subscripts and is_stored_row(node, index)
        return cls(node, index) if isinstance(node, Read) and suits else None

    def cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices packing a strided row; a contiguous one is free."""
        is_contiguous = self.index in self.read.by_level[-1].indices
        return 0 if is_contiguous else STRIDED * costs.extent(self.index)

    def lower(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the column of addresses in the operand."""
        read, index, slots = self.read, self.index, lowering.slots
        # Addresses in an operand stay valid, so the outermost loop that can finds them.
        home = scope.where_bound(read.indices - {index})
        if home is not scope:
            return scope.expanded(lowering.rows(read, index, home))
        place = lowering.positions.place(read, len(read.source.layout), scope)
        if read.source.strides is not None and not read.indices.issuperset(scope.bound):
            lowering.revisited[slots.tensor(read.source)] = None
        return program.OperandRows(
            scope.loop,
            POSITION,
            label=slots.label(read),
            operand=slots.tensor(read.source),
            position=lowering.positions.column(place.without(index), scope),
            step=slots.size(place.step(index)),
            width=slots.extent(index),
            element=read.dtype,
        )


@record
class MatrixRows(ColumnKernel):
    """Has BLAS multiply the lanes' rows by a matrix that they share: `sum(k, U[i,k] * W[k,f])`."""

    fusion = Fusion.MATRIX_ROWS
    fold: Fold
    index: str
    product: MatrixProduct
    n_sharing: float  # the lanes of a block that have the same matrix

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches a row times a stored matrix, if enough lanes share it for BLAS to pay."""
        if not (isinstance(node, Fold) and (product := matrix_product(node, index))):
            return None
        keys = product.matrix.indices - {index, product.depth}
        n_sharing = lanes_sharing(node.body, keys, node.indices - product.matrix.indices, costs)
        pays = fills_tiles(n_sharing, costs.extent(product.depth), costs.extent(index))
        return cls(node, index, product, n_sharing) if pays else None

    def cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices one lane's multiplications, and its share of a call of BLAS."""
        row, matrix, depth = self.product
        height, width = costs.extent(depth), costs.extent(self.index)
        n_lanes = min(self.n_sharing, TILE_LANES, most_packed_lanes(row, depth, costs))
        along = matrix.by_level[-1].indices
        turned = TURNED_TILE_ITEM if depth in along else STRIDED
        cost = ROW + ROW_ITEM * (height + width)
        cost += (TILE_ITEM if self.index in along else turned) * height * width
        cost += (TILE_CALL + ROW_ITEM * height * width) / n_lanes
        return cost + row_cost(row, depth, costs, bound)

    def lower(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the column of products, skipping the lanes that a mask rules out."""
        (row, matrix, depth), index, slots = self.product, self.index, lowering.slots
        place = lowering.positions.place(matrix, len(matrix.source.layout), scope)
        corners = lowering.positions.column(place.without(depth, index), scope)
        return program.MatrixRows(
            scope.loop,
            POSITION,
            rows=lowering.rows(row, depth, scope),
            label=slots.label(matrix),
            operand=slots.tensor(matrix.source),
            position=lowering.absent_where_unused(corners, self.fold, scope),
            shape=(slots.extent(depth), slots.extent(index)),
            steps=(slots.size(place.step(depth)), slots.size(place.step(index))),
            element=matrix.dtype,
        )


@record
class TilePanel(ColumnKernel):
    """Multiplies blocked rows by a dense matrix, a band of tiles at a time: SpMM on BSR."""

    fusion = Fusion.TILE_PANEL
    fold: Fold
    index: str
    rows: Read
    matrix: Read

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches a sum along whole rows of dense tiles, times a stored matrix."""
        if not (_is_folded_around(node, index, costs) and isinstance(node, Fold)):
            return None
        depth, *others = node.bound
        if others or not ((factors := tiled_factors(node)) and costs.covers(factors[0], depth)):
            return None
        (rows, matrix), tiling = factors, factors[0].source.tiling
        has_bands = tiling and tiling.height > 1 and index not in rows.indices
        return (
            cls(node, index, rows, matrix) if has_bands and is_stored_row(matrix, index) else None
        )

    def cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices one row of tiles times the matrix."""
        n_entries = costs.join_trees.of(self.fold.body, self.fold.bound[0], bound).fanout
        each = BAND_ITEM if self.index in self.matrix.by_level[-1].indices else GATHER
        return SEGMENT + n_entries * (OPERATION + each * costs.extent(self.index))

    def lower(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the column of each row's product with the matrix."""
        positions, slots = lowering.positions, lowering.slots
        matrix, depth, index = self.matrix, self.fold.bound[0], self.index
        place = positions.place(matrix, len(matrix.source.layout), scope)
        return program.TilePanel(
            scope.loop,
            POSITION,
            fibers=positions.tiled_fibers(self.rows, scope),
            label=slots.label(matrix),
            operand=slots.tensor(matrix.source),
            position=positions.column(place.without(depth, index), scope),
            steps=(slots.size(place.step(depth)), slots.size(place.step(index))),
            width=slots.extent(index),
        )


@record
class RowPanel(ColumnKernel):
    """Folds one scaled row for each lane of a fold's loops: `sum(j, A[i,j] * X[j,k])`."""

    fusion = Fusion.ROW_PANEL
    nest: Nest
    index: str
    product: RowProduct

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches a fold of dense rows, whose index is the only free one inside its loops."""
        if not (_is_folded_around(node, index, costs) and isinstance(node, Fold)):
            return None
        product = terms_as_rows(node, index, costs, may_use_blas=len(node.bound) > 1)
        return product and cls(Nest(node.body, product.loops(node.bound), node), index, product)

    def cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices the fold's loops, and one term for each of their lanes."""
        cost, lanes = costs.of_nest(self.nest, bound)
        each = term_cost(self.product, self.index, costs, (*bound, *self.nest.indices))
        return cost + lanes * each

    def lower(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the fold's loops, and a panel for each."""
        scopes, fold = lowering.enter(self.nest, scope), self.nest.fold
        assert fold is not None
        term = lower_term(self.product, self.index, lowering, scopes[-1])
        for outer, inner in zip(scopes[-2::-1], scopes[::-1], strict=False):
            panel = program.Panel(
                outer.loop, POSITION, inner.loop, term, is_partial=outer is not scope
            )
            term = replace(term, scale=None, first=panel, second=None, dtype=fold.dtype)
        return term.first


@record
class UnrolledRows(ColumnKernel):
    """Computes a column for each coordinate of a short index: `Y[i,d] - Y[j,d]` along `d`."""

    fusion = Fusion.UNROLLED
    node: Node
    index: str
    items: tuple[Node, ...]

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches any node that is dense along a short index, unless a formula does better."""
        items = copies_along(node, index, costs)
        is_vector = len(items) == VECTOR_ROW and node.dtype.char in "fd"
        if is_vector and only_combines_rows(node, index, costs):
            return None
        return cls(node, index, tuple(items)) if items else None

    def cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices the items together, since they may have parts in common."""
        together = Node(self.node.dtype, None, self.items)
        # The loops around have priced the parts that do not use the index.
        source = LaneSource(fanout=1, work=0, carried=tuple(costs.parts_of(self.node)))
        computing = costs.of_lane(together, bound, source) if bound else 0
        return computing + OPERATION * len(self.items)

    def lower(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the items' columns, and the column that puts them side by side."""
        items = tuple(lowering.column(item, scope) for item in self.items)
        return program.InterleavedRows(scope.loop, POSITION, items)


@record
class ComputedRows(ColumnKernel):
    """Computes any node into a buffer, in a loop over every coordinate of the index."""

    node: Node
    index: str

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches any node."""
        return cls(node, index)

    def cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices the node at every coordinate."""
        source = costs.join_trees.everything(self.index)
        return source.fanout * costs.of_lane(self.node, (*bound, self.index), source)

    def lower(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the loop over the index, and the column of its values as rows."""
        source = lowering.join_trees.everything(self.index)
        body = lowering.column(self.node, lowering.open(self.node, source, self.index, scope))
        return program.ComputedRows(scope.loop, POSITION, body, lowering.slots.extent(self.index))


ROWS = OperandRows, MatrixRows, TilePanel, RowPanel, UnrolledRows, ComputedRows


def only_combines_rows(node: Node, index: str, costs: Costs) -> bool:
    """Tells whether a node is elementwise along an index, on items that lie side by side."""
    # Unrolling a sum leaves reads such as `G[e,a,0]`, which are strided along the row.
    return not any(
        isinstance(p, Fold) or (isinstance(p, Read) and index not in p.by_level[-1].indices)
        for p in costs.parts_of(node)
        if index in p.indices
    )


def terms_as_rows(fold: Fold, index: str, costs: Costs, may_use_blas: bool) -> RowProduct | None:
    """Gives each term of a fold as a scale times rows along `index`, if it has that shape.

    With `may_use_blas`, the sum over the fold's last index may become part of a row:
    `sum(j, k, A[i,j] * U[j,k] * W[k,f])` has the rows `sum(k, U[j,k] * W[k,f])`.
    """
    product = folded_rows(fold, index)
    if product is None and fold in costs.fillable:
        return filled_rows(fold, index)
    if not (product and may_use_blas and fold.ufunc is np.add):
        return product
    depth, factors = fold.bound[-1], factors_of(fold.body)
    inside = [factor for factor in factors if depth in factor.indices]
    if len(inside) < 2 or not all(is_row(factor, depth) for factor in inside):
        return product
    inner = fold.like((depth,), product_of(inside))
    if not isinstance(costs.row_kernel(inner, index), MatrixRows):
        return product
    rest = product_of([inner, *(factor for factor in factors if factor not in inside)])
    by_blas = row_product(fold.like(fold.bound, rest), index)
    return by_blas._replace(depth=depth) if by_blas else product


def row_cost(node: Node, index: str, costs: Costs, bound: OuterIndices) -> float:
    """Prices one lane's row of a node, as `Lowering.rows` builds it."""
    # The loops around give only the lanes where such a condition holds.
    while is_masked(node) and node.default == 2:
        test = node.children[0]
        if not (isinstance(test, Has) or (is_equality(test) and index not in test.indices)):
            break
        node = node.children[1]
    return costs.row_kernel(node, index).cost(costs, bound)


def term_cost(product: RowProduct, index: str, costs: Costs, bound: OuterIndices) -> float:
    """Prices one lane's product of rows, with its share of those that an outer loop makes."""
    cost = (ROW + ROW_ITEM * max(costs.extent(index), LEAST_ROW)) * max(len(product.rows) - 1, 1)
    factors = [factor for factor in (product.scale, *product.rows) if factor is not None]
    for row in product.rows:
        depth = max((n + 1 for n, k in enumerate(bound) if k in row.indices), default=len(bound))
        n_sharing = math.prod(
            min(costs.join_trees.of(factor, bound[n], bound[:n]).fanout for factor in factors)
            for n in range(depth, len(bound))
        )
        cost += row_cost(row, index, costs, bound[:depth]) / max(n_sharing, 1e-9)
    return cost


def lower_term(
    product: RowProduct, index: str, lowering: Lowering, scope: Scope
) -> program.RowTerm:
    """Builds a product of rows. Each row is made outside the loops that would repeat it."""
    width, dtype = lowering.slots.extent(index), product.rows[0].dtype

    def home_of(row: Node) -> Scope:
        home = scope.where_bound(row.indices - {index})
        return home if home.parent else scope  # under the root, each task would compute it again

    # A kernel takes two rows, so any more are multiplied first, from the outermost loop in.
    rows = list(product.rows)
    if len(rows) > 2:
        rows.sort(key=lambda row: (len(home_of(row).bound), home_of(row) is scope))
    columns = [lowering.rows(row, index, home_of(row)) for row in rows]
    for n_rows in range(2, len(rows)):
        home = home_of(rows[n_rows - 1])
        first, second = map(home.expanded, columns[:2])
        pair = program.RowTerm(scale=None, first=first, second=second, dtype=dtype, width=width)
        columns[:2] = [program.ProductRows(home.loop, POSITION, pair)]
    return program.RowTerm(
        scale=None if product.scale is None else lowering.column(product.scale, scope),
        first=scope.expanded(columns[0]),
        second=scope.expanded(columns[1]) if columns[1:] else None,
        dtype=dtype,
        width=width,
        fold=product.fold,
    )


def _is_folded_around(node: Node, index: str, costs: Costs) -> bool:
    """Tells whether the node is a fold whose loops have `index`, and no other free one, inside."""
    return isinstance(node, Fold) and workspace_indices(node, costs.ranks) == [index]
