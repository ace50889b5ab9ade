"""Chooses every fused form, for the cost model and the lowering alike.

A fused form does in one kernel what the general columns do in several passes. The program states
each one that is chosen, and the runtime runs what is stated. Tests switch them off by name.
"""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from coiterate.planner.algebra.expressions import Fold, Node, Read
from coiterate.planner.algebra.factorise import Ranks, late_indices
from coiterate.planner.algebra.products import factors_of, product_of
from coiterate.planner.algebra.row_products import (
    ROW_TYPES,
    RowProduct,
    is_row,
    is_stored_row,
    row_product,
)
from coiterate.planner.program import loops as program
from coiterate.planner.program.loops import Column
from coiterate.planner.program.sizes import ONE, Size


class Form(StrEnum):
    GATHER_DOT = "gather-dot"  # a fold pairs its two factors as it goes
    GATHERED_FACTOR = "gathered factor"  # and reads one of them straight from its operand
    POOLED_FOLD = "pooled fold"  # a total ignores where the fibers of its inner loops end
    TILE_DOT = "tile dot"  # blocked or structured rows times a vector, a tile at a time
    DENSE_DOT = "dense dot"
    ROW_PANEL = "row panel"
    STORED_ROWS = "stored rows"  # a panel sums straight into a dense result
    SCATTERED_ROWS = "scattered rows"
    ASSEMBLED_ROWS = "assembled rows"  # a sparse result's dense last level takes whole rows
    SCALED_SCATTER = "scaled scatter"  # a scatter multiplies by a factor from the loop above
    TERM_IN_PLACE = "term in place"  # a scatter reads its fibers where they are stored
    SHIFTED_KEYS = "shifted keys"  # a scatter's positions are its coordinates plus an offset
    LOOKUP = "lookup"
    WHOLE_FIBERS = "whole fibers"  # a lookup may search fibers that are longer than a block


ALL_FORMS = frozenset(Form)


class FusedForms:
    """The choices under one loop order."""

    def __init__(self, enabled: frozenset[Form], ranks: Ranks) -> None:
        self.enabled, self.ranks = enabled, ranks

    # Rows: a dense innermost index as a lane's width.

    def dense_dot(self, fold: Fold) -> RowProduct | None:
        """Gives the rows of a sum's last index, if they are stored and some loop repeats them."""
        index = fold.bound[-1]
        if Form.DENSE_DOT not in self.enabled or not (fold.indices or fold.bound[1:]):
            return None
        product = row_product(fold, index)
        if product is None or product.scale is not None:
            return None
        return product if all(is_stored_row(row, index) for row in product.rows) else None

    def row_panel(self, node: Node, index: str) -> RowProduct | None:
        """Gives the terms of a sum whose only free index inside its loops is a dense one."""
        if Form.ROW_PANEL not in self.enabled or not isinstance(node, Fold):
            return None
        return row_product(node, index) if late_indices(node, self.ranks) == [index] else None

    def scattered_rows(self, fold: Fold, indices: Sequence[str], last: str) -> RowProduct | None:
        """Gives the rows that loops over `indices` add to a dense result, contiguous in `last`."""
        if Form.SCATTERED_ROWS not in self.enabled or indices[-1] != last:
            return None
        return row_product(fold, last) if last in fold.indices else None

    def stores_rows(self, fold: Fold, indices: Sequence[str]) -> bool:
        """Says whether each of those rows is finished by one panel, and so is written once."""
        has_owners = len(indices) > len(fold.bound) + 1
        enabled = Form.STORED_ROWS in self.enabled
        return enabled and has_owners and self.row_panel(fold, indices[-1]) is not None

    def assembles_rows(self, node: Node, index: str) -> bool:
        enabled = Form.ASSEMBLED_ROWS in self.enabled
        return enabled and node.dtype.char in ROW_TYPES and is_row(node, index)

    # Folds of a fiber.

    def gather_dot(self, fold: Fold, body: Column) -> program.GatherDot | None:
        """Pairs the body's two arguments, if a kernel has this fold and neither can be absent."""
        if Form.GATHER_DOT not in self.enabled or not isinstance(body, program.Apply):
            return None
        pairing = np.multiply if body.ufunc is np.square else body.ufunc
        if fold.ufunc in (np.minimum, np.maximum):
            has_kernel = fold.dtype.char in "fd" and pairing in (np.add, np.multiply)
        else:
            has_kernel = fold.dtype.char in "fdFD" and (fold.ufunc, pairing) == (
                np.add,
                np.multiply,
            )
        if not (has_kernel and fold.has_identity and all(map(_is_present, body.arguments))):
            return None
        first, second = body.arguments[0], body.arguments[-1]
        gathers = Form.GATHERED_FACTOR in self.enabled
        gathered = gathers and _is_gather(first), gathers and _is_gather(second)
        return program.GatherDot(pairing, first, second, gathered)

    def tile_dot(self, fold: Fold) -> tuple[Read, Read] | None:
        """Gives the two factors of a sum over whole tiled rows times a dense vector."""
        index, factors = fold.bound[-1], factors_of(fold.body)
        if Form.TILE_DOT not in self.enabled or fold.ufunc is not np.add or len(factors) != 2:
            return None
        rows, vector = sorted(factors, key=lambda factor: factor.fill is None)
        if not (isinstance(rows, Read) and isinstance(vector, Read) and rows.source.tiling):
            return None
        view = rows.source.views[rows.source.layout[-1].dimension]
        whole = rows.by_level[-1].bare == index and not any(view.kind)
        alone = all(index not in subscript.indices for subscript in rows.by_level[:-1])
        dense = vector.fill is None and is_stored_row(vector, index)
        suits = whole and alone and dense and fold.skips_identities and fold.dtype.char in "fd"
        return (rows, vector) if suits else None

    def pools(self, fold: Fold) -> bool:
        """Says whether the inner loops of a fold to one number may ignore their fibers' ends."""
        if Form.POOLED_FOLD not in self.enabled or fold.indices or not fold.has_identity:
            return False
        if fold.dtype.kind == "b":
            return fold.ufunc in (np.logical_and, np.logical_or, np.minimum, np.maximum)
        folds = (np.add,) if fold.dtype.kind == "c" else (np.add, np.minimum, np.maximum)
        return fold.ufunc in folds and fold.dtype.str[1:] in _POOLED_TYPES

    # Scatters and workspaces.

    def scaled_term(self, body: Node, ufunc: np.ufunc, index: str) -> tuple[Node, Node] | None:
        """Splits a term into its factors along `index` and those of the loops outside."""
        if Form.SCALED_SCATTER not in self.enabled or ufunc is not np.add:
            return None
        factors = [body] if body.dtype.char in "?gG" else factors_of(body)
        inner = [factor for factor in factors if index in factor.indices]
        outer = [factor for factor in factors if factor not in inner]
        return (product_of(inner), product_of(outer)) if inner and outer else None

    def reads_in_place(self, values: Column) -> bool:
        """Says whether a term's values lie beside the coordinates that its loop walks."""
        return (
            Form.TERM_IN_PLACE in self.enabled
            and isinstance(values, program.Load)
            and isinstance(values.position, program.Position)
            and values.position.side == 0
        )

    def shifts_keys(self, position: Column | None, step: Size) -> bool:
        """Says whether a position, which moves by `step` with its loop, has no other term there."""
        enabled = Form.SHIFTED_KEYS in self.enabled
        return (
            enabled and step == ONE and isinstance(position, program.Linear) and not position.terms
        )

    # Intersections.

    @property
    def looks_up(self) -> bool:
        """Whether an intersection may go through a table; the lattice knows where one suits."""
        return Form.LOOKUP in self.enabled

    def takes_whole_fibers(self, inner: program.Stream) -> bool:
        return Form.WHOLE_FIBERS in self.enabled and isinstance(inner, program.Trivial)


_POOLED_TYPES = ("i4", "i8", "u8", "f4", "f8", "c8", "c16")


def _is_gather(factor: Column) -> bool:
    return isinstance(factor, program.Load)


def _is_present(column: Column) -> bool:
    """Says whether a column is sure to be present in every lane."""
    pending, seen = [column], set()
    while pending:
        if (column := pending.pop()) in seen:
            continue
        seen.add(column)
        match column:
            case program.Position() | program.Payload() | program.Everywhere():
                pass
            case program.Broadcast(present=True):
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
