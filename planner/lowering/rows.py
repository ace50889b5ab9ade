"""Lowers what takes a dense innermost index as a lane's width: rows, panels and tiles."""

from collections.abc import Sequence
from typing import Protocol

from coiterate.planner.algebra.expressions import Fold, Node, Read
from coiterate.planner.fusion.fused_forms import FusedForms
from coiterate.planner.fusion.row_products import RowProduct, is_stored_row
from coiterate.planner.fusion.tile_products import MatrixProduct
from coiterate.planner.lowering.positions import POSITION, Positions, Scope, Slots
from coiterate.planner.program import loops as program
from coiterate.planner.program.loops import Column
from coiterate.planner.program.sizes import extent_of, written


class LoopLowering(Protocol):
    """What rows need of the lowering of loops and columns, which in turn uses rows."""

    slots: Slots
    positions: Positions
    forms: FusedForms
    given: frozenset[str]
    divisible: bool
    tiles_first_loop: bool

    def enter(
        self, node: Node, indices: Sequence[str], scope: Scope, fold: Fold | None = None
    ) -> list[Scope]: ...

    def enter_whole(self, node: Node, index: str, scope: Scope) -> Scope: ...

    def column(self, node: Node, scope: Scope) -> Column: ...

    def settled(self, node: Node, scope: Scope) -> Node: ...

    def masked(self, positions: Column, fold: Node, scope: Scope) -> Column: ...


class RowLowering:
    def __init__(self, loops: LoopLowering) -> None:
        self.loops, self.slots, self.forms = loops, loops.slots, loops.forms
        self.revisited: dict[int, None] = {}  # the arrays whose rows some loop reads many times

    def term(self, product: RowProduct, index: str, scope: Scope) -> program.RowTerm:
        first, *second = (self.factor(row, index, scope) for row in product.rows)
        return program.RowTerm(
            None if product.scale is None else self.loops.column(product.scale, scope),
            first,
            second[0] if second else None,
            product.rows[0].dtype,
            self.slots.size(extent_of(index)),
            product.fold,
        )

    def factor(self, node: Node, index: str, scope: Scope) -> Column:
        """Gives rows that are only read, so they are computed outside loops that repeat them."""
        home = scope.where_bound(node.indices - {index})
        # Under the root, each task would compute them again.
        return scope.expanded(self.of(node, index, scope if home.parent is None else home))

    def of(self, node: Node, index: str, scope: Scope) -> Column:
        """Gives, for each lane of `scope`, the address of the node's values along `index`."""
        node = self.loops.settled(node, scope)
        home = scope.where_bound(node.indices - {index})
        if not (isinstance(node, Read) and is_stored_row(node, index)):
            home = scope  # a buffer of rows holds for its own block alone
        if (node, index) not in home.known:
            home.known[node, index] = self.new(node, index, home)
        return scope.expanded(home.known[node, index])

    def new(self, node: Node, index: str, scope: Scope) -> Column:
        loops, slots, width = self.loops, self.slots, self.slots.size(extent_of(index))
        if isinstance(node, Read) and is_stored_row(node, index):
            place = loops.positions.place(node, len(node.source.layout), scope)
            start = loops.positions.column(place.without(index), scope)
            operand, step = slots.tensor(node.source), slots.size(place.step(index))
            if node.source.strides is not None and not node.indices.issuperset(scope.bound):
                self.revisited[operand] = None
            return program.OperandRows(
                scope.loop, POSITION, slots.label(node), operand, start, step, width, node.dtype
            )
        if isinstance(node, Fold) and (matrix := self.forms.matrix_rows(node, index)):
            loops.divisible = loops.divisible and scope.parent is not None
            loops.tiles_first_loop |= len(scope.bound) == 1
            return self.times_matrix(node, matrix, index, scope)
        if (
            isinstance(node, Fold)
            and written(node.bound[0]) not in loops.given
            and (factors := self.forms.tile_panel(node, index))
        ):
            loops.divisible = loops.divisible and scope.parent is not None
            return self.tiles_times_matrix(*factors, node.bound[0], index, scope)
        if isinstance(node, Fold) and (product := self.forms.row_panel(node, index)):
            loops.divisible = loops.divisible and scope.parent is not None
            scopes = loops.enter(node.body, product.loops(node.bound), scope, node)
            term = self.term(product, index, scopes[-1])
            for outer, inner in zip(scopes[-2::-1], scopes[::-1], strict=False):
                panel = program.Panel(outer.loop, POSITION, inner.loop, term)
                term = program.RowTerm(None, panel, None, node.dtype, width, product.fold)
            return term.first
        body = loops.column(node, loops.enter_whole(node, index, scope))
        return program.ComputedRows(scope.loop, POSITION, body, width)

    def tiles_times_matrix(
        self, rows: Read, matrix: Read, depth: str, index: str, scope: Scope
    ) -> Column:
        positions, size = self.loops.positions, self.slots.size
        place = positions.place(matrix, len(matrix.source.layout), scope)
        return program.TilePanel(
            scope.loop,
            POSITION,
            positions.tiled_fibers(rows, scope),
            self.slots.label(matrix),
            self.slots.tensor(matrix.source),
            positions.column(place.without(depth, index), scope),
            (size(place.step(depth)), size(place.step(index))),
            size(extent_of(index)),
        )

    def times_matrix(self, fold: Node, product: MatrixProduct, index: str, scope: Scope) -> Column:
        loops, size, (row, matrix, depth) = self.loops, self.slots.size, product
        place = loops.positions.place(matrix, len(matrix.source.layout), scope)
        corner = loops.positions.column(place.without(depth, index), scope)
        return program.MatrixRows(
            scope.loop,
            POSITION,
            self.of(row, depth, scope),
            self.slots.label(matrix),
            self.slots.tensor(matrix.source),
            loops.masked(corner, fold, scope),
            (size(extent_of(depth)), size(extent_of(index))),
            (size(place.step(depth)), size(place.step(index))),
            matrix.dtype,
        )
