"""Recognises the products that run a tile at a time: by BLAS, or on an operand's own blocks."""

import math
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.expressions import Fold, Node, Read, parts
from coiterate.planner.algebra.factorise import workspace_loops
from coiterate.planner.algebra.products import factors_of, product_of
from coiterate.planner.fusion.row_products import is_row, is_stored_row, row_product
from coiterate.planner.lattice.cost_constants import (
    LANES_A_BLOCK,
    LEAST_PACKED_LANES,
    LEAST_TILE,
    LEAST_TILE_LANES,
    PACKED_ITEMS,
    TILE_LANES,
)
from coiterate.planner.lattice.loop_cost import Costs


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
    n_sharing: float  # the lanes of a block whose terms go to the same matrix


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


def outer_product(fold: Fold, costs: Costs) -> OuterProduct | None:
    """Matches a sum whose factors each run along at most one of its last two loops.

    Those must be dense and free, and enough lanes must add to one matrix for BLAS to pay.
    """
    loops = workspace_loops(fold, costs.ranks)
    if len(loops) < 3 or not fold.indices.issuperset(loops[-2:]):
        return None
    down, across = loops[-2:]
    if not (row_product(fold, across) and is_row(fold.body, down)):
        return None
    factors = factors_of(fold.body)
    firsts, seconds = ([f for f in factors if index in f.indices] for index in (down, across))
    if not set(firsts).isdisjoint(seconds):
        return None
    n_sharing = lanes_sharing(
        fold.body, fold.indices - {down, across}, frozenset(fold.bound), costs
    )
    if not fills_tiles(n_sharing, costs.extent(down), costs.extent(across)):
        return None
    scales = [factor for factor in factors if factor not in firsts + seconds]
    scale = product_of(scales) if scales else None
    return OuterProduct(scale, product_of(firsts), product_of(seconds), n_sharing)


def tiled_factors(fold: Fold) -> tuple[Read, Read] | None:
    """Matches a sum along whole rows of a blocked or structured operand, times a dense one."""
    index, factors = fold.bound[-1], factors_of(fold.body)
    if fold.ufunc is not np.add or len(factors) != 2:
        return None
    rows, other = sorted(factors, key=lambda factor: factor.fill is None)
    if not (isinstance(rows, Read) and isinstance(other, Read) and rows.source.tiling):
        return None
    view = rows.source.views[rows.source.layout[-1].dimension]
    is_whole = rows.by_level[-1].bare == index and not any(view.kind)
    is_alone = all(index not in subscript.indices for subscript in rows.by_level[:-1])
    is_dense = other.fill is None and is_stored_row(other, index)
    has_kernel = fold.skips_identities and fold.dtype.char in "fd" and rows.dtype == other.dtype
    return (rows, other) if is_whole and is_alone and is_dense and has_kernel else None


def fills_tiles(n_lanes: float, height: float, width: float) -> bool:
    """Tells whether a call of BLAS pays, for so many lanes that share a matrix of this shape."""
    return n_lanes >= LEAST_TILE_LANES and min(n_lanes, TILE_LANES) * height * width >= LEAST_TILE


def most_packed_lanes(row: Node, index: str, costs: Costs) -> float:
    """Says how many lanes a block has room for, if their rows must first be made contiguous."""
    if not isinstance(row, Read) or index in row.by_level[-1].indices:
        return math.inf
    return max(PACKED_ITEMS / max(costs.extent(index), 1), LEAST_PACKED_LANES)


def lanes_sharing(body: Node, keys: frozenset[str], others: frozenset[str], costs: Costs) -> float:
    """Estimates how many lanes of a block agree in `keys`, and so differ only in `others`."""
    ranks, extent = costs.ranks, costs.extent

    def volume(indices: frozenset[str]) -> float:
        """Multiplies the extents of some indices."""
        return max(math.prod(min(extent(index), 1e9) for index in indices), 1)

    def for_each_key(indices: frozenset[str]) -> float:
        """Counts the values of some indices that the sparsest operand has, for one of the rest."""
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
