"""The kernels that reduce to one value for each lane of the loop around them.

Each says when it applies (`match`), and then prices and builds the term of one lane. `Dot` opens
the loops around that term, and folds it.
"""

from typing import Self

import numpy as np

from coiterate.planner.algebra.elementwise import DECISIVE
from coiterate.planner.algebra.expressions import Fold, Has, Node, Read, parts
from coiterate.planner.algebra.factorise import workspace_indices
from coiterate.planner.algebra.reductions import counted_flags
from coiterate.planner.fusion.row_products import RowProduct, is_stored_row, row_product
from coiterate.planner.fusion.rows import lower_term, term_cost
from coiterate.planner.fusion.tile_products import tiled_factors
from coiterate.planner.lattice.cost_constants import (
    GATHER,
    LEAST_STOPPED,
    OPERATION,
    SEGMENT,
    UNSTOPPED,
    function_cost,
)
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.lattice.sources import Nest, OuterIndices
from coiterate.planner.lowering.lower import ColumnKernel, Lowering
from coiterate.planner.lowering.positions import Scope
from coiterate.planner.program import loops as program
from coiterate.planner.program.inspection import (
    gather_dot_of,
    is_always_present,
    lies_beside_coordinates,
)
from coiterate.planner.program.loops import Column, Fusion
from coiterate.planner.records import record

_POOLED_TYPES = ("i4", "i8", "u8", "f4", "f8", "c8", "c16")


@record
class Dot(ColumnKernel):
    """Opens a fold's loops, computes a term in each lane, and folds the terms outwards."""

    fold: Fold

    @property
    def nest(self) -> Nest:
        """The loops to open. Most kernels run the last index themselves, as part of the term."""
        return Nest(self.fold.body, self.fold.bound[:-1], self.fold)

    def term_cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices the term of one lane of the innermost loop."""
        return function_cost(self.fold.ufunc, self.fold.dtype)

    def lower_term(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the column of terms, in the innermost loop."""
        raise NotImplementedError

    def cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices the loops, and the term of each of their lanes."""
        nest = self.nest
        cost, lanes = costs.of_nest(nest, bound)
        return cost + lanes * self.term_cost(costs, (*bound, *nest.indices))

    def lower(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the loops, the terms, and a reduction for each loop."""
        *around, last = lowering.enter(self.nest, scope)
        column = self.lower_term(lowering, last)
        for outer in reversed(around):
            column = self.reduce(column, lowering, outer, outer is not scope)
        return column

    def reduce(self, terms: Column, lowering: Lowering, outer: Scope, is_inner: bool) -> Column:
        """Folds the lanes of one loop for each lane of `outer`, which may be a loop of the fold."""
        fold, fused = self.fold, lowering.costs.fused
        folding = lowering.folding(fold)
        return program.Reduce(
            outer.loop,
            fold.dtype,
            folding=folding,
            body=terms,
            gather_dot=gather_dot_of(folding, terms) if Fusion.GATHER_DOT in fused else None,
            is_partial=is_inner,
            pooled=is_inner and Fusion.POOLED_FOLD in fused and _can_pool(fold),
        )


@record
class FiberLength(Dot):
    """Counts a fiber's entries from where it starts and ends: `sum(j, stored(A[i,j]))`."""

    fusion = Fusion.FIBER_LENGTH
    read: Read

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches a count of whole fibers of a sorted operand, with no view and no duplicates."""
        assert isinstance(node, Fold)
        flags = counted_flags(node)
        if not (isinstance(flags, Has) and isinstance(read := flags.children[0], Read)):
            return None
        tensor = read.source
        if not tensor.n_carrying or tensor.tiling or any(any(view.kind) for view in tensor.views):
            return None
        *above, last = read.by_level[: tensor.n_carrying]
        is_whole = last.bare == index and costs.covers(read, index)
        is_alone = all(index not in subscript.indices for subscript in above)
        is_unique = tensor.ordered and tensor.unique[len(above)]
        return cls(node, read) if is_whole and is_alone and is_unique else None

    def lower_term(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the column of the fibers' lengths."""
        fibers = lowering.positions.fibers(self.read, self.read.source.n_carrying - 1, scope)
        return program.FiberLength(scope.loop, self.fold.dtype, fibers)


@record
class TileDot(Dot):
    """Multiplies blocked or structured rows by a vector, a tile at a time: SpMV on BSR."""

    fusion = Fusion.TILE_DOT
    rows: Read
    vector: Read

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches a sum along whole tiled rows, times a dense vector."""
        assert isinstance(node, Fold)
        factors = tiled_factors(node)
        return cls(node, *factors) if factors and costs.covers(factors[0], index) else None

    def term_cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices one row of tiles."""
        index = self.fold.bound[-1]
        each = OPERATION if index in self.vector.by_level[-1].indices else GATHER
        return SEGMENT + each * costs.join_trees.of(self.fold.body, index, bound).fanout

    def lower_term(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the column of each row's dot product with the vector."""
        slots, positions = lowering.slots, lowering.positions
        index, vector = self.fold.bound[-1], self.vector
        place = positions.place(vector, len(vector.source.layout), scope)
        return program.TileDot(
            scope.loop,
            self.rows.dtype,
            position=positions.column(place.without(index), scope),
            step=slots.size(place.step(index)),
            label=slots.label(vector),
            operand=slots.tensor(vector.source),
            fibers=positions.tiled_fibers(self.rows, scope),
        )


@record
class DenseDot(Dot):
    """Takes the dot product of two stored rows for each lane: `sum(k, U[i,k] * V[j,k])`."""

    fusion = Fusion.DENSE_DOT
    product: RowProduct

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches a sum of one stored row, or of the product of two, that some loop repeats."""
        assert isinstance(node, Fold)
        if not (node.indices or node.bound[1:]):
            return None  # threads could not share a single dot
        product = row_product(node, index)
        if product is None or product.scale is not None:
            return None
        return cls(node, product) if all(is_stored_row(r, index) for r in product.rows) else None

    def term_cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices one dot product."""
        return term_cost(self.product, self.fold.bound[-1], costs, bound)

    def lower_term(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the column of dot products."""
        term = lower_term(self.product, self.fold.bound[-1], lowering, scope)
        return program.RowDot(scope.loop, self.fold.dtype, term)


@record
class PlainFold(Dot):
    """Opens a loop for each of the fold's indices, and computes its body in every lane."""

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches any fold."""
        assert isinstance(node, Fold)
        return cls(node)

    @property
    def nest(self) -> Nest:
        """The loops to open: one for each of the fold's indices."""
        return Nest(self.fold.body, self.fold.bound, self.fold)

    def lower_term(self, lowering: Lowering, scope: Scope) -> Column:
        """Builds the column of the fold's body. A count takes its bools as they are, uncast."""
        flags = counted_flags(self.fold) if Fusion.COUNTED_FLAGS in lowering.costs.fused else None
        fold, terms = self.fold, lowering.column(flags or self.fold.body, scope)
        if is_always_present(terms) or not fold.skips_identities or lowering.needs_presence(fold):
            return terms
        # An absent lane holds the identity, and folding that in is quicker than leaving it out.
        is_cheap = function_cost(fold.ufunc, fold.dtype) <= OPERATION
        everywhere = program.Everywhere(scope.loop, terms.dtype, terms, is_optional=True)
        return everywhere if is_cheap else terms


@record
class StoppingFold(PlainFold):
    """An `any` or `all` that skips the rest of a fiber once its result is known."""

    fusion = Fusion.EARLY_STOP

    @classmethod
    def match(cls, node: Node, index: str, costs: Costs) -> Self | None:
        """Matches an `any` or `all` whose loops can be left halfway."""
        assert isinstance(node, Fold)
        if not (node.dtype.kind == "b" and node.has_identity and node.ufunc in DECISIVE):
            return None
        # A loop that is left halfway would leave its workspaces full. Folds fill them, and so
        # do sorts and windows.
        for part in parts(node.body):
            if isinstance(part, Fold) and workspace_indices(part, costs.ranks):
                return None
            if isinstance(part, Read) and not (
                part.source.ordered and all(s.bare or not s.indices for s in part.subscripts)
            ):
                return None
        return cls(node)

    def cost(self, costs: Costs, bound: OuterIndices) -> float:
        """Prices the share of each fiber that is likely to be read."""
        # Only a constant share is taken off, since the result may be known only at the end.
        n_lanes = costs.of_nest(self.nest, bound).lanes
        share = min(max(UNSTOPPED, LEAST_STOPPED / max(n_lanes, 1)), 1)
        return share * super().cost(costs, bound)

    def reduce(self, terms: Column, lowering: Lowering, outer: Scope, is_inner: bool) -> Column:
        """Folds the lanes of one loop, up to the first that settles the result."""
        fold, fused = self.fold, lowering.costs.fused
        decisive = DECISIVE[fold.ufunc]
        can_pair = decisive and Fusion.GATHER_DOT in fused
        pair = _short_circuit_pair(terms) if can_pair else None
        return program.StoppingReduce(
            outer.loop,
            fold.dtype,
            folding=lowering.folding(fold),
            body=terms,
            gather_dot=pair,
            decisive=decisive,
        )


DOTS = FiberLength, TileDot, DenseDot, StoppingFold, PlainFold


def _can_pool(fold: Fold) -> bool:
    """Tells whether a fold to one number has a kernel that ignores where inner fibers end.

    It needs an identity, and is `any` or `all`, or in `_POOLED_TYPES` a sum or a real extreme.
    """
    if fold.indices or not fold.has_identity:
        return False
    if fold.dtype.kind == "b":
        return fold.ufunc in DECISIVE
    folds = (np.add,) if fold.dtype.kind == "c" else (np.add, np.minimum, np.maximum)
    return fold.ufunc in folds and fold.dtype.str[1:] in _POOLED_TYPES


def _short_circuit_pair(terms: Column) -> program.GatherDot | None:
    """Gives the sides of an `&`, if the second is a load that can wait until the first is true."""
    if not (isinstance(terms, program.Apply) and terms.ufunc is np.logical_and):
        return None
    first, second = sorted(
        terms.arguments,
        key=lambda side: isinstance(side, program.Load) and not lies_beside_coordinates(side),
    )
    is_load = isinstance(second, program.Load) and second.dtype.kind == "b"
    if is_load and all(map(is_always_present, terms.arguments)):
        return program.GatherDot(terms.ufunc, first, second)
    return None
