"""Builds the sums and the gated values that rewrites are made of."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from coiterate.planner.algebra.elementwise import absent, apply, present, scalar
from coiterate.planner.algebra.expressions import Fold, Map, Node, Select
from coiterate.planner.algebra.products import product_of
from coiterate.planner.program.constants import (
    Facts,
    argument,
    cast_value,
    derived,
    literal,
    zero_of,
)
from coiterate.planner.program.sizes import extent_symbol
from coiterate.planner.rewrites.separate import separate


def is_sum(node: Node) -> bool:
    """Whether it is a sum in a dtype whose products distribute."""
    wide = node.dtype.itemsize >= (4 if node.dtype.kind in "fc" else 8)
    return isinstance(node, Fold) and node.ufunc is np.add and wide


def summed(body: Node, bound: tuple[str, ...]) -> Node:
    """The sum of a body that is never absent, or absent as zeros. It need not use every index."""
    dtype, zero = body.dtype, zero_of(body.dtype)
    if used := tuple(index for index in bound if index in body.indices):
        body = Fold(dtype, body.fill and zero, (body,), np.add, used, zero, True)
    counts = [
        scalar(derived(cast_value, argument(extent_symbol(index)), literal(dtype)), dtype)
        for index in bound
        if index not in used
    ]
    return product_of([body, *counts])


def summed_apart(body: Node, bound: tuple[str, ...]) -> Node:
    """Gives the same sum, as a step with its own loop order if it is one number of many loops."""
    total = summed(body, bound)
    is_long = not total.indices and len(body.indices) > 2
    return separate(total) if is_long else total


def signed_total(facts: Facts, addends: Iterable[tuple[bool, Node]]) -> Node:
    """Adds the nodes up, subtracting those that are marked."""
    (negated, total), *others = sorted(addends, key=lambda addend: addend[0])
    total = apply(facts, np.negative, [total]) if negated else total
    for negated, node in others:
        total = apply(facts, np.subtract if negated else np.add, [total, node])
    return total


def only_where(condition: Node, node: Node) -> Node:
    """The node where the condition is present, which is where it is true; absent elsewhere."""
    return gated(condition, present(node))


def gated(condition: Node, node: Node) -> Node:
    """Does as `only_where` for a node that is absent as zeros, and leaves it absent there too."""
    zero = zero_of(node.dtype)
    return Select(node.dtype, zero, (condition, node, absent(zero, node.dtype)), 2)


def all_of(conditions: Iterable[Node]) -> Node:
    """The conjunction of bools that are never absent."""
    return reduce(lambda a, b: Map(a.dtype, None, (a, b), np.logical_and, ()), conditions)
