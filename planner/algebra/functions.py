"""Builds NumPy's functions that are not ufuncs (`mean`, `clip`, `round`) from those that are."""

import math
from typing import Any

import numpy as np

from coiterate.planner.algebra.elementwise import (
    Value,
    Weak,
    absent,
    apply,
    as_node,
    cast,
    overflow_side,
    scalar,
)
from coiterate.planner.algebra.expressions import Node, Present
from coiterate.planner.algebra.reductions import reduction
from coiterate.planner.program.constants import Facts, argument, derived, is_zero, literal
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import extent_symbol


def _product_of_extents(dtype: DType, *extents: int) -> Any:
    return dtype.type(math.prod(map(float, extents)))


def mean(facts: Facts, indices: tuple[str, ...], body: Node) -> Node:
    """Builds a sum over its count. Like NumPy, it adds integers as float64, halves as float32."""
    dtype = body.dtype if body.dtype.kind in "fc" else np.dtype(float)
    working = np.promote_types(dtype, np.float32)
    count = derived(
        _product_of_extents, literal(working), *[argument(extent_symbol(k)) for k in indices]
    )
    if facts.ask(is_zero, count):
        nan = literal(dtype.type(0) / dtype.type(0))
        if body.fill is None:
            return Present(dtype, None, (scalar(nan, dtype),))
        return absent(nan, dtype)
    total = reduction(facts, np.add, indices, cast(body, working))
    return cast(apply(facts, np.divide, [total, scalar(count, working)]), dtype)


def clip(facts: Facts, value: Value, low: Value, high: Value) -> Node:
    """Builds `minimum(maximum(value, low), high)`.

    Like `np.clip`, it ignores a Python integer bound that no value of the dtype can pass.
    """
    node = as_node(value)
    kinds = [v.type(0) if isinstance(v, Weak) else v.dtype for v in (node, low, high)]
    integer, dtype = node.dtype, np.result_type(*kinds)
    node = cast(node, dtype)
    for ufunc, bound, side in (np.maximum, low, -1), (np.minimum, high, 1):
        may_be_idle = isinstance(bound, Weak) and bound.type is int and integer.kind in "iu"
        if not may_be_idle or facts.ask(overflow_side, bound.value, literal(integer)) != side:  # type: ignore[union-attr]
            node = apply(facts, ufunc, [node, cast(bound, dtype)])
    return node


def round_to_integer(facts: Facts, value: Value) -> Node:
    """Builds `round`: the nearest whole number, in the same dtype if that is an integer one."""
    node = as_node(value)
    return node if node.dtype.kind in "iu" else apply(facts, np.rint, [node])
