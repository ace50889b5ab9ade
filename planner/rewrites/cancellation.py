"""Redoes, as it was written, each entry of a multiplied-out sum that may have lost its digits.

Either way the rounding error is in proportion to the sizes of what is added: the weighed terms, or
the body as written. An entry is trusted if the first are not far larger than the second. Two lower
bounds for the body's size show that: the result itself, which costs nothing, and for the entries
that this leaves in doubt, the defaults at the coordinates where no operand has an entry.
"""

from functools import reduce

import numpy as np

from coiterate.planner.algebra.elementwise import (
    BOOL,
    FALSE,
    apply,
    both,
    cast,
    either,
    has,
    present,
    scalar,
)
from coiterate.planner.algebra.expressions import Fold, Has, Node, Pruned, Select
from coiterate.planner.algebra.products import product_of
from coiterate.planner.algebra.reductions import NOWHERE
from coiterate.planner.algebra.result_format import with_zero_fill
from coiterate.planner.program.constants import Facts, literal
from coiterate.planner.rewrites.separate import separate
from coiterate.planner.rewrites.sums import gated, only_where, signed_total, summed
from coiterate.planner.rewrites.terms import Term

# How many times larger the terms may be than the body. A long sum's own rounding grows as much.
SINGLE_SLACK, DOUBLE_SLACK = 2**6, 2**10
# The shares of the entries that are expected to need the second bound, and to be redone.
IN_DOUBT, REDONE = 0.1, 1e-5


def repaired(facts: Facts, written: Node, fold: Fold, terms: list[Term], fast: Node) -> Node:
    """The value of `written`, which is the sum of `fold.body`, from that of its terms, `fast`."""
    sizes = _Sizes(facts, fold, terms)
    fast = separate(present(fast), True)
    least = sizes.least_trusted()
    doubt = _doubt(facts, fast, apply(facts, np.absolute, [fast]), least)
    if sizes.defaults and (sizes.entries is not NOWHERE or sizes.common):
        doubt = _flags(doubt, IN_DOUBT)
        doubt = both(doubt, _doubt(facts, fast, sizes.between_entries(doubt), least))
    doubt = _flags(doubt, REDONE)
    if fold.indices:
        redone = separate(only_where(doubt, written), False)
        doubt = has(redone)
    else:
        redone = separate(
            summed(gated(doubt, with_zero_fill(fold.body, facts)), fold.bound), True, REDONE
        )
    return Select(fold.dtype, None, (doubt, present(redone), fast), 2)


def _doubt(facts: Facts, fast: Node, size: Node, least: Node) -> Node:
    enough = apply(facts, np.greater_equal, [size, least])
    trusted = apply(facts, np.logical_and, [enough, apply(facts, np.isfinite, [fast])])
    return Pruned(BOOL, FALSE, (apply(facts, np.logical_not, [trusted]),))


def _flags(doubt: Node, share: float) -> Node:
    """Works the doubts out beforehand, so that they can drive loops; a lone one gates them."""
    if doubt.indices:
        return has(separate(doubt, False, share))
    return Has(BOOL, FALSE, (Pruned(BOOL, FALSE, (separate(present(doubt), True),)),))


class _Sizes:
    """Builds the sums of magnitudes that bound a sum's rounding errors."""

    def __init__(self, facts: Facts, fold: Fold, terms: list[Term]) -> None:
        self.facts, self.bound, self.terms = facts, fold.bound, terms
        self.real = np.finfo(fold.dtype).dtype
        self.defaults = [term for term in terms if term.is_default]
        self.entries = reduce(either, [term.entries for term in terms])
        self.common = {
            factor
            for term in self.defaults[:1]
            for factor in term.factors
            if all(other.factors.count(factor) == 1 for other in self.defaults)
        }

    def magnitude(self, term: Term) -> Node:
        """A real factor that occurs twice is left as it is, so the term's own sum may serve."""
        if term.product.dtype == self.real and all(
            term.factors.count(factor) == 2 for factor in term.factors
        ):
            return term.product
        return product_of([self.absolute(factor) for factor in term.factors])

    def absolute(self, node: Node) -> Node:
        return apply(self.facts, np.absolute, [node])

    def least_trusted(self) -> Node:
        weighed = [term for term in self.terms if term.weighed]
        sums = [(False, term.sum_of(self.magnitude(term), self.bound)) for term in weighed]
        slack = SINGLE_SLACK if self.real.itemsize == 4 else DOUBLE_SLACK
        scale = scalar(literal(self.real.type(1 / slack)), self.real)
        return apply(self.facts, np.multiply, [present(signed_total(self.facts, sums)), scale])

    def between_entries(self, doubt: Node) -> Node:
        """A lower bound for the body's size where it is its default, for the entries in doubt."""
        facts = self.facts
        sums = [
            (term.negated, term.sum_of(self.aligned(term), self.bound)) for term in self.defaults
        ]
        everywhere = self.absolute(present(signed_total(facts, sums)))
        if self.entries is NOWHERE:
            return everywhere
        default = signed_total(facts, [(term.negated, term.value) for term in self.defaults])
        size = product_of([cast(self.entries, self.real), self.absolute(default)])
        if doubt.indices:
            at_entries = summed(size, self.bound)
        else:
            at_entries = separate(summed(gated(doubt, size), self.bound), True, IN_DOUBT)
        return apply(facts, np.subtract, [everywhere, present(at_entries)])

    def aligned(self, term: Term) -> Node:
        """The term without the signs that all defaults share, so that fewer of them cancel."""
        unsigned = self.common
        if any(len(other.sums) > 1 for other in self.defaults):
            # As written, each inner sum's terms cancel before it is multiplied by another.
            unsigned = {factor for factor in unsigned if factor.indices.isdisjoint(term.inner)}
        elif len(self.defaults) == 1:
            return self.magnitude(term)
        return product_of(
            [cast(self.absolute(f), f.dtype) if f in unsigned else f for f in term.factors]
        )
