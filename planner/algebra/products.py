"""Takes products apart and puts them together, where a sum may be distributed over them."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from coiterate.planner.algebra.elementwise import BOOL, cast, present, scalar
from coiterate.planner.algebra.expressions import Cast, Map, Node, Present
from coiterate.planner.program.constants import literal, zero_of

CONJUNCTIONS = (np.multiply, np.bitwise_and, np.logical_and)


def _distributes(node: Map) -> bool:
    """Narrow integers are left alone, since they wrap around before a sum widens them."""
    if node.fill is not None and not node.deciders:
        return False
    if node.dtype == BOOL:
        return node.ufunc in CONJUNCTIONS and node.children[0].dtype == BOOL
    if node.dtype.kind in "fc":
        return node.ufunc in (np.multiply, np.divide) and node.dtype.itemsize >= 4
    return node.ufunc is np.multiply and node.dtype.itemsize == 8


def is_plain_product(node: Map) -> bool:
    """Tells whether a product with a present 1 is just its other factor, absence included."""
    return (
        node.ufunc in (CONJUNCTIONS if node.dtype == BOOL else (np.multiply,))
        and node.dtype.kind != "c"  # 1 times an infinite complex number has a NaN in it
        and all(child.dtype == node.dtype for child in node.children)
        and all(child.fill is None or n in node.deciders for n, child in enumerate(node.children))
    )


def _arguments(node: Map) -> list[Node]:
    return [
        child if n in node.deciders else present(child) for n, child in enumerate(node.children)
    ]


def factors_of(node: Node) -> list[Node]:
    """Factors that are each never absent, or absent as zeros; or the node itself."""
    if not (isinstance(node, Map) and _distributes(node)) or node.ufunc is np.divide:
        return [node]
    return [factor for child in _arguments(node) for factor in factors_of(child)]


def _paired(ufunc: np.ufunc, a: Node, b: Node) -> Node:
    deciders = tuple(n for n, factor in enumerate((a, b)) if factor.fill is not None)
    return Map(a.dtype, zero_of(a.dtype) if deciders else None, (a, b), ufunc, deciders)


def product_of(factors: Sequence[Node]) -> Node:
    return reduce(lambda a, b: _paired(np.multiply, a, b), factors)


def _one(node: Node) -> Node:
    return scalar(literal(node.dtype.type(1)), node.dtype)


def loosened(node: Node) -> Node:
    """The same value, with divisors and the factors under a widening cast as factors."""
    if isinstance(node, Cast) and isinstance(inner := node.children[0], Map):
        exact = inner.dtype.kind in "bfc" and np.can_cast(inner.dtype, node.dtype)
        # NumPy too multiplies halves in single precision when it sums their products.
        of_halves = inner.dtype == np.float16 and inner.ufunc is np.multiply
        if of_halves and exact and (inner.fill is None or inner.deciders):
            return product_of([loosened(cast(factor, node.dtype)) for factor in _arguments(inner)])
        if exact and _distributes(inner):
            return product_of([cast(factor, node.dtype) for factor in factors_of(loosened(inner))])
    if isinstance(node, Present) and isinstance(inner := node.children[0], Map):
        filled = Map(inner.dtype, None, tuple(map(present, inner.children)), inner.ufunc, ())
        if inner.ufunc is np.multiply and not inner.deciders and _distributes(filled):
            return loosened(filled)
    if not (isinstance(node, Map) and _distributes(node)):
        return node
    a, b = _arguments(node)
    if node.ufunc is not np.divide:
        return product_of([loosened(a), loosened(b)])
    divisors = factors_of(b)
    if any(divisor.indices == b.indices for divisor in divisors):
        divisors = [b]  # no sum could take them apart
    return product_of([loosened(a), *(_paired(np.divide, _one(d), d) for d in divisors)])


def _divisor(factor: Node) -> Node | None:
    """Gives what a reciprocal from `loosened` divides by."""
    is_quotient = isinstance(factor, Map) and factor.ufunc is np.divide
    return factor.children[1] if is_quotient and factor.children[0] is _one(factor) else None


def tightened(factors: Sequence[Node]) -> Node:
    """Multiplies the factors in their order, and divides where `loosened` made a reciprocal."""
    first = next((n for n, factor in enumerate(factors) if _divisor(factor) is None), 0)
    product = factors[first]
    for factor in (*factors[:first], *factors[first + 1 :]):
        if (divisor := _divisor(factor)) is None:
            product = _paired(np.multiply, product, factor)
        else:
            product = _paired(np.divide, product, present(divisor))
    return product
