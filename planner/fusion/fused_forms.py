"""Chooses every fused form, for the cost model and the lowering alike.

A fused form does in one kernel what the general columns do in several passes. The program states
each one that is chosen, and the runtime runs what is stated. Tests switch them off by name.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum

import numpy as np

from coiterate.planner.algebra.expressions import Cast, Fold, Has, Node, Read, parts
from coiterate.planner.algebra.factorise import Ranks, late_indices, workspace_loops
from coiterate.planner.algebra.products import CONJUNCTIONS, factors_of, product_of
from coiterate.planner.fusion.row_products import (
    ROW_TYPES,
    RowProduct,
    folded_rows,
    is_row,
    is_stored_row,
    row_product,
)
from coiterate.planner.fusion.tile_products import (
    MatrixProduct,
    OuterProduct,
    lanes_sharing,
    matrix_product,
    outer_product,
)
from coiterate.planner.program import loops as program
from coiterate.planner.program.loops import Column
from coiterate.planner.program.sizes import ONE, Size, written


class Fusion(StrEnum):
    GATHER_DOT = "gather-dot"  # a fold pairs its two factors as it goes
    GATHERED_FACTOR = "gathered factor"  # and reads one of them straight from its operand
    POOLED_FOLD = "pooled fold"  # a total ignores where the fibers of its inner loops end
    FIBER_LENGTH = "fiber length"  # a count of a fiber's entries visits none of them
    COUNTED_FLAGS = "counted flags"  # a sum of bools does not widen each one first
    TILE_DOT = "tile dot"  # blocked or structured rows times a vector, a tile at a time
    COPIED_ROWS = "copied rows"  # an array is transposed a tile at a time
    TILE_PANEL = "tile panel"  # blocked rows times a matrix, a band at a time
    DENSE_DOT = "dense dot"
    ROW_PANEL = "row panel"
    STORED_ROWS = "stored rows"  # a panel sums straight into a dense result
    SCATTERED_ROWS = "scattered rows"
    ASSEMBLED_ROWS = "assembled rows"  # a sparse result's dense last level takes whole rows
    MATRIX_ROWS = "matrix rows"  # BLAS multiplies the lanes' rows by a matrix that they share
    OUTER_PRODUCTS = "outer products"  # BLAS sums the outer products of the lanes' rows
    PATCHED_LOAD = "patched load"  # a fiber is spread over a dense loop, and never searched
    MASKED_LOOP = "masked loop"  # a loop has no lanes under the parents that a mask rules out
    EARLY_STOP = "early stop"  # any and all leave a long loop once its result is known
    SCALED_SCATTER = "scaled scatter"  # a scatter multiplies by a factor from the loop above
    REPEATED_TERM = "repeated term"  # or it takes its whole term from that loop
    TERM_IN_PLACE = "term in place"  # a scatter reads its fibers where they are stored
    SHIFTED_KEYS = "shifted keys"  # a scatter's positions are its coordinates plus an offset
    LOOKUP = "lookup"
    WHOLE_FIBERS = "whole fibers"  # a lookup may search fibers that are longer than a block


ALL_FUSIONS = frozenset(Fusion)
# A call of BLAS pays for itself with this many lanes, and this many multiplications among them.
LEAST_LANES, LEAST_TILE = 4, 1024


class FusedForms:
    """The choices under one loop order."""

    def __init__(
        self, enabled: frozenset[Fusion], ranks: Ranks, extents: Mapping[str, float]
    ) -> None:
        self.enabled, self.ranks, self.extents = enabled, ranks, extents
        self.panels: dict[tuple[Fold, str, bool], RowProduct | None] = {}

    def extent(self, index: str) -> float:
        return self.extents[written(index)]

    # Rows: a dense innermost index as a lane's width.

    def dense_dot(self, fold: Fold) -> RowProduct | None:
        """Gives the rows of a sum's last index, if they are stored and some loop repeats them."""
        index = fold.bound[-1]
        if Fusion.DENSE_DOT not in self.enabled or not (fold.indices or fold.bound[1:]):
            return None
        product = row_product(fold, index)
        if product is None or product.scale is not None:
            return None
        return product if all(is_stored_row(row, index) for row in product.rows) else None

    def row_panel(self, node: Node, index: str) -> RowProduct | None:
        """Gives the terms of a sum whose only free index inside its loops is a dense one."""
        if Fusion.ROW_PANEL not in self.enabled or not isinstance(node, Fold):
            return None
        if late_indices(node, self.ranks) != [index]:
            return None
        return self.summed_rows(node, index, len(node.bound) > 1)

    def scattered_rows(self, fold: Fold, indices: Sequence[str], last: str) -> RowProduct | None:
        """Gives the rows that loops over `indices` add to a dense result, contiguous in `last`."""
        if Fusion.SCATTERED_ROWS not in self.enabled or indices[-1] != last:
            return None
        if last not in fold.indices:
            return None
        return self.summed_rows(fold, last, len(indices) > 2 and indices[-2] == fold.bound[-1])

    def summed_rows(self, fold: Fold, index: str, may_tile: bool) -> RowProduct | None:
        """Gives a sum's terms as rows. With `may_tile`, its last index may go into matrix rows."""
        key = fold, index, may_tile
        if key not in self.panels:
            product, may_tile = folded_rows(fold, index), may_tile and fold.ufunc is np.add
            self.panels[key] = (product and may_tile and self.tiled_rows(fold, index)) or product
        return self.panels[key]

    def tiled_rows(self, fold: Fold, index: str) -> RowProduct | None:
        depth, factors = fold.bound[-1], factors_of(fold.body)
        inside = [factor for factor in factors if depth in factor.indices]
        if len(inside) < 2 or not all(is_row(factor, depth) for factor in inside):
            return None
        inner = fold.like((depth,), product_of(inside))
        if not self.matrix_rows(inner, index):
            return None
        rest = product_of([inner, *(factor for factor in factors if factor not in inside)])
        product = row_product(fold.like(fold.bound, rest), index)
        return product and product._replace(depth=depth)

    def stores_rows(self, fold: Fold, indices: Sequence[str]) -> bool:
        """Says whether each of those rows is finished by one panel, and so is written once."""
        owners = indices[: -len(fold.bound) - 1]
        has_owners = bool(owners) and owners[-1] in fold.indices  # or rows would be shared
        enabled = Fusion.STORED_ROWS in self.enabled
        return enabled and has_owners and self.row_panel(fold, indices[-1]) is not None

    def assembles_rows(self, node: Node, index: str) -> bool:
        enabled = Fusion.ASSEMBLED_ROWS in self.enabled
        return enabled and node.dtype.char in ROW_TYPES and is_row(node, index)

    # Tiles: two dense indices, for BLAS.

    def matrix_rows(self, node: Node, index: str) -> MatrixProduct | None:
        """Gives a sum as a row times a matrix, if enough lanes share that matrix."""
        if Fusion.MATRIX_ROWS not in self.enabled or not isinstance(node, Fold):
            return None
        if (product := matrix_product(node, index)) is None:
            return None
        n_lanes = self.lanes_a_matrix(node, product.matrix.indices, index)
        return product if self.fills_tiles(n_lanes, product.depth, index) else None

    def outer_products(self, fold: Fold) -> OuterProduct | None:
        """Gives a sum's terms as outer products along its last two loops, if enough lanes meet."""
        loops = workspace_loops(fold, self.ranks)
        if Fusion.OUTER_PRODUCTS not in self.enabled or len(loops) < 3:
            return None
        if (product := outer_product(fold, *loops[-2:])) is None:
            return None
        return product if self.fills_tiles(self.lanes_a_result(fold), *loops[-2:]) else None

    def lanes_a_matrix(self, fold: Fold, of_matrix: frozenset[str], index: str) -> float:
        keys = of_matrix - {index, *fold.bound}
        return lanes_sharing(fold.body, keys, fold.indices - of_matrix, self.ranks, self.extent)

    def lanes_a_result(self, fold: Fold) -> float:
        keys = fold.indices.difference(workspace_loops(fold, self.ranks)[-2:])
        return lanes_sharing(fold.body, keys, frozenset(fold.bound), self.ranks, self.extent)

    def fills_tiles(self, n_lanes: float, *indices: str) -> bool:
        height, width = map(self.extent, indices)
        return n_lanes >= LEAST_LANES and min(n_lanes, 64) * height * width >= LEAST_TILE

    # Loads and loops.

    def patches(self, read: Read, index: str) -> bool:
        """Says whether a loop over every coordinate of `index` can spread the read's last level."""
        source = read.source
        return (
            Fusion.PATCHED_LOAD in self.enabled
            and 0 < source.n_carrying == len(source.layout)
            and source.unique[-1]
            and source.ordered
            and source.tiling is None
            and read.by_level[-1].bare == index
            and not any(index in subscript.indices for subscript in read.by_level[:-1])
            and not any(source.views[source.layout[-1].dimension].kind)
        )

    @property
    def masks_loops(self) -> bool:
        return Fusion.MASKED_LOOP in self.enabled

    # Folds of a fiber.

    def stops_at(self, fold: Fold) -> bool | None:
        """Gives the result after which an any or all skips the rest of a parent's lanes."""
        if Fusion.EARLY_STOP not in self.enabled or fold.ufunc not in _DECISIVE:
            return None
        inner = [node for node in parts(fold.body) if isinstance(node, Fold)]
        # A loop that is left halfway would leave its workspaces full.
        plain = not any(late_indices(node, self.ranks) for node in inner) and all(
            node.source.ordered and (item.bare or not item.indices)
            for node in parts(fold.body)
            if isinstance(node, Read)
            for item in node.subscripts
        )
        is_bool = fold.dtype.kind == "b" and fold.has_identity
        return _DECISIVE[fold.ufunc] if is_bool and plain else None

    def stopping_pair(self, fold: Fold, body: Column) -> program.GatherDot | None:
        """Pairs the sides of an `&` under an any, if one is a load that can wait to be needed."""
        if not (
            self.enabled >= {Fusion.GATHER_DOT, Fusion.GATHERED_FACTOR} and _DECISIVE[fold.ufunc]
        ):
            return None
        if not (isinstance(body, program.Apply) and body.ufunc in CONJUNCTIONS):
            return None
        first, second = sorted(
            body.arguments, key=lambda side: _is_gather(side) and not _is_in_place(side)
        )
        if _is_gather(second) and second.dtype.kind == "b" and all(map(is_present, body.arguments)):
            return program.GatherDot(body.ufunc, first, second, (False, True))
        return None

    def pairs_in_place(self, pair: program.GatherDot) -> bool:
        """Says whether a stopping pair needs no more of a block than where its fibers lie."""
        at = pair.second.position if isinstance(pair.second, program.Load) else None
        by_coordinate = isinstance(at, program.Linear) and not (at.outer or at.terms)
        return by_coordinate and self.reads_in_place(pair.first)

    def gather_dot(self, fold: Fold, body: Column) -> program.GatherDot | None:
        """Pairs the body's two arguments, if a kernel has this fold and neither can be absent."""
        is_wide_integer = fold.dtype.kind in "iu" and fold.dtype.itemsize == 8
        if (
            is_wide_integer
            and isinstance(body, program.Convert)
            and body.argument.dtype == np.int32
        ):
            body = body.argument  # the kernel widens each product
        elif body.dtype != fold.dtype:
            return None
        if Fusion.GATHER_DOT not in self.enabled or not isinstance(body, program.Apply):
            return None
        pairing = np.multiply if body.ufunc is np.square else body.ufunc
        if fold.ufunc in (np.minimum, np.maximum):
            has_kernel = fold.dtype.char in "fd" and pairing in (np.add, np.multiply)
        else:
            is_dot = fold.ufunc is np.add and pairing is np.multiply
            has_kernel = is_dot and (fold.dtype.char in "fdFD" or is_wide_integer)
        if not (has_kernel and fold.has_identity and all(map(is_present, body.arguments))):
            return None
        first, second = body.arguments[0], body.arguments[-1]
        gathers = Fusion.GATHERED_FACTOR in self.enabled
        gathered = gathers and _is_gather(first), gathers and _is_gather(second)
        return program.GatherDot(pairing, first, second, gathered)

    def tile_dot(self, fold: Fold, form: Fusion = Fusion.TILE_DOT) -> tuple[Read, Read] | None:
        """Gives the two factors of a sum over whole tiled rows times a dense vector."""
        index, factors = fold.bound[-1], factors_of(fold.body)
        if form not in self.enabled or fold.ufunc is not np.add or len(factors) != 2:
            return None
        rows, vector = sorted(factors, key=lambda factor: factor.fill is None)
        if not (isinstance(rows, Read) and isinstance(vector, Read) and rows.source.tiling):
            return None
        view = rows.source.views[rows.source.layout[-1].dimension]
        whole = rows.by_level[-1].bare == index and not any(view.kind)
        alone = all(index not in subscript.indices for subscript in rows.by_level[:-1])
        dense = vector.fill is None and is_stored_row(vector, index)
        suits = whole and alone and dense and fold.skips_identities and fold.dtype.char in "fd"
        return (rows, vector) if suits and rows.dtype == vector.dtype else None

    def tile_panel(self, node: Node, index: str) -> tuple[Read, Read] | None:
        """Gives the two factors of a row panel that sums rows of dense tiles times a matrix."""
        if not (isinstance(node, Fold) and len(node.bound) == 1 and self.row_panel(node, index)):
            return None
        if (factors := self.tile_dot(node, Fusion.TILE_PANEL)) is None:
            return None
        (rows, matrix), tiling = factors, factors[0].source.tiling
        suits = tiling and tiling.height > 1 and index not in rows.indices
        return factors if suits and is_stored_row(matrix, index) else None

    def fiber_length(self, fold: Fold) -> Read | None:
        """Gives the access whose entries a sum counts, if its last index runs over whole fibers."""
        flags = self.counted_flags(fold, Fusion.FIBER_LENGTH)
        if not (isinstance(flags, Has) and isinstance(read := flags.children[0], Read)):
            return None
        source, index = read.source, fold.bound[-1]
        if not source.n_carrying or source.tiling or any(any(v.kind) for v in source.views):
            return None
        *above, last = read.by_level[: source.n_carrying]
        alone = last.bare == index and all(index not in item.indices for item in above)
        return read if alone and source.ordered and source.unique[len(above)] else None

    def counted_flags(self, fold: Fold, form: Fusion = Fusion.COUNTED_FLAGS) -> Node | None:
        """Gives the bools that a sum counts."""
        body = fold.body
        counts = fold.ufunc is np.add and fold.dtype == np.int64 and isinstance(body, Cast)
        is_bool = counts and body.children[0].dtype.kind == "b"
        return body.children[0] if is_bool and form in self.enabled else None

    def copies_rows(self, node: Node, indices: Sequence[str]) -> bool:
        """Says whether the node is an array that the last loop reads across its rows."""
        if Fusion.COPIED_ROWS not in self.enabled or not isinstance(node, Read) or len(indices) < 2:
            return False
        *_, above, index = indices
        if node.source.strides is None or any(view.kind.padded for view in node.source.views):
            return False
        across = index in node.indices and index not in node.by_level[-1].indices
        return across and above in node.indices and is_stored_row(node, index)

    def pools(self, fold: Fold) -> bool:
        """Says whether the inner loops of a fold to one number may ignore their fibers' ends."""
        if Fusion.POOLED_FOLD not in self.enabled or fold.indices or not fold.has_identity:
            return False
        if fold.dtype.kind == "b":
            return fold.ufunc in (np.logical_and, np.logical_or, np.minimum, np.maximum)
        folds = (np.add,) if fold.dtype.kind == "c" else (np.add, np.minimum, np.maximum)
        return fold.ufunc in folds and fold.dtype.str[1:] in _POOLED_TYPES

    # Scatters and workspaces.

    def scaled_term(self, body: Node, ufunc: np.ufunc, index: str) -> tuple[Node, Node] | None:
        """Splits a term into its factors along `index` and those of the loops outside."""
        if Fusion.SCALED_SCATTER not in self.enabled or ufunc is not np.add:
            return None
        factors = [body] if body.dtype.char in "?gG" else factors_of(body)
        inner = [factor for factor in factors if index in factor.indices]
        outer = [factor for factor in factors if factor not in inner]
        return (product_of(inner), product_of(outer)) if inner and outer else None

    @property
    def repeats_terms(self) -> bool:
        """Whether a scatter may take a term that is the same for all of a parent's lanes."""
        return Fusion.REPEATED_TERM in self.enabled

    def reads_in_place(self, values: Column) -> bool:
        """Says whether a term's values lie beside the coordinates that its loop walks."""
        return Fusion.TERM_IN_PLACE in self.enabled and _is_in_place(values)

    def shifts_keys(self, position: Column | None, step: Size) -> bool:
        """Says whether a position, which moves by `step` with its loop, has no other term there."""
        enabled = Fusion.SHIFTED_KEYS in self.enabled
        return (
            enabled and step == ONE and isinstance(position, program.Linear) and not position.terms
        )

    # Intersections.

    @property
    def looks_up(self) -> bool:
        """Whether an intersection may go through a table; the lattice knows where one suits."""
        return Fusion.LOOKUP in self.enabled

    def takes_whole_fibers(self, inner: program.Stream) -> bool:
        return Fusion.WHOLE_FIBERS in self.enabled and isinstance(inner, program.Trivial)


_DECISIVE: dict[np.ufunc, bool] = {
    np.logical_or: True,
    np.maximum: True,
    np.logical_and: False,
    np.minimum: False,
}
_POOLED_TYPES = ("i4", "i8", "u8", "f4", "f8", "c8", "c16")


def _is_gather(factor: Column) -> bool:
    return isinstance(factor, program.Load)


def _is_in_place(values: Column) -> bool:
    position = values.position if isinstance(values, program.Load) else None
    return isinstance(position, program.Position) and position.side == 0


def is_present(column: Column) -> bool:
    """Says whether a column is sure to be present in every lane."""
    pending, seen = [column], set()
    while pending:
        if (column := pending.pop()) in seen:
            continue
        seen.add(column)
        match column:
            case program.Position() | program.Payload() | program.Everywhere():
                pass
            case program.Broadcast(present=True) | program.MergedPosition(always=True):
                pass
            case program.Load(position=one) | program.Expand(outer=one):
                pending.append(one)
            case program.Convert(argument=one):
                pending.append(one)
            case program.Apply():
                pending += [column.arguments[n] for n in column.deciders or column.counted]
            case program.Choose():
                pending += [column.if_true, column.if_false]
            case program.Linear():
                pending += [term for term, _ in column.terms]
                pending += [column.outer] if column.outer else []
            case _:
                return False
    return True
