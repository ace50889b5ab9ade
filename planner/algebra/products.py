"""Takes flat products apart and puts them together.

A product is *flat* if its factors may be multiplied in any order under a sum. It ends at a division
and at a product that a definition names: the normal form alone may open those, under premises.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from coiterate.planner.algebra.elementwise import BOOL, absent, cast, present, scalar
from coiterate.planner.algebra.expressions import (
    Map,
    NamedProduct,
    Node,
    OpenQuotient,
    Read,
    Select,
    parts,
)
from coiterate.planner.program.constants import literal, zero_of
from coiterate.planner.program.loops import DType


def can_drop_factor_of_one(node: Map) -> bool:
    """Tells whether, if one factor were a present 1, the product would be just the other factor.

    It must be a non-complex `*`, or an `and` of bools, whose factors have its dtype and are each
    a decider or never absent.
    """
    return (
        node.ufunc is (np.logical_and if node.dtype == BOOL else np.multiply)
        and node.dtype.kind != "c"  # 1 times an infinite complex number has a NaN in it
        and all(child.dtype == node.dtype for child in node.children)
        and all(child.fill is None or n in node.deciders for n, child in enumerate(node.children))
    )


def is_mask_factor(node: Node) -> bool:
    """Tells whether a factor stands for a condition: it is 1 where that holds, and else absent."""
    choices = _one(node.dtype), absent(zero_of(node.dtype), node.dtype)
    return isinstance(node, Select) and node.children[1:] == choices


def factors_of(node: Node) -> list[Node]:
    """Lists the factors of a flat product, or else the node itself.

    Each factor of a product is never absent, or absent as zeros.
    """
    if isinstance(node, OpenQuotient) and _divisor_of(node) is None:
        return [*factors_of(node.children[0]), reciprocal(node.children[1])]
    if not (isinstance(node, Map) and _is_flat(node)):
        return [node]
    return [factor for child in _two_factors(node) for factor in factors_of(child)]


def product_of(factors: Sequence[Node]) -> Node:
    """Multiplies factors in their order. It divides by the divisor of each `reciprocal`."""
    first = next((n for n, factor in enumerate(factors) if _divisor_of(factor) is None), 0)
    return reduce(_multiply, (*factors[:first], *factors[first + 1 :]), factors[first])


def in_standard_order(factors: Iterable[Node]) -> list[Node]:
    """Sorts factors by their indices and operands, so that their written order decides nothing.

    Those that read sparse operands come first, and then the narrowest: `A[i,j] * x[j] * V[j,k]`.
    """

    def key(factor: Node) -> tuple[bool, int, list[str], list[str]]:
        reads = [part for part in parts(factor) if isinstance(part, Read)]
        is_dense = not any(read.vanishes for read in reads)
        names = [read.source.label for read in reads]
        return is_dense, len(factor.indices), sorted(factor.indices), names

    return sorted(factors, key=key)


def as_named(node: Node) -> Node:
    """Marks a product of floats as one factor to any product around it, as a definition does."""
    if isinstance(node, Map) and node.ufunc is np.multiply and node.dtype.kind in "fc":
        return NamedProduct(node.dtype, node.fill, node.children, node.ufunc, node.deciders)
    return node


def reciprocal(divisor: Node) -> Node:
    """Gives `1 / divisor` as a factor of a flat product."""
    return OpenQuotient(divisor.dtype, None, (_one(divisor.dtype), present(divisor)), np.divide, ())


def widen_product(dtype: DType, node: Node) -> Node:
    """Casts a node to a wider dtype. If it is a product, its factors are cast, and lose nothing."""
    is_product = isinstance(node, Map) and node.ufunc is np.multiply and node.dtype.kind in "fc"
    if isinstance(node, Map) and is_product and (node.fill is None or node.deciders):
        factors = tuple(widen_product(dtype, factor) for factor in _two_factors(node))
        return type(node)(dtype, node.fill and zero_of(dtype), factors, np.multiply, node.deciders)
    if len(factors_of(node)) > 1:
        return product_of([widen_product(dtype, factor) for factor in factors_of(node)])
    if (divisor := _divisor_of(node)) is not None:
        return reciprocal(cast(divisor, dtype))
    return cast(node, dtype)


def wider_float(dtype: DType) -> DType | None:
    """Gives double for single precision, and long double for other floats, real or complex.

    Gives None for integers and bools, and where that adds no range on this platform.
    """
    if dtype.kind not in "fc":
        return None
    wider = np.promote_types(dtype, np.float64 if dtype.char in "fF" else np.longdouble)
    return wider if np.finfo(wider).maxexp > np.finfo(dtype).maxexp else None


def _is_flat(node: Map) -> bool:
    """Tells whether a node is a product whose factors may be regrouped under a sum.

    No definition may name it, and if it can be absent it must have a decider. It is an `and` of
    bools, or a `*` in a dtype that sums keep: halves and narrow integers round or wrap around
    before a sum widens them.
    """
    if isinstance(node, NamedProduct) or (node.fill is not None and not node.deciders):
        return False
    if node.dtype == BOOL:
        return node.ufunc is np.logical_and and node.children[0].dtype == BOOL
    return node.ufunc is np.multiply and node.dtype.itemsize >= (
        4 if node.dtype.kind in "fc" else 8
    )


def _two_factors(node: Map) -> list[Node]:
    """Lists a product's two sides. One whose absence decides nothing counts as present."""
    return [
        child if n in node.deciders else present(child) for n, child in enumerate(node.children)
    ]


def _multiply(a: Node, b: Node) -> Node:
    """Multiplies two factors, each of which is never absent or absent as zeros."""
    divisor = _divisor_of(b)
    deciders = tuple(n for n, factor in enumerate((a, b)) if factor.fill is not None)
    fill = zero_of(a.dtype) if deciders else None
    if divisor is not None:
        return OpenQuotient(a.dtype, fill, (a, divisor), np.divide, deciders)
    return Map(a.dtype, fill, (a, b), np.logical_and if a.dtype == BOOL else np.multiply, deciders)


def _one(dtype: DType) -> Node:
    return scalar(literal(dtype.type(1)), dtype)


def _divisor_of(factor: Node) -> Node | None:
    """Gives what a `reciprocal` divides by, or None for any other factor."""
    is_reciprocal = isinstance(factor, OpenQuotient) and factor.children[0] is _one(factor.dtype)
    return factor.children[1] if is_reciprocal else None
