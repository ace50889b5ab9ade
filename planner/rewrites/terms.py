"""Multiplies the body of a sum out into terms, each of which is a product.

A factor that has sparse operands but is not sparse itself, such as `X[i,j] - m[j]` or
`exp(A[i,j])`, becomes a default that needs no entry, and a correction at the entries.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import (
    BOOL,
    absent,
    apply,
    cast,
    either,
    has,
    present,
    scalar,
)
from coiterate.planner.algebra.expressions import (
    Absent,
    Cast,
    Fold,
    Map,
    Node,
    Present,
    Scalar,
    Select,
    is_equality,
    parts,
)
from coiterate.planner.algebra.products import factors_of, loosened, tightened
from coiterate.planner.algebra.reductions import NOWHERE
from coiterate.planner.program.constants import Facts, is_zero, literal, zero_of
from coiterate.planner.rewrites.inner_sums import opened, renamed
from coiterate.planner.rewrites.separate import separate
from coiterate.planner.rewrites.sums import is_sum, summed, summed_apart

MAX_TERMS = 10  # as many as the square of four addends has


class Term(NamedTuple):
    """A product. An error analysis needs the sizes of the `weighed` terms: they bound the rest."""

    factors: tuple[Node, ...]  # each never absent, or absent as zeros
    negated: bool = False
    weighed: bool = False
    entries: Node = NOWHERE  # a correction is zero where this is false; a default has none
    sums: tuple[tuple[str, ...], ...] = ()  # the indices of each inner sum that has been opened

    @property
    def inner(self) -> tuple[str, ...]:
        """The indices over which the product is still to be summed."""
        return tuple(index for indices in self.sums for index in indices)

    @property
    def product(self) -> Node:
        return tightened(self.factors)

    @property
    def value(self) -> Node:
        return summed(self.product, self.inner)

    @property
    def is_default(self) -> bool:
        return self.entries is NOWHERE

    def sum_of(self, product: Node, bound: tuple[str, ...]) -> Node:
        """Sums this term's product, or one that stands for it, over `bound` and its own indices."""
        total = summed_apart(product, bound + self.inner)
        # Only a step of its own is free to put the outer indices before the inner ones.
        return separate(total, True) if self.sums and self.is_default and total.indices else total

    def times(self, other: "Term") -> "Term":
        other = other.apart_from(self)
        own = self.apart_from(other)
        return Term(
            own.factors + other.factors,
            own.negated != other.negated,
            own.weighed or other.weighed,
            other.entries if own.is_default else own.entries,
            own.sums + other.sums,
        )

    def apart_from(self, other: "Term") -> "Term":
        """Primes the inner indices until the other term has none of them, even in a reduction."""
        if not self.sums:
            return self
        taken = {k for factor in other.factors for part in parts(factor) for k in part.indices}
        own = {k for factor in self.factors for part in parts(factor) for k in part.indices}
        names: dict[str, str] = {}
        for index in filter(taken.__contains__, self.inner):
            name = index
            while name in taken or name in own or name in names.values():
                name += "'"
            names[index] = name
        return self._replace(
            factors=tuple(renamed(factor, names) for factor in self.factors),
            sums=tuple(tuple(names.get(k, k) for k in indices) for indices in self.sums),
        )


class Expansion:
    """Expands the body of a sum over `bound`.

    With `defaults`, it parts what is sparse from what is not, and the terms may cancel. Without,
    it parts sparse addends from each other, and only where that loses no accuracy.
    """

    def __init__(self, facts: Facts, bound: tuple[str, ...], defaults: bool) -> None:
        self.facts, self.bound, self.defaults = facts, frozenset(bound), defaults
        self.expanded: dict[Node, list[Term]] = {}
        self.split: dict[Node, tuple[Node, Node]] = {}

    def terms(self, node: Node) -> list[Term]:
        if node not in self.expanded:
            first, *others = (self.of_factor(factor) for factor in self.factors(node))
            terms = reduce(_product, others, first)
            gains = _is_expanded(terms) and len(terms) <= MAX_TERMS
            self.expanded[node] = terms if gains else [self.whole(node)]
        return self.expanded[node]

    def factors(self, node: Node) -> list[Node]:
        """Takes a product apart. A condition such as `i != k` or `g[i] == c` counts as a factor."""
        if not (self.defaults and isinstance(node, Select) and node.default):
            return factors_of(loosened(node))
        condition, *branches = node.children
        usual, other = branches if node.default == 1 else branches[::-1]
        if isinstance(usual, Absent) and self.is_zero_filled(usual) and is_equality(condition):
            has_default = any(part.vanishes for part in parts(other)) and not self.is_sparse(other)
            return [*self.factors(other), cast(condition, node.dtype)] if has_default else [node]
        if not (isinstance(other, Absent) and self.is_zero_filled(other)):
            return [node]
        if node.default == 2:
            condition = apply(self.facts, np.logical_not, [condition])
        return [*self.factors(usual), present(cast(condition, node.dtype))]

    def whole(self, node: Node) -> Term:
        if not self.is_zero_filled(node):
            return Term((present(node),))
        return Term(tuple(factors_of(loosened(node))))

    def is_zero_filled(self, node: Node) -> bool:
        return node.fill is None or self.facts.ask(is_zero, node.fill)

    def is_sparse(self, node: Node) -> bool:
        return node.vanishes and self.is_zero_filled(node)

    def of_factor(self, factor: Node) -> list[Term]:
        node = factor.children[0] if isinstance(factor, Present) and self.defaults else factor
        terms: list[Term] = []
        if node.indices & self.bound:
            terms = self.of_operation(node)
            if self.defaults and not (_is_expanded(terms) or self.is_sparse(node)):
                terms = self.corrected_default(node)
        if _is_expanded(terms):
            return terms
        return [Term((factor if self.is_zero_filled(factor) else present(factor),))]

    def of_operation(self, node: Node) -> list[Term]:
        if isinstance(node, Cast) and _is_wider_float(node):
            return [
                term._replace(factors=tuple(cast(factor, node.dtype) for factor in term.factors))
                for term in self.terms(node.children[0])
            ]
        if self.defaults and isinstance(node, Fold) and (factors := opened(node)):
            return [Term(factors, weighed=True, sums=(node.bound,))]
        if not isinstance(node, Map):
            return []
        if node.ufunc is np.negative:
            return _negated(self.terms(node.children[0]))
        if node.ufunc is np.square and self.defaults:
            base = node.children[0]
            if isinstance(base, Map) and base.ufunc is np.absolute:
                base = base.children[0] if base.children[0].dtype == base.dtype else base
            return _squared(self.terms(base))
        if node.ufunc not in (np.add, np.subtract) or not self.may_part(node):
            return []
        a, b = map(self.of_addend, node.children)
        b = _negated(b) if node.ufunc is np.subtract else b
        a, b = sorted((a, b), key=_expense, reverse=True)
        return a + [term._replace(weighed=True) for term in b]

    def may_part(self, node: Map) -> bool:
        a, b = node.children
        if self.defaults:
            if self.is_sparse(node):  # one that lacks an index is repeated along it
                return a.indices != b.indices
            widest = [side for side in (a, b) if side.indices == node.indices]
            plain = a.fill is b.fill is None and not any(map(_is_expanded, map(self.terms, (a, b))))
            return not (plain and widest) or _is_product(*widest)
        exact = node.dtype.kind in "iu"
        sparse = self.is_sparse(a) and self.is_sparse(b)
        return sparse and (exact or self.is_rounded(a) or self.is_rounded(b))

    def is_rounded(self, node: Node) -> bool:
        """Whether it is a product, whose own rounding is all that a cancellation would leave."""
        inexact = [
            factor
            for factor in factors_of(loosened(node))
            if not (isinstance(factor, Cast) and factor.children[0].dtype == BOOL)
            if not (isinstance(factor, Scalar) and self.facts.ask(_scales_exactly, factor.value))
        ]
        if len(inexact) == 1 and is_sum(inexact[0]):
            return self.is_rounded(inexact[0].children[0])
        return len(inexact) > 1

    def of_addend(self, node: Node) -> list[Term]:
        terms = self.terms(node)
        if len(terms) == 1 and self.is_sparse(node) and node.indices & self.bound:
            return [terms[0]._replace(entries=has(node))]
        return terms

    def corrected_default(self, node: Node) -> list[Term]:
        entries, default = self.default_of(node)
        if entries is NOWHERE:
            return []
        if isinstance(default, Absent) and default.fill is not None:
            default = scalar(default.fill, node.dtype)
        factors = self.chosen_factors(default)
        default, zero = present(default), zero_of(node.dtype)
        difference = apply(self.facts, np.subtract, [present(node), default])
        correction = Select(node.dtype, zero, (entries, difference, absent(zero, node.dtype)), 2)
        has_sums = any(isinstance(part, Fold) for part in parts(default))
        defaults = self.terms(default) if has_sums else [Term(factors)]
        weighed = [term._replace(weighed=True) for term in defaults]
        return [Term((correction,), entries=entries), *weighed]

    def chosen_factors(self, default: Node) -> tuple[Node, ...]:
        """Takes a `where` of dense values and zeros as the product of those and its condition."""
        if isinstance(default, Select):
            condition, a, b = default.children
            usual, other = (b, a) if isinstance(a, Absent) else (a, b)
            is_dense = condition.fill is None and usual.fill is None
            if is_dense and isinstance(other, Absent) and self.is_zero_filled(other):
                if usual is b:
                    condition = apply(self.facts, np.logical_not, [condition])
                return *factors_of(loosened(usual)), cast(condition, default.dtype)
        return (present(default),)

    def default_of(self, node: Node) -> tuple[Node, Node]:
        """Where the node's sparse operands have entries, and its value everywhere else."""
        if node not in self.split:
            found: tuple[Node, Node] = NOWHERE, node
            if node.indices & self.bound and node.vanishes and node.fill is not None:
                found = has(node), absent(node.fill, node.dtype)
            elif isinstance(node, Map | Cast | Select | Present):
                entries, defaults = zip(*map(self.default_of, node.children), strict=True)
                found = reduce(either, entries), node.over(defaults)
                if isinstance(node, Select) and isinstance(defaults[0], Absent) and node.default:
                    found = found[0], defaults[node.default]
            self.split[node] = found
        return self.split[node]


def _is_expanded(terms: list[Term]) -> bool:
    return len(terms) > 1 or any(term.sums for term in terms)


def _product(a: list[Term], b: list[Term]) -> list[Term]:
    return [one.times(other) for one in a for other in b][: MAX_TERMS + 1]


def _negated(terms: list[Term]) -> list[Term]:
    return [term._replace(negated=not term.negated) for term in terms]


def _squared(terms: list[Term]) -> list[Term]:
    squares = [term.times(term) for term in terms]
    dtype = terms[0].factors[0].dtype
    two = Term((scalar(literal(dtype.type(2)), dtype),))
    mixed = [two.times(a).times(b) for n, a in enumerate(terms) for b in terms[n + 1 :]]
    # The squares bound a mixed term, as 2ab <= aa + bb.
    return squares + [term._replace(weighed=False) for term in mixed]


def _expense(terms: list[Term]) -> int:
    """The most indices that one factor has; weighing such terms would take longest."""
    return max(len(factor.indices) for term in terms for factor in term.factors)


def _is_product(*nodes: Node) -> bool:
    """Whether one of them has factors that a sum could take apart."""
    return any(
        all(factor.indices < node.indices for factor in factors_of(loosened(node)))
        for node in nodes
    )


def _is_wider_float(node: Cast) -> bool:
    """Whether it casts a float or complex number of at least single precision without loss."""
    source = node.children[0].dtype
    return source.kind in "fc" and source.itemsize >= 4 and np.can_cast(source, node.dtype)


def _scales_exactly(value: np.generic) -> bool:
    return math.frexp(abs(complex(value)))[0] in (0, 0.5)
