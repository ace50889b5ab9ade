"""Scatters, workspaces and panels add terms one by one, so long float32 ones work in double."""

import math
from collections.abc import Mapping

import numpy as np

from coiterate.planner.algebra.elementwise import cast
from coiterate.planner.algebra.expressions import (
    Between,
    Fold,
    Node,
    Read,
    is_equality,
    parts,
    rewrite,
)
from coiterate.planner.algebra.factorise import late_indices
from coiterate.planner.algebra.products import loosened
from coiterate.planner.fusion.rows import MatrixRows, RowPanel
from coiterate.planner.fusion.tile_products import outer_product
from coiterate.planner.lattice.cost_constants import LONG_SUM, TILE_LANES
from coiterate.planner.lattice.intervals import implied_relations
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.program.constants import zero_of
from coiterate.planner.program.loops import Fusion
from coiterate.planner.program.sizes import written


def widened(root: Node, costs: Costs, dense_result: bool) -> Node:
    """Gives the same expression, with its long sums of single precision done in double."""
    ranks, extents = costs.ranks, costs.extents

    def rule(node: Node) -> Node:
        if not (
            isinstance(node, Fold) and late_indices(node, ranks) and is_long_sum(node, extents)
        ):
            return node
        if _most_terms(node, extents) <= LONG_SUM * _terms_at_once(node, costs, dense_result):
            return node
        dtype = np.promote_types(node.dtype, np.float64)
        body, zero = loosened(cast(node.body, dtype)), zero_of(dtype)
        wide = Fold(dtype, node.fill and zero, (body,), np.add, node.bound, zero, True)
        return cast(wide, node.dtype)

    return rewrite(root, rule)


def is_long_sum(node: Node, extents: Mapping[str, float]) -> bool:
    """Tells whether the node is a sum of single precision, too long to add up term by term."""
    if not (isinstance(node, Fold) and node.ufunc is np.add and node.dtype.char in "fF"):
        return False
    return _most_terms(node, extents) > LONG_SUM


def _terms_at_once(fold: Fold, costs: Costs, dense_result: bool) -> float:
    """Says how many terms BLAS sums before it adds them to the running total."""
    *others, index = late_indices(fold, costs.ranks)
    if others:
        may_use_blas = dense_result and Fusion.OUTER_PRODUCTS in costs.fused
        product = outer_product(fold, costs) if may_use_blas else None
        return min(product.n_sharing, TILE_LANES) if product else 1
    panel = costs.panel_kernel(fold, index)
    uses_blas = isinstance(panel, MatrixRows) or (
        isinstance(panel, RowPanel) and panel.product.depth
    )
    return min(costs.extent(fold.bound[-1]), TILE_LANES) if uses_blas else 1


def _most_terms(fold: Fold, extents: Mapping[str, float]) -> float:
    """Roughly, for any one result."""
    possible = math.prod(extents[written(index)] for index in fold.bound)
    if not fold.body.vanishes:
        return possible
    relations = [part for part in parts(fold.body) if isinstance(part, Between)]
    if any(part.children[0].indices or part.most - part.least > LONG_SUM for part in relations):
        # Any number of terms may share an index array's value, but an equality fixes its index.
        fixed = {
            part.form.bare
            for part in implied_relations(fold.body)
            if is_equality(part)
            if part.children[0].indices.isdisjoint(fold.bound)
        }
        return math.prod(extents[written(index)] for index in fold.bound if index not in fixed)
    counts = [0.0]
    for read in parts(fold.body):
        if isinstance(read, Read) and read.vanishes and not read.indices.isdisjoint(fold.bound):
            hints = read.source.hints
            possible = possible if read.source.ordered else math.inf  # duplicates are terms too
            kept = [n for n, item in enumerate(read.subscripts) if fold.indices & set(item.indices)]
            counts.append(read.source.n_entries / max(math.prod(hints.shape[n] for n in kept), 1))
            counts.append(min((hints.skew[n] for n in kept), default=0))
    return min(max(counts), possible)
