"""Recognises the two shapes of dense contraction that BLAS can take a tile of lanes at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

from coiterate.planner.algebra.expressions import Fold, Node, Read, parts
from coiterate.planner.algebra.factorise import Ranks
from coiterate.planner.algebra.products import factors_of, product_of
from coiterate.planner.fusion.row_products import is_row, is_stored_row, row_product

LANES_A_BLOCK = 1024  # about how many lanes are grouped at once


class MatrixProduct(NamedTuple):
    """The sum over `depth` of a lane's row times a stored matrix."""

    row: Node
    matrix: Read
    depth: str


class OuterProduct(NamedTuple):
    """A term of a sum: a scale, times a row along one index, times a row along another."""

    scale: Node | None
    first: Node
    second: Node


def matrix_product(fold: Fold, index: str) -> MatrixProduct | None:
    """Matches a sum over one dense index in which a single, stored factor has `index`."""
    depth, *others = fold.bound
    product = None if others else row_product(fold, index)
    if product is None or product.scale is None or len(product.rows) > 1:
        return None
    row, (matrix,) = product.scale, product.rows
    if not (isinstance(matrix, Read) and depth in matrix.indices & row.indices):
        return None
    dense = is_stored_row(matrix, index) and is_stored_row(matrix, depth) and is_row(row, depth)
    # Where one subscript has both, the rows of the matrix overlap, and BLAS refuses that.
    apart = not any({depth, index} <= set(item.indices) for item in matrix.subscripts)
    return MatrixProduct(row, matrix, depth) if dense and apart else None


def outer_product(fold: Fold, down: str, across: str) -> OuterProduct | None:
    """Matches a sum whose factors each run along at most one of two dense, free indices."""
    if not (
        {down, across} <= fold.indices and row_product(fold, across) and is_row(fold.body, down)
    ):
        return None
    factors = factors_of(fold.body)
    firsts, seconds = ([f for f in factors if index in f.indices] for index in (down, across))
    if not set(firsts).isdisjoint(seconds):
        return None
    scales = [factor for factor in factors if factor not in firsts + seconds]
    scale = product_of(scales) if scales else None
    return OuterProduct(scale, product_of(firsts), product_of(seconds))


def lanes_sharing(
    body: Node,
    keys: frozenset[str],
    others: frozenset[str],
    ranks: Ranks,
    extent: Callable[[str], float],
) -> float:
    """Estimates how many lanes of a block agree in `keys`, and so differ only in `others`."""

    def volume(indices: frozenset[str]) -> float:
        return max(math.prod(min(extent(index), 1e9) for index in indices), 1)

    def for_each_key(indices: frozenset[str]) -> float:
        most = volume(indices)
        for read in parts(body):
            if isinstance(read, Read) and read.vanishes and read.indices & indices:
                source = read.source
                carried = read.needs[source.n_carrying - 1]
                n_fibers = source.hints.counts[source.n_carrying - 1]
                if all(item.bare for item in read.subscripts):
                    most = min(
                        most, n_fibers / volume(carried - indices) * volume(indices - carried)
                    )
        return most

    last_key = max((ranks[index] for index in keys), default=-1)
    adjacent = for_each_key(frozenset(index for index in others if ranks[index] > last_key))
    return max(adjacent, min(for_each_key(others), LANES_A_BLOCK / volume(keys)), 1)
