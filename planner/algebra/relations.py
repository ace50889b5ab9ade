"""Reads a comparison of indices as a sparse operand that stores nothing.

`i == j`, `abs(i - j) <= w` and `g[i] == c` each become a `Between`, which is absent where it is
false. The lattice then treats it like any access, and a loop can walk the coordinates it allows.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra import elementwise
from coiterate.planner.algebra.elementwise import BOOL, FALSE, Value, Weak, cast, scalar
from coiterate.planner.algebra.expressions import (
    Between,
    Cast,
    Coordinate,
    Map,
    Node,
    Scalar,
    parts,
)
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.program.constants import Constant, Facts, argument, derived, literal, zero_of
from coiterate.planner.program.sizes import extent_symbol

INT64 = np.dtype(np.int64)
LARGEST = 2**61  # a side of a comparison that stays below this cannot have wrapped around
NO_LOW, NO_HIGH = (scalar(literal(INT64.type(end)), INT64) for end in (-(2**63), 2**63 - 1))
MIRRORED: dict[np.ufunc, np.ufunc] = {
    np.equal: np.equal,
    np.less: np.greater,
    np.less_equal: np.greater_equal,
    np.greater: np.less,
    np.greater_equal: np.less_equal,
}


class Affine(NamedTuple):
    """`offset` plus each index times its scale."""

    scales: dict[str, int]
    offset: Constant  # a Python integer

    def plus(self, other: "Affine") -> "Affine":
        scales = {
            k: self.scales.get(k, 0) + other.scales.get(k, 0) for k in self.scales | other.scales
        }
        offset = derived(operator.add, self.offset, other.offset)
        return Affine({k: scale for k, scale in scales.items() if scale}, offset)

    def times(self, factor: int) -> "Affine":
        scales = {k: scale * factor for k, scale in self.scales.items() if factor}
        return Affine(scales, derived(operator.mul, self.offset, literal(factor)))


def relation(facts: Facts, ufunc: np.ufunc, a: Value, b: Value) -> Node | None:
    """Gives the comparison as a sparse node, or None if it bounds no index."""
    if ufunc is np.not_equal:
        equal = relation(facts, np.equal, a, b)
        return equal and elementwise.apply(facts, np.logical_not, [equal])
    if ufunc not in MIRRORED:
        return None
    found = _bound_on_indices(facts, ufunc, a, b) or _bound_on_indices(facts, MIRRORED[ufunc], b, a)
    return found or (_same_block(facts, b, a) if ufunc is np.equal else None)


def equals(form: Subscript, value: Node | None = None) -> Between:
    """Builds the relation `form == value`, of an int64 node that is never absent, or else 0."""
    bound = scalar(literal(INT64.type(0)), INT64) if value is None else value
    return Between(BOOL, FALSE, (bound, bound), form, 0.0, 0.0)


def has_coordinate(value: Value) -> bool:
    """Tells whether an index's own value enters into an integer."""
    is_integer = isinstance(value, Node) and value.dtype == INT64
    return is_integer and isinstance(value, Node) and Coordinate in map(type, parts(value))


def drop_where_false(facts: Facts, product: Value) -> Value:
    """Makes a sparse product absent where a factor such as `i != j` is false.

        A[i,j] * (i != j)  ->  where(i != j, A[i,j], 0)

    `i < j` needs no such help: it is absent where it is false, and `i != j` where it is true.
    """
    if not (isinstance(product, Map) and product.ufunc in (np.multiply, np.logical_and)):
        return product
    for factor, other in (product.children, product.children[::-1]):
        test = factor.children[0] if isinstance(factor, Cast) else factor
        is_negation = isinstance(test, Map) and test.ufunc in (np.logical_not, np.invert)
        if is_negation and isinstance(test.children[0], Between) and product.carriers == [other]:
            zero = elementwise.scalar(zero_of(product.dtype), product.dtype)
            return elementwise.where(facts, test, cast(other, product.dtype), zero)
    return product


def _bound_on_indices(facts: Facts, ufunc: np.ufunc, side: Value, bound: Value) -> Between | None:
    """Builds `side <ufunc> bound`, if `side` is affine in some index, or `abs` of such a form."""
    left, right = small_affine(facts, side), small_affine(facts, bound)
    if left and right:
        left = left.plus(right.times(-1))
        limit = derived(operator.neg, left.offset)
        return _compare_form(
            ufunc, left.scales, 0, _int64(limit), _guess_bound(facts, ufunc, limit)
        )
    if left and left.offset.known and isinstance(bound, Node) and _is_index_like(bound):
        if bound.indices.issuperset(left.scales):
            return None
        guess = 0.0 if ufunc is np.equal else math.nan
        return _compare_form(ufunc, left.scales, left.offset.value, cast(bound, INT64), guess)
    is_size = isinstance(side, Map) and side.ufunc is np.absolute
    if is_size and right and not right.scales and ufunc in (np.less, np.less_equal):
        assert isinstance(side, Map)
        inner = small_affine(facts, side.children[0])
        radius = derived(operator.sub, right.offset, literal(int(ufunc is np.less)))
        return _within_radius(facts, inner, radius) if inner and inner.scales else None
    return None


def _same_block(facts: Facts, side: Value, bound: Value) -> Between | None:
    """Builds `j // s == i // t`, which holds for a run of `s` values of `j`."""
    ours, theirs = _quotient(facts, side), _quotient(facts, bound)
    if not (ours and theirs and isinstance(bound, Node)):
        return None
    form, size = ours
    if not (form.scales and form.offset.known and bound.indices.isdisjoint(form.scales)):
        return None
    extents = [argument(extent_symbol(index)) for index in theirs[0].scales]
    reach = theirs[0].offset, literal(tuple(theirs[0].scales.values())), *extents
    if not facts.ask(_is_small_times, size, *reach):
        return None
    last = derived(operator.sub, size, literal(1))
    low = elementwise.apply(facts, np.multiply, [bound, _int64(size)])
    high = elementwise.apply(facts, np.add, [low, _int64(last)])
    subscript = Subscript(tuple(form.scales.items()), form.offset.value)
    return Between(BOOL, FALSE, (low, high), subscript, 0.0, _guess_bound(facts, np.less, last))


def _quotient(facts: Facts, value: Value) -> tuple[Affine, Constant] | None:
    """Gives the two sides of an affine form's floor division by a positive number."""
    if not (isinstance(value, Map) and value.ufunc is np.floor_divide and value.dtype == INT64):
        return None
    form, size = (small_affine(facts, child) for child in value.children)
    if form and size and not size.scales and facts.ask(operator.gt, size.offset, literal(0)):
        return form, size.offset
    return None


def _is_small_times(factor: int, offset: int, scales: tuple[int, ...], *extents: int) -> bool:
    """Tells whether an affine form stays below `LARGEST` even when multiplied by `factor`."""
    return _is_small(factor * (abs(offset) + 1), tuple(factor * n for n in scales), *extents)


def _compare_form(
    ufunc: np.ufunc, scales: dict[str, int], offset: int, bound: Node, guess: float
) -> Between | None:
    """Builds `scales * indices + offset <ufunc> bound`. `guess` is a rough value of the bound."""
    if not scales:
        return None
    form = Subscript(tuple(scales.items()), offset + (ufunc is np.less) - (ufunc is np.greater))
    guess -= form.constant
    if ufunc is np.equal:
        return Between(BOOL, FALSE, (bound, bound), form, guess, guess)
    if ufunc in (np.less, np.less_equal):
        return Between(BOOL, FALSE, (NO_LOW, bound), form, -math.inf, guess)
    return Between(BOOL, FALSE, (bound, NO_HIGH), form, guess, math.inf)


def _within_radius(facts: Facts, inner: Affine, radius: Constant) -> Between:
    """Builds the relation `abs(inner) <= radius`."""
    high = derived(operator.sub, radius, inner.offset)
    low = derived(operator.sub, derived(operator.neg, radius), inner.offset)
    guess, form = _guess_bound(facts, np.less, radius), Subscript(tuple(inner.scales.items()))
    return Between(BOOL, FALSE, (_int64(low), _int64(high)), form, -guess, guess)


def _int64(number: Constant) -> Node:
    return scalar(derived(INT64.type, number), INT64)


def _guess_bound(facts: Facts, ufunc: np.ufunc, number: Constant) -> float:
    """Guesses a bound, so coarsely that a scalar seldom calls for another plan when it changes."""
    if number.known:
        return float(number.value)
    return 0.0 if ufunc is np.equal else float(facts.ask(_nearest_power_of_sixteen, number))


def _nearest_power_of_sixteen(number: int) -> float:
    return math.copysign(16 ** round(math.log(abs(number), 16)), number) if number else 0.0


def _is_index_like(node: Node) -> bool:
    """Tells whether a node is an integer that is never absent and fits an int64."""
    return node.fill is None and node.dtype.kind in "iu" and np.can_cast(node.dtype, INT64)


def small_affine(facts: Facts, value: Value) -> Affine | None:
    """Gives the value as an affine form, if it is one and NumPy would not wrap it around."""
    if (form := affine_of(value)) is None:
        return None
    extents = [argument(extent_symbol(index)) for index in form.scales]
    scales = literal(tuple(form.scales.values()))
    return form if facts.ask(_is_small, form.offset, scales, *extents) else None


def _is_small(offset: int, scales: tuple[int, ...], *extents: int) -> bool:
    """Tells whether an affine form stays below `LARGEST` in magnitude over these extents."""
    reach = sum(abs(scale) * max(n, 1) for scale, n in zip(scales, extents, strict=True))
    return abs(offset) + reach < LARGEST


def affine_of(value: Value) -> Affine | None:
    """Gives an integer value as an affine form of indices, or None if it is not one."""
    if isinstance(value, Weak):
        return Affine({}, value.value) if value.type is int else None
    if not _is_index_like(value):
        return None
    if isinstance(value, Scalar):
        return Affine({}, derived(int, value.value))
    if isinstance(value, Coordinate):
        return Affine({value.index: 1}, literal(0))
    linear = (np.add, np.subtract, np.negative, np.multiply)
    if not (isinstance(value, Map) and value.ufunc in linear and value.dtype == INT64):
        return None
    a = affine_of(value.children[0])
    if a is None or value.ufunc is np.negative:
        return a and a.times(-1)
    if (b := affine_of(value.children[1])) is None:
        return None
    if value.ufunc is not np.multiply:
        return a.plus(b if value.ufunc is np.add else b.times(-1))
    for factor, other in ((a, b), (b, a)):
        if not factor.scales and factor.offset.known:
            return other.times(factor.offset.value)
    return None
