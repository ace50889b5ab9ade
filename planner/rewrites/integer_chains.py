"""Moves a cast from a product of integers to its factors, so that a sum can take them apart.

That is exact unless the product wraps around, which the factors' largest values rule out.
"""

import numpy as np

from coiterate.planner.algebra.elementwise import BOOL, apply, cast, present, scalar
from coiterate.planner.algebra.expressions import Cast, Fold, Map, Node, rewrite
from coiterate.planner.algebra.products import factors_of, loosened, product_of, tightened
from coiterate.planner.program.constants import literal
from coiterate.planner.program.loops import DType
from coiterate.planner.rewrites.extremes import FLOAT64, Extremes
from coiterate.planner.rewrites.separate import Context
from coiterate.planner.rewrites.sums import is_sum

SAFE_INTEGER = 2**62  # below the limit of int64 by more than a float's rounding


def widened_factors(root: Node, context: Context) -> Node:
    extremes = Extremes(context.facts)

    def narrowed(node: Node) -> Node:
        """A sum that is cut to the product's own width again wraps as the product would."""
        if (
            isinstance(node, Cast)
            and node.dtype.kind in "iu"
            and node.children[0].dtype.kind in "iu"
        ):
            return node.over((widened(node.children[0], node.dtype.itemsize),))
        return node

    def widened(node: Node, n_kept_bytes: int = 16) -> Node:
        if not (isinstance(node, Fold) and is_sum(node) and node.skips_identities):
            return node
        factors: list[Node] = []
        products: list[Node] = []
        for factor in factors_of(loosened(node.body)):
            inner = factor.children[0] if isinstance(factor, Cast) else factor
            found: list[Node] = []
            leaves = _leaves(inner, found) if inner is not factor else []
            if found and any(not leaf.indices >= set(node.bound) for leaf in leaves):
                factors += [cast(leaf, node.dtype) for leaf in leaves]
                products += [product for product in found if product.dtype.itemsize < n_kept_bytes]
            else:
                factors.append(factor)
        unchanged = factors == factors_of(loosened(node.body))
        if unchanged or (products and (not context.may_assume or n_kept_bytes < 16)):
            return node
        context.assumptions += [_fits(product, extremes) for product in products]
        return node.over((tightened(factors),))

    return rewrite(rewrite(root, narrowed), widened)


def _leaves(node: Node, products: list[Node]) -> list[Node]:
    """The factors of a product of integers. Each multiplication in it is added to `products`."""
    if node.dtype.kind not in "iu":
        return [node]
    if isinstance(node, Cast) and _is_exact(node.children[0].dtype, node.dtype):
        return _leaves(node.children[0], products)
    if not (isinstance(node, Map) and node.ufunc is np.multiply):
        return [node]
    if node.fill is not None and not node.deciders:
        return [node]
    products.append(node)
    factors = [c if n in node.deciders else present(c) for n, c in enumerate(node.children)]
    return [leaf for factor in factors for leaf in _leaves(factor, products)]


def _is_exact(source: DType, target: DType) -> bool:
    return source.kind in "biu" and np.can_cast(source, target)


def _fits(product: Node, extremes: Extremes) -> Node:
    sizes = [extremes.magnitude(leaf) for leaf in _leaves(product, []) if leaf.dtype != BOOL]
    limit = np.float64(min(np.iinfo(product.dtype).max, SAFE_INTEGER))
    largest = product_of(sizes or [scalar(literal(np.float64(1)), FLOAT64)])
    return apply(extremes.facts, np.less_equal, [largest, scalar(literal(limit), FLOAT64)])
