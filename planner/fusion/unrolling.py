"""Writes short dense indices out, so that the entries stay the lanes and no loop has only a few.

    sum(d, (V[i,d] - V[j,d])**2)  ->  (V[i,0] - V[j,0])**2 + (V[i,1] - V[j,1])**2

Each coordinate becomes columns of its own, and whatever two of them share is computed once.
"""

import math
from functools import reduce

import numpy as np

from coiterate.planner.algebra import expressions
from coiterate.planner.algebra.elementwise import scalar
from coiterate.planner.algebra.expressions import Fold, Map, Node, Read, parts, rewrite
from coiterate.planner.algebra.factorise import workspace_indices
from coiterate.planner.fusion.row_products import is_stored_row
from coiterate.planner.lattice.cost_constants import LEAST_UNROLLED, MOST_UNROLLED, SHORT_INDEX
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.program.constants import argument
from coiterate.planner.program.loops import Fusion
from coiterate.planner.program.sizes import extent_symbol
from coiterate.planner.rewrites.renaming import at_coordinate

# The nodes that mean the same with a number in place of an index.
_ELEMENTWISE = (
    *(Map, expressions.Cast, expressions.Select, expressions.Coordinate),
    *(expressions.Present, expressions.Has),
)


def unroll_short_folds(root: Node, costs: Costs) -> Node:
    """Writes out the last indices of each fold that gives one value a lane, if they are short."""
    if Fusion.UNROLLED not in costs.fused or not costs.has_short_index:
        return root

    def rule(node: Node) -> Node:
        while isinstance(node, Fold) and _gains_by_unrolling(node, costs):
            *outer, index = node.bound
            if not (terms := copies_along(node.body, index, costs)):
                break
            total = _combine(node, terms)
            if not outer:
                return total
            node = node.like(tuple(outer), total)
        return node

    return rewrite(root, rule)


def _gains_by_unrolling(fold: Fold, costs: Costs) -> bool:
    """Tells whether a fold's last index would be a short loop, which no kernel runs by itself."""
    index = fold.bound[-1]
    if costs.extent(index) > SHORT_INDEX or not (fold.body.fill is None or fold.skips_identities):
        return False
    # A step that is one fold stays one, so that tasks can each take a part of it.
    is_whole = not (fold.indices or fold.bound[1:])
    if is_whole or workspace_indices(fold, costs.ranks):
        return False
    return costs.dot_kernel(fold).fusion is not Fusion.DENSE_DOT


def _combine(fold: Fold, terms: list[Node]) -> Node:
    """Folds terms that are all present or all absent."""
    is_float_sum = fold.ufunc is np.add and fold.dtype.kind in "fc"
    is_magnitude = isinstance(fold.body, Map) and fold.body.ufunc in (np.square, np.absolute)
    is_unsigned = is_magnitude and fold.dtype.kind == "f"
    # As in NumPy, a sum is never -0.0, and `gcd` or `hypot` of a lone term is its magnitude.
    needs_identity = (is_float_sum and not is_unsigned) or (len(terms) == 1 and fold.has_identity)
    start = [scalar(fold.identity, fold.dtype)] if needs_identity else []
    return reduce(lambda a, b: Map(fold.dtype, fold.fill, (a, b), fold.ufunc, ()), terms + start)


def copies_along(node: Node, index: str, costs: Costs) -> list[Node]:
    """Gives a node at each coordinate of a short dense index, or nothing if it should stay a loop.

    That pays only if the other indices give many lanes, and the copies are not too many parts.
    """
    if (rough := costs.extent(index)) > SHORT_INDEX or index not in node.indices:
        return []
    others = [size for k in node.indices if (size := costs.extent(k)) > SHORT_INDEX]
    if math.prod(others) < LEAST_UNROLLED * costs.overhead:
        return []
    varying = [part for part in parts(node) if index in part.indices]
    if rough * len(varying) > MOST_UNROLLED or not all(
        _can_unroll(p, index, node, costs) for p in varying
    ):
        return []
    extent = costs.coverage.facts.ask(int, argument(extent_symbol(index)))
    return [at_coordinate(node, index, coordinate) for coordinate in range(extent)]


def _can_unroll(part: Node, index: str, whole: Node, costs: Costs) -> bool:
    """Tells whether a number may take an index's place in a part, with no new search or loop."""
    if isinstance(part, Read):
        is_array = not (part.source.n_carrying or part.fill)
        return part.source.ordered and (is_array or is_stored_row(part, index))
    if isinstance(part, Fold):  # one with fewer indices would move out, where nothing prices it
        stays_inside = part.indices >= whole.indices and not workspace_indices(part, costs.ranks)
        # A long dense loop inside has lanes enough, and reads an array's rows as they lie.
        is_long_row = part.body.fill is None and costs.extent(part.bound[-1]) > SHORT_INDEX
        return stays_inside and not is_long_row
    return isinstance(part, _ELEMENTWISE)
