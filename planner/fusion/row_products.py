"""Recognises the terms that are a number times whole dense rows, for dots and panels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import present
from coiterate.planner.algebra.expressions import (
    Cast,
    Complete,
    Fold,
    Map,
    Node,
    Read,
    Select,
    is_masked,
)
from coiterate.planner.algebra.products import can_drop_factor_of_one, factors_of, product_of
from coiterate.planner.language.syntax import Subscript

ROW_TYPES = "fdFD"


class RowProduct(NamedTuple):
    """A fold's term as `scale` times the elementwise product of `rows`."""

    scale: Node | None
    rows: tuple[Node, ...]  # more than two only if all are stored
    fold: np.ufunc = np.add  # a minimum or maximum has one row, and unless of bools, no scale
    depth: str | None = None  # an index that the first row sums over itself

    def loops(self, indices: Sequence[str]) -> tuple[str, ...]:
        """Gives those of a sum's indices that still need loops."""
        return tuple(index for index in indices if index != self.depth)


def is_stored_row(node: Node, index: str) -> bool:
    """Tells whether a node is a read whose position steps evenly with the index, with no gaps."""
    if not isinstance(node, Read):
        return False
    source = node.source
    return all(
        n >= source.n_carrying
        and isinstance(node.by_level[n], Subscript)
        and not source.views[level.dimension].kind.padded
        for n, level in enumerate(source.layout)
        if index in node.by_level[n].indices
    )


def is_row(node: Node, index: str, may_choose: bool = False) -> bool:
    """Tells whether a node is present for all of the index's coordinates, or else for none.

    With `may_choose`, the row may have gaps that a `where` leaves, but none from a pattern.
    """
    if node.fill is None or index not in node.indices:
        return True
    if isinstance(node, Select) and index in node.children[0].indices and not may_choose:
        return False
    if isinstance(node, Map | Cast | Fold | Select | Complete):
        return all(is_row(child, index, may_choose) for child in node.children)
    return is_stored_row(node, index)


def row_product(fold: Fold, index: str) -> RowProduct | None:
    """Gives the body of a sum of floats as a scale times rows along `index`, if it is one.

    Along `k`, `A[i,j] * U[i,k] * V[j,k]` has the scale `A[i,j]` and two rows.
    """
    if fold.ufunc is not np.add or fold.dtype.char not in ROW_TYPES:
        return None
    if not fold.skips_identities or not is_row(fold.body, index):
        return None
    factors = _factors_of_choice(fold.body, index)
    rows = [factor for factor in factors if index in factor.indices]
    scales = [factor for factor in factors if index not in factor.indices]
    if not rows:
        return None
    if fold.dtype.kind == "f":
        rows = [factor for row in rows for factor in _stored_factors(row, index)]
    if len(rows) > 2 and not all(is_stored_row(row, index) for row in rows):
        rows = [rows[0], product_of(rows[1:])]
    return RowProduct(product_of(scales) if scales else None, tuple(rows))


def _stored_factors(row: Node, index: str) -> list[Node]:
    """Gives a stored row twice in place of its square, and any other row as it is."""
    is_square = isinstance(row, Map) and row.ufunc is np.square
    return [row.children[0]] * 2 if is_square and is_stored_row(row.children[0], index) else [row]


def _factors_of_choice(body: Node, index: str) -> list[Node]:
    """Gives a product's factors, with any `where` around it moved onto one that is not a row."""
    if is_masked(body) and body.default == 2:
        condition, product, absent = body.children
        scale, *others = sorted(factors_of(product), key=lambda factor: index in factor.indices)
        if index not in scale.indices | condition.indices:
            return [body.over((condition, scale, absent)), *others]
    return factors_of(body)


def folded_rows(fold: Fold, index: str) -> RowProduct | None:
    """Gives the body of a sum, minimum, maximum or any as rows along `index`."""
    if fold.dtype.kind in "biu":
        return _integer_row(fold, index)
    if fold.ufunc not in (np.minimum, np.maximum):
        return row_product(fold, index)
    suits = fold.dtype.char in "fd" and index in fold.body.indices and is_row(fold.body, index)
    return RowProduct(None, (fold.body,), fold.ufunc) if suits and fold.has_identity else None


def filled_rows(fold: Fold, index: str) -> RowProduct | None:
    """Gives a fold's body as one row, with the fold's identity wherever a `where` leaves a gap."""
    if not is_row(fold.body, index, may_choose=True):
        return None
    return folded_rows(fold.like(fold.bound, _filled(fold.body, index)), index)


def _filled(node: Node, index: str) -> Node:
    """Makes a node present all along an index, under the conditions that hold for whole rows."""
    if is_masked(node) and index not in node.children[0].indices:
        condition, chosen, absent = node.children
        return node.over((condition, _filled(chosen, index), absent))
    return present(node)


def _integer_row(fold: Fold, index: str) -> RowProduct | None:
    """Gives the body of a sum of integers or bools, or of an any, as a scale times one row."""
    term = fold.body
    if fold.dtype.kind == "b" and fold.ufunc in (np.logical_or, np.add):
        ufunc: np.ufunc = np.maximum
    elif fold.ufunc is np.add and fold.dtype.itemsize == 8:
        ufunc = np.add
        if isinstance(term, Cast) and term.children[0].dtype.kind in "biu":
            term = term.children[0]  # the kernel widens it
    else:
        return None
    if not (fold.skips_identities and index in term.indices and is_row(term, index)):
        return None
    if isinstance(term, Map) and can_drop_factor_of_one(term):
        for scale, row in (term.children, term.children[::-1]):
            if index not in scale.indices:
                return RowProduct(scale, (row,), ufunc)
    return RowProduct(None, (term,), ufunc)
