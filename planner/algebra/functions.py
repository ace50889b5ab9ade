"""Builds NumPy's functions that are not ufuncs (`mean`, `clip` and others) from those that are."""

import math
from typing import Any

import numpy as np

from coiterate.planner.algebra.elementwise import (
    BOOL,
    Value,
    Weak,
    absent,
    apply,
    as_node,
    cast,
    has,
    only_where,
    overflow_side,
    present,
    scalar,
    where,
)
from coiterate.planner.algebra.expressions import Absent, Node, Present
from coiterate.planner.algebra.reductions import is_empty, reduction
from coiterate.planner.algebra.selections import candidates
from coiterate.planner.program.constants import (
    Constant,
    Facts,
    argument,
    derived,
    is_zero,
    literal,
    same,
)
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import extent_symbol

FLOAT64 = np.dtype(np.float64)
MINUS_INFINITY = Weak(literal(-math.inf), float)


def _product_of_extents(dtype: DType, *extents: int) -> Any:
    return dtype.type(math.prod(map(float, extents)))


def mean(facts: Facts, indices: tuple[str, ...], body: Node) -> Node:
    """Builds a sum over its count. Like NumPy, it adds integers as float64, halves as float32."""
    dtype = body.dtype if body.dtype.kind in "fc" else np.dtype(float)
    working = np.promote_types(dtype, np.float32)
    count = derived(_product_of_extents, literal(working), *_extents(indices))
    if facts.ask(is_zero, count):
        nan = literal(dtype.type(0) / dtype.type(0))
        if body.fill is None:
            return Present(dtype, None, (scalar(nan, dtype),))
        return absent(nan, dtype)
    total = reduction(facts, np.add, indices, cast(body, working))
    return cast(apply(facts, np.divide, [total, scalar(count, working)]), dtype)


def shift_for_exp(facts: Facts, indices: tuple[str, ...], body: Node) -> Node:
    """Builds the greatest term, to subtract before `exp`; or 0 if there is none above `-inf`."""
    if is_empty(facts, indices):
        return reduction(facts, np.add, indices, body)
    peak = present(reduction(facts, np.maximum, indices, body))
    is_lowest = apply(facts, np.equal, [peak, MINUS_INFINITY])
    return present(where(facts, is_lowest, Weak(literal(0.0), float), peak))


def log_sum_exp(facts: Facts, indices: tuple[str, ...], body: Node) -> Node:
    """Builds a fold by `logaddexp` of the entries, and takes all the other terms as one.

    Those `n` terms have one value `v`, so together they count as `v + log(n)`.
    """
    dtype = body.dtype if body.dtype.kind == "f" else np.dtype(float)
    working = np.promote_types(dtype, np.float32)
    body = cast(body, working)
    lowest = literal(working.type(-np.inf))
    entries, *others = candidates(body, *indices)
    if not others or (body.fill and facts.ask(same, body.fill, lowest)):
        return cast(reduction(facts, np.logaddexp, indices, body), dtype)
    (rest,), is_entry = others, has(entries)
    folded = reduction(facts, np.logaddexp, indices, only_where(is_entry, present(entries), lowest))
    n_terms = derived(_product_of_extents, literal(FLOAT64), *_extents(indices))
    n_entries = reduction(facts, np.add, indices, is_entry)
    n_others = apply(facts, np.subtract, [scalar(n_terms, FLOAT64), n_entries])
    if isinstance(rest, Absent) and rest.fill and facts.ask(np.isfinite, rest.fill):
        rest = scalar(rest.fill, working)
    else:  # with no other terms, an inf or a NaN here must not count
        rest = present(where(facts, cast(n_others, BOOL), present(rest), MINUS_INFINITY))
    together = apply(facts, np.add, [rest, cast(apply(facts, np.log, [n_others]), working)])
    return cast(apply(facts, np.logaddexp, [folded, together]), dtype)


def _extents(indices: tuple[str, ...]) -> list[Constant]:
    return [argument(extent_symbol(index)) for index in indices]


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
